package main

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// noResync is longer than any test, so that only an event can cause the next step of a ready machine.
var noResync = settings{owner: "test", watchInterval: 500 * time.Millisecond, resync: time.Hour}

// replica is a manager that shares nothing with another, as if it were a process of its own.
type replica struct {
	ctrl.Manager
	stop  func()
	steps atomic.Int64 // each begins by reading its machine
	dead  atomic.Bool
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// startReplica fails the test on any request that the roles forbid, also one whose failure the manager only logs.
func (w *world) startReplica(options ctrl.Options, s settings) *replica {
	r := &replica{}
	config := rest.CopyConfig(asController)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if r.dead.Load() {
				return nil, errors.New("the process is dead")
			}
			if request.Method == http.MethodGet && strings.Contains(request.URL.Path, "/machines/") {
				r.steps.Add(1)
			}
			response, err := next.RoundTrip(request)
			if err == nil && response.StatusCode == http.StatusForbidden {
				w.Errorf("config/rbac.yaml does not allow %s %s", request.Method, request.URL)
			}
			return response, err
		})
	})
	options.Controller.SkipNameValidation = new(true)
	options.Cache.DefaultNamespaces = map[string]cache.Config{w.namespaces[0]: {}, w.namespaces[1]: {}}
	var err error
	r.Manager, err = newManager(config, options, w.proxmox(), s)
	require.NoError(w, err)

	ctx, cancel := context.WithCancel(w.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := r.Start(ctx); !r.dead.Load() {
			assert.NoError(w, err)
		}
	})
	r.stop = func() { cancel(); running.Wait() }
	w.Cleanup(r.stop)
	return r
}

// kill leaves it no time to write a status or to give up its lease.
func (r *replica) kill() {
	r.dead.Store(true)
	r.stop()
}

func (w *world) startManager() (stop func()) { return w.startReplica(ctrl.Options{}, noResync).stop }

// holdReply withholds the reply to the next such request, on which Proxmox acts. The function that it returns waits
// for the request, calls meanwhile, and lets the reply go.
func (w *world) holdReply(method, path string) func(meanwhile func()) {
	reached, released := make(chan struct{}), make(chan struct{})
	w.pve.AddFault(proxmoxtest.Fault{Method: method, Path: path, Nth: 1, After: true, Hook: func(proxmoxtest.Request) {
		close(reached)
		select {
		case <-released:
		case <-w.Context().Done():
		}
	}})
	return func(meanwhile func()) {
		defer close(released)
		w.receive(reached, method+" "+path)
		meanwhile()
	}
}

func (w *world) receive(signal <-chan struct{}, what string) {
	select {
	case <-signal:
	case <-time.After(timeout):
		w.Fatalf("timed out waiting for %s", what)
	}
}

// runManagerUntil stops a manager when Proxmox has acted on such a request, and before the reply arrives.
func (w *world) runManagerUntil(method, path string) {
	held := w.holdReply(method, path)
	held(w.startManager())
}
