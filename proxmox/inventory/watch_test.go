package inventory_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/inventory"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// The bounds that WatchOptions states.
const (
	resync    = 2 * time.Minute
	soon      = 20 * time.Second
	atResync  = resync + soon
	calmAgain = time.Minute
)

var (
	vm100 = proxmox.VMRef{Node: "pve2", ID: 100}
	ct101 = proxmox.ContainerRef{Node: "pve2", ID: 101}
)

type world struct {
	*testing.T
	*proxmoxtest.Cluster
	operator *proxmox.Client
	cache    *inventory.Cache

	mu     sync.Mutex
	events []string
	errs   []error
}

// inWorld has a VM and a container in a pool. With grants, the cache's client has only those.
func inWorld(t *testing.T, grants []proxmoxtest.Grant, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		cfg := proxmoxtest.ContainerDemo()
		cfg.InMemory, cfg.NoTLS, cfg.Timing = true, true, proxmoxtest.Timing{}
		cfg.VMs = []proxmoxtest.VM{
			{VMID: 100, Node: "pve2", Pool: "ci", Running: true, Config: map[string]string{"name": "web"}},
			{VMID: 101, Node: "pve2", Pool: "ci", Container: true, Config: map[string]string{"hostname": "db", "rootfs": "ceph-ct:2"}},
		}
		w := &world{T: t, Cluster: simtest.Start(t, cfg)}
		id, secret := w.Token()
		if grants != nil {
			var err error
			id, secret, err = w.AddToken(grants...)
			require.NoError(t, err)
		}
		w.operator, w.cache = simtest.Client(t, w.Cluster), inventory.New(simtest.Client(t, w.Cluster, proxmox.WithToken(id, secret)))
		test(w)
	})
}

// watch starts a watch, and lets its first round pass.
func (w *world) watch(opts inventory.WatchOptions) (stop func()) {
	ctx, cancel := context.WithCancel(w.Context())
	opts.Resync, opts.OnError = resync, func(err error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.errs = append(w.errs, err)
	}
	var group sync.WaitGroup
	group.Go(func() {
		assert.NoError(w, w.cache.Watch(ctx, func(e inventory.Event) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.events = append(w.events, fmt.Sprint(e.Kind, " ", e.Guest.VMID))
		}, opts))
	})
	stop = func() {
		cancel()
		group.Wait()
	}
	w.Cleanup(stop)
	time.Sleep(time.Second)
	return stop
}

// eventsWithin waits, and takes the distinct events so far.
func (w *world) eventsWithin(d time.Duration) []string {
	time.Sleep(d)
	w.mu.Lock()
	defer w.mu.Unlock()
	events := slices.Compact(slices.Sorted(slices.Values(w.events)))
	w.events = nil
	return events
}

func (w *world) do(method, path string, params url.Values) {
	require.NoError(w, w.operator.Do(w.Context(), method, path, params, nil))
}

func (w *world) describeVM(text string) {
	w.do(http.MethodPut, "/nodes/pve2/qemu/100/config", url.Values{"description": {text}})
}

// cachedVM also returns how many requests it took.
func (w *world) cachedVM() (vm inventory.VM, requests int) {
	before := len(w.Requests())
	vm, err := w.cache.Cached().VM(w.Context(), vm100)
	require.NoError(w, err)
	return vm, len(w.Requests()) - before
}

func TestAWatchReportsEachChangeWithinItsBound(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		w.watch(inventory.WatchOptions{})
		assert.Equal(t, []string{"added 100", "added 101"}, w.eventsWithin(0))
		assert.Empty(t, w.eventsWithin(atResync), "load and uptime are no change")
		for _, step := range []struct {
			change func()
			bound  time.Duration
			want   string
		}{
			{func() { w.describeVM("edited") }, soon, "changed 100"},
			{func() { require.NoError(t, w.SetVMConfig(100, "description", "in the file")) }, atResync, "changed 100"},
			{func() { w.do(http.MethodPut, "/nodes/pve2/lxc/101/config", url.Values{"onboot": {"1"}}) }, atResync, "changed 101"},
			{func() { w.do(http.MethodPut, "/nodes/pve2/lxc/101/config", url.Values{"tags": {"a"}}) }, soon, "changed 101"},
			{func() { w.do(http.MethodPost, "/nodes/pve2/qemu/100/status/suspend", nil) }, soon, "changed 100"},
			{func() { w.do(http.MethodPost, "/nodes/pve1/qemu", url.Values{"vmid": {"102"}}) }, 10 * time.Second, "added 102"},
			{func() { w.do(http.MethodDelete, "/nodes/pve2/lxc/101", nil) }, soon, "removed 101"},
		} {
			step.change()
			assert.Equal(t, []string{step.want}, w.eventsWithin(step.bound))
			w.eventsWithin(calmAgain)
		}
		assert.Empty(t, w.errs)
	})
}

func TestAPoolsTokenSeesAnEditAtTheResync(t *testing.T) {
	inWorld(t, []proxmoxtest.Grant{{Path: "/pool/ci", Role: "PVEVMAdmin"}}, func(w *world) {
		w.watch(inventory.WatchOptions{})
		w.eventsWithin(0)
		w.describeVM("edited")
		assert.Equal(t, []string{"changed 100"}, w.eventsWithin(atResync))
		vm, requests := w.cachedVM()
		assert.Equal(t, "edited", vm.Config.Current.Description)
		assert.Zero(t, requests)
		assert.False(t, slices.ContainsFunc(w.Requests(), func(r proxmoxtest.Request) bool { return r.Path == "/cluster/log" }))
	})
}

