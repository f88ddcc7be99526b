package provision_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestAVMThatWasMigratedIsFollowedAndNotMovedBack(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		vm := w.ensure(web(on("pve2")))
		w.await(w.client().VMs.Migrate(w.ctx, vm.Ref, "pve3", proxmox.MigrateOptions{Online: true}))
		assert.Empty(w, writes(w.requests(func() { assert.Equal(w, "pve3", w.ensure(web(on("pve2"))).Ref.Node) })))

		// It moves again between the listing and the read of its config.
		w.AddFault(proxmoxtest.Fault{Method: http.MethodGet, Path: readPath, Nth: 1, Hook: func(proxmoxtest.Request) {
			w.await(w.client().VMs.Migrate(w.ctx, proxmox.VMRef{Node: "pve3", ID: vm.Ref.ID}, "pve4", proxmox.MigrateOptions{Online: true}))
		}})
		got, err := w.provisioner().Get(w.ctx, web())
		require.NoError(w, err)
		assert.Equal(w, "pve4", got.Ref.Node)
		require.NoError(w, w.provisioner().Destroy(w.ctx, provision.Spec{Name: "web-1"}))
		assert.Empty(w, w.made())
		w.requireTidy()
	})
}

func TestAnOfflineNodeIsNeverTakenToMeanGone(t *testing.T) {
	t.Parallel()
	for _, downFor := range []time.Duration{0, 10 * time.Minute} { // the listing forgets names after five minutes
		inWorld(t, demo(), func(w *world) {
			w.ensure(web(on("pve3")))
			require.NoError(w, w.SetNodeDown("pve3", true))
			time.Sleep(downFor)
			p := w.provisioner()
			_, ensureErr := p.Ensure(w.ctx, web())
			_, getErr := p.Get(w.ctx, web())
			_, listErr := p.List(w.ctx)
			for _, err := range []error{ensureErr, getErr, listErr, p.Destroy(w.ctx, web())} {
				assert.ErrorIs(w, err, proxmox.ErrNodeUnreachable)
				assert.NotErrorIs(w, err, proxmox.ErrNotFound)
				assert.False(w, provision.IsPermanent(err))
			}
			strays, err := p.Sweep(w.ctx, provision.SweepOptions{Remove: true})
			require.NoError(w, err)
			assert.Empty(w, strays)
			w.only()

			assert.NotEqual(w, "pve3", w.ensure(web(named("web-2"))).Ref.Node)
			require.NoError(w, p.Destroy(w.ctx, web(named("web-2"))))
		})
	}
}

func TestDestroySparesWhateverTookTheVMID(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(func(s *provision.Spec) { s.VMID = 100 })
		w.destroyByHand(w.ensure(spec).Ref)
		theirs, err := provision.New(w.client(), "staging").Ensure(w.ctx, spec)
		require.NoError(w, err)

		require.NoError(w, w.provisioner().Destroy(w.ctx, spec))
		assert.True(w, w.only().Running)
		assert.Contains(w, string(w.seedISO().MetaData), theirs.UUID)
		_, err = w.provisioner().Ensure(w.ctx, spec)
		assert.ErrorIs(w, err, provision.ErrRangeFull)
	})
}

func TestVolumesOfOtherVMIDsSurviveChangeAndDestroy(t *testing.T) {
	t.Parallel()
	const claim = "ceph:vm-9999-pvc-data"
	inWorld(t, demo(func(cfg *proxmoxtest.Config) { cfg.Volumes = []proxmoxtest.Volume{{ID: claim, SizeBytes: 1 << 30}} }), func(w *world) {
		vm := w.ensure(web())
		require.NoError(w, w.SetVMConfig(vm.Ref.ID, "scsi1", claim+",size=1G"))
		w.ensure(web(func(s *provision.Spec) { s.Disks[0].Size = 30 * disks.GiB }))
		assert.Contains(w, w.only().Config["scsi1"], claim)
		require.NoError(w, w.provisioner().Destroy(w.ctx, web()))
		_, kept := w.Volume("", claim)
		assert.True(w, kept)
	})
}

func TestAVMThatAnOperatorPutUnderHAIsRestartedAndDestroyedAtHAsPace(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(func(cfg *proxmoxtest.Config) { cfg.Timing.HA = 10 * time.Second }), func(w *world) {
		vm := w.ensure(web())
		require.NoError(w, w.client().HA.EnsureResource(w.ctx, proxmox.HAResource{VMID: vm.Ref.ID}))
		w.ensure(web(func(s *provision.Spec) { s.Cores, s.AllowRestart = 4, true }))
		assert.Equal(w, "4", w.only().Config["cores"])
		assert.True(w, w.only().Running)

		_, err := w.reconcile((*provision.Provisioner).ReconcileDestroy, web(), false)
		require.NoError(w, err)
		assert.Empty(w, w.made())
		assert.Equal(w, 1, w.count(http.MethodPost, "/nodes/*/qemu/*/status/stop"))
		assert.Equal(w, 1, w.count(http.MethodDelete, "/nodes/*/qemu/*"), "a destroy was sent while it still ran")
		resources, err := w.client().HA.Resources(w.ctx)
		require.NoError(w, err)
		assert.Empty(w, resources)
	})
}

