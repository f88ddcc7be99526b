package proxmox

import (
	"bytes"
	"context"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pvekit/pvekit/internal/transport"
)

// TaskLogOptions selects a part of a log. The zero value selects all of it.
type TaskLogOptions struct {
	Start int // the number of lines to skip
	Limit int // the most lines to return; 0 means all
}

// Log returns the lines that a task has written so far. If the node has no log of it, the error is [ErrNotFound].
// URLs come without their user, password and query.
func (s *TaskService) Log(ctx context.Context, upid UPID, opts TaskLogOptions) ([]string, error) {
	if upid == NoTask {
		return nil, nil
	}
	f := form{}.number("start", opts.Start).set("limit", strconv.Itoa(opts.Limit))
	rows, err := get[logRows](ctx, s.c, upid.path("log"), f)
	if len(rows) == 1 && rows[0].T == "no content" {
		return nil, nil // made up for an empty log
	}
	if len(rows) == 1 && rows[0].T == "unable to open file - No such file or directory" {
		return nil, notFoundf(ObjectTask, "%s has no log of the task %s", upid.Node(), upid)
	}
	return convert(rows, func(r logRow) string { return transport.RedactURLs(string(r.T)) }), err
}

type logRow struct{ T flexString }

// logRows also takes the bare row with which version 8 reports a log that it cannot open.
type logRows []logRow

func (r *logRows) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("{")) {
		*r = make(logRows, 1)
		return json.Unmarshal(data, &(*r)[0])
	}
	return json.Unmarshal(data, (*[]logRow)(r))
}

// TaskProgress is a line of a task's log.
type TaskProgress struct {
	// Line is the text, without its line break.
	Line string
	// Percent is the latest figure in the log, or 0 before the first. Proxmox counts each disk from 0 to 100.
	Percent float64
}

const followInterval = 500 * time.Millisecond

var percentage = regexp.MustCompile(`\b(\d{1,3}(?:\.\d+)?)(?:/100)?%`)

// Follow is [TaskService.Wait] that also hands each line of the log to report: once, in order and on the caller's
// goroutine. It reads the log twice a second. A read that fails is made up for by the next.
//
// Proxmox also serves a line that is still being written. One that ends in dots is held back until it is complete; of
// any other, the rest follows as a line of its own.
func (s *TaskService) Follow(ctx context.Context, upid UPID, report func(TaskProgress)) (TaskResult, error) {
	if upid == NoTask || report == nil {
		return s.Wait(ctx, upid)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		result TaskResult
		err    error
	)
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = s.Wait(ctx, upid)
	}()
	tail := logFollower{tasks: s, upid: upid, report: report}
	ticker := time.NewTicker(followInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			tail.read(ctx, false)
		case <-done:
			if result.Done {
				tail.read(ctx, true)
			}
			return result, err
		}
	}
}

type logFollower struct {
	tasks   *TaskService
	upid    UPID
	report  func(TaskProgress)
	last    int    // the number of the last line that was seen, from 0. It is read again, as it may have grown
	shown   string // what was reported of it
	begun   bool   // it was reported, which shown cannot say of an empty line
	percent float64
}

func (f *logFollower) read(ctx context.Context, ended bool) {
	lines, _ := f.tasks.Log(ctx, f.upid, TaskLogOptions{Start: f.last})
	for i, line := range lines {
		if i > 0 {
			f.last++
			f.shown, f.begun = "", false
		}
		if i == len(lines)-1 && !ended && strings.HasSuffix(line, "..") {
			return
		}
		if rest := strings.TrimPrefix(line, f.shown); rest != "" || !f.begun {
			f.emit(rest)
		}
		f.shown, f.begun = line, true
	}
}

func (f *logFollower) emit(line string) {
	if m := percentage.FindStringSubmatch(line); m != nil {
		percent, _ := strconv.ParseFloat(m[1], 64)
		f.percent = min(percent, 100)
	}
	f.report(TaskProgress{Line: line, Percent: f.percent})
}
