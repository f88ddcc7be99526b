package seed

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// NoCloud is the format of cloud-init's NoCloud data source.
type NoCloud cloudinit.Guest

// Render makes each part that the guest's own Parts lack.
func (f NoCloud) Render(g Guest) (Seed, error) {
	files := g.Parts
	files.UserData, files.VendorData = firstOf(files.UserData, f.UserData), firstOf(files.VendorData, f.VendorData)
	files.NetworkConfig = firstOf(files.NetworkConfig, f.NetworkConfig)
	var err error
	if len(files.MetaData) == 0 {
		if files.MetaData, err = g.complete(f.MetaData).Render(); err != nil {
			return Seed{}, err
		}
	}
	if len(files.NetworkConfig) == 0 && f.Network != nil {
		if files.NetworkConfig, err = g.withMACs(f.Network).Render(); err != nil {
			return Seed{}, err
		}
	}
	rendered := Seed{Fingerprint: fingerprint(g.UUID, files), Parts: partsOf(g.UUID, files), HasNetwork: len(files.NetworkConfig) > 0}
	files.UserData = firstOf(g.LoadedUserData, files.UserData)
	rendered.UserData, rendered.Files = files.UserData, files
	return rendered, nil
}

func fingerprint(uuid string, files cloudinit.Seed) string {
	return stored.Fingerprint(uuid, string(files.UserData), string(files.MetaData), string(files.NetworkConfig), string(files.VendorData))
}

func firstOf(data, otherwise []byte) []byte {
	if len(data) > 0 {
		return data
	}
	return otherwise
}

// complete gives meta-data its defaults.
func (g Guest) complete(given cloudinit.MetaData) cloudinit.MetaData {
	meta := given
	meta.InstanceID = cmp.Or(meta.InstanceID, g.UUID)
	meta.Hostname = cmp.Or(meta.Hostname, g.Hostname)
	meta.Extra = map[string]string{"provider-id": proxmox.ProviderID{UUID: g.UUID}.String()}
	maps.Copy(meta.Extra, given.Extra)
	return meta
}

// withMACs gives each interface that has no other way to be found the MAC of the NIC with its number.
func (g Guest) withMACs(given *cloudinit.Network) *cloudinit.Network {
	if given == nil {
		return nil
	}
	network := *given
	network.Interfaces = slices.Clone(network.Interfaces)
	for i, device := range network.Interfaces {
		if device.MAC == nil && device.MatchName == "" {
			network.Interfaces[i].MAC = g.MACs[i]
		}
	}
	return &network
}
