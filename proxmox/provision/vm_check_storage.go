package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// storageStatus is a storage as the VM's node sees it. The listing serves until it speaks against a step.
func (c *vmCheck) storageStatus(ctx context.Context, name string) (s proxmox.StorageStatus, found, ok bool) {
	for _, row := range c.s.cluster.Storages {
		if !c.fresh && row.Node == c.node && row.Name == name && row.Active {
			return proxmox.StorageStatus{
				Name: name, Type: row.Type, Content: row.Content, Enabled: true, Active: true, Total: row.Total, Free: row.Total - row.Used,
			}, true, true
		}
	}
	all, ok := c.storages(ctx, c.node)
	if i := slices.IndexFunc(all, func(s proxmox.StorageStatus) bool { return s.Name == name }); i >= 0 {
		return all[i], true, true
	}
	return s, false, ok
}

// useStorage reports whether a storage is known to work. An empty content is for a volume that is there already.
func (c *vmCheck) useStorage(ctx context.Context, field, name string, content proxmox.Content) (proxmox.StorageStatus, bool) {
	s, found, ok := c.storageStatus(ctx, name)
	switch {
	case !ok:
	case !found && c.holds("/storage/"+name, "Datastore.Audit", "Datastore.AllocateSpace"): // otherwise it is only hidden
		c.fail(TopicStorage, missing(proxmox.ObjectStorage, "%s: there is no storage %q", field, name))
	case !found:
	case content != "" && !slices.Contains(s.Content, content):
		c.add(problem{
			topic: TopicStorage, err: invalid("%s: the storage %s does not have the content type %q", field, name, content),
			suggestion: addContentCommand(name, s.Type, s.Content, content),
		})
	case !s.Enabled:
		c.fail(TopicStorage, retry.Later.Errorf("%s: the storage %s is not enabled on %s", field, name, c.node))
	case !s.Active:
		c.fail(TopicStorage, retry.Transient.Errorf("%s: the storage %s is not online on %s", field, name, c.node))
	default:
		return s, true
	}
	return s, false
}

// addContentCommand is empty for a type of storage that cannot hold the content.
func addContentCommand(storage, kind string, has []proxmox.Content, content proxmox.Content) string {
	holdsFiles := slices.Contains([]string{"dir", "nfs", "cifs", "btrfs"}, kind) || (kind == "cephfs" && content != proxmox.ContentImages)
	if content == "" || !holdsFiles || slices.Contains(has, content) {
		return ""
	}
	var list []string
	for _, c := range has {
		list = append(list, string(c))
	}
	return "pvesm set " + storage + " --content " + strings.Join(append(list, string(content)), ",")
}

// allocation is space that a disk step takes.
type allocation struct {
	slot    disks.Slot
	storage string
	size    disks.Size
	isNew   bool // it makes a volume
}

// allocations follows each disk through the clone, the migration and the disk steps.
func (o *outcome) allocations() []allocation {
	bySlot, byVolume := map[disks.Slot]allocation{}, map[disks.VolumeID]allocation{}
	for drive := range o.s.config.Disks.All() {
		volume, _ := drive.Volume()
		size, _ := drive.Size()
		disk := allocation{storage: o.storageAfterMove(volume.Storage()), size: size}
		bySlot[drive.Slot()], byVolume[volume] = disk, disk
	}
	var all []allocation
	for _, step := range o.diskSteps() {
		disk := bySlot[cmp.Or(step.From, step.Slot)]
		switch step.Kind {
		case disks.StepAttach:
			disk = byVolume[step.Volume]
		case disks.StepCreate, disks.StepImport:
			disk = allocation{storage: step.Storage, size: step.Size}
			all = append(all, allocation{step.Slot, step.Storage, step.Size, true})
		case disks.StepMoveStorage:
			disk.storage = step.Storage
			all = append(all, allocation{step.Slot, step.Storage, disk.size, true})
		case disks.StepGrow:
			all = append(all, allocation{step.Slot, disk.storage, max(step.Size-disk.size, 0), false})
			disk.size = step.Size
		default:
		}
		bySlot[step.Slot] = disk
	}
	for _, step := range o.steps {
		all = append(all, step.allocates...)
	}
	return all
}

