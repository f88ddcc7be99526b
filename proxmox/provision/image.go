package provision

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

// volume is where a node finds the image. The name follows from the content, so that VMs share one file.
func (i Image) volume(l *listing, node string) (volume disks.VolumeID, err error) {
	storage := i.Storage
	if storage == "" {
		if storage, err = l.storageFor(node, proxmox.ContentImport); err != nil {
			return "", err
		}
	}
	content := string(i.Checksum)
	if content == "" {
		info, err := os.Stat(i.Path)
		if err != nil {
			return "", hopeless.errorf("cannot read the image: %w", err)
		}
		content = fmt.Sprint(i.Path, " ", info.Size(), " ", strconv.FormatInt(info.ModTime().UnixNano(), 10))
	}
	sum := digest(content)
	return disks.VolumeID(fmt.Sprintf("%s:import/%simage-%x.%s", storage, filePrefix, sum[:12], i.Format)), nil
}

// fetchImage reports whether the VM's node has the image, and otherwise starts getting it there.
func (r *run) fetchImage(ctx context.Context, s *scene) (present bool, err error) {
	image, node, storage, name := r.Source.(Image), s.ref.Node, s.image.Storage(), path.Base(s.image.Name())
	volumes, err := r.p.client.Storage.Volumes(ctx, node, storage, proxmox.VolumeOptions{Content: proxmox.ContentImport})
	if err != nil {
		return false, err
	}
	i := slices.IndexFunc(volumes, func(v proxmox.Volume) bool { return v.ID == s.image })
	if image.Path != "" {
		listedSize := disks.Size(-1)
		if i >= 0 {
			listedSize = volumes[i].Size
		}
		err := r.uploadImage(ctx, image, proxmox.Upload{Node: node, Storage: storage, Name: name}, listedSize)
		return err == nil, err
	}
	if i >= 0 { // a download gets its name only once its checksum has passed
		return true, nil
	}

	running, err := r.p.activeTasks(ctx, []string{node}, 0, func(t proxmox.UPID) bool { return t.Type() == "download" && t.ID() == name })
	if err != nil || len(running) > 0 {
		r.memory.Await = running
		return false, cmp.Or(err, waitFor(PhaseDisks, "the download of %s", image))
	}
	r.say(ctx, PhaseDisks, fmt.Sprintf("download %s to %s", image, storage))
	return false, r.started(r.p.client.Storage.Download(ctx, proxmox.Download{
		Node: node, Storage: storage, Content: proxmox.ContentImport, Name: name, URL: image.URL, Checksum: image.Checksum,
	}))
}

func (r *run) uploadImage(ctx context.Context, image Image, to proxmox.Upload, listedSize disks.Size) error {
	file, err := os.Open(image.Path)
	if err != nil {
		return hopeless.errorf("cannot read the image: %w", err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	// The node checks an upload before it copies it into place, so only a copy that was cut short can be wrong.
	if disks.Size(info.Size()) == listedSize {
		return nil
	}
	r.say(ctx, PhaseDisks, fmt.Sprintf("upload %s to %s", image, to.Storage))
	to.Content, to.Body, to.Size, to.Checksum = proxmox.ContentImport, file, info.Size(), image.Checksum
	_, err = r.p.client.Storage.Upload(ctx, to)
	return err
}
