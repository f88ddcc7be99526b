package stored

import (
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/pvekit/pvekit/disks"
)

const markVersion = "1"

// markLine finds a mark of any version, also after an editor indented it or saved CRLF.
var markLine = regexp.MustCompile(`(?m)^[ \t]*pvekit/(\d+) +(owner=.*)$`)

// ClaimState is how far a guest has come in the race between guests of one identity.
type ClaimState string

// The claim states.
const (
	New       ClaimState = "new"       // as the clone or create call left it; a duplicate may still win
	Kept      ClaimState = "kept"      // it won
	Discarded ClaimState = "discarded" // it is to be removed
)

// SeedState is how far the removal of a seed has come.
type SeedState string

// The seed states. The zero value means that the seed is in use.
const (
	SeedEjected SeedState = "ejected"
	SeedRemoved SeedState = "removed"
)

// SeedSwap is how far the swap of a seed's files has come.
type SeedSwap string

// The states of a swap. The zero value means that no file is left from one.
const (
	SeedStoring  SeedSwap = "storing"  // new files may be stored, and attached at any moment
	SeedDeleting SeedSwap = "deleting" // those that the VM does not use are to be deleted
)

// ImportRole is the part that a guest has in a live import.
type ImportRole string

// The roles. The zero value means none.
const (
	Live    ImportRole = "live"    // it fills its disks, and has none of its hardware yet
	Scratch ImportRole = "scratch" // it holds the image as raw, for its successor
)

// Copy is a copy onto LVM-thin after which the pool's room is yet to be checked.
type Copy struct {
	Slots  string // joined by "_"
	Before string // fingerprint of where the disks were; empty for a clone
	Node   string // with VMID, where its task is filed
	VMID   int
	At     int // when it was noted, in Unix time
}

// Mark is the line in a guest's notes that says whose it is. It also holds whatever a later call cannot read off the
// config.
type Mark struct {
	Identity
	VMID   int // a copy inherits the notes, and must not be taken for ours
	State  ClaimState
	Group  string
	Source string // fingerprint of the spec's source; empty for an adopted guest
	Pool   string
	Image  ImageFile // of a source that is a local file without a checksum

	// InheritedSettings says that a new clone still has the native cloud-init settings that were its source's seed.
	InheritedSettings bool

	// What placement decided, held until the guest is built.
	Node        string
	Storage     string
	DiskStorage map[disks.Slot]string
	CPUs        int // the final size, which a fresh clone does not show
	MemoryMiB   int
	PlacedFor   string // fingerprint of what in the spec bears on the place
	PlacedAt    int    // in Unix time
	Finishing   int    // when it began the last check of its hard rule, in Unix time

	Boot  int  // the boot attempt; on a discarded guest, that of its successor, or 0 for none
	Built bool // every step before the first start is done, so it may have booted
	Used  bool // someone has put it to use before it was built
	// Unstarted says that it is built, and its first start is yet to come. Only specs that need to know have it set.
	Unstarted bool
	Trial     bool   // its first boot is being watched, and may be given up
	Awaited   bool   // it has conditions, and has not met them yet
	Ready     bool   // has been ready
	Attempt   string // the attempt that may roll it back, until the guest is handed to a caller

	SeedStorage string // chosen before the upload, so that a rerun overwrites and leaves no second copy
	SeedNode    string // where it was built, if that storage is local
	Seed        string // fingerprint of the seed that it got
	SeedState   SeedState
	SeedParts   string // short fingerprints of its parts; only a delivery adds them
	SeedSwap    SeedSwap
	Unlisted    string // the seed's slot, if it does not belong in the boot order

	// What the seed was rendered for. A restore or an operator may change these on the VM, which is no change of spec.
	SeedUUID     string
	SeedMACs     MACs
	SeedPassword string // fingerprint of a native password

	// Deadline is the Unix time until which a guest that may have booted can be given up unasked.
	Deadline int

	Restarting bool              // it ran, and is being stopped and started for a change
	Restarts   Restarts          // the latest
	Undo       map[string]string // while restarting, the old value of each key that is to change

	TracksVolumes bool                          // the next two are kept up to date
	Volumes       map[disks.Slot]disks.VolumeID // what the spec's slots held when last seen
	Detached      string                        // fingerprints, joined by "_", of unused volumes that a spec has detached

	Address         string // from a range. A successor that starts with it keeps it
	AddressClaimed  int    // the Unix time at which Address was claimed, until it is known that no other guest has it
	StaticAddresses List   // that the seed had when the guest was built
	FirewallAt      int    // the Unix time at which a guest with a firewall was built

	Claims      List                  // the keys of the disks that it is about to attach
	UnlistedCDs List                  // the slots of ISOs that were just attached, and do not belong in the boot order
	Attached    map[disks.Slot]string // the key of each disk that was attached for the spec; that of a named volume is its name

	Import  ImportRole
	Copy    Copy
	Suspect string // a volume whose copy may have been cut short

	Generation  string            // fingerprint of the spec's
	Replacing   bool              // a successor is being made for it
	Replaces    int               // the VMID of the guest whose successor it is, until that and its seeds are gone
	MACs        MACs              // that it takes over from that guest
	Annotations map[string]string // the caller's

	AdoptedSeed AdoptedSeed

	Job     int // the cluster's Unix time at which a move or a restore began, until that is over
	Move    Move
	Restore Restore
	HARule  bool // it may be in an HA rule of its owner's

	// What a container was made with.
	Privileged bool
	Keys       string // fingerprint of its SSH keys

	unknown []string // fields of later releases, written back as they are
}

