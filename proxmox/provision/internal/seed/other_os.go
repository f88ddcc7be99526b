package seed

import (
	"errors"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// OtherOS is the format of a system without cloud-init.
type OtherOS cloudinit.Guest

// Render takes the guest's own Parts as input, so that an Ignition config among them gets the host name and the network.
func (f OtherOS) Render(g Guest) (Seed, error) {
	in := cloudinit.Guest(f)
	in.MetaData, in.Network = g.complete(f.MetaData), g.withMACs(f.Network)
	in.UserData, in.VendorData = firstOf(g.Parts.UserData, f.UserData), g.Parts.VendorData
	if len(g.Parts.NetworkConfig) > 0 {
		in.Network, in.NetworkConfig = nil, g.Parts.NetworkConfig
	}
	files, err := in.Seed()
	if err != nil {
		return Seed{}, err
	}
	files.MetaData = firstOf(g.Parts.MetaData, files.MetaData)
	// Ignition's user-data holds the host name and the network too. A plan names each by itself.
	network, err := cloudinit.Guest{OS: f.OS, MetaData: cloudinit.MetaData{InstanceID: g.UUID}, Network: in.Network}.Seed()
	if err != nil {
		return Seed{}, err
	}
	rendered := Seed{
		Fingerprint: stored.Fingerprint(string(f.OS), fingerprint(g.UUID, files)),
		Parts: partsOf(g.UUID, cloudinit.Seed{
			UserData: in.UserData, MetaData: files.MetaData, NetworkConfig: append(network.UserData, files.NetworkConfig...),
		}),
		HasNetwork: len(files.NetworkConfig) > 0,
	}
	if g.LoadedUserData != nil {
		in.UserData = g.LoadedUserData
		loaded, err := in.Seed()
		if err != nil {
			return Seed{}, err
		}
		files.UserData = loaded.UserData
	}
	rendered.UserData, rendered.Files = in.UserData, files
	if f.OS == cloudinit.Windows {
		rendered.Files = configDrive(files)
	}
	return rendered, nil
}

// configDrive lays files out for cloudbase-init.
type configDrive cloudinit.Seed

func (d configDrive) ISO() ([]byte, error) { return cloudinit.Seed(d).ConfigDrive() }

func (configDrive) Snippets(string, string) ([]cloudinit.Snippet, string, error) {
	return nil, "", errors.New("a seed for Windows needs the ISO")
}
