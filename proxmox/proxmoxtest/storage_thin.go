package proxmoxtest

import (
	"fmt"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// Damage is what a copy that reported success has done to a disk. Every copy of that disk has it too.
type Damage string

// The kinds of damage. The zero value means none.
const (
	DamagedFiles Damage = "files"           // the guest boots, and some of its data is wrong
	DamagedTable Damage = "partition table" // that too, so the guest stops at an initramfs prompt
)

// zeroSkipping is which runs of zeros a way of copying leaves out.
type zeroSkipping int

const (
	skipsNothing  zeroSkipping = iota
	skipsClusters              // of 64 KiB, which spares a partition table
	skipsBlocks                // of 4 KiB
)

// noSpaceTimeout is how long the kernel holds a write to a full thin pool before it fails it.
const noSpaceTimeout = time.Minute

// SetStorageZeroing turns the zeroing of an LVM-thin storage on or off, as lvchange -Z does. It repairs no disk.
func (c *Cluster) SetStorageZeroing(storageName string, on bool) error {
	return c.changeStorage(storageName, func(s *storage) error {
		if s.Type != StorageLVMThin {
			return fmt.Errorf("storage %s is not of type lvmthin", s.Name)
		}
		s.NoZeroing = !on
		return nil
	})
}

// receive gives a new volume the data of another.
func (v *volume) receive(source *volume, skips zeroSkipping) {
	v.blank, v.damage = source.blank, source.damage
	s := v.storage
	if s.Type != StorageLVMThin || v.blank || strings.Contains(v.name, "-cloudinit") {
		return
	}
	v.used = max(v.used, min(source.used, v.size))
	if skips == skipsNothing {
		v.used = v.size
	}
	switch {
	case !s.NoZeroing || skips == skipsNothing:
	case skips == skipsBlocks && s.cluster.random.IntN(2) == 0: // it goes by what the table's chunk held before
		v.damage = DamagedTable
	default:
		v.damageFiles()
	}
}

func (v *volume) damageFiles() {
	if v.damage == "" {
		v.damage = DamagedFiles
	}
}

// copyTool is what makes a copy.
type copyTool int

const (
	byConvert      copyTool = iota // qemu-img, which takes no notice of a pool that fills up
	byDD                           // the same, but it writes every byte
	bySparseMirror                 // a running QEMU, which knows of holes in the source
	byFullMirror                   // a running QEMU, which writes every byte
)

// toolFor says how a clone or a move copies a drive.
func (c *Cluster) toolFor(key string, source *volume) copyTool {
	owner := c.vms[source.vmid]
	switch mirrored := owner != nil && owner.running() && qmconf.IsSlot(key); {
	case mirrored && source.storage.Type == StorageLVM:
		return byFullMirror
	case mirrored:
		return bySparseMirror
	case key == "efidisk0":
		return byDD
	}
	return byConvert
}

// fillCopy gives a new volume its data. Only a mirror fails if that fills a thin pool.
func (w *worker) fillCopy(v, source *volume, tool copyTool) error {
	v.receive(source, map[copyTool]zeroSkipping{byConvert: skipsBlocks, bySparseMirror: skipsClusters}[tool])
	switch {
	case v.storage.Type != StorageLVMThin || v.blank:
	case tool >= bySparseMirror && v.storage.full(v.node):
		return failf("block job (mirror) error: No space left on device (io-status: ok)")
	case tool < bySparseMirror && w.task != nil:
		w.task.copies = append(w.task.copies, v)
	}
	return nil
}

// checkCopies cuts short the task's copies whose pool is full. The task stalls, and still succeeds.
func (w *worker) checkCopies() error {
	if w.task == nil {
		return nil
	}
	copies := w.task.copies
	w.task.copies = nil
	for _, v := range copies {
		if !v.storage.full(v.node) {
			continue
		}
		v.damageFiles()
		if err := w.sleep(noSpaceTimeout); err != nil {
			return err
		}
	}
	return nil
}

// bootDamage is that of the first disk in the boot order.
func (c *Cluster) bootDamage(v *vm) Damage {
	for _, key := range v.file.BootOrder() {
		drive, ok := v.file.Drive(key)
		if !ok || drive.IsCDROM() {
			continue
		}
		if disk, err := c.volume(v.node, drive.File()); err == nil {
			return disk.damage
		}
	}
	return ""
}
