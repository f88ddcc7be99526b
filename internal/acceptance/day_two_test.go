//go:build acceptance

package acceptance

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// archive backs a VM up, and deletes the archive when the test ends.
func (r *run) archive(t *testing.T, spec provision.Spec, vm provision.VM, opts provision.BackupOptions) provision.Backup {
	b, err := r.provisioner.Backup(r.ctx, spec, r.storeOn(t, vm.Ref.Node, proxmox.ContentBackup).Name, opts)
	if err != nil && strings.Contains(err.Error(), "unable to find command 'lvcreate'") {
		t.Skip("vzdump takes no backup in snapshot mode on a node without LVM's tools")
	}
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.await(r.client.Storage.DeleteVolume(r.ctx, b.Node, b.ID))) })
	return b
}

func TestBackupOfARunningVM(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		r.storesFor(t, proxmox.ContentBackup)
		spec, vm := r.served(t, "runs-on")
		before := r.requireRunning(t, vm.Ref)
		assert.Equal(t, vm.Ref.ID, r.archive(t, spec, vm, provision.BackupOptions{}).VMID)
		assert.GreaterOrEqual(t, r.requireRunning(t, vm.Ref).Uptime, before.Uptime)
	})
}

func TestBackupAndRestore(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		r.storesFor(t, proxmox.ContentBackup)
		spec, _ := r.served(t, "backed-up")
		spec = withDataDisk(spec)
		spec.Disks[1].Options.Backup = new(false)
		spec.Description = "100% of it: ü"
		vm, err := r.provisioner.Ensure(r.ctx, spec)
		require.NoError(t, err)
		require.NoError(t, r.await(r.client.VMs.Stop(r.ctx, vm.Ref, proxmox.StopOptions{})))
		opts := provision.BackupOptions{Label: `before {{node}} \ ü`, Stop: true}
		b := r.archive(t, spec, vm, opts)
		_, err = r.provisioner.Ensure(r.ctx, spec)
		require.NoError(t, err)
		assert.Equal(t, opts.Label, b.Label)
		assert.Equal(t, []disks.Slot{"scsi1"}, b.Excluded)

		restored := func(t *testing.T, opts provision.RestoreOptions) provision.VM {
			got, err := r.provisioner.Restore(r.ctx, spec, b.ID, opts)
			require.NoError(t, err)
			assert.Equal(t, proxmox.VMStopped, got.State)
			assert.Equal(t, spec.Description, got.Description)
			after, err := r.provisioner.Ensure(r.ctx, spec)
			require.NoError(t, err)
			assert.Equal(t, got.Ref, after.Ref)
			assert.Equal(t, vm.UUID, after.UUID)
			assert.Equal(t, vm.Config.Boot, after.Config.Boot)
			r.requireRunning(t, after.Ref)
			r.hasSeed(t, after)
			r.settled(t, spec, after)
			return after
		}
		step(t, "a label makes one backup", func(t *testing.T) {
			r.readOnly(t, func() {
				again, err := r.provisioner.Backup(r.ctx, spec, b.ID.Storage(), opts)
				require.NoError(t, err)
				assert.Equal(t, b, again)
			})
		})
		step(t, "in place", func(t *testing.T) {
			after := restored(t, provision.RestoreOptions{Overwrite: true})
			assert.Equal(t, vm.Ref, after.Ref)
			assert.Equal(t, volumeIn(t, vm, "scsi1"), volumeIn(t, after, "scsi1"))
		})
		step(t, "once it is gone", func(t *testing.T) {
			r.destroy(t, spec, vm)
			backups, err := r.provisioner.Backups(r.ctx, spec)
			require.NoError(t, err)
			assert.Equal(t, []provision.Backup{b}, backups)
			r.readOnly(t, func() {
				_, err := r.provisioner.Restore(r.ctx, spec, b.ID, provision.RestoreOptions{})
				assert.ErrorIs(t, err, disks.ErrRefused)
			})
			assert.Equal(t, vm.Ref, restored(t, provision.RestoreOptions{AllowMissingDisks: true}).Ref)
		})
		step(t, "at another VMID", func(t *testing.T) {
			r.destroy(t, spec, vm)
			spec.VMID = r.freeIDOtherThan(t, vm.Ref.ID)
			after := restored(t, provision.RestoreOptions{AllowMissingDisks: true})
			assert.Equal(t, spec.VMID, after.Ref.ID)
			r.destroy(t, spec, after)
		})
	})
}

func TestRelease(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		spec, vm := r.served(t, "released")
		require.NoError(t, r.provisioner.Release(r.ctx, spec, provision.ReleaseOptions{}))
		defer func() { // so that it is cleaned up
			_, err := r.provisioner.Adopt(r.ctx, spec.Name, vm.Ref.ID)
			require.NoError(t, err)
			r.destroy(t, spec, vm)
		}()
		config := r.config(t, vm.Ref)
		assert.Empty(t, config.Description)
		assert.Empty(t, config.Tags)
		r.readOnly(t, func() {
			assert.NoError(t, r.provisioner.Destroy(r.ctx, spec))
			_, err := r.provisioner.Sweep(r.ctx, provision.SweepOptions{Remove: true})
			assert.NoError(t, err)
		})
		r.requireRunning(t, vm.Ref)
		r.hasSeed(t, vm)
	})
}

func TestPowerKeepAndAShutdownBeforeTheDestroy(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		spec, vm := r.served(t, "shut-down")
		spec.Power = provision.PowerKeep
		spec.Shutdown.BeforeDestroy = true
		require.NoError(t, r.await(r.client.VMs.Suspend(r.ctx, vm.Ref, proxmox.SuspendOptions{})))
		careful := spec
		careful.Shutdown.NeverForce = true
		r.readOnly(t, func() {
			paused, err := r.provisioner.Ensure(r.ctx, spec)
			require.NoError(t, err)
			assert.Equal(t, proxmox.VMPaused, paused.State)
			assert.ErrorIs(t, r.provisioner.Destroy(r.ctx, careful), provision.ErrNoShutdown)
		})
		require.NoError(t, r.await(r.client.VMs.Resume(r.ctx, vm.Ref)))

		began := time.Now().Add(-2 * time.Second)
		r.destroy(t, spec, vm)
		tasks, err := r.client.Tasks.List(r.ctx, vm.Ref.Node, proxmox.TaskListOptions{VMID: vm.Ref.ID})
		require.NoError(t, err)
		var types []string
		for _, task := range tasks {
			if task.UPID.Started().After(began) {
				types = append(types, task.UPID.Type())
			}
		}
		assert.Contains(t, types, "qmshutdown")
		assert.NotContains(t, types, "qmstop")
	})
}

func TestMove(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		spec, vm := r.served(t, "moved")
		spec.Placement.Nodes = nil
		_, err := r.client.VMs.MigrationLimits(r.ctx, vm.Ref)
		require.NoError(t, err)
		for _, on := range r.storesFor(t, proxmox.ContentImages) {
			if on.node == vm.Ref.Node || on.Name != spec.Disks[0].Storage {
				continue
			}
			moved, err := r.provisioner.Move(r.ctx, spec, on.node, provision.MoveOptions{Offline: true})
			require.NoError(t, err)
			assert.Equal(t, on.node, moved.Ref.Node)
			r.requireRunning(t, moved.Ref)
			r.settled(t, spec, moved)
			r.destroy(t, spec, moved)
			return
		}
		t.Skip("no second node has the storage")
	})
}
