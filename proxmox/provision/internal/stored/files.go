package stored

import (
	"fmt"
	"regexp"
	"strconv"

	"github.com/pvekit/pvekit/disks"
)

// filePrefix begins the name of every file that the provisioner stores.
const filePrefix = "pvekit1-"

var seedVolume = regexp.MustCompile(`^(?:iso|snippets)/` + filePrefix +
	`([0-9a-f]{12})-(.+)-(\d{3,9})-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})-[0-9a-f]{12}(?:\.iso|-[a-z]+\.yaml)$`)

// SeedName is the part of a seed's file names that says whose it is. Seeds outlive their VM, so the UUID keeps a late
// clean-up off the seed of a successor.
type SeedName struct {
	Owner string // fingerprint
	Name  string
	VMID  int
	UUID  string
}

func (n SeedName) String() string {
	return fmt.Sprintf("%s%s-%s-%d-%s", filePrefix, n.Owner, n.Name, n.VMID, n.UUID)
}

// Stem is the name of one seed's files. The fingerprint keeps a process with another seed from overwriting this one.
func (n SeedName) Stem(fingerprint string) string { return n.String() + "-" + fingerprint }

// ParseSeedName reports whether a volume is a seed's file, and whose.
func ParseSeedName(volume disks.VolumeID) (SeedName, bool) {
	match := seedVolume.FindStringSubmatch(volume.Name())
	if match == nil {
		return SeedName{}, false
	}
	vmid, _ := strconv.Atoi(match[3])
	return SeedName{Owner: match[1], Name: match[2], VMID: vmid, UUID: match[4]}, true
}

// ImageVolume names an image's file after what identifies its content, so that VMs share one file.
func ImageVolume(storage, content string, format disks.Format) disks.VolumeID {
	sum := hash(content)
	return disks.VolumeID(fmt.Sprintf("%s:import/%simage-%x.%s", storage, filePrefix, sum[:12], format))
}

// ArchiveVolume is ImageVolume for a container's archive. The extension is such as ".tar.zst".
func ArchiveVolume(storage, checksum, extension string) disks.VolumeID {
	sum := hash(checksum)
	return disks.VolumeID(fmt.Sprintf("%s:vztmpl/%sarchive-%x%s", storage, filePrefix, sum[:12], extension))
}
