package provision

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
)

// copyKind is a way in which Proxmox copies a disk.
type copyKind string

const (
	byClone     copyKind = "full clone"
	byMigration copyKind = "offline migration"
	byImport    copyKind = "import"
	byMove      copyKind = "move"
)

// diskCopy is a copy of one disk that lands on an LVM-thin storage.
type diskCopy struct {
	kind          copyKind
	slot          disks.Slot
	node, storage string
	size          disks.Size     // of the source; unknown for an import
	source        disks.VolumeID // of an import
	limit         disks.Size     // that an import must not exceed, if any
	online        bool           // QEMU makes it, and fails if the pool fills up
	exact         bool           // it writes every zero
}

func (c diskCopy) String() string { return fmt.Sprintf("the %s of %s", c.kind, c.slot) }

func onThinPools(l *listing, copies []diskCopy) []diskCopy {
	return slices.DeleteFunc(copies, func(c diskCopy) bool { return !l.isThin(c.node, c.storage) })
}

// dataVolumes leaves out the cloud-init drive, which is generated and not copied.
func dataVolumes(vm *vmRecord) []placement.Volume {
	return slices.DeleteFunc(sourceOf(vm).Volumes, func(v placement.Volume) bool { return v.Copied && v.Name != string(tpmSlot) })
}

// cloneCopies has the TPM state of a linked clone too. An EFI disk is copied with dd.
func (d decision) cloneCopies(l *listing) []diskCopy {
	if d.Clone == nil {
		return nil
	}
	var copies []diskCopy
	for _, v := range dataVolumes(d.template) {
		if slot := disks.Slot(v.Name); d.Clone.Full || v.Copied {
			copies = append(copies, diskCopy{
				kind: byClone, slot: slot, node: d.Clone.Node, storage: cmp.Or(d.Clone.Storage, v.Storage),
				size: disks.Size(v.SizeBytes), exact: slot == efiSlot,
			})
		}
	}
	return onThinPools(l, copies)
}

// migrationCopies takes the storage that a clone will have put all volumes on, if any.
func (s *observed) migrationCopies(clonedTo string) []diskCopy {
	if s.Mark.Built || s.finalNode() == s.Ref.Node {
		return nil
	}
	var copies []diskCopy
	for _, v := range dataVolumes(s.vmRecord) {
		if from := cmp.Or(clonedTo, v.Storage); s.cluster.isLocal(from) {
			copies = append(copies, diskCopy{
				kind: byMigration, slot: disks.Slot(v.Name), node: s.finalNode(), storage: cmp.Or(s.Mark.Storage, from),
				size: disks.Size(v.SizeBytes),
			})
		}
	}
	return onThinPools(s.cluster, copies)
}

// stepCopies returns the copy that a disk step makes, if any. stopped says that the VM will be by then.
func (s *observed) stepCopies(step disks.Step, stopped bool) []diskCopy {
	c := diskCopy{slot: step.Slot, node: s.Ref.Node, storage: step.Storage}
	if !s.Mark.Built {
		c.node = s.finalNode()
	}
	switch step.Kind {
	case disks.StepImport:
		c.kind, c.source, c.limit = byImport, step.Import, step.Size
	case disks.StepMoveStorage:
		drive, _ := s.config.Disks.Find(step.Volume)
		if drive.Kind() == disks.KindCloudInit {
			return nil
		}
		from, _ := s.cluster.storage(c.node, step.Volume.Storage())
		c.kind, c.online = byMove, !stopped
		c.size, _ = drive.Size()
		c.exact = (c.online && from.Type == "lvm") || (stopped && step.Slot == efiSlot)
	default:
		return nil
	}
	return onThinPools(s.cluster, []diskCopy{c})
}

// thinCopies lists all that the steps will copy onto LVM-thin.
func (o *outcome) thinCopies() []diskCopy {
	if o.partial || o.node == "" {
		return nil
	}
	var copies []diskCopy
	var clonedTo string
	if o.create != nil && o.create.at.Clone != nil {
		copies, clonedTo = o.create.at.cloneCopies(o.s.cluster), o.create.at.Clone.Storage
	}
	copies = append(copies, o.s.migrationCopies(clonedTo)...)
	stopped := !o.s.running() || planOf(o.steps).Impact() == NeedsRestart
	for _, step := range o.diskSteps() {
		copies = append(copies, o.s.stepCopies(step, stopped)...)
	}
	return copies
}
