package provision

import (
	"cmp"
	"context"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision/internal/seed"
)

// guest is the part of c that package cloudinit checks and renders.
func (c CloudInit) guest() cloudinit.Guest {
	return cloudinit.Guest{
		OS: c.OS, UserData: c.UserData, MetaData: c.MetaData, Network: c.Network, NetworkConfig: c.NetworkConfig, VendorData: c.VendorData,
	}
}

// checkSeedOS refuses what the guest's system could not read, and conditions that it could never meet.
func (g *desired) checkSeedOS(f *fieldErrors) {
	c, ready := g.CloudInit, g.Ready
	f.err("CloudInit", c.guest().Validate())
	f.when(g.Address != nil && len(c.NetworkConfig) > 0, "CloudInit.NetworkConfig", "cannot take the VM's Address: use Network")
	if c.OS == "" {
		return
	}
	f.when(!reflect.ValueOf(c.Config).IsZero(), "CloudInit.Config", "is for cloud-init, which %s does not have: use UserData", c.OS)
	f.when(ready.CloudInit || ready.FilesFromCloudInit, "Ready.CloudInit", "cannot hold, since %s has no cloud-init: ask for Port, Address or Files", c.OS)
	if c.OS == cloudinit.Talos {
		f.when(len(ready.Files) > 0 || ready.Hostname != "", "Ready", "cannot ask Talos for Files or a Hostname, since its agent runs "+
			"in a container: ask for Port 50000, or for an Address")
	}
	if c.OS == cloudinit.Windows {
		f.when(c.Snippets, "CloudInit.Snippets", "does not work for Windows, since Proxmox lays them out another way: use the ISO")
		f.when(c.RemoveWhenReady && len(ready.Files) == 0 && ready.Probe == nil, "CloudInit.RemoveWhenReady",
			"needs Ready.Files or a Probe on Windows, which reads its seed again after the restart for its host name")
	}
}

// checkGuestType only warns: Proxmox's ostype is a hint, and an image may be set up to read another format.
func (c *vmCheck) checkGuestType() {
	if !c.seeds() {
		return
	}
	spec, ostype := c.g.CloudInit, c.values["ostype"]
	windows := strings.HasPrefix(ostype, "w")
	format := cmp.Or(c.config.CloudInit.Type, proxmox.CloudInitNoCloud)
	if windows {
		format = cmp.Or(c.config.CloudInit.Type, proxmox.CloudInitConfigDrive)
	}
	if spec.Native != nil {
		format = cmp.Or(spec.Native.Type, format)
	}
	switch {
	case spec.Native != nil && windows && format != proxmox.CloudInitConfigDrive:
		c.warn(TopicUserData, "the guest is Windows (ostype %s), and cloudbase-init does not look for a seed of the type %s: leave citype unset", ostype, format)
	case spec.Native != nil:
	case windows && spec.OS != cloudinit.Windows:
		c.warn(TopicUserData, "the guest is Windows (ostype %s), and cloudbase-init does not look for a NoCloud seed: set CloudInit.OS to cloudinit.Windows", ostype)
	case spec.OS == cloudinit.Windows && slices.Contains([]string{"l24", "l26", "solaris"}, ostype):
		c.warn(TopicUserData, `the seed is for Windows, and the VM has the ostype %s: correct CloudInit.OS, or set Extra["ostype"]`, ostype)
	case spec.Snippets && spec.OS != "" && format != proxmox.CloudInitNoCloud:
		c.warn(TopicUserData, "%s reads only a NoCloud seed, and Proxmox packs the snippets as %s: leave citype unset, or use the ISO", spec.OS, format)
	}
}

// lintSeed leaves out what the spec's own check has refused.
func (g *desired) lintSeed() []cloudinit.Finding {
	in := g.CloudInit.guest()
	in.MetaData.Hostname = cmp.Or(in.MetaData.Hostname, g.id.Name)
	return slices.DeleteFunc(in.Lint(), func(f cloudinit.Finding) bool {
		return f.Severity == cloudinit.SeverityError && (in.OS != "" || strings.HasPrefix(f.Message, "network-config"))
	})
}

// warnOfSeed is for a seed that is being delivered, whose user-data may have been loaded just now.
func (g *desired) warnOfSeed(ctx context.Context, e env, rendered seed.Seed) {
	if len(rendered.UserData) == 0 {
		return
	}
	in := g.CloudInit.guest()
	in.UserData = rendered.UserData
	findings := in.Lint
	if in.OS == "" { // a provider may pass on whatever it is given
		findings = func() []cloudinit.Finding { return cloudinit.Lint(in.UserData) }
	}
	for _, finding := range findings() {
		e.warn(ctx, "user-data: %s", finding)
	}
}

// knowsAddress reports a spec that tells the guest its address, so that no agent is needed to learn it.
func (g *desired) knowsAddress() bool { return g.Address != nil || len(g.staticAddresses()) > 0 }

// conditions returns those of the spec, with the address at which the VM's port is tried.
func (g *desired) conditions(s *observed) guest.Conditions {
	want := g.Ready.Conditions
	if want.Port != 0 && !want.PortAddress.IsValid() && g.knowsAddress() {
		want.PortAddress = cmp.Or(append([]netip.Addr{s.address()}, g.staticAddresses()...)...)
	}
	return want
}
