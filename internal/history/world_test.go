package history

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// world is one history. An actor holds its lock except while it waits, so its code reads from top to bottom, and
// whatever it saw before a wait may have changed after it.
type world struct {
	t       *testing.T
	ctx     context.Context
	seed    uint64
	cluster *proxmoxtest.Cluster
	layout  layout
	theme   theme

	// The simulator reports changes under its own lock, so they wait here for whoever takes the world's next.
	queueMu sync.Mutex
	queue   []observation

	mu sync.Mutex
	*ledger
	*journal
	invariants  []invariant
	subjects    []*subject
	processes   []*process
	calls       []*call
	operator    *proxmox.Client
	network     network
	troubles    troubles
	backups     []backup
	killPercent int // the percentage of calls that are cut short
}

type observation struct {
	proxmoxtest.Change
	at time.Time
}

// dice is a source of choices. Each action has its own, so that the order in which actions wake changes none of them.
type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func (d dice) fork() dice { return newDice(d.Uint64(), d.Uint64()) }

func (d dice) percent(n int) bool { return d.IntN(100) < n }

// upTo has the resolution of a nanosecond, so that two actors hardly ever wake at the same instant.
func (d dice) upTo(limit time.Duration) time.Duration {
	return time.Duration(1 + d.Int64N(int64(limit)))
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func newWorld(t *testing.T, seed uint64, d dice) *world {
	w := &world{t: t, ctx: t.Context(), seed: seed, theme: themeOf(seed), ledger: newLedger(), journal: newJournal(), invariants: invariants()}
	w.layout, w.killPercent = newLayout(d), pick(d, 0, 10, 30, 60)
	w.subjects = newSubjects(d, w.layout, w.theme)
	cfg := w.layout.config(d, w.subjects)
	if w.theme.containers {
		w.layout.addContainers(&cfg)
	}
	cfg.Observe = w.observe

	var err error
	w.cluster, err = proxmoxtest.Start(cfg)
	require.NoError(t, err)
	t.Cleanup(w.cluster.Close)
	w.cluster.ServeURL(imageURL, cloudImage())
	w.operator = w.newClient(nodeNames(), nil, proxmox.WithToken(w.cluster.Token()), proxmox.WithRetries(0))
	w.logf("cluster: %+v, with %+v", w.layout, w.theme)
	return w
}

func (w *world) observe(change proxmoxtest.Change) {
	w.queueMu.Lock()
	defer w.queueMu.Unlock()
	w.queue = append(w.queue, observation{inVMWords(change), time.Now()})
}

// enter takes the lock, and brings the ledger up to date.
func (w *world) enter() {
	w.mu.Lock()
	w.catchUp()
}

func (w *world) leave() { w.mu.Unlock() }

func (w *world) catchUp() {
	w.queueMu.Lock()
	queue := w.queue
	w.queue = nil
	w.queueMu.Unlock()
	for _, o := range queue {
		ch := w.apply(o, w.callOf(o.User))
		w.describe(ch)
		for _, inv := range w.invariants {
			if inv.onChange != nil {
				inv.onChange(judge{w, inv}, ch)
			}
		}
	}
}

// outside runs what may block, without the lock.
func (w *world) outside(wait func()) {
	w.leave()
	defer w.enter()
	wait()
}

// sleep reports false if the context ended first.
func (w *world) sleep(ctx context.Context, d time.Duration) bool {
	w.outside(func() { sleep(ctx, d) })
	return ctx.Err() == nil
}

func sleep(ctx context.Context, d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
}

// spawn runs an actor beside the others.
func (w *world) spawn(group *sync.WaitGroup, act func()) {
	group.Go(func() {
		w.enter()
		defer w.leave()
		act()
	})
}

// settle ends all trouble, and waits until tasks, HA and the cluster's listing have caught up.
func (w *world) settle() {
	w.endTroubles()
	for range 2 {
		w.outside(func() { require.NoError(w.t, w.cluster.Idle(w.ctx)) })
		w.sleep(w.ctx, 40*time.Second)
	}
}

func (w *world) tasksRunning() bool {
	for _, task := range w.cluster.Tasks() {
		if task.Ended.IsZero() {
			return true
		}
	}
	return false
}

func (w *world) task(upid string) proxmoxtest.Task {
	for _, task := range w.cluster.Tasks() {
		if task.UPID == upid {
			return task
		}
	}
	return proxmoxtest.Task{}
}
