package placement_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pvekit/pvekit/placement"
)

func TestMain(m *testing.M) {
	// The command line is parsed later, and overrides these.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", fmt.Sprint(trials(300, 5000)))); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func trials(quick, full int) int {
	if os.Getenv("PVEKIT_FULL") == "1" {
		return full
	}
	return quick
}

// dice returns a number from 0 to n-1.
type dice func(n int) int

// roll draws a seed and not each number, since rapid favours the extremes, at which nothing fits.
func roll(t *rapid.T) dice { return rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)).IntN }

func (d dice) oneIn(n int) bool       { return d(n) == 0 }
func pick[T any](d dice, of ...T) T   { return of[d(len(of))] }
func (d dice) gib(from, to int) int64 { return int64(from+d(to-from+1)) * gib }

func shuffled[T any](d dice, list []T) []T {
	list = slices.Clone(list)
	for i := range list {
		j := d(i + 1)
		list[i], list[j] = list[j], list[i]
	}
	return list
}

// snapshot makes a small, uneven and partly broken cluster.
func (d dice) snapshot() placement.Snapshot {
	shared := []placement.Storage{
		storage("ceph", "rbd", true, int64(d(40))), storage("san", "lvm", true, int64(d(30))),
		storage("nfs", "nfs", true, int64(d(30)), placement.ContentImages, placement.ContentISO),
	}
	var s placement.Snapshot
	for i := range 2 + d(3) {
		n := placement.Node{Name: fmt.Sprint("pve", i+1), Online: !d.oneIn(12), Maintenance: d.oneIn(12), FiguresHidden: d.oneIn(12)}
		if !n.FiguresHidden {
			n.CPUs, n.MemoryBytes = 2+d(7), d.gib(6, 16)
		}
		n.Bridges = []string{"vmbr0", "vnet1"}[:1+d(2)]
		n.PCIMappings = []placement.PCIMapping{{Name: "gpu", Devices: 1 + d(2)}}[:d(2)]
		for _, st := range slices.Concat(shared, []placement.Storage{
			storage("local", "dir", false, int64(d(20)), []placement.Content{placement.ContentISO, placement.ContentImages}[:1+d(2)]...),
			storage("thin", "lvmthin", false, int64(d(30))), storage("tank", "zfspool", false, int64(d(30))),
		}) {
			if st.Active = !d.oneIn(12); !d.oneIn(3) || st.Name == "local" {
				n.Storages = append(n.Storages, st)
			}
		}
		for range d(3) {
			s.Guests = append(s.Guests, placement.Guest{
				VMID: 100 + len(s.Guests), Node: n.Name, CPUs: 1 + d(2), MemoryMiB: (1 + d(3)) << 10, Running: !d.oneIn(3),
				Template: d.oneIn(6), Container: d.oneIn(4), Group: pick(d, "", "", "", "a", "b"), PCIMappings: d.sometimes("gpu"),
			})
		}
		s.Nodes = append(s.Nodes, n)
	}
	return s
}

func (d dice) sometimes(names ...string) []string {
	if d.oneIn(8) {
		return names
	}
	return nil
}

func (d dice) policy() placement.Policy {
	return placement.Policy{
		Strategy: pick(d, placement.Spread, placement.Pack), CPUOvercommit: pick(d, 0.0, 1, 2),
		MemoryOvercommit: pick(d, 0, 1.5), ThinOvercommit: pick(d, 0.0, 2), CountStopped: d.oneIn(2), Strict: d.oneIn(4),
		Zones: map[string]string{"pve1": "east", "pve2": pick(d, "east", "west"), "pve3": "west"},
	}
}

func (d dice) templates(s placement.Snapshot) (copies []placement.Source) {
	for i := range d(3) {
		n := pick(d, s.Nodes...)
		st := pick(d, n.Storages...)
		t := template(9000+i, n.Name, st.Name)
		if slices.Contains(files, st.Type) {
			t.Volumes[0].Format = pick(d, "", "qcow2")
		}
		if d.oneIn(3) {
			t.Volumes = append(t.Volumes, placement.Volume{Name: "ide2", Storage: pick(d, n.Storages...).Name, SizeBytes: 4 << 20, Copied: true})
		}
		t.ISOStorages = d.sometimes(pick(d, n.Storages...).Name)
		copies = append(copies, t)
	}
	return copies
}