func TestAWatchThatHasMissedPartOfTheLogReadsEveryGuest(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		w.do(http.MethodPost, "/nodes/pve1/qemu", url.Values{"vmid": {"102"}})
		w.watch(inventory.WatchOptions{})
		w.eventsWithin(calmAgain)
		w.describeVM("edited")
		for i := range 40 {
			w.do(http.MethodPut, "/nodes/pve1/qemu/102/config", url.Values{"description": {fmt.Sprintf("%04000d", i)}})
		}
		assert.Equal(t, []string{"changed 100", "changed 102"}, w.eventsWithin(10*time.Second))
	})
}

func TestCachedReadsTakeNoRequestOnlyWhileTheWatchKeepsUp(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		requests := func() int {
			_, n := w.cachedVM()
			return n
		}
		assert.Equal(t, 2, requests(), "before the watch")
		stop := w.watch(inventory.WatchOptions{})
		vm, n := w.cachedVM()
		assert.Zero(t, n)
		vm.Config.Current.Name = "the caller's own"
		vm, _ = w.cachedVM()
		assert.Equal(t, "web", vm.Config.Current.Name)

		before := len(w.Requests())
		ct, err := w.cache.Cached().Container(w.Context(), ct101)
		require.NoError(t, err)
		assert.Equal(t, "db", ct.Status.Hostname)
		_, err = w.cache.Direct().Container(w.Context(), ct101)
		require.NoError(t, err)
		assert.Len(t, w.Requests(), before+2)

		w.cache.Forget(100)
		assert.Equal(t, 2, requests(), "after Forget")
		time.Sleep(calmAgain)
		assert.Zero(t, requests())

		for _, path := range []string{"/cluster/resources", "/cluster/log"} {
			end := w.AddFault(proxmoxtest.Fault{Path: path, Status: http.StatusForbidden, Message: "refused"})
			time.Sleep(soon)
			assert.Equal(t, 2, requests(), "while %s fails", path)
			end()
			time.Sleep(soon)
			assert.Zero(t, requests())
		}
		stop()
		assert.NotEmpty(t, w.errs)
		assert.Equal(t, 2, requests(), "after the watch")
	})
}

func TestGuestsOfANodeThatIsDownAreNotServedFromMemory(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		w.watch(inventory.WatchOptions{})
		w.eventsWithin(0)
		require.NoError(t, w.SetNodeDown("pve2", true))
		assert.Equal(t, []string{"changed 100", "changed 101"}, w.eventsWithin(soon))
		time.Sleep(calmAgain)
		_, err := w.cache.Cached().VM(w.Context(), vm100)
		assert.ErrorIs(t, err, proxmox.ErrNodeUnreachable)
	})
}

func TestAWatchReadsOnlyItsChoiceAndOnlyOncePerResync(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		w.watch(inventory.WatchOptions{Only: func(g proxmox.GuestResource) bool { return !g.Container }})
		assert.Equal(t, []string{"added 100"}, w.eventsWithin(3*resync))
		reads := map[string]int{}
		for _, r := range w.Requests() {
			reads[r.Path]++
		}
		assert.Equal(t, 1+3, reads["/nodes/pve2/qemu/100/pending"])
		assert.Zero(t, reads["/nodes/pve2/lxc/101/pending"])
	})
}

func TestAWatchRefusesWhatCannotWork(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		watch := func(c *inventory.Cache, opts inventory.WatchOptions) error { return c.Watch(w.Context(), nil, opts) }
		assert.ErrorIs(t, watch(inventory.New(nil), inventory.WatchOptions{}), proxmox.ErrInvalid)
		assert.ErrorIs(t, watch(w.cache, inventory.WatchOptions{Interval: -1}), proxmox.ErrInvalid)
		stranger := simtest.Client(t, w.Cluster, proxmox.WithToken("nobody@pve!none", "wrong"))
		assert.ErrorIs(t, watch(inventory.New(stranger), inventory.WatchOptions{}), proxmox.ErrUnauthorized)
		w.watch(inventory.WatchOptions{})
		assert.ErrorContains(t, watch(w.cache, inventory.WatchOptions{}), "has a watch already")
	})
}

func TestListingsAreSharedButNeverOlderThanAsked(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		list := func(r inventory.Reader) *inventory.Listing {
			l, err := r.List(w.Context())
			assert.NoError(t, err)
			return l
		}
		first := list(w.cache.Cached())
		assert.Same(t, first, list(w.cache.Cached()))
		second := list(w.cache.Direct())
		assert.NotSame(t, first, second)
		assert.Same(t, second, list(w.cache.Cached()))
		time.Sleep(3 * time.Second)
		assert.NotSame(t, second, list(w.cache.Cached()))

		w.AddFault(proxmoxtest.Fault{Path: "/cluster/resources", Delay: time.Second})
		before := len(w.Requests())
		var group sync.WaitGroup
		for range 10 {
			group.Go(func() { list(w.cache.Direct()) })
		}
		group.Wait()
		assert.LessOrEqual(t, len(w.Requests())-before, 2)
	})
}
