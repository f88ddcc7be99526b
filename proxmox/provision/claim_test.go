package provision_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// race has independent provisioners ensure their fleets at once.
func (w *world) race(rivals int, fleet func(rival int) []provision.Spec) [][]provision.Result {
	results := make([][]provision.Result, rivals)
	var wg sync.WaitGroup
	for i := range rivals {
		p := w.provisioner()
		wg.Go(func() { results[i] = p.EnsureAll(w.ctx, fleet(i)) })
	}
	wg.Wait()
	return results
}

func fleet(prefix string, n int, edits ...func(*provision.Spec)) []provision.Spec {
	var specs []provision.Spec
	for i := range n {
		specs = append(specs, web(append(edits, named(fmt.Sprint(prefix, "-", i)))...))
	}
	return specs
}

func (w *world) requireOneOfEach(results [][]provision.Result, vms int) {
	w.Helper()
	ids := map[string]int{}
	for _, result := range slices.Concat(results...) {
		require.NoError(w, result.Err)
		if id, seen := ids[result.Name]; seen {
			require.Equal(w, id, result.VM.Ref.ID, "rivals disagree about %s", result.Name)
		}
		ids[result.Name] = result.VM.Ref.ID
	}
	w.requireTidy()
	require.Len(w, w.made(), vms)
	require.Len(w, w.seeds(), vms)
	for _, vm := range w.made() {
		require.True(w, vm.Running)
		require.Equal(w, 1, vm.Boots)
	}
}

// raceSize is small unless the run is exhaustive.
func raceSize() (rivals, names int) {
	if os.Getenv("PVEKIT_FULL") != "" {
		return 8, 20
	}
	return 4, 5
}

func TestRivalsOnTheSameNamesMakeOneVMEach(t *testing.T) {
	t.Parallel()
	rivals, names := raceSize()
	for _, ids := range []provision.Range{{}, {First: 100, Last: 100 + 2*names}} {
		t.Run(ids.String(), func(t *testing.T) {
			onBothVersions(t, demo(), func(w *world) {
				w.requireOneOfEach(w.race(rivals, func(int) []provision.Spec { return fleet("web", names, within(ids.First, ids.Last)) }), names)
			})
		})
	}
}

func TestRivalsOnDifferentNamesEachGetTheirOwn(t *testing.T) {
	t.Parallel()
	rivals, names := raceSize()
	onBothVersions(t, demo(), func(w *world) {
		w.requireOneOfEach(w.race(rivals, func(i int) []provision.Spec {
			return fleet(fmt.Sprint("web", i), names, within(100, 100+3*rivals*names))
		}), rivals*names)
	})
}

func TestRivalsWithTemplatesOnDifferentNodesAimAtOneIDAndTheLoserRemovesNothing(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(slowClones, templatesOn(proxmoxtest.Storage{Name: "tank", Type: proxmoxtest.StorageZFS}, "pve1", "pve2")), func(w *world) {
		w.requireOneOfEach(w.race(2, func(i int) []provision.Spec { return []provision.Spec{web(on(fmt.Sprint("pve", i+1)))} }), 1)
		assert.Equal(w, 2, w.count(http.MethodPost, clonePath))
		assert.Zero(w, w.count(http.MethodDelete, ""))
	})
}

func TestEveryWordingOfALostRaceMeansLookingAtThatIDAgain(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		"unable to create VM 100: config file already exists",
		"VM 100 already exists on node 'pve2'",
		"close (rename) atomic file '/etc/pve/nodes/pve1/qemu-server/100.conf' failed: File exists",
		"can't lock file '/var/lock/qemu-server/lock-100.conf' - got timeout",
	} {
		for _, fault := range []proxmoxtest.Fault{{Message: text}, {FailTask: text}} {
			inWorld(t, demo(), func(w *world) {
				fault.Path, fault.Nth = clonePath, 1
				w.AddFault(fault)
				vm := w.ensure(web())
				for _, r := range w.Requests() {
					if r.Is(http.MethodPost, clonePath) {
						assert.Equal(w, fmt.Sprint(vm.Ref.ID), r.Params.Get("newid"))
					}
				}
				assert.GreaterOrEqual(w, w.count(http.MethodPost, clonePath), 2)
				w.only()
			})
		}
	}
}

