package provision

import (
	"fmt"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// candidates is what the cluster holds of one identity.
type candidates[G guestRecord] struct {
	claim.Verdict
	cluster     *listing
	records     map[int]G    // by VMID
	examined    map[int]bool // also those that could not be read
	unreachable error        // for a guest that may be ours and cannot be read
	notes       []string     // warnings
	destroyed   bool         // this attempt has found the guest, and that has gone since

	window    []int
	hidden    []int         // IDs of the window that are taken, by guests that the caller cannot see
	vacated   []int         // IDs to count as free, for the plan of a replacement
	leftovers []ownedVolume // of the VMID that chooseID has returned
}

func (c *candidates[G]) record(g claim.Guest) G { return c.records[g.Ref.ID] }

// refusal is why a call must not go on with these candidates, or nil.
func (c *candidates[G]) refusal(t target) error {
	if holders := c.MayHoldData(time.Now()); len(holders) > 1 {
		return duplicateError(holders)
	}
	switch {
	case c.HasKept(), len(c.Ours()) > 0 && c.MarkLost == nil: // a leftover clone must not take the place of a lost mark
		return nil
	case c.MarkLost != nil && !c.destroyed:
		return fmt.Errorf("%w: %s has the tags of %s, so its notes may have been replaced; take it over again with TakeOver, "+
			"or remove those tags if it is another %s", worded(t.noun, ErrUnmarked), c.MarkLost.Label(), t.name, t.noun)
	case t.op == opDestroy:
		return nil
	case t.op == opRead && c.SameName != nil:
		return fmt.Errorf("%w; %w", t.gone(), c.sameNameError())
	case c.SameName != nil:
		return c.sameNameError()
	case t.op == opRead || t.mustExist:
		return t.gone()
	}
	return nil
}

func (c *candidates[G]) sameNameError() error {
	return fmt.Errorf("%w: it is %s; take it over with TakeOver, or choose another name", worded(c.SameName.Noun, ErrUnmarked), c.SameName.Label())
}

func duplicateError(guests []claim.Guest) error {
	var refs []string
	for _, g := range guests {
		refs = append(refs, g.Label())
	}
	return fmt.Errorf("%w: %s may each hold data; destroy one by hand, or take the mark out of its notes and the %s… tags off it",
		ErrDuplicate, strings.Join(refs, " and "), stored.TagPrefix)
}
