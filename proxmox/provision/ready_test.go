package provision_test

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func boots(outcomes ...proxmoxtest.GuestOutcome) func(*proxmoxtest.Config) {
	return func(cfg *proxmoxtest.Config) {
		script := proxmoxtest.GuestScript{Name: "web-1"}
		for _, outcome := range outcomes {
			script.Boots = append(script.Boots, proxmoxtest.Guest{Outcome: outcome, Output: "kubeadm: no route"})
		}
		cfg.Guests = append(cfg.Guests, script)
	}
}

func recreating(times int) func(*provision.Spec) {
	return func(s *provision.Spec) {
		s.Ready.CloudInit, s.Ready.Timeout, s.Ready.Recreate = true, time.Minute, times
	}
}

func TestAFailedBootIsReportedLongBeforeTheTimeout(t *testing.T) {
	t.Parallel()
	for outcome, cause := range map[proxmoxtest.GuestOutcome]guest.Cause{
		proxmoxtest.GuestRuncmdFailed: guest.CauseCloudInit, proxmoxtest.GuestInitramfs: guest.CauseInitramfs,
	} {
		inWorld(t, demo(boots(outcome)), func(w *world) {
			began := time.Now()
			_, err := w.provisioner().Ensure(w.ctx, web(recreating(0)))
			failed, ok := errors.AsType[*guest.FailedError](err)
			require.True(w, ok, err)
			assert.Equal(w, cause, failed.Cause)
			assert.NotEmpty(w, failed.Output.Reveal())
			assert.True(w, provision.IsPermanent(err))
			assert.Less(w, time.Since(began), 10*time.Second)

			vm, err := w.provisioner().Get(w.ctx, web())
			require.NoError(w, err)
			assert.False(w, vm.Ready)
		})
	}
}

func TestReconcileGivesUpByTheVMsUptimeEvenWithoutProgress(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(boots(proxmoxtest.GuestNoAgent)), func(w *world) {
		spec := web(recreating(0), func(s *provision.Spec) { s.Ready.Timeout = 3 * time.Second })
		_, err := w.reconcile((*provision.Provisioner).Reconcile, spec, false)
		timeout, ok := errors.AsType[*guest.TimeoutError](err)
		require.True(w, ok, err)
		assert.True(w, timeout.Diagnosis.Has(guest.CauseAgentSilent))
	})
}

func TestAFailedFirstBootIsRecreatedABoundedNumberOfTimes(t *testing.T) {
	t.Parallel()
	ensure := func(w *world, spec provision.Spec) error {
		_, err := w.provisioner().Ensure(w.ctx, spec)
		return err
	}
	reconcile := func(keepProgress bool) func(*world, provision.Spec) error {
		return func(w *world, spec provision.Spec) error {
			_, err := w.reconcile((*provision.Provisioner).Reconcile, spec, keepProgress)
			return err
		}
	}
	for name, c := range map[string]struct {
		drive func(*world, provision.Spec) error
		vmid  int
	}{
		"Ensure": {ensure, 0}, "Ensure at a fixed ID": {ensure, 100},
		"Reconcile without progress": {reconcile(false), 0}, "Reconcile at a fixed ID": {reconcile(true), 100},
	} {
		t.Run(name, func(t *testing.T) {
			spec := web(recreating(2), func(s *provision.Spec) { s.VMID = c.vmid })
			inWorld(t, demo(boots(proxmoxtest.GuestRuncmdFailed)), func(w *world) {
				for range 2 {
					assert.ErrorIs(w, c.drive(w, spec), guest.ErrFailed)
				}
				assert.Equal(w, 3, w.count(http.MethodPost, clonePath))
				w.only()
				w.requireTidy()
			})
			inWorld(t, demo(boots(proxmoxtest.GuestRuncmdFailed, proxmoxtest.GuestHealthy)), func(w *world) {
				require.NoError(w, c.drive(w, spec))
				assert.Equal(w, 2, w.count(http.MethodPost, clonePath))
				w.only()
				w.requireTidy()
			})
		})
	}
}

