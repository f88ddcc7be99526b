package proxmoxtest

import (
	"cmp"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// liveImport is a new disk that is yet to be filled.
type liveImport struct{ disk, source *volume }

// importsLive is false for the EFI disk, which is always imported in the ordinary way.
func importsLive(key string, drive qmconf.Drive) bool {
	return drive.Has("import-from") && key != "efidisk0"
}

// prepareLiveImport makes an empty disk of the source's size, and updates the drive.
func (w *worker) prepareLiveImport(vmid int, key string, drive qmconf.Drive) (liveImport, error) {
	plan, _, err := w.c.planDisk(w.node.Name, vmid, key, drive)
	if err != nil {
		return liveImport{}, err
	}
	described, err := w.c.describeVolume(w.node.Name, drive.Props["import-from"])
	if err != nil {
		return liveImport{}, err
	}
	source := described.stored()
	if source == nil || described.storage.checkOnline(w.node.Name) != nil {
		return liveImport{}, failf("failed to stat '%s'", described.path())
	}
	plan.size = cmp.Or(source.virtualSize, source.size)
	disk, err := w.allocate(w.node.Name, plan.storage, vmid, plan.format, "", plan.size)
	if err != nil {
		return liveImport{}, err
	}
	disk.damage = DamagedTable // until it is filled
	plan.record(key, drive, disk)
	w.logf("%s: successfully created disk '%s'", key, drive)
	return liveImport{disk, source}, nil
}

// runLiveImport starts the VM, fills its disks, and leaves it running. After a failure the VM is stopped, and keeps its
// disks and the lock "import".
func (w *worker) runLiveImport(v *vm, imports []liveImport) error {
	if err := w.streamDisks(v, imports); err != nil {
		w.logf("An error occurred during live-restore: %v", err)
		w.c.powerOff(v)
		return failf("live-restore failed")
	}
	w.logf("restore-drive jobs finished successfully, removing all tracking block devices")
	return w.c.setKey(v, "lock", "")
}

func (w *worker) streamDisks(v *vm, imports []liveImport) error {
	if err := w.checkLaunch(v); err != nil {
		return err
	}
	w.c.powerOn(v)
	if err := w.work(1); err != nil {
		return err
	}
	if !v.running() {
		return failf("VM %d not running", v.id)
	}
	for _, i := range imports {
		skips := skipsClusters
		if i.source.format == "raw" {
			skips = skipsNothing
		}
		if i.disk.receive(i.source, skips); i.disk.storage.Type == StorageLVMThin && i.disk.storage.full(i.disk.node) {
			i.disk.damageFiles()
			return failf("block job (stream) error: No space left on device (io-status: ok)")
		}
	}
	return nil
}
