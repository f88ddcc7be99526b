package provision

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
)

// awaitHA waits if HA has been asked for this already. Its tasks end once the request is filed, long before the work.
func awaitHA(ctx context.Context, e env, s *observed, action powerAction) (*wait, error) {
	if !s.status.HAManaged || action == resume {
		return nil, nil
	}
	if s.status.HAState == "error" {
		return nil, fmt.Errorf("%w on %s: set its HA state to disabled, and fix the cause", proxmox.ErrHAFailed, s.Ref)
	}
	asked := e.repeats > 0
	maySee, err := e.p.inventory.may(ctx, "/", "Sys.Audit")
	if err != nil {
		return nil, err
	}
	if maySee {
		resource, err := e.client.HA.Resource(ctx, s.Ref.ID)
		if err != nil {
			return nil, err
		}
		asked = resource.State == haState(action == start)
	}
	if asked {
		return waitFor(action.phase(), "HA to %s %s", action, s.Ref), nil
	}
	return nil, nil
}

func haState(on bool) proxmox.HAState {
	if on {
		return proxmox.HAStarted
	}
	return proxmox.HAStopped
}

// joinHA comes after the power step, since HA would start a VM that is half built, and makes every start slow.
func (g *desired) joinHA(s *observed) ([]step, error) {
	if g.HA == nil {
		return nil, nil
	}
	want := *g.HA
	want.VMID, want.State = s.Ref.ID, haState(g.Power == PowerOn)
	if s.ha != nil && satisfies(*s.ha, want) {
		return nil, nil
	}
	return []step{{
		phase:   PhaseConfiguring,
		changes: []Change{{Field: "HA", Description: "set its HA resource", Impact: InPlace}},
		do: func(ctx context.Context, e env) (result, error) {
			return result{stale: stalePower}, e.client.HA.EnsureResource(ctx, want) // the status says whether HA manages it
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
