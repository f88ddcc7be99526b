package fleet

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox/provision"
)

const (
	progressVersion = 1
	shortPause      = 100 * time.Millisecond
	errorPause      = 10 * time.Second
)

// Progress is what one call of [Fleet.Step] hands to the next: a JSON text, to be stored as it is. The zero value
// begins a job. One that is lost, damaged or another job's does no harm. But without it each step reads the whole fleet,
// and what [provision.Progress] says holds here too.
type Progress string

// Status is where one step has left a job.
type Status struct {
	Done    bool   // nothing is left to do
	Message string // the members that are being worked on, for people
	// RetryAfter is when to call again. It is zero only when the job is done, or has failed for good.
	RetryAfter time.Duration
	// Progress is for the next call, also after an error.
	Progress Progress
}

// progress only says which guests to look at. Each piece of work checks the cluster again before it acts.
type progress struct {
	Version int    `json:"v"`
	For     string `json:"for"` // fingerprint of the job and the members' names
	Number  int    `json:"n"`   // of the next batch
	batch
}

// pruner is a job that can have an item to destroy: an Apply, or a pointer to one.
type pruner interface{ prunes(provision.VM) bool }

func openProgress(text Progress, s *members, job Job) progress {
	parts := []string{job.key()}
	for _, m := range s.all {
		parts = append(parts, fmt.Sprint(normalise(m.name), m.container))
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, "\n")))
	blank := progress{Version: progressVersion, For: fmt.Sprintf("%x", sum[:6])}
	var p progress
	if json.Unmarshal([]byte(text), &p) != nil || p.Version != blank.Version || p.For != blank.For {
		return blank
	}
	_, mayDestroy := job.(pruner)
	if slices.ContainsFunc(p.Items, func(it item) bool {
		if it.Verb == Destroy {
			return s.has(it.Name, it.Container) || !mayDestroy
		}
		return s.named(it.Name) == nil
	}) {
		return blank
	}
	return p
}

// Step takes one step of [Fleet.Run] for each member that is being worked on, and waits no longer than
// [provision.Provisioner.Reconcile] does. Call it again after Status.RetryAfter, until that is zero.
func (f *Fleet) Step(ctx context.Context, set Set, job Job, from Progress) (Status, error) {
	s, err := f.open(set, job)
	if err != nil {
		return Status{Message: err.Error(), Progress: from}, err
	}
	p := openProgress(from, s, job)
	status, err := f.step(ctx, s, job, &p)
	if status.Done || status.RetryAfter == 0 { // the next call begins anew, and so sees a corrected spec
		return status, err
	}
	text, _ := json.Marshal(p) // it holds only strings, numbers and flags
	status.Progress = Progress(text)
	return status, err
}

func (f *Fleet) step(ctx context.Context, s *members, job Job, p *progress) (Status, error) {
	for range 2 { // the second look ends a job whose first batch had nothing to do, also without a progress
		if len(p.Items) == 0 {
			b, err := job.next(ctx, s, p.Number)
			if isBusy(err) {
				return Status{Message: err.Error(), RetryAfter: busyPause}, nil
			}
			if err != nil {
				return Status{Message: err.Error(), RetryAfter: pauseAfter(err, errorPause)}, err
			}
			p.batch = b
			p.Number++
		}
		if status, err := f.stepBatch(ctx, s, job, p); len(p.Items) > 0 {
			if errors.Is(err, ErrTooManyDown) { // the next batch begins with those that are down
				p.batch = batch{}
			}
			return status, err
		}
		if p.Last {
			return Status{Done: true, Message: "nothing is left to do"}, nil
		}
	}
	return Status{Message: "looking for more to do", RetryAfter: shortPause}, nil
}

// stepBatch advances the items at the head of the batch, and drops those that are finished.
func (f *Fleet) stepBatch(ctx context.Context, s *members, job Job, p *progress) (Status, error) {
	atOnce, stopAtFailure := job.limit()
	var status Status
	var left []item
	var messages []string
	var errs []error
	active := 0
	for _, it := range p.Items {
		if active >= atOnce || (stopAtFailure && len(errs) > 0 && !it.Begun) {
			left = append(left, it)
			continue
		}
		c := &caller{}
		done, err := f.work(ctx, s, job, &it, c)
		if done {
			continue
		}
		left = append(left, it)
		if err == nil || stopAtFailure { // otherwise a member that fails would hold up the others
			active++
		}
		pause := cmp.Or(c.retryAfter, shortPause)
		if err != nil {
			errs = append(errs, err)
			pause, c.message = pauseAfter(err, cmp.Or(c.retryAfter, errorPause)), err.Error()
		}
		if pause > 0 {
			status.RetryAfter = min(cmp.Or(status.RetryAfter, pause), pause)
		}
		messages = append(messages, it.Name+": "+c.message)
	}
	p.Items, status.Message = left, strings.Join(messages, "; ")
	return status, errors.Join(errs...)
}

func pauseAfter(err error, pause time.Duration) time.Duration {
	if provision.IsPermanent(err) {
		return 0
	}
	return pause
}
