package provision

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox"
)

const shutdownGrace = 3 * time.Minute

type powerAction string

const (
	start    powerAction = "start"
	resume   powerAction = "resume"
	shutDown powerAction = "shut down"
	cutPower powerAction = "stop"
)

func (g *goal) power(s *scene) ([]step, error) {
	switch {
	case g.Power == PowerOn && !s.running():
		return []step{powerStep(s, start)}, nil
	case g.Power == PowerOn && s.status.QEMUState == "paused" && s.config.Lock == "": // not for an I/O error or a backup
		return []step{powerStep(s, resume)}, nil
	case g.Power == PowerOff && s.running():
		return []step{powerStep(s, shutDown)}, nil
	}
	return nil, nil
}

func powerStep(s *scene, action powerAction) step {
	phase := PhaseStopping
	if action == start || action == resume {
		phase = PhaseStarting
	}
	return step{
		phase:   phase,
		changes: []Change{{Field: "Power", Description: string(action), Impact: InPlace}},
		do: func(ctx context.Context, r *run) error {
			s.powerKnown, r.report = false, nil
			if err := r.awaitHA(ctx, s, action, phase); err != nil {
				return err
			}
			vms := r.p.client.VMs
			switch action {
			case resume:
				return r.started(vms.Resume(ctx, s.ref))
			case shutDown:
				return r.started(vms.Shutdown(ctx, s.ref, proxmox.ShutdownOptions{Timeout: shutdownGrace, Force: true}))
			case cutPower:
				return r.started(vms.Stop(ctx, s.ref, proxmox.StopOptions{}))
			}
			if err := r.restoreSeed(ctx, s); err != nil {
				return err
			}
			return r.started(vms.Start(ctx, s.ref))
		},
	}
}

// awaitHA waits if HA has been asked for this already. Its tasks end once the request is filed, long before the work.
func (r *run) awaitHA(ctx context.Context, s *scene, action powerAction, phase Phase) error {
	if !s.status.HAManaged || action == resume {
		return nil
	}
	if s.status.HAState == "error" {
		return fmt.Errorf("%w on %s: set its HA state to disabled, and mend the cause", proxmox.ErrHAFailed, s.ref)
	}
	asked := r.memory.Repeats > 0
	if maySee, err := r.p.view.may(ctx, "/", "Sys.Audit"); err != nil {
		return err
	} else if maySee {
		resource, err := r.p.client.HA.Resource(ctx, s.ref.ID)
		if err != nil {
			return err
		}
		asked = resource.State == haState(action == start)
	}
	if asked {
		return waitFor(phase, "HA to %s %s", action, s.ref)
	}
	return nil
}

func haState(on bool) proxmox.HAState {
	if on {
		return proxmox.HAStarted
	}
	return proxmox.HAStopped
}

// joinHA comes after the power step, since HA would start a VM that is half built, and makes every start slow.
func (g *goal) joinHA(s *scene) ([]step, error) {
	if g.HA == nil {
		return nil, nil
	}
	want := *g.HA
	want.VMID, want.State = s.ref.ID, haState(g.Power == PowerOn)
	if s.ha != nil && satisfies(*s.ha, want) {
		return nil, nil
	}
	return []step{{
		phase:   PhaseConfiguring,
		changes: []Change{{Field: "HA", Description: "set its HA resource", Impact: InPlace}},
		do: func(ctx context.Context, r *run) error {
			s.powerKnown = false // the status says whether HA manages it
			return r.p.client.HA.EnsureResource(ctx, want)
		},
	}}, nil
}

// satisfies reports whether have already has every setting that want sets.
func satisfies(have, want proxmox.HAResource) bool {
	have.Group, have.State = cmp.Or(have.Group, proxmox.NoHAGroup), cmp.Or(have.State, proxmox.HAStarted)
	have.Failback = cmp.Or(have.Failback, new(true))
	have.MaxRestart, have.MaxRelocate = cmp.Or(have.MaxRestart, new(1)), cmp.Or(have.MaxRelocate, new(1))

	want.Group = cmp.Or(strings.TrimSpace(want.Group), have.Group)
	want.Comment = cmp.Or(strings.TrimSpace(want.Comment), have.Comment)
	want.Failback = cmp.Or(want.Failback, have.Failback)
	want.MaxRestart, want.MaxRelocate = cmp.Or(want.MaxRestart, have.MaxRestart), cmp.Or(want.MaxRelocate, have.MaxRelocate)
	return reflect.DeepEqual(have, want)
}