func TestAnIDLostToAnotherOwnerIsNeverAdopted(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		var lost int
		w.AddFault(proxmoxtest.Fault{Path: clonePath, Nth: 1, Hook: func(r proxmoxtest.Request) {
			_, _ = fmt.Sscan(r.Params.Get("newid"), &lost)
			assert.NoError(w, w.AddVM(stranger(lost, "theirs")))
		}})
		assert.NotEqual(w, lost, w.ensure(web()).Ref.ID)
		theirs, _ := w.VM(lost)
		assert.Equal(w, "theirs", theirs.Config["name"])
		assert.False(w, theirs.Running)
	})
}

func TestANarrowRangeIsFullOnlyWhenEveryIDIsTaken(t *testing.T) {
	t.Parallel()
	for _, size := range []int{5, 12} {
		inWorld(t, demo(), func(w *world) {
			narrow := within(100, 99+size)
			w.requireOneOfEach(w.race(2, func(int) []provision.Spec { return fleet("web", size, narrow) }), size)
			_, err := w.provisioner().Ensure(w.ctx, web(narrow, named("one-more")))
			assert.ErrorIs(w, err, provision.ErrRangeFull)
			assert.False(w, provision.IsPermanent(err))
		})
	}
}

func TestACloneOrCreateInFlightIsAwaitedWhateverItsConfigSays(t *testing.T) {
	t.Parallel()
	blank := func(s *provision.Spec) { s.Source, s.Disks[0].Storage = provision.Blank{}, "ceph" }
	for path, spec := range map[string]provision.Spec{clonePath: web(on("pve3")), "/nodes/*/qemu": web(blank)} {
		// With two disks, the name and the mark show after the first, while the lock is still there.
		for _, delay := range []time.Duration{0, 4 * time.Second} {
			inWorld(t, demo(slowClones, templateHas("scsi1", "ceph:1")), func(w *world) {
				w.killAfter(http.MethodPost, path, spec)
				time.Sleep(delay)
				w.ensure(spec)
				assert.Equal(w, 1, w.count(http.MethodPost, path))
				w.only()
				w.requireTidy()
			})
		}
	}
}

func TestTheListedNameOfAPredecessorIsNotTrusted(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withVMs(stranger(100, "web-1"))), func(w *world) {
		w.destroyByHand(proxmox.VMRef{Node: "pve1", ID: 100})
		spec := web(named("db-1"), within(100, 100))
		w.killAfter(http.MethodPost, clonePath, spec)
		require.NoError(w, w.Idle(w.ctx))
		listed, err := w.client().Cluster.Resources(w.ctx, proxmox.ResourceOptions{})
		require.NoError(w, err)
		require.Equal(w, "web-1", listed.Guests[0].Name)

		assert.Equal(w, 100, w.ensure(spec).Ref.ID)
		assert.NotEqual(w, 100, w.ensure(web()).Ref.ID)
	})
}

// firstID is where web-1 goes when the range is empty.
func firstID(t *testing.T, spec provision.Spec) (vmid int) {
	inWorld(t, demo(), func(w *world) { vmid = w.ensure(spec).Ref.ID })
	return vmid
}

func TestAHoleEarlierInTheWindowMakesNoDuplicate(t *testing.T) {
	t.Parallel()
	first := firstID(t, web())
	for _, delay := range []time.Duration{0, 6 * time.Second} { // during the clone, and just after it
		inWorld(t, demo(slowClones), func(w *world) {
			require.NoError(w, w.AddVM(stranger(first, "other")))
			w.killAfter(http.MethodPost, clonePath, web())
			time.Sleep(delay)
			w.destroyByHand(proxmox.VMRef{Node: "pve1", ID: first})
			assert.Equal(w, first+1, w.ensure(web()).Ref.ID)
			w.only()
		})
	}
}

func marked(vmid int, state string) proxmoxtest.VM {
	vm := stranger(vmid, "web-1")
	vm.Config["description"] = fmt.Sprintf("pvekit/1 owner=prod name=web-1 vmid=%d state=%s boot=1", vmid, state)
	return vm
}

func TestOfTwoVMsKeptBeatsNewAndThenTheLowestIDWins(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		low, high string
		winner    int
	}{{"new", "new", 100}, {"new", "kept", 101}, {"kept", "new", 100}} {
		inWorld(t, demo(), func(w *world) {
			require.NoError(w, errors.Join(w.AddVM(marked(100, c.low)), w.AddVM(marked(101, c.high))))
			for _, result := range slices.Concat(w.race(3, func(int) []provision.Spec { return []provision.Spec{web(within(100, 103))} })...) {
				require.NoError(w, result.Err)
				assert.Equal(w, c.winner, result.VM.Ref.ID)
			}
			w.only()
			w.requireTidy()
		})
	}
}

