package provision

import (
	"context"
	"time"

	"github.com/pvekit/pvekit/proxmox"
)

// freshTime is how long after its placement a half-built VM is taken to be untouched, without a look at the task log.
const freshTime = 10 * time.Minute

// showsUse reports whether someone has started a VM that the provisioner has not, or has taken a snapshot of it.
func (k vmKind) showsUse(ctx context.Context, vm *vmRecord) (bool, error) {
	status, err := k.p.client.VMs.Status(ctx, vm.Ref)
	if err != nil {
		return false, err
	}
	return k.p.wasUsed(ctx, vm, status)
}

func (p *Provisioner) wasUsed(ctx context.Context, vm *vmRecord, status proxmox.VMStatus) (bool, error) {
	started := status.State != proxmox.VMStopped && status.Lock != "backup" // a backup starts a stopped VM, and keeps it paused
	switch {
	case started && !vm.cannotBoot(), vm.Mark.Used, vm.hasSnapshots(), vm.Hibernated(), vm.Mark.Restarts != "":
		return true, nil
	case time.Since(time.Unix(int64(vm.Mark.PlacedAt), 0)).Abs() < freshTime:
		return false, nil
	}
	tasks, err := p.client.Tasks.List(ctx, vm.Ref.Node, proxmox.TaskListOptions{VMID: vm.Ref.ID})
	for _, task := range tasks { // the latest first
		switch task.UPID.Type() {
		case "qmstart", "qmrestore":
			return true, nil
		case "qmcreate", "qmdestroy": // what comes before is of an earlier VM with that ID
			return false, nil
		}
	}
	return false, err
}
