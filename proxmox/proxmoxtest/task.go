package proxmoxtest

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"
)

// Task is a task that the cluster started.
type Task struct {
	// UPID is the ID by which the API knows the task.
	UPID string
	// Node is where it runs.
	Node string
	// Type is Proxmox's name for the work, such as "qmclone".
	Type string
	// ID is what the task is filed under: often a VMID, and for a clone that of the source.
	ID string
	// User is the user or token that started it.
	User string
	// Started and Ended are exact, where the API rounds to seconds. Ended is zero while the task runs.
	Started, Ended time.Time
	// ExitStatus is empty while the task runs.
	ExitStatus string
	// Log holds its lines so far.
	Log []string
}

type task struct {
	Task
	// copies are volumes on thin pools that it is filling.
	copies          []*volume
	pid, pstart     int
	log             []string
	warnings        int
	duration, spent time.Duration
	fault           taskFault
	interrupt       chan struct{}
	// settled is closed when the task first waits, or ends. The reply is held until then, so an instant task is over.
	settled chan struct{}
	done    chan struct{}
}

// taskFault is the part of a Fault that acts on a task.
type taskFault struct {
	failure, lateFailure, hotplugFailure, warning string
	kill                                          bool
}

type taskTable struct {
	all    []*task
	byUPID map[string]*task
	active []*task
	told   map[string][]*task // to the cluster, by node
}

// fork starts a task on the request's node and returns its UPID. The task begins once the handler returns or waits.
func (r *request) fork(kind, id string, run func(*worker) error) string {
	t := r.c.startTask(r.node, r.user, kind, id, r.kind.task(run))
	t.fault, r.taskFault = r.taskFault, taskFault{}
	r.forks = append(r.forks, t)
	return t.UPID
}

// awaitFork waits for the task just started, for a parameter such as background_delay. It returns its exit status,
// which is empty when the time ran out.
func (r *request) awaitFork(limit time.Duration) string {
	t := r.forks[len(r.forks)-1]
	_, _ = r.await(t.done, limit) // only a task can be interrupted
	return t.ExitStatus
}

// startTask starts a task that no request asked for directly. Call it with the lock held.
func (c *Cluster) startTask(n *node, user, kind, id string, run func(*worker) error) *task {
	now := time.Now()
	t := &task{
		Task: Task{Node: n.Name, Type: kind, ID: id, User: user, Started: now},
		pid:  4096 + len(c.tasks.all), pstart: int(c.uptime(now) / (10 * time.Millisecond)),
		duration:  c.taskTime(kind),
		interrupt: make(chan struct{}, 1), settled: make(chan struct{}), done: make(chan struct{}),
	}
	t.UPID = fmt.Sprintf("UPID:%s:%08X:%08X:%08X:%s:%s:%s:", n.Name, t.pid, t.pstart, now.Unix(), kind, id, user)
	if c.tasks.byUPID == nil {
		c.tasks.byUPID = map[string]*task{}
	}
	c.tasks.byUPID[t.UPID] = t
	c.tasks.all = append(c.tasks.all, t)
	c.tasks.active = append(c.tasks.active, t)
	c.publishTask(n, t)
	w := c.newWorker(n, user)
	w.task = t
	c.running.Go(func() { w.runTask(run) })
	return t
}

// uptime is that of every node: they were started an hour before the simulator.
func (c *Cluster) uptime(now time.Time) time.Duration { return time.Hour + now.Sub(c.started) }

func (c *Cluster) taskTime(kind string) time.Duration {
	d, ok := c.timing.Tasks[kind]
	if !ok {
		d = c.timing.Task
	}
	return time.Duration(float64(d) * (1 + c.timing.Jitter*(2*c.random.Float64()-1)))
}

func (w *worker) runTask(run func(*worker) error) {
	c, t := w.c, w.task
	c.enterAs(w)
	defer c.leave()
	status := "unexpected status"
	defer func() {
		t.ExitStatus, t.Ended = status, time.Now()
		c.tasks.active = slices.DeleteFunc(c.tasks.active, func(other *task) bool { return other == t })
		c.publishTask(w.node, t)
		t.settle()
		close(t.done)
	}()
	w.exitIfDead()
	err := run(w)
	if err == nil {
		err = w.work(1)
	}
	if err == nil && t.fault.lateFailure != "" {
		err = failf("%s", t.fault.lateFailure)
	}
	if t.fault.warning != "" {
		w.warnf("%s", t.fault.warning)
	}
	switch {
	case err != nil:
		status = strings.ReplaceAll(err.Error(), "\n", " ")
		w.logf("TASK ERROR: %s", status)
	case t.warnings > 0:
		status = fmt.Sprintf("WARNINGS: %d", t.warnings)
		w.logf("TASK %s", status)
	default:
		status = "OK"
		w.logf("TASK OK")
	}
}

// applyFault applies the task's fault, once.
func (t *task) applyFault() error {
	if t.fault.kill {
		runtime.Goexit()
	}
	failure := t.fault.failure
	if t.fault.failure = ""; failure != "" {
		return failf("%s", failure)
	}
	return nil
}

func (t *task) settle() {
	select {
	case <-t.settled:
	default:
		close(t.settled)
	}
}

// Tasks returns every task so far, oldest first.
func (c *Cluster) Tasks() []Task {
	c.enter()
	defer c.leave()
	tasks := make([]Task, len(c.tasks.all))
	for i, t := range c.tasks.all {
		tasks[i] = t.Task
		tasks[i].Log = slices.Clone(t.log)
	}
	return tasks
}

// Idle waits until no task is running and no request is being handled, such as one whose client has gone.
func (c *Cluster) Idle(ctx context.Context) error {
	for {
		ended, what := c.someWork()
		if ended == nil {
			return nil
		}
		select {
		case <-ended:
		case <-ctx.Done():
			return fmt.Errorf("proxmoxtest: %s is still running: %w", what, context.Cause(ctx))
		}
	}
}

func (c *Cluster) someWork() (ended chan struct{}, what string) {
	c.enter()
	defer c.leave()
	for x, ended := range c.handling {
		return ended, x.entry.String()
	}
	if len(c.tasks.active) == 0 {
		return nil, ""
	}
	return c.tasks.active[0].done, "task " + c.tasks.active[0].UPID
}
