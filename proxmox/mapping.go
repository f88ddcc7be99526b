package proxmox

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/pvekit/pvekit/internal/propstr"
)

// DeviceMapping is a name for equivalent PCI or USB devices on several nodes. Through it, a VM gets a device without
// root's rights.
type DeviceMapping struct {
	Name        string         // as [PCIDevice].Mapping or [USBDevice].Mapping refers to it
	Description string         // free text
	Mediated    bool           // each PCI device is shared out as mediated devices
	Devices     []MappedDevice // on all nodes
}

// MappedDevice is one device behind a [DeviceMapping].
type MappedDevice struct {
	Node string // that has the device
	Path string // its PCI addresses or USB port; a USB device may be known by its ID alone
	ID   string // "vendor:device"
}

// Nodes returns the nodes that have such a device, by name.
func (m DeviceMapping) Nodes() []string {
	return slices.Compact(slices.Sorted(slices.Values(convert(m.Devices, func(d MappedDevice) string { return d.Node }))))
}

type mappingRow struct {
	ID, Description flexString
	MDev            flexBool
	Map             []string
}

func (r mappingRow) mapping() DeviceMapping {
	return DeviceMapping{
		Name: string(r.ID), Description: string(r.Description), Mediated: bool(r.MDev),
		Devices: convert(r.Map, func(text string) MappedDevice {
			options := maps.Collect(propstr.All(text))
			return MappedDevice{Node: options["node"], Path: options["path"], ID: options["id"]}
		}),
	}
}

// PCIMappings returns the PCI mappings that the caller may use or audit, by name.
func (s *ClusterService) PCIMappings(ctx context.Context) ([]DeviceMapping, error) {
	return s.mappings(ctx, "pci")
}

// USBMappings returns the USB mappings that the caller may use or audit, by name.
func (s *ClusterService) USBMappings(ctx context.Context) ([]DeviceMapping, error) {
	return s.mappings(ctx, "usb")
}

func (s *ClusterService) mappings(ctx context.Context, kind string) ([]DeviceMapping, error) {
	rows, err := get[[]mappingRow](ctx, s.c, pathOf("cluster", "mapping", kind), nil)
	slices.SortFunc(rows, func(a, b mappingRow) int { return cmp.Compare(a.ID, b.ID) })
	return convert(rows, mappingRow.mapping), err
}
