package proxmoxtest

import (
	"fmt"
	"runtime"
	"strings"
	"time"
)

// worker is a process on a node: a request's handler or a task. It is straight-line code that holds the cluster's
// lock except while it waits, so whatever it read before a wait may have changed after it.
//
// A worker that is killed, or whose node or cluster stops, never returns from its wait. Only deferred calls run then,
// so defer releases locks and ordinary error handling does the clean-up that a killed process would skip.
type worker struct {
	c    *Cluster
	node *node
	// user is who asked: "name@realm" or "name@realm!token".
	user string
	// kind is that of the guests that it works on.
	kind guestKind
	// task is nil in a handler.
	task    *task
	crashed chan struct{}
}

func (c *Cluster) newWorker(n *node, user string) *worker {
	return &worker{c: c, node: n, user: user, crashed: n.crashed}
}

// background runs a daemon's work, such as the HA manager's, as root on a node. Call it with the lock held.
func (c *Cluster) background(n *node, run func(*worker)) {
	if c.isClosed() {
		return
	}
	w := c.newWorker(n, rootUser)
	c.running.Go(func() {
		c.enterAs(w)
		defer c.leave()
		w.exitIfDead()
		run(w)
	})
}

// sleep lets time pass. It fails when the task is told to stop.
func (w *worker) sleep(d time.Duration) error {
	if d <= 0 {
		return nil
	}
	_, err := w.await(nil, d)
	return err
}

// await waits until the event is closed or the time is up, and reports which. It fails when the task is told to stop.
func (w *worker) await(event <-chan struct{}, limit time.Duration) (happened bool, err error) {
	var interrupt chan struct{}
	if w.task != nil {
		interrupt = w.task.interrupt
		w.task.settle()
	}
	timer := time.NewTimer(limit)
	defer timer.Stop()
	w.c.leave()
	select {
	case <-event:
		happened = true
	case <-timer.C:
	case <-interrupt:
		err = failf("received interrupt")
	case <-w.crashed:
	case <-w.c.closed:
	}
	w.c.enterAs(w)
	w.exitIfDead()
	return happened, err
}

func (w *worker) exitIfDead() {
	select {
	case <-w.crashed:
		runtime.Goexit()
	case <-w.c.closed:
		runtime.Goexit()
	default:
	}
}

// work spends a share, from 0 to 1, of the task's time. It is where a test's fault acts, so every task calls it
// where the real one is likely to fail, and then undoes what that one would. In a handler it does nothing.
func (w *worker) work(share float64) error {
	if w.task == nil {
		return nil
	}
	if err := w.spend(share); err != nil {
		return err
	}
	if err := w.checkCopies(); err != nil {
		return err
	}
	return w.task.applyFault()
}

// spend is work for a task's step on which no fault acts.
func (w *worker) spend(share float64) error {
	t := w.task
	d := min(time.Duration(share*float64(t.duration)), t.duration-t.spent)
	t.spent += d
	return w.sleep(d)
}

// logf adds to the task's log. In a handler it does nothing.
func (w *worker) logf(format string, args ...any) {
	if w.task != nil {
		w.task.log = append(w.task.log, strings.Split(fmt.Sprintf(format, args...), "\n")...)
	}
}

// warnf logs a warning that makes the task end with "WARNINGS: n".
func (w *worker) warnf(format string, args ...any) {
	if w.task != nil {
		w.logf("WARN: "+format, args...)
		w.task.warnings++
	}
}
