package provision_test

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	oldUUID = "0b5e7c1e-52f4-4c0a-9d55-2f6d1c9a7e01"
	oldSeed = "cephfs:iso/user-data-100.iso"
)

var oldRef = proxmox.VMRef{Node: "pve1", ID: 100}

// addOldVM adds web-1 as another tool leaves it. Settings are pairs of a key and its value.
func (w *world) addOldVM(running bool, settings ...string) {
	iso, err := cloudinit.Seed{UserData: []byte("#cloud-config\n{}\n"), MetaData: []byte("instance-id: old\n")}.ISO()
	require.NoError(w, err)
	require.NoError(w, w.AddVolume(proxmoxtest.Volume{ID: oldSeed, Data: iso}))
	config := map[string]string{
		"name": "web-1", "smbios1": "uuid=" + oldUUID, "tags": "theirs", "agent": "1", "cores": "2", "scsihw": "virtio-scsi-single",
		"scsi0": "ceph:20", "ide0": oldSeed + ",media=cdrom", "boot": "order=scsi0", "net0": "virtio,bridge=vmbr0",
	}
	for pair := range slices.Chunk(settings, 2) {
		config[pair[0]] = pair[1]
	}
	maps.DeleteFunc(config, func(_, value string) bool { return value == "" })
	require.NoError(w, w.AddVM(proxmoxtest.VM{VMID: oldRef.ID, Node: oldRef.Node, Config: config, Running: running}))
}

func adoption(state provision.AdoptedState) provision.Adoption {
	return provision.Adoption{VMID: oldRef.ID, Name: "web-1", State: state, Seed: []string{"user-data-100.iso"}}
}

func (w *world) adopt(a provision.Adoption) provision.VM {
	w.Helper()
	vm, err := w.provisioner().TakeOver(w.ctx, "web-1", a)
	require.NoError(w, err)
	return vm
}

func (w *world) hasFile(id string) bool {
	_, ok := w.Volume("pve1", id)
	return ok
}

func removingSeedNow(s *provision.Spec) { s.CloudInit.RemoveNow = true }

func TestTakeOverRefusesAVMThatIsNotTheOneMeant(t *testing.T) {
	t.Parallel()
	const ready = provision.AdoptedReady
	inWorld(t, demo(), func(w *world) {
		w.addOldVM(true, "name", "billing-db")
		for _, tc := range []struct {
			adoption provision.Adoption
			want     error
		}{
			{provision.Adoption{VMID: 100, Name: "web-1", State: ready}, provision.ErrNotOurs},
			{provision.Adoption{VMID: 100, Name: "web-1", UUID: oldUUID, State: ready}, provision.ErrNotOurs},
			{provision.Adoption{VMID: 100, Name: "billing-db", UUID: strings.Replace(oldUUID, "0", "1", 1), State: ready}, provision.ErrNotOurs},
			{provision.Adoption{VMID: 101, Name: "billing-db", State: ready}, proxmox.ErrVMGone},
			{provision.Adoption{VMID: 100, Name: "billing-db", State: provision.AdoptedUnbuilt}, proxmox.ErrRunning},
			{provision.Adoption{VMID: templateID, Name: "debian-13", State: provision.AdoptedUnbuilt}, proxmox.ErrInvalid},
			{provision.Adoption{VMID: 100, Name: " ", State: ready}, proxmox.ErrInvalid},
			{provision.Adoption{VMID: 100, UUID: "proxmox://" + oldUUID, State: ready}, proxmox.ErrInvalid},
			{provision.Adoption{VMID: 100, Name: "billing-db"}, proxmox.ErrInvalid},
			{provision.Adoption{VMID: -1, Name: "billing-db", State: ready}, proxmox.ErrInvalid},
		} {
			_, err := w.provisioner().TakeOver(w.ctx, "web-1", tc.adoption)
			assert.ErrorIs(w, err, tc.want, "%+v", tc.adoption)
			assert.True(w, provision.IsPermanent(err), err)
		}
		require.Empty(w, writes(w.Requests()))

		typed := provision.Adoption{VMID: 100, Name: " Billing-DB\n", UUID: strings.ToUpper(oldUUID), State: "Ready "}
		assert.Equal(w, []string{"theirs"}, w.adopt(typed).Tags)
		w.ensure(web(func(s *provision.Spec) { s.MemoryMiB = 0 })) // which renames it
		assert.Empty(w, writes(w.requests(func() { w.adopt(typed) })))
	})
}

func TestAVMTakenOverAsReadyIsNotHeldToAFirstBoot(t *testing.T) {
	t.Parallel()
	for state, want := range map[provision.AdoptedState]string{provision.AdoptedReady: "", provision.AdoptedBooting: "seed"} {
		inWorld(t, demo(), func(w *world) {
			w.addOldVM(true, "ide0", "none,media=cdrom")
			assert.Equal(w, state == provision.AdoptedReady, w.adopt(adoption(state)).Ready)
			_, err := w.provisioner().Ensure(w.ctx, web(createOnly, func(s *provision.Spec) { s.Ready.CloudInit, s.Ready.Recreate = true, 2 }))
			if want == "" {
				assert.NoError(w, err)
			} else {
				assert.ErrorContains(w, err, want)
			}
			assert.Equal(w, oldRef.ID, w.only().VMID, "it is never recreated")
		})
	}
}

