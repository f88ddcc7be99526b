package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	pollGap   = 50 * time.Millisecond // between polls of one node, on average
	pollBurst = 5                     // polls that may come sooner after a quiet spell
	listPause = 5 * time.Second
	youngTask = 3 * time.Second // it costs a list few rows to cover one
	// How often a poll may fail in a way that is neither known to pass nor known to last.
	maxOddFailures = 8
)

// pollInterval grows with the time waited, so that the delay stays a small share of the task.
func pollInterval(waited time.Duration) time.Duration {
	limit := 600 * time.Millisecond
	if waited > time.Minute {
		limit = 2 * time.Second
	}
	return min(max(waited/15, pollGap), limit)
}

// poller watches the awaited tasks of one node, with one request at a time. One task is asked for by its status.
// Several share the node's task list, which also gives the exit status of those that have ended. While other nodes
// have awaited tasks too, all share the cluster's list. Its goroutine runs only while somebody waits.
type poller struct {
	c    *Client
	node string

	mu      sync.Mutex
	waiters []*waiter
	run     *pollRun  // nil while nobody waits
	paidTo  time.Time // the polls so far, laid end to end at pollGap, reach this far
}

// pollRun is one life of the poller's goroutine.
type pollRun struct {
	ctx     context.Context
	cancel  context.CancelFunc
	wake    chan struct{}
	stopped chan struct{}
	noList  time.Time // until then, since the server refused the list
}

type waiter struct {
	ctx     context.Context
	upid    UPID
	started time.Time // by the node's clock
	since   time.Time
	done    chan struct{}

	// The rest is guarded by the poller's mutex.
	due        time.Time
	ownPoll    time.Time // from then on, the cluster's list will not do
	alone      bool      // the list cannot settle it: it is missing there, or did not succeed
	failures   int
	exitStatus string
	err        error // of the latest poll
}

func (s *TaskService) poller(node string) *poller {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pollers[node] == nil {
		if s.pollers == nil {
			s.pollers = map[string]*poller{}
		}
		s.pollers[node] = &poller{c: s.c, node: node}
	}
	return s.pollers[node]
}

// wait returns the exit status of a task.
func (p *poller) wait(ctx context.Context, upid UPID) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	now := time.Now()
	w := &waiter{ctx: ctx, upid: upid, started: upid.Started(), since: now, due: now, ownPoll: now.Add(ownPollGap), done: make(chan struct{})}
	p.join(w)
	select {
	case <-w.done:
	case <-ctx.Done():
	}
	p.leave(w)
	switch {
	case w.exitStatus != "" || ctx.Err() == nil:
		return w.exitStatus, w.err
	case w.err != nil:
		return "", fmt.Errorf("%w; the last poll failed: %w", ctx.Err(), w.err)
	}
	return "", ctx.Err()
}

func (p *poller) join(w *waiter) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiters = append(p.waiters, w)
	p.c.Tasks.cluster.count(p.node, 1)
	if p.run == nil {
		p.run = &pollRun{wake: make(chan struct{}, 1), stopped: make(chan struct{})}
		p.run.ctx, p.run.cancel = context.WithCancel(context.Background())
		go p.loop(p.run)
	}
	p.wakeUp()
}

func (p *poller) wakeUp() {
	select {
	case p.run.wake <- struct{}{}:
	default:
	}
}

// leave makes the last waiter see the goroutine out.
func (p *poller) leave(w *waiter) {
	p.mu.Lock()
	p.remove(w)
	run := p.run
	last := run != nil && len(p.waiters) == 0
	if last {
		p.run = nil
		run.cancel()
	}
	p.mu.Unlock()
	if last {
		<-run.stopped
	}
}

func (p *poller) remove(w *waiter) {
	if i := slices.Index(p.waiters, w); i >= 0 {
		p.waiters = slices.Delete(p.waiters, i, i+1)
		p.c.Tasks.cluster.count(p.node, -1)
	}
}

func (p *poller) loop(run *pollRun) {
	defer close(run.stopped)
	for run.ctx.Err() == nil {
		next, pause := p.next(run)
		if next != nil {
			p.poll(run, next)
			continue
		}
		timer := time.NewTimer(pause)
		select {
		case <-timer.C:
		case <-run.wake:
		case <-run.ctx.Done():
		}
		timer.Stop()
	}
}

// round is one request, and the waiters that it is made for.
type round struct {
	first   *waiter   // the most overdue
	since   time.Time // the earliest start that the list covers; zero for a status request
	covered map[UPID]bool
	cluster bool              // it is a turn at the cluster's list
	waiting []context.Context // of the waiters that a list covers
}

