package provision

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

// scene is all that the choice of a step depends on, beside the goal.
type scene struct {
	*machine
	cluster *listing
	status  proxmox.VMStatus
	ha      *proxmox.HAResource // read only where a step may depend on it
	image   disks.VolumeID      // that an unbuilt VM imports
	// poolHidden says that the listing shows no pool because the caller may not see it.
	poolHidden bool

	quiet      bool // nobody else was at work on the VM when this run began its steps
	powerKnown bool // no step since the status was read can have changed it
}

func (s *scene) running() bool { return s.status.State != proxmox.VMStopped }

func (s *scene) hibernated() bool { return s.config.Lock == "suspended" }

// choose observes the cluster and returns the next step, or nil when the goal is reached.
func (r *run) choose(ctx context.Context) (*step, error) {
	if r.scene != nil {
		if err := r.reread(ctx); err != nil {
			return nil, err
		}
	} else if next, err := r.settleIdentity(ctx); r.scene == nil || err != nil {
		return next, err
	}
	s := r.scene
	if err := r.observe(ctx, s); err != nil {
		return nil, err
	}
	steps, err := r.steps(s)
	if err == nil {
		steps, err = r.withinLeave(s, steps)
	}
	switch {
	case err != nil:
		return nil, err
	case len(steps) == 0:
		return r.awaitGuest(ctx, s)
	case !s.quiet:
		if err := r.guard(ctx, s.cluster, s.machine, steps[0].phase); err != nil {
			return nil, err
		}
		s.quiet = true
	}
	return &steps[0], nil
}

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

// reread brings the scene up to date after a step of the run's own.
func (r *run) reread(ctx context.Context) error {
	m, err := r.p.read(ctx, r.scene.ref, r.scene.pool)
	if err != nil {
		return err
	}
	if !m.is(r.id) || m.mark.claim != claimKept || m.unreadable != nil || undecided(m.config.Lock) {
		return overtaken.errorf("the owner mark of %s was changed meanwhile", m.ref)
	}
	r.scene.machine = m
	return nil
}

// observe reads what the steps need to know beyond the config.
func (r *run) observe(ctx context.Context, s *scene) (err error) {
	if !s.powerKnown {
		if s.status, err = r.p.client.VMs.Status(ctx, s.ref); err != nil {
			return err
		}
		s.powerKnown = !s.mark.built
	}
	s.ha = nil
	if s.status.HAManaged && r.HA != nil {
		resource, err := r.p.client.HA.Resource(ctx, s.ref.ID)
		if err != nil {
			return err
		}
		s.ha = &resource
	}
	if r.Pool != "" && s.pool == "" {
		visible, err := r.p.view.may(ctx, "/pool/"+r.Pool, "Pool.Audit")
		if err != nil {
			return err
		}
		s.poolHidden = !visible
	}
	if s.mark.built {
		return nil
	}
	if s.cluster, err = r.p.view.withStorages(ctx, s.cluster); err != nil {
		return err
	}
	if image, ok := r.Source.(Image); ok && s.image == "" {
		s.image, err = image.volume(s.cluster, s.ref.Node)
	}
	return err
}

// withinLeave refuses the steps unless all of them are allowed, and puts a shutdown first where one needs it.
func (g *goal) withinLeave(s *scene, steps []step) ([]step, error) {
	plan := planOf(steps)
	impact := plan.Impact()
	switch {
	case impact == NeedsReplacement, impact == NeedsRestart && !g.mayStop():
		return nil, &ChangeError{slices.DeleteFunc(plan, func(c Change) bool { return c.Impact != impact })}
	case s.hibernated() && len(steps) > 0: // its config is locked until it wakes
		return []step{powerStep(s, start)}, nil
	case impact == NeedsRestart:
		return []step{powerStep(s, shutDown)}, nil
	}
	return steps, nil
}

func (g *goal) mayStop() bool { return g.AllowRestart || g.Power == PowerOff }
