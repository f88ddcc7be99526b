package proxmox_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const pollPath = "/nodes/*/tasks/..."

func tasksTaking(d time.Duration, jitter float64) proxmoxtest.Config {
	cfg := proxmoxtest.Demo()
	cfg.Timing = proxmoxtest.Timing{Task: d, Jitter: jitter}
	return cfg
}

// beginTask starts the creation of an empty VM on pve2.
func beginTask(t *testing.T, client *proxmox.Client, vmid int) (upid proxmox.UPID) {
	t.Helper()
	params := url.Values{"vmid": {fmt.Sprint(vmid)}}
	assert.NoError(t, client.Do(t.Context(), http.MethodPost, "/nodes/pve2/qemu", params, &upid))
	return upid
}

func taskEnd(c *proxmoxtest.Cluster, upid proxmox.UPID) time.Time {
	for _, task := range c.Tasks() {
		if task.UPID == string(upid) {
			return task.Ended
		}
	}
	return time.Time{}
}

func TestATaskThatIsOverCostsOneRequest(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		upid := beginTask(t, simtest.Client(t, c), 100)
		stored := proxmox.UPID(string(upid) + "\r\n")
		result, err := simtest.Client(t, c).Tasks.Wait(t.Context(), stored)
		require.NoError(t, err)
		assert.Equal(t, proxmox.TaskResult{UPID: upid, Done: true, ExitStatus: "OK"}, result)

		result, err = simtest.Client(t, c).Tasks.Wait(t.Context(), proxmox.NoTask)
		require.NoError(t, err)
		assert.True(t, result.Done)
		assert.Len(t, requestsTo(c, http.MethodGet, ""), 1)
	})
}

func TestAFailedTaskIsAnErrorWithItsLog(t *testing.T) {
	onFakeClock(t, tasksTaking(time.Second, 0), func(t *testing.T, c *proxmoxtest.Cluster) {
		client := simtest.Client(t, c)
		c.AddFault(proxmoxtest.Fault{Method: http.MethodPost, FailTask: "cfs-lock 'storage-ceph' error: got lock request timeout"})
		upid := beginTask(t, client, 100)
		result, err := client.Tasks.Status(t.Context(), upid)
		require.NoError(t, err)
		assert.False(t, result.Done)

		for _, read := range []func(context.Context, proxmox.UPID) (proxmox.TaskResult, error){client.Tasks.Wait, client.Tasks.Status} {
			result, err = read(t.Context(), upid)
			assert.True(t, result.Done)
			failure, ok := errors.AsType[*proxmox.TaskError](err)
			require.True(t, ok, err)
			assert.Equal(t, upid, failure.UPID)
			assert.Contains(t, failure.Log[len(failure.Log)-1], "TASK ERROR")
			assert.ErrorContains(t, err, "task qmcreate 100 on pve2 failed")
			assert.ErrorIs(t, err, proxmox.ErrLockTimeout)
			assert.True(t, proxmox.Retryable(err))
			assert.False(t, errorDetail(t, err).NotRun, "a task has always begun")
		}
	})
}

func TestATaskWithWarningsIsASuccess(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		client := simtest.Client(t, c)
		c.AddFault(proxmoxtest.Fault{Method: http.MethodPost, WarnTask: "the pool is overcommitted"})
		result, err := client.Tasks.Wait(t.Context(), beginTask(t, client, 100))
		require.NoError(t, err)
		assert.Equal(t, "WARNINGS: 1", result.ExitStatus)
		assert.Equal(t, []string{"the pool is overcommitted"}, result.Warnings)
	})
}

func TestAKilledWorkerLeavesTheOutcomeUnknown(t *testing.T) {
	onFakeClock(t, tasksTaking(time.Second, 0), func(t *testing.T, c *proxmoxtest.Cluster) {
		client := simtest.Client(t, c)
		c.AddFault(proxmoxtest.Fault{Method: http.MethodPost, KillTask: true})
		result, err := client.Tasks.Wait(t.Context(), beginTask(t, client, 100))
		assert.True(t, result.Done)
		assert.ErrorIs(t, err, proxmox.ErrOutcomeUnknown)
		assert.False(t, proxmox.Retryable(err))
	})
}

