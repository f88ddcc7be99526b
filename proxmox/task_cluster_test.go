package proxmox_test

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func beginOnEachNode(t *testing.T, client *proxmox.Client) []proxmox.UPID {
	upids := make([]proxmox.UPID, 4)
	for i := range upids {
		path := fmt.Sprintf("/nodes/pve%d/qemu", i+1)
		require.NoError(t, client.Do(t.Context(), http.MethodPost, path, url.Values{"vmid": {fmt.Sprint(100 + i)}}, &upids[i]))
	}
	return upids
}

func TestWaitsOnSeveralNodesShareTheClustersTaskList(t *testing.T) {
	onFakeClock(t, tasksTaking(2*time.Second, 0.1), func(t *testing.T, c *proxmoxtest.Cluster) {
		client := simtest.Client(t, c)
		c.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Nth: 2, FailTask: "no space left"})
		upids, began := beginOnEachNode(t, client), time.Now()
		results, err := client.Tasks.WaitAll(t.Context(), upids...)
		assert.ErrorContains(t, err, "no space left")
		for i, result := range results {
			assert.Equal(t, i != 1, result.ExitStatus == "OK")
		}
		assert.Less(t, time.Since(began), 2400*time.Millisecond)
		assert.Less(t, len(requestsTo(c, http.MethodGet, "")), 30, "a node alone takes as many")
	})
}

func TestAWaitDoesNotDependOnTheClustersTaskList(t *testing.T) {
	for name, answer := range map[string]func([]proxmox.UPID) (any, error){
		"fails":           func([]proxmox.UPID) (any, error) { return nil, assert.AnError },
		"lacks the tasks": func([]proxmox.UPID) (any, error) { return []string{}, nil },
		"is out of date": func(upids []proxmox.UPID) (any, error) {
			var rows []map[string]proxmox.UPID
			for _, upid := range upids {
				rows = append(rows, map[string]proxmox.UPID{"upid": upid})
			}
			return rows, nil
		},
	} {
		onFakeClock(t, tasksTaking(time.Second, 0), func(t *testing.T, c *proxmoxtest.Cluster) {
			client := simtest.Client(t, c)
			upids, began := beginOnEachNode(t, client), time.Now()
			require.NoError(t, c.Handle("GET /cluster/tasks", func(proxmoxtest.Request) (any, error) { return answer(upids) }))
			_, err := client.Tasks.WaitAll(t.Context(), upids...)
			require.NoError(t, err, name)
			assert.Less(t, time.Since(began), 6*time.Second, name)
			assert.NotEmpty(t, requestsTo(c, http.MethodGet, "/cluster/tasks"), name)
		})
	}
}