// next returns the round to make now, or how long to wait for one.
func (p *poller) next(run *pollRun) (*round, time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.waiters) == 0 || p.run != run {
		return nil, time.Hour
	}
	now := time.Now()
	first := slices.MinFunc(p.waiters, func(a, b *waiter) int { return a.due.Compare(b.due) })
	if pause := max(first.due.Sub(now), max(p.paidTo.Sub(now), 0)-pollBurst*pollGap); pause > 0 {
		return nil, pause
	}
	if !slices.ContainsFunc(p.waiters, func(w *waiter) bool { return w.needsItsNode(now) }) {
		switch taken, pause := p.c.Tasks.cluster.turn(now); {
		case taken:
			return &round{first: first, cluster: true}, 0
		case pause > 0:
			return nil, pause
		}
	}
	p.paidTo = now.Add(max(p.paidTo.Sub(now), 0) + pollGap)
	if !first.alone && !now.Before(run.noList) {
		if r := p.listRound(first, now); len(r.covered) > 1 {
			return r, 0
		}
	}
	return &round{first: first, covered: map[UPID]bool{first.upid: true}}, 0
}

func (w *waiter) needsItsNode(now time.Time) bool {
	return !w.due.After(now) && (w.alone || w.err != nil || !now.Before(w.ownPoll))
}

// listRound reaches back only as far as a due or a young task needs, so that one long task does not make every list
// long.
func (p *poller) listRound(first *waiter, now time.Time) *round {
	r := &round{first: first, since: first.started, covered: map[UPID]bool{}}
	for _, w := range p.waiters {
		if !w.alone && (!w.due.After(now) || now.Sub(w.since) < youngTask) && w.started.Before(r.since) {
			r.since = w.started
		}
	}
	for _, w := range p.waiters {
		if !w.started.Before(r.since) {
			r.covered[w.upid] = true
			r.waiting = append(r.waiting, w.ctx)
		}
	}
	return r
}

func (p *poller) poll(run *pollRun, r *round) {
	// The poll carries one waiter's values, for tracing, but lasts as long as anybody waits.
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.first.ctx))
	defer cancel()
	defer context.AfterFunc(run.ctx, cancel)()
	if r.cluster {
		useful := p.c.Tasks.pollCluster(ctx)
		p.c.Tasks.cluster.endTurn(useful || run.ctx.Err() != nil)
		return
	}
	asked := time.Now()
	if len(r.covered) == 1 {
		state, err := getNow[taskState](ctx, p.c, r.first.upid.path("status"), nil)
		p.update(run, r, func(w *waiter) { p.note(w, asked, state.exitStatus(), err) })
		return
	}
	opts := TaskListOptions{Since: r.since, Limit: allTasks}
	rows, err := getNow[[]taskRow](sharedBy(ctx, r.waiting), p.c, nodePath(p.node, "tasks"), opts.form())
	if err != nil && !Retryable(err) {
		run.noList = asked.Add(listPause)
		return
	}
	listed := make(map[UPID]Task, len(r.covered))
	for _, row := range rows {
		if r.covered[row.UPID] {
			listed[row.UPID] = row.task()
		}
	}
	p.update(run, r, func(w *waiter) {
		task, ok := listed[w.upid]
		if err != nil || ok && (!task.Done || succeeded(task.ExitStatus)) {
			w.alone = w.alone && err != nil
			p.note(w, asked, task.ExitStatus, err)
		} else {
			w.alone = true
		}
	})
}

func (p *poller) update(run *pollRun, r *round, apply func(*waiter)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.run != run {
		return
	}
	for _, w := range slices.Clone(p.waiters) {
		if r.covered[w.upid] {
			w.ownPoll = time.Now().Add(ownPollGap)
			apply(w)
		}
	}
}

// note records what a poll found, and ends the wait or sets its next poll.
func (p *poller) note(w *waiter, asked time.Time, exitStatus string, err error) {
	w.exitStatus, w.err = exitStatus, err
	w.due = asked.Add(pollInterval(asked.Sub(w.since)))
	if err == nil {
		w.failures = 0
	} else {
		w.failures++
		w.due = w.due.Add(min(time.Duration(w.failures)*2*pollGap, 2*time.Second))
	}
	if exitStatus != "" || err != nil && lasting(err, w.failures) {
		p.remove(w)
		close(w.done)
	}
}

// lasting reports whether polling again is pointless.
func lasting(err error, failures int) bool {
	e, _ := errors.AsType[*Error](err)
	if Retryable(err) && e.Status != http.StatusOK {
		return false
	}
	odd := e != nil && len(e.classes) == 0 && (e.Status == http.StatusOK || e.Status >= http.StatusInternalServerError)
	return !odd || failures >= maxOddFailures
}