// storageAfterMove is where a volume is once the VM has been cloned and migrated.
func (o *outcome) storageAfterMove(storage string) string {
	if o.create != nil && o.create.at.Clone != nil {
		storage = cmp.Or(o.create.at.Clone.Storage, storage)
	}
	if o.node != o.s.Ref.Node && !o.s.cluster.isShared(storage) {
		return cmp.Or(o.s.Mark.Storage, storage)
	}
	return storage
}

func (c *vmCheck) checkDiskStorages(ctx context.Context) {
	need := map[string]disks.Size{}
	usable := map[string]proxmox.StorageStatus{}
	for _, a := range c.allocations() {
		var content proxmox.Content
		if a.isNew {
			content = c.g.diskContent()
		}
		if s, ok := c.useStorage(ctx, string(a.slot), a.storage, content); ok && s.Total > 0 {
			usable[a.storage] = s
			need[a.storage] += a.size
		}
	}
	if c.create == nil { // placement has found room for a new VM, by its policy
		for _, name := range sortedKeys(need) {
			c.checkRoom(ctx, usable[name], need[name])
		}
	}
	if !c.starts || c.moves() {
		return
	}
	for drive := range c.config.Disks.All() {
		volume, ok := drive.Volume()
		leaves := slices.ContainsFunc(c.diskSteps(), func(s disks.Step) bool { return s.Kind == disks.StepDetach && s.Slot == drive.Slot() })
		if ok && drive.Slot().Bus() != disks.Unused && !leaves {
			c.useStorage(ctx, string(drive.Slot()), volume.Storage(), "")
		}
	}
}

// checkRoom refuses only where a volume takes all its space at once.
func (c *vmCheck) checkRoom(ctx context.Context, s proxmox.StorageStatus, need disks.Size) {
	if need <= s.Free {
		return
	}
	thick := s.Type == "lvm"
	if s.Type == "zfspool" {
		config, err := c.storageConfig(ctx, s.Name)
		thick = err == nil && !config.Sparse()
	}
	text := fmt.Sprintf("the disks need %s more on %s, which has %s free", need, s.Name, s.Free/disks.MiB*disks.MiB)
	switch {
	case thick:
		first := c.allocations()[0]
		growsFirst := c.steps[0].disk.Kind == disks.StepGrow && planOf(c.steps).Impact() == InPlace && !c.s.Hibernated()
		c.add(problem{
			topic: TopicCapacity, err: retry.Later.Errorf("%w: %s", proxmox.ErrNoSpace, text),
			firstStep: growsFirst && first.storage == s.Name && first.size > s.Free,
		})
	case float64(need) > float64(s.Free)*c.p.policy.ThinOvercommit:
		c.warn(TopicCapacity, "%s: it may fill up as they are used", text)
	}
}

// checkDiskRemovals finds what keeps a volume where it is: protection, or a snapshot.
func (c *vmCheck) checkDiskRemovals(ctx context.Context) {
	var deletions []disks.Step
	for _, step := range c.diskSteps() {
		removesKey := step.Kind == disks.StepDetach || step.Kind == disks.StepDestroy || step.Kind == disks.StepMoveSlot
		if removesKey && isOn(c.config.Protection) {
			c.fail(TopicVM, fmt.Errorf("%w, so Proxmox refuses the step %q: turn off its protection", proxmox.ErrProtected, step))
		}
		if step.Volume != "" && (step.Kind == disks.StepMoveStorage || step.Kind == disks.StepDestroy) {
			deletions = append(deletions, step)
		}
	}
	if len(deletions) == 0 || c.create != nil {
		return
	}
	snapshots, err := c.p.client.Snapshots.List(ctx, c.s.Ref)
	c.note(err)
	for _, snapshot := range snapshots {
		config, err := c.p.client.Snapshots.Config(ctx, c.s.Ref, snapshot.Name)
		if err != nil {
			c.note(err)
			continue
		}
		for _, step := range deletions {
			if drive, held := config.Disks.Find(step.Volume); held && drive.Slot().Bus() != disks.Unused {
				c.fail(TopicVM, heldBySnapshot(step, snapshot.Name))
			}
		}
	}
}

func heldBySnapshot(step fmt.Stringer, snapshot string) error {
	return fmt.Errorf("%w: the step %q deletes a volume that the snapshot %q holds: delete the snapshot first", disks.ErrRefused, step, snapshot)
}
