package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	peer "github.com/luthermonson/go-proxmox"
	"golang.org/x/sync/errgroup"

	"github.com/pvekit/pvekit/proxmox"
)

func benchWait(ctx context.Context, s sizes) (rows []row, err error) {
	for _, goal := range []struct{ seconds, target float64 }{{0.3, 0.15}, {3, 0.5}, {12, 1}} {
		ours, theirs, err := waitForTasks(ctx, s, s.seconds(goal.seconds))
		if err != nil {
			return nil, err
		}
		what := fmt.Sprintf("tasks of %v: ", s.seconds(goal.seconds))
		n := float64(s.waits)
		rows = append(rows,
			row{what + "mean delay", milliseconds, ours.delay / n, theirs.delay / n, peerName, goal.target},
			row{what + "polls for each", meanCount, ours.polls / n, theirs.polls / n, peerName, 0})
	}
	return rows, nil
}

// waitTotal adds up one client's waits.
type waitTotal struct{ delay, polls float64 }

// awaited is one task, and when each client saw its end.
type awaited struct {
	upid         proxmox.UPID
	ours, theirs time.Time
}

func waitForTasks(ctx context.Context, s sizes, length time.Duration) (ours, theirs waitTotal, err error) {
	cfg := s.cluster()
	cfg.Timing.Task = length
	tasks := make([]awaited, s.waits)
	h, err := simulate(cfg, func(a access) error {
		var group errgroup.Group
		for i := range tasks {
			group.Go(func() error { return tasks[i].watch(ctx, a, cfg.Nodes[i%len(cfg.Nodes)].Name, 100+i) })
			time.Sleep(s.seconds(0.15)) // so that the waits do not queue at the server
		}
		return group.Wait()
	})
	for _, task := range tasks {
		ended := h.task(string(task.upid)).Ended
		ours.delay += float64(task.ours.Sub(ended))
		theirs.delay += float64(task.theirs.Sub(ended))
	}
	for _, r := range h.Requests {
		switch {
		case r.Method != http.MethodGet || !strings.Contains(r.Path, "/tasks"):
		case r.UserAgent == peer.DefaultUserAgent:
			theirs.polls++
		default:
			ours.polls++
		}
	}
	return ours, theirs, err
}

// watch has both clients await the same task. They are new, so that no wait gains from the polls of another, and
// connected, so that none begins with a handshake.
func (t *awaited) watch(ctx context.Context, a access, node string, vmid int) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	peerClient := a.peerClient()
	if _, err := peerClient.Version(ctx); err != nil {
		return err
	}
	t.upid, err = client.VMs.Create(ctx, proxmox.VMRef{Node: node, ID: vmid}, &proxmox.VMConfig{}, proxmox.CreateOptions{})
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.Go(func() error {
		_, err := client.Tasks.Wait(ctx, t.upid)
		t.ours = time.Now()
		return err
	})
	group.Go(func() error {
		err := peer.NewTask(peer.UPID(t.upid), peerClient).WaitFor(ctx, peerTimeout)
		t.theirs = time.Now()
		return err
	})
	return group.Wait()
}
