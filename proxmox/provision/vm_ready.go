package provision

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pvekit/pvekit/internal/lastpoll"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// recreateGrace is how long after its timeout a first boot may still be given up. A VM that was first started longer
// ago may have come up and be in use.
const recreateGrace = 10 * time.Minute

// awaitGuest comes when no step is left. It may return one more: to hand the VM over, or to give it up.
func (d *vmDriver) awaitGuest(ctx context.Context, e env, s *observed) (action, error) {
	if err := d.lookAtHandedOver(ctx, e, s); err != nil {
		return action{}, err
	}
	g := d.spec.stillApplying(s)
	watched := g.watched() && (g.Power != PowerKeep || s.status.State == proxmox.VMRunning)
	switch {
	case watched && d.report == nil:
		report, err := d.checkGuest(ctx, e, s)
		if err != nil {
			return d.afterFailedCheck(ctx, e, s, err)
		}
		if !report.Running { // someone has stopped it since it was read
			return action{}, retry.Conflict.Errorf("%s has stopped", s.Label())
		}
		if !report.Ready {
			w := waitFor(PhaseBooting, "%s", report.Waiting).atMost(g.Ready.Timeout + maxWait)
			w.age = report.Uptime
			return action{wait: w}, nil
		}
		d.report = &report
	case g.Power == PowerOn && s.status.State == proxmox.VMPaused && s.Lock != "": // the end of the task may leave it running, paused or stopped
		return action{wait: waitFor(PhaseStarting, "%s, which is paused and locked (%s)", s.Label(), s.Lock)}, nil
	case g.Power == PowerOn && s.status.State == proxmox.VMPaused:
		return action{}, &guest.HaltedError{VM: s.Ref, Diagnosis: guest.Diagnose(ctx, e.client, s.Ref, guest.DiagnoseOptions{})}
	}

	switch {
	case watched && !s.Mark.Ready:
		return take(markStep(s.vmRecord, PhaseBooting, "mark it as ready", func(m *stored.Mark) {
			m.Ready = true
			m.Trial, m.Awaited, m.Attempt, m.Deadline = false, false, "", 0
		})), nil
	case s.Mark.Attempt != "" && !s.Hibernated():
		return take(markStep(s.vmRecord, PhaseConfiguring, "mark it as done", func(m *stored.Mark) { m.Attempt, m.Deadline = "", 0 })), nil
	}
	for _, c := range s.pending {
		if !g.CreateOnly {
			e.warn(ctx, "a change that the spec does not mention is pending, and applies at the next start: %s", c)
		}
	}
	return action{}, nil
}

func (d *vmDriver) afterFailedCheck(ctx context.Context, e env, s *observed, err error) (action, error) {
	ready := d.spec.Ready
	failed := errors.Is(err, guest.ErrFailed) || errors.Is(err, guest.ErrTimeout)
	switch {
	case failed && s.Lock != "": // a backup or a migration holds the guest up
		return action{wait: waitFor(PhaseLocating, "%s, which is locked (%s)", s.Label(), s.Lock).atMost(lockTimeout)}, nil
	case failed && s.Mark.Ready:
		return action{}, retry.Later.Wrap(err) // it has been well before, and may be again
	case failed && s.Mark.Trial && s.Mark.Boot <= ready.Recreate && s.Expendable(time.Now()):
		e.warn(ctx, "boot %d of %d failed: %v", s.Mark.Boot, ready.Recreate+1, err)
		return take(d.discard(s.vmRecord, s.Mark.Boot+1, "its first boot failed")), nil
	case errors.Is(err, guest.ErrCannotTell) && s.Mark.Trial: // it may be healthy, and be put to use
		if err := e.updateMark(ctx, s.vmRecord, func(m *stored.Mark) { m.Trial = false }); err != nil {
			return action{}, err
		}
	}
	return action{}, err
}

func (d *vmDriver) checkGuest(ctx context.Context, e env, s *observed) (guest.Report, error) {
	e.enter(PhaseBooting)
	ready := d.spec.Ready
	want := d.spec.conditions(s)
	if s.Mark.Ready { // a later boot has no seed to finish and nothing in /run
		want.Agent = d.spec.needsAgent()
		want.CloudInit, want.Files, want.FilesFromCloudInit, want.Hostname = false, nil, false, ""
	}
	return d.lookOnce(ctx, e, s, want, ready.Timeout)
}

// lookOnce fails for a guest that is not ready only when its time is up. Zero gives it all the time.
func (d *vmDriver) lookOnce(ctx context.Context, e env, s *observed, want guest.Conditions, timeout time.Duration) (guest.Report, error) {
	if s.isContainer() {
		return lookAtContainer(ctx, e, s, want, timeout)
	}
	if !e.blocking {
		ctx := lastpoll.With(ctx, func(remembered bool) bool { return d.p.notePoll(remembered, d.progress) })
		return d.p.guests.Check(ctx, s.Ref, want, guest.PollOptions{Timeout: timeout, FirstBoot: !s.Mark.Ready})
	}
	if !s.Mark.Ready && d.console == nil {
		d.console = guest.Watch(ctx, e.client, s.Ref)
	}
	if err := d.console.Failure(ctx); err != nil {
		return guest.Report{}, err
	}
	report, err := guest.Check(ctx, e.client, s.Ref, want)
	if err != nil || report.Ready || timeout == 0 || report.Uptime < timeout {
		return report, err
	}
	diagnosis := guest.Diagnose(ctx, e.client, s.Ref, guest.DiagnoseOptions{Console: d.console})
	if err := ctx.Err(); err != nil {
		return report, fmt.Errorf("diagnosing %s: %w", s.Label(), err)
	}
	return report, &guest.TimeoutError{VM: s.Ref, After: timeout, Waiting: report.Waiting, Diagnosis: diagnosis}
}

// notePoll reports whether this may be the provisioner's last poll of the guest. A caller who makes a provisioner for
// each call would never get what is read in the background. Without progress, a caller is taken for one of those until
// it has come back to any guest.
func (p *Provisioner) notePoll(remembered bool, progress *stored.Progress) (last bool) {
	if remembered {
		p.pollsAgain.Store(true)
		progress.FirstPoll = false
		return false
	}
	last = progress.FirstPoll || (progress.Waits == 0 && !p.pollsAgain.Load())
	progress.FirstPoll = true
	return last
}

func (d *vmDriver) closeConsole() {
	d.console.Close()
	d.console = nil
}
