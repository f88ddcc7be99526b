package proxmox

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// TaskError is a task that ended in failure. It unwraps to an [*Error], so sentinels and detail work as for a reply.
type TaskError struct {
	UPID       UPID   // of the task that failed
	ExitStatus string // Proxmox's error message
	// Cause is what the log says went wrong, where ExitStatus does not, as with "migration aborted" or "job errors".
	Cause string
	Log   []string // the last lines; empty if they could not be read

	detail *Error
}

const (
	logTail       = 20 // lines in TaskError.Log
	linesInReport = 5  // of those, in its message
)

func newTaskError(upid UPID, exitStatus string, log []string) *TaskError {
	e := &TaskError{UPID: upid, ExitStatus: exitStatus, detail: taskDetail(exitStatus)}
	e.Log = append(e.Log, log[max(len(log)-logTail, 0):]...)
	if vagueExit.MatchString(exitStatus) {
		e.Cause = oneLine(causeIn(log))
	}
	if e.Cause == "" {
		return e
	}
	e.detail.Message += ": " + e.Cause
	// A log also speaks of other things than the VM, so a "does not exist" in it must not make the VM missing.
	w := wordingOf(e.Cause)
	if errors.Is(w.class, ErrNoSpace) || (w.transient && exitStatus != exitMigrationProblems) {
		e.detail.adopt(w)
	}
	return e
}

// exitMigrationProblems ends a migration that failed late, perhaps after the VM had moved.
const exitMigrationProblems = "migration problems"

var (
	vagueExit = regexp.MustCompile(`^(migration (aborted|problems)|job errors)$|exit(ed with)? code \d+$`)

	loggedError = regexp.MustCompile(`^(?:[\d-]+ [\d:]+ )?ERROR: (.*)`)
	otherNode   = regexp.MustCompile(`^[\d-]+ [\d:]+ (\[[\w.-]+\] .*)`)
	toolError   = regexp.MustCompile(`(?i)^(kvm|qemu-img): (?:[^w]|w[^a])|\berror\b`)
)

// causeIn returns the first failure in a log. What follows it is the clean-up, which can be long.
func causeIn(log []string) string {
	log = slices.DeleteFunc(slices.Clone(log), isTaskEnd)
	if i := slices.IndexFunc(log, noSpace.MatchString); i >= 0 {
		return strings.TrimSpace(loggedError.ReplaceAllString(log[i], "$1"))
	}
	first := slices.IndexFunc(log, loggedError.MatchString)
	if first < 0 {
		if i := slices.IndexFunc(log, toolError.MatchString); i >= 0 {
			return log[i]
		}
		return ""
	}
	// When the target of a migration fails, its own words come just before the source's.
	parts := []string{loggedError.ReplaceAllString(log[first], "$1")}
	for i := first - 1; i >= max(first-2, 0) && otherNode.MatchString(log[i]); i-- {
		parts = slices.Insert(parts, 0, otherNode.ReplaceAllString(log[i], "$1"))
	}
	return strings.Join(parts, "; ")
}

func isTaskEnd(line string) bool { return strings.HasPrefix(line, "TASK ERROR") }

// Error names the task and its node, and gives the exit status with its cause and the end of the log.
func (e *TaskError) Error() string {
	reason := e.ExitStatus
	if e.detail != nil {
		reason = e.detail.Error()
	}
	text := fmt.Sprintf("%s failed: %s", e.UPID.describe(), reason)
	var lines []string
	for _, line := range e.Log {
		if !isTaskEnd(line) && (e.Cause == "" || oneLine(line) != e.Cause) {
			lines = append(lines, oneLine(line))
		}
	}
	if len(lines) > 0 {
		text += " (log: " + strings.Join(lines[max(len(lines)-linesInReport, 0):], " | ") + ")"
	}
	return text
}

// Unwrap returns the classified exit status.
func (e *TaskError) Unwrap() error {
	if e.detail == nil {
		return taskDetail(e.ExitStatus)
	}
	return e.detail
}

func taskDetail(exitStatus string) *Error {
	detail := &Error{Message: oneLine(exitStatus)}
	detail.classify()
	return detail
}
