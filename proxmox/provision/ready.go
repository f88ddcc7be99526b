package provision

import (
	"context"
	"errors"
	"fmt"

	"github.com/pvekit/pvekit/proxmox/guest"
)

// awaitGuest comes when no step is left. It may return one more: to note that the guest is ready, or to give it up.
func (r *run) awaitGuest(ctx context.Context, s *scene) (*step, error) {
	if !r.watched() {
		return nil, nil
	}
	if r.report == nil {
		report, err := r.checkGuest(ctx, s)
		if failed := errors.Is(err, guest.ErrFailed) || errors.Is(err, guest.ErrTimeout); failed && s.mark.ready {
			return nil, judged{err, blocked} // it has been well before, and may be again
		} else if failed && s.mark.trial && s.mark.boot <= r.Ready.Recreate {
			r.warn(ctx, "boot %d of %d failed: %v", s.mark.boot, r.Ready.Recreate+1, err)
			return discardStep(s.machine, s.mark.boot+1, "its first boot failed"), nil
		} else if err != nil {
			return nil, err
		}
		r.report = &report
	}
	if s.mark.ready {
		return nil, nil
	}
	return &step{phase: PhaseBooting, summary: "mark it as ready", do: func(ctx context.Context, r *run) error {
		return r.remark(ctx, s.machine, func(m *mark) { m.ready, m.trial = true, false })
	}}, nil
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
