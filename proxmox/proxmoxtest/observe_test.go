package proxmoxtest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestObserveSeesEachChangeWithItsAuthor(t *testing.T) {
	var changes []proxmoxtest.Change
	inRig(t, func(t *testing.T, r rig) {
		user, _ := r.Token()
		r.ok("GET " + vm100 + "/config")
		require.Len(t, changes, 1, "the first state, and nothing for a read")
		r.ok("PUT "+vm100+"/config", "name", "a")
		require.NoError(t, r.SetVMConfig(100, "name", "b"))
		destroy := r.ok("DELETE " + vm100)
		require.Equal(t, "OK", r.exit(destroy))

		require.Len(t, changes, 4)
		assert.Equal(t, []string{user, "", "a"}, []string{changes[1].User, changes[1].Task, changes[1].VMs[0].Config["name"]})
		assert.Empty(t, changes[2].User)
		assert.Equal(t, proxmoxtest.Change{User: user, Task: destroy.data.(string), VMs: r.VMs(), Volumes: r.Volumes()}, changes[3])
	}, withVM(false, "scsi0", "ceph:1"), func(cfg *proxmoxtest.Config) {
		cfg.NoTLS = true
		cfg.Observe = func(change proxmoxtest.Change) { changes = append(changes, change) }
	})
}

func TestContentsFollowTheDataAndNotTheName(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		data := r.contents(100, "scsi0")
		require.NotZero(t, data)
		require.Equal(t, "OK", r.run("POST "+vm100+"/move_disk", "disk", "scsi0", "storage", "local-lvm", "delete", "1"))
		r.ok("PUT "+vm100+"/config", "scsi1", "ceph:1") // takes the old name
		require.Equal(t, "OK", r.run("POST "+vm100+"/clone", "newid", "101"))
		require.Equal(t, "OK", r.run("POST "+vm100+"/migrate", "target", "pve2"))
		assert.Equal(t, data, r.contents(100, "scsi0"))
		assert.NotEqual(t, data, r.contents(100, "scsi1"))
		assert.NotEqual(t, data, r.contents(101, "scsi0"))
	}, withVM(false, "scsi0", "ceph:1"))
}
