package provision_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func withVolume(storage string) func(*provision.Spec) {
	return func(s *provision.Spec) {
		s.Volumes = []provision.Volume{{Name: "data", Slot: "scsi2", Storage: storage, Size: 4 * disks.GiB}}
	}
}

func isNamed(v proxmoxtest.Volume) bool {
	return v.Content == "images" && strings.Contains(v.ID, "-pvekit1-")
}

// namedVolumes reads the simulator's own state.
func (w *world) namedVolumes() (named []proxmoxtest.Volume) {
	for _, v := range w.Volumes() {
		if isNamed(v) {
			named = append(named, v)
		}
	}
	return named
}

func (w *world) theVolume() proxmoxtest.Volume {
	w.Helper()
	require.Len(w, w.namedVolumes(), 1)
	return w.namedVolumes()[0]
}

func TestANamedVolumeOutlivesItsVMOnEachTypeOfStorage(t *testing.T) {
	t.Parallel()
	types := []proxmoxtest.StorageType{
		proxmoxtest.StorageDir, proxmoxtest.StorageNFS, proxmoxtest.StorageLVM, proxmoxtest.StorageLVMThin, proxmoxtest.StorageZFS, proxmoxtest.StorageRBD,
	}
	for i, kind := range types {
		cfg := demo(func(cfg *proxmoxtest.Config) {
			cfg.Version = versions[i%2]
			cfg.Storages = append(cfg.Storages, proxmoxtest.Storage{Name: "keep", Type: kind, Content: []string{"images"}})
		})
		t.Run(fmt.Sprint(kind), func(t *testing.T) {
			inWorld(t, cfg, func(w *world) {
				p, spec := w.provisioner(), web(withVolume("keep"), on("pve3"))
				first, volume := w.ensure(spec), w.theVolume()
				require.Equal(w, map[string]disks.VolumeID{"data": disks.VolumeID(volume.ID)}, first.Volumes)
				require.Equal(w, p.VolumeVMID(), volume.VMID)
				w.requireSettled(spec)
				require.ErrorIs(w, p.DeleteVolume(w.ctx, "data"), provision.ErrVolumeInUse)

				require.NoError(w, p.Destroy(w.ctx, spec))
				spec = web(withVolume("keep"), named("web-2"))
				spec.Volumes[0].Name, spec.Volumes[0].Size = " Data ", 6*disks.GiB
				second := w.ensure(spec)
				require.Equal(w, first.Volumes, second.Volumes)
				require.Equal(w, volume.Contents, w.theVolume().Contents)
				require.EqualValues(w, 6*disks.GiB, w.theVolume().SizeBytes)
				if volume.Node != "" {
					require.Equal(w, "pve3", second.Ref.Node)
				}
				listed, err := p.Volumes(w.ctx)
				require.NoError(w, err)
				require.Equal(w, []provision.StoredVolume{{
					Name: "data", ID: first.Volumes["data"], Size: 6 * disks.GiB, Node: listed[0].Node, Shared: volume.Node == "", AttachedTo: second.Ref,
				}}, listed)

				require.NoError(w, p.Destroy(w.ctx, spec))
				require.NoError(w, p.DeleteVolume(w.ctx, "DATA"))
				require.Empty(w, w.namedVolumes())
				require.NoError(w, p.DeleteVolume(w.ctx, "data"))
				w.requireTidy()
			})
		})
	}
}

func TestAVolumePassesToASuccessorAndSurvivesARollback(t *testing.T) {
	t.Parallel()
	failsOnce := func(cfg *proxmoxtest.Config) {
		cfg.Guests = []proxmoxtest.GuestScript{{Name: "web-1", Boots: []proxmoxtest.Guest{
			{Outcome: proxmoxtest.GuestRuncmdFailed}, {Outcome: proxmoxtest.GuestRuncmdFailed}, {},
		}}}
	}
	inWorld(t, demo(failsOnce), func(w *world) {
		spec := web(withVolume("local-lvm"), rollingBack, func(s *provision.Spec) { s.Ready.CloudInit = true })
		_, err := w.provisioner().Ensure(w.ctx, spec)
		require.ErrorIs(w, err, guest.ErrFailed)
		require.Empty(w, w.made())
		volume := w.theVolume()

		spec.Ready.Recreate = 1
		recreated := w.ensure(spec)
		spec.Generation, spec.Replacement.Allow = "2", true
		require.NoError(w, w.requireAgreement(w.provisioner(), spec).err)
		require.NotEqual(w, recreated.Ref.ID, w.only().VMID)
		require.Equal(w, volume, w.theVolume())
		require.Equal(w, volume.Node, w.only().Node)
		require.Contains(w, w.only().Config["scsi2"], volume.ID)
		w.requireTidy()
	})
}

