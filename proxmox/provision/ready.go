package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
)

// lateness is how long after its timeout a first boot may still be given up. A VM that has run for longer without
// anyone asking may have come up and be in use.
const lateness = 10 * time.Minute

// awaitGuest comes when no step is left. It may return one more: to hand the VM over, or to give it up.
func (r *run) awaitGuest(ctx context.Context, s *scene) (*step, error) {
	switch {
	case r.watched() && r.report == nil:
		report, err := r.checkGuest(ctx, s)
		if err != nil {
			return r.afterFailedCheck(ctx, s, err)
		}
		r.report = &report
	case r.Power == PowerOn && s.status.State == proxmox.VMPaused && s.config.Lock == "":
		return nil, &guest.HaltedError{VM: s.ref, Diagnosis: guest.Diagnose(ctx, r.p.client, s.ref, guest.DiagnoseOptions{})}
	}
	summary := "mark it as ready"
	if s.mark.ready || !r.watched() {
		if summary = "mark it as done"; s.mark.attempt == "" {
			return nil, nil
		}
	}
	return &step{phase: r.phase(), summary: summary, do: func(ctx context.Context, r *run) error {
		return r.remark(ctx, s.machine, func(m *mark) {
			if m.attempt = ""; r.watched() {
				m.ready, m.trial, m.awaited = true, false, false
			}
		})
	}}, nil
}

func (r *run) afterFailedCheck(ctx context.Context, s *scene, err error) (*step, error) {
	failed := errors.Is(err, guest.ErrFailed) || errors.Is(err, guest.ErrTimeout)
	switch {
	case failed && s.mark.ready:
		return nil, judged{err, blocked} // it has been well before, and may be again
	case failed && s.mark.trial && s.mark.boot <= r.Ready.Recreate && s.status.Uptime < r.Ready.Timeout+lateness:
		r.warn(ctx, "boot %d of %d failed: %v", s.mark.boot, r.Ready.Recreate+1, err)
		return discardStep(s.machine, s.mark.boot+1, "its first boot failed"), nil
	case errors.Is(err, guest.ErrCannotTell) && s.mark.trial: // it may be healthy, and be put to use
		return nil, cmp.Or(r.remark(ctx, s.machine, func(m *mark) { m.trial = false }), err)
	}
	return nil, err
}

// checkGuest returns no error only for a guest that is ready.
func (r *run) checkGuest(ctx context.Context, s *scene) (guest.Report, error) {
	r.memory.Phase = PhaseBooting
	if r.onBoot != nil {
		r.onBoot()
	}
	want := r.Ready.Conditions
	if s.mark.ready { // a later boot has no seed to finish and nothing in /run
		want.Agent = r.needsAgent()
		want.CloudInit, want.Files, want.FilesFromCloudInit = false, nil, false
	} else if r.blocking && r.console == nil {
		r.console = guest.Watch(ctx, r.p.client, s.ref)
	}
	if err := r.console.Failure(ctx); err != nil {
		return guest.Report{}, err
	}
	report, err := guest.Check(ctx, r.p.client, s.ref, want)
	switch {
	case err != nil || report.Ready:
		return report, err
	case report.Uptime < r.Ready.Timeout:
		r.memory.Setbacks, r.memory.Failures = 0, 0
		return report, waitFor(PhaseBooting, "%s", report.Waiting)
	}
	diagnosis := guest.Diagnose(ctx, r.p.client, s.ref, guest.DiagnoseOptions{Console: r.console})
	if err := ctx.Err(); err != nil {
		return report, fmt.Errorf("diagnosing %s: %w", s.ref, err)
	}
	return report, &guest.TimeoutError{VM: s.ref, After: r.Ready.Timeout, Waiting: report.Waiting, Diagnosis: diagnosis}
}

func (r *run) closeConsole() {
	r.console.Close()
	r.console = nil
}
