package provision_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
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

func inGroup(affinity placement.Affinity) func(*provision.Spec) {
	return func(s *provision.Spec) { s.Placement.Group, s.Placement.Affinity = "cp", affinity }
}

func nodesOf16GiB(cfg *proxmoxtest.Config) {
	for i := range cfg.Nodes {
		cfg.Nodes[i].MemoryBytes = 16 << 30
	}
}

func taking(gib int) func(*provision.Spec) {
	return func(s *provision.Spec) { s.MemoryMiB = gib << 10 }
}

// pace delays each request by a seeded time, and now and then a write by much longer.
func pace(seed uint64) proxmox.Option {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 1))
	return proxmox.WithRoundTripper(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			mu.Lock()
			delay := time.Duration(random.IntN(3)*random.IntN(200)) * time.Millisecond
			if r.Method != http.MethodGet && random.IntN(25) == 0 {
				delay = 8 * time.Second
			}
			mu.Unlock()
			time.Sleep(delay)
			return next.RoundTrip(r)
		})
	})
}

// groupRace is one way for the members of a group to be made at once, each by a process of its own.
type groupRace struct {
	affinity                                         placement.Affinity
	byZone, untagged, fixedID, noMigration, stepwise bool
	members                                          int
}

func (c groupRace) spec(i int) provision.Spec {
	spec := web(named(fmt.Sprint("cp-", i)), inGroup(c.affinity))
	spec.Placement.ByZone, spec.Placement.NoMigration = c.byZone, c.noMigration
	if c.fixedID {
		spec.VMID = 200 + i
	}
	return spec
}

var zones = map[string]string{"pve1": "a", "pve2": "a", "pve3": "b", "pve4": "b"}

func (c groupRace) make(w *world, i int, opts ...proxmox.Option) error {
	// Rivals that want to be together must disagree about where, and those that want to be apart must agree.
	favourite := placement.ScorerFunc(func(_ placement.Request, n placement.NodeState) placement.Score {
		if c.affinity == placement.HardAffinity && n.Name == fmt.Sprint("pve", i%4+1) {
			return placement.Score{Name: "favourite", Value: 1}
		}
		return placement.Score{}
	})
	options := []provision.Option{provision.WithPolicy(placement.Policy{Zones: zones, Scorers: []placement.Scorer{favourite}})}
	if c.untagged {
		options = append(options, provision.WithoutTags())
	}
	client := w.client(opts...)
	if !c.stepwise {
		_, err := provision.New(client, owner, options...).Ensure(w.ctx, c.spec(i))
		return err
	}
	for w.ctx.Err() == nil {
		status, err := provision.New(client, owner, options...).Reconcile(w.ctx, c.spec(i), "")
		if status.Phase == provision.PhaseDone || provision.IsPermanent(err) || (err != nil && strings.Contains(err.Error(), "no node can take")) {
			return err
		}
		time.Sleep(status.RetryAfter)
	}
	return context.DeadlineExceeded
}

func TestProcessesThatPlaceAtTheSameInstantKeepAHardRule(t *testing.T) {
	t.Parallel()
	seeds := uint64(12)
	if os.Getenv("PVEKIT_FULL") != "" {
		seeds = 200
	}
	for seed := range seeds {
		random := rand.New(rand.NewPCG(seed, 0))
		flip := func() bool { return random.IntN(2) == 0 }
		c := groupRace{placement.HardAntiAffinity, random.IntN(4) == 0, flip(), flip(), flip(), flip(), 2 + random.IntN(4)}
		if seed%3 == 0 {
			c.affinity = placement.HardAffinity
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Logf("%+v", c)
			inWorld(t, demo(), func(w *world) {
				errs := make([]error, c.members)
				var wg sync.WaitGroup
				for i := range errs {
					wg.Go(func() { errs[i] = c.make(w, i, pace(seed*10+uint64(i))) })
				}
				wg.Wait()
				for i, err := range errs { // a place that looked taken may have come free
					if err != nil {
						require.ErrorIs(w, err, placement.ErrNoFit)
						errs[i] = c.make(w, i)
					}
				}
				c.requireKept(w, errs)
			})
		})
	}
}

