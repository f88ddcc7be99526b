package provision

import (
	"context"
	"fmt"
	"slices"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// diskUsers is what the cluster's VMs have attached. Proxmox keeps no record of that, and lets any number share a disk.
type diskUsers struct {
	cluster    *listing
	vms        []*vmRecord
	containers []*vmRecord
	snapshots  map[int][]disks.VolumeID // by VMID
	unread     []proxmox.GuestResource  // on nodes that are offline
}

// readDiskUsers reads each VM after since, and the snapshots of those for which withSnapshots holds.
func (p *Provisioner) readDiskUsers(ctx context.Context, since generation, withSnapshots func(*vmRecord) bool) (u diskUsers, err error) {
	if u.cluster, err = p.inventory.list(ctx, since); err != nil {
		return u, err
	}
	guests, _, err := p.scanGuests(ctx, u.cluster, u.cluster.Guests, since)
	if err != nil {
		return u, err
	}
	for _, guest := range guests {
		if guest.isContainer() {
			u.containers = append(u.containers, guest)
		} else {
			u.vms = append(u.vms, guest)
		}
	}
	u.unread = slices.DeleteFunc(slices.Clone(u.cluster.Guests), func(row proxmox.GuestResource) bool { return !u.cluster.offline(row.Node) })
	u.snapshots = map[int][]disks.VolumeID{}
	for _, vm := range u.vms {
		if withSnapshots == nil || !withSnapshots(vm) {
			continue
		}
		if u.snapshots[vm.Ref.ID], err = p.snapshotVolumes(ctx, vm); err != nil {
			return u, err
		}
	}
	return u, nil
}

// without leaves out some VMs.
func (u diskUsers) without(leave func(*vmRecord) bool) diskUsers {
	u.vms = slices.DeleteFunc(slices.Clone(u.vms), leave)
	return u
}

// reaches reports whether a guest on a node would get the same disk as one on another. A named volume is one in the
// whole cluster, even before it is made.
func (u diskUsers) reaches(a attachment, node, other string) bool {
	return a.isNamed() || node == other || (!a.isHostDisk() && !u.cluster.isLocal(a.storage))
}

// attached returns a guest that has the disk, or will after its next start.
func (u diskUsers) attached(a attachment, node string) *vmRecord {
	for _, vm := range u.vms {
		_, now := a.find(vm.config)
		_, soon := a.find(vm.afterPending)
		if (now || soon) && u.reaches(a, node, vm.Ref.Node) {
			return vm
		}
	}
	for _, ct := range u.containers {
		mounted := slices.ContainsFunc(ct.mountedVolumes(), func(id disks.VolumeID) bool { return a.is(string(id)) })
		if mounted && u.reaches(a, node, ct.Ref.Node) {
			return ct
		}
	}
	return nil
}

func attachedError(a attachment, vm *vmRecord) error {
	return fmt.Errorf("%w: %s (%s) has %s attached; detach it there first", ErrVolumeInUse, vm.Label(), vm.Name, a)
}

// checkFree fails if a VM has the disk, or can get it without looking at the others. Claims are not counted.
func (u diskUsers) checkFree(a attachment, node string) error {
	if vm := u.attached(a, node); vm != nil {
		return attachedError(a, vm)
	}
	for _, vm := range u.vms {
		switch {
		case !u.reaches(a, node, vm.Ref.Node):
		case slices.ContainsFunc(u.snapshots[vm.Ref.ID], func(id disks.VolumeID) bool { return a.is(string(id)) }):
			return fmt.Errorf("%w: a snapshot of %s (%s) has %s; delete the snapshot first", ErrVolumeInUse, vm.Label(), vm.Name, a)
		case a.isNotedBy(vm) && vm.hasHad(a):
			return fmt.Errorf("%w: %s is meant for %s (%s); set Detach in that VM's spec first", ErrVolumeInUse, a, vm.Label(), vm.Name)
		}
	}
	return nil
}

// isNotedBy reports whether the key, in a VM's mark, would mean this disk.
func (a attachment) isNotedBy(vm *vmRecord) bool {
	return vm.Marked && (!a.isNamed() || vm.Mark.Owner == a.owner)
}

// claimant returns the VM with the lowest ID that is about to attach the disk.
func (u diskUsers) claimant(a attachment, node string) (first *vmRecord) {
	for _, vm := range u.vms {
		claims := a.isNotedBy(vm) && slices.Contains(vm.Mark.Claims.Words(), a.key) && u.reaches(a, node, vm.Ref.Node)
		if claims && (first == nil || vm.Ref.ID < first.Ref.ID) {
			first = vm
		}
	}
	return first
}

func claimedError(a attachment, vm *vmRecord) error {
	return fmt.Errorf("%w: %s (%s) is about to attach %s", ErrVolumeInUse, vm.Label(), vm.Name, a)
}

// checkUnread fails if a guest that cannot be read may have a disk on shared storage. With byTags, that is only one
// whose tags say so, and the one that the volume belongs to.
func (u diskUsers) checkUnread(a attachment, byTags bool) error {
	if a.isHostDisk() || u.cluster.isLocal(a.storage) {
		return nil
	}
	belongsTo, _ := disks.VolumeID(a.file).Owner()
	for _, row := range u.unread {
		owner := stored.OwnerTag.Label(row.Tags) // a VM that was released has none
		tagged := slices.Contains(row.Tags, stored.VolumeTag.For(a.key)) && (!a.isNamed() || owner == a.owner || owner == "")
		if !byTags || tagged || row.VMID == belongsTo {
			return retry.Later.Errorf("%w: %s may have %s attached, and its node is offline", proxmox.ErrNodeUnreachable, rowLabel(row), a)
		}
	}
	return nil
}

// seesAllGuests reports a caller from whom the cluster's listing hides no guest.
func seesAllGuests(permissions proxmox.Permissions) bool {
	return permissions.Has("/vms/0", "VM.Audit")
}
