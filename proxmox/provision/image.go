package provision

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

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
		content = fmt.Sprintln(i.Path, info.Size(), info.ModTime().UnixNano())
	}
	sum := digest(content)
	return disks.VolumeID(fmt.Sprintf("%s:import/%simage-%x.%s", storage, filePrefix, sum[:12], i.Format)), nil
}

// fetchImage returns the image's volume if the VM's node has it, and otherwise starts getting it there.
func (r *run) fetchImage(ctx context.Context, s *scene) (disks.VolumeID, error) {
	image, node, storage, name := r.Source.(Image), s.ref.Node, s.image.Storage(), path.Base(s.image.Name())
	if image.Path != "" {
		return r.uploadImage(ctx, s, image)
	}
	// A download gets its name only once its checksum has passed.
	if found, err := r.findImage(ctx, s, func(v proxmox.Volume) bool { return v.ID == s.image }); found != "" || err != nil {
		return found, err
	}
	err := r.awaitTasks(ctx, []string{node}, "the download of "+image.String(), func(t proxmox.UPID) bool {
		return t.Type() == "download" && t.ID() == name
	})
	if err != nil {
		return "", err
	}
	r.say(ctx, PhaseDisks, fmt.Sprintf("download %s to %s", image, storage))
	return "", r.started(r.p.client.Storage.Download(ctx, proxmox.Download{
		Node: node, Storage: storage, Content: proxmox.ContentImport, Name: name, URL: image.URL, Checksum: image.Checksum,
	}))
}

func (r *run) findImage(ctx context.Context, s *scene, match func(proxmox.Volume) bool) (disks.VolumeID, error) {
	volumes, err := r.p.client.Storage.Volumes(ctx, s.ref.Node, s.image.Storage(), proxmox.VolumeOptions{Content: proxmox.ContentImport})
	if i := slices.IndexFunc(volumes, match); i >= 0 {
		return volumes[i].ID, nil
	}
	return "", err
}

func (r *run) awaitTasks(ctx context.Context, nodes []string, what string, match func(proxmox.UPID) bool) (err error) {
	if r.memory.Await, err = r.p.activeTasks(ctx, nodes, 0, match); err != nil || len(r.memory.Await) == 0 {
		return err
	}
	return waitFor(PhaseDisks, "%s", what)
}

// uploadImage gives each upload a name of its own. Proxmox copies an upload over its namesake in place, which would
// spoil an import that is reading that file.
func (r *run) uploadImage(ctx context.Context, s *scene, image Image) (disks.VolumeID, error) {
	file, err := os.Open(image.Path)
	if err != nil {
		return "", hopeless.errorf("cannot read the image: %w", err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	if err := r.p.uploadTurn.enter(ctx); err != nil {
		return "", err
	}
	defer r.p.uploadTurn.leave()

	// Looking at the tasks first means that an upload is either seen running, or listed.
	busy := r.awaitTasks(ctx, s.cluster.onlineNodes(), "an upload that may be of "+image.String(), func(t proxmox.UPID) bool {
		return t.Type() == "imgcopy"
	})
	extension := path.Ext(s.image.Name())
	stem := strings.TrimSuffix(string(s.image), extension)
	// The node checks an upload before it copies it into place, so only a copy that was cut short can be wrong.
	found, err := r.findImage(ctx, s, func(v proxmox.Volume) bool {
		return strings.HasPrefix(string(v.ID), stem) && path.Ext(v.ID.Name()) == extension && v.Size == disks.Size(info.Size())
	})
	if found != "" || err != nil {
		r.memory.Await = nil
		return found, err
	} else if busy != nil {
		return "", busy
	}
	r.say(ctx, PhaseDisks, fmt.Sprintf("upload %s to %s", image, s.image.Storage()))
	return r.p.client.Storage.Upload(ctx, proxmox.Upload{
		Node: s.ref.Node, Storage: s.image.Storage(), Content: proxmox.ContentImport, Body: file, Size: info.Size(),
		Name: path.Base(stem) + "-" + fingerprint(rand.Text()) + extension, Checksum: image.Checksum,
	})
}
