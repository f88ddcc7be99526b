package provision

import (
	"context"
	"fmt"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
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
	switch {
	case err != nil:
		return VM{}, err
	case m.Blank || claim.Undecided(m.Lock):
		return VM{}, retry.Later.Errorf("%w: %s is being cloned or restored, so nothing says whose it is", proxmox.ErrLocked, ref)
	case m.Marked && !m.Is(g.id):
		return VM{}, fmt.Errorf("%w: %s is marked as %s of %s", ErrNotOurs, ref, m.Mark.Name, m.Mark.Owner)
	case !m.Marked:
		if err := p.writeAdoption(ctx, g, m); err != nil {
			return VM{}, err
		}
	}
	p.lastSeen.Store(g.id.Name, vmid)
	return p.Get(ctx, Spec{Name: name})
}

func (p *Provisioner) writeAdoption(ctx context.Context, g *desired, m *vmRecord) error {
	g.op, g.ids = opRead, stored.Range(Range{}.orDefault())
	c, err := p.newVMRun(g, "").finder.certainCandidates(ctx)
	switch {
	case err != nil:
		return err
	case len(c.MayHoldData(time.Now())) > 0, len(c.Ours()) > 0 && (c.MarkLost == nil || c.MarkLost.Ref.ID != m.Ref.ID):
		return retry.Permanent.Errorf("%w: %s of %s is %s", proxmox.ErrExists, g.Name, p.owner, c.Ours()[0].Ref)
	}
	next := m.config.Clone()
	mark := stored.Mark{Identity: g.id, VMID: m.Ref.ID, State: stored.Kept, Built: true, TracksVolumes: true}
	next.Tags = append(stored.UserTags(next.Tags), g.ownTags(m.config, mark)...)
	setMark(next, mark)
	return p.client.VMs.Update(ctx, m.Ref, next)
}
