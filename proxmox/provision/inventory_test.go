package provision_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/inventory"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	listingPath = "/cluster/resources"
	// watchBound is the delay of a watch with the default options, and watchWarmUp lets it take in a new VM.
	watchBound, watchWarmUp = 20 * time.Second, time.Minute + time.Second
)

// watchedCache returns a cache whose watch runs until the test ends.
func (w *world) watchedCache() *inventory.Cache {
	cache := inventory.New(w.client())
	w.watch(cache, inventory.WatchOptions{})
	return cache
}

func (w *world) watch(cache *inventory.Cache, opts inventory.WatchOptions) {
	ctx, stop := context.WithCancel(w.ctx)
	var watching sync.WaitGroup
	watching.Go(func() { assert.NoError(w, cache.Watch(ctx, nil, opts)) })
	w.Cleanup(func() {
		stop()
		watching.Wait()
	})
}

func (w *world) provisionerOn(cache *inventory.Cache) *provision.Provisioner {
	return provision.New(cache.Client(), owner, provision.WithSnippetWriter(w), provision.WithInventory(cache))
}

func (w *world) requireIdle(p *provision.Provisioner, spec provision.Spec) {
	w.Helper()
	status, err := p.Reconcile(w.ctx, spec, "")
	require.NoError(w, err)
	require.Equal(w, provision.PhaseDone, status.Phase, status.Message)
}

// cachedAnswers returns a provisioner whose next Get or Reconcile of the VM needs no listing.
func (w *world) cachedAnswers(spec provision.Spec) (*provision.Provisioner, proxmox.VMRef) {
	p := w.provisioner()
	vm, err := p.Ensure(w.ctx, spec)
	require.NoError(w, err)
	w.requireIdle(p, spec)
	return p, vm.Ref
}

func countOf(requests []proxmoxtest.Request, path string) (n int) {
	for _, r := range requests {
		if r.Is(http.MethodGet, path) {
			n++
		}
	}
	return n
}

func TestIdleCallsTakeTwoRequestsAndShareAListing(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		p, _ := w.cachedAnswers(web())
		assert.Len(w, w.requests(func() { w.requireIdle(p, web()) }), 2)
		assert.Len(w, w.requests(func() {
			vm, err := p.Get(w.ctx, web())
			require.NoError(w, err)
			assert.Equal(w, proxmox.VMRunning, vm.State)
		}), 2)
		time.Sleep(3 * time.Second)
		assert.Equal(w, 1, countOf(w.requests(func() { w.requireIdle(p, web()) }), listingPath), "the listing has grown old")
	})
}

func TestIdleCallsSeeAnothersChangeAtOnce(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(on("pve1"), func(s *provision.Spec) { s.Tags = []string{"web"} })
		p, ref := w.cachedAnswers(spec)
		w.stopByHand(ref)
		vm, err := p.Get(w.ctx, spec)
		require.NoError(w, err)
		assert.Equal(w, proxmox.VMStopped, vm.State)

		w.await(w.client().VMs.Migrate(w.ctx, ref, "pve2", proxmox.MigrateOptions{}))
		vm, err = p.Get(w.ctx, spec)
		require.NoError(w, err)
		assert.Equal(w, "pve2", vm.Ref.Node)

		requests := w.requests(func() {
			status, err := p.Reconcile(w.ctx, spec, "")
			require.NoError(w, err)
			assert.Equal(w, provision.PhaseStarting, status.Phase)
		})
		assert.NotZero(w, countOf(requests, listingPath), "a write needs a new listing")

		require.NoError(w, w.Idle(w.ctx))
		_, err = p.Get(w.ctx, spec)
		require.NoError(w, err)
		w.destroyByHand(vm.Ref)
		_, err = p.Get(w.ctx, spec)
		assert.ErrorIs(w, err, proxmox.ErrVMGone)
	})
}

func TestAnOldListingNeverSaysGone(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		p := w.provisionerOn(w.watchedCache())
		time.Sleep(time.Second)
		made := w.ensure(web())
		vm, err := p.Get(w.ctx, web())
		require.NoError(w, err)
		assert.Equal(w, made.Ref, vm.Ref)
	})
}

