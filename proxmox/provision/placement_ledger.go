package provision

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
)

const (
	// reservationTTL is how long a reservation outlives the last call for its VM. By then the cluster shows the VM, or
	// never will.
	reservationTTL = 2 * time.Minute
	// decisionTTL is how long a decision is carried out without a new look at the free space.
	decisionTTL = 5 * time.Minute
	// movePause is how long a VM that has given way waits before its new place is checked.
	movePause = 2 * time.Second
)

// placer keeps the ledger up to date, and remembers what it read for that.
type placer struct {
	ledger *placement.Ledger

	silent silentNodes

	placeMu semaphore // guards the fields below, and keeps snapshots in order
	latest  *listing
	current *view // of latest, as the ledger has it; nil if it must be taken again
	devices devices

	mu    sync.Mutex
	bases map[string]*basis // by name
	bound map[int]string    // the name that each VMID was last tried for
}

// basis is what one reservation was decided on.
type basis struct {
	cluster *listing
	node    string
	at      time.Time
	vmid    int
	moved   bool      // it was made after the clone, for a VM that had to give way
	expires time.Time // zero while a call is at work on the VM
}

func (pl *placer) init(policy placement.Policy) (err error) {
	pl.placeMu, pl.bases, pl.bound = newSemaphore(1), map[string]*basis{}, map[int]string{}
	pl.ledger, err = placement.NewLedger(policy)
	return err
}

// withLedger calls use while the ledger has a snapshot that is at least as new as the listing.
func (p *Provisioner) withLedger(ctx context.Context, l *listing, scope snapshotScope, use func(*view)) error {
	pl := &p.placer
	if err := pl.placeMu.acquire(ctx); err != nil {
		return err
	}
	defer pl.placeMu.release()
	if pl.latest == nil || l.began > pl.latest.began {
		pl.latest, pl.current = l, nil
	}
	if pl.current == nil || !pl.current.scope.covers(scope) {
		pl.expire()
		pl.current = nil
		scope.reserved = pl.standsInFor
		v, err := p.view(ctx, pl.latest, &pl.devices, scope)
		if err != nil {
			return err
		}
		if err := pl.ledger.Update(v.Snapshot); err != nil {
			return err
		}
		pl.current = v
	}
	use(pl.current)
	return nil
}

// readAgain follows a refusal: whoever adds the missing bridge should not have to wait. It needs placeMu.
func (pl *placer) readAgain(refused placement.Request) {
	pl.current, pl.devices.stale = nil, true
	if len(refused.Nodes) > 0 || refused.Existing != nil { // it may need the very node that was dead
		pl.devices = devices{}
	}
}

func (pl *placer) noteDecision(d placement.Decision, l *listing) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	if b := pl.bases[d.Key]; b == nil || b.node != d.Node {
		pl.forgetBasis(d.Key)
		pl.bases[d.Key] = &basis{cluster: l, node: d.Node, at: time.Now()}
	}
}

// bind says which VMID a reserved VM has, or is about to get.
func (pl *placer) bind(name string, vmid int) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	pl.ledger.Bind(name, vmid)
	if b := pl.bases[name]; b != nil {
		pl.unbind(name, b)
		b.vmid, pl.bound[vmid] = vmid, name
	}
}

func (pl *placer) unbind(name string, b *basis) {
	if pl.bound[b.vmid] == name {
		delete(pl.bound, b.vmid)
	}
}

// standsInFor reports whether a reservation is counted in place of the VM with this name.
func (pl *placer) standsInFor(name string) bool {
	_, reserved := pl.ledger.Reserved(name)
	return reserved
}

// stillHolds reports whether the name has a reservation that nothing in the listing calls into question.
func (pl *placer) stillHolds(name string, l *listing) bool {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	b := pl.bases[name]
	if b == nil || time.Since(b.at) > decisionTTL {
		return false
	}
	return l.began <= b.cluster.began || (b.sameNodesAndTemplates(l) && !pl.othersArrived(b, l))
}

func (pl *placer) noteMove(name string) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	if b := pl.bases[name]; b != nil {
		b.moved, b.at = true, time.Now()
	}
}

// hasJustMoved is true while others that lost their place at the same time may still be writing their new one.
func (pl *placer) hasJustMoved(name string) bool {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	b := pl.bases[name]
	return b != nil && b.moved && time.Since(b.at) < movePause
}

// undisturbed reports whether this process placed the VM, and has seen no other guest take room since.
func (pl *placer) undisturbed(name string, vmid int, l *listing) bool {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	b := pl.bases[name]
	return b != nil && b.vmid == vmid && !b.moved && (l.began <= b.cluster.began || !pl.othersArrived(b, l))
}

// othersArrived reports a guest that the decision may not have counted on its node. A new one may be on its way there
// from anywhere, and may be of the same group.
func (pl *placer) othersArrived(b *basis, l *listing) bool {
	return slices.ContainsFunc(l.Guests, func(row proxmox.GuestResource) bool {
		if _, ours := pl.bound[row.VMID]; ours || row.Template || claim.Undecided(row.Lock) {
			return false
		}
		was, listed := b.cluster.guest(row.VMID)
		if !listed || claim.Undecided(was.Lock) {
			return true
		}
		return row.Node == b.node && (was.Node != row.Node || was.State != row.State || was.MemoryBytes != row.MemoryBytes)
	})
}

func (b *basis) sameNodesAndTemplates(l *listing) bool {
	sameNodes := slices.EqualFunc(b.cluster.Nodes, l.Nodes, func(was, now proxmox.NodeResource) bool {
		return was.Name == now.Name && was.Online == now.Online && was.Maintenance == now.Maintenance
	})
	sameStorages := slices.EqualFunc(b.cluster.Storages, l.Storages, func(was, now proxmox.StorageResource) bool {
		return was.Name == now.Name && was.Active == now.Active
	})
	return sameNodes && sameStorages && !slices.ContainsFunc(b.cluster.Guests, func(was proxmox.GuestResource) bool {
		now, _ := l.guest(was.VMID)
		return was.Template && (now.Node != was.Node || now.Name != was.Name)
	})
}

func (pl *placer) release(name string) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	pl.forget(name)
}

func (pl *placer) forget(name string) {
	pl.ledger.Release(name)
	pl.forgetBasis(name)
}

func (pl *placer) forgetBasis(name string) {
	if b := pl.bases[name]; b != nil {
		pl.unbind(name, b)
		delete(pl.bases, name)
	}
}

// hold keeps a reservation from expiring.
func (pl *placer) hold(name string) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	if b := pl.bases[name]; b != nil {
		b.expires = time.Time{}
	}
}

func (pl *placer) expireLater(name string) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	if b := pl.bases[name]; b != nil {
		b.expires = time.Now().Add(reservationTTL)
	}
}

func (pl *placer) expire() {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	for name, b := range pl.bases {
		if !b.expires.IsZero() && time.Now().After(b.expires) {
			pl.forget(name)
		}
	}
}
