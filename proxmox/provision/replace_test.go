package provision_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func replacing(s *provision.Spec) { s.Generation, s.Replacement.Allow = "2", true }

func macOf(vm proxmoxtest.VM) string {
	_, rest, _ := strings.Cut(vm.Config["net0"], "=")
	return strings.ToUpper(rest[:17])
}

// requireSuccessor checks that one running VM is left, which is new and has the old one's MAC.
func (w *world) requireSuccessor(old proxmoxtest.VM) {
	w.Helper()
	vm := w.only()
	require.NotEqual(w, old.Config["smbios1"], vm.Config["smbios1"])
	require.Equal(w, macOf(old), macOf(vm))
	require.True(w, vm.Running)
	require.NotContains(w, vm.Config["description"], "replac")
	w.requireTidy()
}

// requireNotStopped checks that the VM runs as it did.
func (w *world) requireNotStopped(old proxmoxtest.VM) {
	w.Helper()
	now, _ := w.VM(old.VMID)
	require.True(w, now.Running)
	require.Equal(w, old.Config["smbios1"], now.Config["smbios1"])
	require.Zero(w, w.count(http.MethodPost, fmt.Sprintf("/nodes/*/qemu/%d/status/shutdown", old.VMID)))
}

func TestReplaceMakesTheSuccessorBeforeTheOldVMGoes(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(), func(w *world) {
		w.ensure(web())
		old, p := w.only(), w.provisioner()
		require.NoError(w, p.Annotate(w.ctx, web(), " Step ", "a b=c"))

		_, err := p.Ensure(w.ctx, web(func(s *provision.Spec) { s.Generation = "2" }))
		require.ErrorIs(w, err, provision.ErrNeedsReplacement)
		var plan provision.Plan
		require.Empty(w, writes(w.requests(func() { plan, err = p.Plan(w.ctx, web(replacing)) })))
		require.NoError(w, err)
		require.Equal(w, []string{"Generation", "Name"}, []string{plan[0].Field, plan[1].Field})

		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: "/nodes/*/qemu/*/status/shutdown", Hook: func(proxmoxtest.Request) {
			made := w.made()
			require.Len(w, made, 2)
			for _, vm := range made {
				require.Contains(w, vm.Config["scsi0"], "size=20G")
				require.Equal(w, vm.VMID == old.VMID, vm.Running)
			}
		}})
		vm := w.ensure(web(replacing))
		require.Equal(w, 1, w.count(http.MethodPost, "/nodes/*/qemu/*/status/shutdown"))
		require.Zero(w, w.count(http.MethodPost, "/nodes/*/qemu/*/status/stop"))
		require.Equal(w, map[string]string{"step": "a b=c"}, vm.Annotations)
		w.requireSuccessor(old)
		require.Len(w, w.seeds(), 1)

		require.Empty(w, writes(w.requests(func() { w.ensure(web(replacing)); w.ensure(web()) })))
	})
}

func TestReplaceRefusesBeforeItDisturbs(t *testing.T) {
	t.Parallel()
	withData := func(s *provision.Spec) { s.Disks = append(s.Disks, disks.Want{Slot: "scsi1", Size: disks.GiB}) }
	nothing := func(*provision.Spec) {}
	for name, tc := range map[string]struct {
		old, next func(*provision.Spec)
		want      error
	}{
		"a data disk":  {withData, nothing, provision.ErrHoldsData},
		"protection":   {func(s *provision.Spec) { s.Extra = map[string]string{"protection": "1"} }, nothing, proxmox.ErrProtected},
		"a fixed VMID": {within(500, 500), func(s *provision.Spec) { s.VMID = 500 }, provision.ErrRangeFull},
		"a full range": {within(500, 500), within(500, 500), provision.ErrRangeFull},
		"no template":  {nothing, func(s *provision.Spec) { s.Source = provision.Template{Name: "misspelt"} }, proxmox.ErrNotFound},
		"no room":      {nothing, func(s *provision.Spec) { s.MemoryMiB = 1 << 22 }, placement.ErrNoFit},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				w.ensure(web(tc.old))
				old, p, spec := w.only(), w.provisioner(), web(replacing, tc.next)
				require.Empty(w, writes(w.requests(func() {
					_, err := p.Plan(w.ctx, spec)
					require.ErrorIs(w, err, tc.want)
					report, err := p.Preflight(w.ctx, spec)
					require.NoError(w, err)
					require.False(w, report.OK())
					_, err = p.Ensure(w.ctx, spec)
					require.ErrorIs(w, err, tc.want)
				})))
				require.Equal(w, old, w.only())
			})
		})
	}
	inWorld(t, demo(), func(w *world) {
		w.ensure(web(withData))
		old := w.only()
		w.ensure(web(replacing, func(s *provision.Spec) { s.Replacement.DestroyDisks = []disks.Slot{" SCSI1"} }))
		w.requireSuccessor(old)
	})
}

