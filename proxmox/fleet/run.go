package fleet

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

const (
	// busyPause is the time between looks at a guest that is locked, and between the calls of a hook that needs more time.
	busyPause = 2 * time.Second
	// maxWait ends a blocking call that waits for a locked guest.
	maxWait = time.Hour
)

// isBusy reports a guest that cannot be read or written until a task has ended, such as one of a process that died.
func isBusy(err error) bool { return errors.Is(err, proxmox.ErrLocked) && !provision.IsPermanent(err) }

// batch is work that needs no new look at the fleet.
type batch struct {
	Items []item `json:"items,omitempty"`
	Last  bool   `json:"last,omitempty"` // the job ends with it
}

// item is the work on one guest.
type item struct {
	Name      string             `json:"name"`
	Verb      Verb               `json:"verb"`
	Node      string             `json:"node,omitempty"`
	VMID      int                `json:"vmid,omitempty"` // of a guest to destroy
	Container bool               `json:"container,omitempty"`
	Begun     bool               `json:"begun,omitempty"`
	Progress  provision.Progress `json:"progress,omitempty"`
}

func itemsOf(plan Plan) []item {
	var items []item
	for _, a := range plan {
		items = append(items, item{Name: a.Name, Verb: a.Verb, Node: a.Node})
	}
	return items
}

// caller makes the provisioner's calls for one item: to the end, or one step.
type caller struct {
	blocking   bool
	failed     bool // the error is that of a blocking call, which has done its own waiting
	busySince  time.Time
	message    string
	retryAfter time.Duration
}

func (c *caller) do(ctx context.Context, it *item, work call) (done bool, err error) {
	if c.blocking {
		err := work.run(ctx)
		c.failed = err != nil
		return err == nil, err
	}
	status, err := work.step(ctx, it.Progress)
	it.Progress, c.message, c.retryAfter = status.Progress, status.Message, status.RetryAfter
	return err == nil && status.Phase == provision.PhaseDone, err
}

// limitWait returns the error of a locked guest once that has lasted too long.
func (c *caller) limitWait(err error) error {
	if c.busySince.IsZero() {
		c.busySince = time.Now()
	}
	if time.Since(c.busySince) > maxWait {
		return err
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// work advances an item once, with its events.
func (f *Fleet) work(ctx context.Context, s *members, job Job, it *item, c *caller) (done bool, err error) {
	e := Event{Action: Action{Name: it.Name, Verb: it.Verb, Node: it.Node}}
	if !it.Begun {
		it.Begun = true
		f.emit(ctx, e)
	}
	done, err = job.advance(ctx, s, it, c)
	if isBusy(err) && !c.failed {
		c.message, c.retryAfter, err = err.Error(), busyPause, c.limitWait(err)
	}
	if done || (err != nil && (c.blocking || provision.IsPermanent(err))) {
		e.Done, e.Err = true, err
		f.emit(ctx, e)
	}
	return done, err
}

// Run does the job, and blocks until it is over. After any failure, or the death of the process, call it again.
// The error joins those of the members that failed.
func (f *Fleet) Run(ctx context.Context, set Set, job Job) error {
	s, err := f.open(set, job)
	if err != nil {
		return err
	}
	seen := attempts{}
	for number := 0; ; number++ {
		b, err := awaitBatch(ctx, s, job, number)
		if err == nil {
			err = seen.add(b)
		}
		if err == nil {
			err = f.runBatch(ctx, s, job, b.Items)
		}
		if err != nil || b.Last {
			return err
		}
	}
}

func (f *Fleet) runBatch(ctx context.Context, s *members, job Job, items []item) error {
	atOnce, stopAtFailure := job.limit()
	errs := make([]error, len(items))
	var taken atomic.Int64
	var failed atomic.Bool
	var wg sync.WaitGroup
	for range min(atOnce, len(items)) {
		wg.Go(func() {
			for i := int(taken.Add(1) - 1); i < len(items) && !failed.Load(); i = int(taken.Add(1) - 1) {
				if errs[i] = f.runItem(ctx, s, job, &items[i]); errs[i] != nil && (stopAtFailure || ctx.Err() != nil) {
					failed.Store(true)
				}
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

func (f *Fleet) runItem(ctx context.Context, s *members, job Job, it *item) error {
	c := &caller{blocking: true}
	for {
		if done, err := f.work(ctx, s, job, it, c); done || err != nil {
			return err
		}
		if err := sleep(ctx, c.retryAfter); err != nil {
			return fmt.Errorf("%s: %s: %w", it.Name, c.message, err)
		}
	}
}

func awaitBatch(ctx context.Context, s *members, job Job, number int) (batch, error) {
	var c caller
	for {
		b, err := job.next(ctx, s, number)
		if !isBusy(err) || c.limitWait(err) != nil {
			return b, err
		}
		if stopped := sleep(ctx, busyPause); stopped != nil {
			return b, errors.Join(err, stopped)
		}
	}
}

// maxAttempts ends a job that needs the same work again and again, as when another tool keeps undoing it.
const maxAttempts = 3

// attempts counts the batches that each guest has been in.
type attempts map[string]int

func (a attempts) add(b batch) error {
	for _, it := range b.Items {
		a[it.Name]++
		if a[it.Name] > maxAttempts {
			return provision.Transient(fmt.Errorf("%s was finished %d times and needs work again: something undoes it", it.Name, maxAttempts))
		}
	}
	return nil
}
