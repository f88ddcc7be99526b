package provision

import (
	"context"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

// scanTTL is how long a read of the whole cluster serves the calls that began before it.
const scanTTL = 30 * time.Second

// sharedRead is the latest result of a read that many calls need.
type sharedRead[T any] struct {
	mu    semaphore
	value T
	began generation
	at    time.Time
}

// get returns a result that was read after since.
func (s *sharedRead[T]) get(ctx context.Context, v *inventory, since generation, read func() (T, error)) (value T, err error) {
	if err := s.mu.acquire(ctx); err != nil {
		return value, err
	}
	defer s.mu.release()
	if s.began > since && time.Since(s.at) < scanTTL {
		return s.value, nil
	}
	began := v.now()
	if value, err = read(); err == nil {
		s.value, s.began, s.at = value, began, time.Now()
	}
	return value, err
}

// inParallel calls read for each item, with a time limit for a node that has died since the listing.
func inParallel[T any](ctx context.Context, items []T, read func(ctx context.Context, i int, item T)) error {
	var reads errgroup.Group
	reads.SetLimit(parallelReads)
	for i, item := range items {
		reads.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
			defer cancel()
			read(ctx, i, item)
			return nil
		})
	}
	_ = reads.Wait() // read keeps its own errors
	return ctx.Err()
}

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
func (v *inventory) volumesByOwner(ctx context.Context, l *listing, since generation) (map[int][]ownedVolume, error) {
	return v.volumes.get(ctx, v, since, func() (map[int][]ownedVolume, error) {
		storages := l.storagesWith(proxmox.ContentImages)
		lists := make([][]proxmox.Volume, len(storages))
		err := inParallel(ctx, storages, func(ctx context.Context, i int, s proxmox.StorageResource) {
			lists[i], _ = v.client.Storage.Volumes(ctx, s.Node, s.Name, proxmox.VolumeOptions{Content: proxmox.ContentImages})
		})
		owned := map[int][]ownedVolume{}
		for i, list := range lists {
			for _, volume := range list {
				owned[volume.VMID] = append(owned[volume.VMID], ownedVolume{storages[i].Node, volume.ID})
			}
		}
		return owned, err
	})
}

// taskLog is the guests that have had a task of one type.
type taskLog struct {
	taskType string
	guests   map[int]bool
	complete bool
}

// guestsWithTask asks the log of every online node. It is complete if the caller may see all tasks there.
func (v *inventory) guestsWithTask(ctx context.Context, l *listing, taskType string) (guests map[int]bool, complete bool, err error) {
	permissions, err := v.held(ctx)
	if err != nil {
		return nil, false, err
	}
	nodes := l.onlineNodes()
	if slices.ContainsFunc(nodes, func(node string) bool { return !permissions.Has("/nodes/"+node, "Sys.Audit") }) {
		return nil, false, nil
	}
	log, err := v.taskLogs.get(ctx, v, l.began, func() (taskLog, error) {
		lists, errs := make([][]proxmox.Task, len(nodes)), make([]error, len(nodes))
		err := inParallel(ctx, nodes, func(ctx context.Context, i int, node string) {
			lists[i], errs[i] = v.client.Tasks.List(ctx, node, proxmox.TaskListOptions{Type: taskType, Limit: allTasks})
		})
		log := taskLog{taskType: taskType, guests: map[int]bool{}, complete: errors.Join(errs...) == nil}
		for _, task := range slices.Concat(lists...) {
			vmid, _ := strconv.Atoi(task.UPID.ID())
			log.guests[vmid] = true
		}
		return log, err
	})
	return log.guests, log.complete && log.taskType == taskType, err
}
