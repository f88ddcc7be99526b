package proxmoxtest_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestAStartNeedsAllThatTheConfigNames(t *testing.T) {
	for want, config := range map[string]vmKeys{
		"volume 'cephfs:iso/gone.iso' does not exist":   {"ide0": "cephfs:iso/gone.iso,media=cdrom"},
		"volume 'local:snippets/a.yaml' does not exist": {"ide2": "ceph:cloudinit", "cicustom": "user=local:snippets/a.yaml"},
		"bridge 'vmbr9' does not exist":                 {"net0": "virtio,bridge=vmbr9"},
		"start failed: QEMU exited with code 1":         {"net0": "e1000,bridge=vmbr9"},
		"MAX 32 vcpus allowed per VM on this node":      {"cores": "33"},
		"PCI device mapping not found for 'gpu'":        {"hostpci0": "mapping=gpu"},
		"WARNINGS: 1":                                   {"bios": "ovmf"},
	} {
		inVMLab(t, vmLabConfig(stoppedVM(config)), func(t *testing.T, l vmLab) {
			assert.Equal(t, want, l.try("POST 100/status/start"))
			assert.Equal(t, want == "WARNINGS: 1", l.vm(100).Running, want)
		})
	}
}

func TestARebootAppliesPendingChangesAndAResetDoesNot(t *testing.T) {
	inVMLab(t, vmLabConfig(runningVM(nil)), func(t *testing.T, l vmLab) {
		l.must("PUT 100/config", "cores=2")
		l.must("POST 100/status/reset")
		assert.Equal(t, vmKeys{"cores": "2"}, l.vm(100).Pending)
		assert.EqualValues(t, 10, l.read("100/status/current")["uptime"])

		l.must("POST 100/status/reboot")
		assert.False(t, l.vm(100).Running, "the task ends before the start")
		require.NoError(t, l.Idle(t.Context()))
		assert.Subset(t, l.read("100/status/current"), map[string]any{"status": "running", "uptime": 0.0, "cpus": 2.0})
		assert.Equal(t, []string{"qmreset", "qmreboot", "qmstart by root"}, l.history())
		assert.Equal(t, 3, l.vm(100).Boots)
	})
}

func TestARebootBehindAStopDoesNotStartTheVM(t *testing.T) {
	inVMLab(t, vmLabConfig(runningVM(nil)), func(t *testing.T, l vmLab) {
		l.begin("POST 100/status/stop")
		time.Sleep(time.Second)
		l.must("POST 100/status/reboot")
		require.NoError(t, l.Idle(t.Context()))
		assert.False(t, l.vm(100).Running)
	})
}

func TestAPausedVMStillCountsAsRunning(t *testing.T) {
	inVMLab(t, vmLabConfig(runningVM(nil)), func(t *testing.T, l vmLab) {
		l.must("POST 100/status/suspend")
		assert.Subset(t, l.read("100/status/current"), map[string]any{"status": "running", "qmpstatus": "paused"})
		assert.Contains(t, l.try("POST 100/status/shutdown"), "VM is paused")
		l.must("POST 100/status/resume")
		l.must("PUT 100/sendkey", "key=ctrl-alt-delete")
		l.must("POST 100/status/shutdown")
		assert.False(t, l.vm(100).Running)
		assert.Equal(t, []string{"ctrl-alt-delete"}, l.vm(100).Keys)
	})
}

func TestHibernationHoldsALockAndAVolume(t *testing.T) {
	inVMLab(t, vmLabConfig(runningVM(vmKeys{"scsi0": "ceph:1"})), func(t *testing.T, l vmLab) {
		l.must("POST 100/status/suspend", "todisk=1")
		assert.Subset(t, l.read("100/status/current"), map[string]any{"status": "stopped", "lock": "suspended"})
		assert.Len(t, l.disks(100), 2)
		l.must("POST 100/status/start")
		assert.NotContains(t, l.vm(100).Config, "lock")
		assert.Len(t, l.disks(100), 1)
	})
}

func TestAShutdownThatIsIgnoredBlocksAStopUnlessOverruled(t *testing.T) {
	inVMLab(t, vmLabConfig(), func(t *testing.T, l vmLab) {
		l.must("POST /nodes/pve1/qemu", "vmid=100", "scsi0=ceph:1")
		l.must("POST 100/status/start")
		shutdown := l.begin("POST 100/status/shutdown")
		assert.Contains(t, l.try("POST 100/status/stop"), "can't lock file")
		l.must("POST 100/status/stop", "overrule-shutdown=1")
		assert.Equal(t, "received interrupt", l.ended(shutdown).ExitStatus)

		l.must("POST 100/status/start")
		l.must("POST 100/status/shutdown", "forceStop=1", "timeout=5")
		assert.False(t, l.vm(100).Running)
	})
}

func underHA(vm proxmoxtest.VM) proxmoxtest.Config {
	cfg := vmLabConfig(vm)
	cfg.HAResources = []proxmoxtest.HAResource{{VMID: vm.VMID}}
	return cfg
}

func TestUnderHATheTaskEndsBeforeTheWork(t *testing.T) {
	inVMLab(t, underHA(stoppedVM(vmKeys{"scsi0": "ceph:1"})), func(t *testing.T, l vmLab) {
		l.must("POST 100/status/start")
		assert.False(t, l.vm(100).Running)
		time.Sleep(time.Minute)
		assert.True(t, l.vm(100).Running)

		l.must("POST 100/migrate", "target=pve2", "online=1")
		assert.Equal(t, "pve1", l.vm(100).Node)
		time.Sleep(time.Minute)

		l.must("POST /nodes/pve2/qemu/100/status/stop")
		assert.Contains(t, l.try("DELETE /nodes/pve2/qemu/100", "purge=1"), "is running")
		time.Sleep(time.Minute)
		assert.Contains(t, l.try("DELETE /nodes/pve2/qemu/100"), "purge parameter not set")
		l.must("DELETE /nodes/pve2/qemu/100", "purge=1")
		assert.Contains(t, l.try("GET /cluster/ha/resources/vm:100"), "no such resource")
		assert.Equal(t, []string{
			"hastart", "qmstart by root", "hamigrate", "qmigrate by root", "hastop", "qmstop by root", "qmdestroy",
		}, l.history())
	})
}

func TestHAGivesUpOnAVMThatCannotStart(t *testing.T) {
	inVMLab(t, underHA(stoppedVM(vmKeys{"cores": "99"})), func(t *testing.T, l vmLab) {
		l.must("POST 100/status/start")
		time.Sleep(2 * time.Minute)
		assert.Equal(t, map[string]any{"managed": 1.0, "state": "error"}, l.read("100/status/current")["ha"])
		l.must("PUT 100/config", "cores=1")
		assert.Contains(t, l.try("POST 100/status/start"), "exit code 255")

		l.must("PUT /cluster/ha/resources/vm:100", "state=disabled")
		time.Sleep(time.Minute)
		l.must("POST 100/status/start")
		time.Sleep(time.Minute)
		assert.True(t, l.vm(100).Running)
	})
}

func TestHARecoversTheVMOfALostNode(t *testing.T) {
	inVMLab(t, underHA(runningVM(vmKeys{"scsi0": "ceph:1"})), func(t *testing.T, l vmLab) {
		require.NoError(t, l.SetNodeDown("pve1", true))
		time.Sleep(time.Minute)
		assert.Equal(t, "pve1", l.vm(100).Node)
		time.Sleep(2 * time.Minute)
		assert.Equal(t, "pve2", l.vm(100).Node)
		assert.True(t, l.vm(100).Running)
	})
}
