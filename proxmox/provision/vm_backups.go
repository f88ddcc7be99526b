package provision

import (
	"context"
	"fmt"
	"slices"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// maxBackups is how many of a VMID's latest backups on one storage are read.
const maxBackups = 3

func (k vmKind) backedUpMarks(ctx context.Context, l *listing, ref proxmox.VMRef) (marks []stored.Mark, known bool, err error) {
	permissions, err := k.p.inventory.held(ctx)
	if err != nil || !permissions.Has(fmt.Sprint("/vms/", ref.ID), "VM.Backup") {
		return nil, false, err
	}
	known = permissions.Has("/storage/any", "Datastore.AllocateSpace") // otherwise a storage may be hidden from the caller
	for _, s := range l.Storages {
		if s.Node != ref.Node || !slices.Contains(s.Content, proxmox.ContentBackup) {
			continue
		}
		found, err := k.marksOn(ctx, ref, s.Name)
		marks = append(marks, found...)
		known = known && err == nil && permissions.Has("/storage/"+s.Name, "Datastore.AllocateSpace")
	}
	return marks, known, ctx.Err()
}

func (k vmKind) marksOn(ctx context.Context, ref proxmox.VMRef, storage string) ([]stored.Mark, error) {
	backups, err := k.p.client.Storage.Volumes(ctx, ref.Node, storage, proxmox.VolumeOptions{Content: proxmox.ContentBackup, VMID: ref.ID})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(backups, func(a, b proxmox.Volume) int { return b.Created.Compare(a.Created) })
	var marks []stored.Mark
	for _, backup := range backups[:min(len(backups), maxBackups)] {
		config, err := k.p.client.VMs.BackupConfig(ctx, ref.Node, backup.ID)
		if err != nil {
			return marks, err
		}
		if m, found, _ := stored.ParseMark(config.Description); found && m.VMID == ref.ID {
			marks = append(marks, m)
		}
	}
	return marks, nil
}
