package history

import (
	"context"
	"sync"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/inventory"
)

// caching is how the provisioners of one history read the cluster. The seed chooses it.
type caching int

const (
	ownCaches    caching = iota // as by default
	sharedCaches                // provisioners of several owners run in one program, and share its cache
	watchedCaches
)

func (w *world) caching() caching { return caching(w.seed % 3) }

const (
	// listingAge is how old the listing of a small cluster may be, in a call that has nothing to do.
	listingAge                 = 2 * time.Second
	watchInterval, watchResync = 10 * time.Second, 30 * time.Second
	// watchLinger is how long a watch goes on after its program's last call. To go on for days would cost too much.
	watchLinger = 5 * time.Minute
)

// program is what the provisioners in one operating system process have in common. They die together.
type program struct {
	client *proxmox.Client
	cache  *inventory.Cache // nil with ownCaches
	owners map[string]bool
	dead   bool

	watchUntil time.Time // zero while no watch runs
}

type watchKey struct{}

// programFor joins a running program that has no provisioner of the owner's, if caches are shared.
func (w *world) programFor(p *process, endpoints []string) *program {
	for _, other := range w.processes {
		if other.cache != nil && !other.dead && !other.owners[p.owner] {
			other.owners[p.owner] = true
			return other.program
		}
	}
	g := &program{client: w.newClient(endpoints, p, proxmox.WithTokenSource(w.tokenOfCall)), owners: map[string]bool{p.owner: true}}
	if w.caching() != ownCaches {
		g.cache = inventory.New(g.client)
	}
	return g
}

// keepWatching is called as each call begins.
func (w *world) keepWatching(g *program) {
	if w.caching() != watchedCaches {
		return
	}
	running := !g.watchUntil.IsZero()
	g.watchUntil = time.Now().Add(watchLinger)
	if running {
		return
	}
	ctx, stop := context.WithCancel(context.WithValue(w.ctx, watchKey{}, true))
	var group sync.WaitGroup
	w.t.Cleanup(group.Wait)
	watched := make(chan struct{})
	group.Go(func() {
		defer close(watched)
		// It fails only if a fault has refused the credentials, and cached reads must be right then too.
		_ = g.cache.Watch(ctx, nil, inventory.WatchOptions{Interval: watchInterval, Resync: watchResync})
	})
	w.spawn(&group, func() {
		for !g.dead && time.Now().Before(g.watchUntil) && w.sleep(ctx, watchInterval) {
			w.count("a watch takes a round")
		}
		stop()
		w.outside(func() { <-watched })
		g.watchUntil = time.Time{}
	})
}

// allowedAge is how old the knowledge may be on which a step ends without a write: of the listing, and of a single VM.
func (w *world) allowedAge(c *call) (listing, vm time.Duration) {
	switch {
	case c.style == blocking:
		return 0, 0
	case w.caching() == watchedCaches:
		return 2 * watchInterval, watchResync + 2*watchInterval
	}
	return listingAge, 0
}