func TestAKilledCloneIsReportedAndWhatItLeftIsNotTakenForOurs(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(slowClones), func(w *world) {
		spec := web(func(s *provision.Spec) { s.Source = provision.Template{VMID: templateID, Clone: "full"} })
		w.AddFault(proxmoxtest.Fault{Path: clonePath, Nth: 1, KillTask: true})
		_, err := w.provisioner().Ensure(w.ctx, spec)
		require.ErrorIs(w, err, provision.ErrLeftoverLock)
		assert.True(w, provision.IsPermanent(err))
		leftover := w.only().VMID
		assert.ErrorContains(w, err, fmt.Sprint("qm unlock ", leftover))
		assert.ErrorContains(w, err, "--destroy-unreferenced-disks")

		require.NoError(w, w.UnlockVM(leftover))
		assert.NotEqual(w, leftover, w.ensure(spec).Ref.ID)
		assert.Zero(w, w.count(http.MethodDelete, ""))
	})
}

func TestAHalfCopiedDiskAtTheSameIDIsNotMistakenForTheBootDisk(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(func(cfg *proxmoxtest.Config) {
		cfg.Volumes = []proxmoxtest.Volume{{ID: "ceph:vm-100-disk-0", SizeBytes: 1 << 20}}
	}), func(w *world) {
		w.ensure(web(within(100, 100)))
		assert.Regexp(w, `vm-100-disk-1,.*size=20G`, w.only().Config["scsi0"])
		require.NoError(w, w.provisioner().Destroy(w.ctx, web(within(100, 100))))
		left, _ := w.Volume("", "ceph:vm-100-disk-0")
		assert.EqualValues(w, 1<<20, left.SizeBytes)
	})
}

func TestTheDescriptionSurvivesTheRoundTripAndAnEditorsLineEnds(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		text := " # Überblick 100%  \r\n\r\nsecond line"
		spec := web(func(s *provision.Spec) { s.Description = text + " \u00a0\n" })
		vm := w.ensure(spec)
		assert.Equal(w, text, vm.Description)
		assert.Empty(w, writes(w.requests(func() { w.ensure(spec) })))

		edited := strings.ReplaceAll(w.only().Config["description"], "\n", "\r\n") + "\r\nadded below"
		require.NoError(w, w.SetVMConfig(vm.Ref.ID, "description", edited))
		again := w.ensure(web())
		assert.Equal(w, vm.Ref, again.Ref)
		assert.Contains(w, again.Description, "added below")

		long := web(named("long"), func(s *provision.Spec) { s.Description = strings.Repeat("é", 6144) })
		assert.Equal(w, long.Description, w.ensure(long).Description)
		long.Description += "é"
		_, err := w.provisioner().Ensure(w.ctx, long)
		assert.ErrorContains(w, err, "Description: is longer than 6144")
	})
}

func TestAHandMadeCopyIsNotOursAndKeepsTheSeedItInherited(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		vm := w.ensure(web())
		w.await(w.client().VMs.Clone(w.ctx, vm.Ref, 100, proxmox.CloneOptions{Name: "copy"}))
		assert.Equal(w, vm.Ref, w.ensure(web()).Ref)
		require.NoError(w, w.provisioner().Destroy(w.ctx, web()))
		assert.Equal(w, 100, w.only().VMID)
		assert.Len(w, w.seeds(), 1)
	})
}

func TestAnErasedMarkPointsToAdopt(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		vm := w.ensure(web())
		require.NoError(w, w.SetVMConfig(vm.Ref.ID, "description", "my own notes"))
		_, err := w.provisioner().Ensure(w.ctx, web())
		require.ErrorIs(w, err, provision.ErrUnmarked)
		assert.ErrorContains(w, err, "TakeOver")
		assert.True(w, provision.IsPermanent(err))

		_, getErr := w.provisioner().Get(w.ctx, web())
		_, listErr := w.provisioner().List(w.ctx)
		for _, err := range []error{getErr, listErr, w.provisioner().Destroy(w.ctx, web())} {
			assert.ErrorIs(w, err, provision.ErrUnmarked)
			assert.NotErrorIs(w, err, proxmox.ErrVMGone)
		}
		assert.True(w, w.only().Running)
		assert.Len(w, w.seeds(), 1)

		_, err = w.provisioner().Adopt(w.ctx, "web-1", vm.Ref.ID)
		require.NoError(w, err)
		assert.Equal(w, vm.Ref, w.ensure(web()).Ref)
	})
}