func TestAFailedPollIsNotAFailedTask(t *testing.T) {
	for _, fault := range []proxmoxtest.Fault{
		{Status: 595, Message: "Connection refused", Times: 40}, {DropReply: true, Times: 40}, {Message: "ipcc_send_rec failed", Times: 5},
	} {
		onFakeClock(t, tasksTaking(time.Second, 0), func(t *testing.T, c *proxmoxtest.Cluster) {
			client := simtest.Client(t, c)
			fault.Path = pollPath
			c.AddFault(fault)
			_, err := client.Tasks.WaitAll(t.Context(), beginTask(t, client, 100), beginTask(t, client, 101))
			assert.NoError(t, err, "%+v", fault)
		})
	}
}

func TestAWaitThatRanOutOfTimeCanBeResumed(t *testing.T) {
	onFakeClock(t, tasksTaking(10*time.Minute, 0), func(t *testing.T, c *proxmoxtest.Cluster) {
		client := simtest.Client(t, c)
		upid := beginTask(t, client, 100)
		removeFault := c.AddFault(proxmoxtest.Fault{Path: pollPath, Status: 595, Message: "No route to host"})
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		result, err := client.Tasks.Wait(ctx, upid)
		assert.False(t, result.Done)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, err, proxmox.ErrNodeUnreachable, "it says why the polls failed")
		assert.False(t, proxmox.Retryable(err), "the work must not be started again")
		unfinished, ok := errors.AsType[*proxmox.WaitError](err)
		require.True(t, ok)

		removeFault()
		result, err = simtest.Client(t, c).Tasks.Wait(t.Context(), unfinished.UPID)
		require.NoError(t, err, "no limit but the context's")
		assert.True(t, result.Done)
	})
}

func TestAWaitEndsWhenItsTaskCannotBeRead(t *testing.T) {
	onFakeClock(t, tasksTaking(time.Minute, 0), func(t *testing.T, c *proxmoxtest.Cluster) {
		id, secret, err := c.AddToken()
		require.NoError(t, err)
		foreign := beginTask(t, simtest.Client(t, c), 100)
		results, err := simtest.Client(t, c, proxmox.WithToken(id, secret)).Tasks.WaitAll(t.Context(), foreign, foreign)
		assert.ErrorIs(t, err, proxmox.ErrPermission)
		assert.False(t, results[0].Done)

		_, err = simtest.Client(t, c).Tasks.Wait(t.Context(), mockUPID)
		assert.Equal(t, proxmox.ObjectTask, errorDetail(t, err).Missing)
	})
}

func TestTheEndOfATaskIsSeenSoon(t *testing.T) {
	for length, limit := range map[time.Duration]time.Duration{
		300 * time.Millisecond: 50 * time.Millisecond, 3 * time.Second: 270 * time.Millisecond, 12 * time.Second: 600 * time.Millisecond,
	} {
		onFakeClock(t, tasksTaking(length, 1.0/3), func(t *testing.T, c *proxmoxtest.Cluster) {
			client := simtest.Client(t, c)
			const runs = 6
			var total time.Duration
			for i := range runs {
				upid := beginTask(t, client, 100+i)
				_, err := client.Tasks.Wait(t.Context(), upid)
				require.NoError(t, err)
				delay := time.Since(taskEnd(c, upid))
				assert.LessOrEqual(t, delay, limit)
				total += delay
			}
			polls := len(requestsTo(c, http.MethodGet, pollPath)) / runs
			assert.Less(t, polls, 70, "polling slows down")
			t.Logf("tasks of %v: mean delay %v, %d polls", length, total/runs, polls)
		})
	}
}

func TestWaitersOnOneNodeShareTwentyPollsASecond(t *testing.T) {
	for name, listWorks := range map[string]bool{"through the list": true, "without the list": false} {
		onFakeClock(t, tasksTaking(2*time.Second, 1.0/3), func(t *testing.T, c *proxmoxtest.Cluster) {
			if !listWorks {
				c.AddFault(proxmoxtest.Fault{Path: "/nodes/*/tasks", Status: http.StatusNotImplemented, Message: "not implemented"})
			}
			client := simtest.Client(t, c)
			require.NoError(t, errors.Join(allAtOnce(100, func(i int) error {
				time.Sleep(time.Duration(i) * 10 * time.Millisecond)
				upid := beginTask(t, client, 100+i)
				_, err := client.Tasks.Wait(t.Context(), upid)
				if listWorks {
					assert.LessOrEqual(t, time.Since(taskEnd(c, upid)), 200*time.Millisecond)
				}
				return err
			})...))
			polls := requestsTo(c, http.MethodGet, "")
			for i := range polls[26:] {
				assert.GreaterOrEqual(t, polls[i+26].Time.Sub(polls[i].Time), time.Second, name)
			}
			assert.LessOrEqual(t, float64(len(polls)), 6+20*time.Since(polls[0].Time).Seconds(), name)
		})
	}
}

