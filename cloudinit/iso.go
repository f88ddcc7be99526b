package cloudinit

import (
	"encoding/binary"
	"fmt"
	"strings"
	"time"

	"github.com/kdomanski/iso9660"
)

// maxSeedBytes is the most that an image holds, over all its files.
const maxSeedBytes = 64 << 20

// From ECMA-119.
const (
	sectorSize    = 2048
	primarySector = 16
	minSectors    = 24 // libarchive does not recognise a shorter image

	directoryFlag = 2
	seedLabel     = "cidata" // Ignition and Afterburn know only the lower-case label
	primaryHeader = "\x01CD001\x01"
	jolietHeader  = "\x02CD001\x01"
	lastHeader    = "\xffCD001\x01"
	jolietEscape  = "%/E" // UCS-2, level 3
)

// ISO returns the seed as a NoCloud image, built in memory. The same seed always gives the same bytes. The four files
// may hold 64 MiB in all.
//
// The image has the label "cidata" and always holds user-data, meta-data and vendor-data. It holds network-config
// unless that is empty. For Windows, use [Seed.ConfigDrive].
func (s Seed) ISO() ([]byte, error) { return volume{label: seedLabel, files: s.files()}.image() }

// volume is the content of an image: a few files, sorted by name, in one directory. Its names are ASCII.
type volume struct {
	label   string
	folders []string // the path to that directory
	files   []seedFile
	joliet  bool
}

// tree is one of an image's sets of names. From its first sector on it has two path tables, and then each directory.
type tree struct {
	volume
	wide   bool // it is the Joliet one
	sector int
}

func (v volume) image() ([]byte, error) {
	trees := []tree{{volume: v}}
	if v.joliet {
		trees = append(trees, tree{volume: v, wide: true})
	}
	terminator := primarySector + len(trees)
	firstFile := terminator + 1
	for i := range trees {
		trees[i].sector = firstFile
		firstFile = trees[i].directorySector(len(v.folders)) + 1
	}
	size, end := 0, firstFile
	for _, file := range v.files {
		size += len(file.Data)
		end += sectorsFor(file.Data)
	}
	if size > maxSeedBytes {
		return nil, fmt.Errorf("cloudinit: the seed has %d bytes, over the limit of %d MiB; let the guest download large files",
			size, maxSeedBytes>>20)
	}

	image := make([]byte, max(end, minSectors)*sectorSize)
	copy(image[terminator*sectorSize:], lastHeader)
	for i, t := range trees {
		if err := t.writeDescriptor(image, primarySector+i); err != nil {
			return nil, fmt.Errorf("cloudinit: write the ISO's descriptor: %w", err)
		}
		if err := t.writeDirectories(image, firstFile); err != nil {
			return nil, fmt.Errorf("cloudinit: write the ISO's directory: %w", err)
		}
	}
	sector := firstFile
	for _, file := range v.files {
		copy(image[sector*sectorSize:], file.Data)
		sector += sectorsFor(file.Data)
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

func (t tree) directorySector(depth int) int { return t.sector + 2 + depth }

func (t tree) directory(name string, depth int) iso9660.DirectoryEntry {
	return record(name, t.directorySector(depth), sectorSize, directoryFlag)
}

// spell gives a name in the tree's character set. Joliet's is big-endian UCS-2.
func (t tree) spell(name string) string {
	if !t.wide {
		return name
	}
	return "\x00" + strings.Join(strings.Split(name, ""), "\x00")
}

// writeDescriptor also writes the path tables, whose size it holds.
func (t tree) writeDescriptor(image []byte, sector int) error {
	table := t.pathTable(binary.LittleEndian)
	copy(image[t.sector*sectorSize:], table)
	copy(image[(t.sector+1)*sectorSize:], t.pathTable(binary.BigEndian))

	date := iso9660.VolumeDescriptorTimestampFromTime(isoDate())
	descriptor, err := iso9660.PrimaryVolumeDescriptorBody{
		VolumeIdentifier:              t.label,
		VolumeSpaceSize:               int32(len(image) / sectorSize),
		VolumeSetSize:                 1,
		VolumeSequenceNumber:          1,
		LogicalBlockSize:              sectorSize,
		PathTableSize:                 int32(len(table)),
		TypeLPathTableLoc:             int32(t.sector),
		TypeMPathTableLoc:             int32(t.sector + 1),
		RootDirectoryEntry:            new(t.directory("\x00", 0)),
		VolumeCreationDateAndTime:     date,
		VolumeModificationDateAndTime: date,
		FileStructureVersion:          1,
	}.MarshalBinary()
	if err != nil {
		return err
	}
	copy(descriptor, either(t.wide, jolietHeader, primaryHeader))
	if t.wide {
		blanks := t.spell(strings.Repeat(" ", 256))
		for _, field := range [][2]int{{8, 72}, {190, 702}, {702, 739}, {739, 776}, {776, 813}} { // those that hold text
			copy(descriptor[field[0]:field[1]], blanks)
		}
		copy(descriptor[40:], t.spell(t.label))
		copy(descriptor[88:], jolietEscape)
	}
	copy(image[sector*sectorSize:], descriptor)
	return nil
}

// pathTable lists each directory with its sector and the number of its parent. The root is its own parent.
func (t tree) pathTable(order binary.AppendByteOrder) (table []byte) {
	for depth := range len(t.folders) + 1 {
		name := "\x00"
		if depth > 0 {
			name = t.spell(t.folders[depth-1])
		}
		table = append(table, byte(len(name)), 0)
		table = order.AppendUint32(table, uint32(t.directorySector(depth)))
		table = order.AppendUint16(table, uint16(max(depth, 1)))
		table = append(table, name...)
		if len(name)%2 == 1 {
			table = append(table, 0)
		}
	}
	return table
}

func (t tree) writeDirectories(image []byte, firstFile int) error {
	for depth := range len(t.folders) + 1 {
		at := t.directorySector(depth) * sectorSize
		for _, r := range t.records(depth, firstFile) {
			b, err := r.MarshalBinary()
			if err != nil {
				return err
			}
			at += copy(image[at:], b)
		}
	}
	return nil
}

// records lists one directory: itself, its parent, and then the next folder or the files.
func (t tree) records(depth, sector int) []iso9660.DirectoryEntry {
	records := append(make([]iso9660.DirectoryEntry, 0, 6), t.directory("\x00", depth), t.directory("\x01", max(depth-1, 0)))
	if depth < len(t.folders) {
		return append(records, t.directory(t.spell(t.folders[depth]), depth+1))
	}
	for _, file := range t.files {
		records = append(records, record(t.spell(file.Name+";1"), sector, len(file.Data), 0))
		sector += sectorsFor(file.Data)
	}
	return records
}