func TestAVolumeMovesBetweenVMsOnlyByDetach(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		first, second := web(withVolume("ceph")), web(withVolume("ceph"), named("web-2"))
		ref := w.ensure(first).Ref
		require.ErrorIs(w, w.requireAgreement(w.provisioner(), second).err, provision.ErrVolumeInUse)
		w.requireSettled(web()) // a volume that is left out stays

		first.Volumes[0].Options.Discard, first.Volumes[0].Size, first.AllowRestart = new(true), 5*disks.GiB, true
		w.ensure(first)
		require.Regexp(w, "discard=on.*size=5G", w.vm(ref).Config["scsi2"])
		w.snapshot(ref)
		first.Volumes = []provision.Volume{{Name: "data", Detach: true}}
		require.Empty(w, w.ensure(first).Volumes)
		w.requireSettled(first)
		require.ErrorContains(w, w.requireAgreement(w.provisioner(), second).err, "a snapshot of")
		require.ErrorIs(w, w.provisioner().DeleteVolume(w.ctx, "data"), provision.ErrVolumeInUse)

		w.await(w.client().Snapshots.Delete(w.ctx, ref, w.vm(ref).Snapshots[0], proxmox.DeleteSnapshotOptions{}))
		w.ensure(web(named("web-2")))
		require.EqualValues(w, w.theVolume().ID, w.ensure(second).Volumes["data"], "a VM that runs takes it")
		require.NotContains(w, w.vm(ref).Config["tags"], "volume")
	})
}

func TestAVMIsNotStartedWithAVolumeThatAnotherHas(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withVMs(stranger(100, "other"))), func(w *world) {
		ref := w.ensure(web(withVolume("ceph"), poweredOff)).Ref
		require.NoError(w, w.SetVMConfig(100, "scsi1", w.theVolume().ID))
		require.ErrorIs(w, w.requireAgreement(w.provisioner(), web(withVolume("ceph"))).err, provision.ErrVolumeInUse)
		require.Zero(w, w.vm(ref).Boots)
	})
}

func TestOfRivalsForAVolumeExactlyOneGetsIt(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		storage := []string{"ceph", "local-lvm"}[seed%2]
		inWorld(t, demo(func(cfg *proxmoxtest.Config) { cfg.Seed, cfg.Timing.Jitter = seed, 0.1*float64(seed/2) }), func(w *world) {
			results := slices.Concat(w.race(3, func(i int) []provision.Spec {
				return []provision.Spec{web(withVolume(storage), named(fmt.Sprint("db-", i)), on(fmt.Sprint("pve", i+1)))}
			})...)
			won := slices.DeleteFunc(results, func(r provision.Result) bool { return r.Err != nil })
			require.Len(w, won, 1)
			for _, vm := range w.made() {
				isWinner := vm.VMID == won[0].VM.Ref.ID
				require.Equal(w, isWinner, strings.Contains(vm.Config["scsi2"], w.theVolume().ID))
				require.Equal(w, isWinner, vm.Boots > 0)
				require.NotContains(w, vm.Config["description"], "claims=")
			}
		})
	}
}

