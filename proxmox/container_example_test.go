package proxmox_test

import (
	"context"
	"fmt"
	"log"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

func ExampleContainerService_Create() {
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

	const archive = "debian-13-standard_13.1-2_amd64.tar.zst"
	await(client.Containers.DownloadAppliance(ctx, "pve1", "local", archive))
	ref := proxmox.ContainerRef{Node: "pve1", ID: 300}
	source := proxmox.ContainerSource{
		Template: "local:vztmpl/" + archive,
		Mounts:   []disks.MountWant{{Slot: disks.RootFS, Storage: "local-lvm", Size: 4 * disks.GiB}},
	}
	await(client.Containers.Create(ctx, ref, source, &proxmox.ContainerConfig{Hostname: "web"}, proxmox.CreateContainerOptions{}))

	cfg, err := client.Containers.Config(ctx, ref)
	if err != nil {
		log.Fatal(err)
	}
	root, _ := cfg.Mounts().Get(disks.RootFS)
	fmt.Println(cfg.Hostname, cfg.Privileged, root)
	// Output: web false local-lvm:vm-300-disk-0,size=4G
}
