package provision

import (
	"cmp"
	"context"

	"github.com/pvekit/pvekit/internal/taskwait"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

func waitForTask(phase Phase, task proxmox.UPID) *wait {
	return waitFor(phase, "the %s task on %s", task.Type(), task.Node())
}

// finishTasks awaits the tasks that the run waits on, or polls them once.
func (r *run[G]) finishTasks(ctx context.Context) (*wait, error) {
	if w, err := r.finishOthersTasks(ctx); w != nil || err != nil {
		return w, err
	}
	if len(r.progress.Tasks) == 0 {
		return nil, nil
	}
	for len(r.progress.Tasks) > 0 {
		task := r.progress.Tasks[0]
		state, err := r.follow(ctx, task)
		switch {
		case err == nil && !state.Done && r.blocking: // its node says that it runs
			continue
		case err == nil && !state.Done:
			return waitForTask(r.phase(), task), nil
		case err != nil && ctx.Err() != nil:
			return nil, err
		}
		r.progress.Tasks = r.progress.Tasks[1:]
		switch {
		case !state.Done: // its node is down, or has forgotten it: the cluster will tell what came of it
			return nil, retry.Transient.Wrap(err)
		case err != nil:
			return nil, err
		}
		for _, warning := range state.Warnings {
			r.warn(ctx, "%s", warning)
		}
	}
	r.progress.Tasks, r.finder.since = nil, r.p.inventory.now()
	r.stepSucceeded()
	return nil, nil
}

// finishOthersTasks cares only that they end. How they ended is for their starters to judge.
func (r *run[G]) finishOthersTasks(ctx context.Context) (*wait, error) {
	for len(r.progress.Await) > 0 {
		task := r.progress.Await[0]
		state, err := r.follow(ctx, task)
		switch {
		case ctx.Err() != nil:
			return nil, cmp.Or(err, ctx.Err())
		case err == nil && !state.Done:
			return waitForTask(r.phase(), task), nil
		case !state.Done: // the poll failed, so nothing that the wait was to settle is settled
			r.progress.Await, r.progress.Foreign = nil, nil
			return nil, retry.Transient.Wrap(err)
		}
		r.progress.Await = r.progress.Await[1:]
		r.finder.since = r.p.inventory.now()
	}
	r.progress.Await = nil
	return nil, nil
}

// follow polls a task once, or in a blocking call waits for a while.
func (r *run[G]) follow(ctx context.Context, task proxmox.UPID) (proxmox.TaskResult, error) {
	if r.blocking {
		return taskwait.Once(ctx, r.p.client.Tasks, task)
	}
	return r.p.client.Tasks.Status(ctx, task)
}

// awaitTask is for a call that does not go through the engine.
func (p *Provisioner) awaitTask(ctx context.Context, task proxmox.UPID) error {
	_, err := taskwait.Until(ctx, p.client.Tasks, task, func(r proxmox.TaskResult) bool { return r.Done })
	return err
}
