package proxmoxtest

import (
	"maps"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// Change is the state of the cluster just after its VMs or volumes changed. What one caller did without waiting in
// between is one change.
type Change struct {
	// User asked for the change. It is "root@pam" for HA, and empty for the cluster's own methods and its first state.
	User string
	// Task is the UPID of the task that made it, if any.
	Task string
	// VMs are all the guests, as [Cluster.VMs] gives them.
	VMs []VM
	// Volumes are all the volumes, as [Cluster.Volumes] gives them but without Data.
	Volumes []Volume
}

// observer finds changes by comparing, so that no code that makes one can forget to say so.
type observer struct {
	report func(Change)
	// actor holds the cluster's lock, and mayChange says that it did not take it only to read.
	actor     *worker
	mayChange bool
	vms       map[*vm]vmState
	volumes   map[*volume]volumeState
}

type vmState struct {
	file       *qmconf.File
	node, pool string
	running    bool
	boots      int
}

type volumeState struct {
	name     string
	size     int64
	contents int
}

func (c *Cluster) reportChange() {
	o := &c.observer
	if o.report == nil {
		return
	}
	vms, volumes := make(map[*vm]vmState, len(o.vms)), make(map[*volume]volumeState, len(o.volumes))
	for _, v := range c.vms {
		vms[v] = vmState{v.file, v.node, c.vmPools[v.id], v.running(), v.boots}
	}
	all := c.allVolumes()
	for _, v := range all {
		volumes[v] = volumeState{v.name, v.size, v.contents}
	}
	if maps.Equal(vms, o.vms) && maps.Equal(volumes, o.volumes) {
		return
	}
	o.vms, o.volumes = vms, volumes
	change := Change{VMs: c.exportVMs(), Volumes: exportVolumes(all, (*volume).exportWithoutData)}
	if o.actor != nil {
		change.User = o.actor.user
		if o.actor.task != nil {
			change.Task = o.actor.task.UPID
		}
	}
	o.report(change)
}
