//go:build acceptance

package acceptance

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

func TestOperationsOnAStoppedVM(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		on := r.storeOn(t, r.storesFor(t, proxmox.ContentImages)[0].node, proxmox.ContentImages)
		ref := r.blankVM(t, "operations", on)
		t.Run("errors have their class", func(t *testing.T) { r.errorClasses(t, ref) })
		t.Run("firewall", func(t *testing.T) { r.firewall(t, ref) })
		t.Run("snapshots", func(t *testing.T) { r.snapshots(t, ref) })
		t.Run("migrate", func(t *testing.T) { r.migrate(t, ref, on) })
	})
}

// Proxmox tells most failures apart only by their wording, which a release may change.
func (r *run) errorClasses(t *testing.T, ref proxmox.VMRef) {
	vms := r.client.VMs
	assert.ErrorIs(t, r.await(vms.Create(r.ctx, ref, &proxmox.VMConfig{}, proxmox.CreateOptions{Pool: r.pool})), proxmox.ErrExists)
	assert.ErrorIs(t, r.await(vms.Reset(r.ctx, ref)), proxmox.ErrNotRunning)
	assert.ErrorIs(t, r.client.Agent.Ping(r.ctx, ref), proxmox.ErrAgentUnavailable)
	assert.ErrorIs(t, r.await(vms.Resize(r.ctx, ref, "scsi9", disks.GiB, proxmox.ResizeOptions{})), proxmox.ErrNotFound)
	assert.ErrorIs(t, r.await(r.client.Snapshots.Rollback(r.ctx, ref, "absent", proxmox.RollbackOptions{})), proxmox.ErrNotFound)

	first, second := r.config(t, ref), r.config(t, ref)
	first.Cores, second.Cores = 2, 3
	require.NoError(t, vms.Update(r.ctx, ref, first))
	assert.ErrorIs(t, vms.Update(r.ctx, ref, second), proxmox.ErrConflict)
	assert.Equal(t, 2, r.config(t, ref).Cores)
}

func (r *run) firewall(t *testing.T, ref proxmox.VMRef) {
	rules := []proxmox.FirewallRule{
		{Direction: proxmox.FirewallIn, Action: proxmox.FirewallAccept, Macro: "ssh", Comment: "Zoë #1"},
		{Direction: proxmox.FirewallOut, Action: proxmox.FirewallDrop, Protocol: "tcp", DestinationPort: "25,8000:8099"},
	}
	for range 2 {
		require.NoError(t, r.client.Firewall.EnsureRules(r.ctx, ref, rules))
		r.readOnly(t, func() { require.NoError(t, r.client.Firewall.EnsureRules(r.ctx, ref, rules)) })
		have, err := r.client.Firewall.Rules(r.ctx, ref)
		require.NoError(t, err)
		require.Len(t, have, 2)
		assert.Equal(t, rules[0].Direction, have[0].Direction)
		slices.Reverse(rules)
	}
}

func (r *run) snapshots(t *testing.T, ref proxmox.VMRef) {
	snapshots := r.client.Snapshots
	err := r.await(snapshots.Create(r.ctx, ref, "before", proxmox.SnapshotOptions{}))
	if errors.Is(err, proxmox.ErrUnsupported) {
		t.Skip(err)
	}
	require.NoError(t, err)
	assert.ErrorIs(t, r.await(snapshots.Create(r.ctx, ref, "before", proxmox.SnapshotOptions{})), proxmox.ErrExists)

	cfg := r.config(t, ref)
	memory := cfg.MemoryMiB
	cfg.MemoryMiB *= 2
	require.NoError(t, r.client.VMs.Update(r.ctx, ref, cfg))
	require.NoError(t, r.await(snapshots.Rollback(r.ctx, ref, "before", proxmox.RollbackOptions{})))
	assert.Equal(t, memory, r.config(t, ref).MemoryMiB)

	require.NoError(t, r.await(snapshots.Delete(r.ctx, ref, "before", proxmox.DeleteSnapshotOptions{})))
	left, err := snapshots.List(r.ctx, ref)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func (r *run) migrate(t *testing.T, ref proxmox.VMRef, from store) {
	i := slices.IndexFunc(r.stores, func(s store) bool { return s.Name == from.Name && s.node != from.node })
	if i < 0 {
		t.Skipf("no other node has %s", from.Name)
	}
	require.NoError(t, r.await(r.client.VMs.Migrate(r.ctx, ref, r.stores[i].node, proxmox.MigrateOptions{})))
	_, err := r.client.VMs.Config(r.ctx, ref)
	assert.ErrorIs(t, err, proxmox.ErrVMNotFound)
	moved, err := r.client.VMs.Locate(r.ctx, ref.ID)
	require.NoError(t, err)
	assert.Equal(t, r.stores[i].node, moved.Node)
	r.hasDisks(t, moved, map[disks.Slot]disks.Size{"scsi0": 16 * disks.MiB})
}
