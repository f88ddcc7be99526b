package proxmox_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

// Clone a template, grow its boot disk in place, and start the VM.
func Example() {
	ctx := context.Background()
	client, stop := simulated()
	defer stop()
	await := func(task proxmox.UPID, err error) {
		if err == nil {
			_, err = client.Tasks.Wait(ctx, task)
		}
		if err != nil {
			log.Fatal(err)
		}
	}

	template, err := client.VMs.FindOne(ctx, proxmox.VMSelector{Name: "debian-13"})
	if err != nil {
		log.Fatal(err)
	}
	vm := proxmox.VMRef{Node: "pve2", ID: 100}
	await(client.VMs.Clone(ctx, template.Ref, vm.ID, proxmox.CloneOptions{Name: "web-1", Node: vm.Node}))

	want := []disks.Want{{Slot: disks.Boot, Size: 20 * disks.GiB}}
	for range 2 {
		steps, err := client.VMs.ApplyDisks(ctx, vm, want, proxmox.ApplyDisksOptions{})
		fmt.Println("disk steps:", len(steps), err)
	}

	await(client.VMs.Start(ctx, vm))
	status, err := client.VMs.WaitState(ctx, vm, proxmox.VMRunning)
	fmt.Println(status.Ref, "is", status.State, err)
	// Output:
	// disk steps: 1 <nil>
	// disk steps: 0 <nil>
	// VM 100 on pve2 is running <nil>
}

// A VM that is not on the node that was asked may only have moved.
func ExampleVMService_Locate() {
	ctx := context.Background()
	client, stop := simulated()
	defer stop()

	for _, remembered := range []proxmox.VMRef{{Node: "pve2", ID: 9000}, {Node: "pve2", ID: 555}} {
		if _, err := client.VMs.Config(ctx, remembered); !errors.Is(err, proxmox.ErrVMNotFound) {
			continue
		}
		switch ref, err := client.VMs.Locate(ctx, remembered.ID); {
		case errors.Is(err, proxmox.ErrVMGone):
			fmt.Println(remembered, "is gone")
		case err != nil:
			log.Fatal(err)
		default:
			fmt.Println(remembered, "is now on", ref.Node)
		}
	}
	// Output:
	// VM 9000 on pve2 is now on pve1
	// VM 555 on pve2 is gone
}

func ExampleStorageService_CreateConfig() {
	ctx := context.Background()
	client, stop := simulated()
	defer stop()

	seeds := proxmox.StorageConfig{Name: "seeds", Type: "dir", Path: "/srv/seeds", Content: []proxmox.Content{proxmox.ContentISO}}
	fmt.Println(client.Storage.CreateConfig(ctx, seeds))
	fmt.Println(errors.Is(client.Storage.CreateConfig(ctx, seeds), proxmox.ErrExists))
	fmt.Println(client.Storage.DeleteConfig(ctx, seeds.Name))
	// Output:
	// <nil>
	// true
	// <nil>
}
