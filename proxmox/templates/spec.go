package templates

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"path"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

const defaultMaxSize = 64 * disks.GiB

// Spec says how a template should be. Name and Image are required.
type Spec struct {
	// Name is the same for all versions: up to 40 letters, digits and hyphens. Letter case does not count.
	Name string
	// Image becomes the boot disk. Another image is another version.
	Image Image
	// Storage takes the boot disk. Unset, it is a shared storage if there is one.
	Storage string
	// Nodes need a copy within reach. Unset, they are all that have the Storage, less the ARM nodes of a mixed cluster.
	Nodes []string
	// VM has the rest, such as NICs, Firmware, Pool and VMIDRange. Leave its Name, Source, VMID and Placement unset.
	VM provision.Spec
}

// LogValue logs only the name, since a URL may hold a password.
func (s Spec) LogValue() slog.Value { return slog.StringValue("spec of the template " + s.Name) }

// Image is a vendor's file. Its content tells its format and how it is packed.
type Image struct {
	// URL is fetched by this process, and needs a Checksum or a ChecksumFile.
	URL string
	// Path is a local file to read instead.
	Path string
	// Checksum is that of the file as it is published, before it is unpacked.
	Checksum proxmox.Checksum
	// ChecksumFile is the URL or path of the vendor's list, such as SHA256SUMS, in place of Checksum. When it lists
	// another checksum for the image's file name, that is a new version. A signature in it is not verified.
	ChecksumFile string

	// Raw converts a qcow2 image to raw before the upload, which then has the disk's full size. An LVM-thin pool that
	// does not zero new chunks gets an exact copy only from a raw image. This makes another version.
	Raw bool
	// MaxSize limits the file as it is fetched, unpacked and converted. Zero means 64 GiB.
	MaxSize disks.Size
	// Storage takes the uploaded file, and needs the content type "import". Unset, it is a shared one if there is one.
	Storage string
	// TempDir holds the unpacked file, less its runs of zeros, until it is uploaded. Unset, it is the system's.
	TempDir string
	// HTTPClient fetches URL and ChecksumFile. Nil means [http.DefaultClient].
	HTTPClient *http.Client `json:"-"`
	// Progress is called often while the file is worked on, perhaps from another goroutine. It must be quick.
	Progress func(Transfer) `json:"-"`
}

// String names the image's file, without the rest of its URL, which may hold a password.
func (i Image) String() string {
	if u, err := url.Parse(i.URL); err == nil && i.Path == "" {
		return path.Base(u.Path)
	}
	return filepath.Base(i.Path)
}

// GoString is for the verb %#v, and hides the URL as String does.
func (i Image) GoString() string { return fmt.Sprintf("templates.Image{%q}", i.String()) }

// LogValue hides the URL as String does.
func (i Image) LogValue() slog.Value { return slog.StringValue(i.String()) }

// Step is a part of the work on an image's file. More may be added.
type Step string

// The steps, in their order.
const (
	StepRead    Step = "read"    // fetch, verify and unpack
	StepConvert Step = "convert" // from qcow2 to raw
	StepUpload  Step = "upload"  // to a storage
)

// Transfer is how far the work on an image's file has come.
type Transfer struct {
	// Step is the one that is under way.
	Step Step
	// Done and Total are bytes; for [StepRead], those of the packed file. Total is zero if it is not known.
	Done, Total int64
}

// String gives, for instance, "upload: 45%".
func (t Transfer) String() string {
	if t.Total <= 0 {
		return fmt.Sprintf("%s: %d MiB", t.Step, t.Done>>20)
	}
	return fmt.Sprintf("%s: %d%%", t.Step, t.Done*100/t.Total)
}

func (i Image) report(step Step, done, total int64) {
	if i.Progress != nil {
		i.Progress(Transfer{Step: step, Done: done, Total: total})
	}
}

