package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/propstr"
)

// ApplyMounts brings a container's volumes to what is wanted, and returns the steps that it took, also with an error.
// Like [VMService.ApplyDisks] it blocks: it plans with [disks.NewMountPlan], takes one step, reads the config back and
// plans again, until the plan is empty. It is safe to repeat after any failure, or after the process was killed.
//
// If the wants cannot be met ([disks.ErrRefused]), or a step needs the container stopped while it runs ([ErrRunning]),
// nothing is written.
func (s *ContainerService) ApplyMounts(
	ctx context.Context, ref ContainerRef, want []disks.MountWant, opts ApplyDisksOptions,
) (disks.MountPlan, error) {
	run := mountRun{containers: s, ref: ref, want: want}
	err := run.replan(ctx)
	if err == nil && opts.DryRun {
		return run.plan, nil
	}
	if err == nil {
		err = run.apply(ctx)
	}
	if err != nil {
		return run.done, fmt.Errorf("volumes of %s: %w", ref, err)
	}
	return run.done, nil
}

// mountRun is one call of ApplyMounts.
type mountRun struct {
	containers *ContainerService
	ref        ContainerRef
	want       []disks.MountWant
	cfg        *ContainerConfig
	plan, done disks.MountPlan
}

func (r *mountRun) replan(ctx context.Context) (err error) {
	if r.cfg, err = r.containers.Config(ctx, r.ref); err != nil {
		return err
	}
	r.plan, err = disks.NewMountPlan(r.ref.ID, r.cfg.Mounts(), r.want)
	return err
}

func (r *mountRun) apply(ctx context.Context) error {
	// The first step checks for itself.
	if i := slices.IndexFunc(r.plan, func(step disks.MountStep) bool { return step.NeedsStop }); i > 0 {
		if err := r.containers.guests.checkStopped(ctx, VMRef(r.ref), r.plan[i]); err != nil {
			return err
		}
	}
	for tries := map[string]int{}; len(r.plan) > 0; {
		step := r.plan[0]
		upid, failure := r.containers.startMountStep(ctx, r.ref, r.cfg, step)
		if failure == nil {
			_, failure = r.containers.c.Tasks.Wait(ctx, upid)
		}
		if failure != nil && !worthAnotherLook(ctx, failure) {
			return failure
		}
		if err := r.readBack(ctx, step, failure); err != nil {
			return errors.Join(failure, err)
		}
		tries[step.String()]++
		if len(r.plan) > 0 && tries[r.plan[0].String()] >= maxDiskTries {
			stuck := fmt.Errorf("%q has not taken effect in %d tries: see the container's task history", r.plan[0], maxDiskTries)
			return errors.Join(stuck, failure)
		}
	}
	return nil
}

// readBack plans again after a step, which counts as done only if the new plan has got past it.
func (r *mountRun) readBack(ctx context.Context, step disks.MountStep, failure error) error {
	unknown := errors.Is(failure, ErrOutcomeUnknown)
	if unknown || errors.Is(failure, ErrLockTimeout) {
		if err := r.containers.c.awaitTasks(ctx, VMRef(r.ref), "move_volume", "resize"); err != nil {
			return err
		}
	}
	err := r.replan(ctx)
	passed := r.cfg != nil && (len(r.plan) == 0 || r.plan[0].String() != step.String())
	if (failure == nil && r.cfg == nil) || (passed && (failure == nil || unknown)) {
		r.done = append(r.done, step)
	}
	return err
}

// StartMountStep starts one step of a plan that was made from cfg, for callers that run their own loop: await the task,
// read the config, plan again and start the new first step. The UPID is [NoTask] if the step is already over.
//
// The write carries cfg's digest, so an old cfg gives [ErrConflict] and a repeat cannot replace a volume. A step is not
// taken while a change of its slot or volume is pending ([ErrPendingDisk]), nor if it needs the container stopped and
// that runs ([ErrRunning]). If a volume proves to be large enough already, its real size is noted in the config.
func (s *ContainerService) StartMountStep(
	ctx context.Context, ref ContainerRef, cfg *ContainerConfig, step disks.MountStep,
) (UPID, error) {
	upid, err := s.startMountStep(ctx, ref, cfg, step)
	if err != nil {
		return "", fmt.Errorf("volumes of %s: %w", ref, err)
	}
	return upid, nil
}

