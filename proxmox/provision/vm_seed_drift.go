package provision

import (
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/seed"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// seedApplies reports a VM whose seed has been chosen, and is to be compared with the spec's.
func (g *desired) seedApplies(s *observed) bool {
	return s.Mark.Built && !s.Mark.Adopted() && g.CloudInit != nil
}

// hasSameSeed reports whether the spec's seed is the VM's. Native settings also are if the config has them now, as
// after someone changed both by hand.
func (g *desired) hasSameSeed(s *observed) (bool, error) {
	rendered, err := g.render(s)
	if err != nil || rendered.Fingerprint == s.Mark.Seed {
		return err == nil, err
	}
	_, hasDrive := s.config.Disks.CloudInit()
	wasNative := hasDrive && s.Mark.SeedStorage == ""
	if rendered.Settings == nil || !wasNative || rendered.PasswordFingerprint != s.Mark.SeedPassword {
		return false, nil
	}
	config := s.config.Clone()
	if err := config.Overlay(&proxmox.VMConfig{CloudInit: *rendered.Settings}); err != nil {
		return false, err
	}
	return len(config.Changes()) == 0, nil
}

// layOverSettings puts back native settings that were changed by hand.
func (g *desired) layOverSettings(s *observed, config *proxmox.VMConfig) error {
	if !g.seedApplies(s) || g.CloudInit.Native == nil {
		return nil
	}
	if same, err := g.hasSameSeed(s); !same { // OnChange decides
		return err
	}
	return config.Overlay(&proxmox.VMConfig{CloudInit: *g.CloudInit.Native})
}

// noteSeed records in the mark what the seed of a built VM was rendered for, once that is known to be its seed.
func (g *desired) noteSeed(s *observed, m *stored.Mark) error {
	if !g.seedApplies(s) {
		return nil
	}
	if same, err := g.hasSameSeed(s); !same {
		return err
	}
	rendered, err := g.render(s)
	if err != nil {
		return err
	}
	g.noteRendered(s, rendered, m)
	if m.SeedParts != "" {
		m.SeedParts = string(rendered.Parts)
	}
	return nil
}

// noteDelivered is for the write that attaches a seed.
func (g *desired) noteDelivered(s *observed, rendered seed.Seed, m *stored.Mark) {
	g.noteRendered(s, rendered, m)
	g.noteStaticAddresses(m)
	m.SeedParts = string(rendered.Parts)
}

func (g *desired) noteRendered(s *observed, rendered seed.Seed, mark *stored.Mark) {
	mark.Seed, mark.SeedPassword = rendered.Fingerprint, rendered.PasswordFingerprint
	mark.SeedUUID, mark.SeedMACs = s.seedUUID(), stored.MACsOf(g.seedMACs(s))
}
