package proxmox

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"github.com/pvekit/pvekit/internal/transport"
	"github.com/pvekit/pvekit/internal/wire"
)

// checkBody finds a wrong Size by reading one byte.
func (u *uploader) checkBody() error {
	if u.Body == nil || u.Size < 0 {
		return invalidf("an upload needs a Body and its Size")
	}
	n, err := u.Body.ReadAt(make([]byte, 1), max(u.Size-1, 0))
	switch {
	case n == 0 && err != nil && !errors.Is(err, io.EOF):
		return fmt.Errorf("read the file: %w", err)
	case n == 0 && u.Size > 0:
		return invalidf("the Body is shorter than the Size of %d bytes", u.Size)
	case n > 0 && u.Size == 0:
		return invalidf("the Size is 0, but the Body is not empty")
	}
	return nil
}

func (u *uploader) sha256(ctx context.Context) (Checksum, error) {
	hash := sha256.New()
	if _, err := io.Copy(hash, u.file(func(int64) error { return ctx.Err() })); err != nil {
		return "", err
	}
	return Checksum(hex.EncodeToString(hash.Sum(nil))), nil
}

func (u *uploader) stream(progress UploadProgress) *transport.Stream {
	report := func(sent int64) error {
		if progress.Sent = sent; u.Progress != nil {
			u.Progress(progress)
		}
		return nil
	}
	return wire.FileStream(u.Name, u.Size, func() io.Reader {
		_ = report(0)
		return u.file(report)
	})
}

// fileReader reads exactly the upload's bytes.
type fileReader struct {
	body       io.ReaderAt
	read, size int64
	after      func(read int64) error
}

func (u *uploader) file(after func(read int64) error) io.Reader {
	return &fileReader{body: u.Body, size: u.Size, after: after}
}

func (f *fileReader) Read(p []byte) (int, error) {
	if f.read == f.size {
		return 0, io.EOF
	}
	p = p[:min(int64(len(p)), f.size-f.read)]
	n, err := f.body.ReadAt(p, f.read)
	f.read += int64(n)
	switch {
	case n == len(p):
		return n, f.after(f.read)
	case err == nil || errors.Is(err, io.EOF):
		err = io.ErrUnexpectedEOF
	}
	return n, fmt.Errorf("read the file at byte %d of %d: %w", f.read, f.size, err)
}
