package provision_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestAReplacementThatCannotGoOnStartsTheOldVMAgain(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]func(*provision.Spec){
		"no longer allowed":   func(s *provision.Spec) { s.Replacement.Allow = false },
		"no such template":    func(s *provision.Spec) { s.Source = provision.Template{Name: "misspelt"} },
		"the successor fails": func(s *provision.Spec) { s.NICs = map[int]proxmox.NIC{0: {Bridge: "vmbr9"}} },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				ref := w.ensure(web()).Ref
				w.killAfter(http.MethodPost, "/nodes/*/qemu/*/status/shutdown", web(replacing))
				require.NoError(w, w.Idle(w.ctx))
				_, err := w.provisioner().Ensure(w.ctx, web(replacing, edit))
				require.Error(w, err)
				old, _ := w.VM(ref.ID)
				require.True(w, old.Running, err)
			})
		})
	}
}

func TestASuccessorCannotAttachADiskThatGoesWithTheOldVM(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web())
		old := w.only()
		boot, _, _ := strings.Cut(old.Config["scsi0"], ",")
		spec := web(replacing, func(s *provision.Spec) {
			s.Attachments = []provision.Attachment{{Slot: "scsi2", Volume: disks.VolumeID(boot)}}
		})
		_, planned := w.provisioner().Plan(w.ctx, spec)
		_, err := w.provisioner().Ensure(w.ctx, spec)
		require.Equal(w, old, w.only(), err)
		require.ErrorIs(w, err, disks.ErrRefused)
		require.ErrorIs(w, planned, disks.ErrRefused)
	})
}

func TestASuccessorGetsTheAnnotationsThatCameAfterIt(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web())
		w.killAfter(http.MethodPost, clonePath, web(replacing))
		require.NoError(w, w.Idle(w.ctx))
		require.NoError(w, w.provisioner().Annotate(w.ctx, web(), "step", "cordoned"))
		require.Equal(w, map[string]string{"step": "cordoned"}, w.ensure(web(replacing)).Annotations)
	})
}

func TestAVMThatIsTakenOverAgainKeepsItsAddressAndIsNotReplaced(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		one := withRange("192.0.2.4", "192.0.2.4")
		vm := w.ensure(web(one, replacing))
		config, err := w.client().VMs.Config(w.ctx, vm.Ref)
		require.NoError(w, err)
		config.Description = "an operator's notes"
		require.NoError(w, w.client().VMs.Update(w.ctx, vm.Ref, config))
		_, err = w.provisioner().TakeOver(w.ctx, "web-1", provision.Adoption{VMID: vm.Ref.ID, UUID: vm.UUID, State: provision.AdoptedReady})
		require.NoError(w, err)

		_, err = w.provisioner().Ensure(w.ctx, web(one, named("web-2")))
		require.ErrorIs(w, err, provision.ErrNoFreeAddress)
		require.Equal(w, vm.UUID, w.ensure(web(one, replacing)).UUID)

		next := w.ensure(web(one, replacing, func(s *provision.Spec) { s.Generation = "3" }))
		require.NotEqual(w, vm.UUID, next.UUID)
		require.Equal(w, vm.Address, next.Address)
	})
}

func TestAVMThatWasRestoredByHandToAnotherVMIDKeepsItsAddressAndItsData(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(withVolume("ceph"), withRange("192.0.2.4", "192.0.2.9"))
		was, b := w.ensure(spec), w.archive(spec)
		require.NoError(w, w.provisioner().Destroy(w.ctx, spec))
		w.await(w.client().VMs.Restore(w.ctx, proxmox.VMRef{Node: b.Node, ID: 700}, b.ID, proxmox.RestoreOptions{}))
		vm, err := w.provisioner().TakeOver(w.ctx, "web-1", provision.Adoption{VMID: 700, UUID: was.UUID, State: provision.AdoptedReady})
		require.NoError(w, err)
		require.Equal(w, was.Address, vm.Address)
		require.ErrorIs(w, w.provisioner().Destroy(w.ctx, spec), provision.ErrHoldsData)
	})
}

