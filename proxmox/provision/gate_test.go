package provision_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestEnsureNeverRecreatesAnOldVMAfterAPowerCycle(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(boots(proxmoxtest.GuestHealthy, proxmoxtest.GuestRuncmdFailed)), func(w *world) {
		w.killAfter(http.MethodPost, startPath, web(recreating(1)))
		time.Sleep(time.Hour)
		old := w.only()
		w.stopByHand(proxmox.VMRef{Node: old.Node, ID: old.VMID})
		_, err := w.provisioner().Ensure(w.ctx, web(recreating(1)))
		assert.ErrorIs(w, err, guest.ErrFailed)
		assert.Equal(w, old.Config["smbios1"], w.only().Config["smbios1"])
	})
}

func TestEnsureKeepsADiscardedVMThatNobodyRemovedInTime(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(boots(proxmoxtest.GuestNoAgent)), func(w *world) {
		ctx, p, kill := w.mortal()
		w.AddFault(proxmoxtest.Fault{Path: clonePath, Nth: 2, After: true, Hook: func(proxmoxtest.Request) { kill() }})
		_, err := p.Ensure(ctx, web(recreating(1)))
		require.ErrorIs(w, err, context.Canceled)
		require.Len(w, w.made(), 2)
		first := w.made()[0]
		require.Contains(w, first.Config["description"], "state=discarded")

		time.Sleep(time.Hour)
		assert.Equal(w, first.VMID, w.ensure(web()).Ref.ID)
		assert.Equal(w, 1, w.only().Boots)
		w.requireTidy()
	})
}

func TestReconcileDoesNotRollBackWithProgressFromLongAgo(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(boots(proxmoxtest.GuestNoAgent)), func(w *world) {
		spec := web(rollingBack, recreating(0))
		var status provision.Status
		var err error
		for status.Phase != provision.PhaseBooting {
			time.Sleep(status.RetryAfter)
			status, err = w.provisioner().Reconcile(w.ctx, spec, status.Progress)
			require.NoError(w, err)
		}
		time.Sleep(time.Hour)
		for err == nil {
			status, err = w.provisioner().Reconcile(w.ctx, spec, status.Progress)
		}
		assert.True(w, provision.IsPermanent(err))
		assert.True(w, w.only().Running)
	})
}

func TestEnsureDoesNotRemoveADuplicateThatSomeoneHasStarted(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		used := marked(101, "new")
		used.Running = true
		require.NoError(w, errors.Join(w.AddVM(marked(100, "kept")), w.AddVM(used)))
		_, err := w.provisioner().Ensure(w.ctx, web(within(100, 103)))
		assert.ErrorIs(w, err, provision.ErrDuplicate)
		assert.Empty(w, writes(w.Requests()))
	})
}

func TestDestroyLooksAgainBeforeItRepeatsARequest(t *testing.T) {
	t.Parallel()
	for _, request := range [][2]string{{http.MethodPost, "/nodes/*/qemu/*/status/stop"}, {http.MethodDelete, destroyPath}} {
		inWorld(t, demo(), func(w *world) {
			vmid := w.ensure(web()).Ref.ID
			var taken proxmoxtest.VM
			w.AddFault(proxmoxtest.Fault{
				Method: request[0], Path: request[1], Nth: 1, Status: 595, Message: "No route to host",
				Hook: func(proxmoxtest.Request) { taken = w.takeOver(vmid, withOtherOwner) },
			})
			require.NoError(w, w.provisioner().Destroy(w.ctx, web()))
			w.requireUntouched(taken)
		})
	}
}

func TestDestroyReadsTheMarkAfterItsSlowChecks(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		vmid := w.ensure(web(poweredOff)).Ref.ID
		var taken proxmoxtest.VM
		w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/tasks", Nth: 1, Hook: func(proxmoxtest.Request) { taken = w.takeOver(vmid, withOtherOwner) }})
		require.NoError(w, w.provisioner().Destroy(w.ctx, web()))
		w.requireUntouched(taken)
	})
}

