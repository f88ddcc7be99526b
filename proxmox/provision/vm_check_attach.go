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

// checkAttachments finds what would keep the spec's volumes and attachments out of their slots.
func (c *vmCheck) checkAttachments(ctx context.Context) {
	if c.partial {
		return
	}
	for _, a := range c.g.attachments {
		drive, attached := a.find(c.s.config)
		switch {
		case a.detach && attached && isOn(c.config.Protection):
			c.fail(TopicVM, fmt.Errorf("%w, so Proxmox refuses to detach %s from %s: turn off its protection", proxmox.ErrProtected, a, drive.Slot()))
		case a.detach || attached:
		case a.isNamed():
			c.checkNamed(ctx, a)
		case !a.isHostDisk():
			c.checkExisting(ctx, a)
		}
	}
	c.checkOtherUsers(ctx)
}

func (c *vmCheck) checkNamed(ctx context.Context, a attachment) {
	volume, _ := c.s.named.only(a.key) // its error would have left no steps
	if err := checkNode(volume, c.node); err != nil {
		c.fail(TopicStorage, err)
	}
	storage, usable := c.useStorage(ctx, a.field, a.storage, proxmox.ContentImages)
	if volume.ID != "" {
		return
	}
	if _, err := volumeFileName(a, storage.Type); usable && err != nil {
		c.fail(TopicStorage, err)
	}
	if row, taken := c.s.cluster.guest(c.p.VolumeVMID()); taken {
		c.fail(TopicStorage, retry.Permanent.Errorf("%w: %s has the VMID that the owner's volumes belong to, and they could be "+
			"destroyed with it: give that guest another VMID", disks.ErrRefused, row.Ref()))
	}
}

// checkExisting is for a volume that is given by its ID, and for an ISO.
func (c *vmCheck) checkExisting(ctx context.Context, a attachment) {
	id, path := disks.VolumeID(a.file), "/storage/"+a.storage
	belongsTo, owned := id.Owner()
	switch {
	case c.holds(path, "Datastore.Allocate"):
	case a.isISO():
		c.need(path, "Datastore.Audit", "Datastore.AllocateSpace")
	case owned:
		c.need(path, "Datastore.Audit")
		c.need(fmt.Sprint("/vms/", belongsTo), "VM.Config.Disk")
	default:
		c.need(path, "Datastore.Allocate")
	}
	if _, usable := c.useStorage(ctx, a.field, a.storage, contentOf(id)); !usable {
		return
	}
	listed, ok := c.files(ctx, c.node, a.storage, contentOf(id))
	if ok && !hasVolume(listed, id) {
		c.fail(TopicStorage, missing(proxmox.ObjectVolume, "%s: %s does not list %s to this caller", a.field, c.node, id))
	}
}

// checkOtherUsers refuses a disk that another VM has, before it is attached and before each later start. A VM of the
// same name is no obstacle to attaching: it is gone by then.
func (c *vmCheck) checkOtherUsers(ctx context.Context) {
	absent := c.g.unattached(c.s.config)
	startsAgain := c.starts && c.s.Mark.Built && !c.s.seenUnbuilt
	disksWanted := c.g.unattached(nil)
	if len(absent) == 0 && (!startsAgain || len(disksWanted) == 0) {
		return
	}
	var since generation
	if c.fresh || startsAgain {
		since = c.began
	}
	users, err := c.p.readDiskUsers(ctx, since, func(vm *vmRecord) bool { return len(absent) > 0 && c.p.isOwners(vm) })
	if err != nil {
		c.note(err)
		return
	}
	users = users.without(func(vm *vmRecord) bool { return vm.Is(c.g.id) })
	for _, a := range disksWanted {
		if _, attached := a.find(c.s.config); !attached {
			c.checkFree(users, a)
		} else if vm := users.attached(a, c.node); vm != nil && c.starts {
			c.fail(TopicStorage, attachedError(a, vm))
		}
	}
	if len(absent) > 0 && c.permissions != nil && !seesAllGuests(c.permissions) {
		c.warn(TopicPrivilege, "without VM.Audit on /vms, only the VMs that the caller can see are checked for having %s attached", absent[0])
	}
}

func (c *vmCheck) checkFree(users diskUsers, a attachment) {
	claimed := slices.Contains(c.s.Mark.Claims.Words(), a.key) // then it is for the step to refuse, which takes the claim back
	err := users.checkFree(a, c.node)
	if rival := users.claimant(a, c.node); err == nil && rival != nil && !claimed {
		err = claimedError(a, rival)
	}
	if err != nil {
		c.add(problem{topic: TopicStorage, err: err, firstStep: claimed})
	}
	if err := users.checkUnread(a, !c.g.untagged); err != nil {
		c.fail(TopicNode, err)
	}
}

// addAttachments notes the privileges that volumes and attachments take.
func (n needs) addAttachments(g *desired) {
	for _, a := range g.attachments {
		belongsTo, owned := disks.VolumeID(a.file).Owner()
		switch {
		case a.detach || a.isHostDisk():
		case a.isNamed():
			n.onStorage(a.storage, "Datastore.AllocateSpace", "Datastore.Audit")
			n.on(fmt.Sprint("/vms/", stored.VolumeVMID(a.owner)), "VM.Config.Disk")
		case owned:
			n.onStorage(a.storage, "Datastore.Audit")
			n.on(fmt.Sprint("/vms/", belongsTo), "VM.Config.Disk")
		default:
			n.onStorage(a.storage, "Datastore.Audit")
		}
	}
}
