package proxmox

import (
	"context"
	"net/http"
	"strconv"

	"github.com/pvekit/pvekit/disks"
)

func checkSlot(ref VMRef, slot disks.Slot) error {
	if !slot.Valid() {
		return invalidf(`%q is not a slot of %s, such as "scsi0"; the config's Disks.Boot finds the boot disk`, slot, ref)
	}
	return nil
}

// ResizeOptions are the optional arguments of [VMService.Resize].
type ResizeOptions struct {
	Digest string // of the config that was read; the task fails with [ErrConflict] if it has changed
}

// Resize grows a disk to size, also on a running VM. The size is absolute, so the call is safe to repeat. Await the
// task: only there does Proxmox refuse a smaller size, and a VM that starts sooner may find the old one.
func (s *VMService) Resize(
	ctx context.Context, ref VMRef, slot disks.Slot, size disks.Size, opts ResizeOptions,
) (UPID, error) {
	if err := checkSlot(ref, slot); err != nil {
		return "", err
	}
	if size < disks.KiB {
		return "", invalidf("cannot resize %s of %s to %d bytes: give the size as in 20 * disks.GiB", slot, ref, int64(size))
	}
	text := size.String()
	if size%disks.KiB != 0 {
		text = strconv.FormatInt(int64(size), 10)
	}
	f := form{}.set("disk", string(slot)).set("size", text).text("digest", opts.Digest)
	return s.c.startOptionalTask(ctx, http.MethodPut, ref.path("resize"), f)
}

// MoveDiskOptions say where [VMService.MoveDisk] moves a disk: either to a Storage or to a TargetVMID.
type MoveDiskOptions struct {
	Storage        string       // that the disk is copied to
	Format         disks.Format // one that the storage lacks silently becomes its default
	DeleteSource   bool         // without it, the old volume stays as an unused disk
	BandwidthKiBps int          // unset leaves the limit to the cluster's settings

	TargetVMID   int        // a VM on the same node that takes the disk over
	TargetSlot   disks.Slot // a free slot of that VM; unset means the same slot
	TargetDigest string     // of that VM's config

	Digest string // of the config that was read; the move fails with [ErrConflict] if it has changed
}

// MoveDisk copies a disk to another storage, or hands it to another VM. Either way it gets a new volume ID.
func (s *VMService) MoveDisk(ctx context.Context, ref VMRef, slot disks.Slot, opts MoveDiskOptions) (UPID, error) {
	if err := checkSlot(ref, slot); err != nil {
		return "", err
	}
	if (opts.Storage == "") == (opts.TargetVMID == 0) {
		return "", invalidf("cannot move %s of %s: give either a storage or a target VM", slot, ref)
	}
	f := form{}.set("disk", string(slot)).text("storage", opts.Storage).text("format", string(opts.Format)).
		flag("delete", opts.DeleteSource).number("bwlimit", opts.BandwidthKiBps).text("digest", opts.Digest).
		number("target-vmid", opts.TargetVMID).text("target-disk", string(opts.TargetSlot)).text("target-digest",
		opts.TargetDigest)
	return s.c.startTask(ctx, http.MethodPost, ref.path("move_disk"), f)
}

// UnlinkOptions are the optional arguments of [VMService.Unlink].
type UnlinkOptions struct {
	Destroy bool   // destroy the volume, if the VM owns it
	Digest  string // of the config that was read; the write fails with [ErrConflict] if it has changed
}

// Unlink takes a drive out of its slot. A volume that the VM owns becomes an unused disk, and another VM's is only
// dropped from the config. Unlinking an unused disk destroys it, and so needs Destroy.
//
// On a running VM the removal may stay pending; see [VMService.Pending].
func (s *VMService) Unlink(ctx context.Context, ref VMRef, slot disks.Slot, opts UnlinkOptions) error {
	if err := checkSlot(ref, slot); err != nil {
		return err
	}
	if slot.Bus() == disks.Unused && !opts.Destroy {
		return invalidf("unlinking %s of %s would destroy its volume: set Destroy if that is meant", slot, ref)
	}
	// The unlink endpoint does the same, but takes no digest.
	f := form{}.set("delete", string(slot)).flag("force", opts.Destroy).text("digest", opts.Digest)
	return s.c.write(ctx, http.MethodPut, ref.path("config"), f)
}
