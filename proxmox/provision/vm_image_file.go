package provision

import (
	"context"
	"crypto/sha256"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// summedFile is a file's fingerprint, which holds while its size and time do.
type summedFile struct {
	size     int64
	modified time.Time
	content  string
}

func pathFingerprint(path string) string {
	return stored.Fingerprint(filepath.ToSlash(filepath.Clean(path)))
}

// identifyImage reads the source's file, if only that can tell which image it is. The result is zero for any other
// source, and for a file that cannot be read: the dry run reports that where the file is needed.
func (p *Provisioner) identifyImage(ctx context.Context, g *desired) stored.ImageFile {
	image, ok := g.Source.(Image)
	if !ok || image.Path == "" || image.Checksum != "" {
		return stored.ImageFile{}
	}
	content, err := p.sumFile(ctx, image.Path)
	if err != nil {
		return stored.ImageFile{}
	}
	return stored.ImageFile{Path: pathFingerprint(image.Path), Content: content}
}

// isAnotherFile reports that the spec's image, whatever its name, is known not to be the VM's. A mark of an earlier
// release does not say. New content at the same path counts only before the import: the spec has not changed.
func (p *Provisioner) isAnotherFile(ctx context.Context, g *desired, s *observed) bool {
	image, ok := g.Source.(Image)
	had := s.Mark.Image
	imported := len(slices.Collect(s.config.Disks.All())) > 0
	if !ok || had.Content == "" || (imported && had.Path == pathFingerprint(image.Path)) {
		return false
	}
	now := p.identifyImage(ctx, g)
	return now.Content != "" && now.Content != had.Content
}

func (p *Provisioner) sumFile(ctx context.Context, path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	cached, _ := p.imageSums.Load(path)
	if known, ok := cached.(summedFile); ok && known.size == info.Size() && known.modified.Equal(info.ModTime()) {
		return known.content, nil
	}
	stop := context.AfterFunc(ctx, func() { _ = file.Close() }) // which ends the copy
	defer stop()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return "", err
	}
	content := stored.Fingerprint(string(hash.Sum(nil)))
	p.imageSums.Store(path, summedFile{info.Size(), info.ModTime(), content})
	return content, nil
}
