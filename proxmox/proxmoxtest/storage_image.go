package proxmoxtest

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
)

// imageSize reads the virtual size from the start of an image file. It fails when the file is not of that format.
func imageSize(format string, head []byte, length int64) (int64, bool) {
	switch format {
	case "qcow2":
		if len(head) < 32 || !bytes.HasPrefix(head, []byte("QFI\xfb")) {
			return 0, false
		}
		return int64(binary.BigEndian.Uint64(head[24:])), true
	case "vmdk":
		if len(head) < 20 || !bytes.HasPrefix(head, []byte("KDMV")) {
			return 0, false
		}
		return int64(binary.LittleEndian.Uint64(head[12:])) * 512, true
	}
	return length, true
}

// allocate makes a disk for a VM. An empty format means raw. An empty name means the next free vm-N-disk-M; any other
// is a file name, with its extension on file storage. The storage rounds the size up.
func (w *worker) allocate(node string, s *storage, vmid int, format, name string, size int64) (*volume, error) {
	release, err := w.lockStorage(node, s)
	if err != nil {
		return nil, err
	}
	defer release()
	full := s.full(node)
	v, err := s.newDisk(node, vmid, format, name, size)
	if err != nil {
		return nil, err
	}
	if full {
		v.remove()
		return nil, v.noRoomToCreate(v.size)
	}
	w.logCreation(v)
	return v, nil
}

// newDisk is allocate without the lock and the log.
func (s *storage) newDisk(node string, vmid int, format, name string, size int64) (*volume, error) {
	format = cmp.Or(format, "raw")
	if !s.supportsFormat(format) {
		return nil, failf("unsupported format '%s'", format)
	}
	if name == "" {
		name = s.freeDiskName(node, vmid, format)
	}
	if s.fileBased() {
		name = strconv.Itoa(vmid) + "/" + name
	} else if !strings.HasPrefix(name, fmt.Sprintf("%s-%d-", diskPrefix(format), vmid)) {
		return nil, failf("illegal name '%s' - should be 'vm-%d-*'", name, vmid)
	}
	v, err := s.parseVolume(node, name)
	switch {
	case err != nil:
		return nil, failf("unable to parse volume filename '%s'", path.Base(name))
	case v.format != format:
		return nil, failf("illegal name '%s' - wrong extension for format ('%s != %s')", path.Base(name), v.format, format)
	case v.stored() != nil:
		return nil, v.existsError()
	}
	if err := v.resize(size); err != nil {
		return nil, err
	}
	return v.store(), nil
}

func (v *volume) existsError() error {
	s := v.storage
	switch s.Type {
	case StorageLVM, StorageLVMThin:
		return failf("lvcreate '%s/%s' error:   Logical Volume \"%[2]s\" already exists in volume group \"%[1]s\"",
			s.volumeGroup(), v.name)
	case StorageZFS:
		return failf("zfs error: cannot create '%s/%s': dataset already exists", s.Name, v.name)
	case StorageRBD:
		return failf("rbd create '%s' error: rbd: create error: (17) File exists", v.name)
	}
	return failf("disk image '%s' already exists", v.path())
}

func (w *worker) logCreation(v *volume) {
	switch s := v.storage; {
	case s.Type == StorageLVM || s.Type == StorageLVMThin:
		w.logf("  Logical volume \"%s\" created.", v.name)
	case s.fileBased() && v.format == "qcow2":
		w.logf("Formatting '%s', fmt=qcow2 cluster_size=65536 extended_l2=off preallocation=metadata "+
			"compression_type=zlib size=%d lazy_refcounts=off refcount_bits=16", v.path(), v.size)
	case s.fileBased():
		w.logf("Formatting '%s', fmt=%s size=%d preallocation=off", v.path(), v.format, v.size)
	}
}

// freeDiskName gives the lowest number that no disk of the VM has on this storage, in any format or as a base.
func (s *storage) freeDiskName(node string, vmid int, format string) string {
	for n := 0; ; n++ {
		stem := fmt.Sprintf("-%d-disk-%d", vmid, n)
		taken := func(prefix string) bool { return s.hasDisk(node, vmid, prefix+stem) }
		if slices.ContainsFunc([]string{"vm", "base", "subvol", "basevol"}, taken) {
			continue
		}
		if s.fileBased() {
			return diskPrefix(format) + stem + "." + format
		}
		return diskPrefix(format) + stem
	}
}

func diskPrefix(format string) string {
	if format == "subvol" {
		return format
	}
	return "vm"
}

func (s *storage) hasDisk(node string, vmid int, stem string) bool {
	if !s.fileBased() {
		return s.volumes[volumeKey{s.place(node), stem}] != nil
	}
	return slices.ContainsFunc([]string{".raw", ".qcow2", ".vmdk", ".subvol"}, func(extension string) bool {
		return s.volumes[volumeKey{s.place(node), strconv.Itoa(vmid) + "/" + stem + extension}] != nil
	})
}