func (s *ContainerService) startMountStep(
	ctx context.Context, ref ContainerRef, cfg *ContainerConfig, step disks.MountStep,
) (UPID, error) {
	if cfg == nil || cfg.Digest == "" {
		return "", invalidf("%q needs the config that it was planned from, with its digest", step)
	}
	params, err := step.Params(cfg.Mounts())
	if err != nil {
		return "", err
	}
	f := form{}.set("digest", cfg.Digest)
	for key, value := range params {
		f.set(key, value)
	}
	if err := s.checkMountStep(ctx, ref, cfg.Digest, step); err != nil {
		return "", err
	}
	switch step.Kind {
	case disks.StepGrow:
		return s.grow(ctx, ref, cfg, step, f)
	case disks.StepMoveStorage:
		return s.c.startTask(ctx, http.MethodPost, ref.path("move_volume"), f)
	}
	return NoTask, s.writeMount(ctx, ref, cfg.Digest, step, f)
}

func (s *ContainerService) checkMountStep(ctx context.Context, ref ContainerRef, digest string, step disks.MountStep) error {
	if step.NeedsStop {
		if err := s.guests.checkStopped(ctx, VMRef(ref), step); err != nil {
			return err
		}
	}
	pending, err := s.Pending(ctx, ref)
	if err != nil {
		return err
	}
	if pending.Current.Digest != digest {
		return localError(ErrConflict, "the config has changed since %q was planned: read it again", step)
	}
	next := pending.Next.Mounts()
	for _, change := range pending.Changes {
		mount, _ := next.Get(disks.MountSlot(change.Key))
		if volume, ok := mount.Volume(); change.Key == string(step.Slot) || (ok && volume == step.Volume) {
			return localError(ErrPendingDisk, "a change of %s is pending: revert it, or stop the container, before %q",
				change.Key, step)
		}
	}
	return nil
}

// writeMount leaves nothing pending, as Proxmox would if the container was started since it was seen stopped.
func (s *ContainerService) writeMount(ctx context.Context, ref ContainerRef, digest string, step disks.MountStep, f form) error {
	if err := s.writeConfig(ctx, ref, f, digest); err != nil || !step.NeedsStop {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTimeout)
	defer cancel()
	pending, err := s.Pending(ctx, ref)
	if err == nil {
		if !slices.ContainsFunc(pending.Changes, func(c ConfigChange) bool { return c.Key == string(step.Slot) }) {
			return nil
		}
		err = s.Revert(ctx, ref, []string{string(step.Slot)}, RevertOptions{Digest: pending.Current.Digest})
	}
	if err != nil {
		return fmt.Errorf("%q may have left a pending change, so look before the container next stops: %w", step, err)
	}
	return localError(ErrRunning, "the container has been started, so stop it first for %q", step)
}

// grow resizes a volume. If Proxmox finds it large enough, the config is out of date, and the plan would never end
// unless the real size is noted.
func (s *ContainerService) grow(ctx context.Context, ref ContainerRef, cfg *ContainerConfig, step disks.MountStep, f form) (UPID, error) {
	upid, err := s.c.startOptionalTask(ctx, http.MethodPut, ref.path("resize"), f)
	mount, _ := cfg.Mounts().Get(step.Slot)
	volume, _ := mount.Volume()
	size := step.Size
	switch {
	case says(err, "unable to shrink"):
		found, lookErr := s.c.Storage.Volume(ctx, ref.Node, volume)
		if lookErr != nil {
			return "", errors.Join(err, lookErr)
		}
		if size = found.Size; size.Exceeds(step.Size) {
			return "", &disks.ShrinkError{Slot: disks.Slot(step.Slot), Have: size, Want: step.Size}
		}
	case !says(err, sizeReached):
		return upid, err
	}
	note := disks.MountStep{Kind: disks.StepMeasure, Slot: step.Slot, Volume: volume, NeedsStop: true}
	if err := s.guests.checkStopped(ctx, VMRef(ref), note); err != nil {
		return "", fmt.Errorf(`%s is larger than the config says, which "pct rescan" corrects too: %w`, volume, err)
	}
	text, _ := propstr.Set(mount.String(), "size", strconv.FormatInt(int64(size), 10), "volume") // digits are accepted
	return NoTask, s.writeMount(ctx, ref, cfg.Digest, note, form{}.set(string(step.Slot), text))
}
