package disks_test

import (
	"fmt"

	"github.com/pvekit/pvekit/disks"
)

func ExampleDrive_With() {
	drive, _ := disks.Parse("scsi0", "ceph:vm-100-disk-0,cache=writeback,size=2G,future=x")
	drive, _ = drive.With(disks.Options{Discard: new(true), Backup: new(false)})
	fmt.Println(drive)
	// Output: ceph:vm-100-disk-0,cache=writeback,size=2G,future=x,discard=on,backup=0
}

func ExampleParseSize() {
	fmt.Println(disks.ParseSize("1.5T"))
	_, err := disks.ParseSize("20GB")
	fmt.Println(err)
	// Output:
	// 1536G <nil>
	// size "20GB" is ambiguous, as Proxmox counts in powers of 1024: write 20G or 20GiB
}

func ExampleNewPlan() {
	have := disks.FromConfig(map[string]string{
		"boot":  "order=scsi0",
		"scsi0": "ceph:base-9000-disk-0/vm-100-disk-0,size=2G,ssd=1",
	})

	_, err := disks.NewPlan(100, have, []disks.Want{{Slot: "virtio0", Size: 20 * disks.GiB}})
	fmt.Println(err)

	plan, _ := disks.NewPlan(100, have, []disks.Want{
		{Slot: "virtio0", From: disks.Boot, Size: 20 * disks.GiB},
		{Slot: "virtio1", Size: 50 * disks.GiB, Options: disks.Options{Backup: new(false)}},
	})
	fmt.Println(plan)
	// Output:
	// virtio0 is empty and the VM boots from scsi0, which no want mentions: set From: disks.Boot to move that disk to virtio0, or Add: true to add a second disk
	// virtio0: move here from scsi0 (no ssd) [needs the VM stopped]
	// virtio1: create 50G on ceph (backup=0)
	// virtio0: grow to 20G
}
