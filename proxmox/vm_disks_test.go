package proxmox_test

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

var diskVM = proxmox.VMRef{Node: "pve1", ID: 100}

const diskImage disks.VolumeID = "nfs:import/cloud.qcow2" // of 1G

const diskConfigPath = "/nodes/pve1/qemu/100/config"

// startDiskCluster starts one node with VM 100. Each volume that the config names has 2G, whatever size= says.
func startDiskCluster(t *testing.T, config map[string]string, running bool, taskTime time.Duration) *proxmoxtest.Cluster {
	images := []string{"images"}
	cfg := proxmoxtest.Config{
		InMemory: true,
		Timing:   proxmoxtest.Timing{Task: taskTime},
		Nodes:    []proxmoxtest.Node{{Name: diskVM.Node}},
		Storages: []proxmoxtest.Storage{
			{Name: "local-lvm", Type: proxmoxtest.StorageLVMThin, Content: images},
			{Name: "ceph", Type: proxmoxtest.StorageRBD, Content: images},
			{Name: "zfs", Type: proxmoxtest.StorageZFS, Content: images},
			{Name: "nfs", Type: proxmoxtest.StorageNFS, Content: []string{"images", "import"}},
		},
		Volumes: []proxmoxtest.Volume{{ID: string(diskImage), Data: proxmoxtest.QCOW2(int64(disks.GiB))}},
		VMs:     []proxmoxtest.VM{{VMID: diskVM.ID, Node: diskVM.Node, Config: config, Running: running}},
	}
	for drive := range disks.FromConfig(config).All() {
		if id, ok := drive.Volume(); ok {
			cfg.Volumes = append(cfg.Volumes, proxmoxtest.Volume{ID: string(id), Node: diskVM.Node, SizeBytes: int64(2 * disks.GiB)})
		}
	}
	return simtest.Start(t, cfg)
}

func diskWrites(cluster *proxmoxtest.Cluster) (writes []proxmoxtest.Request) {
	for _, r := range cluster.Requests() {
		if r.Method != http.MethodGet {
			writes = append(writes, r)
		}
	}
	return writes
}

// diskRig is a VM that boots from 2G in scsi0.
type diskRig struct {
	*testing.T
	cluster *proxmoxtest.Cluster
	client  *proxmox.Client
}

const (
	bootVolume = "ceph:vm-100-disk-0"
	dataVolume = "ceph:vm-100-disk-1"
)

// withDiskRig runs a test in a bubble. extra is config keys and values in turn.
func withDiskRig(t *testing.T, running bool, extra []string, test func(diskRig)) {
	synctest.Test(t, func(t *testing.T) {
		config := map[string]string{"boot": "order=scsi0", "scsi0": bootVolume + ",cache=writeback,size=2G"}
		for i := 0; i < len(extra); i += 2 {
			config[extra[i]] = extra[i+1]
		}
		cluster := startDiskCluster(t, config, running, 30*time.Second)
		test(diskRig{t, cluster, simtest.Client(t, cluster)})
	})
}

func (r diskRig) apply(want ...disks.Want) (disks.Plan, error) {
	return r.client.VMs.ApplyDisks(r.Context(), diskVM, want, proxmox.ApplyDisksOptions{})
}

// mustApply also checks that every write had a digest, that no task still runs, and that a second run does nothing.
func (r diskRig) mustApply(want ...disks.Want) string {
	r.Helper()
	earlier := len(diskWrites(r.cluster))
	plan, err := r.apply(want...)
	require.NoError(r, err)
	for _, task := range r.cluster.Tasks() {
		assert.NotEmpty(r, task.ExitStatus, task.UPID)
	}
	writes := diskWrites(r.cluster)
	for _, write := range writes[earlier:] {
		assert.NotEmpty(r, write.Params.Get("digest"), write)
	}
	again, err := r.apply(want...)
	require.NoError(r, err)
	assert.Empty(r, again)
	assert.Len(r, diskWrites(r.cluster), len(writes))
	return plan.String()
}

func (r diskRig) vm() proxmoxtest.VM {
	vm, _ := r.cluster.VM(diskVM.ID)
	return vm
}

