package templates

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/zstd"

	"github.com/pvekit/pvekit/disks"
)

// qcow2Header is laid out as in QEMU's docs/interop/qcow2. Version 2 ends before Incompatible.
type qcow2Header struct {
	_, Version       uint32
	BackingOffset    uint64
	_, ClusterBits   uint32
	Size             uint64
	Encryption       uint32
	L1Entries        uint32
	L1Offset         uint64
	RefcountOffset   uint64
	RefcountClusters uint32
	_                [12]byte
	Incompatible     uint64
	_                [24]byte
	Compression      uint8
}

// The incompatible features.
const (
	qcow2Corrupt      = 1 << 1
	qcow2ExternalData = 1 << 2
	qcow2Zstd         = 1 << 3 // Compression is set, and zstd is its only other value
	qcow2Subclusters  = 1 << 4
)

// The parts of a table's entry.
const (
	entryOffset     = 0x00ff_ffff_ffff_fe00
	entryCompressed = 1 << 62
	entryZero       = 1
)

type qcow2 struct {
	qcow2Header
	file *diskFile
	zstd *zstd.Decoder
}

// cluster is a piece of the disk that holds data.
type cluster struct {
	at, size     int64 // on the disk
	offset, span int64 // in the file; the span of a compressed cluster is rounded up to a sector
	compressed   bool
}

func cutShort() error { return badImage("it is a qcow2 image that is cut short or damaged") }

func openQCOW2(file *diskFile) (*qcow2, error) {
	q := &qcow2{file: file}
	if binary.Read(io.NewSectionReader(file, 0, file.size), binary.BigEndian, &q.qcow2Header) != nil {
		return nil, cutShort()
	}
	if q.Version == 2 {
		q.Incompatible = 0
	}
	switch {
	case q.Version != 2 && q.Version != 3:
		return nil, badImage("it has version %d of the qcow format", q.Version)
	case q.BackingOffset != 0:
		return nil, badImage("it is a qcow2 image with a backing file, so it is only part of a disk: join them with `qemu-img convert`")
	case q.Incompatible&qcow2ExternalData != 0:
		return nil, badImage("it is a qcow2 image whose data is in another file: join them with `qemu-img convert`")
	case q.Encryption != 0:
		return nil, badImage("it is an encrypted qcow2 image")
	case q.Incompatible&qcow2Corrupt != 0:
		return nil, badImage("it is a qcow2 image that QEMU has marked as corrupt")
	case q.Size > 1<<60 || q.ClusterBits > 21 || (q.ClusterBits < 9 && q.L1Entries > 0):
		return nil, cutShort()
	}
	return q, nil
}

func (q *qcow2) close() {
	if q.zstd != nil {
		q.zstd.Close()
	}
}

func (q *qcow2) clusterSize() int64 { return 1 << q.ClusterBits }

func (q *qcow2) holds(offset uint64, length int64) bool {
	return length <= q.file.size && offset <= uint64(q.file.size-length)
}

// eachEntry reads a table of 64-bit entries.
func (q *qcow2) eachEntry(offset uint64, count int64, visit func(index int64, entry uint64) error) error {
	if !q.holds(offset, 8*count) {
		return cutShort()
	}
	table := bufio.NewReader(io.NewSectionReader(q.file, int64(offset), 8*count))
	entry := make([]byte, 8)
	for index := range count {
		if _, err := io.ReadFull(table, entry); err != nil {
			return err
		}
		if err := visit(index, binary.BigEndian.Uint64(entry)); err != nil {
			return err
		}
	}
	return nil
}

func (q *qcow2) eachCluster(ctx context.Context, visit func(cluster) error) error {
	words, tables := int64(1), int64(0)
	if q.Incompatible&qcow2Subclusters != 0 { // a bitmap follows each entry
		words = 2
	}
	perTable := q.clusterSize() / 8 / words
	return q.eachEntry(q.L1Offset, int64(q.L1Entries), func(table int64, entry uint64) error {
		if entry&entryOffset == 0 || table > int64(q.Size)/(perTable*q.clusterSize()) {
			return ctx.Err()
		}
		tables++
		if tables > q.file.size/q.clusterSize() { // tables that overlap could keep this busy for days
			return cutShort()
		}
		return q.eachEntry(entry&entryOffset, perTable*words, func(index int64, entry uint64) error {
			c, allocated := q.cluster((table*perTable+index/words)*q.clusterSize(), entry)
			if !allocated || index%words != 0 || ctx.Err() != nil {
				return ctx.Err()
			}
			return visit(c)
		})
	})
}

