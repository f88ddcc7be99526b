package claim

import (
	"fmt"
	"time"

	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// Harm is what a step does to a guest that cannot be taken back.
type Harm int

// The harms.
const (
	Alters  Harm = iota + 1 // by a request that carries no digest, or one that deletes a volume
	Stops                   // so that it can be changed, or because it is to be off
	Removes                 // it cuts the power in order to destroy, or destroys
)

// Expendable reports whether the mark proves that nobody relies on the guest: it has never been started, or its first
// boot is still on trial. A mark without a deadline proves nothing.
func (g Guest) Expendable(now time.Time) bool {
	m := g.Mark
	switch {
	case !g.Marked || m.Ready:
		return false
	case !m.Built:
		return !m.Adopted() || m.State != stored.Kept // an adoption keeps a guest at once
	}
	return !m.Adopted() && now.Before(time.Unix(int64(m.Deadline), 0))
}

// Permit says why a harm must not be done to the guest, or returns nil. asked says that the caller wants the identity
// destroyed.
func (g Guest) Permit(harm Harm, id stored.Identity, asked bool, now time.Time) error {
	switch {
	case !g.Is(id) || g.MarkErr != nil || Undecided(g.Lock):
		return fmt.Errorf("%s does not have the owner mark of %s", g.Ref, id.Name)
	case harm == Stops && g.Mark.State == stored.New && g.Mark.Import == stored.Live: // the create call has started it
		return nil
	case harm != Removes && g.Mark.State != stored.Kept:
		return fmt.Errorf("%s has not won its claim", g.Ref)
	case harm != Removes || asked:
		return nil
	case g.Mark.State != stored.Discarded:
		return fmt.Errorf("%s has not been discarded", g.Ref)
	case !g.Expendable(now):
		return fmt.Errorf("%s may be in use", g.Ref)
	}
	return nil
}
