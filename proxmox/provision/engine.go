package provision

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

const (
	// maxRepeats ends a run that needs a step again and again, as when another tool keeps undoing it.
	maxRepeats = 5
	// maxWait ends a blocking call that does nothing but wait for others.
	maxWait = time.Hour
)

// run is the engine behind every call: look at the cluster, choose a step, take it. Reconcile does that once, Ensure
// and Destroy loop, and Plan stops after the look.
type run[G guestRecord] struct {
	*journal
	target target
	driver driver[G]
	finder *finder[G]

	current      *tracked[G]
	idleChecked  bool      // nobody else was at work on the current guest when this run began its steps
	stale        staleness // as of the end of the last pass
	blocking     bool
	cause        error // of the rollback
	puttingBack  bool
	waitingSince time.Time // in a blocking call, since the last step
	exhausted    bool      // the last error is not to be tried again
}

func newRun[G guestRecord](p *Provisioner, t target, d driver[G], progress Progress) *run[G] {
	j := &journal{p: p, name: t.name, progress: stored.OpenProgress(string(progress), t.id, t.op == opDestroy)}
	j.progress.Resume(time.Now())
	began := p.inventory.now()
	f := &finder[G]{p: p, kind: d, target: t, progress: &j.progress, began: began, since: began}
	return &run[G]{journal: j, target: t, driver: d, finder: f}
}

func (r *run[G]) env() env {
	return env{
		p: r.p, client: r.p.client, reporter: r.journal, blocking: r.blocking,
		uploadsInBackground: !r.blocking && r.target.op == opEnsureTemplate,
	}
}

// loop repeats reconcileOnce until the work is done or has failed.
func (r *run[G]) loop(ctx context.Context) error {
	r.blocking = true
	for {
		status, err := r.reconcileOnce(ctx)
		switch {
		case status.Phase == PhaseDone:
			return nil
		case err != nil && (ctx.Err() != nil || r.exhausted):
			return err
		case err != nil:
			r.warn(ctx, "looking again after: %s", status.Message)
		}
		if status.RetryAfter == 0 {
			continue
		}
		select {
		case <-time.After(status.RetryAfter):
		case <-r.driver.alarm():
		case <-ctx.Done():
			return r.putBack(ctx, r.failure(fmt.Errorf("%s: %w", status.Message, ctx.Err()), false))
		}
	}
}

// reconcileOnce takes at most one step, and says when to come back. An error that the run copes with is not returned.
func (r *run[G]) reconcileOnce(ctx context.Context) (status Status, err error) {
	r.dropStale()
	done, w, err := r.advance(ctx)
	if err == nil {
		err = r.limitWait(w)
	}
	switch {
	case err != nil:
		r.stale = staleAll
		err = r.handleError(ctx, err)
		status.RetryAfter = r.progress.ErrorPause()
	case done:
		if r.puttingBack {
			return Status{Phase: PhaseDone}, nil
		}
		r.progress = r.progress.Blank()
		r.say(ctx, PhaseDone, r.driver.outcome())
		return Status{Phase: PhaseDone, Message: r.message}, nil
	case w != nil:
		status.RetryAfter = r.beginWait(ctx, w)
	default:
		r.progress.Waits = 0
	}
	if r.current == nil || r.stale == staleAll {
		r.finder.since = r.p.inventory.now()
	}
	status.Phase, status.Message, status.Progress = r.phase(), r.message, Progress(r.progress.String())
	return status, err
}

func (r *run[G]) dropStale() {
	if r.stale == staleAll {
		r.current, r.idleChecked = nil, false
	}
	r.driver.forget(r.stale)
	r.stale = staleConfig
}

// limitWait makes every wait of a blocking call end.
func (r *run[G]) limitWait(w *wait) error {
	switch {
	case w == nil || !r.blocking:
		r.waitingSince = time.Time{}
	case r.waitingSince.IsZero():
		r.waitingSince = time.Now()
	case time.Since(r.waitingSince) > cmp.Or(w.limit, maxWait):
		return retry.Later.Errorf("gave up after %s of %s", time.Since(r.waitingSince).Round(time.Second), w)
	}
	return nil
}

func (r *run[G]) beginWait(ctx context.Context, w *wait) time.Duration {
	if len(w.tasks) > 0 {
		r.progress.Await = w.tasks
	}
	if w.phase == PhaseBooting { // the guest was checked without an error, and is still where it was
		r.progress.Succeeded()
	} else {
		r.stale = staleAll
	}
	r.say(ctx, w.phase, w.String())
	return r.progress.Waited()
}

// advance finishes the last step, and takes the next.
func (r *run[G]) advance(ctx context.Context) (done bool, w *wait, err error) {
	if w, err := r.finishTasks(ctx); w != nil || err != nil {
		return false, w, err
	}
	next, err := r.confirmFreed(ctx)
	if err == nil && next.isDone() {
		next, err = r.choose(ctx)
	}
	if err == nil && next.isDone() { // a destroy that was still running a moment ago has ended
		next, err = r.confirmFreed(ctx)
	}
	if err != nil || next.step == nil {
		return err == nil && next.wait == nil, next.wait, err
	}
	w, err = r.take(ctx, *next.step)
	return false, w, err
}

// choose looks at the cluster, and says what to do next.
func (r *run[G]) choose(ctx context.Context) (action, error) {
	if r.current != nil {
		if err := r.reread(ctx); err != nil {
			return action{}, err
		}
	} else {
		winner, next, err := r.resolve(ctx)
		if winner == nil || err != nil {
			return next, err
		}
		r.current, r.idleChecked = winner, winner.justMade
	}
	next, err := r.driver.converge(ctx, r.env(), *r.current)
	if err != nil || next.step == nil || r.idleChecked || next.step.harm != nil { // the gate checks that itself
		return next, err
	}
	w, err := r.finder.awaitIdle(ctx, r.current.cluster, r.current.record.info(), next.step.phase)
	if w != nil || err != nil {
		return action{wait: w}, err
	}
	r.idleChecked = true
	return next, nil
}

// reread brings the current guest up to date, and checks that it is still ours.
func (r *run[G]) reread(ctx context.Context) error {
	was := r.current.record.info()
	record, err := r.driver.read(ctx, was.Ref, was.Pool)
	if err != nil {
		return err
	}
	if !record.info().IsKept(r.target.id) {
		return retry.Conflict.Errorf("the owner mark of %s was changed meanwhile", was.Ref)
	}
	r.current.record = record
	return nil
}
