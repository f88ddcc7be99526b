package fleet_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/fleet"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// world is a simulated cluster on a fake clock. It watches the simulator's own state after every change.
type world struct {
	*testing.T
	*proxmoxtest.Cluster
	ctx context.Context

	mu       sync.Mutex
	watched  []string // names whose downtime counts
	mostDown int
	data     []string // volumes that must never go
	events   []string
}

func inWorld(t *testing.T, test func(*world), edits ...func(*proxmoxtest.Config)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Hour)
		defer cancel()
		w := &world{T: t, ctx: ctx}
		cfg := proxmoxtest.ContainerDemo()
		cfg.InMemory, cfg.NoTLS, cfg.Observe = true, true, w.observe
		cfg.Timing = proxmoxtest.Timing{Task: 40 * time.Millisecond, Boot: 200 * time.Millisecond}
		for _, edit := range edits {
			edit(&cfg)
		}
		w.Cluster = simtest.Start(t, cfg)
		test(w)
	})
}

func (w *world) observe(c proxmoxtest.Change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	down := 0
	for _, name := range w.watched {
		running := 0
		for _, vm := range c.VMs {
			if vm.Running && nameOf(vm) == name {
				running++
			}
		}
		if running == 0 {
			down++
		} else if running > 1 {
			w.Errorf("%s runs twice", name)
		}
	}
	w.mostDown = max(w.mostDown, down)
	for _, id := range w.data {
		if !slices.ContainsFunc(c.Volumes, func(v proxmoxtest.Volume) bool { return v.ID == id }) {
			w.Errorf("the data volume %s is gone", id)
		}
	}
}

func nameOf(vm proxmoxtest.VM) string { return vm.Config["name"] + vm.Config["hostname"] }

// start makes the set's VMs, and watches them and their data from then on.
func (w *world) start(set fleet.Set) map[string]proxmoxtest.VM {
	w.Helper()
	require.NoError(w, w.fleet().Run(w.ctx, set, fleet.Apply{}))
	vms := w.byName()
	w.mu.Lock()
	defer w.mu.Unlock()
	for name, vm := range vms {
		w.watched = append(w.watched, name)
		if volume, _, _ := strings.Cut(vm.Config["scsi1"], ","); volume != "" {
			w.data = append(w.data, volume)
		}
	}
	w.events = nil
	return vms
}

func (w *world) byName() map[string]proxmoxtest.VM {
	w.Helper()
	vms := map[string]proxmoxtest.VM{}
	for _, vm := range w.VMs() {
		if vm.Config["template"] != "1" && strings.Contains(vm.Config["description"], "owner=prod") {
			require.NotContains(w, vms, nameOf(vm))
			vms[nameOf(vm)] = vm
		}
	}
	return vms
}

func (w *world) requireNoLeaks() {
	w.Helper()
	for _, v := range w.Leaks() {
		require.Contains(w, w.data, v.ID)
	}
}

func (w *world) nodes() map[string]int {
	count := map[string]int{}
	for _, vm := range w.byName() {
		count[vm.Node]++
	}
	return count
}

func (w *world) client(opts ...proxmox.Option) *proxmox.Client {
	client := simtest.Client(w.T, w.Cluster, opts...)
	w.Cleanup(client.CloseIdleConnections)
	return client
}

func (w *world) provisioner(opts ...proxmox.Option) *provision.Provisioner {
	return provision.New(w.client(opts...), "prod")
}

// fleet is a new process: it shares nothing with any other.
func (w *world) fleet(opts ...proxmox.Option) *fleet.Fleet {
	return fleet.New(w.provisioner(opts...), fleet.WithEvents(func(_ context.Context, e fleet.Event) { w.note(e.String()) }))
}

func (w *world) note(line string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.events = append(w.events, line)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// mortal is a fleet whose process can be killed: after that, not one more request leaves it.
func (w *world) mortal() (ctx context.Context, f *fleet.Fleet, kill func()) {
	var dead atomic.Bool
	ctx, cancel := context.WithCancel(w.ctx)
	w.Cleanup(cancel)
	f = w.fleet(proxmox.WithRoundTripper(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if dead.Load() {
				return nil, context.Canceled
			}
			return next.RoundTrip(r)
		})
	}))
	return ctx, f, func() { dead.Store(true); cancel() }
}

// form is a way to run a job to its end.
type form func(w *world, set fleet.Set, job fleet.Job) error

func blocking(w *world, set fleet.Set, job fleet.Job) error { return w.fleet().Run(w.ctx, set, job) }

func stepwise(keepProgress bool) form {
	return func(w *world, set fleet.Set, job fleet.Job) error {
		var progress fleet.Progress
		for w.ctx.Err() == nil {
			status, err := w.fleet().Step(w.ctx, set, job, progress)
			if status.RetryAfter == 0 {
				require.Equal(w, err == nil, status.Done)
				return err
			}
			if keepProgress {
				progress = status.Progress
			}
			time.Sleep(max(status.RetryAfter, time.Second)) // fewer steps make a quicker test
		}
		return w.ctx.Err()
	}
}

func inEachForm(t *testing.T, test func(*world, form), edits ...func(*proxmoxtest.Config)) {
	t.Helper()
	for name, run := range map[string]form{"Run": blocking, "Step": stepwise(true), "Step without progress": stepwise(false)} {
		t.Run(name, func(t *testing.T) { inWorld(t, func(w *world) { test(w, run) }, edits...) })
	}
}

// plan also checks that nothing is written.
func (w *world) plan(set fleet.Set, job fleet.Job) (string, error) {
	w.Helper()
	n := len(w.Requests())
	plan, err := w.fleet().Plan(w.ctx, set, job)
	w.requireNoWritesSince(n)
	return plan.String(), err
}

func (w *world) requireNoWritesSince(n int) {
	w.Helper()
	for _, r := range w.Requests()[n:] {
		if !strings.Contains(r.Path, "/agent/") {
			require.Equal(w, http.MethodGet, r.Method, r.Path)
		}
	}
}

func (w *world) requirePlan(set fleet.Set, job fleet.Job, want string) {
	w.Helper()
	plan, err := w.plan(set, job)
	require.NoError(w, err)
	require.Regexp(w, "^"+want+"$", plan)
}

func databases(count int, edits ...func(*provision.Spec)) (set fleet.Set) {
	for n := 1; n <= count; n++ {
		name := fmt.Sprint("db-", n)
		spec := provision.Spec{
			Name: name, Source: provision.Template{Name: "debian-13"}, MemoryMiB: 2048,
			Placement: placement.Rules{Group: "db"}, CloudInit: &provision.CloudInit{},
			Ready: provision.Readiness{Conditions: guest.Conditions{Agent: true}},
		}
		for _, edit := range edits {
			edit(&spec)
		}
		set.VMs = append(set.VMs, spec)
	}
	return set
}

func stateful(s *provision.Spec) {
	s.Volumes = []provision.Volume{{Name: s.Name + "-data", Slot: "scsi1", Storage: "ceph", Size: disks.GiB}}
	s.Address = &provision.AddressRange{Network: netip.MustParsePrefix("192.0.2.0/24")}
}

func renewed(s *provision.Spec)   { s.Generation = "2" }
func ungrouped(s *provision.Spec) { s.Placement.Group = "" }

func on(nodes ...string) func(*provision.Spec) {
	return func(s *provision.Spec) { s.Placement.Nodes = nodes }
}

func rule(a placement.Affinity) func(*provision.Spec) {
	return func(s *provision.Spec) { s.Placement.Affinity = a }
}
