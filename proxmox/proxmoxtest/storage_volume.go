package proxmoxtest

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Volume is a disk or a file on a storage.
type Volume struct {
	// ID is the volume ID, such as "local:iso/seed.iso" or "ceph:vm-100-disk-0".
	ID string
	// Node is where a volume of a node-local storage lies. It is empty on shared storage.
	Node string
	// SizeBytes is a disk's virtual size or a file's length. Zero means the length of Data.
	SizeBytes int64
	// Data is a file's contents. Of an upload it is kept up to 4 MiB, and is nil beyond that.
	Data []byte

	// The rest is reported, and ignored when a volume is added.

	// Content is "images", "iso", "vztmpl", "snippets", "import" or "backup", and "rootdir" for a disk of a container.
	Content string
	// Format is as the content listing gives it, such as "raw", "qcow2" or "iso".
	Format string
	// VMID is a disk's owner, and zero for a file.
	VMID int
	// SHA256 is the hexadecimal digest of a file whose bytes the cluster saw and kept, or was sent that digest for.
	SHA256 string
	// Contents tells the data of one disk from that of another, and is zero for a file. A new disk, a clone and an import
	// get a new number. It stays with a disk that is renamed, moved, migrated, or backed up and restored.
	Contents int
	// Damage is what a copy onto LVM-thin has done to a disk, since the pool does not zero or has filled up.
	Damage Damage
}

// volumeKey names a volume without the base that a linked clone's name starts with.
type volumeKey struct{ node, name string }

type volume struct {
	storage *storage
	// node is empty on shared storage.
	node string
	// name is the volume ID after the colon.
	name            string
	content, format string
	vmid            int
	// size is a disk's virtual size or a file's length, and used the space that it takes.
	size, used int64
	// virtualSize is the size of the disk inside an image to import.
	virtualSize int64
	// base is what a linked clone was made from.
	base    *volume
	data    []byte
	sha256  string
	created time.Time
	// preset marks a volume that the test put there, which is no leak.
	preset bool
	// blank marks a disk that was allocated through the API and never held an operating system.
	blank bool
	// contents numbers a disk's data.
	contents int
	damage   Damage

	// backupOf is the VMID in a backup's name. Its archive is nil unless the cluster made it.
	backupOf  int
	archive   *archive
	notes     string
	protected bool
}

func (v *volume) id() string { return v.storage.Name + ":" + v.name }

func (v *volume) isBase() bool {
	name := path.Base(v.name)
	return v.content == "images" && (strings.HasPrefix(name, "base-") || strings.HasPrefix(name, "basevol-"))
}

// listedContent is "rootdir" for a disk whose VMID is that of a container now, whoever made the disk.
func (v *volume) listedContent() string {
	if v.content == "images" && v.storage.cluster.kindOf(v.vmid) == lxcGuest {
		return "rootdir"
	}
	return v.content
}

func (v *volume) key() volumeKey {
	name := v.name
	if v.content == "images" {
		if name = path.Base(name); v.storage.fileBased() {
			name = strconv.Itoa(v.vmid) + "/" + name
		}
	}
	return volumeKey{v.node, name}
}

// path is where the node has the volume.
func (v *volume) path() string {
	s, name := v.storage, v.key().name
	switch {
	case s.Type == StorageZFS && v.format == "subvol":
		return "/" + s.Name + "/" + name
	case s.Type == StorageZFS:
		return "/dev/zvol/" + s.Name + "/" + name
	case s.Type == StorageRBD:
		return "rbd:" + s.Name + "/" + name + ":conf=/etc/pve/ceph.conf"
	case !s.fileBased():
		return "/dev/" + s.volumeGroup() + "/" + name
	case v.content == "images":
		return s.Path + "/images/" + name
	case v.content == "iso":
		return s.Path + "/template/" + name
	case v.content == "vztmpl":
		return s.Path + "/template/cache/" + path.Base(name)
	case v.content == "backup":
		return s.Path + "/dump/" + path.Base(name)
	}
	return s.Path + "/" + name
}

