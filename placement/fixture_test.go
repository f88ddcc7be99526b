package placement_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/placement"
)

const gib = 1 << 30

func storage(name, kind string, shared bool, freeGiB int64, content ...placement.Content) placement.Storage {
	if len(content) == 0 {
		content = []placement.Content{placement.ContentImages}
	}
	return placement.Storage{
		Name: name, Type: kind, Shared: shared, Active: true, Content: content,
		TotalBytes: (freeGiB + 10) * gib, UsedBytes: 10 * gib,
	}
}

// The places of the storages in a node made by cluster.
const (
	local = iota
	localLVM
	ceph
	cephFS
)

// cluster has equal nodes pve1, pve2 and so on, each with 16 CPUs and 64 GiB for guests under the default policy.
func cluster(nodes int) placement.Snapshot {
	var s placement.Snapshot
	for i := range nodes {
		s.Nodes = append(s.Nodes, placement.Node{
			Name: fmt.Sprint("pve", i+1), Online: true, CPUs: 16, MemoryBytes: 65 * gib, Bridges: []string{"vmbr0"},
			Storages: []placement.Storage{
				storage("local", "dir", false, 100, placement.ContentISO, placement.ContentSnippets),
				storage("local-lvm", "lvmthin", false, 500),
				storage("ceph", "rbd", true, 2000),
				storage("cephfs", "cephfs", true, 50, placement.ContentISO),
			},
		})
	}
	return s
}

func template(vmid int, node, storage string) placement.Source {
	return placement.Source{VMID: vmid, Node: node, Volumes: []placement.Volume{
		{Name: "scsi0", Storage: storage, SizeBytes: 2 * gib},
	}}
}

// vm asks for a clone of a template on shared storage, grown to 20 GiB.
func vm(key string, memoryGiB int) placement.Request {
	return placement.Request{
		Key: key, CPUs: 2, MemoryMiB: memoryGiB << 10,
		Templates: []placement.Source{template(9000, "pve1", "ceph")},
		Disks:     []placement.Disk{{Name: "scsi0", SizeBytes: 20 * gib}},
	}
}

func vms(count, memoryGiB int) []placement.Request {
	requests := make([]placement.Request, count)
	for i := range requests {
		requests[i] = vm(fmt.Sprint("vm-", i), memoryGiB)
	}
	return requests
}

func on(r placement.Request, nodes ...string) placement.Request {
	r.Nodes = nodes
	return r
}

func running(vmid int, node string, memoryGiB int) placement.Guest {
	return placement.Guest{VMID: vmid, Node: node, CPUs: 2, MemoryMiB: memoryGiB << 10, Running: true}
}

func newLedger(t testing.TB, s placement.Snapshot, p placement.Policy) *placement.Ledger {
	t.Helper()
	l, err := placement.NewLedger(p)
	require.NoError(t, err)
	require.NoError(t, l.Update(s))
	return l
}

func place(t *testing.T, s placement.Snapshot, p placement.Policy, r placement.Request) placement.Decision {
	t.Helper()
	d, err := placement.Place(s, p, r)
	require.NoError(t, err)
	return d
}

func reserve(t *testing.T, l *placement.Ledger, r placement.Request) placement.Decision {
	t.Helper()
	d, err := l.Reserve(r)
	require.NoError(t, err)
	return d
}

// reason returns what a refusal says of one node.
func reason(t *testing.T, err error, node string) placement.Reason {
	t.Helper()
	var refusal *placement.RefusalError
	require.ErrorAs(t, err, &refusal)
	for _, r := range refusal.Reasons {
		if r.Node == node {
			return r
		}
	}
	require.FailNow(t, "no reason for "+node, "%v", err)
	return placement.Reason{}
}

func perNode(decisions []placement.Decision) map[string]int {
	count := map[string]int{}
	for _, d := range decisions {
		count[d.Node]++
	}
	return count
}
