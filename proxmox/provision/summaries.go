package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// Summary is one of the owner's VMs or templates, as the cluster's listing shows it.
type Summary struct {
	Name  string   // in lower case
	Group string   // its placement group, if any
	Tags  []string // the user's own
	// Listed has the place, pool, size and state. The last two are up to about 12 seconds old.
	Listed proxmox.GuestResource
}

// Summaries is [Provisioner.List] in one request, whatever the number of VMs, for a display or a count. It goes by the
// provisioner's tags, and reads a VM only if it may be a copy: if its name is not the one in its tags, or another VM has
// the same tags.
//
// It leaves out a VM that has not got its tags yet, or has lost them. So never take a VM for gone because it is missing
// here. With [WithoutTags] it fails.
func (p *Provisioner) Summaries(ctx context.Context) (_ []Summary, err error) {
	ctx, end := p.startPlainCall(ctx, "Summaries", "")
	defer end(&err)
	switch {
	case p.err != nil:
		return nil, p.err
	case p.untagged:
		return nil, fmt.Errorf("%w: Summaries goes by tags, and this provisioner writes none; use List", proxmox.ErrInvalid)
	}
	l, err := p.inventory.list(ctx, p.inventory.now())
	if err != nil {
		return nil, err
	}
	byName := map[string][]proxmox.GuestResource{}
	for _, row := range l.Guests {
		if name, ok := p.NameOf(row); ok && !row.Container && !claim.Undecided(row.Lock) {
			byName[name] = append(byName[name], row)
		}
	}
	var summaries []Summary
	var doubtful []proxmox.GuestResource
	for name, rows := range byName {
		for _, row := range rows {
			if l.offline(row.Node) || (len(rows) == 1 && !claim.Unaccounted(row)) {
				summaries = append(summaries, summaryOf(name, row))
			} else {
				doubtful = append(doubtful, row)
			}
		}
	}
	vms, _, err := p.scanVMs(ctx, l, doubtful, l.began)
	if err != nil {
		return nil, err
	}
	for _, vm := range vms {
		if vm.Marked && vm.Mark.Owner == p.owner && vm.Mark.State != stored.Discarded && vm.Mark.Replaces == 0 {
			row, _ := l.guest(vm.Ref.ID)
			summaries = append(summaries, summaryOf(vm.Mark.Name, row))
		}
	}
	slices.SortFunc(summaries, func(a, b Summary) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Listed.VMID, b.Listed.VMID))
	})
	return summaries, nil
}

func summaryOf(name string, row proxmox.GuestResource) Summary {
	row.Tags = slices.Clone(row.Tags) // the listing is shared
	return Summary{Name: name, Group: stored.GroupTag.Label(row.Tags), Tags: stored.UserTags(row.Tags), Listed: row}
}
