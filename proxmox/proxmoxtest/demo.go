package proxmoxtest

import "time"

// Demo returns a cluster of four nodes, pve1 to pve4, whose tasks take a short but visible time.
//
// Its storages are "local" (a directory on each node, for files), "local-lvm" (lvm-thin on each node), "ceph" (shared,
// for disks) and "cephfs" (shared, for ISOs, snippets and images to import). VM 9000 on pve1 is the template
// "debian-13", with that tag, a 2G disk on "ceph", the guest agent, a serial port and a cloud-init drive.
func Demo() Config {
	return Config{
		Version: Version91,
		Nodes:   []Node{{Name: "pve1"}, {Name: "pve2"}, {Name: "pve3"}, {Name: "pve4"}},
		Storages: []Storage{
			{Name: "local", Type: StorageDir, Content: []string{"iso", "vztmpl", "backup", "snippets", "import"}},
			{Name: "local-lvm", Type: StorageLVMThin, Content: []string{"images", "rootdir"}},
			{Name: "ceph", Type: StorageRBD, Content: []string{"images"}, SizeBytes: 64 * tib},
			{Name: "cephfs", Type: StorageCephFS, Content: []string{"iso", "snippets", "import"}},
		},
		VMs: []VM{{VMID: 9000, Node: "pve1", Config: map[string]string{
			"name":     "debian-13",
			"tags":     "debian-13",
			"template": "1",
			"ostype":   "l26",
			"cores":    "1",
			"memory":   "1024",
			"agent":    "1",
			"serial0":  "socket",
			"vga":      "serial0",
			"scsihw":   "virtio-scsi-single",
			"scsi0":    "ceph:2",
			"ide2":     "ceph:cloudinit",
			"boot":     "order=scsi0",
			"net0":     "virtio,bridge=vmbr0",
		}}},
		Timing: Timing{
			Task:    150 * time.Millisecond,
			Tasks:   map[string]time.Duration{"qmclone": 800 * time.Millisecond, "qmstart": 400 * time.Millisecond},
			Boot:    time.Second,
			Ping:    3 * time.Second,
			Jitter:  0.3,
			Relay:   1500 * time.Millisecond,
			Refusal: 3 * time.Second,
		},
	}
}

// ContainerDemo returns [Demo] with what containers need on every node.
//
// It adds the shared storages "ceph-ct" (for the volumes of containers) and "templates", which holds
// "templates:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst". Container 9100 on pve1 is the unprivileged template
// "debian-13-ct", with that tag, a 2G root volume on "ceph-ct", nesting and a NIC that uses DHCP.
func ContainerDemo() Config {
	cfg := Demo()
	cfg.Storages = append(cfg.Storages,
		Storage{Name: "ceph-ct", Type: StorageRBD, Content: []string{"rootdir"}, SizeBytes: 64 * tib},
		Storage{Name: "templates", Type: StorageCephFS, Content: []string{"vztmpl"}})
	cfg.Volumes = append(cfg.Volumes, Volume{ID: "templates:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst", SizeBytes: 124 * mib})
	cfg.VMs = append(cfg.VMs, VM{VMID: 9100, Node: "pve1", Container: true, Config: map[string]string{
		"hostname":     "debian-13-ct",
		"tags":         "debian-13-ct",
		"template":     "1",
		"unprivileged": "1",
		"features":     "nesting=1",
		"cores":        "1",
		"rootfs":       "ceph-ct:2",
		"net0":         "name=eth0,bridge=vmbr0,ip=dhcp",
	}})
	return cfg
}
