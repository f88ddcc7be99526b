package provision

import (
	"context"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

func (g *desired) checkCreateOnly(f *fieldErrors) {
	f.when(g.CreateOnly && g.op == opEnsureTemplate, "CreateOnly", "does not apply to a template")
	f.when(g.CreateOnly && g.Replacement.Allow, "CreateOnly", "rules out Replacement.Allow: choose one")
}

// doneBuilding reports a VM of a create-only spec that has been built. At most its first start is left.
func (g *desired) doneBuilding(s *observed) bool { return g.CreateOnly && s.Mark.Built && !s.Template }

// handedOver reports a VM that a create-only spec leaves to its operators. One that an earlier spec has stopped for a
// change is started first.
func (g *desired) handedOver(s *observed) bool {
	return g.doneBuilding(s) && !s.Mark.Unstarted && !s.Mark.Restarting
}

// stillApplying returns what is left of the spec for a VM. It names what stays, so that a new field applies only at
// creation without anyone having to say so.
func (g *desired) stillApplying(s *observed) *desired {
	if !g.handedOver(s) {
		return g
	}
	left := Spec{Name: g.Name, Source: Blank{}, CreateOnly: true, Power: PowerKeep}
	if !s.Mark.Ready {
		left.Ready = g.Ready
	}
	if c := g.CloudInit; c != nil {
		left.CloudInit = &CloudInit{RemoveWhenReady: c.RemoveWhenReady, RemoveNow: c.RemoveNow}
	}
	return &desired{Spec: left, id: g.id, op: g.op, ids: g.ids, config: &proxmox.VMConfig{}, untagged: g.untagged}
}

// startAgain is all that is left to do for a VM that was handed over, and that a move, a restore or an earlier spec has
// stopped.
func (g *desired) startAgain(s *observed) ([]step, error) {
	if g.Power == PowerOff && !s.Mark.Restarting {
		return nil, nil
	}
	kept := *g
	kept.Power = PowerKeep
	return kept.power(s)
}

// endWatch is for a spec that has lost its conditions. Its caller checks nothing, and may put the VM to use.
func (g *desired) endWatch(s *observed) ([]step, error) {
	if !g.Ready.IsZero() || (!s.Mark.Trial && !s.Mark.Awaited) {
		return nil, nil
	}
	return []step{markStep(s.vmRecord, PhaseConfiguring, "note that it has no conditions", func(m *stored.Mark) {
		m.Trial, m.Awaited = false, false
	})}, nil
}

// lookAtHandedOver fails for a VM that cannot finish its first boot. Of one that has been ready it only asks the
// addresses, which may well fail.
func (d *vmDriver) lookAtHandedOver(ctx context.Context, e env, s *observed) error {
	runs := s.status.State == proxmox.VMRunning
	switch {
	case !d.spec.handedOver(s):
	case s.Mark.Awaited && !runs:
		return retry.Later.Errorf("%w: %s is %s and has not been ready yet, and its spec is CreateOnly: start or resume it",
			proxmox.ErrNotRunning, s.Ref, s.status.State)
	case s.Mark.Ready && runs && d.report == nil && d.spec.needsAgent():
		report, err := d.lookOnce(ctx, e, s, guest.Conditions{Agent: true}, 0)
		if err == nil {
			d.report = &report
		}
		return ctx.Err()
	}
	return nil
}