func TestAVMThatMayBeInUseIsNeverRecreated(t *testing.T) {
	t.Parallel()
	unseeded := func(s *provision.Spec) { s.CloudInit = nil }
	for name, handOver := range map[string]func(*world){
		"it has been ready": func(w *world) {
			require.NoError(w, w.ScriptGuest(proxmoxtest.GuestScript{Name: "web-1", Boots: []proxmoxtest.Guest{{}, {Outcome: proxmoxtest.GuestKernelPanic}}}))
			vm := w.ensure(web(recreating(3)))
			w.await(w.client().VMs.Stop(w.ctx, vm.Ref, proxmox.StopOptions{}))
		},
		"it was started with no check": func(w *world) { w.ensure(web()) },
		"it was later handed over with no check": func(w *world) {
			w.killAfter(http.MethodPost, startPath, web(recreating(3)))
			w.ensure(web())
		},
		"it was adopted": func(w *world) {
			w.await(w.client().VMs.Clone(w.ctx, proxmox.VMRef{Node: "pve1", ID: templateID}, 100, proxmox.CloneOptions{Name: "web-1"}))
			_, err := w.provisioner().Adopt(w.ctx, "web-1", 100)
			require.NoError(w, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(boots(proxmoxtest.GuestKernelPanic)), func(w *world) {
				handOver(w)
				_, err := w.provisioner().Ensure(w.ctx, web(recreating(3), unseeded, func(s *provision.Spec) { s.Rollback = true }))
				assert.True(w, errors.Is(err, guest.ErrFailed) || errors.Is(err, guest.ErrTimeout), err)
				assert.Zero(w, w.count(http.MethodDelete, ""))
				assert.Equal(w, 1, w.count(http.MethodPost, clonePath))
			})
		})
	}
}

func TestAConditionThatCannotBeToldIsAnErrorAndNoReasonToRecreate(t *testing.T) {
	t.Parallel()
	for outcome, want := range map[proxmoxtest.GuestOutcome]error{
		proxmoxtest.GuestAgentBlocked: guest.ErrCannotTell, proxmoxtest.GuestIOError: guest.ErrHalted,
	} {
		inWorld(t, demo(boots(outcome)), func(w *world) {
			_, err := w.provisioner().Ensure(w.ctx, web(recreating(3)))
			assert.ErrorIs(w, err, want)
			assert.Equal(w, 1, w.count(http.MethodPost, clonePath))
		})
	}
}

func TestProgressStopsChangingWhileNothingHappens(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(boots(proxmoxtest.GuestStillRunning)), func(w *world) {
		for _, spec := range []provision.Spec{web(recreating(0)), web(named("huge"), func(s *provision.Spec) { s.MemoryMiB = 1 << 20 })} {
			p := w.provisioner()
			var before, status provision.Status
			for range 20 {
				before = status
				status, _ = p.Reconcile(w.ctx, spec, status.Progress)
				time.Sleep(time.Second)
			}
			assert.NotEqual(w, provision.PhaseDone, status.Phase)
			assert.Equal(w, before.Progress, status.Progress)
		}
	})
}

func TestAGuestThatCouldNotBeToldIsNotRecreatedForALaterMissedPing(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(boots(proxmoxtest.GuestAgentBlocked)), func(w *world) {
		vm, err := w.provisioner().Ensure(w.ctx, web(recreating(1)))
		require.ErrorIs(w, err, guest.ErrCannotTell) // the guest is healthy and goes into use
		time.Sleep(2 * time.Minute)
		w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/qemu/*/agent/network-get-interfaces", Nth: 1, Message: "QEMU guest agent is not running"})
		_, err = w.provisioner().Ensure(w.ctx, web(recreating(1)))
		assert.ErrorIs(w, err, guest.ErrTimeout)
		_, exists := w.VM(vm.Ref.ID)
		assert.True(w, exists, "destroyed after one missed ping")
	})
}

func TestRecreatingAtAFixedIDWaitsForProgressThatCanCountIt(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(boots(proxmoxtest.GuestRuncmdFailed)), func(w *world) {
		p := w.provisioner()
		for range 40 {
			status, err := p.Reconcile(w.ctx, web(recreating(1), func(s *provision.Spec) { s.VMID = 100 }), "")
			if provision.IsPermanent(err) {
				break
			}
			time.Sleep(status.RetryAfter)
		}
		assert.Equal(w, 1, w.count(http.MethodPost, clonePath))
	})
}

func TestAVMThatWasBuiltStoppedIsNotReadyUntilItMeetsItsConditions(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(boots(proxmoxtest.GuestInitramfs)), func(w *world) {
		w.ensure(web(recreating(0), poweredOff))
		_, err := w.provisioner().Ensure(w.ctx, web(recreating(0)))
		require.Error(w, err)
		vm, err := w.provisioner().Get(w.ctx, web())
		require.NoError(w, err)
		assert.False(w, vm.Ready)
	})
}

func TestAVMThatIsHaltedIsNoSuccessEvenWithoutConditions(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(boots(proxmoxtest.GuestIOError)), func(w *world) {
		_, _ = w.provisioner().Ensure(w.ctx, web())
		time.Sleep(time.Minute)
		_, err := w.provisioner().Ensure(w.ctx, web())
		assert.ErrorIs(w, err, guest.ErrHalted)
	})
}
