package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/pvekit/pvekit/disks"
)

// ErrPendingDisk means that a disk step was not taken, since it would overwrite or set off a disk change that is
// pending. Apply that change by restarting the VM, or drop it with [VMService.Revert].
var ErrPendingDisk = errors.New("a disk change is pending")

// StartDiskStep starts one step of a plan that was made from cfg, for callers that run their own loop: await the task,
// read the config, plan again and start the new first step. The UPID is [NoTask] if the step is already over.
//
// Steps other than growing first read the pending changes ([ErrPendingDisk]) and, if they need the VM stopped, its
// status ([ErrRunning]). An import that is larger than wanted is a [*disks.ShrinkError]. The write carries cfg's
// digest, so an old cfg gives [ErrConflict], at once or from the task.
//
// Growing first asks for the volume's real size, which can be more than size= in the config says. If it is large
// enough, a resize would fail or change nothing, so Proxmox is made to note the real size instead and the loop ends.
//
// A new disk that a running VM fails to hot-plug stays pending. The same step then tries that volume again and
// allocates no other.
func (s *VMService) StartDiskStep(ctx context.Context, ref VMRef, cfg *VMConfig, step disks.Step) (upid UPID, err error) {
	write, err := s.prepareDiskWrite(ctx, ref, cfg, step)
	if err == nil {
		upid, err = write.start(ctx)
	}
	if err != nil {
		return "", fmt.Errorf("disks of %s: %w", ref, err)
	}
	return upid, nil
}

// diskWrite is a step that has been checked against the VM.
type diskWrite struct {
	vms    *VMService
	ref    VMRef
	step   disks.Step
	digest string
	params form
	keys   []string // of the config, that the step changes
}

func (s *VMService) prepareDiskWrite(ctx context.Context, ref VMRef, cfg *VMConfig, step disks.Step) (*diskWrite, error) {
	if cfg == nil || cfg.Digest == "" {
		return nil, invalidf("%q needs the config that it was planned from, with its digest", step)
	}
	if step.Kind == disks.StepGrow {
		return s.prepareGrowth(ctx, ref, cfg, step)
	}
	w, err := s.newDiskWrite(ref, cfg, step)
	if err != nil {
		return nil, err
	}
	return w, w.check(ctx)
}

func (s *VMService) newDiskWrite(ref VMRef, cfg *VMConfig, step disks.Step) (*diskWrite, error) {
	params, err := step.Params(cfg.Disks)
	if err != nil {
		return nil, err
	}
	w := &diskWrite{vms: s, ref: ref, step: step, digest: cfg.Digest, keys: []string{string(step.Slot)}}
	w.params = form{}.set("digest", w.digest)
	for key, value := range params {
		w.params.set(key, value)
	}
	if step.Kind == disks.StepMoveSlot {
		w.keys = append(w.keys, string(step.From))
	}
	if slices.Contains(cfg.Disks.BootOrder(), w.vacated()) {
		w.keys = append(w.keys, "boot", "bootdisk")
	}
	return w, nil
}

// vacated returns the slot that the step takes an attached disk out of, if any.
func (w *diskWrite) vacated() disks.Slot {
	if w.step.Kind == disks.StepDetach {
		return w.step.Slot
	}
	return w.step.From
}

func (w *diskWrite) allocates() bool {
	return w.step.Kind == disks.StepCreate || w.step.Kind == disks.StepImport
}

func (w *diskWrite) check(ctx context.Context) error {
	if w.step.NeedsStop {
		if err := w.vms.checkStopped(ctx, w.ref, w.step); err != nil {
			return err
		}
	}
	if err := w.checkImportFits(ctx); err != nil {
		return err
	}
	return w.checkPending(ctx)
}

func (s *VMService) checkStopped(ctx context.Context, ref VMRef, step fmt.Stringer) error {
	status, err := s.Status(ctx, ref)
	if err == nil && status.State != VMStopped {
		return localError(ErrRunning, "the %s is %s, so stop it first for %q", s.kind, status.State, step)
	}
	return err
}

// checkImportFits saves copying an image that is larger than wanted. If its size cannot be read, as inside an OVA, the
// plan after the import finds out.
func (w *diskWrite) checkImportFits(ctx context.Context) error {
	source := w.step.Import
	if source == "" || w.step.Size == 0 {
		return nil
	}
	if size, err := w.sizeOf(ctx, source); err == nil && size.Exceeds(w.step.Size) {
		return &disks.ShrinkError{Slot: w.step.Slot, Have: size, Want: w.step.Size}
	}
	return nil
}

func (w *diskWrite) sizeOf(ctx context.Context, volume disks.VolumeID) (disks.Size, error) {
	info, err := getNow[volumeRow](ctx, w.vms.c, volumePath(w.ref.Node, volume), nil)
	return disks.Size(info.Size), err
}

