package provision

import (
	"context"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

// ownedVolume is a volume whose name says that it belongs to a VMID.
type ownedVolume struct {
	node string
	id   disks.VolumeID
}

// mayHoldData is false only for a cloud-init drive, which Proxmox generates.
func (v ownedVolume) mayHoldData() bool {
	name := v.id.Name()
	return !strings.HasSuffix(strings.TrimSuffix(name, path.Ext(name)), "-cloudinit")
}

// volumesByOwner lists the disks of all storages. A storage that cannot be listed is passed over.
func (v *clusterReads) volumesByOwner(ctx context.Context, l *listing, since generation) (map[int][]ownedVolume, error) {
	return readShared(ctx, v, readKey{kind: "disks"}, since, func() (map[int][]ownedVolume, error) {
		storages := l.storagesWith(proxmox.ContentImages)
		lists := readEach(ctx, storages, nodeOfStorage, nodeTimeout, func(ctx context.Context, s proxmox.StorageResource) ([]proxmox.Volume, error) {
			return v.client.Storage.Volumes(ctx, s.Node, s.Name, proxmox.VolumeOptions{Content: proxmox.ContentImages})
		})
		owned := map[int][]ownedVolume{}
		for i, list := range lists {
			for _, volume := range list.value {
				owned[volume.VMID] = append(owned[volume.VMID], ownedVolume{storages[i].Node, volume.ID})
			}
		}
		return owned, nil
	})
}

// taskLog is the guests that have had a task of one type.
type taskLog struct {
	guests   map[int]bool
	complete bool
}

// guestsWithTask asks the log of every online node. It is complete if the caller may see all tasks there.
func (v *clusterReads) guestsWithTask(ctx context.Context, l *listing, taskType string) (guests map[int]bool, complete bool, err error) {
	permissions, err := v.held(ctx)
	if err != nil {
		return nil, false, err
	}
	nodes := l.onlineNodes()
	if slices.ContainsFunc(nodes, func(node string) bool { return !permissions.Has("/nodes/"+node, "Sys.Audit") }) {
		return nil, false, nil
	}
	log, err := readShared(ctx, v, readKey{kind: "tasks", name: taskType}, l.began, func() (taskLog, error) {
		lists := readEach(ctx, nodeRefs(nodes), nodeOfRef, nodeTimeout, func(ctx context.Context, ref proxmox.VMRef) ([]proxmox.Task, error) {
			return v.client.Tasks.List(ctx, ref.Node, proxmox.TaskListOptions{Type: taskType, Limit: allTasks})
		})
		log := taskLog{guests: map[int]bool{}, complete: true}
		for _, list := range lists {
			log.complete = log.complete && list.err == nil
			for _, task := range list.value {
				vmid, _ := strconv.Atoi(task.UPID.ID())
				log.guests[vmid] = true
			}
		}
		return log, nil
	})
	return log.guests, log.complete, err
}