func TestNoCallDeletesAVolumeThatAnotherVMUses(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		ref := w.ensure(web(withDataDisk)).Ref
		volume := w.volumeIn(ref, "scsi1")
		borrower := proxmoxtest.VM{VMID: 100, Node: "pve4", Config: map[string]string{"name": "borrower"}}
		require.NoError(w, errors.Join(w.AddVM(borrower), w.SetVMConfig(100, "scsi3", volume)))

		destroyErr := w.provisioner().Destroy(w.ctx, web())
		_, moveErr := w.provisioner().Ensure(w.ctx, web(withDataDisk, func(s *provision.Spec) { s.Disks[1].Storage = "local-lvm" }))
		_, removeErr := w.provisioner().Ensure(w.ctx, web(func(s *provision.Spec) {
			s.Disks = append(s.Disks, disks.Want{Slot: "scsi1", Volume: disks.VolumeID(volume), Remove: disks.Destroy})
		}))
		for _, err := range []error{destroyErr, moveErr, removeErr} {
			assert.ErrorIs(w, err, provision.ErrVolumeInUse)
			assert.ErrorContains(w, err, "VM 100 on pve4 (borrower)")
		}
		_, exists := w.Volume("", volume)
		assert.True(w, exists)
		assert.True(w, w.vm(ref).Running)
	})
}

func TestEnsureTakesNoVMIDThatOwnsVolumes(t *testing.T) {
	t.Parallel()
	const claim = "ceph:vm-9999-pvc-data"
	inWorld(t, demo(func(cfg *proxmoxtest.Config) { cfg.Volumes = []proxmoxtest.Volume{{ID: claim, SizeBytes: 1 << 30}} }), func(w *world) {
		assert.Equal(w, 9998, w.ensure(web(within(9998, 9999))).Ref.ID)
		_, err := w.provisioner().Ensure(w.ctx, web(named("web-2"), within(9998, 9999)))
		assert.ErrorIs(w, err, provision.ErrRangeFull)
		assert.ErrorContains(w, err, claim)
	})
}

func TestEnsureDeletesALeftoverCloudInitDriveOnlyWhereItMust(t *testing.T) {
	t.Parallel()
	leftover := func(cfg *proxmoxtest.Config) {
		cfg.Volumes = []proxmoxtest.Volume{{ID: "ceph:vm-100-cloudinit", SizeBytes: 4 << 20}}
	}
	inWorld(t, demo(leftover), func(w *world) {
		assert.Equal(w, 101, w.ensure(web(within(100, 101))).Ref.ID)
		_, left := w.Volume("", "ceph:vm-100-cloudinit")
		assert.True(w, left)
		assert.Equal(w, 100, w.ensure(web(named("web-2"), within(100, 100))).Ref.ID)
		w.requireTidy()
	})
}

func TestTwoKeptVMsAreAnErrorThatNamesBoth(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withBackups), func(w *world) {
		old := w.ensure(web(within(100, 100))).Ref
		archive := w.backUp(old)
		require.NoError(w, w.provisioner().Destroy(w.ctx, web(within(100, 100))))
		spec := web(within(101, 101))
		w.ensure(spec)
		w.beginRestore(old, archive)

		p := w.provisioner()
		assert.Empty(w, writes(w.requests(func() {
			destroyErr := p.Destroy(w.ctx, spec) // it begins during the restore
			_, ensureErr := p.Ensure(w.ctx, spec)
			_, getErr := p.Get(w.ctx, spec)
			_, planErr := p.Plan(w.ctx, spec)
			for _, err := range []error{destroyErr, ensureErr, getErr, planErr} {
				assert.ErrorIs(w, err, provision.ErrDuplicate)
				assert.Regexp(w, "VM 100 .* and VM 101 ", err)
			}
		})))
	})
}

func TestASeedStaysWhileACopyOrASnapshotHasIt(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		ref := w.ensure(web()).Ref
		w.await(w.client().VMs.Clone(w.ctx, ref, 100, proxmox.CloneOptions{Name: "keepsake", Description: "mine", Full: new(true)}))
		require.NoError(w, w.SetVMConfig(100, "tags", ""))
		require.NoError(w, w.provisioner().Destroy(w.ctx, web()))
		assert.Len(w, w.seeds(), 1)
	})
	inWorld(t, demo(), func(w *world) {
		spec := web(recreating(0))
		ref := w.ensure(spec).Ref
		w.snapshot(ref)
		spec.CloudInit.RemoveWhenReady = true
		w.ensure(spec)
		strays, err := w.provisioner().Sweep(w.ctx, provision.SweepOptions{Remove: true})
		require.NoError(w, err)
		assert.Empty(w, strays)

		w.rollBack(ref)
		w.await(w.client().VMs.Start(w.ctx, ref))
		w.ensure(spec)
		assert.Equal(w, "none,media=cdrom", w.vm(ref).Config["ide2"])

		w.await(w.client().Snapshots.Delete(w.ctx, ref, "before", proxmox.DeleteSnapshotOptions{}))
		_, err = w.provisioner().Sweep(w.ctx, provision.SweepOptions{Remove: true})
		require.NoError(w, err)
		assert.Empty(w, w.seeds())
	})
}

