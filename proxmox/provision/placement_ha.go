package provision

import (
	"fmt"
	"slices"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

// placementWarnings says what would keep HA from recovering a VM that exists. It makes no request.
func (g *desired) placementWarnings(l *listing, vm *vmRecord) []string {
	if g.HA == nil {
		return nil
	}
	var warnings []string
	for drive := range vm.config.Disks.All() {
		volume, ok := drive.Volume()
		if ok && drive.Slot().Bus() != disks.Unused && l.isLocal(volume.Storage()) {
			warnings = append(warnings, fmt.Sprintf("HA cannot start the VM on another node: %s is on %s, which is not shared",
				drive.Slot(), volume.Storage()))
		}
	}
	return warnings
}

// isLocal is false for a storage that the caller cannot see.
func (l *listing) isLocal(storage string) bool {
	return slices.ContainsFunc(l.Storages, func(s proxmox.StorageResource) bool { return s.Name == storage && !s.Shared })
}