// drives also checks that nothing is pending.
func (r diskRig) drives() map[string]string {
	r.Helper()
	assert.Empty(r, r.vm().Pending)
	assert.Empty(r, r.vm().PendingDeletes)
	return disks.FromConfig(r.vm().Config).Config()
}

// byHand writes the config as another user would.
func (r diskRig) byHand(query string) error {
	params, err := url.ParseQuery(query)
	require.NoError(r, err)
	return r.client.Do(r.Context(), "PUT", diskConfigPath, params, nil)
}

// startOnWrite powers the VM on just as the next config write arrives, after its status was checked.
func (r diskRig) startOnWrite(method string) {
	r.cluster.AddFault(proxmoxtest.Fault{Method: method, Path: diskConfigPath, Nth: 1, Hook: func(proxmoxtest.Request) {
		_, err := r.client.VMs.Start(r.Context(), diskVM)
		assert.NoError(r, err)
		assert.NoError(r, r.cluster.Idle(r.Context()))
	}})
}

// reconcile is one turn of a caller's own loop. It reports whether there was a step to take.
func (r diskRig) reconcile(want ...disks.Want) (bool, error) {
	cfg, err := r.client.VMs.Config(r.Context(), diskVM)
	require.NoError(r, err)
	plan, err := disks.NewPlan(diskVM.ID, cfg.Disks, want)
	if len(plan) == 0 {
		return false, err
	}
	upid, err := r.client.VMs.StartDiskStep(r.Context(), diskVM, cfg, plan[0])
	if err == nil {
		_, err = r.client.Tasks.Wait(r.Context(), upid)
	}
	return true, err
}

func TestAClonedDiskGrowsInPlace(t *testing.T) {
	withDiskRig(t, false, nil, func(r diskRig) {
		assert.Equal(r, "scsi0: grow to 20G", r.mustApply(disks.Want{Slot: disks.Boot, Size: 20 * disks.GiB}))
		assert.Equal(r, map[string]string{"scsi0": bootVolume + ",cache=writeback,size=20G"}, r.drives())
	})
}

func TestStartingAGrowIsOneReadAndOneWrite(t *testing.T) {
	withDiskRig(t, true, nil, func(r diskRig) {
		cfg, err := r.client.VMs.Config(r.Context(), diskVM)
		require.NoError(r, err)
		plan, err := disks.NewPlan(diskVM.ID, cfg.Disks, []disks.Want{{Slot: disks.Boot, Size: 20 * disks.GiB}})
		require.NoError(r, err)
		earlier := len(r.cluster.Requests())
		upid, err := r.client.VMs.StartDiskStep(r.Context(), diskVM, cfg, plan[0])
		require.NoError(r, err)
		assert.Equal(r, "resize", upid.Type())
		assert.Len(r, r.cluster.Requests(), earlier+2)
	})
}

// The volume has 2G, as when a storage has rounded 2044M up, and Proxmox compares a resize with that.
func TestGrowingToWhatTheVolumeHasEndsWithANewClientForEachStep(t *testing.T) {
	for _, privileges := range [][]string{{"Datastore.Audit"}, nil} {
		for size, noted := range map[disks.Size]string{2046 * disks.MiB: "2G", 2 * disks.GiB: "2G", 3 * disks.GiB: "3G"} {
			withDiskRig(t, true, []string{"scsi1", dataVolume + ",size=2044M"}, func(r diskRig) {
				id, secret, err := r.cluster.AddToken(proxmoxtest.Grant{
					Path: "/", Privileges: append(privileges, "VM.Audit", "VM.Config.Disk", "Datastore.AllocateSpace"),
				})
				require.NoError(r, err)
				for _, wantStep := range []bool{true, false} {
					r.client = simtest.Client(r.T, r.cluster, proxmox.WithToken(id, secret))
					stepped, err := r.reconcile(disks.Want{Slot: "scsi1", Size: size})
					require.NoError(r, err)
					require.Equal(r, wantStep, stepped)
				}
				assert.Equal(r, dataVolume+",size="+noted, r.drives()["scsi1"])
			})
		}
	}
}

