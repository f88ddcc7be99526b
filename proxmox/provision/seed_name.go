package provision

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/disks"
)

// filePrefix begins the name of every file that the provisioner stores.
const filePrefix = "pvekit1-"

var seedVolume = regexp.MustCompile(`^(?:iso|snippets)/` + filePrefix +
	`([0-9a-f]{12})-(.+)-(\d{3,9})-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})-[0-9a-f]{12}(?:\.iso|-[a-z]+\.yaml)$`)

// seedName is a stored format. Seeds outlive their VM, so the UUID keeps a late clean-up off the seed of a successor.
type seedName struct {
	owner string // fingerprint
	name  string
	vmid  int
	uuid  string
}

func (m *machine) seedName() seedName {
	return seedName{fingerprint(m.mark.owner), m.mark.name, m.ref.ID, strings.ToLower(m.config.SMBIOS.UUID)}
}

func (n seedName) String() string {
	return fmt.Sprintf("%s%s-%s-%d-%s", filePrefix, n.owner, n.name, n.vmid, n.uuid)
}

// stem is the name of one seed's files. The fingerprint keeps a rival with another seed from overwriting this one.
func (n seedName) stem(fingerprint string) string { return n.String() + "-" + fingerprint }

func parseSeedName(volume disks.VolumeID) (seedName, bool) {
	match := seedVolume.FindStringSubmatch(volume.Name())
	if match == nil {
		return seedName{}, false
	}
	vmid, _ := strconv.Atoi(match[3])
	return seedName{match[1], match[2], vmid, match[4]}, true
}