func (s *storage) volumeGroup() string {
	if s.Name == "local-lvm" {
		return "pve"
	}
	return s.Name
}

var (
	fileDiskName  = regexp.MustCompile(`^(?:\d+/[^/\s]+/)?(\d+)/[^/\s]+\.(raw|qcow2|vmdk|subvol)$`)
	zfsDiskName   = regexp.MustCompile(`^(?:basevol-\d+-[^/\s]+/)?(?:subvol|basevol)-(\d+)-[^/\s]+$`)
	blockDiskName = regexp.MustCompile(`^(?:base-\d+-[^/\s]+/)?(?:vm|base)-(\d+)-[^/\s]+$`)
	backupName    = regexp.MustCompile(`^backup/vzdump-(?:qemu|lxc)-(\d+)-[^/]*\.((?:vma|tar)(?:\.\w+)?)$`)
	plainFileName = regexp.MustCompile(`^(?:(iso)/[^/]+\.(?i:iso|img)|(vztmpl)/[^/]+\.tar(?:\.(?:gz|xz|zst|bz2))?|` +
		`(snippets|backup)/[^/]+|(import)/[a-zA-Z0-9.+=_ -]+\.(?:ova|ovf|qcow2|raw|vmdk))$`)
)

// parseVolume says what a name stands for on this storage, whether or not such a volume exists.
func (s *storage) parseVolume(node, name string) (*volume, error) {
	v := &volume{storage: s, node: s.place(node), name: name, content: "images", format: "raw"}
	if !s.fileBased() {
		m := blockDiskName.FindStringSubmatch(name)
		if m == nil && s.Type == StorageZFS {
			m, v.format = zfsDiskName.FindStringSubmatch(name), "subvol"
		}
		if m == nil {
			plugin := map[StorageType]string{StorageZFS: "zfs", StorageRBD: "rbd"}[s.Type]
			return nil, failf("unable to parse %s volume name '%s'", cmp.Or(plugin, "lvm"), name)
		}
		v.vmid, _ = strconv.Atoi(m[1])
		return v, nil
	}
	if m := fileDiskName.FindStringSubmatch(name); m != nil {
		v.vmid, _ = strconv.Atoi(m[1])
		v.format = m[2]
		return v, nil
	}
	m := plainFileName.FindStringSubmatch(name)
	if m == nil {
		return nil, failf("unable to parse directory volume name '%s'", name)
	}
	v.content = strings.Join(m[1:], "")
	extension := strings.TrimPrefix(path.Ext(name), ".")
	formats := map[string]string{"iso": "iso", "snippets": "snippet", "vztmpl": "t" + extension}
	v.format = cmp.Or(formats[v.content], extension)
	if m := backupName.FindStringSubmatch(name); m != nil {
		v.backupOf, _ = strconv.Atoi(m[1])
		v.format = m[2]
	}
	return v, nil
}

// describeVolume parses a volume ID as the node sees it. The result tells storage, content, owner and format, and is
// not the stored volume.
func (c *Cluster) describeVolume(node, id string) (*volume, error) {
	storageName, name, ok := strings.Cut(id, ":")
	if !ok || name == "" || checkStorageID(storageName) != nil {
		return nil, failf("unable to parse volume ID '%s'", id)
	}
	s, err := c.storageOn(node, storageName)
	if err != nil {
		return nil, err
	}
	return s.parseVolume(node, name)
}

// volume finds a volume as the node sees it.
func (c *Cluster) volume(node, id string) (*volume, error) {
	v, err := c.describeVolume(node, id)
	if err != nil {
		return nil, err
	}
	if v = v.stored(); v == nil {
		return nil, failf("volume '%s' does not exist", id)
	}
	return v, nil
}

// stored returns the volume that now has this name, or nil.
func (v *volume) stored() *volume { return v.storage.volumes[v.key()] }

// store puts the volume on its storage, over any other of that name.
func (v *volume) store() *volume {
	v.created = time.Now()
	if v.content == "images" && v.contents == 0 {
		v.storage.cluster.lastContents++
		v.contents = v.storage.cluster.lastContents
	}
	v.storage.volumes[v.key()] = v
	return v
}

