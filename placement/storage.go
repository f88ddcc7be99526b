package placement

import (
	"cmp"
	"math"
	"slices"
)

// Content is a kind of file that a storage accepts, spelt as Proxmox does.
type Content string

// The kinds of content that matter to a new VM.
const (
	ContentImages   Content = "images"
	ContentISO      Content = "iso"
	ContentSnippets Content = "snippets"
	ContentImport   Content = "import"

	ContentContainerRoot     Content = "rootdir" // The volumes of containers.
	ContentContainerTemplate Content = "vztmpl"  // The archives that containers are made from.
)

// Storage is a storage as one node sees it.
type Storage struct {
	Name    string    // Its ID in the cluster.
	Type    string    // The plugin: "dir", "lvmthin", "zfspool", "rbd" and so on.
	Shared  bool      // Every node that has it sees the same volumes.
	Active  bool      // Mounted or connected on this node.
	Content []Content // What it may hold.
	Sparse  bool      // Marks ZFS or a third-party storage as thin. File storages, lvmthin and rbd always are.

	TotalBytes int64 // Zero means unknown.
	UsedBytes  int64 // The part of TotalBytes that is taken.
}

// holdsFiles reports whether images are files, which keep a qcow2 or vmdk format.
func (s *Storage) holdsFiles() bool {
	return s.Type == "dir" || s.Type == "nfs" || s.Type == "cifs" || s.Type == "glusterfs"
}

func (s *Storage) thin() bool {
	return s.Sparse || s.holdsFiles() || s.Type == "lvmthin" || s.Type == "rbd" || s.Type == "btrfs"
}

// links reports whether a template here can have linked clones. For a third-party plugin that is not known.
func (s *Storage) links(container bool) (can, known bool) {
	switch s.Type {
	case "btrfs", "lvmthin", "zfspool", "zfs", "rbd":
		return true, true
	case "lvm", "iscsi", "iscsidirect":
		return false, true
	}
	return s.holdsFiles() && !container, s.holdsFiles() // A linked file is qcow2, which a container cannot use.
}

// sends reports whether the migration of a stopped VM can carry a local volume to another storage. It converts
// nothing, so both ends must share a stream format.
func (s *Storage) sends(format string, to *Storage) bool {
	switch s.Type {
	case "zfspool":
		return to.Type == "zfspool"
	case "dir", "btrfs", "lvm", "lvmthin":
		if format == "" || format == "raw" {
			return to.holdsFiles() || to.Type == "btrfs" || to.Type == "lvm" || to.Type == "lvmthin"
		}
		return s.Type == "dir" && to.holdsFiles()
	}
	return false
}

// poolID names the space behind a storage. The node is empty when the storage is shared.
type poolID struct{ node, storage string }

// pool is the space behind a storage, with overcommit applied.
type pool struct {
	id       poolID
	measured bool
	free     int64
	reserved int64
}

// measure takes in one node's view. Nodes report a shared storage at different moments: the fullest view wins.
func (p *pool) measure(s *Storage, thinOvercommit float64) {
	if !s.Active || s.TotalBytes <= 0 {
		return
	}
	free := max(s.TotalBytes-max(s.UsedBytes, 0), 0)
	if s.thin() {
		free = scale(free, thinOvercommit)
	}
	if !p.measured || free < p.free {
		p.measured, p.free = true, free
	}
}

func (p *pool) left() int64 { return max(p.free-p.reserved, 0) }

// scale multiplies by an overcommit ratio without overflowing.
func scale(n int64, ratio float64) int64 {
	return int64(min(float64(n)*ratio, math.MaxInt64/2))
}

// store is a storage on one node, tied to its space.
type store struct {
	Storage
	pool *pool
}

func (s *store) takes(c Content) bool { return s.Active && slices.Contains(s.Content, c) }

// name is empty for nil, which in a route means that no storage is named.
func (s *store) name() string {
	if s == nil {
		return ""
	}
	return s.Name
}

func roomiestFirst(a, b *store) int {
	return cmp.Or(cmp.Compare(b.pool.left(), a.pool.left()), cmp.Compare(a.Name, b.Name))
}

// claim is the space that one VM needs in one pool.
type claim struct {
	pool  *pool
	bytes int64
}

// claims holds each pool at most once.
type claims []claim

func (cs claims) add(p *pool, bytes int64) claims {
	for i := range cs {
		if cs[i].pool == p {
			cs[i].bytes += bytes
			return cs
		}
	}
	return append(cs, claim{p, bytes})
}

func (cs claims) equal(other claims) bool {
	return len(cs) == len(other) && !slices.ContainsFunc(cs, func(c claim) bool { return !slices.Contains(other, c) })
}

// short returns the first claim that its pool cannot meet.
func (cs claims) short() (claim, bool) {
	for _, c := range cs {
		if c.pool.measured && c.bytes > c.pool.left() {
			return c, true
		}
	}
	return claim{}, false
}
