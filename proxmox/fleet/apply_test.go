package fleet_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/fleet"
	"github.com/pvekit/pvekit/proxmox/provision"
)

func (w *world) names() []string { return slices.Sorted(maps.Keys(w.byName())) }

func TestApplyMakesChangesAndPrunes(t *testing.T) {
	t.Parallel()
	inEachForm(t, func(w *world, run form) {
		w.start(databases(3, stateful))
		_, err := w.provisioner().EnsureTemplate(w.ctx, provision.Spec{Name: "golden", Source: provision.Template{Name: "debian-13"}})
		require.NoError(w, err)
		set := databases(4, stateful, func(s *provision.Spec) { s.Tags = []string{"new"} })
		set.VMs = slices.Delete(set.VMs, 1, 3)

		w.requirePlan(set, fleet.Apply{}, "change db-1\ncreate db-4")
		job := fleet.Apply{Prune: true, Scope: func(vm provision.VM) bool { return vm.Name != "db-3" }}
		w.requirePlan(set, job, "change db-1\ncreate db-4\ndestroy db-2")
		require.NoError(w, run(w, set, job))
		require.Equal(w, []string{"db-1", "db-3", "db-4"}, w.names())
		require.Contains(w, w.byName()["db-1"].Config["tags"], "new")
		require.Contains(w, w.events, "destroy db-2")
		w.requireNoLeaks()
		w.requirePlan(set, job, "nothing to do")

		require.ErrorIs(w, run(w, fleet.Set{}, fleet.Apply{Prune: true}), proxmox.ErrInvalid)
		require.NoError(w, run(w, fleet.Set{}, fleet.Apply{Prune: true, AllowEmpty: true}))
		require.Len(w, w.VMs(), 3, "the templates stay")
	})
}

func TestApplyGoesOnAfterAFailureButPrunesNothing(t *testing.T) {
	t.Parallel()
	inEachForm(t, func(w *world, run form) {
		before := w.start(databases(2))
		set := databases(3, func(s *provision.Spec) { s.Replacement.Allow = true })
		set.VMs = slices.Delete(set.VMs, 1, 2)
		set.VMs[0].Generation = "2"

		err := run(w, set, fleet.Apply{Prune: true, Concurrency: 1})
		require.ErrorIs(w, err, provision.ErrNeedsReplacement)
		require.ErrorContains(w, err, "only in a Roll")
		require.Equal(w, []string{"db-1", "db-2", "db-3"}, w.names())
		require.Equal(w, before["db-1"], w.byName()["db-1"])
	})
}

func TestApplyPrunesNothingWhileAGuestCannotBeRead(t *testing.T) {
	t.Parallel()
	inWorld(t, func(w *world) {
		away := w.start(databases(3))["db-3"].Node
		require.NoError(w, w.SetNodeDown(away, true))
		require.ErrorIs(w, blocking(w, databases(1), fleet.Apply{Prune: true}), proxmox.ErrNodeUnreachable)
		require.Len(w, w.names(), 3)
	})
}

func TestABadSetOrJobIsRefusedWithoutARequest(t *testing.T) {
	t.Parallel()
	inWorld(t, func(w *world) {
		twice := databases(2)
		twice.VMs[1].Name = " DB-1"
		require.ErrorContains(w, blocking(w, twice, fleet.Apply{}), "twice")
		for _, job := range []fleet.Job{nil, fleet.Roll{MaxDown: -1}, fleet.Drain{}, fleet.Rebalance{Tolerance: 2}, fleet.Apply{Concurrency: -1}} {
			require.ErrorIs(w, blocking(w, databases(1), job), proxmox.ErrInvalid)
		}
		require.Empty(w, w.Requests())
	})
}

func TestAProgressCannotMakeAStepDestroy(t *testing.T) {
	t.Parallel()
	inWorld(t, func(w *world) {
		w.start(databases(2))
		status, err := w.fleet().Step(w.ctx, databases(1), fleet.Apply{Prune: true, Scope: func(provision.VM) bool { return true }}, "")
		require.NoError(w, err)
		require.Contains(w, status.Progress, "destroy")
		for _, job := range []fleet.Job{fleet.Apply{}, fleet.Apply{Prune: true, Scope: func(provision.VM) bool { return false }}} {
			n := len(w.Requests())
			_, err = w.fleet().Step(w.ctx, databases(1), job, status.Progress)
			require.NoError(w, err)
			w.requireNoWritesSince(n)
		}
	})
}