// ImageFile tells apart files of one base name, for which a mark's Source is the same. Both fields are fingerprints.
type ImageFile struct {
	Path, Content string
}

// The prefixes of keys that stand for the entries of a map.
const (
	diskStorageKey = "disk."
	fixKey         = "fix."
	undoKey        = "undo."
	volumeKey      = "volume."
	attachedKey    = "attached."
	annotationKey  = "note."
)

// ParseMark finds the mark in a guest's notes. With an error, m still says whose it seems to be.
func ParseMark(notes string) (m Mark, found bool, err error) {
	match := markLine.FindStringSubmatch(notes)
	if match == nil {
		return Mark{}, false, nil
	}
	for field := range strings.FieldsSeq(match[2]) {
		if !m.set(field) {
			m.unknown = append(m.unknown, field)
		}
	}
	if match[1] != markVersion {
		err = fmt.Errorf("its owner mark has version %s and this release reads version %s: upgrade pvekit",
			match[1], markVersion)
	} else if !slices.Contains([]ClaimState{New, Kept, Discarded}, m.State) {
		err = fmt.Errorf("its owner mark has the unknown state %q: correct the line in the VM's notes", m.State)
	}
	return m, true, err
}

// HasMark reports whether a text has a line that reads as a mark.
func HasMark(text string) bool { return markLine.MatchString(text) }

// UserText returns notes without their mark, trimmed as the server trims them.
func UserText(notes string) string {
	return strings.TrimRightFunc(markLine.ReplaceAllString(notes, ""), unicode.IsSpace)
}

// markField binds a key to exactly one of a text, a number and a flag.
type markField struct {
	key    string
	text   *string
	number *int
	flag   *bool
}

// fields lists the keys in the order in which they are written. A new key goes after "unlisted": an earlier release
// moves what it does not know to the end, and would otherwise rewrite the mark of a built VM.
func (m *Mark) fields() []markField {
	return []markField{
		{key: "owner", text: &m.Owner},
		{key: "name", text: &m.Name},
		{key: "vmid", number: &m.VMID},
		{key: "state", text: (*string)(&m.State)},
		{key: "group", text: &m.Group},
		{key: "source", text: &m.Source},
		{key: "pool", text: &m.Pool},
		{key: "boot", number: &m.Boot},
		{key: "built", flag: &m.Built},
		{key: "trial", flag: &m.Trial},
		{key: "awaited", flag: &m.Awaited},
		{key: "ready", flag: &m.Ready},
		{key: "attempt", text: &m.Attempt},
		{key: "seed", text: &m.Seed},
		{key: "seed-storage", text: &m.SeedStorage},
		{key: "seed-state", text: (*string)(&m.SeedState)},
		{key: "unlisted", text: &m.Unlisted},
		{key: "seed-uuid", text: &m.SeedUUID},
		{key: "seed-macs", text: (*string)(&m.SeedMACs)},
		{key: "seed-password", text: &m.SeedPassword},
		{key: "seed-parts", text: &m.SeedParts},
		{key: "seed-swap", text: (*string)(&m.SeedSwap)},
		{key: "deadline", number: &m.Deadline},
		{key: "restarting", flag: &m.Restarting},
		{key: "restarts", text: (*string)(&m.Restarts)},
		{key: "volumes", flag: &m.TracksVolumes},
		{key: "detached", text: &m.Detached},
		{key: "image-path", text: &m.Image.Path},
		{key: "image", text: &m.Image.Content},
		{key: "inherited", flag: &m.InheritedSettings},
		{key: "used", flag: &m.Used},
		{key: "node", text: &m.Node},
		{key: "storage", text: &m.Storage},
		{key: "cpus", number: &m.CPUs},
		{key: "memory", number: &m.MemoryMiB},
		{key: "placed-for", text: &m.PlacedFor},
		{key: "placed-at", number: &m.PlacedAt},
		{key: "finishing", number: &m.Finishing},
		{key: "import", text: (*string)(&m.Import)},
		{key: "copy", text: &m.Copy.Slots},
		{key: "copy-before", text: &m.Copy.Before},
		{key: "copy-node", text: &m.Copy.Node},
		{key: "copy-vmid", number: &m.Copy.VMID},
		{key: "copy-at", number: &m.Copy.At},
		{key: "suspect", text: &m.Suspect},
		{key: "generation", text: &m.Generation},
		{key: "replacing", flag: &m.Replacing},
		{key: "replaces", number: &m.Replaces},
		{key: "macs", text: (*string)(&m.MACs)},
		{key: "address", text: &m.Address},
		{key: "address-claimed", number: &m.AddressClaimed},
		{key: "static", text: (*string)(&m.StaticAddresses)},
		{key: "firewall-at", number: &m.FirewallAt},
		{key: "unlisted-cds", text: (*string)(&m.UnlistedCDs)},
		{key: "claims", text: (*string)(&m.Claims)},
		{key: "unstarted", flag: &m.Unstarted},
		{key: "seed-node", text: &m.SeedNode},
		{key: "adopted-seed", text: &m.AdoptedSeed.Files},
		{key: "adopted-seed-node", text: &m.AdoptedSeed.Node},
		{key: "adopted-seed-tried", flag: &m.AdoptedSeed.Tried},
		{key: "job", number: &m.Job},
		{key: "move-from", text: &m.Move.From},
		{key: "move-to", text: &m.Move.To},
		{key: "move-storage", text: &m.Move.Storage},
		{key: "move-slot", text: &m.Move.Slot},
		{key: "move-iso", text: &m.Move.ISO},
		{key: "move-back", flag: &m.Move.Back},
		{key: "restored", text: &m.Restore.Archive},
		{key: "restored-at", number: &m.Restore.At},
		{key: "restoring", flag: &m.Restore.Copied},
		{key: "ha-rule", flag: &m.HARule},
		{key: "privileged", flag: &m.Privileged},
		{key: "keys", text: &m.Keys},
	}
}

