package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// planDisks says what becomes of each disk of the archive, and of the VM that is overwritten.
func (j *vmRestore) planDisks(ctx context.Context, site *restoreSite, plan *restorePlan) error {
	present := disks.Set{}
	if site.vm != nil {
		present = site.vm.config.Disks
	}
	archived := j.archive.vm.config.Disks
	for drive := range archived.All() {
		if !holdsData(drive) {
			continue
		}
		if err := j.planDisk(ctx, site, plan, drive, present); err != nil {
			return err
		}
	}
	for drive := range present.All() {
		slot := drive.Slot()
		saved, _ := archived.Get(slot)
		volume, _ := drive.Volume()
		size, _ := drive.Size()
		switch own := slices.Contains(site.vm.ownedVolumes(), volume); {
		case !holdsData(drive) || plan.mark.Restore.Fixes[string(slot)] == drive.String():
		case !own && j.vm.spec.attachesAt(slot):
		case !own:
			plan.add(string(slot), false, "detach %s, which keeps its data", drive.File())
		case holdsData(saved) && !isExcluded(saved):
			plan.deletes = append(plan.deletes, volume)
			plan.room[volume.Storage()] -= size
			plan.add(string(slot), true, "delete %s", volume)
		case saved.Slot() == "" && j.vm.spec.wantsSlot(slot):
			plan.mark.Restore.Fixes[string(slot)] = drive.String()
			plan.add(string(slot), false, "keep %s as it is now, since it is newer than the backup", slot)
		default:
			plan.add(string(slot), false, "leave %s as an unused disk, since the backup has no %s", volume, slot)
		}
	}
	if site.vm != nil && site.vm.hasSnapshots() {
		plan.add("parent", true, "delete all snapshots")
	}
	return nil
}

func (j *vmRestore) planDisk(ctx context.Context, site *restoreSite, plan *restorePlan, drive disks.Drive, present disks.Set) error {
	slot, fixes := drive.Slot(), plan.mark.Restore.Fixes
	volume, _ := drive.Volume()
	if !isExcluded(drive) {
		size, _ := drive.Size()
		plan.room[cmp.Or(j.opts.Storage, volume.Storage(), "local")] += size // Proxmox's choice for a disk of the node
	}
	switch now, _ := present.Get(slot); {
	case j.vm.spec.attachesAt(slot) && !slices.Contains(j.archive.vm.ownedVolumes(), volume):
		return j.planAttached(ctx, site, plan, drive)
	case !isExcluded(drive):
		plan.add(string(slot), false, "fill %s from the backup", slot)
		return nil
	case holdsData(now):
		fixes[string(slot)] = now.String()
	case site.failed != nil || !slices.Contains(j.archive.vm.ownedVolumes(), volume):
		nodes, err := j.p.nodesWith(ctx, site.cluster, volume)
		if err != nil {
			return err
		}
		if owner, _ := volume.Owner(); owner == site.ref.ID && slices.Contains(nodes, site.ref.Node) {
			fixes[string(slot)] = drive.String()
		} else if len(nodes) > 0 || volume == "" {
			plan.add(string(slot), false, "leave %s empty: the backup has no copy of %s, which keeps its data", slot, drive.File())
			return nil
		}
	}
	if fixes[string(slot)] != "" {
		plan.add(string(slot), false, "keep %s as it is now, since it has backup=0", slot)
		return nil
	}
	return j.planMissing(plan, drive)
}

func (j *vmRestore) planMissing(plan *restorePlan, drive disks.Drive) error {
	if !j.opts.AllowMissingDisks {
		return fmt.Errorf("%w: %s had backup=0, so its data is not in the backup, and %s is not there any more: set AllowMissingDisks",
			disks.ErrRefused, drive.Slot(), drive.File())
	}
	delete(plan.mark.Attached, drive.Slot())
	plan.add(string(drive.Slot()), false, "leave %s empty, since its data is not in the backup", drive.Slot())
	return nil
}

// planAttached is for a named volume or an attachment that the spec still has. A restore never writes to those.
func (j *vmRestore) planAttached(ctx context.Context, site *restoreSite, plan *restorePlan, drive disks.Drive) error {
	slot := drive.Slot()
	if volume, ok := drive.Volume(); ok {
		nodes, err := j.p.nodesWith(ctx, site.cluster, volume)
		switch {
		case err != nil:
			return err
		case len(nodes) == 0 && isExcluded(drive):
			return j.planMissing(plan, drive)
		case len(nodes) == 0:
			return fmt.Errorf("%w: %s is not there any more. Set Detach for it, and the backup's copy stays in %s as a disk of the VM",
				disks.ErrRefused, volume, slot)
		}
		plan.nodes = append(plan.nodes, nodes)
	}
	if isExcluded(drive) {
		plan.add(string(slot), false, "keep %s as it is now", drive.File())
		return nil
	}
	plan.mark.Restore.Fixes[string(slot)] = emptySlot
	plan.add(string(slot), false, "keep %s as it is now, and leave the backup's copy of it as an unused disk", drive.File())
	return nil
}

// nodesWith lists the nodes that can reach a volume. It fails where a storage that may have it cannot be asked.
func (p *Provisioner) nodesWith(ctx context.Context, l *listing, volume disks.VolumeID) (nodes []string, err error) {
	owner, _ := volume.Owner()
	for _, s := range l.storagesWith(proxmox.ContentImages) {
		if s.Name != volume.Storage() {
			continue
		}
		volumes, err := p.client.Storage.Volumes(ctx, s.Node, s.Name, proxmox.VolumeOptions{Content: proxmox.ContentImages, VMID: owner})
		switch {
		case err != nil:
			return nil, err
		case !hasVolume(volumes, volume):
		case s.Shared:
			return l.onlineNodes(), nil
		default:
			nodes = append(nodes, s.Node)
		}
	}
	if len(nodes) == 0 && l.isLocal(volume.Storage()) && len(l.onlineNodes()) < len(l.Nodes) {
		return nil, retry.Later.Errorf("%w: %s may be on a node that is offline", proxmox.ErrNodeUnreachable, volume)
	}
	return nodes, nil
}
