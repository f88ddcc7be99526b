package placement_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/pvekit/pvekit/placement"
)

func ExamplePlace() {
	lvm := []placement.Storage{{
		Name: "local-lvm", Type: "lvmthin", Active: true, TotalBytes: 500 << 30,
		Content: []placement.Content{placement.ContentImages},
	}}
	snapshot := placement.Snapshot{Nodes: []placement.Node{
		{Name: "pve1", Online: true, CPUs: 8, MemoryBytes: 8 << 30, Storages: lvm},
		{Name: "pve2", Online: true, CPUs: 8, MemoryBytes: 32 << 30, Storages: lvm},
	}}
	decision, err := placement.Place(snapshot, placement.Policy{}, placement.Request{
		Key: "web-1", CPUs: 4, MemoryMiB: 8192,
		Templates: []placement.Source{{VMID: 9000, Node: "pve1", Volumes: []placement.Volume{
			{Name: "scsi0", Storage: "local-lvm", SizeBytes: 2 << 30},
		}}},
		Disks: []placement.Disk{{Name: "scsi0", SizeBytes: 20 << 30}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(decision)
	fmt.Println(decision.Rejected[0])
	// Output:
	// web-1 on pve2: full clone of 9000 from pve1, migration from pve1, scsi0 on local-lvm
	// pve1: needs 8 GiB of memory, 7 GiB left
}

func ExampleLedger() {
	ledger, err := placement.NewLedger(placement.Policy{})
	if err != nil {
		log.Fatal(err)
	}
	err = ledger.Refresh(func() (placement.Snapshot, error) {
		return placement.Snapshot{Nodes: []placement.Node{
			{Name: "pve1", Online: true, CPUs: 8, MemoryBytes: 32 << 30},
			{Name: "pve2", Online: true, CPUs: 8, MemoryBytes: 32 << 30},
		}}, nil
	})
	if err != nil {
		log.Fatal(err)
	}
	reserve := func(key string) {
		decision, err := ledger.Reserve(placement.Request{
			Key: key, CPUs: 2, MemoryMiB: 4096,
			Rules: placement.Rules{Group: "etcd", Affinity: placement.HardAntiAffinity},
		})
		if refusal, ok := errors.AsType[*placement.RefusalError](err); ok {
			fmt.Print(refusal.Explain())
			return
		}
		fmt.Println(decision)
	}
	reserve("etcd-1")
	reserve("etcd-2")
	reserve("etcd-3")
	ledger.Release("etcd-1") // Its clone failed.
	reserve("etcd-3")
	// Output:
	// etcd-1 on pve1
	// etcd-2 on pve2
	// NODE  CAUSE     WHY
	// pve1  affinity  group etcd must stay apart, and has 1 here already
	// pve2  affinity  group etcd must stay apart, and has 1 here already
	// etcd-3 on pve1
}
