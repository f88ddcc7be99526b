package provision

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
)

// findTemplates returns each copy of a template, at least one. The listing takes ten seconds to show a VM as a
// template, so if it has none, the VMs that may have just become one are read too.
func (p *Provisioner) findTemplates(ctx context.Context, l *listing, t Template) ([]*machine, error) {
	var copies []*machine
	var unread error
	for _, listedAsTemplate := range []bool{true, false} {
		for _, row := range l.Guests {
			if row.Template != listedAsTemplate || !t.mayBe(row) {
				continue
			}
			if l.offline(row.Node) {
				unread = blocked.errorf("the template may be %s, whose node is offline: %w", row.Ref(), proxmox.ErrNodeUnreachable)
				continue
			}
			m, err := p.read(ctx, row.Ref(), "")
			switch {
			case errors.Is(err, proxmox.ErrNodeUnreachable), classify(err) == overtaken:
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
	return nil, cmp.Or(unread, hopeless.errorf("%w: no template that this caller can see has %s", proxmox.ErrVMNotFound, t))
}

func (t Template) mayBe(row proxmox.GuestResource) bool {
	if row.Container || undecided(row.Lock) || t.VMID != 0 && t.VMID != row.VMID {
		return false
	}
	for _, wanted := range t.Tags {
		if !slices.ContainsFunc(row.Tags, func(tag string) bool { return strings.EqualFold(tag, wanted) }) {
			return false
		}
	}
	if t.VMID != 0 || t.Name != "" && tagLabel(row.Tags, nameTag) == t.Name {
		return true
	}
	return row.State != proxmox.VMRunning && (t.Name == "" || nameless(row) || strings.EqualFold(row.Name, t.Name))
}

func (t Template) is(m *machine) bool {
	unfinished := m.marked && !m.mark.built
	return (m.config.Template || t.VMID != 0) && !unfinished && (t.Name == "" || strings.EqualFold(m.config.Name, t.Name))
}

func checkOnePerNode(t Template, copies []*machine) error {
	on := map[string]int{}
	for _, m := range copies {
		if other, ok := on[m.ref.Node]; ok {
			return hopeless.errorf("%w: the templates %d and %d on %s both have %s: say which is meant",
				proxmox.ErrInvalid, other, m.ref.ID, m.ref.Node, t)
		}
		on[m.ref.Node] = m.ref.ID
	}
	return nil
}
