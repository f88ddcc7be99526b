package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

const defaultShutdownTimeout = 3 * time.Minute

// ErrNoShutdown means that a guest has not shut down, or could not, and [Shutdown].NeverForce forbids cutting its power.
var ErrNoShutdown = errors.New("the guest did not shut down")

// Power is the state in which a VM is left.
type Power string

// The power states. The zero value means PowerOn.
const (
	PowerOn  Power = "on"
	PowerOff Power = "off" // a guest that runs is shut down, as the spec's [Shutdown] says
	// PowerKeep starts a new VM once. After that it leaves the VM running, stopped, paused or hibernated, and leaves the
	// state of its HA resource alone. Ready is checked only while the VM runs. AllowRestart still applies.
	PowerKeep Power = "keep"
)

// Shutdown says how a running guest is stopped: for [PowerOff], a restart, a move that is not online, or a restore.
type Shutdown struct {
	// Timeout is how long the guest gets. Then its power is cut. Zero means three minutes.
	Timeout time.Duration
	// BeforeDestroy lets the guest shut down before it is destroyed. By default its power is cut at once.
	BeforeDestroy bool
	// NeverForce leaves the guest running when Timeout is over, and the call fails with [ErrNoShutdown]. A guest that is
	// paused cannot shut down, and HA always cuts the power in the end, so for those the call fails at once.
	NeverForce bool
	// Confirm, if set, is called just before Ensure or Reconcile begins to take a running guest down for a restart or a
	// replacement. An error leaves it running; with [Transient] it is asked again. A call that finds the restart begun
	// does not ask.
	Confirm func(context.Context) error
}

// confirmed asks before the step that notes a restart. That write has a digest, which the stop after it has not.
func (s Shutdown) confirmed(note step) step {
	if s.Confirm == nil {
		return note
	}
	write := note.do
	note.do = func(ctx context.Context, e env) (result, error) {
		if err := s.Confirm(ctx); err != nil {
			return result{}, err
		}
		return write(ctx, e)
	}
	return note
}

func (s Shutdown) check(f *fieldErrors) {
	f.when(s.Timeout < 0, "Shutdown.Timeout", "is negative")
	f.when(s.Timeout > 0 && s.Timeout < time.Second, "Shutdown.Timeout", "%s is less than a second: it is a time.Duration", s.Timeout)
}

func (s Shutdown) timeout() time.Duration { return cmp.Or(s.Timeout, defaultShutdownTimeout) }

func (s Shutdown) options() proxmox.ShutdownOptions {
	return proxmox.ShutdownOptions{Timeout: s.timeout(), Force: !s.NeverForce}
}

// refusal says why a guest cannot be shut down without the risk of a cut in its power.
func (s Shutdown) refusal(label string, status proxmox.VMStatus) error {
	switch {
	case !s.NeverForce:
		return nil
	case status.HAManaged:
		return retry.Permanent.Wrap(fmt.Errorf("%w: HA would cut the power of %s after the timeout: unset Shutdown.NeverForce, "+
			"or set its HA state to ignored", ErrNoShutdown, label))
	case status.State == proxmox.VMPaused && status.Lock == "":
		return retry.Later.Errorf("%w: %s is paused: resume it, or unset Shutdown.NeverForce", ErrNoShutdown, label)
	}
	return nil
}

// justFailed reports a shutdown that ran out of time a moment ago. It goes by the tasks, so that a caller who keeps no
// progress learns of it too.
func (s Shutdown) justFailed(ctx context.Context, e env, g claim.Guest) error {
	if !s.NeverForce {
		return nil
	}
	tasks, now, err := tasksOf(ctx, e, g.Ref)
	if err != nil || len(tasks) == 0 {
		return err
	}
	last := tasks[0]
	stillRan := strings.Contains(last.ExitStatus, "powerdown failed") || strings.Contains(last.ExitStatus, "did not stop")
	timedOut := strings.HasSuffix(last.UPID.Type(), "shutdown") && stillRan
	if !timedOut || now.Sub(last.Ended) >= retry.LaterPause-retry.LongestPause {
		return nil
	}
	return retry.Later.Errorf("%w within %s, and %s still runs: it may yet stop by itself", ErrNoShutdown, s.timeout(), g.Label())
}
