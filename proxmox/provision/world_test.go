package provision_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/inventory"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	owner      = "prod"
	templateID = 9000
	clonePath  = "/nodes/*/qemu/*/clone"
	configPath = "/nodes/*/qemu/*/config"
	readPath   = "/nodes/*/qemu/*/pending"
	uploadPath = "/nodes/*/storage/*/upload"
	startPath  = "/nodes/*/qemu/*/status/start"
)

var versions = []proxmoxtest.Version{proxmoxtest.Version84, proxmoxtest.Version91}

// world is a simulated cluster on a fake clock.
type world struct {
	*testing.T
	*proxmoxtest.Cluster
	ctx    context.Context
	before []proxmoxtest.VM // others' VMs, as they were at the start
	cache  *inventory.Cache // if set, every provisioner shares it and its client, and a kill only cancels

	mu     sync.Mutex
	events []provision.Event
}

func demo(edits ...func(*proxmoxtest.Config)) proxmoxtest.Config {
	cfg := proxmoxtest.Demo()
	cfg.InMemory = true
	cfg.Timing = proxmoxtest.Timing{Task: 40 * time.Millisecond, Boot: 200 * time.Millisecond}
	for _, edit := range edits {
		edit(&cfg)
	}
	return cfg
}

func slowClones(cfg *proxmoxtest.Config) {
	cfg.Timing.Tasks = map[string]time.Duration{"qmclone": 5 * time.Second, "qmcreate": 5 * time.Second}
}

func inWorld(t *testing.T, cfg proxmoxtest.Config, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Hour)
		defer cancel()
		w := &world{T: t, Cluster: simtest.Start(t, cfg), ctx: ctx}
		w.before = w.VMs()
		test(w)
	})
}

func onBothVersions(t *testing.T, cfg proxmoxtest.Config, test func(*world)) {
	t.Helper()
	for _, cfg.Version = range versions {
		t.Run(string(cfg.Version), func(t *testing.T) { inWorld(t, cfg, test) })
	}
}

func (w *world) client(opts ...proxmox.Option) *proxmox.Client {
	client := simtest.Client(w.T, w.Cluster, opts...)
	w.Cleanup(client.CloseIdleConnections)
	return client
}

// provisioner is a new process: it shares nothing with any other, unless the world has a cache.
func (w *world) provisioner(opts ...proxmox.Option) *provision.Provisioner {
	if w.cache != nil {
		return w.provisionerOn(w.cache)
	}
	return provision.New(w.client(opts...), owner, provision.WithSnippetWriter(w), provision.WithEvents(
		func(_ context.Context, e provision.Event) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.events = append(w.events, e)
		}))
}

func (w *world) WriteSnippet(ctx context.Context, node string, volume disks.VolumeID, data []byte) error {
	if volume.Storage() != "local" {
		node = ""
	}
	return errors.Join(ctx.Err(), w.AddVolume(proxmoxtest.Volume{ID: string(volume), Node: node, Data: data}))
}

// mortal is a provisioner whose process can be killed: after that, not one more request leaves it.
func (w *world) mortal(opts ...proxmox.Option) (ctx context.Context, p *provision.Provisioner, kill func()) {
	var dead atomic.Bool
	ctx, cancel := context.WithCancel(w.ctx)
	w.Cleanup(cancel)
	p = w.provisioner(append(opts, proxmox.WithRoundTripper(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if dead.Load() {
				return nil, context.Canceled
			}
			return next.RoundTrip(r)
		})
	}))...)
	return ctx, p, func() { dead.Store(true); cancel() }
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// killAfter runs Ensure in a process that dies once the cluster has taken the first such request.
func (w *world) killAfter(method, path string, spec provision.Spec, opts ...proxmox.Option) {
	w.Helper()
	ctx, p, kill := w.mortal(opts...)
	w.AddFault(proxmoxtest.Fault{Method: method, Path: path, Nth: 1, After: true, Hook: func(proxmoxtest.Request) { kill() }})
	_, err := p.Ensure(ctx, spec)
	require.ErrorIs(w, err, context.Canceled)
}

func (w *world) ensure(spec provision.Spec) provision.VM {
	w.Helper()
	vm, err := w.provisioner().Ensure(w.ctx, spec)
	require.NoError(w, err)
	return vm
}

// reconcile calls a step function until it is done or fails for good, in a new process each time.
func (w *world) reconcile(step func(*provision.Provisioner, context.Context, provision.Spec, provision.Progress) (provision.Status, error),
	spec provision.Spec, keepProgress bool,
) (provision.Status, error) {
	var progress provision.Progress
	for {
		status, err := step(w.provisioner(), w.ctx, spec, progress)
		if status.Phase == provision.PhaseDone || provision.IsPermanent(err) || w.ctx.Err() != nil {
			return status, err
		}
		require.Positive(w, status.RetryAfter)
		if keepProgress {
			progress = status.Progress
		}
		time.Sleep(status.RetryAfter)
	}
}

