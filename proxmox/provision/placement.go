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
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// reservationTTL is how long a reservation outlives the last call for its VM. By then the VM shows with its real size, or
// never will.
const reservationTTL = 2 * time.Minute

// placer keeps the ledger up to date, and remembers what it read for that.
type placer struct {
	ledger *placement.Ledger

	placeMu   semaphore // guards the fields below, and keeps snapshots in order
	latest    *listing
	refreshed bool                   // the ledger has a snapshot of latest
	templates map[string][]*vmRecord // by fingerprint, as of latest
	devices   devices

	mu          sync.Mutex
	expires     map[string]time.Time    // reservations on which no call is at work
	createTasks map[string]proxmox.UPID // the task that is making each reserved VM
}

// decision is placement's, with the config of the template copy that it names.
type decision struct {
	placement.Decision
	template *vmRecord
	warnings []string // what could not be checked, and what would keep HA from recovering the VM
}

// firstNode is where the VM appears, before any migration.
func (d decision) firstNode() string {
	if d.Clone != nil {
		return d.Clone.Target
	}
	return d.Node
}

func (pl *placer) init(policy placement.Policy) (err error) {
	pl.placeMu, pl.expires, pl.createTasks = newSemaphore(1), map[string]time.Time{}, map[string]proxmox.UPID{}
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
	delete(pl.createTasks, name)
}

func (pl *placer) noteCreateTask(name string, task proxmox.UPID) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	pl.createTasks[name] = task
}

// unreserved reports a clone or create that the ledger knows nothing of.
func (pl *placer) unreserved(task proxmox.UPID) bool {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	return vmKind{}.createsGuest(task) && !slices.Contains(slices.Collect(maps.Values(pl.createTasks)), task)
}

// hold keeps a reservation from expiring.
func (pl *placer) hold(name string) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	delete(pl.expires, name)
}

func (pl *placer) expireLater(name string) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	if _, reserved := pl.ledger.Reserved(name); reserved {
		pl.expires[name] = time.Now().Add(reservationTTL)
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
func (p *Provisioner) reserve(ctx context.Context, l *listing, specs []*desired) ([]*decision, *wait, []error) {
	decisions, errs := make([]*decision, len(specs)), make([]error, len(specs))
	pl := &p.placer
	fail := func(err error) ([]*decision, *wait, []error) {
		for i := range errs {
			errs[i] = cmp.Or(errs[i], err)
		}
		return decisions, nil, errs
	}
	if slices.ContainsFunc(specs, (*desired).hasHardRule) {
		w, err := p.awaitClones(ctx, l)
		if err != nil {
			return fail(err)
		}
		if w != nil {
			return decisions, w, errs
		}
		if l, err = p.inventory.listWithStorages(ctx); err != nil {
			return fail(err)
		}
	}
	if err := pl.placeMu.acquire(ctx); err != nil {
		return fail(err)
	}
	defer pl.placeMu.release()
	if pl.latest == nil || l.began > pl.latest.began {
		pl.latest, pl.refreshed, pl.templates = l, false, map[string][]*vmRecord{}
	}

	var requests []placement.Request
	var placing []placementRequest
	var at []int
	f := snapshotScope{ledger: pl.ledger}
	for i, g := range specs {
		var w placementRequest
		if w, errs[i] = p.placementRequest(ctx, pl.latest, g, pl.templates); errs[i] == nil {
			pl.hold(g.id.Name)
			f.add(g, w)
			requests, placing, at = append(requests, w.Request), append(placing, w), append(at, i)
		}
	}
	if len(requests) == 0 {
		return decisions, nil, errs
	}
	if err := p.refreshLedger(ctx, f); err != nil {
		return fail(err)
	}

	batch, batchErr := pl.ledger.ReserveAll(requests)
	for n, i := range at {
		if batchErr == nil {
			decisions[i] = placing[n].toDecision(batch[n])
		} else if d, err := pl.ledger.Reserve(requests[n]); err == nil {
			decisions[i] = placing[n].toDecision(d)
		} else {
			errs[i], pl.devices = err, devices{} // whoever adds the missing bridge should not have to wait
		}
	}
	return decisions, nil, errs
}

func (g *desired) hasHardRule() bool {
	affinity := placement.Affinity(stored.Normalise(string(g.Placement.Affinity)))
	return affinity == placement.HardAffinity || affinity == placement.HardAntiAffinity
}

// awaitClones waits out the clones of other processes, and of this one before a restart. Until one ends, nothing
// shows its group or its node.
func (p *Provisioner) awaitClones(ctx context.Context, l *listing) (*wait, error) {
	for _, node := range l.onlineNodes() {
		tasks, err := p.activeTasks(ctx, []string{node}, 0, p.placer.unreserved)
		if err != nil && (ctx.Err() != nil || !isDeadNode(err)) {
			return nil, err
		} else if len(tasks) > 0 {
			return waitFor(PhaseCreating, "a clone on %s, which may be of the same group", node), nil
		}
	}
	return nil, nil
}

func (p *Provisioner) refreshLedger(ctx context.Context, f snapshotScope) error {
	pl := &p.placer
	if pl.refreshed && !f.pci {
		return nil
	}
	pl.expire()
	snapshot, err := p.snapshot(ctx, pl.latest, &pl.devices, f)
	if err == nil {
		err = pl.ledger.Update(snapshot)
	}
	pl.refreshed = err == nil
	return err
}
