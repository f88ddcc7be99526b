package disks

import (
	"cmp"
	"slices"

	"github.com/pvekit/pvekit/internal/qemuconf"
)

// stepFor returns the next step that one want needs, or the zero Step. Boot has been resolved.
func (p *planner) stepFor(w Want) (Step, error) {
	if w.Remove != "" {
		return p.remove(w)
	}
	d, taken := p.have.Get(w.Slot)
	switch {
	case taken:
		return p.adjust(w, d)
	case w.Volume != "":
		return p.bring(w)
	case w.From != "":
		source, ok := p.have.Get(w.From)
		if !ok {
			return Step{}, refuse("%s: there is no disk in %s to move here", w.Slot, w.From)
		}
		return p.moveSlot(w, source)
	}
	return p.create(w)
}

func (p *planner) remove(w Want) (Step, error) {
	d, _ := p.have.Get(w.Slot)
	if d.File() != string(w.Volume) || !w.attaches() {
		d, _ = p.have.Find(w.Volume)
	}
	unused := d.slot.Bus() == Unused
	switch {
	case d.slot == "", w.Remove == Detach && (unused || d.slot != w.Slot):
		return Step{}, nil
	case !unused && d.slot != w.Slot && p.wanted[d.slot]:
		// Proxmox reuses names: this is a disk that another want has made since the old one was destroyed.
		return Step{}, nil
	case !unused && d.slot != w.Slot:
		return Step{}, refuse("%s is attached at %s: name that slot to destroy it, or drop the want if this is a new "+
			"disk with an old name", w.Volume, d.slot)
	}
	if err := p.checkOurs(d); err != nil {
		return Step{}, err
	}
	if unused {
		return Step{Kind: StepDestroy, Slot: d.slot, Volume: w.Volume, DestroysData: true}, nil
	}
	// Even to destroy, detach first: a forced delete that fails stays pending, and would fire at the next start.
	cold := !p.hotplugs(d.slot) || slices.Contains(p.have.BootOrder(), d.slot)
	return Step{Kind: StepDetach, Slot: d.slot, Volume: w.Volume, NeedsStop: cold}, nil
}

// bring puts the named volume in the want's empty slot.
func (p *planner) bring(w Want) (Step, error) {
	d, ok := p.have.Find(w.Volume)
	switch {
	case !ok:
		return Step{}, refuse("%s: the VM has no volume %s; \"qm disk rescan\" lists stray ones as unused", w.Slot, w.Volume)
	case d.slot.Bus() == Unused:
		step := Step{Kind: StepAttach, Slot: w.Slot, Volume: w.Volume, Options: w.Options, NeedsStop: !p.hotplugs(w.Slot)}
		return step, p.checkOurs(d)
	case p.wanted[d.slot]:
		return Step{}, refuse("%s: %s is in %s, of which another want speaks: apply one and then the other",
			w.Slot, w.Volume, d.slot)
	case !d.slot.Bus().guest() || !w.Slot.Bus().guest():
		return Step{}, refuse("%s: %s cannot move here from %s", w.Slot, w.Volume, d.slot)
	}
	return p.moveSlot(w, d)
}

func (p *planner) moveSlot(w Want, source Drive) (Step, error) {
	volume, _ := source.Volume()
	step := Step{Kind: StepMoveSlot, Slot: w.Slot, From: source.slot, Volume: volume, Options: w.Options, NeedsStop: true}
	return step, p.checkOurs(source)
}

func (p *planner) create(w Want) (Step, error) {
	if boot, ok := p.bootDisk(); ok && !w.Add && !p.wanted[boot.slot] && w.sized() && w.Slot.Index() == 0 {
		return Step{}, &AmbiguousError{Slot: w.Slot, Boot: boot.slot}
	}
	step := Step{Kind: StepCreate, Slot: w.Slot, Storage: w.Storage, Options: w.Options, NeedsStop: !p.hotplugs(w.Slot)}
	if w.sized() {
		step.Size = w.Size
	}
	if w.Import != "" {
		step.Kind, step.Import, step.importStorage = StepImport, w.Import, w.ImportStorage
	} else if w.sized() && w.Size == 0 {
		return Step{}, refuse("%s is empty: set Size or Import to make a disk there", w.Slot)
	}
	return step, nil
}

