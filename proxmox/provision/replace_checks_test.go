package provision_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// requireNotReplaced checks that Plan and Ensure refuse alike, and write nothing.
func (w *world) requireNotReplaced(spec provision.Spec, want error, text string) {
	w.Helper()
	require.Empty(w, writes(w.requests(func() {
		_, planErr := w.provisioner().Plan(w.ctx, spec)
		_, ensureErr := w.provisioner().Ensure(w.ctx, spec)
		for _, err := range []error{planErr, ensureErr} {
			require.ErrorIs(w, err, want)
			require.ErrorContains(w, err, text)
		}
	})))
}

func (w *world) backUpAndRestore(spec provision.Spec) {
	w.Helper()
	_, err := w.provisioner().Restore(w.ctx, spec, w.archive(spec).ID, overwrite)
	require.NoError(w, err)
}

func losing(slot disks.Slot) func(*provision.Spec) {
	return func(s *provision.Spec) { s.Replacement.DestroyDisks = []disks.Slot{slot} }
}

func TestReplaceKeepsTheOldVMIfTheSeedCannotBeMade(t *testing.T) {
	t.Parallel()
	broken := provision.Permanent(errors.New("no way"))
	customize := func(c provision.Customization, err error) func(*provision.Spec) {
		return func(s *provision.Spec) {
			s.Customize = func(context.Context, provision.VM) (provision.Customization, error) { return c, err }
		}
	}
	for name, tc := range map[string]struct {
		edit func(*provision.Spec)
		want string
	}{
		"Customize fails":         {customize(provision.Customization{}, broken), "no way"},
		"Customize sets too much": {customize(provision.Customization{Extra: map[string]string{"memory": "512"}}, nil), "choice of node"},
	} {
		for _, power := range []provision.Power{provision.PowerOn, provision.PowerOff} {
			t.Run(fmt.Sprint(name, " ", power), func(t *testing.T) {
				inWorld(t, demo(), func(w *world) {
					w.ensure(web(withVolume("ceph"), func(s *provision.Spec) { s.Power = power }))
					old := w.only()
					_, err := w.provisioner().Ensure(w.ctx, web(withVolume("ceph"), replacing, tc.edit))
					require.ErrorContains(w, err, tc.want)
					require.True(w, provision.IsPermanent(err))
					now, _ := w.VM(old.VMID)
					require.Equal(w, old.Config["smbios1"], now.Config["smbios1"])
					require.Equal(w, old.Running, now.Running)

					w.ensure(web(withVolume("ceph"), replacing))
					w.requireSuccessor(old)
				})
			})
		}
	}
}

func TestReplaceKeepsTheOldVMIfTheSeedCannotBeStored(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web())
		old := w.only()
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: uploadPath, FailTask: "No space left on device"})
		_, err := w.provisioner().Ensure(w.ctx, web(replacing))
		require.ErrorContains(w, err, "No space left")
		w.requireNotStopped(old)

		w.ClearFaults()
		w.killAfter(http.MethodPost, uploadPath, web(replacing))
		require.NoError(w, w.Idle(w.ctx))
		w.ensure(web())
		require.Equal(w, old.VMID, w.only().VMID)
		require.Len(w, w.seeds(), 1)
	})
}

func TestReplaceTriesTheSeedOnTheStorageThatTheSpecNamesNow(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		on := func(storage string) func(*provision.Spec) {
			return func(s *provision.Spec) { s.CloudInit.Storage = storage }
		}
		w.ensure(web())
		old := w.only()
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: "/nodes/*/storage/local/upload", FailTask: "No space left on device"})
		_, err := w.provisioner().Ensure(w.ctx, web(replacing, on("local")))
		require.ErrorContains(w, err, "No space left")
		w.requireNotStopped(old)

		w.ensure(web(replacing, on("cephfs")))
		w.requireSuccessor(old)
	})
}

func TestReplaceCallsCustomizeBeforehandWithoutASeedFile(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		plain := func(s *provision.Spec) { s.CloudInit = nil }
		w.ensure(web(plain))
		old := w.only()
		_, err := w.reconcile((*provision.Provisioner).Reconcile, web(plain, replacing, func(s *provision.Spec) {
			s.Customize = func(context.Context, provision.VM) (provision.Customization, error) {
				return provision.Customization{}, provision.Permanent(errors.New("no way"))
			}
		}), false)
		require.ErrorContains(w, err, "no way")
		w.requireNotStopped(old)
	})
}

