// Command placement prints a decision and a refusal. It needs no cluster: the snapshot is plain data.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/pvekit/pvekit/placement"
)

const gib = 1 << 30

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	ledger, err := placement.NewLedger(placement.Policy{})
	if err != nil {
		return err
	}
	if err := ledger.Update(snapshot()); err != nil {
		return err
	}
	fmt.Fprintln(out, "Placing two VMs on a sample cluster.")
	for _, r := range []placement.Request{request("web-1", 8192, 20*gib), request("db-1", 16384, 400*gib)} {
		decision, err := ledger.Reserve(r)
		if refusal, ok := errors.AsType[*placement.RefusalError](err); ok {
			fmt.Fprintf(out, "\nNo node can take %s\n%s", r.Key, refusal.Explain())
			continue
		}
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "\n%s\n%s", decision, decision.Explain())
	}
	return nil
}

func request(name string, memoryMiB int, diskBytes int64) placement.Request {
	return placement.Request{
		Key: name, CPUs: 4, MemoryMiB: memoryMiB,
		Templates: []placement.Source{{VMID: 9000, Node: "pve1", Volumes: []placement.Volume{
			{Name: "scsi0", Storage: "local-lvm", SizeBytes: 2 * gib},
		}}},
		Disks:   []placement.Disk{{Name: "scsi0", SizeBytes: diskBytes}},
		Seed:    placement.Seed{Content: placement.ContentISO},
		Bridges: []string{"vmbr0"},
	}
}

func snapshot() placement.Snapshot {
	node := func(name string, online bool) placement.Node {
		return placement.Node{
			Name: name, Online: online, CPUs: 16, MemoryBytes: 32 * gib, Bridges: []string{"vmbr0"},
			Storages: []placement.Storage{
				{Name: "local", Type: "dir", Active: true, TotalBytes: 90 * gib, Content: []placement.Content{"iso"}},
				{Name: "local-lvm", Type: "lvmthin", Active: true, TotalBytes: 350 * gib, Content: []placement.Content{"images"}},
			},
		}
	}
	return placement.Snapshot{
		Nodes: []placement.Node{node("pve1", true), node("pve2", true), node("pve3", true), node("pve4", false)},
		Guests: []placement.Guest{
			{VMID: 100, Node: "pve1", CPUs: 8, MemoryMiB: 16384, Running: true},
			{VMID: 101, Node: "pve2", CPUs: 8, MemoryMiB: 26112, Running: true, Container: true},
			{VMID: 9000, Node: "pve1", CPUs: 2, MemoryMiB: 2048, Template: true},
		},
	}
}
