package disks

import (
	"cmp"
	"iter"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/internal/propstr"
)

// MountSlot is the config key of a container's volume: "rootfs", "mp0" to "mp255", or "unused0" to "unused255".
// The zero value means unset.
type MountSlot string

// RootFS is the slot of a container's root volume.
const RootFS MountSlot = "rootfs"

const mountSlots = 256 // of mpN, and of unusedN

var mountSlotPattern = regexp.MustCompile(`^(mp|unused)(0|[1-9]\d{0,2})$`)

// rank orders the slots: rootfs, mpN, unusedN. It is -1 for any other key.
func (s MountSlot) rank() int {
	if s == RootFS {
		return 0
	}
	match := mountSlotPattern.FindStringSubmatch(string(s))
	if match == nil {
		return -1
	}
	index, _ := strconv.Atoi(match[2])
	switch {
	case index >= mountSlots:
		return -1
	case match[1] == "mp":
		return 1 + index
	}
	return 1 + mountSlots + index
}

// Valid reports whether s is exactly the config key of a container's volume.
func (s MountSlot) Valid() bool { return s.rank() >= 0 }

// Unused reports whether the slot lists a volume that is not mounted.
func (s MountSlot) Unused() bool { return s.rank() > mountSlots }

func (s MountSlot) mounted() bool { return s.Valid() && !s.Unused() }

// Mount is the value of one [MountSlot]. Like a [Drive] it holds the text that it was read from, so nothing is lost.
// It is immutable and comparable.
type Mount struct {
	slot MountSlot
	text string
}

// String returns the config value, byte for byte as it was read.
func (m Mount) String() string { return m.text }

// Slot returns the mount's config key.
func (m Mount) Slot() MountSlot { return m.slot }

// Option returns the text of any option, known or not. The option "volume" is what is mounted.
func (m Mount) Option(name string) (string, bool) { return propstr.Get(m.text, name, "volume") }

func (m Mount) source() string {
	source, _ := m.Option("volume")
	return source
}

// Volume returns the existing volume that is mounted. A bind mount, a device and a request for a new volume have none.
func (m Mount) Volume() (VolumeID, bool) {
	id := VolumeID(m.source())
	if !id.valid() || allocationName.MatchString(id.Name()) {
		return "", false
	}
	return id, true
}

// Path returns where the container sees the mount, in its shortest form. It is empty for an unused volume.
func (m Mount) Path() string {
	if m.slot == RootFS {
		return "/"
	}
	text, _ := m.Option("mp")
	return cleanMountPath(text)
}

func cleanMountPath(text string) string {
	if text == "" {
		return ""
	}
	return path.Clean("/" + text)
}

// Size returns the size option. It is Proxmox's note of the size, which may be missing or out of date. A size of 0
// means that the volume has no limit.
func (m Mount) Size() (Size, bool) {
	text, _ := m.Option("size")
	return parseStoredSize(text)
}

// InBackups reports whether a backup holds the mount's files: those of the root, and of a volume with "backup=1".
func (m Mount) InBackups() bool {
	text, _ := m.Option("backup")
	on, _ := propstr.Bool(text)
	_, isVolume := m.Volume()
	return m.slot == RootFS || (on && isVolume)
}

// Mounts is the root, the mount points and the unused volumes of one container. It is immutable. The zero value has none.
type Mounts struct {
	all []Mount // in slot order
}

// MountsFromConfig collects the mounts from a container's whole config. It cannot fail: an unreadable value is kept as
// it is, and its slot counts as taken.
func MountsFromConfig(config map[string]string) Mounts {
	var s Mounts
	for key, value := range config {
		if MountSlot(key).Valid() {
			s.all = append(s.all, Mount{MountSlot(key), value})
		}
	}
	slices.SortFunc(s.all, func(a, b Mount) int { return cmp.Compare(a.slot.rank(), b.slot.rank()) })
	return s
}

// Config returns the mounts as config keys and values.
func (s Mounts) Config() map[string]string {
	config := make(map[string]string, len(s.all))
	for _, m := range s.all {
		config[string(m.slot)] = m.text
	}
	return config
}

// All yields rootfs, then the mount points, then the unused volumes, each by number.
func (s Mounts) All() iter.Seq[Mount] { return slices.Values(s.all) }

// Get returns the mount in a slot.
func (s Mounts) Get(slot MountSlot) (Mount, bool) {
	return s.first(func(m Mount) bool { return m.slot == slot })
}

// Find returns the first mount that holds a volume. So it returns an unused one only if the volume is mounted nowhere.
func (s Mounts) Find(volume VolumeID) (Mount, bool) {
	return s.first(func(m Mount) bool { return m.holds(volume) })
}

func (m Mount) holds(volume VolumeID) bool {
	return volume != "" && strings.Contains(m.text, string(volume)) && m.source() == string(volume)
}

func (s Mounts) first(match func(Mount) bool) (Mount, bool) {
	if i := slices.IndexFunc(s.all, match); i >= 0 {
		return s.all[i], true
	}
	return Mount{}, false
}

// mountedBesides returns a slot other than slot in which the volume is mounted.
func (s Mounts) mountedBesides(slot MountSlot, volume VolumeID) (MountSlot, bool) {
	m, ok := s.first(func(m Mount) bool { return m.slot != slot && m.holds(volume) && !m.slot.Unused() })
	return m.slot, ok
}
