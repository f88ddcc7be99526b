package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

var (
	// ErrCannotMove matches every refusal of a move. Nothing was done to the VM.
	ErrCannotMove = errors.New("the guest cannot be moved")
	// ErrNodeUnfit is the [ErrCannotMove] that is about one node: another may take the VM.
	ErrNodeUnfit = fmt.Errorf("%w to that node", ErrCannotMove)
)

// MoveOptions are the optional arguments of [Provisioner.Move].
type MoveOptions struct {
	// AllowRestart lets a VM that cannot move online be shut down, moved and started again, as [Spec].AllowRestart does.
	AllowRestart bool
	// Offline does that even to a VM that could move online.
	Offline bool
	// Storage takes the VM's local disks on the new node. Unset, each goes to the storage of the name that it has now.
	Storage string
	// IgnoreRules lets the move break the spec's Placement. HA's own rules still hold, since HA would undo the move.
	IgnoreRules bool
	// BandwidthKiBps limits the copy. Unset, and under HA, the cluster's setting applies.
	BandwidthKiBps int
}

// Move takes a VM to another node, with its local disks and its seed, and blocks until it is there. A running VM moves
// online where it can. It writes nothing if the VM is on that node. After the death of the process, call it again.
//
// Of the spec it reads Name, VMID, VMIDRange, Placement, Disks, Shutdown and AllowRestart, and CloudInit if the seed is
// on a local storage: Proxmox cannot copy that, so it is made again. What [Provisioner.PlanMove] refuses, Move refuses
// before its first write. After any other failure it puts the VM back as it was, for up to 90 seconds after ctx has ended.
func (p *Provisioner) Move(ctx context.Context, spec Spec, node string, opts MoveOptions) (VM, error) {
	m, err := p.newVMMove(spec, node, opts, "")
	if err != nil {
		return VM{}, err
	}
	err = m.work(ctx, m)
	return m.describe(err == nil), err
}

// ReconcileMove takes one step of [Provisioner.Move], as Reconcile does of Ensure.
func (p *Provisioner) ReconcileMove(ctx context.Context, spec Spec, node string, progress Progress, opts MoveOptions) (Status, error) {
	m, err := p.newVMMove(spec, node, opts, progress)
	if err != nil {
		return refusedStatus(err, progress)
	}
	status, err := m.workOnce(ctx, m, spec.Shutdown.timeout())
	status.VM = m.describe(status.Phase == PhaseDone)
	return status, err
}

// PlanMove shows what [Provisioner.Move] would do, and writes nothing. The plan has the impact [NeedsRestart] if the VM
// would be shut down. A refusal is an [ErrCannotMove]. It is also an [ErrNodeUnfit] if another node might do, and an
// [ErrNeedsRestart] if AllowRestart would.
func (p *Provisioner) PlanMove(ctx context.Context, spec Spec, node string, opts MoveOptions) (Plan, error) {
	m, err := p.newVMMove(spec, node, opts, "")
	if err != nil {
		return nil, err
	}
	return m.look(ctx, m.plan)
}

func (o *MoveOptions) check(node string, f *fieldErrors) {
	o.Storage = strings.TrimSpace(o.Storage)
	f.when(node == "", "node", "is required")
	f.when(strings.ContainsAny(o.Storage, ":,; "), "MoveOptions.Storage", "%q is not the name of one storage", o.Storage)
	f.when(o.BandwidthKiBps < 0, "MoveOptions.BandwidthKiBps", "is negative")
}

func cannotMove(format string, args ...any) error {
	return retry.Permanent.Errorf("%w: %w", ErrCannotMove, fmt.Errorf(format, args...))
}

func unfitNode(format string, args ...any) error {
	return retry.Later.Errorf("%w: %w", ErrNodeUnfit, fmt.Errorf(format, args...))
}

// nodeNamed returns a node's name as the cluster spells it.
func (l *listing) nodeNamed(typed string) (string, bool) {
	i := slices.IndexFunc(l.Nodes, func(n proxmox.NodeResource) bool { return strings.EqualFold(n.Name, typed) })
	if i < 0 {
		return typed, false
	}
	return l.Nodes[i].Name, true
}

// isMigration reports the task that moves a guest, or that asks HA to.
func isMigration(task proxmox.UPID) bool { return strings.HasSuffix(task.Type(), "migrate") }

// migrationState is what a node's tasks say of the migration that a guest's mark notes.
type migrationState struct {
	wait   *wait
	failed proxmox.UPID // the task that failed, or the request that HA has not acted on
}

// readMigration must come before the guest's status is read, which then proves that the guest has not left meanwhile.
func readMigration(ctx context.Context, e env, g claim.Guest) (migrationState, error) {
	tasks, now, err := tasksOf(ctx, e, g.Ref)
	tasks = slices.DeleteFunc(tasks, func(t proxmox.Task) bool {
		return !isMigration(t.UPID) || t.UPID.Started().Unix() < int64(g.Mark.Job)
	})
	if err != nil || len(tasks) == 0 {
		return migrationState{}, err
	}
	if i := slices.IndexFunc(tasks, func(t proxmox.Task) bool { return !t.Done }); i >= 0 {
		return migrationState{wait: waitForTask(PhaseMigrating, tasks[i].UPID).on([]proxmox.UPID{tasks[i].UPID})}, nil
	}
	if i := slices.IndexFunc(tasks, taskFailed); i >= 0 {
		return migrationState{failed: tasks[i].UPID}, nil
	}
	last := tasks[0].UPID
	switch {
	case slices.ContainsFunc(tasks, func(t proxmox.Task) bool { return t.UPID.Type() != "hamigrate" }): // it has left, and come back
	case now.Sub(last.Started()) < haOrderTimeout:
		return migrationState{wait: waitFor(PhaseMigrating, "HA to move %s", g.Label())}, nil
	}
	return migrationState{failed: last}, nil
}

func taskFailed(t proxmox.Task) bool {
	return t.Done && t.ExitStatus != "OK" && !strings.HasPrefix(t.ExitStatus, "WARNINGS")
}

// failure is not tried again within the call: a migration is slow, and a stopped guest would be down all the while.
func (m migrationState) failure(ctx context.Context, e env) error {
	if m.failed == "" {
		return nil
	}
	if _, err := e.client.Tasks.Status(ctx, m.failed); err != nil {
		return retry.Later.Wrap(err)
	}
	return retry.Later.Errorf("%w: it has not moved the guest, or has moved it back: see the log of pve-ha-crm", proxmox.ErrHAFailed)
}

// awaitHAMotion waits while HA is between two states, in which it drops an order.
func awaitHAMotion(label, haState string) *wait {
	switch haState {
	case "migrate", "relocate": // it may copy disks for hours
		return waitFor(PhaseMigrating, "HA to move %s", label).atMost(24 * time.Hour)
	case "request_stop", "request_start", "request_start_balance", "fence", "recovery":
		return waitFor(PhaseMigrating, "HA, which has %s in the state %s", label, haState)
	}
	return nil
}
