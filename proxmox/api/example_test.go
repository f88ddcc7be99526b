package api_test

import (
	"context"
	"fmt"
	"log"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/api/access"
	"github.com/pvekit/pvekit/proxmox/api/qemu"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func Example() {
	ctx := context.Background()
	cluster, err := proxmoxtest.Start(proxmoxtest.Demo())
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	client, err := proxmox.NewClient(cluster.URL(), proxmox.WithToken(cluster.Token()), proxmox.WithCA(cluster.CAPEM()))
	if err != nil {
		log.Fatal(err)
	}

	token, err := access.New(client).CreateToken(ctx, "sdk@pve", "ci", access.CreateTokenOptions{PrivSep: new(false)})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(token.FullTokenID, token.Value, len(token.Value.Reveal()))

	vms := qemu.New(client)
	task, err := vms.Create(ctx, "pve1", qemu.CreateOptions{
		VMID:   100,
		OSType: qemu.OSTypeLinux26,
		SCSI:   map[int]string{0: "ceph:8"},
	})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := client.Tasks.Wait(ctx, task); err != nil {
		log.Fatal(err)
	}
	config, err := vms.GetConfig(ctx, "pve1", 100, qemu.GetConfigOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(config.OSType, config.SCSI[0])
	// Output:
	// sdk@pve!ci ********** 36
	// l26 ceph:vm-100-disk-0,size=8G
}
