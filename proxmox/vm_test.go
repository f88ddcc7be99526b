package proxmox_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func (l vmLab) state(ref proxmox.VMRef) proxmox.PowerState {
	l.t.Helper()
	status, err := l.VMs.Status(l.ctx, ref)
	require.NoError(l.t, err)
	return status.State
}

func TestEachPowerActionReachesItsState(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		ref := labRunning
		assert.ErrorIs(t, l.outcome(l.VMs.Start(l.ctx, ref)), proxmox.ErrRunning)
		l.done(l.VMs.Suspend(l.ctx, ref, proxmox.SuspendOptions{}))
		assert.Equal(t, proxmox.VMPaused, l.state(ref))
		l.done(l.VMs.Resume(l.ctx, ref))
		assert.Equal(t, proxmox.VMRunning, l.state(ref))

		boots := l.stored(ref).Boots
		l.done(l.VMs.Reset(l.ctx, ref))
		assert.Equal(t, boots+1, l.stored(ref).Boots)

		l.done(l.VMs.Suspend(l.ctx, ref, proxmox.SuspendOptions{Storage: "ceph"}))
		assert.Equal(t, "suspended", l.config(ref).Lock)
		l.done(l.VMs.Start(l.ctx, ref))
		l.done(l.VMs.Shutdown(l.ctx, ref, proxmox.ShutdownOptions{Timeout: time.Minute}))
		assert.Equal(t, proxmox.VMStopped, l.state(ref))
		l.done(l.VMs.Stop(l.ctx, ref, proxmox.StopOptions{}))
	})
}

func TestUnderHATheStateIsAwaitedAfterTheTask(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		l.done(l.VMs.Start(l.ctx, labStopped))
		require.Equal(t, proxmox.VMStopped, l.state(labStopped), "the task only files the request")
		status, err := l.VMs.WaitState(l.ctx, labStopped, proxmox.VMRunning)
		require.NoError(t, err)
		assert.True(t, status.HAManaged)
		assert.True(t, l.stored(labStopped).Running)
	}, underHA)
}

func TestAWaitEndsWhenHAGivesUp(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		require.NoError(t, l.cluster.SetVMConfig(labStopped.ID, "cicustom", "user=cephfs:snippets/missing.yaml"))
		l.done(l.VMs.Start(l.ctx, labStopped))
		_, err := l.VMs.WaitState(l.ctx, labStopped, proxmox.VMRunning)
		assert.ErrorIs(t, err, proxmox.ErrHAFailed)

		resource := proxmox.HAResource{VMID: labStopped.ID, State: proxmox.HAStopped}
		assert.ErrorContains(t, l.HA.EnsureResource(l.ctx, resource), "must be disabled")
		resource.State = proxmox.HADisabled
		assert.NoError(t, l.HA.EnsureResource(l.ctx, resource))
	}, underHA)
}

func TestAWaitThatRunsOutSaysWhatItSaw(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		ctx, cancel := context.WithTimeout(l.ctx, time.Minute)
		defer cancel()
		_, err := l.VMs.WaitState(ctx, labStopped, proxmox.VMRunning)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "VM 100 on pve1 to be running (last seen: stopped)")
		assert.Less(t, len(l.cluster.Requests()), 45, "polling slows down")

		_, err = l.VMs.WaitState(l.ctx, proxmox.VMRef{Node: "pve1", ID: 555}, proxmox.VMStopped)
		assert.ErrorIs(t, err, proxmox.ErrVMGone)
	})
}

func TestAWaitFollowsAVMThatHARecoversFromADeadNode(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		require.NoError(t, l.cluster.SetNodeDown(labRunning.Node, true))
		status, err := l.VMs.WaitState(l.ctx, labRunning, proxmox.VMRunning)
		require.NoError(t, err)
		assert.NotEqual(t, labRunning.Node, status.Ref.Node)
		assert.Equal(t, l.stored(labRunning).Node, status.Ref.Node)
	}, underHA)
}

