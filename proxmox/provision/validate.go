package provision

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/firewall"
	"github.com/pvekit/pvekit/proxmox/provision/internal/noun"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

const (
	maxLabel            = 100  // bytes of an owner, a name or a group
	maxDescription      = 6144 // characters; Proxmox takes 8192, and the mark needs the rest
	defaultReadyTimeout = 15 * time.Minute
)

// desired is a spec that has been checked and normalised.
type desired struct {
	Spec
	id       stored.Identity
	op       operation
	ids      stored.Range
	config   *proxmox.VMConfig // the hardware and the extra keys, to lay over a VM's config
	boot     string            // the extra key "boot", which can only be written once its disks exist
	userData []byte
	untagged bool

	attachments []attachment
	firewall    firewall.Want
	unaddressed *CloudInit // the spec's own, once CloudInit has the VM's address too
}

// identify checks only what is needed to find a VM.
func (p *Provisioner) identify(spec Spec, f *fieldErrors) *desired {
	spec.Name = strings.TrimSpace(spec.Name)
	g := &desired{Spec: spec, id: stored.Identity{Owner: p.owner, Name: stored.Normalise(spec.Name)}, ids: stored.Range(spec.VMIDRange.orDefault()), op: opDestroy}
	g.untagged = p.untagged
	f.when(spec.Name == "", "Name", "is required")
	f.when(len(spec.Name) > maxLabel, "Name", "is longer than %d characters", maxLabel)
	f.err("Name", (&proxmox.VMConfig{Name: spec.Name}).Validate())

	f.vmid("VMID", spec.VMID)
	r := spec.VMIDRange.orDefault()
	f.when(r.First < lowestVMID || r.Last > highestVMID || r.First > r.Last, "VMIDRange",
		"%s is not a range within %d-%d", r, lowestVMID, highestVMID)
	if spec.VMID != 0 {
		f.when(spec.VMIDRange != Range{} && (spec.VMID < r.First || spec.VMID > r.Last), "VMID", "lies outside VMIDRange")
		g.ids = stored.Range{First: spec.VMID, Last: spec.VMID}
	}
	return g
}

// check finds every fault of a spec, without a request.
func (p *Provisioner) check(spec Spec, op operation) (*desired, error) {
	if p.err != nil {
		return nil, p.err
	}
	g, f := p.inspect(spec, op)
	if len(f) > 0 {
		return nil, &SpecError{Name: g.Name, Fields: f}
	}
	return g, nil
}

func (p *Provisioner) inspect(spec Spec, op operation) (*desired, fieldErrors) {
	var f fieldErrors
	g := p.identify(spec, &f)
	g.op = op
	g.Shutdown.check(&f)
	if op != opDestroy && g.isContainer() {
		g.checkContainer(&f)
	} else if op != opDestroy {
		g.checkSource(&f)
		g.checkLabels(&f)
		g.checkHardware(&f)
		g.checkDisks(&f)
		g.checkVolumes(&f)
		g.checkFirewall(&f)
		g.checkLifecycle(&f)
		g.checkHARule(&f)
		g.checkCreateOnly(&f)
		if g.CloudInit != nil {
			g.checkSeed(&f, p.snippets != nil)
		}
		g.checkAddress(&f)
	}
	return g, f
}

func (g *desired) checkSource(f *fieldErrors) {
	// A pointer to a source has its methods too, and a nil one would panic.
	if v := reflect.ValueOf(g.Source); !v.IsValid() || (v.Kind() == reflect.Pointer && v.IsNil()) {
		f.add("Source", "is required: a Template, an Image or Blank for a VM, and an Archive or a Template for a container")
		g.Source = Blank{}
		return
	}
	g.Source = g.Source.clean(f)
	_, isArchive := g.Source.(Archive)
	f.when(isArchive && !g.isContainer(), "Source", "an Archive makes only containers: see Provisioner.Containers")
}

func (g *desired) checkLabels(f *fieldErrors) {
	g.Placement.Group, g.Pool = stored.Normalise(g.Placement.Group), strings.TrimSpace(g.Pool)
	f.err("Placement", g.Placement.Validate())
	f.when(len(g.Placement.Group) > maxLabel, "Placement.Group", "is longer than %d bytes", maxLabel)

	if g.Tags != nil {
		g.Tags = f.tags("Tags", g.Tags)
	}
	g.AddTags = f.tags("AddTags", g.AddTags)

	g.DisplayName = strings.TrimSpace(g.DisplayName)
	f.err("DisplayName", (&proxmox.VMConfig{Name: g.DisplayName}).Validate())
	f.when(g.DisplayName != "" && g.untagged, "DisplayName", "needs the provisioner's tags: without them, the name is how a VM is found")

	g.Description = strings.TrimRightFunc(g.Description, unicode.IsSpace)
	f.when(stored.HasMark(g.Description), "Description", "holds a line that reads as an owner mark")
	f.when(!utf8.ValidString(g.Description), "Description", "is not UTF-8 text")
	f.when(utf8.RuneCountInString(g.Description) > maxDescription, "Description",
		"is longer than %d characters", maxDescription)
}

