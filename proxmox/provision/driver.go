package provision

import (
	"context"
	"time"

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
	// scan reads many guests, and shares the reads with other calls that began before them.
	scan(ctx context.Context, l *listing, rows []proxmox.GuestResource, since generation) ([]claim.Guest, error)
	// backedUpMarks returns the marks in the latest backups of a guest's VMID, and whether the caller can see those.
	backedUpMarks(ctx context.Context, l *listing, ref proxmox.VMRef) (marks []stored.Mark, known bool, err error)
	// taskTypes names the tasks that restore a guest, and that roll it back to a snapshot.
	taskTypes() (restore, rollback string)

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

	// create returns the step that makes the guest with this mark, which it completes. It may use what the
	// identity's discarded guests hold.
	create(ctx context.Context, e env, l *listing, m stored.Mark, discarded []G) (action, error)
	// converge returns what brings the guest that won the claim closer to its spec.
	converge(ctx context.Context, e env, t tracked[G]) (action, error)
	// discard returns the step that marks a guest for removal. With nextBoot, a successor is to follow.
	discard(g G, nextBoot int, why string) step
	// keep returns the step that takes a discard back.
	keep(g G) step
	// showsUse reports a sign that someone has used a guest which the provisioner has never started.
	showsUse(ctx context.Context, g G) (bool, error)
	// checkUnshared fails if another guest uses a volume that a step would delete.
	checkUnshared(ctx context.Context, e env, h harm) error
	// confirmFreed returns the step that deletes what a step has failed to free, or says that nothing more is to do.
	confirmFreed(ctx context.Context, e env, f stored.Freeing) (next action, settled bool, err error)
	// freeLeftovers returns the step that deletes volumes which hold no data, and would fail a creation.
	freeLeftovers(volumes []ownedVolume) (step, bool)

	// stoppedSince is when the guest, as last seen, was stopped for a change. It is zero if it was not.
	stoppedSince() time.Time
	// putBack makes converge undo that change and start the guest, in place of following the spec.
	putBack()

	// remove returns the next step in stopping and destroying a guest.
	remove(ctx context.Context, e env, l *listing, g G) (action, error)
	// cleanUp returns the next step in removing what outlives the identity's guests. It passes over a storage that it
	// cannot search, unless that is mustSearch.
	cleanUp(ctx context.Context, e env, l *listing, mustSearch string) (action, error)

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
	opRead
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

// creates reports whether the call makes the guest if there is none.
func (t target) creates() bool { return (t.op == opEnsure || t.op == opEnsureTemplate) && !t.mustExist }
