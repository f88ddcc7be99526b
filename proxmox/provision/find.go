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
	since    generation // an older listing misses something that the caller knows
}

// candidates is what the cluster holds of one identity.
type candidates[G guestRecord] struct {
	claim.Verdict
	cluster     *listing
	records     map[int]G // by VMID
	unreachable error     // for a guest that may be ours and cannot be read
	window      []int
	hidden      []int // IDs of the window that are taken, by guests that the caller cannot see
	vacated     []int // IDs to count as free, for the plan of a replacement
}

func (c *candidates[G]) record(g claim.Guest) G { return c.records[g.Ref.ID] }

// freeID is the VMID that a new guest gets.
func (c *candidates[G]) freeID(t target) (int, error) {
	for _, vmid := range c.window {
		taken := c.cluster.has(vmid) || slices.Contains(c.hidden, vmid)
		if !taken || slices.Contains(c.vacated, vmid) {
			return vmid, nil
		}
	}
	if t.fixedID != 0 {
		return 0, fmt.Errorf("%w: %d is another guest's", ErrRangeFull, t.fixedID)
	}
	return 0, fmt.Errorf("%w: all of %s are taken, so widen VMIDRange", ErrRangeFull, Range(t.ids))
}

func (c *candidates[G]) sameNameError() error {
	return fmt.Errorf("%w: it is %s; take it over with Adopt, or choose another name", ErrUnmarked, c.SameName.Ref)
}

// findCandidates reads the guests that tags and listed names suggest. A kept one among those settles it. Otherwise it
// reads every occupied ID of the window, since a fresh clone has neither.
func (f *finder[G]) findCandidates(ctx context.Context) (*candidates[G], error) {
	l, err := f.p.inventory.list(ctx, f.since)
	if err != nil {
		return nil, err
	}
	id := f.target.id
	c := &candidates[G]{
		Verdict: claim.Verdict{ID: id, Template: f.target.op == opEnsureTemplate},
		cluster: l, records: map[int]G{}, window: f.target.ids.Window(id, l.has),
	}
	likely := claim.Likely(l.Guests, id, c.window)
	if err := f.readConfigs(ctx, c, likely); err != nil {
		return nil, err
	}
	if f.settles(c) {
		return c, nil
	}

	if c.cluster, err = f.p.inventory.withStorages(ctx, l); err != nil { // a guest is about to be made or destroyed
		return nil, err
	}
	if err := f.findHidden(ctx, c); err != nil {
		return nil, err
	}
	var rest []proxmox.GuestResource
	for _, vmid := range c.window {
		row, listed := l.guest(vmid)
		if listed && !slices.ContainsFunc(likely, func(g proxmox.GuestResource) bool { return g.VMID == vmid }) {
			rest = append(rest, row)
		}
	}
	if err := f.readConfigs(ctx, c, rest); err != nil || c.HasKept() {
		return c, err
	}
	return c, c.unreachable
}

// settles reports that the search can end: a guest is kept, and this attempt has made no other.
func (f *finder[G]) settles(c *candidates[G]) bool {
	if !c.HasKept() || f.target.op == opDestroy {
		return false
	}
	return f.progress.Made == 0 || f.progress.Made == c.Live[0].Ref.ID
}

func (f *finder[G]) readConfigs(ctx context.Context, c *candidates[G], rows []proxmox.GuestResource) error {
	for _, row := range rows {
		switch {
		case !f.kind.holds(row):
		case claim.Undecided(row.Lock):
			c.Locked = append(c.Locked, claim.Guest{Ref: row.Ref(), Lock: row.Lock})
		case c.cluster.offline(row.Node):
			if !claim.BelongsToOtherIdentity(row, c.cluster.Guests, c.ID) {
				c.unreachable = retry.Later.Errorf("%s may be this VM, and its node is offline: %w", row.Ref(), proxmox.ErrNodeUnreachable)
			}
		default:
			record, err := f.kind.read(ctx, row.Ref(), row.Pool)
			if err != nil {
				return err
			}
			c.records[row.VMID] = record
			if err := c.Add(record.info()); err != nil {
				return retry.Permanent.Wrap(err)
			}
		}
	}
	return nil
}

// findHidden asks about each unlisted ID of the window, where the listing may not be the whole truth: a token that is
// limited to a pool sees its own clone only once that has ended.
func (f *finder[G]) findHidden(ctx context.Context, c *candidates[G]) error {
	permissions, err := f.p.inventory.held(ctx)
	if err != nil {
		return err
	}
	if permissions.Has("/vms/0", "VM.Audit") && f.progress.Errors < 2 {
		return nil
	}
	mayAudit := func(path string) bool { return permissions.Has(path, "VM.Audit") }
	if len(c.cluster.Guests) == 0 && !slices.ContainsFunc(slices.Collect(maps.Keys(permissions)), mayAudit) {
		return fmt.Errorf("%w: the caller has VM.Audit nowhere, so it cannot tell whether the VM exists", proxmox.ErrPermission)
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
		return !free
	})
	return err
}

// waitForCandidates returns candidates that can be acted on, or a wait while a guest that may turn out to be ours is
// still locked or hidden.
func (f *finder[G]) waitForCandidates(ctx context.Context) (*candidates[G], *wait, error) {
	for {
		c, err := f.findCandidates(ctx)
		if err != nil || c.HasKept() {
			return c, nil, err
		}
		if len(c.Locked) > 0 {
			w, err := f.explainLock(ctx, c.cluster, c.Locked[0])
			return nil, w, err
		}
		f.progress.LockedSince = 0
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
			return nil, waitFor(PhaseLocating, "clones to end, one of which may be VM %d", unexplained[0]).on(tasks), nil
		}
		f.since = f.p.inventory.now()
	}
}
