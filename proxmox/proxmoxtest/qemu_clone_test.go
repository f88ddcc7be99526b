package proxmoxtest_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestACloneShowsItsNameBeforeItIsDone(t *testing.T) {
	inVMLab(t, vmLabConfig(), func(t *testing.T, l vmLab) {
		upid := l.begin("POST 9000/clone", "newid=100", "name=web", "description=mark", "target=pve2", "pool=team")
		assert.Equal(t, vmKeys{"lock": "clone", "description": " qmclone temporary file"}, l.vm(100).Config)
		time.Sleep(6 * time.Second)
		config := l.read("100/config")
		assert.Subset(t, config, map[string]any{"lock": "clone", "name": "web", "description": "mark"})
		assert.NotContains(t, config, "scsi0")
		assert.Empty(t, l.vm(100).Pool)

		assert.Equal(t, "9000", l.ended(upid).ID)
		assert.Contains(t, l.try("GET 100/config"), "does not exist")
		vm, template := l.vm(100), l.vm(9000)
		assert.Equal(t, []string{"pve2", "team"}, []string{vm.Node, vm.Pool})
		assert.NotContains(t, vm.Config, "lock")
		for _, key := range []string{"net0", "smbios1", "vmgenid", "template"} {
			assert.NotEqual(t, template.Config[key], vm.Config[key], key)
		}
	})
}

func TestACloneInheritsNotesAndFirewallAndTakesAnyDescription(t *testing.T) {
	inVMLab(t, vmLabConfig(stoppedVM(vmKeys{"description": "mark", "unused0": "ceph:vm-100-disk-0"})), func(t *testing.T, l vmLab) {
		l.must("PUT 100/firewall/options", "enable=1")
		l.must("POST 100/clone", "newid=101")
		assert.Equal(t, "mark", l.vm(101).Config["description"])
		assert.NotContains(t, l.vm(101).Config, "unused0")
		assert.EqualValues(t, 1, l.read("101/firewall/options")["enable"])

		long := strings.Repeat("x", 8193)
		l.must("POST 9000/clone", "newid=102", "description="+long)
		assert.Len(t, l.vm(102).Config["description"], 8193)
	})
}

func TestOneRivalWinsAnID(t *testing.T) {
	clone, create := []string{"POST 9000/clone", "newid=200"}, []string{"POST /nodes/pve1/qemu", "vmid=200", "scsi0=ceph:1"}
	cloneThere := []string{"POST /nodes/pve2/qemu/9001/clone", "newid=200"}
	createThere := []string{"POST /nodes/pve2/qemu", "vmid=200", "scsi0=ceph:1"}
	const lost = "close (rename) atomic file '/etc/pve/nodes/pve2/qemu-server/200.conf' failed: File exists"
	for name, c := range map[string]struct {
		first, second []string
		gap, takes    time.Duration
		loss          string
	}{
		"clones together":   {clone, clone, time.Millisecond, time.Second / 2, "unable to create VM 200: config file already exists"},
		"slow clones":       {clone, clone, time.Millisecond, time.Minute, "can't lock file '/var/lock/qemu-server/lock-200.conf'"},
		"a late clone":      {clone, clone, time.Second, time.Minute, "500 unable to create VM 200: config file already exists"},
		"a clone elsewhere": {clone, cloneThere, time.Hour, time.Second, lost},
		"creates together":  {create, createThere, time.Millisecond, time.Second, "500 unable to create VM 200 - " + lost},
		"a late create":     {create, createThere, time.Second, time.Minute, "500 unable to create VM 200 - VM 200 already exists on node"},
	} {
		cfg := vmLabConfig(proxmoxtest.VM{VMID: 9001, Node: "pve2", Config: vmKeys{"template": "1", "scsi0": "ceph:1"}})
		cfg.Timing.Task = c.takes
		t.Run(name, func(t *testing.T) {
			inVMLab(t, cfg, func(t *testing.T, l vmLab) {
				var winner sync.WaitGroup
				winner.Go(func() { assert.Equal(t, "OK", l.try(c.first[0], c.first[1:]...)) })
				time.Sleep(c.gap)
				loss := l.try(c.second[0], c.second[1:]...)
				winner.Wait()
				assert.True(t, strings.HasPrefix(loss, c.loss), loss)
				assert.Contains(t, l.vm(200).Config["scsi0"], "vm-200-disk-0")
				assert.Empty(t, l.Leaks())
			})
		})
	}
}

