package provision

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

// checkMounts is what ties a container to its node. None moves while it runs.
func (c *moveCheck) checkMounts(context.Context) error {
	s := c.s
	c.notOnline = append(c.notOnline, "a container cannot move while it runs")
	if sourceOf(s.vmRecord).LocalDevices {
		return cannotMove("it has a bind mount or a device of %s: have root take that off, or mark a bind mount as shared", s.Ref.Node)
	}
	for _, slot := range s.localSlots() {
		volume := s.volumeAt(slot)
		storage, _ := s.cluster.storage(s.Ref.Node, volume.Storage())
		switch {
		case isLinkedVolume(volume):
			return cannotMove("%s is a linked clone on the local storage %s: move it to another storage first", slot, storage.Name)
		case !slices.Contains(s.ownedVolumes(), volume):
			return cannotMove("%s holds %s, which is on a local storage and is not the container's own", slot, volume)
		case slices.ContainsFunc(c.g.container.Mounts, func(w disks.MountWant) bool { return w.Volume == volume }):
			return cannotMove("the spec names the volume %s, and a migration may give its ID to another: want the slot alone", volume)
		case c.opts.Storage != "" && slices.ContainsFunc(c.g.Disks, func(w disks.Want) bool {
			return w.Slot == slot && w.Storage != "" && w.Storage != c.opts.Storage
		}):
			return cannotMove("the spec wants %s on another storage than %s, so Ensure would move it again", slot, c.opts.Storage)
		case s.hasSnapshots() && storage.Type != "zfspool" && storage.Type != "btrfs":
			return cannotMove("%s has a snapshot, which cannot leave a storage of the type %s: delete the snapshot", volume, storage.Type)
		}
	}
	return nil
}

// mountCopies lists the mounted volumes that a migration copies. The storage may be unset.
func (s *observed) mountCopies(node, storage string) (copies []diskCopy) {
	for _, v := range sourceOf(s.vmRecord).Volumes {
		if s.isContainer() && s.cluster.isLocal(v.Storage) {
			copies = append(copies, diskCopy{
				kind: byMigration, slot: disks.Slot(v.Name), node: node, storage: cmp.Or(storage, v.Storage), size: disks.Size(v.SizeBytes),
			})
		}
	}
	return copies
}

// clearFailedMigration comes before a container migrates, and returns the tasks that must end first. A migration that
// fails leaves its copies on the target. Those of a new container are deleted if the task's log names them, since its
// VMID was chosen for owning no volume. Any other may be a replica or hold data, so it is only reported.
func (g *desired) clearFailedMigration(ctx context.Context, e env, s *observed, node string) (deletions []proxmox.UPID, err error) {
	if len(s.mountCopies(node, "")) == 0 {
		return nil, nil
	}
	tasks, _, err := tasksOf(ctx, e, s.Ref)
	last := slices.IndexFunc(tasks, func(t proxmox.Task) bool { return t.UPID.Type() == "vzmigrate" })
	if last < 0 || !taskFailed(tasks[last]) {
		return nil, err
	}
	left, err := localVolumesOn(ctx, e, s, node)
	if err != nil {
		return nil, err
	}
	_, failure := e.client.Tasks.Status(ctx, tasks[last].UPID)
	var log string
	if task, ok := errors.AsType[*proxmox.TaskError](failure); ok {
		log = strings.Join(task.Log, "\n")
	}
	isNew := !s.Mark.Built && !s.used && !s.Mark.Adopted() && g.ids.First != g.ids.Last
	for _, volume := range left {
		// Proxmox lists the volumes of a free VMID only on a storage that also takes VM disks.
		wasChecked := s.cluster.takes(node, volume.Storage(), proxmox.ContentImages)
		isCopy := isNew && wasChecked && strings.Contains(log, "stale volume copy '"+string(volume)+"'")
		if may, _ := e.p.inventory.may(ctx, "/storage/"+volume.Storage(), "Datastore.Allocate"); !isCopy || !may {
			e.warn(ctx, "a failed migration may have left %s on %s: unless it is a replica, run `pvesm free %[1]s` there", volume, node)
			continue
		}
		res, err := deleteVolumeStep(ownedVolume{node, volume}, "which a failed migration left").do(ctx, e)
		if err != nil {
			return nil, err
		}
		deletions = append(deletions, res.tasks...)
	}
	return deletions, nil
}

// localVolumesOn lists what another node's own storages hold for a container's VMID.
func localVolumesOn(ctx context.Context, e env, s *observed, node string) (ids []disks.VolumeID, err error) {
	for _, storage := range s.cluster.storagesWith(proxmox.ContentContainerRoot) {
		if storage.Node != node || storage.Shared {
			continue
		}
		volumes, err := e.client.Storage.Volumes(ctx, node, storage.Name, proxmox.VolumeOptions{Content: proxmox.ContentContainerRoot, VMID: s.Ref.ID})
		if err != nil && !errors.Is(err, proxmox.ErrPermission) {
			return nil, err
		}
		for _, volume := range volumes {
			ids = append(ids, volume.ID)
		}
	}
	return ids, nil
}
