package seed

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// IsDrive reports a drive from which cloud-init would read: Proxmox's generated one, or an ISO of ours, which a
// template may have passed on.
func IsDrive(drive disks.Drive) bool {
	volume, _ := drive.Volume()
	_, ours := stored.ParseSeedName(volume)
	return drive.Slot().Bus() != disks.Unused && (ours || drive.Kind() == disks.KindCloudInit)
}

// Drive returns the first drive of a config for which IsDrive holds.
func Drive(config *proxmox.VMConfig) (disks.Drive, bool) {
	for drive := range config.Disks.All() {
		if IsDrive(drive) {
			return drive, true
		}
	}
	return disks.Drive{}, false
}

// LacksController reports a config whose seed would be the only drive on Proxmox's default SCSI controller, for which
// cloud kernels have no driver.
func LacksController(config *proxmox.VMConfig, os cloudinit.OS) bool {
	for drive := range config.Disks.All() {
		if drive.Slot().Bus() == disks.SCSI {
			return false
		}
	}
	return config.SCSIController == "" && bus(config, os) == disks.SCSI
}

// bus is one whose CD-ROMs a cloud kernel can see. Only the classic machine has real IDE. Elsewhere "ide" and "sata"
// are AHCI, for which Debian 12's has no driver. Windows has one for AHCI, and none for SCSI.
func bus(config *proxmox.VMConfig, os cloudinit.OS) disks.Bus {
	arm := strings.HasPrefix(config.Machine.Type, "virt") || config.Extra["arch"] == "aarch64"
	if !arm && (os == cloudinit.Windows || !strings.Contains(config.Machine.Type, "q35")) {
		return disks.IDE
	}
	return disks.SCSI
}

// Slot checks the slot that the spec names, or else chooses one. It prefers the place of the seed that is there, so
// that the boot order stays as it is. On SCSI it counts down, clear of the disks that are added later.
func Slot(config *proxmox.VMConfig, os cloudinit.OS, named disks.Slot, wantedForDisk func(disks.Slot) bool) (disks.Slot, error) {
	free := func(slot disks.Slot) bool {
		drive, taken := config.Disks.Get(slot)
		return !wantedForDisk(slot) && (!taken || IsDrive(drive) || drive.Kind() == disks.KindEmptyTray)
	}
	if named != "" {
		if !free(named) {
			return "", fmt.Errorf("the seed's slot %s holds another drive: choose a free one, or leave it unset", named)
		}
		return named, nil
	}

	visible := bus(config, os)
	virtioSCSI := strings.HasPrefix(config.SCSIController, "virtio-scsi")
	var slots []disks.Slot
	for drive := range config.Disks.All() {
		on := drive.Slot().Bus()
		if IsDrive(drive) && (on == visible || (on == disks.SCSI && virtioSCSI)) {
			slots = append(slots, drive.Slot())
		}
	}
	if visible == disks.IDE {
		slots = append(slots, "ide2", "ide3", "ide0", "ide1")
	}
	last := 6 // the other controllers have fewer units
	if virtioSCSI {
		last = 30
	}
	for i := last; i > 0; i-- {
		slots = append(slots, disks.Slot(fmt.Sprint("scsi", i)))
	}
	if i := slices.IndexFunc(slots, free); i >= 0 {
		return slots[i], nil
	}
	return "", errors.New("no slot is free for the seed: name one in CloudInit.Slot")
}
