package provision

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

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
	var next action
	switch {
	case r.target.op == opDestroy:
		next, err = r.destroyAll(ctx, c)
	case r.progress.Rollback != "":
		next, err = r.rollBack(ctx, c)
	case len(c.Discarded) > 0:
		next, err = r.replaceDiscarded(ctx, c)
	case len(c.Live) > 0:
		return r.keepWinner(ctx, c)
	case c.SameName != nil:
		err = c.sameNameError()
	case r.target.mustExist:
		err = r.target.gone()
	default:
		next, err = r.create(ctx, c, r.progress.Boot)
	}
	return nil, next, err
}

// keepWinner marks the losers first: their digests are what stops another process from keeping one of them.
func (r *run[G]) keepWinner(ctx context.Context, c *candidates[G]) (*tracked[G], action, error) {
	winner := c.Live[0]
	for _, g := range c.Live[1:] {
		if g.Mark.State == stored.New {
			return nil, take(r.driver.discard(c.record(g), 0, "it is a duplicate of "+winner.Ref.String())), nil
		}
		r.warn(ctx, "%s has the same owner mark and may hold data, so it is left for you to remove", g.Ref)
	}
	r.progress.Boot = 0
	justMade := r.blocking && winner.Ref.ID == r.progress.Made && winner.Mark.State == stored.New && r.progress.Repeats == 1
	return &tracked[G]{record: c.record(winner), cluster: c.cluster, justMade: justMade}, action{}, nil
}

// create returns the step that makes the guest, with its mark written by the clone or create call itself. Success
// proves nothing yet: the next pass reads the window again.
func (r *run[G]) create(ctx context.Context, c *candidates[G], boot int) (action, error) {
	r.enter(PhaseCreating)
	vmid, err := c.freeID(r.target)
	if err != nil {
		return action{}, err
	}
	m := r.target.newMark(vmid, boot)
	if r.target.rollback {
		m.Attempt = cmp.Or(r.progress.Attempt, rand.Text()[:12])
	}
	next, err := r.driver.create(ctx, r.env(), c.cluster, m)
	if next.step != nil && m.Attempt != "" {
		r.progress.Attempt = m.Attempt
	}
	return next, err
}

func (t target) newMark(vmid, boot int) stored.Mark {
	return stored.Mark{Identity: t.id, VMID: vmid, State: stored.New, Boot: max(boot, 1)}
}

func (t target) gone() error {
	return retry.Permanent.Errorf("%w: %s has none named %s", proxmox.ErrVMGone, t.id.Owner, t.name)
}

// replaceDiscarded makes the successor of a failed boot before it removes the failure, which until then is the
// cluster's only record of the attempt. Where there is no room for both, the progress has to do.
func (r *run[G]) replaceDiscarded(ctx context.Context, c *candidates[G]) (action, error) {
	g := c.Discarded[0]
	if len(c.Live) == 0 && g.Mark.Boot > 0 && r.progress.Boot == 0 {
		next, err := r.create(ctx, c, g.Mark.Boot)
		if err == nil || classify(err) != retry.Later {
			return next, err
		}
		r.progress.Boot = g.Mark.Boot
		if !r.blocking { // so a caller who drops the progress cannot recreate without end
			return action{wait: waitFor(PhaseDestroying, "the next call, whose Progress must count the boots of %s", g.Ref)}, nil
		}
	}
	return r.remove(ctx, c, g)
}

func (r *run[G]) destroyAll(ctx context.Context, c *candidates[G]) (action, error) {
	if ours := c.Ours(); len(ours) > 0 {
		return r.remove(ctx, c, ours[0])
	}
	if c.SameName != nil {
		r.warn(ctx, "%s has the name but not the owner mark, and is left alone", c.SameName.Ref)
	}
	return r.driver.cleanUp(ctx, r.env(), c.cluster)
}

func (r *run[G]) rollBack(ctx context.Context, c *candidates[G]) (action, error) {
	if len(c.Discarded) > 0 {
		return r.remove(ctx, c, c.Discarded[0])
	}
	for _, g := range c.Live {
		if g.Mark.Attempt != "" && g.Mark.Attempt == r.progress.Attempt {
			return take(r.driver.discard(c.record(g), 0, "it is rolled back")), nil
		}
	}
	cause := r.cause
	if cause == nil {
		cause = r.failure(errors.New(r.progress.Rollback), true)
	}
	r.progress.Rollback, r.progress.Attempt, r.progress.Made = "", "", 0
	return action{}, retry.Permanent.Wrap(cause)
}

// remove returns the next step in removing a guest whose mark has just been read.
func (r *run[G]) remove(ctx context.Context, c *candidates[G], g claim.Guest) (action, error) {
	if g.Protected {
		return action{}, fmt.Errorf("%w: turn off the protection of %s first", proxmox.ErrProtected, g.Ref)
	}
	if w, err := r.finder.awaitIdle(ctx, c.cluster, g, PhaseDestroying); w != nil || err != nil {
		return action{wait: w}, err
	}
	return r.driver.remove(ctx, r.env(), c.cluster, c.record(g))
}