func TestAResizeThatFindsNoRoomSaysSoEachTime(t *testing.T) {
	withDiskRig(t, false, nil, func(r diskRig) {
		r.cluster.AddFault(proxmoxtest.Fault{Path: "/nodes/*/qemu/*/resize", FailTask: "Insufficient free space: 9 extents needed"})
		for range 3 {
			_, err := r.reconcile(disks.Want{Slot: disks.Boot, Size: 3 * disks.GiB})
			assert.ErrorIs(r, err, proxmox.ErrNoSpace)
		}
	})
}

func TestAnImportIsGrownAndAwaitedBeforeApplyReturns(t *testing.T) {
	withDiskRig(t, false, nil, func(r diskRig) {
		plan := r.mustApply(disks.Want{Slot: "scsi1", Import: diskImage, Storage: "local-lvm", Size: 8 * disks.GiB})
		assert.Equal(r, "scsi1: import nfs:import/cloud.qcow2 to local-lvm\nscsi1: grow to 8G", plan)
		volume, _ := r.cluster.Volume(diskVM.Node, "local-lvm:vm-100-disk-0")
		assert.EqualValues(r, 8*disks.GiB, volume.SizeBytes)
	})
}

func TestSettingDiscardKeepsTheCacheMode(t *testing.T) {
	withDiskRig(t, false, nil, func(r diskRig) {
		r.mustApply(disks.Want{Slot: disks.Boot, Options: disks.Options{Discard: new(true)}})
		assert.Equal(r, map[string]string{"scsi0": bootVolume + ",cache=writeback,discard=on,size=2G"}, r.drives())
	})
}

func TestVolumesOfACSIDriverAreLeftAlone(t *testing.T) {
	const claim = "ceph:vm-9999-pvc-1,size=2G"
	withDiskRig(t, true, []string{"scsi1", claim}, func(r diskRig) {
		r.mustApply(disks.Want{Slot: disks.Boot, Size: 3 * disks.GiB}, disks.Want{Slot: "scsi2", Size: disks.GiB})
		_, err := r.apply(disks.Want{Slot: "scsi1", Size: 3 * disks.GiB})
		require.ErrorIs(r, err, disks.ErrForeign)
		assert.Equal(r, claim, r.drives()["scsi1"])
	})
}

func TestASizeBelowTheDiskOrTheImageFailsBeforeAnyWrite(t *testing.T) {
	withDiskRig(t, false, nil, func(r diskRig) {
		for have, want := range map[disks.Size]disks.Want{
			2 * disks.GiB: {Slot: "scsi0", Size: disks.GiB},
			disks.GiB:     {Slot: "scsi1", Size: 512 * disks.MiB, Import: diskImage},
		} {
			_, err := r.apply(want)
			var shrink *disks.ShrinkError
			require.ErrorAs(r, err, &shrink)
			assert.Equal(r, disks.ShrinkError{Slot: want.Slot, Have: have, Want: want.Size}, *shrink)
		}
		assert.Empty(r, diskWrites(r.cluster))
	})
}

func TestDetachKeepsTheVolumeAndDestroyRemovesIt(t *testing.T) {
	withDiskRig(t, true, []string{"scsi1", dataVolume}, func(r diskRig) {
		r.mustApply(disks.Want{Slot: "scsi1", Volume: dataVolume, Remove: disks.Detach})
		assert.Equal(r, dataVolume, r.drives()["unused0"])

		destroy := disks.Want{Slot: "unused0", Volume: dataVolume, Remove: disks.Destroy}
		r.mustApply(destroy)
		_, exists := r.cluster.Volume(diskVM.Node, dataVolume)
		assert.False(r, exists)

		// The next disk gets the same name, and the old want is still in the spec.
		r.mustApply(destroy, disks.Want{Slot: "scsi2", Size: disks.GiB})
		assert.Equal(r, dataVolume+",size=1G", r.drives()["scsi2"])
	})
}