func TestAVolumeThatCannotBeSeenIsNotMadeAnew(t *testing.T) {
	t.Parallel()
	type hide func(*world) *provision.Provisioner
	for name, c := range map[string]struct {
		hide hide
		want string
	}{
		"its node is offline": {func(w *world) *provision.Provisioner {
			require.NoError(w, w.SetNodeDown("pve3", true))
			return w.provisioner()
		}, "pve3"},
		"its storage is not online": {func(w *world) *provision.Provisioner {
			require.NoError(w, w.SetStorageOffline("local-lvm", "pve3", true))
			return w.provisioner()
		}, "local-lvm"},
		"the token may not see it": {func(w *world) *provision.Provisioner {
			return w.provisioner(w.token(append(w.leastGrants(), proxmoxtest.Grant{Path: "/storage/local-lvm", Role: "PVEDatastoreUser"})))
		}, "VM.Config.Disk on /vms/999"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(templateInPool), func(w *world) {
				w.ensure(web(withVolume("local-lvm"), on("pve3")))
				require.NoError(w, w.provisioner().Destroy(w.ctx, web()))
				p := c.hide(w)
				time.Sleep(time.Minute)
				require.Empty(w, writes(w.requests(func() {
					_, err := p.Ensure(w.ctx, web(withVolume("local-lvm"), inPool))
					require.ErrorContains(w, err, "cannot tell whether the volume data exists")
					require.ErrorContains(w, err, c.want)
					require.ErrorContains(w, p.DeleteVolume(w.ctx, "data"), c.want)
					_, err = p.Volumes(w.ctx)
					require.ErrorContains(w, err, c.want)
				})))
			})
		})
	}
}

func TestAVolumeThatHasVanishedOrIsElsewhereIsRefused(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(withVolume("ceph"))
		ref := w.ensure(spec).Ref
		require.ErrorContains(w, w.requireAgreement(w.provisioner(), web(withVolume("local-lvm"))).err, "is on ceph, not on local-lvm")

		volume := w.theVolume()
		w.setByHand(ref, "delete", "scsi2")
		w.ensure(spec)
		require.Equal(w, volume.ID, w.volumeIn(ref, "scsi2"))

		w.setByHand(ref, "delete", "scsi2")
		w.await(w.client().Storage.DeleteVolume(w.ctx, ref.Node, disks.VolumeID(volume.ID)))
		require.ErrorContains(w, w.requireAgreement(w.provisioner(), spec).err, "the VM has had the volume data")
		spec.Generation, spec.Replacement.Allow = "2", true
		require.ErrorContains(w, w.requireAgreement(w.provisioner(), spec).err, "the VM has had the volume data")
	})
}

func TestAGuestOnAnOfflineNodeHoldsUpOnlyItsOwnVolume(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web(withVolume("ceph"), on("pve3")))
		require.NoError(w, w.SetNodeDown("pve3", true))
		time.Sleep(time.Minute)
		spec := web(withVolume("ceph"), named("web-2"))
		_, err := w.provisioner().Ensure(w.ctx, spec)
		require.ErrorIs(w, err, proxmox.ErrNodeUnreachable)
		require.ErrorIs(w, w.provisioner().DeleteVolume(w.ctx, "data"), proxmox.ErrNodeUnreachable)
		spec.Volumes[0].Name = "logs"
		require.Len(w, w.ensure(spec).Volumes, 1)
	})
}

func TestARestoreLosesNeitherTheVolumeNorItsCopy(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withBackups), func(w *world) {
		p, spec := w.provisioner(), web(withVolume("ceph"))
		ref, volume := w.ensure(spec).Ref, w.theVolume()
		w.await(w.beginRestore(ref, w.backUp(ref)), nil)
		restored := w.volumeIn(ref, "scsi2")
		require.NotEqual(w, volume.ID, restored)

		require.ErrorContains(w, w.requireAgreement(p, spec).err, "as after a restore")
		require.ErrorIs(w, p.Destroy(w.ctx, spec), provision.ErrHoldsData)
		require.ErrorIs(w, p.DeleteVolume(w.ctx, "data"), provision.ErrVolumeInUse)

		w.setByHand(ref, "delete", "scsi2")
		w.ensure(spec)
		require.Equal(w, volume.ID, w.volumeIn(ref, "scsi2"))
		require.Equal(w, restored, w.vm(ref).Config["unused0"])
	})
}

