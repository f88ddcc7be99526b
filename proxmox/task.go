package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/pvekit/pvekit/internal/transport"
)

// TaskService follows the work that Proxmox does in the background.
type TaskService struct {
	c *Client

	mu      sync.Mutex
	pollers map[string]*poller // by node
	cluster clusterPoll
}

// TaskResult is the state of a task.
type TaskResult struct {
	UPID       UPID     // identifies the task
	Done       bool     // the task has ended, well or badly
	ExitStatus string   // "OK", "WARNINGS: n" or the error; empty until Done
	Warnings   []string // of a task that succeeded with warnings
}

// WaitError is a wait that ended before its task was seen to: the context ended, or the task cannot be read. The
// task may still be running, and waiting for UPID again resumes.
type WaitError struct {
	UPID UPID  // of the task that was waited for
	Err  error // why the wait ended
}

// Error names the task and says why the wait ended.
func (e *WaitError) Error() string {
	return fmt.Sprintf("stopped waiting for %s, which may still be running (%s): %v", e.UPID.describe(), e.UPID, e.Err)
}

// Unwrap returns the context's error or the failure of a poll, or both.
func (e *WaitError) Unwrap() error { return e.Err }

func (u UPID) describe() string {
	return fmt.Sprintf("task %s on %s", strings.TrimSpace(u.Type()+" "+u.ID()), u.Node())
}

// Status polls a task once and does not wait. While the task runs, the result is not Done and the error is nil. A
// task that failed is Done, with a [*TaskError]; any other error means that the poll failed, not the task.
//
// A failure or a warning takes a further request, for the log.
func (s *TaskService) Status(ctx context.Context, upid UPID) (TaskResult, error) {
	if upid == NoTask {
		return s.result(ctx, upid, exitOK)
	}
	state, err := get[taskState](ctx, s.c, upid.path("status"), nil)
	if err != nil {
		return TaskResult{UPID: upid}, err
	}
	return s.result(ctx, upid, state.exitStatus())
}

// Wait blocks until a task ends, or the context does. Warnings are a success. A failure is a [*TaskError], and a
// wait that ends first is a [*WaitError]. Polls that fail for a passing reason, such as a node's restart, are repeated.
//
// Under HA, a power or migration task ends once the request is queued; see [VMService.WaitState].
func (s *TaskService) Wait(ctx context.Context, upid UPID) (TaskResult, error) {
	if upid == NoTask {
		return s.result(ctx, upid, exitOK)
	}
	upid, err := ParseUPID(string(upid))
	if err != nil {
		return TaskResult{}, err
	}
	ctx, end := s.c.hooks.taskWait(ctx, upid)
	result, err := s.await(ctx, upid)
	end(err)
	return result, err
}

func (s *TaskService) await(ctx context.Context, upid UPID) (TaskResult, error) {
	exitStatus, err := s.poller(upid.Node()).wait(ctx, upid)
	if err != nil {
		return TaskResult{UPID: upid}, &WaitError{UPID: upid, Err: err}
	}
	return s.result(ctx, upid, exitStatus)
}

// WaitAll waits for every task, even when some fail. The results are in the order given, and the errors are joined.
func (s *TaskService) WaitAll(ctx context.Context, upids ...UPID) ([]TaskResult, error) {
	results, errs := make([]TaskResult, len(upids)), make([]error, len(upids))
	var wg sync.WaitGroup
	for i, upid := range upids {
		wg.Go(func() { results[i], errs[i] = s.Wait(ctx, upid) })
	}
	wg.Wait()
	return results, errors.Join(errs...)
}

// Stop ends a task, which then counts as failed. It may block for five seconds, and is harmless on a finished task.
func (s *TaskService) Stop(ctx context.Context, upid UPID) error {
	if upid == NoTask {
		return nil
	}
	return s.c.write(ctx, http.MethodDelete, upid.path(), nil)
}

const (
	exitOK       = "OK"
	exitWarnings = "WARNINGS:"
	exitKilled   = "unexpected status"
)

type taskState struct{ Status, ExitStatus flexString }

func (t taskState) incomplete() bool { return t.Status == "" }