func TestAStaleSizeEndsTheLoopOfAReconciler(t *testing.T) {
	for name, c := range map[string]struct {
		noted string
		want  disks.Size
		fails bool
	}{
		"too low, and the volume is as wanted": {",size=1G", 2 * disks.GiB, false},
		"too low, and the volume is larger":    {",size=1G", 1536 * disks.MiB, true},
		"missing, and the volume is as wanted": {"", 2 * disks.GiB, false},
		"missing, and the volume is larger":    {"", disks.GiB, true},
	} {
		t.Run(name, func(t *testing.T) {
			extra, want := []string{"scsi0", bootVolume + c.noted}, disks.Want{Slot: disks.Boot, Size: c.want}
			check := func(r diskRig, err error) {
				assert.Equal(r, c.fails, errors.Is(err, disks.ErrRefused), err)
				assert.Equal(r, c.fails, err != nil, err)
				assert.Equal(r, bootVolume+",size=2G", r.drives()["scsi0"])
			}
			withDiskRig(t, true, extra, func(r diskRig) {
				busy, err := true, error(nil)
				for turn := 0; busy; turn++ {
					require.Less(r, turn, 3)
					busy, err = r.reconcile(want)
				}
				check(r, err)
			})
			withDiskRig(t, true, extra, func(r diskRig) {
				_, err := r.apply(want)
				check(r, err)
			})
		})
	}
}

func TestARunningVMGetsNoPartOfAPlanThatNeedsAStop(t *testing.T) {
	withDiskRig(t, true, nil, func(r diskRig) {
		_, err := r.apply(disks.Want{Slot: "scsi1", Size: disks.GiB}, disks.Want{Slot: "sata1", Size: disks.GiB})
		require.ErrorIs(r, err, proxmox.ErrRunning)
		assert.ErrorContains(r, err, "sata1: create 1G")
		assert.Empty(r, diskWrites(r.cluster))
	})
}

func TestAVMThatStartsDuringAStepIsLeftWithNothingPending(t *testing.T) {
	for name, want := range map[string]disks.Want{
		"slot move": {Slot: "sata0", From: disks.Boot},
		"detach":    {Slot: "scsi0", Volume: bootVolume, Remove: disks.Detach},
		"options":   {Slot: "scsi0", Options: disks.Options{Cache: disks.CacheNone}},
		"attach":    {Slot: "sata1", Volume: dataVolume},
	} {
		t.Run(name, func(t *testing.T) {
			withDiskRig(t, false, []string{"unused0", dataVolume}, func(r diskRig) {
				before := r.drives()
				r.startOnWrite("PUT")
				done, err := r.apply(want)
				require.ErrorContains(r, err, "the pending change was reverted")
				assert.Empty(r, done)
				assert.Equal(r, before, r.drives())
				assert.Equal(r, "order=scsi0", r.vm().Config["boot"])
			})
		})
	}
}

func TestANewDiskThatStaysPendingIsNamedAndNotMadeTwice(t *testing.T) {
	want := disks.Want{Slot: "sata1", Size: disks.GiB}
	withDiskRig(t, false, nil, func(r diskRig) {
		r.startOnWrite("POST")
		_, err := r.apply(want)
		require.ErrorIs(r, err, proxmox.ErrRunning)
		assert.ErrorContains(r, err, dataVolume+" is kept as an unused disk")
		assert.Equal(r, dataVolume, r.drives()["unused0"])
	})
	withDiskRig(t, true, []string{"hotplug", "network"}, func(r diskRig) {
		require.NoError(r, r.byHand("scsi1=ceph:1"))
		require.NoError(r, r.byHand("hotplug=network,disk"))
		r.mustApply(disks.Want{Slot: "scsi1", Size: disks.GiB})
		assert.Equal(r, map[string]string{"scsi0": r.drives()["scsi0"], "scsi1": dataVolume + ",size=1G"}, r.drives())
	})
}

func TestSomeoneElsesPendingChangeIsNotOverwritten(t *testing.T) {
	withDiskRig(t, true, nil, func(r diskRig) {
		require.NoError(r, r.byHand("scsi0="+bootVolume+",cache=none"))
		for _, want := range []disks.Want{
			{Slot: "scsi0", Options: disks.Options{Backup: new(false)}}, {Slot: "scsi0", Storage: "zfs"},
		} {
			_, err := r.apply(want)
			require.ErrorIs(r, err, proxmox.ErrPendingDisk)
		}
		r.mustApply(disks.Want{Slot: "scsi1", Size: disks.GiB})
		assert.Contains(r, r.vm().Pending["scsi0"], "cache=none")
	})
}

