package provision_test

import (
	"fmt"
	"net/http"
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

// takeOver edits a VM's notes as an operator would, and returns the VM as it is then. A fault's hook may call it.
func (w *world) takeOver(vmid int, edit func(notes string) string) proxmoxtest.VM {
	vm, _ := w.VM(vmid)
	assert.NoError(w, w.SetVMConfig(vmid, "description", edit(vm.Config["description"])))
	vm, _ = w.VM(vmid)
	return vm
}

func (w *world) requireUntouched(want proxmoxtest.VM) {
	w.Helper()
	require.NotZero(w, want.VMID, "the test never reached the moment that it is about")
	require.NoError(w, w.Idle(w.ctx))
	now, exists := w.VM(want.VMID)
	require.True(w, exists, "the VM was destroyed")
	require.Equal(w, want, now)
}

func withoutMark(string) string { return "taken over by the operator" }

func withOtherOwner(notes string) string {
	return strings.Replace(notes, "owner="+owner, "owner=staging", 1)
}

func TestEnsureStopsWhenTheVMChangesOwnerBetweenSteps(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]func(string) string{"no mark": withoutMark, "another owner": withOtherOwner} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				vmid := w.ensure(web(poweredOff)).Ref.ID
				var taken proxmoxtest.VM
				w.AddFault(proxmoxtest.Fault{
					Path: fmt.Sprintf("/nodes/*/qemu/%d/resize", vmid), Nth: 1, After: true,
					Hook: func(proxmoxtest.Request) { taken = w.takeOver(vmid, edit) },
				})

				// Two steps: grow the disk, then start. Whether it then fails or makes another VM is not the point.
				_, _ = w.provisioner().Ensure(w.ctx, web(func(s *provision.Spec) { s.Disks[0].Size = 30 * disks.GiB }))

				require.NotZero(w, taken.VMID, "the disk was not grown")
				now, _ := w.VM(vmid)
				taken.Config["scsi0"] = now.Config["scsi0"] // the resize task was still running
				w.requireUntouched(taken)
			})
		})
	}
}

func TestEnsureDoesNotDiscardAVMThatChangedSinceItWasRead(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(boots(proxmoxtest.GuestRuncmdFailed, proxmoxtest.GuestHealthy)), func(w *world) {
		var taken proxmoxtest.VM
		w.AddFault(proxmoxtest.Fault{
			Path: configPath, Nth: 1,
			Match: func(r proxmoxtest.Request) bool {
				return strings.Contains(r.Params.Get("description"), "state=discarded")
			},
			Hook: func(proxmoxtest.Request) { taken = w.takeOver(w.made()[0].VMID, withoutMark) },
		})

		_, _ = w.provisioner().Ensure(w.ctx, web(recreating(1)))

		w.requireUntouched(taken)
	})
}

func TestEnsureDoesNotRecreateAVMThatHasRunLongUnwatched(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(boots(proxmoxtest.GuestNoAgent, proxmoxtest.GuestHealthy)), func(w *world) {
		w.killAfter(http.MethodPost, startPath, web(recreating(1)))
		time.Sleep(time.Hour) // it may have been put to use
		before := w.only()
		require.True(w, before.Running)

		_, err := w.provisioner().Ensure(w.ctx, web(recreating(1)))

		assert.ErrorIs(w, err, guest.ErrTimeout)
		after := w.only()
		assert.Equal(w, before.Config["smbios1"], after.Config["smbios1"], "it was recreated")
		assert.NotContains(w, after.Config["description"], "state=discarded")
		assert.True(w, after.Running)
	})
}

func TestListGoesByTheMarkAndNotByTags(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		ours := w.ensure(web(poweredOff))
		original := w.only().Config
		for vmid, notes := range map[int]string{
			100: "",                      // only the tags
			101: original["description"], // a copy, whose mark has the original's VMID
			102: strings.Replace(withOtherOwner(original["description"]), fmt.Sprint("vmid=", ours.Ref.ID), "vmid=102", 1),
		} {
			vm := stranger(vmid, "web-1")
			vm.Config["tags"] = original["tags"]
			if notes != "" {
				vm.Config["description"] = notes
			}
			require.NoError(w, w.AddVM(vm))
		}
		w.RefreshStatistics()

		listed, err := w.provisioner().List(w.ctx)

		require.NoError(w, err)
		require.Len(w, listed, 1)
		assert.Equal(w, ours.Ref, listed[0].Ref)
	})
}

func TestEnsureDoesNotPutTheSeedInACDROMDriveThatIsInUse(t *testing.T) {
	t.Parallel()
	const tools = "cephfs:iso/tools.iso"
	cfg := demo(templateHas("ide2", tools+",media=cdrom"), func(cfg *proxmoxtest.Config) {
		cfg.Volumes = []proxmoxtest.Volume{{ID: tools, SizeBytes: 1 << 20}}
	})
	t.Run("it takes another slot", func(t *testing.T) {
		inWorld(t, cfg, func(w *world) {
			w.ensure(web())
			assert.Contains(w, w.only().Config["ide2"], tools)
			assert.Len(w, w.seeds(), 1)
			w.requireTidy()
		})
	})
	t.Run("it refuses when the spec names that slot", func(t *testing.T) {
		inWorld(t, cfg, func(w *world) {
			_, err := w.provisioner().Ensure(w.ctx, web(func(s *provision.Spec) { s.CloudInit.Slot = "ide2" }))
			assert.True(w, provision.IsPermanent(err), err)
			for _, vm := range w.made() {
				assert.Contains(w, vm.Config["ide2"], tools)
			}
		})
	})
}

func TestImageStringHidesAllOfTheURLButTheFileName(t *testing.T) {
	t.Parallel()
	image := provision.Image{
		URL:      "https://ci:hunter2@images.example/private/debian-13.qcow2?signature=s3cret#part",
		Checksum: proxmox.Checksum(strings.Repeat("0", 64)),
	}
	assert.Equal(t, "debian-13.qcow2", image.String())
	for _, secret := range []string{"hunter2", "s3cret"} {
		assert.NotContains(t, fmt.Sprintf("%v %+v", image, provision.Spec{Source: image}), secret)
	}
}
