package provision_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func keptApart(s *provision.Spec) {
	s.HA, s.HARule = &proxmox.HAResource{}, true
	s.Placement.Group, s.Placement.Affinity = "db", placement.HardAntiAffinity
}

func dbMember(i int) provision.Spec { return web(named(fmt.Sprint("db-", i)), keptApart) }

// requireHARule checks that there is one rule, with exactly these VMs, and that HA has no complaint about it.
func (w *world) requireHARule(vms ...provision.VM) {
	w.Helper()
	rules, err := w.client().HA.Rules(w.ctx)
	require.NoError(w, err)
	require.Len(w, rules, 1)
	var vmids []int
	for _, vm := range vms {
		vmids = append(vmids, vm.Ref.ID)
	}
	require.ElementsMatch(w, vmids, rules[0].VMIDs)
	require.Equal(w, proxmox.HAKeepApart, rules[0].Kind)
	require.Equal(w, len(vms) < 2, rules[0].Disabled != nil && *rules[0].Disabled)
	require.Empty(w, rules[0].Problems)
}

func TestHARuleFollowsTheMembersOfAGroup(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		plan, err := w.provisioner().Plan(w.ctx, dbMember(0))
		require.NoError(w, err)
		require.Contains(w, plan.String(), "HA rule")

		vms := make([]provision.VM, 4)
		var wg sync.WaitGroup
		for i := range vms {
			wg.Go(func() {
				spec := dbMember(i)
				spec.Placement.Nodes = []string{fmt.Sprint("pve", i+1)}
				var err error
				vms[i], err = w.provisioner().Ensure(w.ctx, spec)
				assert.NoError(w, err)
			})
		}
		wg.Wait()
		w.requireHARule(vms...)
		require.Empty(w, writes(w.requests(func() { w.ensure(dbMember(0)) })))

		time.Sleep(time.Minute)
		require.NoError(w, w.provisioner().Destroy(w.ctx, dbMember(3)))
		w.requireHARule(vms[:3]...)
		require.NoError(w, w.provisioner().Release(w.ctx, dbMember(2), provision.ReleaseOptions{}))
		w.requireHARule(vms[:2]...)
		leaving := dbMember(1)
		leaving.HARule = false
		w.ensure(leaving)
		w.requireHARule(vms[0])
		require.NoError(w, w.provisioner().Release(w.ctx, dbMember(0), provision.ReleaseOptions{}))
		rules, err := w.client().HA.Rules(w.ctx)
		require.NoError(w, err)
		require.Empty(w, rules)
	})
}

func TestHARuleKeepsAGroupApartInAFailover(t *testing.T) {
	t.Parallel()
	for _, withRule := range []bool{true, false} {
		inWorld(t, demo(), func(w *world) {
			for i := range 2 {
				spec := dbMember(i)
				spec.HARule = withRule
				w.settledOn(fmt.Sprint("pve", i+1), spec)
			}
			require.NoError(w, w.SetNodeDown("pve2", true))
			time.Sleep(5 * time.Minute)
			vms := w.made()
			require.True(w, vms[0].Running && vms[1].Running)
			require.Equal(w, withRule, vms[0].Node != vms[1].Node)
		})
	}
}

func TestHARuleIsAFindingOnVersion8(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(func(cfg *proxmoxtest.Config) { cfg.Version = proxmoxtest.Version84 }), func(w *world) {
		report, err := w.provisioner().Preflight(w.ctx, dbMember(0))
		require.NoError(w, err)
		require.True(w, report.OK(), report)
		require.True(w, slices.ContainsFunc(report, func(f provision.Finding) bool { return f.Topic == provision.TopicVersion }), report)
		w.ensure(dbMember(0))
		require.Contains(w, w.warnings(), "HA rules need Proxmox VE 9.0")
		require.Empty(w, writes(w.requests(func() { w.ensure(dbMember(0)) })))
	})
}

func TestHARuleNeedsAHardGroupUnderHA(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		_, err := w.provisioner().Ensure(w.ctx, web(func(s *provision.Spec) { s.HARule = true }))
		require.ErrorContains(w, err, "needs HA")
		require.ErrorContains(w, err, "HardAntiAffinity")
	})
}
