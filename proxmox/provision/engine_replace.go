package provision

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// A replacement has five parts, each of which a later call can read off the cluster:
//
//  1. The old guest's mark gets Replacing, so that every search looks for a successor.
//  2. The successor is made. Its mark has Replaces, and what it takes over.
//  3. It takes the steps that need nothing of the old guest.
//  4. The old guest is shut down and destroyed.
//  5. The old seeds are deleted, Replaces is cleared, and the successor goes on as any new guest does.

// replace is keepWinner for a guest that may be replaced, or was about to be.
func (r *run[G]) replace(ctx context.Context, c *candidates[G]) (*tracked[G], action, error) {
	old := c.Live[0]
	reasons, err := r.driver.whyReplace(ctx, c.cluster, c.record(old))
	switch {
	case err != nil:
		return nil, action{}, err
	case len(reasons) == 0 && old.Mark.Replacing:
		if len(c.Live) > 1 { // without the flag, nothing else would lead the next search to it
			r.progress.Made = c.Live[1].Ref.ID
		}
		// This write comes first: its digest stops another process from destroying the guest.
		return nil, r.changeMark(c, old, "call off the replacement", func(m *stored.Mark) { m.Replacing = false }), nil
	case len(reasons) == 0:
		return r.keepWinner(ctx, c)
	case !r.target.replacement.Allow:
		return nil, action{}, r.target.refuse(reasons)
	}
	if err := r.checkReplaceable(c.record(old)); err != nil {
		return nil, action{}, err
	}
	if c.cluster, err = r.p.inventory.withStorages(ctx, c.cluster); err != nil {
		return nil, action{}, err
	}
	if len(c.Live) > 1 && old.Mark.Replacing {
		return r.prepareSuccessor(ctx, c)
	}
	if next, err := r.create(ctx, c, 1); err != nil || old.Mark.Replacing { // its dry run comes before the first write
		return nil, next, err
	}
	return nil, r.changeMark(c, old, "begin to replace "+old.Label()+": "+reasons[0].Description, func(m *stored.Mark) {
		m.State, m.Replacing, m.Replaces = stored.Kept, true, 0
	}), nil
}

// changeMark returns the step that edits a guest's mark, after which the search begins again.
func (r *run[G]) changeMark(c *candidates[G], g claim.Guest, summary string, edit func(*stored.Mark)) action {
	return take(searchAfter(r.driver.editMark(c.record(g), PhaseConfiguring, summary, edit)))
}

// checkReplaceable refuses a guest whose loss the spec has not agreed to.
func (r *run[G]) checkReplaceable(record G) error {
	g := record.info()
	var unnamed []string
	for _, slot := range r.driver.dataDisks(record) {
		if !slices.ContainsFunc(r.target.replacement.DestroyDisks, func(s disks.Slot) bool { return stored.Normalise(string(s)) == slot }) {
			unnamed = append(unnamed, slot)
		}
	}
	switch {
	case g.Template:
		return retry.Permanent.Errorf("%w: %s is a template, which is never replaced", worded(g.Noun, ErrNeedsReplacement), g.Label())
	case g.Protected:
		return fmt.Errorf("%w: turn off the protection of %s to have it replaced", worded(g.Noun, proxmox.ErrProtected), g.Label())
	case g.Hibernated() && !g.Mark.Replacing: // its mark cannot be written
		return retry.Later.Errorf("%w: %s is hibernated: resume it to have it replaced", proxmox.ErrLocked, g.Label())
	case r.target.fixedID == g.Ref.ID:
		return retry.Permanent.Errorf("%w: the successor of %s is made before that goes, so give the spec another VMID, or a range",
			ErrRangeFull, g.Label())
	case len(unnamed) > 0:
		how := ""
		if g.Noun.TakesNamedVolumes() {
			how = ", as on a named volume"
		}
		return retry.Permanent.Errorf("%w: replacing %s would lose %s; save what is needed of that%s, or name "+
			"the slots in Replacement.DestroyDisks (for a fleet, Roll.DestroyDisks)", ErrHoldsData, g.Label(), strings.Join(unnamed, ", "), how)
	}
	return nil
}

// prepareSuccessor sees to it that the old guest has one successor that fits the spec, and returns that.
func (r *run[G]) prepareSuccessor(ctx context.Context, c *candidates[G]) (*tracked[G], action, error) {
	old, successor := c.Live[0], c.Live[1]
	if len(c.Live) > 2 {
		next, err := r.discardLoser(ctx, c, old, c.Live[2], "it is a duplicate of "+successor.Label())
		return nil, next, err
	}
	fits, err := r.succeeds(ctx, c, successor)
	if err != nil {
		return nil, action{}, err
	}
	if !fits {
		next, err := r.discardLoser(ctx, c, old, successor, "it was made for another spec")
		return nil, next, err
	}
	if notes := old.Mark.Annotations; successor.Mark.State == stored.Kept && !maps.Equal(notes, successor.Mark.Annotations) {
		return nil, r.changeMark(c, successor, "pass on the annotations", func(m *stored.Mark) { m.Annotations = notes }), nil
	}
	r.ref = successor.Ref
	return &tracked[G]{record: c.record(successor), cluster: c.cluster, predecessor: new(c.record(old))}, action{}, nil
}

