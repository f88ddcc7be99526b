package provision

import (
	"context"
	"fmt"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// job is the work of a call that does one thing to a guest, such as a move, and does not bring it to its spec. It
// knows no kind of guest. The engine takes its steps, through the gate, and retries them as it does for Ensure.
type job interface {
	// next looks at the cluster, and says what to do.
	next(context.Context) (action, error)
	// outcome completes a sentence about the guest once the job is done, as in "is on pve2".
	outcome() string
}

// undoableJob is a job that leaves something to put right if it fails half way.
type undoableJob interface {
	job
	// undo is next for after a failure.
	undo(context.Context) (action, error)
	// began is when the job first changed the guest, as last seen. It is zero if there is nothing to put right.
	began() time.Time
}

// undoing runs a job backwards.
type undoing struct{ undoableJob }

func (u undoing) next(ctx context.Context) (action, error) { return u.undo(ctx) }

func (undoing) outcome() string { return "was put back" }

// outcome is the job's, if the run has one.
func (r *run[G]) outcome() string {
	if r.job != nil {
		return r.job.outcome()
	}
	return r.driver.outcome()
}

// asJob keeps a run from making, replacing or rolling back a guest. The call's name is for the hooks.
func (r *run[G]) asJob(call string) {
	r.call = call
	r.target.op, r.target.rollback = opRead, false
	r.finder.target = r.target
}

// work blocks until a job is done, or has failed and been undone.
func (r *run[G]) work(ctx context.Context, j job) error {
	ctx, end := r.p.startCall(ctx, r.call, r.name)
	r.job = j
	err := r.undoJob(ctx, r.repeat(ctx))
	end(callResult(r.ref, PhaseDone.reason(), err))
	return err
}

// workOnce takes one step of a job. allowance is how long the job's shutdown may take.
func (r *run[G]) workOnce(ctx context.Context, j undoableJob, allowance time.Duration) (Status, error) {
	ctx, end := r.p.startCall(ctx, "Reconcile"+r.call, r.name)
	r.job = j
	status, err := r.pass(ctx)
	// A caller who keeps no progress never reaches the retry timeout.
	overdue := err != nil && time.Since(j.began()) > allowance+maxDowntime+r.p.retryTimeout && r.phase() != PhaseLocating
	if ctx.Err() == nil && (r.exhausted || overdue) {
		err = r.undoJob(ctx, err)
	}
	status.RetryAfter = retryAfter(status, err)
	end(callResult(r.ref, status.Reason, err))
	return status, err
}

// undoJob follows a failure. It goes on for putBackTimeout after the caller has stopped waiting.
func (r *run[G]) undoJob(caller context.Context, cause error) error {
	j, undoable := r.job.(undoableJob)
	if cause == nil || !undoable || j.began().IsZero() {
		return cause
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(caller))
	defer cancel()
	limit := func() { time.AfterFunc(putBackTimeout, cancel) }
	if r.blocking {
		defer context.AfterFunc(caller, limit)()
	} else {
		limit()
	}
	r.warn(ctx, "putting it back, after: %v", cause)

	r.job, r.progress, r.exhausted = undoing{j}, r.progress.Blank(), false
	r.finder.since = r.p.inventory.now()
	if err := r.repeat(ctx); err != nil { // not permanent, so that the caller comes back
		failure := r.failure(cause, false)
		if first, ok := cause.(*Error); ok { //nolint:errorlint // only the engine's own wrapper is taken off
			failure.Phase, failure.Err = first.Phase, first.Err
		}
		failure.Err = fmt.Errorf("%w; it is not yet back as it was, which the next call sees to: %s", failure.Err, r.message)
		return failure
	}
	return cause
}

// findSettled returns the identity's one guest, once that is built and nothing is at work on it.
func (r *run[G]) findSettled(ctx context.Context) (*tracked[G], *wait, error) {
	c, w, err := r.finder.waitForCandidates(ctx)
	if w != nil || err != nil {
		return nil, w, err
	}
	if err := c.refusal(r.target); err != nil {
		return nil, nil, err
	}
	return r.settled(ctx, c)
}

// settled is findSettled for candidates of which one at least is ours.
func (r *run[G]) settled(ctx context.Context, c *candidates[G]) (*tracked[G], *wait, error) {
	r.ref = c.Ours()[0].Ref
	if err := unfinished(c.Ours()); err != nil {
		return nil, nil, err
	}
	return r.onceIdle(ctx, c)
}

// onceIdle returns the winner, or a wait while a task works on it.
func (r *run[G]) onceIdle(ctx context.Context, c *candidates[G]) (*tracked[G], *wait, error) {
	g := c.Ours()[0]
	r.ref = g.Ref
	if w, err := r.finder.awaitIdle(ctx, c.cluster, g, r.phase()); w != nil || err != nil {
		return nil, w, err
	}
	l, err := r.p.inventory.withStorages(ctx, c.cluster)
	return &tracked[G]{record: c.record(g), cluster: l}, nil, err
}

// unfinished refuses an identity on which Ensure or Replace has work left that a job must not cut across.
func unfinished(ours []claim.Guest) error {
	g := ours[0]
	var why string
	switch {
	case len(ours) > 1 || g.Mark.Replacing || g.Mark.Replaces != 0:
		why = "is being replaced, or has a duplicate that is yet to be removed: finish that first, with Ensure or a fleet's Roll"
	case !g.IsKept(g.Mark.Identity) || !g.Mark.Built:
		why = "is not built yet: finish it with Ensure first"
	default:
		return nil
	}
	return unfinishedError{retry.Later.Errorf("%w: %s %s", worded(g.Noun, proxmox.ErrLocked), g.Label(), why)}
}

// unfinishedError tells such a refusal from a lock, which ends by itself.
type unfinishedError struct{ error }

func (e unfinishedError) Unwrap() error { return e.error }

// look is for the plan of a job. It fails where the job would wait.
func (r *run[G]) look(ctx context.Context, plan func(context.Context) (Plan, *wait, error)) (_ Plan, err error) {
	ctx, end := r.p.startPlainCall(ctx, "Plan"+r.call, r.name)
	defer end(&err)
	changes, err := readAgain(func() (Plan, error) {
		r.finder.since = r.p.inventory.now()
		changes, w, err := plan(ctx)
		if w != nil && err == nil {
			err = retry.Later.Errorf("%w: cannot tell yet: %s", worded(r.noun, proxmox.ErrLocked), w)
		}
		return changes, err
	})
	if err != nil {
		return changes, r.failure(err, classify(err) == retry.Permanent)
	}
	return changes, nil
}

// awaitJob keeps a call from undoing the move or restore of a process that may still be alive. That shows in the note
// itself, or in a task that has ended a moment ago.
func awaitJob(ctx context.Context, e env, g claim.Guest) (*wait, error) {
	tasks, now, err := tasksOf(ctx, e, g.Ref)
	if err != nil {
		return nil, err
	}
	last := time.Unix(int64(g.Mark.Job), 0)
	for _, task := range tasks {
		if task.Ended.After(last) && task.UPID.Type() != "vncproxy" {
			last = task.Ended
		}
	}
	if now.Sub(last).Abs() >= rivalTimeout {
		return nil, nil
	}
	return waitFor(PhaseLocating, "the call that is moving or restoring %s", g.Label()), nil
}

// jobStart is the cluster's time, for the note of a job. It waits until no earlier task has that time.
func jobStart(ctx context.Context, e env, ref proxmox.VMRef) (int, *wait, error) {
	tasks, now, err := tasksOf(ctx, e, ref)
	for _, task := range tasks {
		if (taskFailed(task) || isMigration(task.UPID)) && task.UPID.Started().Unix() == now.Unix() {
			return 0, waitFor(PhaseLocating, "a second to pass since the %s task", task.UPID.Type()), nil
		}
	}
	return int(now.Unix()), nil, err
}
