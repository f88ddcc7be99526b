package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pvekit/pvekit/proxmox"
)

// WaitOptions are the optional parts of [Wait].
type WaitOptions struct {
	// Timeout is how long to wait; the diagnosis comes on top. Zero leaves the limit to the context.
	Timeout time.Duration
	// Interval is the pause between checks. Zero starts at a quarter of a second and slows to 5 s.
	Interval time.Duration
	// NoConsole leaves the serial port free for someone else. A boot that stops before the agent then shows only as
	// a timeout.
	NoConsole bool
	// Progress is called after each check that ends in no error.
	Progress func(Report)
}

const (
	// diagnosisTime is what Wait keeps back from a context's deadline, at most, and allows after its own timeout.
	diagnosisTime = 20 * time.Second
	// waitCommandTime is enough for `cloud-init status` in an overloaded guest.
	waitCommandTime = 2 * time.Minute
)

// Wait repeats [Check] until the guest is ready, and watches its console meanwhile. It rides out failed requests that
// may pass, and returns other errors at once, with the last report.
//
// When time runs out the error is a [*TimeoutError] with a diagnosis. To make that within a context's deadline, Wait
// gives up a tenth of the time early, but at most 20 s.
func Wait(ctx context.Context, client *proxmox.Client, ref proxmox.VMRef, want Conditions, opts WaitOptions) (Report, error) {
	if err := want.Validate(); err != nil {
		return Report{VM: ref}, fmt.Errorf("%v: %w", ref, err)
	}
	if opts.Timeout < 0 || opts.Interval < 0 {
		return Report{VM: ref}, fmt.Errorf("%v: the timeout and the interval must not be negative", ref)
	}
	w := waiter{target: newTarget(client, ref, waitCommandTime), want: want, opts: opts, last: Report{VM: ref}}
	start := time.Now()
	limited, cancel, limit := withLimit(ctx, opts.Timeout)
	defer cancel()
	if !opts.NoConsole && !want.IsZero() {
		w.console = Watch(limited, client, ref)
		defer w.console.Close()
	}
	err := w.loop(limited)
	switch {
	case err == nil || definite(err) || limited.Err() == nil:
		return w.last, err
	case errors.Is(ctx.Err(), context.Canceled):
		return w.last, fmt.Errorf("%v: stopped waiting: %w", ref, ctx.Err())
	}
	after := time.Since(start)
	ctx, cancel = context.WithTimeout(ctx, diagnosisTime)
	defer cancel()
	if err := w.console.Failure(ctx); err != nil {
		return w.last, err
	}
	diagnosis := w.diagnose(ctx, w.console, w.agent)
	return w.last, &TimeoutError{VM: ref, After: after, Waiting: w.last.Waiting, Diagnosis: diagnosis, Err: limit}
}

// withLimit returns the context of the wait itself, and context.DeadlineExceeded if the parent's deadline sets its end.
func withLimit(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc, error) {
	var limit error
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		if left -= min(left/10, diagnosisTime); timeout == 0 || left < timeout {
			timeout, limit = left, context.DeadlineExceeded
		}
	} else if timeout == 0 {
		ctx, cancel := context.WithCancel(ctx)
		return ctx, cancel, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	return ctx, cancel, limit
}

// definite reports whether the error is a verdict, which stands even if time ran out just then.
func definite(err error) bool {
	return errors.Is(err, ErrFailed) || errors.Is(err, ErrHalted) || errors.Is(err, ErrCannotTell)
}

type waiter struct {
	target
	want    Conditions
	opts    WaitOptions
	console *Console
	last    Report
	agent   agentHistory
}

func (w *waiter) note(report Report) {
	switch w.last = report; {
	case report.Waiting == waitingForAgent:
		w.agent = max(w.agent, agentNeverAnswered)
	case report.Waiting != waitingForStart && w.want.needsAgent():
		w.agent = agentHasAnswered
	}
	if w.opts.Progress != nil {
		w.opts.Progress(report)
	}
}

func (w *waiter) loop(ctx context.Context) error {
	for pause := 250 * time.Millisecond; ; pause = min(pause*3/2, 5*time.Second) {
		if err := w.console.Failure(ctx); err != nil {
			return err
		}
		report, err := w.check(ctx, w.want)
		_, fromProbe := errors.AsType[*probeError](err)
		switch {
		case err == nil:
			if w.note(report); report.Ready {
				return nil
			}
		case ctx.Err() != nil && !definite(err):
			return err // a check that was cut short knows less than the last
		case fromProbe || !proxmox.Retryable(err):
			w.last = report
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-w.console.Failed():
		case <-time.After(cmp.Or(w.opts.Interval, pause)):
		}
	}
}
