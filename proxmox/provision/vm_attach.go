package provision

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/qemuconf"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/seed"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// namedVolumes returns the owner's named volumes that the VM has attached.
func (m *vmRecord) namedVolumes(owner string) map[string]disks.VolumeID {
	var named map[string]disks.VolumeID
	for _, volume := range volumesIn(m.config) {
		if name, ok := stored.VolumeName(owner, volume); ok {
			if named == nil {
				named = map[string]disks.VolumeID{}
			}
			named[name] = volume
		}
	}
	return named
}

// find returns the drive that has it. The config may be nil. An ISO may be in several drives, so its slot counts.
func (a attachment) find(config *proxmox.VMConfig) (disks.Drive, bool) {
	if config == nil {
		return disks.Drive{}, false
	}
	for drive := range config.Disks.All() {
		inSlot := !a.isISO() || a.slot == "" || drive.Slot() == a.slot
		if inSlot && drive.Slot().Bus() != disks.Unused && a.is(drive.File()) {
			return drive, true
		}
	}
	return disks.Drive{}, false
}

// unattached lists the disks that the spec wants, and that a config lacks.
func (g *desired) unattached(config *proxmox.VMConfig) []attachment {
	return slices.DeleteFunc(slices.Clone(g.attachments), func(a attachment) bool {
		_, attached := a.find(config)
		return attached || a.detach || a.isISO()
	})
}

// hasHad reports a disk that the VM, or the one that it follows, has had attached.
func (m *vmRecord) hasHad(a attachment) bool {
	return slices.Contains(slices.Collect(maps.Values(m.Mark.Attached)), a.key)
}

// observeVolumes looks for the named volumes that the VM lacks. With none, it reads nothing.
func (p *Provisioner) observeVolumes(ctx context.Context, g *desired, s *observed) (err error) {
	if s.named.found == nil && slices.ContainsFunc(g.unattached(s.config), attachment.isNamed) {
		s.named, err = p.searchVolumes(ctx, s.cluster.began)
	}
	return err
}

// attach brings the spec's volumes and attachments into their slots.
func (g *desired) attach(s *observed) ([]step, error) {
	if len(g.attachments) == 0 && len(s.Mark.Attached) == 0 && s.Mark.Claims == "" {
		return s.unlistCDs(), nil
	}
	steps, freed := g.detachSteps(s)
	next := freed.Clone()
	var growth []step
	for _, a := range g.attachments {
		if a.detach {
			continue
		}
		if err := a.layOver(s, next); err != nil {
			return nil, err
		}
		if drive, ok := a.find(freed); ok {
			size, _ := drive.Size()
			growth = append(growth, a.growSteps(s, size)...)
		}
	}
	absent := g.unattached(freed)
	m := g.noteAttachments(s, absent)
	m.UnlistedCDs = cmp.Or(m.UnlistedCDs, unlistedCDs(next))
	g.setMarkAndTags(next, m)
	steps = slices.Concat(s.unlistCDs(), steps, g.updateSteps(s, PhaseDisks, next, ""), growth)
	if len(absent) == 0 {
		return steps, nil
	}
	last, err := g.attachSteps(s, freed, absent)
	return append(steps, last...), err
}

// setMarkAndTags is for a change of the mark that shows in the tags.
func (g *desired) setMarkAndTags(config *proxmox.VMConfig, m stored.Mark) {
	config.Tags = append(stored.UserTags(config.Tags), g.ownTags(config, m)...)
	setMark(config, m)
}

// detachSteps also returns the config that they leave.
func (g *desired) detachSteps(s *observed) (steps []step, left *proxmox.VMConfig) {
	values := s.config.Values()
	for _, a := range g.attachments {
		drive, attached := a.find(s.config)
		if !a.detach || !attached {
			continue
		}
		slot := drive.Slot()
		delete(values, string(slot))
		write := proxmox.ConfigChange{Key: string(slot), Old: drive.String()}
		write.NeedsRestart = !qemuconf.AppliesLive(s.config.Values(), write.Key, write.Old, "")
		change := s.describeChange(write)
		change.Description = fmt.Sprintf("%s: detach %s, and keep it", slot, a)
		steps = append(steps, step{
			phase: PhaseDisks, changes: []Change{change}, writes: []proxmox.ConfigChange{write},
			do: func(ctx context.Context, e env) (result, error) {
				return result{}, e.client.VMs.Unlink(ctx, s.Ref, slot, proxmox.UnlinkOptions{Digest: s.Digest})
			},
		})
	}
	if len(steps) == 0 {
		return nil, s.config
	}
	return steps, proxmox.NewVMConfig(values)
}

