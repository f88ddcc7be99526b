package proxmox

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/internal/invalid"
)

// The classes of failure, for [errors.Is]. They are the same whether the failure came in a reply or ended a task,
// and one error may be in several. [*Error] has the detail.
var (
	// ErrNotFound means that something does not exist; [Error.Missing] says what.
	ErrNotFound = errors.New("not found")
	// ErrVMNotFound means that the VM is not on the node that was asked. It may have migrated. It is an ErrNotFound.
	ErrVMNotFound = fmt.Errorf("VM %w", ErrNotFound)
	// ErrExists means that the VMID or name is taken.
	ErrExists = errors.New("already exists")
	// ErrLocked means that the VM's config holds a lock, such as "backup"; see [Error.Lock].
	ErrLocked = errors.New("VM is locked")
	// ErrLockTimeout means that another operation held a file or cluster lock for too long. The step that needed the
	// lock did not run.
	ErrLockTimeout = errors.New("timed out waiting for a lock")
	// ErrConflict means that the digest did not match: someone changed the object since it was read.
	ErrConflict = errors.New("changed since it was read")
	// ErrNoSpace means that a storage is full, or over its quota. It is not [Retryable]: someone has to make room.
	ErrNoSpace = errors.New("no space left")
	// ErrNoQuorum means that the node cannot write, since it is not part of a majority.
	ErrNoQuorum = errors.New("no quorum")
	// ErrNodeUnreachable means that no endpoint answered, or that the endpoint could not reach the node.
	ErrNodeUnreachable = errors.New("node unreachable")
	// ErrCertificate means that a host's certificate was not trusted. Nothing was sent to it.
	ErrCertificate = errors.New("certificate not trusted")
	// ErrUnauthorized means that the credentials are missing, wrong or expired.
	ErrUnauthorized = errors.New("not authenticated")
	// ErrPermission means that a privilege is missing; see [Error.ACLPath] and [Error.Privileges].
	ErrPermission = errors.New("permission denied")
	// ErrRootOnly means that only root@pam may do this, and not through a token. It is an ErrPermission.
	ErrRootOnly = fmt.Errorf("%w to all but root@pam", ErrPermission)
	// ErrInvalid means that an argument was refused, by the server (see [Error.Fields]) or before anything was sent.
	ErrInvalid = invalid.New("invalid argument")
	// ErrUnsupported means that this version of Proxmox, or this storage, has no such operation.
	ErrUnsupported = errors.New("not supported")
	// ErrAgentUnavailable means that the guest agent is not configured, not running or not answering.
	ErrAgentUnavailable = errors.New("guest agent unavailable")
	// ErrRunning means that the operation needs a stopped VM.
	ErrRunning = errors.New("VM is running")
	// ErrNotRunning means that the operation needs a running VM.
	ErrNotRunning = errors.New("VM is not running")
	// ErrProtected means that the VM's protection flag forbids the removal.
	ErrProtected = errors.New("VM is protected")
	// ErrHAManaged means that the VM is an HA resource, and is destroyed only with purge.
	ErrHAManaged = errors.New("VM is managed by HA")
	// ErrOutcomeUnknown means that a write may have run in whole, in part or not at all: its reply was lost, its
	// context ended, or its worker was killed. Look before repeating it.
	ErrOutcomeUnknown = errors.New("outcome unknown")
)

// ErrHotplugFailed means that a config update was answered with a change that the running VM did not take, which
// [Error.Fields] names. The value may be good, but Proxmox reports it as a bad one, so the error is an [ErrInvalid] too.
// It does not match the failure of a task, which has no fields.
var ErrHotplugFailed = errors.New("hot-plug failed")

// ObjectKind says what an [ErrNotFound] is about.
type ObjectKind string

// The things that can be missing.
const (
	ObjectVM           ObjectKind = "VM"
	ObjectNode         ObjectKind = "node"
	ObjectStorage      ObjectKind = "storage"
	ObjectVolume       ObjectKind = "volume"
	ObjectDisk         ObjectKind = "disk"
	ObjectSnapshot     ObjectKind = "snapshot"
	ObjectPool         ObjectKind = "pool"
	ObjectTask         ObjectKind = "task"
	ObjectHAResource   ObjectKind = "HA resource"
	ObjectHAGroup      ObjectKind = "HA group"
	ObjectHARule       ObjectKind = "HA rule"
	ObjectFirewallRule ObjectKind = "firewall rule"
	ObjectOther        ObjectKind = "other"
)

