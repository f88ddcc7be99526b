package provision

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// seedNamed picks the files that the caller has named among the VM's CD-ROMs and snippets. A file that is not attached
// is never taken: nothing says that it is this VM's.
func (m *vmRecord) seedNamed(ctx context.Context, e env, names []string) stored.AdoptedSeed {
	var files []disks.VolumeID
	for _, name := range names {
		name = strings.TrimSpace(name)
		matches := slices.DeleteFunc(volumesIn(m.config), func(v disks.VolumeID) bool {
			isFile := strings.HasPrefix(v.Name(), "iso/") || strings.HasPrefix(v.Name(), "snippets/")
			return !isFile || (string(v) != name && path.Base(v.Name()) != name)
		})
		slices.Sort(matches)
		matches = slices.Compact(matches)
		switch len(matches) {
		case 0:
			e.warn(ctx, "it has no CD-ROM or snippet %q, so that file is not taken over", name)
		case 1:
			files = append(files, matches[0])
		default:
			e.warn(ctx, "%q may be any of %v, so none of them is taken over", name, matches)
		}
	}
	slices.Sort(files)
	return stored.AdoptedSeed{Node: m.Ref.Node}.With(slices.Compact(files))
}

// replaceAdoptedSeed makes way for the spec's own seed. A guest that saw both might read either.
func (g *desired) replaceAdoptedSeed(s *observed) ([]step, error) {
	if s.Mark.Built || g.CloudInit == nil {
		return nil, nil
	}
	return g.dropAdoptedSeed(s)
}

func (g *desired) removeAdoptedSeed(s *observed) ([]step, error) {
	if !g.removesSeed(s) {
		return nil, nil
	}
	return g.dropAdoptedSeed(s)
}

// dropAdoptedSeed ejects the files, and then deletes them.
func (g *desired) dropAdoptedSeed(s *observed) ([]step, error) {
	adopted := s.Mark.AdoptedSeed
	next, err := s.without(adopted.Volumes())
	if err != nil {
		return nil, err
	}
	if eject := g.updateSteps(s, PhaseSeeding, next, "eject the seed that it came with"); len(eject) > 0 {
		return eject, nil
	}
	if adopted.Files == "" || adopted.Tried {
		return nil, nil
	}
	return []step{{
		phase:   PhaseSeeding,
		changes: []Change{{Field: "CloudInit", Description: "delete the seed that it came with", Impact: InPlace}},
		do: func(ctx context.Context, e env) (result, error) {
			own, err := e.p.snapshotVolumes(ctx, s.vmRecord)
			if err != nil {
				return result{}, err
			}
			unused, kept, err := sortAdoptedSeed(ctx, e, s.vmRecord, append(own, s.volumes()...))
			if err != nil {
				return result{}, err
			}
			if len(unused) > 0 {
				return deleteSeeds(ctx, e, unused)
			}
			adopted.Tried = true
			return result{}, endAdoptedSeed(ctx, e, s, adopted.With(kept))
		},
	}}, nil
}

// endAdoptedSeed notes what is left of the seed. It also takes back what an eject that was cut off has done to the boot
// order, to which Proxmox appends even an empty drive.
func endAdoptedSeed(ctx context.Context, e env, s *observed, left stored.AdoptedSeed) error {
	next, m := s.config.Clone(), s.Mark
	if s.afterPending != nil && slices.Equal(s.afterPending.Boot, append(slices.Clone(next.Boot), m.Unlisted)) {
		return e.client.VMs.Revert(ctx, s.Ref, []string{"boot"}, proxmox.RevertOptions{Digest: s.Digest})
	}
	if drive, ok := next.Disks.Get(disks.Slot(m.Unlisted)); ok && drive.Kind() == disks.KindEmptyTray && !s.running() {
		next.Boot = slices.DeleteFunc(next.Boot, func(device string) bool { return device == m.Unlisted })
	}
	m.AdoptedSeed = left
	setMark(next, m)
	return e.client.VMs.Update(ctx, s.Ref, next)
}

// without returns the VM's config with the files ejected.
func (s *observed) without(files []disks.VolumeID) (*proxmox.VMConfig, error) {
	next := s.config.Clone()
	custom := &next.CloudInit.Custom
	for _, snippet := range []*disks.VolumeID{&custom.User, &custom.Network, &custom.Meta, &custom.Vendor} {
		if slices.Contains(files, *snippet) {
			*snippet = ""
		}
	}
	// The generated drive holds a copy of the snippets, and without them would tell the guest that it is a new instance.
	dropsGenerated := s.Mark.Built && *custom != s.config.CloudInit.Custom
	for drive := range s.config.Disks.All() {
		volume, _ := drive.Volume()
		generated := drive.Kind() == disks.KindCloudInit && drive.Slot().Bus() != disks.Unused
		if !slices.Contains(files, volume) && (!generated || !dropsGenerated) {
			continue
		}
		if err := next.SetCDROM(drive.Slot(), ""); err != nil {
			return nil, err
		}
		if m := s.Mark; !slices.Contains(next.Boot, string(drive.Slot())) {
			m.Unlisted = string(drive.Slot())
			setMark(next, m)
		}
	}
	return next, nil
}

