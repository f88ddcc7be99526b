package disks

import (
	"regexp"
	"strconv"
	"strings"
)

// VolumeID names a volume as "storage:name", such as "local-lvm:vm-100-disk-0" or "local:iso/debian.iso".
// The zero value means unset.
type VolumeID string

var (
	storageID = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_.-]*[A-Za-z0-9]$`)

	// File storages keep a VM's images in a folder named for it, whatever the files are called. The others put the
	// VMID in the name. A linked clone has its base in front. LINSTOR has the VMID at the end.
	ownedName = regexp.MustCompile(
		`^(?:\d+/[^/]+/)?(\d+)/[^/]+$|^(?:base(?:vol)?-\d+-[^/]+/)?(?:vm|base|subvol|basevol)-(\d+)-[^/]+$|` +
			`^pm-[0-9a-f]{8}_(\d+)$`)
	linkedName = regexp.MustCompile(`^(?:\d+/[^/]+/\d+|base(?:vol)?-\d+-[^/]+)/[^/]+$`)
)

// ParseVolumeID checks that text, less any blanks around it, has the form "storage:name".
func ParseVolumeID(text string) (VolumeID, error) {
	id := VolumeID(strings.TrimSpace(text))
	if !id.valid() {
		return "", invalidf("%.200q is not a volume ID: write storage:name, as in local-lvm:vm-100-disk-0", text)
	}
	return id, nil
}

func (v VolumeID) valid() bool {
	return storageID.MatchString(v.Storage()) && v.Name() != "" && !strings.Contains(v.Name(), "\n")
}

// Storage returns the part before the first colon, or "" if there is none.
func (v VolumeID) Storage() string { return string(v[:max(0, strings.IndexByte(string(v), ':'))]) }

// Name returns the part after the first colon. It may hold colons, slashes and blanks.
func (v VolumeID) Name() string {
	_, name, _ := strings.Cut(string(v), ":")
	return name
}

// Owner returns the VMID that the volume belongs to, and with which Proxmox destroys it. For a linked clone that is
// the clone, not the template. ISOs, iSCSI LUNs and the names of third-party plugins other than LINSTOR's
// show no owner.
func (v VolumeID) Owner() (int, bool) {
	match := ownedName.FindStringSubmatch(v.Name())
	if match == nil {
		return 0, false
	}
	vmid, err := strconv.Atoi(strings.Join(match[1:], ""))
	if err != nil {
		return 0, false
	}
	return vmid, true
}

// String returns the volume ID.
func (v VolumeID) String() string { return string(v) }

// MarshalText returns the volume ID.
func (v VolumeID) MarshalText() ([]byte, error) { return []byte(v), nil }

// UnmarshalText reads the volume ID as [ParseVolumeID] does. Empty text is the unset ID.
func (v *VolumeID) UnmarshalText(text []byte) error { return unmarshal(v, text, ParseVolumeID) }
