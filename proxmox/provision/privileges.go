package provision

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
)

// needs maps an ACL path to the privileges that the specs' life cycles take there.
type needs map[string][]string

func (n needs) on(path string, privileges ...string) {
	n[path] = slices.Compact(slices.Sorted(slices.Values(append(n[path], privileges...))))
}

func (n needs) onStorage(storage string, privileges ...string) {
	if storage != "" {
		n.on("/storage/"+storage, privileges...)
	}
}

// onCPU is for a custom model, whose privilege changed with an update of 9.1.
func (n needs) onCPU(model string, version proxmox.Version) {
	name, custom := strings.CutPrefix(model, customCPUPrefix)
	if custom && version.AtLeast(9, 1) {
		n.on("/mapping/cpu/"+name, "Mapping.Use")
	}
	if custom && !version.AtLeast(9, 2) {
		n.on("/nodes", "Sys.Audit")
	}
}

// add notes what one VM takes. Only what could be placed is known in full.
func (n needs) add(g *desired, w placementRequest, d placement.Decision, version proxmox.Version, l *listing) {
	vms := "/vms"
	if g.Pool != "" {
		vms = "/pool/" + g.Pool
	}
	n.on(vms, g.vmPrivileges(version)...)
	if d.Migration != nil {
		n.on(vms, "VM.Migrate")
	}
	for _, template := range w.copies {
		n.on(fmt.Sprint("/vms/", template.Ref.ID), "VM.Audit", "VM.Clone")
		for _, volume := range sourceOf(template).Volumes {
			n.onStorage(volume.Storage, "Datastore.AllocateSpace")
		}
	}
	for _, disk := range d.Disks {
		n.onStorage(disk.Storage, "Datastore.AllocateSpace")
	}
	for _, want := range g.Disks {
		n.onStorage(want.Storage, "Datastore.AllocateSpace")
	}
	n.addAttachments(g)
	if g.Address != nil && !g.Address.OwnerOnly {
		n.on("/vms", "VM.Audit")
	}
	for _, bridge := range w.Bridges {
		n.on(bridgePrefix+bridge, "SDN.Use")
	}
	for _, mapping := range w.PCIMappings {
		n.on("/mapping/pci/"+mapping, "Mapping.Use")
	}
	for _, template := range w.copies {
		n.onCPU(template.config.CPU.Type, version)
	}
	n.onCPU(g.config.CPU.Type, version)
	if g.config.Extra["startup"] != "" {
		n.on("/", "Sys.Modify")
	}
	if g.HA != nil {
		n.on("/", "Sys.Audit", "Sys.Console")
	}
	if c := g.CloudInit; c != nil && c.Native == nil {
		n.onStorage(cmp.Or(c.Storage, d.SeedStorage), "Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.AllocateTemplate")
	}
	switch source := g.Source.(type) {
	case Blank:
		n.onStorage(source.ISO.Storage(), "Datastore.AllocateSpace")
	case Archive:
		n.addArchive(g, source, d.Node, version, l)
	case Image:
		storage, _ := l.storageFor(d.Node, proxmox.ContentImport) // its absence is a finding of its own
		n.onStorage(cmp.Or(source.Storage, storage), "Datastore.AllocateSpace")
		if source.Volume == "" {
			n.onStorage(cmp.Or(source.Storage, storage), "Datastore.AllocateTemplate")
		}
		if source.URL != "" && d.Node != "" {
			n.on("/nodes/"+d.Node, "Sys.AccessNetwork")
		}
	}
}

func (g *desired) vmPrivileges(version proxmox.Version) []string {
	if g.isContainer() {
		return containerPrivileges()
	}
	privileges := []string{
		"VM.Allocate", "VM.Audit", "VM.PowerMgmt", "VM.Config.CDROM", "VM.Config.CPU", "VM.Config.Disk", "VM.Config.HWType",
		"VM.Config.Memory", "VM.Config.Network", "VM.Config.Options",
	}
	if g.CloudInit != nil { // also to remove the template's generated drive
		privileges = append(privileges, "VM.Config.Cloudinit")
	}
	switch readsFiles := g.Ready.CloudInit || len(g.Ready.Files) > 0; {
	case !g.needsAgent():
	case !version.AtLeast(9, 0):
		privileges = append(privileges, "VM.Monitor")
	case readsFiles:
		privileges = append(privileges, "VM.GuestAgent.Audit", "VM.GuestAgent.FileRead")
	default:
		privileges = append(privileges, "VM.GuestAgent.Audit")
	}
	return privileges
}

const bridgePrefix = "/sdn/zones/localnetwork/"

var notInRoleName = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

func (f *preflight) checkPrivileges() {
	for _, path := range slices.Sorted(maps.Keys(f.needs)) {
		missing := slices.DeleteFunc(slices.Clone(f.needs[path]), func(privilege string) bool { return f.holds(path, privilege) })
		if len(missing) == 0 {
			continue
		}
		// The role has all that the path needs, since a grant there replaces what it inherits.
		role := "Provision" + strings.TrimSuffix(notInRoleName.ReplaceAllString(path, "-"), "-")
		f.add(Finding{
			Topic: TopicPrivilege, Severity: cloudinit.SeverityWarning,
			Message: fmt.Sprintf("on %s the caller seems to lack %s", path, strings.Join(missing, ", ")),
			Suggestion: fmt.Sprintf("pveum role add %s --privs %s && pveum acl modify %s --roles %[1]s --users USER@REALM --tokens 'USER@REALM!NAME'",
				role, strings.Join(f.needs[path], ","), shellWord(path)),
		})
	}
}

func (f *preflight) holds(path, privilege string) bool {
	paths := []string{path}
	if strings.HasPrefix(path, "/pool/") { // what is held on all VMs is held on those of a pool
		paths = append(paths, "/vms/0")
	}
	if bridge, ok := strings.CutPrefix(path, bridgePrefix); ok {
		return mayUseBridge(f.permissions, bridge)
	}
	return slices.ContainsFunc(paths, func(path string) bool { return f.permissions.Has(path, privilege) })
}

// mayUseBridge reports a grant that may cover a bridge. It may be a vnet, whose zone the listing does not give, and
// the grant may be for one of its VLANs.
func mayUseBridge(permissions proxmox.Permissions, bridge string) bool {
	paths := []string{bridgePrefix + bridge, "/sdn/zones/any/" + bridge}
	for path := range permissions {
		rest, ok := strings.CutPrefix(path, "/sdn/zones/")
		if !ok {
			continue
		}
		zone, below, _ := strings.Cut(rest, "/")
		paths = append(paths, "/sdn/zones/"+zone+"/"+bridge)
		if strings.HasPrefix(below, bridge+"/") {
			paths = append(paths, path)
		}
	}
	return slices.ContainsFunc(paths, func(path string) bool { return permissions.Has(path, "SDN.Use") })
}

func shellWord(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