func TestDestroyFreesWhatProxmoxFailedToFree(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(withDataDisk, func(s *provision.Spec) { s.CloudInit = &provision.CloudInit{Native: &proxmox.CloudInit{User: "ops"}} })
		w.ensure(spec)
		release, err := w.HoldStorageLock("ceph", "")
		require.NoError(w, err)
		time.AfterFunc(time.Minute, release)
		require.NoError(w, w.provisioner().Destroy(w.ctx, spec))
		assert.Equal(w, 3, w.count(http.MethodDelete, "/nodes/*/storage/...")-w.failedTasks("imgdel"))
		w.requireTidy()
	})
}

func (w *world) failedTasks(taskType string) int {
	return len(slices.DeleteFunc(w.Tasks(), func(task proxmoxtest.Task) bool { return task.Type != taskType || task.ExitStatus == "OK" }))
}

func TestTheAdviceForALockFitsIt(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		ref := w.ensure(web()).Ref
		for _, lock := range []string{"backup", "snapshot", "rollback", "migrate"} {
			require.NoError(w, w.SetVMConfig(ref.ID, "lock", lock))
			err := w.provisioner().Destroy(w.ctx, web())
			require.ErrorIs(w, err, provision.ErrLeftoverLock)
			assert.NotContains(w, err.Error(), "qm destroy")
		}
	})
}

func TestAHalfBuiltVMThatSomeoneHasUsedIsFinishedAndNeverGivenUp(t *testing.T) {
	t.Parallel()
	for _, stoppedAgain := range []bool{false, true} {
		inWorld(t, demo(boots(proxmoxtest.GuestRuncmdFailed)), func(w *world) {
			spec := web(recreating(1), restartingFor(4))
			w.killAfter(http.MethodPost, clonePath, spec)
			time.Sleep(time.Minute)
			ref := proxmox.VMRef{Node: w.only().Node, ID: w.only().VMID}
			w.await(w.client().VMs.Start(w.ctx, ref))
			time.Sleep(time.Hour)
			if stoppedAgain {
				w.stopByHand(ref)
			}
			_, err := w.provisioner().Ensure(w.ctx, spec)
			assert.ErrorIs(w, err, guest.ErrFailed)
			assert.Equal(w, "4", w.vm(ref).Config["cores"])
			assert.Equal(w, 1, w.count(http.MethodPost, clonePath))
		})
	}
}

func TestEnsureFreesACloudInitDriveThatAWriteFailedToFree(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.AddFault(proxmoxtest.Fault{Path: uploadPath, Nth: 1, Hook: func(proxmoxtest.Request) {
			release, err := w.HoldStorageLock("ceph", "")
			assert.NoError(w, err)
			time.AfterFunc(15*time.Second, release)
		}})
		w.ensure(web())
		assert.Equal(w, 1, w.count(http.MethodDelete, "/nodes/*/storage/..."))
		w.requireTidy()
	})
}

func TestTheWindowReachesPastVMIDsThatOwnVolumes(t *testing.T) {
	t.Parallel()
	first := firstID(t, web())
	inWorld(t, demo(slowClones, func(cfg *proxmoxtest.Config) {
		for i := range 12 {
			cfg.Volumes = append(cfg.Volumes, proxmoxtest.Volume{ID: fmt.Sprintf("ceph:vm-%d-kept", first+i), SizeBytes: 1 << 20})
		}
	}), func(w *world) {
		w.killAfter(http.MethodPost, clonePath, web())
		assert.Equal(w, first+12, w.ensure(web()).Ref.ID)
		assert.Equal(w, 1, w.count(http.MethodPost, clonePath))
	})
}