func TestAYoungTaskGainsFromThePollsOfNewerOnes(t *testing.T) {
	cfg := tasksTaking(2500*time.Millisecond, 0.1)
	onFakeClock(t, cfg, func(t *testing.T, c *proxmoxtest.Cluster) {
		client := simtest.Client(t, c)
		var upids []proxmox.UPID
		for i := range 5 {
			upids = append(upids, beginTask(t, client, 100+i))
		}
		c.SetTiming(proxmoxtest.Timing{Task: 700 * time.Millisecond})
		require.NoError(t, errors.Join(allAtOnce(len(upids)+1, func(i int) error {
			if i == len(upids) {
				time.Sleep(2100 * time.Millisecond)
				_, err := client.Tasks.Wait(t.Context(), beginTask(t, client, 200))
				return err
			}
			_, err := client.Tasks.Wait(t.Context(), upids[i])
			assert.LessOrEqual(t, time.Since(taskEnd(c, upids[i])), 50*time.Millisecond)
			return err
		})...))
	})
}

func TestFiftyVMsTakeLittleLongerThanTheirTasks(t *testing.T) {
	cfg := tasksTaking(200*time.Millisecond, 1.0/3)
	cfg.Timing.Tasks = map[string]time.Duration{"qmclone": 2 * time.Second, "qmstart": time.Second}
	cfg.Timing.Request = 2 * time.Millisecond
	onFakeClock(t, cfg, func(t *testing.T, c *proxmoxtest.Cluster) {
		client, start := simtest.Client(t, c), time.Now()
		work := make([]time.Duration, 50)
		require.NoError(t, errors.Join(allAtOnce(len(work), func(i int) error {
			node, vmid := fmt.Sprint("pve", 1+i%4), fmt.Sprint(100+i)
			vm := "/nodes/" + node + "/qemu/" + vmid
			for _, step := range []struct {
				method, path string
				params       url.Values
			}{
				{http.MethodPost, "/nodes/pve1/qemu/9000/clone", url.Values{"newid": {vmid}, "target": {node}}},
				{http.MethodPut, vm + "/resize", url.Values{"disk": {"scsi0"}, "size": {"20G"}}},
				{http.MethodPost, vm + "/config", url.Values{"cores": {"2"}}},
				{http.MethodPost, vm + "/status/start", nil},
			} {
				var upid proxmox.UPID
				if err := client.Do(t.Context(), step.method, step.path, step.params, &upid); err != nil {
					return err
				}
				began := time.Now()
				if _, err := client.Tasks.Wait(t.Context(), upid); err != nil {
					return err
				}
				work[i] += taskEnd(c, upid).Sub(began)
			}
			return nil
		})...))
		ratio := float64(time.Since(start)) / float64(slices.Max(work))
		assert.Less(t, ratio, 1.2)
		t.Logf("%.3f times the longest chain of tasks, with %d polls", ratio, len(requestsTo(c, http.MethodGet, "")))
	})
}

func TestOneWaiterLeavingDisturbsNoOther(t *testing.T) {
	onFakeClock(t, tasksTaking(time.Second, 0), func(t *testing.T, c *proxmoxtest.Cluster) {
		client := simtest.Client(t, c)
		upid := beginTask(t, client, 100)
		c.AddFault(proxmoxtest.Fault{Path: pollPath, Delay: 100 * time.Millisecond})
		errs := allAtOnce(2, func(i int) error {
			time.Sleep(time.Duration(i) * time.Millisecond)
			ctx, cancel := context.WithTimeout(t.Context(), []time.Duration{50 * time.Millisecond, time.Minute}[i])
			defer cancel()
			_, err := client.Tasks.Wait(ctx, upid)
			return err
		})
		assert.ErrorIs(t, errs[0], context.DeadlineExceeded)
		assert.NoError(t, errs[1])
		polls := len(c.Requests())
		time.Sleep(time.Minute)
		assert.Len(t, c.Requests(), polls, "nothing polls once nobody waits")
	})
}

