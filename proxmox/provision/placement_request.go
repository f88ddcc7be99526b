package provision

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// placementRequest is a spec in placement's terms.
type placementRequest struct {
	placement.Request
	copies []*vmRecord
	// slots maps the name of a disk in the request to the slot by which the spec wants it.
	slots map[string]disks.Slot
}

// placementRequest also finds what would fail only after the clone, such as a disk that would have to shrink.
func (p *Provisioner) placementRequest(ctx context.Context, l *listing, g *desired, found map[string][]*vmRecord) (w placementRequest, err error) {
	w = placementRequest{Request: placement.Request{Key: g.id.Name, Rules: g.Placement}, slots: map[string]disks.Slot{}}
	switch source := g.Source.(type) {
	case Template:
		if w.copies = found[source.fingerprint()]; w.copies == nil {
			if w.copies, err = p.findTemplates(ctx, l, source); err != nil {
				return w, err
			}
			found[source.fingerprint()] = w.copies
		}
		if w.Clone = source.Clone; !w.copies[0].config.Template {
			w.Clone = cmp.Or(w.Clone, placement.CloneFull)
		}
		for _, template := range w.copies {
			w.Templates = append(w.Templates, sourceOf(template))
		}
	case Image:
		if source.Storage != "" {
			w.Storages = append(w.Storages, placement.StorageNeed{Storage: source.Storage, Content: placement.ContentImport})
		}
	case Blank:
		if source.ISO != "" {
			w.Storages = append(w.Storages, placement.StorageNeed{Storage: source.ISO.Storage(), Content: placement.ContentISO})
		}
	}
	if c := g.CloudInit; c != nil && c.delivery().Content() != "" {
		w.Seed = placement.Seed{Content: placement.Content(c.delivery().Content()), Storage: c.Storage}
	}

	var template *vmRecord
	if len(w.copies) > 0 {
		template = w.copies[0]
	}
	s, err := g.predict(l, template, stored.Mark{})
	if err != nil {
		return w, err
	}
	if err := w.addDisks(g, s); err != nil {
		return w, err
	}
	return w, w.addHardware(g, s.config.Clone())
}

// predict is the observed state that the claim will leave, as far as it can be known.
func (g *desired) predict(l *listing, template *vmRecord, m stored.Mark) (*observed, error) {
	s := &observed{vmRecord: &vmRecord{Guest: claim.Guest{Mark: m, Pool: g.Pool}}, cluster: l, status: proxmox.VMStatus{State: proxmox.VMStopped}}
	if _, imported := g.Source.(Image); imported {
		s.image = "storage:import/image.raw"
	}
	if template == nil {
		config, err := g.emptyConfig()
		if err != nil {
			return nil, err
		}
		s.Ref.ID, s.config = lowestVMID, proxmox.NewVMConfig(config.Values())
		return s, nil
	}
	values := template.config.Values()
	maps.DeleteFunc(values, func(key, _ string) bool { return key == "template" || disks.Slot(key).Bus() == disks.Unused })
	s.Ref, s.config = template.Ref, proxmox.NewVMConfig(values) // under the template's ID, its volumes count as its own
	return s, nil
}

func (w *placementRequest) addDisks(g *desired, s *observed) error {
	wants := g.wants(s)
	for i, want := range wants {
		if want.Remove != "" {
			continue
		}
		name := string(want.Slot)
		if drive, ok := s.config.Disks.Get(cmp.Or(want.From, want.Slot)); ok {
			name = string(drive.Slot())
		} else {
			wants[i].Storage = cmp.Or(want.Storage, "storage") // placement is about to choose it
		}
		if _, exists := s.config.Disks.Get(disks.Slot(name)); !exists || want.Size != 0 || want.Storage != "" {
			w.slots[name] = want.Slot
			w.Disks = append(w.Disks, placement.Disk{Name: name, SizeBytes: int64(want.Size), Storage: want.Storage})
		}
		if want.Import != "" && want.Import != s.image {
			w.Storages = append(w.Storages, placement.StorageNeed{Storage: want.Import.Storage()})
		}
	}
	_, err := disks.NewPlan(s.Ref.ID, s.config.Disks, wants)
	return err
}

func (w *placementRequest) addHardware(g *desired, config *proxmox.VMConfig) error {
	if err := config.Overlay(g.config); err != nil {
		return err
	}
	w.CPUs, w.MemoryMiB = size(config)
	for _, nic := range config.NICs {
		if nic.Bridge != "" {
			w.Bridges = append(w.Bridges, nic.Bridge)
		}
	}
	slices.Sort(w.Bridges)
	w.PCIMappings = pciMappings(config)

	if c := g.CloudInit; c != nil && c.Network != nil {
		for i, device := range c.Network.Interfaces {
			if _, ok := config.NICs[i]; !ok && device.MAC == nil {
				return retry.Permanent.Errorf("%w: CloudInit.Network.Interfaces[%d] has no MAC, and the VM would have no net%[2]d: add it to NICs",
					proxmox.ErrInvalid, i)
			}
		}
	}
	return nil
}

func pciMappings(config *proxmox.VMConfig) (names []string) {
	for _, device := range config.PCI {
		if device.Mapping != "" {
			names = append(names, device.Mapping)
		}
	}
	slices.Sort(names)
	return names
}

// toDecision keeps of a decision's disks those that the spec wants, under the spec's names for them.
func (w placementRequest) toDecision(d placement.Decision) *decision {
	placed := d.Disks
	d.Disks = nil
	for _, disk := range placed {
		if slot, ok := w.slots[disk.Name]; ok {
			disk.Name = string(slot)
			d.Disks = append(d.Disks, disk)
		}
	}
	out := &decision{Decision: d}
	for _, unchecked := range d.Unchecked {
		out.warnings = append(out.warnings, "placement could not check "+unchecked)
	}
	for _, template := range w.copies {
		if d.Clone != nil && template.Ref.ID == d.Clone.VMID {
			out.template = template
		}
	}
	return out
}

func sourceOf(m *vmRecord) placement.Source {
	source := placement.Source{VMID: m.Ref.ID, Node: m.Ref.Node}
	for drive := range m.config.Disks.All() {
		volume, isVolume := drive.Volume()
		bytes, _ := drive.Size()
		switch kind := drive.Kind(); {
		case drive.Slot().Bus() == disks.Unused:
		case kind == disks.KindPassthrough, kind == disks.KindHostCDROM:
			source.LocalDevices = true
		case kind == disks.KindISO:
			source.ISOStorages = append(source.ISOStorages, volume.Storage())
		case isVolume:
			v := placement.Volume{
				Name: string(drive.Slot()), Storage: volume.Storage(), SizeBytes: int64(bytes),
				Copied: kind == disks.KindCloudInit || drive.Slot() == tpmSlot, Linked: kind == disks.KindLinkedClone,
			}
			if extension := path.Ext(volume.Name()); extension == ".qcow2" || extension == ".vmdk" {
				v.Format = extension[1:]
			}
			source.Volumes = append(source.Volumes, v)
		}
	}
	for _, device := range m.config.PCI {
		source.LocalDevices = source.LocalDevices || device.Host != ""
	}
	for _, device := range m.config.USB {
		source.LocalDevices = source.LocalDevices || (device.Host != "" && device.Host != "spice")
	}
	return source
}