func TestReplaceIsCalledOffByTheOldSpec(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(slowClones), func(w *world) {
		w.ensure(web())
		old := w.only()
		w.killAfter(http.MethodPost, clonePath, web(replacing))
		vm, err := w.provisioner().Get(w.ctx, web())
		require.NoError(w, err)
		require.Equal(w, old.VMID, vm.Ref.ID)

		w.ensure(web())
		require.Equal(w, old, w.only())
		w.requireTidy()
	})
}

func TestReplaceIsListedAndDestroyedAsOneVM(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web())
		old := w.only()
		w.killAfter(http.MethodPost, "/nodes/*/qemu/*/status/shutdown", web(replacing))
		vms, err := w.provisioner().List(w.ctx)
		require.NoError(w, err)
		require.Len(w, vms, 1)
		require.Equal(w, old.VMID, vms[0].Ref.ID)

		require.NoError(w, w.provisioner().Destroy(w.ctx, web()))
		require.Empty(w, w.made())
		require.Empty(w, w.seeds())
		w.requireTidy()
	})
}

func TestReplaceLeavesTheOldVMWhenTheSuccessorFails(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web())
		old := w.only()
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPut, Path: "/nodes/*/qemu/*/resize", FailTask: "no way"})
		_, err := w.provisioner().Ensure(w.ctx, web(replacing, rollingBack))
		require.ErrorContains(w, err, "no way")
		w.requireNotStopped(old)

		w.ClearFaults()
		w.ensure(web(replacing, func(s *provision.Spec) { s.Generation = "3" }))
		w.requireSuccessor(old)
	})
}

func TestReplaceStartsTheOldVMAgainIfItCannotBeDestroyed(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web())
		old := w.only()
		w.AddFault(proxmoxtest.Fault{Method: http.MethodDelete, Path: destroyPath, Status: http.StatusForbidden, Message: "Permission check failed"})
		_, err := w.provisioner().Ensure(w.ctx, web(replacing))
		require.ErrorIs(w, err, proxmox.ErrPermission)
		now, _ := w.VM(old.VMID)
		require.True(w, now.Running)
	})
}

func TestReplaceDoesNotStartTheSuccessorBesideAnOldVMThatItCannotRead(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		ref := w.ensure(web()).Ref
		w.killAfter(http.MethodPost, "/nodes/*/qemu/*/status/shutdown", web(replacing))
		require.NoError(w, w.Idle(w.ctx))
		config, err := w.client().VMs.Config(w.ctx, ref)
		require.NoError(w, err)
		config.Name, config.Description, config.Tags = "kept", "mine now", []string{"x"}
		require.NoError(w, w.client().VMs.Update(w.ctx, ref, config))

		require.Empty(w, writes(w.requests(func() {
			_, err = w.provisioner().Ensure(w.ctx, web(replacing))
			require.ErrorIs(w, err, provision.ErrUnmarked)
		})))
	})
}

func TestReplaceKeepsTheMACThroughAFailedBoot(t *testing.T) {
	t.Parallel()
	cfg := demo()
	cfg.Guests = []proxmoxtest.GuestScript{{Name: "web-1", Boots: []proxmoxtest.Guest{{}, {Outcome: proxmoxtest.GuestRuncmdFailed}, {}}}}
	inWorld(t, cfg, func(w *world) {
		watched := func(s *provision.Spec) { s.Ready.CloudInit, s.Ready.Recreate = true, 1 }
		w.ensure(web(watched))
		old := w.only()
		w.ensure(web(watched, replacing))
		require.Equal(w, 3, w.count(http.MethodPost, clonePath))
		w.requireSuccessor(old)
	})
}