func TestAVMTakenOverAsUnbuiltGetsItsSpecAndOneSeed(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.addOldVM(false, "cores", "1")
		w.adopt(adoption(provision.AdoptedUnbuilt))
		require.NoError(w, w.ScriptGuest(proxmoxtest.GuestScript{Name: "web-1", Boots: []proxmoxtest.Guest{{Outcome: proxmoxtest.GuestRuncmdFailed}}}))
		_, err := w.provisioner().Ensure(w.ctx, web(createOnly, rollingBack, on("pve2"), func(s *provision.Spec) { s.Ready.CloudInit, s.Ready.Recreate = true, 1 }))
		require.ErrorIs(w, err, guest.ErrFailed)

		vm := w.only()
		assert.Equal(w, []any{100, "pve1", "2", 1}, []any{vm.VMID, vm.Node, vm.Config["cores"], vm.Boots})
		assert.Contains(w, string(w.seedISO().UserData), "s3cret")
		assert.Equal(w, "none,media=cdrom", vm.Config["ide0"])
		assert.False(w, w.hasFile(oldSeed))
		assert.Empty(w, w.warnings())
	})
}

func TestAnUnbuiltVMIsNotTakenOverWhileItsOldOwnerStartsIt(t *testing.T) {
	t.Parallel()
	slowStart := func(cfg *proxmoxtest.Config) { cfg.Timing.Tasks = map[string]time.Duration{"qmstart": time.Minute} }
	inWorld(t, demo(slowStart), func(w *world) {
		w.addOldVM(false)
		_, err := w.client().VMs.Start(w.ctx, oldRef)
		require.NoError(w, err)
		_, err = w.provisioner().TakeOver(w.ctx, "web-1", adoption(provision.AdoptedUnbuilt))
		assert.ErrorIs(w, err, proxmox.ErrLocked)
		assert.False(w, provision.IsPermanent(err))
	})
}

func TestAnAdoptedSeedDoesNotOutliveItsUse(t *testing.T) {
	t.Parallel()
	const snippet = "cephfs:snippets/web-1-user.yml"
	for name, remove := range map[string]func(*world){
		"destroy": func(w *world) { require.NoError(w, w.provisioner().Destroy(w.ctx, web())) },
		"now":     func(w *world) { w.ensure(web(createOnly, removingSeedNow)) },
		"when ready": func(w *world) {
			w.ensure(web(createOnly, func(s *provision.Spec) { s.Ready.CloudInit, s.CloudInit.RemoveWhenReady = true, true }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				require.NoError(w, w.AddVolume(proxmoxtest.Volume{ID: snippet, Data: []byte("#cloud-config\n{}\n")}))
				w.addOldVM(true, "cicustom", "user="+snippet, "ide2", "ceph:cloudinit")
				a := adoption(provision.AdoptedBooting)
				a.Seed = append(a.Seed, snippet)
				w.adopt(a)
				w.ensure(web(createOnly))
				require.True(w, w.hasFile(oldSeed) && w.hasFile(snippet))

				remove(w)
				assert.False(w, w.hasFile(oldSeed) || w.hasFile(snippet))
				for _, vm := range w.made() {
					assert.Equal(w, []any{"none,media=cdrom", "none,media=cdrom", "", 1}, []any{vm.Config["ide0"], vm.Config["ide2"], vm.Config["cicustom"], vm.Boots})
					assert.NotContains(w, vm.Config["description"], "adopted-seed")
				}
				w.requireTidy()
				assert.Empty(w, writes(w.requests(func() { remove(w) })))
			})
		})
	}
}

func TestOnlyFilesThatAreNamedAndAttachedAreTakenOver(t *testing.T) {
	t.Parallel()
	const installer = "cephfs:iso/installer.iso"
	inWorld(t, demo(), func(w *world) {
		require.NoError(w, w.AddVolume(proxmoxtest.Volume{ID: installer, SizeBytes: 1 << 20}))
		w.addOldVM(true, "ide0", installer+",media=cdrom") // in the tray that the seed was in
		a := adoption(provision.AdoptedReady)
		a.Seed = append(a.Seed, oldSeed, "ceph:vm-100-disk-0", "ide0", "")
		w.adopt(a)
		assert.Contains(w, w.warnings(), `no CD-ROM or snippet "user-data-100.iso"`)
		assert.Empty(w, writes(w.requests(func() { w.ensure(web(createOnly, removingSeedNow)) })))
		require.NoError(w, w.provisioner().Destroy(w.ctx, web()))
		assert.True(w, w.hasFile(installer) && w.hasFile(oldSeed))
	})
}

