package provision

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// SeedFile is a seed ISO or snippet on a storage.
type SeedFile struct {
	Name   string // of the VM that it was made for
	Node   string // that has it; for a shared storage, one of them
	Volume disks.VolumeID
}

// SweepOptions are the optional arguments of [Provisioner.Sweep].
type SweepOptions struct {
	Remove bool // delete what is found
}

// Sweep finds this owner's seeds that no VM uses, as after one was deleted by hand, or its spec was changed while it was
// half built. It spares a seed whose VM is hidden from the caller, locked or on a node that is offline, and it cannot
// search such a node.
func (p *Provisioner) Sweep(ctx context.Context, opts SweepOptions) ([]SeedFile, error) {
	if p.err != nil {
		return nil, p.err
	}
	l, err := p.inventory.listWithStorages(ctx)
	if err != nil {
		return nil, err
	}
	strays, err := p.straySeeds(ctx, l, "")
	if err != nil || !opts.Remove {
		return strays, err
	}
	var errs []error
	for _, file := range strays {
		task, err := p.client.Storage.DeleteVolume(ctx, file.Node, file.Volume)
		if err == nil {
			_, err = p.client.Tasks.Wait(ctx, task)
		}
		errs = append(errs, err)
	}
	return strays, errors.Join(errs...)
}

func (p *Provisioner) listSeeds(ctx context.Context, node, storage string, content proxmox.Content, match func(stored.SeedName) bool) ([]SeedFile, error) {
	volumes, err := p.client.Storage.Volumes(ctx, node, storage, proxmox.VolumeOptions{Content: content})
	var files []SeedFile
	for _, v := range volumes {
		if name, ok := stored.ParseSeedName(v.ID); ok && match(name) {
			files = append(files, SeedFile{Name: name.Name, Node: node, Volume: v.ID})
		}
	}
	return files, err
}

// seedsOf lists the files of one VM, attached or not yet.
func (p *Provisioner) seedsOf(ctx context.Context, m *vmRecord) ([]SeedFile, error) {
	if m.Mark.SeedStorage == "" {
		return nil, nil
	}
	return p.listSeeds(ctx, m.Ref.Node, m.Mark.SeedStorage, "", func(n stored.SeedName) bool { return n == m.seedName() })
}

// straySeeds finds the owner's seeds without a VM: those of one name, or with "" of all.
func (p *Provisioner) straySeeds(ctx context.Context, l *listing, name string) ([]SeedFile, error) {
	owner := stored.Fingerprint(p.owner)
	match := func(n stored.SeedName) bool { return n.Owner == owner && (name == "" || n.Name == name) }
	var files []SeedFile
	searched := map[string]bool{}
	for _, s := range l.Storages {
		key := l.storageKey(s.Node, s.Name)
		if searched[key] || !s.Active || l.offline(s.Node) {
			continue
		}
		searched[key] = true
		for _, content := range []proxmox.Content{proxmox.ContentISO, proxmox.ContentSnippets} {
			if slices.Contains(s.Content, content) {
				found, err := p.listSeeds(ctx, s.Node, s.Name, content, match)
				if err != nil {
					return nil, err
				}
				files = append(files, found...)
			}
		}
	}
	if len(files) == 0 {
		return nil, nil
	}

	// A seed is written after its VM exists, so a listing from after the search has every VM that one of them is for.
	l, err := p.inventory.list(ctx, p.inventory.now())
	if err != nil {
		return nil, err
	}
	var strays []SeedFile
	for _, file := range files {
		if used, err := p.mayBeUsed(ctx, l, file.Volume); err != nil {
			return nil, err
		} else if !used {
			strays = append(strays, file)
		}
	}
	return strays, nil
}

// mayBeUsed asks the VM at the seed's VMID, and the copies and restored backups that carry its tags.
func (p *Provisioner) mayBeUsed(ctx context.Context, l *listing, volume disks.VolumeID) (bool, error) {
	owner, _ := stored.ParseSeedName(volume)
	if !l.has(owner.VMID) {
		if free, err := p.client.Cluster.IDFree(ctx, owner.VMID); err != nil || !free {
			return true, err
		}
	}
	name := stored.NameTag.For(owner.Name)
	for _, row := range l.Guests {
		if row.Container || (row.VMID != owner.VMID && !slices.Contains(row.Tags, name)) {
			continue
		}
		if l.offline(row.Node) || claim.Undecided(row.Lock) {
			return true, nil
		}
		m, err := p.readVM(ctx, row.Ref(), "")
		if err != nil {
			return true, err
		}
		custom, _ := m.config.Get("cicustom")
		awaited := strings.EqualFold(m.config.SMBIOS.UUID, owner.UUID) && !m.Mark.Built // a built VM has chosen its seed
		if _, attached := m.config.Disks.Find(volume); attached || awaited || strings.Contains(custom, string(volume)) {
			return true, nil
		}
	}
	return false, nil
}
