package placement

import (
	"fmt"
	"sync"
)

// Place decides where one VM goes. A refusal is a [*RefusalError].
func Place(s Snapshot, p Policy, r Request) (Decision, error) {
	return only(PlaceAll(s, p, []Request{r}))
}

// PlaceAll decides where all the VMs go, or none. The decisions are in the order of the requests.
func PlaceAll(s Snapshot, p Policy, requests []Request) ([]Decision, error) {
	l, err := NewLedger(p)
	if err != nil {
		return nil, err
	}
	if err := l.Update(s); err != nil {
		return nil, err
	}
	return l.ReserveAll(requests)
}

func only(decisions []Decision, err error) (Decision, error) {
	if err != nil {
		return Decision{}, err
	}
	return decisions[0], nil
}

// Ledger makes decisions that see each other. It is safe for concurrent use, and is made by [NewLedger].
//
// A reservation is counted in place of its VM, never beside it. It lasts until it is released, or until a snapshot
// read after it was made shows a guest with its key, no longer Building, at its real size on its final node.
type Ledger struct {
	policy Policy

	mu           sync.Mutex
	tick         uint64 // Orders reads of the cluster and reservations, without a clock.
	read         uint64 // The tick at which the read of the current snapshot began.
	cluster      *cluster
	reservations map[string]*reservation
}

// NewLedger returns a ledger that knows no nodes yet. It fails only on an invalid policy.
func NewLedger(p Policy) (*Ledger, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	l := &Ledger{policy: p.withDefaults(), reservations: map[string]*reservation{}}
	return l, l.Update(Snapshot{})
}

// Refresh calls read, without holding any lock, and takes in its snapshot. The ledger notes when the read began, so
// calls may overlap: a snapshot that arrives after a newer one is dropped, and none ends a reservation younger than
// itself. An error of read is returned as it is, and changes nothing.
func (l *Ledger) Refresh(read func() (Snapshot, error)) error {
	l.mu.Lock()
	l.tick++
	began := l.tick
	l.mu.Unlock()

	s, err := read()
	if err != nil {
		return err
	}
	c, err := newCluster(s, &l.policy)
	if err != nil {
		return err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if began < l.read {
		return nil
	}
	l.cluster, l.read = c, began
	for key, r := range l.reservations {
		if r.made < began && r.fulfilled(c) {
			delete(l.reservations, key)
		} else {
			l.charge(r)
		}
	}
	return nil
}

// Update takes in a snapshot that is newer than everything the ledger knows. Where other goroutines may use the ledger
// while the cluster is being read, use [Ledger.Refresh].
func (l *Ledger) Update(s Snapshot) error {
	return l.Refresh(func() (Snapshot, error) { return s, nil })
}

func (l *Ledger) charge(r *reservation) { r.charge(l.cluster, r.made < l.read) }

// Reserve decides where a VM goes, and counts it there. A refusal is a [*RefusalError].
//
// While a key is reserved, asking again returns the same decision, also once Existing is set and some of its steps are
// done. It is made anew only if it no longer serves: the request has changed, or its node or template is out of
// service. If that is refused, the old reservation stands.
func (l *Ledger) Reserve(r Request) (Decision, error) {
	return only(l.ReserveAll([]Request{r}))
}

// ReserveAll is [Ledger.Reserve] for all the requests or none. The decisions are in the order of the requests, which
// has no effect on them.
func (l *Ledger) ReserveAll(requests []Request) ([]Decision, error) {
	if err := validateBatch(requests); err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	placed, err := l.place(l.unanswered(requests))
	if err != nil {
		return nil, err
	}
	l.tick++
	for _, r := range placed {
		l.release(r.decision.Key)
		r.made, l.reservations[r.decision.Key] = l.tick, r
		l.charge(r)
	}
	decisions := make([]Decision, len(requests))
	for i, r := range requests {
		decisions[i] = l.reservations[r.Key].decision.copy()
		if r.Seed.Content == "" { // the reservation may have been made for a request that had one
			decisions[i].SeedStorage = ""
		}
	}
	return decisions, nil
}

func validateBatch(requests []Request) error {
	seen := make(map[string]bool, len(requests))
	for _, r := range requests {
		if err := r.Validate(); err != nil {
			return err
		}
		if seen[r.Key] {
			return fmt.Errorf("%w batch: key %q is listed twice", ErrInvalid, r.Key)
		}
		seen[r.Key] = true
	}
	return nil
}

// unanswered returns a job for each request that no reservation serves.
func (l *Ledger) unanswered(requests []Request) []*job {
	var jobs []*job
	for _, r := range requests {
		j := newJob(l.cluster, r)
		old := l.reservations[r.Key]
		if old != nil && old.answers(j) {
			continue
		}
		if old != nil && r.Existing != nil && old.leaves(r.Existing.Node) {
			j.home = old.decision.Node // The VM is only passing through the node that it is on.
		}
		jobs = append(jobs, j)
	}
	return jobs
}

// place decides as if the jobs' VMs and their earlier reservations were not there, and leaves the sums as they were.
func (l *Ledger) place(jobs []*job) ([]*reservation, error) {
	setAside := func(sign int) {
		for _, j := range jobs {
			l.cluster.hide(j.own, sign)
			if old := l.reservations[j.Key]; old != nil {
				old.count(l.cluster, -sign)
			}
		}
	}
	setAside(+1)
	defer setAside(-1)
	return placeBatch(l.cluster, jobs)
}

// Reserved returns the decision held for a key.
func (l *Ledger) Reserved(key string) (Decision, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.reservations[key]
	if r == nil {
		return Decision{}, false
	}
	return r.decision.copy(), true
}

// Bind tells the ledger which VMID a reserved VM is being cloned to. Until the clone ends, a snapshot can show it only
// as a Building guest without a key, which would otherwise be counted beside its reservation.
func (l *Ledger) Bind(key string, vmid int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r := l.reservations[key]; r != nil {
		r.count(l.cluster, -1)
		r.vmid = vmid
		l.charge(r)
	}
}

// Release ends a reservation, because its VM failed or was destroyed. What a snapshot shows of the VM counts again.
// A key that is not reserved is ignored.
func (l *Ledger) Release(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.release(key)
}

func (l *Ledger) release(key string) {
	if r := l.reservations[key]; r != nil {
		r.count(l.cluster, -1)
		delete(l.reservations, key)
	}
}
