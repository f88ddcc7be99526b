package proxmoxtest

import (
	"cmp"
	"fmt"
	"slices"
)

// Storage describes one entry of the storage configuration.
type Storage struct {
	// Name is the storage ID, the part of a volume ID before the colon.
	Name string
	// Type is its plugin.
	Type StorageType
	// Content lists what it may hold: "images", "rootdir", "iso", "vztmpl", "backup", "snippets" or "import".
	Content []string
	// Shared says that all nodes see the same volumes. NFS, CephFS and RBD are always shared.
	Shared bool
	// Nodes limits the storage to these nodes. Nil means all.
	Nodes []string
	// SizeBytes is the capacity, on each node unless shared. Zero means 4 TiB.
	SizeBytes int64
	// UsedBytes is the space taken by data that the cluster does not list.
	UsedBytes int64
	// ExtentBytes is what LVM and lvm-thin round the size of a disk up to. Zero means 4 MiB.
	ExtentBytes int64
	// Thick makes a ZFS storage reserve the whole size of each disk, as one without the option "sparse" does.
	Thick bool
	// NoZeroing makes an LVM-thin pool leave old data in new chunks, which are taken to be large. A copy that leaves
	// out zeros then damages the disk; see [Volume.Damage].
	NoZeroing bool
	// Path is where a file storage is mounted. Empty means Proxmox's usual place.
	Path string
	// Disabled switches the storage off.
	Disabled bool
}

// StorageType is the name of a storage plugin. It decides volume names, formats, snapshots and linked clones.
type StorageType string

// The storage types that the simulator has.
const (
	StorageDir     StorageType = "dir"
	StorageNFS     StorageType = "nfs"
	StorageCephFS  StorageType = "cephfs"
	StorageLVM     StorageType = "lvm"
	StorageLVMThin StorageType = "lvmthin"
	StorageZFS     StorageType = "zfspool"
	StorageRBD     StorageType = "rbd"
)

type storage struct {
	Storage
	cluster *Cluster
	volumes map[volumeKey]*volume
	// offline is by node.
	offline map[string]bool
	// options are those of its type. They are nil unless it was defined through the API.
	options section
}

func (t StorageType) contentTypes() []string {
	switch t {
	case StorageDir, StorageNFS:
		return []string{"images", "rootdir", "iso", "vztmpl", "backup", "snippets", "import"}
	case StorageCephFS:
		return []string{"iso", "vztmpl", "backup", "snippets", "import"}
	case StorageLVM, StorageLVMThin, StorageZFS, StorageRBD:
		return []string{"images", "rootdir"}
	}
	return nil
}

func (c *Cluster) addStorage(spec Storage) error {
	if err := checkStorageID(spec.Name); err != nil {
		return err
	}
	if _, err := c.storage(spec.Name); err == nil {
		return fmt.Errorf("storage %s is listed twice", spec.Name)
	}
	if spec.ExtentBytes < 0 {
		return fmt.Errorf("storage %s: the extent size is negative", spec.Name)
	}
	if spec.NoZeroing && spec.Type != StorageLVMThin {
		return fmt.Errorf("storage %s: only lvmthin has NoZeroing", spec.Name)
	}
	possible := spec.Type.contentTypes()
	if possible == nil {
		return fmt.Errorf("storage %s: unknown type %q", spec.Name, spec.Type)
	}
	for _, content := range spec.Content {
		if !slices.Contains(possible, content) {
			return fmt.Errorf("storage %s: type %s cannot hold %q, only %v", spec.Name, spec.Type, content, possible)
		}
	}
	if err := addEach(spec.Nodes, c.checkNode); err != nil {
		return fmt.Errorf("storage %s: %w", spec.Name, err)
	}
	c.storages = append(c.storages, c.newStorage(spec))
	return nil
}

func (c *Cluster) newStorage(spec Storage) *storage {
	s := &storage{Storage: spec, cluster: c, offline: map[string]bool{}, volumes: map[volumeKey]*volume{}}
	s.Content, s.Nodes = slices.Clone(s.Content), slices.Clone(s.Nodes)
	s.Shared = s.Shared || s.Type == StorageNFS || s.Type == StorageCephFS || s.Type == StorageRBD
	s.SizeBytes = cmp.Or(s.SizeBytes, 4*tib)
	if s.Name == "local" {
		s.Path = cmp.Or(s.Path, "/var/lib/vz")
	}
	s.Path = cmp.Or(s.Path, "/mnt/pve/"+s.Name)
	return s
}

func (c *Cluster) storage(name string) (*storage, error) {
	for _, s := range c.storages {
		if s.Name == name {
			return s, nil
		}
	}
	return nil, failf("storage '%s' does not exist", name)
}

// storageOn returns a storage that the node can use.
func (c *Cluster) storageOn(node, name string) (*storage, error) {
	s, err := c.storage(name)
	switch {
	case err != nil:
		return nil, err
	case s.Disabled:
		return nil, failf("storage '%s' is disabled", name)
	case !s.enabledOn(node):
		return nil, failf("storage '%s' is not available on node '%s'", name, node)
	}
	return s, nil
}

func (s *storage) enabledOn(node string) bool {
	return !s.Disabled && (len(s.Nodes) == 0 || slices.Contains(s.Nodes, node))
}

func (s *storage) holds(content string) bool { return slices.Contains(s.Content, content) }

// fileBased tells a storage with a path from one of block devices.
func (s *storage) fileBased() bool {
	return s.Type == StorageDir || s.Type == StorageNFS || s.Type == StorageCephFS
}

// supportsFormat says whether a disk can have this format. The default is raw everywhere.
func (s *storage) supportsFormat(format string) bool {
	if format == "subvol" {
		return s.fileBased() || s.Type == StorageZFS
	}
	return format == "raw" || s.fileBased() && (format == "qcow2" || format == "vmdk")
}

// place is the node under which the storage files a volume: none when it is shared.
func (s *storage) place(node string) string {
	if s.Shared {
		return ""
	}
	return node
}

// used is the space in use as the node sees it.
func (s *storage) used(node string) int64 {
	total := s.UsedBytes
	for key, v := range s.volumes {
		if key.node == s.place(node) {
			total += v.used
		}
	}
	return min(total, s.SizeBytes)
}

func (s *storage) lockKey(node string) lockKey {
	if s.Shared {
		return lockKey{name: "storage-" + s.Name}
	}
	return lockKey{node, "/var/lock/pve-manager/pve-storage-" + s.Name}
}

// lockStorage takes the lock under which disks are made and freed, and spends the time that this takes.
func (w *worker) lockStorage(node string, s *storage) (release func(), err error) {
	if _, err := w.c.activeStorage(cmp.Or(node, w.node.Name), s.Name); err != nil {
		return nil, err
	}
	if key := s.lockKey(node); s.Shared {
		release, err = w.lockCluster(key.name)
	} else {
		release, err = w.lockFile(node, key.name, false, lockWait)
	}
	if err != nil {
		return nil, err
	}
	kept := false
	defer func() {
		if !kept {
			release()
		}
	}()
	err = w.sleep(w.c.timing.Allocate)
	kept = err == nil
	return release, err
}
