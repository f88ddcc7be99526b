package templates

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

const (
	fetchAttempts = 3
	fetchPause    = 2 * time.Second
	// uploadWaitTimeout bounds the wait for others' uploads. Going on costs no more than a second file.
	uploadWaitTimeout = 10 * time.Minute
)

// storedFile is an image that was uploaded for a version.
type storedFile struct {
	node     string
	volume   disks.VolumeID
	version  string
	complete bool // the node checks an upload before it copies it into place, so only a copy that was cut short is wrong
}

// filePrefix begins the names of all files of a template, and of no other owner's.
func (m *Manager) filePrefix(name string) string {
	return "pvekit1-template-" + provision.UniqueName(name, m.owner) + "-"
}

// fileName differs for each upload: Proxmox overwrites a file in place, which would damage an import that is reading it.
func (m *Manager) fileName(v version, file *diskFile) string {
	return fmt.Sprintf("%s%s-%d-%s.%s", m.filePrefix(v.Name), v.id, file.size, provision.UniqueName("", rand.Text()), file.format)
}

func (m *Manager) listFiles(ctx context.Context, name, node, storage string) ([]storedFile, error) {
	pattern := regexp.MustCompile(`^import/` + regexp.QuoteMeta(m.filePrefix(name)) + `([0-9a-f]{12})-(\d+)-[0-9a-f]{12}\.\w+$`)
	volumes, err := m.client.Storage.Volumes(ctx, node, storage, proxmox.VolumeOptions{Content: proxmox.ContentImport})
	var files []storedFile
	for _, v := range volumes {
		if match := pattern.FindStringSubmatch(v.ID.Name()); match != nil {
			files = append(files, storedFile{node, v.ID, match[1], match[2] == strconv.FormatInt(int64(v.Size), 10)})
		}
	}
	return files, err
}

// findFiles gives each copy that needs the image the file that its node has already.
func (m *Manager) findFiles(ctx context.Context, l *layout) error {
	for _, c := range l.copies {
		storage, _ := l.storage(c.node, c.fileStorage)
		if !c.needsUpload() || !storage.Active || !slices.Contains(storage.Content, proxmox.ContentImport) {
			continue
		}
		files, err := m.listFiles(ctx, l.Name, c.node, c.fileStorage)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(files, func(f storedFile) bool { return f.version == l.id && f.complete }); i >= 0 {
			c.file = files[i].volume
		}
	}
	return nil
}

// stage gets the image's file to each copy that lacks it. It fetches it once.
func (m *Manager) stage(ctx context.Context, l *layout) error {
	release, err := m.lockVersion(ctx, l.String())
	if err != nil {
		return err
	}
	defer release()
	if err := m.awaitUploads(ctx, l.online); err != nil {
		return err
	}
	if err := m.findFiles(ctx, l); err != nil || !l.needsUpload() {
		return err
	}
	file, err := l.Image.prepareWithRetries(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", l.Image, err)
	}
	defer file.close()
	for _, c := range l.copies {
		if !c.needsUpload() {
			continue
		}
		if err := m.upload(ctx, l, c, file); err != nil {
			return err
		}
		if err := m.findFiles(ctx, l); err != nil { // on shared storage, it serves the others too
			return err
		}
	}
	return nil
}

func (i Image) prepareWithRetries(ctx context.Context) (*diskFile, error) {
	for attempt := 1; ; attempt++ {
		file, err := i.prepare(ctx)
		if err == nil || i.URL == "" || provision.IsPermanent(err) || attempt == fetchAttempts || sleep(ctx, fetchPause) != nil {
			return file, err
		}
	}
}

func (m *Manager) upload(ctx context.Context, l *layout, c *templateCopy, file *diskFile) (err error) {
	if storage, _ := l.storage(c.node, c.fileStorage); storage.Total > 0 && int64(storage.Free) < file.size {
		return fmt.Errorf("%w: %s needs %d MiB on %s, and %s has %d MiB", proxmox.ErrNoSpace,
			l.Image, file.size>>20, c.fileStorage, c.node, storage.Free>>20)
	}
	c.file, err = m.client.Storage.Upload(ctx, proxmox.Upload{
		Node: c.node, Storage: c.fileStorage, Content: proxmox.ContentImport, Name: m.fileName(l.version, file),
		Body: file, Size: file.size, Checksum: file.checksum,
		Progress: func(p proxmox.UploadProgress) { l.Image.report(StepUpload, p.Sent, p.Total) },
	})
	return err
}

// lockVersion makes concurrent calls fetch an image once.
func (m *Manager) lockVersion(ctx context.Context, key string) (release func(), err error) {
	for {
		m.mu.Lock()
		held, taken := m.staging[key]
		if !taken {
			held = make(chan struct{})
			m.staging[key] = held
		}
		m.mu.Unlock()
		if !taken {
			return func() {
				m.mu.Lock()
				defer m.mu.Unlock()
				delete(m.staging, key)
				close(held)
			}, nil
		}
		select {
		case <-held:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// awaitUploads waits for those that are running now. One may be of this image, from a run that was killed.
func (m *Manager) awaitUploads(ctx context.Context, nodes []string) error {
	tasks, err := m.runningUploads(ctx, nodes)
	if err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, uploadWaitTimeout)
	defer cancel()
	_, _ = m.client.Tasks.WaitAll(limited, tasks...) // the storage will tell what came of them
	return ctx.Err()
}

func (m *Manager) runningUploads(ctx context.Context, nodes []string) ([]proxmox.UPID, error) {
	var uploads []proxmox.UPID
	for _, node := range nodes {
		tasks, err := m.client.Tasks.List(ctx, node, proxmox.TaskListOptions{Active: true, Type: "imgcopy"})
		if err != nil && !errors.Is(err, proxmox.ErrNodeUnreachable) {
			return nil, err
		}
		for _, task := range tasks {
			if !task.Done {
				uploads = append(uploads, task.UPID)
			}
		}
	}
	return uploads, nil
}
