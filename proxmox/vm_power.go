package proxmox

import (
	"context"
	"net/http"
	"time"
)

func (s *VMService) power(ctx context.Context, ref VMRef, action string, f form) (UPID, error) {
	return s.c.startTask(ctx, http.MethodPost, s.kind.path(ref, "status", action), f)
}

// wholeSeconds rounds up, so that a short time does not become "unset".
func wholeSeconds(d time.Duration) int { return int((d + time.Second - 1) / time.Second) }

// Start powers a VM on, or wakes one that was suspended to disk. If it runs already, the task fails with [ErrRunning].
//
// Under HA the task only files the request, as it does for Stop and Shutdown. [VMService.WaitState] awaits the result.
func (s *VMService) Start(ctx context.Context, ref VMRef) (UPID, error) {
	return s.power(ctx, ref, "start", nil)
}

// StopOptions are the optional arguments of [VMService.Stop].
type StopOptions struct {
	// OverruleShutdown first aborts a shutdown that is under way, which holds the VM's lock. It needs version 8.2.
	OverruleShutdown bool
}

// Stop cuts a VM's power, which may cost the guest data. Stopping a stopped VM succeeds.
func (s *VMService) Stop(ctx context.Context, ref VMRef, opts StopOptions) (UPID, error) {
	return s.power(ctx, ref, "stop", form{}.flag("overrule-shutdown", opts.OverruleShutdown))
}

// ShutdownOptions are the optional arguments of [VMService.Shutdown].
type ShutdownOptions struct {
	Timeout time.Duration // how long the guest gets; Proxmox's default is a minute
	Force   bool          // cut the power after that time instead of failing; HA always does
}

// Shutdown asks the guest to power off, through its agent or by ACPI.
func (s *VMService) Shutdown(ctx context.Context, ref VMRef, opts ShutdownOptions) (UPID, error) {
	return s.power(ctx, ref, "shutdown", form{}.number("timeout", wholeSeconds(opts.Timeout)).flag("forceStop", opts.Force))
}

// RebootOptions are the optional arguments of [VMService.Reboot].
type RebootOptions struct {
	Timeout time.Duration // how long the guest gets to shut down; Proxmox's default is a minute
}

// Reboot shuts the guest down and starts it again, which applies pending changes. The task ends once the VM is down;
// Proxmox starts it in a task of its own, so follow with [VMService.WaitState].
func (s *VMService) Reboot(ctx context.Context, ref VMRef, opts RebootOptions) (UPID, error) {
	return s.power(ctx, ref, "reboot", form{}.number("timeout", wholeSeconds(opts.Timeout)))
}

// Reset presses a running VM's reset button. Pending changes stay pending.
func (s *VMService) Reset(ctx context.Context, ref VMRef) (UPID, error) {
	return s.power(ctx, ref, "reset", nil)
}

// SuspendOptions are the optional arguments of [VMService.Suspend].
type SuspendOptions struct {
	ToDisk  bool   // save the memory and stop, to go on with Start; not under HA
	Storage string // for the saved memory; it implies ToDisk
}

// Suspend pauses a running VM, or hibernates it.
func (s *VMService) Suspend(ctx context.Context, ref VMRef, opts SuspendOptions) (UPID, error) {
	return s.power(ctx, ref, "suspend",
		form{}.flag("todisk", opts.ToDisk || opts.Storage != "").text("statestorage", opts.Storage))
}

// Resume lets a paused VM go on.
func (s *VMService) Resume(ctx context.Context, ref VMRef) (UPID, error) {
	return s.power(ctx, ref, "resume", nil)
}
