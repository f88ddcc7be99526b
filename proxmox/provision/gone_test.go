package provision_test

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestNoCallSaysGoneDuringARestore(t *testing.T) {
	t.Parallel()
	for name, setUp := range map[string]func(*world) proxmox.VMRef{
		"made":    func(w *world) proxmox.VMRef { return w.ensure(web()).Ref },
		"adopted": func(w *world) proxmox.VMRef { return w.adoptByHand(func(proxmox.VMRef) {}) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(withBackups), func(w *world) {
				ref := setUp(w)
				w.beginRestore(ref, w.backUp(ref))
				require.Equal(w, map[string]string{"memory": "128"}, w.vm(ref).Config)

				_, getErr := w.provisioner().Get(w.ctx, web())
				_, planErr := w.provisioner().Plan(w.ctx, web())
				_, listErr := w.provisioner().List(w.ctx)
				_, adoptErr := w.provisioner().Adopt(w.ctx, "other", ref.ID)
				for _, err := range []error{getErr, planErr, listErr, adoptErr} {
					assert.ErrorIs(w, err, proxmox.ErrLocked)
					assert.False(w, provision.IsPermanent(err))
				}
				strays, err := w.provisioner().Sweep(w.ctx, provision.SweepOptions{})
				require.NoError(w, err)
				assert.Empty(w, strays)

				assert.Equal(w, ref, w.ensure(web()).Ref)
				assert.True(w, w.only().Running)
			})
		})
	}
}

func TestAFailedRestoreIsReportedAndNoSecondVMIsMade(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withBackups), func(w *world) {
		ref := w.ensure(web()).Ref
		archive := w.backUp(ref)
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: "/nodes/*/qemu", Nth: 1, FailTask: "read error"})
		w.beginRestore(ref, archive)
		_, err := w.provisioner().Ensure(w.ctx, web())
		assert.ErrorContains(w, err, "restore it again")
		w.only()
	})
}

func TestAStrangersRestoreHoldsNothingUp(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withBackups), func(w *world) {
		require.NoError(w, w.AddVM(stranger(100, "theirs")))
		theirs := proxmox.VMRef{Node: "pve1", ID: 100}
		w.beginRestore(theirs, w.backUp(theirs))
		w.ensure(web())
		require.NoError(w, w.provisioner().Destroy(w.ctx, web()))
		assert.Equal(w, map[string]string{"memory": "128"}, w.vm(theirs).Config, "the restore was awaited")
	})
}

func TestAnAdoptedVMIsFoundAfterARollbackTakesItsNameAndTags(t *testing.T) {
	t.Parallel()
	for _, others := range []int{0, 40} { // with many, the task log says which to read
		inWorld(t, demo(func(cfg *proxmoxtest.Config) {
			for i := range others {
				cfg.VMs = append(cfg.VMs, proxmoxtest.VM{VMID: 200 + i, Node: "pve2", Running: true, Config: map[string]string{"name": fmt.Sprint("other-", i)}})
			}
		}), func(w *world) {
			ref := w.adoptByHand(w.snapshot)
			w.rollBack(ref)
			require.NotContains(w, w.vm(ref).Config, "tags")
			assert.Less(w, len(w.requests(func() {
				vm, err := w.provisioner().Get(w.ctx, web())
				require.NoError(w, err)
				assert.Equal(w, ref, vm.Ref)
			})), 15)
			listed, err := w.provisioner().List(w.ctx)
			require.NoError(w, err)
			assert.Len(w, listed, 1)
			require.NoError(w, w.provisioner().Destroy(w.ctx, web()))
			assert.Empty(w, w.made())
		})
	}
}

func TestAStrangerWithTheNameBlocksNoDestroy(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withVMs(stranger(100, "web-1"))), func(w *world) {
		_, err := w.provisioner().Get(w.ctx, web())
		assert.ErrorIs(w, err, proxmox.ErrVMGone)
		assert.ErrorIs(w, err, provision.ErrUnmarked)
		assert.NoError(w, w.provisioner().Destroy(w.ctx, web()))
		w.requireTidy()
	})
}

func TestListShowsAVMThatHasNoTagsYet(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.killAfter(http.MethodPost, clonePath, web(within(100, 199)))
		time.Sleep(time.Minute)
		listed, err := w.provisioner().List(w.ctx)
		require.NoError(w, err)
		require.Len(w, listed, 1)
		assert.False(w, listed[0].Ready)
	})
}

func TestAStrangersLeftoverLockIsReportedAndPassedOver(t *testing.T) {
	t.Parallel()
	first := firstID(t, web())
	killed := proxmoxtest.VM{VMID: first + 1, Node: "pve1", Config: map[string]string{"lock": "clone"}}
	inWorld(t, demo(withVMs(killed)), func(w *world) {
		w.ensure(web())
		assert.Contains(w, w.warnings(), fmt.Sprint("qm unlock ", killed.VMID))
		require.NoError(w, w.provisioner().Destroy(w.ctx, web()))
		w.requireTidy()
	})
}

func TestDestroyFailsOnlyForTheStorageThatHasItsSeed(t *testing.T) {
	t.Parallel()
	for storage, passes := range map[string]bool{"local": true, "cephfs": false} {
		inWorld(t, demo(), func(w *world) {
			w.ensure(web())
			w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/storage/" + storage + "/content", Message: "unable to activate storage"})
			err := w.provisioner().Destroy(w.ctx, web())
			assert.Equal(w, passes, err == nil, err)
			assert.False(w, provision.IsPermanent(err))
			assert.Empty(w, w.made())
		})
	}
}

