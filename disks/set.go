package disks

import (
	"iter"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/internal/propstr"
	"github.com/pvekit/pvekit/internal/qemuconf"
)

// Set is the drives of one VM, with what its config says about booting and hot-plugging them.
// It is immutable. The zero Set is a VM without drives.
type Set struct {
	drives    []Drive  // in slot order
	order     []string // the slots in "boot: order=", even empty ones, and its other devices that exist
	ordered   bool     // the config has such a list, so that bootDisk does not count
	bootDisk  Slot     // the legacy key "bootdisk"
	noHotplug bool
}

// FromConfig collects the drives from a VM's whole config; it also reads the keys boot, bootdisk and hotplug.
// It cannot fail: an unreadable drive is kept as it is, and its slot counts as taken.
func FromConfig(config map[string]string) Set {
	s := Set{bootDisk: Slot(config["bootdisk"])}
	for key, value := range config {
		if Slot(key).Valid() {
			s.drives = append(s.drives, Drive{Slot(key), value})
		}
	}
	slices.SortFunc(s.drives, func(a, b Drive) int { return compareSlots(a.slot, b.slot) })

	order, hasOrder := propstr.Get(config["boot"], "order", "legacy")
	_, legacy := propstr.Get(config["boot"], "legacy", "legacy")
	s.ordered = hasOrder && !legacy
	s.order = slices.DeleteFunc(propstr.List(order), func(device string) bool {
		return config[device] == "" && !Slot(device).Valid()
	})

	s.noHotplug = !qemuconf.Hotplugs(config["hotplug"], "disk")
	return s
}

// Config returns the drives as config keys and values, and no other keys.
func (s Set) Config() map[string]string {
	config := make(map[string]string, len(s.drives))
	for _, d := range s.drives {
		config[string(d.slot)] = d.text
	}
	return config
}

// All yields the drives in slot order: ide, scsi, virtio, sata, efidisk, tpmstate and unused, each by number.
func (s Set) All() iter.Seq[Drive] { return slices.Values(s.drives) }

// Get returns the drive in a slot. Given [Boot], it does what [Set.Boot] does.
func (s Set) Get(slot Slot) (Drive, bool) {
	if slot == Boot {
		return s.Boot()
	}
	return s.first(func(d Drive) bool { return d.slot == slot })
}

// Find returns the drive that holds a volume, attached or unused.
func (s Set) Find(volume VolumeID) (Drive, bool) {
	return s.first(func(d Drive) bool { return volume != "" && d.File() == string(volume) })
}

// BootOrder returns the drives that the config names for booting, CD-ROMs included: those in "boot: order=", or else
// the legacy "bootdisk".
func (s Set) BootOrder() []Slot {
	devices := s.order
	if !s.ordered {
		devices = []string{string(s.bootDisk)}
	}
	var slots []Slot
	for _, device := range devices {
		if slot := Slot(device); slot.Bus().guest() && s.taken(slot) {
			slots = append(slots, slot)
		}
	}
	return slots
}

// Boot returns the first disk in [Set.BootOrder], passing over CD-ROMs.
func (s Set) Boot() (Drive, bool) {
	for _, slot := range s.BootOrder() {
		if d, _ := s.Get(slot); d.IsDisk() {
			return d, true
		}
	}
	return Drive{}, false
}

// CloudInit returns the cloud-init drive that Proxmox generates. A seed ISO is not one.
func (s Set) CloudInit() (Drive, bool) {
	return s.first(func(d Drive) bool { return d.slot.Bus().guest() && d.Kind() == KindCloudInit })
}

// NextFree returns the lowest empty slot of a bus, or false if the bus is full.
func (s Set) NextFree(bus Bus) (Slot, bool) {
	for i := range bus.slots() {
		if slot := bus.slot(i); !s.taken(slot) {
			return slot, true
		}
	}
	return "", false
}

// With returns the set with d in its slot, in place of whatever was there. The zero Drive changes nothing.
func (s Set) With(d Drive) Set {
	if !d.slot.Valid() {
		return s
	}
	s = s.Without(d.slot)
	i, _ := slices.BinarySearchFunc(s.drives, d.slot, func(d Drive, slot Slot) int { return compareSlots(d.slot, slot) })
	s.drives = slices.Insert(s.drives, i, d)
	return s
}

// Without returns the set with a slot empty.
func (s Set) Without(slot Slot) Set {
	s.drives = slices.DeleteFunc(slices.Clone(s.drives), func(d Drive) bool { return d.slot == slot })
	return s
}

func (s Set) taken(slot Slot) bool {
	_, ok := s.Get(slot)
	return ok
}

func (s Set) first(match func(Drive) bool) (Drive, bool) {
	if i := slices.IndexFunc(s.drives, match); i >= 0 {
		return s.drives[i], true
	}
	return Drive{}, false
}

// withBootSlot returns the set with the slot to in the place that from has for booting. An unset to takes from out.
func (s Set) withBootSlot(from, to Slot) Set {
	if i := slices.Index(s.order, string(from)); i >= 0 {
		s.order = slices.Clone(s.order)
		s.order[i] = string(to)
		s.order = slices.DeleteFunc(s.order, func(device string) bool { return device == "" || device == string(from) })
		s.ordered = s.ordered && len(s.order) > 0 // Proxmox leaves a blank, not an empty list
	}
	if s.bootDisk == from {
		s.bootDisk = to
	}
	return s
}

// bootParams returns the config keys that keep a disk bootable when it changes slots, in the syntax that the VM uses.
func (s Set) bootParams(from, to Slot) map[string]string {
	switch {
	case !slices.Contains(s.BootOrder(), from):
		return nil
	case !s.ordered:
		return map[string]string{"bootdisk": string(to)}
	}
	var order []string
	for _, device := range s.withBootSlot(from, to).order {
		slot := Slot(device)
		// Proxmox refuses an order with an empty slot, and does so after it has noted the delete.
		if exists := !slot.Valid() || slot == to || s.taken(slot); exists && !slices.Contains(order, device) {
			order = append(order, device)
		}
	}
	return map[string]string{"boot": "order=" + strings.Join(order, ";")}
}