func TestASeedStaysForAVMThatGetsItDuringTheDestroy(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withVMs(stranger(101, "copy"))), func(w *world) {
		w.ensure(web())
		seed := w.seeds()[0].ID
		w.AddFault(proxmoxtest.Fault{Method: http.MethodDelete, Path: destroyPath, Hook: func(proxmoxtest.Request) {
			assert.NoError(w, w.SetVMConfig(101, "ide2", seed+",media=cdrom")) // as at the end of a restore
		}})
		require.NoError(w, w.provisioner().Destroy(w.ctx, web()))
		assert.Len(w, w.seeds(), 1)
	})
}

func TestAHalfBuiltVMThatSomeoneHasUsedIsNotRecreatedAfterAMove(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(boots(proxmoxtest.GuestRuncmdFailed)), func(w *world) {
		w.killAfter(http.MethodPost, clonePath, web(on("pve1")))
		time.Sleep(time.Minute)
		ref := proxmox.VMRef{Node: w.only().Node, ID: w.only().VMID}
		w.await(w.client().VMs.Start(w.ctx, ref))
		time.Sleep(time.Hour)
		w.stopByHand(ref)
		_, err := w.provisioner().Ensure(w.ctx, web(on("pve2"), recreating(1)))
		assert.ErrorIs(w, err, guest.ErrFailed)
		assert.Equal(w, 1, w.count(http.MethodPost, clonePath), "it was made anew")
	})
}

func TestManyDisksAreAddedInOneCall(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web()
		w.ensure(spec)
		for i := 1; i <= 8; i++ {
			spec.Disks = append(spec.Disks, disks.Want{Slot: disks.Slot(fmt.Sprint("scsi", i)), Size: disks.GiB})
		}
		w.ensure(spec)
		w.requireSettled(spec)
	})
}

func TestTheOriginalOfAMovedDiskDoesNotTakeItsPlace(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(withDataDisk, poweredOff)
		ref := w.ensure(spec).Ref
		require.Contains(w, w.volumeIn(ref, "scsi1"), "ceph:")
		w.await(w.post(fmt.Sprintf("/nodes/%s/qemu/%d/move_disk", ref.Node, ref.ID), url.Values{"disk": {"scsi1"}, "storage": {"local-lvm"}}), nil)
		moved := w.volumeIn(ref, "scsi1")
		w.setByHand(ref, "delete", "scsi1")
		_, err := w.provisioner().Ensure(w.ctx, spec)
		assert.ErrorIs(w, err, disks.ErrRefused)
		assert.ErrorContains(w, err, moved)
		assert.Empty(w, w.volumeIn(ref, "scsi1"))

		spec.Disks[1].Volume = disks.VolumeID(moved)
		w.ensure(spec)
		assert.Equal(w, moved, w.volumeIn(ref, "scsi1"))
	})
}

func TestAVMWithLongNotesStillTakesAChange(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		ref := w.ensure(web()).Ref
		mark := regexp.MustCompile(` (seed-uuid|seed-macs|volumes|volume\.\w+)=\S*`).ReplaceAllString(w.vm(ref).Config["description"], "")
		mark = strings.TrimSpace(mark) // as the first release wrote it
		w.setByHand(ref, "description", strings.Repeat("x", 8185-len(mark))+"\n\n"+mark)
		spec := web(func(s *provision.Spec) { s.Tags = []string{"new"} })
		w.ensure(spec)
		w.requireSettled(spec)
	})
}

func TestEnsureDeletesACloudInitDriveThatAKilledMigrationLeft(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(templatesOn(proxmoxtest.Storage{Name: "vg", Type: proxmoxtest.StorageLVM}, "pve1")), func(w *world) {
		spec := web(on("pve2"), func(s *provision.Spec) { s.VMID, s.CloudInit.Snippets = 100, true })
		w.killAfter(http.MethodPut, configPath, spec)
		require.NoError(w, w.AddVolume(proxmoxtest.Volume{ID: "vg:vm-100-cloudinit", Node: "pve2", SizeBytes: 4 << 20}))
		assert.Contains(w, w.vm(w.ensure(spec).Ref).Config["ide2"], "vm-100-cloudinit")
		w.requireTidy()
	})
}
