package proxmox_test

import (
	"maps"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const labISO = "cephfs:iso/seed.iso"

func withSeedISO(cfg *proxmoxtest.Config) {
	cfg.Volumes = append(cfg.Volumes, proxmoxtest.Volume{ID: labISO, SizeBytes: 65536})
}

func withMappings(cfg *proxmoxtest.Config) {
	cfg.PCIMappings = []proxmoxtest.Mapping{{Name: "gpu", Nodes: []string{"pve2", "pve1", "pve2"}}}
	cfg.USBMappings = []proxmoxtest.Mapping{{Name: "key", Nodes: []string{"pve3"}}}
}

func TestAnUpdateSendsOnlyTheDifferenceWithTheDigest(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		cfg := l.config(labStopped)
		assert.Empty(t, l.writes(func() { require.NoError(t, l.VMs.Update(l.ctx, labStopped, cfg)) }))

		cfg.Cores, cfg.Display = 4, proxmox.Display{}
		writes := l.writes(func() { require.NoError(t, l.VMs.Update(l.ctx, labStopped, cfg)) })
		require.Len(t, writes, 1)
		assert.Equal(t, url.Values{"cores": {"4"}, "delete": {"vga"}, "digest": {cfg.Digest}}, writes[0].Params)

		cfg.Cores = 8
		assert.ErrorIs(t, l.VMs.Update(l.ctx, labStopped, cfg), proxmox.ErrConflict)
		assert.Equal(t, "4", l.stored(labStopped).Config["cores"])
	})
}

func TestCreateSendsNoDefaults(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		ref := proxmox.VMRef{Node: "pve3", ID: 200}
		writes := l.writes(func() { l.done(l.VMs.Create(l.ctx, ref, &proxmox.VMConfig{Name: "bare"}, proxmox.CreateOptions{})) })
		assert.Equal(t, url.Values{"vmid": {"200"}, "name": {"bare"}}, writes[0].Params)

		assert.ErrorIs(t, l.outcome(l.VMs.Create(l.ctx, ref, nil, proxmox.CreateOptions{})), proxmox.ErrExists)
		ref.ID++
		assert.ErrorContains(t, l.outcome(l.VMs.Create(l.ctx, ref, l.config(labStopped), proxmox.CreateOptions{})), "use Clone")
		rootOnly := &proxmox.VMConfig{Extra: keyValues{"args": "-S"}}
		assert.ErrorIs(t, l.VMs.Update(l.ctx, labStopped, rootOnly), proxmox.ErrRootOnly)
	})
}

func TestEveryFieldSettlesOnBothVersions(t *testing.T) {
	for _, version := range []proxmoxtest.Version{proxmoxtest.Version84, proxmoxtest.Version91} {
		inVMLab(t, func(t *testing.T, l vmLab) {
			want := everyField()
			l.settles(func() error { return l.VMs.Update(l.ctx, labStopped, want) })

			want.CloudInit.Password = "secret"
			for key, value := range (keyValues{"scsi0": "ceph:4,ssd=on", "efidisk0": "ceph:1,efitype=4m", "ide2": "ceph:cloudinit"}) {
				require.NoError(t, want.Set(key, value))
			}
			ref := proxmox.VMRef{Node: "pve1", ID: 200}
			l.done(l.VMs.Create(l.ctx, ref, want, proxmox.CreateOptions{}))
			cfg := l.config(ref)
			require.NoError(t, cfg.Overlay(want))
			assert.Empty(t, cfg.Changes())
			assert.Contains(t, l.stored(ref).Config, "cipassword")
		}, onVersion(version), withMappings)
	}
}

