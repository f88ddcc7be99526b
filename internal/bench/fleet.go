package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// What both clients make of the demo cluster's template.
const (
	templateID  = 9000
	cores       = 2
	memoryMiB   = 1024
	diskGiB     = 20
	seedStorage = "cephfs"
)

func userData() cloudinit.Config { return cloudinit.Config{GuestAgent: true} }

func vmName(i int) string { return fmt.Sprintf("bench-%03d", i) }

// cluster varies the time of every task by a third either way, so that no poll interval has an advantage.
func (s sizes) cluster() proxmoxtest.Config {
	cfg := proxmoxtest.Demo()
	cfg.Timing.Tasks = map[string]time.Duration{"qmclone": s.seconds(2), "qmstart": s.seconds(1)}
	cfg.Timing.Task, cfg.Timing.Request, cfg.Timing.Jitter = s.seconds(0.2), s.seconds(0.002), 1.0/3
	return cfg
}

// fleet is a number of VMs to bring up to their start, so many at a time.
type fleet struct {
	vms, concurrency int
	seed             uint64 // of the tasks' times
}

// fleetRun is how a client did.
type fleetRun struct {
	cost
	peakHeap, requests, tasksAlone float64
}

// A fleetMaker prepares what is no part of the figures, and returns the work.
type fleetMaker func(context.Context, access) (work func() error, err error)

func (f fleet) run(ctx context.Context, s sizes, prepare fleetMaker) (r fleetRun, err error) {
	cfg := s.cluster()
	cfg.Seed = f.seed
	h, err := simulate(cfg, func(a access) error {
		work, err := prepare(ctx, a)
		if err != nil {
			return err
		}
		stop := watchHeap()
		r.cost, err = measure(work)
		r.peakHeap = stop()
		return err
	})
	if err != nil {
		return r, err
	}
	times, err := h.taskTimes(f.vms)
	r.requests, r.tasksAlone = float64(len(h.Requests)), float64(backToBack(times, f.concurrency))
	return r, err
}

func (f fleet) withPvekit(ctx context.Context, a access) (func() error, error) {
	client, err := a.client()
	return func() error {
		specs := make([]provision.Spec, f.vms)
		for i := range specs {
			specs[i] = seededSpec(i, seedStorage)
		}
		// The peer has no limit for each storage, so pvekit's must not be the lower one.
		p := provision.New(client, owner, provision.WithConcurrency(f.concurrency), provision.WithStorageLimit(f.concurrency))
		var errs []error
		for _, result := range p.EnsureAll(ctx, specs) {
			errs = append(errs, result.Err)
		}
		return errors.Join(errs...)
	}, err
}

func benchFleet(ctx context.Context, s sizes) (rows []row, err error) {
	for _, c := range []struct {
		concurrency, runs int
		requests          float64
	}{{s.concurrency, 1, 1.5}, {s.fleet, s.allAtOnceRuns, 0}} {
		f := fleet{vms: s.fleet, concurrency: c.concurrency}
		ours, theirs, err := f.compare(ctx, s, c.runs, peerInterval)
		if err != nil {
			return nil, err
		}
		rows = append(rows,
			row{f.label("time"), seconds, ours.time, theirs.time, peerName, 0.65},
			row{f.label("time"), seconds, ours.time, ours.tasksAlone, "tasks alone", 1.2},
			row{f.label("requests"), count, ours.requests, theirs.requests, peerName, c.requests})
	}
	return rows, nil
}

func benchPolling(ctx context.Context, s sizes) ([]row, error) {
	f := fleet{vms: s.fleet, concurrency: s.concurrency}
	ours, theirs, err := f.compare(ctx, s, s.pollingRuns, fastInterval)
	fastPeer := fmt.Sprint(peerName, " at ", fastInterval)
	return []row{
		{f.label("time"), seconds, ours.time, theirs.time, fastPeer, 1.05},
		{f.label("requests"), count, ours.requests, theirs.requests, fastPeer, 0.6},
	}, err
}

func (f fleet) label(what string) string {
	return fmt.Sprintf("%d VMs, %d at a time: %s", f.vms, f.concurrency, what)
}

// compare gives the means of some runs with each client. The peer polls at the interval.
func (f fleet) compare(ctx context.Context, s sizes, runs int, interval time.Duration) (ours, theirs fleetRun, err error) {
	dir, err := os.MkdirTemp("", "pvekit-bench-")
	if err != nil {
		return ours, theirs, err
	}
	defer os.RemoveAll(dir)
	var means [2]fleetRun
	for f.seed = range uint64(runs) {
		for i, prepare := range []fleetMaker{f.withPvekit, f.withPeer(dir, interval)} {
			r, err := f.run(ctx, s, prepare)
			if err != nil {
				return ours, theirs, fmt.Errorf("with %s: %w", []string{"pvekit", peerName}[i], err)
			}
			means[i].time += r.time / float64(runs)
			means[i].tasksAlone += r.tasksAlone / float64(runs)
			means[i].requests += r.requests / float64(runs)
		}
	}
	return means[0], means[1], nil
}

func benchScale(ctx context.Context, s sizes) ([]row, error) {
	var runs [2]fleetRun
	for i, vms := range []int{s.fleet, s.largeFleet} {
		f := fleet{vms: vms, concurrency: s.concurrency}
		var err error
		if runs[i], err = f.run(ctx, s, f.withPvekit); err != nil {
			return nil, err
		}
	}
	perVM := func(what string, u unit, small, large, target float64) row {
		return row{
			fmt.Sprintf("%d VMs: %s per VM", s.largeFleet, what), u, large / float64(s.largeFleet), small / float64(s.fleet),
			fmt.Sprint(s.fleet, " VMs"), target,
		}
	}
	small, large := runs[0], runs[1]
	return []row{
		perVM("requests", meanCount, small.requests, large.requests, 1.2),
		perVM("bytes allocated", kibibytes, small.bytes, large.bytes, 1.2),
		perVM("peak live heap", kibibytes, small.peakHeap, large.peakHeap, 1.2),
		perVM("CPU time", milliseconds, small.cpu, large.cpu, 0),
	}, nil
}