func TestAChangeOfPoolIsSeenAtOnceByDefault(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(templateInPool), func(w *world) {
		p, ref := w.cachedAnswers(web(inPool))
		require.NoError(w, w.client().Pools.RemoveVM(w.ctx, "ci", ref.ID))
		_, err := p.Reconcile(w.ctx, web(inPool), "")
		require.NoError(w, err)
		assert.Equal(w, "ci", w.vm(ref).Pool)
	})
}

func TestWithAWatchIdleCallsOfAnyOwnerTakeNoRequest(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		cache := w.watchedCache()
		ours, theirs := w.provisionerOn(cache), provision.New(cache.Client(), "staging", provision.WithInventory(cache))
		_, err := theirs.Ensure(w.ctx, web())
		require.NoError(w, err)
		vm, err := ours.Ensure(w.ctx, web())
		require.NoError(w, err)
		time.Sleep(watchWarmUp)
		assert.Empty(w, w.requests(func() {
			w.requireIdle(ours, web())
			w.requireIdle(theirs, web())
			got, err := ours.Get(w.ctx, web())
			require.NoError(w, err)
			assert.Equal(w, vm.Ref, got.Ref)
		}))

		w.stopByHand(vm.Ref)
		time.Sleep(watchBound)
		status, err := ours.Reconcile(w.ctx, web(), "")
		require.NoError(w, err)
		assert.Equal(w, provision.PhaseStarting, status.Phase)

		time.Sleep(watchWarmUp)
		require.NoError(w, ours.Destroy(w.ctx, web()))
		_, err = ours.Get(w.ctx, web())
		assert.ErrorIs(w, err, proxmox.ErrVMGone, "its own write is seen at once")
	})
}

func TestWhatTheWatchHoldsNeverJustifiesAWrite(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		p := w.provisionerOn(w.watchedCache())
		ref := w.ensure(web()).Ref
		w.stopByHand(ref)
		time.Sleep(watchWarmUp)
		require.NoError(w, w.SetVMConfig(ref.ID, "description", "no longer yours"))
		assert.Empty(w, writes(w.requests(func() {
			_, err := p.Reconcile(w.ctx, web(), "")
			assert.ErrorIs(w, err, provision.ErrUnmarked)
		})))
	})
}

func TestAnInventoryOfAnotherClientIsRefused(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		_, err := provision.New(w.client(), owner, provision.WithInventory(inventory.New(w.client()))).Get(w.ctx, web())
		assert.ErrorIs(w, err, proxmox.ErrInvalid)
	})
}

func TestSummariesTakeOneRequestAndLeaveOutCopies(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		p := w.provisioner()
		first := w.ensure(web(func(s *provision.Spec) { s.Tags, s.Placement.Group = []string{"blue"}, "web" }))
		second := w.ensure(web(named("web-2")))
		summarise := func() (rows []string) {
			w.RefreshStatistics()
			summaries, err := p.Summaries(w.ctx)
			require.NoError(w, err)
			for _, s := range summaries {
				name, ok := p.NameOf(s.Listed)
				assert.True(w, ok && name == s.Name)
				rows = append(rows, fmt.Sprintf("%s %d %s %v", s.Name, s.Listed.VMID, s.Group, s.Tags))
			}
			return rows
		}
		want := []string{fmt.Sprintf("web-1 %d web [blue]", first.Ref.ID), fmt.Sprintf("web-2 %d  %v", second.Ref.ID, second.Tags)}
		assert.Len(w, w.requests(func() { assert.Equal(w, want, summarise()) }), 1)
		w.await(w.client().VMs.Clone(w.ctx, first.Ref, 500, proxmox.CloneOptions{Name: "web-1"}))
		assert.Equal(w, want, summarise())

		_, err := provision.New(w.client(), owner, provision.WithoutTags()).Summaries(w.ctx)
		assert.ErrorIs(w, err, proxmox.ErrInvalid)
	})
}