func (m *Mark) set(field string) (known bool) {
	key, escaped, _ := strings.Cut(field, "=")
	value, err := url.QueryUnescape(escaped)
	if err != nil {
		return false
	}
	if setEntry(&m.DiskStorage, diskStorageKey, key, value) || setEntry(&m.Undo, undoKey, key, value) ||
		setEntry(&m.Volumes, volumeKey, key, value) || setEntry(&m.Annotations, annotationKey, key, value) ||
		setEntry(&m.Attached, attachedKey, key, value) || setEntry(&m.Restore.Fixes, fixKey, key, value) {
		return true
	}
	for _, f := range m.fields() {
		switch {
		case f.key != key:
			continue
		case f.text != nil:
			*f.text = value
		case f.number != nil:
			*f.number, err = strconv.Atoi(value)
		default:
			*f.flag = value == "1"
		}
		return err == nil
	}
	return false
}

func (m Mark) String() string {
	line := []string{"pvekit/" + markVersion}
	for _, f := range m.fields() {
		switch {
		case f.text != nil && *f.text != "":
			line = append(line, f.key+"="+url.QueryEscape(*f.text))
		case f.number != nil && *f.number != 0:
			line = append(line, f.key+"="+strconv.Itoa(*f.number))
		case f.flag != nil && *f.flag:
			line = append(line, f.key+"=1")
		}
	}
	line = slices.Concat(line, entries(diskStorageKey, m.DiskStorage), entries(undoKey, m.Undo), entries(volumeKey, m.Volumes),
		entries(attachedKey, m.Attached), entries(annotationKey, m.Annotations), entries(fixKey, m.Restore.Fixes), m.unknown)
	return strings.Join(line, " ")
}

func setEntry[K, V ~string](entries *map[K]V, prefix, key, value string) bool {
	name, ok := strings.CutPrefix(key, prefix)
	if !ok {
		return false
	}
	if *entries == nil {
		*entries = map[K]V{}
	}
	(*entries)[K(name)] = V(value)
	return true
}

func entries[K, V ~string](prefix string, values map[K]V) []string {
	var fields []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		fields = append(fields, prefix+string(key)+"="+url.QueryEscape(string(values[key])))
	}
	return fields
}

// CarryOver returns the mark with what a guest takes over from the one that it follows.
func (m Mark) CarryOver(from Mark) Mark {
	m.MACs, m.Annotations = from.MACs, from.Annotations
	m.Address, m.AddressClaimed = from.Address, from.AddressClaimed
	m.Attached = from.Attached
	return m
}

// ClearPlacement drops what placement decided.
func (m *Mark) ClearPlacement() {
	m.Node, m.Storage, m.DiskStorage = "", "", nil
	m.CPUs, m.MemoryMiB = 0, 0
	m.PlacedFor, m.PlacedAt, m.Finishing = "", 0, 0
}

// SizeIsPlausible is false for a mark without a size, or with one that no VM can have.
func (m Mark) SizeIsPlausible() bool {
	return m.CPUs > 0 && m.CPUs <= 1<<16 && m.MemoryMiB > 0 && m.MemoryMiB <= 1<<30
}

// Adopted reports a guest that the provisioner did not make.
func (m Mark) Adopted() bool { return m.Source == "" }

// Below returns notes that have the mark below the user's text.
func (m Mark) Below(text string) string {
	if text == "" {
		return m.String()
	}
	return text + "\n\n" + m.String()
}
