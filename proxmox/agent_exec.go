package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// ExecOptions are the optional parts of a command in a guest.
type ExecOptions struct {
	// Stdin is the command's standard input: any bytes, at most 64 KiB.
	Stdin []byte
}

const maxStdin = 64 << 10

// ExecStatus is the state of a command in a guest. The output comes only once it has exited.
type ExecStatus struct {
	// Exited is false while the command runs.
	Exited bool
	// ExitCode is -1 when a signal ended the command, so that this never looks like success.
	ExitCode int
	// Signal is the number of the signal that ended it, or 0.
	Signal int
	// Stdout and Stderr are the bytes that the command wrote.
	Stdout, Stderr []byte
	// Truncated is set when the agent cut either short, at 16 MiB.
	Truncated bool
}

// Exec starts a program with its arguments in the guest, with no shell, and returns its PID for
// [AgentService.ExecStatus]. Arguments must be ASCII and not empty; standard input and output can be any bytes.
// A missing program is [io/fs.ErrNotExist]. It needs VM.GuestAgent.Unrestricted.
func (s *AgentService) Exec(ctx context.Context, ref VMRef, command []string, opts ExecOptions) (int, error) {
	if len(command) == 0 {
		return 0, invalidf("%v: the command is empty", ref)
	}
	if len(opts.Stdin) > maxStdin {
		return 0, invalidf("%v: %d bytes of input are more than the %d that Proxmox takes", ref, len(opts.Stdin), maxStdin)
	}
	f := form{}
	for i, word := range command {
		if err := checkAgentText(fmt.Sprintf("word %d of the command", i+1), word); err != nil {
			return 0, err
		}
		f.add("command", word)
	}
	// Proxmox makes one byte of each code point.
	f.text("input-data", string(convert(opts.Stdin, func(b byte) rune { return rune(b) })))
	reply, err := agentCall[struct{ PID flexInt }](ctx, s.c, http.MethodPost, ref, "exec", f)
	return int(reply.PID), err
}

// ExecStatus asks once how a command is doing. The agent hands out a result only once, so the request is not repeated
// when its reply is lost; the error is then [ErrOutcomeUnknown]. It needs VM.GuestAgent.Unrestricted.
func (s *AgentService) ExecStatus(ctx context.Context, ref VMRef, pid int) (ExecStatus, error) {
	reply, err := getOnce[struct {
		Exited           flexBool
		ExitCode, Signal flexInt
		Out              flexString `json:"out-data"`
		Err              flexString `json:"err-data"`
		OutCut           flexBool   `json:"out-truncated"`
		ErrCut           flexBool   `json:"err-truncated"`
	}](ctx, s.c, ref.path("agent", "exec-status"), form{}.set("pid", strconv.Itoa(pid)))
	status := ExecStatus{
		Exited: bool(reply.Exited), ExitCode: int(reply.ExitCode), Signal: int(reply.Signal),
		Stdout: guestBytes(reply.Out), Stderr: guestBytes(reply.Err), Truncated: bool(reply.OutCut || reply.ErrCut),
	}
	if status.Signal != 0 {
		status.ExitCode = -1
	}
	return status, s.failure(ctx, ref, "exec-status", err)
}

// Run starts a command as [AgentService.Exec] does, and polls until it exits. A non-zero exit code is no error.
// The command is never started twice, and goes on in the guest if ctx ends first.
func (s *AgentService) Run(ctx context.Context, ref VMRef, command []string, opts ExecOptions) (ExecStatus, error) {
	pid, err := s.Exec(ctx, ref, command, opts)
	if err != nil {
		return ExecStatus{}, err
	}
	var lost error
	for pause := 25 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		status, err := s.ExecStatus(ctx, ref, pid)
		_, forgotten := errors.AsType[*AgentError](err)
		switch {
		case err == nil && status.Exited:
			return status, nil
		case err == nil:
			lost = nil
		case errors.Is(err, ErrOutcomeUnknown):
			lost = err // that reply may only have said "still running"
		case forgotten && lost != nil:
			return ExecStatus{}, lost
		case !Retryable(err):
			return ExecStatus{}, err
		}
		if err := sleep(ctx, pause); err != nil {
			return ExecStatus{}, fmt.Errorf("%v: waiting for PID %d: %w", ref, pid, err)
		}
	}
}
