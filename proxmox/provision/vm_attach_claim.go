package provision

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// A disk is attached in three parts. The VM's mark claims it; then every other VM is read; and only if none has or
// claims the disk is it made and attached. Of two VMs that race, at least one sees the other's claim. The one with the
// higher ID then takes its claim back, and the other waits to see that.

// claimWait is how long a blocking call waits for another VM's claim to be taken back.
const claimWait = 2 * time.Minute

// attachSteps is the step that attaches the absent disks, whose claims an earlier step has written, and their growth.
func (g *desired) attachSteps(s *observed, config *proxmox.VMConfig, absent []attachment) ([]step, error) {
	next := step{phase: PhaseDisks, do: func(ctx context.Context, e env) (result, error) {
		if w, err := g.settleClaims(ctx, e, s, absent); w != nil || err != nil {
			return result{wait: w}, err
		}
		return g.attachClaimed(ctx, e, s, absent)
	}}
	var growth []step
	for _, a := range absent {
		file, action := a.file, "attach "+a.String()
		if a.isNamed() {
			volume, err := s.named.locate(a, s.hasHad(a))
			if err != nil {
				return nil, err
			}
			file = cmp.Or(string(volume.ID), a.storage+":vm-100-"+a.key+"-new")
			if volume.ID == "" {
				action = fmt.Sprintf("make %s, blank and of %s, on %s", a, a.size, a.storage)
				next.allocates = append(next.allocates, allocation{a.slot, a.storage, a.size, true})
				next.storageLockKey = s.cluster.storageKey(s.Ref.Node, a.storage)
			} else {
				growth = append(growth, a.growSteps(s, volume.Size)...)
			}
		}
		with := config.Clone()
		if err := a.set(with, file); err != nil {
			return nil, err
		}
		write := with.Changes()[0]
		change := s.describeChange(write)
		change.Description = fmt.Sprintf("%s: %s", a.slot, action)
		if s.running() && slices.ContainsFunc(s.pending, func(c proxmox.ConfigChange) bool { return c.Key == write.Key }) {
			change.Impact = NeedsRestart
		}
		next.changes, next.writes = append(next.changes, change), append(next.writes, write)
	}
	return append([]step{next}, growth...), nil
}

func (a attachment) set(config *proxmox.VMConfig, file string) error {
	drive, err := a.drive(file)
	if err != nil {
		return retry.Permanent.Wrap(err)
	}
	return config.Set(string(a.slot), drive.String())
}

// isOwners reports a VM of this owner. Only their snapshots are read before a disk is attached.
func (p *Provisioner) isOwners(vm *vmRecord) bool { return vm.Mark.Owner == p.owner }

// settleClaims returns nothing if the disks are this VM's to attach.
func (g *desired) settleClaims(ctx context.Context, e env, s *observed, absent []attachment) (*wait, error) {
	users, err := e.p.readDiskUsers(ctx, e.p.inventory.now(), e.p.isOwners)
	if err != nil {
		return nil, err
	}
	users = users.without(func(vm *vmRecord) bool { return vm.Ref.ID == s.Ref.ID })
	sameName := users.without(func(vm *vmRecord) bool { return !vm.Is(g.id) })
	var w *wait
	for _, a := range absent {
		if err := users.checkUnread(a, !g.untagged); err != nil {
			return nil, err
		}
		if sameName.checkFree(a, s.Ref.Node) != nil || sameName.claimant(a, s.Ref.Node) != nil {
			return nil, retry.Conflict.Errorf("another VM of this name has %s", a) // the next search sees to that VM
		}
		lost := users.checkFree(a, s.Ref.Node)
		switch rival := users.claimant(a, s.Ref.Node); {
		case lost != nil || rival == nil:
		case rival.Ref.ID < s.Ref.ID:
			lost = claimedError(a, rival)
		default:
			w = waitFor(PhaseDisks, "%s (%s) to give up its claim on %s", rival.Ref, rival.Name, a).atMost(claimWait)
		}
		if lost != nil {
			next, m := s.config.Clone(), s.Mark
			m.Claims = ""
			g.setMarkAndTags(next, m)
			return nil, cmp.Or(e.client.VMs.Update(ctx, s.Ref, next), lost)
		}
	}
	return w, nil
}

// attachClaimed makes the volumes that do not exist, and turns the claims into attachments in one write.
func (g *desired) attachClaimed(ctx context.Context, e env, s *observed, absent []attachment) (result, error) {
	var search volumeSearch
	if slices.ContainsFunc(absent, attachment.isNamed) {
		var err error
		e.p.inventory.forgetPermissions(ctx)
		if search, err = e.p.searchVolumes(ctx, e.p.inventory.now()); err != nil {
			return result{}, err
		}
	}
	next, m := s.config.Clone(), s.Mark
	m.Claims, m.Attached = "", map[disks.Slot]string{}
	maps.Copy(m.Attached, s.Mark.Attached)
	for _, a := range absent {
		file := a.file
		if a.isNamed() {
			id, err := provideVolume(ctx, e, s, search, a)
			if err != nil {
				return result{}, err
			}
			file = string(id)
		}
		if err := a.set(next, file); err != nil {
			return result{}, err
		}
		m.Attached[a.slot] = a.key
	}
	g.setMarkAndTags(next, m)
	return g.update(ctx, e, s, next)
}

// provideVolume returns the ID of a named volume on the VM's node, and makes the volume if it is proved not to exist.
func provideVolume(ctx context.Context, e env, s *observed, search volumeSearch, a attachment) (disks.VolumeID, error) {
	volume, err := search.locate(a, s.hasHad(a))
	if err != nil || volume.ID != "" {
		return volume.ID, cmp.Or(err, checkNode(volume, s.Ref.Node))
	}
	if gaps := search.gaps(); gaps != nil {
		e.warn(ctx, "%s is not on %s, and is made there, although not every other storage could be searched: %v", a, a.storage, gaps)
	}
	storage, _ := s.cluster.storage(s.Ref.Node, a.storage)
	name, err := volumeFileName(a, storage.Type)
	if err != nil {
		return "", err
	}
	return e.client.Storage.AllocateVolume(ctx, proxmox.Allocation{
		Node: s.Ref.Node, Storage: a.storage, VMID: e.p.VolumeVMID(), Name: name, Size: a.size, Format: cmp.Or(a.format, disks.FormatRaw),
	})
}

// checkNode refuses a local volume to a VM on another node.
func checkNode(volume StoredVolume, node string) error {
	if volume.ID == "" || volume.Shared || volume.Node == node {
		return nil
	}
	return fmt.Errorf("%w: the volume %s is local to %s, and the VM is on %s: move the VM there, or make it anew",
		disks.ErrRefused, volume.Name, volume.Node, node)
}
