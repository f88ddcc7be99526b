package placement_test

import (
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/placement"
)

// question is a request for 2 CPUs, 8 GiB and a 20 GiB disk, put to a cluster of one node.
type question struct {
	*placement.Node
	guests []placement.Guest
	policy placement.Policy
	vm     placement.Request
}

func TestEachLimitGivesItsReason(t *testing.T) {
	type q = question
	stopped := placement.Guest{VMID: 100, Node: "pve1", CPUs: 2, MemoryMiB: 60 << 10}
	guest := func(q *q, change func(*placement.Guest)) { g := stopped; change(&g); q.guests = append(q.guests, g) }
	const full = "memory: needs 8 GiB of memory, 4 GiB left"
	tests := map[string]struct {
		edit func(*q)
		want string // Empty when the VM fits.
	}{
		"offline":     {func(q *q) { q.Online = false }, "offline: is offline"},
		"maintenance": {func(q *q) { q.Maintenance = true }, "maintenance: is in maintenance"},
		"excluded":    {func(q *q) { q.vm.ExcludeNodes = []string{" PVE1"} }, "not-allowed: is excluded"},
		"not allowed": {func(q *q) { q.vm.Nodes = []string{"pve9"} }, "not-allowed: is not among the allowed nodes"},
		"allowed":     {func(q *q) { q.vm.Nodes = []string{"Pve1\r\n"} }, ""},

		"memory":            {func(q *q) { q.MemoryBytes = 6.5 * gib }, "memory: needs 8 GiB of memory, 5.5 GiB left"},
		"one byte short":    {func(q *q) { q.MemoryBytes = 9*gib - 1 }, "memory: needs 8 GiB of memory, 7.99 GiB left"},
		"exactly full":      {func(q *q) { q.MemoryBytes = 9 * gib }, ""},
		"no reserve":        {func(q *q) { q.MemoryBytes, q.policy.ReserveMemoryMiB = 8*gib, new(0) }, ""},
		"large reserve":     {func(q *q) { q.policy.ReserveMemoryMiB = new(61 << 10) }, full},
		"memory overcommit": {func(q *q) { q.MemoryBytes, q.policy.MemoryOvercommit = 5*gib, 2 }, ""},
		"stopped guest":     {func(q *q) { guest(q, func(*placement.Guest) {}) }, ""},
		"counted stopped":   {func(q *q) { guest(q, func(*placement.Guest) { q.policy.CountStopped = true }) }, full},
		"our stopped VM":    {func(q *q) { guest(q, func(g *placement.Guest) { g.Key = "b" }) }, full},
		"VM being built":    {func(q *q) { guest(q, func(g *placement.Guest) { g.Building = true }) }, full},
		"the VM itself":     {func(q *q) { guest(q, func(g *placement.Guest) { g.Key = "a" }) }, ""},
		"container":         {func(q *q) { guest(q, func(g *placement.Guest) { g.Container, g.Running = true, true }) }, full},
		"template":          {func(q *q) { guest(q, func(g *placement.Guest) { g.Template, q.policy.CountStopped = true, true }) }, ""},

		"CPUs overcommitted already": {func(q *q) { guest(q, func(g *placement.Guest) { g.CPUs, g.MemoryMiB, g.Running = 200, 1, true }) }, ""},
		"more vCPUs than the host":   {func(q *q) { q.CPUs = 1 }, "cpu: needs 2 vCPUs, and one VM can have at most the node's 1"},
		"CPU limit":                  {func(q *q) { q.policy.CPUOvercommit, q.policy.ReserveCPUs = 1.5, 15 }, "cpu: needs 2 vCPUs, 1 of 1 left"},

		"bridge":         {func(q *q) { q.vm.Bridges = []string{"vmbr0 ", "vnet7"} }, `bridge: has no bridge or vnet "vnet7"`},
		"bridges hidden": {func(q *q) { q.vm.Bridges, q.BridgesUnknown = []string{"vnet7"}, true }, ""},
		"PCI":            {func(q *q) { q.vm.PCIMappings = []string{"gpu"} }, `pci: has no device of PCI mapping "gpu"`},
		"PCI hidden":     {func(q *q) { q.vm.PCIMappings, q.PCIMappingsUnknown = []string{"gpu"}, true }, ""},
		"PCI in use": {func(q *q) {
			q.vm.PCIMappings, q.PCIMappings = []string{"gpu", "gpu"}, []placement.PCIMapping{{Name: "gpu", Devices: 2}}
			guest(q, func(g *placement.Guest) { g.PCIMappings, g.Running = []string{"gpu"}, true })
		}, "pci: needs 2 of PCI mapping gpu, 1 left"},

		"content": {func(q *q) { q.vm.Disks[0].Storage = "local" }, "storage: storage local does not take images content"},
		"misspelt storage": {func(q *q) { q.vm.Disks[0].Storage = "Ceph " },
			`storage: storage "Ceph " is not on pve1, or is hidden from the token (did you mean ceph?)`},
		"inactive": {func(q *q) { q.vm.Disks[0].Storage, q.Storages[localLVM].Active = "local-lvm", false },
			"storage: storage local-lvm is not active on pve1"},
		"import source": {func(q *q) {
			q.vm.Storages = []placement.StorageNeed{{Storage: "cephfs", Content: placement.ContentImport}}
		},
			"storage: storage cephfs does not take import content"},
		"no place for snippets": {func(q *q) { q.vm.Seed.Content, q.Storages[local].Active = placement.ContentSnippets, false },
			"storage: has no active storage for snippets content that the token can see"},
		"space":           {func(q *q) { q.vm.Disks[0].SizeBytes = 3000 * gib }, "space: needs 2.93 TiB on ceph, 1.95 TiB left"},
		"thin overcommit": {func(q *q) { q.vm.Disks[0].SizeBytes, q.policy.ThinOvercommit = 3000*gib, 2 }, ""},
		"thick storage": {func(q *q) {
			q.vm.Disks[0].SizeBytes, q.policy.ThinOvercommit, q.Storages[ceph].Type = 3000*gib, 2, "zfs"
		},
			"space: needs 2.93 TiB on ceph, 1.95 TiB left"},

		"figures hidden, strict": {func(q *q) { q.MemoryBytes, q.FiguresHidden, q.policy.Strict = 0, true, true },
			"unknown: cannot check memory: the token lacks Sys.Audit on /nodes/pve1"},
		"one storage's size hidden, strict": {func(q *q) { q.Storages[ceph].TotalBytes, q.policy.Strict = 0, true }, ""},
		"filter": {func(q *q) {
			q.policy.Filters = []placement.Filter{placement.FilterFunc(func(r placement.Request, n placement.NodeState) error {
				return errors.New(r.Key + " has no licence for " + n.Name)
			})}
		}, "filter: a has no licence for pve1"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			s := cluster(1)
			q := question{Node: &s.Nodes[0], vm: vm("a", 8)}
			tt.edit(&q)
			s.Guests = q.guests
			_, err := placement.Place(s, q.policy, q.vm)
			if tt.want == "" {
				require.NoError(t, err)
				return
			}
			why := reason(t, err, "pve1")
			assert.Equal(t, tt.want, string(why.Cause)+": "+why.Message)
		})
	}
}

