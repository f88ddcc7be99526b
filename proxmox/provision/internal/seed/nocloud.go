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
type NoCloud struct {
	UserData   []byte
	VendorData []byte
	MetaData   cloudinit.MetaData
	Network    *cloudinit.Network
}

// Render makes each part that the guest's own Parts lack.
func (f NoCloud) Render(g Guest) (Seed, error) {
	files := g.Parts
	if len(files.UserData) == 0 {
		files.UserData = f.UserData
	}
	if len(files.VendorData) == 0 {
		files.VendorData = f.VendorData
	}
	var err error
	if len(files.MetaData) == 0 {
		if files.MetaData, err = f.metaData(g); err != nil {
			return Seed{}, err
		}
	}
	if len(files.NetworkConfig) == 0 && f.Network != nil {
		if files.NetworkConfig, err = f.networkConfig(g); err != nil {
			return Seed{}, err
		}
	}
	fingerprint := stored.Fingerprint(g.UUID,
		string(files.UserData), string(files.MetaData), string(files.NetworkConfig), string(files.VendorData))
	if g.LoadedUserData != nil {
		files.UserData = g.LoadedUserData
	}
	return Seed{Fingerprint: fingerprint, UserData: files.UserData, HasNetwork: len(files.NetworkConfig) > 0, Files: files}, nil
}

func (f NoCloud) metaData(g Guest) ([]byte, error) {
	meta := f.MetaData
	meta.InstanceID = cmp.Or(meta.InstanceID, g.UUID)
	meta.Hostname = cmp.Or(meta.Hostname, g.Hostname)
	meta.Extra = map[string]string{"provider-id": proxmox.ProviderID{UUID: g.UUID}.String()}
	maps.Copy(meta.Extra, f.MetaData.Extra)
	return meta.Render()
}

func (f NoCloud) networkConfig(g Guest) ([]byte, error) {
	network := *f.Network
	network.Interfaces = slices.Clone(network.Interfaces)
	for i, device := range network.Interfaces {
		if device.MAC == nil {
			network.Interfaces[i].MAC = g.MACs[i]
		}
	}
	return network.Render()
}
