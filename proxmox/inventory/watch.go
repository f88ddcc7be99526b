package inventory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pvekit/pvekit/proxmox"
)

// EventKind says what has happened to a guest.
type EventKind string

// The kinds of event.
const (
	// Added is a guest that is new to the watch. The first round reports every guest so.
	Added EventKind = "added"
	// Changed is a guest whose config, state, place, pool or node's state is, or may be, another. Load and uptime do not
	// count. One change may be reported more than once, and several as one.
	Changed EventKind = "changed"
	// Removed is a guest that has left the listing or the watch's choice. That does not prove it gone: the caller may
	// have lost the privilege to see it.
	Removed EventKind = "removed"
)

// Event is a reason to look at a guest.
type Event struct {
	Kind EventKind // what has happened
	// Guest is the row of the listing: of a guest that was removed, the last that was seen. Do not change its tags.
	Guest proxmox.GuestResource
	// Old is the row of the round before, if the kind is [Changed]. Its tags may be those of another guest, if the VMID
	// was freed and taken between two rounds.
	Old proxmox.GuestResource
}

// WatchOptions sets what a watch covers, and how often it looks. The zero value is ready to use.
//
// While the cluster answers, these bounds hold for events and for cached reads alike:
//   - Two intervals, for a guest that is added, removed, moved, locked, tagged or put in a pool. With Sys.Syslog on /,
//     also for every task on a guest, and every update of a VM's config through the API or qm.
//   - Two intervals and about 12 seconds, for a name or a power state that only the listing tells of.
//   - Resync and two intervals, for anything else, such as an update of a container's config.
type WatchOptions struct {
	// Interval is the time between rounds. A round takes one listing, and a read of the cluster log. The default is
	// 10 seconds, which is how often nodes report.
	Interval time.Duration
	// Resync is how often each guest is read although nothing points to a change, at two requests a guest. The reads are
	// spread over that time. The default is 5 minutes.
	Resync time.Duration
	// Only chooses the guests to watch, such as those with an owner's tag. Others cost no request. Nil chooses all.
	Only func(proxmox.GuestResource) bool
	// OnError hears of each round in which something could not be read. The watch goes on.
	OnError func(error)
}

const (
	defaultInterval = 10 * time.Second
	defaultResync   = 5 * time.Minute
)

// Watch reports changes of VMs and containers, and keeps the cache current, until ctx ends. It then returns nil.
//
// report may be nil. It is called from Watch's own goroutine, and may read from the cache, whose answer is then at
// least as new as the event. It must be quick: while a watch is held up or its rounds fail, cached reads go to the
// cluster as they do without one.
//
// A cache has one watch at a time. Watch fails at once if the credentials are refused in its first round.
func (c *Cache) Watch(ctx context.Context, report func(Event), opts WatchOptions) error {
	opts.Interval, opts.Resync = cmp.Or(opts.Interval, defaultInterval), cmp.Or(opts.Resync, defaultResync)
	switch {
	case c.client == nil:
		return errNoClient()
	case opts.Interval < 0 || opts.Resync < 0:
		return fmt.Errorf("%w: a watch's Interval and Resync cannot be negative", proxmox.ErrInvalid)
	case !c.guests.begin():
		return fmt.Errorf("%w: the cache has a watch already", proxmox.ErrInvalid)
	}
	defer c.guests.end()

	w := &watcher{c: c, opts: opts, log: logFollower{client: c.client}}
	ticker := time.NewTicker(opts.Interval)
	defer ticker.Stop()
	for first := true; ; first = false {
		events, err := w.round(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case first && errors.Is(err, proxmox.ErrUnauthorized):
			return err
		case err != nil && opts.OnError != nil:
			opts.OnError(err)
		}
		for _, event := range events {
			if report != nil && ctx.Err() == nil {
				report(event)
			}
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}
