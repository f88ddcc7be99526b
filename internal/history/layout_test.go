package history

import (
	"fmt"
	"slices"
	"time"

	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	imageURL      = "https://images.example/debian-13.qcow2"
	firstTemplate = 9000
	firstVMID     = 100
	gib           = int64(1) << 30
	storageBytes  = 1024 * gib
)

func nodeNames() []string { return []string{"pve1", "pve2", "pve3"} }

func cloudImage() []byte { return proxmoxtest.QCOW2(2 * gib) }

// layout is what one cluster has that another has not.
type layout struct {
	Version         proxmoxtest.Version
	TemplateStorage string
	SharedFiles     bool
	Pace            string
	Range           provision.Range
}

func newLayout(d dice) layout {
	return layout{
		Version:         pick(d, proxmoxtest.Version84, proxmoxtest.Version91),
		TemplateStorage: pick(d, "ceph", "ceph", "ceph", "local-lvm"),
		SharedFiles:     d.percent(75),
		Pace:            pick(d, slices.Concat(slices.Repeat([]string{"instant", "quick"}, 6), []string{"slow"})...),
		Range: pick(d, provision.Range{}, provision.Range{First: firstVMID, Last: firstVMID + 4},
			provision.Range{First: firstVMID, Last: firstVMID + 6}, provision.Range{First: firstVMID, Last: firstVMID + 99}),
	}
}

func (l layout) config(d dice, subjects []*subject) proxmoxtest.Config {
	cfg := proxmoxtest.Config{
		Version: l.Version, Seed: d.Uint64(), InMemory: true, NoTLS: true, NoRequestLog: true, Timing: l.timing(),
		Storages: []proxmoxtest.Storage{
			{Name: "local", Type: proxmoxtest.StorageDir, Content: []string{"iso", "snippets", "import"}},
			{Name: "local-lvm", Type: proxmoxtest.StorageLVMThin, Content: []string{"images"}, SizeBytes: storageBytes},
			{Name: "ceph", Type: proxmoxtest.StorageRBD, Content: []string{"images"}, SizeBytes: storageBytes},
			{Name: "backups", Type: proxmoxtest.StorageNFS, Content: []string{"backup"}},
		},
	}
	if l.SharedFiles {
		cfg.Storages = append(cfg.Storages,
			proxmoxtest.Storage{Name: "cephfs", Type: proxmoxtest.StorageCephFS, Content: []string{"iso", "snippets", "import"}})
	}
	for _, name := range nodeNames() {
		cfg.Nodes = append(cfg.Nodes, proxmoxtest.Node{Name: name, CPUs: 8, MemoryBytes: 32 * gib, Bridges: []string{"vmbr0", "vmbr1"}})
	}
	for i, name := range []string{"debian-13", "debian-12"} {
		template := handMade(firstTemplate+i, "pve1", name, l.TemplateStorage)
		template.Config["template"] = "1"
		template.Config["ide2"] = l.TemplateStorage + ":cloudinit"
		cfg.VMs = append(cfg.VMs, template)
	}
	free := d.Perm(5)
	for _, n := range free[:1+d.IntN(2)] {
		other := handMade(firstVMID+n, pick(d, nodeNames()...), fmt.Sprint("other-", n), pick(d, "ceph", "local-lvm"))
		other.Running = d.percent(70)
		cfg.VMs = append(cfg.VMs, other)
	}
	if d.percent(15) { // as a storage plug-in keeps its volumes: under an ID that has no guest
		cfg.Volumes = []proxmoxtest.Volume{{ID: fmt.Sprintf("ceph:vm-%d-pvc-1", firstVMID+free[4]), SizeBytes: gib}}
	}
	for _, s := range subjects {
		cfg.Guests = append(cfg.Guests, proxmoxtest.GuestScript{Name: s.name, Boots: s.boots})
	}
	return cfg
}

func handMade(vmid int, node, name, storage string) proxmoxtest.VM {
	return proxmoxtest.VM{VMID: vmid, Node: node, Config: map[string]string{
		"name": name, "ostype": "l26", "cores": "1", "memory": "1024", "agent": "1", "serial0": "socket",
		"scsihw": "virtio-scsi-single", "scsi0": storage + ":2", "boot": "order=scsi0", "net0": "virtio,bridge=vmbr0",
	}}
}

// timing keeps the provisioner's tasks short, since polls are most of a history's cost. The operator's are long, so
// that calls fall into them.
func (l layout) timing() proxmoxtest.Timing {
	t := proxmoxtest.Timing{
		Task: 30 * time.Millisecond, Jitter: 0.5, Boot: 600 * time.Millisecond, HA: 2 * time.Second,
		Ping: 300 * time.Millisecond, Refusal: 3 * time.Second,
		Tasks: map[string]time.Duration{
			"qmclone": 100 * time.Millisecond, "qmigrate": 200 * time.Millisecond, "qmsnapshot": 500 * time.Millisecond,
			"qmrollback": 500 * time.Millisecond, "vzdump": 4 * time.Second, "qmrestore": 4 * time.Second,
		},
	}
	switch l.Pace {
	case "instant": // over before the first poll
		t.Task, t.Tasks["qmclone"], t.Boot = 100*time.Microsecond, 100*time.Microsecond, 200*time.Millisecond
	case "slow":
		t.Task, t.Allocate, t.Boot, t.HA, t.Ping = 200*time.Millisecond, 200*time.Millisecond, 10*time.Second, 10*time.Second, 3*time.Second
		t.Tasks["qmclone"], t.Tasks["vzdump"], t.Tasks["qmrestore"] = time.Second, 30*time.Second, 30*time.Second
	}
	return t
}
