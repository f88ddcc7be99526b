package provision

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/seed"
)

// seedFormat chooses what the guest reads.
func (g *desired) seedFormat() seed.Format {
	c := g.CloudInit
	if c.Native != nil {
		return seed.Settings(*c.Native)
	}
	in := c.guest()
	if c.OS != "" {
		return seed.OtherOS(in)
	}
	in.UserData = g.userData
	return seed.NoCloud(in)
}

// delivery chooses how the seed reaches the VM.
func (c CloudInit) delivery() seed.Delivery {
	switch {
	case c.Native != nil:
		return seed.Native{}
	case c.Snippets:
		return seed.Snippets{}
	}
	return seed.ISO{}
}

// seedGuest collects what a seed may depend on. For a built VM that is what the seed was made for.
func (g *desired) seedGuest(s *observed) (seed.Guest, error) {
	in := seed.Guest{UUID: s.seedUUID(), Hostname: g.id.Name, MACs: g.seedMACs(s)}
	if g.CloudInit.Parts == nil {
		return in, nil
	}
	vm := s.describe(nil)
	vm.UUID = in.UUID
	if !strings.EqualFold(vm.Config.SMBIOS.UUID, in.UUID) {
		vm.Config.SMBIOS.UUID = in.UUID
	}
	nics := map[int]proxmox.NIC{}
	for i, mac := range in.MACs {
		nic := vm.Config.NICs[i]
		nic.MAC = mac
		nics[i] = nic
	}
	vm.Config.NICs = nics
	var err error
	in.Parts, err = g.CloudInit.Parts(vm)
	return in, renderError(err)
}

// seedMACs are those that the seed was made for, or else the VM's, with those that the spec names in their place.
func (g *desired) seedMACs(s *observed) map[int]net.HardwareAddr {
	macs := s.Mark.SeedMACs.Map()
	if !s.Mark.Built || s.Mark.SeedUUID == "" {
		clear(macs)
		for i, nic := range s.config.NICs {
			macs[i] = nic.MAC
		}
	}
	for i, nic := range g.config.NICs {
		if _, had := macs[i]; had && nic.MAC != nil {
			macs[i] = nic.MAC
		}
	}
	return macs
}

func renderError(err error) error {
	if err == nil {
		return nil
	}
	return retry.Permanent.Default(fmt.Errorf("cannot render the seed: %w", err))
}

// renderedSeed is the last result of render, with what it came from.
type renderedSeed struct {
	of   *vmRecord
	by   *desired
	seed seed.Seed
}

// render is repeatable, so that a seed which differs from the one in the mark has really changed.
func (g *desired) render(s *observed) (seed.Seed, error) {
	if s.rendered.of == s.vmRecord && s.rendered.by == g { // a password takes long
		return s.rendered.seed, nil
	}
	in, err := g.seedGuest(s)
	if err != nil {
		return seed.Seed{}, err
	}
	rendered, err := g.seedFormat().Render(in)
	if err == nil {
		s.rendered = renderedSeed{of: s.vmRecord, by: g, seed: rendered}
	}
	return rendered, renderError(err)
}

// renderToDeliver adds what is loaded late: the user-data, and the parts from Customize. None of that is in the
// fingerprint.
func (g *desired) renderToDeliver(ctx context.Context, s *observed) (seed.Seed, error) {
	in, err := g.seedGuest(s)
	if err != nil {
		return seed.Seed{}, err
	}
	late, err := g.lateParts(ctx, s)
	if err != nil {
		return seed.Seed{}, err
	}
	in.Parts = withParts(in.Parts, late)
	if len(in.Parts.UserData) == 0 { // Parts has the last word
		if in.LoadedUserData, err = g.loadUserData(ctx); err != nil {
			return seed.Seed{}, err
		}
	}
	rendered, err := g.seedFormat().Render(in)
	if err != nil || g.Customize == nil {
		return rendered, renderError(err)
	}
	plain, err := g.render(s)
	rendered.Fingerprint, rendered.Parts = plain.Fingerprint, plain.Parts
	return rendered, err
}

// loadUserData returns nil for a spec that holds its user-data itself.
func (g *desired) loadUserData(ctx context.Context) ([]byte, error) {
	if g.CloudInit == nil || g.CloudInit.LoadUserData == nil {
		return nil, nil
	}
	data, err := g.CloudInit.LoadUserData(ctx)
	if err == nil && len(data) == 0 {
		err = errors.New("it is empty")
	}
	if err != nil {
		return nil, retry.Later.Default(fmt.Errorf("cannot load the user-data: %w", err))
	}
	if data, err = cloudinit.Combine(g.CloudInit.Config, data); err != nil {
		return nil, retry.Permanent.Wrap(err)
	}
	return data, nil
}
