package proxmox

import (
	"cmp"
	"context"
	"net/http"
	"strconv"

	"github.com/pvekit/pvekit/disks"
)

// sizeReached is how Proxmox refuses a resize that would change nothing.
const sizeReached = "already at specified size"

// Resize grows a volume and its file system to size, also on a running container. The size is absolute, so the call is
// safe to repeat: it returns [NoTask] if the volume has that size. A smaller size is an [ErrInvalid].
//
// Proxmox only logs a failure to grow the file system, so the task succeeds all the same.
func (s *ContainerService) Resize(
	ctx context.Context, ref ContainerRef, slot disks.MountSlot, size disks.Size, opts ResizeOptions,
) (UPID, error) {
	if !slot.Valid() || slot.Unused() {
		return "", invalidf(`cannot resize %q of %s: name "rootfs", or a mount point such as "mp0"`, slot, ref)
	}
	if size < disks.MiB {
		return "", invalidf("cannot resize %s of %s to %d bytes: give the size as in 20 * disks.GiB", slot, ref, int64(size))
	}
	digest, err := s.digest(ctx, ref, opts.Digest)
	if err != nil {
		return "", err
	}
	f := form{}.set("disk", string(slot)).set("size", strconv.FormatInt(int64(size), 10)).set("digest", digest)
	upid, err := s.c.startOptionalTask(ctx, http.MethodPut, ref.path("resize"), f)
	if says(err, sizeReached) {
		return NoTask, nil
	}
	return upid, err
}

// MoveVolumeOptions say where [ContainerService.MoveVolume] moves a volume: either to a Storage or to a TargetVMID.
type MoveVolumeOptions struct {
	Storage        string // that the files are copied to
	DeleteSource   bool   // without it, the old volume stays as an unused one
	BandwidthKiBps int    // unset leaves the limit to the cluster's settings

	TargetVMID   int             // a container on the same node that takes the volume over; not for the root
	TargetSlot   disks.MountSlot // a free slot of that container; unset means the same slot
	TargetDigest string          // of that container's config

	Digest string // of the config that was read; the move fails with [ErrConflict] if it has changed
}

// MoveVolume copies a volume of a stopped container to another storage, or hands it to another container. Either way it
// gets a new volume ID. It reads the config first, and returns [NoTask] if the volume is on that storage already, where
// Proxmox would copy it again.
func (s *ContainerService) MoveVolume(ctx context.Context, ref ContainerRef, slot disks.MountSlot, opts MoveVolumeOptions) (UPID, error) {
	if (opts.Storage == "") == (opts.TargetVMID == 0) {
		return "", invalidf("cannot move %s of %s: give either a storage or a target container", slot, ref)
	}
	cfg, err := s.Config(ctx, ref)
	if err != nil {
		return "", err
	}
	mount, _ := cfg.Mounts().Get(slot)
	volume, ok := mount.Volume()
	switch {
	case opts.Digest != "" && opts.Digest != cfg.Digest:
		return "", localError(ErrConflict, "the config of %s has changed: read it again", ref)
	case !ok:
		return "", notFoundf(ObjectDisk, "%s has no volume in %q", ref, slot)
	case volume.Storage() == opts.Storage:
		return NoTask, nil
	}
	removes := opts.DeleteSource || opts.TargetVMID != 0
	if owner, known := volume.Owner(); known && owner != ref.ID && removes {
		return "", localError(ErrUnsafeDiskChange, "cannot move %s of %s: it belongs to VMID %d", volume, ref, owner)
	}
	for other := range cfg.Mounts().All() {
		if same, _ := other.Volume(); same == volume && other.Slot() != slot && removes {
			return "", localError(ErrUnsafeDiskChange, "cannot move %s of %s: %s has it too", volume, ref, other.Slot())
		}
	}
	f := form{}.set("volume", string(slot)).text("storage", opts.Storage).flag("delete", opts.DeleteSource).
		number("bwlimit", opts.BandwidthKiBps).set("digest", cfg.Digest)
	if opts.TargetVMID != 0 {
		f.number("target-vmid", opts.TargetVMID).set("target-volume", string(cmp.Or(opts.TargetSlot, slot))).
			text("target-digest", opts.TargetDigest)
	}
	return s.c.startTask(ctx, http.MethodPost, ref.path("move_volume"), f)
}
