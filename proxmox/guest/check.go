package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/pvekit/pvekit/proxmox"
)

// Report is what one check found. It is filled in as far as the check came, also beside an error.
type Report struct {
	// VM is the one that was checked.
	VM proxmox.VMRef
	// Ready is true when all conditions hold.
	Ready bool
	// Waiting completes "waiting for", as in "cloud-init to finish". It is empty when the guest is ready.
	Waiting string
	// Running is true once QEMU runs, and Uptime is for how long. A reboot from inside the guest does not reset it.
	Running bool
	Uptime  time.Duration
	// Addresses are in the order of the NICs. They are known once the agent answers, if a condition needs the agent.
	Addresses []Address
	// CloudInit is zero unless a condition asks for it.
	CloudInit CloudInit
}

// checkCommandTime bounds Check's wait for a command in the guest. `cloud-init status` takes about a second.
const checkCommandTime = 10 * time.Second

// Check looks once at whether the VM meets the conditions. "Not yet" is no error, and that includes a VM that is
// stopped. The package's overview lists the errors that waiting cannot fix; any other is that of a failed request,
// for which see [proxmox.Retryable].
//
// It does not wait for the guest. Proxmox takes 3 s to find an agent silent, and where cloud-init's files cannot be
// read, `cloud-init status` is given 10 s. A port is given 1 s. A [Poller] waits for neither the agent nor the command.
func Check(ctx context.Context, client *proxmox.Client, ref proxmox.VMRef, want Conditions) (Report, error) {
	return newTarget(client, ref, checkCommandTime).check(ctx, want)
}

// target is a VM under inspection.
type target struct {
	client      *proxmox.Client
	ref         proxmox.VMRef
	commandTime time.Duration
	// askAgent is the first request to the agent, which is the one that finds it silent.
	askAgent func(ctx context.Context, uptime time.Duration) ([]proxmox.GuestInterface, error)
	// lookIn runs the requests that follow its answer. Looks of the same topic read the same things.
	lookIn func(ctx context.Context, topic string, read func(context.Context) finding) finding
}

// finding is what a look into the guest has found.
type finding struct {
	cloudInit CloudInit
	output    Output
	waiting   string
	err       error
}

func newTarget(client *proxmox.Client, ref proxmox.VMRef, commandTime time.Duration) target {
	return target{
		client: client, ref: ref, commandTime: commandTime,
		askAgent: func(ctx context.Context, _ time.Duration) ([]proxmox.GuestInterface, error) {
			return client.Agent.Interfaces(ctx, ref)
		},
		lookIn: func(ctx context.Context, _ string, read func(context.Context) finding) finding { return read(ctx) },
	}
}

func (t target) check(ctx context.Context, want Conditions) (Report, error) {
	report := Report{VM: t.ref, Waiting: waitingForStart}
	if err := want.Validate(); err != nil {
		return report, fmt.Errorf("%v: %w", t.ref, err)
	}
	status, err := t.client.VMs.Status(ctx, t.ref)
	if err != nil {
		return report, err
	}
	power := powerOf(status)
	report.Running, report.Uptime = power != CauseStopped, status.Uptime
	if halted(status) {
		return report, &HaltedError{VM: t.ref, Diagnosis: t.diagnose(ctx, nil, agentUnknown)}
	}
	if power != "" {
		return report, nil
	}
	if want.needsAgent() {
		err := t.checkInside(ctx, want, &report)
		if errors.Is(err, ErrCannotTell) {
			// A freeze that ended just after it made the agent refuse has left no trace, so only a second refusal counts.
			err = t.checkInside(ctx, want, &report)
		}
		if err != nil || report.Waiting != "" {
			return report, err
		}
	}
	return want.checkFromOutside(ctx, report)
}

// checkFromOutside checks the port and the probe, which come last.
func (c Conditions) checkFromOutside(ctx context.Context, report Report) (Report, error) {
	if report.Waiting = c.closedPort(ctx, report.Addresses); report.Waiting != "" {
		return report, ctx.Err()
	}
	if c.Probe != nil {
		report.Waiting = "the probe to succeed"
		if ok, err := c.Probe(ctx, report); err != nil {
			return report, &probeError{report.VM, err}
		} else if !ok {
			return report, nil
		}
	}
	report.Ready, report.Waiting = true, ""
	return report, nil
}

// probeError keeps a probe's own failure apart from the check's, since it is never tried again.
type probeError struct {
	ref proxmox.VMRef
	err error
}

func (e *probeError) Error() string { return fmt.Sprintf("%v: probe: %v", e.ref, e.err) }
func (e *probeError) Unwrap() error { return e.err }

const (
	waitingForStart = "the VM to run"
	waitingForAgent = "the guest agent to answer"
)

