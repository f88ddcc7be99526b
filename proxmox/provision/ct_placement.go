package provision

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/propstr"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// diskContent is the content type that a storage needs for the guest's volumes.
func (g *desired) diskContent() proxmox.Content {
	if g.isContainer() {
		return proxmox.ContentContainerRoot
	}
	return proxmox.ContentImages
}

// predictContainer is the observed state that the create or clone call will leave. The template may be nil.
func (g *desired) predictContainer(l *listing, template *vmRecord, m stored.Mark) (*observed, error) {
	ref := proxmox.VMRef{ID: lowestVMID}
	var values map[string]string
	if template == nil {
		config, err := g.newContainerConfig(m)
		if err != nil {
			return nil, err
		}
		values = config.Values()
	} else { // under the template's ID, its volumes count as its own
		ref, values = template.Ref, template.container.config.Values()
		maps.DeleteFunc(values, func(key, _ string) bool { return key == "template" || disks.MountSlot(key).Unused() })
	}
	values["hostname"], values["description"] = g.Name, m.Below(g.Description)
	record := newContainerRecord(ref, g.Pool, proxmox.NewContainerConfig(values))
	record.Mark, record.container.unmade = m, template == nil
	if template == nil {
		record.container.config.Privileged = g.container.Privileged
	}
	return &observed{vmRecord: record, cluster: l, status: proxmox.VMStatus{State: proxmox.VMStopped}}, nil
}

// addMounts is addDisks for a container.
func (w *placementRequest) addMounts(g *desired, s *observed) (err error) {
	wants := g.mountWants(s)
	for i, want := range wants {
		_, exists := s.mounts().Get(want.Slot)
		if want.Remove != "" || want.Volume != "" || (exists && want.Size == 0 && want.Storage == "") {
			continue
		}
		if !exists {
			wants[i].Storage = cmp.Or(want.Storage, "storage") // placement is about to choose it
		}
		w.slots[string(want.Slot)] = disks.Slot(want.Slot)
		w.Disks = append(w.Disks, placement.Disk{Name: string(want.Slot), SizeBytes: int64(want.Size), Storage: want.Storage})
	}
	if s.container.unmade {
		_, err = disks.NewMounts(wants)
	} else {
		_, err = disks.NewMountPlan(s.Ref.ID, s.mounts(), wants)
	}
	return err
}

// addArchive needs the archive's file, or a storage to fetch it to.
func (w *placementRequest) addArchive(a Archive) {
	if a.Volume != "" {
		w.imports = append(w.imports, a.Volume)
	}
	w.needStorage(a.Storage, proxmox.ContentContainerTemplate)
}

// addMountsTo gives a container's source its volumes, and what ties it to its node.
func (m *vmRecord) addMountsTo(source *placement.Source) {
	if !m.isContainer() {
		return
	}
	for mount := range m.mounts().All() {
		volume, isVolume := mount.Volume()
		size, _ := mount.Size()
		shared, _ := mount.Option("shared")
		switch {
		case mount.Slot().Unused():
		case isVolume:
			source.Volumes = append(source.Volumes, placement.Volume{
				Name: string(mount.Slot()), Storage: volume.Storage(), SizeBytes: int64(size), Linked: isLinkedVolume(volume),
			})
		case shared != "1": // a bind mount or a device
			source.LocalDevices = true
		}
	}
	passesDevice := slices.ContainsFunc(sortedKeys(m.container.config.Extra), func(key string) bool {
		return strings.TrimRight(key, "0123456789") == "dev"
	})
	source.LocalDevices = source.LocalDevices || passesDevice
}

func isLinkedVolume(volume disks.VolumeID) bool {
	base, _, below := strings.Cut(volume.Name(), "/")
	return below && strings.HasPrefix(base, "base")
}

// countedCPUs takes one for a container of a provisioner's that has no limit. The listing gives it all of its node's.
func countedCPUs(l *listing, row proxmox.GuestResource) int {
	if row.Container && stored.NameTag.Label(row.Tags) != "" && row.CPUs == l.nodeRow(row.Node).CPUs {
		return 1
	}
	return row.CPUs
}

// containerAtSnapshot returns a container as a clone of its snapshot will get it.
func (p *Provisioner) containerAtSnapshot(ctx context.Context, m *vmRecord, snapshot string) (*vmRecord, error) {
	config, err := p.client.Containers.SnapshotConfig(ctx, m.containerRef(), snapshot)
	if err != nil {
		return nil, err
	}
	values := withoutSnapshotKeys(config.Values())
	for mount := range config.Mounts().All() { // Proxmox gives a copy the size that its volume has now
		volume, _ := mount.Volume()
		now, _ := m.mounts().Find(volume)
		if size, ok := now.Option("size"); ok {
			values[string(mount.Slot())], _ = propstr.Set(mount.String(), "size", size, "volume") // it was read from a config, so it is accepted
		}
	}
	then := newContainerRecord(m.Ref, m.Pool, proxmox.NewContainerConfig(values))
	then.Guest = m.Guest
	return then, nil
}
