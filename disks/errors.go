package disks

import (
	"errors"
	"fmt"

	"github.com/pvekit/pvekit/internal/invalid"
)

var (
	// ErrInvalid matches the errors of the Parse functions, [Drive.Validate] and [Drive.With].
	ErrInvalid = invalid.New("invalid argument")

	// ErrRefused matches every error of [NewPlan] and [Want.Validate]. No retry cures one: the wants or the VM must change.
	ErrRefused = errors.New("disk plan refused")

	// ErrForeign matches the refusal to touch a volume that another VMID owns.
	ErrForeign = errors.New("volume of another VM")

	// ErrStale matches the error of a [Step] that no longer fits the VM's drives. Read the config and plan again.
	ErrStale = errors.New("the drives have changed since the step was planned")
)

// ShrinkError says that a disk is larger than wanted. It also matches [ErrRefused].
type ShrinkError struct {
	Slot       Slot // where the disk is
	Have, Want Size // its present size, and the smaller one that was asked for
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

// classed makes any error match a sentinel, and leaves its text alone.
type classed struct {
	error
	class error
}

func (c classed) Is(target error) bool { return errors.Is(c.class, target) }
func (c classed) Unwrap() error        { return c.error }

func refuse(format string, args ...any) error {
	return classed{fmt.Errorf(format, args...), ErrRefused}
}

func invalidf(format string, args ...any) error {
	return classed{fmt.Errorf(format, args...), ErrInvalid}
}
