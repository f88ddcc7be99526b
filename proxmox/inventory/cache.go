package inventory

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/pvekit/pvekit/internal/listorder"
	"github.com/pvekit/pvekit/proxmox"
)

// Cache shares what has been read of one cluster, through one client. Make one with [New]. It is safe for concurrent use.
type Cache struct {
	client *proxmox.Client
	clock  atomic.Uint64

	listing chan struct{} // held while one is read; unlike a mutex, it lets a waiter give up
	latest  atomic.Pointer[Listing]

	guests guestStore
}

// New returns an empty cache. It makes no request.
func New(client *proxmox.Client) *Cache {
	return &Cache{client: client, listing: make(chan struct{}, 1)}
}

// Client returns the client that the cache reads with. The cache holds only what that client may see.
func (c *Cache) Client() *proxmox.Client { return c.client }

func (c *Cache) now() listorder.Generation { return listorder.Generation(c.clock.Add(1)) }

// Listing is the cluster's resources as they were read at one moment. It is shared: do not change it.
type Listing struct {
	proxmox.Resources
	Time time.Time // just before the request was sent

	generation listorder.Generation // of that moment
}

// listAfter returns a listing that was asked for after since, and so shows all that had happened by then. Calls that
// wait together share one request.
func (c *Cache) listAfter(ctx context.Context, since listorder.Generation) (*Listing, error) {
	if c.client == nil {
		return nil, errNoClient()
	}
	if l := c.latest.Load(); l != nil && l.generation > since {
		return l, nil
	}
	select {
	case c.listing <- struct{}{}:
		defer func() { <-c.listing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if l := c.latest.Load(); l != nil && l.generation > since {
		return l, nil
	}
	l := &Listing{generation: c.now(), Time: time.Now()}
	var err error
	if l.Resources, err = c.client.Cluster.Resources(ctx, proxmox.ResourceOptions{}); err != nil {
		return nil, err
	}
	c.latest.Store(l)
	return l, nil
}

func errNoClient() error { return fmt.Errorf("%w: the inventory has no client", proxmox.ErrInvalid) }

// A listing costs in proportion to its guests, and so does a pass over them. With an age that grows in the same way, a
// pass takes the same few listings at any size.
const (
	agePerGuest    = 20 * time.Millisecond
	shortestMaxAge = 2 * time.Second
	longestMaxAge  = 2 * time.Minute
)

func (l *Listing) maxAge() time.Duration {
	return min(max(time.Duration(len(l.Guests))*agePerGuest, shortestMaxAge), longestMaxAge)
}

func (c *Cache) recentListing(ctx context.Context) (*Listing, error) {
	l := c.latest.Load()
	if l == nil {
		return c.listAfter(ctx, 0)
	}
	if time.Since(l.Time) <= l.maxAge() || c.guests.current() {
		return l, nil
	}
	return c.listAfter(ctx, l.generation)
}

// Forget says that a guest is being changed. Cached reads of it go to its node until the watch has read it again. Call
// it around a write of your own, to read that write back at once. Provisioners do so themselves.
func (c *Cache) Forget(vmid int) { c.guests.unsettle(vmid) }
