package provision

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

const (
	// maxDowntime is how long a guest may be down for a change that keeps failing, beyond the retry timeout.
	maxDowntime = time.Minute
	// putBackTimeout bounds putting a guest back, which goes on after the caller's context has ended.
	putBackTimeout = 90 * time.Second
)

// handleError decides what follows an error: another look, a rollback, or the error itself.
func (r *run[G]) handleError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		if !errors.Is(err, ctx.Err()) {
			err = fmt.Errorf("%w (%w)", err, ctx.Err())
		}
		if !r.blocking { // a controller comes back
			return r.failure(err, false)
		}
		return r.putBack(ctx, r.failure(err, false))
	}
	class := classify(err)
	verdict := r.progress.Failed(class, time.Now(), r.p.retryTimeout)
	r.exhausted = verdict != retry.Again
	switch {
	case class == retry.Conflict && !r.exhausted:
		r.message = "looking again after: " + err.Error()
		return nil
	case verdict == retry.Final && r.mayRollBack():
		r.cause, r.progress.Rollback = r.failure(err, true), err.Error()
		r.warn(ctx, "rolling back after: %v", err)
		return nil
	case r.cause != nil && errors.Is(err, r.cause): // the rollback is over
		return r.cause
	case r.progress.Rollback != "":
		err = fmt.Errorf("%w, while rolling back after: %s", err, r.progress.Rollback)
	}
	r.message = err.Error()
	failure := r.failure(err, verdict == retry.Final)
	if r.exhausted || r.downTooLong() {
		return r.putBack(ctx, failure)
	}
	return failure
}

func (r *run[G]) mayRollBack() bool {
	return r.target.rollback && r.progress.Made != 0 && r.progress.Attempt != "" && r.progress.Rollback == "" && !r.puttingBack
}

// downTooLong goes by the mark, for callers that keep no progress and so never reach the retry timeout.
func (r *run[G]) downTooLong() bool {
	since := r.driver.stoppedSince()
	return !r.blocking && !since.IsZero() && time.Since(since) > maxDowntime+r.p.retryTimeout
}

// putBack follows a failure. A guest that was stopped for a change gets its old config back, and is started.
func (r *run[G]) putBack(ctx context.Context, failure *Error) error {
	if r.puttingBack || r.driver.stoppedSince().IsZero() {
		return failure
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), putBackTimeout)
	defer cancel()
	r.warn(ctx, "putting it back as it was, after: %v", failure.Err)

	r.driver.putBack()
	r.driver.forget(staleAll)
	t := r.target
	t.mustExist = true
	undo := newRun(r.p, t, r.driver, "")
	undo.puttingBack = true
	if err := undo.repeat(ctx); err != nil {
		// Only the first failure is wrapped. It is not permanent, so that the caller comes back to a guest that is down.
		failure.Err = fmt.Errorf("%w; it was stopped for that change, and may still be down: %s", failure.Err, undo.message)
		failure.permanent = false
		return failure
	}
	failure.Err = fmt.Errorf("%w; it %s", failure.Err, r.driver.outcome())
	return failure
}
