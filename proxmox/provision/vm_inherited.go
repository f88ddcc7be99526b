package provision

import (
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// hasNativeSeed reports a VM whose cloud-init settings the provisioner wrote as its seed. The VM may be nil.
func (m *vmRecord) hasNativeSeed() bool {
	return m != nil && m.Mark.Seed != "" && m.Mark.SeedStorage == ""
}

// dropInherited takes from a new clone what was meant for its source alone. A seed holds the source's secrets and
// addresses. A template with its base's tags would pass for a copy of the base.
func (g *desired) dropInherited(s *observed, next *proxmox.VMConfig, m *stored.Mark) error {
	if _, cloned := g.Source.(Template); !cloned || m.Built || m.Adopted() {
		return nil
	}
	if g.op == opEnsureTemplate && g.Tags == nil && m.State == stored.New {
		next.Tags = nil
	}
	next.CloudInit.Custom = withoutSeedFiles(next.CloudInit.Custom)
	if m.InheritedSettings {
		m.InheritedSettings = false
		next.CloudInit.User, next.CloudInit.SSHAuthorizedKeys, next.CloudInit.IPConfigs = "", nil, nil
		if err := next.Set("cipassword", ""); err != nil {
			return err
		}
	}
	for drive := range s.config.Disks.All() {
		volume, _ := drive.Volume()
		if _, isSeed := stored.ParseSeedName(volume); !isSeed {
			continue
		}
		// An empty tray is allowed under protection, and the clone's own seed can take it.
		if err := next.SetCDROM(drive.Slot(), ""); err != nil {
			return err
		}
	}
	return nil
}

func withoutSeedFiles(custom proxmox.CloudInitSnippets) proxmox.CloudInitSnippets {
	for _, file := range []*disks.VolumeID{&custom.User, &custom.Network, &custom.Meta, &custom.Vendor} {
		if _, isSeed := stored.ParseSeedName(*file); isSeed {
			*file = ""
		}
	}
	return custom
}
