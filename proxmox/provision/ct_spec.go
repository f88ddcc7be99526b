package provision

import (
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// ContainerSpec says how an LXC container should be. Pass the same one on every run. Name and Source are required.
// Whatever else is unset is not written. A field that [Spec] has too means what it means there.
type ContainerSpec struct {
	// Name is a DNS name, and the container's host name. With the provisioner's owner it identifies the container,
	// whatever its letter case. A VM of that name is another guest.
	Name string
	// Source is an [Archive], or a [Template] to clone. Another source for an existing container needs a replacement.
	//
	// A CLONE HAS THE SSH HOST KEYS, THE ROOT PASSWORD AND THE AUTHORISED KEYS OF ITS TEMPLATE, and the API cannot change
	// them. Whoever controls one clone can pose as any other. A container made from an Archive gets its own.
	Source ContainerSource

	// VMID fixes the ID. Otherwise a new container gets a free one within VMIDRange.
	VMID      int
	VMIDRange Range
	// Placement says where a new container may go. A group may have both VMs and containers.
	Placement placement.Rules

	Cores     int  // unset, it may use all of the node's, and placement counts one
	MemoryMiB int  // Proxmox's default is 512
	SwapMiB   *int // Proxmox's default is 512
	// Privileged makes root in the container root on the node. It is fixed once the container exists. A clone is as
	// privileged as its template, which this must agree with.
	Privileged bool
	// Features are what it may do beyond the default. A token can set only Nesting, and not on a privileged container.
	Features proxmox.ContainerFeatures

	// Mounts are matched by slot, and those that they do not mention are left alone. A container that is made from an
	// Archive gets a root of 4 GiB unless a want for [disks.RootFS] says otherwise.
	Mounts []disks.MountWant
	// NICs are keyed by device number. Each is laid over the device that is there, which keeps its MAC.
	NICs          map[int]proxmox.ContainerNIC
	Nameservers   []netip.Addr // with neither these nor SearchDomains, the node's are used
	SearchDomains []string     // for DNS

	// SSHAuthorizedKeys are root's. Only a container that is made from an Archive can be given any, and other keys
	// need a replacement.
	SSHAuthorizedKeys []string
	// Password is root's, of at least five characters. It is set once, when the container is made from an Archive.
	// Nothing of it is kept, so another is no change: raise Generation for that.
	Password proxmox.Password

	// Tags replace the container's tags unless they are nil. AddTags are added to those.
	Tags    []string
	AddTags []string
	// Description stands above the owner mark in the container's notes.
	Description string
	// Pool must exist. A container in another pool is moved to it.
	Pool string
	// HA makes the container an HA resource. Leave its VMID and State unset.
	HA *proxmox.HAResource
	// Extra sets further config keys in Proxmox's spelling, such as "onboot": "1". An empty value removes the key.
	Extra map[string]string

	Power Power // unset means on
	// Ready may ask for an Address, a Port and a Probe. Those need no agent, and the others cannot be checked.
	Ready    Readiness
	Shutdown Shutdown // how the container is stopped, also by Destroy

	AllowRestart bool        // lets a running container be shut down for a change that needs it
	Generation   string      // a container that was made with another needs a replacement
	Replacement  Replacement // whether Ensure may replace it; DestroyDisks names slots such as "mp0"
	MustExist    bool        // makes a missing container a permanent [proxmox.ErrVMGone]
	Rollback     bool        // destroys a container that this attempt made, after a permanent failure
}

// LogValue logs only the name.
func (s ContainerSpec) LogValue() slog.Value { return slog.StringValue("spec of container " + s.Name) }

// containerWant is what a container's spec has beyond the fields of a [Spec].
type containerWant struct {
	ContainerSpec
	config     *proxmox.ContainerConfig // to lay over the container's, but for its protection
	protection *bool                    // it blocks every write of a mount, so it is turned on last
}

// spec returns the form in which every call takes it.
func (s ContainerSpec) spec() Spec {
	return Spec{
		Name: s.Name, Source: s.Source, VMID: s.VMID, VMIDRange: s.VMIDRange, Placement: s.Placement,
		Tags: s.Tags, AddTags: s.AddTags, Description: s.Description, Pool: s.Pool, HA: s.HA, Extra: s.Extra,
		Power: s.Power, Ready: s.Ready, Shutdown: s.Shutdown, AllowRestart: s.AllowRestart,
		Generation: s.Generation, Replacement: s.Replacement, MustExist: s.MustExist, Rollback: s.Rollback,
		container: &containerWant{ContainerSpec: s},
	}
}

func specsOf(containers []ContainerSpec) []Spec {
	specs := make([]Spec, len(containers))
	for i, s := range containers {
		specs[i] = s.spec()
	}
	return specs
}

func (s Spec) isContainer() bool { return s.container != nil }

// checkContainer finds every fault of a container's spec.
func (g *desired) checkContainer(f *fieldErrors) {
	g.checkSource(f)
	g.checkLabels(f)
	g.checkContainerSettings(f)
	g.checkMounts(f)
	g.checkLogin(f)
	g.checkLifecycle(f)
	if template, cloned := g.Source.(Template); cloned {
		f.when(template.Format != "", "Source.Format", "does not apply to a container, whose storage decides the format")
		template.container = true
		g.Source = template
	}
	rest := g.Ready.Conditions
	rest.Address, rest.Port, rest.PortAddress = "", 0, netip.Addr{}
	rest.Probe = nil
	f.when(!rest.IsZero(), "Ready", "the API cannot look inside a container: ask only for an Address, a Port or a Probe")
}

func (g *desired) checkContainerSettings(f *fieldErrors) {
	c := g.container
	c.config = &proxmox.ContainerConfig{}
	add := func(field string, part *proxmox.ContainerConfig) {
		if !reflect.ValueOf(*part).IsZero() && !f.err(field, part.Validate()) {
			f.err(field, c.config.Overlay(part))
		}
	}
	add("Cores", &proxmox.ContainerConfig{Cores: c.Cores})
	add("MemoryMiB", &proxmox.ContainerConfig{MemoryMiB: c.MemoryMiB})
	add("SwapMiB", &proxmox.ContainerConfig{SwapMiB: c.SwapMiB})
	add("Features", &proxmox.ContainerConfig{Features: c.Features})
	add("NICs", &proxmox.ContainerConfig{NICs: c.NICs})
	add("Nameservers", &proxmox.ContainerConfig{Nameservers: c.Nameservers})
	add("SearchDomains", &proxmox.ContainerConfig{SearchDomains: c.SearchDomains})

	taken := c.config.Values()
	for _, typed := range sortedKeys(g.Extra) {
		field, key := fmt.Sprintf("Extra[%q]", typed), stored.Normalise(typed)
		_, twice := taken[key]
		taken[key] = ""
		switch {
		case slices.Contains([]string{"hostname", "description", "tags", "template", "unprivileged"}, key):
			f.add(field, "has a field or a call of its own")
		case twice:
			f.add(field, "is also set by a field of the spec, or by another spelling of the key")
		case disks.MountSlot(key).Valid():
			f.add(field, "is a mount: use Mounts, so that no volume can be lost. Only root can add a bind mount, with `pct set` "+
				"on the node, and the provisioner leaves that alone")
		case key == "protection":
			var flag proxmox.ContainerConfig
			f.err(field, flag.Set(key, g.Extra[typed]))
			c.protection = new(isOn(flag.Protection))
		default:
			f.err(field, c.config.Set(key, g.Extra[typed]))
		}
	}

	g.config = &proxmox.VMConfig{Cores: c.config.Cores, MemoryMiB: c.config.MemoryMiB, NICs: map[int]proxmox.NIC{}}
	for i, nic := range c.config.NICs {
		g.config.NICs[i] = proxmox.NIC{Model: "virtio", Bridge: nic.Bridge, MAC: nic.MAC}
	}
}

func (g *desired) checkMounts(f *fieldErrors) {
	c := g.container
	c.Mounts = slices.Clone(c.Mounts)
	seen := map[disks.MountSlot]bool{}
	for i := range c.Mounts {
		want, field := &c.Mounts[i], fmt.Sprintf("Mounts[%d]", i)
		want.Slot, want.Storage = disks.MountSlot(stored.Normalise(string(want.Slot))), strings.TrimSpace(want.Storage)
		f.err(field, want.Validate())
		f.when(want.Slot != "" && seen[want.Slot], field, "%s is wanted twice", want.Slot)
		seen[want.Slot] = true
		if want.Remove == "" { // for placement, which treats a mount as a disk
			g.Disks = append(g.Disks, disks.Want{Slot: disks.Slot(want.Slot), Size: want.Size, Storage: want.Storage})
		}
	}
}

func (g *desired) checkLogin(f *fieldErrors) {
	c := g.container
	keys, password := len(c.SSHAuthorizedKeys) > 0, c.Password.Reveal()
	if keys { // a lone CR ends a line too
		c.SSHAuthorizedKeys = []string{strings.ReplaceAll(strings.Join(c.SSHAuthorizedKeys, "\n"), "\r", "\n")}
	}
	if _, cloned := g.Source.(Template); cloned {
		const why = "cannot be given to a clone, which keeps its template's: put it in the template's spec, or use an Archive"
		f.when(keys, "SSHAuthorizedKeys", why)
		f.when(password != "", "Password", why)
	}
	f.when(password != "" && utf8.RuneCountInString(password) < 5, "Password", "has fewer than five characters")
	f.when(strings.ContainsAny(password, "\r\n"), "Password", "holds a line break")
	if keys && c.keysFingerprint() == "" {
		f.add("SSHAuthorizedKeys", "holds no key, and none can be added later: give the text of a .pub file")
	} else if keys {
		f.err("SSHAuthorizedKeys", (&proxmox.VMConfig{CloudInit: proxmox.CloudInit{SSHAuthorizedKeys: c.SSHAuthorizedKeys}}).Validate())
	}
}

// keysFingerprint is a stored format. Order, blanks and lines of comment do not count. It is empty for no keys.
func (c *containerWant) keysFingerprint() string {
	keys := map[string]bool{}
	for line := range strings.Lines(strings.Join(c.SSHAuthorizedKeys, "\n")) {
		key := strings.Join(strings.Fields(strings.TrimPrefix(line, "\ufeff")), " ")
		if key != "" && !strings.HasPrefix(key, "#") {
			keys[key] = true
		}
	}
	if len(keys) == 0 {
		return ""
	}
	return stored.Fingerprint(slices.Sorted(maps.Keys(keys))...)
}
