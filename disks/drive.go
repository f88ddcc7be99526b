package disks

import (
	"regexp"
	"strings"

	"github.com/pvekit/pvekit/internal/propstr"
)

// Kind says what backs a drive.
type Kind string

// The kinds of drive.
const (
	KindVolume      Kind = "volume"       // a disk on a storage
	KindLinkedClone Kind = "linked clone" // a volume whose name shows its base; on lvm-thin and btrfs none does
	KindAllocation  Kind = "allocation"   // "storage:20", a request for a new volume
	KindImport      Kind = "import"       // "storage:0,import-from=…", a request for a copy
	KindPassthrough Kind = "passthrough"  // a disk given by its path on the node
	KindISO         Kind = "iso"          // a volume in a CD-ROM drive
	KindEmptyTray   Kind = "empty tray"   // "none"
	KindHostCDROM   Kind = "host cdrom"   // the node's own drive, or a path on the node as a CD-ROM
	KindCloudInit   Kind = "cloud-init"   // the drive that Proxmox generates, or "storage:cloudinit"
	KindUnreadable  Kind = "unreadable"   // text that names nothing known; it is kept as it is
)

// Drive is the value of one slot. It holds the text that it was parsed from and reads options out of that, so nothing
// is lost. It is immutable and comparable. The zero Drive has no slot and is unreadable.
type Drive struct {
	slot Slot
	text string
}

var (
	allocationName = regexp.MustCompile(`^\d+(?:\.\d+)?$`)
	cloudInitFile  = regexp.MustCompile(`[:/](?:vm-\d+-)?cloudinit(?:\.(?:raw|qcow2?|qed|vmdk|cloop))?$`)
	isoName        = regexp.MustCompile(`^iso/.+\.(?i:iso|img)$`)
)

// Parse reads the config value of the slot key. It keeps options that it does not know and values that are wrong; it
// fails only if key is not a slot or value names no file. [Drive.Validate] is the strict check.
func Parse(key, value string) (Drive, error) {
	d := Drive{Slot(key), value}
	if !d.slot.Valid() {
		return Drive{}, slotError(key)
	}
	if d.File() == "" {
		return Drive{}, invalidf("%s: %w", key, errNoFile)
	}
	return d, nil
}

// String returns the config value: what was parsed, byte for byte, but for the options that were edited since.
func (d Drive) String() string { return d.text }

// Slot returns the drive's config key.
func (d Drive) Slot() Slot { return d.slot }

// File returns what backs the drive, as written: a volume ID, an allocation, a path, "none" or "cdrom".
func (d Drive) File() string {
	file, _ := d.Option("file")
	return file
}

// Option returns the text of any option, known or not, such as "import-from". Older spellings of name are found too.
func (d Drive) Option(name string) (string, bool) {
	for key, value := range propstr.All(d.text) {
		if canonical(key) == name {
			return strings.TrimSuffix(value, "\n"), true
		}
	}
	return "", false
}

// Kind says what backs the drive.
func (d Drive) Kind() Kind {
	file := d.File()
	media, _ := d.Option("media")
	cdrom, path, id := Media(media) == MediaCDROM, strings.HasPrefix(file, "/"), VolumeID(file)
	switch {
	case file == "none":
		return KindEmptyTray
	case file == "cdrom", path && cdrom:
		return KindHostCDROM
	case path:
		return KindPassthrough
	case !id.valid():
		return KindUnreadable
	case cloudInitFile.MatchString(file):
		return KindCloudInit
	case allocationName.MatchString(id.Name()):
		if _, ok := d.Option("import-from"); ok {
			return KindImport
		}
		return KindAllocation
	case cdrom, isoName.MatchString(id.Name()): // older configs hold ISOs without media=cdrom
		return KindISO
	case linkedName.MatchString(id.Name()):
		return KindLinkedClone
	}
	return KindVolume
}

// IsDisk reports whether the drive holds the guest's data: a volume, a linked clone or a passed-through disk.
func (d Drive) IsDisk() bool {
	kind := d.Kind()
	return kind == KindVolume || kind == KindLinkedClone || kind == KindPassthrough
}

// Volume returns the existing volume behind the drive. A path, an empty tray and a request for a new volume have none.
func (d Drive) Volume() (VolumeID, bool) {
	id := VolumeID(d.File())
	if !id.valid() || id.Name() == "cloudinit" || allocationName.MatchString(id.Name()) {
		return "", false
	}
	return id, true
}

// Size returns the size option. It is Proxmox's note of the size, which may be missing or out of date.
func (d Drive) Size() (Size, bool) {
	text, _ := d.Option("size")
	return parseStoredSize(text)
}

// AllocationSize returns the size that a drive of [KindAllocation] asks for.
func (d Drive) AllocationSize() (Size, bool) {
	if d.Kind() != KindAllocation {
		return 0, false
	}
	size, ok := parseStoredSize(VolumeID(d.File()).Name() + "G")
	return size.roundUp(KiB), ok
}

// movedTo returns the drive as the other slot would hold it: without the options that the new bus has no place for.
func (d Drive) movedTo(slot Slot) Drive {
	moved := Drive{slot, d.text}
	for key := range propstr.All(d.text) {
		if rule, known := rules[canonical(key)]; known && !rule.buses.has(slot.Bus()) {
			moved.text = propstr.Delete(moved.text, key, "")
		}
	}
	return moved
}
