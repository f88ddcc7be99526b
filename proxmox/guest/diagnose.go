package guest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox"
)

// DiagnoseOptions are the optional parts of [Diagnose].
type DiagnoseOptions struct {
	// Console is one that has watched this boot. Without it, an initramfs prompt cannot be told from a missing agent.
	Console *Console
}

// Diagnose looks for the reason why a guest has not come up: at the VM's state, config and storages, at what the console
// has shown, and inside the guest if its agent answers. It cannot fail: what it could not read is in
// [Diagnosis.Unchecked].
func Diagnose(ctx context.Context, client *proxmox.Client, ref proxmox.VMRef, opts DiagnoseOptions) Diagnosis {
	return newTarget(client, ref, checkCommandTime).diagnose(ctx, opts.Console, agentUnknown)
}

// agentHistory is what a wait has learnt of the agent.
type agentHistory int

const (
	agentUnknown agentHistory = iota
	// agentNeverAnswered saves asking again, which takes 3 s that a deadline may not leave.
	agentNeverAnswered
	// agentHasAnswered rules out the guesses about a guest that did not boot or has no agent.
	agentHasAnswered
)

// diagnoser builds a diagnosis.
type diagnoser struct {
	target
	Diagnosis
	cfg   *proxmox.VMConfig
	agent agentHistory
}

func (q *diagnoser) see(cause Cause, format string, args ...any) {
	q.Seen = append(q.Seen, Clue{cause, fmt.Sprintf(format, args...)})
}

func (q *diagnoser) guess(cause Cause, format string, args ...any) {
	q.Guessed = append(q.Guessed, Clue{cause, fmt.Sprintf(format, args...)})
}

func (q *diagnoser) skip(what string, why any) {
	q.Unchecked = append(q.Unchecked, fmt.Sprintf("%s, because %v", what, why))
}

func (q *diagnoser) readConfig(ctx context.Context) bool {
	cfg, err := q.client.VMs.Config(ctx, q.ref)
	if q.cfg = cfg; err != nil {
		q.skip("the VM's config", err)
	}
	return err == nil
}

// explain looks for what may lie behind a failure that is already known.
func (t target) explain(ctx context.Context, cause Cause) Diagnosis {
	q := &diagnoser{target: t}
	if !q.readConfig(ctx) {
		return q.Diagnosis
	}
	if cause == CauseNoSeed {
		q.explainNoSeed()
	} else {
		q.lookAtDisks(ctx, cause != CauseEmergencyMode)
	}
	return q.Diagnosis
}

func (t target) diagnose(ctx context.Context, console *Console, agent agentHistory) Diagnosis {
	q := &diagnoser{target: t, agent: agent}
	seen := console.consoleState()
	if q.Output = seen.text; seen.cause != "" {
		q.see(seen.cause, "%s", seen.cause.failure())
	}
	status, err := t.client.VMs.Status(ctx, t.ref)
	if err != nil {
		q.skip("the VM", err)
	}
	if err != nil || !q.readConfig(ctx) {
		return q.Diagnosis
	}
	q.lookAtPower(status)
	q.lookAtBootOrder()
	switch {
	case seen.cause != "":
		q.lookAtDisks(ctx, seen.cause != CauseEmergencyMode)
	case powerOf(status) != "", q.lookInside(ctx, status.Uptime), agent == agentHasAnswered:
		q.lookAtDisks(ctx, false)
	default:
		q.explainSilence(ctx, seen)
	}
	return q.Diagnosis
}

// powerOf returns why the guest's CPUs do not run, or "".
func powerOf(status proxmox.VMStatus) Cause {
	switch {
	case status.State == proxmox.VMRunning:
		return ""
	case status.State == proxmox.VMStopped:
		return CauseStopped
	case status.QEMUState == "io-error":
		return CauseIOError
	}
	return CausePaused
}

// halted is true for the pauses that do not end by themselves, unlike those of a backup or a migration.
func halted(status proxmox.VMStatus) bool {
	return powerOf(status) == CauseIOError || status.QEMUState == "internal-error"
}

