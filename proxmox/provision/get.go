package provision

import (
	"context"

	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// Get returns the owner's VM of that name, wherever it is now. It reads only the spec's Name, VMID and VMIDRange.
//
// It takes two small requests, and a listing that calls share; see [WithInventory] for none.
//
// If there is no such VM the error is [proxmox.ErrVMGone]; if a VM of someone else's has the name, it is [ErrUnmarked]
// too. While that cannot be told it is another: [proxmox.ErrLocked] during a clone or a restore that may be this VM,
// [proxmox.ErrNodeUnreachable] while its node is offline, and [ErrUnmarked] alone if its notes were replaced.
func (p *Provisioner) Get(ctx context.Context, spec Spec) (_ VM, err error) {
	ctx, end := p.startPlainCall(ctx, "Get", spec.Name)
	defer end(&err)
	g, err := p.check(spec, opDestroy)
	if err != nil {
		return VM{}, err
	}
	g.op = opRead
	f := p.newVMRun(g, "").finder
	found, err := f.findCached(ctx)
	if err != nil {
		return VM{}, err
	}
	if found != nil {
		if vm, err := p.describe(ctx, found.record); err == nil || classify(err) != retry.Conflict {
			return vm, err
		}
		f = p.newVMRun(g, "").finder // it has just moved or gone, which only a new listing shows
	}
	return readAgain(func() (VM, error) {
		defer func() { f = p.newVMRun(g, "").finder }() // another try needs a new listing
		c, err := f.certainCandidates(ctx)
		if err != nil {
			return VM{}, err
		}
		if err := c.refusal(g.target()); err != nil {
			return VM{}, err
		}
		return p.describe(ctx, c.record(c.Ours()[0]))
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
