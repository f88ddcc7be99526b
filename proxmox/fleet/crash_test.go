package fleet_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/fleet"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// trial is one job, from one fleet to another.
type trial struct {
	name     string
	from, to fleet.Set
	job      func(*world) fleet.Job
	mostDown int
	check    func(w *world, before map[string]proxmoxtest.VM)
}

func trials() []trial {
	localSeed := func(s *provision.Spec) { s.CloudInit.Storage = "local" }
	spread := func(w *world, _ map[string]proxmoxtest.VM) {
		require.Len(w, w.nodes(), 2)
		for _, vm := range w.byName() {
			require.True(w, vm.Running)
			require.NotContains(w, vm.Config["description"], "fleet-")
		}
	}
	return []trial{
		{name: "apply", from: databases(2, stateful), to: fleet.Set{VMs: databases(3, stateful).VMs[1:]}, mostDown: 1,
			job:   func(*world) fleet.Job { return fleet.Apply{Prune: true} },
			check: func(w *world, _ map[string]proxmoxtest.VM) { require.Equal(w, []string{"db-2", "db-3"}, w.names()) }},
		{name: "roll", from: databases(2, stateful), to: databases(2, stateful, renewed), mostDown: 1,
			job: func(w *world) fleet.Job { return w.hooks(fleet.Roll{}) },
			check: func(w *world, before map[string]proxmoxtest.VM) {
				w.requireRenewed(before)
				require.Equal(w, []string{"before db-1", "after db-1", "before db-2", "after db-2"}, w.hookCalls())
			}},
		{name: "roll of containers", from: caches(2, ""), to: caches(2, "2"), mostDown: 1,
			job: func(*world) fleet.Job { return fleet.Roll{} }, check: (*world).requireRenewed},
		{name: "drain", from: databases(2, stateful, localSeed, on("pve2")), to: databases(2, stateful, localSeed),
			job: func(*world) fleet.Job { return fleet.Drain{Node: "pve2"} },
			check: func(w *world, before map[string]proxmoxtest.VM) {
				spread(w, before)
				require.Zero(w, w.nodes()["pve2"])
			}},
		{name: "rebalance", from: databases(2, stateful, on("pve2")), to: databases(2, stateful), check: spread,
			job: func(*world) fleet.Job { return fleet.Rebalance{} }},
	}
}

func (tr trial) run(t *testing.T, finish form, disturb func(*world)) {
	inWorld(t, func(w *world) {
		before := w.start(tr.from)
		disturb(w)
		w.ClearFaults()
		require.NoError(w, finish(w, tr.to, tr.job(w)))
		require.NoError(w, w.Idle(w.ctx))
		tr.check(w, before)
		w.requireNoLeaks()
		require.LessOrEqual(w, w.mostDown, tr.mostDown)
		w.requirePlan(tr.to, tr.job(w), "nothing to do")
	})
}

// TestEveryCrashOfAJobConverges kills the process at a request, or fails that, and has a new process finish the job.
// By default it takes a seeded sample. PVEKIT_FULL takes every write and a tenth of the reads, and PVEKIT_SWEEP=all everything.
func TestEveryCrashOfAJobConverges(t *testing.T) {
	t.Parallel()
	everything := os.Getenv("PVEKIT_SWEEP") == "all"
	full, random := everything || os.Getenv("PVEKIT_FULL") != "", rand.New(rand.NewPCG(7, 7))
	cases := 0
	for _, tr := range trials() {
		var requests []proxmoxtest.Request
		tr.run(t, blocking, func(w *world) {
			n := len(w.Requests())
			require.NoError(w, blocking(w, tr.to, tr.job(w)))
			requests = w.Requests()[n:]
		})
		var faults []proxmoxtest.Fault
		for i, r := range requests {
			if r.Method == http.MethodGet && !everything && random.IntN(10) != 0 {
				continue
			}
			faults = append(faults, proxmoxtest.Fault{Nth: i + 1, After: true}, proxmoxtest.Fault{Nth: i + 1, DropReply: true},
				proxmoxtest.Fault{Nth: i + 1, Status: http.StatusInternalServerError, Message: "injected failure"})
			if r.UPID != "" {
				faults = append(faults, proxmoxtest.Fault{Nth: i + 1, FailTask: "injected failure"})
			}
		}
		random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
		if !full {
			faults = slices.Clip(faults[:4])
		}
		cases += len(faults)
		for i, fault := range faults {
			name := fmt.Sprintf("%s/request %d kill=%t drop=%t status=%d", tr.name, fault.Nth, fault.After, fault.DropReply, fault.Status)
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				tr.run(t, []form{blocking, stepwise(true)}[i%2], func(w *world) {
					ctx, f, kill := w.mortal()
					if fault.After {
						fault.Hook = func(proxmoxtest.Request) { kill() }
					}
					w.AddFault(fault)
					_ = f.Run(ctx, tr.to, tr.job(w)) // it may well cope; what counts is the state after the next run
					require.NoError(w, w.ctx.Err(), "the run hung")
				})
			})
		}
	}
	t.Logf("%d cases", cases)
}
