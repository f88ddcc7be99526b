package provision

import (
	"context"
	"time"

	"github.com/pvekit/pvekit/internal/transport"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

const (
	// freeingTimeout is how long a volume's name is trusted to mean the volume that was to be freed. Names are reused.
	freeingTimeout = 15 * time.Minute
	// storageLockTimeout is a little less than Proxmox waits for a storage's lock.
	storageLockTimeout = 9 * time.Second
	// shortestRemoval is the time before the first poll of a task that stops or removes. Nobody waits to use the result.
	shortestRemoval = 200 * time.Millisecond
)

// take runs a step, and in a blocking call awaits its tasks.
func (r *run[G]) take(ctx context.Context, s step) (*wait, error) {
	if id := stored.Fingerprint(s.String() + s.variant); id != r.progress.LastStep {
		r.progress.LastStep, r.progress.Repeats = id, 0
	}
	if r.progress.Taken[r.progress.LastStep] >= maxRepeats {
		r.progress.Taken = nil
		return nil, retry.Later.Errorf("the step %q was taken %d times and is still needed: something undoes it", s, maxRepeats)
	}
	if r.blocking && s.storageLockKey != "" {
		limit := r.p.storageSemaphore(s.storageLockKey)
		if err := limit.acquire(ctx); err != nil {
			return nil, err
		}
		defer limit.release()
	}
	if s.harm != nil {
		if w, err := r.gate(ctx, s.phase, *s.harm); w != nil || err != nil {
			return w, err
		}
	}
	if s.frees != nil { // before the request, whose reply may be lost
		r.progress.Freeing = s.frees
		r.progress.Freeing.At = time.Now().Unix()
	}

	r.say(ctx, s.phase, s.String())
	ctx, end := r.startStep(ctx, s)
	w, err := r.perform(ctx, s)
	end(err)
	return w, err
}

func (r *run[G]) perform(ctx context.Context, s step) (*wait, error) {
	// The client must not send a write again by itself: by then the VMID may be another's.
	began := time.Now()
	r.p.inventory.wrote(r.ref.ID)
	defer func() { r.p.inventory.wrote(r.ref.ID) }()
	res, err := s.do(transport.SendOnce(ctx), r.env())
	if s.frees != nil && err == nil && len(res.tasks) == 0 && time.Since(began) < storageLockTimeout {
		r.progress.Freeing = nil // it did not give up on the storage's lock, and a destroy finds what else may be left
	}
	r.stale = max(r.stale, res.stale)
	r.progress.Tasks = res.tasks
	if res.made.ID != 0 {
		r.progress.Made, r.ref = res.made.ID, res.made
	}
	switch {
	case err != nil || res.wait != nil:
		return res.wait, err
	case len(res.tasks) == 0:
		r.stepSucceeded()
		return nil, nil
	case !r.blocking:
		return waitForTask(s.phase, res.tasks[0]), nil
	}
	if r.target.op == opDestroy {
		_ = transport.Sleep(ctx, shortestRemoval) // the wait reports a context that has ended
	}
	return r.finishTasks(ctx)
}

func (r *run[G]) stepSucceeded() {
	r.progress.Succeeded()
	r.progress.Repeats = min(r.progress.Repeats+1, maxRepeats)
	if r.progress.Taken == nil {
		r.progress.Taken = map[string]int{}
	}
	r.progress.Taken[r.progress.LastStep]++
}

// confirmFreed sees to the volumes that an earlier step should have freed.
func (r *run[G]) confirmFreed(ctx context.Context) (action, error) {
	f := r.progress.Freeing
	if f == nil {
		return action{}, nil
	}
	if time.Since(time.Unix(f.At, 0)) > freeingTimeout {
		r.progress.Freeing = nil
		r.warn(ctx, "it is too late to confirm that these volumes were freed: %v", f.Volumes)
		return action{}, nil
	}
	next, settled, err := r.driver.confirmFreed(ctx, r.env(), *f)
	if settled {
		r.progress.Freeing = nil
	}
	return next, err
}