func TestReplaceTriesEachKindOfSeedOnASuccessorWithoutABootOrder(t *testing.T) {
	t.Parallel()
	for _, seed := range []provision.CloudInit{{}, {Snippets: true}, {Native: &proxmox.CloudInit{User: "ops"}}} {
		inWorld(t, demo(), func(w *world) {
			imported := func(s *provision.Spec) {
				w.fromServedImage(s)
				s.CloudInit, s.Disks[0].Storage, s.NICs = &seed, "ceph", map[int]proxmox.NIC{0: {Bridge: "vmbr0"}}
			}
			w.ensure(web(imported))
			old, files := w.only(), len(w.seeds())
			w.ensure(web(imported, replacing))
			w.requireSuccessor(old)
			require.Len(w, w.seeds(), files)
		})
	}
}

func TestCustomizeSeesTheSuccessorAsItWillBe(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		old, calls := w.ensure(web(withVolume("ceph"))), 0
		w.ensure(web(withVolume("ceph"), replacing, func(s *provision.Spec) {
			s.Customize = func(_ context.Context, vm provision.VM) (provision.Customization, error) {
				require.NotEqual(w, old.UUID, vm.UUID)
				require.Equal(w, old.Config.NICs[0].MAC, vm.Config.NICs[0].MAC)
				require.Equal(w, old.Volumes, vm.Volumes)
				calls++
				return provision.Customization{Seed: cloudinit.Seed{VendorData: fmt.Appendf(nil, "#cloud-config\n# call %d\n", calls)}}, nil
			}
		}))
		require.Equal(w, 2, calls)
		require.Contains(w, string(w.seedISO().VendorData), "call 2")
		require.Len(w, w.seeds(), 1)
	})
}

func TestReplaceRefusesAHibernatedVM(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		vm := w.ensure(web())
		w.await(w.client().VMs.Suspend(w.ctx, vm.Ref, proxmox.SuspendOptions{ToDisk: true}))
		w.requireNotReplaced(web(replacing), proxmox.ErrLocked, "hibernated")
	})
}

func TestReplaceAfterARestoreSaysWhatToDoWithTheCopy(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web(withVolume("ceph")))
		w.backUpAndRestore(web(withVolume("ceph")))
		old, volume := w.only(), w.theVolume()
		w.requireNotReplaced(web(withVolume("ceph"), replacing), provision.ErrHoldsData, "Roll.DestroyDisks")
		w.ensure(web(withVolume("ceph"), replacing, losing("unused0")))
		w.requireSuccessor(old)
		require.Equal(w, volume, w.theVolume())
	})
}

func TestReplaceAfterARestoreDoesNotDropANamedVolume(t *testing.T) {
	t.Parallel()
	data := func(s *provision.Spec) { withVolume("ceph")(s); s.Volumes[0].Options.Backup = new(false) }
	misspelt := func(s *provision.Spec) { s.Volumes[0].Name = "dtaa" }
	inWorld(t, demo(), func(w *world) {
		old := w.ensure(web(data))
		w.backUpAndRestore(web(data))
		w.requireNotReplaced(web(data, replacing, misspelt), proxmox.ErrInvalid, "Detach")
		require.Equal(w, old.Volumes, w.ensure(web(data, replacing)).Volumes)
	})
}

func TestReplaceKeepsTheCopyThatAGuestWritesToInPlaceOfItsVolume(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		vm := w.ensure(web(withVolume("ceph")))
		w.await(w.client().VMs.MoveDisk(w.ctx, vm.Ref, "scsi2", proxmox.MoveDiskOptions{Storage: "local-lvm"}))
		w.requireNotReplaced(web(withVolume("ceph"), replacing, losing("scsi2")), provision.ErrHoldsData, "in place of the volume data")

		old := w.only()
		w.ensure(web(withVolume("ceph"), replacing, losing("scsi2"), func(s *provision.Spec) { s.Volumes[0].Detach = true }))
		w.requireSuccessor(old)
	})
}

func TestReplaceSearchesForTheOldSeedTwiceAndThenStartsTheSuccessor(t *testing.T) {
	t.Parallel()
	for _, failures := range []int{1, 2} {
		inWorld(t, demo(), func(w *world) {
			spec := web(func(s *provision.Spec) { s.CloudInit.Storage = "cephfs" })
			w.ensure(spec)
			old := w.only()
			w.AddFault(proxmoxtest.Fault{Method: http.MethodDelete, Path: destroyPath, Nth: 1, After: true, Hook: func(proxmoxtest.Request) {
				w.AddFault(proxmoxtest.Fault{
					Method: http.MethodGet, Path: "/nodes/*/storage/cephfs/content", Times: failures, Message: "injected failure",
					Match: func(r proxmoxtest.Request) bool { return r.Params.Get("content") == "iso" },
				})
			}})
			replacing(&spec)
			w.ensure(spec)
			require.Len(w, w.seeds(), failures)
			require.Equal(w, failures > 1, strings.Contains(w.warnings(), "Sweep later"))
			_, err := w.provisioner().Sweep(w.ctx, provision.SweepOptions{Remove: true})
			require.NoError(w, err)
			w.requireSuccessor(old)
		})
	}
}
