package proxmox

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// PowerState says whether a VM runs. Running does not mean that the guest is up.
type PowerState string

// The power states. A VM that was suspended to disk is stopped, with the lock "suspended".
const (
	VMStopped PowerState = "stopped"
	VMRunning PowerState = "running"
	VMPaused  PowerState = "paused"  // its process exists but executes nothing; [VMStatus.QEMUState] says why
	VMUnknown PowerState = "unknown" // only in a [GuestResource]
)

// VMStatus is a VM's state as its node sees it now.
type VMStatus struct {
	Ref       VMRef      // the VM that was asked about
	Name      string     // "VM 100" for a VM without one
	State     PowerState // whether it runs
	QEMUState string     // QEMU's own word, such as "paused", "prelaunch" or "io-error"
	Lock      string     // why it is locked, such as "clone"; empty if it is not
	Template  bool       // it can be cloned, and not started
	Tags      []string   // as in its config
	Agent     bool       // the guest agent is configured, which does not mean that it answers
	HAManaged bool       // the VM is an HA resource
	HAState   string     // where the HA manager has got to, such as "started", "request_stop", "migrate" or "error"

	Uptime          time.Duration // since QEMU was started, in whole seconds
	CPUs            int           // vCPUs, over all sockets
	CPULoad         float64       // from 0 to 1, over all CPUs
	MemoryBytes     int64         // in all
	UsedMemoryBytes int64         // the part in use
}

type vmStatusRow struct {
	Name, Status, QMPStatus, Lock, Tags flexString
	VMID, Uptime, CPUs, Mem, MaxMem     flexInt
	Template, Agent                     flexBool
	CPU                                 flexFloat
	HA                                  struct {
		Managed flexBool
		State   flexString
	}
}

func (r vmStatusRow) incomplete() bool { return r.Status == "" }

func (r vmStatusRow) status(ref VMRef) VMStatus {
	state := PowerState(r.Status)
	// Without an answer from QEMU, Proxmox repeats the status or leaves qmpstatus out.
	if state == VMRunning && r.QMPStatus != "" && r.QMPStatus != "running" {
		state = VMPaused
	}
	return VMStatus{
		Ref: ref, Name: string(r.Name), State: state, QEMUState: string(r.QMPStatus), Lock: string(r.Lock),
		Template: bool(r.Template), Tags: splitList(r.Tags), Agent: bool(r.Agent),
		HAManaged: bool(r.HA.Managed), HAState: string(r.HA.State), Uptime: r.Uptime.Seconds(),
		CPUs: int(r.CPUs), CPULoad: float64(r.CPU), UsedMemoryBytes: int64(r.Mem), MemoryBytes: int64(r.MaxMem),
	}
}

// Status asks the VM's node for its state. Unlike [ClusterService.Resources], it is never stale.
func (s *VMService) Status(ctx context.Context, ref VMRef) (VMStatus, error) {
	row, err := get[vmStatusRow](ctx, s.c, s.kind.path(ref, "status", "current"), nil)
	if err != nil {
		return VMStatus{}, err
	}
	return row.status(ref), nil
}

// List asks a node for its VMs and templates, in the order of their IDs. A paused VM is listed as running, and the
// fields for the agent and HA are not set.
func (s *VMService) List(ctx context.Context, node string) ([]VMStatus, error) {
	rows, err := get[[]vmStatusRow](ctx, s.c, nodePath(node, s.kind.directory()), nil)
	slices.SortFunc(rows, func(a, b vmStatusRow) int { return cmp.Compare(a.VMID, b.VMID) })
	return convert(rows, func(r vmStatusRow) VMStatus { return r.status(VMRef{Node: node, ID: int(r.VMID)}) }), err
}
