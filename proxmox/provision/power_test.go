package provision_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const cutPowerPath = "/nodes/*/qemu/*/status/stop"

func keepingPower(s *provision.Spec) { s.Power = provision.PowerKeep }
func haManaged(s *provision.Spec)    { s.HA = &proxmox.HAResource{} }

func deafGuest(cfg *proxmoxtest.Config) {
	cfg.Guests = []proxmoxtest.GuestScript{{Name: "web-1", Boots: []proxmoxtest.Guest{{Outcome: proxmoxtest.GuestKernelPanic}}}}
}

func TestPowerKeepLeavesAVMAsItIs(t *testing.T) {
	t.Parallel()
	stop := func(w *world, ref proxmox.VMRef) {
		w.await(w.client().VMs.Stop(w.ctx, ref, proxmox.StopOptions{}))
		time.Sleep(time.Minute)
	}
	suspend := func(toDisk bool) func(*world, proxmox.VMRef) {
		return func(w *world, ref proxmox.VMRef) {
			w.await(w.client().VMs.Suspend(w.ctx, ref, proxmox.SuspendOptions{ToDisk: toDisk}))
		}
	}
	for name, c := range map[string]struct {
		spec     provision.Spec
		operator func(*world, proxmox.VMRef)
		state    proxmox.PowerState
		change   error
	}{
		"stopped":          {web(), stop, proxmox.VMStopped, nil},
		"stopped under HA": {web(haManaged), stop, proxmox.VMStopped, nil},
		"running":          {web(), func(*world, proxmox.VMRef) {}, proxmox.VMRunning, nil},
		"paused":           {web(), suspend(false), proxmox.VMPaused, provision.ErrNeedsRestart},
		"hibernated":       {web(), suspend(true), proxmox.VMStopped, proxmox.ErrLocked},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				spec := c.spec
				spec.Power, spec.Ready.CloudInit, spec.AllowRestart = " Keep", true, true
				vm := w.ensure(spec)
				require.True(w, vm.Ready, "a new VM is started")
				time.Sleep(time.Minute)
				c.operator(w, vm.Ref)

				require.Empty(w, writes(w.requests(func() { vm = w.ensure(spec) })))
				require.Equal(w, c.state, vm.State)
				require.Equal(w, c.state == proxmox.VMRunning, vm.Ready)

				spec.Cores = 4
				_, planned := w.provisioner().Plan(w.ctx, spec)
				_, err := w.provisioner().Ensure(w.ctx, spec)
				require.ErrorIs(w, planned, c.change)
				require.ErrorIs(w, err, c.change)
				require.Equal(w, c.change == nil, w.only().Config["cores"] == "4")
				time.Sleep(time.Minute)
				vm, err = w.provisioner().Get(w.ctx, spec)
				require.NoError(w, err)
				require.Equal(w, c.state, vm.State)
			})
		})
	}
}

func TestPowerKeepStartsAVMThatAKilledCallLeftOff(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(keepingPower)
		ctx, p, kill := w.mortal()
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: startPath, Nth: 1, Status: 500, Hook: func(proxmoxtest.Request) { kill() }})
		_, err := p.Ensure(ctx, spec)
		require.Error(w, err)
		require.False(w, w.only().Running)
		require.Equal(w, proxmox.VMRunning, w.ensure(spec).State)

		spec.Cores, spec.AllowRestart = 4, true
		w.killAfter(http.MethodPost, shutdownPath, spec)
		require.NoError(w, w.Idle(w.ctx))
		require.False(w, w.only().Running)
		require.Equal(w, proxmox.VMRunning, w.ensure(spec).State)
	})
}

func TestPowerKeepJoinsHAWithoutAStart(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web(poweredOff))
		w.ensure(web(keepingPower, haManaged))
		time.Sleep(time.Minute)
		require.False(w, w.only().Running)
	})
}

func TestDestroyShutsDownFirstIfAsked(t *testing.T) {
	t.Parallel()
	for name, spec := range map[string]provision.Spec{"alone": web(), "under HA": web(haManaged)} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(deafGuest), func(w *world) {
				w.ensure(spec)
				time.Sleep(time.Minute)
				spec.Shutdown = provision.Shutdown{BeforeDestroy: true, Timeout: 20 * time.Minute}
				began := time.Now()
				require.NoError(w, w.provisioner().Destroy(w.ctx, spec))
				require.InDelta(w, 20, time.Since(began).Minutes(), 1)
				require.Equal(w, []int{1, 0}, []int{w.count(http.MethodPost, shutdownPath), w.count(http.MethodPost, cutPowerPath)})
				require.Empty(w, w.made())
			})
		})
	}
}

func TestNeverForceLeavesAGuestRunning(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(deafGuest), func(w *world) {
		spec := web()
		w.ensure(spec)
		spec.Shutdown = provision.Shutdown{BeforeDestroy: true, NeverForce: true, Timeout: 10 * time.Second}
		err := w.provisioner().Destroy(w.ctx, spec)
		require.ErrorIs(w, err, provision.ErrNoShutdown)
		require.False(w, provision.IsPermanent(err))
		require.Equal(w, 1, w.count(http.MethodPost, shutdownPath))

		time.Sleep(time.Minute)
		spec.Cores, spec.AllowRestart = 4, true
		_, err = w.provisioner().Ensure(w.ctx, spec)
		require.ErrorIs(w, err, provision.ErrNoShutdown)
		require.Equal(w, 2, w.count(http.MethodPost, shutdownPath))
		require.NotContains(w, w.only().Config["description"], "restarting")

		w.ensure(web(haManaged))
		time.Sleep(time.Minute)
		require.Empty(w, writes(w.requests(func() { err = w.provisioner().Destroy(w.ctx, spec) })))
		require.ErrorIs(w, err, provision.ErrNoShutdown)
		require.True(w, w.only().Running)
	})
}
