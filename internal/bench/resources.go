package main

import (
	"context"
	"fmt"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func benchResources(ctx context.Context, s sizes) ([]row, error) {
	cfg := s.cluster()
	cfg.VMs = make([]proxmoxtest.VM, s.guests)
	for i := range cfg.VMs {
		cfg.VMs[i] = proxmoxtest.VM{
			VMID: 100 + i, Node: cfg.Nodes[i%len(cfg.Nodes)].Name,
			// No two guests have the same tags, as is so for the provisioner's.
			Config: map[string]string{"name": vmName(i), "tags": "production;" + vmName(i)},
		}
	}
	complete := func(guests int, err error) error {
		if err == nil && guests != s.guests {
			return fmt.Errorf("%d guests were listed, not %d", guests, s.guests)
		}
		return err
	}
	var ours, theirs cost
	_, err := simulate(cfg, func(a access) error {
		client, err := a.client()
		if err != nil {
			return err
		}
		cluster, err := a.peerClient().Cluster(ctx)
		if err != nil {
			return err
		}
		ours, theirs, err = alternate(s.rounds, func() error {
			listed, err := client.Cluster.Resources(ctx, proxmox.ResourceOptions{Kind: proxmox.ResourceGuests})
			return complete(len(listed.Guests), err)
		}, func() error {
			listed, err := cluster.Resources(ctx, "vm")
			return complete(len(listed), err)
		})
		return err
	})
	what := fmt.Sprintf("%d guests: ", s.guests)
	return []row{
		{what + "time", milliseconds, ours.time, theirs.time, peerName, 1},
		{what + "allocations", count, ours.allocations, theirs.allocations, peerName, 1},
		{what + "bytes allocated", kibibytes, ours.bytes, theirs.bytes, peerName, 1},
	}, err
}
