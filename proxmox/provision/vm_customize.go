package provision

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// Customization is what [Spec].Customize adds to a VM that is being built. None of it ever counts as a change.
type Customization struct {
	// Seed has parts that replace those which CloudInit would make. Its user-data is combined with CloudInit.Config. The
	// spec needs a CloudInit for that, which may be empty.
	Seed cloudinit.Seed
	// Extra sets config keys as [Spec].Extra does, such as "affinity" or "smbios1". It cannot set a key that the spec
	// sets, the UUID, or what the node was chosen for: cores, sockets, memory, NICs and PCI devices.
	Extra map[string]string
}

// Format prints no user-data, whatever the verb.
func (c Customization) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "customization with the keys %v", sortedKeys(c.Extra))
}

// LogValue logs no user-data.
func (c Customization) LogValue() slog.Value { return slog.StringValue(fmt.Sprint(c)) }

// customized is the last result of Customize, with the reading of the VM that it was for.
type customized struct {
	of *vmRecord
	Customization
}

// customization calls Customize once for each try at the step that needs it.
func (g *desired) customization(ctx context.Context, s *observed) (Customization, error) {
	if g.Customize == nil {
		return Customization{}, nil
	}
	if s.customized.of == s.vmRecord {
		return s.customized.Customization, nil
	}
	c, err := g.Customize(ctx, s.describe(nil))
	if err != nil {
		return Customization{}, retry.Transient.Default(fmt.Errorf("cannot customize it: %w", err))
	}
	parts := len(c.Seed.UserData) + len(c.Seed.MetaData) + len(c.Seed.NetworkConfig) + len(c.Seed.VendorData)
	if parts > 0 && (g.CloudInit == nil || g.CloudInit.Native != nil) {
		return Customization{}, invalid("Customize has returned a seed, which needs a CloudInit in the spec that is not Native")
	}
	s.customized = customized{s.vmRecord, c}
	return c, nil
}

// lateParts returns the parts of the seed that come from Customize.
func (g *desired) lateParts(ctx context.Context, s *observed) (cloudinit.Seed, error) {
	c, err := g.customization(ctx, s)
	if err != nil || len(c.Seed.UserData) == 0 {
		return c.Seed, err
	}
	c.Seed.UserData, err = cloudinit.Combine(g.CloudInit.Config, c.Seed.UserData)
	return c.Seed, retry.Permanent.Wrap(err)
}

// withParts replaces each part that over has.
func withParts(parts, over cloudinit.Seed) cloudinit.Seed {
	replace := func(part *[]byte, with []byte) {
		if len(with) > 0 {
			*part = with
		}
	}
	replace(&parts.UserData, over.UserData)
	replace(&parts.MetaData, over.MetaData)
	replace(&parts.NetworkConfig, over.NetworkConfig)
	replace(&parts.VendorData, over.VendorData)
	return parts
}

// withCustomization has the steps that write next, and mark the VM as built, write the keys of Customize too.
func (g *desired) withCustomization(s *observed, next *proxmox.VMConfig, steps ...step) []step {
	if g.Customize == nil {
		return steps
	}
	last := &steps[len(steps)-1]
	write := last.do
	last.changes = append(last.changes, Change{Field: "Customize", Description: "apply what Customize returns", Impact: s.impact(true)})
	last.do = func(ctx context.Context, e env) (result, error) {
		c, err := g.customization(ctx, s)
		if err != nil {
			return result{}, err
		}
		if err := g.layOverExtra(next, c.Extra); err != nil {
			return result{}, err
		}
		return write(ctx, e)
	}
	return steps
}

func (g *desired) layOverExtra(config *proxmox.VMConfig, extra map[string]string) error {
	var f fieldErrors
	late := &desired{Spec: Spec{Extra: extra}}
	late.checkHardware(&f)
	for _, typed := range sortedKeys(extra) {
		field, key := fmt.Sprintf("Extra[%q]", typed), stored.Normalise(typed)
		placedFor := slices.Contains([]string{"cores", "sockets", "memory", "net", "hostpci"}, strings.TrimRight(key, "0123456789"))
		f.when(placedFor, field, "bears on the choice of node: set it in the spec")
		f.when(!placedFor && (g.config.Values()[key] != "" || g.hasExtra(key)), field, "is also set by the spec, which would set it back")
	}
	uuid := config.SMBIOS.UUID
	f.err("Extra", config.Overlay(late.config))
	f.when(!strings.EqualFold(config.SMBIOS.UUID, uuid), `Extra["smbios1"]`, "changes the UUID, which the seed is made for")
	if late.boot != "" {
		f.err(`Extra["boot"]`, config.Set("boot", late.boot))
	}
	if len(f) == 0 {
		return nil
	}
	for i := range f {
		f[i].Field = "Customization." + f[i].Field
	}
	return &SpecError{Name: g.Name, Fields: f}
}
