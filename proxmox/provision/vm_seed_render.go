package provision

import (
	"context"
	"errors"
	"net"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/seed"
)

// seedFormat chooses what the guest reads.
func (g *desired) seedFormat() seed.Format {
	c := g.CloudInit
	if c.Native != nil {
		return seed.Settings(*c.Native)
	}
	return seed.NoCloud{UserData: g.userData, VendorData: c.VendorData, MetaData: c.MetaData, Network: c.Network}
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

// seedGuest collects what a seed may depend on.
func (g *desired) seedGuest(s *observed) (seed.Guest, error) {
	in := seed.Guest{UUID: s.uuid(), Hostname: g.id.Name, MACs: map[int]net.HardwareAddr{}}
	for i, nic := range s.config.NICs {
		in.MACs[i] = nic.MAC
	}
	if g.CloudInit.Parts == nil {
		return in, nil
	}
	var err error
	in.Parts, err = g.CloudInit.Parts(s.describe(nil))
	return in, renderError(err)
}

func renderError(err error) error {
	if err == nil {
		return nil
	}
	return retry.Permanent.Errorf("cannot render the seed: %w", err)
}

// render is repeatable, so that a seed which differs from the one in the mark has really changed.
func (g *desired) render(s *observed) (seed.Seed, error) {
	in, err := g.seedGuest(s)
	if err != nil {
		return seed.Seed{}, err
	}
	rendered, err := g.seedFormat().Render(in)
	return rendered, renderError(err)
}

// renderToDeliver adds the user-data that is loaded late.
func (g *desired) renderToDeliver(ctx context.Context, s *observed) (seed.Seed, error) {
	in, err := g.seedGuest(s)
	if err != nil {
		return seed.Seed{}, err
	}
	if len(in.Parts.UserData) == 0 { // Parts has the last word
		if in.LoadedUserData, err = g.loadUserData(ctx); err != nil {
			return seed.Seed{}, err
		}
	}
	rendered, err := g.seedFormat().Render(in)
	return rendered, renderError(err)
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
		return nil, retry.Later.Errorf("cannot load the user-data: %w", err)
	}
	if data, err = cloudinit.Combine(g.CloudInit.Config, data); err != nil {
		return nil, retry.Permanent.Wrap(err)
	}
	return data, nil
}
