package provision_test

import (
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestADetachedDataDiskIsAttachedAgain(t *testing.T) {
	t.Parallel()
	for name, detach := range map[string]func(*world, proxmox.VMRef){
		"by hand":       func(w *world, ref proxmox.VMRef) { w.setByHand(ref, "delete", "scsi1") },
		"by a rollback": (*world).rollBack,
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				ref := w.ensure(web()).Ref
				w.snapshot(ref)
				w.ensure(web(withDataDisk))
				volume := w.volumeIn(ref, "scsi1")
				detach(w, ref)
				w.ensure(web()) // a spec that does not mention the disk does not forget it
				w.ensure(web(withDataDisk))
				assert.Equal(w, volume, w.volumeIn(ref, "scsi1"))
				w.requireTidy()
			})
		})
	}
}

func TestNoBlankDiskTakesTheSlotOfOneThatIsMissing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		lose   func(*world, proxmox.VMRef, string)
		remove disks.Want
	}{
		"a restore from before it was added": {func(w *world, ref proxmox.VMRef, archive string) {
			w.await(w.beginRestore(ref, archive), nil)
		}, disks.Want{Slot: "scsi9", Remove: disks.Detach}},
		"it was deleted": {func(w *world, ref proxmox.VMRef, _ string) {
			w.setByHand(ref, "delete", "scsi1")
			w.setByHand(ref, "delete", "unused0")
		}, disks.Want{Remove: disks.Destroy}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(withBackups), func(w *world) {
				ref := w.ensure(web()).Ref
				archive := w.backUp(ref)
				spec := web(withDataDisk)
				w.ensure(spec)
				c.remove.Volume = disks.VolumeID(w.volumeIn(ref, "scsi1"))
				c.lose(w, ref, archive)

				_, planErr := w.provisioner().Plan(w.ctx, spec)
				_, err := w.provisioner().Ensure(w.ctx, spec)
				assert.ErrorIs(w, planErr, disks.ErrRefused)
				assert.ErrorContains(w, err, string(c.remove.Volume))
				assert.Empty(w, w.volumeIn(ref, "scsi1"))

				spec.Disks = append(spec.Disks, c.remove) // as the message advises
				w.ensure(spec)
				assert.NotEmpty(w, w.volumeIn(ref, "scsi1"))
				w.requireSettled(web(withDataDisk))
			})
		})
	}
}

func TestADiskThatTheSpecDetachedBlocksNoNewOne(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		ref := w.ensure(web(withDataDisk)).Ref
		old := w.volumeIn(ref, "scsi1")
		w.ensure(web(func(s *provision.Spec) {
			s.Disks = append(s.Disks, disks.Want{Slot: "scsi1", Volume: disks.VolumeID(old), Remove: disks.Detach})
		}))
		w.ensure(web(withDataDisk))
		assert.Equal(w, old, w.volumeIn(ref, "unused0"))
	})
}

func TestADetachedTPMStateIsAttachedAgain(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(poweredOff, func(s *provision.Spec) { s.Firmware = provision.Firmware{UEFI: true, TPM: true} })
		ref := w.ensure(spec).Ref
		was := w.vm(ref).Config
		w.setByHand(ref, "delete", "tpmstate0")
		w.ensure(spec)
		assert.Equal(w, was["tpmstate0"], w.vm(ref).Config["tpmstate0"])
	})
}

func TestADefaultThatIsSpeltOutIsNoChange(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(templateHas("cpu", "")), func(w *world) {
		w.ensure(web())
		w.requireSettled(web(func(s *provision.Spec) {
			s.Sockets, s.CPU.Type, s.Machine.Type = 1, "kvm64", "pc"
			s.NICs = map[int]proxmox.NIC{0: {Firewall: new(false)}}
			s.Extra = map[string]string{"bios": "seabios", "numa": "0", "onboot": "0"}
		}))
	})
}

func TestAPendingChangeIsRevertedOrShown(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		ref := w.ensure(web()).Ref
		w.setByHand(ref, "memory", "1024")
		w.setByHand(ref, "numa", "1")
		plan, err := w.provisioner().Plan(w.ctx, web())
		require.NoError(w, err)
		assert.Equal(w, `revert the pending change of memory: "2048" -> "1024" (in place)`, plan.String())
		w.ensure(web())
		assert.Equal(w, map[string]string{"numa": "1"}, w.vm(ref).Pending)
		assert.Contains(w, w.warnings(), "numa")

		plan, err = w.provisioner().Plan(w.ctx, web(restartingFor(4)))
		require.NoError(w, err)
		assert.Contains(w, plan.String(), "apply the pending change of numa")
	})
}

