package provision

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// resolve sees to it that the identity has exactly the guests it should: one, or none. It returns the one once that is
// left, and until then the action towards that.
func (r *run[G]) resolve(ctx context.Context) (*tracked[G], action, error) {
	c, w, err := r.finder.waitForCandidates(ctx)
	if w != nil || err != nil {
		return nil, action{wait: w}, err
	}
	r.ref = proxmox.VMRef{}
	if ours := c.Ours(); len(ours) > 0 {
		r.ref = ours[0].Ref
	}
	for _, note := range c.notes {
		r.warn(ctx, "%s", note)
	}
	if err := c.refusal(r.target); err != nil && r.progress.Rollback == "" {
		return nil, action{}, err
	}
	var next action
	switch {
	case r.puttingBack && !c.HasKept():
		err = r.target.gone()
	case r.target.op == opDestroy:
		next, err = r.destroyAll(ctx, c)
	case r.progress.Rollback != "":
		next, err = r.rollBack(ctx, c)
	case r.puttingBack && c.Live[0].Mark.Replacing:
		return &tracked[G]{record: c.record(c.Live[0]), cluster: c.cluster}, action{}, nil
	case len(c.Discarded) > 0:
		next, err = r.replaceDiscarded(ctx, c)
	case len(c.Live) > 0 && c.Live[0].Mark.Replaces != 0:
		next, err = r.endReplacement(ctx, c)
	case len(c.Live) > 0 && (r.target.replacement.Allow || c.Live[0].Mark.Replacing) && !r.puttingBack:
		return r.replace(ctx, c)
	case len(c.Live) > 0:
		return r.keepWinner(ctx, c)
	default:
		next, err = r.create(ctx, c, r.progress.Boot)
	}
	return nil, next, err
}

// keepWinner marks the losers first: their digests are what stops another process from keeping one of them.
func (r *run[G]) keepWinner(ctx context.Context, c *candidates[G]) (*tracked[G], action, error) {
	winner := c.Live[0]
	if len(c.Live) > 1 {
		next, err := r.discardLoser(ctx, c, winner, c.Live[1], "it is a duplicate of "+winner.Label())
		return nil, next, err
	}
	r.progress.Boot, r.progress.Follows = 0, ""
	justMade := r.blocking && winner.Ref.ID == r.progress.Made && winner.Mark.State == stored.New && r.progress.Repeats == 1
	return &tracked[G]{record: c.record(winner), cluster: c.cluster, justMade: justMade}, action{}, nil
}

func (r *run[G]) discardLoser(ctx context.Context, c *candidates[G], winner, loser claim.Guest, why string) (action, error) {
	ok, err := r.mayGiveUp(ctx, c.record(loser))
	switch {
	case err != nil:
		return action{}, err
	case !ok:
		return action{}, duplicateError([]claim.Guest{winner, loser})
	}
	return take(r.driver.discard(c.record(loser), 0, why)), nil
}

// create returns the step that makes the guest, with its mark written by the clone or create call itself. Success
// proves nothing yet: the next pass reads the window again.
func (r *run[G]) create(ctx context.Context, c *candidates[G], boot int) (action, error) {
	r.enter(PhaseCreating)
	vmid, err := r.chooseID(ctx, c)
	if err != nil {
		return action{}, err
	}
	if s, ok := r.driver.freeLeftovers(c.leftovers); ok {
		return take(s), nil
	}
	for _, v := range c.leftovers {
		r.warn(ctx, "%s already belongs to the VMID %d; it is destroyed with the %s if anyone attaches it", v.id, vmid, r.noun)
	}
	m := r.target.newMark(vmid, boot)
	if r.target.rollback {
		m.Attempt = cmp.Or(r.progress.Attempt, rand.Text()[:12])
	}
	if gone, ok, _ := stored.ParseMark(r.progress.Follows); ok {
		m = m.CarryOver(gone)
		if m.Address != "" { // it has been free since that guest went, so it is only claimed
			m.AddressClaimed = int(time.Now().Unix())
		}
	}
	m = c.markFor(m)
	var discarded []G
	for _, g := range c.Discarded {
		discarded = append(discarded, c.record(g))
	}
	next, err := r.driver.create(ctx, r.env(), c.cluster, m, discarded)
	if next.step != nil && m.Attempt != "" {
		r.progress.Attempt = m.Attempt
	}
	return next, err
}

func (t target) newMark(vmid, boot int) stored.Mark {
	return stored.Mark{Identity: t.id, VMID: vmid, State: stored.New, Boot: max(boot, 1), Generation: t.generation}
}