func (c groupRace) requireKept(w *world, errs []error) {
	places, perPlace := 4, map[string]int{}
	for _, vm := range w.made() {
		require.True(w, vm.Running, "a loser was left behind")
		require.Equal(w, 1, vm.Boots)
		if c.byZone {
			places, vm.Node = 2, zones[vm.Node]
		}
		perPlace[vm.Node]++
	}
	want := []int{c.members}
	if c.affinity == placement.HardAntiAffinity {
		want = slices.Repeat([]int{1}, min(places, c.members))
	}
	require.Equal(w, want, slices.Collect(maps.Values(perPlace)), errs)
	w.requireTidy()
	require.Len(w, w.seeds(), len(w.made()))
}

// dieFinishing leaves a member that has noted its last check, and was killed before it was built.
func (w *world) dieFinishing(spec provision.Spec) {
	ctx, p, kill := w.mortal()
	remove := w.AddFault(proxmoxtest.Fault{Path: configPath, After: true, Hook: func(proxmoxtest.Request) {
		if slices.ContainsFunc(w.made(), func(vm proxmoxtest.VM) bool {
			return vm.VMID == spec.VMID && strings.Contains(vm.Config["description"], "finishing")
		}) {
			kill()
		}
	}})
	defer remove()
	_, err := p.Ensure(ctx, spec)
	require.ErrorIs(w, err, context.Canceled)
}

func TestTheLastCheckOfAHardRuleYieldsToWhatArrivedMeanwhile(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		rivalID   int
		rivalDies bool
		waits     bool
	}{
		"a built member with a higher VMID": {rivalID: 300},
		"a dead rival with a lower VMID":    {rivalID: 100, rivalDies: true},
		"a dead rival with a higher VMID":   {rivalID: 300, rivalDies: true, waits: true},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				spec, rival := web(inGroup(placement.HardAntiAffinity)), web(named("rival"), inGroup(placement.HardAntiAffinity), poweredOff)
				spec.VMID, rival.VMID = 200, c.rivalID
				w.killAfter(http.MethodPut, "/nodes/*/qemu/*/resize", spec)
				if c.rivalDies {
					w.dieFinishing(rival)
				} else {
					w.ensure(rival)
				}
				placed, _ := w.VM(c.rivalID)
				w.await(w.client().VMs.Migrate(w.ctx, proxmox.VMRef{Node: placed.Node, ID: c.rivalID}, "pve1", proxmox.MigrateOptions{}))
				placed, _ = w.VM(c.rivalID)

				began := time.Now()
				assert.NotEqual(w, "pve1", w.ensure(spec).Ref.Node)
				assert.Equal(w, c.waits, time.Since(began) > 50*time.Second)
				now, _ := w.VM(c.rivalID)
				assert.Equal(w, placed, now, "the rival was touched")
			})
		})
	}
}

func TestALoserThatDiesAtAnyWriteStillEndsApart(t *testing.T) {
	t.Parallel()
	for _, noMigration := range []bool{false, true} {
		for nth, died := 1, true; died && (nth <= 4 || os.Getenv("PVEKIT_FULL") != ""); nth++ {
			inWorld(t, demo(), func(w *world) {
				spec, rival := web(inGroup(placement.HardAntiAffinity)), web(named("rival"), on("pve1"), inGroup(placement.SoftAntiAffinity))
				spec.VMID, spec.Placement.NoMigration = 200, noMigration
				w.killAfter(http.MethodPut, "/nodes/*/qemu/*/resize", spec)
				w.ensure(rival)

				ctx, p, kill := w.mortal()
				w.AddFault(proxmoxtest.Fault{
					Nth: nth, After: true, Hook: func(proxmoxtest.Request) { kill() },
					Match: func(r proxmoxtest.Request) bool { return r.Method != http.MethodGet },
				})
				_, err := p.Ensure(ctx, spec)
				died = err != nil
				w.ClearFaults()
				_, err = w.reconcile((*provision.Provisioner).Reconcile, spec, false)
				require.NoError(w, err, "after write %d", nth)
				require.Equal(w, map[string]int{"pve1": 1, "pve2": 1}, w.perNode())
				w.requireTidy()
			})
		}
	}
}

