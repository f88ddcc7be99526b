package provision

import (
	"context"
	"sync"
	"time"

	"github.com/pvekit/pvekit/placement"
)

// holdTime is how long a reservation outlives the last call for its VM. By then the VM shows with its real size, or
// never will.
const holdTime = 2 * time.Minute

// placer feeds the ledger, and remembers what it read for that.
type placer struct {
	ledger *placement.Ledger

	turn      gate // guards the fields below, and keeps snapshots in order
	fed       *listing
	templates map[string][]*machine // by fingerprint, as of fed
	devices   devices

	mu      sync.Mutex
	expires map[string]time.Time // reservations on which no call is at work
}

// decision is placement's, with the config of the template copy that it names.
type decision struct {
	placement.Decision
	template *machine
}

func (pl *placer) init(policy placement.Policy) (err error) {
	pl.turn, pl.expires = newGate(1), map[string]time.Time{}
	pl.ledger, err = placement.NewLedger(policy)
	return err
}

func (pl *placer) release(name string) {
	pl.ledger.Release(name)
	pl.hold(name)
}

// hold keeps a reservation from expiring.
func (pl *placer) hold(name string) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	delete(pl.expires, name)
}

func (pl *placer) keepAWhile(name string) {
	if _, reserved := pl.ledger.Reserved(name); reserved {
		pl.mu.Lock()
		defer pl.mu.Unlock()
		pl.expires[name] = time.Now().Add(holdTime)
	}
}

func (pl *placer) expire() {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	for name, at := range pl.expires {
		if time.Now().After(at) {
			pl.ledger.Release(name)
			delete(pl.expires, name)
		}
	}
}

// reserve places VMs as one batch. If they do not all fit, it places those that do, and gives the others their reasons.
func (p *Provisioner) reserve(ctx context.Context, l *listing, goals []*goal) ([]*decision, []error) {
	decisions, errs := make([]*decision, len(goals)), make([]error, len(goals))
	pl := &p.placer
	err := pl.turn.enter(ctx)
	if err == nil {
		defer pl.turn.leave()
		err = p.feed(ctx, l)
	}

	var requests []placement.Request
	var wishes []wish
	var at []int
	for i, g := range goals {
		var w wish
		if errs[i] = err; err == nil {
			w, errs[i] = p.wish(ctx, pl.fed, g, pl.templates)
		}
		if errs[i] == nil {
			pl.hold(g.id.name)
			requests, wishes, at = append(requests, w.Request), append(wishes, w), append(at, i)
		}
	}
	if len(requests) == 0 {
		return decisions, errs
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

func (p *Provisioner) feed(ctx context.Context, l *listing) error {
	pl := &p.placer
	if pl.fed != nil && pl.fed.began >= l.began {
		return nil
	}
	pl.expire()
	snapshot, err := p.snapshot(ctx, l, &pl.devices, func(name string) bool {
		_, reserved := pl.ledger.Reserved(name)
		return reserved
	})
	if err == nil {
		err = pl.ledger.Update(snapshot)
	}
	if err == nil {
		pl.fed, pl.templates = l, map[string][]*machine{}
	}
	return err
}