func TestAnUnseenDuplicateStopsEveryWrite(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		p := w.provisionerOn(w.watchedCache())
		ref := w.ensure(web(unseeded)).Ref
		time.Sleep(watchWarmUp)
		w.await(w.client().VMs.Clone(w.ctx, ref, 500, proxmox.CloneOptions{Name: "web-1"}))
		mark := strings.ReplaceAll(w.vm(ref).Config["description"], fmt.Sprint("vmid=", ref.ID), "vmid=500")
		require.NoError(w, w.SetVMConfig(500, "description", mark))
		w.RefreshStatistics()
		w.requireIdle(p, web(unseeded))

		for _, change := range []func(*provision.Spec){
			func(s *provision.Spec) { s.Tags = []string{"new"} },
			func(s *provision.Spec) { s.Generation, s.Replacement.Allow = "2", true },
		} {
			assert.Empty(w, writes(w.requests(func() {
				_, err := p.Reconcile(w.ctx, web(unseeded, change), "")
				assert.ErrorIs(w, err, provision.ErrDuplicate)
			})))
		}
	})
}

func TestNoGuestIsCheckedOnWhatTheWatchHolds(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		p := w.provisionerOn(w.watchedCache())
		probes := 0
		spec := web(func(s *provision.Spec) {
			s.Ready.Probe = func(context.Context, guest.Report) (bool, error) {
				probes++
				return true, nil
			}
		})
		ref := w.ensure(spec).Ref
		time.Sleep(watchWarmUp)
		require.NoError(w, w.SetVMConfig(ref.ID, "description", "no longer yours"))
		probes = 0
		_, err := p.Reconcile(w.ctx, spec, "")
		assert.ErrorIs(w, err, provision.ErrUnmarked)
		assert.Zero(w, probes)
	})
}

func TestAProviderIDNeverGivesTheVMThatHadTheVMIDBefore(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		cache := inventory.New(w.client())
		old := w.ensure(web())
		w.watch(cache, inventory.WatchOptions{Interval: 5 * time.Minute})
		time.Sleep(5*time.Minute + time.Second)
		require.NoError(w, w.provisioner().Destroy(w.ctx, web()))
		made := w.ensure(web())
		require.Equal(w, old.Ref, made.Ref)
		vm, err := w.provisionerOn(cache).GetByProviderID(w.ctx, made.ProviderID())
		require.NoError(w, err)
		assert.Equal(w, made.UUID, vm.UUID)
	})
}

func TestAVMThatWasSeenInTheCacheIsSoughtWhereItWas(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(crowd), func(w *world) {
		ref := w.ensure(web(unseeded, within(500, 500))).Ref
		p := w.provisionerOn(inventory.New(w.client()))
		_, err := p.Get(w.ctx, web())
		require.NoError(w, err)
		w.setByHand(ref, "name", "renamed")
		require.NoError(w, w.SetVMConfig(ref.ID, "tags", "blue"))
		time.Sleep(time.Minute)
		vm, err := p.Get(w.ctx, web())
		require.NoError(w, err)
		assert.Equal(w, ref, vm.Ref)
	})
}

func TestGetFollowsAVMThatMovesBetweenItsTwoReads(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		vm := w.settledOn("pve2", web())
		p := w.provisionerOn(inventory.New(w.client()))
		w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/qemu/*/status/current", Nth: 1, Hook: func(proxmoxtest.Request) {
			w.await(w.client().VMs.Migrate(w.ctx, vm.Ref, "pve3", proxmox.MigrateOptions{Online: true}))
		}})
		got, err := p.Get(provision.FreshGuest(w.ctx), web()) // as a fleet asks
		require.NoError(w, err)
		assert.Equal(w, "pve3", got.Ref.Node)
	})
}

func TestAFreshContextReadsPastTheWatch(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		p := w.provisionerOn(w.watchedCache())
		ref := w.ensure(web()).Ref
		time.Sleep(watchWarmUp)
		require.NoError(w, w.SetVMConfig(ref.ID, "cores", "7"))
		get := func(ctx context.Context) (cores int, listed bool) {
			requests := w.requests(func() {
				vm, err := p.Get(ctx, web())
				require.NoError(w, err)
				cores = vm.Cores
			})
			return cores, slices.ContainsFunc(requests, func(r proxmoxtest.Request) bool { return r.Path == listingPath })
		}
		cores, _ := get(w.ctx)
		assert.NotEqual(w, 7, cores)
		cores, listed := get(provision.FreshGuest(w.ctx))
		assert.Equal(w, 7, cores)
		assert.False(w, listed)
		cores, listed = get(provision.FreshGuest(provision.FreshListing(w.ctx)))
		assert.Equal(w, 7, cores)
		assert.True(w, listed, "the larger need holds")
	})
}
