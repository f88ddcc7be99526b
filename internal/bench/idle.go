package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/inventory"
	"github.com/pvekit/pvekit/proxmox/provision"
)

const megabyte = 1e6

// pass is a controller's resync: one Reconcile of each VM, by a few workers.
func pass(ctx context.Context, s sizes, p *provision.Provisioner, vms int) (*meter, error) {
	m, err := metered(ctx, func(ctx context.Context) error {
		var group errgroup.Group
		group.SetLimit(s.concurrency)
		for i := range vms {
			group.Go(func() error {
				status, err := p.Reconcile(ctx, plainSpec(i), "")
				if err == nil && status.Phase != provision.PhaseDone {
					return fmt.Errorf("%s is not idle: %s", vmName(i), status.Message)
				}
				return err
			})
		}
		return group.Wait()
	})
	if err == nil && m.writes.Load() > 0 {
		err = errors.New("an idle pass wrote")
	}
	return m, err
}

func onSettledCluster(ctx context.Context, vms int, work func(*proxmox.Client) error) error {
	cfg, err := settledCluster(ctx, vms)
	if err == nil {
		_, err = onMeteredCluster(cfg, work)
	}
	return err
}

func benchIdle(ctx context.Context, s sizes) ([]row, error) {
	var passes [2]*meter
	for i, vms := range []int{s.idleFleet / 10, s.idleFleet} {
		err := onSettledCluster(ctx, vms, func(client *proxmox.Client) (err error) {
			passes[i], err = pass(ctx, s, provision.New(client, owner), vms)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	small, large := passes[0], passes[1]
	what := fmt.Sprintf("a pass over %d VMs: ", s.idleFleet)
	return []row{
		limited(what+"other requests per VM", meanCount, (figure(&large.requests)-figure(&large.listings))/float64(s.idleFleet), 2),
		limited(what+"listings", count, figure(&large.listings), 5),
		limited(what+"bytes", megabytes, figure(&large.bytes), 20*megabyte),
		{what + "bytes", megabytes, figure(&large.bytes), figure(&small.bytes), fmt.Sprint(s.idleFleet/10, " VMs"), 10.5},
	}, nil
}

func benchWatch(ctx context.Context, s sizes) (rows []row, err error) {
	err = onSettledCluster(ctx, s.idleFleet, func(client *proxmox.Client) error {
		rows, err = watchAndPass(ctx, s, client)
		return err
	})
	return rows, err
}

func watchAndPass(ctx context.Context, s sizes, client *proxmox.Client) ([]row, error) {
	cache, interval := inventory.New(client), s.seconds(10)
	p := provision.New(client, owner, provision.WithInventory(cache))
	var watch meter
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	changed := make(chan time.Time, 1)
	watching.Go(func() {
		cancel(cache.Watch(watch.attach(ctx), func(e inventory.Event) {
			if e.Guest.VMID == firstVMID && len(changed) == 0 {
				changed <- time.Now()
			}
		}, inventory.WatchOptions{Interval: interval}))
	})

	// The watch must have read every guest once. Some of its first requests are for other things, so it gets more rounds.
	for spare := 3; spare > 0; {
		if watch.requests.Load() >= int64(2*s.idleFleet) {
			spare--
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	began, before := time.Now(), figure(&watch.requests)
	idle, err := pass(ctx, s, p, s.idleFleet)
	if err != nil {
		return nil, err
	}

	<-changed // that it was added
	edit := &proxmox.VMConfig{OnBoot: new(true)}
	if err := client.VMs.Update(ctx, proxmox.VMRef{Node: "pve1", ID: firstVMID}, edit); err != nil {
		return nil, err
	}
	edited := time.Now()
	var seen time.Time
	select {
	case seen = <-changed:
	case <-time.After(6 * interval):
		return nil, errors.New("the watch did not report an edit")
	}
	time.Sleep(time.Until(began.Add(3 * interval)))
	what := fmt.Sprintf("a watch of %d VMs: ", s.idleFleet)
	perRound := (figure(&watch.requests) - before) * float64(interval) / float64(time.Since(began))
	return []row{
		limited(what+"requests of a pass", count, figure(&idle.requests), 0),
		limited(what+"delay after an edit", seconds, float64(seen.Sub(edited)), float64(2*interval)),
		{what + "its own requests per round", count, perRound, 2 * float64(s.idleFleet), "a pass without it", 0},
	}, nil
}

func benchList(ctx context.Context, s sizes) (rows []row, err error) {
	err = onSettledCluster(ctx, s.listed, func(client *proxmox.Client) error {
		var summaries []provision.Summary
		var vms []provision.VM
		brief, briefErr := metered(ctx, func(ctx context.Context) (err error) {
			summaries, err = provision.New(client, owner).Summaries(ctx)
			return err
		})
		full, fullErr := metered(ctx, func(ctx context.Context) (err error) {
			vms, err = provision.New(client, owner).List(ctx)
			return err
		})
		if err := errors.Join(briefErr, fullErr); err != nil {
			return err
		}
		if len(summaries) != s.listed || len(vms) != s.listed {
			return fmt.Errorf("of %d VMs, Summaries has %d and List %d", s.listed, len(summaries), len(vms))
		}
		what := fmt.Sprintf("Summaries of %d VMs: requests", s.listed)
		rows = []row{
			limited(what, count, figure(&brief.requests), 3),
			{what, count, figure(&brief.requests), figure(&full.requests), "List", 0},
		}
		return nil
	})
	return rows, err
}
