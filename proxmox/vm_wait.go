package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// ErrHAFailed means that the HA manager tried what was asked for and gave up.
var ErrHAFailed = errors.New("HA gave up")

// WaitState polls until the VM is in a power state, and returns its status. It follows a VM that HA moves meanwhile,
// so use the Ref of the result. It ends early if the VM is gone ([ErrVMGone]) or HA has given up on it
// ([ErrHAFailed]); otherwise only the context limits it.
func (s *VMService) WaitState(ctx context.Context, ref VMRef, state PowerState) (VMStatus, error) {
	if state != VMStopped && state != VMRunning && state != VMPaused {
		return VMStatus{}, invalidf("%q is not a power state: use VMRunning, VMStopped or VMPaused", state)
	}
	return s.waitFor(ctx, ref, "to be "+string(state),
		func(status VMStatus) (bool, error) { return status.State == state, nil })
}

// WaitNode polls until the VM is on a node and unlocked, as at the end of a migration, and returns its status. It ends
// early like [VMService.WaitState], and if HA is seen to abandon the move. A request that HA ignores, because a rule
// forbids it, shows only as the context running out.
func (s *VMService) WaitNode(ctx context.Context, ref VMRef, node string) (VMStatus, error) {
	if err := asInvalid(nodePath(node).Err); err != nil {
		return VMStatus{}, err
	}
	var began bool
	return s.waitFor(ctx, ref, "to arrive on "+node, func(status VMStatus) (bool, error) {
		moving := status.HAState == "migrate" || status.HAState == "relocate"
		if began && !moving && status.Ref.Node != node {
			return false, localError(ErrHAFailed, "HA left %s instead of moving it to %s: see that node's task log",
				s.kind.describe(status.Ref), node)
		}
		began = began || moving
		return status.Ref.Node == node && status.Lock == "" && !moving, nil
	})
}

func (s *VMService) waitFor(
	ctx context.Context, ref VMRef, goal string, reached func(VMStatus) (bool, error),
) (VMStatus, error) {
	var last VMStatus
	seen := "nothing"
	for pause := 50 * time.Millisecond; ; pause = min(pause*3/2, 2*time.Second) {
		status, err := s.follow(ctx, &ref)
		switch {
		case err == nil:
			last, seen = status, status.summary()
			if done, err := reached(status); done || err != nil {
				return status, err
			}
			if status.HAState == "error" {
				return status, localError(ErrHAFailed,
					"%s is in HA's error state: set its HA state to disabled, and fix the cause", s.kind.describe(ref))
			}
		case ctx.Err() != nil:
		case errors.Is(err, ErrVMGone), !Retryable(err) && !errors.Is(err, ErrVMNotFound):
			return last, err
		default:
			seen = err.Error()
		}
		if err := sleep(ctx, pause); err != nil {
			return last, fmt.Errorf("waiting for %s %s (last seen: %s): %w", s.kind.describe(ref), goal, seen, err)
		}
	}
}

func (v VMStatus) summary() string {
	text := string(v.State)
	if v.Lock != "" {
		text += ", locked for " + v.Lock
	}
	if v.HAManaged {
		text += ", HA state " + cmp.Or(v.HAState, "queued")
	}
	return text
}

// follow reads the status, and corrects ref for the next time if the VM has left its node or the node is down.
func (s *VMService) follow(ctx context.Context, ref *VMRef) (VMStatus, error) {
	row, err := getNow[vmStatusRow](ctx, s.c, s.kind.path(*ref, "status", "current"), nil)
	if errors.Is(err, ErrVMNotFound) || errors.Is(err, ErrNodeUnreachable) {
		found, err := s.Locate(ctx, ref.ID)
		if err != nil {
			return VMStatus{}, err
		}
		*ref = found
	}
	return row.status(*ref), err
}
