package proxmoxtest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func withImages(cfg *proxmoxtest.Config) {
	cfg.Volumes = append(cfg.Volumes, proxmoxtest.Volume{ID: "cephfs:import/a.raw", SizeBytes: 1 << 30},
		proxmoxtest.Volume{ID: "cephfs:import/a.qcow2", Data: proxmoxtest.QCOW2(1 << 30)})
}

func (r rig) importTo(vmid, file, live string) string {
	return r.run("POST /nodes/pve1/qemu", "vmid", vmid, "scsi0", "local-lvm:0,import-from=cephfs:import/"+file, "live-restore", live)
}

func (r rig) damageOf(vmid int) proxmoxtest.Damage {
	id, _, _ := strings.Cut(r.vm(vmid).Config["scsi0"], ",")
	volume, _ := r.Volume("pve1", id)
	return volume.Damage
}

func TestAPoolWithoutZeroingDamagesCopiesThatLeaveOutZeros(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		require.Equal(t, "OK", r.importTo("100", "a.raw", "0"))
		assert.Empty(t, r.damageOf(100))
		assert.Regexp(t, `# lvs\n.*\n +data +pve +twi-aotz-- `, r.ok("GET /nodes/pve1/report").data)

		require.NoError(t, r.SetStorageZeroing("local-lvm", false))
		assert.Regexp(t, `data +pve +twi-aot--- `, r.ok("GET /nodes/pve1/report").data)
		require.Equal(t, "OK", r.importTo("101", "a.raw", "0"))
		assert.NotEmpty(t, r.damageOf(101))
		require.Equal(t, "OK", r.importTo("102", "a.qcow2", "1"))
		assert.Equal(t, proxmoxtest.DamagedFiles, r.damageOf(102))
		require.Equal(t, "OK", r.importTo("103", "a.raw", "1"))
		assert.Empty(t, r.damageOf(103))
		assert.True(t, r.vm(103).Running)

		require.Equal(t, "OK", r.run("POST /nodes/pve1/qemu/101/template"))
		require.Equal(t, "OK", r.run("POST /nodes/pve1/qemu/101/clone", "newid", "104"))
		assert.Equal(t, r.damageOf(101), r.damageOf(104))
	}, withImages)
}

func TestAPoolThatFillsUpFailsOnlyALiveImport(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		require.NoError(t, r.SetStorageUsed("local-lvm", 4<<40-1<<20))
		require.Equal(t, "OK", r.importTo("100", "a.raw", "0"))
		assert.Equal(t, proxmoxtest.DamagedFiles, r.damageOf(100))
		require.Equal(t, "OK", r.run("DELETE "+vm100))

		assert.Equal(t, "live-restore failed", r.importTo("100", "a.raw", "1"))
		assert.False(t, r.vm(100).Running)
		assert.Equal(t, "VM is locked (import)", r.run("DELETE "+vm100))
	}, withImages)
}