// anySetting draws a key and a value, in spellings that Proxmox does not keep.
func anySetting() *rapid.Generator[[2]string] {
	choices := map[string][]string{
		"tags": {"", "Z,a", "b a;B"}, "description": {"", "0", "a\r\n\n b \n", "#: 100% é", " x"}, "onboot": {"", "Yes", "0"},
		"memory": {"", "current=2048", "0512"}, "cpulimit": {"", "1.50", "2"}, "cpuunits": {"", "99999", "5"},
		"net0": {"", "e1000,tag=05", "bridge=vmbr0,model=virtio,firewall=on,rate=1.50", "virtio=bc:24:11:00:00:0a"},
		"net7": {"", "virtio"}, "agent": {"", "enabled=true", "0,freeze-fs-on-backup=0"},
		"smbios1": {"", "serial=abc", "base64=1,sku=aw=="}, "sshkeys": {"", publicKey + "\r\n", encodedKey},
		"ide0": {"", "none", labISO}, "cdrom": {"", labISO + ",media=cdrom"}, "hotplug": {"", "on", "usb,disk"},
		"ostype": {"l26", "win11"}, "machine": {"", "q35", "type=pc"}, "nameserver": {"", "192.0.2.1,2001:DB8::1"},
		"boot": {"", "order=scsi0", "cdn"}, "startup": {"", "up=1,order=2"},
	}
	return rapid.Custom(func(t *rapid.T) [2]string {
		key := rapid.SampledFrom(slices.Sorted(maps.Keys(choices))).Draw(t, "key")
		return [2]string{key, rapid.SampledFrom(choices[key]).Draw(t, "value")}
	})
}

func TestNeedsRestartPredictsWhatStaysPending(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		for seed := range 150 {
			setting, cfg := anySetting().Example(seed), l.config(labRunning)
			require.NoError(t, cfg.Set(setting[0], setting[1]))
			require.NoError(t, l.VMs.Update(l.ctx, labRunning, cfg))
			pending, err := l.VMs.Pending(l.ctx, labRunning)
			require.NoError(t, err)
			for _, change := range cfg.Changes() {
				waits := slices.ContainsFunc(pending.Changes, func(c proxmox.ConfigChange) bool { return c.Key == change.Key })
				require.Equal(t, waits, change.NeedsRestart, change)
			}
			if len(pending.Changes) > 0 {
				l.done(l.VMs.Stop(l.ctx, labRunning, proxmox.StopOptions{}))
				l.done(l.VMs.Start(l.ctx, labRunning))
			}
		}
	}, withSeedISO)
}

func TestAnySequenceOfSettingsReadsBackWithoutAChange(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		for seed := range 200 {
			want, drawn := &proxmox.VMConfig{}, rapid.SliceOfN(anySetting(), 1, 4).Example(seed)
			for _, setting := range drawn {
				require.NoError(t, want.Set(setting[0], setting[1]))
			}
			require.NoError(t, l.VMs.Update(l.ctx, labStopped, want), "%q", drawn)
			cfg := l.config(labStopped)
			require.NoError(t, cfg.Overlay(want))
			require.Empty(t, cfg.Changes(), "%q", drawn)
		}
	}, withSeedISO)
}

func TestUnsortedTagsDoNotShowAsAChangeForEver(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		l.settles(func() error {
			return l.VMs.Update(l.ctx, labStopped, &proxmox.VMConfig{Tags: []string{"Zed", "ay", "zed"}})
		})
		assert.Equal(t, []string{"ay", "zed"}, l.config(labStopped).Tags)
	})
}

func TestPendingValuesAreKeptApartFromCurrentOnes(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		cfg := l.config(labRunning)
		cfg.Cores, cfg.Name, cfg.Display = 4, "renamed", proxmox.Display{}
		predicted := cfg.Changes()
		require.NoError(t, l.VMs.Update(l.ctx, labRunning, cfg))
		assert.Equal(t, 1, l.config(labRunning).Cores)

		pending, err := l.VMs.Pending(l.ctx, labRunning)
		require.NoError(t, err)
		assert.Equal(t, []proxmox.ConfigChange{predicted[0], predicted[2]}, pending.Changes)
		assert.Equal(t, l.config(labRunning), pending.Current)
		assert.Equal(t, 4, pending.Next.Cores)
		assert.Empty(t, l.writes(func() { require.NoError(t, l.VMs.Update(l.ctx, labRunning, &proxmox.VMConfig{Cores: 4})) }))

		require.NoError(t, l.VMs.Revert(l.ctx, labRunning, []string{"vga"}, proxmox.RevertOptions{Digest: pending.Next.Digest}))
		assert.Empty(t, l.stored(labRunning).PendingDeletes)
		l.done(l.VMs.Reboot(l.ctx, labRunning, proxmox.RebootOptions{}))
		_, err = l.VMs.WaitState(l.ctx, labRunning, proxmox.VMRunning)
		require.NoError(t, err)
		assert.Equal(t, 4, l.config(labRunning).Cores)
	})
}

