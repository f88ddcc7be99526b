package provision

import (
	"context"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// guestRecord is one guest as it was last read. The engine sees only what says whose it is.
type guestRecord interface {
	info() claim.Guest
}

// guestKind is what the engine must know to find guests of one kind, such as QEMU VMs.
type guestKind[G guestRecord] interface {
	// holds reports whether a row of the listing is of this kind.
	holds(row proxmox.GuestResource) bool
	read(ctx context.Context, ref proxmox.VMRef, pool string) (G, error)

	// createsGuest and changesGuest sort a node's tasks, and holdsLock finds those that may account for a lock.
	createsGuest(task proxmox.UPID) bool
	changesGuest(task proxmox.UPID) bool
	holdsLock(task proxmox.UPID, g claim.Guest) bool
	// unlockAdvice says how to deal with a lock that no task holds.
	unlockAdvice(g claim.Guest) string
}

// driver does the work of one call on one kind of guest. The engine finds, claims, retries and rolls back; the driver
// knows the config and the requests.
type driver[G guestRecord] interface {
	guestKind[G]

	// create returns the step that makes the guest with this mark, which it completes.
	create(ctx context.Context, e env, l *listing, m stored.Mark) (action, error)
	// converge returns what brings the guest that won the claim closer to its spec.
	converge(ctx context.Context, e env, t tracked[G]) (action, error)
	// discard returns the step that marks a guest for removal. With nextBoot, a successor is to follow.
	discard(g G, nextBoot int, why string) step
	// remove returns the next step in stopping and destroying a guest.
	remove(ctx context.Context, e env, l *listing, g G) (action, error)
	// cleanUp returns the next step in removing what outlives the identity's guests.
	cleanUp(ctx context.Context, e env, l *listing) (action, error)

	// forget drops what the driver has read, as far as it is stale.
	forget(staleness)
	// alarm is closed when a wait should end early. It may be nil.
	alarm() <-chan struct{}
	// outcome completes a sentence about a guest that is done, as in "is running".
	outcome() string
}

// tracked is the guest that won the claim. It is carried over a step that succeeded, so that only it is read again.
type tracked[G guestRecord] struct {
	record  G
	cluster *listing
	// justMade says that this call has watched the guest being made, so it is stopped and nobody else is at work on it.
	justMade bool
}

// operation is what a call is to make of an identity.
type operation int

const (
	opEnsure operation = iota
	opEnsureTemplate
	opDestroy
)

// target is what the engine needs to know of a spec.
type target struct {
	name      string // in the caller's letter case
	id        stored.Identity
	op        operation
	ids       stored.Range
	fixedID   int
	mustExist bool
	rollback  bool
}
