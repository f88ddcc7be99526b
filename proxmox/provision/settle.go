package provision

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/pvekit/pvekit/proxmox"
)

// settleIdentity sees to it that the identity has exactly the VMs it should: one, or none. Once the one is left, it
// sets the scene. Until then it returns the step towards that.
func (r *run) settleIdentity(ctx context.Context) (*step, error) {
	s, err := r.settledSurvey(ctx)
	if err != nil {
		return nil, err
	}
	r.ref = proxmox.VMRef{}
	if all := slices.Concat(s.live, s.doomed); len(all) > 0 {
		r.ref = all[0].ref
	}
	switch {
	case r.purpose == toNothing:
		return r.towardsNothing(ctx, s)
	case r.memory.Rollback != "":
		return r.towardsRollback(ctx, s)
	case len(s.doomed) > 0:
		return r.afterDiscard(ctx, s)
	case len(s.live) == 0 && s.namesake != nil:
		return nil, s.namesakeError()
	case len(s.live) == 0 && r.MustExist:
		return nil, r.gone()
	case len(s.live) == 0:
		return r.claim(ctx, s, r.memory.Boot)
	}
	// The losers are marked first: their digests are what stops a rival from keeping one of them at the same time.
	for _, m := range s.live[1:] {
		if m.mark.claim == claimNew {
			return discardStep(m, 0, "it is a duplicate of "+s.live[0].ref.String()), nil
		}
		r.warn(ctx, "%s has the same owner mark and may hold data, so it is left for you to remove", m.ref)
	}
	r.scene = &scene{machine: s.live[0], cluster: s.listing}
	if m := s.live[0]; r.blocking && m.ref.ID == r.memory.Made && m.mark.claim == claimNew && r.memory.Repeats == 1 {
		// This run has just watched it being made, so two reads can be spared.
		r.scene.quiet, r.scene.powerKnown, r.scene.status.State = true, true, proxmox.VMStopped
	}
	if m := s.live[0].mark; m.built && m.adopted() && r.CloudInit != nil {
		r.warn(ctx, "CloudInit does not apply to an adopted VM")
	}
	r.memory.Boot = 0
	return nil, nil
}

// afterDiscard makes the successor of a failed boot before it removes the failure, which until then is the cluster's
// only record of the attempt. Where there is no room for both, the run's memory has to do.
func (r *run) afterDiscard(ctx context.Context, s *survey) (*step, error) {
	m := s.doomed[0]
	if len(s.live) == 0 && m.mark.boot > 0 && r.memory.Boot == 0 {
		next, err := r.claim(ctx, s, m.mark.boot)
		if err == nil || classify(err) != blocked {
			return next, err
		}
		if r.memory.Boot = m.mark.boot; !r.blocking { // so a caller who drops the progress cannot recreate without end
			return nil, waitFor(PhaseDestroying, "the next call, whose Progress must count the boots of %s", m.ref)
		}
	}
	return r.removal(ctx, s.listing, m)
}

func (r *run) towardsNothing(ctx context.Context, s *survey) (*step, error) {
	if all := slices.Concat(s.live, s.doomed); len(all) > 0 {
		return r.removal(ctx, s.listing, all[0])
	}
	r.p.placer.release(r.id.name)
	if s.namesake != nil {
		r.warn(ctx, "%s has the name but not the owner mark, and is left alone", s.namesake.ref)
	}
	strays, err := r.p.straySeeds(ctx, s.listing, r.id.name)
	if err != nil || len(strays) == 0 {
		if err == nil && len(s.onlineNodes()) < len(s.Nodes) {
			r.warn(ctx, "nodes that are offline were not searched for seeds: Sweep when they are back")
		}
		return nil, err
	}
	return deleteSeedsStep(PhaseDestroying, strays), nil
}

func (r *run) towardsRollback(ctx context.Context, s *survey) (*step, error) {
	if len(s.doomed) > 0 {
		return r.removal(ctx, s.listing, s.doomed[0])
	}
	for _, m := range s.live {
		if m.mark.attempt != "" && m.mark.attempt == r.memory.Attempt {
			return discardStep(m, 0, "it is rolled back"), nil
		}
	}
	cause := cmp.Or[error](r.cause, r.failure(errors.New(r.memory.Rollback), true))
	r.memory.Rollback, r.memory.Attempt, r.memory.Made = "", "", 0
	return nil, judged{cause, hopeless}
}
