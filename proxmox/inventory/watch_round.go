package inventory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pvekit/pvekit/proxmox"
)

// requestTimeout keeps an endpoint that hangs from ending the watch for good.
const requestTimeout = time.Minute

// watcher is one call of Watch.
type watcher struct {
	c      *Cache
	opts   WatchOptions
	log    logFollower
	news   logNews
	guests map[int]*watched
}

// watched is a guest as the watch knows it.
type watched struct {
	row     proxmox.GuestResource
	offline bool       // its node is
	state   guestState // as last read; zero before that
	due     time.Time  // for its next read without a cause
	event   Event      // of this round; it has no kind if there is none
}

// round reads the log, then the listing, and then the guests that either points to.
func (w *watcher) round(ctx context.Context) ([]Event, error) {
	began := time.Now()
	limited, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	logErr := w.log.follow(limited, &w.news)
	if logErr != nil {
		logErr = fmt.Errorf("cannot read the cluster log: %w", logErr)
	}
	l, err := w.c.Direct().List(limited)
	if err != nil {
		return nil, fmt.Errorf("cannot list the cluster: %w", err)
	}
	events := w.compare(l)
	if logErr == nil {
		w.c.guests.trustUntil(began.Add(2 * w.opts.Interval))
	}
	readErr := w.readDue(ctx)
	for _, vmid := range slices.Sorted(maps.Keys(w.guests)) {
		if event := w.guests[vmid].event; event.Kind != "" {
			events = append(events, event)
		}
	}
	return events, errors.Join(logErr, readErr)
}

// compare takes in a listing and the log's news, and returns the guests that were removed.
func (w *watcher) compare(l *Listing) (removed []Event) {
	offline := map[string]bool{}
	for _, node := range l.Nodes {
		offline[node.Name] = node.State == proxmox.NodeOffline
	}
	before, news := w.guests, w.news
	w.guests, w.news = make(map[int]*watched, len(before)), logNews{}
	for _, row := range l.Guests {
		if w.opts.Only != nil && !w.opts.Only(row) {
			continue
		}
		g := before[row.VMID]
		if g == nil || g.row.Container != row.Container {
			g = &watched{row: row, offline: offline[row.Node]}
			g.event.Kind = Added
			w.c.guests.put(row.VMID, nil)
		} else {
			g.event = Event{Old: g.row}
			delete(before, row.VMID)
		}
		if news.guests[row.VMID] || g.offline != offline[row.Node] || differs(g.row, row) {
			g.event.Kind = cmp.Or(g.event.Kind, Changed)
			w.c.guests.unsettle(row.VMID)
		} else if news.lost {
			w.c.guests.put(row.VMID, nil)
		}
		g.row, g.event.Guest, g.offline = row, row, offline[row.Node]
		w.guests[row.VMID] = g
	}
	w.c.guests.keepOnly(w.guests)
	for _, vmid := range slices.Sorted(maps.Keys(before)) {
		removed = append(removed, Event{Kind: Removed, Guest: before[vmid].row})
	}
	return removed
}

// differs leaves out the figures that change by themselves. Two API workers may give figures that are a cycle apart, so
// the uptime goes back a little without a restart.
func differs(old, now proxmox.GuestResource) bool {
	const cycle = 15 * time.Second
	return old.Node != now.Node || old.Lock != now.Lock || !slices.Equal(old.Tags, now.Tags) || old.Pool != now.Pool ||
		old.HAState != now.HAState || old.Name != now.Name || old.State != now.State || old.Template != now.Template ||
		old.CPUs != now.CPUs || old.MemoryBytes != now.MemoryBytes || old.DiskSize != now.DiskSize ||
		now.Uptime < old.Uptime-cycle
}

// readDue reads guests for one interval at most, and leaves the rest to the next round. A node gets one request at a
// time, so that the watch does not crowd out other calls, and a node that hangs holds up no other.
func (w *watcher) readDue(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, w.opts.Interval)
	defer cancel()
	byNode, now := map[string][]*watched{}, time.Now()
	for vmid, g := range w.guests {
		if !g.offline && (!now.Before(g.due) || !w.c.guests.settled(vmid)) {
			byNode[g.row.Node] = append(byNode[g.row.Node], g)
		}
	}
	nodes := slices.Sorted(maps.Keys(byNode))
	errs := make([]error, len(nodes))
	var wg sync.WaitGroup
	for i, node := range nodes {
		wg.Go(func() { errs[i] = w.readInTurn(ctx, byNode[node]) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// readInTurn reads the guests of one node, the longest overdue first.
func (w *watcher) readInTurn(ctx context.Context, guests []*watched) (failure error) {
	slices.SortFunc(guests, func(a, b *watched) int { return cmp.Or(a.due.Compare(b.due), cmp.Compare(a.row.VMID, b.row.VMID)) })
	for i, g := range guests {
		err := w.read(ctx, g)
		switch {
		case err == nil:
			continue
		case ctx.Err() != nil && i > 0: // the round's time is up
			return failure
		case errors.Is(err, proxmox.ErrNotFound): // it has moved or gone, as the next listing will show
			continue
		}
		failure = fmt.Errorf("cannot read guest %d on %s: %w", g.row.VMID, g.row.Node, err)
		if ctx.Err() != nil || errors.Is(err, proxmox.ErrNodeUnreachable) {
			return failure
		}
	}
	return failure
}

func (w *watcher) read(ctx context.Context, g *watched) error {
	began := time.Now()
	r, err := w.c.readGuest(ctx, g.row)
	if err != nil {
		w.c.guests.put(g.row.VMID, nil)
		g.due = began // so that one guest that hangs is not always the first
		return err
	}
	r.began, r.expires = began, began.Add(w.opts.Resync+2*w.opts.Interval)
	w.c.guests.put(g.row.VMID, r)

	// A first read that comes in a later round than the event Added cannot tell what has changed in between.
	if r.state != g.state {
		g.event.Kind = cmp.Or(g.event.Kind, Changed)
	}
	g.state, g.due = r.state, nextTurn(began, w.opts.Resync, g.row.VMID)
	return nil
}

// nextTurn gives each VMID its own moment in every period, so that the reads are spread evenly.
func nextTurn(after time.Time, period time.Duration, vmid int) time.Time {
	const goldenRatio = 2654435761 // of 2^32
	offset := time.Duration(float64(period) * float64(uint32(vmid)*goldenRatio) / (1 << 32))
	return after.Add(-offset).Truncate(period).Add(period + offset)
}

func (c *Cache) readGuest(ctx context.Context, row proxmox.GuestResource) (*reading, error) {
	if row.Container {
		ct, err := c.Direct().Container(ctx, row.ContainerRef())
		if err != nil {
			return nil, err
		}
		state := guestState{ct.Config.Current.Digest, string(ct.Status.State), ct.Status.HAState}
		return &reading{node: row.Node, container: &ct, state: state}, nil
	}
	vm, err := c.Direct().VM(ctx, row.Ref())
	if err != nil {
		return nil, err
	}
	state := guestState{vm.Config.Current.Digest, string(vm.Status.State), vm.Status.HAState}
	return &reading{node: row.Node, vm: &vm, state: state}, nil
}
