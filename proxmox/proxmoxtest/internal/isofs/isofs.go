// Package isofs reads an ISO 9660 image as a Linux guest mounts it.
package isofs

import (
	"encoding/binary"
	"path"
	"strings"
	"unicode/utf16"
)

const (
	sectorSize = 2048
	// nameAt is where a directory record's name starts.
	nameAt = 33
	// maxDepth is the limit of the standard.
	maxDepth = 8
)

// Read returns an image's label and its files by path, such as "openstack/latest/user_data". The names are those of Rock
// Ridge, or else of Joliet, or else the plain ones in lower case. What is damaged is left out, and what is no image has
// no label. The files share the image's memory.
func Read(image []byte) (label string, files map[string][]byte) {
	primary, joliet := descriptors(image)
	if primary == nil {
		return "", nil
	}
	label = strings.TrimRight(string(primary[40:72]), " \x00")
	plain := readTree(image, primary, false)
	if plain.rockRidge || joliet == nil {
		return label, plain.files
	}
	return label, readTree(image, joliet, true).files
}

func descriptors(image []byte) (primary, joliet []byte) {
	for at := 16 * sectorSize; at+sectorSize <= len(image); at += sectorSize {
		switch sector := image[at : at+sectorSize]; {
		case string(sector[1:6]) != "CD001" || sector[0] == 255:
			return primary, joliet
		case sector[0] == 1:
			primary = sector
		case sector[0] == 2 && string(sector[88:90]) == "%/":
			joliet = sector
		}
	}
	return primary, joliet
}

type tree struct {
	image           []byte
	wide, rockRidge bool
	files           map[string][]byte
	// unread is how many more bytes of directories an image of this size can hold. It ends a loop among them.
	unread int
}

func readTree(image, descriptor []byte, wide bool) *tree {
	t := &tree{image: image, wide: wide, files: map[string][]byte{}, unread: len(image)}
	t.walk(t.extent(descriptor[156:]), "", 1)
	return t
}

// extent is nil for a record that points outside the image.
func (t *tree) extent(record []byte) []byte {
	start := int64(binary.LittleEndian.Uint32(record[2:])) * sectorSize
	length := int64(binary.LittleEndian.Uint32(record[10:]))
	switch {
	case length == 0:
		return []byte{}
	case start+length > int64(len(t.image)):
		return nil
	}
	return t.image[start : start+length]
}

func (t *tree) walk(directory []byte, folder string, depth int) {
	t.unread -= len(directory)
	for at := 0; at < len(directory) && t.unread >= 0 && depth <= maxDepth; {
		length := int(directory[at])
		if length == 0 { // padding, since no record crosses a sector
			at += sectorSize - at%sectorSize
			continue
		}
		if length <= nameAt || at+length > len(directory) || nameAt+int(directory[at+nameAt-1]) > length {
			return
		}
		record := directory[at : at+length]
		at += length
		switch data := t.extent(record); {
		case data == nil || (record[nameAt-1] == 1 && record[nameAt] <= 1): // the directory itself, or its parent
		case record[25]&2 != 0:
			t.walk(data, path.Join(folder, t.name(record)), depth+1)
		default:
			t.files[path.Join(folder, t.name(record))] = data
		}
	}
}

func (t *tree) name(record []byte) string {
	length := int(record[nameAt-1])
	id, extensions := record[nameAt:nameAt+length], record[min(nameAt+(length|1), len(record)):]
	for len(extensions) >= 4 && extensions[2] >= 4 && int(extensions[2]) <= len(extensions) {
		entry := extensions[:extensions[2]]
		if string(entry[:2]) == "NM" && len(entry) > 5 {
			t.rockRidge = true
			return string(entry[5:])
		}
		extensions = extensions[len(entry):]
	}
	name := strings.ToLower(string(id))
	if t.wide {
		units := make([]uint16, len(id)/2)
		for i := range units {
			units[i] = binary.BigEndian.Uint16(id[2*i:])
		}
		name = string(utf16.Decode(units))
	}
	return strings.TrimSuffix(strings.TrimSuffix(name, ";1"), ".")
}
