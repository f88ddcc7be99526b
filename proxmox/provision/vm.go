package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
)

// VM is one of the owner's VMs, as it was last read.
type VM struct {
	Name  string
	Ref   proxmox.VMRef
	UUID  string // of SMBIOS, in lower case
	Group string
	Pool  string // empty without Pool.Audit
	// Description and Tags are the user's own, without the provisioner's.
	Description string
	Tags        []string

	// Cores (per socket), Sockets and MemoryMiB have Proxmox's defaults where the config is silent.
	Cores, Sockets, MemoryMiB int

	State proxmox.PowerState
	// Ready says that the VM runs, is built, and has met its conditions if it was started with any. Ensure and Reconcile
	// check the conditions anew; Get and List go by the mark.
	Ready bool
	// Addresses are reported by Ensure and Reconcile, if the spec's conditions need the guest agent.
	Addresses []guest.Address

	// Config has the rest, such as disks and MACs.
	Config *proxmox.VMConfig
}

// ProviderID returns "proxmox://" and the UUID, as Cluster API providers name a VM, or "" if there is no UUID yet.
func (v VM) ProviderID() string { return proxmox.ProviderID{UUID: v.UUID}.String() }

func (s *scene) describe(report *guest.Report) VM {
	vm := VM{
		Name: s.mark.name, Ref: s.ref, UUID: strings.ToLower(s.config.SMBIOS.UUID), Group: s.mark.group, Pool: s.pool,
		Description: userText(s.config.Description), Tags: userTags(s.config.Tags), State: s.status.State,
		Ready: s.status.State == proxmox.VMRunning && s.mark.built && !s.mark.awaited,
		Cores: max(s.config.Cores, 1), Sockets: max(s.config.Sockets, 1), MemoryMiB: cmp.Or(s.config.MemoryMiB, defaultMemoryMiB),
		Config: s.config.Clone(),
	}
	if strings.EqualFold(s.config.Name, vm.Name) {
		vm.Name = s.config.Name
	}
	if report != nil {
		vm.Addresses = report.Addresses
	}
	return vm
}

func (p *Provisioner) describe(ctx context.Context, m *machine) (VM, error) {
	status, err := p.client.VMs.Status(ctx, m.ref)
	if err != nil {
		return VM{}, err
	}
	return (&scene{machine: m, status: status}).describe(nil), nil
}

// Get returns the owner's VM of that name, wherever it is now. It reads only the spec's Name, VMID and VMIDRange.
//
// If there is no such VM the error is [proxmox.ErrVMGone]. While that cannot be told it is another: [proxmox.ErrLocked]
// during a clone that may be this VM, and [proxmox.ErrNodeUnreachable] while its node is offline.
func (p *Provisioner) Get(ctx context.Context, spec Spec) (VM, error) {
	g, err := p.check(spec, toNothing)
	if err != nil {
		return VM{}, err
	}
	g.purpose = toVM
	return readAgain(func() (VM, error) {
		s, err := p.newRun(g, "").settledSurvey(ctx)
		switch {
		case errors.As(err, new(waiting)):
			return VM{}, blocked.errorf("%w: cannot tell yet whether %s exists: %w", proxmox.ErrLocked, g.Name, err)
		case err != nil:
			return VM{}, err
		case len(s.live) == 0:
			return VM{}, g.gone()
		}
		return p.describe(ctx, s.live[0])
	})
}

func (g *goal) gone() error {
	return hopeless.errorf("%w: %s has none named %s", proxmox.ErrVMGone, g.id.owner, g.Name)
}

// readAgain repeats a read that found a VM moved or gone since the listing. Passing that on would say "not found" of
// a VM that exists.
func readAgain[T any](read func() (T, error)) (result T, err error) {
	for range 3 {
		if result, err = read(); err == nil || classify(err) != overtaken {
			return result, err
		}
	}
	return result, outage.errorf("the cluster's VMs keep moving: %v", err) // not wrapped: it must not match "not found"
}

// List returns the owner's VMs and templates, by name. One that is still being cloned is missing. VMs that cannot be
// read, as on a node that is offline, are left out and named in the error, which comes beside the others.
func (p *Provisioner) List(ctx context.Context) ([]VM, error) {
	if p.err != nil {
		return nil, p.err
	}
	return readAgain(func() ([]VM, error) {
		l, err := p.view.list(ctx, p.view.now())
		if err != nil {
			return nil, err
		}
		owner := tag(ownerTag, p.owner)
		rows := slices.DeleteFunc(slices.Clone(l.Guests), func(row proxmox.GuestResource) bool {
			return row.Container || undecided(row.Lock) || !slices.Contains(row.Tags, owner)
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
		slices.SortStableFunc(vms, func(a, b VM) int { return cmp.Compare(normalise(a.Name), normalise(b.Name)) })
		return vms, errors.Join(errs...)
	})
}

func (p *Provisioner) listed(ctx context.Context, l *listing, row proxmox.GuestResource) (VM, error) {
	if l.offline(row.Node) {
		return VM{}, fmt.Errorf("%s (%s): %w", tagLabel(row.Tags, nameTag), row.Ref(), proxmox.ErrNodeUnreachable)
	}
	m, err := p.read(ctx, row.Ref(), row.Pool)
	if err != nil || !m.marked || m.mark.owner != p.owner || m.mark.claim == claimDiscarded {
		return VM{}, err
	}
	return p.describe(ctx, m)
}

// Adopt makes a VM that was made by hand the owner's VM of that name. It adds the mark and the tags, and changes
// nothing else; a later Ensure renames the VM if need be. From then on Destroy will destroy it, but it is never
// recreated or rolled back, and a spec's Source and CloudInit do not apply to it.
//
// It is safe to repeat. A VM with another's mark is an [ErrNotOurs].
func (p *Provisioner) Adopt(ctx context.Context, name string, vmid int) (VM, error) {
	g, err := p.check(Spec{Name: name, VMID: vmid}, toNothing)
	if err != nil {
		return VM{}, err
	}
	ref, err := p.client.VMs.Locate(ctx, vmid)
	if err != nil {
		return VM{}, err
	}
	m, err := p.read(ctx, ref, "")
	if err != nil {
		return VM{}, err
	}
	if m.marked && !m.is(g.id) {
		return VM{}, fmt.Errorf("%w: %s is marked as %s of %s", ErrNotOurs, ref, m.mark.name, m.mark.owner)
	}
	if !m.marked {
		g.ids = Range{}
		s, err := p.newRun(g, "").survey(ctx)
		if err != nil {
			return VM{}, err
		}
		if len(s.live) > 0 {
			return VM{}, hopeless.errorf("%w: %s of %s is %s", proxmox.ErrExists, g.Name, p.owner, s.live[0].ref)
		}
		next, adopted := m.config.Clone(), mark{identity: g.id, vmid: vmid, claim: claimKept, built: true}
		next.Tags = append(userTags(next.Tags), adopted.tags()...)
		setMark(next, adopted)
		if err := p.client.VMs.Update(ctx, ref, next); err != nil {
			return VM{}, err
		}
	}
	return p.Get(ctx, Spec{Name: name})
}
