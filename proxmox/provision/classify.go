package provision

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// classify says what an error means for the retry policy.
func classify(err error) retry.Class {
	if class, ok := retry.ClassOf(err); ok {
		return class
	}
	isAny := func(targets ...error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
	switch {
	case isAny(ErrUnmarked, ErrNotOurs, ErrDuplicate, ErrVolumeInUse, ErrAddressInUse, ErrLeftoverLock, ErrNeedsRestart, ErrNeedsReplacement,
		disks.ErrRefused, placement.ErrInvalid, guest.ErrFailed, guest.ErrTimeout, guest.ErrCannotTell, guest.ErrAgentDisabled):
		return retry.Permanent
	case isAny(ErrRangeFull, ErrNoFreeAddress, placement.ErrNoFit, guest.ErrHalted, proxmox.ErrNoSpace, proxmox.ErrHotplugFailed):
		return retry.Later
	case isAny(proxmox.ErrConflict, proxmox.ErrExists, proxmox.ErrLocked, proxmox.ErrLockTimeout, proxmox.ErrVMNotFound,
		proxmox.ErrRunning, proxmox.ErrNotRunning, disks.ErrStale):
		return retry.Conflict
	case proxmox.Retryable(err): // before the next, since a token source that fails is also ErrUnauthorized
		return retry.Transient
	case isAny(proxmox.ErrPermission, proxmox.ErrUnauthorized, proxmox.ErrCertificate, proxmox.ErrInvalid,
		proxmox.ErrUnsupported, proxmox.ErrProtected, proxmox.ErrHAFailed, proxmox.ErrPendingDisk):
		return retry.Permanent
	case isAny(proxmox.ErrOutcomeUnknown, proxmox.ErrNodeUnreachable, proxmox.ErrNoQuorum,
		context.Canceled, context.DeadlineExceeded):
		return retry.Transient
	}
	// A read that fails says nothing against the spec or the guest, however long it lasts.
	if e, ok := errors.AsType[*proxmox.Error](err); ok && e.Method == http.MethodGet {
		return retry.Transient
	}
	return retry.Unknown
}
