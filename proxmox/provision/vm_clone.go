package provision

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/propstr"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
)

// atSnapshot returns the copies of a source as they were at its snapshot, which is what a clone will get.
func (p *Provisioner) atSnapshot(ctx context.Context, t Template, copies []*vmRecord) ([]*vmRecord, error) {
	if t.Snapshot == "" {
		return copies, nil
	}
	var then []*vmRecord
	for _, vm := range copies {
		record, err := p.readSnapshot(ctx, vm, t.Snapshot)
		if errors.Is(err, proxmox.ErrNotFound) && !errors.Is(err, proxmox.ErrVMNotFound) {
			return nil, missing(proxmox.ObjectSnapshot, "Source.Snapshot: %s has no snapshot %q", vm.Label(), t.Snapshot)
		}
		if err != nil {
			return nil, err
		}
		then = append(then, record)
	}
	return then, nil
}

func (p *Provisioner) readSnapshot(ctx context.Context, vm *vmRecord, snapshot string) (*vmRecord, error) {
	if vm.isContainer() {
		return p.containerAtSnapshot(ctx, vm, snapshot)
	}
	config, err := p.client.Snapshots.Config(ctx, vm.Ref, snapshot)
	if err != nil {
		return nil, err
	}
	values := withoutSnapshotKeys(config.Values())
	for drive := range config.Disks.All() { // Proxmox gives a copy the size that its volume has now
		volume, _ := drive.Volume()
		now, _ := vm.config.Disks.Find(volume)
		if size, ok := now.Option("size"); ok && drive.IsDisk() {
			slot := string(drive.Slot())
			values[slot], _ = propstr.Set(values[slot], "size", size, "") // it was read from a config, so it is accepted
		}
	}
	return &vmRecord{Guest: vm.Guest, config: proxmox.NewVMConfig(values)}, nil
}

// withoutSnapshotKeys drops the keys that a clone does not get.
func withoutSnapshotKeys(values map[string]string) map[string]string {
	for _, key := range []string{"parent", "snaptime", "snapstate", "vmstate"} {
		delete(values, key)
	}
	return values
}

// asCloned gives the volumes the format that a clone's will have, which bears on where that can migrate.
func (t Template) asCloned(source placement.Source) placement.Source {
	for i, volume := range source.Volumes {
		if t.Format != "" && !volume.Copied {
			source.Volumes[i].Format = strings.TrimPrefix(string(t.Format), string(disks.FormatRaw))
		}
	}
	return source
}

// cloneOptions leaves out what the mark and the name need.
func (g *desired) cloneOptions(at decision) proxmox.CloneOptions {
	source, _ := g.Source.(Template)
	return proxmox.CloneOptions{
		Pool: g.Pool, Node: at.Clone.Target, Full: &at.Clone.Full, Storage: at.Clone.Storage,
		Snapshot: source.Snapshot, Format: g.cloneFormat(at),
	}
}

// cloneFormat is the source's, or else the boot disk's. Placement knows only of the first, so the other is not used
// before a migration, which the format may rule out.
func (g *desired) cloneFormat(at decision) disks.Format {
	source, _ := g.Source.(Template)
	if source.Format != "" || !at.Clone.Full || at.Clone.Target != at.Node {
		return source.Format
	}
	boot, _ := at.template.config.Disks.Boot()
	return g.wantedFormat(at.template.config, boot.Slot())
}

// wantedFormat is the one that Disks names for a disk that is there.
func (g *desired) wantedFormat(config *proxmox.VMConfig, slot disks.Slot) disks.Format {
	for _, w := range g.Disks {
		if drive, ok := config.Disks.Get(cmp.Or(w.From, w.Slot)); ok && w.Remove == "" && drive.Slot() == slot {
			return w.Options.Format
		}
	}
	return ""
}

// holdsOnlyRaw is false for a type that holds files, and for one that is not known. LVM holds qcow2 from version 9 on,
// if it is set up for that.
func holdsOnlyRaw(storageType string) bool {
	return slices.Contains([]string{"lvmthin", "zfspool", "zfs", "rbd", "btrfs"}, storageType)
}

func formatOf(volume disks.VolumeID) disks.Format {
	format := disks.Format(strings.TrimPrefix(path.Ext(volume.Name()), "."))
	if format == disks.FormatQCOW2 || format == disks.FormatVMDK {
		return format
	}
	return disks.FormatRaw
}

// checkCloneFormat speaks where Proxmox would not: that falls back to a storage's own format, and reports success.
func (c *vmCheck) checkCloneFormat(context.Context) {
	source, cloned := c.g.Source.(Template)
	if !cloned || c.s.Mark.Built || c.s.Mark.Adopted() {
		return
	}
	for drive := range c.s.config.Disks.All() {
		slot := drive.Slot()
		volume, isVolume := drive.Volume()
		moved := slices.ContainsFunc(c.diskSteps(), func(d disks.Step) bool { return d.Kind == disks.StepMoveStorage && d.Volume == volume })
		if !isVolume || !drive.IsDisk() || slot.Bus() == disks.Unused || slot == efiSlot || slot == tpmSlot {
			continue
		}
		if c.create != nil {
			c.checkFormatFits(source.Format, volume)
			continue
		}
		if wanted := cmp.Or(c.g.wantedFormat(c.s.config, slot), source.Format); wanted != "" && wanted != formatOf(volume) && !moved {
			c.warn(TopicStorage, "%s was cloned as %s, not %s: that takes Source.Format, and a storage that holds the format",
				slot, formatOf(volume), wanted)
		}
	}
}

func (c *vmCheck) checkFormatFits(format disks.Format, from disks.VolumeID) {
	clone := c.create.at.Clone
	if clone == nil || format == "" || format == disks.FormatRaw {
		return
	}
	first := cmp.Or(clone.Storage, from.Storage())
	for _, name := range []string{first, cmp.Or(c.s.Mark.Storage, first)} {
		if slices.ContainsFunc(c.s.cluster.Storages, func(s proxmox.StorageResource) bool { return s.Name == name && holdsOnlyRaw(s.Type) }) {
			c.fail(TopicStorage, invalid("Source.Format: %s holds only raw disks, not %s: name a storage of files for the boot disk in Disks", name, format))
		}
	}
}
