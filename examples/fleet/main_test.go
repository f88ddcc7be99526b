package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

type row struct {
	Name, Node, UUID, Address, Data string
	VMID                            int
}

func TestAFleetScalesRollsDrainsAndGoes(t *testing.T) {
	cfg := proxmoxtest.Demo()
	cfg.Timing = proxmoxtest.Timing{}
	cluster := simtest.Start(t, cfg)
	env, err := cluster.Env()
	require.NoError(t, err)
	for _, line := range env {
		name, value, _ := strings.Cut(line, "=")
		t.Setenv(name, value)
	}
	o := options{count: 2, template: "debian-13", network: netip.MustParsePrefix("192.0.2.0/24"), json: true}
	rows := func(o options) (rows []row) {
		var out bytes.Buffer
		require.NoError(t, run(t.Context(), o, &out, io.Discard))
		require.NoError(t, json.Unmarshal(out.Bytes(), &rows))
		return rows
	}
	first := rows(o)
	require.Len(t, first, 2)
	require.NotEqual(t, first[0].Address, first[1].Address)

	o.generation = "2"
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	cluster.AddFault(proxmoxtest.Fault{Method: "DELETE", Path: "/nodes/*/qemu/*", Nth: 1, After: true, Hook: func(proxmoxtest.Request) { interrupt() }})
	require.ErrorIs(t, run(ctx, o, io.Discard, io.Discard), context.Canceled)
	second := rows(o)
	for i, now := range second {
		require.NotEqual(t, first[i].UUID, now.UUID)
		require.Equal(t, []string{first[i].Address, first[i].Data}, []string{now.Address, now.Data})
		vm, _ := cluster.VM(now.VMID)
		require.Contains(t, vm.Config["scsi1"], now.Data+",")
	}

	o.count, o.generation, o.drain = 5, "", second[0].Node
	drained := rows(o)
	require.Len(t, drained, 2)
	for i, now := range drained {
		require.NotEqual(t, o.drain, now.Node)
		require.Equal(t, second[i].UUID, now.UUID)
	}

	o.count, o.destroy = 1, true
	require.Empty(t, rows(o))
	require.Len(t, cluster.VMs(), 1)
	for _, volume := range cluster.Volumes() {
		require.Contains(t, volume.ID, "-9000-")
	}
}
