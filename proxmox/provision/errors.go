package provision

import (
	"errors"
	"fmt"
	"strings"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/noun"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// The provisioner's own failures, for errors.Is. Those of the packages proxmox, disks, placement and guest pass through.
var (
	// ErrUnmarked means that a VM of that name exists without this owner's mark, as after its notes were replaced.
	// See [Provisioner.TakeOver].
	ErrUnmarked = errors.New("a VM of that name has no owner mark")
	// ErrNotOurs means that a VM's mark names another owner or another name, or that a VM is not the one that
	// [Provisioner.TakeOver] expected.
	ErrNotOurs = errors.New("the VM is someone else's")
	// ErrDuplicate means that two VMs have the same owner mark and both may hold data, as after an old backup was
	// restored beside its successor. Neither is touched.
	ErrDuplicate = errors.New("two guests have the same owner mark")
	// ErrVolumeInUse means that a volume would be deleted or attached which another VM uses.
	ErrVolumeInUse = errors.New("another guest uses the volume")
	// ErrHoldsData means that a replacement would destroy a disk which [Replacement].DestroyDisks does not name,
	// or that a destroy would take the copy that a restore has put in the place of a named volume.
	ErrHoldsData = errors.New("the guest holds data")
	// ErrRangeFull means that every VMID that the spec allows is taken.
	ErrRangeFull = errors.New("no free VMID")
	// ErrNoFreeAddress means that every address of [Spec].Address is taken.
	ErrNoFreeAddress = errors.New("no free address")
	// ErrAddressInUse means that a VM is not started because another runs with its address, as after a restore.
	ErrAddressInUse = errors.New("another guest has the address")
	// ErrLeftoverLock means that a VM is locked and no task explains it, as after a worker was killed. Only root can
	// clear it, with `qm unlock`. It is a [proxmox.ErrLocked].
	ErrLeftoverLock = fmt.Errorf("%w, and no task holds the lock", proxmox.ErrLocked)
	// ErrNeedsRestart matches a [*ChangeError] that [Spec].AllowRestart would settle.
	ErrNeedsRestart = errors.New("the change needs a restart")
	// ErrNeedsReplacement matches a [*ChangeError] that only a new VM would settle.
	ErrNeedsReplacement = errors.New("the change needs a new VM")
)

// Error is a failure to bring one VM to its spec.
type Error struct {
	Name  string        // of the spec
	Ref   proxmox.VMRef // zero if no VM was found or made
	Phase Phase         // in which it failed
	Err   error         // the cause

	noun      noun.Noun
	permanent bool
}

// Error names the guest and the phase.
func (e *Error) Error() string {
	who := e.Name
	if e.Ref.ID != 0 {
		who += " (" + e.noun.At(e.Ref) + ")"
	}
	return fmt.Sprintf("%s: %s: %v", who, e.Phase, e.Err)
}

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

// IsPermanent reports whether trying again is futile until someone changes the spec, the privileges or the VM. A cluster
// that is out of room, reach or quorum is not permanent. A failure of unknown cause is, once it has lasted for
// the time of [WithRetryTimeout] while the cluster answered.
func IsPermanent(err error) bool {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.permanent
	}
	return err != nil && classify(err) == retry.Permanent
}

// Permanent marks an error of a callback, such as a token source, a probe or a snippet writer, as one that trying
// again will not cure. Nil stays nil.
func Permanent(err error) error { return retry.Permanent.Wrap(err) }

// Transient marks an error of a callback as one that will pass. It is tried again, and never becomes permanent. Nil
// stays nil.
func Transient(err error) error { return retry.Transient.Wrap(err) }

// SpecError lists all that is wrong with a spec. Nothing was written. It is a [proxmox.ErrInvalid].
type SpecError struct {
	Name   string       // of the spec
	Fields []FieldError // one entry for each fault
}

// FieldError is one fault of a spec. Its Field is such as "Disks[1]" or "CloudInit.Config.Users[0].Name".
type FieldError = cloudinit.FieldError

// Error gives each fault on a line of its own.
func (e *SpecError) Error() string {
	var text strings.Builder
	fmt.Fprintf(&text, "invalid spec %q:", e.Name)
	for _, f := range e.Fields {
		fmt.Fprintf(&text, "\n  %s: %s", f.Field, f.Problem)
	}
	return text.String()
}

// Unwrap returns [proxmox.ErrInvalid].
func (e *SpecError) Unwrap() error { return proxmox.ErrInvalid }

// ChangeError lists the changes that were refused for their impact.
type ChangeError struct {
	Changes []Change // only those with the greatest impact
}

// Error names each change, and the way out.
func (e *ChangeError) Error() string { return e.describe(target{}) }

func (e *ChangeError) describe(t target) string {
	var parts []string
	for _, c := range e.Changes {
		parts = append(parts, c.Description)
	}
	advice := "set AllowRestart, or stop the " + t.noun.String()
	if errors.Is(e, ErrNeedsReplacement) {
		advice = "destroy it first, or put the spec back"
		if t.op != opEnsureTemplate { // a template is never replaced
			advice = "set Replacement.Allow, " + advice
		}
	}
	return fmt.Sprintf("%v (%s): %s", worded(t.noun, e.Unwrap()), strings.Join(parts, "; "), advice)
}

// refuse returns the [*ChangeError] of these changes, in the words that fit the target.
func (t target) refuse(changes []Change) error {
	e := &ChangeError{changes}
	if text := e.describe(t); text != e.Error() {
		return &reworded{text, e}
	}
	return e
}

// Unwrap returns [ErrNeedsReplacement] or [ErrNeedsRestart].
func (e *ChangeError) Unwrap() error {
	if Plan(e.Changes).Impact() == NeedsReplacement {
		return ErrNeedsReplacement
	}
	return ErrNeedsRestart
}
