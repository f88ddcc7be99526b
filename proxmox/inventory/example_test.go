package inventory_test

import (
	"context"
	"fmt"
	"log"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/inventory"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func demoClient() (client *proxmox.Client, stop func()) {
	cluster, err := proxmoxtest.Start(proxmoxtest.ContainerDemo())
	if err != nil {
		log.Fatal(err)
	}
	client, err = proxmox.NewClient(cluster.URL(), proxmox.WithToken(cluster.Token()), proxmox.WithHTTPClient(cluster.HTTPClient()))
	if err != nil {
		log.Fatal(err)
	}
	return client, cluster.Close
}

func ExampleCache_Watch() {
	client, stop := demoClient()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	err := inventory.New(client).Watch(ctx, func(e inventory.Event) {
		fmt.Println(e.Kind, e.Guest.VMID, e.Guest.Name)
		if e.Guest.Container {
			cancel() // a controller would go on
		}
	}, inventory.WatchOptions{})
	fmt.Println(err)
	// Output:
	// added 9000 debian-13
	// added 9100 debian-13-ct
	// <nil>
}

func ExampleCache_Cached() {
	client, stop := demoClient()
	defer stop()

	reader := inventory.New(client).Cached()
	vm, err := reader.VM(context.Background(), proxmox.VMRef{Node: "pve1", ID: 9000})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(vm.Config.Current.Name, vm.Status.State)
	// Output: debian-13 stopped
}