// Error is the detail of a failed request or task, for [errors.As]. Fields that do not apply are zero.
type Error struct {
	Method  string // of the request; empty for a task
	Path    string // below /api2/json, which names the node and the VM
	Status  int    // of the HTTP reply; 0 without one
	Message string // the server's words

	Fields     map[string]string // what is wrong with each parameter
	Missing    ObjectKind        // what was not found
	Lock       string            // the lock in the VM's config
	ACLPath    string            // where a privilege is missing
	Privileges []string          // what was asked for there; often any one of them would do

	// NotRun is set when the failure proves that the request changed nothing. When it is not set and the error is
	// not [ErrOutcomeUnknown], the work ran and failed, perhaps after doing a part.
	NotRun bool

	classes   []error
	cause     error
	advice    string
	transient bool // the cause may pass by itself
}

// Error says what was asked, what came of it and, where that is known, what to do.
func (e *Error) Error() string {
	var b strings.Builder
	if e.Method != "" {
		fmt.Fprintf(&b, "%s %s: ", e.Method, e.Path)
	}
	if e.Status != 0 {
		fmt.Fprintf(&b, "%d ", e.Status)
	}
	b.WriteString(e.Message)
	for _, name := range slices.Sorted(maps.Keys(e.Fields)) {
		fmt.Fprintf(&b, " [%s: %s]", name, e.Fields[name])
	}
	if e.advice != "" {
		b.WriteString("; " + e.advice)
	}
	return b.String()
}

// Is reports whether the error is in the class of a sentinel.
func (e *Error) Is(target error) bool {
	return slices.ContainsFunc(e.classes, func(class error) bool { return errors.Is(class, target) })
}

// Unwrap returns the cause, such as a network error or the context's.
func (e *Error) Unwrap() error { return e.cause }

// mark puts the error in a class. The first advice stands.
func (e *Error) mark(class error, advice string) {
	e.classes = append(e.classes, class)
	e.advice = cmp.Or(e.advice, advice)
}

func (e *Error) markUnknown() {
	e.classes = append(e.classes, ErrOutcomeUnknown)
	e.NotRun = false
	e.advice = "the outcome is unknown, so look at the cluster before repeating it"
}

// Retryable reports whether making the same call again is both safe and worth while: the cause may pass by itself,
// and the call was a read or did not take effect. It is false for [ErrOutcomeUnknown], which needs a look first,
// for [ErrConflict], which needs a new read, and for a [*WaitError], whose task may still be running.
//
// A task that failed on a lock is retryable: the step that needed the lock did not run. A lock that a killed worker
// left behind never goes away, so bound the retries. The same goes for a storage that is offline or does not answer
// in time, for a cluster file system that is restarting, and for an error of the caller's own source of credentials.
func Retryable(err error) bool {
	_, unfinished := errors.AsType[*WaitError](err)
	e, ok := errors.AsType[*Error](err)
	return ok && e.transient && !unfinished && !errors.Is(err, ErrOutcomeUnknown)
}

// IsInvalid reports whether an error is the ErrInvalid of any of the packages proxmox, disks, placement and cloudinit.
func IsInvalid(err error) bool { return errors.Is(err, invalid.Err) }

// localError is a failure that the client found by itself.
func localError(class error, format string, args ...any) *Error {
	cause := fmt.Errorf(format, args...)
	return &Error{Message: cause.Error(), NotRun: true, classes: []error{class}, cause: cause}
}

func invalidf(format string, args ...any) error { return localError(ErrInvalid, format, args...) }

func notFoundf(kind ObjectKind, format string, args ...any) error {
	e := localError(kind.class(), format, args...)
	e.Missing = kind
	return e
}

func (k ObjectKind) class() error {
	if k == ObjectVM {
		return ErrVMNotFound
	}
	return ErrNotFound
}