func TestAHardRuleWaitsForNoOtherClone(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.SetTiming(proxmoxtest.Timing{Tasks: map[string]time.Duration{"qmclone": time.Hour}})
		w.killAfter(http.MethodPost, clonePath, web(named("slow")))
		w.SetTiming(demo().Timing)
		began := time.Now()
		w.ensure(web(inGroup(placement.HardAntiAffinity)))
		assert.Less(w, time.Since(began), time.Minute)
	})
}

func TestAFleetsDecisionIsDroppedWhenItHasGoneStale(t *testing.T) {
	t.Parallel()
	for name, meanwhile := range map[string]func(*world){
		"a rival of the group": func(w *world) { w.ensure(web(named("rival"), on("pve2"), inGroup(placement.HardAntiAffinity))) },
		"another's large VM": func(w *world) {
			big := proxmoxtest.VM{VMID: 100, Node: "pve2", Running: true, Config: map[string]string{"memory": "14000"}}
			require.NoError(w, w.AddVM(big))
		},
		"a node that died": func(w *world) { require.NoError(w, w.SetNodeDown("pve2", true)) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(nodesOf16GiB), func(w *world) {
				w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/qemu/*/resize", Nth: 1, Delay: 25 * time.Second})
				specs := []provision.Spec{web(named("first"), on("pve1")), web(inGroup(placement.HardAntiAffinity))}
				done := make(chan []provision.Result)
				go func() { done <- provision.New(w.client(), owner, provision.WithConcurrency(1)).EnsureAll(w.ctx, specs) }()
				time.Sleep(5 * time.Second)
				meanwhile(w)
				result := (<-done)[1]
				require.NoError(w, result.Err)
				assert.Equal(w, "pve3", result.VM.Ref.Node)
				assert.Zero(w, w.count(http.MethodPost, "/nodes/*/qemu/*/migrate"), "it was cloned to the old place first")
			})
		})
	}
}

func TestAnotherOwnersHalfBuiltVMCountsAtItsFinalSizeAndNode(t *testing.T) {
	t.Parallel()
	localTemplate := templatesOn(proxmoxtest.Storage{Name: "vg", Type: proxmoxtest.StorageLVM}, "pve1")
	for _, last := range []string{clonePath, configPath, "/nodes/*/qemu/*/resize"} {
		for _, pause := range []time.Duration{time.Second, time.Hour} {
			inWorld(t, demo(nodesOf16GiB, localTemplate), func(w *world) {
				ctx, p, kill := w.mortal()
				w.AddFault(proxmoxtest.Fault{
					Path: last, Nth: 1, After: true, Hook: func(proxmoxtest.Request) { kill() },
					Match: func(r proxmoxtest.Request) bool { return r.Method != http.MethodGet },
				})
				_, err := p.Ensure(ctx, web(on("pve2"), taking(12), within(500, 599)))
				require.ErrorIs(w, err, context.Canceled)
				time.Sleep(pause)

				other := provision.New(w.client(), "other")
				_, err = other.Plan(w.ctx, web(on("pve2"), taking(12)))
				assert.ErrorIs(w, err, placement.ErrNoFit, "%s after %s", pause, last)
				_, err = other.Plan(w.ctx, web(on("pve1"), taking(15)))
				assert.NoError(w, err, "it only passes through pve1")
			})
		}
	}
}

func TestOwnersWhoseClonesOverlapDoNotOverfillANode(t *testing.T) {
	t.Parallel()
	for _, gap := range []time.Duration{0, 2 * time.Second, 8 * time.Second} {
		inWorld(t, demo(nodesOf16GiB, slowClones), func(w *world) {
			var wg sync.WaitGroup
			for _, name := range []string{"a", "b", "c"} {
				wg.Go(func() {
					_, err := provision.New(w.client(), name).Ensure(w.ctx, web(named(name), taking(12)))
					assert.NoError(w, err)
				})
				time.Sleep(gap)
			}
			wg.Wait()
			assert.Len(w, w.perNode(), 3, gap)
			w.requireTidy()
		})
	}
}