// adjust brings the disk in the want's slot to the wanted options, storage and size, in that order.
func (p *planner) adjust(w Want, d Drive) (Step, error) {
	if err := cmp.Or(p.checkOurs(d), p.checkIdentity(w, d)); err != nil {
		return Step{}, err
	}
	volume, managed := d.Volume()
	size, measured := d.Size()
	resize := w.Size > 0 && w.sized()
	if resize && measured && size.Exceeds(w.Size) {
		return Step{}, &ShrinkError{Slot: w.Slot, Have: size, Want: w.Size}
	}
	step := Step{Kind: StepSetOptions, Slot: w.Slot, Volume: volume, Options: w.Options}
	changed, err := step.changes(d)
	switch {
	case err != nil:
		return Step{}, err
	case len(changed) > 0:
		step.NeedsStop = !w.sized() || slices.ContainsFunc(changed, needsRestart)
		return step, nil
	case !managed && (w.Storage != "" || resize && size < w.Size):
		return Step{}, refuse("%s: Proxmox can neither move nor resize the passed-through disk %s", w.Slot, d.File())
	case w.Storage != "" && w.Storage != volume.Storage():
		return Step{Kind: StepMoveStorage, Slot: w.Slot, Volume: volume, Storage: w.Storage,
			Options: Options{Format: w.Options.Format}, NeedsStop: w.Slot.Bus() == TPMState}, nil
	case resize && !measured:
		// A resize to the size that the volume has already would leave the config as it is, for ever.
		return Step{Kind: StepMeasure, Slot: w.Slot, Volume: volume}, nil
	case resize && size < w.Size:
		return Step{Kind: StepGrow, Slot: w.Slot, Volume: volume, Size: w.Size}, nil
	}
	return Step{}, nil
}

// changes lists the options of d that the step would change.
func (s Step) changes(d Drive) ([]string, error) {
	options := s.Options
	options.Format = ""
	edited, err := d.with(options)
	if err != nil {
		return nil, refuse("%s: %w", d.slot, err)
	}
	for _, fixed := range [][2]string{{"efitype", string(EFIType2M)}, {"version", string(TPMVersion12)}} {
		old, _ := d.Option(fixed[0])
		value, _ := edited.Option(fixed[0])
		if old = cmp.Or(old, fixed[1]); old != cmp.Or(value, fixed[1]) {
			return nil, refuse("%s: %s is %s for as long as the volume exists: destroy it first, if its contents may go",
				d.slot, fixed[0], old)
		}
	}
	return changedOptions(d, edited.spellingDefaultsLike(d)), nil
}

// spellingDefaultsLike undoes the edits to old that only spell out a default, or leave one out. Proxmox would take
// them for changes, and some would wait for a restart.
func (d Drive) spellingDefaultsLike(old Drive) Drive {
	for _, name := range changedOptions(old, d) {
		reverted := d.without(name)
		if value, ok := old.Option(name); ok {
			reverted.text += "," + name + "=" + value
		}
		if qemuconf.Equivalent(string(d.slot), d.text, reverted.text) {
			d = reverted
		}
	}
	return d
}

func needsRestart(option string) bool { return !qemuconf.LiveDriveOption(option) }

func (p *planner) hotplugs(slot Slot) bool {
	return !p.have.noHotplug && qemuconf.HotplugsSlot(string(slot))
}

// checkOurs refuses a drive that is no disk, or another VM's.
func (p *planner) checkOurs(d Drive) error {
	if !d.IsDisk() {
		return refuse("%s holds %.200q (%s), which is no disk: choose another slot", d.slot, d.File(), d.Kind())
	}
	volume, _ := d.Volume()
	return checkOwner(string(d.slot), volume, p.vmid)
}

func checkOwner(slot string, volume VolumeID, vmid int) error {
	if owner, ok := volume.Owner(); ok && owner != vmid {
		return refuse("%s holds a %w: %s belongs to VMID %d and is left alone; choose another slot",
			slot, ErrForeign, volume, owner)
	}
	return nil
}

// checkIdentity refuses a want that would bring a disk to a slot which d has taken.
func (p *planner) checkIdentity(w Want, d Drive) error {
	if w.Volume != "" && d.File() != string(w.Volume) {
		return refuse("%s holds %s, not %s: detach that first, or choose another slot", w.Slot, d.File(), w.Volume)
	}
	// After a move, the old slot may take a CD-ROM or another VM's volume. One of our disks there has yet to move.
	if source, ok := p.have.Get(w.From); ok && w.From != w.Slot && p.checkOurs(source) == nil {
		return refuse("%s holds %s, so the disk in %s cannot move here: choose an empty slot, "+
			"or drop From if the move is done", w.Slot, d.File(), w.From)
	}
	return nil
}
