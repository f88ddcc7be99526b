package proxmox

import (
	"cmp"
	"context"
	"slices"

	"github.com/pvekit/pvekit/disks"
)

// StorageService manages storages and their volumes.
type StorageService struct {
	c *Client

	facts  memo[storageKey, StorageStatus]
	routes memo[storageKey, uploadRoute] // to shared storage
	listed memo[storageKey, struct{}]    // the node has lately listed a file that was uploaded for it
	relay  chan struct{}                 // held by the one upload that is being relayed
}

type storageKey struct{ node, storage string }

func newStorageService(c *Client) *StorageService {
	return &StorageService{c: c, relay: make(chan struct{}, 1)}
}

// Content is a kind of thing that a storage holds.
type Content string

// The kinds of content. Only ISOs, imports and container templates can be uploaded or downloaded.
const (
	ContentImages            Content = "images" // VM disks
	ContentISO               Content = "iso"
	ContentImport            Content = "import" // disk images to create VM disks from
	ContentSnippets          Content = "snippets"
	ContentBackup            Content = "backup"
	ContentContainerTemplate Content = "vztmpl"
	ContentContainerRoot     Content = "rootdir"
)

// parseContent sorts, since the server's order changes from one reply to the next.
func parseContent[S ~string](list S) []Content {
	content := convert(splitList(list), func(s string) Content { return Content(s) })
	slices.Sort(content)
	return content
}

// StorageStatus is the live state of a storage on one node.
type StorageStatus struct {
	Name    string    // its ID in the cluster
	Type    string    // "dir", "lvmthin", "zfspool", "rbd", "nfs", …
	Content []Content // what it may hold
	Shared  bool      // every node sees the same volumes
	Enabled bool      // on this node
	Active  bool      // mounted or connected; the sizes are zero otherwise

	Total, Used, Free disks.Size // the capacity, the space that is taken, and the space that is available
}

type storageRow struct {
	Storage, Type, Content flexString
	Shared                 flexBool
	Enabled, Active        *flexBool
	Total, Used, Avail     flexInt
}

func (r storageRow) status() StorageStatus {
	unlessDenied := func(b *flexBool) bool { return b == nil || bool(*b) } // both are optional
	return StorageStatus{
		Name: string(r.Storage), Type: string(r.Type), Content: parseContent(r.Content), Shared: bool(r.Shared),
		Enabled: unlessDenied(r.Enabled), Active: unlessDenied(r.Active),
		Total: disks.Size(r.Total), Used: disks.Size(r.Used), Free: disks.Size(r.Avail),
	}
}

// List returns a node's storages by name, with those that are not enabled on it. It leaves out the ones on which the
// caller has neither Datastore.Audit nor Datastore.AllocateSpace.
func (s *StorageService) List(ctx context.Context, node string) ([]StorageStatus, error) {
	return s.list(ctx, node, nil)
}

func (s *StorageService) list(ctx context.Context, node string, f form) ([]StorageStatus, error) {
	rows, err := get[[]storageRow](ctx, s.c, nodePath(node, "storage"), f)
	slices.SortFunc(rows, func(a, b storageRow) int { return cmp.Compare(a.Storage, b.Storage) })
	return convert(rows, storageRow.status), err
}

// Status returns the state of one storage on a node.
func (s *StorageService) Status(ctx context.Context, node, storage string) (StorageStatus, error) {
	row, err := get[storageRow](ctx, s.c, nodePath(node, "storage", storage, "status"), nil)
	if err != nil {
		return StorageStatus{}, err
	}
	row.Storage = flexString(storage)
	return row.status(), nil
}