func TestReplaceByRivalsGivesOneSuccessor(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(slowClones), func(w *world) {
		spec := func(s *provision.Spec) {
			s.Placement.Group, s.Placement.Affinity, s.Placement.Nodes = "db", placement.HardAntiAffinity, []string{"pve1"}
		}
		w.ensure(web(spec))
		old := w.only()
		var wg sync.WaitGroup
		errs := make([]error, 4)
		for i := range errs {
			wg.Go(func() { _, errs[i] = w.provisioner().Ensure(w.ctx, web(spec, replacing)) })
		}
		wg.Wait()
		require.Equal(w, make([]error, 4), errs)
		w.requireSuccessor(old)
	})
}

func TestAnnotateRefusesWhatTheMarkCannotHold(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web())
		p := w.provisioner()
		for _, key := range []string{"a", "b", "c", "d"} {
			require.NoError(w, p.Annotate(w.ctx, web(), key, "x\npvekit/1 owner=other"))
		}
		require.ErrorIs(w, p.Annotate(w.ctx, web(), "e", "x"), proxmox.ErrInvalid)
		require.ErrorIs(w, p.Annotate(w.ctx, web(), "a b", "x"), proxmox.ErrInvalid)
		require.ErrorIs(w, p.Annotate(w.ctx, web(), "a", strings.Repeat("x", 65)), proxmox.ErrInvalid)
		require.ErrorIs(w, p.Annotate(w.ctx, web(named("web-2")), "a", "x"), proxmox.ErrVMGone)
		require.NoError(w, p.Annotate(w.ctx, web(), "a", ""))
		require.Len(w, w.ensure(web()).Annotations, 3)
	})
}

func TestRecreateAtAFixedVMIDKeepsWhatTheVMHasTakenOver(t *testing.T) {
	t.Parallel()
	cfg := demo()
	cfg.Guests = []proxmoxtest.GuestScript{{Name: "web-1", Boots: []proxmoxtest.Guest{{}, {Outcome: proxmoxtest.GuestRuncmdFailed}, {}}}}
	inWorld(t, cfg, func(w *world) {
		w.ensure(web())
		old := w.only()
		w.ensure(web(replacing, func(s *provision.Spec) { s.VMID, s.Ready.CloudInit, s.Ready.Recreate = 500, true, 1 }))
		require.Equal(w, 3, w.count(http.MethodPost, clonePath))
		w.requireSuccessor(old)
	})
}

func TestASuccessorThatWasGivenUpAsTheOldVMWentPassesOnItsMAC(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(), func(w *world) {
		w.ensure(web())
		old := w.only()
		w.AddFault(proxmoxtest.Fault{Method: http.MethodDelete, Path: "/nodes/*/qemu/*", Times: 1, Hook: func(proxmoxtest.Request) {
			for _, vm := range w.made() {
				if vm.VMID != old.VMID { // as a process with a third spec does
					notes := strings.NewReplacer("state=kept", "state=discarded", " boot=1", "").Replace(vm.Config["description"])
					require.NoError(w, w.SetVMConfig(vm.VMID, "description", notes))
				}
			}
		}})
		w.ensure(web(replacing))
		w.requireSuccessor(old)
	})
}

func TestASuccessorThatGetsTheOldVMIDIsNotTakenForTheOldVM(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		fixed := func(s *provision.Spec) {
			w.fromServedImage(s)
			s.Disks[0].Storage, s.NICs = "ceph", map[int]proxmox.NIC{0: {Bridge: "vmbr0", MAC: []byte{2, 0, 0, 0, 0, 1}}}
		}
		w.ensure(web(fixed))
		old := w.only()
		w.killAfter(http.MethodDelete, destroyPath, web(fixed, replacing))
		time.Sleep(time.Minute)
		givenUp := w.only() // as by a process with a third spec
		notes := strings.NewReplacer("state=kept", "state=discarded", " boot=1", "").Replace(givenUp.Config["description"])
		require.NoError(w, w.SetVMConfig(givenUp.VMID, "description", notes))

		require.Equal(w, old.VMID, w.ensure(web(fixed, replacing)).Ref.ID)
		w.requireSuccessor(old)
	})
}
