package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/transport"
)

// BackupOptions are the optional arguments of [VMService.Backup] and [ContainerService.Backup].
type BackupOptions struct {
	// Stop shuts a running guest down for the backup, and starts it again. Without it a VM runs on, and its agent
	// freezes its file systems for a moment. A container gets a snapshot, or is suspended where a storage has no snapshots.
	Stop           bool
	Notes          string // stored beside the archive; it must not hold "{{", which Proxmox would replace
	Protected      bool   // the archive is never pruned, and cannot be deleted until that is turned off
	Prune          bool   // delete older backups of the VMID, as the storage's retention says
	BandwidthKiBps int    // unset leaves the limit to the cluster's settings; it needs Sys.Modify on "/"
}

// Backup writes an archive of a VM to a storage. Proxmox does not name the archive: once the task has ended, look for
// its Notes in [StorageService.Backups]. It leaves out disks with backup=0, unused disks and snapshots.
func (s *VMService) Backup(ctx context.Context, ref VMRef, storage string, opts BackupOptions) (UPID, error) {
	if err := checkVMID(ref.ID); err != nil {
		return "", err
	}
	return s.c.startBackup(ctx, ref, ref.Node, ref.ID, storage, opts)
}

func (c *Client) startBackup(ctx context.Context, guest fmt.Stringer, node string, vmid int, storage string, opts BackupOptions) (UPID, error) {
	switch {
	case len(splitList(storage)) != 1:
		return "", invalidf("cannot back up %s: %q is not the name of one storage", guest, storage)
	case strings.Contains(opts.Notes, "{{"):
		return "", invalidf(`cannot back up %s: Proxmox takes "{{" in the notes for a variable`, guest)
	}
	notes := strings.NewReplacer(`\`, `\\`, "\r\n", `\n`, "\n", `\n`).Replace(opts.Notes)
	f := form{}.number("vmid", vmid).set("storage", strings.TrimSpace(storage)).set("mode", "snapshot").set("compress", "zstd").
		optFlag("remove", &opts.Prune).text("notes-template", notes).flag("protected", opts.Protected).number("bwlimit", opts.BandwidthKiBps)
	if opts.Stop {
		f.set("mode", "stop")
	}
	upid, err := c.startTask(ctx, http.MethodPost, nodePath(node, "vzdump"), f)
	if upid == "OK" { // its answer for a guest of another node
		return "", notFoundf(ObjectVM, "%s has left that node, and was not backed up", guest)
	}
	return upid, err
}

// Backup is an archive on a storage.
type Backup struct {
	ID        disks.VolumeID // such as "local:backup/vzdump-qemu-100-2026_01_31-12_00_00.vma.zst"
	VMID      int            // that the guest had; another guest may have it now
	Container bool           // it is that of a container, and not of a VM
	Created   time.Time      // when the backup began
	Size      disks.Size     // of the archive
	Notes     string         // free text
	Protected bool           // it is never pruned
}

type backupRow struct {
	VolID, Subtype, Notes flexString
	VMID, CTime, Size     flexInt
	Protected             flexBool
}

// Backups lists the archives on a storage as a node sees it, the latest first. One shows only with VM.Backup on its
// VMID and Datastore.AllocateSpace, or with Datastore.Allocate.
func (s *StorageService) Backups(ctx context.Context, node, storage string) ([]Backup, error) {
	rows, err := get[[]backupRow](ctx, s.c, nodePath(node, "storage", storage, "content"), form{}.set("content", string(ContentBackup)))
	slices.SortFunc(rows, func(a, b backupRow) int { return cmp.Or(cmp.Compare(b.CTime, a.CTime), cmp.Compare(b.VolID, a.VolID)) })
	return convert(rows, func(r backupRow) Backup {
		return Backup{
			ID: disks.VolumeID(r.VolID), VMID: int(r.VMID), Container: r.Subtype == "lxc" || r.Subtype == "openvz",
			Created: r.CTime.Time(), Size: disks.Size(r.Size), Notes: guestText(string(r.Notes)), Protected: bool(r.Protected),
		}
	}), err
}

// BackupConfig reads the config in a VM's archive. Its drives name the volumes that the VM had then.
func (s *VMService) BackupConfig(ctx context.Context, node string, archive disks.VolumeID) (*VMConfig, error) {
	values, err := s.c.archivedConfig(ctx, node, archive)
	if err != nil {
		return nil, err
	}
	return NewVMConfig(values), nil
}

// archivedConfig reads the config file in the archive of a VM or a container, up to its first section.
func (c *Client) archivedConfig(ctx context.Context, node string, archive disks.VolumeID) (map[string]string, error) {
	file, err := get[string](ctx, c, nodePath(node, "vzdump", "extractconfig"), form{}.set("volume", string(archive)))
	if err != nil {
		return nil, err
	}
	values := map[string]string{}
	var notes strings.Builder
	for line := range strings.Lines(file) {
		if strings.HasPrefix(line, "[") { // a section, such as that of cloud-init
			break
		}
		comment, isComment := strings.CutPrefix(line, "#")
		key, value, isSetting := strings.Cut(line, ":")
		switch {
		case strings.HasPrefix(comment, "qmdump#"), strings.HasPrefix(comment, "vzdump#"):
		case isComment:
			text, _ := url.PathUnescape(comment) // a file that was edited by hand may have a stray "%"
			notes.WriteString(cmp.Or(text, comment))
		case isSetting:
			values[key] = strings.TrimSpace(value)
		}
	}
	if notes.Len() > 0 {
		values["description"] = strings.TrimSuffix(notes.String(), "\n")
	}
	return values, nil
}

// RestoreOptions are the optional arguments of [VMService.Restore].
type RestoreOptions struct {
	// Overwrite replaces the stopped VM that has the ID. The disks in the archive's slots are deleted before the copy
	// begins, and all snapshots. Its other disks become unused.
	Overwrite bool
	// Unique gives it new MACs and a new SMBIOS UUID. Otherwise it has those of the original, even if that still exists.
	Unique bool
	// Config is laid over the archive's config, key by key, once the copy is done. It takes no drives.
	Config         *VMConfig
	Storage        string // for all disks; unset keeps each on the storage that it had
	Pool           string // an existing pool for the VM to join
	BandwidthKiBps int    // unset leaves the limit to the cluster's settings
}

// Restore makes a stopped VM from an archive. If the ID is taken, the error is [ErrExists]. While the disks are copied
// the config is only "memory: 128", without a lock, and a failure leaves it so.
func (s *VMService) Restore(ctx context.Context, ref VMRef, archive disks.VolumeID, opts RestoreOptions) (UPID, error) {
	if err := checkVMID(ref.ID); err != nil {
		return "", err
	}
	if archive.Storage() == "" {
		return "", invalidf("cannot restore %s: %q is not the volume ID of an archive", ref, archive)
	}
	f, _, err := cmp.Or(opts.Config, &VMConfig{}).changeForm()
	if err != nil {
		return "", fmt.Errorf("cannot restore %s: %w", ref, err)
	}
	f.number("vmid", ref.ID).set("archive", string(archive)).flag("force", opts.Overwrite).flag("unique", opts.Unique).
		text("storage", strings.TrimSpace(opts.Storage)).text("pool", opts.Pool).number("bwlimit", opts.BandwidthKiBps)
	if opts.Overwrite { // after a wait the VMID may be another's
		ctx = transport.SendOnce(ctx)
	}
	return s.c.startTask(ctx, http.MethodPost, nodePath(ref.Node, "qemu"), f)
}