// requests gives each group one rule: with mixed rules, what is allowed depends on who came first.
func (d dice) requests(s placement.Snapshot, count int) []placement.Request {
	templates := d.templates(s)
	groups := []placement.Rules{{}, {}, {Group: "a"}, {Group: "b"}}
	for i := 2; i < len(groups); i++ {
		groups[i].ByZone = d.oneIn(3)
		groups[i].Affinity = pick(d, "", placement.SoftAffinity, placement.HardAffinity, placement.HardAntiAffinity)
	}
	want := func() string { return pick(d, "", "", "", "", pick(d, "ceph", "san", "nfs", "local", "thin", "tank")) }
	requests := make([]placement.Request, count)
	for i := range requests {
		r := placement.Request{
			Key: fmt.Sprint("vm-", i), CPUs: 1 + d(3), MemoryMiB: (1 + d(6)) << 10, Templates: templates,
			Clone: pick(d, "", "", "", placement.CloneFull, placement.CloneLinked), Rules: pick(d, groups...),
			Disks:   []placement.Disk{{Name: "scsi0", SizeBytes: d.gib(1, 10), Storage: want()}},
			Bridges: d.sometimes("vnet1"), PCIMappings: d.sometimes("gpu"),
			Seed: pick(d, placement.Seed{}, placement.Seed{Content: placement.ContentISO, SizeBytes: 1 << 20}),
		}
		for n := range pick(d, 0, 0, 1, 2) {
			r.Disks = append(r.Disks, placement.Disk{Name: fmt.Sprint("scsi", n+1), SizeBytes: d.gib(1, 10), Storage: want()})
		}
		r.Nodes, r.ExcludeNodes, r.NoMigration = d.sometimes("pve1", "pve2"), d.sometimes("pve2"), d.oneIn(8)
		requests[i] = r
	}
	return requests
}

func TestNoDecisionBreaksAHardLimit(t *testing.T) {
	placed, migrated := 0, 0
	rapid.Check(t, func(t *rapid.T) {
		d := roll(t)
		s, p := d.snapshot(), d.policy()
		l, err := placement.NewLedger(p)
		require.NoError(t, err)
		require.NoError(t, l.Update(s))
		o := newOracle(s, p)
		for requests := d.requests(s, 8); len(requests) > 0; {
			batch := requests[:min(1+d(3), len(requests))]
			requests = requests[len(batch):]
			decisions, err := l.ReserveAll(batch)
			if err != nil {
				require.ErrorIs(t, err, placement.ErrNoFit)
			}
			for i, decision := range decisions {
				o, err = o.apply(batch[i], decision)
				require.NoError(t, err, "%v", decision)
				if placed++; decision.Migration != nil {
					migrated++
				}
			}
			if d.oneIn(2) {
				require.NoError(t, l.Update(s))
			}
		}
	})
	assert.Greater(t, placed, 300, "the cases are too hard to prove anything")
	assert.Greater(t, migrated, 20)
}

func TestANodeIsRefusedOnlyWhenBruteForceFindsNoWay(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := roll(t)
		s, p := d.snapshot(), d.policy()
		r := d.requests(s, 1)[0]
		decision, err := placement.Place(s, p, r)
		refused := decision.Rejected
		if refusal, ok := errors.AsType[*placement.RefusalError](err); ok {
			refused = refusal.Reasons
		}
		require.Len(t, s.Nodes, len(refused)+len(decision.Candidates))
		for _, n := range s.Nodes {
			isRefused := slices.ContainsFunc(refused, func(why placement.Reason) bool { return why.Node == n.Name })
			require.Equal(t, len(newOracle(s, p).outcomes(r, n)) == 0, isRefused, "%s in %v", n.Name, refused)
		}
	})
}

func TestInputOrderChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := roll(t)
		s, p := d.snapshot(), d.policy()
		requests := d.requests(s, 1+d(4))
		want, wantErr := placement.PlaceAll(s, p, requests)

		s.Nodes, s.Guests, requests = shuffled(d, s.Nodes), shuffled(d, s.Guests), shuffled(d, requests)
		for i := range s.Nodes {
			s.Nodes[i].Storages = shuffled(d, s.Nodes[i].Storages)
		}
		for i := range requests {
			r := &requests[i]
			r.Templates, r.Disks, r.Nodes = shuffled(d, r.Templates), shuffled(d, r.Disks), shuffled(d, r.Nodes)
			for j := range r.Templates {
				r.Templates[j].Volumes = shuffled(d, r.Templates[j].Volumes)
			}
		}
		got, err := placement.PlaceAll(s, p, requests)
		require.Equal(t, wantErr, err)
		require.ElementsMatch(t, want, got)
	})
}

func TestReleasingEverythingRestoresTheLedger(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := roll(t)
		s, p := d.snapshot(), d.policy()
		for i := range s.Guests {
			s.Guests[i].Key, s.Guests[i].Building = pick(d, "", "vm-0", "vm-1"), d.oneIn(2)
		}
		l, err := placement.NewLedger(p)
		require.NoError(t, err)
		require.NoError(t, l.Update(s))
		for range 6 {
			if _, err := l.ReserveAll(d.requests(s, 1+d(3))); err != nil {
				require.ErrorIs(t, err, placement.ErrNoFit)
			}
			l.Bind(fmt.Sprint("vm-", d(3)), 100+d(4))
			if d.oneIn(2) {
				require.NoError(t, l.Update(s))
			}
		}
		for i := range 3 {
			l.Release(fmt.Sprint("vm-", i))
		}
		probe := d.requests(s, 2)
		want, wantErr := placement.PlaceAll(s, p, probe)
		got, err := l.ReserveAll(probe)
		require.Equal(t, wantErr, err)
		require.Equal(t, want, got)
	})
}

// The full run gives the figures in docs/testing.md.
func TestFewBatchesThatCouldFitAreRefused(t *testing.T) {
	t.Run("against brute force", func(t *testing.T) {
		d := dice(rand.New(rand.NewPCG(1, 1)).IntN)
		could, refused, undecided := 0, 0, 0
		for range trials(200, 4000) {
			s, p := d.snapshot(), d.policy()
			requests := d.requests(s, 2+d(3))
			if _, err := placement.PlaceAll(s, p, requests); err == nil {
				could++
			} else if steps := 1000; newOracle(s, p).fits(requests, &steps) {
				could, refused = could+1, refused+1
				if steps < 0 {
					undecided++
				}
			}
		}
		t.Logf("%d of %d refused, among them %d that brute force gave up on", refused, could, undecided)
		assert.LessOrEqual(t, refused*100, could)
	})
	for _, tt := range []struct{ nodes, percent, allowed int }{{4, 90, 1}, {4, 100, 5}, {16, 90, 1}, {16, 100, 40}} {
		t.Run(fmt.Sprintf("%d nodes filled to %d percent", tt.nodes, tt.percent), func(t *testing.T) {
			d := dice(rand.New(rand.NewPCG(1, 2)).IntN)
			count, refused := trials(20, 500), 0
			for range count {
				if _, err := placement.PlaceAll(cluster(tt.nodes), placement.Policy{}, d.cutFrom(tt.nodes, 64*tt.percent/100)); err != nil {
					refused++
				}
			}
			t.Logf("%d of %d refused", refused, count)
			assert.LessOrEqual(t, refused*100, count*tt.allowed)
		})
	}
}

// cutFrom cuts each node's memory into VMs of 1 to 32 GiB, so the batch is known to fit.
func (d dice) cutFrom(nodes, memoryGiB int) (requests []placement.Request) {
	for range nodes {
		for left := memoryGiB; left > 0; {
			size := min(1+d(32), left)
			left -= size
			requests = append(requests, placement.Request{Key: fmt.Sprint("vm-", len(requests)), CPUs: 2, MemoryMiB: size << 10})
		}
	}
	return requests
}
