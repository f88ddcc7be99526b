package templates

import (
	"bytes"
	"context"
	"encoding/binary"
	"net/http"
	"strings"

	"github.com/pvekit/pvekit/disks"
)

const sectorSize = 512

// inspect tells a file's format by its content. Proxmox would import any bytes at all as a raw disk, so it refuses what
// it can tell to be something else, or to be incomplete.
func (i Image) inspect(ctx context.Context, file *diskFile) (disks.Format, error) {
	if file.size == 0 {
		return "", badImage("it is empty")
	}
	head := make([]byte, 2*sectorSize)
	if _, err := file.ReadAt(head[:min(int64(len(head)), file.size)], 0); err != nil {
		return "", err
	}
	if p, packed := packingOf(head); packed {
		return "", badImage("it is packed twice, the second time with %s", p.name)
	}
	if kind := foreignKind(head); kind != "" {
		return "", badImage("it is %s, and not a qcow2, raw or vmdk image", kind)
	}
	switch {
	case bytes.HasPrefix(head, []byte("QFI\xfb")):
		return disks.FormatQCOW2, checkQCOW2(ctx, file)
	case bytes.HasPrefix(head, []byte("KDMV")) && i.Raw:
		return "", badImage("it is a vmdk, and Image.Raw converts only qcow2")
	case bytes.HasPrefix(head, []byte("KDMV")):
		return disks.FormatVMDK, nil
	}
	needed, partitioned := partitionedSize(head)
	if needed > uint64(file.size) {
		return "", badImage("it is cut short: it has %d bytes, and its partition table describes %d", file.size, needed)
	}
	if !partitioned && strings.Contains(normalise(i.String()), ".qcow2") {
		return "", badImage("it is named .qcow2, but has neither that format nor a partition table")
	}
	return disks.FormatRaw, nil
}

func foreignKind(head []byte) string {
	for _, known := range []struct {
		offset      int
		magic, kind string
	}{
		{257, "ustar", "a tar archive or an OVA"},
		{0, "PK\x03\x04", "a zip archive"},
		{0, "7z\xbc\xaf", "a 7z archive"},
		{0, "\x89LZO", "packed with lzo"},
		{0, "\x04\x22\x4d\x18", "packed with lz4"},
		{0, "vhdxfile", "a VHDX"},
		{0, "conectix", "a VHD"},
		{64, "\x7f\x10\xda\xbe", "a VDI"},
		{0, "QED\x00", "a QED"},
		{0, "# Disk DescriptorFile", "the descriptor of a split vmdk"},
		{0, "version https://git-lfs", "a Git LFS pointer"},
	} {
		if bytes.HasPrefix(head[known.offset:], []byte(known.magic)) {
			return known.kind
		}
	}
	if sniffed := http.DetectContentType(head); strings.HasPrefix(sniffed, "text/html") || strings.HasPrefix(sniffed, "text/xml") {
		return "a web page"
	}
	return ""
}

// partitionedSize returns the least size of a disk that begins with these two sectors.
func partitionedSize(head []byte) (size uint64, partitioned bool) {
	if gpt := head[sectorSize:]; bytes.HasPrefix(gpt, []byte("EFI PART")) {
		backupHeader := min(binary.LittleEndian.Uint64(gpt[32:]), 1<<50)
		return (backupHeader + 1) * sectorSize, true
	}
	if string(head[510:sectorSize]) != "\x55\xaa" {
		return 0, false
	}
	const protective = 0xee // of a GPT, which may claim the largest size
	for n := range 4 {
		entry := head[446+16*n:]
		if entry[0]&0x7f != 0 { // the boot code of a file system, and no table
			return 0, true
		}
		if kind := entry[4]; kind != 0 && kind != protective {
			size = max(size, (uint64(binary.LittleEndian.Uint32(entry[8:]))+uint64(binary.LittleEndian.Uint32(entry[12:])))*sectorSize)
		}
	}
	return size, true
}
