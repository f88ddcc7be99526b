package proxmoxtest_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func (r rig) backUp(pairs ...string) rigReply {
	return r.ok("POST /nodes/pve1/vzdump", append(pairs, "vmid", "100", "storage", "local")...)
}

func (r rig) newestBackup() (id string) {
	for _, v := range r.Volumes() {
		if v.Content == "backup" {
			id = v.ID
		}
	}
	require.NotEmpty(r.t, id)
	return id
}

func TestTheAgentIsFrozenForPartOfABackupOrSnapshot(t *testing.T) {
	for old, reason := range map[bool]string{true: "the agent is in frozen state", false: "the command is not allowed"} {
		inRig(t, func(t *testing.T, r rig) {
			state := func() any { return r.ok("POST " + vm100 + "/agent/fsfreeze-status").object()["result"] }
			read := func() string { return r.call("POST "+vm100+"/agent/exec", "command", "true").reason }
			for lock, begin := range map[string]func() rigReply{
				"backup":   func() rigReply { return r.backUp() },
				"snapshot": func() rigReply { return r.ok("POST "+vm100+"/snapshot", "snapname", "s1") },
			} {
				task := begin()
				assert.Equal(t, "frozen", state())
				assert.Equal(t, "Agent error: Command guest-exec has been disabled: "+reason, read())
				r.ok("POST " + vm100 + "/agent/ping")
				time.Sleep(6 * time.Second)
				assert.Equal(t, []any{"thawed", "OK", lock}, []any{state(), read(), r.vm(100).Config["lock"]})
				require.Equal(t, "OK", r.exit(task))
				assert.Empty(t, r.vm(100).Config["lock"])
			}
			r.ok("POST " + vm100 + "/agent/fsfreeze-freeze")
			assert.Contains(t, read(), reason)
			r.ok("POST " + vm100 + "/agent/fsfreeze-thaw")
			r.ok("POST "+vm100+"/snapshot", "snapname", "s2", "vmstate", "1")
			assert.Equal(t, "OK", read(), "a snapshot with memory does not freeze")
		}, realRounds, withVM(true, "scsi0", "ceph:1", "agent", "1"), func(cfg *proxmoxtest.Config) {
			cfg.Guests = []proxmoxtest.GuestScript{{Boots: []proxmoxtest.Guest{{OldAgent: old}}}}
		})
	}
}

func TestAStoppedVMSeemsToRunDuringItsBackup(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		task := r.backUp()
		status := r.ok("GET " + vm100 + "/status/current").object()
		assert.Equal(t, []any{"running", "prelaunch", "backup"}, []any{status["status"], status["qmpstatus"], status["lock"]})
		assert.Equal(t, "VM 100 is running - destroy failed", r.call("DELETE "+vm100).reason)
		require.Equal(t, "OK", r.exit(task))
		assert.Equal(t, "stopped", r.ok("GET " + vm100 + "/status/current").object()["status"])
		assert.Empty(t, r.Leaks())

		r.backUp()
		assert.Equal(t, "OK", r.run("POST "+vm100+"/status/start"), "the backup's lock lets a start through")
		assert.True(t, r.vm(100).Running)
		require.Equal(t, "OK", r.exit(r.backUp("mode", "stop")))
		assert.Equal(t, []any{true, 2}, []any{r.vm(100).Running, r.vm(100).Boots})
	}, realRounds, withVM(false, "scsi0", "ceph:1"))
}

func TestABackupThatFailsUnlocksAndOneThatIsKilledDoesNot(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		assert.Equal(t, "OK", r.ok("POST /nodes/pve2/vzdump", "vmid", "100").data, "no task for another node's VM")
		r.AddFault(proxmoxtest.Fault{Path: "/nodes/*/vzdump", Nth: 1, FailTask: "I/O error"})
		r.AddFault(proxmoxtest.Fault{Path: "/nodes/*/vzdump", Nth: 2, KillTask: true})
		assert.Equal(t, "job errors", r.exit(r.backUp()))
		assert.Contains(t, r.lastLog(), "ERROR: Backup of VM 100 failed - I/O error")
		assert.Empty(t, r.vm(100).Config["lock"])
		assert.Equal(t, "unexpected status", r.exit(r.backUp()))
		assert.Equal(t, "backup", r.vm(100).Config["lock"])
		assert.Empty(t, r.ok("GET /nodes/pve1/storage/local/content", "content", "backup").data)
	}, withVM(true, "scsi0", "ceph:1"))
}

func TestARestoreBringsBackTheDataAndDropsSnapshots(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		data := r.contents(100, "scsi0")
		require.Equal(t, "OK", r.exit(r.backUp()))
		require.Equal(t, "OK", r.run("POST "+vm100+"/snapshot", "snapname", "s1"))
		r.ok("PUT "+vm100+"/config", "scsi0", "ceph:2")

		task := r.ok("POST /nodes/pve1/qemu", "vmid", "100", "archive", r.newestBackup(), "force", "1", "start", "1")
		time.Sleep(2 * time.Second)
		assert.Equal(t, map[string]string{"memory": "128"}, r.vm(100).Config)
		require.Equal(t, "OK", r.exit(task))
		assert.Equal(t, data, r.contents(100, "scsi0"))
		assert.Equal(t, "ceph:vm-100-disk-0", r.vm(100).Config["unused0"], "the detached disk is found again")
		assert.Empty(t, r.vm(100).Snapshots)
		assert.True(t, r.vm(100).Running)

		r.AddFault(proxmoxtest.Fault{Method: "POST", KillTask: true})
		assert.Equal(t, "unexpected status", r.run("POST /nodes/pve1/qemu", "vmid", "101", "archive", r.newestBackup()))
		assert.Equal(t, map[string]string{"memory": "128"}, r.vm(101).Config)
		assert.Len(t, r.Leaks(), 1)
	}, realRounds, withVM(false, "scsi0", "ceph:1"))
}

func TestARestoredTemplateHasBaseVolumes(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		require.Equal(t, "OK", r.exit(r.backUp()))
		require.Equal(t, "OK", r.run("POST /nodes/pve1/qemu", "vmid", "101", "archive", r.newestBackup()))
		assert.Equal(t, "ceph:base-101-disk-0,size=1G", r.vm(101).Config["scsi0"])
	}, withVM(false, "scsi0", "ceph:1", "template", "1"))
}
