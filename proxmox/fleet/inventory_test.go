package fleet_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox/fleet"
	"github.com/pvekit/pvekit/proxmox/inventory"
	"github.com/pvekit/pvekit/proxmox/provision"
)

func TestPruningJudgesTheScopeOnADirectRead(t *testing.T) {
	t.Parallel()
	inWorld(t, func(w *world) {
		vmid := w.start(databases(2))["db-2"].VMID
		client := simtest.Client(w.T, w.Cluster)
		defer client.CloseIdleConnections()
		cache := inventory.New(client)
		ctx, stop := context.WithCancel(w.ctx)
		var watching sync.WaitGroup
		watching.Go(func() { assert.NoError(w, cache.Watch(ctx, nil, inventory.WatchOptions{})) })
		defer watching.Wait()
		defer stop()
		time.Sleep(time.Minute + time.Second)

		f := fleet.New(provision.New(client, "prod", provision.WithInventory(cache)))
		job := fleet.Apply{Prune: true, Scope: func(vm provision.VM) bool { return !slices.Contains(vm.Tags, "keep") }}
		status, err := f.Step(w.ctx, databases(1), job, "")
		require.NoError(w, err)
		require.Contains(w, status.Progress, "destroy")
		require.NoError(w, w.SetVMConfig(vmid, "tags", w.byName()["db-2"].Config["tags"]+";keep"))
		for range 20 {
			status, err = f.Step(w.ctx, databases(1), job, status.Progress)
			require.NoError(w, err)
			time.Sleep(status.RetryAfter)
		}
		assert.Equal(w, []string{"db-1", "db-2"}, w.names())
	})
}
