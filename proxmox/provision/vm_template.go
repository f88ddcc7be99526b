package provision

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/noun"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// lastCopyTimeout is for a copy that was too slow before, when there is no other.
const lastCopyTimeout = time.Minute

// findTemplates returns each copy of a template, at least one. The listing takes ten seconds to show a VM as a
// template, so if it has none, the VMs that may have just become one are read too.
func (p *Provisioner) findTemplates(ctx context.Context, l *listing, t Template) ([]*vmRecord, error) {
	var unread error
	passedOver := t.passedOver(l)
	for _, listedAsTemplate := range []bool{true, false} {
		var refs []proxmox.VMRef
		for _, row := range l.Guests {
			switch {
			case row.Template != listedAsTemplate || !t.mayBe(row) || passedOver(row):
			case l.offline(row.Node):
				unread = retry.Later.Errorf("the template may be %s, whose node is offline: %w", rowLabel(row), proxmox.ErrNodeUnreachable)
			default:
				refs = append(refs, row.Ref())
			}
		}
		answering, silent := p.placer.silent.split(refs)
		copies, err := p.readCopies(ctx, l, t, answering, nodeTimeout)
		if len(copies) == 0 && len(silent) > 0 {
			unread = cmp.Or(err, unread)
			copies, err = p.readCopies(ctx, l, t, silent, lastCopyTimeout)
		}
		if len(copies) > 0 {
			return copies, cmp.Or(checkOnePerNode(t, copies), checkAlike(l, t, copies))
		}
		unread = cmp.Or(err, unread)
	}
	return nil, cmp.Or(unread, retry.Permanent.Errorf("%w: no template that this caller can see has %s", worded(noun.Of(t.container), proxmox.ErrVMNotFound), t))
}

// readCopies returns those that match, beside the error of one that could not be read.
func (p *Provisioner) readCopies(ctx context.Context, l *listing, t Template, refs []proxmox.VMRef, timeout time.Duration) (copies []*vmRecord, unread error) {
	for i, read := range p.readGuests(ctx, l, refs, timeout) {
		if ctx.Err() == nil {
			p.placer.silent.note(refs[i], read.err)
		}
		if read.err != nil {
			unread = read.err
		} else if t.is(read.value) {
			copies = append(copies, read.value)
		}
	}
	return copies, unread
}

func (t Template) mayBe(row proxmox.GuestResource) bool {
	if row.Container != t.container || claim.Undecided(row.Lock) || (t.VMID != 0 && t.VMID != row.VMID) {
		return false
	}
	for _, wanted := range t.Tags {
		if !slices.ContainsFunc(row.Tags, func(tag string) bool { return strings.EqualFold(tag, wanted) }) {
			return false
		}
	}
	if t.ExactTags && !slices.Equal(cleanTags(stored.UserTags(row.Tags)), t.Tags) {
		return false
	}
	if t.VMID != 0 || (t.Name != "" && stored.NameTag.Label(row.Tags) == t.Name) {
		return true
	}
	return row.State != proxmox.VMRunning && (t.Name == "" || claim.Nameless(row) || strings.EqualFold(row.Name, t.Name))
}

func (t Template) is(m *vmRecord) bool {
	unfinished := m.Marked && !m.Mark.Built
	return (m.config.Template || t.VMID != 0) && !unfinished && (t.Name == "" || strings.EqualFold(m.config.Name, t.Name))
}

func checkOnePerNode(t Template, copies []*vmRecord) error {
	on := map[string]int{}
	for _, m := range copies {
		if other, ok := on[m.Ref.Node]; ok {
			return retry.Permanent.Errorf("%w: the templates %d and %d on %s both have %s: say which is meant",
				proxmox.ErrInvalid, other, m.Ref.ID, m.Ref.Node, t)
		}
		on[m.Ref.Node] = m.Ref.ID
	}
	return nil
}
