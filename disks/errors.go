package disks

import (
	"errors"
	"fmt"
)

var (
	// ErrRefused matches every error of [NewPlan] and [Want.Validate]. No retry cures one: the wants or the VM must change.
	ErrRefused = errors.New("disk plan refused")

	// ErrForeign matches the refusal to touch a volume that another VMID owns.
	ErrForeign = errors.New("volume of another VM")

	// ErrStale matches the error of a [Step] that no longer fits the VM's drives. Read the config and plan again.
	ErrStale = errors.New("the drives have changed since the step was planned")
)

// ShrinkError says that a disk is larger than wanted. It also matches [ErrRefused].
type ShrinkError struct {
	Slot       Slot
	Have, Want Size
}

// Error names both sizes.
func (e *ShrinkError) Error() string {
	return fmt.Sprintf("%s: the disk has %s and cannot shrink to %s: ask for at least %[2]s, or leave the size unset",
		e.Slot, e.Have, e.Want)
}

// Is matches [ErrRefused].
func (e *ShrinkError) Is(target error) bool { return target == ErrRefused }

// AmbiguousError says that a want may mean the boot disk or a new one. It also matches [ErrRefused].
type AmbiguousError struct {
	Slot Slot // the empty slot that is wanted
	Boot Slot // where the VM boots from
}

// Error names both choices.
func (e *AmbiguousError) Error() string {
	return fmt.Sprintf("%s is empty and the VM boots from %s, which no want mentions: "+
		"set From: disks.Boot to move that disk to %[1]s, or Add: true to add a second disk", e.Slot, e.Boot)
}

// Is matches [ErrRefused].
func (e *AmbiguousError) Is(target error) bool { return target == ErrRefused }

// refusal makes any error match ErrRefused, and leaves its text alone.
type refusal struct{ error }

func (r refusal) Is(target error) bool { return target == ErrRefused }
func (r refusal) Unwrap() error        { return r.error }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }
