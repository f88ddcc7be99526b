package provision

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// finder looks for the guests of one identity.
type finder[G guestRecord] struct {
	p        *Provisioner
	kind     guestKind[G]
	target   target
	progress *stored.Progress
	began    generation   // when the call began
	since    generation   // an older listing misses something that the caller knows
	others   map[int]bool // the VMIDs that this call has read, and found to be another's
	waits    bool         // the search is that of waitForCandidates
}

// findCandidates reads the guests that tags and listed names suggest. A kept one among those settles it. Otherwise it
// reads every occupied ID of the window, since a fresh clone has neither, and at last the guests that may have lost
// both.
func (f *finder[G]) findCandidates(ctx context.Context) (*candidates[G], error) {
	l, err := f.p.inventory.list(ctx, f.since)
	if err != nil {
		return nil, err
	}
	id := f.target.id
	c := &candidates[G]{
		Verdict: claim.Verdict{ID: id, Template: f.target.op == opEnsureTemplate},
		cluster: l, records: map[int]G{}, examined: map[int]bool{}, window: f.target.ids.Window(id, l.has),
		destroyed: f.progress.Destroyed != 0 && !l.has(f.progress.Destroyed),
	}
	likely := append(claim.Likely(l.Guests, id, c.window), l.guests(f.lastSeen(), f.progress.Made)...)
	if err := f.readConfigs(ctx, c, likely); err != nil {
		return nil, err
	}
	if !f.settles(c) {
		if err := f.searchFurther(ctx, c); err != nil {
			return nil, err
		}
	}
	if ours := c.Ours(); len(ours) > 0 {
		f.p.lastSeen.Store(f.target.key, ours[0].Ref.ID)
		f.p.inventory.cache.Forget(ours[0].Ref.ID) // a write may follow, and no later answer may be older than this
	} else if !l.has(f.lastSeen()) {
		f.p.lastSeen.Delete(f.target.key)
	}
	return c, nil
}

func (f *finder[G]) lastSeen() int {
	vmid, _ := f.p.lastSeen.Load(f.target.key)
	id, _ := vmid.(int)
	return id
}

func (f *finder[G]) searchFurther(ctx context.Context, c *candidates[G]) (err error) {
	if c.cluster, err = f.p.inventory.withStorages(ctx, c.cluster); err != nil { // a guest may be made or destroyed next
		return err
	}
	taken := c.cluster.has
	if f.target.creates() && len(c.Ours()) == 0 && !f.willWait(c) { // the window must reach past the IDs that own volumes
		owned, err := f.volumesByOwner(ctx, c.cluster)
		if err != nil {
			return err
		}
		taken = func(vmid int) bool { return c.cluster.has(vmid) || len(owned[vmid]) > 0 }
		c.window = f.target.ids.Window(c.ID, taken)
	}
	if err := f.findHidden(ctx, c, taken); err != nil {
		return err
	}
	rows, err := f.windowRows(ctx, c)
	if err != nil {
		return err
	}
	for _, row := range c.cluster.Guests { // a restore shows as a row without a name or tags
		if f.target.op == opDestroy && claim.Nameless(row) && len(row.Tags) == 0 && row.Lock == "" && !c.cluster.offline(row.Node) {
			rows = append(rows, row)
		}
	}
	if err := f.readConfigs(ctx, c, rows); err != nil || c.HasKept() {
		return err
	}
	if len(c.Ours()) == 0 && !c.destroyed {
		if err := f.findUnaccounted(ctx, c); err != nil || c.HasKept() {
			return err
		}
	}
	return c.unreachable
}

// willWait reports a search that will end in a wait for a clone, or in an error, and so chooses no VMID.
func (f *finder[G]) willWait(c *candidates[G]) bool {
	return f.waits && slices.ContainsFunc(c.Locked, c.isMeant)
}

func (f *finder[G]) volumesByOwner(ctx context.Context, l *listing) (map[int][]ownedVolume, error) {
	if f.progress.Errors > 0 { // a volume may be what the last try failed on
		return f.p.inventory.volumesByOwner(ctx, l, f.since)
	}
	return f.p.inventory.volumesByOwner(ctx, l, f.began)
}

// isSettled reports a kept guest, unless the call must also know of a successor that is being made for it.
func (f *finder[G]) isSettled(c *candidates[G]) bool {
	return c.HasKept() && (!c.Live[0].Mark.Replacing || f.target.op != opEnsure)
}

// settles reports that the search can end: a guest is kept, and this attempt has made no other.
func (f *finder[G]) settles(c *candidates[G]) bool {
	if !f.isSettled(c) || f.target.op == opDestroy {
		return false
	}
	return f.progress.Made == 0 || f.progress.Made == c.Live[0].Ref.ID
}

func (f *finder[G]) readConfigs(ctx context.Context, c *candidates[G], rows []proxmox.GuestResource) error {
	for _, row := range rows {
		if c.examined[row.VMID] || !f.kind.holds(row) {
			continue
		}
		c.examined[row.VMID] = true
		if c.cluster.offline(row.Node) {
			f.judgeUnreachable(c, row)
			continue
		}
		record, err := f.kind.read(ctx, row.Ref(), row.Pool)
		switch {
		case err != nil && claim.Undecided(row.Lock) && classify(err) == retry.Conflict: // it has just moved, or gone
			c.Locked = append(c.Locked, claim.Guest{Ref: row.Ref(), Noun: f.target.noun, Lock: row.Lock})
			continue
		case err != nil:
			return err
		}
		c.records[row.VMID] = record
		if err := c.Add(record.info()); err != nil {
			return retry.Permanent.Wrap(err)
		}
		g := record.info()
		f.others[row.VMID] = !g.Is(c.ID) && !g.Blank && !claim.Undecided(g.Lock)
	}
	return nil
}

