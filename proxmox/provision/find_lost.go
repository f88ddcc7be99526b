package provision

import (
	"context"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

const (
	// maxUnaccounted is how many guests without tags are simply all read. Beyond that, the nodes' task logs say which.
	maxUnaccounted = 32
	// deadNodeTries is how often a node that does not answer is asked, before a guest is made without its answer.
	deadNodeTries = 3
	allTasks      = 100_000
)

// findUnaccounted looks for the mark outside the window, among the guests whose rows do not say whose they are.
func (f *finder[G]) findUnaccounted(ctx context.Context, c *candidates[G]) error {
	if f.p.untagged && !f.target.creates() { // any guest on an offline node may be it, so it cannot be called gone
		for _, row := range c.cluster.Guests {
			if f.kind.holds(row) && c.cluster.offline(row.Node) {
				f.judgeUnreachable(c, row)
			}
		}
	}
	rows, err := unaccountedRows(ctx, f.p, f.kind, c.cluster, func(row proxmox.GuestResource) bool {
		return strings.EqualFold(row.Name, f.target.shownAs) // someone may have replaced its tags
	})
	if err != nil {
		return err
	}
	// A template has no snapshots to go back to, so it keeps its tags if it ever had any.
	rows = slices.DeleteFunc(rows, func(row proxmox.GuestResource) bool {
		return c.examined[row.VMID] || (row.Template && !f.p.untagged)
	})
	guests, err := f.kind.scan(ctx, c.cluster, rows, f.began)
	switch {
	case err == nil:
	case isDeadNode(err) && ctx.Err() == nil && f.target.creates() && !f.p.untagged && f.progress.Errors >= deadNodeTries:
		c.notes = append(c.notes, err.Error()) // its node is as good as offline
	default:
		return err
	}
	for _, g := range guests {
		if g.Is(c.ID) || g.Blank {
			if err := f.readConfigs(ctx, c, c.cluster.guests(g.Ref.ID)); err != nil {
				return err
			}
		}
	}
	return nil
}

// unaccountedRows lists the guests that may have a mark although their tags do not show it. Where those are many, it
// keeps the nameless, those that were rolled back, and those for which also holds.
func unaccountedRows[G guestRecord](ctx context.Context, p *Provisioner, kind guestKind[G], l *listing,
	also func(proxmox.GuestResource) bool,
) ([]proxmox.GuestResource, error) {
	var rows []proxmox.GuestResource
	for _, row := range l.Guests {
		if kind.holds(row) && claim.Unaccounted(row) && !claim.Undecided(row.Lock) && !l.offline(row.Node) {
			rows = append(rows, row)
		}
	}
	if len(rows) <= maxUnaccounted || p.untagged {
		return rows, nil
	}
	_, rollback := kind.taskTypes()
	rolledBack, known, err := p.inventory.guestsWithTask(ctx, l, rollback)
	if !known || err != nil {
		return rows, err
	}
	return slices.DeleteFunc(rows, func(row proxmox.GuestResource) bool {
		return !rolledBack[row.VMID] && !claim.Nameless(row) && (also == nil || !also(row))
	}), nil
}

// awaitRestores waits for a blank config that may become ours. While a restore copies, the config has no lock, name,
// tags or notes, and only the task and the backups tell.
func (f *finder[G]) awaitRestores(ctx context.Context, c *candidates[G]) (*wait, error) {
	restore, _ := f.kind.taskTypes()
	for _, g := range slices.Concat(c.Blank, f.kind.lockedAsNew(c.cluster)) {
		tasks, err := f.p.activeTasks(ctx, []string{g.Ref.Node}, g.Ref.ID, func(t proxmox.UPID) bool { return t.Type() == restore })
		if err != nil {
			return nil, err
		}
		if len(tasks) == 0 && !g.Blank {
			if err := f.checkLockedAsNew(ctx, c, g); err != nil {
				return nil, err
			}
			continue
		}
		w := waitFor(PhaseLocating, "the restore of %s, which may be this %s", g.Label(), g.Noun).on(tasks)
		near := slices.Contains(c.window, g.Ref.ID) || g.Ref.ID == f.lastSeen()
		if near && len(tasks) > 0 {
			return w, nil
		}
		marks, known, err := f.kind.backedUpMarks(ctx, c.cluster, g.Ref)
		if err != nil {
			return nil, err
		}
		ours := slices.ContainsFunc(marks, func(m stored.Mark) bool { return m.Identity == c.ID })
		if len(tasks) > 0 {
			if ours || !known {
				return w, nil
			}
			continue
		}
		if err := f.checkNotRestored(ctx, g, ours || (near && !known), c.HasKept() || c.destroyed); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// checkLockedAsNew judges a guest with the lock "create" and no visible restore. It is being made, its restore has just
// ended, or that restore is another user's or was killed.
func (f *finder[G]) checkLockedAsNew(ctx context.Context, c *candidates[G], g claim.Guest) error {
	if c.examined[g.Ref.ID] { // awaitLocks sees to it
		return nil
	}
	again, err := f.kind.read(ctx, g.Ref, g.Pool)
	switch {
	case err != nil && classify(err) == retry.Conflict: // it has gone
		return nil
	case err != nil:
		return err
	case again.info().IsKept(c.ID):
		return retry.Conflict.Errorf("the restore of %s has just ended", g.Label())
	case c.HasKept() || c.destroyed:
		return nil
	}
	if may, err := mayBeRestored(ctx, f.p, f.kind, again.info()); !may || err != nil {
		return err
	}
	marks, _, err := f.kind.backedUpMarks(ctx, c.cluster, g.Ref)
	if err != nil || !slices.ContainsFunc(marks, func(m stored.Mark) bool { return m.Identity == c.ID }) {
		return err
	}
	return retry.Later.Errorf("%w: %s may be this guest, by its backups. It has only a lock, as during a restore whose task the "+
		"caller cannot see, or after one that was killed: wait, restore it again, or destroy it by hand", worded(g.Noun, proxmox.ErrLocked), g.Label())
}

// mayBeRestored reports a guest that has only the lock "create", and no create task that the caller can see.
func mayBeRestored[G guestRecord](ctx context.Context, p *Provisioner, kind guestKind[G], g claim.Guest) (bool, error) {
	if g.Lock != "create" || g.Name != "" {
		return false, nil
	}
	creates, err := p.activeTasks(ctx, []string{g.Ref.Node}, g.Ref.ID, kind.createsGuest)
	return len(creates) == 0, err
}

// checkNotRestored judges a blank config that no visible task explains.
func (f *finder[G]) checkNotRestored(ctx context.Context, g claim.Guest, mayBeOurs, foundElsewhere bool) error {
	again, err := f.kind.read(ctx, g.Ref, g.Pool)
	switch {
	case err != nil:
		return err
	case !again.info().Blank:
		return retry.Conflict.Errorf("the restore of %s has just ended", g.Label())
	case !mayBeOurs || foundElsewhere:
		return nil
	}
	return retry.Later.Errorf("%w: %s may be this VM. Its config is empty, as during a restore whose task the caller cannot "+
		"see, or after one that failed: restore it again, or destroy it by hand", worded(g.Noun, proxmox.ErrLocked), g.Label())
}