var validName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$`)

const nameRule = "needs 1 to 40 letters, digits and hyphens, with no hyphen at either end"

func normalise(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

// fieldErrors collects all that is wrong with a spec.
type fieldErrors []provision.FieldError

func (f *fieldErrors) when(wrong bool, field, problem string) {
	if wrong {
		*f = append(*f, provision.FieldError{Field: field, Problem: problem})
	}
}

// clean returns the spec with what was typed normalised, and its defaults filled in.
func (s Spec) clean() (Spec, error) {
	var f fieldErrors
	s.Name, s.Storage = normalise(s.Name), strings.TrimSpace(s.Storage)
	f.when(!validName.MatchString(s.Name), "Name", nameRule)
	s.Image = s.Image.clean(&f)
	s.Nodes = slices.Clone(s.Nodes)
	for i, node := range s.Nodes {
		s.Nodes[i] = normalise(node)
	}
	f.when(s.VM.Name != "", "VM.Name", "is made for each copy: set Name")
	f.when(s.VM.Source != nil, "VM.Source", "is the Image: leave it unset")
	f.when(s.VM.VMID != 0, "VM.VMID", "cannot serve several versions and copies: set VM.VMIDRange")
	f.when(!reflect.ValueOf(s.VM.Placement).IsZero(), "VM.Placement", "is chosen for each copy: set Nodes")
	if i := bootDisk(s.VM.Disks); i >= 0 {
		own := strings.TrimSpace(s.VM.Disks[i].Storage)
		f.when(own != "" && s.Storage != "" && own != s.Storage, "Storage", "is not that of the boot disk in VM.Disks")
		s.Storage = cmp.Or(s.Storage, own)
	}
	if len(f) > 0 {
		return s, &provision.SpecError{Name: s.Name, Fields: f}
	}
	return s, nil
}

func (i Image) clean(f *fieldErrors) Image {
	i.URL, i.ChecksumFile, i.Storage = strings.TrimSpace(i.URL), strings.TrimSpace(i.ChecksumFile), strings.TrimSpace(i.Storage)
	f.when((i.URL == "") == (i.Path == ""), "Image", "give either a URL or a Path")
	f.when(i.URL != "" && !isURL(i.URL), "Image.URL", "is not an http or https URL; for a local file, use Path")
	// A mistyped URL must not pass for a path, whose errors would show a password in it.
	f.when(strings.Contains(i.Path, "://"), "Image.Path", "is a URL: use URL")
	f.when(strings.Contains(i.ChecksumFile, "://") && !isURL(i.ChecksumFile), "Image.ChecksumFile", "is not a valid http or https URL")
	sum, err := proxmox.ParseChecksum(string(i.Checksum))
	f.when(err != nil, "Image.Checksum", fmt.Sprint(err))
	f.when(sum != "" && i.ChecksumFile != "", "Image.ChecksumFile", "is set beside Checksum: choose one")
	f.when(err == nil && i.URL != "" && sum == "" && i.ChecksumFile == "", "Image.Checksum",
		"or ChecksumFile is required with a URL: a damaged image imports without complaint, and then does not boot")
	f.when(i.MaxSize < 0, "Image.MaxSize", "is negative")
	i.Checksum, i.MaxSize, i.HTTPClient = sum, cmp.Or(i.MaxSize, defaultMaxSize), cmp.Or(i.HTTPClient, http.DefaultClient)
	return i
}

func isURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
}

// bootDisk returns the index of the want that the provisioner imports an image into, or -1.
func bootDisk(wants []disks.Want) int {
	for _, slot := range []disks.Slot{disks.Boot, "scsi0", "virtio0", "sata0", "ide0"} {
		i := slices.IndexFunc(wants, func(w disks.Want) bool {
			return !w.Add && (normalise(string(w.Slot)) == string(slot) || (slot == disks.Boot && w.From == slot))
		})
		if i >= 0 {
			return i
		}
	}
	return -1
}