func TestAReplacementDoesNotOpenAFirewall(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		first := w.ensure(web(withFirewall(allowPort("22"))))
		require.Empty(w, writes(w.requests(func() {
			_, err := w.provisioner().Plan(w.ctx, web(replacing))
			require.ErrorIs(w, err, proxmox.ErrInvalid)
			_, err = w.provisioner().Ensure(w.ctx, web(replacing))
			require.ErrorContains(w, err, "set Firewall")
		})))
		open := func(s *provision.Spec) {
			s.Firewall = &provision.Firewall{Options: proxmox.FirewallOptions{Enabled: new(false)}}
		}
		require.NotEqual(w, first.UUID, w.ensure(web(replacing, open)).UUID)
	})
	inWorld(t, demo(templateHas("net0", "virtio,bridge=vmbr0,firewall=1")), func(w *world) {
		template, _ := w.VM(templateID)
		ref := proxmox.VMRef{Node: template.Node, ID: templateID}
		require.NoError(w, w.client().Firewall.SetOptions(w.ctx, ref, proxmox.FirewallOptions{Enabled: new(true)}))
		require.NotEqual(w, w.ensure(web()).UUID, w.ensure(web(replacing)).UUID, "the successor has the template's")
	})
}

func TestARestoredVMHasNothingUnderWay(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(withFirewall(allowPort("22")), withVolume("ceph"), withRange("192.0.2.4", "192.0.2.9"))
		vm := w.ensure(spec)
		require.NoError(w, w.provisioner().Annotate(w.ctx, spec, "step", "cordoned"))
		next := spec
		replacing(&next)
		w.killAfter(http.MethodPost, "/nodes/*/qemu/*/status/shutdown", next)
		require.NoError(w, w.Idle(w.ctx))
		w.await(w.client().VMs.Backup(w.ctx, vm.Ref, "local", proxmox.BackupOptions{}))
		w.ensure(next)
		require.NoError(w, w.provisioner().Destroy(w.ctx, next))
		time.Sleep(time.Minute)

		backups, err := w.provisioner().Backups(w.ctx, spec)
		require.NoError(w, err)
		_, err = w.provisioner().Restore(w.ctx, spec, backups[0].ID, provision.RestoreOptions{})
		require.NoError(w, err)
		restored := time.Now()
		back := w.ensure(spec)
		require.Equal(w, []any{vm.UUID, vm.Address, vm.Volumes}, []any{back.UUID, back.Address, back.Volumes})
		require.Empty(w, back.Annotations)
		require.Greater(w, time.Since(restored), 10*time.Second, "the node has had time to apply the firewall")
	})
}

func TestAVMThatIsMovedOfflineStartsBehindItsFirewall(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(withFirewall(allowPort("22")))
		w.settledOn("pve1", spec)
		var left, started time.Time
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: "/nodes/*/qemu/*/migrate", Hook: func(proxmoxtest.Request) { left = time.Now() }})
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: startPath, Hook: func(proxmoxtest.Request) { started = time.Now() }})
		_, err := w.provisioner().Move(w.ctx, spec, "pve2", provision.MoveOptions{Offline: true})
		require.NoError(w, err)
		require.Greater(w, started.Sub(left), 10*time.Second)
	})
}

func TestBackupDoesNotPruneTheArchivesOfAnEarlierVMWithItsVMID(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		at100, prune := within(100, 100), provision.BackupOptions{Prune: true}
		w.ensure(web(at100, on("pve2")))
		w.archive(web())
		_, err := w.provisioner().Backup(w.ctx, web(), "local", prune)
		require.NoError(w, err)
		require.NoError(w, w.provisioner().Destroy(w.ctx, web()))
		time.Sleep(time.Minute)

		other := web(at100, on("pve2"), named("web-2"))
		w.ensure(other)
		require.Empty(w, writes(w.requests(func() { _, err = w.provisioner().Backup(w.ctx, other, "local", prune) })))
		require.ErrorIs(w, err, provision.ErrNotOurs)
	})
}

