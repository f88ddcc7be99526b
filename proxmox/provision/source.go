package provision

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/noun"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// Source is where a new VM's disks come from: a [Template], an [Image] or [Blank].
type Source interface {
	// clean returns the source as a value, with what was typed normalised, and reports its faults.
	clean(*fieldErrors) Source
	// fingerprint is kept in the mark, to notice a change of source. It is a stored format.
	fingerprint() string
}

// Template is a template to clone: a VM for a [Spec], and a container for a [ContainerSpec]. It must match every field that is set. Each node may have a copy of its own;
// placement chooses the copy with the node, and migrates the clone if no copy is within reach.
//
// Sought by tags, a template is passed over if another one matches with only some of its tags: "debian-13;staging" is
// no copy of "debian-13". The clone keeps nothing of a seed that the provisioner gave to its source.
type Template struct {
	VMID int      // this may also be an ordinary VM, which gets a full clone
	Name string   // whatever its letter case
	Tags []string // it has all of these
	// ExactTags asks that it has no other tags than those, beside the provisioner's own.
	ExactTags bool
	// Clone is linked where that works, unless it says otherwise. For a full clone onto another storage, name that
	// storage in the spec's Disks.
	Clone placement.CloneMode
	// Snapshot clones an ordinary VM, named by VMID, as it was at that snapshot. The clone is full.
	Snapshot string
	// Format is that of the clone's disks, which makes it a full clone. A storage that cannot hold it is refused.
	Format disks.Format

	container bool // only containers match, and otherwise only VMs
}

// String describes what the template is sought by.
func (t Template) String() string {
	text := proxmox.VMSelector{VMID: t.VMID, Name: t.Name, Tags: t.Tags}.String()
	if t.ExactTags {
		text += " and no other tag"
	}
	return text
}

func (t Template) clean(f *fieldErrors) Source {
	t.Name, t.Tags = stored.Normalise(t.Name), cleanTags(t.Tags)
	t.Clone = placement.CloneMode(stored.Normalise(string(t.Clone)))
	f.when(t.VMID == 0 && t.Name == "" && len(t.Tags) == 0, "Source", "name the template by VMID, Name or Tags")
	f.vmid("Source.VMID", t.VMID)
	f.when(!slices.Contains([]placement.CloneMode{placement.CloneAny, placement.CloneLinked, placement.CloneFull}, t.Clone),
		"Source.Clone", "%q is neither linked nor full", t.Clone)
	f.when(t.ExactTags && len(t.Tags) == 0, "Source.ExactTags", "needs Tags")

	t.Snapshot, t.Format = strings.TrimSpace(t.Snapshot), disks.Format(stored.Normalise(string(t.Format)))
	f.when(t.Snapshot != "" && t.VMID == 0, "Source.Snapshot", "needs the VMID of an ordinary %s, since a template has no snapshots", noun.Of(t.container))
	f.when(!slices.Contains([]disks.Format{"", disks.FormatRaw, disks.FormatQCOW2, disks.FormatVMDK}, t.Format),
		"Source.Format", "%q is not raw, qcow2 or vmdk", t.Format)
	if t.Snapshot != "" || t.Format != "" {
		f.when(t.Clone == placement.CloneLinked, "Source.Clone", "is linked, and a Snapshot or a Format needs a full clone")
		t.Clone = placement.CloneFull
	}
	return t
}

func (t Template) fingerprint() string {
	parts := []string{"template", strconv.Itoa(t.VMID), t.Name, strings.Join(t.Tags, ";")}
	if t.Snapshot != "" {
		parts = append(parts, t.Snapshot)
	}
	return stored.Fingerprint(parts...)
}

// Image is a cloud image that becomes the boot disk, through the API alone. That needs Proxmox VE 8.4 and a storage
// with the content type "import". The file stays there, for further VMs.
//
// The VM gets a virtio SCSI controller and a serial port, as cloud images expect, and only the NICs of its spec.
type Image struct {
	// URL is fetched by the node, and needs a Checksum.
	URL string
	// Path is a local file to upload instead. Even [Provisioner.Reconcile] blocks for that upload. Without a Checksum, new
	// content at the same path is no change of source, and neither is the same file in another folder.
	Path string
	// Volume is a file that an import storage has already, such as "local:import/debian-13.qcow2".
	Volume disks.VolumeID
	// Checksum identifies the image, wherever it comes from. The node verifies it, except for a Volume.
	Checksum proxmox.Checksum
	// Format is needed where the extension does not tell it, as with ".img", which is often qcow2.
	Format disks.Format
	// Storage takes the file. Unset, it is a shared storage if there is one.
	Storage string
}

