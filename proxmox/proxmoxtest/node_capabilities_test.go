package proxmoxtest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func withOldSecondNode(cfg *proxmoxtest.Config) {
	cfg.Nodes[1].CPUFlags = strings.Fields("pni ssse3 sse4_1 sse4_2 popcnt")
	cfg.CustomCPUs = []string{"mine"}
}

func TestANodeRunsOnlyTheModelsThatItHasTheFeaturesFor(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		const onOld = "/nodes/pve2/qemu/100"
		assert.Subset(t, r.ok("GET /nodes/pve2/status").object()["cpuinfo"], map[string]any{"flags": "pni ssse3 sse4_1 sse4_2 popcnt"})
		assert.Equal(t, "migration problems", r.run("POST "+vm100+"/migrate", "target", "pve2", "online", "1"))
		assert.Contains(t, r.lastLog(), "Host doesn't support requested features")
		assert.Equal(t, []any{"pve1", true, ""}, []any{r.vm(100).Node, r.vm(100).Running, r.vm(100).Config["lock"]})

		require.Equal(t, "OK", r.run("POST "+vm100+"/status/stop"))
		require.Equal(t, "OK", r.run("POST "+vm100+"/migrate", "target", "pve2"))
		assert.Equal(t, "start failed: QEMU exited with code 1", r.run("POST "+onOld+"/status/start"))
		r.ok("PUT "+onOld+"/config", "cpu", "x86-64-v2", "machine", "pc-q35-10.2")
		assert.Contains(t, r.run("POST "+onOld+"/status/start"), "too old to run machine type 'pc-q35-10.2'")
		r.ok("PUT "+onOld+"/config", "machine", "pc-q35-9.2+pve1")
		assert.Equal(t, "OK", r.run("POST "+onOld+"/status/start"))
	}, withVM(true, "cpu", "x86-64-v2-AES"), withOldSecondNode)
}

func TestEachListedModelAndMachineCanBeSetAndStarted(t *testing.T) {
	for _, version := range []proxmoxtest.Version{proxmoxtest.Version84, proxmoxtest.Version91} {
		inRig(t, func(t *testing.T, r rig) {
			for key, names := range map[string]map[any]map[string]any{
				"cpu":     r.ok("GET /nodes/pve1/capabilities/qemu/cpu").rows("name"),
				"machine": r.ok("GET /nodes/pve1/capabilities/qemu/machines").rows("id"),
			} {
				require.Greater(t, len(names), 30)
				for name := range names {
					r.ok("PUT "+vm100+"/config", key, name.(string))
					r.ok("POST " + vm100 + "/status/start")
					require.True(t, r.vm(100).Running, name)
					r.ok("POST " + vm100 + "/status/stop")
				}
			}
		}, withVM(false), withOldSecondNode, func(cfg *proxmoxtest.Config) {
			cfg.Version, cfg.Timing, cfg.NoTLS = version, proxmoxtest.Timing{}, true
		})
	}
}

func TestACustomModelMustExistAndNeedsSysAudit(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		user := r.granted(proxmoxtest.Grant{Path: "/vms", Role: "PVEVMAdmin"})
		assert.Contains(t, r.ok("GET /nodes/pve1/capabilities/qemu/cpu").rows("name"), "custom-mine")
		assert.NotContains(t, user.ok("GET /nodes/pve1/capabilities/qemu/cpu").rows("name"), "custom-mine")
		assert.Equal(t, 400, r.call("PUT "+vm100+"/config", "cpu", "custom-other").status)
		assert.Equal(t, "Permission check failed (/nodes, Sys.Audit)", user.call("PUT "+vm100+"/config", "cpu", "custom-mine").reason)
		r.ok("PUT "+vm100+"/config", "cpu", "custom-mine")
		user.ok("PUT "+vm100+"/config", "cpu", "custom-mine,hidden=1")
	}, withVM(false), withOldSecondNode)
}