// judgeUnreachable decides whether a guest on an offline node holds up the call. One of ours that has no tags yet has
// never been kept or started, so making another loses nothing: the first is removed when its node is back. But no call
// may say that it is gone.
func (f *finder[G]) judgeUnreachable(c *candidates[G], row proxmox.GuestResource) {
	resemblance := claim.Resembles(row, c.cluster.Guests, c.ID)
	switch {
	case resemblance == claim.Other && row.VMID != f.lastSeen():
	case resemblance == claim.Uncertain && f.target.creates() && !f.p.untagged && row.VMID != f.lastSeen():
	default:
		c.unreachable = retry.Later.Errorf("%s may be this %s, and its node is offline: %w", rowLabel(row), f.target.noun, proxmox.ErrNodeUnreachable)
	}
}

// findHidden asks about each unlisted ID of the window, where the listing may not be the whole truth: a token that is
// limited to a pool sees its own clone only once that has ended.
func (f *finder[G]) findHidden(ctx context.Context, c *candidates[G], taken func(vmid int) bool) error {
	permissions, err := f.p.inventory.held(ctx)
	if err != nil {
		return err
	}
	if seesAllGuests(permissions) && f.progress.Errors < 2 {
		return nil
	}
	mayAudit := func(path string) bool { return permissions.Has(path, "VM.Audit") }
	if len(c.cluster.Guests) == 0 && !slices.ContainsFunc(slices.Collect(maps.Keys(permissions)), mayAudit) {
		return fmt.Errorf("%w: the caller has VM.Audit nowhere, so it cannot tell whether the %s exists", proxmox.ErrPermission, f.target.noun)
	}
	c.window = f.target.ids.Window(c.ID, func(vmid int) bool {
		if err != nil {
			return false // which ends the window soon
		}
		if c.cluster.has(vmid) {
			return true
		}
		var free bool
		free, err = f.p.client.Cluster.IDFree(ctx, vmid)
		if err == nil && !free {
			c.hidden = append(c.hidden, vmid)
		}
		return !free || taken(vmid)
	})
	return err
}

// waitForCandidates returns candidates that can be acted on, or a wait while a guest that may turn out to be ours is
// still locked, hidden or being restored.
func (f *finder[G]) waitForCandidates(ctx context.Context) (*candidates[G], *wait, error) {
	f.waits = true
	defer func() { f.waits = false }()
	for {
		c, err := f.findCandidates(ctx)
		if err != nil {
			return nil, nil, err
		}
		// A restore may bring a second guest with the mark, which a destroy must know of before it begins.
		if !c.HasKept() || f.target.op == opDestroy {
			if w, err := f.awaitRestores(ctx, c); w != nil || err != nil {
				return nil, w, err
			}
		}
		if f.isSettled(c) {
			return c, nil, nil
		}
		if w, err := f.awaitLocks(ctx, c); w != nil || err != nil {
			return nil, w, err
		}
		unexplained := slices.DeleteFunc(slices.Clone(c.hidden), func(vmid int) bool { return slices.Contains(f.progress.Foreign, vmid) })
		if len(unexplained) == 0 {
			return c, nil, nil
		}
		// Whatever of ours took those IDs is either among these tasks or over, so one more listing will show it.
		tasks, err := f.p.activeTasks(ctx, c.cluster.onlineNodes(), 0, f.kind.createsGuest)
		if err != nil {
			return nil, nil, err
		}
		f.progress.Foreign = append(f.progress.Foreign, unexplained...)
		if len(tasks) > 0 {
			return nil, waitFor(PhaseLocating, "clones to end, one of which may be %s %d", f.target.noun, unexplained[0]).on(tasks), nil
		}
		f.since = f.p.inventory.now()
	}
}

// candidatesNow is for calls that only look. It does not wait for a clone, which at worst is the guest that would be
// made. It fails during a restore, and where a call that writes would.
func (f *finder[G]) candidatesNow(ctx context.Context) (*candidates[G], error) {
	c, err := f.findCandidates(ctx)
	if err != nil || c.HasKept() {
		return c, err
	}
	w, err := f.awaitRestores(ctx, c)
	switch {
	case err != nil:
		return nil, err
	case w != nil:
		return nil, f.cannotTell(w)
	}
	_, err = f.awaitLocks(ctx, c)
	return c, err
}

func (f *finder[G]) cannotTell(w *wait) error {
	return retry.Later.Errorf("%w: cannot tell yet whether %s exists: %s", worded(f.target.noun, proxmox.ErrLocked), f.target.name, w)
}

// certainCandidates fails where waitForCandidates would wait.
func (f *finder[G]) certainCandidates(ctx context.Context) (*candidates[G], error) {
	c, w, err := f.waitForCandidates(ctx)
	if err == nil && w != nil {
		return nil, f.cannotTell(w)
	}
	return c, err
}