func TestAPendingDeleteOnAStoppedVMIsNotSetOff(t *testing.T) {
	withDiskRig(t, false, []string{"scsi1", dataVolume}, func(r diskRig) {
		require.Error(r, r.byHand("delete=scsi1&force=1&scsi2=ceph:vm-100-disk-9"))
		require.Equal(r, []string{"scsi1"}, r.vm().PendingDeletes)
		_, err := r.apply(disks.Want{Slot: "scsi3", Size: disks.GiB})
		require.ErrorIs(r, err, proxmox.ErrPendingDisk)

		r.mustApply(disks.Want{Slot: "scsi1", Volume: dataVolume, Remove: disks.Detach})
		_, exists := r.cluster.Volume(diskVM.Node, dataVolume)
		assert.True(r, exists, "a detach takes over the delete, but not its force")
	})
}

func TestALostReplyIsFollowedByALookAndNoSecondDisk(t *testing.T) {
	for name, fault := range map[string]proxmoxtest.Fault{"reply": {DropReply: true}, "request": {DropRequest: true}} {
		t.Run(name, func(t *testing.T) {
			withDiskRig(t, false, nil, func(r diskRig) {
				fault.Method, fault.Nth = "POST", 1
				r.cluster.AddFault(fault)
				assert.Equal(r, "scsi1: create 1G on ceph", r.mustApply(disks.Want{Slot: "scsi1", Size: disks.GiB}))
				assert.Len(r, r.drives(), 2)
				assert.Len(r, r.cluster.Tasks(), 1)
			})
		})
	}
}

func TestADiskThatAppearsDuringAStepIsNotReplaced(t *testing.T) {
	withDiskRig(t, false, nil, func(r diskRig) {
		r.cluster.AddFault(proxmoxtest.Fault{Method: "POST", Nth: 1, Hook: func(proxmoxtest.Request) {
			assert.NoError(r, r.byHand("scsi1=ceph:1"))
		}})
		plan, err := r.apply(disks.Want{Slot: "scsi1", Size: 2 * disks.GiB})
		require.NoError(r, err)
		assert.Equal(r, "scsi1: grow to 2G", plan.String())
		assert.Len(r, r.drives(), 2)
	})
}

func TestAFailedDiskTaskIsAnErrorWithTheStepsBeforeIt(t *testing.T) {
	withDiskRig(t, false, nil, func(r diskRig) {
		r.cluster.AddFault(proxmoxtest.Fault{Path: "/nodes/*/qemu/*/resize", FailTask: "no space left"})
		done, err := r.apply(disks.Want{Slot: disks.Boot, Size: 3 * disks.GiB}, disks.Want{Slot: "scsi1", Size: disks.GiB})
		var failed *proxmox.TaskError
		require.ErrorAs(r, err, &failed)
		assert.Equal(r, "scsi1: create 1G on ceph", done.String())
	})
}

func TestAStepThatNeverTakesEffectIsGivenUp(t *testing.T) {
	withDiskRig(t, false, nil, func(r diskRig) {
		r.cluster.AddFault(proxmoxtest.Fault{Method: "POST", DropRequest: true})
		done, err := r.apply(disks.Want{Slot: "scsi1", Size: disks.GiB})
		require.ErrorContains(r, err, "has not taken effect")
		assert.ErrorIs(r, err, proxmox.ErrOutcomeUnknown)
		assert.Empty(r, done)
	})
}

func TestAnApplyThatTimesOutIsFinishedByTheNext(t *testing.T) {
	withDiskRig(t, false, nil, func(r diskRig) {
		want := []disks.Want{{Slot: "scsi1", Import: diskImage}}
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		_, err := r.client.VMs.ApplyDisks(ctx, diskVM, want, proxmox.ApplyDisksOptions{})
		require.ErrorIs(r, err, context.DeadlineExceeded)
		r.mustApply(want...)
		assert.Len(r, r.drives(), 2)
		assert.Empty(r, r.cluster.Leaks())
	})
}
