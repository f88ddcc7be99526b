package proxmox_test

import (
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestANewContainerIsUnprivilegedAndReadsBackAsAsked(t *testing.T) {
	for _, version := range []proxmoxtest.Version{proxmoxtest.Version84, proxmoxtest.Version91} {
		inContainerLab(t, func(t *testing.T, l vmLab) {
			want := everyContainerField()
			if version == proxmoxtest.Version91 {
				want.Environment = map[string]proxmox.Password{"B": "x=y, z", "A": ""}
			}
			sent := l.writes(func() { l.done(l.Containers.Create(l.ctx, ctNew, ctSource(), want, proxmox.CreateContainerOptions{})) })
			assert.Equal(t, ctKey, sent[0].Params.Get("ssh-public-keys"))
			cfg := l.containerConfig(ctNew)
			assert.False(t, cfg.Privileged)
			assert.Equal(t, want.Environment, cfg.Environment)
			assert.Empty(t, l.writes(func() { require.NoError(t, l.Containers.Update(l.ctx, ctNew, want)) }))
		}, onVersion(version))
	}
}

func TestATokenUpdatesAContainerThatRootHasEdited(t *testing.T) {
	inContainerLab(t, func(t *testing.T, l vmLab) {
		require.NoError(t, l.cluster.SetVMConfig(ctStopped.ID, "mp1", "/srv,mp=/srv"))
		require.NoError(t, l.cluster.SetVMConfig(ctStopped.ID, "features", "keyctl=true"))
		cfg := l.containerConfig(ctStopped)
		cfg.Features.Nesting, cfg.Tags = new(true), nil
		sent := l.writes(func() { require.NoError(t, l.Containers.Update(l.ctx, ctStopped, cfg)) })
		assert.ElementsMatch(t, []string{"features", "delete", "digest"}, slices.Collect(maps.Keys(sent[0].Params)))
		require.ErrorIs(t, l.Containers.Update(l.ctx, ctStopped, cfg), proxmox.ErrConflict)
	})
}

func TestNeedsRestartSaysWhatARunningContainerLeavesPending(t *testing.T) {
	inContainerLab(t, func(t *testing.T, l vmLab) {
		cfg := l.containerConfig(ctRunning)
		require.NoError(t, cfg.Overlay(everyContainerField()))
		require.NoError(t, l.Containers.Update(l.ctx, ctRunning, cfg))
		keys := func(changes []proxmox.ConfigChange) (keys []string) {
			for _, change := range changes {
				if change.NeedsRestart {
					keys = append(keys, change.Key)
				}
			}
			return keys
		}
		pending, err := l.Containers.Pending(l.ctx, ctRunning)
		require.NoError(t, err)
		require.Contains(t, keys(pending.Changes), "timezone")
		assert.Equal(t, keys(cfg.Changes()), keys(pending.Changes))

		require.NoError(t, l.Containers.Revert(l.ctx, ctRunning, keys(pending.Changes), proxmox.RevertOptions{}))
		pending, err = l.Containers.Pending(l.ctx, ctRunning)
		require.NoError(t, err)
		assert.Empty(t, pending.Changes)
	})
}

func TestAGuestOfEitherKindIsLocated(t *testing.T) {
	inContainerLab(t, func(t *testing.T, l vmLab) {
		guest, err := l.Cluster.LocateGuest(l.ctx, ctRunning.ID)
		require.NoError(t, err)
		assert.True(t, guest.Container)
		assert.Equal(t, ctRunning, guest.ContainerRef())
		_, err = l.Containers.Locate(l.ctx, labRunning.ID)
		require.ErrorIs(t, err, proxmox.ErrVMGone)
		_, err = l.Cluster.LocateGuest(l.ctx, ctNew.ID)
		require.ErrorIs(t, err, proxmox.ErrVMGone)
	})
}

func TestARunningContainerRefusesWhatNeedsItStopped(t *testing.T) {
	inContainerLab(t, func(t *testing.T, l vmLab) {
		c := l.Containers
		for _, err := range []error{
			l.outcome(c.Start(l.ctx, ctRunning)),
			l.outcome(c.Destroy(l.ctx, ctRunning, proxmox.DestroyOptions{})),
			l.outcome(c.MakeTemplate(l.ctx, ctRunning)),
			l.outcome(c.Migrate(l.ctx, ctRunning, "pve1", proxmox.MigrateContainerOptions{})),
			l.outcome(c.Clone(l.ctx, ctRunning, ctNew.ID, proxmox.CloneContainerOptions{})),
			l.outcome(c.MoveVolume(l.ctx, ctRunning, "mp0", proxmox.MoveVolumeOptions{Storage: "local-lvm"})),
		} {
			require.ErrorIs(t, err, proxmox.ErrRunning)
		}
		assert.Empty(t, l.writes(func() {
			_, err := l.applyMounts(ctRunning, disks.MountWant{Slot: "mp0", Storage: "local-lvm"})
			require.ErrorIs(t, err, proxmox.ErrRunning)
		}))
	})
}

func TestASecondCloneOfOneTemplateMayBeTriedAgain(t *testing.T) {
	inContainerLab(t, func(t *testing.T, l vmLab) {
		first, err := l.Containers.Clone(l.ctx, ctTemplate, 400, proxmox.CloneContainerOptions{})
		require.NoError(t, err)
		_, err = l.Containers.Clone(l.ctx, ctTemplate, 401, proxmox.CloneContainerOptions{Linked: true})
		require.ErrorIs(t, err, proxmox.ErrLocked)
		require.ErrorContains(t, err, "pct unlock")
		assert.True(t, proxmox.Retryable(err))
		l.done(first, nil)
		l.done(l.Containers.Clone(l.ctx, ctTemplate, 401, proxmox.CloneContainerOptions{Linked: true}))
	}, func(cfg *proxmoxtest.Config) { cfg.Timing.Task = time.Minute })
}

func TestAContainersInterfacesOnEachVersion(t *testing.T) {
	for _, row := range []string{
		`"hwaddr":"02:00:00:00:00:01","inet":"192.0.2.7/24"`,
		`"hardware-address":"02:00:00:00:00:01","inet":"192.0.2.7/24","ip-addresses":[{"ip-address":"192.0.2.7","prefix":"24"}]`,
	} {
		body := []byte(`{"data":[{"name":"eth0",` + row + `}]}`)
		client, _ := answering(t, vmExchange{Method: http.MethodGet, Path: "/nodes/pve2/lxc/301/interfaces", Body: body})
		found, err := client.Containers.Interfaces(t.Context(), ctRunning)
		require.NoError(t, err)
		assert.Equal(t, []proxmox.GuestInterface{
			{Name: "eth0", MAC: []byte{2, 0, 0, 0, 0, 1}, Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.7/24")}},
		}, found)
	}
}

func TestContainersAndVMsShareAnHARuleAndAPool(t *testing.T) {
	inContainerLab(t, func(t *testing.T, l vmLab) {
		ha := l.Containers.HA
		l.settles(func() error { return ha.EnsureResource(l.ctx, proxmox.HAResource{VMID: ctStopped.ID}) })
		_, err := l.Containers.WaitState(l.ctx, ctStopped, proxmox.VMRunning)
		require.NoError(t, err)
		resources, err := ha.Resources(l.ctx)
		require.NoError(t, err)
		require.Len(t, resources, 1)
		assert.Equal(t, ctStopped.ID, resources[0].VMID)

		for service, vmid := range map[*proxmox.HAService]int{l.HA: labStopped.ID, ha: ctStopped.ID} {
			rule := proxmox.HARule{Name: "pin", Kind: proxmox.HAOnNodes, VMIDs: []int{vmid}, Nodes: map[string]int{"pve1": 1}}
			l.settles(func() error { return service.EnsureRule(l.ctx, rule) })
		}
		for service, vmid := range map[*proxmox.HAService]int{l.HA: labStopped.ID, ha: ctStopped.ID} {
			rules, err := service.Rules(l.ctx)
			require.NoError(t, err)
			assert.Equal(t, []int{vmid}, rules[0].VMIDs)
		}

		require.NoError(t, l.Pools.AddVM(l.ctx, "ci", ctStopped.ID, proxmox.PoolVMOptions{}))
		assert.Equal(t, "ci", l.stored(proxmox.VMRef(ctStopped)).Pool)
	}, underHA, func(cfg *proxmoxtest.Config) { cfg.Pools = []string{"ci"} })
}

func TestAMountWriteWhoseReplyIsLostIsNotRepeated(t *testing.T) {
	for path, want := range map[string]disks.MountWant{
		"config":      {Slot: "mp1", Path: "/new", Size: disks.GiB},
		"resize":      {Slot: "mp0", Size: 2 * disks.GiB},
		"move_volume": {Slot: "mp0", Storage: "local-lvm"},
	} {
		inContainerLab(t, func(t *testing.T, l vmLab) {
			l.cluster.AddFault(proxmoxtest.Fault{
				Path: "/nodes/*/lxc/*/" + path, Match: func(r proxmoxtest.Request) bool { return r.Method != http.MethodGet },
				Nth: 1, After: true, Status: http.StatusBadGateway,
			})
			assert.Len(t, l.writes(func() {
				done, err := l.applyMounts(ctStopped, want)
				require.NoError(t, err)
				assert.Len(t, done, 1)
			}), 1, path)
			assert.NotContains(t, l.stored(proxmox.VMRef(ctStopped)).Config, "unused0")
		}, func(cfg *proxmoxtest.Config) { cfg.Timing.Task = time.Second })
	}
}

func TestARepeatedMountStepCannotReplaceItsVolume(t *testing.T) {
	inContainerLab(t, func(t *testing.T, l vmLab) {
		cfg := l.containerConfig(ctRunning)
		plan, err := disks.NewMountPlan(ctRunning.ID, cfg.Mounts(), []disks.MountWant{{Slot: "mp1", Path: "/new", Size: disks.GiB}})
		require.NoError(t, err)
		l.done(l.Containers.StartMountStep(l.ctx, ctRunning, cfg, plan[0]))
		require.ErrorIs(t, l.outcome(l.Containers.StartMountStep(l.ctx, ctRunning, cfg, plan[0])), proxmox.ErrConflict)
		require.ErrorIs(t, l.outcome(l.Containers.StartMountStep(l.ctx, ctRunning, l.containerConfig(ctRunning), plan[0])), disks.ErrStale)
	})
}

func TestADetachIsNotLeftPendingWhenSomeoneStartsTheContainer(t *testing.T) {
	inContainerLab(t, func(t *testing.T, l vmLab) {
		l.cluster.AddFault(proxmoxtest.Fault{Method: http.MethodPut, Nth: 1, Hook: func(proxmoxtest.Request) {
			assert.NoError(t, l.outcome(l.Containers.Start(l.ctx, ctStopped)))
		}})
		_, err := l.applyMounts(ctStopped, disks.MountWant{Slot: "mp0", Volume: l.volumeIn(ctStopped, "mp0"), Remove: disks.Destroy})
		require.ErrorIs(t, err, proxmox.ErrRunning)
		pending, err := l.Containers.Pending(l.ctx, ctStopped)
		require.NoError(t, err)
		assert.Empty(t, pending.Changes)
	})
}

func TestAMountStepWaitsForAPendingChangeOfItsSlot(t *testing.T) {
	inContainerLab(t, func(t *testing.T, l vmLab) {
		require.NoError(t, l.Do(l.ctx, http.MethodPut, "/nodes/pve2/lxc/301/config", map[string][]string{"delete": {"mp0"}}, nil))
		_, err := l.applyMounts(ctRunning, disks.MountWant{Slot: "mp0", Size: 2 * disks.GiB})
		require.ErrorIs(t, err, proxmox.ErrPendingDisk)
	})
}

func TestAVolumeThatAnotherSlotOrGuestNeedsIsNotMovedAway(t *testing.T) {
	inContainerLab(t, func(t *testing.T, l vmLab) {
		for _, owner := range []proxmox.ContainerRef{ctStopped, ctRunning} {
			require.NoError(t, l.cluster.SetVMConfig(ctStopped.ID, "mp1", string(l.volumeIn(owner, "mp0"))+",mp=/again"))
			_, err := l.Containers.MoveVolume(l.ctx, ctStopped, "mp1", proxmox.MoveVolumeOptions{Storage: "local-lvm", DeleteSource: true})
			require.ErrorIs(t, err, proxmox.ErrUnsafeDiskChange)
		}
	})
}

func TestAContainersStatusMayHaveAFractionOfACPU(t *testing.T) {
	body := []byte(`{"data":{"status":"running","name":"web","cpus":"1.50","maxmem":67108864,"ha":{"managed":0}}}`)
	client, _ := answering(t, vmExchange{Method: http.MethodGet, Path: "/nodes/pve2/lxc/301/status/current", Body: body})
	status, err := client.Containers.Status(t.Context(), ctRunning)
	require.NoError(t, err)
	assert.Equal(t, proxmox.ContainerStatus{
		Ref: ctRunning, Hostname: "web", State: proxmox.VMRunning, CPUs: 1, MemoryBytes: 64 << 20,
	}, status)
}

func TestARestoreInPlaceLosesOnlyTheVolumesThatAreNamed(t *testing.T) {
	inContainerLab(t, func(t *testing.T, l vmLab) {
		saved := disks.MountOptions{Backup: new(true)}
		_, err := l.applyMounts(ctStopped, disks.MountWant{Slot: "mp1", Path: "/saved", Size: disks.GiB, Options: saved})
		require.NoError(t, err)
		archive := l.containerBackup(ctStopped)
		// The flag counts as it was at the time of the backup.
		_, err = l.applyMounts(ctStopped, disks.MountWant{Slot: "mp0", Options: saved},
			disks.MountWant{Slot: "mp2", Path: "/later", Size: disks.GiB, Options: saved}, disks.MountWant{Slot: "mp3", Path: "/x", Size: disks.GiB})
		require.NoError(t, err)
		lost := []disks.VolumeID{l.volumeIn(ctStopped, "mp0"), l.volumeIn(ctStopped, "mp2"), l.volumeIn(ctStopped, "mp3")}
		_, err = l.applyMounts(ctStopped, disks.MountWant{Slot: "mp3", Volume: lost[2], Remove: disks.Detach})
		require.NoError(t, err)

		restore := func(discard []disks.VolumeID) error {
			opts := proxmox.RestoreContainerOptions{Overwrite: true, Discard: discard}
			return l.outcome(l.Containers.Restore(l.ctx, ctStopped, archive, "ceph-ct", opts))
		}
		for i, volume := range lost {
			assert.Empty(t, l.writes(func() {
				err := restore(slices.Delete(slices.Clone(lost), i, i+1))
				require.ErrorIs(t, err, proxmox.ErrUnsafeDiskChange)
				require.ErrorContains(t, err, string(volume))
			}))
		}
		require.NoError(t, restore(lost))
	})
}

func TestTemplatesComeFromTheIndexOrARegistry(t *testing.T) {
	image := proxmox.OCIImage{Node: "pve1", Storage: "local", Reference: " registry.example.com:5000/team/app:1.2\n"}
	inContainerLab(t, func(t *testing.T, l vmLab) {
		index, err := l.Containers.Appliances(l.ctx, "pve1")
		require.NoError(t, err)
		l.done(l.Containers.DownloadAppliance(l.ctx, "pve1", "local", index[0].Name))
		l.cluster.ServeURL("docker://registry.example.com:5000/team/app:1.2", []byte("image"))
		l.done(l.Containers.PullImage(l.ctx, image))
		pulled, err := image.Volume()
		require.NoError(t, err)
		assert.EqualValues(t, "local:vztmpl/app_1.2.tar", pulled)
		for _, id := range []disks.VolumeID{index[0].Volume("local"), pulled} {
			_, err := l.Storage.Volume(l.ctx, "pve1", id)
			require.NoError(t, err)
		}
		require.ErrorIs(t, l.outcome(l.Containers.PullImage(l.ctx, image)), proxmox.ErrExists)
	})
	client, _ := answering(t, vmExchange{
		Method: http.MethodPost, Path: "/nodes/pve1/storage/local/oci-registry-pull", Status: http.StatusNotImplemented,
		Body: []byte(`{"message":"Method 'POST /nodes/pve1/storage/local/oci-registry-pull' not implemented"}`),
	})
	_, err := client.Containers.PullImage(t.Context(), image)
	require.ErrorIs(t, err, proxmox.ErrUnsupported)
	image.Reference = "me:hunter2@registry.example.com/app:1"
	_, err = client.Containers.PullImage(t.Context(), image)
	require.ErrorIs(t, err, proxmox.ErrInvalid)
	assert.NotContains(t, err.Error(), "hunter2")
}