func TestATokenThatSeesNoFiguresStillSpreadsAndIsTold(t *testing.T) {
	s := cluster(4)
	for i := range s.Nodes {
		n := &s.Nodes[i]
		n.CPUs, n.MemoryBytes, n.FiguresHidden, n.Storages[ceph].TotalBytes = 0, 0, true, 0
	}
	for _, strategy := range []placement.Strategy{placement.Spread, placement.Pack} {
		decisions, err := placement.PlaceAll(s, placement.Policy{Strategy: strategy}, vms(8, 4))
		require.NoError(t, err)
		assert.Equal(t, map[string]int{"pve1": 2, "pve2": 2, "pve3": 2, "pve4": 2}, perNode(decisions))
		assert.Equal(t, []string{
			"memory: the token lacks Sys.Audit on /nodes/pve1", "CPUs: the token lacks Sys.Audit on /nodes/pve1",
			"space on ceph: its size is not known",
		}, decisions[0].Unchecked)
	}
}

// The server accepts a clone to a dead node, whose rows keep their last state for minutes.
func TestADeadNodeTakesNothingAndItsVMsAreNotGone(t *testing.T) {
	s := cluster(2)
	s.Nodes[1].Online, s.Nodes[1].Storages[ceph].UsedBytes = false, s.Nodes[1].Storages[ceph].TotalBytes
	s.Guests = []placement.Guest{running(100, "pve1", 50), {VMID: 101, Node: "pve2", Group: "db"}}
	r := vm("a", 4)
	d := place(t, s, placement.Policy{}, r)
	assert.Equal(t, "pve1", d.Node)
	assert.Equal(t, []placement.Reason{{Node: "pve2", Cause: placement.CauseOffline, Message: "is offline"}}, d.Rejected)

	r.Group, r.Affinity = "db", placement.HardAffinity
	_, err := placement.Place(s, placement.Policy{}, r)
	assert.Equal(t, "pve1: group db must stay together, and has none of its 1 here", reason(t, err, "pve1").String())
}

