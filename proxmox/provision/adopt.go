package provision

import (
	"context"
	"fmt"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// Adopt makes a VM that was made by hand the owner's VM of that name. It adds the mark and the tags, and changes
// nothing else; a later Ensure renames the VM if need be. From then on Destroy will destroy it, but it is never
// recreated or rolled back, and a spec's Source and CloudInit do not apply to it.
//
// It is safe to repeat. A VM with another's mark is an [ErrNotOurs].
func (p *Provisioner) Adopt(ctx context.Context, name string, vmid int) (VM, error) {
	g, err := p.check(Spec{Name: name, VMID: vmid}, opDestroy)
	if err != nil {
		return VM{}, err
	}
	ref, err := p.client.VMs.Locate(ctx, vmid)
	if err != nil {
		return VM{}, err
	}
	m, err := p.readVM(ctx, ref, "")
	if err != nil {
		return VM{}, err
	}
	if m.Marked && !m.Is(g.id) {
		return VM{}, fmt.Errorf("%w: %s is marked as %s of %s", ErrNotOurs, ref, m.Mark.Name, m.Mark.Owner)
	}
	if !m.Marked {
		g.ids = stored.Range(Range{}.orDefault())
		c, err := p.newVMRun(g, "").finder.findCandidates(ctx)
		if err != nil {
			return VM{}, err
		}
		if len(c.Live) > 0 {
			return VM{}, retry.Permanent.Errorf("%w: %s of %s is %s", proxmox.ErrExists, g.Name, p.owner, c.Live[0].Ref)
		}
		next, adopted := m.config.Clone(), stored.Mark{Identity: g.id, VMID: vmid, State: stored.Kept, Built: true}
		next.Tags = append(stored.UserTags(next.Tags), adopted.Tags()...)
		setMark(next, adopted)
		if err := p.client.VMs.Update(ctx, ref, next); err != nil {
			return VM{}, err
		}
	}
	return p.Get(ctx, Spec{Name: name})
}