func TestNoDestroyIsSentAndNoIDReusedWhileADestroyIsActive(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(func(cfg *proxmoxtest.Config) {
		cfg.Timing.Tasks = map[string]time.Duration{"qmdestroy": 8 * time.Second}
	}), func(w *world) {
		spec := web(within(100, 100))
		old := w.ensure(spec)
		ctx, p, kill := w.mortal()
		w.AddFault(proxmoxtest.Fault{Method: http.MethodDelete, Nth: 1, After: true, Hook: func(proxmoxtest.Request) { kill() }})
		require.Error(w, p.Destroy(ctx, spec))
		var wg sync.WaitGroup
		for range 3 {
			p := w.provisioner()
			wg.Go(func() { assert.NoError(w, p.Destroy(w.ctx, spec)) })
		}
		wg.Wait()
		assert.Equal(w, 1, w.count(http.MethodDelete, "/nodes/*/qemu/*"))

		// Two destroys by hand: the second is queued behind the first, and would hit the VM that takes the ID.
		vm := w.ensure(spec)
		assert.NotEqual(w, old.UUID, vm.UUID)
		w.await(w.client().VMs.Stop(w.ctx, vm.Ref, proxmox.StopOptions{}))
		for range 2 {
			_, err := w.client().VMs.Destroy(w.ctx, vm.Ref, proxmox.DestroyOptions{})
			require.NoError(w, err)
		}
		successor := w.ensure(spec)
		require.NoError(w, w.Idle(w.ctx))
		assert.NotEqual(w, vm.UUID, successor.UUID)
		assert.Contains(w, w.only().Config["smbios1"], successor.UUID)
	})
}

func TestALateCleanUpSparesTheSeedOfTheSuccessor(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(within(100, 100))
		old := w.ensure(spec)
		w.destroyByHand(old.Ref)
		vm := w.ensure(spec)
		require.Len(w, w.seeds(), 2)

		p := w.provisioner()
		var strays []provision.SeedFile
		var err error
		assert.Empty(w, writes(w.requests(func() { strays, err = p.Sweep(w.ctx, provision.SweepOptions{}) })))
		require.NoError(w, err)
		require.Len(w, strays, 1)
		assert.Contains(w, strays[0].Volume, old.UUID)

		others, err := provision.New(w.client(), "staging").Sweep(w.ctx, provision.SweepOptions{Remove: true})
		require.NoError(w, err)
		assert.Empty(w, others)
		_, err = p.Sweep(w.ctx, provision.SweepOptions{Remove: true})
		require.NoError(w, err)
		assert.Contains(w, string(w.seedISO().MetaData), vm.UUID)
	})
}

func TestASeedThatWasDeletedIsPutBackBeforeAStart(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web(func(s *provision.Spec) { s.Power = provision.PowerOff }))
		seed := w.seeds()[0]
		require.NoError(w, w.client().Do(w.ctx, http.MethodDelete, "/nodes/pve1/storage/cephfs/content/"+seed.ID, nil, nil))
		require.NoError(w, w.Idle(w.ctx))
		w.ensure(web())
		assert.Equal(w, seed.Data, w.seeds()[0].Data)
	})
}

func TestALoserNeverRollsBackTheWinnersVM(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: clonePath, Nth: 1, Hook: func(proxmoxtest.Request) {
			_, err := w.provisioner().Ensure(w.ctx, web(poweredOff))
			assert.NoError(w, err)
		}})
		_, err := w.provisioner().Ensure(w.ctx, web(rollingBack, poweredOff, otherSeed))
		assert.ErrorIs(w, err, provision.ErrNeedsReplacement)
		w.only()
	})
}

func TestAnotherVMsTaskDoesNotExplainALock(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withVMs(stranger(100, "a"))), func(w *world) {
		vm := w.ensure(web(on("pve1")))
		require.NoError(w, w.SetVMConfig(vm.Ref.ID, "lock", "backup"))
		w.SetTiming(proxmoxtest.Timing{Task: 2 * time.Hour})
		_, err := w.client().VMs.Start(w.ctx, proxmox.VMRef{Node: "pve1", ID: 100})
		require.NoError(w, err)
		began := time.Now()
		assert.ErrorIs(w, w.provisioner().Destroy(w.ctx, web()), provision.ErrLeftoverLock)
		assert.Less(w, time.Since(began), time.Minute)
	})
}
