package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/noun"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// lockTimeout is how long a lock is put down to a task of someone else's that the caller is not allowed to see.
const lockTimeout = 10 * time.Minute

// activeTasks lists the running tasks that match, of one VM or, with vmid 0, of any.
func (p *Provisioner) activeTasks(ctx context.Context, nodes []string, vmid int, match func(proxmox.UPID) bool) ([]proxmox.UPID, error) {
	var found []proxmox.UPID
	for _, node := range slices.Compact(nodes) {
		tasks, err := p.client.Tasks.List(ctx, node, proxmox.TaskListOptions{Active: true, VMID: vmid})
		if err != nil {
			return nil, err
		}
		for _, task := range tasks {
			if !task.Done && match(task.UPID) {
				found = append(found, task.UPID)
			}
		}
	}
	return found, nil
}

// awaitTasksOf waits while a VMID has a task. It may be the step that is about to be repeated, or a queued destroy that
// would hit whatever guest has the ID next.
func (p *Provisioner) awaitTasksOf(ctx context.Context, phase Phase, n noun.Noun, vmid int, nodes []string, match func(proxmox.UPID) bool) (*wait, error) {
	tasks, err := p.activeTasks(ctx, nodes, vmid, match)
	if err != nil || len(tasks) == 0 {
		return nil, err
	}
	return waitFor(phase, "the %s task of %s %d", tasks[0].Type(), n, vmid).on(tasks), nil
}

// awaitIdle stands before the first write to a guest that someone else, or an earlier run, may still be working on.
func (f *finder[G]) awaitIdle(ctx context.Context, l *listing, g claim.Guest, phase Phase) (*wait, error) {
	if g.Lock != "" && !g.Hibernated() {
		return f.explainLock(ctx, l, g)
	}
	f.progress.LockedSince = 0
	return f.p.awaitTasksOf(ctx, phase, g.Noun, g.Ref.ID, []string{g.Ref.Node}, f.kind.changesGuest)
}

// explainLock returns a wait while a task can account for a lock, and otherwise an error.
func (f *finder[G]) explainLock(ctx context.Context, l *listing, g claim.Guest) (*wait, error) {
	if l.offline(g.Ref.Node) {
		return nil, retry.Later.Errorf("%s is locked (%s), and its node is offline: %w", g.Label(), g.Lock, proxmox.ErrNodeUnreachable)
	}
	w := waitFor(PhaseLocating, "%s, which is locked (%s)", g.Label(), g.Lock)
	if tasks, err := f.lockHolders(ctx, l, g); len(tasks) > 0 || err != nil {
		return w.asOldAs(tasks), err
	}

	// The task may have ended between the two reads.
	again, err := f.kind.read(ctx, g.Ref, "")
	if err != nil || again.info().Lock != g.Lock {
		return w, err
	}
	seesTasks, err := f.p.inventory.may(ctx, "/nodes/"+g.Ref.Node, "Sys.Audit")
	if err != nil {
		return nil, err
	}
	if f.progress.LockedSince == 0 {
		f.progress.LockedSince = time.Now().Unix()
	}
	if !seesTasks && time.Since(time.Unix(f.progress.LockedSince, 0)) < lockTimeout {
		return w, nil
	}
	// The ID may have been freed and locked anew meanwhile.
	if tasks, err := f.lockHolders(ctx, l, g); len(tasks) > 0 || err != nil {
		return w, err
	}
	if !seesTasks { // a backup or a restore can take hours
		return nil, retry.Later.Errorf("%w, unless it is one that the caller cannot see without Sys.Audit on /nodes: %s has the lock %q. "+
			"Make sure of that first. %s", worded(g.Noun, ErrLeftoverLock), g.Label(), g.Lock, f.kind.unlockAdvice(g))
	}
	return nil, fmt.Errorf("%w: %s has the lock %q. %s", worded(g.Noun, ErrLeftoverLock), g.Label(), g.Lock, f.kind.unlockAdvice(g))
}

func (f *finder[G]) lockHolders(ctx context.Context, l *listing, g claim.Guest) ([]proxmox.UPID, error) {
	nodes := []string{g.Ref.Node}
	if g.Lock == "migrate" {
		nodes = l.onlineNodes() // the config arrives while the task still runs on the node that it left
	}
	tasks, err := f.p.activeTasks(ctx, nodes, 0, func(task proxmox.UPID) bool { return f.kind.holdsLock(task, g) })
	if len(tasks) > 0 {
		f.progress.LockedSince = 0
	}
	return tasks, err
}

// isMeant reports a sign that a locked guest was to become the identity's: its name, or its place in the window.
func (c *candidates[G]) isMeant(g claim.Guest) bool { return g.Name != "" || g.Ref.ID == c.window[0] }

// awaitLocks waits for the guests of the window that a lock leaves undecided. One whose task has died can never become
// ours, so it is passed over unless something says that it was meant to.
func (f *finder[G]) awaitLocks(ctx context.Context, c *candidates[G]) (*wait, error) {
	for _, g := range c.Locked {
		meant := c.isMeant(g)
		if !meant && slices.Contains(f.progress.Foreign, g.Ref.ID) {
			continue
		}
		w, err := f.explainLock(ctx, c.cluster, g)
		if meant || !errors.Is(err, ErrLeftoverLock) {
			return w, err
		}
		f.progress.Foreign = append(f.progress.Foreign, g.Ref.ID)
		if g.Ref.ID == f.progress.Made { // the caller must hear of it, but the next call will get past it
			return nil, retry.Later.Wrap(err)
		}
		c.notes = append(c.notes, err.Error())
	}
	f.progress.LockedSince = 0
	return nil, nil
}
