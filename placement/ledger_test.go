package placement_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/placement"
)

func with(s placement.Snapshot, guests ...placement.Guest) placement.Snapshot {
	s.Guests = guests
	return s
}

// ours is the guest that vm(key, 8) becomes.
func ours(key string, vmid int, node string) placement.Guest {
	return placement.Guest{VMID: vmid, Node: node, CPUs: 2, MemoryMiB: 8 << 10, Key: key}
}

// memoryLeft reads a node's free GiB from the refusal of a VM that is too large.
func memoryLeft(t *testing.T, l *placement.Ledger, node string) (left int) {
	t.Helper()
	_, err := l.Reserve(vm("probe", 100))
	_, err = fmt.Sscanf(reason(t, err, node).Message, "needs 100 GiB of memory, %d GiB left", &left)
	require.NoError(t, err)
	return left
}

func TestFortyConcurrentRequestsLandTenOnEachOfFourNodes(t *testing.T) {
	l := newLedger(t, cluster(4), placement.Policy{})
	decisions := make([]placement.Decision, 40)
	var wg sync.WaitGroup
	for i, r := range vms(40, 4) {
		wg.Go(func() {
			assert.NoError(t, l.Refresh(func() (placement.Snapshot, error) { return cluster(4), nil }))
			var err error
			decisions[i], err = l.Reserve(r)
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	assert.Equal(t, map[string]int{"pve1": 10, "pve2": 10, "pve3": 10, "pve4": 10}, perNode(decisions))
}

func TestAControlPlaneLandsOnThreeNodesAcrossARestart(t *testing.T) {
	for restartBefore := range 4 {
		s, pack := cluster(3), placement.Policy{Strategy: placement.Pack}
		l := newLedger(t, s, pack)
		var decisions []placement.Decision
		for i, r := range vms(4, 8) {
			if i == restartBefore {
				l = newLedger(t, s, pack)
			}
			r.Rules = placement.Rules{Group: "Control-Plane", Affinity: placement.HardAntiAffinity}
			d, err := l.Reserve(r)
			if i == 3 {
				assert.Equal(t, "group control-plane must stay apart, and has 1 here already", reason(t, err, "pve1").Message)
				break
			}
			require.NoError(t, err)
			decisions = append(decisions, d)
			s.Guests = append(s.Guests, placement.Guest{VMID: 100 + i, Node: d.Node, Group: "control-plane"})
		}
		assert.Equal(t, map[string]int{"pve1": 1, "pve2": 1, "pve3": 1}, perNode(decisions))
	}
}

func TestAVMIsCountedOnceAtEveryStageOfItsBirth(t *testing.T) {
	l := newLedger(t, cluster(2), placement.Policy{CountStopped: true})
	reserve(t, l, on(vm("a", 8), "pve2"))
	l.Bind("a", 100)
	for _, stage := range []struct {
		name     string
		guest    placement.Guest
		reserved bool
	}{
		{"cloning", placement.Guest{VMID: 100, Node: "pve1", CPUs: 1, MemoryMiB: 2048, Building: true}, true},
		{"on the template's node", ours("a", 100, "pve1"), true},
		{"no figures yet", placement.Guest{VMID: 100, Node: "pve2", Key: "a"}, true},
		{"at the template's size", placement.Guest{VMID: 100, Node: "pve2", CPUs: 2, MemoryMiB: 2048, Key: "a"}, true},
		{"disks to come", placement.Guest{VMID: 100, Node: "pve2", CPUs: 2, MemoryMiB: 8192, Key: "a", Building: true}, true},
		{"settled", ours("a", 100, "pve2"), false},
	} {
		require.NoError(t, l.Update(with(cluster(2), stage.guest)))
		_, reserved := l.Reserved("a")
		assert.Equal(t, stage.reserved, reserved, stage.name)
		assert.Equal(t, []int{64, 56}, []int{memoryLeft(t, l, "pve1"), memoryLeft(t, l, "pve2")}, stage.name)
	}
}

func TestDiskSpaceIsNotCountedTwice(t *testing.T) {
	s := cluster(1)
	l := newLedger(t, s, placement.Policy{})
	r := vm("a", 8)
	r.Disks[0] = placement.Disk{Name: "scsi0", SizeBytes: 300 * gib, Storage: "local-lvm"}
	reserve(t, l, r)

	g := ours("a", 100, "pve1")
	g.Building, g.Volumes = true, []placement.Volume{{Name: "scsi0", Storage: "local-lvm", SizeBytes: 100 * gib}}
	s.Nodes[0].Storages[localLVM].UsedBytes += 100 * gib
	require.NoError(t, l.Update(with(s, g)))
	next := r
	next.Key = "b"
	_, err := l.Reserve(next)
	assert.Equal(t, "needs 300 GiB on local-lvm, 200 GiB left", reason(t, err, "pve1").Message)

	l = newLedger(t, with(s, g), placement.Policy{})
	r.Existing = &placement.Source{VMID: 100, Node: "pve1", Volumes: g.Volumes}
	reserve(t, l, r)
	require.NoError(t, l.Update(with(s, g)))
	_, err = l.Reserve(next)
	assert.Equal(t, "needs 300 GiB on local-lvm, 200 GiB left", reason(t, err, "pve1").Message, "after a restart")
}

func TestAStrangerThatWonTheVMIDStillCounts(t *testing.T) {
	l := newLedger(t, with(cluster(1), running(100, "pve1", 16)), placement.Policy{})
	reserve(t, l, vm("a", 8))
	l.Bind("a", 100)
	assert.Equal(t, 40, memoryLeft(t, l, "pve1"))
}

func TestReleaseGivesBackAllButWhatTheVMLeftBehind(t *testing.T) {
	l := newLedger(t, cluster(1), placement.Policy{})
	reserve(t, l, vm("a", 32))
	require.NoError(t, l.Update(with(cluster(1), ours("a", 100, "pve1"))))
	assert.Equal(t, 32, memoryLeft(t, l, "pve1"))
	l.Release("a")
	l.Release("a")
	assert.Equal(t, 56, memoryLeft(t, l, "pve1"))
}

func TestAnOutdatedSnapshotIsDropped(t *testing.T) {
	l := newLedger(t, cluster(1), placement.Policy{})
	reserve(t, l, vm("a", 8))
	require.NoError(t, l.Refresh(func() (placement.Snapshot, error) {
		return cluster(1), l.Update(with(cluster(1), ours("a", 100, "pve1")))
	}))
	assert.Equal(t, 56, memoryLeft(t, l, "pve1"))

	failure := errors.New("no answer")
	require.ErrorIs(t, l.Refresh(func() (placement.Snapshot, error) { return placement.Snapshot{}, failure }), failure)
	assert.Equal(t, 56, memoryLeft(t, l, "pve1"))
}

func TestAPredecessorInAnOlderSnapshotEndsNoReservation(t *testing.T) {
	l := newLedger(t, cluster(1), placement.Policy{})
	require.NoError(t, l.Refresh(func() (placement.Snapshot, error) {
		reserve(t, l, vm("a", 8))
		return with(cluster(1), ours("a", 100, "pve1")), nil
	}))
	assert.Equal(t, 56, memoryLeft(t, l, "pve1"))
	require.NoError(t, l.Update(cluster(1)))
	assert.Equal(t, 56, memoryLeft(t, l, "pve1"))
}

func TestAVMThatHAMovedAwayEndsItsReservation(t *testing.T) {
	l := newLedger(t, cluster(2), placement.Policy{})
	reserve(t, l, on(vm("a", 8), "pve1"))
	g := ours("a", 100, "pve2")
	g.Running = true
	require.NoError(t, l.Update(with(cluster(2), g)))
	assert.Equal(t, []int{64, 56}, []int{memoryLeft(t, l, "pve1"), memoryLeft(t, l, "pve2")})
}

func TestAReservedKeyGetsTheSameDecisionAllAlongItsRoute(t *testing.T) {
	l := newLedger(t, with(cluster(3), running(101, "pve1", 8)), placement.Policy{})
	r := vm("a", 8)
	r.Disks[0].Storage = "local-lvm"
	edited := reserve(t, l, r)
	want, _ := l.Reserved("a")
	require.Equal(t, "a on pve2: full clone of 9000 from pve1 onto local-lvm, migration from pve1, scsi0 on local-lvm", want.String())
	edited.Disks[0].Storage, edited.Clone.VMID, edited.Migration.From = "x", 1, "x"

	require.NoError(t, l.Update(with(cluster(3), running(101, "pve2", 32))))
	assert.Equal(t, want, reserve(t, l, r))
	for _, node := range []string{"pve1", "pve2"} {
		r.Existing = new(template(100, node, "local-lvm"))
		assert.Equal(t, want, reserve(t, l, r))
	}
	assert.Equal(t, 24, memoryLeft(t, l, "pve2"))
}

func TestAReservationGivesNoSeedStorageToARequestWithoutASeed(t *testing.T) {
	l, r := newLedger(t, cluster(1), placement.Policy{}), vm("a", 40)
	r.Seed.Content = placement.ContentISO
	require.NotEmpty(t, reserve(t, l, r).SeedStorage)
	assert.Empty(t, reserve(t, l, vm("a", 40)).SeedStorage)
}

func TestADecisionThatNoLongerServesIsMadeAnew(t *testing.T) {
	for name, tt := range map[string]struct {
		edit edit
		want string
	}{
		"node died":  {func(s *placement.Snapshot, _ *placement.Request) { s.Nodes[0].Online = false }, "a on pve2"},
		"other node": {func(_ *placement.Snapshot, r *placement.Request) { r.Nodes = []string{"pve3"} }, "a on pve3"},
		"storage":    {wanted("local-lvm"), "scsi0 on local-lvm"},
		"full":       {mode(placement.CloneFull), "full clone"},
		"template":   {source(func(s *placement.Source) { s.VMID = 9001 }), "clone of 9001"},
		"seed":       {func(_ *placement.Snapshot, r *placement.Request) { r.Seed.Content = placement.ContentISO }, "seed on"},
		"a rival's clone": {func(_ *placement.Snapshot, r *placement.Request) { r.Existing = new(template(100, "pve3", "ceph")) },
			"a on pve3: scsi0 on ceph"},
	} {
		s, r := cluster(3), vm("a", 40)
		r.Templates[0].Node = "pve3"
		l := newLedger(t, s, placement.Policy{})
		require.NotContains(t, reserve(t, l, r).String(), tt.want, name)
		tt.edit(&s, &r)
		require.NoError(t, l.Update(s))
		assert.Contains(t, reserve(t, l, r).String(), tt.want, name)
	}

	l := newLedger(t, cluster(1), placement.Policy{})
	reserve(t, l, vm("a", 40))
	reserve(t, l, vm("a", 50))
	_, err := l.Reserve(vm("a", 70))
	require.ErrorIs(t, err, placement.ErrNoFit)
	assert.Equal(t, 14, memoryLeft(t, l, "pve1"))
}

func TestAHalfBuiltVMIsFinishedAfterACrash(t *testing.T) {
	g := placement.Guest{VMID: 100, Node: "pve1", CPUs: 2, MemoryMiB: 40 << 10, Group: "g", Building: true}
	r := vm("a", 40)
	r.Existing, r.Seed.Content = new(template(100, "pve1", "local-lvm")), placement.ContentISO
	r.Group, r.Affinity = "g", placement.HardAntiAffinity
	const stays, leaves = "a on pve1: scsi0 on local-lvm, seed on cephfs", "a on pve2: migration from pve1, scsi0 on local-lvm, seed on cephfs"

	l := newLedger(t, with(cluster(2), g, running(101, "pve1", 8)), placement.Policy{})
	assert.Equal(t, stays, reserve(t, l, r).String(), "though pve2 is emptier")
	assert.Equal(t, 16, memoryLeft(t, l, "pve1"))
	assert.Equal(t, leaves, reserve(t, l, on(r, "pve2")).String(), "when pinned there")
	assert.Equal(t, []int{56, 24}, []int{memoryLeft(t, l, "pve1"), memoryLeft(t, l, "pve2")})

	crowded := with(cluster(2), g, running(101, "pve1", 60))
	assert.Equal(t, leaves, place(t, crowded, placement.Policy{}, r).String())
	r.Stay, crowded.Nodes[0].Maintenance = true, true
	assert.Equal(t, stays, place(t, crowded, placement.Policy{}, r).String())
}

func TestABatchIsPlacedWholeOrNotAtAll(t *testing.T) {
	l := newLedger(t, cluster(2), placement.Policy{})
	held := reserve(t, l, vm("vm-0", 40))
	_, err := l.ReserveAll(vms(3, 40))
	require.ErrorIs(t, err, placement.ErrNoFit)
	assert.Equal(t, []int{24, 64}, []int{memoryLeft(t, l, "pve1"), memoryLeft(t, l, "pve2")})

	decisions, err := l.ReserveAll(vms(2, 40))
	require.NoError(t, err)
	assert.Equal(t, held, decisions[0])
}

func TestABatchDoesNotFailBecauseOfItsOrderOrItsFirstChoices(t *testing.T) {
	for name, sizes := range map[string][]int{
		"small ones first":            {8, 8, 8, 8, 64},
		"spreading leaves two gaps":   {20, 20, 20, 32, 32},
		"packing leaves two gaps too": {16, 16, 20, 20, 28, 28},
	} {
		var requests []placement.Request
		for i, size := range sizes {
			requests = append(requests, vm(fmt.Sprint(i), size))
		}
		decisions, err := placement.PlaceAll(cluster(2), placement.Policy{}, requests)
		require.NoError(t, err, name)
		assert.Equal(t, "0", decisions[0].Key)
	}

	// The larger VM would take the room on ceph that the other cannot do without.
	free, bound := vm("free", 16), vm("bound", 8)
	free.Disks[0].SizeBytes = 400 * gib
	bound.Disks[0] = placement.Disk{Name: "scsi0", SizeBytes: 1900 * gib, Storage: "ceph"}
	decisions, err := placement.PlaceAll(cluster(1), placement.Policy{}, []placement.Request{free, bound})
	require.NoError(t, err)
	assert.Equal(t, "local-lvm", decisions[0].Clone.Storage)
}
