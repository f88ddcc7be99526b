package disks

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Want says how one disk should be. It describes a state, not an action: pass the same wants on every run.
// What it leaves unset is left alone.
//
//	{Slot: disks.Boot, Size: 20 * disks.GiB}                    grow the boot disk
//	{Slot: "scsi1", Size: 50 * disks.GiB, Storage: "ceph"}      have a data disk, made if the slot is empty
//	{Slot: "virtio0", From: disks.Boot}                         move the boot disk to another slot
//	{Slot: "scsi0", Storage: "ceph", Import: "nfs:import/a.raw"} fill an empty slot from an image
//	{Slot: "scsi2", Volume: "ceph:vm-100-disk-2"}               attach an unused volume
//	{Slot: "scsi2", Volume: "ceph:vm-100-disk-2", Remove: disks.Detach}
type Want struct {
	// Slot is where the disk should be, or [Boot]. It may be unset only to destroy an unused volume.
	Slot Slot

	// Size is the size of a new disk; a smaller disk is grown to it. efidisk0 and tpmstate0 have fixed sizes and
	// ignore it.
	Size Size

	// Storage is where the volume should be. A disk that is elsewhere is moved, and its old volume removed. Unset, a
	// disk stays where it is, and a new one goes beside the boot disk.
	Storage string

	// Options are the options to set or clear. All others stay.
	Options Options

	// Import fills the slot, if it is empty, with a copy of this image or of another VM's volume.
	Import VolumeID

	// ImportStorage is a file-based storage for VM images, on which to unpack an OVA. It is needed when the OVA's own
	// storage takes no VM images, as a default "local" does not.
	ImportStorage string

	// From says "move it": the disk in this slot, or [Boot], goes to Slot. Options that the new bus lacks are dropped.
	From Slot

	// Add says "add one": a new disk in the first slot of a bus is meant to stand beside the boot disk.
	// See [AmbiguousError].
	Add bool

	// Volume names one of the VM's volumes. It is brought to Slot, from unusedN or another slot, or else removed.
	Volume VolumeID

	// Remove detaches or destroys Volume. It acts only on that volume, and only in Slot or among the unused ones, so a
	// disk that takes the slot or the unusedN number later is safe.
	Remove Removal
}

// Removal says how a disk is taken off a VM. The zero value keeps the disk.
type Removal string

// The ways to remove a disk.
const (
	Detach  Removal = "detach"  // keep the data, as unusedN
	Destroy Removal = "destroy" // delete the data
)

func (r Removal) check(volume VolumeID) error {
	if r != Detach && r != Destroy {
		return fmt.Errorf("the removal %.40q is neither %q nor %q", r, Detach, Destroy)
	}
	if volume == "" {
		return fmt.Errorf("to %s a disk, name its Volume too, as a slot may come to hold another", r)
	}
	return nil
}

// Validate checks what can be checked without the VM. Its errors match [ErrRefused].
func (w Want) Validate() error {
	check := w.checkKeep
	if w.Remove != "" {
		check = w.checkRemove
	}
	if err := cmp.Or(w.checkNames(), check()); err != nil {
		return refuse("disk %.80s: %w", cmp.Or(string(w.Slot), string(w.Volume), "without a slot"), err)
	}
	return nil
}

func (w Want) checkNames() error {
	for _, slot := range []Slot{w.Slot, w.From} {
		if slot != "" && slot != Boot && !slot.Valid() {
			return slotError(string(slot))
		}
	}
	for _, volume := range []VolumeID{w.Import, w.Volume} {
		// A comma would start an option, and the server cannot print a name with "=".
		_, ok := Drive{text: string(volume)}.Volume()
		if volume != "" && (!ok || strings.ContainsAny(string(volume), ",=\r\n")) {
			return fmt.Errorf("%.200q is not a volume ID: write storage:name, without \",\" or \"=\"", volume)
		}
	}
	for _, storage := range []string{w.Storage, w.ImportStorage} {
		if storage != "" && !storageID.MatchString(storage) {
			return fmt.Errorf("%.80q is not the name of a storage", storage)
		}
	}
	return nil
}

