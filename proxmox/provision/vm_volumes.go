package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// ownedVolumes lists the volumes that go with the VM when it is destroyed.
func (m *vmRecord) ownedVolumes() []disks.VolumeID {
	owned := slices.DeleteFunc(m.volumes(), func(v disks.VolumeID) bool {
		owner, ok := v.Owner()
		return !ok || owner != m.Ref.ID
	})
	slices.Sort(owned)
	return slices.Compact(owned)
}

func (m *vmRecord) freeing(volumes []disks.VolumeID) *stored.Freeing {
	if len(volumes) == 0 || m.isContainer() { // a container's destroy fails at a volume that it cannot free
		return nil
	}
	return &stored.Freeing{Node: m.Ref.Node, VMID: m.Ref.ID, UUID: m.uuid(), Volumes: volumes}
}

// freedBy returns what a config write frees, which can only be a cloud-init drive.
func (m *vmRecord) freedBy(next *proxmox.VMConfig) *stored.Freeing {
	drive, _ := m.config.Disks.CloudInit()
	volume, had := drive.Volume()
	if _, stays := next.Disks.Find(volume); !had || stays {
		return nil
	}
	return m.freeing([]disks.VolumeID{volume})
}

// checkUnshared reads every VM and container that can reach the volumes, since Proxmox keeps no record of who uses one.
func (d *vmDriver) checkUnshared(ctx context.Context, e env, h harm) error {
	since := d.p.inventory.now()
	l, err := d.p.inventory.list(ctx, since)
	if err != nil {
		return err
	}
	ref := h.guest.Ref
	local := !slices.ContainsFunc(h.deletes, func(v disks.VolumeID) bool { return !l.isLocal(v.Storage()) })
	rows := slices.DeleteFunc(slices.Clone(l.Guests), func(row proxmox.GuestResource) bool {
		return row.VMID == ref.ID || (local && row.Node != ref.Node)
	})
	vms, offline, err := d.p.scanGuests(ctx, l, rows, since)
	if err != nil {
		return err
	}
	for _, other := range vms {
		for _, used := range other.volumes() {
			for _, ours := range h.deletes {
				reachable := other.Ref.Node == ref.Node || !l.isLocal(ours.Storage())
				if reachable && (used == ours || isLinkedTo(used, ours)) {
					return fmt.Errorf("%w: %s belongs to %s and would be deleted, but %s (%s) depends on it; "+
						"detach it there, or give it to that %s", ErrVolumeInUse, ours, h.guest.Label(), other.Label(), other.Name, other.Noun)
				}
			}
		}
	}
	if len(offline) > 0 {
		e.warn(ctx, "cannot check whether a guest on %s, which is offline, has attached a disk of %s", strings.Join(offline, " or "), h.guest.Label())
	}
	return nil
}

// isLinkedTo reports a linked clone's volume, whose name begins with that of its base.
func isLinkedTo(volume, base disks.VolumeID) bool {
	return strings.HasPrefix(string(volume), string(base)+"/")
}

func (d *vmDriver) confirmFreed(ctx context.Context, e env, f stored.Freeing) (next action, settled bool, err error) {
	left, err := d.stillThere(ctx, e, f)
	if err != nil || len(left) == 0 {
		return action{}, err == nil, err
	}
	// Only now is the owner asked for: a volume that exists while its VMID is free is nobody's.
	free, err := e.client.Cluster.IDFree(ctx, f.VMID)
	if err != nil {
		return action{}, false, err
	}
	if !free {
		vm, err := d.p.readVM(ctx, proxmox.VMRef{Node: f.Node, ID: f.VMID}, "")
		switch {
		case err != nil && classify(err) != retry.Conflict:
			return action{}, false, err
		case err != nil || vm.Lock != "":
			return action{}, false, nil
		case vm.uuid() != f.UUID: // another VM has the ID, and perhaps the names
			return action{}, true, nil
		}
		left = slices.DeleteFunc(left, func(v ownedVolume) bool { return v.mayHoldData() || slices.Contains(vm.volumes(), v.id) })
		if len(left) == 0 { // the step has not had its effect yet
			return action{}, false, nil
		}
	}
	if !d.mayDelete(ctx, left[0].id.Storage()) {
		e.warn(ctx, "Proxmox failed to free %s, and the caller may not delete it: run `pvesm free %[1]s` on %s", left[0].id, f.Node)
		return action{}, true, nil
	}
	return take(deleteVolumeStep(left[0], "which Proxmox failed to free")), false, nil
}

// stillThere also finds a cloud-init drive that an earlier write failed to free.
func (d *vmDriver) stillThere(ctx context.Context, e env, f stored.Freeing) ([]ownedVolume, error) {
	var storages []string
	for _, volume := range f.Volumes {
		storages = append(storages, volume.Storage())
	}
	slices.Sort(storages)
	var left []ownedVolume
	for _, storage := range slices.Compact(storages) {
		volumes, err := e.client.Storage.Volumes(ctx, f.Node, storage, proxmox.VolumeOptions{Content: proxmox.ContentImages, VMID: f.VMID})
		if err != nil && !errors.Is(err, proxmox.ErrPermission) {
			return nil, retry.Transient.Errorf("cannot confirm that %v are gone: %w", f.Volumes, err)
		}
		for _, volume := range volumes {
			if v := (ownedVolume{f.Node, volume.ID}); slices.Contains(f.Volumes, v.id) || !v.mayHoldData() {
				left = append(left, v)
			}
		}
	}
	return left, nil
}

func (d *vmDriver) mayDelete(ctx context.Context, storage string) bool {
	may, err := d.p.inventory.may(ctx, "/storage/"+storage, "Datastore.Allocate")
	return may || err != nil // the server has the last word
}

func (d *vmDriver) freeLeftovers(volumes []ownedVolume) (step, bool) {
	i := slices.IndexFunc(volumes, func(v ownedVolume) bool { return !v.mayHoldData() })
	if i < 0 {
		return step{}, false
	}
	return deleteVolumeStep(volumes[i], "which is left over and would fail the clone"), true
}

func deleteVolumeStep(v ownedVolume, why string) step {
	return step{phase: PhaseDisks, summary: fmt.Sprintf("delete %s, %s", v.id, why), do: func(ctx context.Context, e env) (result, error) {
		return started(e.client.Storage.DeleteVolume(ctx, v.node, v.id))
	}}
}

// leftOnTarget finds a cloud-init drive that a killed migration left. The next migration would give the VM's drive
// another name, and no seed could be delivered after that.
func leftOnTarget(ctx context.Context, e env, s *observed, node, storage string) (ownedVolume, error) {
	drive, _ := s.config.Disks.CloudInit()
	own, ok := drive.Volume()
	storage = cmp.Or(storage, own.Storage())
	if !ok || !s.cluster.isLocal(own.Storage()) || !s.cluster.isLocal(storage) {
		return ownedVolume{}, nil
	}
	volumes, err := e.client.Storage.Volumes(ctx, node, storage, proxmox.VolumeOptions{Content: proxmox.ContentImages, VMID: s.Ref.ID})
	if errors.Is(err, proxmox.ErrPermission) {
		return ownedVolume{}, nil
	}
	for _, volume := range volumes {
		if v := (ownedVolume{node, volume.ID}); !v.mayHoldData() {
			return v, nil
		}
	}
	return ownedVolume{}, err
}

func hasVolume(volumes []proxmox.Volume, id disks.VolumeID) bool {
	return slices.ContainsFunc(volumes, func(v proxmox.Volume) bool { return v.ID == id })
}
