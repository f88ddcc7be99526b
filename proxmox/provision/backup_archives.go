package provision

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// archiveTimeout bounds one read from a storage of backups, which may be a slow disk or another server.
const archiveTimeout = time.Minute

const backupNotesPrefix = "pvekit1 "

// backupNotes begins the notes of an identity's archive. Its label follows. Notes prove nothing: the mark in the
// archive does.
func backupNotes(id stored.Identity) string {
	return backupNotesPrefix + url.QueryEscape(id.Owner) + "/" + url.QueryEscape(id.Name) + " "
}

// archive is a backup, with a node that can read it.
type archive struct {
	proxmox.Backup
	node string
	vm   *vmRecord // as it was backed up; nil until it is read
}

func (p *Provisioner) readArchive(ctx context.Context, a archive) (archive, error) {
	config, err := p.client.VMs.BackupConfig(ctx, a.node, a.ID)
	if err != nil {
		return a, fmt.Errorf("cannot read %s: %w", a.ID, err)
	}
	a.vm = newVMRecord(proxmox.VMRef{Node: a.node, ID: a.VMID}, "", config)
	return a, nil
}

func (a archive) describe() Backup {
	b := Backup{ID: a.ID, Node: a.node, VMID: a.VMID, Created: a.Created, Size: a.Size, Protected: a.Protected}
	if label, ours := strings.CutPrefix(strings.TrimSpace(a.Notes), backupNotes(a.vm.Mark.Identity)); ours {
		b.Label, _ = url.QueryUnescape(label) // notes that were edited hold no label
	}
	for drive := range a.vm.config.Disks.All() {
		if isExcluded(drive) {
			b.Excluded = append(b.Excluded, drive.Slot())
		}
	}
	return b
}

// holdsData reports a disk in a slot: a volume, or a disk of the node.
func holdsData(drive disks.Drive) bool {
	return (drive.IsDisk() || drive.Kind() == disks.KindPassthrough) && drive.Slot().Bus() != disks.Unused
}

func isExcluded(drive disks.Drive) bool {
	saved := drive.Options().Backup
	return holdsData(drive) && saved != nil && !*saved
}

// Backups lists the archives that have the mark of the owner's VM of that name, the latest first, whoever made them and
// whether or not the VM still exists. It reads only the spec's Name, VMID and VMIDRange.
//
// It reads the config in each archive that [Provisioner.Backup] has made for the name, and in each other whose VMID lies
// in the spec's range or is the VM's. What cannot be read, such as the storage of a node that is offline, is named in
// the error, which comes beside the rest.
func (p *Provisioner) Backups(ctx context.Context, spec Spec) (_ []Backup, err error) {
	ctx, end := p.startPlainCall(ctx, "Backups", spec.Name)
	defer end(&err)
	g, err := p.check(spec.identifying(), opDestroy)
	if err != nil {
		return nil, err
	}
	l, err := p.inventory.listWithStorages(ctx)
	if err != nil {
		return nil, err
	}
	archives, err := p.archivesOf(ctx, l, g)
	var backups []Backup
	for _, a := range archives {
		backups = append(backups, a.describe())
	}
	return backups, err
}

func (p *Provisioner) archivesOf(ctx context.Context, l *listing, g *desired) ([]archive, error) {
	all, err := p.listArchives(ctx, l, "")
	all = slices.DeleteFunc(all, func(a archive) bool {
		if strings.HasPrefix(a.Notes, backupNotesPrefix) {
			return !strings.HasPrefix(a.Notes, backupNotes(g.id))
		}
		row, _ := l.guest(a.VMID)
		isVM := stored.TaggedIdentity(row.Tags) == g.id || stored.Normalise(row.Name) == g.id.Name
		return !isVM && (a.VMID < g.ids.First || a.VMID > g.ids.Last)
	})
	errs := []error{err}
	var ours []archive
	for _, read := range readEach(ctx, all, func(a archive) string { return a.node }, archiveTimeout, p.readArchive) {
		switch {
		case errors.Is(read.err, proxmox.ErrNotFound): // it was pruned meanwhile
		case read.err != nil:
			errs = append(errs, read.err)
		case read.value.vm.Is(g.id):
			ours = append(ours, read.value)
		}
	}
	slices.SortStableFunc(ours, func(a, b archive) int { return b.Created.Compare(a.Created) })
	return ours, errors.Join(errs...)
}

// listArchives lists the backups of VMs on one storage, or with "" on all.
func (p *Provisioner) listArchives(ctx context.Context, l *listing, only string) ([]archive, error) {
	other := func(s proxmox.StorageResource) bool { return only != "" && s.Name != only }
	storages := slices.DeleteFunc(l.storagesWith(proxmox.ContentBackup), other)
	lists := readEach(ctx, storages, nodeOfStorage, archiveTimeout, func(ctx context.Context, s proxmox.StorageResource) ([]proxmox.Backup, error) {
		return p.client.Storage.Backups(ctx, s.Node, s.Name)
	})
	var archives []archive
	var errs []error
	for i, list := range lists {
		errs = append(errs, list.err)
		for _, b := range list.value {
			if !b.Container {
				archives = append(archives, archive{Backup: b, node: storages[i].Node})
			}
		}
	}
	for _, s := range l.Storages {
		listed := slices.ContainsFunc(storages, func(read proxmox.StorageResource) bool {
			return read.Name == s.Name && (s.Shared || read.Node == s.Node)
		})
		if !listed && !other(s) && slices.Contains(s.Content, proxmox.ContentBackup) {
			errs = append(errs, retry.Later.Errorf("%w: the backups on %s of %s cannot be listed", proxmox.ErrNodeUnreachable, s.Name, s.Node))
		}
	}
	return archives, errors.Join(errs...)
}
