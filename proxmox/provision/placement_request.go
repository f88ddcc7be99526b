package provision

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/noun"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// placementRequest is a spec in placement's terms.
type placementRequest struct {
	placement.Request
	spec    *desired
	cluster *listing
	copies  []*vmRecord
	// slots maps the name of a disk in the request to the slot by which the spec wants it.
	slots    map[string]disks.Slot
	imports  []disks.VolumeID // that disks are yet to be filled from
	warnings []string
}

func newPlacementRequest(l *listing, g *desired) placementRequest {
	w := placementRequest{spec: g, cluster: l, slots: map[string]disks.Slot{}}
	w.Request = placement.Request{Key: g.key(), Container: g.isContainer(), Rules: g.Placement, PreferShared: g.HA != nil}
	if c := g.CloudInit; c != nil && c.delivery().Content() != "" {
		w.Seed = placement.Seed{Content: placement.Content(c.delivery().Content()), Storage: c.Storage}
	}
	return w
}

// placementRequest also finds what would fail only after the clone, such as a disk that would have to shrink.
func (p *Provisioner) placementRequest(ctx context.Context, l *listing, g *desired) (w placementRequest, err error) {
	w = newPlacementRequest(l, g)
	var template *vmRecord
	switch source := g.Source.(type) {
	case Template:
		w.copies, err = readForListing(ctx, &p.inventory, readKey{kind: "template", name: fmt.Sprint(source.fingerprint(), source.ExactTags, source.container)}, l, func() ([]*vmRecord, error) {
			copies, err := p.findTemplates(ctx, l, source)
			if err != nil {
				return nil, err
			}
			return p.atSnapshot(ctx, source, copies)
		})
		if err != nil {
			return w, err
		}
		template = w.copies[0]
		if w.Clone = source.Clone; !template.config.Template {
			w.Clone = cmp.Or(w.Clone, placement.CloneFull)
		}
		for _, vm := range w.copies {
			w.Templates = append(w.Templates, source.asCloned(w.source(vm)))
		}
	case Archive:
		w.addArchive(source)
	case Blank:
		if source.ISO != "" {
			w.Storages = append(w.Storages, placement.StorageNeed{Storage: source.ISO.Storage(), Content: placement.ContentISO})
		}
	}
	if template == nil {
		w.addArch()
	}
	s, err := g.predict(l, template, stored.Mark{})
	if err != nil {
		return w, err
	}
	if err := w.addConfig(s); err != nil {
		return w, err
	}
	if err := p.addAttachments(ctx, &w); err != nil {
		return w, err
	}
	p.ruleOutProcessors(ctx, &w, s.config)
	return w, p.checkFiles(ctx, &w, w.copies)
}

// existingRequest asks for a place for a half-built VM, whatever was decided for it before.
func (p *Provisioner) existingRequest(ctx context.Context, l *listing, g *desired, s *observed) (placementRequest, error) {
	w := newPlacementRequest(l, g)
	w.Existing = new(w.source(s.vmRecord))
	if err := w.addConfig(s.marked(stored.Mark{})); err != nil {
		return w, err
	}
	if err := p.addAttachments(ctx, &w); err != nil {
		return w, err
	}
	p.ruleOutProcessors(ctx, &w, s.config)
	return w, p.checkFiles(ctx, &w, []*vmRecord{s.vmRecord})
}

func (w *placementRequest) ruleOut(node string, cause placement.Cause, format string, args ...any) {
	w.Unfit = append(w.Unfit, placement.Reason{Node: node, Cause: cause, Message: fmt.Sprintf(format, args...)})
}

// source adds the architecture that a VM needs. Without one in its config, that is its node's.
func (w *placementRequest) source(vm *vmRecord) placement.Source {
	source := sourceOf(vm)
	arch := cmp.Or(w.spec.config.Extra["arch"], vm.config.Extra["arch"], w.cluster.arch(vm.Ref.Node))
	if w.hasNodeOf(arch) || arch == w.cluster.arch(vm.Ref.Node) { // otherwise it is meant to be emulated
		source.Arch = arch
	}
	return source
}

// addArch is for an image or an ISO, which does not say what it runs on. Where there is a choice it is taken to be x86.
func (w *placementRequest) addArch() {
	arch := cmp.Or(w.spec.config.Extra["arch"], archX86)
	if !w.hasNodeOf(arch) {
		return
	}
	for _, n := range w.cluster.Nodes {
		if has := w.cluster.arch(n.Name); has != arch {
			w.ruleOut(n.Name, placement.CauseCPU, "is %s, and the %s is taken to be %s: name only such nodes in Placement.Nodes if it is not",
				has, noun.Of(w.Container), arch)
		}
	}
}

func (w *placementRequest) hasNodeOf(arch string) bool {
	return slices.ContainsFunc(w.cluster.Nodes, func(n proxmox.NodeResource) bool {
		return allows(w.Rules, n.Name) && w.cluster.arch(n.Name) == arch
	})
}

func (w *placementRequest) addConfig(s *observed) error {
	if err := w.addDisks(w.spec, s); err != nil {
		return err
	}
	return w.addHardware(w.spec, s.config.Clone())
}