// tags checks a list of tags, and returns it split and sorted. That is never nil.
func (f *fieldErrors) tags(field string, typed []string) []string {
	tags := append([]string{}, splitTags(typed)...)
	f.err(field, (&proxmox.VMConfig{Tags: tags}).Validate())
	f.when(slices.ContainsFunc(tags, stored.IsOwnTag), field, "those that begin with %q are the provisioner's own", stored.TagPrefix)
	return tags
}

func (g *desired) checkHardware(f *fieldErrors) {
	g.config = &proxmox.VMConfig{}
	add := func(field string, part *proxmox.VMConfig) {
		if !reflect.ValueOf(*part).IsZero() && !f.err(field, part.Validate()) {
			f.err(field, g.config.Overlay(part))
		}
	}
	add("Cores", &proxmox.VMConfig{Cores: g.Cores})
	add("Sockets", &proxmox.VMConfig{Sockets: g.Sockets})
	add("CPU", &proxmox.VMConfig{CPU: g.CPU})
	add("MemoryMiB", &proxmox.VMConfig{MemoryMiB: g.MemoryMiB})
	add("Machine", &proxmox.VMConfig{Machine: g.Machine})
	add("Agent", &proxmox.VMConfig{Agent: proxmox.AgentConfig{Enabled: g.Agent}})
	add("NICs", &proxmox.VMConfig{NICs: g.NICs})
	add("PCI", &proxmox.VMConfig{PCI: g.PCI})
	if g.Firmware.UEFI || g.Firmware.SecureBoot {
		g.config.BIOS = proxmox.OVMF
	}

	taken := g.config.Values()
	for _, typed := range slices.Sorted(maps.Keys(g.Extra)) {
		field, key := fmt.Sprintf("Extra[%q]", typed), stored.Normalise(typed)
		_, twice := taken[key]
		taken[key] = ""
		switch {
		case twice:
			f.add(field, "is also set by a field of the spec, or by another spelling of the key")
		case disks.Slot(key).Valid() || key == "cdrom":
			f.add(field, "is a drive: use Disks, so that none can be lost")
		case slices.Contains([]string{"name", "description", "tags", "template", "cipassword", "cicustom"}, key):
			f.add(field, "has a field or a call of its own")
		case key == "boot":
			g.boot = g.Extra[typed]
			f.err(field, new(proxmox.VMConfig).Set(key, g.boot))
		default:
			f.err(field, g.config.Set(key, g.Extra[typed]))
		}
	}
}

// hasExtra reports whether Extra sets or removes a key, in any spelling.
func (g *desired) hasExtra(key string) bool {
	return slices.ContainsFunc(sortedKeys(g.Extra), func(typed string) bool { return stored.Normalise(typed) == key })
}

func (g *desired) checkDisks(f *fieldErrors) {
	g.Disks = slices.Clone(g.Disks)
	seen := map[disks.Slot]bool{}
	for i := range g.Disks {
		want, field := &g.Disks[i], fmt.Sprintf("Disks[%d]", i)
		want.Slot, want.From = disks.Slot(stored.Normalise(string(want.Slot))), disks.Slot(stored.Normalise(string(want.From)))
		want.Storage = strings.TrimSpace(want.Storage)
		f.err(field, want.Validate())
		if want.Remove == "" {
			f.when(seen[want.Slot], field, "%s is wanted twice", want.Slot)
			seen[want.Slot] = true
		}
	}
}

func (g *desired) checkLifecycle(f *fieldErrors) {
	g.Power = cmp.Or(Power(stored.Normalise(string(g.Power))), PowerOn)
	f.when(!slices.Contains([]Power{PowerOn, PowerOff, PowerKeep}, g.Power), "Power", "%q is not on, off or keep", g.Power)
	f.when(g.HA != nil && (g.HA.VMID != 0 || g.HA.State != ""), "HA", "leave VMID and State unset: they follow the %s", g.noun())

	f.err("Ready", g.Ready.Validate())
	f.when(g.Ready.Timeout < 0, "Ready.Timeout", "is negative")
	f.when(g.Ready.Recreate < 0, "Ready.Recreate", "is negative")
	f.when(g.Ready.Recreate > 0 && g.Ready.IsZero(), "Ready.Recreate", "needs a condition that a boot could fail")
	f.when(g.needsAgent() && g.Agent != nil && !*g.Agent, "Agent", "is off, and Ready needs it")
	g.Ready.Timeout = cmp.Or(g.Ready.Timeout, defaultReadyTimeout)

	if g.op == opEnsureTemplate {
		f.when(g.CloudInit != nil, "CloudInit", "belongs in the spec of each clone, since a template never boots")
		f.when(!g.Ready.IsZero(), "Ready", "does not apply to a template, which never boots")
		f.when(g.HA != nil, "HA", "does not apply to a template, which never runs")
		f.when(g.Replacement.Allow, "Replacement", "does not apply to a template, on which clones may depend")
		g.Power = PowerOff
	}
}

