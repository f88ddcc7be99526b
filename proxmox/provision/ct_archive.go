package provision

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// ContainerSource is where a new container's files come from: an [Archive], or a [Template] that is a container.
type ContainerSource interface {
	Source
	makesContainers()
}

func (Template) makesContainers() {}
func (Archive) makesContainers()  {}

// Archive is a packed root file system, which Proxmox calls a container template ("vztmpl"). Give one of Volume,
// Appliance and URL. A file that is fetched stays on its storage, for further containers.
type Archive struct {
	// Volume is a file that a storage has already, such as "local:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst".
	Volume disks.VolumeID
	// Appliance is an entry of Proxmox's index: a file name, or a package such as "debian-13-standard". A package gives
	// a new container the version that the index has then. A later version is no change of source.
	Appliance string
	// URL is fetched by the node, and needs a Checksum. Its path ends in .tar, .tar.gz, .tar.xz, .tar.zst or .tar.bz2.
	URL      string
	Checksum proxmox.Checksum // of the file at the URL, which it identifies
	// Storage takes a file that is fetched. Unset, it is a shared storage if there is one.
	Storage string
}

// String names the archive's file, without the rest of its URL, which may hold a password.
func (a Archive) String() string {
	if u, err := url.Parse(a.URL); err == nil && a.URL != "" {
		return path.Base(u.Path)
	}
	return cmp.Or(a.Appliance, string(a.Volume))
}

// GoString is for the verb %#v, and hides the URL as String does.
func (a Archive) GoString() string { return fmt.Sprintf("provision.Archive{%q}", a.String()) }

// LogValue hides the URL as String does.
func (a Archive) LogValue() slog.Value { return slog.StringValue(a.String()) }

var archiveExtension = regexp.MustCompile(`\.tar(\.(gz|xz|zst|bz2))?$`)

func (a Archive) extension() string { return archiveExtension.FindString(strings.ToLower(a.String())) }

func (a Archive) clean(f *fieldErrors) Source {
	a.URL, a.Storage, a.Appliance = strings.TrimSpace(a.URL), strings.TrimSpace(a.Storage), stored.Normalise(a.Appliance)
	if given := slices.DeleteFunc([]string{a.URL, a.Appliance, string(a.Volume)}, func(s string) bool { return s == "" }); len(given) != 1 {
		f.add("Source", "give either a Volume or an Appliance or a URL")
		return a
	}
	sum, err := proxmox.ParseChecksum(string(a.Checksum))
	a.Checksum = sum
	f.err("Source.Checksum", err)
	f.when(err == nil && (a.URL == "") != (sum == ""), "Source.Checksum", "is required with a URL, and applies to nothing else")
	switch {
	case a.URL != "":
		f.when(!isWebURL(a.URL), "Source.URL", "is not an http or https URL")
		f.when(a.extension() == "", "Source.URL", "does not end in .tar, .tar.gz, .tar.xz, .tar.zst or .tar.bz2")
	case a.Volume != "":
		volume, err := disks.ParseVolumeID(string(a.Volume))
		if !f.err("Source.Volume", err) {
			f.when(contentOf(volume) != proxmox.ContentContainerTemplate, "Source.Volume", "is not of the form STORAGE:vztmpl/FILE")
			f.when(a.Storage != "" && a.Storage != volume.Storage(), "Source.Storage", "is not the storage of Volume")
			a.Volume, a.Storage = volume, volume.Storage()
		}
	}
	return a
}

// fingerprint leaves out the storage: the same file elsewhere is the same source.
func (a Archive) fingerprint() string {
	return stored.Fingerprint("archive", cmp.Or(string(a.Checksum), a.Appliance, path.Base(a.Volume.Name())))
}

// archiveFile is an archive as one node gets it.
type archiveFile struct {
	Archive
	node    string
	volume  disks.VolumeID
	missing bool // it is yet to be fetched
}

