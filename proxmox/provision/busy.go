package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox"
)

// lockPatience is how long a lock is put down to a task of someone else's that the caller is not allowed to see.
const lockPatience = 10 * time.Minute

func makesVM(task proxmox.UPID) bool {
	return task.Type() == "qmclone" || task.Type() == "qmcreate"
}

// changesVM leaves out consoles, which are tasks for as long as they are open.
func changesVM(task proxmox.UPID) bool {
	kind := task.Type()
	return strings.HasPrefix(kind, "qm") || strings.HasPrefix(kind, "ha") || kind == "resize" || kind == "vzdump"
}

// activeTasks lists the running tasks that match, of one VM or, with vmid 0, of any.
func (p *Provisioner) activeTasks(ctx context.Context, nodes []string, vmid int, match func(proxmox.UPID) bool) ([]proxmox.UPID, error) {
	var found []proxmox.UPID
	for _, node := range slices.Compact(nodes) {
		tasks, err := p.client.Tasks.List(ctx, node, proxmox.TaskListOptions{Active: true, VMID: vmid})
		if err != nil {
			return nil, err
		}
		for _, task := range tasks {
			if !task.Done && match(task.UPID) {
				found = append(found, task.UPID)
			}
		}
	}
	return found, nil
}

// awaitIdle waits while a VMID has a task. It may be the step that is about to be repeated, or a queued destroy that
// would hit whatever VM has the ID next.
func (r *run) awaitIdle(ctx context.Context, phase Phase, vmid int, nodes ...string) error {
	tasks, err := r.p.activeTasks(ctx, nodes, vmid, changesVM)
	if err != nil || len(tasks) == 0 {
		return err
	}
	r.memory.Await = tasks
	return waitFor(phase, "the %s task of VM %d", tasks[0].Type(), vmid)
}

// guard stands before the first write to a VM that someone else, or an earlier run, may still be working on.
func (r *run) guard(ctx context.Context, l *listing, m *machine, phase Phase) error {
	if lock := m.config.Lock; lock != "" && !m.hibernated() { // a start or a destroy lifts that one
		return r.explainLock(ctx, l, lockedVM{m.ref, lock})
	}
	r.memory.LockedSince = 0
	return r.awaitIdle(ctx, phase, m.ref.ID, m.ref.Node)
}

// explainLock waits while a task can account for a lock. It never returns nil.
func (r *run) explainLock(ctx context.Context, l *listing, vm lockedVM) error {
	wait := waitFor(PhaseLocating, "%s, which is locked (%s)", vm.ref, vm.lock)
	if l.offline(vm.ref.Node) {
		return blocked.errorf("%s is locked (%s), and its node is offline: %w", vm.ref, vm.lock, proxmox.ErrNodeUnreachable)
	}
	nodes := []string{vm.ref.Node}
	match := func(task proxmox.UPID) bool { return changesVM(task) && task.ID() == strconv.Itoa(vm.ref.ID) }
	switch vm.lock {
	case "clone": // filed under the template
		match = func(task proxmox.UPID) bool { return task.Type() == "qmclone" }
	case "backup": // a job of several VMs is filed under none
		match = func(task proxmox.UPID) bool { return task.Type() == "vzdump" }
	case "migrate":
		nodes = l.onlineNodes() // the config arrives while the task still runs on the node that it left
	}
	tasks, err := r.p.activeTasks(ctx, nodes, 0, match)
	if err != nil {
		return err
	}
	if len(tasks) > 0 {
		r.memory.LockedSince = 0
		return wait
	}

	// The task may have ended between the two reads.
	m, err := r.p.read(ctx, vm.ref, "")
	if err != nil {
		return err
	}
	if m.config.Lock != vm.lock {
		return wait
	}
	seesTasks, err := r.p.view.may(ctx, "/nodes/"+vm.ref.Node, "Sys.Audit")
	if err != nil {
		return err
	}
	if r.memory.LockedSince == 0 {
		r.memory.LockedSince = time.Now().Unix()
	}
	if !seesTasks && time.Since(time.Unix(r.memory.LockedSince, 0)) < lockPatience {
		return wait
	}
	if tasks, err = r.p.activeTasks(ctx, nodes, 0, match); err != nil || len(tasks) > 0 {
		return cmp.Or(err, wait) // the ID may have been freed and locked anew meanwhile
	}
	return fmt.Errorf("%w: %s has the lock %q. As root on %s, run `qm unlock %d`. If a killed clone left it, "+
		"follow with `qm destroy %[5]d --destroy-unreferenced-disks`: nothing proves whose it is",
		ErrLeftoverLock, vm.ref, vm.lock, vm.ref.Node, vm.ref.ID)
}
