package provision

import (
	"context"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/noun"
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
	// readCached is read through the inventory's cached reader.
	readCached(ctx context.Context, ref proxmox.VMRef, pool string) (G, error)
	// rowsOn asks a node, after since, for the current names, tags and locks of its guests.
	rowsOn(ctx context.Context, node string, since generation) ([]proxmox.GuestResource, error)
	// scan reads many guests, and shares the reads with other calls that began before them.
	scan(ctx context.Context, l *listing, rows []proxmox.GuestResource, since generation) ([]claim.Guest, error)
	// backedUpMarks returns the marks in the latest backups of a guest's VMID, and whether the caller can see those.
	backedUpMarks(ctx context.Context, l *listing, ref proxmox.VMRef) (marks []stored.Mark, known bool, err error)
	// lockedAsNew lists the guests whose lock hides their config, and may be that of a restore.
	lockedAsNew(l *listing) []claim.Guest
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
	// converge returns what brings the guest that won the claim closer to its spec. For one whose mark has
	// Replaces, it is done when only the steps are left that need the old guest gone.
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

	// editMark returns the step that changes only a guest's mark.
	editMark(g G, phase Phase, summary string, edit func(*stored.Mark)) step

	// whyReplace lists the differences from the spec that no step can settle.
	whyReplace(ctx context.Context, l *listing, g G) (Plan, error)
	// dataDisks lists the slots whose volumes would go with the guest, other than those that any guest starts with.
	dataDisks(g G) []string
	// retire is remove for a guest whose successor is waiting. It shuts the guest down first.
	retire(ctx context.Context, e env, l *listing, g G) (action, error)

	// stoppedSince is when the guest, as last seen, was down for a change at the latest. It is zero if it was not stopped.
	stoppedSince() time.Time
	// putBack makes converge undo that change and start the guest, in place of following the spec.
	putBack()

	// remove returns the next step in stopping and destroying a guest.
	remove(ctx context.Context, e env, l *listing, g G) (action, error)
	// cleanUp returns the next step in removing what outlives the identity's guests. It passes over a storage that it
	// cannot search, unless the hint names it.
	cleanUp(ctx context.Context, e env, l *listing, hint seedHint) (action, error)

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
	// predecessor is the guest that this one is to replace, while that exists.
	predecessor *G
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
	shownAs   string // its name in Proxmox, if that is another
	id        stored.Identity
	key       string // in placement, and in what the process remembers; guests of two kinds may have one name
	noun      noun.Noun
	op        operation
	ids       stored.Range
	fixedID   int
	mustExist bool
	rollback  bool

	generation  string // as in the mark
	replacement Replacement
}

// creates reports whether the call makes the guest if there is none.
func (t target) creates() bool { return (t.op == opEnsure || t.op == opEnsureTemplate) && !t.mustExist }