func (w Want) checkRemove() error {
	if len(w.Options.Clear) == 0 {
		w.Options.Clear = nil
	}
	if err := w.Remove.check(w.Volume); err != nil {
		return err
	}
	switch {
	case w.Slot == Boot:
		return fmt.Errorf("to %s the boot disk, name its slot", w.Remove)
	case w.Remove == Detach && !w.attaches():
		return errors.New("to detach a disk, name the slot that it is attached to")
	case !reflect.DeepEqual(w, Want{Slot: w.Slot, Volume: w.Volume, Remove: w.Remove}):
		return errors.New("a removal takes only Slot and Volume")
	}
	return nil
}

func (w Want) checkKeep() error {
	switch {
	case !w.attaches():
		return errors.New("name the slot that the disk should be attached to, such as scsi1 or disks.Boot")
	case w.Size < 0:
		return fmt.Errorf("the size %s is negative", w.Size)
	case w.Size > 0 && w.Size < KiB && w.sized():
		return fmt.Errorf("the size is %d bytes: write %[1]d * disks.GiB if that is what you mean", int64(w.Size))
	case w.Size > maxDiskSize:
		return fmt.Errorf("the size %s is over the limit of %s", w.Size, maxDiskSize)
	case w.Options.Media == MediaCDROM:
		return errors.New("a want describes a disk; set CD-ROMs in the VM's config")
	case w.Options.MSCert != "":
		return errors.New("ms-cert is kept by Proxmox as it enrols certificates; leave MSCert unset")
	case slices.Contains(w.Options.Clear, "size"), slices.Contains(w.Options.Clear, "import-from"):
		return errors.New("size and import-from cannot be cleared: leave Size or Import unset")
	}
	return cmp.Or(w.checkSource(), w.checkOptions())
}

// maxDiskSize is as far as the floating point of the server's size arithmetic is exact.
const maxDiskSize = 8192 * TiB

func (w Want) checkSource() error {
	existing, fresh := w.From != "" || w.Volume != "", w.Add || w.Import != ""
	switch {
	case w.From != "" && w.Volume != "":
		return errors.New("both From and Volume say which disk to use: set one")
	case existing && fresh:
		return errors.New("an existing disk (From, Volume) and a new one (Add, Import) exclude each other")
	case w.Slot == Boot && (existing || fresh):
		return errors.New("the boot disk is there already: name a slot such as scsi0 to use From, Volume, Add or Import")
	case w.From != "" && (!w.Slot.Bus().guest() || w.From != Boot && !w.From.Bus().guest()):
		return errors.New("a disk moves only between ide, sata, scsi and virtio slots; to attach an unused one, set Volume")
	case w.Volume != "" && w.Storage != "" && w.Storage != w.Volume.Storage():
		return errors.New("a volume gets a new ID on another storage: attach it first, then set Storage in place of Volume")
	case w.Import != "" && w.Slot.Bus() == EFIDisk && (w.Options.EFIType == "" || w.Options.PreEnrolledKeys == nil):
		return errors.New("an import needs the options EFIType and PreEnrolledKeys")
	case w.Import != "" && w.Slot.Bus() == TPMState && w.Options.TPMVersion == "":
		return errors.New("an import needs the option TPMVersion")
	}
	return nil
}

// checkOptions tries the options on an empty drive. Any bus may turn out to be the boot disk's, and scsi and ide
// between them take every option.
func (w Want) checkOptions() error {
	try := func(slot Slot) error {
		_, err := Drive{slot, "none"}.with(w.Options)
		return err
	}
	if w.Slot != Boot {
		return try(w.Slot)
	}
	if try("ide0") == nil {
		return nil
	}
	return try("scsi0")
}

// attaches reports whether the want names a slot in which a drive is attached.
func (w Want) attaches() bool { return w.Slot != "" && w.Slot.Bus() != Unused }

func (w Want) sized() bool { return w.Slot == Boot || w.Slot.Bus().guest() }

// checkWants checks each want, and that no two name one volume.
func checkWants(wants []Want) error {
	named := map[VolumeID]bool{}
	for _, w := range wants {
		if err := w.Validate(); err != nil {
			return err
		}
		if w.Volume != "" && named[w.Volume] {
			return refuse("two wants name the volume %s: keep one", w.Volume)
		}
		named[w.Volume] = true
	}
	return nil
}