func TestATokenOfOnePoolUsesVolumesAndMayNotDeleteThem(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(templateInPool), func(w *world) {
		p := w.provisioner(w.token(append(w.leastGrants(),
			proxmoxtest.Grant{Path: "/storage/ceph", Privileges: []string{"Datastore.Audit"}},
			proxmoxtest.Grant{Path: fmt.Sprint("/vms/", w.provisioner().VolumeVMID()), Privileges: []string{"VM.Config.Disk"}})))
		spec := web(withVolume("ceph"), inPool)
		require.NoError(w, w.requireAgreement(p, spec).err)
		require.NoError(w, p.Destroy(w.ctx, spec))
		require.ErrorContains(w, p.DeleteVolume(w.ctx, "data"), "VM.Audit on /vms")
		_, err := p.Sweep(w.ctx, provision.SweepOptions{})
		require.NoError(w, err)
		w.theVolume()
	})
}

func TestNoGuestGetsTheVMIDOfVolumes(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		vmid := w.provisioner().VolumeVMID()
		require.Equal(w, vmid+1, w.ensure(web(withVolume("ceph"), within(vmid, vmid+1))).Ref.ID)
		_, err := provision.New(w.client(), "other").Ensure(w.ctx, web(named("web-2"), func(s *provision.Spec) { s.VMID = vmid }))
		require.ErrorContains(w, err, "named volumes belong to")
	})
}

func TestAttachments(t *testing.T) {
	t.Parallel()
	const disk, iso, other = "ceph:vm-777-data", "cephfs:iso/drivers.iso", "cephfs:iso/tools.iso"
	inWorld(t, demo(func(cfg *proxmoxtest.Config) {
		cfg.Volumes = []proxmoxtest.Volume{{ID: disk, SizeBytes: 1 << 30}, {ID: iso, SizeBytes: 1 << 20}, {ID: other, SizeBytes: 1 << 20}}
	}), func(w *world) {
		p := w.provisioner()
		with := func(name string, attachments ...provision.Attachment) provision.Spec {
			return web(named(name), on("pve1"), func(s *provision.Spec) { s.Attachments = attachments })
		}
		spec := with("web-1", provision.Attachment{Slot: "scsi1", Volume: disk}, provision.Attachment{Slot: "ide0", ISO: iso})
		require.NoError(w, w.requireAgreement(p, spec).err)
		require.Equal(w, disk+",size=1G", w.only().Config["scsi1"])
		require.Contains(w, w.only().Config["ide0"], iso+",media=cdrom")
		w.requireSettled(spec)
		spec.Attachments[1].ISO = other
		w.ensure(spec)
		require.Contains(w, w.only().Config["ide0"], other)

		for want, a := range map[error]provision.Attachment{
			provision.ErrVolumeInUse: {Slot: "scsi1", Volume: disk},
			proxmox.ErrNotFound:      {Slot: "scsi1", Volume: "ceph:vm-777-none"},
			proxmox.ErrRootOnly:      {Slot: "scsi1", HostDisk: "/dev/disk/by-id/ata-X"},
			disks.ErrRefused:         {Slot: "scsi0", ISO: iso},
		} {
			require.ErrorIs(w, w.requireAgreement(p, with("web-2", a)).err, want)
		}
		require.NoError(w, w.AddUser(proxmoxtest.User{Name: "root@pam", Password: "secret"}))
		root, host := w.provisioner(proxmox.WithPassword("root@pam", "secret")), provision.Attachment{Slot: "scsi1", HostDisk: "/dev/sdb"}
		require.NoError(w, w.requireAgreement(root, with("web-2", host)).err)
		require.ErrorIs(w, w.requireAgreement(root, with("web-3", host)).err, provision.ErrVolumeInUse)

		require.NoError(w, p.Destroy(w.ctx, spec))
		_, kept := w.Volume("", disk)
		require.True(w, kept)
	})
}

