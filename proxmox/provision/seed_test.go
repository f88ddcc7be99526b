package provision_test

import (
	"context"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestTheSeedKnowsTheUUIDAndTheMACsOfNewNICs(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		address := netip.MustParsePrefix("192.0.2.10/24")
		spec := web(func(s *provision.Spec) {
			s.NICs, s.Ready.Address = map[int]proxmox.NIC{1: {Bridge: "vmbr0"}}, guest.IPv4
			s.CloudInit.Network = &cloudinit.Network{Interfaces: []cloudinit.Interface{
				{Addressing: cloudinit.Addressing{Addresses: []netip.Prefix{address}}}, {Addressing: cloudinit.Addressing{DHCP4: true}},
			}}
			s.CloudInit.Parts = func(vm provision.VM) (cloudinit.Seed, error) {
				return cloudinit.Seed{VendorData: []byte("#!/bin/sh\necho " + vm.UUID)}, nil
			}
		})
		vm := w.ensure(spec)
		seed := w.seedISO()
		assert.Equal(w, spec.CloudInit.UserData, seed.UserData)
		assert.Contains(w, string(seed.MetaData), "proxmox://"+vm.UUID)
		assert.Contains(w, string(seed.VendorData), vm.UUID)
		assert.Contains(w, string(seed.NetworkConfig), vm.Config.NICs[1].MAC.String())
		assert.Equal(w, address.Addr(), vm.Addresses[0].IP)
		assert.Nil(w, spec.CloudInit.Network.Interfaces[0].MAC, "the caller's spec was changed")
		assert.True(w, strings.HasPrefix(w.seeds()[0].ID, "cephfs:"), "a local ISO would block migration")

		spec.Name, spec.NICs = "web-2", nil
		_, err := w.provisioner().Ensure(w.ctx, spec)
		assert.ErrorContains(w, err, "no net1")
		w.only()
	})
}

func TestOneSeedIsLeftOnABusThatTheGuestCanSeeAndTheBootOrderStays(t *testing.T) {
	t.Parallel()
	type edits = []func(*proxmoxtest.Config)
	q35 := templateHas("machine", "q35")
	onVirtIO := edits{q35, templateHas("scsihw", ""), templateHas("scsi0", ""), templateHas("virtio0", "ceph:2"), templateHas("boot", "order=virtio0")}
	for _, c := range []struct {
		template   edits
		slot, boot string
	}{
		{nil, "ide2", "order=scsi0"},
		{edits{templateHas("boot", "order=ide2;scsi0;net0")}, "ide2", "order=ide2;scsi0;net0"},
		{edits{templateHas("ide2", ""), templateHas("sata0", "ceph:cloudinit")}, "ide2", "order=scsi0"},
		{edits{q35}, "scsi30", "order=scsi0"},
		{edits{q35, templateHas("ide2", ""), templateHas("scsi1", "ceph:cloudinit")}, "scsi1", "order=scsi0"},
		{onVirtIO, "scsi30", "order=virtio0"},
	} {
		for _, seed := range []provision.CloudInit{{}, {Snippets: true}, {Native: &proxmox.CloudInit{User: "ops"}}} {
			inWorld(t, demo(c.template...), func(w *world) {
				require.NoError(w, w.ScriptGuest(proxmoxtest.GuestScript{Boots: []proxmoxtest.Guest{{NoAHCI: true}}}))
				w.ensure(web(func(s *provision.Spec) { s.CloudInit, s.Ready.CloudInit = &seed, true }))
				config := w.only().Config
				assert.Equal(w, c.boot, config["boot"])
				for key, value := range config {
					assert.Equal(w, key == c.slot, strings.Contains(value, "media=cdrom"), "%s: %s", key, value)
				}
				w.requireTidy()
			})
		}
	}
}

func TestSnippetsGoToTheNodeThatWasChosenAndLeaveWithTheVM(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(on("pve3"), func(s *provision.Spec) {
			s.CloudInit.Snippets, s.CloudInit.Storage = true, "local"
			s.CloudInit.Config.Users = []cloudinit.User{{Name: "ops"}}
		})
		w.ensure(spec)
		for _, file := range w.seeds() {
			assert.Equal(w, "pve3", file.Node)
			assert.Contains(w, w.only().Config["cicustom"], file.ID)
		}
		assert.Equal(w, "ip=dhcp", w.only().Config["ipconfig0"])
		require.NoError(w, w.provisioner().Destroy(w.ctx, spec))
		assert.Empty(w, w.seeds())
	})
}

func TestARemovedSeedDoesNotComeBackAndIsNotMissedAfterARestart(t *testing.T) {
	t.Parallel()
	for _, snippets := range []bool{false, true} {
		onBothVersions(t, demo(), func(w *world) {
			spec := web(func(s *provision.Spec) {
				s.CloudInit.Snippets, s.CloudInit.RemoveWhenReady, s.Ready.CloudInit = snippets, true, true
			})
			w.ensure(spec)
			assert.Empty(w, w.seeds())
			assert.Equal(w, "none,media=cdrom", w.only().Config["ide2"])
			assert.NotContains(w, w.only().Config, "cicustom")
			w.requireTidy()

			spec.Cores, spec.AllowRestart = 4, true
			assert.True(w, w.ensure(spec).Ready)
			assert.Empty(w, w.seeds())
		})
	}
}

