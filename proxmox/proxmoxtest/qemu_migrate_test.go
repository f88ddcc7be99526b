package proxmoxtest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestAnOnlineMigrationTakesLocalDisksOnlyWhenAsked(t *testing.T) {
	vm := runningVM(vmKeys{"scsi0": "dir:1,format=qcow2", "scsi1": "ceph:1", "ide2": "local-lvm:cloudinit"})
	inVMLab(t, vmLabConfig(vm), func(t *testing.T, l vmLab) {
		assert.Len(t, l.read("100/migrate")["local_disks"], 2)
		assert.Equal(t, "migration aborted", l.try("POST 100/migrate", "target=pve2", "online=1"))
		assert.Contains(t, l.lastLog(), "without with-local-disks option")

		upid := l.begin("POST 100/migrate", "target=pve2", "online=1", "with-local-disks=1", "targetstorage=dir:zfs")
		assert.Contains(t, l.try("PUT 100/config", "cores=2"), "VM is locked (migrate)")
		assert.Equal(t, "OK", l.ended(upid).ExitStatus)
		vm := l.vm(100)
		assert.Equal(t, []any{"pve2", true, 1}, []any{vm.Node, vm.Running, vm.Boots})
		assert.Equal(t, "zfs:vm-100-disk-0,size=1G", vm.Config["scsi0"])
		assert.Equal(t, []string{"ceph:vm-100-disk-0", "local-lvm:vm-100-cloudinit", "zfs:vm-100-disk-0"}, l.disks(100))
		assert.Empty(t, l.Leaks())
	})
}

func TestAnAbortedMigrationChangesNothing(t *testing.T) {
	for cause, config := range map[string]vmKeys{
		"local file/device":                 {"scsi0": "/dev/sdb"},
		"owned by other VM":                 {"scsi0": "zfs:vm-777-disk-0,size=1G"},
		"from storage type 'zfspool' to":    {"scsi0": "lvm:1", "scsi1": "zfs:1"},
		"which uses local devices: serial0": {"serial0": "/dev/ttyS0"},
		"cable cut":                         {"scsi0": "lvm:1"},
	} {
		inVMLab(t, vmLabConfig(stoppedVM(config)), func(t *testing.T, l vmLab) {
			vm, volumes := l.vm(100), l.Volumes()
			l.AddFault(proxmoxtest.Fault{FailTask: "cable cut"})
			assert.Equal(t, "migration aborted", l.try("POST 100/migrate", "target=pve2", "targetstorage=local-lvm"))
			assert.Contains(t, l.lastLog(), cause)
			assert.Equal(t, vm, l.vm(100))
			assert.Equal(t, volumes, l.Volumes())
		})
	}
}

func TestASnapshotPinsItsDisksAndBringsBackItsConfig(t *testing.T) {
	inVMLab(t, vmLabConfig(stoppedVM(vmKeys{"scsi0": "ceph:1", "cores": "1"})), func(t *testing.T, l vmLab) {
		l.must("POST 100/snapshot", "snapname=one")
		assert.Contains(t, l.try("POST 100/snapshot", "snapname=one"), "already used")
		assert.Contains(t, l.try("PUT 100/unlink", "idlist=scsi0", "force=1"), "still in use (snapshot?)")
		l.must("PUT 100/config", "revert=scsi0", "cores=4", "scsi1=ceph:1")
		l.must("PUT 100/resize", "disk=scsi0", "size=5G")
		assert.Contains(t, l.try("POST 100/move_disk", "disk=scsi0", "storage=zfs", "delete=1"), "with snapshots")
		assert.Contains(t, l.try("POST 100/template"), "contains snapshots")
		assert.EqualValues(t, 1, l.read("100/config", "snapshot=one")["cores"])

		l.must("POST 100/snapshot/one/rollback")
		assert.Subset(t, l.vm(100).Config, vmKeys{
			"cores": "1", "parent": "one", "scsi0": "ceph:vm-100-disk-0,size=1G", "unused0": "ceph:vm-100-disk-1",
		})
		l.must("PUT 100/resize", "disk=scsi0", "size=2G")
		l.must("DELETE 100/snapshot/one")
		assert.NotContains(t, l.vm(100).Config, "parent")
		assert.Empty(t, l.vm(100).Snapshots)
	})
}

func TestZFSReturnsOnlyToTheNewestSnapshot(t *testing.T) {
	inVMLab(t, vmLabConfig(runningVM(vmKeys{"scsi0": "zfs:1"})), func(t *testing.T, l vmLab) {
		l.must("POST 100/snapshot", "snapname=one")
		l.must("POST 100/snapshot", "snapname=two", "vmstate=1")
		assert.Contains(t, l.disks(100), "zfs:vm-100-state-two")
		assert.Contains(t, l.try("POST 100/snapshot/one/rollback"), "not most recent snapshot")
		assert.Contains(t, l.try("POST 100/clone", "newid=101", "snapname=one"), "not supported for a snapshot of")
		l.must("DELETE 100/snapshot/two")
		l.must("POST 100/snapshot/one/rollback")
		assert.False(t, l.vm(100).Running)
		assert.Len(t, l.disks(100), 1)
	})
}
