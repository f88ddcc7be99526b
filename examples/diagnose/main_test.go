package main

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestTheSimulatedGuestsShowThreeDifferentErrors(t *testing.T) {
	t.Setenv("PROXMOX_URL", "")
	var out strings.Builder
	synctest.Test(t, func(t *testing.T) { require.NoError(t, run(t.Context(), nil, &out)) })
	for _, want := range []string{
		"simulated",
		`VM 101 on pve1: cloud-init failed .*module scripts-user`,
		`\| error execution phase preflight`,
		`VM 102 on pve1: .*initramfs prompt.*Possible cause: .*lvs -o\+zero`,
		`VM 103 on pve1: not ready after .*Possible cause: qemu-guest-agent is probably not installed`,
	} {
		assert.Regexp(t, want, out.String())
	}
}

func TestAVMOfAClusterIsDiagnosedByItsID(t *testing.T) {
	cfg := proxmoxtest.Demo()
	cfg.Timing = proxmoxtest.Timing{}
	cluster, err := proxmoxtest.Start(cfg)
	require.NoError(t, err)
	defer cluster.Close()
	broken := proxmoxtest.Guest{Outcome: proxmoxtest.GuestRuncmdFailed, Output: "bad token"}
	require.NoError(t, start(cluster, proxmox.VMRef{Node: "pve3", ID: 123}, broken))
	env, err := cluster.Env()
	require.NoError(t, err)
	for _, line := range env {
		name, value, _ := strings.Cut(line, "=")
		t.Setenv(name, value)
	}

	var out strings.Builder
	require.NoError(t, run(t.Context(), []string{"123"}, &out))
	assert.Contains(t, out.String(), "VM 123 on pve3\nSeen: cloud-init failed in stage modules-final")
	assert.NotContains(t, out.String(), "bad token")
	require.NoError(t, run(t.Context(), []string{"-output", "-listen", "1ms", "123"}, &out))
	assert.Contains(t, out.String(), "bad token")

	assert.ErrorIs(t, run(t.Context(), []string{"124"}, &out), proxmox.ErrNotFound)
	assert.ErrorContains(t, run(t.Context(), nil, &out), "usage")
}
