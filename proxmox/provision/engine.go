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
	job    job    // takes the place of bringing the guest to its spec
	call   string // the name of the job's call

	current      *tracked[G]
	idleChecked  bool      // nobody else was at work on the current guest when this run began its steps
	stale        staleness // as of the end of the last pass
	blocking     bool
	usesCache    bool  // the pass may end on a cached answer, if that leaves nothing to write
	cause        error // of the rollback
	puttingBack  bool
	waitingSince time.Time // in a blocking call, since the last step
	exhausted    bool      // the last error is not to be tried again
}

func newRun[G guestRecord](p *Provisioner, t target, d driver[G], progress Progress) *run[G] {
	whose := stored.Identity{Owner: t.id.Owner, Name: t.key} // a VM's key is its name
	j := &journal{p: p, name: t.name, noun: t.noun, progress: stored.OpenProgress(string(progress), whose, t.op == opDestroy)}
	j.progress.Resume(time.Now())
	began := p.inventory.now()
	f := &finder[G]{p: p, kind: d, target: t, progress: &j.progress, began: began, since: began, others: map[int]bool{}}
	return &run[G]{journal: j, target: t, driver: d, finder: f}
}

func (r *run[G]) env() env {
	return env{
		p: r.p, client: r.p.client, reporter: r.journal, blocking: r.blocking,
		uploadsInBackground: !r.blocking && r.target.op == opEnsureTemplate,
	}
}

// loop is the whole of a blocking call.
func (r *run[G]) loop(ctx context.Context) error {
	ctx, end := r.p.startCall(ctx, r.target.op.callName(true), r.name)
	err := r.repeat(ctx)
	end(callResult(r.ref, PhaseDone.reason(), err))
	return err
}

// reconcileOnce is the whole of a call that makes one pass.
func (r *run[G]) reconcileOnce(ctx context.Context) (Status, error) {
	ctx, end := r.p.startCall(ctx, r.target.op.callName(false), r.name)
	status, err := r.pass(ctx)
	end(callResult(r.ref, status.Reason, err))
	return status, err
}

// repeat makes passes until the work is done or has failed.
func (r *run[G]) repeat(ctx context.Context) error {
	r.blocking = true
	for {
		status, err := r.pass(ctx)
		switch {
		case status.Phase == PhaseDone:
			return nil
		case !r.goesOnAfter(ctx, err):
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

// pass takes at most one step, and says when to come back. An error that the run copes with is not returned.
func (r *run[G]) pass(ctx context.Context) (status Status, err error) {
	r.dropStale()
	before := r.message
	done, w, err := r.advance(ctx)
	if err == nil {
		err = r.limitWait(w)
	}
	cause := err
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
		r.say(ctx, PhaseDone, r.outcome())
		return Status{Phase: PhaseDone, Reason: PhaseDone.reason(), Message: r.message}, nil
	case w != nil:
		status.RetryAfter = r.beginWait(ctx, w)
	default:
		r.progress.Waits = 0
	}
	if r.current == nil || r.stale == staleAll {
		r.finder.since = r.p.inventory.now()
	}
	status.Phase, status.Message, status.Progress = r.phase(), r.message, Progress(r.progress.String())
	status.Reason = r.passReason(w, cmp.Or(err, cause))
	switch {
	case cause != nil && r.goesOnAfter(ctx, err):
		r.p.reportRetry(ctx, cause)
	case cause == nil && w != nil && r.message != before:
		r.p.reportWait(ctx, status)
	}
	return status, err
}

// goesOnAfter reports whether another pass is to follow one that has returned err, in this call or the next.
func (r *run[G]) goesOnAfter(ctx context.Context, err error) bool {
	switch {
	case err == nil:
		return true
	case ctx.Err() != nil:
		return false
	case r.blocking:
		return !r.exhausted
	}
	return !IsPermanent(err)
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
	case w == nil || w.queued || !r.blocking:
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
	if w.queued {
		r.progress.Succeeded()
	}
	if w.phase == PhaseBooting { // the guest was checked without an error, and is still where it was
		r.progress.Succeeded()
	} else {
		r.stale = staleAll
	}
	r.say(ctx, w.phase, w.String())
	if !r.blocking && r.progress.Waits == 0 { // the caller may keep no progress, and so no count of waits
		return max(r.progress.Waited(), retry.PauseAt(w.age))
	}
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
	if r.job != nil {
		return r.job.next(ctx)
	}
	if r.usesCache {
		r.usesCache = false
		if next, ok, err := r.chooseCached(ctx); ok || err != nil {
			return next, err
		}
	}
	justResolved := r.current == nil
	if !justResolved {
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
	if err == nil && next.isDone() && r.current.predecessor != nil {
		return r.retirePredecessor(ctx, justResolved)
	}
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
	if now := record.info(); !now.IsKept(r.target.id) || (now.Mark.Replacing && !r.puttingBack) || now.Mark.Replaces != was.Mark.Replaces {
		return retry.Conflict.Errorf("the owner mark of %s was changed meanwhile", was.Label())
	}
	r.current.record = record
	return nil
}