func TestAFailedOrStoppedTaskLeavesNothing(t *testing.T) {
	for _, call := range [][]string{{"POST 9000/clone", "newid=100"}, {"POST /nodes/pve1/qemu", "vmid=100", "scsi0=ceph:1"}} {
		inVMLab(t, vmLabConfig(), func(t *testing.T, l vmLab) {
			l.AddFault(proxmoxtest.Fault{Method: "POST", Nth: 1, FailTask: "disk full"})
			assert.Contains(t, l.try(call[0], call[1:]...), "disk full")
			upid := l.begin(call[0], call[1:]...)
			time.Sleep(6 * time.Second)
			l.must("DELETE /nodes/pve1/tasks/" + upid)
			assert.NotEqual(t, "OK", l.ended(upid).ExitStatus)
			assert.Len(t, l.VMs(), 1)
			assert.Empty(t, l.disks(100))
		})
	}
}

func TestACreateInFlightIsOnlyALock(t *testing.T) {
	inVMLab(t, vmLabConfig(), func(t *testing.T, l vmLab) {
		upid := l.begin("POST /nodes/pve1/qemu", "vmid=100", "name=a", "net0=virtio,bridge=vmbr9", "start=1", "pool=team")
		assert.Equal(t, vmKeys{"lock": "create"}, l.vm(100).Config)
		assert.Equal(t, "OK", l.ended(upid).ExitStatus, "the start fails alone")
		require.NoError(t, l.Idle(t.Context()))
		assert.Contains(t, l.lastLog(), "bridge 'vmbr9' does not exist")
		assert.Equal(t, "team", l.vm(100).Pool)
	})
}

func TestAKilledCloneLeavesItsLockAndADisk(t *testing.T) {
	template := proxmoxtest.VM{VMID: 9001, Node: "pve1", Config: vmKeys{"template": "1", "scsi0": "ceph:1"}}
	inVMLab(t, vmLabConfig(template), func(t *testing.T, l vmLab) {
		l.AddFault(proxmoxtest.Fault{Method: "POST", Nth: 1, KillTask: true})
		assert.Equal(t, "unexpected status", l.try("POST 9001/clone", "newid=100", "full=1"))
		assert.Equal(t, "VM is locked (clone)", l.try("DELETE 100"))
		assert.Contains(t, l.try("PUT 100/config", "delete=lock"), "only root")

		require.NoError(t, l.UnlockVM(100))
		l.must("DELETE 100")
		assert.Len(t, l.Leaks(), 1)
		l.must("POST 9001/clone", "newid=100", "full=1")
		assert.Equal(t, "ceph:vm-100-disk-1,size=1G", l.vm(100).Config["scsi0"])
		l.must("DELETE 100", "destroy-unreferenced-disks=1")
		assert.Empty(t, l.disks(100))
	})
}

func TestAPoolTokenSeesItsCloneOnlyWhileThatIsWhole(t *testing.T) {
	cfg := vmLabConfig()
	cfg.VMs[0].Pool = "team"
	inVMLab(t, cfg, func(t *testing.T, l vmLab) {
		onPool := proxmoxtest.Grant{Path: "/pool/team", Privileges: []string{"VM.Clone", "VM.Allocate", "VM.Audit"}}
		onStorage := proxmoxtest.Grant{Path: "/storage/ceph", Privileges: []string{"Datastore.AllocateSpace"}}
		onBridge := proxmoxtest.Grant{Path: "/sdn/zones/localnetwork/vmbr0", Privileges: []string{"SDN.Use"}}
		assert.Contains(t, l.as(onPool, onBridge).try("POST 9000/clone", "newid=100", "pool=team"), "Datastore.AllocateSpace")
		assert.Contains(t, l.as(onPool, onStorage).try("POST 9000/clone", "newid=100", "pool=team"), "SDN.Use")
		l = l.as(onPool, onStorage, onBridge)
		assert.Contains(t, l.try("POST 9000/clone", "newid=100"), "403")

		upid := l.begin("POST 9000/clone", "newid=100", "pool=team")
		assert.Contains(t, l.try("GET 100/config"), "403")
		assert.Contains(t, l.try("GET /cluster/nextid", "vmid=100"), "already exists")
		l.ended(upid)
		l.must("GET 100/config")
		l.must("DELETE 100")
		assert.Contains(t, l.try("DELETE 100"), "403")
	})
}

