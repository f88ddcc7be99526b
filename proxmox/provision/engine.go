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

const (
	shortestPause, longestPause = 100 * time.Millisecond, 5 * time.Second
	blockedPause                = 30 * time.Second
	// maxRepeats ends a run whose step succeeds and changes nothing, as when another tool keeps undoing it.
	maxRepeats = 5
)

// run is the engine behind every call: observe the cluster, choose a step, take it. A turn is that once. Reconcile is
// a turn, Ensure and Destroy are the loop, and Plan stops after the choice.
type run struct {
	*goal
	p      *Provisioner
	memory memory
	since  moment // a listing older than this misses something that the run knows

	// scene is carried over a step that succeeded, so that the next turn reads only the VM again.
	scene *scene

	// Only the loop has these.
	blocking bool
	placed   *decision // made for a whole fleet
	console  *guest.Console
	cause    error  // of the rollback
	onBoot   func() // frees the run's place in a fleet

	ref      proxmox.VMRef
	message  string
	report   *guest.Report // of the check that found the guest ready
	uploaded bool          // this run has seen its seed arrive
}

// step is one write, with what Plan shows of it. Making one has no effect.
type step struct {
	phase   Phase
	changes []Change
	summary string // for events; the first change's description if unset
	// busies names the storage whose lock the step's task takes.
	busies string
	do     func(context.Context, *run) error
}

func (s step) String() string {
	if s.summary != "" || len(s.changes) == 0 {
		return s.summary
	}
	return s.changes[0].Description
}

func (p *Provisioner) newRun(g *goal, progress Progress) *run {
	return &run{goal: g, p: p, memory: progress.open(g.id, g.purpose), since: p.view.now()}
}

func (r *run) loop(ctx context.Context) (VM, error) {
	r.blocking = true
	defer r.closeConsole()
	for {
		status, err := r.turn(ctx)
		if status.Phase == PhaseDone {
			return status.VM, nil
		}
		if err != nil && (ctx.Err() != nil || r.memory.spent(classify(err)) || IsPermanent(err)) {
			r.p.placer.release(r.id.name)
			return status.VM, err
		}
		if err != nil {
			r.warn(ctx, "looking again after: %v", errors.Unwrap(err))
		}
		if status.RetryAfter > 0 {
			select {
			case <-time.After(status.RetryAfter):
			case <-r.console.Failed():
			case <-ctx.Done():
				r.p.placer.release(r.id.name)
				return status.VM, r.failure(fmt.Errorf("%s: %w", status.Message, ctx.Err()), false)
			}
		}
	}
}

// turn takes at most one step, and says when to come back. A setback that the run copes with by itself is no error.
func (r *run) turn(ctx context.Context) (status Status, err error) {
	done, err := r.advance(ctx)
	if r.scene != nil {
		status.VM = r.scene.describe(r.report)
		status.VM.Ready = status.VM.Ready && done
	} else if r.ref.ID != 0 {
		status.VM = VM{Name: r.Name, Ref: r.ref}
	}
	var wait waiting
	switch {
	case done:
		r.memory = Progress("").open(r.id, r.purpose)
		r.p.placer.keepAWhile(r.id.name)
		status.Phase, status.Message = PhaseDone, r.outcome()
		r.p.emit(ctx, Event{Name: r.Name, Ref: r.ref, Phase: PhaseDone, Message: status.Message})
		return status, nil
	case err == nil:
		r.memory.Waits = 0
	case errors.As(err, &wait):
		r.say(ctx, wait.phase, wait.Error())
		status.RetryAfter, err = pause(r.memory.Waits), nil
		if status.RetryAfter < longestPause {
			r.memory.Waits++
		}
	default:
		err = r.setBack(ctx, err)
		status.RetryAfter = pause(2 * r.memory.Setbacks)
	}
	if status.RetryAfter > 0 && r.memory.Phase != PhaseBooting || err != nil {
		r.scene = nil
	}
	if r.scene == nil {
		r.since = r.p.view.now()
	}
	status.Phase, status.Message, status.Progress = r.phase(), r.message, r.memory.save()
	return status, err
}

