package provision

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/noun"
	"github.com/pvekit/pvekit/proxmox/provision/internal/seed"
)

// localParts collects what HA would leave behind, since it moves only a VM's config.
type localParts struct {
	cluster             *listing
	noun                noun.Noun
	disks, linked, seed []string
	media               []string
}

func (p *localParts) add(to *[]string, name, storage string) {
	if p.cluster.isLocal(storage) {
		*to = append(*to, name+" on "+storage)
	}
}

func (p *localParts) warnings() (warnings []string) {
	warn := func(parts []string, format string) {
		if len(parts) > 0 {
			warnings = append(warnings, fmt.Sprintf("HA cannot start the %s on another node, as "+format, p.noun, strings.Join(parts, ", ")))
		}
	}
	warn(p.disks, "its disks are not on shared storage (%s): name a shared storage in Disks, or set up ZFS replication")
	warn(p.linked, "it is a linked clone on local storage (%s), which cannot even migrate: "+
		"name a shared storage in Disks, and do not ask for a linked clone")
	warn(p.seed, "its seed is not on shared storage (%s): give a shared storage that content type and name it in "+
		"CloudInit.Storage for a new VM, or set CloudInit.RemoveWhenReady")
	warn(p.media, "it uses files that are not on shared storage (%s): move them to one, copy them to every node, or take them out of the config")
	return warnings
}

func (p *localParts) addFiles(files []disks.VolumeID) {
	for _, file := range files {
		p.add(&p.media, file.Name(), file.Storage())
	}
}

// isThinLVM reports a storage whose linked clones do not depend on their base, and so can migrate.
func (l *listing) isThinLVM(storage string) bool {
	return slices.ContainsFunc(l.Storages, func(s proxmox.StorageResource) bool { return s.Name == storage && s.Type == "lvmthin" })
}

// placementWarnings says what would keep HA from recovering a VM that exists. It makes no request.
func (g *desired) placementWarnings(l *listing, vm *vmRecord) []string {
	if g.HA == nil {
		return nil
	}
	p := localParts{cluster: l, noun: g.noun()}
	seedStays := g.CloudInit == nil || !g.CloudInit.RemoveWhenReady
	for drive := range vm.config.Disks.All() {
		volume, isVolume := drive.Volume()
		slot, kind := string(drive.Slot()), drive.Kind()
		switch {
		case !isVolume || drive.Slot().Bus() == disks.Unused:
		case kind == disks.KindCloudInit: // Proxmox makes it anew at each start
			if seedStays {
				p.addFiles(snippetFiles(vm.config.CloudInit.Custom))
			}
		case seed.IsDrive(drive):
			if seedStays {
				p.add(&p.seed, "the ISO", volume.Storage())
			}
		case kind == disks.KindISO:
			p.add(&p.media, volume.Name(), volume.Storage())
		case g.movesToShared(l, vm, drive):
		case kind == disks.KindLinkedClone:
			p.add(&p.linked, slot, volume.Storage())
		default:
			p.add(&p.disks, slot, volume.Storage())
		}
	}
	for _, volume := range vm.mountedVolumes() {
		p.add(&p.disks, volume.Name(), volume.Storage())
	}
	return p.warnings()
}

// movesToShared reports a disk that the spec is about to take off its local storage.
func (g *desired) movesToShared(l *listing, vm *vmRecord, drive disks.Drive) bool {
	return slices.ContainsFunc(g.Disks, func(w disks.Want) bool {
		wanted, _ := vm.config.Disks.Get(w.Slot)
		return wanted.Slot() == drive.Slot() && w.Storage != "" && !l.isLocal(w.Storage)
	})
}

// haWarnings is placementWarnings for a VM that is yet to be made.
func (w placementRequest) haWarnings(d placement.Decision, template *vmRecord) []string {
	if !w.PreferShared {
		return nil
	}
	p := localParts{cluster: w.cluster, noun: noun.Of(w.Container)}
	for _, disk := range d.Disks {
		var drive disks.Drive
		inherited := false
		if template != nil {
			drive, inherited = template.config.Disks.Get(disks.Slot(disk.Name))
		}
		switch {
		case inherited && drive.Kind() == disks.KindCloudInit:
		case inherited && !d.Clone.Full && !disk.Move && drive.Slot() != tpmSlot && !w.cluster.isThinLVM(disk.Storage):
			p.add(&p.linked, disk.Name, disk.Storage)
		default:
			p.add(&p.disks, disk.Name, disk.Storage)
		}
	}
	if c := w.spec.CloudInit; d.SeedStorage != "" && !c.RemoveWhenReady {
		p.add(&p.seed, "the "+c.delivery().String(), d.SeedStorage)
	}
	p.addFiles(w.spec.filesInUse(template))
	return p.warnings()
}
