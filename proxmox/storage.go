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
	Name    string
	Type    string // "dir", "lvmthin", "zfspool", "rbd", "nfs", …
	Content []Content
	Shared  bool
	Enabled bool // on this node
	Active  bool // mounted or connected; the sizes are zero otherwise

	Total, Used, Available disks.Size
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
		Total: disks.Size(r.Total), Used: disks.Size(r.Used), Available: disks.Size(r.Avail),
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

// StorageConfig is the cluster-wide definition of a storage.
type StorageConfig struct {
	Name     string
	Type     string
	Content  []Content
	Nodes    []string // to which it is limited; empty for all
	Shared   bool
	Disabled bool
	Path     string            // where a file-based storage is mounted
	Extra    map[string]string // the options of its type, such as "vgname" or "content-dirs"
}

// Configs returns the definitions of the storages that [StorageService.List] would show, by name.
func (s *StorageService) Configs(ctx context.Context) ([]StorageConfig, error) {
	rows, err := get[[]map[string]flexString](ctx, s.c, pathOf("storage"), nil)
	configs := convert(rows, storageConfig)
	slices.SortFunc(configs, func(a, b StorageConfig) int { return cmp.Compare(a.Name, b.Name) })
	return configs, err
}

// Config returns the definition of one storage. It reads the list, since asking for one needs Datastore.Allocate.
func (s *StorageService) Config(ctx context.Context, storage string) (StorageConfig, error) {
	configs, err := s.Configs(ctx)
	if err != nil {
		return StorageConfig{}, err
	}
	if i := slices.IndexFunc(configs, func(c StorageConfig) bool { return c.Name == storage }); i >= 0 {
		return configs[i], nil
	}
	return StorageConfig{}, notFoundf(ObjectStorage,
		"storage %q does not exist, or the caller has neither Datastore.Audit nor Datastore.AllocateSpace on it", storage)
}

func storageConfig(row map[string]flexString) StorageConfig {
	take := func(key string) string {
		defer delete(row, key)
		return string(row[key])
	}
	config := StorageConfig{
		Name: take("storage"), Type: take("type"), Content: parseContent(take("content")), Nodes: splitList(take("nodes")),
		Shared: take("shared") == "1", Disabled: take("disable") == "1", Path: take("path"), Extra: map[string]string{},
	}
	slices.Sort(config.Nodes)
	take("digest")
	for key, value := range row {
		config.Extra[key] = string(value)
	}
	return config
}
