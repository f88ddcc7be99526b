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
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// volume is where a node finds the image. The name follows from the content, so that VMs share one file.
func (i Image) volume(l *listing, node string) (volume disks.VolumeID, err error) {
	if i.Volume != "" {
		return i.Volume, nil
	}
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
			return "", retry.Permanent.Errorf("cannot read the image: %w", err)
		}
		content = fmt.Sprintln(i.Path, info.Size(), info.ModTime().UnixNano())
	}
	return stored.ImageVolume(storage, content, i.Format), nil
}

// fetch returns the image's volume if the VM's node has it, and otherwise starts getting it there.
func (i Image) fetch(ctx context.Context, e env, s *observed) (disks.VolumeID, result, error) {
	if i.Volume != "" {
		return i.Volume, result{}, nil
	}
	if i.Path != "" {
		upload := i.upload
		if e.uploadsInBackground {
			upload = i.uploadInBackground
		}
		volume, w, err := upload(ctx, e, s)
		return volume, result{wait: w}, err
	}
	// A download gets its name only once its checksum has passed.
	found, err := findImage(ctx, e, s, func(v proxmox.Volume) bool { return v.ID == s.image })
	if found != "" || err != nil {
		return found, result{}, err
	}
	res, err := i.download(ctx, e, s)
	return "", res, err
}

func findImage(ctx context.Context, e env, s *observed, match func(proxmox.Volume) bool) (disks.VolumeID, error) {
	volumes, err := e.client.Storage.Volumes(ctx, s.Ref.Node, s.image.Storage(), proxmox.VolumeOptions{Content: proxmox.ContentImport})
	if i := slices.IndexFunc(volumes, match); i >= 0 {
		return volumes[i].ID, nil
	}
	return "", err
}

func (i Image) download(ctx context.Context, e env, s *observed) (result, error) {
	node, storage, name := s.Ref.Node, s.image.Storage(), path.Base(s.image.Name())
	tasks, err := e.p.activeTasks(ctx, []string{node}, 0, func(t proxmox.UPID) bool { return t.Type() == "download" && t.ID() == name })
	if err != nil {
		return result{}, err
	}
	if len(tasks) > 0 {
		return result{wait: waitFor(PhaseDisks, "the download of %s", i).on(tasks)}, nil
	}
	e.say(ctx, PhaseDisks, fmt.Sprintf("download %s to %s", i, storage))
	return started(e.client.Storage.Download(ctx, proxmox.Download{
		Node: node, Storage: storage, Content: proxmox.ContentImport, Name: name, URL: i.URL, Checksum: i.Checksum,
	}))
}

// upload gives each upload a name of its own. Proxmox overwrites a file of the same name in place, which would damage
// an import that is reading it.
func (i Image) upload(ctx context.Context, e env, s *observed) (disks.VolumeID, *wait, error) {
	file, err := os.Open(i.Path)
	if err != nil {
		return "", nil, retry.Permanent.Errorf("cannot read the image: %w", err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", nil, err
	}
	if err := e.p.uploadMu.acquire(ctx); err != nil {
		return "", nil, err
	}
	defer e.p.uploadMu.release()

	if found, w, err := i.findUploaded(ctx, e, s); found != "" || w != nil || err != nil {
		return found, w, err
	}
	extension := path.Ext(s.image.Name())
	stem := strings.TrimSuffix(string(s.image), extension)
	e.say(ctx, PhaseDisks, fmt.Sprintf("upload %s to %s", i, s.image.Storage()))
	volume, err := e.client.Storage.Upload(ctx, proxmox.Upload{
		Node: s.Ref.Node, Storage: s.image.Storage(), Content: proxmox.ContentImport, Body: file, Size: info.Size(),
		Name: path.Base(stem) + "-" + stored.Fingerprint(rand.Text()) + extension, Checksum: i.Checksum,
	})
	return volume, nil, err
}

// findUploaded returns the file that an earlier upload has left, or a wait for one that is running, or neither.
func (i Image) findUploaded(ctx context.Context, e env, s *observed) (disks.VolumeID, *wait, error) {
	info, err := os.Stat(i.Path)
	if err != nil {
		return "", nil, retry.Permanent.Errorf("cannot read the image: %w", err)
	}
	// Looking at the tasks first means that an upload is either seen running, or listed.
	uploads, tasksErr := e.p.activeTasks(ctx, s.cluster.onlineNodes(), 0, func(t proxmox.UPID) bool { return t.Type() == "imgcopy" })
	extension := path.Ext(s.image.Name())
	stem := strings.TrimSuffix(string(s.image), extension)
	// The node checks an upload before it copies it into place, so only a copy that was cut short can be wrong.
	found, err := findImage(ctx, e, s, func(v proxmox.Volume) bool {
		return strings.HasPrefix(string(v.ID), stem) && path.Ext(v.ID.Name()) == extension && v.Size == disks.Size(info.Size())
	})
	switch {
	case found != "" || err != nil:
		return found, nil, err
	case tasksErr != nil:
		return "", nil, tasksErr
	case len(uploads) > 0:
		return "", waitFor(PhaseDisks, "an upload that may be of %s", i).on(uploads), nil
	}
	return "", nil, nil
}
