// Package claim decides which guests are an identity's. Rows of the cluster's listing and owner marks go in, and a
// verdict comes out. It makes no request, and knows nothing of the kind of guest.
package claim

import (
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/noun"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// Guest is what a guest's config says of whose it is.
type Guest struct {
	Ref       proxmox.VMRef
	Noun      noun.Noun
	Pool      string
	Name      string
	Lock      string
	Template  bool
	Protected bool
	Tags      []string
	Digest    string
	MACs      stored.MACs
	// Blank says that the config is the placeholder that a restore leaves while it copies, and if it fails.
	Blank bool

	Mark     stored.Mark
	Marked   bool  // it has a mark that is its own, and not a copy's
	Unmarked bool  // it has no mark at all
	MarkErr  error // set for a mark that this release must not rewrite
}

// Label names the guest in a message, as in "container 100 on pve1".
func (g Guest) Label() string { return g.Noun.At(g.Ref) }

// WithNotes returns the guest with the mark that its notes hold.
func (g Guest) WithNotes(notes string) Guest {
	var found bool
	g.Mark, found, g.MarkErr = stored.ParseMark(notes)
	g.Marked = found && g.Mark.VMID == g.Ref.ID
	g.Unmarked = !found
	return g
}

// Is reports whether the guest is marked as the identity's.
func (g Guest) Is(id stored.Identity) bool { return g.Marked && g.Mark.Identity == id }

// IsKept reports whether the guest is the identity's, has won its claim, and may be written to.
func (g Guest) IsKept(id stored.Identity) bool {
	return g.Is(id) && g.Mark.State == stored.Kept && g.MarkErr == nil && !Undecided(g.Lock)
}

// Hibernated reports a guest that was suspended to disk. A start or a destroy lifts that lock.
func (g Guest) Hibernated() bool { return g.Lock == "suspended" }

// Undecided reports a lock under which a guest is still being made, or is gone. Its config may not say whose it is.
func Undecided(lock string) bool {
	return lock == "clone" || lock == "create" || lock == "import" || lock == "destroyed"
}
