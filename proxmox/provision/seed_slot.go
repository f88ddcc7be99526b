package provision

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

// isSeed reports a drive from which cloud-init would read: Proxmox's generated one, or an ISO of ours, which a template
// may have passed on.
func isSeed(drive disks.Drive) bool {
	volume, _ := drive.Volume()
	_, ours := parseSeedName(volume)
	return ours || drive.Kind() == disks.KindCloudInit
}

func (m *machine) seedDrive() (disks.Drive, bool) {
	for drive := range m.config.Disks.All() {
		if isSeed(drive) {
			return drive, true
		}
	}
	return disks.Drive{}, false
}

func hasSCSIDrive(config *proxmox.VMConfig) bool {
	for drive := range config.Disks.All() {
		if drive.Slot().Bus() == disks.SCSI {
			return true
		}
	}
	return false
}

// seedBus is a bus whose CD-ROMs a cloud kernel can see. Only the classic machine has real IDE. Elsewhere "ide" and
// "sata" are AHCI, for which Debian 12's has no driver.
func seedBus(config *proxmox.VMConfig) disks.Bus {
	classic := !strings.Contains(config.Machine.Type, "q35") && !strings.HasPrefix(config.Machine.Type, "virt") &&
		config.Extra["arch"] != "aarch64"
	if classic {
		return disks.IDE
	}
	return disks.SCSI
}

// seedSlot prefers the place of the seed that is there, so that the boot order stays as it is. On SCSI it counts down,
// clear of the disks that are added later.
func (g *goal) seedSlot(config *proxmox.VMConfig) (disks.Slot, error) {
	free := func(slot disks.Slot) bool {
		drive, taken := config.Disks.Get(slot)
		return !g.wantsSlot(slot) && (!taken || isSeed(drive) || drive.Kind() == disks.KindEmptyTray)
	}
	if slot := g.CloudInit.Slot; slot != "" {
		if !free(slot) {
			return "", hopeless.errorf("the seed's slot %s holds another drive: choose a free one, or leave it unset", slot)
		}
		return slot, nil
	}

	bus := seedBus(config)
	virtioSCSI := strings.HasPrefix(config.SCSIController, "virtio-scsi")
	var slots []disks.Slot
	for drive := range config.Disks.All() {
		if on := drive.Slot().Bus(); isSeed(drive) && (on == bus || on == disks.SCSI && virtioSCSI) {
			slots = append(slots, drive.Slot())
		}
	}
	if bus == disks.IDE {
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
	return "", hopeless.errorf("no slot is free for the seed: name one in CloudInit.Slot")
}
