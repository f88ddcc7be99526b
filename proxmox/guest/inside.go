package guest

import (
	"context"
	"errors"
	"io/fs"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
)

const (
	statusFile = "/run/cloud-init/status.json"
	resultFile = "/run/cloud-init/result.json"
	// systemd's generator leaves one of these two before any service starts.
	enabledFile  = "/run/cloud-init/enabled"
	disabledFile = "/run/cloud-init/disabled"
	offSwitch    = "/etc/cloud/cloud-init.disabled"
	outputLog    = "/var/log/cloud-init-output.log"
)

// errSlow is a command that had not ended in its time.
var errSlow = errors.New("the command is still running")

// cloudInit reads cloud-init's files, which needs the lesser privilege, and falls back to its command.
func (t target) cloudInit(ctx context.Context) (CloudInit, error) {
	state, err := t.cloudInitFiles(ctx)
	if state.State != "" || err != nil && !refused(err) {
		return state, err
	}
	files := "cloud-init has left no record in /run/cloud-init"
	if err != nil {
		files = "the guest's agent refuses to read files"
	}
	state, err = t.cloudInitCommand(ctx)
	switch {
	case errors.Is(err, errSlow), errors.Is(err, proxmox.ErrOutcomeUnknown) && ctx.Err() == nil:
		return CloudInit{State: CloudInitRunning}, nil
	case errors.Is(err, fs.ErrNotExist):
		return unknownBecause("the guest has no cloud-init"), nil
	case errors.Is(err, proxmox.ErrPermission):
		return unknownBecause(files + ", and running `cloud-init status` needs VM.GuestAgent.Unrestricted"), nil
	case refused(err):
		return unknownBecause(files + ", and it may not run `cloud-init status` (on RHEL, see /etc/sysconfig/qemu-ga)"), nil
	}
	return state, err
}

// cloudInitFiles returns the zero value when the files do not tell.
func (t target) cloudInitFiles(ctx context.Context) (CloudInit, error) {
	for _, source := range []struct {
		path     string
		classify func([]byte) (CloudInit, bool)
	}{{statusFile, classifyStatusFile}, {resultFile, classifyResultFile}} {
		file, err := t.client.Agent.ReadFile(ctx, t.ref, source.path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return CloudInit{}, err
		}
		if state, ok := source.classify(file.Data); ok {
			return state, nil
		}
	}
	if enabled, err := t.readable(ctx, enabledFile); err != nil {
		return CloudInit{}, err
	} else if enabled {
		return CloudInit{State: CloudInitRunning}, nil
	}
	if disabled, err := t.readable(ctx, disabledFile); !disabled {
		return CloudInit{}, err
	}
	return t.whyDisabled(ctx)
}

// whyDisabled tells a missing seed from a guest that was told not to run cloud-init, where no seed would help.
func (t target) whyDisabled(ctx context.Context) (CloudInit, error) {
	off, err := t.readable(ctx, offSwitch)
	if err != nil {
		return CloudInit{}, err
	}
	kernel, err := t.client.Agent.ReadFile(ctx, t.ref, "/proc/cmdline")
	if err != nil && !refused(err) {
		return CloudInit{}, err
	}
	if off || strings.Contains(string(kernel.Data), "cloud-init=disabled") {
		return unknownBecause(switchedOff), nil
	}
	return CloudInit{State: CloudInitNoSeed}, nil
}

func (t target) cloudInitCommand(ctx context.Context) (CloudInit, error) {
	for _, option := range [][]string{{"--format", "json"}, {"--long"}} { // JSON came with 22.4
		result, err := t.run(ctx, append([]string{"cloud-init", "status"}, option...))
		if err != nil {
			return CloudInit{}, err
		}
		if state, ok := classifyCommand(result.Stdout); ok {
			return state, nil
		}
	}
	return unknownBecause("`cloud-init status` gave no answer that is known"), nil
}

func (t target) run(parent context.Context, command []string) (proxmox.ExecStatus, error) {
	ctx, cancel := context.WithTimeout(parent, t.commandTime)
	defer cancel()
	result, err := t.client.Agent.Run(ctx, t.ref, command, proxmox.ExecOptions{})
	if err != nil && ctx.Err() != nil && parent.Err() == nil {
		err = errSlow
	}
	return result, err
}

func (t target) readable(ctx context.Context, path string) (bool, error) {
	_, err := t.client.Agent.ReadFile(ctx, t.ref, path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// exists looks for one of the caller's files, with `test` if the agent will not read it.
func (t target) exists(ctx context.Context, path string) (bool, error) {
	exists, err := t.readable(ctx, path)
	if !refused(err) {
		return exists, err
	}
	if onWindows := path[0] != '/'; onWindows && !errors.Is(err, proxmox.ErrAgentBlocked) {
		return false, nil // Windows says in its own language that a file is missing or in use, and has no `test`
	}
	result, err := t.run(ctx, []string{"test", "-e", path})
	switch {
	case refused(err), errors.Is(err, proxmox.ErrPermission):
		return false, &CannotTellError{t.ref, path + " exists", "the guest's agent refuses to read it, and `test` may not be run"}
	case errors.Is(err, errSlow), errors.Is(err, proxmox.ErrOutcomeUnknown) && ctx.Err() == nil:
		return false, proxmox.ErrAgentUnavailable // no answer this time, which is not the same as no file
	}
	return err == nil && result.ExitCode == 0, err
}

// outputOf returns what cloud-init printed in the stage, and then its errors. A log that cannot be read is left out,
// since that must not hide the failure.
func (t target) outputOf(ctx context.Context, state CloudInit) Output {
	file, err := t.client.Agent.ReadFile(ctx, t.ref, outputLog)
	// A busy agent misses a ping now and then, and there is no later check to make up for it.
	for tries := 1; tries < 3 && errors.Is(err, proxmox.ErrAgentUnavailable); tries++ {
		file, err = t.client.Agent.ReadFile(ctx, t.ref, outputLog)
	}
	log := file.Data
	if file.Truncated || errors.Is(err, proxmox.ErrAgentBlocked) {
		result, _ := t.run(ctx, []string{"tail", "-c", "1048576", outputLog})
		log = result.Stdout
	}
	parts := []string{excerpt(string(log), state.Stage, state.Module).Reveal()}
	for _, message := range state.Errors {
		parts = append(parts, message.Reveal())
	}
	return tail(strings.Join(parts, "\n"))
}
