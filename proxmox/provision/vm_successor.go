package provision

import (
	"cmp"
	"context"
	"maps"
	"net"
	"slices"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

func (d *vmDriver) whyReplace(ctx context.Context, l *listing, vm *vmRecord) (Plan, error) {
	if vm.Mark.Replaces == 0 { // an earlier call may have stopped it, and this one may fail before it sees it again
		d.mark = vm.Mark
	}
	s := &observed{vmRecord: vm, cluster: l}
	if err := d.p.observe(ctx, d.spec, s); err != nil {
		return nil, err
	}
	if d.spec.takesAnotherImage(s) {
		return nil, nil
	}
	steps, err := d.spec.replacements(s)
	if len(steps) > 0 && d.spec.Replacement.Allow && vm.Mark.Built {
		err = cmp.Or(d.spec.checkNoCopies(vm), d.spec.checkKeepsVolumes(vm), d.p.checkStaysFiltered(ctx, d.spec, s))
	}
	return planOf(steps), err
}

// checkKeepsVolumes refuses a spec that leaves out one of the old VM's named volumes, as after a typing error. The
// successor would start without its data, or with a blank volume in that place.
func (g *desired) checkKeepsVolumes(old *vmRecord) error {
	const leftOut = "%s %s the volume %s in %s, and its successor would not: put it in Volumes, with Detach if that is meant"
	for drive := range old.config.Disks.All() {
		volume, _ := drive.Volume()
		name, named := stored.VolumeName(g.id.Owner, volume)
		inSpec := slices.ContainsFunc(g.attachments, func(a attachment) bool { return a.is(string(volume)) })
		if named && !inSpec && drive.Slot().Bus() != disks.Unused {
			return invalid(leftOut, old.Label(), "has", name, drive.Slot())
		}
	}
	for _, slot := range slices.Sorted(maps.Keys(old.Mark.Attached)) { // a restore empties the slot, and leaves the note
		name := old.Mark.Attached[slot]
		inSpec := slices.ContainsFunc(g.attachments, func(a attachment) bool { return a.key == name })
		if !inSpec && isVolumeName(name) {
			return invalid(leftOut, old.Label(), "had", name, slot)
		}
	}
	return nil
}

func (d *vmDriver) dataDisks(vm *vmRecord) (slots []string) {
	boot, _ := vm.config.Disks.Boot()
	owned := vm.ownedVolumes()
	for drive := range vm.config.Disks.All() {
		volume, _ := drive.Volume()
		slot := drive.Slot()
		if slices.Contains(owned, volume) && drive.Kind() != disks.KindCloudInit && !slices.Contains([]disks.Slot{boot.Slot(), efiSlot, tpmSlot}, slot) {
			slots = append(slots, string(slot))
		}
	}
	return slots
}

func (d *vmDriver) editMark(vm *vmRecord, phase Phase, summary string, edit func(*stored.Mark)) step {
	return markStep(vm, phase, summary, edit)
}

// retire notes a restart first, so that the VM is started again if it then cannot be destroyed.
func (d *vmDriver) retire(ctx context.Context, e env, l *listing, vm *vmRecord) (action, error) {
	d.mark, d.seen = vm.Mark, nil
	if !vm.Mark.Restarting {
		status, err := vm.requests(e.client).Status(ctx, vm.Ref)
		if err != nil {
			return action{}, err
		}
		if status.State != proxmox.VMStopped {
			return take(d.spec.Shutdown.confirmed(markStep(vm, PhaseStopping, "note that "+vm.Label()+" ran", func(m *stored.Mark) {
				noteStop(m, "replace")
			}))), nil
		}
	}
	return d.remove(ctx, e, l, vm)
}

func macsIn(config *proxmox.VMConfig) map[int]net.HardwareAddr {
	macs := map[int]net.HardwareAddr{}
	for i, nic := range config.NICs {
		if nic.MAC != nil {
			macs[i] = nic.MAC
		}
	}
	return macs
}

// takeOverMACs gives a successor the MACs of the VM before it, once that is gone.
func (g *desired) takeOverMACs(s *observed, config *proxmox.VMConfig) {
	for i, mac := range g.inheritedMACs(s) {
		if nic, ok := config.NICs[i]; ok {
			nic.MAC = mac
			config.NICs[i] = nic
		}
	}
}

// inheritedMACs leaves out the NICs for which the spec has a MAC of its own.
func (g *desired) inheritedMACs(s *observed) map[int]net.HardwareAddr {
	if s.Mark.Built || s.Mark.Replaces != 0 {
		return nil
	}
	macs := s.Mark.MACs.Map()
	maps.DeleteFunc(macs, func(i int, _ net.HardwareAddr) bool { return g.config.NICs[i].MAC != nil })
	return macs
}
