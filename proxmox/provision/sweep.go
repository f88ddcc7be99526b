package provision

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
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
	l, err := p.view.listWithStorages(ctx)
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

func (p *Provisioner) listSeeds(ctx context.Context, node, storage string, content proxmox.Content, match func(seedName) bool) ([]SeedFile, error) {
	volumes, err := p.client.Storage.Volumes(ctx, node, storage, proxmox.VolumeOptions{Content: content})
	var files []SeedFile
	for _, v := range volumes {
		if name, ok := parseSeedName(v.ID); ok && match(name) {
			files = append(files, SeedFile{Name: name.name, Node: node, Volume: v.ID})
		}
	}
	return files, err
}

// seedsOf lists the files of one VM, attached or not yet.
func (p *Provisioner) seedsOf(ctx context.Context, m *machine) ([]SeedFile, error) {
	if m.mark.seedStorage == "" {
		return nil, nil
	}
	return p.listSeeds(ctx, m.ref.Node, m.mark.seedStorage, "", func(n seedName) bool { return n == m.seedName() })
}

// straySeeds finds the owner's seeds without a VM: those of one name, or with "" of all.
func (p *Provisioner) straySeeds(ctx context.Context, l *listing, name string) ([]SeedFile, error) {
	owner := fingerprint(p.owner)
	match := func(n seedName) bool { return n.owner == owner && (name == "" || n.name == name) }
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
	l, err := p.view.list(ctx, p.view.now())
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
	seed, _ := parseSeedName(volume)
	if !l.has(seed.vmid) {
		if free, err := p.client.Cluster.IDFree(ctx, seed.vmid); err != nil || !free {
			return true, err
		}
	}
	name := tag(nameTag, seed.name)
	for _, row := range l.Guests {
		if row.Container || row.VMID != seed.vmid && !slices.Contains(row.Tags, name) {
			continue
		}
		if l.offline(row.Node) || undecided(row.Lock) {
			return true, nil
		}
		m, err := p.read(ctx, row.Ref(), "")
		if err != nil {
			return true, err
		}
		custom, _ := m.config.Get("cicustom")
		awaited := strings.EqualFold(m.config.SMBIOS.UUID, seed.uuid) && !m.mark.built // a built VM has chosen its seed
		if _, attached := m.config.Disks.Find(volume); attached || awaited || strings.Contains(custom, string(volume)) {
			return true, nil
		}
	}
	return false, nil
}

func deleteSeedsStep(phase Phase, files []SeedFile) *step {
	return &step{phase: phase, summary: "delete " + string(files[0].Volume), do: func(ctx context.Context, r *run) error {
		for _, file := range files {
			err := r.started(r.p.client.Storage.DeleteVolume(ctx, file.Node, file.Volume))
			if err != nil && !errors.Is(err, proxmox.ErrNotFound) {
				return err
			}
		}
		return nil
	}}
}