func (q *qcow2) cluster(at int64, entry uint64) (c cluster, allocated bool) {
	c = cluster{at: at, size: min(q.clusterSize(), int64(q.Size)-at), compressed: entry&entryCompressed != 0}
	if !c.compressed {
		c.offset, c.span = int64(entry&entryOffset), c.size
		if q.Incompatible&qcow2Subclusters != 0 { // its end need not have been written
			c.span = 1
		}
		return c, c.size > 0 && c.offset != 0 && entry&entryZero == 0
	}
	offsetBits := 62 - (q.ClusterBits - 8)
	c.offset = int64(entry & (1<<offsetBits - 1))
	sectors := int64(entry&(entryCompressed-1)>>offsetBits) + 1
	c.span = sectors*sectorSize - c.offset%sectorSize
	return c, c.size > 0
}

// read returns a cluster's data, in the buffer.
func (q *qcow2) read(c cluster, buffer []byte) ([]byte, error) {
	var data io.Reader = io.NewSectionReader(q.file, c.offset, c.span)
	var err error
	switch {
	case !c.compressed:
	case q.Incompatible&qcow2Zstd == 0:
		data = flate.NewReader(data)
	case q.zstd == nil:
		q.zstd, err = zstd.NewReader(data, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		data = q.zstd
	default:
		err = q.zstd.Reset(data)
		data = q.zstd
	}
	if err == nil {
		_, err = io.ReadFull(data, buffer[:c.size])
	}
	if err != nil {
		return nil, cutShort()
	}
	return buffer[:c.size], nil
}

// checkQCOW2 looks for all that the tables point to. QEMU reads zeros past the end of a file, and reports no error.
func checkQCOW2(ctx context.Context, file *diskFile) error {
	q, err := openQCOW2(file)
	if err != nil {
		return err
	}
	defer q.close()
	err = q.eachEntry(q.RefcountOffset, int64(q.RefcountClusters)*q.clusterSize()/8, func(_ int64, block uint64) error {
		if !q.holds(block, q.clusterSize()) {
			return cutShort()
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	buffer := make([]byte, q.clusterSize())
	return q.eachCluster(ctx, func(c cluster) error {
		switch {
		case q.holds(uint64(c.offset), c.span):
			return nil
		case c.compressed: // the file may rightly end within its last sector
			_, err := q.read(c, buffer)
			return err
		}
		return cutShort()
	})
}

func (i Image) convertToRaw(ctx context.Context, file *diskFile) (*diskFile, error) {
	q, err := openQCOW2(file)
	if err != nil {
		return nil, err
	}
	defer q.close()
	switch {
	case q.Incompatible >= qcow2Subclusters:
		return nil, badImage("it uses a feature of qcow2, such as subclusters, that Image.Raw lacks: convert it with `qemu-img convert -O raw`")
	case q.Size > uint64(i.MaxSize):
		return nil, i.tooLarge("converts to")
	}
	raw, err := newScratchFile(i.TempDir)
	if err != nil {
		return nil, err
	}
	raw.size, raw.format = int64(q.Size), disks.FormatRaw
	buffer := make([]byte, q.clusterSize())
	err = q.eachCluster(ctx, func(c cluster) error {
		data, err := q.read(c, buffer)
		if err != nil {
			return err
		}
		i.report(StepConvert, c.at, raw.size)
		return raw.writeSparse(data, c.at)
	})
	if err == nil {
		err = raw.Truncate(raw.size)
	}
	if err != nil {
		raw.close()
		return nil, err
	}
	i.report(StepConvert, raw.size, raw.size)
	return raw, nil
}
