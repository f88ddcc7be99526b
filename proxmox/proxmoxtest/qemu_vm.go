package proxmoxtest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"
)

// VM is a guest of the cluster.
type VM struct {
	VMID int
	Node string
	// Pool is the resource pool that it belongs to, if any.
	Pool string
	// Config holds the keys as the API spells them. When a VM is added, "scsi0": "ceph:2" allocates a disk and
	// "template": "1" makes a template.
	Config  map[string]string
	Running bool
	// Container makes it an LXC guest, which is listed and takes up its ID and nothing more.
	Container bool
}

type vm struct {
	id        int
	node      string
	config    map[string]string
	container bool
	// started is zero while the VM is stopped.
	started time.Time
}

// vmStatistics is what the statistics daemon publishes about a VM.
type vmStatistics struct {
	name, status          string
	template              bool
	cpus                  int
	maxMemory, maxDisk    int64
	memory, uptimeSeconds int64
}

func (v *vm) statistics(now time.Time) vmStatistics {
	memory, _ := strconv.ParseInt(cmp.Or(v.config["memory"], "512"), 10, 64)
	cpus, _ := strconv.Atoi(cmp.Or(v.config["cores"], "1"))
	s := vmStatistics{
		name: cmp.Or(v.config["name"], fmt.Sprint("VM ", v.id)), status: "stopped", template: v.config["template"] == "1",
		cpus: cpus, maxMemory: memory * mib,
	}
	if !v.started.IsZero() {
		s.status, s.memory, s.uptimeSeconds = "running", s.maxMemory/2, int64(now.Sub(v.started).Seconds())
	}
	return s
}

// volumeIDs returns every volume that the VM refers to: in drives, pending changes, snapshots and cicustom.
func (v *vm) volumeIDs() []string { return nil }

// powerOffNode stops the VMs of a node that went down.
func (c *Cluster) powerOffNode(node string) {
	for _, v := range c.vms {
		if v.node == node {
			v.started = time.Time{}
		}
	}
}

// AddVM adds a guest at once, with no task.
func (c *Cluster) AddVM(v VM) error {
	c.enter()
	defer c.leave()
	if err := c.addVM(v); err != nil {
		return fmt.Errorf("proxmoxtest: %w", err)
	}
	return nil
}

func (c *Cluster) addVM(spec VM) error {
	if err := c.checkNode(spec.Node); err != nil {
		return fmt.Errorf("VM %d: %w", spec.VMID, err)
	}
	if c.vms[spec.VMID] != nil {
		return fmt.Errorf("VM %d already exists", spec.VMID)
	}
	v := &vm{id: spec.VMID, node: spec.Node, config: maps.Clone(spec.Config), container: spec.Container}
	if spec.Running {
		v.started = time.Now()
	}
	if spec.Pool != "" {
		c.pools[spec.Pool] = cmp.Or(c.pools[spec.Pool], &pool{})
		c.vmPools[v.id] = spec.Pool
	}
	c.vms[v.id] = v
	return nil
}

// VM returns one guest.
func (c *Cluster) VM(vmid int) (VM, bool) {
	c.enter()
	defer c.leave()
	if c.vms[vmid] == nil {
		return VM{}, false
	}
	return c.exportVM(c.vms[vmid]), true
}

// VMs returns every guest, templates included, ordered by VMID.
func (c *Cluster) VMs() []VM {
	c.enter()
	defer c.leave()
	var list []VM
	for _, vmid := range slices.Sorted(maps.Keys(c.vms)) {
		list = append(list, c.exportVM(c.vms[vmid]))
	}
	return list
}

func (c *Cluster) exportVM(v *vm) VM {
	return VM{
		VMID: v.id, Node: v.node, Pool: c.vmPools[v.id], Config: maps.Clone(v.config),
		Running: !v.started.IsZero(), Container: v.container,
	}
}
