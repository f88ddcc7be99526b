package fleet

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// Fleet runs jobs on the guests of one provisioner's owner. Make one with [New]. It holds nothing that a restart would
// miss.
type Fleet struct {
	p       *provision.Provisioner
	events  func(context.Context, Event)
	eventMu sync.Mutex
}

// An Option configures a [Fleet].
type Option func(*Fleet)

// WithEvents reports when the work on a member begins and ends. Calls never overlap, and must be quick. The steps in
// between go to [provision.WithEvents].
func WithEvents(report func(context.Context, Event)) Option {
	return func(f *Fleet) { f.events = report }
}

// New returns a fleet on a provisioner. It makes no request.
func New(p *provision.Provisioner, opts ...Option) *Fleet {
	f := &Fleet{p: p}
	for _, opt := range opts {
		opt(f)
	}
	return f
}

// Job is an [Apply], a [Roll], a [Drain] or a [Rebalance].
type Job interface {
	// plan lists all that the job would do.
	plan(ctx context.Context, s *members) (Plan, error)
	// next returns the work that can be done now. The job is over when that is empty.
	next(ctx context.Context, s *members, number int) (batch, error)
	// advance works on one item, and reports whether that is finished. It must cope with an item that is half done.
	advance(ctx context.Context, s *members, it *item, c *caller) (done bool, err error)
	// limit is how many items are worked on at once, and whether the first failure keeps more from being begun.
	limit() (atOnce int, stopAtFailure bool)
	// key tells apart jobs that must not share a progress.
	key() string
	validate(s *members) error
}

// Plan shows what the job would do, and writes nothing. What would keep the job from beginning is the error here.
func (f *Fleet) Plan(ctx context.Context, set Set, job Job) (Plan, error) {
	s, err := f.open(set, job)
	if err != nil {
		return nil, err
	}
	return job.plan(ctx, s)
}

func (f *Fleet) open(set Set, job Job) (*members, error) {
	if f.p == nil || job == nil {
		return nil, invalid("a fleet needs a provisioner and a job")
	}
	s, err := newMembers(f.p, set)
	if err != nil {
		return nil, err
	}
	return s, job.validate(s)
}

func (f *Fleet) emit(ctx context.Context, e Event) {
	if f.events != nil {
		f.eventMu.Lock()
		defer f.eventMu.Unlock()
		f.events(ctx, e)
	}
}

// The fleet's own failures, for errors.Is. Those of package provision pass through.
var (
	// ErrTooManyDown means that a roll cannot go on, because members are down which it cannot bring up.
	ErrTooManyDown = errors.New("too many members are down")
	// ErrNotYet is for a hook to return when it needs more time. The hook is then called again.
	ErrNotYet = errors.New("not yet")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", proxmox.ErrInvalid, fmt.Sprintf(format, args...))
}
