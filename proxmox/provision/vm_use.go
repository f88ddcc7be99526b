package provision

import (
	"context"
	"time"

	"github.com/pvekit/pvekit/proxmox"
)

// freshTime is how long after its placement a half-built VM is taken to be untouched, without a look at the task log.
// It does not apply to a VM that is about to be given up.
const freshTime = 10 * time.Minute

// showsUse reports whether someone has started a VM that the provisioner has not, or has taken a snapshot of it.
func (k vmKind) showsUse(ctx context.Context, vm *vmRecord) (bool, error) {
	status, err := vm.requests(k.p.client).Status(ctx, vm.Ref)
	if err != nil {
		return false, err
	}
	used, err := k.p.wasUsed(ctx, vm, status)
	if used || err != nil || !vm.isFresh() {
		return used, err
	}
	return k.p.wasStarted(ctx, vm.Ref, vm.placedAt()) // an earlier start may be that of another VM with this ID
}

func (m *vmRecord) placedAt() time.Time { return time.Unix(int64(m.Mark.PlacedAt), 0) }

func (m *vmRecord) isFresh() bool { return time.Since(m.placedAt()).Abs() < freshTime }

func (p *Provisioner) wasUsed(ctx context.Context, vm *vmRecord, status proxmox.VMStatus) (bool, error) {
	started := status.State != proxmox.VMStopped && status.Lock != "backup" // a backup starts a stopped VM, and keeps it paused
	switch {
	case started && !vm.cannotBoot(), vm.Mark.Used, vm.hasSnapshots(), vm.Hibernated(), vm.Mark.Restarts != "":
		return true, nil
	case vm.isFresh():
		return false, nil
	}
	return p.wasStarted(ctx, vm.Ref, time.Time{})
}

// wasStarted looks in the task log for a start or a restore after a time.
func (p *Provisioner) wasStarted(ctx context.Context, ref proxmox.VMRef, after time.Time) (bool, error) {
	tasks, err := p.client.Tasks.List(ctx, ref.Node, proxmox.TaskListOptions{VMID: ref.ID})
	for _, task := range tasks { // the latest first
		switch task.UPID.Type() {
		case "qmstart", "qmrestore", "vzstart", "vzrestore":
			return task.UPID.Started().After(after), nil
		case "qmcreate", "qmdestroy", "vzcreate", "vzdestroy": // what comes before is of an earlier VM with that ID
			return false, nil
		}
	}
	return false, err
}