func TestRestoreLeavesWhatTheFailedRestoreOfAnotherVMHasLeft(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		first, second := web(on("pve2"), within(100, 100)), web(on("pve2"), within(100, 100), named("web-2"), scratchDisk)
		w.ensure(first)
		ofFirst := w.archive(first)
		require.NoError(w, w.provisioner().Destroy(w.ctx, first))
		time.Sleep(time.Minute)
		w.ensure(second)
		ofSecond, was := w.archive(second), w.only()
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: restoreVMPath, FailTask: "vma: checksum error"})
		_, err := w.provisioner().Restore(w.ctx, second, ofSecond.ID, overwrite)
		require.ErrorContains(w, err, "checksum error")
		w.ClearFaults()

		within(100, 110)(&first)
		require.Empty(w, writes(w.requests(func() { _, err = w.provisioner().Restore(w.ctx, first, ofFirst.ID, provision.RestoreOptions{}) })))
		require.ErrorIs(w, err, proxmox.ErrLocked)
		_, err = w.provisioner().Restore(w.ctx, second, ofSecond.ID, provision.RestoreOptions{})
		require.NoError(w, err)
		require.Equal(w, was.Config["scsi2"], w.requireRestored(was, second).Config["scsi2"])
		vm, err := w.provisioner().Restore(w.ctx, first, ofFirst.ID, provision.RestoreOptions{})
		require.NoError(w, err)
		require.NotEqual(w, 100, vm.Ref.ID)
	})
}

func TestAVMWithAllThatItCanHaveIsReplacedMovedAndRestored(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		peer := w.ensure(dbMember(1))
		spec := web(keptApart, keepingPower, withVolume("ceph"), withRange("192.0.2.4", "192.0.2.9"), withFirewall(allowPort("22")))
		first, b := w.ensure(spec), w.archive(spec)
		requireKept := func(vm provision.VM) {
			require.Equal(w, []any{first.Address, first.Volumes, first.Config.NICs, true}, []any{vm.Address, vm.Volumes, vm.Config.NICs, vm.Ready})
			require.Equal(w, []string{"22"}, w.firewallOf(vm.Ref))
			w.requireHARule(peer, vm)
		}
		next := spec
		replacing(&next)
		requireKept(w.ensure(next))

		_, err := w.provisioner().Move(w.ctx, next, b.Node, provision.MoveOptions{})
		require.NoError(w, err)
		_, err = w.provisioner().Restore(w.ctx, spec, b.ID, overwrite)
		require.NoError(w, err)
		restored := w.ensure(spec)
		requireKept(restored)
		require.Equal(w, first.UUID, restored.UUID)
	})
}

func TestAPoolsTokenReplacesAVM(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(templateInPool), func(w *world) {
		token := w.token(w.leastGrants())
		_, err := w.provisioner(token).Ensure(w.ctx, web(inPool))
		require.NoError(w, err)
		old := w.only()
		w.killAfter(http.MethodDelete, destroyPath, web(inPool, replacing), token)
		_, err = w.provisioner(token).Ensure(w.ctx, web(inPool, replacing))
		require.NoError(w, err)
		w.requireSuccessor(old)
		require.Len(w, w.seeds(), 1)
	})
}

func TestAReleasedVMKeepsItsVolumeWhileItsNodeIsOffline(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web(withVolume("ceph"), on("pve2")))
		require.NoError(w, w.provisioner().Release(w.ctx, web(), provision.ReleaseOptions{}))
		require.NoError(w, w.SetNodeDown("pve2", true))
		time.Sleep(time.Minute)
		_, err := w.provisioner().Ensure(w.ctx, web(withVolume("ceph"), named("web-2")))
		require.ErrorIs(w, err, proxmox.ErrNodeUnreachable)
		w.only()
	})
}

func TestAVMThatIsTakenOverKeepsItsVolumeWhileItsNodeIsOffline(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		vm := w.ensure(web(withVolume("ceph"), on("pve2")))
		require.NoError(w, w.provisioner().Release(w.ctx, web(), provision.ReleaseOptions{}))
		_, err := w.provisioner().TakeOver(w.ctx, "web-1", provision.Adoption{VMID: vm.Ref.ID, UUID: vm.UUID, State: provision.AdoptedReady})
		require.NoError(w, err)
		require.NoError(w, w.SetNodeDown("pve2", true))
		time.Sleep(time.Minute)
		_, err = w.provisioner().Ensure(w.ctx, web(withVolume("ceph"), named("web-2")))
		require.ErrorIs(w, err, proxmox.ErrNodeUnreachable)
		w.only()
	})
}
