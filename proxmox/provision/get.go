package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// Get returns the owner's VM of that name, wherever it is now. It reads only the spec's Name, VMID and VMIDRange.
//
// If there is no such VM the error is [proxmox.ErrVMGone]. While that cannot be told it is another: [proxmox.ErrLocked]
// during a clone that may be this VM, and [proxmox.ErrNodeUnreachable] while its node is offline.
func (p *Provisioner) Get(ctx context.Context, spec Spec) (VM, error) {
	g, err := p.check(spec, opDestroy)
	if err != nil {
		return VM{}, err
	}
	g.op = opEnsure
	return readAgain(func() (VM, error) {
		c, w, err := p.newVMRun(g, "").finder.waitForCandidates(ctx)
		switch {
		case err != nil:
			return VM{}, err
		case w != nil:
			return VM{}, retry.Later.Errorf("%w: cannot tell yet whether %s exists: %s", proxmox.ErrLocked, g.Name, w)
		case len(c.Live) == 0:
			return VM{}, g.target().gone()
		}
		return p.describe(ctx, c.record(c.Live[0]))
	})
}

// readAgain repeats a read that found a VM moved or gone since the listing. Passing that on would say "not found" of
// a VM that exists.
func readAgain[T any](read func() (T, error)) (result T, err error) {
	for range 3 {
		if result, err = read(); err == nil || classify(err) != retry.Conflict {
			return result, err
		}
	}
	return result, retry.Transient.Errorf("the cluster's VMs keep moving: %v", err) // not wrapped: it must not match "not found"
}

// List returns the owner's VMs and templates, by name. One that is still being cloned is missing. VMs that cannot be
// read, as on a node that is offline, are left out and named in the error, which comes beside the others.
func (p *Provisioner) List(ctx context.Context) ([]VM, error) {
	if p.err != nil {
		return nil, p.err
	}
	return readAgain(func() ([]VM, error) {
		l, err := p.inventory.list(ctx, p.inventory.now())
		if err != nil {
			return nil, err
		}
		owner := stored.OwnerTag.For(p.owner)
		rows := slices.DeleteFunc(slices.Clone(l.Guests), func(row proxmox.GuestResource) bool {
			return row.Container || claim.Undecided(row.Lock) || !slices.Contains(row.Tags, owner)
		})
		vms, errs := make([]VM, len(rows)), make([]error, len(rows))
		var reads errgroup.Group
		reads.SetLimit(parallelReads)
		for i, row := range rows {
			reads.Go(func() error {
				vms[i], errs[i] = p.listed(ctx, l, row)
				return nil
			})
		}
		_ = reads.Wait() // each has its own error
		vms = slices.DeleteFunc(vms, func(vm VM) bool { return vm.Config == nil })
		slices.SortStableFunc(vms, func(a, b VM) int { return cmp.Compare(stored.Normalise(a.Name), stored.Normalise(b.Name)) })
		return vms, errors.Join(errs...)
	})
}

func (p *Provisioner) listed(ctx context.Context, l *listing, row proxmox.GuestResource) (VM, error) {
	if l.offline(row.Node) {
		return VM{}, fmt.Errorf("%s (%s): %w", stored.NameTag.Label(row.Tags), row.Ref(), proxmox.ErrNodeUnreachable)
	}
	m, err := p.readVM(ctx, row.Ref(), row.Pool)
	if err != nil || !m.Marked || m.Mark.Owner != p.owner || m.Mark.State == stored.Discarded {
		return VM{}, err
	}
	return p.describe(ctx, m)
}