// layOver sets the options of a disk that is attached, and puts an ISO into its drive. It refuses to displace a disk.
func (a attachment) layOver(s *observed, next *proxmox.VMConfig) error {
	drive, attached := a.find(next)
	other, taken := next.Disks.Get(a.slot)
	isTray := other.Kind() == disks.KindEmptyTray || (other.Kind() == disks.KindISO && !seed.IsDrive(other))
	belongsTo, _ := disks.VolumeID(a.file).Owner()
	var err error
	switch {
	case belongsTo != 0 && belongsTo == s.Mark.VMID:
		return fmt.Errorf("%w: %s: %s is the VM's own, and would be destroyed with it: use Disks", disks.ErrRefused, a.field, a)
	case belongsTo != 0 && belongsTo == s.Mark.Replaces:
		return fmt.Errorf("%w: %s: %s belongs to the VM that is replaced, and would be destroyed with it", disks.ErrRefused, a.field, a)
	case attached && drive.Slot() != a.slot:
		return fmt.Errorf("%w: %s is attached at %s, not at %s: want that slot, or apply the spec once with Detach",
			disks.ErrRefused, a, drive.Slot(), a.slot)
	case attached && a.isNamed() && disks.VolumeID(drive.File()).Storage() != a.storage:
		return wrongStorage(a, disks.VolumeID(drive.File()))
	case attached:
		drive, err = drive.With(a.options)
	case taken && other.IsDisk() && s.Mark.Built && s.Mark.Attached[a.slot] == a.key:
		return fmt.Errorf("%w: %s holds %s in place of %s, as after a restore, and the two may differ. Neither is touched. To go on "+
			"with %[4]s, detach the other by hand; to go on with the other, set Detach", disks.ErrRefused, a.slot, other.File(), a)
	case taken && (!a.isISO() || !isTray):
		return fmt.Errorf("%w: %s: %s holds %s: choose a free slot", disks.ErrRefused, a.field, a.slot, other.File())
	case a.isISO():
		drive, err = a.drive(a.file)
	default:
		return nil
	}
	if err != nil {
		return retry.Permanent.Wrap(err)
	}
	return next.Set(string(a.slot), drive.String())
}

// noteAttachments returns the mark with the claims on the absent disks, and with its note of the attached ones up to
// date. A note stays while the spec wants the disk, or while the slot of a built VM holds it or a copy.
func (g *desired) noteAttachments(s *observed, absent []attachment) stored.Mark {
	m := s.Mark
	m.Attached = map[disks.Slot]string{}
	for slot, key := range s.Mark.Attached {
		drive, _ := s.config.Disks.Get(slot)
		inSpec := slices.ContainsFunc(g.attachments, func(a attachment) bool { return a.key == key })
		if !inSpec && drive.IsDisk() && (m.Built || !slices.Contains(s.ownedVolumes(), disks.VolumeID(drive.File()))) {
			m.Attached[slot] = key
		}
	}
	for _, a := range g.attachments {
		if _, attached := a.find(s.config); !a.detach && !a.isISO() && (attached || s.hasHad(a)) {
			m.Attached[a.slot] = a.key
		}
	}
	var claims []string
	for _, a := range absent {
		claims = append(claims, a.key)
	}
	m.Claims = stored.ListOf(claims)
	return m
}

func (a attachment) growSteps(s *observed, have disks.Size) []step {
	if have >= a.size {
		return nil
	}
	change := Change{Field: string(a.slot), Description: fmt.Sprintf("%s: grow %s from %s to %s", a.slot, a, have, a.size), Impact: InPlace}
	return []step{{
		phase: PhaseDisks, changes: []Change{change}, allocates: []allocation{{a.slot, a.storage, a.size - have, false}},
		do: func(ctx context.Context, e env) (result, error) {
			return started(e.client.VMs.Resize(ctx, s.Ref, a.slot, a.size, proxmox.ResizeOptions{Digest: s.Digest}))
		},
	}}
}

// checkNoCopies refuses to destroy a VM that has a disk of its own where a named volume was. A restore or a move to
// another storage leaves that, and the guest has been writing to it as if it outlived the VM.
func (g *desired) checkNoCopies(vm *vmRecord) error {
	for _, slot := range slices.Sorted(maps.Keys(vm.Mark.Attached)) {
		name := vm.Mark.Attached[slot]
		drive, _ := vm.config.Disks.Get(slot)
		givenUp := slices.ContainsFunc(g.Volumes, func(v Volume) bool { return v.Detach && stored.Normalise(v.Name) == name })
		isCopy := vm.Mark.Built && slices.Contains(vm.ownedVolumes(), disks.VolumeID(drive.File()))
		if isCopy && !givenUp && isVolumeName(name) {
			return retry.Permanent.Errorf("%w: %s holds %s in place of the volume %s, as after a restore, and that would be destroyed. "+
				"If that is meant, set Detach for the volume", ErrHoldsData, slot, drive.File(), name)
		}
	}
	return nil
}