// made returns the guests that were not there at the start.
func (w *world) made() []proxmoxtest.VM {
	return slices.DeleteFunc(w.VMs(), func(vm proxmoxtest.VM) bool {
		return slices.ContainsFunc(w.before, func(old proxmoxtest.VM) bool { return old.VMID == vm.VMID })
	})
}

func (w *world) only() proxmoxtest.VM {
	w.Helper()
	made := w.made()
	require.Len(w, made, 1)
	return made[0]
}

// requireTidy checks that nothing is left over, pending or locked, and that others' VMs are as they were.
func (w *world) requireTidy() {
	w.Helper()
	require.NoError(w, w.Idle(w.ctx))
	require.Empty(w, slices.DeleteFunc(w.Leaks(), func(v proxmoxtest.Volume) bool { return v.Content == "import" || v.Content == "vztmpl" || isNamed(v) }), "leaked volumes")
	for _, vm := range w.made() {
		for key := range vm.Config {
			require.NotRegexp(w, "^(unused|lock)", key)
		}
		require.Empty(w, vm.Pending)
		require.Empty(w, vm.PendingDeletes)
	}
	for _, old := range w.before {
		now, _ := w.VM(old.VMID)
		require.Equal(w, old, now, "another's VM was touched")
	}
}

func (w *world) seeds() []proxmoxtest.Volume {
	return slices.DeleteFunc(w.Volumes(), func(v proxmoxtest.Volume) bool {
		return v.Content == "import" || !strings.Contains(v.ID, "/pvekit1-")
	})
}

func (w *world) seedISO() cloudinit.Seed {
	w.Helper()
	require.Len(w, w.seeds(), 1)
	seed, err := cloudinit.ReadISO(w.seeds()[0].Data)
	require.NoError(w, err)
	return seed
}

// requests returns those that do sends.
func (w *world) requests(do func()) []proxmoxtest.Request {
	n := len(w.Requests())
	do()
	return w.Requests()[n:]
}

func writes(requests []proxmoxtest.Request) []proxmoxtest.Request {
	return slices.DeleteFunc(requests, func(r proxmoxtest.Request) bool { return r.Method == http.MethodGet })
}

func (w *world) count(method, path string) int {
	return len(slices.DeleteFunc(w.Requests(), func(r proxmoxtest.Request) bool { return !r.Is(method, path) }))
}

func (w *world) warnings() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	var lines []string
	for _, e := range w.events {
		if e.Warning {
			lines = append(lines, e.String())
		}
	}
	return strings.Join(lines, "\n")
}

func (w *world) await(task proxmox.UPID, err error) {
	w.Helper()
	require.NoError(w, err)
	_, err = w.client().Tasks.Wait(w.ctx, task)
	require.NoError(w, err)
}

func (w *world) destroyByHand(ref proxmox.VMRef) {
	w.Helper()
	w.await(w.client().VMs.Stop(w.ctx, ref, proxmox.StopOptions{}))
	w.await(w.client().VMs.Destroy(w.ctx, ref, proxmox.DestroyOptions{}))
}

func web(edits ...func(*provision.Spec)) provision.Spec {
	spec := provision.Spec{
		Name: "web-1", Source: provision.Template{Name: "debian-13"}, Cores: 2, MemoryMiB: 2048,
		Disks:     []disks.Want{{Slot: disks.Boot, Size: 20 * disks.GiB}},
		CloudInit: &provision.CloudInit{UserData: []byte("#cloud-config\nruncmd: [echo s3cret]\n")},
	}
	for _, edit := range edits {
		edit(&spec)
	}
	return spec
}

func rollingBack(s *provision.Spec) { s.Rollback = true }
func poweredOff(s *provision.Spec)  { s.Power = provision.PowerOff }
func otherSeed(s *provision.Spec)   { s.CloudInit.UserData = []byte("#!/bin/sh\n") }

func named(name string) func(*provision.Spec) { return func(s *provision.Spec) { s.Name = name } }

func within(first, last int) func(*provision.Spec) {
	return func(s *provision.Spec) { s.VMIDRange = provision.Range{First: first, Last: last} }
}

func on(node string) func(*provision.Spec) {
	return func(s *provision.Spec) { s.Placement.Nodes = []string{node} }
}

func stranger(vmid int, name string) proxmoxtest.VM {
	return proxmoxtest.VM{VMID: vmid, Node: "pve1", Config: map[string]string{"name": name, "scsi0": "local-lvm:1"}}
}

func withVMs(vms ...proxmoxtest.VM) func(*proxmoxtest.Config) {
	return func(cfg *proxmoxtest.Config) { cfg.VMs = append(cfg.VMs, vms...) }
}

func templateHas(key, value string) func(*proxmoxtest.Config) {
	return func(cfg *proxmoxtest.Config) {
		if cfg.VMs[0].Config[key] = value; value == "" {
			delete(cfg.VMs[0].Config, key)
		}
	}
}
