package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
)

// setback is what an error means for the run. Whatever it is, the next turn begins with a look at the cluster.
type setback int

const (
	unexplained setback = iota // a request or task failed in words that say nothing of trying again
	overtaken                  // someone else got there first, or what was read is out of date
	outage                     // a node, the quorum or a reply went missing
	blocked                    // it may pass, but not soon enough to wait for
	hopeless
)

// How many setbacks in a row are borne before one is reported.
const maxSetbacks, maxOutages, maxFailures = 20, 4, 3

func (m *memory) count(kind setback) {
	m.Waits = 0
	switch kind {
	case blocked, hopeless: // reported at once, so what comes after is a fresh start
		m.Setbacks, m.Failures = 0, 0
	case unexplained:
		m.Failures = min(m.Failures+1, maxFailures)
		fallthrough
	default:
		m.Setbacks = min(m.Setbacks+1, maxSetbacks)
	}
}

// spent reports whether the run has stopped trying, after a setback of this kind.
func (m *memory) spent(kind setback) bool {
	switch kind {
	case overtaken:
		return m.Setbacks >= maxSetbacks
	case outage:
		return m.Setbacks >= maxOutages
	case unexplained:
		return m.Failures >= maxFailures
	}
	return true
}

// judged is an error whose kind is known where it arises.
type judged struct {
	error
	kind setback
}

func (j judged) Unwrap() error { return j.error }

func (s setback) errorf(format string, args ...any) error {
	return judged{fmt.Errorf(format, args...), s}
}

func classify(err error) setback {
	isAny := func(targets ...error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
	if j, ok := errors.AsType[judged](err); ok {
		return j.kind
	}
	switch {
	case isAny(ErrUnmarked, ErrNotOurs, ErrLeftoverLock, ErrNeedsRestart, ErrNeedsReplacement, disks.ErrRefused,
		placement.ErrInvalid, guest.ErrFailed, guest.ErrTimeout, guest.ErrCannotTell, guest.ErrAgentDisabled):
		return hopeless
	case isAny(ErrRangeFull, placement.ErrNoFit, guest.ErrHalted):
		return blocked
	case isAny(proxmox.ErrConflict, proxmox.ErrExists, proxmox.ErrLocked, proxmox.ErrLockTimeout, proxmox.ErrVMNotFound,
		proxmox.ErrRunning, proxmox.ErrNotRunning, disks.ErrStale):
		return overtaken
	case isAny(proxmox.ErrPermission, proxmox.ErrUnauthorized, proxmox.ErrCertificate, proxmox.ErrInvalid,
		proxmox.ErrUnsupported, proxmox.ErrProtected, proxmox.ErrHAFailed, proxmox.ErrPendingDisk):
		return hopeless
	case proxmox.Retryable(err), isAny(proxmox.ErrOutcomeUnknown, proxmox.ErrNodeUnreachable, proxmox.ErrNoQuorum,
		context.Canceled, context.DeadlineExceeded):
		return outage
	}
	return unexplained
}

// waiting is no failure: it ends a turn in which there is nothing to do yet.
type waiting struct {
	phase Phase
	what  string
}

func (w waiting) Error() string { return "waiting for " + w.what }

func waitFor(phase Phase, format string, args ...any) error {
	return waiting{phase, fmt.Sprintf(format, args...)}
}

func waitForTask(phase Phase, task proxmox.UPID) error {
	return waitFor(phase, "the %s task on %s", task.Type(), task.Node())
}
