package history

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
)

// network lies between every client and the cluster. It shows each request to the invariants, sets off the actions
// that wait for it, and gives it a delay of its own. Those delays put all events in one order, which the seed fixes.
type network struct {
	sent     map[string]int       // by call, method and path
	failedAt map[string]time.Time // likewise
	triggers []*trigger
}

// request is one attempt, as it reaches the cluster.
type request struct {
	call         *call // nil for the operator's
	method, path string
	vmid         int    // of the path, or 0
	action       string // the path after the VMID
}

func (r request) writes() bool {
	return r.method != http.MethodGet && r.action != "termproxy" && !strings.HasPrefix(r.action, "agent")
}

func (r request) stops() bool {
	return slices.Contains([]string{"status/stop", "status/shutdown", "status/reboot", "status/reset", "status/suspend"}, r.action)
}

func (r request) destroys() bool {
	return r.method == http.MethodDelete && r.vmid != 0 && r.action == ""
}

func newRequest(req *http.Request) request {
	r := request{call: callIn(req.Context()), method: req.Method, path: strings.TrimPrefix(req.URL.Path, "/api2/json")}
	if _, rest, ok := strings.Cut(strings.Replace(r.path, "/lxc/", "/qemu/", 1), "/qemu/"); ok {
		var id string
		id, r.action, _ = strings.Cut(rest, "/")
		r.vmid, _ = strconv.Atoi(id)
	}
	return r
}

func (w *world) newClient(endpoints []string, p *process, opts ...proxmox.Option) *proxmox.Client {
	var urls []string
	for _, node := range endpoints {
		urls = append(urls, w.cluster.NodeURL(node))
	}
	for _, node := range nodeNames() {
		opts = append(opts, proxmox.WithNodeEndpoint(node, w.cluster.NodeURL(node)))
	}
	opts = append(opts, proxmox.WithHTTPClient(w.cluster.HTTPClient()),
		proxmox.WithRoundTripper(func(next http.RoundTripper) http.RoundTripper { return link{w, p, next} }))
	client, err := proxmox.NewClient(strings.Join(urls, ","), opts...)
	require.NoError(w.t, err)
	w.t.Cleanup(client.CloseIdleConnections)
	return client
}

// link is one client's way into the network.
type link struct {
	w       *world
	process *process // nil for the operator
	next    http.RoundTripper
}

func (l link) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	w, r, ctx := l.w, newRequest(req), req.Context()
	w.enter()
	defer w.leave()
	key := r.call.String() + r.method + r.path
	if wait := w.network.restOfBackoff(key); wait > 0 {
		w.sleep(ctx, wait)
	}
	w.fireTriggers(ctx, r, false)
	if !w.sleep(ctx, w.network.latency(w.seed, key)) || (l.process != nil && l.process.dead) {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, errors.Join(context.Canceled, ctx.Err())
	}

	arrived := time.Now()
	w.arrive(r)
	w.outside(func() { resp, err = l.next.RoundTrip(req) }) //nolint:bodyclose // the client closes it
	outcome := "no reply"
	if err == nil {
		outcome = resp.Status
	}
	if ok := err == nil && resp.StatusCode < http.StatusBadRequest; !ok {
		w.network.failedAt[key] = time.Now()
	} else if r.call != nil {
		r.call.noteReply(r, arrived)
	}
	if r.writes() {
		w.logf("  %v: %s %s: %s", r.call, r.method, r.path, outcome)
	} else {
		w.tracef("  %v: %s %s: %s", r.call, r.method, r.path, outcome)
	}
	w.fireTriggers(ctx, r, true)
	return resp, err
}

func (w *world) arrive(r request) {
	w.count("requests")
	if !r.writes() {
		return
	}
	by := author{call: r.call, user: "operator"}
	if r.action != "clone" && !strings.HasSuffix(r.path, "/vzdump") {
		w.touches = append(w.touches, touch{by, time.Now(), w.machines[r.vmid]})
	}
	if r.call == nil {
		return
	}
	r.call.noteWrite(r, w.machines[r.vmid])
	for _, inv := range w.invariants {
		if inv.onWrite != nil {
			inv.onWrite(judge{w, inv}, r)
		}
	}
}

// latency depends on the request alone, and not on which of several goroutines asked first.
func (n *network) latency(seed uint64, key string) time.Duration {
	if n.sent == nil {
		n.sent, n.failedAt = map[string]int{}, map[string]time.Time{}
	}
	n.sent[key]++
	h := fnv.New64a()
	fmt.Fprint(h, seed, n.sent[key], key)
	return 200*time.Microsecond + time.Duration(h.Sum64()%uint64(3*time.Millisecond))
}

// restOfBackoff undoes the client's jitter, which no seed reaches: a retry comes in the second half of 200 ms, 400 ms
// and so on, and is held until the end of that time.
func (n *network) restOfBackoff(key string) time.Duration {
	failed, ok := n.failedAt[key]
	delete(n.failedAt, key)
	waited := time.Since(failed)
	for backoff := 200 * time.Millisecond; ok && backoff < 2*time.Second; backoff *= 2 {
		if waited >= backoff/2 && waited < backoff {
			return backoff - waited
		}
	}
	return 0
}

// trigger starts an action at one of the provisioners' requests.
type trigger struct {
	counts     func(request) bool
	left       int
	afterReply bool
	// hold keeps the request or its reply on the way until the action is over, as for a process that stalls.
	hold  bool
	fire  func()
	ended context.Context
}

func (w *world) fireTriggers(ctx context.Context, r request, replied bool) {
	const longestHold = 20 * time.Second
	for _, t := range w.network.triggers {
		if r.call == nil || t.afterReply != replied || !t.counts(r) {
			continue
		}
		if t.left--; t.left != 0 {
			continue
		}
		t.fire()
		if t.hold {
			held, release := context.WithCancel(ctx)
			stop := context.AfterFunc(t.ended, release)
			w.logf("  %v stalls at %s %s", r.call, r.method, r.path)
			w.sleep(held, longestHold)
			stop()
			release()
		}
	}
}
