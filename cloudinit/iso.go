package cloudinit

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/kdomanski/iso9660"
)

// maxSeedBytes is the most that [Seed.ISO] packs, over all four files.
const maxSeedBytes = 64 << 20

// The layout of an image, in sectors (ECMA-119).
const (
	sectorSize       = 2048
	primarySector    = 16
	terminatorSector = 17
	pathTableLSector = 18
	pathTableMSector = 19
	rootSector       = 20
	firstFileSector  = 21
	minSectors       = 24 // libarchive does not recognise a shorter image

	pathTableSize = 10
	directoryFlag = 2
	seedLabel     = "cidata" // Ignition and Afterburn know only the lower-case label
	primaryHeader = "\x01CD001\x01"
	lastHeader    = "\xffCD001\x01"
)

// ISO returns the seed as a NoCloud image, built in memory. The same seed always gives the same bytes. The four files
// may hold 64 MiB in all.
//
// The image has the label "cidata" and always holds user-data, meta-data and vendor-data. It holds network-config
// unless that is empty. It has no Joliet names, and is not meant for Windows.
func (s Seed) ISO() ([]byte, error) {
	if s.size() > maxSeedBytes {
		return nil, fmt.Errorf("cloudinit: the seed has %d bytes, over the limit of %d MiB; let the guest download large files",
			s.size(), maxSeedBytes>>20)
	}
	files := s.files()
	end := firstFileSector
	for _, file := range files {
		end += sectorsFor(file.Data)
	}
	image := make([]byte, max(end, minSectors)*sectorSize)
	if err := writeDescriptors(image); err != nil {
		return nil, fmt.Errorf("cloudinit: write the ISO's descriptor: %w", err)
	}
	if err := writeRoot(image, files); err != nil {
		return nil, fmt.Errorf("cloudinit: write the ISO's directory: %w", err)
	}
	return image, nil
}

// sectorsFor gives an empty file a sector too, since readers take files at one place for hard links.
func sectorsFor(data []byte) int { return max(1, (len(data)+sectorSize-1)/sectorSize) }

// isoDate stands for every date in an image, so that builds are identical.
func isoDate() time.Time { return time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC) }

func record(name string, sector, size int, flags byte) iso9660.DirectoryEntry {
	return iso9660.DirectoryEntry{
		Identifier:           name,
		ExtentLocation:       int32(sector),
		ExtentLength:         uint32(size),
		FileFlags:            flags,
		RecordingDateTime:    iso9660.RecordingTimestamp(isoDate()),
		VolumeSequenceNumber: 1,
	}
}

func writeDescriptors(image []byte) error {
	date := iso9660.VolumeDescriptorTimestampFromTime(isoDate())
	primary, err := iso9660.PrimaryVolumeDescriptorBody{
		VolumeIdentifier:              seedLabel,
		VolumeSpaceSize:               int32(len(image) / sectorSize),
		VolumeSetSize:                 1,
		VolumeSequenceNumber:          1,
		LogicalBlockSize:              sectorSize,
		PathTableSize:                 pathTableSize,
		TypeLPathTableLoc:             pathTableLSector,
		TypeMPathTableLoc:             pathTableMSector,
		RootDirectoryEntry:            new(record("\x00", rootSector, sectorSize, directoryFlag)),
		VolumeCreationDateAndTime:     date,
		VolumeModificationDateAndTime: date,
		FileStructureVersion:          1,
	}.MarshalBinary()
	if err != nil {
		return err
	}
	copy(primary, primaryHeader)
	copy(image[primarySector*sectorSize:], primary)
	copy(image[terminatorSector*sectorSize:], lastHeader)
	writePathTable(image[pathTableLSector*sectorSize:], binary.LittleEndian)
	writePathTable(image[pathTableMSector*sectorSize:], binary.BigEndian)
	return nil
}

// writePathTable lists the only directory: a name of one zero byte, its sector, and itself as its parent.
func writePathTable(table []byte, order binary.ByteOrder) {
	table[0] = 1
	order.PutUint32(table[2:], rootSector)
	order.PutUint16(table[6:], 1)
}

func writeRoot(image []byte, files []seedFile) error {
	records := append(make([]iso9660.DirectoryEntry, 0, 6),
		record("\x00", rootSector, sectorSize, directoryFlag), // itself
		record("\x01", rootSector, sectorSize, directoryFlag), // its parent
	)
	sector := firstFileSector
	for _, file := range files {
		records = append(records, record(file.Name+";1", sector, len(file.Data), 0))
		copy(image[sector*sectorSize:], file.Data)
		sector += sectorsFor(file.Data)
	}
	at := rootSector * sectorSize
	for i := range records {
		b, err := records[i].MarshalBinary()
		if err != nil {
			return err
		}
		at += copy(image[at:], b)
	}
	return nil
}
