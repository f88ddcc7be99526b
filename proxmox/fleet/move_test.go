package fleet_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/fleet"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func (w *world) migrations() (count int) {
	for _, r := range w.Requests() {
		if r.Method == http.MethodPost && strings.HasSuffix(r.Path, "/migrate") {
			count++
		}
	}
	return count
}

func TestDrainMovesEachMemberOnceAndNoOther(t *testing.T) {
	t.Parallel()
	inEachForm(t, func(w *world, run form) {
		w.start(databases(4, stateful, on("pve1", "pve2")))
		set, job := databases(4, stateful), fleet.Drain{Node: " PVE1"}
		w.requirePlan(set, job, `(move db-\d to pve[34]\n?){2}`)
		require.NoError(w, run(w, set, job))
		require.Equal(w, map[string]int{"pve2": 2, "pve3": 1, "pve4": 1}, w.nodes())
		require.Equal(w, []int{2, 0}, []int{w.migrations(), w.mostDown})
		w.requirePlan(set, job, "nothing to do")
		w.requirePlan(set, fleet.Apply{}, "nothing to do")
	})
}

func TestDrainMovesNothingUnlessAllCanGo(t *testing.T) {
	t.Parallel()
	inWorld(t, func(w *world) {
		set := databases(4, rule(placement.HardAntiAffinity))
		w.start(set)
		n := len(w.Requests())
		require.ErrorIs(w, blocking(w, set, fleet.Drain{Node: "pve2"}), placement.ErrNoFit)
		require.ErrorIs(w, blocking(w, set, fleet.Drain{Node: "pve9"}), proxmox.ErrInvalid)
		w.requireNoWritesSince(n)
	})
}

func TestDrainKeepsAGroupTogetherOnANodeThatHasItsBridge(t *testing.T) {
	t.Parallel()
	inWorld(t, func(w *world) {
		bridged := func(s *provision.Spec) { s.NICs = map[int]proxmox.NIC{0: {Bridge: "vmbr1"}} }
		w.start(databases(2, bridged, rule(placement.HardAffinity), on("pve1")))
		require.NoError(w, blocking(w, databases(2, bridged, rule(placement.HardAffinity)), fleet.Drain{Node: "pve1"}))
		require.Equal(w, map[string]int{"pve4": 2}, w.nodes())
	}, func(cfg *proxmoxtest.Config) {
		cfg.Nodes[0].Bridges, cfg.Nodes[3].Bridges = []string{"vmbr0", "vmbr1"}, []string{"vmbr0", "vmbr1"}
	})
}

func TestRebalanceMakesTheFewestMoves(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		count      int
		was, is    []func(*provision.Spec)
		job        fleet.Rebalance
		moves, max int
	}{
		"by load":            {count: 6, was: specs(ungrouped, on("pve1", "pve2")), is: specs(ungrouped), moves: 2, max: 2},
		"within tolerance":   {count: 3, was: specs(ungrouped, on("pve1")), is: specs(ungrouped), job: fleet.Rebalance{Tolerance: 0.1}, max: 3},
		"by a soft rule":     {count: 3, was: specs(on("pve1")), job: fleet.Rebalance{Tolerance: 1}, moves: 2, max: 1},
		"by a hard rule":     {count: 3, was: specs(on("pve1", "pve2")), is: specs(rule(placement.HardAntiAffinity)), moves: 1, max: 1},
		"to an allowed node": {count: 2, was: specs(on("pve1", "pve2")), is: specs(on("pve2")), moves: 1, max: 2},
		"kept together":      {count: 2, was: specs(on("pve1")), is: specs(rule(placement.SoftAffinity)), max: 2},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.start(databases(tc.count, tc.was...))
				require.NoError(w, blocking(w, databases(tc.count, tc.is...), tc.job))
				most := 0
				for _, count := range w.nodes() {
					most = max(most, count)
				}
				require.Equal(w, []int{tc.moves, tc.max, 0}, []int{w.migrations(), most, w.mostDown})
			})
		})
	}
}

func specs(edits ...func(*provision.Spec)) []func(*provision.Spec) { return edits }

func TestRebalanceSaysWhyARuleCannotBeKept(t *testing.T) {
	t.Parallel()
	inWorld(t, func(w *world) {
		w.start(databases(3, on("pve1")))
		_, err := w.plan(databases(3, on("pve1", "pve2"), rule(placement.HardAntiAffinity)), fleet.Rebalance{})
		require.ErrorIs(w, err, placement.ErrNoFit)
		require.ErrorContains(w, err, "breaks a rule on pve1")
	})
}

func TestAMoveThatFailedIsNotGoneOnWithAgainstTheRules(t *testing.T) {
	t.Parallel()
	failedDrain := func(w *world) (from, to string) {
		set := databases(1, rule(placement.HardAntiAffinity))
		from = w.start(set)["db-1"].Node
		w.AddFault(proxmoxtest.Fault{Method: "POST", Path: "/nodes/*/qemu/*/migrate", FailTask: "no way", Hook: func(r proxmoxtest.Request) {
			to = r.Params.Get("target")
		}})
		require.ErrorContains(w, blocking(w, set, fleet.Drain{Node: from}), "no way")
		w.ClearFaults()
		return from, to
	}
	inWorld(t, func(w *world) {
		from, to := failedDrain(w)
		set := databases(2, rule(placement.HardAntiAffinity))
		on(to)(&set.VMs[1])
		w.start(set)
		require.NoError(w, stepwise(true)(w, set, fleet.Drain{Node: from}))
		require.NotContains(w, []string{from, to}, w.byName()["db-1"].Node)
	})
	inWorld(t, func(w *world) {
		from, to := failedDrain(w)
		require.NoError(w, blocking(w, databases(1), fleet.Drain{Node: to}))
		require.Equal(w, []any{from, 1}, []any{w.byName()["db-1"].Node, w.migrations()})
		w.requirePlan(databases(1), fleet.Drain{Node: to}, "nothing to do")
	})
}

func TestDrainDoesNotWaitForWorkThatWasCutOff(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		job  fleet.Job
		says string
	}{
		"apply": {fleet.Apply{}, "is not built yet"},
		"roll":  {fleet.Roll{}, "is being replaced"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				if name == "roll" {
					w.start(databases(1, stateful))
				}
				set := databases(1, stateful, renewed)
				ctx, f, kill := w.mortal()
				w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: "/nodes/*/qemu/*/clone", Nth: 1, After: true,
					Hook: func(proxmoxtest.Request) { kill() }})
				require.Error(w, f.Run(ctx, set, tc.job))
				time.Sleep(time.Minute) // the clone ends
				vms, err := w.provisioner().List(w.ctx)
				require.NoError(w, err)
				drain, began := fleet.Drain{Node: vms[0].Ref.Node}, time.Now()

				require.ErrorContains(w, blocking(w, set, drain), tc.says)
				require.Less(w, time.Since(began), time.Minute)
				require.NoError(w, blocking(w, set, tc.job))
				require.NoError(w, blocking(w, set, drain))
				require.Zero(w, w.nodes()[drain.Node])
			})
		})
	}
}
