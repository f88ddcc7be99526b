package guest

import (
	"errors"
	"fmt"
	"time"

	"github.com/pvekit/pvekit/proxmox"
)

// The ways in which a check or a wait ends badly, for [errors.Is]. A missing privilege is [proxmox.ErrPermission].
var (
	// ErrFailed means that this boot has gone wrong inside the guest. The error is a [*FailedError].
	ErrFailed = errors.New("the guest failed")
	// ErrCannotTell means that a condition cannot be checked in this guest, which may well be healthy. The error is
	// a [*CannotTellError].
	ErrCannotTell = errors.New("cannot tell whether the guest is ready")
	// ErrAgentDisabled means that a condition needs the guest agent, and the VM runs without one.
	ErrAgentDisabled = errors.New("the guest agent is not enabled")
	// ErrHalted means that QEMU has halted the VM, as on an I/O error. The fault lies with the host or its storage.
	// The error is a [*HaltedError].
	ErrHalted = errors.New("the VM is halted")
	// ErrTimeout means that the guest was not ready in time. The error is a [*TimeoutError].
	ErrTimeout = errors.New("the guest was not ready in time")
)

// FailedError is a boot that will not succeed by waiting. Its message holds nothing that the guest wrote.
type FailedError struct {
	// VM is the one that failed.
	VM proxmox.VMRef
	// Cause is CauseCloudInit, CauseNoSeed, CauseFileMissing, CauseInitramfs, CauseKernelPanic or CauseEmergencyMode.
	Cause Cause
	// Stage and Module say where cloud-init failed, as far as it tells.
	Stage, Module string
	// File is the path that is missing, for CauseFileMissing.
	File string
	// Output is the relevant part of cloud-init's output log followed by its errors, or the end of the console.
	Output Output
	// Diagnosis is what else was found that may explain the failure.
	Diagnosis Diagnosis
}

// Error names the VM and what failed.
func (e *FailedError) Error() string {
	what := e.Cause.failure()
	switch e.Cause {
	case CauseCloudInit:
		what = describeFailure(e.Stage, e.Module)
	case CauseFileMissing:
		what = fmt.Sprintf("cloud-init finished without writing %s; a command before the last may have failed", e.File)
	}
	if e.Output != "" {
		what += " (the guest's output is in FailedError.Output)"
	}
	return fmt.Sprintf("%s: %s%s", e.VM, what, e.Diagnosis.clauses())
}

// Is matches [ErrFailed].
func (e *FailedError) Is(target error) bool { return target == ErrFailed }

func describeFailure(stage, module string) string {
	text := "cloud-init failed"
	if stage != "" {
		text += " in stage " + stage
	}
	if module != "" && stage != "" {
		text += ","
	} else if module != "" {
		text += " in"
	}
	if module != "" {
		text += " module " + module
	}
	if module == "scripts-user" {
		text += ", which runs runcmd and user scripts"
	}
	return text
}

// CannotTellError is a required condition that cannot be checked in this guest.
type CannotTellError struct {
	// VM is the one that was checked.
	VM proxmox.VMRef
	// Question completes "cannot tell whether", and Reason says why not.
	Question, Reason string
}

// Error gives the question and the reason.
func (e *CannotTellError) Error() string {
	return fmt.Sprintf("%s: cannot tell whether %s: %s; change that, or use another condition, such as a probe",
		e.VM, e.Question, e.Reason)
}

// Is matches [ErrCannotTell].
func (e *CannotTellError) Is(target error) bool { return target == ErrCannotTell }

// HaltedError is a VM that QEMU has halted, and that stays so until someone steps in.
type HaltedError struct {
	// VM is the one that is halted.
	VM proxmox.VMRef
	// Diagnosis is what was found that may explain it.
	Diagnosis Diagnosis
}

// Error names the VM and what was seen.
func (e *HaltedError) Error() string { return e.VM.String() + " is halted" + e.Diagnosis.clauses() }

// Is matches [ErrHalted].
func (e *HaltedError) Is(target error) bool { return target == ErrHalted }

// TimeoutError is a guest that was not ready in time. A caller with a loop of its own can build one from its last
// [Report] and [Diagnose].
type TimeoutError struct {
	// VM is the one that was waited for.
	VM proxmox.VMRef
	// After is the time that the guest was given.
	After time.Duration
	// Waiting is [Report.Waiting] of the last check.
	Waiting string
	// Diagnosis is what was found that may explain the delay.
	Diagnosis Diagnosis
	// Err is [context.DeadlineExceeded] when the context set the limit, and otherwise nil.
	Err error
}

// Error says what was awaited, and what was seen.
func (e *TimeoutError) Error() string {
	text := fmt.Sprintf("%s: not ready after %v", e.VM, e.After.Round(time.Second))
	if e.Waiting != "" {
		text += ", still waiting for " + e.Waiting
	}
	return text + e.Diagnosis.clauses()
}

// Is matches [ErrTimeout].
func (e *TimeoutError) Is(target error) bool { return target == ErrTimeout }

// Unwrap returns Err.
func (e *TimeoutError) Unwrap() error { return e.Err }