func (t target) gone() error {
	return retry.Permanent.Errorf("%w: %s has none named %s", worded(t.noun, proxmox.ErrVMGone), t.id.Owner, t.name)
}

// replaceDiscarded makes the successor of a failed boot before it removes the failure, which until then is the
// cluster's only record of the attempt. Where there is no room for both, the progress has to do.
func (r *run[G]) replaceDiscarded(ctx context.Context, c *candidates[G]) (action, error) {
	g := c.Discarded[0]
	if next, err := r.keepIfInUse(ctx, c, g); err != nil || !next.isDone() {
		return next, err
	}
	// A successor that one process gave up while another destroyed the old guest is all that has the address and the MACs.
	lastOfLine := len(c.Live) == 0 && g.Mark.Replaces != 0
	if r.lacksSuccessor(c, g) && (g.Mark.Boot > 0 || lastOfLine) && (r.progress.Boot == 0 || g.Mark.Import == stored.Scratch) {
		if g.Mark.Built { // the successor takes the same steps, and the count of boots bounds that
			r.progress.Taken = nil
		}
		next, err := r.create(ctx, c, g.Mark.Boot)
		if err == nil || classify(err) != retry.Later {
			return next, err
		}
		r.progress.Boot = max(g.Mark.Boot, 1)
		r.progress.Follows = r.target.newMark(0, 1).CarryOver(g.Mark).String()
		if !r.blocking { // so a caller who drops the progress cannot recreate without end
			return action{wait: waitFor(PhaseDestroying, "the next call, whose Progress must count the boots of %s", g.Label())}, nil
		}
	}
	return r.remove(ctx, c, g)
}

// keepIfInUse takes back a discard that nobody has acted on for too long. The guest may have come up since, and be in
// use.
func (r *run[G]) keepIfInUse(ctx context.Context, c *candidates[G], g claim.Guest) (action, error) {
	ok, err := r.mayGiveUp(ctx, c.record(g))
	switch {
	case ok || err != nil:
		return action{}, err
	case c.HasKept():
		return action{}, duplicateError([]claim.Guest{c.Live[0], g})
	}
	r.warn(ctx, "%s was to be removed, but may have been put to use since, so it is kept", g.Label())
	return take(r.driver.keep(c.record(g))), nil
}

func (r *run[G]) destroyAll(ctx context.Context, c *candidates[G]) (action, error) {
	if ours := c.Ours(); len(ours) > 0 {
		first := r.progress.Destroyed == 0
		node := seedNode(c.cluster, ours[0].Ref, ours[0].Mark)
		if len(ours) > 1 || (!first && (ours[0].Ref.ID != r.progress.Destroyed || node != r.progress.SeedNode)) {
			node = "" // more than one place may have seeds
		}
		r.progress.Destroyed, r.progress.SeedNode = ours[0].Ref.ID, node
		r.progress.SeedStorage = cmp.Or(r.progress.SeedStorage, ours[0].Mark.SeedStorage)
		return r.remove(ctx, c, ours[0])
	}
	if c.SameName != nil {
		r.warn(ctx, "%s has the name but not the owner mark, and is left alone", c.SameName.Label())
	}
	return r.driver.cleanUp(ctx, r.env(), c.cluster, seedHint{r.progress.SeedStorage, r.progress.SeedNode})
}

func (r *run[G]) rollBack(ctx context.Context, c *candidates[G]) (action, error) {
	if len(c.Discarded) > 0 {
		if next, err := r.keepIfInUse(ctx, c, c.Discarded[0]); err != nil || !next.isDone() {
			return next, err
		}
		return r.remove(ctx, c, c.Discarded[0])
	}
	for _, g := range c.Live {
		if g.Mark.Attempt == "" || g.Mark.Attempt != r.progress.Attempt {
			continue
		}
		ok, err := r.mayGiveUp(ctx, c.record(g))
		if err != nil {
			return action{}, err
		}
		if ok {
			return take(r.driver.discard(c.record(g), 0, "it is rolled back")), nil
		}
		r.warn(ctx, "%s may have been put to use, so it is not rolled back", g.Label())
	}
	if r.cause == nil {
		r.cause = r.failure(errors.New(r.progress.Rollback), true)
	}
	r.progress.Rollback, r.progress.Attempt, r.progress.Made = "", "", 0
	return action{}, retry.Permanent.Wrap(r.cause)
}

func (r *run[G]) remove(ctx context.Context, c *candidates[G], g claim.Guest) (action, error) {
	return r.driver.remove(ctx, r.env(), c.cluster, c.record(g))
}
