package provision

import (
	"context"
	"errors"
	"maps"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// TakeOver makes a VM that another tool or a person made the owner's VM of that name. It adds the mark and the tags,
// and changes nothing else; a later Ensure renames the VM if need be. From then on Destroy will destroy it, but it is
// never recreated or rolled back. A spec's Source does not apply to it, and its CloudInit only if it is unbuilt.
//
// A VM with another name or UUID than expected, or with another's mark, is an [ErrNotOurs]. A VMID that is free is a
// [proxmox.ErrVMGone], and one that is said to be unbuilt but runs, has run or has a snapshot a [proxmox.ErrRunning].
// It is safe to repeat: a VM that has the mark already is returned as it is.
func (p *Provisioner) TakeOver(ctx context.Context, name string, a Adoption) (VM, error) {
	return p.takeOver(ctx, Spec{Name: name}, a)
}

func (p *Provisioner) takeOver(ctx context.Context, spec Spec, a Adoption) (_ VM, err error) {
	ctx, end := p.startPlainCall(ctx, "TakeOver", spec.Name)
	defer end(&err)
	var f fieldErrors
	a = a.clean(&f)
	f.when(spec.isContainer() && (a.UUID != "" || len(a.Seed) > 0), "Adoption", "a container has no UUID and no seed: give its Name")
	if len(f) > 0 {
		return VM{}, &SpecError{Name: spec.Name, Fields: f}
	}
	return p.adoptVM(ctx, spec, a)
}

// Adopt is [Provisioner.TakeOver] without its checks: it takes whichever VM has the VMID now, which Destroy will then
// destroy. It holds that VM to the conditions of a first boot. Use TakeOver instead.
func (p *Provisioner) Adopt(ctx context.Context, name string, vmid int) (_ VM, err error) {
	ctx, end := p.startPlainCall(ctx, "Adopt", name)
	defer end(&err)
	return p.adoptVM(ctx, Spec{Name: name}, Adoption{VMID: vmid})
}

func (p *Provisioner) adoptVM(ctx context.Context, spec Spec, a Adoption) (VM, error) {
	fixed := spec
	fixed.VMID = a.VMID
	g, err := p.check(fixed, opDestroy)
	if err != nil {
		return VM{}, err
	}
	ref, err := p.locate(ctx, a.VMID, g.isContainer())
	if errors.Is(err, proxmox.ErrVMGone) {
		return VM{}, retry.Permanent.Wrap(err)
	}
	if err != nil {
		return VM{}, err
	}
	g.op, g.ids = opRead, stored.Range(Range{}.orDefault())
	r := p.newVMRun(g, "")
	r.ref = ref
	check := func(vm *vmRecord) error { return p.checkAdoption(ctx, r.finder.kind, a, vm) }
	write := func(vm *vmRecord) error {
		next, mark := vm.config.Clone(), a.mark(g.id)
		mark.AdoptedSeed = vm.seedNamed(ctx, r.env(), a.Seed)
		vm.keepFormer(&mark)
		vm.noteNamedVolumes(&mark)
		next.Tags = append(stored.UserTags(next.Tags), g.ownTags(vm.config, mark)...)
		setMark(next, mark)
		return vm.requests(p.client).Update(ctx, vm.Ref, next)
	}
	if err := adopt(ctx, r.finder, ref, check, write); err != nil {
		return VM{}, err
	}
	return p.Get(FreshListing(ctx), spec)
}

// keepFormer is for a VM that was the identity's, until it lost its mark or was restored to another VMID. Its guest
// still uses its address, and may be writing to a copy of a named volume.
func (m *vmRecord) keepFormer(mark *stored.Mark) {
	switch {
	case m.Mark.Identity == mark.Identity && m.Mark.Built:
		mark.Address, mark.Attached = m.Mark.Address, m.Mark.Attached
	case stored.TaggedIdentity(m.Tags) == mark.Identity:
		mark.Address = stored.AddressTag.Label(m.Tags)
	}
}

// noteNamedVolumes gives the VM the tags of the owner's volumes that it has. While its node is offline, only those tags
// keep another VM from attaching them.
func (m *vmRecord) noteNamedVolumes(mark *stored.Mark) {
	attached := map[disks.Slot]string{}
	maps.Copy(attached, mark.Attached)
	for drive := range m.config.Disks.All() {
		volume, _ := drive.Volume()
		if name, named := stored.VolumeName(mark.Owner, volume); named && holdsData(drive) {
			attached[drive.Slot()] = name
		}
	}
	mark.Attached = attached
}

func (p *Provisioner) checkAdoption(ctx context.Context, kind guestKind[*vmRecord], a Adoption, vm *vmRecord) error {
	if err := a.expects(vm.Guest, vm.uuid()); err != nil || a.State != AdoptedUnbuilt {
		return err
	}
	w, err := p.awaitTasksOf(ctx, PhaseLocating, vm.Noun, vm.Ref.ID, []string{vm.Ref.Node}, kind.changesGuest)
	if err != nil {
		return err
	}
	if w != nil { // it may be the start
		return retry.Later.Errorf("%w: cannot tell yet whether %s is unbuilt: %s", worded(vm.Noun, proxmox.ErrLocked), vm.Label(), w)
	}
	status, err := vm.requests(p.client).Status(ctx, vm.Ref)
	switch {
	case err != nil:
		return err
	case vm.Template:
		return invalid("%s is a template, which cannot be built into a %s", vm.Label(), vm.Noun)
	case vm.Hibernated(), status.State != proxmox.VMStopped && status.Lock != "backup":
		return retry.Permanent.Errorf("%w: %s is not unbuilt, so take it over as booting or ready", worded(vm.Noun, proxmox.ErrRunning), vm.Label())
	case vm.uuid() == "" && !vm.isContainer():
		return invalid("%s has no SMBIOS UUID to make a seed for: set one in smbios1", vm.Label())
	}
	used, err := p.wasUsed(ctx, vm, status)
	if used {
		return notUnbuilt(vm, "take it over as booting or ready")
	}
	return err
}

// notUnbuilt keeps a new seed from a VM that may have served. Its guest would repeat the whole first boot.
func notUnbuilt(vm *vmRecord, advice string) error {
	return retry.Permanent.Errorf("%w: %s has been started or has a snapshot, so it is not unbuilt: %s", worded(vm.Noun, proxmox.ErrRunning), vm.Label(), advice)
}

func (p *Provisioner) locate(ctx context.Context, vmid int, container bool) (proxmox.VMRef, error) {
	if container {
		ref, err := p.client.Containers.Locate(ctx, vmid)
		return proxmox.VMRef(ref), err
	}
	return p.client.VMs.Locate(ctx, vmid)
}
