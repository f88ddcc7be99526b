package provision

import (
	"cmp"
	"context"
	"slices"

	"github.com/pvekit/pvekit/disks"
)

const efiSlot, tpmSlot disks.Slot = "efidisk0", "tpmstate0"

func (g *desired) prepareDisks(s *observed) ([]step, error) {
	if g.isContainer() {
		return g.mountSteps(s)
	}
	wants, err := g.keepData(s, g.wants(s))
	if err != nil {
		return nil, err
	}
	plan, err := disks.NewPlan(s.Ref.ID, s.config.Disks, wants)
	if err != nil {
		return nil, err
	}
	var steps []step
	for _, d := range plan {
		change := Change{Field: string(d.Slot), Description: d.String(), Impact: s.impact(d.NeedsStop), DestroysData: d.DestroysData}
		if s.config.Template && s.Mark.Built { // linked clones depend on its volumes as they are
			change.Impact = NeedsReplacement
		}
		next := step{phase: PhaseDisks, changes: []Change{change}, disk: d, do: func(ctx context.Context, e env) (result, error) {
			if d.Kind == disks.StepImport && d.Import == s.image {
				found, res, err := g.Source.(Image).fetch(ctx, e, s)
				if found == "" || err != nil {
					return res, err
				}
				d.Import = found
			}
			return started(e.client.VMs.StartDiskStep(ctx, s.Ref, s.config, d))
		}}
		if d.Kind == disks.StepImport || d.Kind == disks.StepMoveStorage {
			next.storageLockKey = s.cluster.storageKey(s.Ref.Node, d.Storage)
		}
		steps = append(steps, next)
	}
	return steps, nil
}

// wants completes the spec's disks with what its source and firmware imply, and with the storages that placement chose.
func (g *desired) wants(s *observed) []disks.Want {
	wants := slices.Clone(g.Disks)
	at := func(slot disks.Slot) *disks.Want {
		i := slices.IndexFunc(wants, func(w disks.Want) bool { return w.Slot == slot && w.Remove == "" })
		if i < 0 {
			i, wants = len(wants), append(wants, disks.Want{Slot: slot})
		}
		return &wants[i]
	}
	absent := func(slot disks.Slot) bool {
		_, ok := s.config.Disks.Get(slot)
		return !ok
	}

	if _, cloned := g.Source.(Template); !cloned && !s.Mark.Built {
		first := g.firstDiskSlot()
		for i, w := range wants {
			if w.Slot == disks.Boot || w.From == disks.Boot {
				wants[i].Slot, wants[i].From = first, ""
			}
		}
		if _, imported := g.Source.(Image); imported {
			at(first).Import = s.image
		}
	}
	if (g.Firmware.UEFI || g.Firmware.SecureBoot) && absent(efiSlot) {
		o := &at(efiSlot).Options
		o.EFIType, o.PreEnrolledKeys = cmp.Or(o.EFIType, disks.EFIType4M), cmp.Or(o.PreEnrolledKeys, &g.Firmware.SecureBoot)
	}
	if g.Firmware.TPM && absent(tpmSlot) {
		o := &at(tpmSlot).Options
		o.TPMVersion = cmp.Or(o.TPMVersion, disks.TPMVersion20)
	}
	for i, w := range wants {
		if w.Remove == "" {
			wants[i].Storage = cmp.Or(w.Storage, s.Mark.DiskStorage[w.Slot])
		}
	}
	// A VM that was created empty has no boot disk to put the others beside until its boot order is written.
	if _, cloned := g.Source.(Template); !cloned && !s.Mark.Built && s.Mark.State != "" {
		beside := g.firstDiskStorage(s, wants)
		for i, w := range wants {
			if w.Remove == "" && w.From == "" && w.Volume == "" && absent(w.Slot) {
				wants[i].Storage = cmp.Or(w.Storage, beside)
			}
		}
	}
	return wants
}

func (g *desired) firstDiskStorage(s *observed, wants []disks.Want) string {
	first := g.firstDiskSlot()
	if i := slices.IndexFunc(wants, func(w disks.Want) bool { return w.Slot == first && w.Storage != "" }); i >= 0 {
		return wants[i].Storage
	}
	return s.storageAt(first)
}

// firstDiskSlot is where a VM that is created empty gets its boot disk.
func (g *desired) firstDiskSlot() disks.Slot {
	for _, w := range g.Disks {
		if w.From == disks.Boot {
			return w.Slot
		}
	}
	for _, slot := range []disks.Slot{"scsi0", "virtio0", "sata0", "ide0"} {
		if !g.wantsSlot(disks.Boot) && slices.ContainsFunc(g.Disks, func(w disks.Want) bool { return w.Slot == slot && !w.Add }) {
			return slot
		}
	}
	return "scsi0"
}
