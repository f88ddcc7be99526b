package templates

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const uploadPath = "/nodes/*/storage/*/upload"

// world is a simulated cluster and a vendor's server, both in memory and on a fake clock.
type world struct {
	*testing.T
	*proxmoxtest.Cluster
	ctx context.Context

	published sync.Map // path to bytes
	fetches   atomic.Int64
	delay     time.Duration // of the vendor's answers
}

func inWorld(t *testing.T, test func(*world), edits ...func(*proxmoxtest.Config)) {
	t.Helper()
	cfg := proxmoxtest.Demo()
	cfg.InMemory, cfg.NoTLS, cfg.VMs = true, true, nil
	cfg.Timing = proxmoxtest.Timing{Task: 40 * time.Millisecond}
	for _, edit := range edits {
		edit(&cfg)
	}
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Hour)
		defer cancel()
		test(&world{T: t, Cluster: simtest.Start(t, cfg), ctx: ctx})
	})
}

func twoNodes(cfg *proxmoxtest.Config) { cfg.Nodes = cfg.Nodes[:2] }

func nothingShared(cfg *proxmoxtest.Config) {
	cfg.Storages = slices.DeleteFunc(cfg.Storages, func(s proxmoxtest.Storage) bool { return strings.HasPrefix(s.Name, "ceph") })
	for i, s := range cfg.Storages {
		if s.Name == "local" && !slices.Contains(s.Content, "import") {
			cfg.Storages[i].Content = append(s.Content, "import")
		}
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (w *world) vendor(r *http.Request) (*http.Response, error) {
	if err := sleep(r.Context(), w.delay); err != nil {
		return nil, err
	}
	w.fetches.Add(1)
	data, ok := w.published.Load(r.URL.Path)
	if !ok {
		return &http.Response{StatusCode: http.StatusNotFound, Status: "404 Not Found", Body: http.NoBody}, nil
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(data.([]byte)))}, nil
}

// release publishes an image of that many GiB under the one URL, and returns the spec for it.
func (w *world) release(gib int64) Spec {
	packed := gzipped(proxmoxtest.QCOW2(gib << 30))
	w.published.Store("/os.qcow2.gz", packed)
	w.published.Store("/SHA256SUMS", []byte(sha(packed)+"  os.qcow2.gz\n"))
	return Spec{Name: "os", Image: Image{
		URL: "https://vendor.example/os.qcow2.gz", Checksum: sha(packed), HTTPClient: &http.Client{Transport: roundTripper(w.vendor)},
	}}
}

func (w *world) client(opts ...proxmox.Option) *proxmox.Client {
	client := simtest.Client(w.T, w.Cluster, opts...)
	w.Cleanup(client.CloseIdleConnections)
	return client
}

// manager is a new process.
func (w *world) manager() *Manager { return New(w.client(), "prod") }

// killedAt runs work in a process that dies once its nth request has been answered. It reports whether it got so far.
func (w *world) killedAt(n int64, work func(context.Context, *Manager) error) bool {
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	var sent atomic.Int64
	err := work(ctx, New(w.client(proxmox.WithRoundTripper(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			nth := sent.Add(1)
			if nth > n {
				return nil, context.Canceled
			}
			if nth == n {
				defer cancel()
			}
			return next.RoundTrip(r)
		})
	})), "prod"))
	if sent.Load() < n {
		require.NoError(w, err)
	}
	return sent.Load() >= n
}

func (w *world) ensure(spec Spec) Template {
	w.Helper()
	t, err := w.manager().Ensure(w.ctx, spec)
	require.NoError(w, err)
	return t
}

// vmFrom makes a VM of another owner.
func (w *world) vmFrom(t Template, node string, edits ...func(*provision.Spec)) (provision.Spec, *provision.Provisioner) {
	w.Helper()
	spec := provision.Spec{Name: "vm-" + node, Source: t.Source(), Power: provision.PowerOff}
	spec.Placement.Nodes, spec.Placement.NoMigration = []string{node}, true
	for _, edit := range edits {
		edit(&spec)
	}
	p := provision.New(w.client(), "team")
	_, err := p.Ensure(w.ctx, spec)
	require.NoError(w, err)
	return spec, p
}

func (w *world) files() []proxmoxtest.Volume {
	return slices.DeleteFunc(w.Volumes(), func(v proxmoxtest.Volume) bool { return v.Content != "import" })
}

func (w *world) count(method, path string) int {
	return len(slices.DeleteFunc(w.Requests(), func(r proxmoxtest.Request) bool { return !r.Is(method, path) }))
}

func (w *world) writes() int { return len(w.Requests()) - w.count(http.MethodGet, "") }

func nodesOf(t Template) (nodes []string) {
	for _, vm := range t.Copies {
		nodes = append(nodes, vm.Ref.Node)
	}
	return nodes
}
