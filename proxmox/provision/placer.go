package provision

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
)

// holdTime is how long a reservation outlives the last call for its VM. By then the VM shows with its real size, or
// never will.
const holdTime = 2 * time.Minute

// placer feeds the ledger, and remembers what it read for that.
type placer struct {
	ledger *placement.Ledger

	turn      gate // guards the fields below, and keeps snapshots in order
	latest    *listing
	fed       bool                  // the ledger has a snapshot of latest
	templates map[string][]*machine // by fingerprint, as of latest
	devices   devices

	mu      sync.Mutex
	expires map[string]time.Time    // reservations on which no call is at work
	claims  map[string]proxmox.UPID // the task that is making each reserved VM
}

// decision is placement's, with the config of the template copy that it names.
type decision struct {
	placement.Decision
	template *machine
}

// firstNode is where the VM appears, before any migration.
func (d decision) firstNode() string {
	if d.Clone != nil {
		return d.Clone.Target
	}
	return d.Node
}

func (pl *placer) init(policy placement.Policy) (err error) {
	pl.turn, pl.expires, pl.claims = newGate(1), map[string]time.Time{}, map[string]proxmox.UPID{}
	pl.ledger, err = placement.NewLedger(policy)
	return err
}

func (pl *placer) release(name string) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	pl.forget(name)
}

func (pl *placer) forget(name string) {
	pl.ledger.Release(name)
	delete(pl.expires, name)
	delete(pl.claims, name)
}

func (pl *placer) claimed(name string, task proxmox.UPID) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	pl.claims[name] = task
}

// unreserved reports a clone or create that the ledger knows nothing of.
func (pl *placer) unreserved(task proxmox.UPID) bool {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	return makesVM(task) && !slices.Contains(slices.Collect(maps.Values(pl.claims)), task)
}

// hold keeps a reservation from expiring.
func (pl *placer) hold(name string) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	delete(pl.expires, name)
}

func (pl *placer) keepAWhile(name string) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	if _, reserved := pl.ledger.Reserved(name); reserved {
		pl.expires[name] = time.Now().Add(holdTime)
	} else {
		pl.forget(name)
	}
}

func (pl *placer) expire() {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	for name, at := range pl.expires {
		if time.Now().After(at) {
			pl.forget(name)
		}
	}
}

// reserve places VMs as one batch. If they do not all fit, it places those that do, and gives the others their reasons.
func (p *Provisioner) reserve(ctx context.Context, l *listing, goals []*goal) ([]*decision, []error) {
	decisions, errs := make([]*decision, len(goals)), make([]error, len(goals))
	pl := &p.placer
	fail := func(err error) ([]*decision, []error) {
		for i := range errs {
			errs[i] = cmp.Or(errs[i], err)
		}
		return decisions, errs
	}
	if slices.ContainsFunc(goals, (*goal).hasHardRule) {
		var err error
		if l, err = p.listAfterClones(ctx, l); err != nil {
			return fail(err)
		}
	}
	if err := pl.turn.enter(ctx); err != nil {
		return fail(err)
	}
	defer pl.turn.leave()
	if pl.latest == nil || l.began > pl.latest.began {
		pl.latest, pl.fed, pl.templates = l, false, map[string][]*machine{}
	}

	var requests []placement.Request
	var wishes []wish
	var at []int
	f := focus{ledger: pl.ledger}
	for i, g := range goals {
		var w wish
		if w, errs[i] = p.wish(ctx, pl.latest, g, pl.templates); errs[i] == nil {
			pl.hold(g.id.name)
			f.add(g, w)
			requests, wishes, at = append(requests, w.Request), append(wishes, w), append(at, i)
		}
	}
	if len(requests) == 0 {
		return decisions, errs
	}
	if err := p.feed(ctx, f); err != nil {
		return fail(err)
	}

	batch, batchErr := pl.ledger.ReserveAll(requests)
	for n, i := range at {
		if batchErr == nil {
			decisions[i] = wishes[n].granted(batch[n])
		} else if d, err := pl.ledger.Reserve(requests[n]); err == nil {
			decisions[i] = wishes[n].granted(d)
		} else {
			errs[i], pl.devices = err, devices{} // whoever adds the missing bridge should not have to wait
		}
	}
	return decisions, errs
}

func (g *goal) hasHardRule() bool {
	affinity := placement.Affinity(normalise(string(g.Placement.Affinity)))
	return affinity == placement.HardAffinity || affinity == placement.HardAntiAffinity
}

// listAfterClones waits out the clones of other processes, and of this one before a restart. Until one ends, nothing
// shows its group or its node.
func (p *Provisioner) listAfterClones(ctx context.Context, l *listing) (*listing, error) {
	for _, node := range l.onlineNodes() {
		tasks, err := p.activeTasks(ctx, []string{node}, 0, p.placer.unreserved)
		if err != nil && (ctx.Err() != nil || !isDeadNode(err)) {
			return nil, err
		} else if len(tasks) > 0 {
			return nil, waitFor(PhaseCreating, "a clone on %s, which may be of the same group", node)
		}
	}
	return p.view.listWithStorages(ctx)
}

func (p *Provisioner) feed(ctx context.Context, f focus) error {
	pl := &p.placer
	if pl.fed && !f.pci {
		return nil
	}
	pl.expire()
	snapshot, err := p.snapshot(ctx, pl.latest, &pl.devices, f)
	if err == nil {
		err = pl.ledger.Update(snapshot)
	}
	pl.fed = err == nil
	return err
}