func TestEnsureTemplateFinishesAConversionThatFailedHalfway(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(), func(w *world) {
		w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/qemu/*/template", Nth: 1, FailTask: "cfs-lock 'storage-ceph' error: got lock request timeout"})
		vm, err := w.provisioner().EnsureTemplate(w.ctx, provision.Spec{
			Name: "base", Source: provision.Blank{},
			Disks: []disks.Want{{Slot: "scsi0", Size: disks.GiB, Storage: "ceph"}, {Slot: "scsi1", Size: disks.GiB}},
		})
		require.NoError(w, err)
		assert.Contains(w, w.volumeIn(vm.Ref, "scsi0"), ":base-")
		assert.Contains(w, w.volumeIn(vm.Ref, "scsi1"), ":base-")
	})
}

func TestDestroyIsNotDoneWhenTheNotesAreReplacedUnderIt(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		vmid := w.ensure(web()).Ref.ID
		w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/tasks", Nth: 1, Hook: func(proxmoxtest.Request) { w.takeOver(vmid, withoutMark) }})
		assert.ErrorIs(w, w.provisioner().Destroy(w.ctx, web()), provision.ErrUnmarked)
		assert.True(w, w.only().Running)
	})
}

func TestALeftoverCloneDoesNotTakeThePlaceOfAVMThatLostItsMark(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(within(100, 103))
		vmid := w.ensure(spec).Ref.ID
		w.takeOver(vmid, withoutMark)
		require.NoError(w, w.AddVM(marked(100+(vmid+1)%4, "new")))
		_, err := w.provisioner().Ensure(w.ctx, spec)
		require.ErrorIs(w, err, provision.ErrUnmarked)

		_, err = w.provisioner().Adopt(w.ctx, spec.Name, vmid)
		require.NoError(w, err)
		assert.Equal(w, vmid, w.ensure(spec).Ref.ID)
		assert.Equal(w, vmid, w.only().VMID)
	})
}

func TestATokenThatCannotSeeTheBackupsSaysNoGoneDuringARestore(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withBackups, templateInPool), func(w *world) {
		grants := w.leastGrants()
		grants[0].Privileges = append(grants[0].Privileges, "VM.Backup") // as in PVEVMAdmin
		token := w.token(grants)
		ref := w.ensure(web(inPool)).Ref
		w.beginRestore(ref, w.backUp(ref))
		_, err := w.provisioner(token).Get(w.ctx, web())
		assert.ErrorIs(w, err, proxmox.ErrLocked)
		assert.ErrorIs(w, w.provisioner(token).Destroy(w.ctx, web()), proxmox.ErrLocked)
		_, err = w.provisioner(token).Ensure(w.ctx, web(inPool))
		assert.ErrorIs(w, err, proxmox.ErrLocked)
		assert.Len(w, w.made(), 1)
		assert.Len(w, w.seeds(), 1)
	})
}

func TestListNamesAVMThatIsRestoredUnderALock(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		require.NoError(w, w.SetVMConfig(w.ensure(web()).Ref.ID, "lock", "create")) // as from Proxmox Backup Server
		time.Sleep(time.Minute)
		_, err := w.provisioner().List(w.ctx)
		assert.ErrorIs(w, err, proxmox.ErrLocked)
		assert.ErrorContains(w, err, "web-1")
	})
}

func TestAVMThatOnlyABackupHasStartedIsNotRunning(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withBackups, func(cfg *proxmoxtest.Config) { cfg.Timing.Tasks["vzdump"] = 5 * time.Minute }), func(w *world) {
		ref := w.ensure(web(poweredOff)).Ref
		w.post("/nodes/"+ref.Node+"/vzdump", url.Values{"vmid": {fmt.Sprint(ref.ID)}, "storage": {"vault"}})
		time.Sleep(time.Minute)
		assert.Equal(w, proxmox.VMRunning, w.ensure(web()).State)
		require.NoError(w, w.Idle(w.ctx))
		assert.True(w, w.vm(ref).Running)
	})
}

func TestAVMWithoutTagsIsNotGoneWhileItsNodeIsOffline(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withVMs(proxmoxtest.VM{VMID: 105, Node: "pve2", Config: map[string]string{"name": "web-1"}})), func(w *world) {
		untagged := func() *provision.Provisioner { return provision.New(w.client(), owner, provision.WithoutTags()) }
		_, err := untagged().Adopt(w.ctx, "web-1", 105)
		require.NoError(w, err)
		require.NoError(w, w.SetNodeDown("pve2", true))
		time.Sleep(10 * time.Minute)
		_, err = untagged().Get(w.ctx, web())
		assert.ErrorIs(w, err, proxmox.ErrNodeUnreachable)
		assert.ErrorIs(w, untagged().Destroy(w.ctx, web()), proxmox.ErrNodeUnreachable)
	})
}

func TestACloneWithATemplatesTagsIsNotTakenForTheTemplate(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := provision.Spec{Name: "base", Source: provision.Blank{}, Disks: []disks.Want{{Slot: "scsi0", Size: disks.GiB}}}
		template, err := w.provisioner().EnsureTemplate(w.ctx, spec)
		require.NoError(w, err)
		w.await(w.client().VMs.Clone(w.ctx, template.Ref, 500, proxmox.CloneOptions{Name: "theirs", Description: "notes", Full: new(true)}))
		time.Sleep(time.Minute)
		require.NoError(w, w.provisioner().Destroy(w.ctx, spec))
		_, err = w.provisioner().EnsureTemplate(w.ctx, spec)
		assert.NoError(w, err)
	})
}

func TestDestroyWarnsOfASeedOnAStorageThatIsAway(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web())
		require.NoError(w, w.SetStorageOffline("cephfs", "", true))
		time.Sleep(time.Minute)
		require.NoError(w, w.provisioner().Destroy(w.ctx, web()))
		require.Len(w, w.seeds(), 1)
		assert.Contains(w, w.warnings(), "cephfs was not searched")
	})
}