func pause(inARow int) time.Duration {
	d := shortestPause
	for ; inARow > 0 && d < longestPause; inARow-- {
		d += d / 2
	}
	return min(d, longestPause)
}

func (r *run) advance(ctx context.Context) (done bool, err error) {
	if err := r.finishTasks(ctx); err != nil {
		return false, err
	}
	next, err := r.choose(ctx)
	if err != nil || next == nil {
		return err == nil, err
	}

	id := fingerprint(next.String())
	if id != r.memory.LastStep {
		r.memory.LastStep, r.memory.Repeats = id, 0
	}
	if r.memory.Repeats >= maxRepeats {
		r.memory.Repeats = 0
		return false, hopeless.errorf("the step %q was taken %d times and is still needed: something undoes it", next, maxRepeats)
	}
	if r.blocking && next.busies != "" {
		limit := r.p.storageGate(next.busies)
		if err := limit.enter(ctx); err != nil {
			return false, err
		}
		defer limit.leave()
	}
	r.say(ctx, next.phase, next.String())
	if err := next.do(ctx, r); err != nil {
		return false, err
	}
	if len(r.memory.Tasks) == 0 {
		r.succeeded()
	} else if !r.blocking {
		return false, waitForTask(next.phase, r.memory.Tasks[0])
	}
	return false, r.finishTasks(ctx)
}

// setBack decides what follows an error: another look, a rollback, or the error itself.
func (r *run) setBack(ctx context.Context, err error) error {
	kind := classify(err)
	r.scene, r.placed, r.report, r.uploaded = nil, nil, nil, false
	r.memory.count(kind)
	spent := r.memory.spent(kind)
	permanent := kind == hopeless || kind == unexplained && spent
	switch {
	case ctx.Err() != nil:
		if !errors.Is(err, ctx.Err()) {
			err = fmt.Errorf("%w (%w)", err, ctx.Err())
		}
		return r.failure(err, false)
	case kind == overtaken && !spent:
		r.message = "looking again after: " + err.Error()
		return nil
	case permanent && r.Rollback && r.memory.Made != 0 && r.memory.Attempt != "" && r.memory.Rollback == "":
		r.cause, r.memory.Rollback = r.failure(err, true), err.Error()
		r.memory.Setbacks, r.memory.Failures = 0, 0
		r.warn(ctx, "rolling back after: %v", err)
		return nil
	case errors.As(err, new(*Error)): // the cause of a rollback that is over
		return err
	case r.memory.Rollback != "":
		err = fmt.Errorf("%w, while rolling back after: %s", err, r.memory.Rollback)
	}
	r.message = err.Error()
	return r.failure(err, permanent)
}

func (r *run) failure(err error, permanent bool) *Error {
	return &Error{Name: r.Name, Ref: r.ref, Phase: r.phase(), Err: err, permanent: permanent}
}

func (r *run) phase() Phase { return cmp.Or(r.memory.Phase, PhaseLocating) }

func (r *run) outcome() string {
	switch {
	case r.purpose == toNothing:
		return "is gone"
	case r.purpose == toTemplate:
		return "is a template"
	case r.Power == PowerOff:
		return "is stopped"
	case r.Ready.IsZero():
		return "is running"
	}
	return "is ready"
}

// say records what the run is at, and reports it if that is news.
func (r *run) say(ctx context.Context, phase Phase, message string) {
	if phase != r.memory.Phase || message != r.message {
		r.p.emit(ctx, Event{Name: r.Name, Ref: r.ref, Phase: phase, Message: message})
	}
	r.memory.Phase, r.message = phase, message
}

func (r *run) warn(ctx context.Context, format string, args ...any) {
	r.p.emit(ctx, Event{Name: r.Name, Ref: r.ref, Phase: r.phase(), Message: fmt.Sprintf(format, args...), Warning: true})
}