// succeeds reports whether a guest was made to replace the identity's, and matches the spec as it is now.
func (r *run[G]) succeeds(ctx context.Context, c *candidates[G], g claim.Guest) (bool, error) {
	if g.Mark.Replaces != c.Live[0].Ref.ID {
		return false, nil
	}
	reasons, err := r.driver.whyReplace(ctx, c.cluster, c.record(g))
	return len(reasons) == 0, err
}

// retirePredecessor comes when the successor can go no further beside the old guest.
func (r *run[G]) retirePredecessor(ctx context.Context, justResolved bool) (action, error) {
	t := r.current
	r.current = nil
	if !justResolved { // what allows the removal was read before the successor's steps, which may have taken long
		r.driver.forget(staleAll)
		r.finder.since = r.p.inventory.now()
		return r.choose(ctx)
	}
	r.ref = (*t.predecessor).info().Ref
	return r.driver.retire(ctx, r.env(), t.cluster, *t.predecessor)
}

// lacksSuccessor reports whether a discarded guest that asks for a successor has none yet.
func (r *run[G]) lacksSuccessor(c *candidates[G], discarded claim.Guest) bool {
	if len(c.Live) != 1 {
		return len(c.Live) == 0
	}
	return r.target.replacement.Allow && c.Live[0].Mark.Replacing && discarded.Mark.Replaces == c.Live[0].Ref.ID
}

// endReplacement is for a successor whose predecessor is not among the identity's guests any more.
func (r *run[G]) endReplacement(ctx context.Context, c *candidates[G]) (action, error) {
	successor := c.Live[0]
	hasOldID := successor.Mark.Replaces == successor.Ref.ID // it was made after the old guest went
	if row, listed := c.cluster.guest(successor.Mark.Replaces); listed && r.driver.holds(row) && !hasOldID {
		other, err := r.driver.read(ctx, row.Ref(), row.Pool)
		if err != nil {
			return action{}, err
		}
		if g := other.info(); g.Blank || g.MACs.Shares(successor.Mark.MACs) { // otherwise the VMID has been reused
			return action{}, retry.Permanent.Errorf("%w: %s was to be replaced by %s, but has lost its mark; take it over again with "+
				"TakeOver, or destroy one of the two", worded(g.Noun, ErrUnmarked), g.Label(), successor.Label())
		}
	}
	l, err := r.p.inventory.withStorages(ctx, c.cluster)
	if err != nil {
		return action{}, err
	}
	if next, err := r.driver.cleanUp(ctx, r.env(), l, seedHint{}); err != nil || !next.isDone() {
		return next, err
	}
	return r.changeMark(c, successor, "note that the old "+r.noun.String()+" is gone", func(m *stored.Mark) { m.Replaces = 0 }), nil
}

// predictGuest is for a dry run. It returns the guest that would be brought to the spec, or nil if one would be made.
// If that is a successor, it also returns why the old guest is replaced.
func (r *run[G]) predictGuest(ctx context.Context, c *candidates[G]) (g *claim.Guest, reasons Plan, err error) {
	if len(c.Live) == 0 {
		return nil, nil, nil
	}
	old := c.Live[0]
	r.ref = old.Ref
	if r.target.replacement.Allow {
		reasons, err = r.driver.whyReplace(ctx, c.cluster, c.record(old))
	}
	if len(reasons) == 0 || err != nil {
		return &old, nil, err
	}
	if err := r.checkReplaceable(c.record(old)); err != nil || len(c.Live) == 1 {
		return nil, reasons, err
	}
	if fits, err := r.succeeds(ctx, c, c.Live[1]); fits || err != nil {
		return &c.Live[1], reasons, err
	}
	c.vacated = append(c.vacated, c.Live[1].Ref.ID)
	return nil, reasons, nil
}

// markFor completes the mark of a new guest with what it takes over from the one before it.
func (c *candidates[G]) markFor(m stored.Mark) stored.Mark {
	switch {
	case len(c.Live) > 0:
		old := c.Live[0]
		m = m.CarryOver(old.Mark)
		m.Replaces, m.MACs = old.Ref.ID, old.MACs
		if !old.Mark.Built && old.Mark.MACs != "" { // it was a successor itself, and may not have got them yet
			m.MACs = old.Mark.MACs
		}
	case len(c.Discarded) > 0:
		m = m.CarryOver(c.Discarded[0].Mark)
		m.Replaces = c.Discarded[0].Mark.Replaces // the old guest's seeds are yet to be deleted
	}
	if m.Replaces != 0 || m.MACs != "" { // a rollback would lose what it has taken over
		m.Attempt = ""
	}
	return m
}

// generationChange is the reason to replace a guest of any kind that is of another generation.
func (t target) generationChange(m stored.Mark) Plan {
	if t.generation == "" || t.generation == m.Generation || takesAnyGeneration(m) {
		return nil
	}
	return Plan{{Field: "Generation", Description: "it is of another generation", Impact: NeedsReplacement, DestroysData: true}}
}

// takesAnyGeneration reports an adopted guest that has had none yet: nothing shows that its spec has changed.
func takesAnyGeneration(m stored.Mark) bool { return m.Adopted() && m.Generation == "" }