// findArchive names the archive's file on a node, and looks whether it is there.
func (r *factReader) findArchive(ctx context.Context, l *listing, a Archive, node string) (file archiveFile, err error) {
	file = archiveFile{Archive: a, node: node, volume: a.Volume}
	if file.Storage == "" {
		if file.Storage, err = l.storageFor(node, proxmox.ContentContainerTemplate); err != nil {
			return file, err
		}
	}
	switch {
	case a.URL != "":
		file.volume = stored.ArchiveVolume(file.Storage, string(a.Checksum), a.extension())
	case a.Appliance != "":
		appliance, err := r.findAppliance(ctx, l, a.Appliance, node)
		if err != nil {
			return file, err
		}
		file.volume = appliance.Volume(file.Storage)
	}
	files, listed := r.files(ctx, node, file.Storage, proxmox.ContentContainerTemplate)
	file.missing = !hasVolume(files, file.volume) && (listed || a.Volume == "")
	if file.missing && a.Volume != "" {
		return file, missing(proxmox.ObjectOther, "Source.Volume: %s does not have %s", node, a.Volume)
	}
	return file, nil
}

func (r *factReader) findAppliance(ctx context.Context, l *listing, name, node string) (proxmox.Appliance, error) {
	index, err := readFact(ctx, r, readKey{kind: "appliances", node: node}, func(ctx context.Context) ([]proxmox.Appliance, error) {
		return r.p.client.Containers.Appliances(ctx, node)
	})
	if err != nil {
		return proxmox.Appliance{}, err
	}
	for _, a := range slices.Backward(index) { // by name, so the latest version comes first
		suitsNode := (a.Arch == "arm64") == (l.arch(node) == archARM)
		if strings.EqualFold(a.Name, name) || (strings.EqualFold(a.Package, name) && suitsNode) {
			return a, nil
		}
	}
	return proxmox.Appliance{}, missing(proxmox.ObjectOther,
		"Source.Appliance: the index of %s has no %q: `pveam update` renews it there, and `pveam available` lists it", node, name)
}

func (f archiveFile) fetchStep(l *listing) step {
	name := path.Base(f.volume.Name())
	return step{
		phase:   PhaseCreating,
		changes: []Change{{Field: "Source", Description: fmt.Sprintf("fetch %s to %s on %s", f.Archive, f.Storage, f.node), Impact: InPlace}},
		do: func(ctx context.Context, e env) (result, error) {
			done, err := e.p.takeTurn(ctx, "fetch "+l.storageKey(f.node, f.Storage)+"/"+name)
			if err != nil {
				return result{}, err
			}
			defer done()
			if w, err := f.awaitFetch(ctx, e, l, name); w != nil || err != nil {
				return result{wait: w}, err
			}
			files, err := e.client.Storage.Volumes(ctx, f.node, f.Storage, proxmox.VolumeOptions{Content: proxmox.ContentContainerTemplate})
			switch {
			case err != nil || hasVolume(files, f.volume):
				return result{}, err
			case f.Appliance != "":
				return started(e.client.Containers.DownloadAppliance(ctx, f.node, f.Storage, name))
			}
			return started(e.client.Storage.Download(ctx, proxmox.Download{
				Node: f.node, Storage: f.Storage, Content: proxmox.ContentContainerTemplate, Name: name, URL: f.URL, Checksum: f.Checksum,
			}))
		},
	}
}

// awaitFetch waits while another call fetches the same file.
func (f archiveFile) awaitFetch(ctx context.Context, e env, l *listing, name string) (*wait, error) {
	nodes := []string{f.node}
	if !l.isLocal(f.Storage) {
		nodes = l.onlineNodes()
	}
	tasks, err := e.p.activeTasks(ctx, nodes, 0, func(task proxmox.UPID) bool { return task.Type() == "download" && task.ID() == name })
	if err != nil || len(tasks) == 0 {
		return nil, err
	}
	return waitFor(PhaseCreating, "the download of %s", f.Archive).on(tasks), nil
}
