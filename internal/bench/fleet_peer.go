package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	peer "github.com/luthermonson/go-proxmox"
	"golang.org/x/sync/errgroup"

	"github.com/pvekit/pvekit/cloudinit"
)

const (
	peerTimeout = 300 // in seconds
	// The peer polls a task at its default interval, or at a shorter one, which a caller may set.
	peerInterval, fastInterval = time.Second, 100 * time.Millisecond
)

// withPeer gives the peer the shortest way that it has: its nodes and IDs, seeds that are made already, refs that
// need no request, and config writes without a task. Its CloudInit method would await two tasks more than pvekit does.
func (f fleet) withPeer(dir string, interval time.Duration) fleetMaker {
	return func(ctx context.Context, a access) (func() error, error) {
		seeds := make([]string, f.vms)
		for i := range seeds {
			seeds[i] = filepath.Join(dir, vmName(i)+".iso")
			if err := writeSeed(seeds[i], vmName(i)); err != nil {
				return nil, err
			}
		}
		client := a.peerClient()
		return func() error {
			var group errgroup.Group
			group.SetLimit(f.concurrency)
			for i, seed := range seeds {
				group.Go(func() error { return peerVM(ctx, client, i, seed, interval) })
			}
			return group.Wait()
		}, nil
	}
}

func writeSeed(path, name string) (err error) {
	var seed cloudinit.Seed
	if seed.UserData, err = userData().Render(); err != nil {
		return err
	}
	if seed.MetaData, err = (cloudinit.MetaData{InstanceID: name, Hostname: name}).Render(); err != nil {
		return err
	}
	image, err := seed.ISO()
	if err != nil {
		return err
	}
	return os.WriteFile(path, image, 0o600)
}

func peerVM(ctx context.Context, client *peer.Client, i int, seed string, interval time.Duration) error {
	await := func(task *peer.Task, err error) error {
		if err != nil {
			return err
		}
		return task.Wait(ctx, interval, peerTimeout*time.Second)
	}
	endpoint, node := client.NodeRef("pve1"), fmt.Sprint("pve", 1+i%4)
	vmid, task, err := endpoint.VirtualMachineRef(templateID).Clone(ctx,
		&peer.VirtualMachineCloneOptions{NewID: 10_000 + i, Name: vmName(i), Target: node})
	if err := await(task, err); err != nil {
		return err
	}
	vm := client.NodeRef(node).VirtualMachineRef(vmid)
	if err := await(vm.ResizeDisk(ctx, "scsi0", fmt.Sprint(diskGiB, "G"))); err != nil {
		return err
	}
	// An upload for the node that takes the connection is not relayed, and so succeeds.
	if err := await(endpoint.StorageRef(seedStorage).Upload("iso", seed)); err != nil {
		return err
	}
	if err := vm.ConfigSync(ctx,
		peer.VirtualMachineOption{Name: "cores", Value: cores},
		peer.VirtualMachineOption{Name: "memory", Value: memoryMiB},
		peer.VirtualMachineOption{Name: "ide2", Value: seedStorage + ":iso/" + filepath.Base(seed) + ",media=cdrom"},
	); err != nil {
		return err
	}
	return await(vm.Start(ctx))
}