// resize sets a disk's size, rounded up to the storage's unit.
func (v *volume) resize(size int64) error {
	s := v.storage
	size = (size + s.unit() - 1) / s.unit() * s.unit()
	if s.reserves() {
		switch fits := size-v.used <= s.free(v.node); {
		case !fits && v.size == 0:
			return v.noRoomToCreate(size)
		case !fits:
			return v.noRoomToGrow(size)
		}
		v.used = size
	}
	v.size, v.used = size, max(v.used, 4*kib)
	return nil
}

// free destroys a volume, unless it is a base with linked clones. One that is already gone is no error.
func (w *worker) free(v *volume) error {
	release, err := w.lockStorage(v.node, v.storage)
	if err != nil {
		return err
	}
	defer release()
	if v.protected {
		return failf("cannot remove protected volume '%s' on '%s'", v.name, v.storage.Name)
	}
	if v.hasLinkedClones() {
		return failf("base volume '%s' is still in use by linked clones", v.name)
	}
	v.remove()
	return nil
}

// hasLinkedClones is false on lvm-thin, where a clone does not need its base.
func (v *volume) hasLinkedClones() bool {
	if !v.isBase() || v.storage.Type == StorageLVMThin {
		return false
	}
	for _, other := range v.storage.volumes {
		if other.base == v {
			return true
		}
	}
	return false
}

func (v *volume) canSnapshot() bool {
	return v.storage.Type != StorageLVM && (!v.storage.fileBased() || v.format == "qcow2")
}

// canLinkClone says whether a linked clone can be made of the disk, or of one of its snapshots.
func (v *volume) canLinkClone(fromSnapshot bool) bool {
	if fromSnapshot {
		return v.storage.Type == StorageLVMThin || v.storage.Type == StorageRBD
	}
	return v.isBase()
}

// linkClone makes a linked clone for a VM, on the storage of its base.
func (w *worker) linkClone(base *volume, vmid int) (*volume, error) {
	s, format := base.storage, base.format
	release, err := w.lockStorage(base.node, s)
	if err != nil {
		return nil, err
	}
	defer release()
	if s.fileBased() {
		format = "qcow2"
	}
	full := s.full(base.node)
	if full && s.Type == StorageLVMThin {
		return nil, s.thinPoolFull("clone image", base.name)
	}
	v, err := s.newDisk(base.node, vmid, format, "", 0) // it reserves no space
	if err != nil {
		return nil, err
	}
	if full {
		v.remove()
		return nil, v.noRoomToCreate(base.size)
	}
	v.size, v.damage = base.size, base.damage
	if v.base = base; base.isBase() && s.Type != StorageLVMThin {
		v.name = base.key().name + "/" + v.name
	}
	return v, nil
}

// canBecomeBase is false on thick LVM, which has no base volumes.
func (v *volume) canBecomeBase() bool { return v.storage.Type != StorageLVM && !v.isBase() }

// makeBase renames a disk for a template.
func (v *volume) makeBase() {
	if !v.canBecomeBase() {
		return
	}
	v.remove()
	directory, file := path.Split(v.name)
	switch {
	case v.format != "subvol":
		v.name = directory + "base-" + strings.TrimPrefix(file, "vm-")
	case v.storage.Type == StorageZFS:
		v.name = directory + "basevol-" + strings.TrimPrefix(file, "subvol-")
	}
	v.store()
}

// reassign renames a disk to the next free name of another VM.
func (v *volume) reassign(vmid int) {
	prefix := strings.TrimSuffix(v.name, v.key().name)
	if v.storage.fileBased() {
		prefix += strconv.Itoa(vmid) + "/"
	}
	name := v.storage.freeDiskName(v.node, vmid, v.format)
	v.remove()
	v.name, v.vmid = prefix+name, vmid
	v.store()
}

// list returns the volumes that the node sees, ordered by name.
func (s *storage) list(node string) []*volume {
	list := slices.Collect(maps.Values(s.volumes))
	list = slices.DeleteFunc(list, func(v *volume) bool { return v.node != s.place(node) })
	slices.SortFunc(list, func(a, b *volume) int { return cmp.Compare(a.name, b.name) })
	return list
}

// disksOf returns the disks that a VM owns on the storages of a node, whether or not it refers to them.
func (c *Cluster) disksOf(node string, vmid int) ([]*volume, error) {
	var owned []*volume
	for _, s := range c.storages {
		if !s.enabledOn(node) || !s.holds(c.kindOf(vmid).content()) {
			continue
		}
		if err := s.checkOnline(node); err != nil {
			return nil, err
		}
		owned = append(owned, slices.DeleteFunc(s.list(node), func(v *volume) bool { return v.vmid != vmid })...)
	}
	return owned, nil
}
