package provision

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/pvekit/pvekit/internal/transport"
	"github.com/pvekit/pvekit/proxmox"
)

const (
	// haOrderTimeout is a few rounds of the HA manager, which forgets an order if the resource changes state first.
	haOrderTimeout = time.Minute
	// haTimeout covers the failover from a node that has died. The time of a shutdown comes on top.
	haTimeout = 7 * time.Minute
)

// awaitHA waits if HA has been asked for this already. Its tasks end once the request is filed, long before the work.
func (g *desired) awaitHA(ctx context.Context, e env, s *observed, action powerAction) (*wait, error) {
	if !s.status.HAManaged || action == resume {
		return nil, nil
	}
	w := waitFor(action.phase(), "HA to %s %s", action, s.Label()).atMost(haTimeout + g.Shutdown.timeout())
	switch s.status.HAState {
	case "error":
		return nil, haFailure(s.Label())
	case "request_stop", "migrate", "relocate", "fence", "recovery":
		return w, nil
	}
	asked, err := haWasAsked(ctx, e, s, action == start)
	if !asked || err != nil {
		return nil, err
	}
	return w, nil
}

// awaitHAStop waits while a stop is queued or under way.
func (g *desired) awaitHAStop(ctx context.Context, e env, s *observed) (*wait, error) {
	queued, err := lastHATaskIs(ctx, e, s, "hastop")
	if err != nil || (!queued && s.status.HAState != "request_stop") {
		return nil, err
	}
	return waitFor(PhaseStopping, "HA to stop %s", s.Label()).atMost(haTimeout + g.Shutdown.timeout()), nil
}

// haWasAsked goes by the resource's state, and by the tasks: a stop is only queued, and shows in the state a round later.
func haWasAsked(ctx context.Context, e env, s *observed, on bool) (bool, error) {
	maySee, err := e.p.inventory.may(ctx, "/", "Sys.Audit")
	if err != nil {
		return false, err
	}
	if maySee {
		resource, err := s.haService(e.client).Resource(ctx, s.Ref.ID)
		if err != nil {
			return false, err
		}
		if asked := resource.State == haState(on); asked || on {
			return asked, nil
		}
	}
	if on {
		return lastHATaskIs(ctx, e, s, "hastart")
	}
	return lastHATaskIs(ctx, e, s, "hastop")
}

// lastHATaskIs reports whether the VM's latest request to HA is of a type, was accepted, and is recent.
func lastHATaskIs(ctx context.Context, e env, s *observed, taskType string) (bool, error) {
	tasks, now, err := tasksOf(ctx, e, s.Ref)
	for _, task := range tasks {
		switch task.UPID.Type() {
		case "hastart", "hastop", "qmstart", "vzstart":
			recent := now.Sub(task.UPID.Started()).Abs() < haOrderTimeout
			return task.UPID.Type() == taskType && recent && (!task.Done || task.ExitStatus == "OK"), nil
		}
	}
	return false, err
}

// tasksOf lists a VM's tasks, the latest first. Their times are the cluster's, so it also returns the time there.
func tasksOf(ctx context.Context, e env, ref proxmox.VMRef) (tasks []proxmox.Task, now time.Time, err error) {
	now = time.Now()
	tasks, err = e.client.Tasks.List(transport.NoteServerTime(ctx, &now), ref.Node, proxmox.TaskListOptions{VMID: ref.ID})
	return tasks, now, err
}

// clearHAError is for a VM that HA has failed to start with a change. Disabling it is the only way out of the error
// state, and the start that follows enables it again.
func clearHAError(ctx context.Context, ha *proxmox.HAService, s *observed) (action, error) {
	ref := s.Ref
	resource, err := ha.Resource(ctx, ref.ID)
	if err != nil {
		return action{}, err
	}
	if resource.State == proxmox.HADisabled {
		return action{wait: waitFor(PhaseStarting, "HA to clear the error of %s", s.Label()).atMost(haTimeout)}, nil
	}
	return take(step{phase: PhaseStarting, summary: "clear its HA error", do: func(ctx context.Context, _ env) (result, error) {
		return result{}, ha.EnsureResource(ctx, proxmox.HAResource{VMID: ref.ID, State: proxmox.HADisabled})
	}}), nil
}

func haFailure(label string) error {
	return fmt.Errorf("%w on %s: set its HA state to disabled, and fix the cause", proxmox.ErrHAFailed, label)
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
	want.VMID, want.State = s.Ref.ID, haState(g.endsRunning(s))
	if g.Power == PowerKeep && s.ha != nil {
		want.State = "" // it is the operator's
	}
	if s.ha != nil && satisfies(*s.ha, want) {
		return nil, nil
	}
	return []step{{
		phase:   PhaseConfiguring,
		changes: []Change{{Field: "HA", Description: "set its HA resource", Impact: InPlace}},
		do: func(ctx context.Context, e env) (result, error) {
			return result{stale: stalePower}, s.haService(e.client).EnsureResource(ctx, want) // the status says whether HA manages it
		},
	}}, nil
}

// satisfies reports whether have already has every setting that want sets.
func satisfies(have, want proxmox.HAResource) bool {
	have.Group, have.State = cmp.Or(have.Group, proxmox.NoHAGroup), cmp.Or(have.State, proxmox.HAStarted)
	have.Failback = cmp.Or(have.Failback, new(true))
	have.MaxRestart, have.MaxRelocate = cmp.Or(have.MaxRestart, new(1)), cmp.Or(have.MaxRelocate, new(1))

	want.State = cmp.Or(want.State, have.State)
	want.Group = cmp.Or(strings.TrimSpace(want.Group), have.Group)
	want.Comment = cmp.Or(strings.TrimSpace(want.Comment), have.Comment)
	want.Failback = cmp.Or(want.Failback, have.Failback)
	want.MaxRestart, want.MaxRelocate = cmp.Or(want.MaxRestart, have.MaxRestart), cmp.Or(want.MaxRelocate, have.MaxRelocate)
	return reflect.DeepEqual(have, want)
}
