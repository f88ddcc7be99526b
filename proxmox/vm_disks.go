package proxmox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
)

// ApplyDisksOptions are the optional arguments of [VMService.ApplyDisks].
type ApplyDisksOptions struct {
	DryRun bool // return the plan and change nothing
}

// ApplyDisks brings a VM's disks to what is wanted, and returns the steps that it took, also with an error. It blocks,
// and takes several requests: it plans with [disks.NewPlan], takes one step, awaits its task, reads the config back
// and plans again, until the plan is empty. It is safe to repeat after any failure, or after the process was killed.
//
// If the wants cannot be met ([disks.ErrRefused]), or a step needs the VM stopped while it runs ([ErrRunning]),
// nothing is written. After a conflict or an unknown outcome it looks again by itself. What a failed write left
// pending is reverted, so that it does not fire at the next start.
func (s *VMService) ApplyDisks(ctx context.Context, ref VMRef, want []disks.Want, opts ApplyDisksOptions) (disks.Plan, error) {
	run := diskRun{vms: s, ref: ref, want: want, tries: map[string]int{}}
	cfg, plan, err := run.plan(ctx)
	if err == nil && opts.DryRun {
		return plan, nil
	}
	if err == nil {
		err = run.apply(ctx, cfg, plan)
	}
	if err != nil {
		return run.done, fmt.Errorf("disks of %s: %w", ref, err)
	}
	return run.done, nil
}

// diskRun is one call of ApplyDisks.
type diskRun struct {
	vms   *VMService
	ref   VMRef
	want  []disks.Want
	tries map[string]int // by step
	done  disks.Plan
}

// maxDiskTries bounds the tries of one step, whether others keep changing the VM or the step has no effect.
const maxDiskTries = 6

func (r *diskRun) plan(ctx context.Context) (*VMConfig, disks.Plan, error) {
	cfg, err := r.vms.Config(ctx, r.ref)
	if err != nil {
		return nil, nil, err
	}
	plan, err := disks.NewPlan(r.ref.ID, cfg.Disks, r.want)
	return cfg, plan, err
}

func (r *diskRun) apply(ctx context.Context, cfg *VMConfig, plan disks.Plan) error {
	// The first step checks for itself.
	if i := slices.IndexFunc(plan, func(step disks.Step) bool { return step.NeedsStop }); i > 0 {
		if err := r.vms.checkStopped(ctx, r.ref, plan[i]); err != nil {
			return err
		}
	}
	for len(plan) > 0 {
		step := plan[0]
		failure := r.take(ctx, cfg, step)
		if failure != nil && !worthAnotherLook(ctx, failure) {
			return failure
		}
		var err error
		if cfg, plan, err = r.readBack(ctx, step, failure); err != nil {
			return err
		}
		r.tries[step.String()]++
		if len(plan) > 0 && r.tries[plan[0].String()] >= maxDiskTries {
			stuck := fmt.Errorf("%q has not taken effect in %d tries: see the VM's task history", plan[0], maxDiskTries)
			return errors.Join(stuck, failure)
		}
	}
	return nil
}

// readBack plans again after a step, which counts as done only if the new plan has got past it.
func (r *diskRun) readBack(ctx context.Context, step disks.Step, failure error) (*VMConfig, disks.Plan, error) {
	unknown := errors.Is(failure, ErrOutcomeUnknown)
	if unknown || errors.Is(failure, ErrLockTimeout) {
		if err := r.vms.c.awaitTasks(ctx, r.ref, "qmconfig", "qmmove", "resize"); err != nil {
			return nil, nil, errors.Join(failure, err)
		}
	}
	cfg, plan, err := r.plan(ctx)
	if cfg == nil && failure != nil {
		return nil, nil, errors.Join(failure, err)
	}
	if (failure == nil || unknown) && (len(plan) == 0 || plan[0].String() != step.String()) {
		r.done = append(r.done, step)
	}
	return cfg, plan, err
}

// take performs one step to its end.
func (r *diskRun) take(ctx context.Context, cfg *VMConfig, step disks.Step) error {
	write, err := r.vms.prepareDiskWrite(ctx, r.ref, cfg, step)
	if err != nil {
		return err
	}
	upid, err := write.start(ctx)
	if err == nil {
		_, err = r.vms.c.Tasks.Wait(ctx, upid)
	}
	// After an unknown outcome, a pending volume is left for the next try to take up.
	_, unfinished := errors.AsType[*WaitError](err)
	if !write.allocates() || unfinished || errors.Is(err, ErrOutcomeUnknown) {
		return err
	}
	return write.settle(ctx, err)
}

// worthAnotherLook reports whether the config, read again, may tell more than the failure does. A resize that would
// shrink shows that size= is out of date.
func worthAnotherLook(ctx context.Context, failure error) bool {
	task, failed := errors.AsType[*TaskError](failure)
	return ctx.Err() == nil && (failed && strings.Contains(task.ExitStatus, "shrinking disks is not supported") ||
		errors.Is(failure, ErrConflict) || errors.Is(failure, ErrOutcomeUnknown) || errors.Is(failure, ErrLockTimeout))
}

// awaitTasks waits for the work that a lost reply or a killed process may have started. How it ends does not
// matter, as the config is read next.
func (c *Client) awaitTasks(ctx context.Context, ref VMRef, types ...string) error {
	tasks, err := c.Tasks.List(ctx, ref.Node, TaskListOptions{Active: true, VMID: ref.ID})
	if err != nil {
		return err
	}
	for _, task := range tasks {
		if slices.Contains(types, task.UPID.Type()) {
			if result, err := c.Tasks.Wait(ctx, task.UPID); !result.Done {
				return err
			}
		}
	}
	return nil
}