func TestAnAdoptedSeedStaysWhileAnythingMayUseIt(t *testing.T) {
	t.Parallel()
	copyRef := proxmox.VMRef{Node: "pve2", ID: 200}
	addCopy := func(w *world) {
		config := map[string]string{"name": "copy", "scsi0": "ceph:1", "ide0": oldSeed + ",media=cdrom"}
		require.NoError(w, w.AddVM(proxmoxtest.VM{VMID: copyRef.ID, Node: copyRef.Node, Config: config}))
	}
	snapshot := func(w *world, ref proxmox.VMRef) {
		w.await(w.client().Snapshots.Create(w.ctx, ref, "before", proxmox.SnapshotOptions{}))
	}
	for name, tc := range map[string]struct {
		setUp    func(*world)
		why      string
		outlives bool
	}{
		"another VM": {addCopy, "(copy) uses it", true},
		"another VM's snapshot": {func(w *world) {
			addCopy(w)
			snapshot(w, copyRef)
			require.NoError(w, w.SetVMConfig(copyRef.ID, "ide0", "none,media=cdrom"))
		}, "(copy) uses it", true},
		"a VM that cannot be read": {func(w *world) {
			addCopy(w)
			require.NoError(w, w.SetNodeDown(copyRef.Node, true))
		}, "pve2, which is offline", true},
		"its own snapshot": {func(w *world) { snapshot(w, oldRef) }, "a snapshot", false},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				w.addOldVM(true)
				w.adopt(adoption(provision.AdoptedReady))
				tc.setUp(w)
				time.Sleep(time.Minute)
				spec := web(createOnly, removingSeedNow)
				w.ensure(spec)
				assert.Contains(w, w.warnings(), tc.why)
				assert.Empty(w, writes(w.requests(func() { w.ensure(spec) })))
				require.True(w, w.hasFile(oldSeed))

				require.NoError(w, w.provisioner().Destroy(w.ctx, spec))
				assert.Equal(w, tc.outlives, w.hasFile(oldSeed))
			})
		})
	}
}

func TestADestroyThatIsRefusedLeavesTheAdoptedSeed(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.addOldVM(false, "protection", "1")
		w.adopt(adoption(provision.AdoptedReady))
		require.ErrorIs(w, w.provisioner().Destroy(w.ctx, web()), proxmox.ErrProtected)
		assert.Zero(w, w.count(http.MethodDelete, "/nodes/*/storage/*/content/*"))
		assert.True(w, w.hasFile(oldSeed))
	})
}

func TestGetByProviderIDTakesBothFormsAndSaysGoneOnlyOnProof(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.addOldVM(true, "name", "theirs")
		vm := w.ensure(web(on("pve2"), within(300, 300)))
		get := func(id string) (provision.VM, error) { return w.provisioner().GetByProviderID(w.ctx, id) }
		ours := []string{vm.ProviderID(), " " + strings.ToUpper(vm.ProviderID()) + "\n", "proxmox://region-1/300"}
		for _, id := range ours {
			found, err := get(id)
			require.NoError(w, err, id)
			assert.Equal(w, []any{"web-1", vm.Ref}, []any{found.Name, found.Ref})

			_, err = provision.New(w.client(), "test").GetByProviderID(w.ctx, id)
			assert.ErrorIs(w, err, provision.ErrNotOurs)
		}
		for id, want := range map[string][]error{
			"proxmox://" + oldUUID:                               {proxmox.ErrVMGone, provision.ErrUnmarked},
			"proxmox://region-1/100":                             {proxmox.ErrVMGone, provision.ErrUnmarked},
			"proxmox://" + strings.Replace(oldUUID, "0", "1", 1): {proxmox.ErrVMGone},
			"proxmox://region-1/301":                             {proxmox.ErrVMGone},
			"aws://i-1":                                          {proxmox.ErrInvalid},
		} {
			_, err := get(id)
			for _, target := range want {
				assert.ErrorIs(w, err, target, id)
			}
		}
		requireDoubt := func(want error) {
			time.Sleep(time.Minute)
			for _, id := range ours {
				_, err := get(id)
				require.ErrorIs(w, err, want, id)
				require.NotErrorIs(w, err, proxmox.ErrVMGone, id)
			}
		}
		require.NoError(w, w.SetVMConfig(300, "description", "replaced"))
		requireDoubt(provision.ErrUnmarked)
		require.NoError(w, w.SetNodeDown("pve2", true))
		requireDoubt(proxmox.ErrNodeUnreachable)
	})
}

func TestADiskOfAnUnbuiltAdoptedVMStaysWhileAnotherVMHasIt(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.addOldVM(false, "scsi1", "ceph:5")
		old, _ := w.VM(100)
		volume := volumeIn(old, "scsi1")
		require.NoError(w, w.AddVM(proxmoxtest.VM{VMID: 200, Node: "pve1", Running: true, Config: map[string]string{"name": "db", "scsi1": volume}}))
		w.adopt(adoption(provision.AdoptedUnbuilt))
		for _, want := range []disks.Want{{Slot: "scsi1", Storage: "local-lvm"}, {Slot: "scsi1", Volume: disks.VolumeID(volume), Remove: disks.Destroy}} {
			_, err := w.provisioner().Ensure(w.ctx, web(func(s *provision.Spec) { s.Disks = append(s.Disks, want) }))
			require.ErrorContains(w, err, "VM 200")
			require.True(w, w.hasFile(volume))
		}
	})
}
