package proxmoxtest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func (r rig) holdStorage(name string) (release func()) {
	release, err := r.HoldStorageLock(name, "pve1")
	require.NoError(r.t, err)
	return release
}

func TestATemplateIsFlaggedBeforeItsDisksAreConverted(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		release := r.holdStorage("ceph")
		assert.Equal(t, "cfs-lock 'storage-ceph' error: got lock request timeout", r.run("POST "+vm100+"/template"))
		assert.Subset(t, r.vm(100).Config, map[string]string{
			"template": "1", "scsi0": "local-lvm:base-100-disk-0,size=1G", "scsi1": "ceph:vm-100-disk-0,size=1G",
		})
		release()
		assert.Contains(t, r.call("POST "+vm100+"/clone", "newid", "101").reason, "Linked clone feature is not supported")
		assert.Equal(t, "you can't convert a template to a template", r.call("POST "+vm100+"/template").reason)
		for range 2 {
			assert.Equal(t, "OK", r.run("POST "+vm100+"/template", "disk", "scsi1"))
		}
		assert.Equal(t, "OK", r.run("POST "+vm100+"/clone", "newid", "101"))
	}, withVM(false, "scsi0", "local-lvm:1", "scsi1", "ceph:1"))
}

func TestAVolumeThatCannotBeFreedIsLeftWithoutAnError(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		release := r.holdStorage("ceph")
		r.ok("PUT "+vm100+"/config", "delete", "ide2")
		assert.Equal(t, "OK", r.run("DELETE "+vm100))
		assert.Contains(t, r.lastLog(), "Could not remove disk 'ceph:vm-100-disk-0', check manually: cfs-lock")
		release()
		assert.Len(t, r.Leaks(), 2)
		assert.Contains(t, r.exit(r.cloneTo("100")), "(17) File exists")
	}, withVM(false, "scsi0", "ceph:1", "ide2", "ceph:cloudinit"))
}

func TestEachStorageTypeFailsInItsOwnWords(t *testing.T) {
	for kind, want := range map[proxmoxtest.StorageType]struct{ disk, offline, full, query, attach string }{
		proxmoxtest.StorageNFS: {"100/vm-100-disk-9.raw", "storage 'st' is not online", "No space left on device",
			"failed - no format", "volume 'st:100/vm-100-disk-9.raw' does not exist"},
		proxmoxtest.StorageDir: {"100/vm-100-disk-9.raw", "directory '/mnt/pve/st' does not exist or is unreachable",
			"unable to create image", "failed - no format", "does not exist"},
		proxmoxtest.StorageLVM: {"vm-100-disk-9", "no such volume group 'st'", "not enough free space (0 < 1048576)",
			"can't get size of '/dev/st/vm-100-disk-9'", "can't activate LV '/dev/st/vm-100-disk-9'"},
		proxmoxtest.StorageLVMThin: {"vm-100-disk-9", "no such logical volume st/data",
			"lvcreate 'st/vm-100-disk-1' error:   Cannot create new thin volume, free space in thin pool st/data reached threshold.",
			"Failed to find logical volume", "no such logical volume st/vm-100-disk-9"},
		proxmoxtest.StorageZFS: {"vm-100-disk-9", "could not activate storage 'st'", "cannot create 'st/vm-100-disk-1': out of space",
			"dataset does not exist", "no zvol device link"},
		proxmoxtest.StorageRBD: {"vm-100-disk-9", "couldn't connect to the cluster", "(28) No space left on device",
			"(2) No such file or directory", "(2) No such file or directory"},
	} {
		inRig(t, func(t *testing.T, r rig) {
			write := func(drive string) string { return r.call("PUT "+vm100+"/config", "scsi1", drive).reason }
			assert.Contains(t, r.call("GET /nodes/pve1/storage/st/content/st:"+want.disk).reason, want.query)
			assert.Contains(t, write("st:"+want.disk), want.attach)

			require.NoError(t, r.SetStorageOffline("st", "pve1", true))
			assert.Contains(t, write("st:1"), want.offline)
			assert.Contains(t, r.call("GET /nodes/pve1/storage/st/content").reason, want.offline)
			assert.NotEqual(t, "OK", r.run("POST "+vm100+"/status/start"))
			assert.Subset(t, r.ok("GET /nodes/pve1/storage/st/status").object(), map[string]any{"enabled": 1.0, "active": 0.0})
			r.RefreshStatistics()
			assert.Equal(t, "unknown", r.resource("storage/pve1/st")["status"])
			r.ok("GET /nodes/pve2/storage/st/content")
			require.NoError(t, r.SetStorageOffline("st", "", false))

			require.NoError(t, r.SetStorageUsed("st", 4<<40))
			assert.Contains(t, write("st:1"), want.full)
			require.NoError(t, r.SetStorageUsed("st", 0))
			assert.Equal(t, "OK", write("st:1"))
			assert.Empty(t, r.Leaks())
		}, withStorage(proxmoxtest.Storage{Type: kind}), withVM(false, "scsi0", "st:1"))
	}
}