// addImage needs a storage for the image's file.
func (w *placementRequest) addImage(image Image) {
	if image.Volume != "" {
		w.imports = append(w.imports, image.Volume)
	}
	w.needStorage(image.Storage, proxmox.ContentImport)
}

// needStorage needs the named storage, or else any, for a kind of file.
func (w *placementRequest) needStorage(storage string, content proxmox.Content) {
	if storage != "" {
		w.Storages = append(w.Storages, placement.StorageNeed{Storage: storage, Content: placement.Content(content)})
		return
	}
	online := w.cluster.onlineNodes()
	without := slices.DeleteFunc(slices.Clone(online), func(node string) bool {
		_, err := w.cluster.storageFor(node, content)
		return err == nil
	})
	if len(without) == len(online) { // the file's own error says how to add one
		return
	}
	for _, node := range without {
		w.ruleOut(node, placement.CauseStorage, "has no active storage for %s content that the token can see", content)
	}
}

// predict is the observed state that the claim will leave, as far as it can be known.
func (g *desired) predict(l *listing, template *vmRecord, m stored.Mark) (*observed, error) {
	if g.isContainer() {
		return g.predictContainer(l, template, m)
	}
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
	if g.isContainer() {
		return w.addMounts(g, s)
	}
	wants := g.wants(s)
	_, hasBootDisk := s.config.Disks.Boot()
	hasBootDisk = hasBootDisk || slices.ContainsFunc(wants, func(want disks.Want) bool { return want.Slot == g.firstDiskSlot() })
	for i, want := range wants {
		if want.Remove != "" {
			continue
		}
		name := string(want.Slot)
		if drive, ok := s.config.Disks.Get(cmp.Or(want.From, want.Slot)); ok {
			name = string(drive.Slot())
		}
		_, exists := s.config.Disks.Get(disks.Slot(name))
		if !exists {
			wants[i].Storage = cmp.Or(want.Storage, "storage") // placement is about to choose it
			w.addImport(want.Import, s)
		}
		besideBootDisk := (want.Slot == efiSlot || want.Slot == tpmSlot) && hasBootDisk
		if (!exists && !besideBootDisk) || want.Size != 0 || want.Storage != "" {
			w.slots[name] = want.Slot
			w.Disks = append(w.Disks, placement.Disk{Name: name, SizeBytes: int64(want.Size), Storage: want.Storage})
		}
	}
	_, err := disks.NewPlan(s.Ref.ID, s.config.Disks, wants)
	return err
}

func (w *placementRequest) addImport(from disks.VolumeID, s *observed) {
	image, imported := w.spec.Source.(Image)
	switch {
	case from == "":
	case imported && from == s.image:
		w.addImage(image)
	default:
		w.Storages = append(w.Storages, placement.StorageNeed{Storage: from.Storage()})
		w.imports = append(w.imports, from)
	}
}

func (w *placementRequest) addHardware(g *desired, config *proxmox.VMConfig) error {
	if err := config.Overlay(g.config); err != nil {
		return err
	}
	w.CPUs, w.MemoryMiB = size(config)
	w.Bridges, w.PCIMappings = bridgesOf(config), pciMappings(config)

	if c := g.CloudInit; c != nil && c.Network != nil {
		for i, device := range c.Network.Interfaces {
			if _, ok := config.NICs[i]; !ok && device.MAC == nil && device.MatchName == "" {
				return retry.Permanent.Errorf("%w: CloudInit.Network.Interfaces[%d] has no MAC, and the VM would have no net%[2]d: add it to NICs",
					proxmox.ErrInvalid, i)
			}
		}
	}
	return nil
}

func bridgesOf(config *proxmox.VMConfig) (names []string) {
	for _, nic := range config.NICs {
		if nic.Bridge != "" {
			names = append(names, nic.Bridge)
		}
	}
	slices.Sort(names)
	return names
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
	out := &decision{Decision: d, cpus: w.CPUs, memoryMiB: w.MemoryMiB}
	out.Disks = nil
	for _, disk := range d.Disks {
		if slot, ok := w.slots[disk.Name]; ok {
			disk.Name = string(slot)
			out.Disks = append(out.Disks, disk)
		}
	}
	for _, template := range w.copies {
		if d.Clone != nil && template.Ref.ID == d.Clone.VMID {
			out.template = template
		}
	}
	for _, unchecked := range d.Unchecked {
		out.warnings = append(out.warnings, "could not check "+unchecked)
	}
	out.warnings = slices.Concat(out.warnings, w.warnings, w.haWarnings(d, out.template))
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
			if format := formatOf(volume); format != disks.FormatRaw {
				v.Format = string(format)
			}
			source.Volumes = append(source.Volumes, v)
		}
	}
	m.addMountsTo(&source)
	for _, device := range m.config.PCI {
		source.LocalDevices = source.LocalDevices || device.Host != ""
	}
	for _, device := range m.config.USB {
		source.LocalDevices = source.LocalDevices || (device.Host != "" && device.Host != "spice")
	}
	return source
}
