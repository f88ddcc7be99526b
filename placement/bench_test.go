package placement_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/placement"
)

func bigCluster(nodes, guests int) placement.Snapshot {
	s := cluster(nodes)
	for i := range s.Nodes {
		s.Nodes[i].MemoryBytes, s.Nodes[i].Storages[ceph].TotalBytes = 4096*gib, 1<<50
	}
	for i := range guests {
		g := running(100+i, s.Nodes[i%nodes].Name, 1)
		g.Group = fmt.Sprint("group-", i%100)
		s.Guests = append(s.Guests, g)
	}
	return s
}

func groupedVMs(count int) []placement.Request {
	requests := vms(count, 4)
	for i := range requests {
		requests[i].Group, requests[i].Bridges = fmt.Sprint("group-", i%100), []string{"vmbr0"}
		requests[i].Seed.Content = placement.ContentISO
	}
	return requests
}

// The snapshot is taken in outside the timer, where it cannot flatter the ratio between two sizes of batch.
func BenchmarkBatchOnto64NodesWith10000Guests(b *testing.B) {
	for _, count := range []int{100, 1000, 10000} {
		b.Run(fmt.Sprint("vms=", count), func(b *testing.B) {
			l, requests := newLedger(b, bigCluster(64, 10000), placement.Policy{}), groupedVMs(count)
			for b.Loop() {
				_, err := l.ReserveAll(requests)
				require.NoError(b, err)
				for _, r := range requests {
					l.Release(r.Key)
				}
			}
		})
	}
}

func BenchmarkReserve(b *testing.B) {
	for _, size := range [][2]int{{8, 10000}, {64, 100}, {64, 10000}, {64, 100000}} {
		b.Run(fmt.Sprintf("nodes=%d/guests=%d", size[0], size[1]), func(b *testing.B) {
			l, r := newLedger(b, bigCluster(size[0], size[1]), placement.Policy{}), groupedVMs(1)[0]
			for b.Loop() {
				_, err := l.Reserve(r)
				require.NoError(b, err)
				l.Release(r.Key)
			}
		})
	}
}

func BenchmarkUpdate64NodesWith10000Guests(b *testing.B) {
	s := bigCluster(64, 10000)
	l := newLedger(b, s, placement.Policy{})
	for b.Loop() {
		require.NoError(b, l.Update(s))
	}
}

// One VM too many makes the search spend all its effort.
func BenchmarkRefusedBatch(b *testing.B) {
	for _, limit := range []string{"memory", "space"} {
		b.Run(limit, func(b *testing.B) {
			l, requests := newLedger(b, cluster(4), placement.Policy{}), vms(17, 16)
			if limit == "space" {
				for i := range requests {
					requests[i].MemoryMiB, requests[i].Disks[0].SizeBytes = 1024, 240*gib
				}
			}
			for b.Loop() {
				_, err := l.ReserveAll(requests)
				require.ErrorIs(b, err, placement.ErrNoFit)
			}
		})
	}
}