func TestAChangedSeedIsAppliedOnlyUntilTheVMIsBuilt(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.killAfter(http.MethodPost, uploadPath, web())
		changed := web(otherSeed)
		w.ensure(changed)
		_, err := w.provisioner().Sweep(w.ctx, provision.SweepOptions{Remove: true})
		require.NoError(w, err)
		assert.Equal(w, changed.CloudInit.UserData, w.seedISO().UserData)

		native := web(named("db-1"), func(s *provision.Spec) {
			s.CloudInit = &provision.CloudInit{Native: &proxmox.CloudInit{Password: "one"}}
		})
		w.ensure(native)
		native.CloudInit.Native.Password = "two"
		_, err = w.provisioner().Ensure(w.ctx, native)
		assert.ErrorIs(w, err, provision.ErrNeedsReplacement)
	})
}

func TestLoadedUserDataMayBeLateRotatedOrGone(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		var secret []byte
		spec := web(func(s *provision.Spec) {
			s.CloudInit = &provision.CloudInit{LoadUserData: func(context.Context) ([]byte, error) { return secret, nil }}
		})
		_, err := w.provisioner().Ensure(w.ctx, spec)
		assert.ErrorContains(w, err, "cannot load the user-data")
		assert.False(w, provision.IsPermanent(err))
		assert.Empty(w, w.made())

		for _, text := range []string{"#!/bin/sh\n# first", "#!/bin/sh\n# rotated", ""} {
			secret = []byte(text)
			w.ensure(spec)
			assert.Equal(w, "#!/bin/sh\n# first", string(w.seedISO().UserData))
		}
	})
}

func TestALoserWithAnotherSeedDoesNotOverwriteTheWinners(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: uploadPath, Nth: 1, Hook: func(proxmoxtest.Request) {
			_, err := w.provisioner().Ensure(w.ctx, web(poweredOff))
			assert.NoError(w, err)
		}})
		_, err := w.provisioner().Ensure(w.ctx, web(poweredOff, otherSeed))
		assert.ErrorIs(w, err, provision.ErrNeedsReplacement)
		_, err = w.provisioner().Sweep(w.ctx, provision.SweepOptions{Remove: true})
		require.NoError(w, err)
		w.ensure(web())
		assert.Contains(w, string(w.seedISO().UserData), "s3cret")
	})
}

func TestTheSeedsStorageCanBeCorrectedUntilTheVMIsBuilt(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/storage/cephfs/upload", Status: 403, Message: "Permission check failed"})
		_, err := w.provisioner().Ensure(w.ctx, web())
		require.Error(w, err)
		_, err = w.provisioner().Ensure(w.ctx, web(func(s *provision.Spec) { s.CloudInit.Storage = "local" }))
		assert.NoError(w, err)
	})
}

func TestSMBIOSSettingsStillLeaveAUUIDToNameTheSeedBy(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]func(*provision.Spec){
		"blank": func(s *provision.Spec) { s.Source, s.Disks[0].Storage = provision.Blank{}, "ceph" },
		"clone": func(*provision.Spec) {},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				spec := web(edit, func(s *provision.Spec) {
					s.Extra = map[string]string{"smbios1": "serial=abc"}
					s.CloudInit.MetaData.InstanceID = "i-1"
				})
				vm, err := w.provisioner().Ensure(w.ctx, spec)
				assert.NoError(w, err)
				assert.NotEmpty(w, vm.UUID)
				require.NoError(w, w.provisioner().Destroy(w.ctx, spec))
				assert.Empty(w, w.seeds())
			})
		})
	}
}

func TestATemplatesSnippetDoesNotSwitchNativeSettingsOff(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(templateHas("cicustom", "user=cephfs:snippets/u.yaml")), func(w *world) {
		require.NoError(w, w.AddVolume(proxmoxtest.Volume{ID: "cephfs:snippets/u.yaml", Data: []byte("#cloud-config\n")}))
		_, err := w.provisioner().Ensure(w.ctx, web(func(s *provision.Spec) {
			s.CloudInit = &provision.CloudInit{Native: &proxmox.CloudInit{User: "me"}}
		}))
		require.NoError(w, err)
		assert.NotContains(w, w.only().Config, "cicustom")
	})
}

func TestAnOperatorsRescueCDStaysInTheBootOrder(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		vm := w.ensure(web(poweredOff))
		require.NoError(w, w.SetVMConfig(vm.Ref.ID, "ide2", "cephfs:iso/rescue.iso,media=cdrom"))
		require.NoError(w, w.SetVMConfig(vm.Ref.ID, "boot", "order=ide2;scsi0"))
		w.ensure(web(poweredOff))
		assert.Equal(w, "order=ide2;scsi0", w.only().Config["boot"])
	})
}

func TestPlanShowsTheRemovalOfASeedThatWaitsForReadiness(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web())
		spec := web(func(s *provision.Spec) { s.Ready.CloudInit, s.CloudInit.RemoveWhenReady = true, true })
		plan, err := w.provisioner().Plan(w.ctx, spec)
		require.NoError(w, err)
		require.Contains(w, plan.String(), "remove the seed")

		w.ensure(spec)
		plan, err = w.provisioner().Plan(w.ctx, spec)
		require.NoError(w, err)
		require.Empty(w, plan)
	})
}
