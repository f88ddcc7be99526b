package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/noun"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// List returns the owner's VMs and templates, by name. One that is still being cloned is missing. VMs that cannot be
// read, as on a node that is offline, during a restore or after their notes were replaced, are left out and named in
// the error, which comes beside the others. It takes two requests for each VM; see [Provisioner.Summaries].
func (p *Provisioner) List(ctx context.Context) ([]VM, error) { return p.list(ctx, vmKind{p}) }

func (p *Provisioner) list(ctx context.Context, kind guestKind[*vmRecord]) (_ []VM, err error) {
	ctx, end := p.startPlainCall(ctx, "List", "")
	defer end(&err)
	if p.err != nil {
		return nil, p.err
	}
	return readAgain(func() ([]VM, error) {
		l, err := p.inventory.list(ctx, p.inventory.now())
		if err != nil {
			return nil, err
		}
		records, errs := p.ownRecords(ctx, l, kind)
		vms := make([]VM, 0, len(records))
		for _, read := range readEach(ctx, records, func(m *vmRecord) string { return m.Ref.Node }, nodeTimeout, p.describe) {
			if read.err == nil {
				vms = append(vms, read.value)
			}
			errs = append(errs, read.err)
		}
		slices.SortStableFunc(vms, func(a, b VM) int { return cmp.Compare(stored.Normalise(a.Name), stored.Normalise(b.Name)) })
		return vms, errors.Join(errs...)
	})
}

// ownRecords reads the VMs that have the owner's tag, and those that may have its mark without it.
func (p *Provisioner) ownRecords(ctx context.Context, l *listing, kind guestKind[*vmRecord]) (records []*vmRecord, errs []error) {
	owner := stored.OwnerTag.For(p.owner)
	// A VM whose run died before the tags were written has never been started.
	rows, err := unaccountedRows(ctx, p, kind, l, func(row proxmox.GuestResource) bool {
		return row.State != proxmox.VMRunning
	})
	errs = append(errs, err)
	rows = slices.DeleteFunc(rows, func(row proxmox.GuestResource) bool { return slices.Contains(row.Tags, owner) })
	for _, row := range l.Guests {
		mayBeOurs := slices.Contains(row.Tags, owner)
		switch {
		case !kind.holds(row):
		case mayBeOurs && row.Lock == "create" && !hasTemplatesTags(l, row): // one that is being made has none of its own
			errs = append(errs, retry.Later.Errorf("%s (%s): %w: it is being restored",
				stored.NameTag.Label(row.Tags), rowLabel(row), worded(noun.Of(row.Container), proxmox.ErrLocked)))
		case claim.Undecided(row.Lock):
		case l.offline(row.Node) && (mayBeOurs || (p.untagged && claim.Unaccounted(row))):
			errs = append(errs, fmt.Errorf("%s (%s): %w", cmp.Or(stored.NameTag.Label(row.Tags), row.Name), rowLabel(row), proxmox.ErrNodeUnreachable))
		case mayBeOurs:
			rows = append(rows, row)
		}
	}
	all, _, err := p.scanGuests(ctx, l, rows, l.began)
	errs = append(errs, err)

	live := map[string]bool{}
	for _, m := range all {
		if m.Marked && m.Mark.Owner == p.owner && m.Mark.State != stored.Discarded && m.Mark.Replaces == 0 {
			live[m.Mark.Name] = true
			records = append(records, m)
		}
	}
	for _, m := range all {
		tagged := stored.TaggedIdentity(m.Tags)
		switch {
		case m.Marked && m.Mark.Owner == p.owner && !live[m.Mark.Name]: // discarded and not yet removed, or a successor
			records = append(records, m)
		case m.Unmarked && tagged.Owner == p.owner && !live[tagged.Name] && !claim.Undecided(m.Lock):
			errs = append(errs, fmt.Errorf("%s (%s): %w", tagged.Name, m.Label(), worded(m.Noun, ErrUnmarked)))
		case m.Blank:
			errs = append(errs, p.checkNotOwn(ctx, l, m.Guest, live))
		}
	}
	for _, g := range kind.lockedAsNew(l) {
		may, err := mayBeRestored(ctx, p, kind, g)
		if may && err == nil {
			err = p.checkNotOwn(ctx, l, g, live)
		}
		errs = append(errs, err)
	}
	return records, errs
}

// checkNotOwn fails for a blank config whose backups say that it is one of the owner's VMs.
func (p *Provisioner) checkNotOwn(ctx context.Context, l *listing, g claim.Guest, live map[string]bool) error {
	marks, _, err := vmKind{p}.backedUpMarks(ctx, l, g.Ref)
	for _, mark := range marks {
		if mark.Owner == p.owner && !live[mark.Name] {
			return retry.Later.Errorf("%s (%s): %w: it is being restored, or its restore has failed", mark.Name, g.Label(), worded(g.Noun, proxmox.ErrLocked))
		}
	}
	return err
}

// hasTemplatesTags reports a container that is being cloned, which shows its template's tags meanwhile.
func hasTemplatesTags(l *listing, row proxmox.GuestResource) bool {
	return row.Container && slices.ContainsFunc(l.Guests, func(other proxmox.GuestResource) bool {
		return other.VMID != row.VMID && other.Container && slices.Equal(other.Tags, row.Tags)
	})
}
