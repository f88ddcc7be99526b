package templates

import (
	"context"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/pvekit/pvekit/proxmox/provision"
)

// stallTimeout ends a download that gets no bytes.
const stallTimeout = time.Minute

var errStalled = fmt.Errorf("the server sent nothing for %s", stallTimeout)

// source reads an image as it was published. It sums, counts and limits the bytes.
type source struct {
	image Image
	body  io.ReadCloser
	size  int64 // zero if unknown
	hash  hash.Hash
	read  int64
	err   error // the first failure, which a decompressor would pass off as damage

	stopped func() error
	cancel  context.CancelCauseFunc
	stall   *time.Timer
}

func (i Image) open(ctx context.Context) (*source, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	s := &source{image: i, hash: newHash(i.Checksum), cancel: cancel, stopped: func() error { return context.Cause(ctx) }}
	var err error
	if i.Path != "" {
		err = s.openFile()
	} else {
		err = s.openURL(ctx)
	}
	if err == nil && s.size > int64(i.MaxSize) {
		err = i.tooLarge("is")
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *source) openFile() error {
	info, err := os.Stat(s.image.Path)
	if err != nil {
		return provision.Permanent(err)
	}
	if !info.Mode().IsRegular() { // a pipe could be read only once
		return badImage("it is not a regular file")
	}
	file, err := os.Open(s.image.Path)
	if err != nil {
		return provision.Permanent(err)
	}
	s.body, s.size = file, info.Size()
	return nil
}

func (s *source) openURL(ctx context.Context) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.image.URL, nil)
	if err != nil {
		return provision.Permanent(withoutURL(err))
	}
	// Otherwise Go would unpack a .gz that is served with Content-Encoding, and the checksum would not match.
	req.Header.Set("Accept-Encoding", "identity")
	s.stall = time.AfterFunc(stallTimeout, func() { s.cancel(errStalled) })
	defer s.stall.Stop()
	resp, err := s.image.HTTPClient.Do(req) //nolint:bodyclose // close does
	if err != nil {
		return s.failure(err)
	}
	s.body, s.size = resp.Body, max(resp.ContentLength, 0)
	status := resp.StatusCode
	err = fmt.Errorf("%s answered %s", req.URL.Host, resp.Status)
	switch {
	case status == http.StatusOK:
		return nil
	case status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout:
		return provision.Transient(err)
	}
	return provision.Permanent(err)
}

// withoutURL drops the URL from an error of net/http, since its query may hold a token.
func withoutURL(err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		return e.Err
	}
	return err
}

func (s *source) failure(err error) error {
	if cause := s.stopped(); cause != nil {
		err = cause
	}
	return provision.Transient(fmt.Errorf("reading stopped after %d bytes: %w", s.read, withoutURL(err)))
}

func (s *source) Read(p []byte) (int, error) {
	if s.err == nil && s.stopped() != nil {
		s.err = s.failure(nil)
	}
	if s.err != nil {
		return 0, s.err
	}
	if s.stall != nil {
		s.stall.Reset(stallTimeout)
		defer s.stall.Stop()
	}
	n, err := s.body.Read(p)
	s.hash.Write(p[:n])
	s.read += int64(n)
	s.image.report(StepRead, s.read, s.size)
	switch {
	case s.read > int64(s.image.MaxSize):
		s.err = s.image.tooLarge("is")
	case err != nil && err != io.EOF:
		s.err = s.failure(err)
	default:
		return n, err
	}
	return n, s.err
}

// verify reads what is left, and compares the checksum.
func (s *source) verify() error {
	if _, err := io.Copy(io.Discard, s); err != nil {
		return err
	}
	if sum := sumOf(s.hash); sum != s.image.Checksum {
		return badImage("its %d bytes have the checksum %s, not %s: it is damaged or cut short, or the checksum is of another file",
			s.read, sum, s.image.Checksum)
	}
	return nil
}

func (s *source) close() {
	s.cancel(nil)
	if s.body != nil {
		_ = s.body.Close() // it was only read
	}
}

func badImage(format string, args ...any) error {
	return provision.Permanent(fmt.Errorf("%w: %s", ErrBadImage, fmt.Sprintf(format, args...)))
}

func (i Image) tooLarge(verb string) error {
	return badImage("it %s more than the limit of %s (Image.MaxSize)", verb, i.MaxSize)
}