func TestAnHAMigrationIsAwaitedUntilTheVMIsThereAndUnlocked(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		l.done(l.VMs.Migrate(l.ctx, labRunning, "pve3", proxmox.MigrateOptions{Online: true}))
		require.Equal(t, "pve2", l.stored(labRunning).Node, "the task only files the request")
		status, err := l.VMs.WaitNode(l.ctx, labRunning, "pve3")
		require.NoError(t, err)
		assert.Empty(t, l.config(status.Ref).Lock)

		require.NoError(t, l.HA.Migrate(l.ctx, labRunning.ID, "pve4", proxmox.HAMigrateOptions{}))
		status, err = l.VMs.WaitNode(l.ctx, labRunning, "pve4")
		require.NoError(t, err)
		assert.Equal(t, proxmox.VMRef{Node: "pve4", ID: labRunning.ID}, status.Ref)
	}, underHA)
}

func TestAnHAMigrationThatFailsEndsTheWait(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		require.NoError(t, l.VMs.Update(l.ctx, labRunning, settingsOf(t, "scsi1", "local-lvm:1")))
		require.NoError(t, l.cluster.SetNodeDown("pve3", true))
		require.NoError(t, l.cluster.SetStorageOffline("local-lvm", "pve4", true)) // HA takes local disks along
		l.done(l.VMs.Migrate(l.ctx, labRunning, "pve4", proxmox.MigrateOptions{Online: true}))
		_, err := l.VMs.WaitNode(l.ctx, labRunning, "pve4")
		assert.ErrorIs(t, err, proxmox.ErrHAFailed)
	}, underHA)
}

func TestDestroyingAnHAResourceNeedsPurge(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		assert.ErrorIs(t, l.outcome(l.VMs.Destroy(l.ctx, labStopped, proxmox.DestroyOptions{})), proxmox.ErrHAManaged)
		l.done(l.VMs.Destroy(l.ctx, labStopped, proxmox.DestroyOptions{Purge: true}))
		_, err := l.HA.Resource(l.ctx, labStopped.ID)
		assert.ErrorIs(t, err, proxmox.ErrNotFound)
	}, underHA)
}

func TestDestroyRightAfterAnHAStopIsRefusedUntilTheVMIsDown(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		purge := proxmox.DestroyOptions{Purge: true}
		l.done(l.VMs.Stop(l.ctx, labRunning, proxmox.StopOptions{}))
		assert.ErrorIs(t, l.outcome(l.VMs.Destroy(l.ctx, labRunning, purge)), proxmox.ErrRunning)

		_, err := l.VMs.WaitState(l.ctx, labRunning, proxmox.VMStopped)
		require.NoError(t, err)
		l.done(l.VMs.Destroy(l.ctx, labRunning, purge))
		_, err = l.VMs.Locate(l.ctx, labRunning.ID)
		assert.ErrorIs(t, err, proxmox.ErrVMGone)
		assert.Empty(t, l.cluster.Leaks())
	}, underHA)
}

func TestASharedTemplateReachesLocalStorageOnAnotherNodeByMigration(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		opts := proxmox.CloneOptions{Name: "copy", Node: "pve2", Storage: "local-lvm"}
		assert.ErrorContains(t, l.outcome(l.VMs.Clone(l.ctx, labTemplate, 200, opts)), "non-shared storage")

		opts.Node, opts.Storage = "pve1", "ceph"
		l.done(l.VMs.Clone(l.ctx, labTemplate, 200, opts))
		ref := proxmox.VMRef{Node: "pve1", ID: 200}
		l.done(l.VMs.MoveDisk(l.ctx, ref, "scsi0", proxmox.MoveDiskOptions{Storage: "local-lvm", DeleteSource: true}))
		l.done(l.VMs.Migrate(l.ctx, ref, "pve2", proxmox.MigrateOptions{StorageMap: keyValues{"local-lvm": "local-lvm"}}))
		assert.Equal(t, "pve2", l.stored(ref).Node)
		assert.Contains(t, l.stored(ref).Config["scsi0"], "local-lvm:")
		assert.Empty(t, l.cluster.Leaks())
	})
}

func TestALostRaceForAVMIDIsErrExists(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		for _, taken := range []proxmox.VMRef{labStopped, labRunning} { // refused in the reply, and in the task
			assert.ErrorIs(t, l.outcome(l.VMs.Clone(l.ctx, labTemplate, taken.ID, proxmox.CloneOptions{})), proxmox.ErrExists)
		}
	})
}