// checkInside checks what needs the agent, and leaves report.Waiting empty if it all holds.
func (t target) checkInside(ctx context.Context, want Conditions, report *Report) error {
	report.Waiting = waitingForAgent
	cfg, err := t.client.VMs.Config(ctx, t.ref)
	switch {
	case err != nil:
		return err
	case !agentEnabled(cfg):
		return fmt.Errorf("%v: %w; set agent=1 in its config, then stop and start it", t.ref, ErrAgentDisabled)
	case (want.Address != "" || want.asksForAddresses()) && len(cfg.NICs) == 0:
		return &CannotTellError{t.ref, "it has an address", "the VM has no NIC"}
	}
	// Listing the interfaces does for a ping too: even a refusal shows that the agent is there.
	interfaces, err := t.askAgent(ctx, report.Uptime)
	switch {
	case errors.Is(err, proxmox.ErrAgentUnavailable) && want.readsFiles():
		return t.mayReadFiles(ctx)
	case refused(err) && (want.Address != "" || want.asksForAddresses()):
		return &CannotTellError{t.ref, "it has an address", "its agent refuses to list the interfaces"}
	case err != nil && !refused(err):
		return unlessSilent(err)
	}
	report.Addresses = addressesOf(cfg, interfaces)
	found := t.lookAtBootstrap(ctx, want)
	report.CloudInit, report.Waiting = found.cloudInit, cmp.Or(found.waiting, want.Address.missing(report.Addresses))
	return unlessSilent(found.err) // the guest may be busy, or rebooting
}

func (t target) lookAtBootstrap(ctx context.Context, want Conditions) finding {
	if !want.readsFiles() && want.Hostname == "" {
		return finding{}
	}
	want.Files = slices.Clone(want.Files) // the look may outlast the call
	topic := fmt.Sprintf("%t %t %q %q", want.CloudInit, want.FilesFromCloudInit, want.Hostname, want.Files)
	return t.lookIn(ctx, topic, func(ctx context.Context) (found finding) {
		found.waiting, found.err = t.checkBootstrap(ctx, want, &found.cloudInit)
		return found
	})
}

// checkBootstrap checks cloud-init, the host name and the files, and returns what is still awaited. cloud-init is read first, so a
// file that is missing after it has finished was really not written.
func (t target) checkBootstrap(ctx context.Context, want Conditions, seen *CloudInit) (string, error) {
	if want.needsCloudInit() {
		const waiting = "cloud-init to finish"
		state, err := t.cloudInit(ctx)
		*seen = state
		switch {
		case err != nil:
			return waiting, err
		case state.State == CloudInitUnknown:
			return waiting, &CannotTellError{t.ref, "cloud-init has finished", state.Reason}
		case state.State == CloudInitFailed:
			return waiting, &FailedError{
				VM: t.ref, Cause: CauseCloudInit, Stage: state.Stage, Module: state.Module, Output: t.outputOf(ctx, state),
			}
		case state.State == CloudInitNoSeed:
			return waiting, &FailedError{VM: t.ref, Cause: CauseNoSeed, Diagnosis: t.explain(ctx, CauseNoSeed)}
		case !state.State.Finished():
			return waiting, nil
		}
	}
	if waiting, err := t.otherHostname(ctx, want.Hostname); waiting != "" {
		return waiting, err
	}
	for _, path := range want.Files {
		exists, err := t.exists(ctx, path)
		if err == nil && !exists && want.FilesFromCloudInit {
			output := t.outputOf(ctx, CloudInit{Stage: "modules-final"})
			err = &FailedError{VM: t.ref, Cause: CauseFileMissing, File: path, Output: output}
		}
		if !exists {
			return "the file " + path, err
		}
	}
	return "", nil
}

// mayReadFiles finds a missing privilege now, which would otherwise show only when the agent answers, minutes later.
func (t target) mayReadFiles(ctx context.Context) error {
	path := "/vms/" + strconv.Itoa(t.ref.ID)
	held, err := t.client.Access.Permissions(ctx, path)
	enough := []string{"VM.GuestAgent.FileRead", "VM.GuestAgent.Unrestricted", "VM.Monitor"}
	if err != nil || slices.ContainsFunc(enough, func(privilege string) bool { return held.Has(path, privilege) }) {
		return nil
	}
	// Proxmox has the last word, and its refusal names the path and the privileges.
	if _, err := t.client.Agent.ReadFile(ctx, t.ref, statusFile); errors.Is(err, proxmox.ErrPermission) {
		return err
	}
	return nil
}

func agentEnabled(cfg *proxmox.VMConfig) bool { return cfg.Agent.Enabled != nil && *cfg.Agent.Enabled }

func refused(err error) bool {
	_, ok := errors.AsType[*proxmox.AgentError](err)
	return ok
}

func unlessSilent(err error) error {
	if errors.Is(err, proxmox.ErrAgentUnavailable) {
		return nil
	}
	return err
}
