package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/transport"
)

// Backup writes an archive of a container to a storage. Proxmox does not name the archive: once the task has ended, look
// for its Notes in [StorageService.Backups].
//
// The archive holds the root, and only the mount points that have backup=1; see [disks.Mount.InBackups].
func (s *ContainerService) Backup(ctx context.Context, ref ContainerRef, storage string, opts BackupOptions) (UPID, error) {
	if len(splitList(storage)) != 1 {
		return "", invalidf("cannot back up %s: %q is not the name of one storage", ref, storage)
	}
	// Proxmox would back up a VM with the ID as well, and answers "OK" for a guest that is elsewhere.
	if _, err := s.Status(ctx, ref); err != nil {
		return "", err
	}
	return s.c.startBackup(ctx, ref, ref.Node, ref.ID, storage, opts)
}

// RestoreContainerOptions are the optional arguments of [ContainerService.Restore].
type RestoreContainerOptions struct {
	// Overwrite replaces the stopped container that has the ID. All its volumes are destroyed before the archive is
	// unpacked, so a restore that fails after that leaves no container.
	Overwrite bool
	// Discard names the volumes that Overwrite may lose, since the archive has no copy of them.
	Discard []disks.VolumeID

	NewMACs        bool   // needed if the original still exists, since the restored container has its MACs otherwise
	Pool           string // an existing pool for the container to join
	BandwidthKiBps int    // unset leaves the limit to the cluster's settings
}

// Restore makes a stopped container from a backup, with all its volumes on one storage. It is as privileged as it was.
// A mount point that is not in the backup comes back empty. If the ID is taken, the error is [ErrExists].
//
// With Overwrite it first reads the container's config and the archive's. If the container has a volume of which the
// archive has no copy, unused ones included, the error is [ErrUnsafeDiskChange] unless Discard names it. Proxmox takes no
// digest here, so the write is never resent after a wait.
func (s *ContainerService) Restore(
	ctx context.Context, ref ContainerRef, archive disks.VolumeID, storage string, opts RestoreContainerOptions,
) (UPID, error) {
	if err := checkVMID(ref.ID); err != nil {
		return "", err
	}
	if archive.Storage() == "" || len(splitList(storage)) != 1 {
		return "", invalidf("cannot restore %s: give the volume ID of the archive, and one storage for the volumes", ref)
	}
	f := form{}.number("vmid", ref.ID).set("ostemplate", string(archive)).flag("restore", true).
		set("storage", strings.TrimSpace(storage)).flag("unique", opts.NewMACs).text("pool", opts.Pool).
		number("bwlimit", opts.BandwidthKiBps)
	if opts.Overwrite {
		exists, err := s.checkOverwrite(ctx, ref, archive, opts.Discard)
		if err != nil {
			return "", fmt.Errorf("cannot restore over %s: %w", ref, err)
		}
		f.flag("force", exists)
		ctx = transport.SendOnce(ctx)
	}
	return s.c.startTask(ctx, http.MethodPost, nodePath(ref.Node, "lxc"), f)
}

// checkOverwrite reads the container last, since reading the archive may take a while.
func (s *ContainerService) checkOverwrite(
	ctx context.Context, ref ContainerRef, archive disks.VolumeID, discard []disks.VolumeID,
) (exists bool, err error) {
	values, err := s.c.archivedConfig(ctx, ref.Node, archive)
	if err != nil {
		return false, err
	}
	saved := disks.MountsFromConfig(values)
	if _, ok := saved.Get(disks.RootFS); !ok {
		return false, invalidf("%s is not the backup of a container", archive)
	}
	pending, err := s.Pending(ctx, ref)
	if errors.Is(err, ErrVMNotFound) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	if lost := unsavedVolumes(pending, saved, discard); len(lost) > 0 {
		return true, localError(ErrUnsafeDiskChange, "the archive has no copy of %s: restore to another VMID, "+
			"or name in Discard what may be lost", strings.Join(lost, ", "))
	}
	return true, nil
}

// unsavedVolumes goes by path, as the files in an archive do. The IDs of volumes change with each move and restore.
func unsavedVolumes(config PendingContainerConfig, saved disks.Mounts, discard []disks.VolumeID) []string {
	settled := slices.Clone(discard)
	copies := map[string]bool{}
	for m := range saved.All() {
		copies[m.Path()] = copies[m.Path()] || m.InBackups()
	}
	var lost []string
	for _, m := range slices.AppendSeq(slices.Collect(config.Current.Mounts().All()), config.Next.Mounts().All()) {
		volume, ok := m.Volume()
		if !ok || slices.Contains(settled, volume) {
			continue
		}
		if m.Slot().Unused() || !copies[m.Path()] {
			lost = append(lost, fmt.Sprintf("%s (%s)", volume, m.Slot()))
		}
		settled = append(settled, volume)
		delete(copies, m.Path()) // it stands for one volume only
	}
	return lost
}
