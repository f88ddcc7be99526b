package proxmox

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// pollShare is how often each awaited task pays for a poll of the cluster's list, within the two bounds.
	pollShare         = 1300 * time.Millisecond
	longestClusterGap = 135 * time.Millisecond
	// ownPollGap is how often a task's own node is asked all the same. The cluster's list shows the tasks of a node that
	// has lost touch with it as running.
	ownPollGap = 5 * time.Second
	// The list has about 25 rows for each node, which is too many for a few tasks in a large cluster.
	freeRows, rowsPerTask = 100, 40
	// clusterListPause is how long the list is left alone once it has been of no use.
	clusterListPause = time.Minute
	privilegeTTL     = 10 * time.Minute
)

// clusterPoll lets the pollers of several nodes take turns at the cluster's task list, where one request serves them all.
type clusterPoll struct {
	audits memo[struct{}, bool]

	mu       sync.Mutex
	waiting  map[string]int // by node
	busy     bool           // a poller has the turn
	last     time.Time      // when the latest turn began
	spreadAt time.Time      // when tasks of two nodes were last awaited
	offUntil time.Time
}

func (c *clusterPoll) count(node string, change int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting == nil {
		c.waiting = map[string]int{}
	}
	c.waiting[node] += change
	if c.waiting[node] == 0 {
		delete(c.waiting, node)
	}
}

// turn gives the caller the turn, or says how long to wait for it. With neither, the caller is to ask its own node.
func (c *clusterPoll) turn(now time.Time) (taken bool, pause time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	waiters := 0
	for _, n := range c.waiting {
		waiters += n
	}
	if len(c.waiting) > 1 {
		c.spreadAt = now
	}
	if waiters == 0 || now.Sub(c.spreadAt) > ownPollGap || now.Before(c.offUntil) {
		return false, 0
	}
	gap := min(max(pollShare/time.Duration(waiters), pollGap), longestClusterGap)
	if pause := c.last.Add(gap).Sub(now); pause > 0 {
		return false, pause
	}
	if c.busy {
		return false, pollGap
	}
	c.busy, c.last = true, now
	return true, 0
}

// endTurn keeps the list from being asked for a while, unless it was useful.
func (c *clusterPoll) endTurn(useful bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.busy = false
	if !useful {
		c.offUntil = time.Now().Add(clusterListPause)
	}
}

// pollCluster takes one turn. It reports whether another is worth taking.
func (s *TaskService) pollCluster(ctx context.Context) (useful bool) {
	ctx, cancel := context.WithTimeout(ctx, ownPollGap)
	defer cancel()
	s.mu.Lock()
	pollers := slices.Collect(maps.Values(s.pollers))
	s.mu.Unlock()
	covered := map[*waiter]bool{}
	var waiting []context.Context
	for _, p := range pollers {
		p.mu.Lock()
		for _, w := range p.waiters {
			covered[w] = true
			waiting = append(waiting, w.ctx)
		}
		p.mu.Unlock()
	}
	ctx = sharedBy(ctx, waiting)
	// Without the privilege, a token does not even see its own tasks there.
	audits, err := s.cluster.audits.get(ctx, struct{}{}, privilegeTTL, func() (bool, error) {
		held, err := s.c.Access.Permissions(ctx, "/")
		return held.Has("/", "Sys.Audit"), err
	})
	if !audits || err != nil {
		return false
	}

	asked := time.Now()
	rows, err := getNow[[]taskRow](ctx, s.c, pathOf("cluster", "tasks"), nil)
	if err != nil {
		return false
	}
	listed := make(map[UPID]Task, len(rows))
	for _, row := range rows {
		listed[row.UPID] = row.task()
	}
	for _, p := range pollers {
		p.noteClusterList(asked, covered, listed)
	}
	return len(rows) <= freeRows+rowsPerTask*len(covered)
}

// noteClusterList leaves a task to its node if the list lacks it, or says that it has failed.
func (p *poller) noteClusterList(asked time.Time, covered map[*waiter]bool, listed map[UPID]Task) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range slices.Clone(p.waiters) {
		task, ok := listed[w.upid]
		switch {
		case !covered[w] || w.err != nil: // its node has failed to answer, which the list cannot make good
		case ok && (!task.Done || succeeded(task.ExitStatus)):
			p.note(w, asked, task.ExitStatus, nil)
		default:
			w.ownPoll, w.due = asked, asked
			p.wakeUp()
		}
	}
}
