package proxmoxtest_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func withRealHA(cfg *proxmoxtest.Config) {
	realRounds(cfg)
	cfg.HAResources = []proxmoxtest.HAResource{{VMID: 100}}
}

// afterHA lets time pass, and returns the resource's requested state and whether the VM runs.
func (r rig) afterHA(d time.Duration) []any {
	time.Sleep(d)
	return []any{r.ok("GET /cluster/ha/resources/vm:100").object()["state"], r.vm(100).Running}
}

func TestHARecordsAStopARoundLaterAndAStartAtOnce(t *testing.T) {
	for _, action := range []string{"stop", "shutdown"} {
		inRig(t, func(t *testing.T, r rig) {
			require.Equal(t, "OK", r.run("POST "+vm100+"/status/"+action))
			assert.Equal(t, []any{"started", true}, r.afterHA(9*time.Second))
			assert.Equal(t, []any{"stopped", true}, r.afterHA(2*time.Second))
			assert.Equal(t, []any{"stopped", false}, r.afterHA(time.Minute))
			require.Equal(t, "OK", r.run("POST "+vm100+"/status/start"))
			assert.Equal(t, []any{"started", false}, r.afterHA(0))
		}, withVM(true), withRealHA)
	}
}

func TestHAForgetsAStopWhenTheResourceChangesStateFirst(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		r.ok("POST " + vm100 + "/status/start")
		r.ok("POST " + vm100 + "/status/stop")
		assert.Equal(t, []any{"started", true}, r.afterHA(time.Minute), "the manager still had it as stopped")

		r.ok("POST "+vm100+"/migrate", "target", "pve2", "online", "1")
		time.Sleep(12 * time.Second)
		require.Equal(t, "migrate", r.vm(100).Config["lock"])
		r.ok("POST " + vm100 + "/status/stop")
		assert.Equal(t, []any{"started", true}, r.afterHA(time.Minute), "the migration ended first")

		r.ok("POST /nodes/pve2/qemu/100/status/stop")
		assert.Equal(t, []any{"stopped", false}, r.afterHA(time.Minute))
	}, withVM(false), withRealHA)
}

func TestHARecoversOnlyTheConfig(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		require.NoError(t, r.SetNodeDown("pve1", true))
		assert.Equal(t, []any{"started", false}, r.via("pve2").afterHA(5*time.Minute))
		assert.Equal(t, "pve2", r.vm(100).Node)
		assert.Contains(t, r.lastLog(), "no such logical volume pve/vm-100-disk-0")
	}, withVM(true, "scsi0", "local-lvm:1"), withRealHA)
}

func TestDisarmedHALeavesItsResourcesAlone(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		r.SetHADisarmed(true)
		assert.Equal(t, map[string]any{"managed": 0.0}, r.ok("GET " + vm100 + "/status/current").object()["ha"])
		assert.Contains(t, r.ok("POST "+vm100+"/status/stop").data, ":qmstop:")
		assert.Equal(t, []any{"started", false}, r.afterHA(time.Minute))
		r.SetHADisarmed(false)
		assert.Equal(t, []any{"started", true}, r.afterHA(time.Minute))
	}, withVM(true), withRealHA)
}