func TestFaultsOfVolumesAddressesAndFirewallsAreNamed(t *testing.T) {
	t.Parallel()
	volume := func(edit func(*provision.Volume)) specEdit { return func(s *provision.Spec) { edit(&s.Volumes[0]) } }
	attach := func(a provision.Attachment) specEdit {
		return func(s *provision.Spec) { s.Attachments = []provision.Attachment{a} }
	}
	rule := func(r proxmox.FirewallRule) specEdit { return withFirewall(r) }
	for _, c := range []struct {
		field string
		edit  specEdit
	}{
		{"Volumes[0].Name", volume(func(v *provision.Volume) { v.Name = "my_data.raw" })},
		{"Volumes[0].Name", volume(func(v *provision.Volume) { v.Name = "" })},
		{"Volumes[0].Size", volume(func(v *provision.Volume) { v.Size = 20 })},
		{"Volumes[0].Slot", volume(func(v *provision.Volume) { v.Slot = "efidisk0" })},
		{"Volumes[0].Storage", volume(func(v *provision.Volume) { v.Storage = "" })},
		{"Volumes[0].Slot", withWant(disks.Want{Slot: "scsi2", Size: disks.GiB})},
		{"Attachments[0]", attach(provision.Attachment{Slot: "scsi3"})},
		{"Attachments[0]", attach(provision.Attachment{Slot: "scsi3", Volume: "ceph:20"})},
		{"Attachments[0]", attach(provision.Attachment{Slot: "scsi3", Volume: "ceph:vm-7-a,ro=1"})},
		{"Attachments[0].HostDisk", attach(provision.Attachment{Slot: "scsi3", HostDisk: "/dev/sdb"})},
		{"Address.Network", func(s *provision.Spec) { s.Address = &provision.AddressRange{} }},
		{"Address.First", withRange("198.51.100.1", "192.0.2.9")},
		{"Address", withRange("192.0.2.9", "192.0.2.8")},
		{"Address", withRange("192.0.2.1", "192.0.2.1")},
		{"Firewall.Rules[0]", rule(proxmox.FirewallRule{Action: "ACCEPT"})},
		{"Firewall.Rules[0].Protocol", rule(proxmox.FirewallRule{Direction: "in", Action: "ACCEPT", DestinationPort: "22"})},
		{"Firewall.Rules[0]", rule(proxmox.FirewallRule{Direction: "in", Action: "DROP", Comment: "a\nIN ACCEPT"})},
	} {
		_, err := provision.New(&proxmox.Client{}, owner).Plan(t.Context(), web(withVolume("ceph"), c.edit))
		var faults *provision.SpecError
		require.ErrorAs(t, err, &faults, c.field)
		require.Equal(t, c.field, faults.Fields[0].Field, err)
	}
}

// requireLasting checks the named volume, the address and the firewall of the crash sweep's spec, if it has them.
func (w *world) requireLasting(spec provision.Spec) {
	if len(spec.Volumes) == 0 {
		return
	}
	require.EqualValues(w, spec.Volumes[0].Size, w.theVolume().SizeBytes)
	for _, vm := range w.made() {
		require.Contains(w, vm.Config["scsi2"], w.theVolume().ID)
		require.Contains(w, string(w.seedISO().NetworkConfig), "192.0.2.10/24")
		require.Equal(w, []string{"22", spec.Firewall.Rules[1].DestinationPort}, w.firewallOf(proxmox.VMRef{Node: vm.Node, ID: vm.VMID}))
	}
}

func TestADeletionEndsWhenItsTaskCannotBeAsked(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(*world) error{
		"DeleteVolume": func(w *world) error { return w.provisioner().DeleteVolume(w.ctx, "data") },
		"Sweep": func(w *world) error {
			_, err := w.provisioner().Sweep(w.ctx, provision.SweepOptions{Remove: true})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				w.destroyByHand(w.ensure(web(withVolume("ceph"))).Ref)
				w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/tasks/...", Status: 595, Message: "No route to host"})
				require.ErrorIs(w, remove(w), proxmox.ErrNodeUnreachable)
				require.NoError(w, w.ctx.Err())
			})
		})
	}
}

func TestAReplacementDoesNotDropANamedVolume(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web(withVolume("ceph")))
		old, data := w.only(), w.theVolume()
		renamed := web(replacing, withVolume("ceph"))
		renamed.Volumes[0].Name = "dada"
		for _, spec := range []provision.Spec{web(replacing), renamed} {
			w.requireNotReplaced(spec, proxmox.ErrInvalid, "has the volume data in scsi2, and its successor would not")
		}
		w.requireNotStopped(old)

		meant := web(replacing)
		meant.Volumes = []provision.Volume{{Name: "Data", Detach: true}}
		require.Empty(w, w.ensure(meant).Volumes)
		require.NotEqual(w, old.Config["smbios1"], w.only().Config["smbios1"])
		require.Equal(w, data.Contents, w.theVolume().Contents)
	})
}
