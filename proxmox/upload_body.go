package proxmox

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/pvekit/pvekit/internal/transport"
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

// stream frames the file in the one shape that the server's parser always takes: a single part named "filename"
// whose headers come in one write, an unquoted boundary, and no line end after the last boundary, which could start
// a second task that deletes the file. The other fields go in the query, where their order does not matter.
func (u *uploader) stream(progress UploadProgress) *transport.Stream {
	boundary := rand.Text()
	head := "--" + boundary + "\r\n" +
		`Content-Disposition: form-data; name="filename"; filename="` + u.Name + "\"\r\n" +
		"Content-Type: application/octet-stream\r\n\r\n"
	tail := "\r\n--" + boundary + "--"
	report := func(sent int64) error {
		if progress.Sent = sent; u.Progress != nil {
			u.Progress(progress)
		}
		return nil
	}
	return &transport.Stream{
		ContentType: "multipart/form-data; boundary=" + boundary,
		Length:      int64(len(head)) + u.Size + int64(len(tail)),
		Open: func() io.Reader {
			_ = report(0)
			return io.MultiReader(strings.NewReader(head), u.file(report), strings.NewReader(tail))
		},
	}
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