func TestNativeSettingsThatWereEditedByHandNeedNoNewVM(t *testing.T) {
	t.Parallel()
	native := func(user string) provision.Spec {
		return web(func(s *provision.Spec) {
			s.CloudInit = &provision.CloudInit{Native: &proxmox.CloudInit{User: user, Password: "x"}}
		})
	}
	inWorld(t, demo(), func(w *world) {
		ref := w.ensure(native("ops")).Ref
		w.setByHand(ref, "ciuser", "dev")
		w.ensure(native("ops"))
		assert.Equal(w, "ops", w.vm(ref).Config["ciuser"])

		w.setByHand(ref, "ciuser", "dev")
		w.ensure(native("dev"))
		w.setByHand(ref, "ciuser", "third")
		w.ensure(native("dev"))
		_, err := w.provisioner().Ensure(w.ctx, native("fourth"))
		assert.ErrorIs(w, err, provision.ErrNeedsReplacement)
	})
}

func withStaticNetwork(s *provision.Spec) {
	s.CloudInit.Network = &cloudinit.Network{Interfaces: []cloudinit.Interface{{Addressing: cloudinit.Addressing{DHCP4: true}}}}
	s.CloudInit.Parts = func(vm provision.VM) (cloudinit.Seed, error) {
		return cloudinit.Seed{VendorData: fmt.Appendf(nil, "#!/bin/sh\n# %s %s %d", vm.UUID, vm.Config.NICs[0].MAC, len(vm.Config.NICs))}, nil
	}
}

func TestNewMACsAndANewUUIDFromARestoreAreNoChange(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withBackups), func(w *world) {
		spec := web(withStaticNetwork)
		old := w.ensure(spec)
		seed, archive := w.seeds()[0], w.backUp(old.Ref)
		require.NoError(w, w.provisioner().Destroy(w.ctx, spec))
		w.await(w.beginRestore(old.Ref, archive, "unique"), nil)

		assert.NotEqual(w, old.UUID, w.ensure(spec).UUID)
		assert.Equal(w, seed.Data, w.seeds()[0].Data)
		spec.NICs = map[int]proxmox.NIC{1: {Bridge: "vmbr0"}}
		w.ensure(spec)
		w.requireSettled(spec)
	})
}

func TestANewMACThatTheSeedNamesIsRefusedBeforeAnyWrite(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web(withStaticNetwork))
		spec := web(withStaticNetwork, restartingFor(4))
		spec.NICs = map[int]proxmox.NIC{0: {MAC: net.HardwareAddr{2, 0, 0, 0, 0, 0x42}}}
		assert.Empty(w, writes(w.requests(func() {
			_, err := w.provisioner().Ensure(w.ctx, spec)
			assert.ErrorIs(w, err, provision.ErrNeedsReplacement)
		})))
	})
}

func TestOneTemplateNamedInAnotherWayIsNoChange(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web())
		for _, source := range []provision.Template{{VMID: templateID}, {Tags: []string{"debian-13"}}} {
			w.requireSettled(web(func(s *provision.Spec) { s.Source = source }))
		}
	})
}

func TestAVMThatAnOperatorMadeATemplateIsNotToBeReplaced(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.await(w.client().VMs.MakeTemplate(w.ctx, w.ensure(web(poweredOff)).Ref))
		_, err := w.provisioner().Plan(w.ctx, web())
		assert.ErrorContains(w, err, "into a template")
		assert.NotErrorIs(w, err, provision.ErrNeedsReplacement)
	})
}

func TestTagsKeepTheirCaseWhereThatCounts(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(func(cfg *proxmoxtest.Config) { cfg.Tags.CaseSensitive = true }), func(w *world) {
		spec := web(func(s *provision.Spec) { s.Tags = []string{"Prod"} })
		assert.Equal(w, []string{"Prod"}, w.ensure(spec).Tags)
		w.requireSettled(spec)
	})
}
