//go:build acceptance

package acceptance

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// run is one test's use of a cluster.
type run struct {
	target
	ctx    context.Context
	client *proxmox.Client
	writes atomic.Int64 // requests that may have changed something

	// owner is random. It owns the test's VMs, and begins their names and those of its uploads.
	owner       string
	provisioner *provision.Provisioner

	nodes  []string // online, by name
	stores []store
	before map[file]bool

	mu        sync.Mutex
	names     []string     // of the VMs that were asked for
	used      map[int]bool // the VMIDs that they had
	fileMarks []string     // a file with one of these in its name is ours
}

// store is a storage as one node has it.
type store struct {
	node string
	proxmox.StorageStatus
}

// begin looks at the cluster, and arranges for the clean-up.
func begin(t *testing.T, target target) *run {
	owner := "pvekit-acc-" + strings.ToLower(rand.Text()[:10])
	r := &run{target: target, ctx: testContext(t), owner: owner, used: map[int]bool{}, fileMarks: []string{owner}}
	r.client = r.newClient(t)
	r.provisioner = r.newProvisioner(t, r.client)
	r.discover(t)
	var err error
	r.before, err = r.files(r.ctx)
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
		defer cancel()
		require.NoError(t, r.cleanUp(ctx), "look for VMs and files with %s in their names", owner)
	})
	return r
}

// testContext ends early enough to clean up, since go test exits without that when its time is over.
func testContext(t *testing.T) context.Context {
	deadline, ok := t.Deadline()
	if !ok {
		return interrupted
	}
	ctx, cancel := context.WithTimeout(interrupted, time.Until(deadline)*3/4)
	t.Cleanup(cancel)
	return ctx
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func (r *run) newClient(t *testing.T, opts ...proxmox.Option) *proxmox.Client {
	client, err := r.connect(append(opts, proxmox.WithRoundTripper(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			if req.Method != http.MethodGet && !strings.HasSuffix(req.URL.Path, "/access/ticket") {
				r.writes.Add(1)
			}
			return next.RoundTrip(req)
		})
	}))...)
	require.NoError(t, err)
	t.Cleanup(client.CloseIdleConnections)
	return client
}

func (r *run) newProvisioner(t *testing.T, client *proxmox.Client) *provision.Provisioner {
	return provision.New(client, r.owner, provision.WithRetryTimeout(20*time.Second), provision.WithEvents(func(_ context.Context, e provision.Event) {
		t.Log(e)
		r.mu.Lock()
		defer r.mu.Unlock()
		if e.Ref.ID != 0 {
			r.used[e.Ref.ID] = true
		}
	}))
}

func (r *run) discover(t *testing.T) {
	version, err := r.client.Version(r.ctx)
	require.NoError(t, err)
	nodes, err := r.client.Nodes.List(r.ctx)
	require.NoError(t, err)
	for _, node := range nodes {
		if !node.Online {
			t.Logf("%s is %s, and is left out", node.Name, node.State)
			continue
		}
		r.nodes = append(r.nodes, node.Name)
		storages, err := r.client.Storage.List(r.ctx, node.Name)
		require.NoError(t, err)
		for _, s := range storages {
			if s.Enabled && s.Active && (len(r.storages) == 0 || slices.Contains(r.storages, s.Name)) {
				r.stores = append(r.stores, store{node.Name, s})
			}
		}
	}
	for _, name := range r.storages {
		require.True(t, slices.ContainsFunc(r.stores, func(s store) bool { return s.Name == name }),
			"PVEKIT_STORAGES names %s, which is active on no node, or is hidden from these credentials", name)
	}
	require.NotEmpty(t, r.stores, "these credentials see no active storage")
	t.Logf("Proxmox VE %v, nodes %v, owner %s", version, r.nodes, r.owner)
}

// storesFor returns the storages of every node that take the content, and skips the test if there is none.
func (r *run) storesFor(t *testing.T, content proxmox.Content) []store {
	stores := slices.DeleteFunc(slices.Clone(r.stores), func(s store) bool { return !slices.Contains(s.Content, content) })
	if len(stores) == 0 {
		t.Skipf("no storage takes the content %q", content)
	}
	return stores
}

// storeOn returns a node's storage for the content, a shared one if it can.
func (r *run) storeOn(t *testing.T, node string, content proxmox.Content) store {
	stores := slices.DeleteFunc(r.storesFor(t, content), func(s store) bool { return s.node != node })
	if len(stores) == 0 {
		t.Skipf("no storage on %s takes the content %q", node, content)
	}
	return stores[max(0, slices.IndexFunc(stores, func(s store) bool { return s.Shared }))]
}

// spec describes a tiny VM that stays off, and notes its name for the clean-up.
func (r *run) spec(name string, source provision.Source) provision.Spec {
	r.mu.Lock()
	defer r.mu.Unlock()
	name = r.owner + "-" + name
	r.names = append(r.names, name)
	return provision.Spec{
		Name: name, Source: source, VMIDRange: r.vmids, Pool: r.pool, MemoryMiB: 64, Power: provision.PowerOff,
		Extra:    map[string]string{"kvm": "0"},                // so that it starts on a node that is itself a VM
		Shutdown: provision.Shutdown{Timeout: 5 * time.Second}, // it has no operating system that would obey
	}
}

// blankVM makes a VM with one empty disk in scsi0.
func (r *run) blankVM(t *testing.T, name string, on store) proxmox.VMRef {
	spec := r.spec(name, provision.Blank{})
	spec.Placement = placement.Rules{Nodes: []string{on.node}}
	spec.Disks = []disks.Want{{Slot: "scsi0", Size: 16 * disks.MiB, Storage: on.Name}}
	if on.Shared && slices.Contains([]string{"dir", "nfs", "cifs"}, on.Type) { // for snapshots; local ones stay raw
		spec.Disks[0].Options.Format = disks.FormatQCOW2
	}
	vm, err := r.provisioner.Ensure(r.ctx, spec)
	require.NoError(t, err)
	return vm.Ref
}

func (r *run) config(t *testing.T, ref proxmox.VMRef) *proxmox.VMConfig {
	t.Helper()
	cfg, err := r.client.VMs.Config(r.ctx, ref)
	require.NoError(t, err)
	return cfg
}

// await takes the results of a call that starts a task, and returns how it ended.
func (r *run) await(task proxmox.UPID, err error) error {
	if err == nil {
		_, err = r.client.Tasks.Wait(r.ctx, task)
	}
	return err
}

// readOnly fails the test if f sends a write.
func (r *run) readOnly(t *testing.T, f func()) {
	t.Helper()
	before := r.writes.Load()
	f()
	require.Equal(t, before, r.writes.Load(), "a write was sent")
}

// step runs a subtest on which the later ones build.
func step(t *testing.T, name string, f func(*testing.T)) {
	if !t.Run(name, f) {
		t.FailNow()
	}
}
