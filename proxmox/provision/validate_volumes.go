package provision

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

const maxVolumeSize = 1 << 20 * disks.TiB

// attachment is a [Volume] or an [Attachment] that has been checked.
type attachment struct {
	field   string
	slot    disks.Slot
	options disks.Options
	detach  bool
	// key stands for a disk in marks and tags. That of a named volume is its name; the others have a dot. An ISO has none.
	key string

	owner   string // of a named volume
	storage string
	size    disks.Size
	format  disks.Format

	file string // of the others: a volume ID or a path
}

func (a attachment) isNamed() bool    { return a.owner != "" }
func (a attachment) isISO() bool      { return a.key == "" && !a.isNamed() }
func (a attachment) isHostDisk() bool { return strings.HasPrefix(a.file, "/") }

// isVolumeName tells the key of a named volume from those of other disks.
func isVolumeName(key string) bool { return !strings.Contains(key, ".") }

func (a attachment) String() string {
	if a.isNamed() {
		return "the volume " + a.key
	}
	return a.file
}

// is reports whether a drive's file is this one.
func (a attachment) is(file string) bool {
	if !a.isNamed() {
		return file == a.file
	}
	name, _ := stored.VolumeName(a.owner, disks.VolumeID(file))
	return name == a.key
}

// drive returns the config value that attaches a file with the wanted options.
func (a attachment) drive(file string) (disks.Drive, error) {
	drive, err := disks.Parse(string(a.slot), file)
	if err == nil {
		drive, err = drive.With(a.options)
	}
	if err == nil {
		err = drive.Validate()
	}
	return drive, err
}

// attachesAt reports a slot that the spec wants for a volume or an attachment.
func (g *desired) attachesAt(slot disks.Slot) bool {
	return slices.ContainsFunc(g.attachments, func(a attachment) bool { return a.slot == slot && !a.detach })
}

func (g *desired) checkVolumes(f *fieldErrors) {
	for i, v := range g.Volumes {
		field := fmt.Sprintf("Volumes[%d]", i)
		a := attachment{
			field: field, slot: v.Slot, options: v.Options, detach: v.Detach, key: f.volumeName(field+".Name", v.Name),
			owner: g.id.Owner, storage: strings.TrimSpace(v.Storage), format: v.Options.Format,
			size: (v.Size + disks.MiB - 1) / disks.MiB * disks.MiB,
		}
		a.options.Format = "" // the volume's name has it
		f.when(v.Size < 0 || v.Size > maxVolumeSize || (v.Size > 0 && v.Size < disks.MiB), field+".Size",
			"%d bytes is not within 1M-%s: write it as in 20 * disks.GiB", int64(v.Size), maxVolumeSize)
		f.when(!slices.Contains([]disks.Format{"", disks.FormatRaw, disks.FormatQCOW2, disks.FormatVMDK}, a.format), field+".Options.Format",
			"%q is not raw, qcow2 or vmdk", a.format)
		if _, err := disks.ParseVolumeID(a.storage + ":disk"); !v.Detach && (err != nil || strings.Contains(a.storage, ":")) {
			f.add(field+".Storage", "must be the name of a storage")
		}
		g.addAttachment(f, a)
	}
	for i, spec := range g.Attachments {
		g.addAttachment(f, g.checkAttachment(f, fmt.Sprintf("Attachments[%d]", i), spec))
	}
	f.when(len(g.Volumes) > 0 && g.VMID == stored.VolumeVMID(g.id.Owner), "VMID", "is the one that the owner's volumes belong to")
}

func (f *fieldErrors) volumeName(field, name string) string {
	name = stored.Normalise(name)
	f.when(!stored.ValidVolumeName(name), field, "%.60q is not 1 to %d letters, digits and inner hyphens", name, stored.MaxVolumeName)
	return name
}

func (g *desired) checkAttachment(f *fieldErrors, field string, spec Attachment) attachment {
	a := attachment{field: field, slot: spec.Slot, options: spec.Options, detach: spec.Detach}
	volume, iso, path := strings.TrimSpace(string(spec.Volume)), strings.TrimSpace(string(spec.ISO)), strings.TrimSpace(spec.HostDisk)
	a.file = volume + iso + path
	switch id := disks.VolumeID(a.file); {
	case a.file == "" || !slices.Contains([]string{volume, iso, path}, a.file):
		f.add(field, "needs exactly one of Volume, HostDisk and ISO")
	case strings.ContainsAny(a.file, ",=\r\n"):
		f.add(field, "%q has a character that a drive's file cannot have", a.file)
	case path != "":
		f.when(!strings.HasPrefix(path, "/dev/"), field+".HostDisk", "%q is not a path below /dev", path)
		f.when(len(g.Placement.Nodes) != 1 && !a.detach, field+".HostDisk", "needs exactly one node in Placement.Nodes: the one that has it")
		a.key = "host." + stored.Fingerprint(strings.Join(g.Placement.Nodes, ""), path)
	default:
		_, err := disks.ParseVolumeID(a.file)
		f.err(field, err)
		f.when(stored.IsNamedVolume(id), field+".Volume", "is a named volume: use Volumes")
		a.storage = id.Storage()
		if iso != "" {
			a.options.Media = disks.MediaCDROM
		} else {
			a.key = "id." + stored.Fingerprint(a.file)
		}
	}
	return a
}

func (g *desired) addAttachment(f *fieldErrors, a attachment) {
	a.slot = disks.Slot(stored.Normalise(string(a.slot)))
	f.when(!a.isISO() && slices.ContainsFunc(g.attachments, func(other attachment) bool { return other.key == a.key }), a.field,
		"%s is in the spec twice", a)
	f.when(g.op == opEnsureTemplate && !a.isISO(), a.field, "does not apply to a template, whose clones would copy it")
	_, cloned := g.Source.(Template)
	switch {
	case a.detach:
	case !slices.Contains([]disks.Bus{disks.SCSI, disks.VirtIO, disks.SATA, disks.IDE}, a.slot.Bus()):
		f.add(a.field+".Slot", `%q is not a slot such as "scsi1"`, a.slot)
	case g.wantsSlot(a.slot) || (!cloned && a.slot == g.firstDiskSlot() && g.makesFirstDisk()):
		f.add(a.field+".Slot", "%s is wanted twice", a.slot)
	default:
		sample := a.file
		if a.isNamed() {
			sample = "storage:vm-100-data"
		}
		f.when(!a.isISO() && a.options.Media == disks.MediaCDROM, a.field+".Options.Media", "a CD-ROM is an Attachment with ISO")
		drive, err := a.drive(sample)
		if sample != "" && !f.err(a.field, err) && drive.Kind() != disks.KindISO && (a.isISO() || !drive.IsDisk()) {
			f.add(a.field, "%s does not name a disk or an ISO that exists", a)
		}
	}
	g.attachments = append(g.attachments, a)
}

// makesFirstDisk is for a VM that is created empty.
func (g *desired) makesFirstDisk() bool {
	_, imported := g.Source.(Image)
	return imported || g.wantsSlot(disks.Boot)
}
