package proxmoxtest

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// startLater starts a VM in a task that no request asked for, or has HA do it.
func (w *worker) startLater(v *vm, user string) {
	if w.c.haManaged(v.id) {
		w.c.haResource(v.id).setState(haStarted)
		w.c.haRequested(v.id)
		return
	}
	start := v.kind().task(func(w *worker) error { return w.startVM(v.id, false) })
	w.c.startTask(w.node, user, v.kind().taskType("start"), strconv.Itoa(v.id), start)
}

func (w *worker) startVM(vmid int, skipLock bool) error {
	return w.withVM(vmid, func(v *vm) error {
		if v.container {
			return w.startContainer(v, skipLock)
		}
		hibernated := v.config["lock"] == "suspended"
		switch err := v.checkUnlocked(); {
		case v.isTemplate():
			return failf("you can't start a vm if it's a template")
		case v.config["lock"] == "backup" && v.prelaunch:
			w.c.powerOn(v)
			return nil
		case v.config["lock"] == "backup" && v.running():
			v.qmpStatus = ""
			return nil
		case err != nil && !skipLock && !hibernated:
			return err
		case v.running():
			return failf("VM %d already running", vmid)
		}
		if err := w.work(1); err != nil {
			return err
		}
		if !hibernated {
			_ = w.applyPending(v, v.file.Clone()) // what fails is logged and stays pending
		}
		if err := w.generateCloudInit(v); err != nil {
			return err
		}
		if err := w.checkLaunch(v); err != nil {
			return err
		}
		if w.c.powerOn(v); hibernated {
			return w.dropSavedState(v)
		}
		return nil
	})
}

// checkLaunch fails as QEMU does when the node lacks something that the config names.
func (w *worker) checkLaunch(v *vm) error {
	f := v.file
	for key, drive := range f.Drives(f.Props) {
		if _, _, isVolume := qmconf.SplitVolume(drive.File()); isVolume {
			if err := w.openDrive(drive); err != nil {
				return err
			}
		}
		if qmconf.Family(key) == "scsi" && drive.On("iothread") && f.Props["scsihw"] != "virtio-scsi-single" {
			w.warnf("iothread is only valid with virtio disk or virtio-scsi-single controller, ignoring")
		}
	}
	if f.Props["bios"] == "ovmf" && !f.Has("efidisk0") {
		w.warnf("no efidisk configured! Using temporary efivars disk.")
	}
	if err := w.checkHardware(f); err != nil {
		return err
	}
	if f.CPUs() > w.node.CPUs {
		return failf("MAX %d vcpus allowed per VM on this node", w.node.CPUs)
	}
	if missing := w.c.missingMappings(v, v.node); len(missing) > 0 {
		kind := map[string]string{"hostpci": "PCI", "usb": "USB"}[qmconf.Family(missing[0])]
		return failf("%s device mapping not found for '%s'", kind, f.Option(missing[0])["mapping"])
	}
	if int64(f.MemoryMiB())*mib > w.node.MemoryBytes {
		return w.qemuExited("kvm: cannot set up guest memory 'pc.ram': Cannot allocate memory")
	}
	return w.checkNICs(f)
}

// openDrive knows that RBD needs no activation, so that it is QEMU which fails.
func (w *worker) openDrive(drive qmconf.Drive) error {
	_, err := w.activate(drive.File())
	if err == nil {
		return nil
	}
	v, unknown := w.c.describeVolume(w.node.Name, drive.File())
	switch {
	case unknown != nil || v.storage.Type != StorageRBD:
		return err
	case v.storage.offline[w.node.Name]:
		return w.qemuExited("kvm: -drive file=" + v.path() + ": error connecting: Connection timed out")
	}
	return w.qemuExited("kvm: -drive file=" + v.path() + ": error reading header from " + v.key().name + ": No such file or directory")
}

