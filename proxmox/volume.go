package proxmox

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pvekit/pvekit/disks"
)

// Volume is a disk or a file on a storage.
type Volume struct {
	ID      disks.VolumeID // such as "local:iso/debian.iso"
	Content Content        // what kind of volume it is
	Format  disks.Format   // of a disk; for a file its kind, such as "iso"
	Size    disks.Size     // for a disk, as the guest sees it; somewhat more for an inactive qcow2 volume on LVM
	Used    disks.Size     // zero where the storage does not say
	VMID    int            // of the owner; zero for none
	Parent  string         // the base of a linked clone
	Created time.Time      // zero where the storage does not say
}

// VolumeOptions narrows [StorageService.Volumes]. The zero value lists everything.
type VolumeOptions struct {
	Content Content // only volumes of this kind
	VMID    int     // only those that this guest owns
}

type volumeRow struct {
	VolID, Content, Format, Parent flexString
	Size, Used, VMID, CTime        flexInt
	RoughSize                      flexInt `json:"approximate-size"` // in place of Size, for an inactive qcow2 volume on LVM
}

func (r volumeRow) volume() Volume {
	return Volume{
		ID: disks.VolumeID(r.VolID), Content: Content(r.Content), Format: disks.Format(r.Format),
		Size: disks.Size(cmp.Or(r.Size, r.RoughSize)), Used: disks.Size(r.Used), VMID: int(r.VMID), Parent: string(r.Parent),
		Created: r.CTime.Time(),
	}
}

// Volumes lists a storage as a node sees it, by ID. Without Datastore.Allocate, snippets are hidden, and a disk shows
// only with Datastore.Audit and VM.Config.Disk on its owner.
func (s *StorageService) Volumes(ctx context.Context, node, storage string, opts VolumeOptions) ([]Volume, error) {
	f := form{}.text("content", string(opts.Content)).number("vmid", opts.VMID)
	rows, err := get[[]volumeRow](ctx, s.c, nodePath(node, "storage", storage, "content"), f)
	slices.SortFunc(rows, func(a, b volumeRow) int { return cmp.Compare(a.VolID, b.VolID) })
	return convert(rows, volumeRow.volume), err
}

// Volume asks a storage about one volume. It fills in ID, Format, Size, Used and VMID.
//
// Proxmox does not activate the storage or the volume for this, and reports an inactive one as missing. So before the
// error is [ErrNotFound], a second request lists the storage.
func (s *StorageService) Volume(ctx context.Context, node string, id disks.VolumeID) (Volume, error) {
	row, err := get[volumeRow](ctx, s.c, volumePath(node, id), nil)
	if e, ok := errors.AsType[*Error](err); ok && e.Missing == ObjectVolume {
		return s.listedVolume(ctx, node, id, err)
	}
	if err != nil {
		return Volume{}, err
	}
	volume := row.volume()
	volume.ID = id
	volume.VMID, _ = id.Owner()
	return volume, nil
}

// listedVolume returns notFound if the listing agrees with it, or is not for this caller to see.
func (s *StorageService) listedVolume(ctx context.Context, node string, id disks.VolumeID, notFound error) (Volume, error) {
	owner, _ := id.Owner()
	volumes, err := s.Volumes(ctx, node, id.Storage(), VolumeOptions{VMID: owner})
	if err != nil && !errors.Is(err, ErrPermission) {
		return Volume{}, err
	}
	if i := slices.IndexFunc(volumes, func(v Volume) bool { return v.ID == id }); i >= 0 {
		return volumes[i], nil
	}
	return Volume{}, notFound
}

func volumePath(node string, id disks.VolumeID) apiPath {
	if id.Storage() == "" || id.Name() == "" {
		return apiPath{Err: invalidf("%q is not a volume ID of the form storage:name", id)}
	}
	return nodePath(node, "storage", id.Storage(), "content").JoinSlashed(string(id))
}

// DeleteVolume destroys a volume, even one that a VM uses. Deleting a file needs Datastore.Allocate.
func (s *StorageService) DeleteVolume(ctx context.Context, node string, id disks.VolumeID) (UPID, error) {
	return s.c.startOptionalTask(ctx, http.MethodDelete, volumePath(node, id), nil)
}

// Allocation describes a blank disk that is attached to nothing.
type Allocation struct {
	Node    string       // that makes the disk
	Storage string       // that takes the disk
	VMID    int          // the owner, which need not exist; destroying it may destroy the disk
	Name    string       // vm-<VMID>-<anything>, on file-based storage with the format as its extension
	Size    disks.Size   // rounded up to whole KiB
	Format  disks.Format // empty for the name's extension, or the storage's default
}

// AllocateVolume creates a disk and returns its ID. It takes no task.
func (s *StorageService) AllocateVolume(ctx context.Context, a Allocation) (disks.VolumeID, error) {
	if err := checkVMID(a.VMID); err != nil {
		return "", err
	}
	if a.Size <= 0 || a.Name == "" {
		return "", invalidf("a disk on %s needs a size, and a name such as vm-%d-data", a.Storage, a.VMID)
	}
	kib := (a.Size-1)/disks.KiB + 1
	f := form{}.number("vmid", a.VMID).set("filename", a.Name).set("size", strconv.FormatInt(int64(kib), 10)).
		text("format", string(a.Format))
	return call[disks.VolumeID](ctx, s.c, http.MethodPost, nodePath(a.Node, "storage", a.Storage, "content"), f)
}

// CopyVolumeOptions adjusts [StorageService.CopyVolume].
type CopyVolumeOptions struct {
	Node string // that gets the copy; empty for the source's
}

// CopyVolume copies a disk to a new name, on the same storage of the same or another node. Proxmox calls this experimental,
// and allows it only to root@pam.
func (s *StorageService) CopyVolume(
	ctx context.Context, node string, from, to disks.VolumeID, opts CopyVolumeOptions,
) (UPID, error) {
	if to.Storage() != from.Storage() || strings.TrimSpace(to.Name()) == "" {
		return "", invalidf("%q cannot be copied to %q: a copy stays on the storage of its source", from, to)
	}
	f := form{}.set("target", string(to)).text("target_node", opts.Node)
	return s.c.startTask(ctx, http.MethodPost, volumePath(node, from), f)
}
