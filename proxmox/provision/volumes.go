package provision

import (
	"context"
	"fmt"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/transport"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// StoredVolume is one of the owner's named volumes, as it was found.
type StoredVolume struct {
	Name   string         // in lower case
	ID     disks.VolumeID // which never changes
	Size   disks.Size     // as the guest sees it
	Node   string         // that has it; for a shared volume, one of those that do
	Shared bool           // its storage is the same on all nodes
	// AttachedTo is zero unless a VM that could be read has it attached.
	AttachedTo proxmox.VMRef
}

// VolumeVMID returns the VMID that the owner's named volumes belong to. It follows from the owner's name, and no guest
// is to have it. A token without Datastore.Allocate needs VM.Config.Disk on that ID to see and attach them.
func (p *Provisioner) VolumeVMID() int { return stored.VolumeVMID(p.owner) }

// Volumes lists the owner's named volumes by name. If a storage cannot be searched, as on a node that is offline, it
// returns those that it has found together with an error.
func (p *Provisioner) Volumes(ctx context.Context) (_ []StoredVolume, err error) {
	ctx, end := p.startPlainCall(ctx, "Volumes", "")
	defer end(&err)
	if p.err != nil {
		return nil, p.err
	}
	since := p.inventory.now()
	search, err := p.searchVolumes(ctx, since)
	if err != nil {
		return nil, err
	}
	var users diskUsers
	if len(search.found) > 0 {
		users, err = p.readDiskUsers(ctx, since, nil)
	}
	var volumes []StoredVolume
	for _, name := range sortedKeys(search.found) {
		for _, volume := range search.found[name] {
			if vm := users.attached(attachment{owner: p.owner, key: name}, volume.Node); vm != nil {
				volume.AttachedTo = vm.Ref
			}
			volumes = append(volumes, volume)
		}
	}
	if err == nil {
		err = search.gaps()
	}
	return volumes, err
}

// DeleteVolume destroys one of the owner's named volumes and its data, and waits for that. It succeeds if the volume
// is proved not to exist, so it is safe to repeat.
//
// While a VM or a snapshot has the volume, the error is [ErrVolumeInUse]. It also refuses where that cannot be ruled
// out: without VM.Audit on /vms, and while a guest that can reach the volume is on a node that is offline.
func (p *Provisioner) DeleteVolume(ctx context.Context, name string) (err error) {
	ctx, end := p.startPlainCall(ctx, "DeleteVolume", "")
	defer end(&err)
	if p.err != nil {
		return p.err
	}
	var f fieldErrors
	key := f.volumeName("name", name)
	if len(f) > 0 {
		return &SpecError{Name: name, Fields: f}
	}
	if err := p.deleteVolume(ctx, key); err != nil {
		return fmt.Errorf("cannot delete the volume %s: %w", key, err)
	}
	return nil
}

func (p *Provisioner) deleteVolume(ctx context.Context, name string) error {
	p.inventory.forgetPermissions(ctx)
	search, err := p.searchVolumes(ctx, p.inventory.now())
	if err != nil {
		return err
	}
	volume, err := search.only(name)
	if err != nil {
		return err
	}
	if volume.ID == "" {
		return search.gaps()
	}
	if err := p.checkUnused(ctx, volume); err != nil {
		return err
	}
	// The client must not send this again by itself: by then a VM may have the volume.
	task, err := p.client.Storage.DeleteVolume(transport.SendOnce(ctx), volume.Node, volume.ID)
	if err == nil && task != proxmox.NoTask {
		err = p.awaitTask(ctx, task)
	}
	return err
}

func (p *Provisioner) checkUnused(ctx context.Context, volume StoredVolume) error {
	permissions, err := p.inventory.held(ctx)
	if err != nil {
		return err
	}
	if !seesAllGuests(permissions) {
		return fmt.Errorf("%w: a VM that the caller cannot see may have it attached: grant VM.Audit on /vms", proxmox.ErrPermission)
	}
	users, err := p.readDiskUsers(ctx, p.inventory.now(), (*vmRecord).hasSnapshots)
	if err != nil {
		return err
	}
	a := attachment{owner: p.owner, key: volume.Name, storage: volume.ID.Storage()}
	if err := users.checkFree(a, volume.Node); err != nil {
		return err
	}
	if vm := users.claimant(a, volume.Node); vm != nil {
		return claimedError(a, vm)
	}
	return users.checkUnread(a, false)
}