func TestAQueuedDestroyHitsTheNextVMWithThatID(t *testing.T) {
	cfg := vmLabConfig(stoppedVM(nil))
	cfg.Timing.Tasks = map[string]time.Duration{"qmcreate": time.Second}
	inVMLab(t, cfg, func(t *testing.T, l vmLab) {
		first := l.begin("DELETE 100")
		time.Sleep(9 * time.Second)
		second := l.begin("DELETE 100")
		l.ended(first)
		l.must("POST /nodes/pve1/qemu", "vmid=100", "scsi0=ceph:1")
		assert.Equal(t, "OK", l.ended(second).ExitStatus)
		assert.Len(t, l.VMs(), 1)
	})
}

func TestDestroySparesWhatTheVMDoesNotOwn(t *testing.T) {
	vm := stoppedVM(vmKeys{
		"scsi0": "ceph:1", "scsi1": "ceph:vm-777-disk-0,size=1G", "ide0": "cephfs:iso/seed.iso,media=cdrom",
		"ide2": "dir:cloudinit", "unused0": "zfs:vm-100-disk-0",
	})
	inVMLab(t, vmLabConfig(vm), func(t *testing.T, l vmLab) {
		require.Len(t, l.disks(100), 3)
		l.must("DELETE 100", "purge=1", "destroy-unreferenced-disks=1")
		assert.Empty(t, l.disks(100))
		assert.Len(t, l.disks(777), 1)
		assert.Equal(t, []string{"cephfs:iso/seed.iso"}, l.disks(0))
	})
}

func TestEachStorageTypeNamesAndLinksItsOwnWay(t *testing.T) {
	const held = "is still in use by linked cloned"
	for storage, want := range map[string]struct{ base, linked, destroy string }{
		"dir":       {"100/base-100-disk-0.raw", "100/base-100-disk-0.raw/101/vm-101-disk-0.qcow2", held},
		"nfs":       {"100/base-100-disk-0.raw", "100/base-100-disk-0.raw/101/vm-101-disk-0.qcow2", held},
		"zfs":       {"base-100-disk-0", "base-100-disk-0/vm-101-disk-0", held},
		"ceph":      {"base-100-disk-0", "base-100-disk-0/vm-101-disk-0", held},
		"local-lvm": {"base-100-disk-0", "vm-101-disk-0", "OK"},
		"lvm":       {"vm-100-disk-0", "", "OK"},
	} {
		inVMLab(t, vmLabConfig(stoppedVM(vmKeys{"scsi0": storage + ":1"})), func(t *testing.T, l vmLab) {
			l.must("POST 100/template")
			assert.Equal(t, []string{storage + ":" + want.base}, l.disks(100))
			if outcome := l.try("POST 100/clone", "newid=101"); want.linked == "" {
				assert.Contains(t, outcome, "Linked clone feature is not supported")
			} else {
				assert.Equal(t, storage+":"+want.linked+",size=1G", l.vm(101).Config["scsi0"])
			}
			l.must("POST 100/clone", "newid=102", "full=1", "storage=zfs", "format=qcow2")
			assert.Equal(t, []string{"zfs:vm-102-disk-0"}, l.disks(102), "an unsupported format becomes the default")
			assert.Contains(t, l.try("DELETE 100"), want.destroy, storage)
		})
	}
}

func TestAPresetVMWithABadValueIsRefused(t *testing.T) {
	inVMLab(t, vmLabConfig(), func(t *testing.T, l vmLab) {
		assert.ErrorContains(t, l.AddVM(stoppedVM(vmKeys{"cores": "many"})), "VM 100: cores: type check")
		assert.ErrorContains(t, l.AddVM(stoppedVM(vmKeys{"scsi0": "nope:1"})), "storage 'nope' does not exist")
	})
}

func TestAContainerHoldsItsIDAndIsListedApart(t *testing.T) {
	inVMLab(t, vmLabConfig(proxmoxtest.VM{VMID: 100, Node: "pve1", Container: true}), func(t *testing.T, l vmLab) {
		assert.Contains(t, l.try("POST /nodes/pve1/qemu", "vmid=100"), "CT 100 already exists")
		containers, _ := l.send("GET /nodes/pve1/lxc")
		vms, _ := l.send("GET /nodes/pve1/qemu")
		assert.Contains(t, string(containers), `"vmid":100`)
		assert.NotContains(t, string(vms), `"vmid":100`)
	})
}
