package provision_test

import (
	"fmt"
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

func TestAVMThatHasServedIsNotBuiltAsUnbuilt(t *testing.T) {
	t.Parallel()
	serve := func(w *world) {
		w.await(w.client().VMs.Start(w.ctx, oldRef))
		time.Sleep(time.Hour)
		w.await(w.client().VMs.Stop(w.ctx, oldRef, proxmox.StopOptions{}))
	}
	snapshot := func(w *world) {
		w.await(w.client().Snapshots.Create(w.ctx, oldRef, "before", proxmox.SnapshotOptions{}))
	}
	for _, use := range []func(*world){serve, snapshot} {
		inWorld(t, demo(), func(w *world) {
			w.addOldVM(false)
			use(w)
			_, err := w.provisioner().TakeOver(w.ctx, "web-1", adoption(provision.AdoptedUnbuilt))
			assert.ErrorIs(w, err, proxmox.ErrRunning)
		})
	}
	inWorld(t, demo(), func(w *world) { // its old owner had not let go
		w.addOldVM(false)
		w.adopt(adoption(provision.AdoptedUnbuilt))
		serve(w)
		_, err := w.provisioner().Ensure(w.ctx, web(createOnly))
		require.ErrorIs(w, err, proxmox.ErrRunning)
		require.NoError(w, w.provisioner().Release(w.ctx, web(), provision.ReleaseOptions{}))
		w.adopt(adoption(provision.AdoptedReady))
		w.ensure(web(createOnly))
		assert.Equal(w, oldSeed+",media=cdrom", w.only().Config["ide0"])
	})
}

// untilBooting leaves a VM that has been started, and returns the progress.
func (w *world) untilBooting(spec provision.Spec) provision.Progress {
	p := w.provisioner()
	var status provision.Status
	for status.Phase != provision.PhaseBooting {
		time.Sleep(status.RetryAfter)
		var err error
		status, err = p.Reconcile(w.ctx, spec, status.Progress)
		require.NoError(w, err)
	}
	return status.Progress
}

func TestRemoveNowEndsTheTrialOfAFirstBoot(t *testing.T) {
	t.Parallel()
	recreating := func(s *provision.Spec) { s.Ready.Recreate = 1 }
	for _, givesUp := range []func(*provision.Spec){recreating, rollingBack} {
		inWorld(t, demo(), func(w *world) {
			w.script("web-1", proxmoxtest.Guest{Outcome: proxmoxtest.GuestNoAgent})
			status := provision.Status{Progress: w.untilBooting(web(awaitingAgent, givesUp))}
			p, served := w.provisioner(), w.only()
			var err error
			for err == nil {
				time.Sleep(status.RetryAfter)
				status, err = p.Reconcile(w.ctx, web(awaitingAgent, givesUp, removingSeedNow), status.Progress)
			}
			assert.ErrorIs(w, err, guest.ErrTimeout)
			assert.Equal(w, served.Config["smbios1"], w.only().Config["smbios1"])
			assert.Zero(w, w.count(http.MethodPost, "/nodes/*/qemu/*/status/stop"))
		})
	}
}

func TestRemoveNowLetsNoReplacementBegin(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web())
		assert.Empty(w, writes(w.requests(func() {
			_, err := w.provisioner().Ensure(w.ctx, web(replacing, removingSeedNow))
			assert.ErrorContains(w, err, "RemoveNow")
		})))
	})
}

func TestGetByProviderIDDoesNotChooseBetweenTwoVMsWithOneUUID(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		vm := w.ensure(web(named("web-2")))
		w.addOldVM(true, "smbios1", "uuid="+vm.UUID)
		w.adopt(adoption(provision.AdoptedReady))
		time.Sleep(time.Minute)
		_, err := w.provisioner().GetByProviderID(w.ctx, vm.ProviderID())
		assert.ErrorContains(w, err, "is both")
	})
}

func TestAVMWithAnotherNameAndNoTagsIsNotLost(t *testing.T) {
	t.Parallel()
	shown := func(s *provision.Spec) { s.DisplayName = "shown" }
	var crowd []proxmoxtest.VM // too many to read them all
	for i := range 40 {
		crowd = append(crowd, stranger(200+i, fmt.Sprint("other-", i)))
	}
	inWorld(t, demo(withVMs(crowd...)), func(w *world) {
		vm := w.ensure(web(shown, within(500, 500)))
		require.NoError(w, w.SetVMConfig(vm.Ref.ID, "tags", "mine"))
		time.Sleep(time.Minute)
		assert.Equal(w, vm.UUID, w.ensure(web(shown)).UUID)
	})
	inWorld(t, demo(), func(w *world) {
		untagged := func() *provision.Provisioner { return provision.New(w.client(), owner, provision.WithoutTags()) }
		w.addOldVM(true, "name", "theirs")
		_, err := untagged().TakeOver(w.ctx, "web-1", provision.Adoption{VMID: oldRef.ID, UUID: oldUUID, State: provision.AdoptedReady})
		require.NoError(w, err)
		time.Sleep(time.Minute)
		vm, err := untagged().Ensure(w.ctx, web(createOnly))
		require.NoError(w, err)
		assert.Equal(w, oldUUID, vm.UUID)
	})
}