// exitStatus is empty while the task runs.
func (t taskState) exitStatus() string {
	if t.Status != "stopped" {
		return ""
	}
	return cmp.Or(transport.RedactURLs(string(t.ExitStatus)), exitKilled)
}

func succeeded(exitStatus string) bool {
	count, warned := strings.CutPrefix(exitStatus, exitWarnings)
	_, err := strconv.Atoi(strings.TrimSpace(count))
	return exitStatus == exitOK || warned && err == nil
}

// result adds what the log says. The verdict stands without it, so a log that cannot be read is no error.
func (s *TaskService) result(ctx context.Context, upid UPID, exitStatus string) (result TaskResult, err error) {
	defer func() { s.c.hooks.taskEnd(ctx, result, err) }()
	result = TaskResult{UPID: upid, Done: exitStatus != "", ExitStatus: exitStatus}
	if !result.Done || exitStatus == exitOK {
		return result, nil
	}
	log, _ := s.Log(ctx, upid, TaskLogOptions{})
	if !succeeded(exitStatus) {
		return result, newTaskError(upid, exitStatus, log)
	}
	for _, line := range log {
		if warning, ok := strings.CutPrefix(line, "WARN: "); ok {
			result.Warnings = append(result.Warnings, warning)
		}
	}
	if result.Warnings == nil {
		result.Warnings = []string{exitStatus}
	}
	return result, nil
}

// TaskListOptions narrows [TaskService.List]. The zero value lists the 50 latest tasks, running or not.
type TaskListOptions struct {
	Active bool      // only running tasks, and all of them
	VMID   int       // a clone is filed under its source
	Type   string    // such as "qmclone"
	Since  time.Time // started then or later
	Limit  int       // the most tasks to return; 0 means 50, or all with Active
}

// Task is an entry in a node's list of tasks.
type Task struct {
	UPID       UPID      // identifies the task, and tells its node, type and start
	Done       bool      // the task has ended, well or badly
	ExitStatus string    // empty until Done
	Ended      time.Time // zero until Done
}

// The server's default is 50, and its 0 means none.
const allTasks = 100_000

// List returns a node's tasks, the latest first. Without Sys.Audit on the node, it holds only the caller's own.
func (s *TaskService) List(ctx context.Context, node string, opts TaskListOptions) ([]Task, error) {
	rows, err := get[[]taskRow](ctx, s.c, nodePath(node, "tasks"), opts.form())
	var tasks []Task
	for _, row := range rows {
		// For a moment, the active list still holds a task that has ended.
		if task := row.task(); !opts.Active || !task.Done {
			tasks = append(tasks, task)
		}
	}
	return tasks, err
}

// Tasks returns the running and the latest tasks of all nodes, the latest first. It asks no node, so it works while
// one is down, and may then list that node's tasks as running. Without Sys.Audit on /, it holds at most the caller's
// own, and for a token none.
func (s *ClusterService) Tasks(ctx context.Context) ([]Task, error) {
	rows, err := get[[]taskRow](ctx, s.c, pathOf("cluster", "tasks"), nil)
	slices.SortStableFunc(rows, func(a, b taskRow) int { return cmp.Compare(b.StartTime, a.StartTime) })
	return convert(rows, taskRow.task), err
}

func (o TaskListOptions) form() form {
	f := form{}.set("source", "all").number("vmid", o.VMID).text("typefilter", o.Type)
	if o.Active {
		f.set("source", "active").number("limit", allTasks)
	}
	if !o.Since.IsZero() {
		f.set("since", strconv.FormatInt(o.Since.Unix(), 10))
	}
	return f.number("limit", o.Limit)
}

type taskRow struct {
	UPID               UPID
	Status             flexString
	StartTime, EndTime flexInt
}

func (r taskRow) task() Task {
	if r.EndTime == 0 && (r.Status == "" || strings.EqualFold(string(r.Status), "running")) {
		return Task{UPID: r.UPID}
	}
	exitStatus := cmp.Or(transport.RedactURLs(string(r.Status)), exitKilled)
	return Task{UPID: r.UPID, Done: true, ExitStatus: exitStatus, Ended: r.EndTime.Time()}
}