func TestSharedStorageIsCountedOnce(t *testing.T) {
	requests := vms(3, 4)
	for i := range requests {
		requests[i].Disks[0] = placement.Disk{Name: "scsi0", SizeBytes: 800 * gib, Storage: "ceph"}
	}
	_, err := placement.PlaceAll(cluster(4), placement.Policy{}, requests)
	assert.Equal(t, "pve4: needs 800 GiB on ceph, 400 GiB left", reason(t, err, "pve4").String())
	assert.ErrorContains(t, err, "no node can take vm-2 beside 2 more of its batch: pve1: ")
}

func TestNewDisksGoBesideTheOthersAndTheSeedOnSharedStorage(t *testing.T) {
	r := vm("a", 4)
	r.Templates, r.Seed.Content = []placement.Source{template(9000, "pve1", "local-lvm")}, placement.ContentISO
	r.Disks = append(r.Disks, placement.Disk{Name: "scsi1", SizeBytes: gib}, placement.Disk{Name: "scsi2", SizeBytes: 900 * gib})
	assert.Equal(t, "a on pve1: linked clone of 9000 from pve1, scsi0 on local-lvm, scsi1 on local-lvm, scsi2 on ceph, seed on cephfs",
		place(t, cluster(1), placement.Policy{}, r).String())
}

func TestMisspeltNodeNamesArePointedOut(t *testing.T) {
	_, err := placement.Place(cluster(1), placement.Policy{}, on(vm("a", 4), "pve01"))
	assert.Equal(t, "is allowed, but is not a node of this cluster", reason(t, err, "pve01").Message)

	r := vm("a", 4)
	r.ExcludeNodes = []string{"pve01"}
	assert.Contains(t, place(t, cluster(1), placement.Policy{}, r).Explain(), "the excluded node pve01 is not a node")
}

func TestMalformedInputIsNamed(t *testing.T) {
	type q = question
	for want, edit := range map[string]func(*q){
		"Key is empty":                 func(q *q) { q.vm.Key = "" },
		"MemoryMiB is 0":               func(q *q) { q.vm.MemoryMiB = 0 },
		"CPUs is -1":                   func(q *q) { q.vm.CPUs = -1 },
		`Clone is "Full", want one of`: func(q *q) { q.vm.Clone = "Full" },
		"Stay needs Existing":          func(q *q) { q.vm.Stay = true },
		`disk "scsi0" is listed twice`: func(q *q) { q.vm.Disks = append(q.vm.Disks, q.vm.Disks...) },
		"want 0 to 1 PiB":              func(q *q) { q.vm.Disks[0].SizeBytes = math.MaxInt64 },
		"more than the limit of 256":   func(q *q) { q.vm.Disks = make([]placement.Disk, 257) },
		"has no Storage":               func(q *q) { q.vm.Templates[0].Volumes[0].Storage = "" },
		"Seed has no Content":          func(q *q) { q.vm.Seed.Storage = "local" },
		"need a Group":                 func(q *q) { q.vm.Affinity = placement.HardAntiAffinity },
		"rules out every one":          func(q *q) { q.vm.Nodes, q.vm.ExcludeNodes = []string{"pve1"}, []string{"PVE1"} },
		"Nodes has an empty name":      func(q *q) { q.vm.Nodes = []string{" "} },
		"MemoryOvercommit is NaN":      func(q *q) { q.policy.MemoryOvercommit = math.NaN() },
		"Filters holds nil":            func(q *q) { q.policy.Filters = []placement.Filter{nil} },
		"in two zones":                 func(q *q) { q.policy.Zones = map[string]string{"pve1": "a", "PVE1": "b"} },
		"guest 100 is listed twice":    func(q *q) { q.guests = []placement.Guest{{VMID: 100}, {VMID: 100}} },
		`storage name "ceph" of pve1`:  func(q *q) { q.Storages[local].Name = "ceph" },
	} {
		s := cluster(1)
		q := question{Node: &s.Nodes[0], vm: vm("a", 8)}
		edit(&q)
		s.Guests = q.guests
		_, err := placement.Place(s, q.policy, q.vm)
		require.ErrorIs(t, err, placement.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
	_, err := placement.PlaceAll(cluster(1), placement.Policy{}, []placement.Request{vm("a", 1), vm("a", 1)})
	require.ErrorContains(t, err, `key "a" is listed twice`)
	_, err = placement.Place(placement.Snapshot{}, placement.Policy{}, vm("a", 1))
	require.ErrorContains(t, err, "the snapshot has no nodes")
	require.ErrorIs(t, placement.Rules{ByZone: true}.Validate(), placement.ErrInvalid)
}