func (v *volume) remove() { delete(v.storage.volumes, v.key()) }

// AddVolume puts a volume on a storage, or replaces it, as an administrator could on the node. This is the way to
// give the cluster a snippet.
func (c *Cluster) AddVolume(v Volume) error {
	c.enter()
	defer c.leave()
	if err := c.addVolume(v); err != nil {
		return fmt.Errorf("proxmoxtest: %w", err)
	}
	return nil
}

func (c *Cluster) addVolume(spec Volume) error {
	v, err := c.locateVolume(spec.Node, spec.ID)
	if err != nil {
		return fmt.Errorf("volume %s: %w", spec.ID, err)
	}
	v.preset, v.data = true, bytes.Clone(spec.Data)
	v.size = cmp.Or(spec.SizeBytes, int64(len(spec.Data)))
	v.used, v.virtualSize = v.size, v.size
	if size, ok := imageSize(v.format, v.data, v.size); ok {
		v.virtualSize = size
	}
	if spec.Data != nil {
		sum := sha256.Sum256(spec.Data)
		v.sha256 = hex.EncodeToString(sum[:])
	}
	v.store()
	return nil
}

// locateVolume is describeVolume for a test, which need not name a node for shared storage.
func (c *Cluster) locateVolume(node, id string) (*volume, error) {
	storageName, name, _ := strings.Cut(id, ":")
	s, err := c.storage(storageName)
	if err != nil {
		return nil, err
	}
	if !s.Shared && (c.node(node) == nil || !s.enabledOn(node)) {
		return nil, fmt.Errorf("storage %s is not shared, so name a node that has it, not %q", s.Name, node)
	}
	return s.parseVolume(node, name)
}

// Volume returns one volume as the node sees it. The node may be empty for shared storage.
func (c *Cluster) Volume(node, id string) (Volume, bool) {
	c.enter()
	defer c.leave()
	v, err := c.locateVolume(node, id)
	if err != nil || v.stored() == nil {
		return Volume{}, false
	}
	return v.stored().export(), true
}

// Volumes returns every volume, ordered by ID and node.
func (c *Cluster) Volumes() []Volume {
	c.enter()
	defer c.leave()
	return exportVolumes(c.allVolumes(), (*volume).export)
}

// Leaks returns the disks and files that were made through the API and that no VM refers to, in its config, its
// pending changes or a snapshot. An uploaded image that was imported counts too, until it is deleted. A backup does not.
func (c *Cluster) Leaks() []Volume {
	c.enter()
	defer c.leave()
	referenced := map[*volume]bool{}
	for _, v := range c.vms {
		for _, id := range v.volumeIDs() {
			if found, err := c.locateVolume(v.node, id); err == nil {
				referenced[found.stored()] = true
			}
		}
	}
	leaks := slices.DeleteFunc(c.allVolumes(), func(v *volume) bool { return v.preset || v.archive != nil || referenced[v] })
	return exportVolumes(leaks, (*volume).export)
}

func (c *Cluster) allVolumes() []*volume {
	var all []*volume
	for _, s := range c.storages {
		all = slices.AppendSeq(all, maps.Values(s.volumes))
	}
	return all
}

func exportVolumes(volumes []*volume, export func(*volume) Volume) []Volume {
	var list []Volume
	for _, v := range volumes {
		list = append(list, export(v))
	}
	slices.SortFunc(list, func(a, b Volume) int { return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Node, b.Node)) })
	return list
}

func (v *volume) export() Volume {
	exported := v.exportWithoutData()
	exported.Data = bytes.Clone(v.data)
	return exported
}

func (v *volume) exportWithoutData() Volume {
	return Volume{
		ID: v.id(), Node: v.node, SizeBytes: v.size,
		Content: v.listedContent(), Format: v.format, VMID: v.vmid, SHA256: v.sha256, Contents: v.contents, Damage: v.damage,
	}
}