func TestUpdateRefusesWhatWouldCostADisk(t *testing.T) {
	const volume = "ceph:vm-100-disk-0"
	inVMLab(t, func(t *testing.T, l vmLab) {
		require.NoError(t, l.VMs.Update(l.ctx, labStopped, settingsOf(t, "scsi1", "ceph:1")))
		require.NoError(t, l.VMs.Unlink(l.ctx, labStopped, "scsi1", proxmox.UnlinkOptions{}))
		for _, setting := range [][2]string{
			{"scsi0", "ceph:20"}, {"scsi0", "ceph:0,import-from=ceph:base-9000-disk-0"}, {"scsi0", ""}, {"scsi0", "none"},
			{"scsi0", labISO}, {"scsi0", "ceph:cloudinit"}, {"scsi0", volume + ",media=cdrom"}, {"scsi0", volume + ",size=20G"},
			{"scsi0", "ceph:vm-100-disk-1"}, {"virtio0", volume}, {"unused0", ""}, {"unused0", volume},
		} {
			cfg := l.config(labStopped)
			require.NoError(t, cfg.Set(setting[0], setting[1]))
			assert.Empty(t, l.writes(func() {
				assert.ErrorIs(t, l.VMs.Update(l.ctx, labStopped, cfg), proxmox.ErrUnsafeDiskChange, setting)
				assert.ErrorIs(t, l.VMs.Update(l.ctx, labStopped, settingsOf(t, setting[0], setting[1])), proxmox.ErrUnsafeDiskChange)
			}))
		}
		cfg := l.config(labStopped)
		cfg.Disks = disks.Set{}
		assert.ErrorIs(t, l.VMs.Update(l.ctx, labStopped, cfg), proxmox.ErrUnsafeDiskChange)

		l.settles(func() error {
			return l.VMs.Update(l.ctx, labStopped, settingsOf(t, "scsi0", volume+",discard=on", "scsi2", "ceph:vm-100-disk-1"))
		})
		assert.NotContains(t, l.stored(labStopped).Config, "unused0")
	}, withSeedISO)
}

func TestADiskThatIsStillPendingIsNotAllocatedAgain(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		want := settingsOf(t, "sata0", "ceph:1")
		l.settles(func() error { return l.VMs.Update(l.ctx, labRunning, want) })
		volumes := l.cluster.Volumes()
		for _, value := range []string{"ceph:1", "none"} {
			cfg := l.config(labRunning) // in which the slot is free
			require.NoError(t, cfg.Set("sata0", value))
			assert.ErrorIs(t, l.VMs.Update(l.ctx, labRunning, cfg), proxmox.ErrUnsafeDiskChange)
		}
		assert.Equal(t, volumes, l.cluster.Volumes())
	})
}

func settingsOf(t *testing.T, pairs ...string) *proxmox.VMConfig {
	cfg := &proxmox.VMConfig{}
	for i := 0; i < len(pairs); i += 2 {
		require.NoError(t, cfg.Set(pairs[i], pairs[i+1]))
	}
	return cfg
}