func (w *worker) checkNICs(f *qmconf.File) error {
	return addEach(f.Keys(), func(key string) error {
		if qmconf.Family(key) != "net" {
			return nil
		}
		nic := f.Option(key)
		err := w.checkBridgeExists(nic["bridge"])
		// Version 9 reads the bridge's MTU for a VirtIO NIC beforehand. Otherwise only the log names the cause.
		if err != nil && (w.c.version == Version84 || nic["model"] != "virtio") {
			return w.qemuExited(err.Error())
		}
		return err
	})
}

func (w *worker) qemuExited(cause string) error {
	w.logf("%s", cause)
	return failf("start failed: QEMU exited with code 1")
}

func (w *worker) checkBridgeExists(bridge string) error {
	if bridge == "" || w.c.hasBridge(w.node.Name, bridge) {
		return nil
	}
	return failf("bridge '%s' does not exist", bridge)
}

// missingMappings returns the keys of the VM's mapped devices that a node does not have.
func (c *Cluster) missingMappings(v *vm, node string) []string {
	return slices.DeleteFunc(v.config.Keys(), func(key string) bool {
		kind := map[string]string{"hostpci": "pci", "usb": "usb"}[qmconf.Family(key)]
		if kind == "" {
			return true
		}
		name := v.file.Option(key)["mapping"]
		_, onNode := c.mappedOn(kind, name, node)
		return name == "" || onNode
	})
}

// powerOn starts the QEMU process.
func (c *Cluster) powerOn(v *vm) {
	v.started, v.prelaunch = time.Now(), false
	if v.container {
		c.bootContainer(v)
		return
	}
	c.resetVM(v)
}

// resetVM boots the guest anew within the same process, so nothing pending is applied.
func (c *Cluster) resetVM(v *vm) {
	v.boots++
	v.qmpStatus, v.responsive = "", c.hasSystem(v)
	c.bootGuest(v)
}

// hasSystem says whether there is something to boot: a disk that is not blank, or an ISO in the boot order.
func (c *Cluster) hasSystem(v *vm) bool {
	diskless := true
	for key, drive := range v.file.Drives(v.config) {
		volume, err := c.volume(v.node, drive.File())
		if drive.IsCloudInit() || key == "efidisk0" || key == "tpmstate0" || err != nil {
			continue
		}
		order := v.file.BootOrder()
		if !volume.blank && (slices.Contains(order, key) || len(order) == 0 && !drive.IsCDROM()) {
			return true
		}
		diskless = diskless && drive.IsCDROM()
	}
	return diskless && v.preset
}

// powerOff ends the QEMU process, whoever asked for that.
func (c *Cluster) powerOff(v *vm) {
	v.prelaunch = false
	if !v.running() {
		return
	}
	if v.started, v.qmpStatus = (time.Time{}), ""; !v.container {
		c.haltGuest(v)
	}
	c.haRequested(v.id)
}

// powerOffNode stops the VMs of a node that went down.
func (c *Cluster) powerOffNode(node string) {
	for _, v := range c.vms {
		if v.node == node {
			c.powerOff(v)
		}
	}
}

// saveState makes the volume that holds a VM's memory. Without a storage it goes beside the VM's first disk.
func (w *worker) saveState(v *vm, storageName, label string) (*volume, error) {
	storageName = cmp.Or(storageName, v.config["vmstatestorage"])
	for _, drive := range v.file.Drives(v.config) {
		if name, _, ok := qmconf.SplitVolume(drive.File()); ok && !drive.IsCDROM() {
			storageName = cmp.Or(storageName, name)
		}
	}
	s, err := w.c.storageOn(v.node, cmp.Or(storageName, "local"))
	if err != nil {
		return nil, err
	}
	name := "vm-" + strconv.Itoa(v.id) + "-state-" + label
	if s.fileBased() {
		name += ".raw"
	}
	return w.allocate(v.node, s, v.id, "raw", name, int64(2*v.file.MemoryMiB()+500)*mib)
}

func (w *worker) dropSavedState(v *vm) error {
	w.logf("Resumed VM, removing state")
	w.freeOrLog(w.ownedVolume(v.id, v.config["vmstate"]))
	return cmp.Or(w.c.setKey(v, "vmstate", ""), w.c.setKey(v, "lock", ""))
}
