package templates

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"os"
	"path"
	"slices"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
	"golang.org/x/sync/errgroup"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

const (
	// maxWindow limits the memory that a packed file can ask for. The strongest presets of xz and zstd take 64 and 128 MiB.
	maxWindow = 256 << 20
	chunkSize = 1 << 20
	chunks    = 4
)

// packing is a compression format.
type packing struct {
	name, magic string
	open        func(io.Reader) (io.ReadCloser, error)
}

func packings() []packing {
	return []packing{
		{"xz", "\xfd7zXZ\x00", func(r io.Reader) (io.ReadCloser, error) {
			unpacked, err := xz.NewReader(r, maxWindow)
			return io.NopCloser(unpacked), err
		}},
		{"bz2", "BZh", func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(bzip2.NewReader(r)), nil }},
		{"gz", "\x1f\x8b\x08", func(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) }},
		{"zst", "\x28\xb5\x2f\xfd", openZstd},
		{"zst", "\x50\x2a\x4d\x18", openZstd}, // pzstd begins with a skippable frame
	}
}

func openZstd(r io.Reader) (io.ReadCloser, error) {
	decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}

func packingOf(head []byte) (packing, bool) {
	for _, p := range packings() {
		if bytes.HasPrefix(head, []byte(p.magic)) {
			return p, true
		}
	}
	return packing{}, false
}

// diskFile is a plain image that has passed every check.
type diskFile struct {
	*os.File
	size     int64
	format   disks.Format
	checksum proxmox.Checksum // empty if it is not known
	remove   bool             // on closing
}

func (f *diskFile) close() {
	_ = f.Close() // nothing of it is kept
	if f.remove {
		_ = os.Remove(f.Name())
	}
}

// prepare fetches, verifies, unpacks and checks the image, whose checksum is known.
func (i Image) prepare(ctx context.Context) (*diskFile, error) {
	file, err := i.unpack(ctx)
	if err != nil {
		return nil, err
	}
	if file.format, err = i.inspect(ctx, file); err == nil && (!i.Raw || file.format == disks.FormatRaw) {
		return file, nil
	}
	defer file.close()
	if err != nil {
		return nil, err
	}
	return i.convertToRaw(ctx, file)
}

func (i Image) unpack(ctx context.Context) (*diskFile, error) {
	src, err := i.open(ctx)
	if err != nil {
		return nil, err
	}
	defer src.close()
	buffered := bufio.NewReaderSize(src, 64<<10)
	head, _ := buffered.Peek(8) // src keeps the error
	p, packed := packingOf(head)
	extension := normalise(path.Ext(i.String()))
	namedPacked := slices.ContainsFunc(packings(), func(p packing) bool { return "."+p.name == extension })
	switch {
	case src.err != nil:
		return nil, src.err
	case packed && slices.Contains([]string{".raw", ".img", ".qcow2", ".vmdk"}, extension):
		return nil, badImage("it is named %s, but is packed with %s: if that is meant, add .%[2]s to its name", extension, p.name)
	case !packed && namedPacked:
		return nil, badImage("it is named %s, but is not packed", extension)
	case !packed && i.Path != "":
		return i.useInPlace(src)
	}

	file, err := newScratchFile(i.TempDir)
	if err != nil {
		return nil, err
	}
	file.checksum = i.Checksum
	if packed {
		err = i.decompress(ctx, file, p, buffered)
	} else {
		err = i.fill(ctx, file, buffered, nil)
	}
	// Damage is better told by the checksum than by what the decompressor makes of it.
	damage, damaged := errors.AsType[readError](err)
	if err == nil || damaged {
		err = src.verify()
	}
	if err == nil && damaged {
		err = badImage("it cannot be unpacked as %s, and may be cut short: %v", p.name, damage.error)
	}
	if err != nil {
		file.close()
		return nil, err
	}
	return file, nil
}

// useInPlace makes no copy. If the file changes afterwards, the node's check of the upload fails.
func (i Image) useInPlace(src *source) (*diskFile, error) {
	if err := src.verify(); err != nil {
		return nil, err
	}
	file, err := os.Open(i.Path)
	if err != nil {
		return nil, provision.Permanent(err)
	}
	return &diskFile{File: file, size: src.read, checksum: i.Checksum}, nil
}

// readError is a failure of the input, as against one of the file that is written.
type readError struct{ error }

func (i Image) decompress(ctx context.Context, file *diskFile, p packing, packed io.Reader) error {
	unpacked, err := p.open(packed)
	if err != nil {
		return readError{err}
	}
	defer unpacked.Close()
	sum := sha256.New()
	err = i.fill(ctx, file, unpacked, sum)
	file.checksum = sumOf(sum)
	return err
}

// fill copies from r while another goroutine writes and sums, since unpacking and summing each take a whole core. The
// sum may be nil.
func (i Image) fill(ctx context.Context, file *diskFile, r io.Reader, sum hash.Hash) error {
	free, full := make(chan []byte, chunks), make(chan []byte, chunks)
	for range chunks {
		free <- make([]byte, chunkSize)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(full)
		for ctx.Err() == nil {
			select {
			case chunk := <-free:
				n, err := readChunk(r, chunk)
				full <- chunk[:n]
				if err != nil {
					return readError{err}
				}
				if n < len(chunk) {
					return nil
				}
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	})
	group.Go(func() error {
		for chunk := range full {
			if file.size+int64(len(chunk)) > int64(i.MaxSize) {
				return i.tooLarge("unpacks to")
			}
			if sum != nil {
				sum.Write(chunk)
			}
			if err := file.writeSparse(chunk, file.size); err != nil {
				return err
			}
			file.size += int64(len(chunk))
			free <- chunk
		}
		return file.Truncate(file.size)
	})
	return group.Wait()
}

// readChunk is not io.ReadFull, which reports the last chunk with the error that a decompressor has for a cut file.
func readChunk(r io.Reader, chunk []byte) (n int, err error) {
	for n < len(chunk) && err == nil {
		var more int
		more, err = r.Read(chunk[n:])
		n += more
	}
	if err == io.EOF {
		return n, nil
	}
	return n, err
}

// newScratchFile has no name where the system allows that, so that even a killed process leaves nothing.
func newScratchFile(dir string) (*diskFile, error) {
	file, err := os.CreateTemp(dir, "pvekit-image-")
	if err != nil {
		return nil, provision.Permanent(err)
	}
	return &diskFile{File: file, remove: os.Remove(file.Name()) != nil}, nil
}

// writeSparse leaves holes for zeros, which are most of a raw image.
func (f *diskFile) writeSparse(data []byte, offset int64) error {
	for block := range slices.Chunk(data, 64<<10) {
		if bytes.Count(block, []byte{0}) < len(block) {
			if _, err := f.WriteAt(block, offset); err != nil {
				return err
			}
		}
		offset += int64(len(block))
	}
	return nil
}
