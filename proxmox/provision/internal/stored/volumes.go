package stored

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"strings"

	"github.com/pvekit/pvekit/disks"
)

// The VMIDs that named volumes belong to. Each owner has one, so that a grant on it reaches no other owner's data.
const (
	firstVolumeVMID = 999_000_000
	volumeVMIDs     = 999_999
)

// MaxVolumeName leaves room in LVM's 127 characters for the volume group and for the name of a snapshot.
const MaxVolumeName = 48

var (
	volumeName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?$`)
	volumeFile = regexp.MustCompile(`^(?:\d+/)?vm-(\d+)-pvekit1-([a-z0-9-]+)-([0-9a-f]{12})(?:\.(?:raw|qcow2|vmdk))?$`)
)

// ValidVolumeName reports a name that every type of storage takes. It has no dot, which would read as a format.
func ValidVolumeName(name string) bool {
	return len(name) <= MaxVolumeName && volumeName.MatchString(name)
}

// VolumeVMID is the VMID that an owner's named volumes belong to. No guest is to have it.
func VolumeVMID(owner string) int {
	sum := hash("volumes", owner)
	return firstVolumeVMID + int(binary.BigEndian.Uint64(sum[:8])%volumeVMIDs)
}

// VolumeFile is what a named volume is called on its storage, less any extension. The name is not last, since some
// endings have a meaning, such as "-cloudinit".
func VolumeFile(owner, name string) string {
	return fmt.Sprintf("vm-%d-pvekit1-%s-%s", VolumeVMID(owner), name, Fingerprint(owner))
}

// IsNamedVolume reports a named volume of any owner.
func IsNamedVolume(id disks.VolumeID) bool { return volumeFile.MatchString(id.Name()) }

// VolumeName returns the name of one of the owner's named volumes.
func VolumeName(owner string, id disks.VolumeID) (string, bool) {
	match := volumeFile.FindStringSubmatch(id.Name())
	if match == nil || match[3] != Fingerprint(owner) || match[1] != fmt.Sprint(VolumeVMID(owner)) {
		return "", false
	}
	return match[2], true
}

// List is words joined by "_".
type List string

// ListOf joins words that have no "_".
func ListOf(words []string) List { return List(strings.Join(words, "_")) }

// Words splits the list.
func (l List) Words() []string {
	return strings.FieldsFunc(string(l), func(r rune) bool { return r == '_' })
}
