package placement

import (
	"fmt"
	"slices"
)

// These bounds lie far past any real VM, and keep every sum from overflowing.
const (
	maxCPUs      = 1 << 16
	maxMemoryMiB = 1 << 30
	maxDiskBytes = 1 << 50
	maxDisks     = 256
)

// Request describes one VM that needs a place.
type Request struct {
	// Key identifies the VM in a [Ledger] and in [Guest].Key. Required. A guest with the same key is the VM itself, and
	// is not counted against it.
	Key string
	// Container says that it is an LXC container. Its disks need storage for [ContentContainerRoot], and it has no linked
	// clones on a storage of files.
	Container bool
	// CPUs and MemoryMiB are the final size, also where it comes from the template. Required.
	CPUs      int
	MemoryMiB int

	// Templates are the copies of one template, any of which will do. A blank or imported VM has none.
	Templates []Source
	Clone     CloneMode // Empty means linked where that works.

	// Existing is the VM itself, once it has been cloned or created. Templates and Clone are then ignored. It stays on
	// its node if that passes the hard limits, and otherwise migrates, stopped, to one that does.
	Existing *Source
	// Stay keeps Existing on its node whatever the rules, the policy and the node's load say, so that only storages
	// are chosen.
	Stay bool

	Disks       []Disk        // Those that are new, grown, or bound to a storage.
	Seed        Seed          // A place for cloud-init data, if it needs one.
	Storages    []StorageNeed // Other storages that the node must have: an install ISO, an import source.
	Bridges     []string      // Bridges and SDN vnets, those inherited from the template included.
	PCIMappings []string      // One name for each device.

	// PreferShared puts what names no storage on shared storage, so that HA can recover the VM. It takes a full clone
	// for that under [CloneAny], and prefers the nodes where it works. It moves no volume of Existing, and refuses nothing.
	PreferShared bool
	// Unfit are nodes that the caller has found unable to take the VM, such as those that lack a file that it needs.
	Unfit []Reason

	Rules
}

// CloneMode says how a template is cloned.
type CloneMode string

// The clone modes.
const (
	CloneAny    CloneMode = ""       // Linked where that works, otherwise full.
	CloneLinked CloneMode = "linked" // The disks stay on the template's storages.
	CloneFull   CloneMode = "full"
)

// Source is a VM whose disks are the starting point: a copy of a template, or the half-built VM itself.
type Source struct {
	// VMID and Node say which VM it is, and where.
	VMID int
	Node string
	// Volumes are all its disks, the EFI disk, TPM state and cloud-init drive included: a single local one rules out
	// a direct clone to another node.
	Volumes []Volume
	// ISOStorages hold the ISO images in its CD-ROM drives. A local one ties it to its node.
	ISOStorages []string
	// LocalDevices ties it to its node: it uses a host drive, or a PCI or USB device without a mapping.
	LocalDevices bool
	// Arch is the [Node].Arch that it needs. Empty means any.
	Arch string
}

// Volume is a disk that exists.
type Volume struct {
	Name      string // Any label, usually the slot.
	Storage   string // Where it is now.
	SizeBytes int64  // As the guest sees it.
	Format    string // "qcow2" or "vmdk", which limit where it can migrate. Empty means raw.
	Copied    bool   // Even a linked clone copies it: true of a cloud-init drive and of TPM state.
	Linked    bool   // Its volume ID names a base image, so it cannot migrate off a local storage.
}

// Disk is a disk that the VM must end up with. One that has the name of a source's [Volume] is that volume, grown if
// need be. Any other is new. Volumes that no Disk names come along as they are.
type Disk struct {
	Name      string // Any label, usually the slot.
	SizeBytes int64  // Zero keeps a volume's size.
	Storage   string // Empty means any.
}

// Seed is the need for a place to put cloud-init data. The zero value needs none.
type Seed struct {
	Content   Content // ContentISO or ContentSnippets.
	Storage   string  // Empty means any. A shared one is preferred, since it leaves the VM free to migrate.
	SizeBytes int64   // Optional.
}

// StorageNeed is a storage that must be active on the node.
type StorageNeed struct {
	Storage string  // The storage's name.
	Content Content // Empty means any.
}

// Validate reports everything that makes the request meaningless on any cluster.
func (r Request) Validate() error {
	var p problems
	p.check(r.Key != "", "Key is empty")
	p.check(r.CPUs > 0 && r.CPUs <= maxCPUs, "CPUs is %d, want 1 to %d", r.CPUs, maxCPUs)
	p.check(r.MemoryMiB > 0 && r.MemoryMiB <= maxMemoryMiB, "MemoryMiB is %d, want 1 to %d", r.MemoryMiB, maxMemoryMiB)
	oneOf(&p, "Clone", r.Clone, CloneLinked, CloneFull)
	p.check(!r.Stay || r.Existing != nil, "Stay needs Existing")
	for _, s := range r.sources() {
		s.validate(&p)
	}
	validateSizes(&p, "disk", r.Disks, func(d Disk) (string, int64) { return d.Name, d.SizeBytes })
	oneOf(&p, "Seed.Content", r.Seed.Content, ContentISO, ContentSnippets)
	p.check(r.Seed.Content != "" || r.Seed == Seed{}, "Seed has no Content")
	p.check(r.Seed.SizeBytes >= 0 && r.Seed.SizeBytes <= maxDiskBytes, "Seed.SizeBytes is not between 0 and 1 PiB")
	p.check(!slices.ContainsFunc(r.Storages, func(s StorageNeed) bool { return s.Storage == "" }),
		"Storages has an empty name")
	p.names("Bridges", r.Bridges)
	p.names("PCIMappings", r.PCIMappings)
	r.validate(&p)
	return p.err(fmt.Sprintf("request %q", r.Key))
}

func (r Request) diskContent() Content {
	if r.Container {
		return ContentContainerRoot
	}
	return ContentImages
}

func (r Request) sources() []Source {
	if r.Existing != nil {
		return []Source{*r.Existing}
	}
	return r.Templates
}

func (s Source) validate(p *problems) {
	p.check(s.VMID > 0 && s.Node != "", "a source needs a VMID and a Node, and has %d and %q", s.VMID, s.Node)
	validateSizes(p, "volume", s.Volumes, func(v Volume) (string, int64) { return v.Name, v.SizeBytes })
	if i := slices.IndexFunc(s.Volumes, func(v Volume) bool { return v.Storage == "" }); i >= 0 {
		p.add("volume %q of VM %d has no Storage", s.Volumes[i].Name, s.VMID)
	}
	p.names("ISOStorages", s.ISOStorages)
}

func validateSizes[T any](p *problems, kind string, list []T, describe func(T) (name string, bytes int64)) {
	if len(list) > maxDisks {
		p.add("%d %ss are more than the limit of %d", len(list), kind, maxDisks)
		return
	}
	seen := map[string]bool{}
	for _, item := range list {
		name, bytes := describe(item)
		switch {
		case name == "":
			p.add("a %s has no Name", kind)
		case seen[name]:
			p.add("%s %q is listed twice", kind, name)
		case bytes < 0 || bytes > maxDiskBytes:
			p.add("%s %q has %d bytes, want 0 to 1 PiB", kind, name, bytes)
		}
		seen[name] = true
	}
}