// String names the image's file, without the rest of its URL, which may hold a password.
func (i Image) String() string {
	if i.Volume != "" {
		return path.Base(i.Volume.Name())
	}
	if u, err := url.Parse(i.URL); err == nil && i.Path == "" {
		return path.Base(u.Path)
	}
	return filepath.Base(i.Path)
}

// GoString is for the verb %#v, and hides the URL as String does.
func (i Image) GoString() string { return fmt.Sprintf("provision.Image{%q}", i.String()) }

// LogValue hides the URL as String does.
func (i Image) LogValue() slog.Value { return slog.StringValue(i.String()) }

func (i Image) clean(f *fieldErrors) Source {
	i.URL, i.Storage = strings.TrimSpace(i.URL), strings.TrimSpace(i.Storage)
	if given := slices.DeleteFunc([]string{i.URL, i.Path, string(i.Volume)}, func(s string) bool { return s == "" }); len(given) != 1 {
		f.add("Source", "give either a URL or a Path or a Volume")
		return i
	}
	if i.Volume != "" {
		volume, err := disks.ParseVolumeID(string(i.Volume))
		if f.err("Source.Volume", err) {
			return i
		}
		f.when(!strings.HasPrefix(volume.Name(), "import/"), "Source.Volume", "is not of the form STORAGE:import/FILE")
		f.when(i.Storage != "" && i.Storage != volume.Storage(), "Source.Storage", "is not the storage of Volume")
		i.Volume, i.Storage = volume, volume.Storage()
	}
	f.when(i.URL != "" && !isWebURL(i.URL), "Source.URL", "is not an http or https URL; for a local file, use Path")
	sum, err := proxmox.ParseChecksum(string(i.Checksum))
	i.Checksum = sum
	f.err("Source.Checksum", err)
	f.when(err == nil && i.URL != "" && sum == "", "Source.Checksum",
		"is required with a URL: a damaged image imports without complaint, and then does not boot")

	extension := stored.Normalise(strings.TrimPrefix(path.Ext(i.String()), "."))
	i.Format = disks.Format(cmp.Or(stored.Normalise(string(i.Format)), extension))
	switch {
	case slices.Contains([]string{"gz", "xz", "zst", "bz2", "lzo", "zip", "tar"}, extension):
		f.add("Source", "%s is packed, and Proxmox imports only plain images: unpack it and give its Path, or use the package templates", i)
	case !slices.Contains([]disks.Format{disks.FormatQCOW2, disks.FormatRaw, disks.FormatVMDK}, i.Format):
		f.add("Source.Format", "say whether %s is qcow2, raw or vmdk (`qemu-img info` tells)", i)
	}
	return i
}

func isWebURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
}

func (i Image) fingerprint() string {
	return stored.Fingerprint("image", cmp.Or(string(i.Checksum), string(i.Volume), i.String()))
}

// Blank is a VM with empty disks, and the same defaults as for an [Image].
type Blank struct {
	// ISO is put in ide2, and boots when the first disk does not. It is set only when the VM is made.
	ISO disks.VolumeID
}

func (b Blank) clean(f *fieldErrors) Source {
	if b.ISO != "" {
		var err error
		b.ISO, err = disks.ParseVolumeID(string(b.ISO))
		f.err("Source.ISO", err)
	}
	return b
}

func (Blank) fingerprint() string { return stored.Fingerprint("blank") }

// cleanTags is for comparing, and for the source's fingerprint.
func cleanTags(tags []string) []string {
	return splitTags([]string{stored.Normalise(strings.Join(tags, ";"))})
}

// splitTags keeps the letter case, which counts on some clusters.
func splitTags(tags []string) []string {
	return slices.Compact(slices.Sorted(strings.FieldsFuncSeq(strings.TrimSpace(strings.Join(tags, ";")), func(r rune) bool {
		return r == ';' || r == ',' || r == ' '
	})))
}
