package provision

import (
	"context"
	"errors"

	"github.com/pvekit/pvekit/proxmox"
)

// started notes the task of a step.
func (r *run) started(task proxmox.UPID, err error) error {
	if err == nil && task != proxmox.NoTask {
		r.memory.Tasks = append(r.memory.Tasks, task)
	}
	return err
}

func (r *run) succeeded() {
	r.memory.Setbacks, r.memory.Failures = 0, 0
	r.memory.Repeats++
}

// finishTasks awaits the tasks of the last step, or polls them once.
func (r *run) finishTasks(ctx context.Context) error {
	for len(r.memory.Await) > 0 {
		result, err := r.follow(ctx, r.memory.Await[0])
		if errors.As(err, new(waiting)) || ctx.Err() != nil {
			return err
		}
		if !result.Done { // the poll failed, so nothing that the wait was to settle is settled
			r.memory.Await, r.memory.Foreign = nil, nil
			return outage.errorf("%w", err)
		}
		r.memory.Await = r.memory.Await[1:] // how it ended is for its starter to judge
		r.since = r.p.view.now()
	}
	if len(r.memory.Tasks) == 0 {
		r.memory.Await = nil
		return nil
	}
	for len(r.memory.Tasks) > 0 {
		result, err := r.follow(ctx, r.memory.Tasks[0])
		if errors.As(err, new(waiting)) || err != nil && ctx.Err() != nil {
			return err
		}
		r.memory.Tasks = r.memory.Tasks[1:]
		if err != nil && !result.Done { // forgotten, or another token's: the cluster will tell what came of it
			return outage.errorf("%w", err)
		} else if err != nil {
			return err
		}
		for _, warning := range result.Warnings {
			r.warn(ctx, "%s", warning)
		}
	}
	r.memory.Tasks, r.since = nil, r.p.view.now()
	r.succeeded()
	return nil
}

func (r *run) follow(ctx context.Context, task proxmox.UPID) (proxmox.TaskResult, error) {
	if r.blocking {
		return r.p.client.Tasks.Wait(ctx, task)
	}
	result, err := r.p.client.Tasks.Status(ctx, task)
	if err == nil && !result.Done {
		err = waitForTask(r.phase(), task)
	}
	return result, err
}