// beforeDestroy puts the deletion of an adopted seed in front of the destroy, and through the same gate. Afterwards no
// mark would name the files, and the next VM of that ID may get files of the same names.
func beforeDestroy(ctx context.Context, e env, vm *vmRecord, destroy step) (action, error) {
	unused, _, err := sortAdoptedSeed(ctx, e, vm, nil)
	if err != nil {
		return action{}, err
	}
	if len(unused) == 0 {
		return take(destroy), nil
	}
	first := deleteSeedsStep(PhaseDestroying, unused)
	first.harm = destroy.harm
	return take(first), nil
}

// sortAdoptedSeed returns the files that can be deleted, and those that must stay. Files that are gone are in neither.
func sortAdoptedSeed(ctx context.Context, e env, vm *vmRecord, needed []disks.VolumeID) (unused []SeedFile, kept []disks.VolumeID, err error) {
	volumes := vm.Mark.AdoptedSeed.Volumes()
	if len(volumes) == 0 {
		return nil, nil, nil
	}
	since := e.p.inventory.now()
	l, err := e.p.inventory.list(ctx, since)
	if err != nil {
		return nil, nil, err
	}
	if l, err = e.p.inventory.withStorages(ctx, l); err != nil {
		return nil, nil, err
	}
	for _, volume := range volumes {
		file := SeedFile{Name: vm.Mark.Name, Node: vm.Ref.Node, Volume: volume}
		if l.isLocal(volume.Storage()) {
			file.Node = vm.Mark.AdoptedSeed.Node
		}
		exists, why, err := e.p.findAdoptedFile(ctx, l, file)
		switch {
		case err != nil || !exists || why != "":
		case slices.Contains(needed, volume):
			why = "a snapshot or a pending change of the VM needs it"
		default:
			why, err = e.p.otherUse(ctx, l, file, vm.Ref.ID, since)
		}
		switch {
		case err != nil:
			return nil, nil, err
		case why != "":
			e.warn(ctx, "the seed %s on %s stays, since %s", volume, file.Node, why)
			kept = append(kept, volume)
		case exists:
			unused = append(unused, file)
		}
	}
	return unused, kept, nil
}

// findAdoptedFile reports whether a file exists, or says why it is out of reach.
func (p *Provisioner) findAdoptedFile(ctx context.Context, l *listing, file SeedFile) (exists bool, why string, err error) {
	storage := file.Volume.Storage()
	if l.offline(file.Node) {
		return false, "its node is offline", nil
	}
	may, err := p.inventory.may(ctx, "/storage/"+storage, "Datastore.Allocate")
	if err != nil {
		return false, "", err
	}
	if !may { // nor would the storage list snippets
		return false, "deleting it needs Datastore.Allocate on /storage/" + storage, nil
	}
	if _, known := l.storage(file.Node, storage); !known {
		return false, "its storage is not listed there", nil
	}
	content, _, _ := strings.Cut(file.Volume.Name(), "/")
	listed, err := p.client.Storage.Volumes(ctx, file.Node, storage, proxmox.VolumeOptions{Content: proxmox.Content(content)})
	return hasVolume(listed, file.Volume), "", err
}

// otherUse says which VM but its own uses a file, or may. It returns "" if none does.
func (p *Provisioner) otherUse(ctx context.Context, l *listing, file SeedFile, own int, since generation) (string, error) {
	local := l.isLocal(file.Volume.Storage())
	rows := slices.DeleteFunc(slices.Clone(l.Guests), func(row proxmox.GuestResource) bool {
		return row.VMID == own || (local && row.Node != file.Node)
	})
	vms, offline, err := p.scanVMs(ctx, l, rows, since)
	if err != nil {
		return "", err
	}
	for _, other := range vms {
		inSnapshots, err := p.snapshotVolumes(ctx, other)
		if err != nil && !errors.Is(err, proxmox.ErrNotFound) {
			return "", err
		}
		if slices.Contains(append(inSnapshots, other.volumes()...), file.Volume) {
			return fmt.Sprintf("%s (%s) uses it", other.Ref, other.Name), nil
		}
	}
	if len(offline) > 0 {
		return fmt.Sprintf("a VM on %s, which is offline, may use it", strings.Join(offline, " or ")), nil
	}
	return "", nil
}
