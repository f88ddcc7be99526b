package claim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// Verdict sorts the guests that were read for one identity.
type Verdict struct {
	ID       stored.Identity
	Template bool // a template is sought, so only a template can take its name

	Live      []Guest // the winner first
	Discarded []Guest
	Locked    []Guest // by a lock that leaves them undecided
	Blank     []Guest // perhaps being restored
	MarkLost  *Guest  // has the identity's tags, and no mark at all
	SameName  *Guest  // has the name, and no mark of its own
}

// Add files a guest. It fails for one of the identity whose mark this release cannot work with.
func (v *Verdict) Add(g Guest) error {
	switch {
	case Undecided(g.Lock):
		// A clone gets its name and its mark together, so another name settles it.
		if g.Name == "" || g.Is(v.ID) || strings.EqualFold(g.Name, v.ID.Name) {
			v.Locked = append(v.Locked, g)
		}
	case g.Blank:
		v.Blank = append(v.Blank, g)
	case g.Is(v.ID) && g.MarkErr != nil:
		return fmt.Errorf("%s: %w", g.Ref, g.MarkErr)
	case g.Is(v.ID) && g.Mark.State == stored.Discarded:
		v.Discarded = append(v.Discarded, g)
	case g.Is(v.ID):
		v.Live = append(v.Live, g)
		slices.SortFunc(v.Live, compare)
	case v.Template && !g.Template && !strings.EqualFold(g.Name, v.ID.Name): // a clone, which has its template's tags
	case g.Unmarked && stored.TaggedIdentity(g.Tags) == v.ID:
		v.MarkLost = &g
	case !g.Marked && strings.EqualFold(g.Name, v.ID.Name) && g.Template == v.Template:
		v.SameName = &g
	}
	return nil
}

// HasKept reports whether a guest has won the claim.
func (v *Verdict) HasKept() bool { return len(v.Live) > 0 && v.Live[0].rank() == rankKept }

// Ours lists every guest with the identity's mark, the winner first.
func (v *Verdict) Ours() []Guest { return slices.Concat(v.Live, v.Discarded) }

// The ranks of the guests of one identity.
const (
	rankKept      = iota
	rankSuccessor // kept, but it counts only once the guest that it replaces is gone
	rankOther
)

func (g Guest) rank() int {
	switch {
	case g.Mark.State != stored.Kept:
		return rankOther
	case g.Mark.Replaces != 0 && !g.Mark.Built:
		return rankSuccessor
	}
	return rankKept
}

// compare orders guests of one identity: by rank, and then the lowest ID wins.
func compare(a, b Guest) int {
	return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.Ref.ID, b.Ref.ID))
}

// MayHoldData lists the guests that have won a claim, or were discarded too long ago to be sure of. There must be
// at most one.
func (v *Verdict) MayHoldData(now time.Time) []Guest {
	return slices.DeleteFunc(v.Ours(), func(g Guest) bool { return g.rank() != rankKept && g.Expendable(now) })
}
