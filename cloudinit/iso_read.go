package cloudinit

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/kdomanski/iso9660"
)

var errDamagedISO = errors.New("cloudinit: the ISO image is cut short or damaged; fetch or build it again")

// ReadISO returns the seed in a NoCloud image: one from [Seed.ISO], from Proxmox, or from a tool such as genisoimage.
// A file that is empty or absent is nil. As for cloud-init, an image without user-data and meta-data is no seed.
func ReadISO(image []byte) (Seed, error) {
	root, err := rootDirectory(image)
	if err != nil {
		return Seed{}, err
	}
	records, err := seedRecords(root)
	if err != nil {
		return Seed{}, err
	}
	var s Seed
	for _, file := range []struct {
		name     string
		into     *[]byte
		required bool
	}{
		{userDataFile, &s.UserData, true}, {metaDataFile, &s.MetaData, true},
		{networkFile, &s.NetworkConfig, false}, {vendorDataFile, &s.VendorData, false},
	} {
		r, ok := records[file.name]
		if !ok && file.required {
			return Seed{}, fmt.Errorf("cloudinit: the ISO image has no %s, so cloud-init would ignore it", file.name)
		}
		data, err := extent(image, r)
		if err != nil {
			return Seed{}, err
		}
		*file.into = bytes.Clone(data)
	}
	return s, nil
}

func rootDirectory(image []byte) ([]byte, error) {
	if len(image) < (primarySector+1)*sectorSize || !bytes.HasPrefix(image[primarySector*sectorSize:], []byte(primaryHeader)) {
		return nil, errors.New("cloudinit: not an ISO 9660 image")
	}
	primary := image[primarySector*sectorSize:]
	if label := strings.TrimRight(string(primary[40:72]), " \x00"); !strings.EqualFold(label, seedLabel) {
		return nil, fmt.Errorf("cloudinit: the ISO image has the label %q; a NoCloud seed has %q", label, seedLabel)
	}
	root, err := readRecord(primary[156:190])
	if err != nil {
		return nil, err
	}
	return extent(image, root)
}

func seedRecords(directory []byte) (map[string]iso9660.DirectoryEntry, error) {
	records := map[string]iso9660.DirectoryEntry{}
	for at := 0; at < len(directory); {
		if directory[at] == 0 { // padding, since no record crosses a sector
			at += sectorSize - at%sectorSize
			continue
		}
		r, err := readRecord(directory[at:])
		if err != nil {
			return nil, err
		}
		switch name := fileName(r); name {
		case userDataFile, metaDataFile, networkFile, vendorDataFile:
			if r.FileFlags&directoryFlag == 0 {
				records[name] = r
			}
		}
		at += int(directory[at])
	}
	return records, nil
}

// readRecord checks the lengths first, because the library's decoder trusts them.
func readRecord(b []byte) (r iso9660.DirectoryEntry, err error) {
	const fixed = 33
	if len(b) <= fixed || int(b[0]) > len(b) || fixed+int(b[32]|1) > int(b[0]) || r.UnmarshalBinary(b) != nil {
		return r, errDamagedISO
	}
	return r, nil
}

// fileName returns the name that Linux shows: the Rock Ridge one, or else the plain one in lower case.
func fileName(r iso9660.DirectoryEntry) string {
	for use := r.SystemUse; len(use) >= 4 && use[2] >= 4 && int(use[2]) <= len(use); use = use[use[2]:] {
		if string(use[:2]) == "NM" && use[2] > 5 {
			return string(use[5:use[2]])
		}
	}
	return strings.ToLower(strings.TrimSuffix(strings.TrimSuffix(r.Identifier, ";1"), "."))
}

func extent(image []byte, r iso9660.DirectoryEntry) ([]byte, error) {
	if r.ExtentLength == 0 {
		return nil, nil
	}
	start := int64(r.ExtentLocation) * sectorSize
	end := start + int64(r.ExtentLength)
	if start < 0 || end > int64(len(image)) {
		return nil, errDamagedISO
	}
	return image[start:end], nil
}