func (q *diagnoser) lookAtPower(status proxmox.VMStatus) {
	switch cause := powerOf(status); cause {
	case CauseStopped:
		q.see(cause, "the VM is stopped")
	case CauseIOError:
		q.see(cause, "QEMU paused the VM on an I/O error; repair or free its storage, then resume it")
	case CausePaused:
		q.see(cause, "the VM is paused, in QEMU's state %q", status.QEMUState)
	}
}

// lookInside reports whether the agent answers.
func (q *diagnoser) lookInside(ctx context.Context, uptime time.Duration) bool {
	if !agentEnabled(q.cfg) {
		q.see(CauseAgentDisabled, "the VM's config does not enable the guest agent (agent=1)")
		return false
	}
	interfaces, err := []proxmox.GuestInterface(nil), proxmox.ErrAgentUnavailable
	if q.agent != agentNeverAnswered {
		interfaces, err = q.askAgent(ctx, uptime)
	}
	switch {
	case errors.Is(err, proxmox.ErrAgentUnavailable):
		q.see(CauseAgentSilent, "the VM has run for %v, and its guest agent does not answer", uptime)
		return false
	case refused(err):
		q.skip("the guest's addresses", "its agent refuses to list them")
	case err != nil:
		q.skip("the guest agent", err)
		return false
	case len(q.cfg.NICs) > 0 && len(addressesOf(q.cfg, interfaces)) == 0:
		q.see(CauseNoAddress, "the guest agent answers, and none of the VM's NICs has an address")
	}
	q.lookAtCloudInit(ctx)
	return true
}

func (q *diagnoser) lookAtCloudInit(ctx context.Context) {
	found := q.lookIn(ctx, diagnosisTopic, q.readCloudInit)
	state := found.cloudInit
	switch state.State {
	case CloudInitFailed:
		q.see(CauseCloudInit, "%s", describeFailure(state.Stage, state.Module))
	case CloudInitRunning:
		q.see(CauseCloudInit, "%s", strings.TrimSuffix("cloud-init is still running, in stage "+state.Stage, ", in stage "))
	case CloudInitDegraded:
		q.see(CauseCloudInit, "cloud-init finished with warnings, and may have ignored part of the user-data")
	case CloudInitNoSeed:
		q.see(CauseNoSeed, "%s", CauseNoSeed.failure())
		q.explainNoSeed()
	case CloudInitUnknown:
		q.skip("cloud-init", state.Reason)
	case "":
		q.skip("cloud-init", found.err)
	}
	if found.output != "" {
		q.Output = found.output
	}
}

const diagnosisTopic = "diagnosis"

// readCloudInit reads cloud-init's state, and its log if it has run.
func (t target) readCloudInit(ctx context.Context) finding {
	state, err := t.cloudInit(ctx)
	found := finding{cloudInit: state, err: err}
	if state.State == "" || state.State == CloudInitNoSeed || state.State == CloudInitUnknown {
		return found
	}
	if state.State != CloudInitFailed {
		state.Stage = "" // the whole log's end says more than one stage's
	}
	found.output = t.outputOf(ctx, state)
	return found
}

// explainSilence guesses at a VM that runs, whose console shows no failure, and whose agent gives no sign.
func (q *diagnoser) explainSilence(ctx context.Context, seen consoleState) {
	booted := strings.Contains(seen.text.Reveal(), " login:")
	if booted {
		q.see(CauseLoginPrompt, "the console shows a login prompt, so the system has booted")
	}
	suspect := q.Has(CauseAgentSilent) && !q.Has(CauseNoBootDisk)
	if suspect {
		q.guess(CauseAgentMissing, "qemu-guest-agent is probably not installed, as in most cloud images; "+
			"add it to the image, or to cloud-init's packages")
		q.guessHiddenSeed()
	}
	q.lookAtDisks(ctx, !booted && !q.Has(CauseNoBootDisk))
	switch {
	case seen.trouble != "":
		q.skip("the serial console", seen.trouble)
	case seen.text == "":
		q.skip("the serial console", "it showed nothing while it was watched")
	}
}
