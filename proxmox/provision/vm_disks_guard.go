package provision

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// changeDisks is the disk steps, with those that delete a volume sent through the gate.
func (g *desired) changeDisks(s *observed) ([]step, error) {
	steps, err := g.prepareDisks(s)
	for i, next := range steps {
		deletes := next.disk.Kind == disks.StepDestroy || next.disk.Kind == disks.StepMoveStorage
		if deletes && next.disk.Volume != "" && s.othersMayUseDisks() {
			steps[i].harm = &harm{kind: claim.Alters, guest: s.Guest, deletes: []disks.VolumeID{next.disk.Volume}}
		}
	}
	return steps, err
}

// othersMayUseDisks is false only for a guest that the provisioner has made, and that has not been in use.
func (s *observed) othersMayUseDisks() bool { return s.Mark.Built || s.used || s.Mark.Adopted() }

// trackedSlots are those whose volumes the mark notes: the spec's, and the firmware's.
func (g *desired) trackedSlots(s *observed) []disks.Slot {
	slots := []disks.Slot{efiSlot, tpmSlot}
	for _, w := range g.Disks {
		if drive, ok := s.config.Disks.Get(w.Slot); ok && w.Remove == "" {
			slots = append(slots, drive.Slot())
		}
	}
	return slots
}

func (g *desired) removes(volume disks.VolumeID) bool {
	return slices.ContainsFunc(g.Disks, func(w disks.Want) bool { return w.Remove != "" && w.Volume == volume })
}

// noteVolumes brings the mark's record of the disks up to date. It keeps the entry of a slot that has become empty.
func (g *desired) noteVolumes(s *observed, m *stored.Mark) {
	volumes := map[disks.Slot]disks.VolumeID{}
	for _, slot := range g.trackedSlots(s) {
		if drive, ok := s.config.Disks.Get(slot); ok && drive.IsDisk() {
			if volume, ok := drive.Volume(); ok {
				volumes[slot] = volume
			}
		}
	}
	current := slices.Collect(maps.Values(volumes))
	for slot, volume := range m.Volumes {
		_, replaced := volumes[slot]
		drive, present := s.config.Disks.Find(volume)
		movedAsWanted := slices.Contains(current, volume) && !g.wantsSlot(slot)
		switch {
		case replaced, movedAsWanted:
		case g.removes(volume) && (!present || drive.Slot().Bus() == disks.Unused):
		case present, g.wantsSlot(slot), slot == efiSlot, slot == tpmSlot:
			volumes[slot] = volume
		}
	}
	var detached []string
	for _, volume := range s.unusedVolumes() {
		if id := stored.Fingerprint(string(volume)); g.removes(volume) || strings.Contains(m.Detached, id) {
			detached = append(detached, id)
		}
	}
	m.TracksVolumes, m.Volumes, m.Detached = true, volumes, strings.Join(detached, "_")
}

func (m *vmRecord) unusedVolumes() []disks.VolumeID {
	var unused []disks.VolumeID
	for drive := range m.config.Disks.All() {
		if volume, ok := drive.Volume(); ok && drive.Slot().Bus() == disks.Unused && drive.Kind() != disks.KindCloudInit {
			unused = append(unused, volume)
		}
	}
	return unused
}

// keepData makes sure that no blank disk takes the place of one that held data. An operator, a rollback or a restore
// may have taken that out of its slot. It is attached again if the mark says which it is; otherwise the wants are
// refused.
func (g *desired) keepData(s *observed, wants []disks.Want) ([]disks.Want, error) {
	for i, w := range wants {
		_, filled := s.config.Disks.Get(w.Slot)
		if (filled && w.Slot != disks.Boot) || w.Remove != "" || w.Volume != "" || w.From != "" {
			continue
		}
		var pending bool // a new disk that a running VM has not taken yet
		if s.afterPending != nil {
			_, pending = s.afterPending.Disks.Get(w.Slot)
		}
		volume := s.Mark.Volumes[w.Slot]
		drive, present := s.config.Disks.Find(volume)
		switch {
		case w.Slot == disks.Boot:
			if err := g.checkBootDisk(s); err != nil {
				return nil, err
			}
		case pending:
		case volume == "" || g.removes(volume):
			if err := g.checkNoneDetached(s, w.Slot); err != nil {
				return nil, err
			}
		case present && drive.Slot().Bus() == disks.Unused:
			if err := g.checkNotMoved(s, w.Slot, volume); err != nil {
				return nil, err
			}
			wants[i] = disks.Want{Slot: w.Slot, Volume: volume, Size: w.Size, Options: w.Options}
			wants[i].Options.Format = ""
		case present:
			return nil, fmt.Errorf("%w: %s is empty, and its disk %s is now in %s: want that slot instead, or set From to move it back",
				disks.ErrRefused, w.Slot, volume, drive.Slot())
		default:
			return nil, fmt.Errorf("%w: %s is empty, and its disk %s is no longer in the config. Attach it again; or, to get a blank "+
				"disk, add a want with that Volume and Remove: Destroy", disks.ErrRefused, w.Slot, volume)
		}
	}
	return wants, nil
}

// checkBootDisk keeps a data disk from being taken for the boot disk while that is detached.
func (g *desired) checkBootDisk(s *observed) error {
	for _, slot := range slices.Sorted(maps.Keys(s.Mark.Volumes)) {
		volume := s.Mark.Volumes[slot]
		_, filled := s.config.Disks.Get(slot)
		_, boots := s.config.Disks.Boot()
		if !boots && !filled && !g.wantsSlot(slot) && slices.Contains(s.unusedVolumes(), volume) && !g.removes(volume) {
			return fmt.Errorf("%w: the VM has no boot disk, and %s was detached from %s: attach it again, and put it in the boot order",
				disks.ErrRefused, volume, slot)
		}
	}
	return nil
}

// checkNoneDetached refuses a new disk while the VM has an unused volume of which nothing says what it was.
func (g *desired) checkNoneDetached(s *observed, slot disks.Slot) error {
	unknown := g.unknownVolumes(s)
	if len(unknown) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s is empty, and the unused volume %s may be its disk. To attach it, set that Volume in the want. "+
		"To get a blank disk, remove it, or add a want for any other slot with that Volume and Remove: Detach",
		disks.ErrRefused, slot, unknown[0])
}

// checkNotMoved refuses a volume that may be out of date: a move to another storage leaves the original as unused.
func (g *desired) checkNotMoved(s *observed, slot disks.Slot, noted disks.VolumeID) error {
	for _, volume := range g.unknownVolumes(s) {
		if volume.Storage() != noted.Storage() {
			return fmt.Errorf("%w: %s is empty. It held %s, which may have been moved to %s since: set the right Volume in the want",
				disks.ErrRefused, slot, noted, volume)
		}
	}
	return nil
}

// unknownVolumes lists the unused volumes that neither the mark nor the spec accounts for.
func (g *desired) unknownVolumes(s *observed) []disks.VolumeID {
	noted := slices.Collect(maps.Values(s.Mark.Volumes))
	return slices.DeleteFunc(s.unusedVolumes(), func(volume disks.VolumeID) bool {
		named := slices.ContainsFunc(g.Disks, func(w disks.Want) bool { return w.Volume == volume })
		return named || slices.Contains(noted, volume) || strings.Contains(s.Mark.Detached, stored.Fingerprint(string(volume)))
	})
}