func TestResizeIsAbsoluteAndItsTaskCarriesTheRefusal(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		for _, size := range []disks.Size{20 * disks.GiB, 20 * disks.GiB, 21*disks.GiB + 512} {
			l.done(l.VMs.Resize(l.ctx, labRunning, "scsi0", size, proxmox.ResizeOptions{}))
			boot, _ := l.config(labRunning).Disks.Boot()
			got, _ := boot.Size()
			assert.Equal(t, size, got)
		}
		assert.ErrorContains(t, l.outcome(l.VMs.Resize(l.ctx, labRunning, "scsi0", disks.GiB, proxmox.ResizeOptions{})), "shrinking")
		assert.ErrorContains(t, l.outcome(l.VMs.Resize(l.ctx, labRunning, "scsi0", 30, proxmox.ResizeOptions{})), "20 * disks.GiB")
	})
}

func TestUnlinkDestroysOnlyWhenAsked(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		exists := func() bool {
			_, ok := l.cluster.Volume("pve1", "ceph:vm-100-disk-0")
			return ok
		}
		require.NoError(t, l.VMs.Unlink(l.ctx, labStopped, "scsi0", proxmox.UnlinkOptions{}))
		assert.ErrorIs(t, l.VMs.Unlink(l.ctx, labStopped, "unused0", proxmox.UnlinkOptions{}), proxmox.ErrInvalid)
		assert.ErrorIs(t, l.VMs.Unlink(l.ctx, labStopped, "scsi1,unused0", proxmox.UnlinkOptions{}), proxmox.ErrInvalid)
		assert.True(t, exists())
		require.NoError(t, l.VMs.Unlink(l.ctx, labStopped, "unused0", proxmox.UnlinkOptions{Destroy: true}))
		assert.False(t, exists())
	})
}

func TestKeysAreSentInOrderOrNotAtAll(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		assert.ErrorIs(t, l.VMs.SendKeys(l.ctx, labRunning, "a", "b\nquit"), proxmox.ErrInvalid)
		require.NoError(t, l.VMs.SendKeys(l.ctx, labRunning, "shift-a", "ret"))
		assert.Equal(t, []string{"shift-a", "ret"}, l.stored(labRunning).Keys)
	})
}

func TestSnapshotsAreListedWithoutThePresentStateAndRollBack(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		l.done(l.Snapshots.Create(l.ctx, labRunning, "one", proxmox.SnapshotOptions{Description: "first", Memory: true}))
		require.NoError(t, l.VMs.Update(l.ctx, labRunning, &proxmox.VMConfig{Name: "later"}))
		time.Sleep(time.Second)
		l.done(l.Snapshots.Create(l.ctx, labRunning, "another", proxmox.SnapshotOptions{}))
		assert.ErrorIs(t, l.outcome(l.Snapshots.Create(l.ctx, labRunning, "one", proxmox.SnapshotOptions{})), proxmox.ErrExists)

		list, err := l.Snapshots.List(l.ctx, labRunning)
		require.NoError(t, err)
		require.Len(t, list, 2)
		assert.Equal(t, []proxmox.Snapshot{
			{Name: "one", Description: "first", Memory: true, Time: list[0].Time},
			{Name: "another", Parent: "one", Current: true, Time: list[1].Time},
		}, list)
		old, err := l.Snapshots.Config(l.ctx, labRunning, "one")
		require.NoError(t, err)
		assert.Equal(t, "db", old.Name)

		l.done(l.Snapshots.Rollback(l.ctx, labRunning, "one", proxmox.RollbackOptions{}))
		assert.Equal(t, "db", l.config(labRunning).Name)
		l.done(l.Snapshots.Delete(l.ctx, labRunning, "another", proxmox.DeleteSnapshotOptions{}))
		assert.Equal(t, []string{"one"}, l.stored(labRunning).Snapshots)
	})
}

func TestANodesVMsAreListedInOrder(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		list, err := l.VMs.List(l.ctx, "pve1")
		require.NoError(t, err)
		require.Len(t, list, 2)
		assert.Equal(t, []proxmox.VMRef{labStopped, labTemplate}, []proxmox.VMRef{list[0].Ref, list[1].Ref})
		assert.True(t, list[1].Template)
	}, onVersion(proxmoxtest.Version84))
}
