package proxmox_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/pvekit/pvekit/proxmox"
)

func TestEnsuringAPoolMakesItsParentsAndSettles(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		l.settles(func() error { return l.Pools.Ensure(l.ctx, "/team/ci/", proxmox.PoolOptions{Comment: new("a=b; c")}) })
		require.NoError(t, l.Pools.Ensure(l.ctx, "team/ci", proxmox.PoolOptions{}))
		pools, err := l.Pools.List(l.ctx)
		require.NoError(t, err)
		assert.Equal(t, []proxmox.Pool{{Name: "team"}, {Name: "team/ci", Comment: "a=b; c"}}, pools)

		assert.ErrorContains(t, l.Pools.Delete(l.ctx, "team"), "is not empty")
		for range 2 {
			require.NoError(t, l.Pools.Delete(l.ctx, "team/ci"))
		}
		_, err = l.Pools.Get(l.ctx, "team/ci")
		assert.ErrorIs(t, err, proxmox.ErrNotFound)
		_, err = l.Pools.Get(l.ctx, " ")
		assert.ErrorIs(t, err, proxmox.ErrInvalid)
	})
}

func TestRivalsMayEnsureTheSameThing(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		var group errgroup.Group
		for range 8 {
			group.Go(func() error { return l.Pools.Ensure(l.ctx, "a/b", proxmox.PoolOptions{}) })
			group.Go(func() error { return l.HA.EnsureResource(l.ctx, proxmox.HAResource{VMID: 101}) })
		}
		assert.NoError(t, group.Wait())
	})
}

func TestAVMMovesBetweenPoolsOnlyWhenAsked(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		require.NoError(t, l.Pools.Ensure(l.ctx, "old/new", proxmox.PoolOptions{}))
		require.NoError(t, l.Pools.AddVM(l.ctx, "old", 100, proxmox.PoolVMOptions{}))
		assert.ErrorContains(t, l.Pools.AddVM(l.ctx, "old/new", 100, proxmox.PoolVMOptions{}), "belongs already to pool 'old'")
		for range 2 {
			require.NoError(t, l.Pools.AddVM(l.ctx, "old/new", 100, proxmox.PoolVMOptions{Move: true}))
			require.NoError(t, l.Pools.AddStorage(l.ctx, "old/new", "ceph"))
		}
		pool, err := l.Pools.Get(l.ctx, "old/new")
		require.NoError(t, err)
		assert.Equal(t, proxmox.Pool{Name: "old/new", VMIDs: []int{100}, Storages: []string{"ceph"}}, pool)

		for range 2 {
			require.NoError(t, l.Pools.RemoveVM(l.ctx, "old/new", 100))
			require.NoError(t, l.Pools.RemoveStorage(l.ctx, "old/new", "ceph"))
		}
		assert.NoError(t, l.Pools.Delete(l.ctx, "old/new"))
	})
}
