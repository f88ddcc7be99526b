package provision

import (
	"cmp"
	"context"
	"errors"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// errorReasons is searched in order, so a sentinel stands before any that it wraps. Users store these words: add to
// them, and change none.
var errorReasons = []struct {
	sentinel error
	reason   string
}{
	{ErrUnmarked, "Unmarked"},
	{ErrNotOurs, "NotOurs"},
	{ErrDuplicate, "Duplicate"},
	{ErrVolumeInUse, "VolumeInUse"},
	{ErrHoldsData, "HoldsData"},
	{ErrRangeFull, "RangeFull"},
	{ErrNoFreeAddress, "NoFreeAddress"},
	{ErrAddressInUse, "AddressInUse"},
	{ErrLeftoverLock, "LeftoverLock"},
	{ErrNeedsReplacement, "NeedsReplacement"},
	{ErrNeedsRestart, "NeedsRestart"},
	{ErrNoShutdown, "NoShutdown"},
	{ErrUnsafeCopy, "UnsafeCopy"},
	{ErrNodeUnfit, "NodeUnfit"},
	{ErrCannotMove, "CannotMove"},

	{placement.ErrNoFit, "NoNodeFits"},
	{disks.ErrRefused, "DiskChangeRefused"},
	{proxmox.ErrUnsafeDiskChange, "DiskChangeRefused"},
	{guest.ErrFailed, "GuestFailed"},
	{guest.ErrTimeout, "GuestTimeout"},
	{guest.ErrHalted, "GuestHalted"},
	{guest.ErrCannotTell, "GuestUnknown"},
	{guest.ErrAgentDisabled, "AgentDisabled"},

	{proxmox.ErrOutcomeUnknown, "OutcomeUnknown"},
	{proxmox.ErrCertificate, "CertificateUntrusted"},
	{proxmox.ErrUnauthorized, "Unauthorized"},
	{proxmox.ErrPermission, "PermissionDenied"},
	{proxmox.ErrNoQuorum, "NoQuorum"},
	{proxmox.ErrNodeUnreachable, "NodeUnreachable"},
	{proxmox.ErrNoSpace, "NoSpace"},
	{proxmox.ErrLocked, "Locked"},
	{proxmox.ErrLockTimeout, "Locked"},
	{proxmox.ErrProtected, "Protected"},
	{proxmox.ErrHAFailed, "HAFailed"},
	{proxmox.ErrHAManaged, "HAManaged"},
	{proxmox.ErrHotplugFailed, "HotplugFailed"},
	{proxmox.ErrPendingDisk, "PendingDisk"},
	{proxmox.ErrAgentBlocked, "AgentUnavailable"},
	{proxmox.ErrAgentUnavailable, "AgentUnavailable"},
	{proxmox.ErrVMGone, "VMGone"},
	{proxmox.ErrVMNotFound, "VMNotFound"},
	{proxmox.ErrNotFound, "NotFound"},
	{proxmox.ErrExists, "AlreadyExists"},
	{proxmox.ErrUnsupported, "Unsupported"},
	{cloudinit.ErrCannotCombine, "Invalid"},

	{context.Canceled, "Canceled"},
	{context.DeadlineExceeded, "DeadlineExceeded"},
}

// Reason names the cause of an error in one word, such as "NeedsRestart" or "NoQuorum", for the reason of a Kubernetes
// condition or the label of a metric. It takes any error of this module, and returns "" for nil.
//
// A word keeps its spelling and its meaning. Later versions may add words, and give one to an error that has a general
// word today. docs/reasons.md lists them. Whether to try again is for [IsPermanent] to say.
func Reason(err error) string {
	if err == nil {
		return ""
	}
	if _, ok := errors.AsType[*SpecError](err); ok {
		return "InvalidSpec"
	}
	for _, entry := range errorReasons {
		if errors.Is(err, entry.sentinel) {
			return entry.reason
		}
	}
	_, taskFailed := errors.AsType[*proxmox.TaskError](err)
	_, requestFailed := errors.AsType[*proxmox.Error](err)
	switch class := classify(err); {
	case proxmox.IsInvalid(err):
		return "Invalid"
	case class == retry.Conflict:
		return "Conflict"
	case class == retry.Later:
		return "Blocked"
	case taskFailed:
		return "TaskFailed"
	case requestFailed:
		return "RequestFailed"
	case class == retry.Transient:
		return "Unavailable"
	}
	return "Failed"
}

var phaseReasons = map[Phase]string{
	PhaseLocating:    "Locating",
	PhaseCreating:    "Creating",
	PhaseConfiguring: "Configuring",
	PhaseMigrating:   "Migrating",
	PhaseDisks:       "PreparingDisks",
	PhaseSeeding:     "Seeding",
	PhaseStarting:    "Starting",
	PhaseBooting:     "Booting",
	PhaseStopping:    "Stopping",
	PhaseDestroying:  "Destroying",
	PhaseBackingUp:   "BackingUp",
	PhaseRestoring:   "Restoring",
	PhaseDone:        "Done",
}

// reason has a fallback, since the phase may come from the Progress of a later version.
func (p Phase) reason() string { return cmp.Or(phaseReasons[p], "InProgress") }

// passReason is Status.Reason after a pass that is not the last.
func (j *journal) passReason(w *wait, err error) string {
	switch {
	case err != nil:
		return Reason(err)
	case w != nil && w.phase != PhaseBooting && len(j.progress.Tasks) == 0:
		return "Waiting"
	}
	return j.phase().reason()
}

// refusedStatus is the result of a Reconcile that fails before it has looked at the cluster.
func refusedStatus(err error, progress Progress) (Status, error) {
	return Status{Phase: PhaseLocating, Reason: Reason(err), Message: err.Error(), Progress: progress}, err
}
