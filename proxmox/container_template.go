package proxmox

import (
	"cmp"
	"context"
	"net/http"
	"regexp"
	"strings"

	"github.com/pvekit/pvekit/disks"
)

// Appliance is a container template in the index that each node fetches daily.
type Appliance struct {
	Name     string // of its file, such as "debian-13-standard_13.1-2_amd64.tar.zst"
	Package  string // what stays the same across versions, such as "debian-13-standard"
	Version  string // such as "13.1-2"
	Section  string // such as "system" or "turnkeylinux"
	OS       string // such as "debian-13"
	Arch     string // such as "amd64"
	Headline string // a line about it
}

// Volume returns the ID that the template has once it is on a storage.
func (a Appliance) Volume(storage string) disks.VolumeID {
	return fileVolume(storage, ContentContainerTemplate, a.Name)
}

// Appliances returns a node's index of container templates, by name. A template of your own goes to a storage with
// [StorageService.Upload] or [StorageService.Download], as [ContentContainerTemplate].
func (s *ContainerService) Appliances(ctx context.Context, node string) ([]Appliance, error) {
	rows, err := get[[]record](ctx, s.c, nodePath(node, "aplinfo"), nil)
	return convert(sortedBy(rows, "template"), func(row record) Appliance {
		return Appliance{
			Name: row.text("template"), Package: row.text("package"), Version: row.text("version"),
			Section: row.text("section"), OS: row.text("os"), Arch: row.text("architecture"), Headline: row.text("headline"),
		}
	}), err
}

// DownloadAppliance has a node fetch the template with that [Appliance.Name], and check it against the index. It is
// safe to repeat, and needs Datastore.AllocateTemplate on the storage.
func (s *ContainerService) DownloadAppliance(ctx context.Context, node, storage, name string) (UPID, error) {
	storage, name = strings.TrimSpace(storage), strings.TrimSpace(name)
	if storage == "" || name == "" {
		return "", invalidf("to download an appliance, give a storage and a name from the index")
	}
	return s.c.startTask(ctx, http.MethodPost, nodePath(node, "aplinfo"), form{}.set("storage", storage).set("template", name))
}

// OCIImage describes an image that a node pulls from a registry, to keep as a container template.
type OCIImage struct {
	Node      string // that pulls the image
	Storage   string // that takes the template
	Reference string // with a tag, such as "registry.example.com/app:1.2"; Proxmox takes no digest and no credentials
	Name      string // of the file, which gets ".tar"; unset, it is the end of the reference, such as "app_1.2"
}

var imageReference = regexp.MustCompile(`^([A-Za-z0-9.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*:\w[\w.-]{0,127}$`)

// Volume returns the ID that the template will have.
func (i OCIImage) Volume() (disks.VolumeID, error) {
	name, err := i.storedName()
	if err != nil {
		return "", err
	}
	return fileVolume(i.Storage, ContentContainerTemplate, name), nil
}

func (i OCIImage) storedName() (string, error) {
	reference := strings.TrimSpace(i.Reference)
	if !imageReference.MatchString(reference) { // not quoted, as it may have credentials in front
		return "", invalidf("the image must be given as [registry/]name:tag, without a scheme, credentials or a digest")
	}
	name := strings.TrimSuffix(cmp.Or(strings.TrimSpace(i.Name), reference), ".tar")
	return storedName(ContentContainerTemplate, name+".tar")
}

// PullImage starts the pull. Before version 9.1 the error is [ErrUnsupported], and if the file exists [ErrExists]. It
// needs Datastore.AllocateTemplate on the storage and Sys.AccessNetwork on the node.
func (s *ContainerService) PullImage(ctx context.Context, image OCIImage) (UPID, error) {
	name, err := image.storedName()
	if err != nil {
		return "", err
	}
	f := form{}.set("reference", strings.TrimSpace(image.Reference)).set("filename", strings.TrimSuffix(name, ".tar"))
	return s.c.startTask(ctx, http.MethodPost, nodePath(image.Node, "storage", image.Storage, "oci-registry-pull"), f)
}