func TestWritingACDROMLeavesTheBootOrderAsAsked(t *testing.T) {
	for name, tc := range map[string]struct {
		slot   disks.Slot
		boot   []string
		writes int
	}{
		"over the cloud-init drive": {"ide2", []string{"scsi0"}, 2},
		"in a new slot":             {"scsi5", []string{"scsi0"}, 2},
		"with another order":        {"ide0", []string{"net0", "scsi0"}, 2},
		"to boot from first":        {"ide0", []string{"ide0", "scsi0"}, 2},
		"to boot from last":         {"ide0", []string{"scsi0", "ide0"}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(4) { // the order in which the server takes the keys
				inVMLab(t, func(t *testing.T, l vmLab) {
					for _, ref := range []proxmox.VMRef{labStopped, labRunning} {
						cfg := l.config(ref)
						require.NoError(t, cfg.Set("ide2", ""))
						require.NoError(t, cfg.SetCDROM(tc.slot, labISO))
						cfg.Boot = tc.boot
						assert.Len(t, l.writes(func() { require.NoError(t, l.VMs.Update(l.ctx, ref, cfg)) }), tc.writes)

						pending, err := l.VMs.Pending(l.ctx, ref)
						require.NoError(t, err)
						assert.Equal(t, tc.boot, pending.Next.Boot)
						drive, _ := pending.Next.Disks.Get(tc.slot)
						assert.Equal(t, labISO, drive.File())
					}
				}, withSeedISO, func(cfg *proxmoxtest.Config) { cfg.Seed = seed })
			}
		})
	}
}

func TestARemovedDeviceLeavesTheBootOrder(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		cfg := l.config(labStopped)
		cfg.Boot = []string{"net0", "ide2", "scsi0"}
		clear(cfg.NICs)
		require.NoError(t, l.VMs.Update(l.ctx, labStopped, cfg))
		assert.Equal(t, []string{"ide2", "scsi0"}, l.config(labStopped).Boot)
	})
}

func TestATemplatesCloudInitDriveIsReusedAndNotDoubled(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		assert.Empty(t, l.writes(func() {
			require.NoError(t, l.VMs.Update(l.ctx, labStopped, settingsOf(t, "ide2", "ceph:cloudinit")))
			err := l.VMs.Update(l.ctx, labStopped, settingsOf(t, "ide2", "", "scsi1", "ceph:cloudinit"))
			assert.ErrorContains(t, err, "remove the cloud-init drive at ide2 first")
		}))
	})
}

func TestSSHKeysArePlainOnBothSidesAndEncodedOnTheWire(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		file := "\ufeff" + publicKey + "\r\n\r\n" + publicKey + "=&; 100%\r\n"
		l.settles(func() error {
			return l.VMs.Update(l.ctx, labStopped, &proxmox.VMConfig{CloudInit: proxmox.CloudInit{SSHAuthorizedKeys: []string{file}}})
		})
		assert.True(t, strings.HasPrefix(l.stored(labStopped).Config["sshkeys"], encodedKey+"%0A"))
		assert.Equal(t, []string{publicKey, publicKey + "=&; 100%"}, l.config(labStopped).CloudInit.SSHAuthorizedKeys)
	})
}

func TestAConfigWriteWithoutAQuorumSaysSo(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		cfg := l.config(labStopped)
		cfg.Cores = 4
		l.cluster.SetQuorumLost(true)
		err := l.VMs.Update(l.ctx, labStopped, cfg)
		assert.ErrorIs(t, err, proxmox.ErrNoQuorum)
		assert.True(t, proxmox.Retryable(err))

		l.cluster.SetQuorumLost(false)
		require.NoError(t, l.VMs.Update(l.ctx, labStopped, cfg))
	})
}

func TestTagsGoOutInTheirCaseAndSSHKeysWithoutTheirComments(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		want := &proxmox.VMConfig{Tags: []string{"Prod"}}
		want.CloudInit.SSHAuthorizedKeys = []string{"# laptop\r\n" + publicKey + "\r\n  # " + publicKey}
		writes := l.writes(func() { require.NoError(t, l.VMs.Update(l.ctx, labStopped, want)) })
		require.Len(t, writes, 1)
		assert.Equal(t, "Prod", writes[0].Params.Get("tags"))
		assert.Equal(t, []string{publicKey}, l.config(labStopped).CloudInit.SSHAuthorizedKeys)
		assert.Empty(t, l.writes(func() { require.NoError(t, l.VMs.Update(l.ctx, labStopped, want)) }))
		assert.Contains(t, want.Values()["sshkeys"], "%23%20laptop", "fingerprints are made of these values")

		want.CloudInit.SSHAuthorizedKeys = []string{"# none yet"}
		assert.ErrorContains(t, want.Validate(), "only comments")
	})
}