// checkPending refuses to overwrite a pending change, unless an earlier try of this step left it.
func (w *diskWrite) checkPending(ctx context.Context) error {
	pending, err := w.vms.Pending(ctx, w.ref)
	if err != nil {
		return err
	}
	if pending.Current.Digest != w.digest {
		return localError(ErrConflict, "the config has changed since %q was planned: read it again", w.step)
	}
	resumed := w.resume(pending)
	for _, change := range pending.Changes {
		blocks := !resumed
		if !slices.Contains(w.keys, change.Key) {
			if blocks, err = w.setsOff(ctx, pending, disks.Slot(change.Key)); err != nil {
				return err
			}
		}
		if blocks {
			return localError(ErrPendingDisk, "a change of %s is pending: revert it, or restart the VM, before %q",
				change.Key, w.step)
		}
	}
	return nil
}

// resume reports whether the step has been half taken, and if it has made its volume, has it use that one.
func (w *diskWrite) resume(pending PendingConfig) bool {
	if slot := w.vacated(); slot != "" {
		_, stays := pending.Next.Disks.Get(slot)
		next, filled := pending.Next.Disks.Get(w.step.Slot)
		old, _ := pending.Current.Disks.Get(slot)
		return !stays && (!filled || next.File() == old.File())
	}
	made, _ := pending.Next.Disks.Get(w.step.Slot)
	volume, _ := made.Volume()
	if owner, _ := volume.Owner(); !w.allocates() || !made.IsDisk() || owner != w.ref.ID {
		return false
	}
	w.params.set(string(w.step.Slot), made.String())
	return true
}

// setsOff reports whether the write would apply a pending change of another disk. On a stopped VM, any config write
// applies all that is pending.
func (w *diskWrite) setsOff(ctx context.Context, pending PendingConfig, slot disks.Slot) (bool, error) {
	old, _ := pending.Current.Disks.Get(slot)
	if !slot.Valid() || !old.IsDisk() || w.step.Kind == disks.StepMoveStorage {
		return false, nil
	}
	status, err := w.vms.Status(ctx, w.ref)
	return status.State == VMStopped, err
}

func (w *diskWrite) start(ctx context.Context) (UPID, error) {
	c := w.vms.c
	switch w.step.Kind {
	case disks.StepGrow:
		return c.startOptionalTask(ctx, http.MethodPut, w.ref.path("resize"), w.params)
	case disks.StepMoveStorage:
		return c.startTask(ctx, http.MethodPost, w.ref.path("move_disk"), w.params)
	case disks.StepCreate, disks.StepImport, disks.StepDestroy: // work on a storage may outlast a request
		return c.startOptionalTask(ctx, http.MethodPost, w.ref.path("config"), w.params)
	}
	return NoTask, w.settle(ctx, c.write(ctx, http.MethodPut, w.ref.path("config"), w.params))
}

// settleTimeout bounds the clean-up, which goes on when the caller's context has ended.
const settleTimeout = 30 * time.Second

// settle reverts what a config write has left pending, and returns the write's failure. Leaving something pending is
// a failure too.
func (w *diskWrite) settle(ctx context.Context, failure error) error {
	if errors.Is(failure, ErrConflict) || errors.Is(failure, ErrLocked) || errors.Is(failure, ErrLockTimeout) {
		return failure // the write has not run, so what is pending is someone else's
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTimeout)
	defer cancel()
	left, err := w.revertPending(ctx)
	if err != nil {
		err = fmt.Errorf("%q may have left a pending change, so look before the VM next starts: %w", w.step, err)
		return errors.Join(failure, err)
	}
	if left == nil {
		return failure
	}
	if failure == nil {
		failure = localError(ErrRunning, "the running VM did not take %q, so stop it first", w.step)
	}
	if made, ok := left.Get(w.step.Slot); ok && w.allocates() {
		return fmt.Errorf("%w; the new volume %s is kept as an unused disk", failure, made.File())
	}
	return fmt.Errorf("%w; the pending change was reverted", failure)
}

// revertPending returns the drives as they would have become, or nil if nothing was pending.
func (w *diskWrite) revertPending(ctx context.Context) (*disks.Set, error) {
	for try := 1; ; try++ {
		pending, err := w.vms.Pending(ctx, w.ref)
		if err != nil {
			return nil, err
		}
		var keys []string
		for _, change := range pending.Changes {
			if slices.Contains(w.keys, change.Key) {
				keys = append(keys, change.Key)
			}
		}
		if keys == nil {
			return nil, nil
		}
		err = w.vms.Revert(ctx, w.ref, keys, RevertOptions{Digest: pending.Current.Digest})
		if try == maxDiskTries || !worthAnotherLook(ctx, err) {
			return &pending.Next.Disks, err
		}
	}
}