func TestAProtectedVMIsNotEvenStopped(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(templateHas("protection", "1"), templateHas("machine", "q35")), func(w *world) {
		w.ensure(web())
		err := w.provisioner().Destroy(w.ctx, web())
		assert.ErrorIs(w, err, proxmox.ErrProtected)
		assert.True(w, provision.IsPermanent(err))
		assert.True(w, w.only().Running)
	})
}

func TestPowerAndPoolFollowTheSpec(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(func(cfg *proxmoxtest.Config) { cfg.Pools = []string{"a", "b"} }), func(w *world) {
		off := func(s *provision.Spec) { s.Power, s.Pool = provision.PowerOff, "a" }
		assert.Equal(w, proxmox.VMStopped, w.ensure(web(off)).State)
		assert.Zero(w, w.only().Boots)
		assert.True(w, w.ensure(web(func(s *provision.Spec) { s.Pool = "b" })).Ready)
		assert.Equal(w, "b", w.only().Pool)
		w.await(w.client().VMs.Suspend(w.ctx, w.ensure(web()).Ref, proxmox.SuspendOptions{}))
		assert.Equal(w, proxmox.VMRunning, w.ensure(web()).State)
		assert.False(w, w.ensure(web(off)).Ready)
		assert.False(w, w.only().Running)
	})
}

func TestAdoptTakesOverAHandMadeVMAndChangesNothingElse(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		byHand := stranger(100, "legacy")
		byHand.Config["description"], byHand.Config["tags"] = "do not lose this", "old"
		require.NoError(w, w.AddVM(byHand))
		was, _ := w.VM(100)
		p := w.provisioner()
		_, err := p.Get(w.ctx, web())
		require.ErrorIs(w, err, proxmox.ErrVMGone)

		for range 2 {
			vm, err := p.Adopt(w.ctx, "web-1", 100)
			require.NoError(w, err)
			assert.Equal(w, "do not lose this", vm.Description)
			assert.Equal(w, []string{"old"}, vm.Tags)
		}
		now := w.only()
		now.Config["description"], now.Config["tags"] = was.Config["description"], was.Config["tags"]
		assert.Equal(w, was, now)

		_, err = provision.New(w.client(), "staging").Adopt(w.ctx, "web-1", 100)
		assert.ErrorIs(w, err, provision.ErrNotOurs)
		require.NoError(w, w.AddVM(stranger(101, "second")))
		_, err = p.Adopt(w.ctx, "web-1", 101)
		assert.ErrorIs(w, err, proxmox.ErrExists)

		assert.Equal(w, 100, w.ensure(web(func(s *provision.Spec) { s.Cores, s.MemoryMiB = 1, 512 })).Ref.ID)
		assert.NotContains(w, w.made()[0].Config, "cores", "a default was spelt out")
		assert.Empty(w, w.seeds())
		assert.Contains(w, w.warnings(), "CloudInit does not apply")
		w.ensure(web(named("app-1")))
		vms, err := p.List(w.ctx)
		require.NoError(w, err)
		require.Len(w, vms, 2)
		assert.Equal(w, []string{"app-1", "web-1"}, []string{vms[0].Name, vms[1].Name})
	})
}

func TestAVMThatCannotBeSeenYetIsNotCalledGone(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(slowClones), func(w *world) {
		spec := web(within(100, 199))
		w.killAfter(http.MethodPost, clonePath, spec)
		_, err := w.provisioner().Get(w.ctx, spec)
		assert.ErrorIs(w, err, proxmox.ErrLocked)
		assert.False(w, provision.IsPermanent(err))

		w.ensure(spec)
		blind := w.provisioner(w.token(nil))
		_, err = blind.Get(w.ctx, spec)
		assert.ErrorIs(w, err, proxmox.ErrPermission)
		assert.ErrorIs(w, blind.Destroy(w.ctx, spec), proxmox.ErrPermission)
	})
}

func TestAReplacementCanBePlannedWhileTheOldVMExists(t *testing.T) {
	t.Parallel()
	newer := proxmoxtest.VM{VMID: 9001, Node: "pve1", Config: map[string]string{"name": "debian-14", "template": "1", "scsi0": "ceph:2"}}
	inWorld(t, demo(withVMs(newer)), func(w *world) {
		w.ensure(web(within(100, 100)))
		spec := web(within(100, 100), func(s *provision.Spec) {
			s.Source, s.Disks[0].Size = provision.Template{VMID: newer.VMID}, 10*disks.GiB
		})
		plan, err := w.provisioner().Plan(w.ctx, spec)
		require.NoError(w, err, "the old disk's size is beside the point")
		assert.Equal(w, provision.NeedsReplacement, plan.Impact())

		plan, err = w.provisioner().PlanNew(w.ctx, spec)
		require.NoError(w, err)
		assert.Contains(w, plan.String(), "to VM 100 on")
		spec.Source = provision.Template{Name: "debain-13"}
		_, err = w.provisioner().PlanNew(w.ctx, spec)
		assert.ErrorIs(w, err, proxmox.ErrVMNotFound)
	})
}

