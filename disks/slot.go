package disks

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// Bus is the part of a slot's name before the number.
type Bus string

// The buses. EFIDisk and TPMState have one slot each, and Unused lists volumes that are not attached.
const (
	IDE      Bus = "ide"
	SCSI     Bus = "scsi"
	VirtIO   Bus = "virtio"
	SATA     Bus = "sata"
	EFIDisk  Bus = "efidisk"
	TPMState Bus = "tpmstate"
	Unused   Bus = "unused"
)

// slots is how many slots the bus has.
func (b Bus) slots() int {
	switch b {
	case IDE:
		return 4
	case SCSI:
		return 31
	case VirtIO:
		return 16
	case SATA:
		return 6
	case EFIDisk, TPMState:
		return 1
	case Unused:
		return 256
	}
	return 0
}

// rank is the order in which Proxmox looks for a disk to boot from.
func (b Bus) rank() int {
	return slices.Index([]Bus{IDE, SCSI, VirtIO, SATA, EFIDisk, TPMState, Unused}, b)
}

// guest reports whether the guest sees drives on this bus as disks or CD-ROMs.
func (b Bus) guest() bool { return b == IDE || b == SCSI || b == VirtIO || b == SATA }

func (b Bus) slot(index int) Slot { return Slot(string(b) + strconv.Itoa(index)) }

// Slot is the config key of a drive, such as "scsi0", "efidisk0" or "unused3". The zero value means unset.
type Slot string

// Boot stands, in a [Want], for whichever slot the VM boots from. See [Set.Boot].
const Boot Slot = "boot"

// ParseSlot reads a slot or "boot" as people write it, in any case and with blanks around it.
// To tell whether a config key is a drive, use [Slot.Valid].
func ParseSlot(text string) (Slot, error) {
	slot := Slot(strings.ToLower(strings.TrimSpace(text)))
	if slot != Boot && !slot.Valid() {
		return "", slotError(text)
	}
	return slot, nil
}

func slotError(text string) error {
	return invalidf("%.40q is not a slot: write ide0-3, sata0-5, scsi0-30, virtio0-15, efidisk0, tpmstate0 or "+
		"unused0-255", text)
}

// Valid reports whether s is exactly the config key of a drive. [Boot], "scsihw", "scsi01" and "SCSI0" are not.
func (s Slot) Valid() bool { return s.Bus() != "" }

// Bus returns the slot's bus, or "" if the slot is not valid.
func (s Slot) Bus() Bus {
	bus, _ := s.split()
	return bus
}

// Index returns the slot's number on its bus, or -1 if the slot is not valid.
func (s Slot) Index() int {
	_, index := s.split()
	return index
}

func (s Slot) split() (Bus, int) {
	bus := Bus(strings.TrimRight(string(s), digits))
	number := string(s[len(bus):])
	if number == "" || len(number) > 1 && number[0] == '0' {
		return "", -1
	}
	index, err := strconv.Atoi(number)
	if err != nil || index >= bus.slots() {
		return "", -1
	}
	return bus, index
}

const digits = "0123456789"

func compareSlots(a, b Slot) int {
	return cmp.Or(cmp.Compare(a.Bus().rank(), b.Bus().rank()), cmp.Compare(a.Index(), b.Index()))
}

// String returns the slot's name.
func (s Slot) String() string { return string(s) }

// MarshalText returns the slot's name.
func (s Slot) MarshalText() ([]byte, error) { return []byte(s), nil }

// UnmarshalText reads the slot as [ParseSlot] does. Empty text is the unset slot.
func (s *Slot) UnmarshalText(text []byte) error { return unmarshal(s, text, ParseSlot) }
