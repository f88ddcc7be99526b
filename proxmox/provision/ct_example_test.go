package provision_test

import (
	"context"
	"fmt"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox/provision"
)

func ExampleContainers() {
	ctx := context.Background()
	client, stop := simulated()
	defer stop()

	containers := provision.New(client, "prod").Containers()
	spec := provision.ContainerSpec{
		Name:   "cache-1",
		Source: provision.Archive{Appliance: "debian-13-standard"},
		Mounts: []disks.MountWant{{Slot: "mp0", Path: "/data", Size: 20 * disks.GiB}},
	}
	ct, err := containers.Ensure(ctx, spec)
	fmt.Println(ct.Name, ct.State, err)

	spec.MemoryMiB = 1024
	fmt.Println(containers.Plan(ctx, spec))
	fmt.Println(containers.Destroy(ctx, spec))
	// Output:
	// cache-1 running <nil>
	// memory: "512" -> "1024" (in place) <nil>
	// <nil>
}