func TestStoragesThatReserveSpaceRefuseWhatDoesNotFit(t *testing.T) {
	for kind, want := range map[proxmoxtest.StorageType][2]string{
		proxmoxtest.StorageLVM: {
			`lvcreate 'st/vm-100-disk-1' error:   Volume group "st" has insufficient free space (344 extents): 2560 required.`,
			"error resizing volume '/dev/st/vm-100-disk-0':   Insufficient free space: 2556 extents needed, but only 344 available",
		},
		proxmoxtest.StorageZFS: {
			"zfs error: cannot create 'st/vm-100-disk-1': out of space",
			"zfs error: cannot set property for 'st/vm-100-disk-0': size is greater than available space",
		},
	} {
		inRig(t, func(t *testing.T, r rig) {
			assert.Equal(t, want[0], r.call("PUT "+vm100+"/config", "scsi1", "st:10").reason)
			assert.Equal(t, want[1], r.run("PUT "+vm100+"/resize", "disk", "scsi0", "size", "10G"))
		}, withStorage(proxmoxtest.Storage{Type: kind, Thick: true, SizeBytes: 348 * 4 << 20}), withVM(false, "scsi0", "st:0.015625"))
	}
}

func TestAFullThinPoolRefusesALinkedCloneButNotAResize(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		require.NoError(t, r.SetStorageUsed("local-lvm", 4<<40))
		assert.Equal(t, "OK", r.run("PUT "+vm100+"/resize", "disk", "scsi0", "size", "2G"))
		require.Equal(t, "OK", r.run("POST "+vm100+"/template"))
		assert.Equal(t, "clone failed: clone image 'pve/base-100-disk-0' error:   Cannot create new thin volume, "+
			"free space in thin pool pve/data reached threshold.", r.run("POST "+vm100+"/clone", "newid", "101"))
	}, withVM(false, "scsi0", "local-lvm:1"))
}

func TestLVMRoundsToItsExtentAndTheConfigDoesNot(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		const asked = "st:vm-100-disk-0,size=2252M"
		assert.Equal(t, asked, r.vm(100).Config["scsi0"])
		assert.Equal(t, "shrinking disks is not supported", r.run("PUT "+vm100+"/resize", "disk", "scsi0", "size", "2260M"))
		assert.Equal(t, "OK", r.run("PUT "+vm100+"/resize", "disk", "scsi0", "size", "2272M"))
		assert.Equal(t, asked, r.vm(100).Config["scsi0"])
		r.ok("PUT "+vm100+"/config", "scsi0", asked)
		assert.Equal(t, "st:vm-100-disk-0,size=2272M", r.vm(100).Config["scsi0"])
	}, withStorage(proxmoxtest.Storage{Type: proxmoxtest.StorageLVM, ExtentBytes: 32 << 20}), withVM(false, "scsi0", "st:2.19921875"))
}

func TestStorageTroubleNamesWhatIsUnknown(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		assert.ErrorContains(t, r.SetStorageOffline("nas", "", true), "storage 'nas' does not exist")
		assert.ErrorContains(t, r.SetStorageOffline("ceph", "pve9", true), "no such cluster node")
		assert.Error(t, r.SetStorageUsed("ceph", -1))
		_, err := r.HoldStorageLock("local-lvm", "")
		assert.ErrorContains(t, err, "name a node")
	})
}