func TestAVMThatMustExistIsNotMadeAgain(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(func(s *provision.Spec) { s.MustExist = true })
		w.ensure(web())
		w.destroyByHand(w.ensure(spec).Ref)
		_, err := w.provisioner().Ensure(w.ctx, spec)
		assert.ErrorIs(w, err, proxmox.ErrVMGone)
		assert.True(w, provision.IsPermanent(err))
		assert.Empty(w, w.made())
	})
}

func TestStaleProgressNeverRollsBackAVMThatWasHandedOver(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		p := w.provisioner()
		var stale provision.Progress
		for {
			status, err := p.Reconcile(w.ctx, web(rollingBack), stale)
			require.NoError(w, err)
			if status.Phase == provision.PhaseDone {
				break // the empty progress is not stored
			}
			stale = status.Progress
			time.Sleep(status.RetryAfter)
		}
		vm := w.ensure(web(rollingBack, poweredOff))
		for range 50 {
			status, err := p.Reconcile(w.ctx, web(rollingBack, otherSeed), stale)
			if provision.IsPermanent(err) {
				break
			}
			stale = status.Progress
			time.Sleep(status.RetryAfter)
		}
		_, exists := w.VM(vm.Ref.ID)
		assert.True(w, exists, "a VM that was handed over was destroyed")
	})
}

func TestAStrangerOnADeadNodeDoesNotHoldUpAHealthyVM(t *testing.T) {
	t.Parallel()
	other := stranger(100, "a")
	other.Node = "pve4"
	inWorld(t, demo(withVMs(other)), func(w *world) {
		spec := web(within(100, 105), on("pve1"))
		w.ensure(spec)
		require.NoError(w, w.SetNodeDown("pve4", true))
		time.Sleep(10 * time.Minute)
		_, err := w.provisioner().Ensure(w.ctx, spec)
		assert.NoError(w, err)
		_, err = w.provisioner().Get(w.ctx, spec)
		assert.NoError(w, err)
	})
}

func TestACloneThatStillHasItsTemplatesTagsOnADeadNodeIsNotGone(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(templateHas("tags", "pvekit1-name-debian-13;pvekit1-owner-prod")), func(w *world) {
		w.killAfter(http.MethodPost, clonePath, web(on("pve3")))
		require.NoError(w, w.Idle(w.ctx))
		require.NoError(w, w.SetNodeDown("pve3", true))
		time.Sleep(10 * time.Minute)
		err := w.provisioner().Destroy(w.ctx, web())
		assert.ErrorIs(w, err, proxmox.ErrNodeUnreachable)
	})
}

func TestAHibernatedVMIsWokenToBeChanged(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		vm := w.ensure(web())
		w.await(w.client().VMs.Suspend(w.ctx, vm.Ref, proxmox.SuspendOptions{ToDisk: true}))
		spec := web(func(s *provision.Spec) { s.Cores, s.AllowRestart = 4, true })
		plan, _ := w.provisioner().Plan(w.ctx, spec)
		_, err := w.provisioner().Ensure(w.ctx, spec)
		require.NoError(w, err)
		assert.Equal(w, provision.NeedsRestart, plan.Impact())
		assert.Equal(w, "4", w.only().Config["cores"])
	})
}

func TestDestroySaysWhenItCouldNotSearchANodeForSeeds(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(on("pve2"), poweredOff, func(s *provision.Spec) { s.CloudInit.Storage = "local" })
		w.ensure(spec)
		ctx, p, kill := w.mortal()
		w.AddFault(proxmoxtest.Fault{Method: http.MethodDelete, Path: "/nodes/*/qemu/*", Nth: 1, After: true, Hook: func(proxmoxtest.Request) { kill() }})
		_ = p.Destroy(ctx, spec)
		require.NoError(w, w.Idle(w.ctx))
		require.NoError(w, w.SetNodeDown("pve2", true))
		time.Sleep(time.Minute)
		require.NoError(w, w.provisioner().Destroy(w.ctx, spec))
		assert.Contains(w, w.warnings(), "Sweep when they are back")
	})
}

func TestAStoppedVMCanBeMadeUnderHA(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		vm := w.ensure(web(poweredOff, func(s *provision.Spec) { s.HA = &proxmox.HAResource{} }))
		resource, err := w.client().HA.Resource(w.ctx, vm.Ref.ID)
		require.NoError(w, err)
		assert.Equal(w, proxmox.HAStopped, resource.State)
		assert.Zero(w, w.only().Boots)
	})
}
