package provision

import (
	"github.com/pvekit/pvekit/disks"
)

// Volume is a data disk that outlives its VM. It is made, blank, when the owner has none of that name, and keeps its
// volume ID from then on. Only [Provisioner.DeleteVolume] deletes it.
type Volume struct {
	// Name identifies it among the owner's volumes, whatever its letter case: up to 48 letters, digits and inner hyphens.
	Name string
	// Slot is where it is attached, such as "scsi1".
	Slot disks.Slot
	// Storage is where it is. On a local storage, it takes each later VM to its node.
	Storage string
	// Size is that of a new volume. A smaller volume is grown. Unset, the volume must exist.
	Size disks.Size
	// Options are set on the drive. Format counts only when the volume is made, and is raw if unset.
	Options disks.Options
	// Detach takes the volume off this VM, and keeps it. Only Name is needed with it. A volume that is merely left out
	// of the spec stays attached.
	Detach bool
}

// Attachment puts something that exists into a slot. Set one of Volume, HostDisk and ISO. The provisioner never makes,
// grows or deletes it, and does not attach a disk that another VM has.
type Attachment struct {
	// Slot is where it is attached. A disk needs it empty; an ISO also takes the place of another.
	Slot disks.Slot
	// Volume is a disk that belongs to another VMID. Proxmox deletes it with a guest of that VMID whose config has it.
	Volume disks.VolumeID
	// HostDisk is a block device of the node, such as "/dev/disk/by-id/ata-X". It needs a login as root@pam, and
	// exactly one node in Placement.Nodes.
	HostDisk string
	// ISO goes into a CD-ROM drive.
	ISO disks.VolumeID
	// Options are set on the drive.
	Options disks.Options
	// Detach takes it out of the slot, if it is there.
	Detach bool
}
