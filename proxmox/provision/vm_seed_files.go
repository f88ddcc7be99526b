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

// seedUUID is the UUID that the VM's seed was made for. A restore may have given the VM another.
func (m *vmRecord) seedUUID() string {
	if !m.Mark.Built {
		return m.uuid()
	}
	if m.Mark.SeedUUID != "" {
		return m.Mark.SeedUUID
	}
	for _, volume := range volumesIn(m.config) {
		name, ok := stored.ParseSeedName(volume)
		if ok && name.VMID == m.Mark.VMID && strings.Contains(string(volume), name.Stem(m.Mark.Seed)) {
			return name.UUID
		}
	}
	return m.uuid()
}

func (m *vmRecord) seedName() stored.SeedName {
	return stored.SeedName{Owner: stored.Fingerprint(m.Mark.Owner), Name: m.Mark.Name, VMID: m.Ref.ID, UUID: m.seedUUID()}
}

// seedFilesInUse lists the files of the VM's own seed that its config names.
func (m *vmRecord) seedFilesInUse() []disks.VolumeID {
	own := m.seedName()
	return slices.DeleteFunc(volumesIn(m.config), func(v disks.VolumeID) bool {
		name, ok := stored.ParseSeedName(v)
		return !ok || name != own
	})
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
	own := m.seedName()
	return p.listSeeds(ctx, m.Ref.Node, m.Mark.SeedStorage, "", func(n stored.SeedName) bool { return n == own })
}

// unsharedSeedsOf lists the files that a VM has done with, less those that a copy or a snapshot still needs.
func (p *Provisioner) unsharedSeedsOf(ctx context.Context, e env, m *vmRecord) ([]SeedFile, error) {
	files, err := p.seedsOf(ctx, m)
	if err != nil {
		return nil, err
	}
	unused, err := p.unusedSeeds(ctx, files, m)
	if err == nil && len(unused) == 0 && len(files) > 0 {
		warnOfKeptSeed(ctx, e, files[0])
	}
	return unused, err
}

func warnOfKeptSeed(ctx context.Context, e env, file SeedFile) {
	e.warn(ctx, "%s stays, since a snapshot or a copy of the VM may need it: Sweep removes it later", file.Volume)
}

// searchSeeds finds the owner's seeds: those of one name, or with "" of all. It returns the failure of each storage
// that cannot be listed.
func (p *Provisioner) searchSeeds(ctx context.Context, l *listing, name string) (files []SeedFile, failures map[string]error, err error) {
	owner := stored.Fingerprint(p.owner)
	match := func(n stored.SeedName) bool { return n.Owner == owner && (name == "" || n.Name == name) }
	failures = map[string]error{}
	for _, content := range []proxmox.Content{proxmox.ContentISO, proxmox.ContentSnippets} {
		storages := l.storagesWith(content)
		lists := readEach(ctx, storages, nodeOfStorage, nodeTimeout, func(ctx context.Context, s proxmox.StorageResource) ([]SeedFile, error) {
			return p.listSeeds(ctx, s.Node, s.Name, content, match)
		})
		for i, list := range lists {
			files = append(files, list.value...)
			if list.err != nil {
				failures[storages[i].Name] = list.err
			}
		}
	}
	return files, failures, ctx.Err()
}

// unusedSeeds returns the files that no VM needs. done is a VM that has done with them, though its snapshots may not.
func (p *Provisioner) unusedSeeds(ctx context.Context, files []SeedFile, done *vmRecord) ([]SeedFile, error) {
	if len(files) == 0 {
		return nil, nil
	}
	// A seed is written after its VM exists, so a listing from after the search has every VM that one of them is for.
	// Nor will an earlier read of a config do: a restore may have ended since.
	since := p.inventory.now()
	l, err := p.inventory.list(ctx, since)
	if err != nil {
		return nil, err
	}
	var unused []SeedFile
	for _, file := range files {
		needed, err := p.neededByItsVM(ctx, l, file.Volume, done)
		if err != nil {
			return nil, err
		}
		if !needed {
			unused = append(unused, file)
		}
	}
	if len(unused) == 0 {
		return nil, nil
	}
	used, err := p.seedsOfCopies(ctx, l, unused, since)
	return slices.DeleteFunc(unused, func(f SeedFile) bool { return used[f.Volume] }), err
}

// neededByItsVM asks the VM at the seed's VMID. A VM with its name that cannot be read counts as needing it.
func (p *Provisioner) neededByItsVM(ctx context.Context, l *listing, volume disks.VolumeID, done *vmRecord) (bool, error) {
	name, _ := stored.ParseSeedName(volume)
	for _, row := range l.Guests {
		related := row.VMID == name.VMID || stored.NameTag.Label(row.Tags) == name.Name
		if related && !row.Container && (l.offline(row.Node) || claim.Undecided(row.Lock)) {
			return true, nil
		}
	}
	row, listed := l.guest(name.VMID)
	if !listed {
		free, err := p.client.Cluster.IDFree(ctx, name.VMID)
		return !free, err
	}
	if row.Container {
		return false, nil
	}
	vm := done
	if vm == nil {
		var err error
		if vm, err = p.readVM(ctx, row.Ref(), ""); err != nil {
			return true, err
		}
		building := vm.uuid() == name.UUID && (!vm.Mark.Built || vm.Mark.SeedSwap == stored.SeedStoring) // any other has chosen its seed
		moving := vm.Mark.Job != 0                                                                       // its seed may be out of the drive
		if building || moving || vm.Blank || claim.Undecided(vm.Lock) || slices.Contains(vm.volumes(), volume) {
			return true, nil
		}
	}
	if vm.Mark.State == stored.Discarded && done != nil { // its snapshots go with it
		return false, nil
	}
	volumes, err := p.snapshotVolumes(ctx, vm)
	return slices.Contains(volumes, volume), err
}

// seedsOfCopies finds the files that other VMs than their own have attached. A copy may have any name and any tags.
func (p *Provisioner) seedsOfCopies(ctx context.Context, l *listing, files []SeedFile, since generation) (map[disks.VolumeID]bool, error) {
	vms, _, err := p.scanVMs(ctx, l, l.Guests, since)
	if err != nil {
		return nil, err
	}
	used := map[disks.VolumeID]bool{}
	for _, vm := range vms {
		volumes := vm.volumes()
		related := func(f SeedFile) bool { return f.Name == vm.Mark.Name || f.Name == stored.NameTag.Label(vm.Tags) }
		if slices.ContainsFunc(files, related) {
			more, err := p.snapshotVolumes(ctx, vm)
			if err != nil && !errors.Is(err, proxmox.ErrNotFound) {
				return nil, err
			}
			volumes = append(volumes, more...)
		}
		for _, volume := range volumes {
			if name, ok := stored.ParseSeedName(volume); ok && name.VMID != vm.Ref.ID {
				used[volume] = true
			}
		}
	}
	return used, nil
}
