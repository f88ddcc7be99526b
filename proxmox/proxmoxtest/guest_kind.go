package proxmoxtest

import (
	"fmt"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// guestKind tells VMs from containers. A worker has one, so the code that finds, locks and snapshots a guest serves both.
type guestKind int

const (
	qemuGuest guestKind = iota
	lxcGuest
)

func kindFor(container bool) guestKind {
	if container {
		return lxcGuest
	}
	return qemuGuest
}

func (v *vm) kind() guestKind { return kindFor(v.container) }

// kindOf takes a guest that does not exist for a VM.
func (c *Cluster) kindOf(vmid int) guestKind {
	v := c.vms[vmid]
	return kindFor(v != nil && v.container)
}

func (k guestKind) either(ofVM, ofContainer string) string {
	if k == lxcGuest {
		return ofContainer
	}
	return ofVM
}

// String is the word that messages use.
func (k guestKind) String() string { return k.either("VM", "CT") }

func (k guestKind) apiName() string { return k.either("qemu", "lxc") }

// api is the path of one guest.
func (k guestKind) api() string { return "/nodes/{node}/" + k.apiName() + "/{vmid}" }

// content is what a storage must hold to take the guest's disks.
func (k guestKind) content() string { return k.either("images", "rootdir") }

func (k guestKind) taskType(action string) string {
	if k == qemuGuest && action == "migrate" {
		return "qmigrate"
	}
	return k.either("qm", "vz") + action
}

func (k guestKind) configPath(node string, vmid int) string {
	return fmt.Sprintf("nodes/%s/%s/%d.conf", node, k.either("qemu-server", "lxc"), vmid)
}

func (k guestKind) lockFile(vmid int) string {
	if k == lxcGuest {
		return fmt.Sprintf("/run/lock/lxc/pve-config-%d.lock", vmid)
	}
	return fmt.Sprintf("/var/lock/qemu-server/lock-%d.conf", vmid)
}

func (k guestKind) schema(v Version) *qmconf.Schema {
	switch {
	case k == qemuGuest:
		return schemaOf(v)
	case v == Version84:
		return qmconf.ForContainers(8)
	}
	return qmconf.ForContainers(9)
}

// task makes run work on guests of this kind.
func (k guestKind) task(run func(*worker) error) func(*worker) error {
	return func(w *worker) error {
		w.kind = k
		return run(w)
	}
}

// routes makes the handlers, and the tasks that they start, work on guests of this kind.
func (k guestKind) routes(routes []route) []route {
	for i, rt := range routes {
		routes[i].handle = func(c *Cluster, r *request) (any, error) {
			r.kind = k
			return rt.handle(c, r)
		}
	}
	return routes
}

// guestName is the request's guest as messages name it, such as "CT 100".
func (r *request) guestName() string { return fmt.Sprint(r.kind, " ", r.vmid()) }
