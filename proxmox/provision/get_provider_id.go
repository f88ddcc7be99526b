package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// GetByProviderID is [Provisioner.Get] for a caller who has "proxmox://UUID" or "proxmox://REGION/VMID" in place of the
// name. The VM's Name serves for every other call. The region is not checked. A VMID may have passed to another of the
// owner's VMs; a UUID cannot. A UUID that two of them have is a [proxmox.ErrInvalid].
//
// If the owner has no such VM the error is [proxmox.ErrVMGone]. If the VM exists all the same, it is also [ErrNotOurs]
// or [ErrUnmarked]. While that cannot be told, the errors are those of Get. A UUID that none of the owner's VMs has is
// sought in the config of every VM.
func (p *Provisioner) GetByProviderID(ctx context.Context, providerID string) (_ VM, err error) {
	ctx, end := p.startPlainCall(ctx, "GetByProviderID", "")
	defer end(&err)
	if p.err != nil {
		return VM{}, p.err
	}
	id, err := proxmox.ParseProviderID(providerID)
	if err != nil {
		return VM{}, err
	}
	return readAgain(func() (VM, error) {
		record, err := p.findByProviderID(ctx, id)
		if err != nil {
			return VM{}, err
		}
		if err := p.checkOwn(id, record.Guest); err != nil {
			return VM{}, err
		}
		vm, err := p.Get(FreshGuest(ctx), Spec{Name: record.Mark.Name, VMID: record.Ref.ID})
		if err == nil && vm.Ref.ID != record.Ref.ID { // it is a duplicate that has lost, or a failed boot
			return p.describe(ctx, record)
		}
		return vm, err
	})
}

func (p *Provisioner) noneWith(id proxmox.ProviderID) error {
	return retry.Permanent.Errorf("%w: %s has none with the provider ID %s", proxmox.ErrVMGone, p.owner, id)
}

func (p *Provisioner) checkOwn(id proxmox.ProviderID, g claim.Guest) error {
	switch {
	case g.Marked && g.Mark.Owner == p.owner:
		return nil
	case g.Blank || claim.Undecided(g.Lock):
		return stillUndecided(id, g.Ref)
	case g.Marked:
		return fmt.Errorf("%w; %w: %s is marked as %s of %s", p.noneWith(id), ErrNotOurs, g.Ref, g.Mark.Name, g.Mark.Owner)
	case g.Unmarked && stored.OwnerTag.Label(g.Tags) == p.owner:
		return fmt.Errorf("%w: %s has the tags of %s, so its notes may have been replaced", ErrUnmarked, g.Ref, p.owner)
	}
	return fmt.Errorf("%w; %w: it is %s (%s)", p.noneWith(id), ErrUnmarked, g.Ref, g.Name)
}

func stillUndecided(id proxmox.ProviderID, ref proxmox.VMRef) error {
	return retry.Later.Errorf("%w: %s may be %s, which is being cloned or restored", proxmox.ErrLocked, id, ref)
}

func (p *Provisioner) findByProviderID(ctx context.Context, id proxmox.ProviderID) (*vmRecord, error) {
	since := p.inventory.now()
	l, err := p.inventory.list(ctx, since)
	if err != nil {
		return nil, err
	}
	if id.UUID != "" {
		return p.findByUUID(ctx, l, id, since)
	}
	row, listed := l.guest(id.VMID)
	switch {
	case listed && row.Container:
		return nil, p.noneWith(id)
	case listed && l.offline(row.Node):
		return nil, onOfflineNode(id, row)
	case listed:
		return p.readVM(ctx, row.Ref(), row.Pool)
	}
	free, err := p.client.Cluster.IDFree(ctx, id.VMID)
	switch {
	case err != nil:
		return nil, err
	case !free:
		return nil, retry.Later.Errorf("%w: the VMID %d is taken by a guest that the caller cannot see", proxmox.ErrPermission, id.VMID)
	}
	return nil, p.noneWith(id)
}

func onOfflineNode(id proxmox.ProviderID, row proxmox.GuestResource) error {
	return retry.Later.Errorf("%s may be %s, whose node is offline: %w", id, row.Ref(), proxmox.ErrNodeUnreachable)
}

// soleIdentity fails if VMs of two names have the UUID, as when a restored copy was taken over beside its original.
func soleIdentity(id proxmox.ProviderID, vms []*vmRecord) (*vmRecord, error) {
	first := vms[0]
	for _, vm := range vms[1:] {
		if vm.Mark.Identity != first.Mark.Identity {
			return nil, invalid("%s is both %s (%s) and %s (%s): give one of them another UUID", id, first.Ref, first.Mark.Name, vm.Ref, vm.Mark.Name)
		}
	}
	return first, nil
}

// findByUUID reads the VMs with the owner's tag first. A restored copy has the UUID too, so the owner's VM wins.
func (p *Provisioner) findByUUID(ctx context.Context, l *listing, id proxmox.ProviderID, since generation) (*vmRecord, error) {
	tagged := func(row proxmox.GuestResource) bool { return stored.OwnerTag.Label(row.Tags) == p.owner }
	var other *vmRecord
	var doubts []error
	for _, hasTag := range []bool{true, false} {
		rows := slices.DeleteFunc(slices.Clone(l.Guests), func(row proxmox.GuestResource) bool {
			return row.Container || tagged(row) != hasTag
		})
		vms, _, err := p.scanVMs(ctx, l, rows, since)
		doubts = append(doubts, err)
		var own []*vmRecord
		for _, vm := range vms {
			switch {
			case vm.uuid() == id.UUID && vm.Marked && vm.Mark.Owner == p.owner:
				own = append(own, vm)
			case vm.uuid() == id.UUID && other == nil:
				other = vm
			case vm.Blank:
				doubts = append(doubts, p.checkNotOwn(ctx, l, vm.Guest, nil))
			case vm.Lock == "create" && hasTag:
				doubts = append(doubts, stillUndecided(id, vm.Ref))
			}
		}
		if len(own) > 0 {
			return soleIdentity(id, own)
		}
		for _, row := range rows {
			if l.offline(row.Node) && (hasTag || p.untagged) {
				doubts = append(doubts, onOfflineNode(id, row))
			}
		}
	}
	if err := errors.Join(doubts...); err != nil {
		return nil, err
	}
	if other == nil {
		return nil, p.noneWith(id)
	}
	return other, nil
}
