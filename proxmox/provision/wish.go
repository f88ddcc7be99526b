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
)

// wish is a goal in placement's terms.
type wish struct {
	placement.Request
	copies []*machine
	// slots maps the name of a disk in the request to the slot by which the goal wants it.
	slots map[string]disks.Slot
}

// wish also finds what would fail only after the clone, such as a disk that would have to shrink.
func (p *Provisioner) wish(ctx context.Context, l *listing, g *goal, found map[string][]*machine) (w wish, err error) {
	w = wish{Request: placement.Request{Key: g.id.name, Rules: g.Placement}, slots: map[string]disks.Slot{}}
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
	if c := g.CloudInit; c != nil && c.Native == nil {
		w.Seed = placement.Seed{Content: placement.Content(c.content()), Storage: c.Storage}
	}

	var template *machine
	if len(w.copies) > 0 {
		template = w.copies[0]
	}
	s, err := g.foresee(l, template, mark{})
	if err != nil {
		return w, err
	}
	if err := w.addDisks(g, s); err != nil {
		return w, err
	}
	return w, w.addHardware(g, s.config.Clone())
}

// foresee is the scene that the claim will leave, as far as it can be known.
func (g *goal) foresee(l *listing, template *machine, m mark) (*scene, error) {
	s := &scene{machine: &machine{mark: m, pool: g.Pool}, cluster: l, status: proxmox.VMStatus{State: proxmox.VMStopped}}
	if _, imported := g.Source.(Image); imported {
		s.image = "storage:import/image.raw"
	}
	if template == nil {
		config, err := g.emptyConfig()
		if err != nil {
			return nil, err
		}
		s.ref.ID, s.config = lowestVMID, proxmox.NewVMConfig(config.Values())
		return s, nil
	}
	values := template.config.Values()
	maps.DeleteFunc(values, func(key, _ string) bool { return key == "template" || disks.Slot(key).Bus() == disks.Unused })
	s.ref, s.config = template.ref, proxmox.NewVMConfig(values) // under the template's ID, its volumes count as its own
	return s, nil
}

func (w *wish) addDisks(g *goal, s *scene) error {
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
	_, err := disks.NewPlan(s.ref.ID, s.config.Disks, wants)
	return err
}

func (w *wish) addHardware(g *goal, config *proxmox.VMConfig) error {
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
				return hopeless.errorf("%w: CloudInit.Network.Interfaces[%d] has no MAC, and the VM would have no net%[2]d: add it to NICs",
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

// granted keeps of a decision's disks those that the goal wants, under the goal's names for them.
func (w wish) granted(d placement.Decision) *decision {
	placed := d.Disks
	d.Disks = nil
	for _, disk := range placed {
		if slot, ok := w.slots[disk.Name]; ok {
			disk.Name = string(slot)
			d.Disks = append(d.Disks, disk)
		}
	}
	out := &decision{Decision: d}
	for _, template := range w.copies {
		if d.Clone != nil && template.ref.ID == d.Clone.VMID {
			out.template = template
		}
	}
	return out
}

func sourceOf(m *machine) placement.Source {
	source := placement.Source{VMID: m.ref.ID, Node: m.ref.Node}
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
		source.LocalDevices = source.LocalDevices || device.Host != "" && device.Host != "spice"
	}
	return source
}
