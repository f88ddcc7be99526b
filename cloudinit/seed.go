package cloudinit

import (
	"fmt"
	"log/slog"
	"regexp"
	"strings"
)

// Seed is the files that a guest reads on its first boot. They are opaque here: every byte passes through untouched.
type Seed struct {
	// UserData says what to set up, MetaData who the guest is, and NetworkConfig how it is connected. VendorData is
	// the platform's own user-data, which UserData overrides.
	UserData, MetaData, NetworkConfig, VendorData []byte
}

// Format prints only the sizes, whatever the verb.
func (s Seed) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "cloudinit.Seed{user-data %d, meta-data %d, network-config %d, vendor-data %d bytes}",
		len(s.UserData), len(s.MetaData), len(s.NetworkConfig), len(s.VendorData))
}

// LogValue returns the summary of [Seed.Format].
func (s Seed) LogValue() slog.Value { return summary(s) }

// Snippet is one part of a [Seed], as a file on a storage.
type Snippet struct {
	// Volume is the file's volume ID, such as "local:snippets/web-1-user.yaml".
	Volume string
	// Data shares its memory with the seed.
	Data []byte
}

// Format prints only the volume and size, whatever the verb.
func (s Snippet) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "cloudinit.Snippet{%q, %d bytes}", s.Volume, len(s.Data))
}

// LogValue returns the summary of [Snippet.Format].
func (s Snippet) LogValue() slog.Value { return summary(s) }

// Proxmox finds out that snippets are over these limits only when it fails to start the VM.
const (
	maxSnippetBytes  = 1 << 20
	maxSnippetsBytes = 3 << 20
)

var (
	storageID     = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9._-]*[A-Za-z0-9]$`)
	snippetPrefix = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,199}$`)
)

// Snippets returns the seed as files for the snippets directory of a storage, and the value of the VM's cicustom
// setting that names them. The names are prefix followed by "-meta.yaml", "-network.yaml", "-user.yaml" and
// "-vendor.yaml".
//
// Empty network-config and vendor-data are left out. Proxmox then generates the network from ipconfigN. The user-data
// always replaces Proxmox's own, so ciuser, cipassword and sshkeys have no effect. Proxmox reads at most 1 MiB a file
// and 3 MiB in all.
func (s Seed) Snippets(storage, prefix string) (files []Snippet, cicustom string, err error) {
	p := newProblems()
	storage, prefix = strings.TrimSpace(storage), strings.TrimSpace(prefix)
	if !storageID.MatchString(storage) {
		p.add("storage", "%q is not a storage ID", storage)
	}
	if !snippetPrefix.MatchString(prefix) {
		p.add("prefix", "%q must be 1 to 200 letters, digits, dots, hyphens and underscores", prefix)
	}
	var settings []string
	for _, file := range s.files() {
		kind, _, _ := strings.Cut(file.Name, "-")
		if kind == "vendor" && len(file.Data) == 0 {
			continue
		}
		if len(file.Data) > maxSnippetBytes {
			p.add(file.Name, "is over the 1 MiB that Proxmox reads of a snippet; shrink it, or use an ISO")
		}
		volume := storage + ":snippets/" + prefix + "-" + kind + ".yaml"
		files = append(files, Snippet{volume, file.Data})
		settings = append(settings, kind+"="+volume)
	}
	if s.size() > maxSnippetsBytes {
		p.add("seed", "is over the 3 MiB that Proxmox reads of all snippets; shrink it, or use an ISO")
	}
	if err := p.err(); err != nil {
		return nil, "", err
	}
	return files, strings.Join(settings, ","), nil
}

const (
	metaDataFile   = "meta-data"
	networkFile    = "network-config"
	userDataFile   = "user-data"
	vendorDataFile = "vendor-data"
)

type seedFile struct {
	Name string
	Data []byte
}

// files lists the seed by name. cloud-init ignores a seed that lacks user-data or meta-data, and Afterburn one that
// lacks vendor-data, so those exist even when empty. An empty network-config would mean nothing to any reader.
func (s Seed) files() []seedFile {
	files := append(make([]seedFile, 0, 4), seedFile{metaDataFile, s.MetaData})
	if len(s.NetworkConfig) > 0 {
		files = append(files, seedFile{networkFile, s.NetworkConfig})
	}
	return append(files, seedFile{userDataFile, s.UserData}, seedFile{vendorDataFile, s.VendorData})
}

func (s Seed) size() int {
	return len(s.UserData) + len(s.MetaData) + len(s.NetworkConfig) + len(s.VendorData)
}
