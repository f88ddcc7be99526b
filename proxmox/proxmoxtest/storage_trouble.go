package proxmoxtest

import (
	"cmp"
	"fmt"
)

// SetStorageOffline makes a storage fail on a node, or on all if that is empty, or brings it back. It stays enabled, but
// is not active. What needs it fails in the words of its type, and VMs that run go on running.
func (c *Cluster) SetStorageOffline(storageName, nodeName string, offline bool) error {
	return c.changeStorage(storageName, func(s *storage) error {
		if nodeName != "" {
			if err := c.checkNode(nodeName); err != nil {
				return err
			}
		}
		for _, n := range c.nodes {
			if nodeName == "" || nodeName == n.Name {
				s.offline[n.Name] = offline
			}
		}
		return nil
	})
}

// SetStorageUsed changes [Storage.UsedBytes]. From [Storage.SizeBytes] on, the storage is full and makes no new disk.
func (c *Cluster) SetStorageUsed(storageName string, bytes int64) error {
	return c.changeStorage(storageName, func(s *storage) error {
		if bytes < 0 {
			return fmt.Errorf("storage %s cannot have %d bytes in use", s.Name, bytes)
		}
		s.UsedBytes = min(bytes, s.SizeBytes)
		return nil
	})
}

// HoldStorageLock takes the lock under which a storage's disks are made, freed and converted, until release is called.
// The node may be empty for shared storage.
func (c *Cluster) HoldStorageLock(storageName, nodeName string) (release func(), err error) {
	err = c.changeStorage(storageName, func(s *storage) error {
		if !s.Shared && c.node(nodeName) == nil {
			return fmt.Errorf("storage %s is not shared, so name a node, not %q", s.Name, nodeName)
		}
		if release = c.holdLock(s.lockKey(nodeName)); release == nil {
			return fmt.Errorf("the lock of storage %s is held already", s.Name)
		}
		return nil
	})
	return release, err
}

func (c *Cluster) changeStorage(name string, change func(*storage) error) error {
	c.enter()
	defer c.leave()
	s, err := c.storage(name)
	if err == nil {
		err = change(s)
	}
	if err != nil {
		return fmt.Errorf("proxmoxtest: %w", err)
	}
	return nil
}

// activeStorage is storageOn for a call that goes on to use the storage.
func (c *Cluster) activeStorage(node, name string) (*storage, error) {
	s, err := c.storageOn(node, name)
	if err != nil {
		return nil, err
	}
	return s, s.checkOnline(node)
}

func (s *storage) activeOn(node string) bool { return s.enabledOn(node) && !s.offline[node] }

// checkOnline says "not online" only of NFS, since no other of these types has a check of its connection. A lost volume
// group or thin pool reads much like a missing volume.
func (s *storage) checkOnline(node string) error {
	if !s.offline[node] {
		return nil
	}
	switch s.Type {
	case StorageNFS:
		return failf("storage '%s' is not online", s.Name)
	case StorageLVM:
		return failf("no such volume group '%s'", s.volumeGroup())
	case StorageLVMThin:
		return failf("no such logical volume %s/%s", s.volumeGroup(), s.typeOptions()["thinpool"])
	case StorageZFS:
		return failf("could not activate storage '%s', zfs error: cannot import '%[1]s': no such pool available", s.Name)
	case StorageRBD:
		return failf("rbd error: rbd: couldn't connect to the cluster!")
	default:
		return failf("unable to activate storage '%s' - directory '%s' does not exist or is unreachable", s.Name, s.Path)
	}
}

func (s *storage) free(node string) int64 { return s.SizeBytes - s.used(node) }
func (s *storage) full(node string) bool  { return s.free(node) == 0 }

// reserves says that a disk takes its whole size at once.
func (s *storage) reserves() bool { return s.Type == StorageLVM || (s.Type == StorageZFS && s.Thick) }

// unit is what the size of a disk is rounded up to.
func (s *storage) unit() int64 {
	switch s.Type {
	case StorageLVM, StorageLVMThin:
		return cmp.Or(s.ExtentBytes, 4*mib)
	case StorageZFS, StorageRBD:
		return mib
	default:
		return kib
	}
}

// noRoomToCreate is the failure to make the volume with a size.
func (v *volume) noRoomToCreate(size int64) error {
	s := v.storage
	switch free := s.free(v.node); {
	case s.Type == StorageLVM && free < size/kib: // the server compares bytes with KiB
		return failf("not enough free space (%d < %d)", free, size/kib)
	case s.Type == StorageLVM:
		return failf("lvcreate '%s/%s' error:   Volume group \"%[1]s\" has insufficient free space (%[3]d extents): %[4]d required.",
			s.volumeGroup(), v.name, free/s.unit(), size/s.unit())
	case s.Type == StorageLVMThin:
		return s.thinPoolFull("lvcreate", v.name)
	case s.Type == StorageZFS:
		return failf("zfs error: cannot create '%s/%s': out of space", s.Name, v.name)
	case s.Type == StorageRBD:
		return failf("rbd create '%s' error: rbd: create error: (28) No space left on device", v.name)
	}
	return failf("unable to create image: qemu-img: %s: Could not create '%[1]s': No space left on device", v.path())
}

func (s *storage) thinPoolFull(action, name string) error {
	return failf("%s '%s/%s' error:   Cannot create new thin volume, free space in thin pool %[2]s/%[4]s reached threshold.",
		action, s.volumeGroup(), name, s.typeOptions()["thinpool"])
}

// noRoomToGrow is the failure to resize a volume on a storage that reserves space.
func (v *volume) noRoomToGrow(size int64) error {
	s := v.storage
	if s.Type == StorageZFS {
		return failf("zfs error: cannot set property for '%s/%s': size is greater than available space", s.Name, v.key().name)
	}
	return failf("error resizing volume '%s':   Insufficient free space: %d extents needed, but only %d available",
		v.path(), (size-v.size)/s.unit(), s.free(v.node)/s.unit())
}

// missingOnActivation is how a volume that is about to be used turns out not to exist.
func (v *volume) missingOnActivation() error {
	switch s := v.storage; s.Type {
	case StorageLVM:
		return failf("can't activate LV '%s':   Failed to find logical volume \"%s/%s\"", v.path(), s.volumeGroup(), v.name)
	case StorageLVMThin:
		return failf("no such logical volume %s/%s", s.volumeGroup(), v.name)
	case StorageZFS:
		return failf("timeout: no zvol device link for '%s' found after 300 sec.", v.name)
	case StorageRBD: // it needs no activation, so the next command fails
		return v.missingOnQuery()
	default:
		return failf("volume '%s' does not exist", v.id())
	}
}

// missingOnQuery is the answer to a question for the size of a volume that does not exist.
func (v *volume) missingOnQuery() error {
	switch s := v.storage; s.Type {
	case StorageLVM, StorageLVMThin:
		return failf("can't get size of '%s':   Failed to find logical volume \"%s/%s\"", v.path(), s.volumeGroup(), v.name)
	case StorageZFS:
		return failf("zfs error: cannot open '%s/%s': dataset does not exist", s.Name, v.key().name)
	case StorageRBD:
		return failf("rbd error: rbd: error opening image %s: (2) No such file or directory", v.key().name)
	default:
		return failf("volume_size_info on '%s' failed - no format", v.id())
	}
}
