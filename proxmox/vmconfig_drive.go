package proxmox

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/propstr"
	"github.com/pvekit/pvekit/internal/qemuconf"
)

// ErrUnsafeDiskChange means that [VMService.Update] was asked to replace, resize, detach or destroy a data disk.
// Nothing was sent. It is an [ErrInvalid].
var ErrUnsafeDiskChange = fmt.Errorf("%w: unsafe disk change", ErrInvalid)

// driveOf gives an unreadable drive for text that is none.
func driveOf(slot disks.Slot, value string) disks.Drive {
	drive, _ := disks.Parse(string(slot), value)
	return drive
}

func isCDROM(d disks.Drive) bool {
	return slices.Contains([]disks.Kind{disks.KindISO, disks.KindEmptyTray, disks.KindHostCDROM}, d.Kind())
}

// isRemovable is true for the drives that hold none of the guest's data.
func isRemovable(d disks.Drive) bool { return isCDROM(d) || d.Kind() == disks.KindCloudInit }

// asCDROM adds the media option, which Proxmox wants for an ISO and adds by itself to an empty tray.
func asCDROM(value string) string {
	if _, ok := propstr.Get(value, "media", "file"); ok || value == "" {
		return value
	}
	return value + ",media=cdrom"
}

func driveOptions(d disks.Drive, without ...string) map[string]string {
	options := qemuconf.Options(string(d.Slot()), d.String())
	for _, name := range append(without, "file", "size") {
		delete(options, name)
	}
	return options
}

// driveSatisfies reports whether writing want would leave have, or did leave it.
func driveSatisfies(have, want disks.Drive) bool {
	sameStorage := disks.VolumeID(have.File()).Storage() == disks.VolumeID(want.File()).Storage()
	haveSize, _ := have.Size()
	switch {
	case have.Kind() == disks.KindUnreadable || want.Kind() == disks.KindUnreadable:
		return false
	case want.Kind() == disks.KindAllocation:
		size, _ := want.AllocationSize()
		fixedSize := want.Slot().Bus() == disks.EFIDisk || want.Slot().Bus() == disks.TPMState
		options := driveOptions(have)
		merged := maps.Clone(options)
		maps.Copy(merged, driveOptions(want, "format"))
		return have.IsDisk() && sameStorage && (fixedSize || size == haveSize) && maps.Equal(options, merged)
	case have.Kind() == disks.KindCloudInit && strings.HasSuffix(want.File(), ":cloudinit"):
		return sameStorage && maps.Equal(driveOptions(have, "media", "format"), driveOptions(want, "media", "format"))
	case have.File() != want.File():
		return false
	case isRemovable(have) && isRemovable(want):
		return maps.Equal(driveOptions(have, "media"), driveOptions(want, "media"))
	}
	return !isResized(have, want) && maps.Equal(driveOptions(have), driveOptions(want))
}

func isResized(have, want disks.Drive) bool {
	haveSize, _ := have.Size()
	wantSize, given := want.Size()
	return given && wantSize != haveSize
}

// checkDriveChanges refuses the writes that Proxmox accepts without a word, and that cost a disk.
func (c *VMConfig) checkDriveChanges(changes []ConfigChange) error {
	before := disks.FromConfig(c.read)
	var errs []error
	for _, change := range changes {
		slot := disks.Slot(change.Key)
		if !slot.Valid() {
			continue
		}
		if danger := c.driveDanger(before, slot, change); danger != "" {
			errs = append(errs, localError(ErrUnsafeDiskChange, "%s: %s", slot, danger))
		}
		old, had := before.CloudInit()
		if had && driveOf(slot, change.New).Kind() == disks.KindCloudInit && driveOf(slot, change.New).File() != old.File() {
			errs = append(errs, invalidSetting(change.Key,
				"remove the cloud-init drive at %s first, in an update of its own", old.Slot()))
		}
	}
	return errors.Join(errs...)
}

func (c *VMConfig) driveDanger(before disks.Set, slot disks.Slot, change ConfigChange) string {
	const advice = "; use ApplyDisks"
	have, want := driveOf(slot, change.Old), driveOf(slot, change.New)
	switch {
	case slot.Bus() == disks.Unused:
		return "changing an unused disk would destroy or lose its volume" + advice
	case change.Old == "" || isRemovable(have):
		return c.doubleAttachment(before, want)
	case change.New == "":
		return "removing the key would detach " + have.File() + advice
	case have.File() != want.File() || isRemovable(want):
		return fmt.Sprintf("writing %q would put it in the place of %s%s", want.File(), have.File(), advice)
	case isResized(have, want):
		return "the size option resizes nothing" + advice + " or Resize"
	}
	return ""
}

func (c *VMConfig) doubleAttachment(before disks.Set, want disks.Drive) string {
	if !want.IsDisk() {
		return ""
	}
	for _, set := range []disks.Set{before, c.Disks} {
		for other := range set.All() {
			if other.File() == want.File() && other.Slot() != want.Slot() && other.Slot().Bus() != disks.Unused {
				return fmt.Sprintf("%s is attached at %s already", want.File(), other.Slot())
			}
		}
	}
	return ""
}
