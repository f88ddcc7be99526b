package proxmox_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func (l vmLab) foundIDs(found []proxmox.FoundVM, err error) (ids []int) {
	l.t.Helper()
	require.NoError(l.t, err)
	for _, vm := range found {
		ids = append(ids, vm.Ref.ID)
	}
	return ids
}

func TestVMsAreFoundByEachField(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		require.NoError(t, l.cluster.AddVM(proxmoxtest.VM{VMID: 300, Node: "pve1", Container: true, Config: keyValues{"tags": "a"}}))
		require.NoError(t, l.Pools.Ensure(l.ctx, "ci", proxmox.PoolOptions{}))
		require.NoError(t, l.Pools.AddVM(l.ctx, "ci", 101, proxmox.PoolVMOptions{}))
		for _, tc := range []struct {
			sel  proxmox.VMSelector
			want []int
		}{
			{proxmox.VMSelector{}, []int{100, 101, 9000}},
			{proxmox.VMSelector{VMID: 101}, []int{101}},
			{proxmox.VMSelector{Name: " WEB "}, []int{100}},
			{proxmox.VMSelector{Tags: []string{"A"}}, []int{100, 101}},
			{proxmox.VMSelector{Tags: []string{"b", "a"}}, []int{100}},
			{proxmox.VMSelector{Tags: []string{"a"}, ExactTags: true}, []int{101}},
			{proxmox.VMSelector{UUID: strings.ToUpper(storedUUID)}, []int{100}},
			{proxmox.VMSelector{Node: "pve1"}, []int{100, 9000}},
			{proxmox.VMSelector{Pool: "ci"}, []int{101}},
			{proxmox.VMSelector{Name: "web", Node: "pve2"}, nil},
		} {
			assert.Equal(t, tc.want, l.foundIDs(l.VMs.Find(l.ctx, tc.sel)), tc.sel)
		}
	})
}

func TestFindOneWantsExactlyOne(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		for _, text := range []string{"proxmox://" + storedUUID, "proxmox://home/100"} {
			id, err := proxmox.ParseProviderID(text)
			require.NoError(t, err)
			vm, err := l.VMs.FindOne(l.ctx, id.Selector())
			require.NoError(t, err)
			assert.Equal(t, proxmox.FoundVM{Ref: labStopped, Name: "web", Tags: []string{"a", "b"}}, vm)
		}
		_, err := l.VMs.FindOne(l.ctx, proxmox.VMSelector{Name: "absent"})
		assert.ErrorIs(t, err, proxmox.ErrVMNotFound)
		_, err = l.VMs.FindOne(l.ctx, proxmox.VMSelector{Tags: []string{"a"}})
		assert.ErrorContains(t, err, "VM 100 on pve1, VM 101 on pve2")
		_, err = l.VMs.FindOne(l.ctx, proxmox.ProviderID{}.Selector())
		assert.ErrorContains(t, err, "give its ID")
	})
}

func TestFindSeesThroughTheStaleList(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		l.done(l.VMs.Clone(l.ctx, labTemplate, 200, proxmox.CloneOptions{Name: "fresh"}))
		assert.Equal(t, []int{200}, l.foundIDs(l.VMs.Find(l.ctx, proxmox.VMSelector{Name: "fresh"})))

		require.NoError(t, l.VMs.Update(l.ctx, labRunning, &proxmox.VMConfig{Name: "renamed"}))
		assert.Empty(t, l.foundIDs(l.VMs.Find(l.ctx, proxmox.VMSelector{Name: "db"})))

		l.done(l.VMs.MakeTemplate(l.ctx, labStopped))
		assert.Equal(t, []int{100}, l.foundIDs(l.VMs.Templates(l.ctx, proxmox.VMSelector{Tags: []string{"a"}})))
	}, func(cfg *proxmoxtest.Config) { cfg.Timing.Statistics = time.Hour })
}

func TestEveryNodesCopyOfATemplateIsFound(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		config := keyValues{"template": "1", "tags": "debian-13", "scsi0": "local-lvm:2"}
		require.NoError(t, l.cluster.AddVM(proxmoxtest.VM{VMID: 9001, Node: "pve2", Config: config}))
		l.done(l.VMs.Clone(l.ctx, labTemplate, 200, proxmox.CloneOptions{})) // which inherits the tag
		found, err := l.VMs.Templates(l.ctx, proxmox.VMSelector{Tags: []string{"debian-13"}})
		require.Equal(t, []int{9000, 9001}, l.foundIDs(found, err))
		assert.Equal(t, "pve2", found[1].Ref.Node)
	})
}

func TestAVMThatMovedIsNotGone(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		l.done(l.VMs.Migrate(l.ctx, labStopped, "pve3", proxmox.MigrateOptions{}))
		_, err := l.VMs.Config(l.ctx, labStopped)
		assert.ErrorIs(t, err, proxmox.ErrVMNotFound)
		assert.NotErrorIs(t, err, proxmox.ErrVMGone)

		ref, err := l.VMs.Locate(l.ctx, labStopped.ID)
		require.NoError(t, err)
		assert.Equal(t, proxmox.VMRef{Node: "pve3", ID: labStopped.ID}, ref)
	})
}

func TestAVMThatTheCallerMayNotSeeIsNotGone(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		client := l.withGrants(proxmoxtest.Grant{Path: "/vms/100", Role: "PVEVMAdmin"})
		_, err := client.VMs.Locate(l.ctx, labRunning.ID)
		assert.ErrorIs(t, err, proxmox.ErrPermission)
		assert.NotErrorIs(t, err, proxmox.ErrNotFound)
	})
}

func TestAVMOnANodeThatIsDownIsNotGone(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		uuid := l.config(labRunning).SMBIOS.UUID
		require.NoError(t, l.cluster.SetNodeDown(labRunning.Node, true))
		_, err := l.VMs.Config(l.ctx, labRunning)
		assert.ErrorIs(t, err, proxmox.ErrNodeUnreachable)
		assert.NotErrorIs(t, err, proxmox.ErrNotFound)
		assert.Equal(t, []int{101}, l.foundIDs(l.VMs.Find(l.ctx, proxmox.VMSelector{Name: "db"})))

		time.Sleep(6 * time.Minute) // the list forgets the names on that node
		ref, err := l.VMs.Locate(l.ctx, labRunning.ID)
		require.NoError(t, err)
		assert.Equal(t, labRunning, ref)
		assert.Equal(t, []int{100, 101}, l.foundIDs(l.VMs.Find(l.ctx, proxmox.VMSelector{Tags: []string{"a"}})))
		assert.Equal(t, []int{100}, l.foundIDs(l.VMs.Find(l.ctx, proxmox.VMSelector{UUID: storedUUID})))
		for _, sel := range []proxmox.VMSelector{{Name: "db"}, {UUID: uuid}} {
			_, err = l.VMs.FindOne(l.ctx, sel)
			assert.ErrorIs(t, err, proxmox.ErrNodeUnreachable)
			assert.NotErrorIs(t, err, proxmox.ErrNotFound)
		}
		found, err := l.VMs.Templates(l.ctx, proxmox.VMSelector{Name: "debian-13"})
		assert.ErrorContains(t, err, "cannot tell whether VM 101 on pve2 matches")
		assert.Len(t, found, 1)
	})
}
