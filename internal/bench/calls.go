package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func seededSpec(i int, storage string) provision.Spec {
	spec := plainSpec(i)
	spec.Disks = []disks.Want{{Slot: disks.Boot, Size: diskGiB * disks.GiB}}
	spec.CloudInit = &provision.CloudInit{Config: userData(), Storage: storage}
	return spec
}

// benchDestroy has a new provisioner destroy a running VM, with its seed on shared storage and on local storage.
func benchDestroy(ctx context.Context, _ sizes) (rows []row, err error) {
	for _, storage := range []string{seedStorage, "local"} {
		var m *meter
		h, err := onMeteredCluster(largeCluster(), func(client *proxmox.Client) (err error) {
			spec := seededSpec(0, storage)
			if _, err := provision.New(client, owner).Ensure(ctx, spec); err != nil {
				return err
			}
			m, err = metered(ctx, func(ctx context.Context) error { return provision.New(client, owner).Destroy(ctx, spec) })
			return err
		})
		if err != nil {
			return nil, err
		}
		if len(h.VMs) != 1 || m.writes.Load() != 3 {
			return nil, errors.New("the VM was not stopped, destroyed and rid of its seed")
		}
		rows = append(rows, limited(fmt.Sprintf("Destroy on %d nodes, seed on %s: requests", largeNodes, storage), count, figure(&m.requests), 30))
	}
	return rows, nil
}

// benchDense makes a VM in a range whose lower half is taken by others' VMs, and takes the worst of a few names.
func benchDense(ctx context.Context, s sizes) ([]row, error) {
	cfg := proxmoxtest.Demo()
	for i := range s.listed {
		config := map[string]string{"name": fmt.Sprint("other-", i)}
		cfg.VMs = append(cfg.VMs, proxmoxtest.VM{VMID: firstVMID + i, Node: cfg.Nodes[i%len(cfg.Nodes)].Name, Config: config})
	}
	var worst float64
	crowded := false
	_, err := onMeteredCluster(cfg, func(client *proxmox.Client) error {
		for i := range 6 {
			spec := plainSpec(i)
			spec.VMIDRange = provision.Range{First: firstVMID, Last: firstVMID + 2*s.listed - 1}
			m, err := metered(ctx, func(ctx context.Context) error {
				vm, err := provision.New(client, owner).Ensure(ctx, spec)
				crowded = crowded || vm.Ref.ID == firstVMID+s.listed
				return err
			})
			if err != nil {
				return err
			}
			worst = max(worst, figure(&m.requests))
		}
		return nil
	})
	if err == nil && !crowded {
		err = errors.New("no name's window began among the taken IDs")
	}
	return []row{limited(fmt.Sprintf("Ensure where the lower %d IDs are taken: requests", s.listed), count, worst, 100)}, err
}

// benchProgress reconciles a VM until its guest is ready, as a controller does that keeps Progress and one that does not.
func benchProgress(ctx context.Context, s sizes) ([]row, error) {
	cfg := proxmoxtest.Demo()
	cfg.Timing.Tasks = map[string]time.Duration{"qmclone": s.seconds(30), "qmstart": s.seconds(3)}
	cfg.Timing.Task, cfg.Timing.Boot, cfg.Timing.Ping = s.seconds(1), s.seconds(60), s.seconds(3)
	spec := seededSpec(0, seedStorage)
	spec.Ready.Agent, spec.Ready.CloudInit = true, true

	var with, without meter
	var group errgroup.Group
	for _, m := range []*meter{&with, &without} {
		group.Go(func() error {
			_, err := onMeteredCluster(cfg, func(client *proxmox.Client) error {
				return reconcileToTheEnd(m.attach(ctx), provision.New(client, owner), spec, m == &with)
			})
			return err
		})
	}
	err := group.Wait()
	return []row{{"Reconcile to the end without Progress: requests", count, figure(&without.requests), figure(&with.requests), "with it", 2}}, err
}

func reconcileToTheEnd(ctx context.Context, p *provision.Provisioner, spec provision.Spec, keep bool) error {
	var progress provision.Progress
	for {
		status, err := p.Reconcile(ctx, spec, progress)
		if err != nil || status.Phase == provision.PhaseDone {
			return err
		}
		if keep {
			progress = status.Progress
		}
		time.Sleep(status.RetryAfter)
	}
}
