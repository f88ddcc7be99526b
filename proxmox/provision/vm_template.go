package provision

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// findTemplates returns each copy of a template, at least one. The listing takes ten seconds to show a VM as a
// template, so if it has none, the VMs that may have just become one are read too.
func (p *Provisioner) findTemplates(ctx context.Context, l *listing, t Template) ([]*vmRecord, error) {
	var copies []*vmRecord
	var unread error
	for _, listedAsTemplate := range []bool{true, false} {
		for _, row := range l.Guests {
			if row.Template != listedAsTemplate || !t.mayBe(row) {
				continue
			}
			if l.offline(row.Node) {
				unread = retry.Later.Errorf("the template may be %s, whose node is offline: %w", row.Ref(), proxmox.ErrNodeUnreachable)
				continue
			}
			m, err := p.readVM(ctx, row.Ref(), "")
			switch {
			case errors.Is(err, proxmox.ErrNodeUnreachable), classify(err) == retry.Conflict:
				unread = err
			case err != nil:
				return nil, err
			case t.is(m):
				copies = append(copies, m)
			}
		}
		if len(copies) > 0 {
			return copies, checkOnePerNode(t, copies)
		}
	}
	return nil, cmp.Or(unread, retry.Permanent.Errorf("%w: no template that this caller can see has %s", proxmox.ErrVMNotFound, t))
}

func (t Template) mayBe(row proxmox.GuestResource) bool {
	if row.Container || claim.Undecided(row.Lock) || (t.VMID != 0 && t.VMID != row.VMID) {
		return false
	}
	for _, wanted := range t.Tags {
		if !slices.ContainsFunc(row.Tags, func(tag string) bool { return strings.EqualFold(tag, wanted) }) {
			return false
		}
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