func (g *desired) needsAgent() bool {
	if g.isContainer() {
		return false
	}
	c := g.Ready.Conditions
	c.Probe = nil
	if c.PortAddress.IsValid() || g.knowsAddress() {
		c.Port = 0
	}
	return !c.IsZero()
}

// watched reports whether the spec has the first boot checked.
func (g *desired) watched() bool { return g.Power != PowerOff && !g.Ready.IsZero() }

func (g *desired) checkSeed(f *fieldErrors, canWriteSnippets bool) {
	c := *g.CloudInit
	c.Storage, c.Slot = strings.TrimSpace(c.Storage), disks.Slot(stored.Normalise(string(c.Slot)))
	c.OS = cloudinit.OS(stored.Normalise(string(c.OS)))
	g.CloudInit = &c
	g.checkSeedPolicy(f)
	if c.Slot != "" {
		f.err("CloudInit.Slot", new(proxmox.VMConfig).SetCDROM(c.Slot, ""))
		f.when(g.wantsSlot(c.Slot), "CloudInit.Slot", "%s is also wanted for a disk", c.Slot)
	}
	if c.Native != nil {
		rest := c
		rest.Native, rest.Storage, rest.Slot, rest.RemoveWhenReady = nil, "", "", false
		rest.RemoveNow, rest.OnChange = false, ""
		f.when(c.RemoveNow, "CloudInit.RemoveNow", "does not work with Native, whose settings stay in the config")
		f.when(!reflect.ValueOf(rest).IsZero(), "CloudInit.Native",
			"cannot be combined with user-data, a network or snippets: put the user and keys in Config instead")
		f.when(c.RemoveWhenReady, "CloudInit.RemoveWhenReady", "does not work with Native, whose settings stay in the config")
		f.err("CloudInit.Native", (&proxmox.VMConfig{CloudInit: *c.Native}).Validate())
		return
	}

	var err error
	if c.OS == "" {
		g.userData, err = cloudinit.Combine(c.Config, c.UserData)
	}
	for _, err := range flatten(err) {
		if errors.Is(err, cloudinit.ErrCannotCombine) {
			f.err("CloudInit.UserData", err)
		} else {
			f.err("CloudInit.Config", err)
		}
	}
	f.when(c.LoadUserData != nil && len(c.UserData) > 0, "CloudInit.LoadUserData", "is set beside UserData: choose one")
	g.checkSeedOS(f)
	f.when(c.Snippets && !canWriteSnippets, "CloudInit.Snippets",
		"the API takes no snippets: give the provisioner WithSnippetWriter, or use the ISO")
	beyondAgent := g.Ready.Conditions
	beyondAgent.Agent = false
	f.when(c.RemoveWhenReady && beyondAgent.IsZero(), "CloudInit.RemoveWhenReady",
		"needs a condition in Ready that shows the guest has read its seed, such as CloudInit; without one, see RemoveNow")
}

func (g *desired) wantsSlot(slot disks.Slot) bool {
	return g.attachesAt(slot) || slices.ContainsFunc(g.Disks, func(w disks.Want) bool { return w.Slot == slot })
}

// sourceFingerprint also tells a template in the making from a VM.
func (g *desired) sourceFingerprint() string {
	if g.op == opEnsureTemplate {
		return stored.Fingerprint("as template", g.Source.fingerprint())
	}
	return g.Source.fingerprint()
}

func (g *desired) noun() noun.Noun { return noun.Of(g.isContainer()) }

func (g *desired) target() target {
	serves := g.CloudInit != nil && g.CloudInit.RemoveNow
	return target{
		name: g.Name, id: g.id, key: g.key(), noun: g.noun(), op: g.op, ids: g.ids, fixedID: g.VMID, mustExist: g.MustExist,
		shownAs: strings.TrimSpace(g.DisplayName), rollback: g.Rollback && !serves,
		generation: generationOf(g.Generation), replacement: g.Replacement,
	}
}
