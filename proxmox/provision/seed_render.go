package provision

import (
	"bytes"
	"cmp"
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox"
)

const passwordRounds = 100_000

// rendered is a seed for one VM.
type rendered struct {
	cloudinit.Seed
	fingerprint string
}

// render is repeatable, so that a seed which differs from the one in the mark has really changed.
func (g *goal) render(s *scene) (rendered, error) {
	c, vm := g.CloudInit, s.describe(nil)
	if c.Native != nil {
		values := (&proxmox.VMConfig{CloudInit: *c.Native}).Values()
		parts := []string{string(byNative), vm.UUID}
		if password := string(c.Native.Password); password != "" {
			// Whoever can read the mark can read all the other parts, so guessing must be slow.
			key, err := pbkdf2.Key(sha256.New, password, []byte("pvekit/1 "+vm.UUID), passwordRounds, sha256.Size)
			if err != nil {
				return rendered{}, err
			}
			parts = append(parts, string(key))
		}
		for _, key := range slices.Sorted(maps.Keys(values)) {
			parts = append(parts, key, values[key])
		}
		return rendered{fingerprint: fingerprint(parts...)}, nil
	}
	seed, err := g.renderFiles(vm)
	if err != nil {
		return rendered{}, hopeless.errorf("cannot render the seed: %w", err)
	}
	return rendered{seed, fingerprint(vm.UUID, string(seed.UserData), string(seed.MetaData), string(seed.NetworkConfig),
		string(seed.VendorData))}, nil
}

// loadUserData returns nil for a spec that holds its user-data itself.
func (g *goal) loadUserData(ctx context.Context) ([]byte, error) {
	if g.CloudInit == nil || g.CloudInit.LoadUserData == nil {
		return nil, nil
	}
	data, err := g.CloudInit.LoadUserData(ctx)
	if err == nil && len(data) == 0 {
		err = errors.New("it is empty")
	}
	if err != nil {
		return nil, blocked.errorf("cannot load the user-data: %w", err)
	}
	if data, err = cloudinit.Combine(g.CloudInit.Config, data); err != nil {
		return nil, hopeless.errorf("%w", err)
	}
	return data, nil
}

// renderToDeliver adds the user-data that is loaded late, and so is no part of the fingerprint.
func (g *goal) renderToDeliver(ctx context.Context, s *scene) (rendered, error) {
	seed, err := g.render(s)
	if err != nil || !bytes.Equal(seed.UserData, g.userData) { // Parts has the last word
		return seed, err
	}
	data, err := g.loadUserData(ctx)
	if data != nil {
		seed.UserData = data
	}
	return seed, err
}

func (g *goal) renderFiles(vm VM) (seed cloudinit.Seed, err error) {
	c := g.CloudInit
	if c.Parts != nil {
		if seed, err = c.Parts(vm); err != nil {
			return seed, err
		}
	}
	if len(seed.UserData) == 0 {
		seed.UserData = g.userData
	}
	if len(seed.VendorData) == 0 {
		seed.VendorData = c.VendorData
	}
	if len(seed.MetaData) == 0 {
		meta := c.MetaData
		meta.InstanceID, meta.Hostname = cmp.Or(meta.InstanceID, vm.UUID), cmp.Or(meta.Hostname, g.id.name)
		meta.Extra = map[string]string{"provider-id": vm.ProviderID()}
		maps.Copy(meta.Extra, c.MetaData.Extra)
		if seed.MetaData, err = meta.Render(); err != nil {
			return seed, err
		}
	}
	if len(seed.NetworkConfig) == 0 && c.Network != nil {
		network := *c.Network
		network.Interfaces = slices.Clone(network.Interfaces)
		for i, device := range network.Interfaces {
			if device.MAC == nil {
				network.Interfaces[i].MAC = vm.Config.NICs[i].MAC
			}
		}
		seed.NetworkConfig, err = network.Render()
	}
	return seed, err
}
