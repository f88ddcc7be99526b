package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestSixContainersComeUpOverFourNodesOfTheBuiltInSimulator(t *testing.T) {
	t.Setenv("PROXMOX_URL", "")
	var out, log bytes.Buffer
	require.NoError(t, run(t.Context(), options{count: 6, appliance: "debian-13-standard", bridge: "vmbr0"}, &out, &log))
	assert.Contains(t, log.String(), "built-in simulator")
	assert.Contains(t, log.String(), "fetch debian-13-standard")
	assert.Regexp(t, `^NAME +NODE +VMID +STATE\n(ct-\d +pve\d +\d+ +ready\n){6}$`, out.String())
	for _, node := range []string{"pve1", "pve2", "pve3", "pve4"} {
		assert.Contains(t, out.String(), node)
	}
}

func TestAnInterruptedRunIsFinishedByTheNextAndDestroyLeavesNothing(t *testing.T) {
	cfg := proxmoxtest.Demo()
	cfg.Timing = proxmoxtest.Timing{Task: 20 * time.Millisecond}
	cluster := simtest.Start(t, cfg)
	env, err := cluster.Env()
	require.NoError(t, err)
	for _, line := range env {
		name, value, _ := strings.Cut(line, "=")
		t.Setenv(name, value)
	}
	o := options{count: 4, appliance: "debian-13-standard", bridge: "vmbr0", json: true}

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	cluster.AddFault(proxmoxtest.Fault{Method: "POST", Path: "/nodes/*/lxc", After: true, Nth: 2, Hook: func(proxmoxtest.Request) { interrupt() }})
	require.ErrorIs(t, run(ctx, o, io.Discard, io.Discard), context.Canceled)

	var out bytes.Buffer
	require.NoError(t, run(t.Context(), o, &out, io.Discard))
	var rows []struct {
		Name, Node string
		VMID       int
		Ready      bool
	}
	require.NoError(t, json.Unmarshal(out.Bytes(), &rows))
	require.Len(t, rows, 4)
	for _, row := range rows {
		vm, _ := cluster.VM(row.VMID)
		assert.True(t, row.Ready && vm.Running)
		assert.Equal(t, []string{row.Name, row.Node}, []string{vm.Config["hostname"], vm.Node})
		assert.Contains(t, vm.Config["rootfs"], "size=8G")
	}
	assert.Len(t, cluster.VMs(), 5)
	assert.Empty(t, leaks(cluster))

	o.count, o.destroy = 2, true
	require.NoError(t, run(t.Context(), o, io.Discard, io.Discard))
	assert.Len(t, cluster.VMs(), 1)
	assert.Empty(t, leaks(cluster))
}

// leaks leaves out the template, which stays for further containers.
func leaks(cluster *proxmoxtest.Cluster) []proxmoxtest.Volume {
	return slices.DeleteFunc(cluster.Leaks(), func(v proxmoxtest.Volume) bool { return v.Content == "vztmpl" })
}