func TestWaitAllReportsEveryTask(t *testing.T) {
	onFakeClock(t, tasksTaking(time.Second, 0.5), func(t *testing.T, c *proxmoxtest.Cluster) {
		client := simtest.Client(t, c)
		c.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Nth: 2, FailTask: "no space left"})
		upids := []proxmox.UPID{beginTask(t, client, 100), beginTask(t, client, 101), beginTask(t, client, 102)}
		results, err := client.Tasks.WaitAll(t.Context(), upids...)
		assert.ErrorContains(t, err, "no space left")
		for i, result := range results {
			assert.Equal(t, upids[i], result.UPID)
			assert.Equal(t, i != 1, result.ExitStatus == "OK")
			assert.True(t, result.Done)
		}
	})
}

func TestFollowReportsEachLineOnce(t *testing.T) {
	onFakeClock(t, tasksTaking(3*time.Second, 0), func(t *testing.T, c *proxmoxtest.Cluster) {
		client := simtest.Client(t, c)
		var upid proxmox.UPID
		require.NoError(t, client.Do(t.Context(), http.MethodPost, "/nodes/pve1/qemu/9000/clone",
			url.Values{"newid": {"100"}, "full": {"1"}}, &upid))
		c.AddFault(proxmoxtest.Fault{Path: "/nodes/*/tasks/*/log", Nth: 2, Message: "try later"})
		var lines []string
		result, err := client.Tasks.Follow(t.Context(), upid, func(p proxmox.TaskProgress) {
			lines = append(lines, p.Line)
		})
		require.NoError(t, err)
		assert.True(t, result.Done)
		assert.Equal(t, c.Tasks()[0].Log, lines)
	})
}

func TestFollowKeepsTheLatestPercentage(t *testing.T) {
	client, mock := onMock(t)
	mock.RegisterResponder(http.MethodGet, "=~/status$", dataReply(`{"status":"stopped","exitstatus":"OK"}`))
	mock.RegisterResponderWithQuery(http.MethodGet, mockRoot+"/nodes/pve1/tasks/"+url.PathEscape(string(mockUPID))+"/log", "limit=0",
		dataReply(`[{"t":"create full clone"},{"t":"transferred 0.5 GiB of 2.0 GiB (25.10%)"},{"t":"  32768K .... 75% 11.2M 9s"},{"t":"TASK OK"}]`))
	var percents []float64
	_, err := client.Tasks.Follow(t.Context(), mockUPID, func(p proxmox.TaskProgress) { percents = append(percents, p.Percent) })
	require.NoError(t, err)
	assert.Equal(t, []float64{0, 25.1, 75, 75}, percents)
}

func TestTasksAreListedAndStopped(t *testing.T) {
	onFakeClock(t, tasksTaking(time.Minute, 0), func(t *testing.T, c *proxmoxtest.Cluster) {
		client := simtest.Client(t, c)
		var upid proxmox.UPID
		for i := range 60 {
			upid = beginTask(t, client, 100+i)
		}
		lines, err := client.Tasks.Log(t.Context(), upid, proxmox.TaskLogOptions{})
		require.NoError(t, err)
		assert.Empty(t, lines, `not the made-up "no content"`)

		require.NoError(t, client.Tasks.Stop(t.Context(), upid))
		_, err = client.Tasks.Wait(t.Context(), upid)
		assert.ErrorContains(t, err, "interrupt")

		active, err := client.Tasks.List(t.Context(), "pve2", proxmox.TaskListOptions{Active: true})
		require.NoError(t, err)
		assert.Len(t, active, 59, "more than the server's default")
		stopped, err := client.Tasks.List(t.Context(), "pve2", proxmox.TaskListOptions{VMID: 159, Type: "qmcreate"})
		require.NoError(t, err)
		require.Len(t, stopped, 1)
		assert.Equal(t, upid, stopped[0].UPID)
		assert.True(t, stopped[0].Done)
		assert.False(t, stopped[0].Ended.IsZero())
	})
}

func TestTheLogOfAnUnknownTaskIsNotFound(t *testing.T) {
	for _, version := range []proxmoxtest.Version{proxmoxtest.Version84, proxmoxtest.Version91} {
		cfg := withoutDelays()
		cfg.Version = version
		onFakeClock(t, cfg, func(t *testing.T, c *proxmoxtest.Cluster) {
			const upid = "UPID:pve2:00000001:00000001:6A000000:qmstart:100:root@pam:"
			_, err := simtest.Client(t, c).Tasks.Log(t.Context(), upid, proxmox.TaskLogOptions{})
			assert.ErrorIs(t, err, proxmox.ErrNotFound, version)
		})
	}
}
