package provision

import (
	"context"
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

func (m *machine) hibernated() bool { return m.config.Lock == "suspended" }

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
