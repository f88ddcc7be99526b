package stored

import (
	"strings"

	"github.com/pvekit/pvekit/disks"
)

// AdoptedSeed is the seed that another tool gave to a guest before it was taken over.
type AdoptedSeed struct {
	Files string // volume IDs, joined by ",", which none of them can hold in a config
	Node  string // where the guest was, which is where the files of a local storage are
	Tried bool   // the files were to be deleted, and those that are left could not be. A destroy tries again
}

// Volumes lists the files.
func (s AdoptedSeed) Volumes() []disks.VolumeID {
	var volumes []disks.VolumeID
	for file := range strings.FieldsFuncSeq(s.Files, func(r rune) bool { return r == ',' }) {
		volumes = append(volumes, disks.VolumeID(file))
	}
	return volumes
}

// With returns the seed with these files in place of its own. Without files it is the zero value.
func (s AdoptedSeed) With(volumes []disks.VolumeID) AdoptedSeed {
	if len(volumes) == 0 {
		return AdoptedSeed{}
	}
	var files []string
	for _, volume := range volumes {
		files = append(files, string(volume))
	}
	s.Files = strings.Join(files, ",")
	return s
}
