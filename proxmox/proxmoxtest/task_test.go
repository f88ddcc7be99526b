package proxmoxtest_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func (r rig) deleteISO() rigReply { return r.ok("DELETE /nodes/pve1/storage/local/content/iso/a.iso") }

func TestWithZeroTimingATaskHasEndedByItsFirstPoll(t *testing.T) {
	cfg := proxmoxtest.Demo()
	cfg.Timing = proxmoxtest.Timing{}
	r := newRig(t, cfg)
	for vmid := 100; vmid < 120; vmid++ {
		upid := r.cloneTo(fmt.Sprint(vmid)).data
		assert.Equal(t, "OK", r.ok(fmt.Sprintf("GET /nodes/pve1/tasks/%s/status", upid)).object()["exitstatus"])
	}
}

func TestTaskTimesFollowTypeJitterAndSeed(t *testing.T) {
	times := func(seed uint64) (list []time.Duration) {
		inRig(t, func(t *testing.T, r rig) {
			start := time.Now()
			for range 20 {
				r.deleteISO()
			}
			assert.Equal(t, 40*time.Millisecond, time.Since(start))
			require.NoError(t, r.Idle(t.Context()))
			for _, task := range r.Tasks() {
				list = append(list, task.Ended.Sub(task.Started))
				assert.InDelta(t, 3*time.Second, list[len(list)-1], float64(time.Second))
			}
		}, func(c *proxmoxtest.Config) {
			c.Seed = seed
			c.Timing = proxmoxtest.Timing{
				Task: time.Hour, Tasks: map[string]time.Duration{"imgdel": 3 * time.Second}, Jitter: 1.0 / 3,
				Request: 2 * time.Millisecond,
			}
		})
		return list
	}
	assert.Equal(t, times(1), times(1))
	assert.NotEqual(t, times(1), times(2))
}

func TestAStoppedTaskCleansUp(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		r.SetTiming(proxmoxtest.Timing{Task: time.Hour})
		clone := r.cloneTo("100", "full", "1")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, r.Idle(ctx), context.DeadlineExceeded)

		stop := fmt.Sprint("DELETE /nodes/pve1/tasks/", clone.data)
		assert.Equal(t, "Permission check failed (/nodes/pve1, Sys.Modify)", r.granted().call(stop).reason)
		r.ok(stop)
		assert.Contains(t, r.exit(clone), "interrupt")
		assert.Len(t, r.VMs(), 1)
		assert.Empty(t, r.Leaks())
		r.ok(stop)
	})
}

func TestTheTaskListHidesRunningAndForeignTasksAndCutsAtFifty(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		r.SetTiming(proxmoxtest.Timing{})
		r.AddFault(proxmoxtest.Fault{Nth: 1, FailTask: "boom"})
		for range 55 {
			r.deleteISO()
		}
		r.SetTiming(proxmoxtest.Timing{Task: time.Hour})
		other := r.granted(proxmoxtest.Grant{Path: "/storage", Role: "PVEDatastoreAdmin"})
		running := other.deleteISO().data

		const list = "GET /nodes/pve1/tasks"
		assert.Len(t, r.ok(list).data, 50)
		assert.Len(t, r.ok(list, "limit", "99").data, 55)
		assert.Len(t, r.ok(list, "limit", "99", "source", "all", "start", "6").data, 50)
		assert.Empty(t, r.ok(list, "limit", "0").data)
		assert.Len(t, r.ok(list, "errors", "1").data, 1)
		assert.Len(t, r.ok(list, "statusfilter", "error,unknown", "source", "all").data, 2)
		assert.Empty(t, r.ok(list, "typefilter", "qmclone").data)
		assert.Empty(t, r.ok("GET /nodes/pve2/tasks").data)
		assert.Equal(t, "RUNNING", r.ok(list, "source", "active").rows("upid")[running]["status"])
		assert.Len(t, other.ok(list, "source", "all").data, 1)
		assert.Empty(t, other.ok("GET /cluster/tasks").data)
		assert.Len(t, r.ok("GET /cluster/tasks").data, 25, "the running one is among them")
		assert.Contains(t, r.ok(fmt.Sprintf("%s/%s/log", list, running)).rows("t"), "no content")
	})
}
