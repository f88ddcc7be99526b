//go:build acceptance

package acceptance

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

// apply checks that a want takes these steps, and that applying it again plans nothing and writes nothing.
func (r *run) apply(t *testing.T, ref proxmox.VMRef, want disks.Want, steps ...disks.StepKind) {
	t.Helper()
	plan, err := r.client.VMs.ApplyDisks(r.ctx, ref, []disks.Want{want}, proxmox.ApplyDisksOptions{})
	require.NoError(t, err)
	var taken []disks.StepKind
	for _, step := range plan {
		taken = append(taken, step.Kind)
	}
	require.Equal(t, steps, taken)
	r.readOnly(t, func() {
		plan, err := r.client.VMs.ApplyDisks(r.ctx, ref, []disks.Want{want}, proxmox.ApplyDisksOptions{})
		require.NoError(t, err)
		require.Empty(t, plan)
	})
}

// hasDisks checks that the VM has these disks and no others, in its config and on its node's storages alike. It
// returns their volumes.
func (r *run) hasDisks(t *testing.T, ref proxmox.VMRef, want map[disks.Slot]disks.Size) map[disks.Slot]disks.VolumeID {
	t.Helper()
	stored := map[disks.VolumeID]disks.Size{}
	for _, s := range r.storesFor(t, proxmox.ContentImages) {
		if s.node != ref.Node {
			continue
		}
		volumes, err := r.client.Storage.Volumes(r.ctx, s.node, s.Name,
			proxmox.VolumeOptions{Content: proxmox.ContentImages, VMID: ref.ID})
		require.NoError(t, err)
		for _, v := range volumes {
			if !r.existed(v.ID) {
				stored[v.ID] = v.Size
			}
		}
	}

	have, volumes := map[disks.Slot]disks.Size{}, map[disks.Slot]disks.VolumeID{}
	for drive := range r.config(t, ref).Disks.All() {
		if id, ok := drive.Volume(); ok && drive.Kind() != disks.KindISO {
			have[drive.Slot()], volumes[drive.Slot()] = stored[id], id
			if size, _ := drive.Size(); drive.Slot().Bus() != disks.Unused {
				assert.Equal(t, stored[id], size, "the size that the config notes for %s", id)
			}
		}
	}
	require.Equal(t, want, have)
	require.Len(t, stored, len(want))
	return volumes
}

func (r *run) existed(id disks.VolumeID) bool {
	return slices.ContainsFunc(r.nodes, func(node string) bool { return r.before[file{node, id}] })
}

// Each kind of storage names, sizes and moves volumes in its own way, so the cases run on one of each.
func TestDisksChangeInPlaceAndOnlyOnce(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		var done []store
		for _, s := range slices.Backward(r.storesFor(t, proxmox.ContentImages)) { // the last node is seldom the endpoint
			if !slices.ContainsFunc(done, func(d store) bool { return d.Type == s.Type && d.Shared == s.Shared }) {
				done = append(done, s)
				t.Run(s.Name, func(t *testing.T) { r.diskCases(t, r.blankVM(t, "disks-"+s.Type+sharing(s), s), s) })
			}
		}
	})
}

func sharing(s store) string {
	if s.Shared {
		return "-shared"
	}
	return "-local"
}

func (r *run) diskCases(t *testing.T, ref proxmox.VMRef, on store) {
	type sizes = map[disks.Slot]disks.Size
	const small, large = 16 * disks.MiB, 48 * disks.MiB
	boot := r.hasDisks(t, ref, sizes{"scsi0": small})["scsi0"]
	var data disks.VolumeID

	step(t, "grow", func(t *testing.T) {
		r.apply(t, ref, disks.Want{Slot: disks.Boot, Size: large}, disks.StepGrow)
		assert.Equal(t, boot, r.hasDisks(t, ref, sizes{"scsi0": large})["scsi0"])
	})
	step(t, "refuse to shrink", func(t *testing.T) {
		r.readOnly(t, func() {
			_, err := r.client.VMs.ApplyDisks(r.ctx, ref, []disks.Want{{Slot: "scsi0", Size: small}}, proxmox.ApplyDisksOptions{})
			assert.ErrorAs(t, err, new(*disks.ShrinkError))
		})
		assert.ErrorContains(t, r.await(r.client.VMs.Resize(r.ctx, ref, "scsi0", small, proxmox.ResizeOptions{})), "shrinking")
		r.hasDisks(t, ref, sizes{"scsi0": large})
	})
	step(t, "add", func(t *testing.T) {
		r.apply(t, ref, disks.Want{Slot: "scsi1", Size: small}, disks.StepCreate)
		data = r.hasDisks(t, ref, sizes{"scsi0": large, "scsi1": small})["scsi1"]
		assert.Equal(t, on.Name, data.Storage())
	})
	step(t, "change options", func(t *testing.T) {
		options := disks.Options{
			Discard: new(true), SSD: new(true), Backup: new(false), Cache: disks.CacheWriteBack, Serial: "a,b=c d",
			Read: disks.Throttle{MBps: new(12.5)},
		}
		r.apply(t, ref, disks.Want{Slot: "scsi1", Options: options}, disks.StepSetOptions)
		r.apply(t, ref, disks.Want{Slot: "scsi1", Options: disks.Options{Clear: []string{"cache"}}}, disks.StepSetOptions)
		drive, _ := r.config(t, ref).Disks.Get("scsi1")
		options.Cache = ""
		assert.Equal(t, options, drive.Options())
		assert.Equal(t, data, r.hasDisks(t, ref, sizes{"scsi0": large, "scsi1": small})["scsi1"])
	})
	step(t, "move slot", func(t *testing.T) {
		r.apply(t, ref, disks.Want{Slot: "virtio0", From: disks.Boot}, disks.StepMoveSlot)
		assert.Equal(t, boot, r.hasDisks(t, ref, sizes{"virtio0": large, "scsi1": small})["virtio0"])
		assert.Equal(t, []string{"virtio0"}, r.config(t, ref).Boot)
	})
	step(t, "move storage", func(t *testing.T) {
		stores := r.storesFor(t, proxmox.ContentImages)
		i := slices.IndexFunc(stores, func(s store) bool { return s.node == on.node && s.Name != on.Name })
		if i < 0 {
			t.Skipf("%s has only one storage for disks", on.node)
		}
		r.apply(t, ref, disks.Want{Slot: "scsi1", Storage: stores[i].Name}, disks.StepMoveStorage)
		data = r.hasDisks(t, ref, sizes{"virtio0": large, "scsi1": small})["scsi1"]
		assert.Equal(t, stores[i].Name, data.Storage())
	})
	step(t, "detach", func(t *testing.T) {
		r.apply(t, ref, disks.Want{Slot: "scsi1", Volume: data, Remove: disks.Detach}, disks.StepDetach)
		assert.Equal(t, data, r.hasDisks(t, ref, sizes{"virtio0": large, "unused0": small})["unused0"])
	})
	step(t, "re-attach", func(t *testing.T) {
		r.apply(t, ref, disks.Want{Slot: "scsi2", Volume: data}, disks.StepAttach)
		assert.Equal(t, data, r.hasDisks(t, ref, sizes{"virtio0": large, "scsi2": small})["scsi2"])
	})
	step(t, "destroy", func(t *testing.T) {
		r.apply(t, ref, disks.Want{Slot: "scsi2", Volume: data, Remove: disks.Destroy}, disks.StepDetach, disks.StepDestroy)
		assert.Equal(t, boot, r.hasDisks(t, ref, sizes{"virtio0": large})["virtio0"])
	})
}
