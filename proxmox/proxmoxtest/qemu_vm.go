package proxmoxtest

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// VM is a guest of the cluster.
type VM struct {
	// VMID is its ID in the cluster, from 100.
	VMID int
	// Node is the node that has its config.
	Node string
	// Pool is the resource pool that it belongs to, if any.
	Pool string
	// Config holds the current values as the API spells them. When a VM is added, "scsi0": "ceph:2" allocates a disk,
	// a disk that is named but missing is made with its size=, and "template": "1" makes a template. MACs, the SMBIOS
	// UUID and the boot order are filled in as on creation.
	Config map[string]string
	// Running says that it is switched on.
	Running bool
	// Container makes it an LXC guest. Its Config is not checked, "rootfs": "local-lvm:8" allocates a volume, and the key
	// "lxc" holds raw LXC settings, one "key: value" to a line.
	Container bool

	// The rest is reported, and ignored when a VM is added.

	// Pending holds the values that wait for a restart, and PendingDeletes the keys whose removal does.
	Pending        map[string]string
	PendingDeletes []string
	// Snapshots are the names of its snapshots, sorted.
	Snapshots []string
	// Boots counts starts and resets.
	Boots int
	// Keys are the keys that were sent to it, oldest first.
	Keys []string
}

type vm struct {
	id   int
	node string
	// file is replaced and never edited, and config is its current section.
	file      *qmconf.File
	config    qmconf.Props
	container bool
	cluster   *Cluster
	// script is how this boot of a container goes.
	script Guest
	// preset marks a VM that the test put there, which has an operating system even without a disk.
	preset  bool
	created time.Time

	// started is zero while the VM is stopped.
	started time.Time
	boots   int
	// qmpStatus is empty unless QEMU has stopped the CPUs: "paused" or "io-error".
	qmpStatus string
	// prelaunch says that a backup of the stopped VM runs a QEMU for it, which the API reports as running.
	prelaunch bool
	// responsive says that an operating system runs, which obeys a request to shut down.
	responsive bool
	guest      *runningGuest
	keys       []string
}

func (v *vm) running() bool { return !v.started.IsZero() }

func (v *vm) isTemplate() bool { return v.config.On("template") }

// checkUnlocked is the check of the lock key, which outlives a killed task.
func (v *vm) checkUnlocked() error {
	if v.config.On("lock") {
		return failf("%s is locked (%s)", v.kind(), v.config["lock"])
	}
	return nil
}

func (c *Cluster) schema() *qmconf.Schema { return schemaOf(c.version) }

// schema is that of the guests that the worker works on.
func (w *worker) schema() *qmconf.Schema { return w.kind.schema(w.c.version) }

func schemaOf(v Version) *qmconf.Schema {
	if v == Version84 {
		return qmconf.For(8)
	}
	return qmconf.For(9)
}

// newVM enters a VM into the cluster.
func (c *Cluster) newVM(kind guestKind, vmid int, node string, config qmconf.Props) *vm {
	v := &vm{id: vmid, node: node, container: kind == lxcGuest, cluster: c, created: time.Now()}
	v.setFile(kind.schema(c.version).NewFile(config))
	c.vms[vmid] = v
	return v
}

func (v *vm) setFile(f *qmconf.File) { v.file, v.config = f, f.Props }

// save writes an edited clone of the VM's file. The caller may go on editing it.
func (c *Cluster) save(v *vm, f *qmconf.File) error {
	if !c.quorate() {
		return failf("unable to open file '/etc/pve/%s.tmp.1024' - Permission denied", v.kind().configPath(v.node, v.id))
	}
	if err := f.Settle(v.file); err != nil {
		return failf("%v", err)
	}
	v.setFile(f.Clone())
	return nil
}

// setKey saves one changed key. An empty value removes it.
func (c *Cluster) setKey(v *vm, key, value string) error {
	return c.save(v, v.file.With(key, value))
}

// vm finds a guest of the worker's kind on its node.
func (w *worker) vm(vmid int) (*vm, error) {
	if v := w.c.vms[vmid]; v != nil && v.node == w.node.Name && v.kind() == w.kind {
		return v, nil
	}
	return nil, failf("Configuration file '%s' does not exist", w.kind.configPath(w.node.Name, vmid))
}

// vmProcess is vm with the wording of the calls that look for the QEMU process before they read the config.
func (w *worker) vmProcess(vmid int) (*vm, error) {
	v, err := w.vm(vmid)
	if err != nil {
		return nil, failf("unable to find configuration file for VM %d on node '%s'", vmid, w.node.Name)
	}
	return v, nil
}

// unlockedVM is vm for the calls that respect the lock key.
func (w *worker) unlockedVM(vmid int) (*vm, error) {
	v, err := w.vm(vmid)
	if err != nil {
		return nil, err
	}
	return v, v.checkUnlocked()
}

// withVM runs fn while it holds the VM's lock file. The VM is whichever has the ID once the lock is won.
func (w *worker) withVM(vmid int, fn func(*vm) error) error {
	return w.withLock(vmid, lockWait, func() error {
		v, err := w.vm(vmid)
		if err != nil {
			return err
		}
		return fn(v)
	})
}

func (w *worker) withLock(vmid int, wait time.Duration, fn func() error) error {
	release, err := w.lockVM(vmid, wait)
	if err != nil {
		return err
	}
	defer release()
	return fn()
}

// volumeIDs returns every volume that the VM refers to: in drives, pending changes, snapshots and cicustom.
func (v *vm) volumeIDs() []string {
	ids := slices.Collect(maps.Values(v.file.Option("cicustom")))
	for _, ref := range v.file.References() {
		ids = append(ids, ref.File())
	}
	return append(ids, qmconf.Split(v.config["hookscript"])...)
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
	return c.exportVMs()
}

func (c *Cluster) exportVMs() []VM {
	var list []VM
	for _, vmid := range slices.Sorted(maps.Keys(c.vms)) {
		list = append(list, c.exportVM(c.vms[vmid]))
	}
	return list
}

func (c *Cluster) exportVM(v *vm) VM {
	return VM{
		VMID: v.id, Node: v.node, Pool: c.vmPools[v.id], Config: maps.Clone(v.config), Running: v.running(),
		Container: v.container,
		Pending:   maps.Clone(v.file.Pending), PendingDeletes: slices.Sorted(maps.Keys(v.file.Deletes)),
		Snapshots: slices.Sorted(maps.Keys(v.file.Snapshots)), Boots: v.boots, Keys: slices.Clone(v.keys),
	}
}

// SetVMConfig changes one current value, as root could by editing the file on the node: nothing is checked, allocated
// or hot-plugged. An empty value removes the key.
func (c *Cluster) SetVMConfig(vmid int, key, value string) error {
	c.enter()
	defer c.leave()
	v := c.vms[vmid]
	if v == nil {
		return fmt.Errorf("proxmoxtest: VM %d does not exist", vmid)
	}
	v.setFile(v.file.With(key, value))
	return nil
}

// UnlockVM does what "qm unlock" or "pct unlock" does: it removes the lock that a killed task left.
func (c *Cluster) UnlockVM(vmid int) error { return c.SetVMConfig(vmid, "lock", "") }
