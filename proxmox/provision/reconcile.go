package provision

import (
	"context"
	"time"

	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// Progress is what one call of [Provisioner.Reconcile] hands to the next: a short JSON text, to be stored as it is.
// The zero value begins an attempt. One that is lost, damaged, out of date or another VM's does no harm. But without
// it no failure of unknown cause becomes permanent, nothing is rolled back, and a VM is not recreated at a fixed VMID.
// It stops changing while nothing happens.
type Progress string

// Status is where one step has left a VM.
type Status struct {
	// Phase is [PhaseDone] when nothing is left to do.
	Phase Phase
	// Reason is one stable word for a Kubernetes condition, and is never empty: the error's [Reason], "Waiting",
	// or the phase, such as "Creating" or "Done".
	Reason  string
	Message string // the step, the wait or the error, for people
	// RetryAfter is when to call again. It is zero only when the phase is done or the error is permanent.
	RetryAfter time.Duration
	// Progress is for the next call, also after an error.
	Progress Progress
	// VM is complete when the phase is done. Until then it is what this step saw, which may be nothing.
	VM VM
}

// Reconcile takes one step of [Provisioner.Ensure], for controllers. It waits for no task but the upload of the seed,
// and the start of a VM that it puts back after a failed change.
// Call it again after Status.RetryAfter until the phase is done, or the error [IsPermanent].
func (p *Provisioner) Reconcile(ctx context.Context, spec Spec, progress Progress) (Status, error) {
	return p.reconcile(ctx, spec, opEnsure, progress)
}

// ReconcileDestroy takes one step of [Provisioner.Destroy], as Reconcile does of Ensure.
func (p *Provisioner) ReconcileDestroy(ctx context.Context, spec Spec, progress Progress) (Status, error) {
	return p.reconcile(ctx, spec, opDestroy, progress)
}

func (p *Provisioner) reconcile(ctx context.Context, spec Spec, op operation, progress Progress) (Status, error) {
	g, err := p.check(spec, op)
	if err != nil {
		return refusedStatus(err, progress)
	}
	r := p.newVMRun(g, progress)
	r.usesCache = r.target.op == opEnsure
	if !g.Ready.IsZero() { // a check reaches into the guest, so the VMID must still be this VM's
		ctx = FreshGuest(ctx)
	}
	status, err := r.reconcileOnce(ctx)
	p.inventory.noteStatus(r.target.key, status, err)
	status.VM = r.describe(status.Phase == PhaseDone)
	status.RetryAfter = retryAfter(status, err)
	if IsPermanent(err) || mustWaitLong(err) {
		p.placer.release(g.key())
	} else {
		p.placer.expireLater(g.key())
	}
	return status, err
}

// retryAfter is when the caller of a single pass is to come back.
func retryAfter(status Status, err error) time.Duration {
	switch {
	case IsPermanent(err):
		return 0
	case mustWaitLong(err):
		return retry.LaterPause
	case status.Phase != PhaseDone:
		return max(status.RetryAfter, retry.ShortestPause)
	}
	return status.RetryAfter
}

func mustWaitLong(err error) bool { return err != nil && classify(err) == retry.Later }
