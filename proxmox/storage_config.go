package proxmox

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/internal/propstr"
)

// StorageConfig is the cluster-wide definition of a storage, for reading and for creating. Zero fields are unset.
type StorageConfig struct {
	Name     string            // its ID in the cluster
	Type     string            // "dir", "lvmthin", "zfspool", "rbd", "nfs", …
	Content  []Content         // unset gives a new storage the default of its type
	Nodes    []string          // to which it is limited; empty for all
	Shared   bool              // every node sees the same volumes; to create a type that always does, such as "nfs", leave it unset
	Disabled bool              // it is kept in the configuration, and no node uses it
	Path     string            // where a file-based storage is mounted
	Extra    map[string]string // the options of its type in Proxmox's spelling, such as "vgname" or "content-dirs"

	// Secrets are the options that Proxmox never gives back, such as "password" and "keyring".
	Secrets map[string]Password
}

// Sparse reports whether a ZFS storage makes thin volumes. Without that option, each one reserves its full size.
func (c StorageConfig) Sparse() bool {
	sparse, _ := propstr.Bool(c.Extra["sparse"])
	return sparse
}

// Configs returns the definitions of the storages that [StorageService.List] would show, by name.
func (s *StorageService) Configs(ctx context.Context) ([]StorageConfig, error) {
	rows, err := get[[]record](ctx, s.c, pathOf("storage"), nil)
	return convert(sortedBy(rows, "storage"), storageConfigOf), err
}

// Config returns the definition of one storage. It reads the list, since asking for one needs Datastore.Allocate.
func (s *StorageService) Config(ctx context.Context, storage string) (StorageConfig, error) {
	if err := pathOf("storage", storage).Err; err != nil {
		return StorageConfig{}, asInvalid(err)
	}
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

// CreateConfig defines a storage, which needs a Name, a Type and the options that this type requires. A name that is
// taken is an [ErrExists]. Proxmox drops in silence the Content that the type cannot hold, and tries the storage only
// on the node that answers. It needs Datastore.Allocate on /storage.
func (s *StorageService) CreateConfig(ctx context.Context, config StorageConfig) error {
	f, err := config.form()
	if err != nil {
		return err
	}
	return s.redefine(ctx, http.MethodPost, pathOf("storage"), f)
}

// DeleteConfig deletes the definition of a storage, with its permissions and its place in pools. The data stays where
// it is, but Proxmox does not check that no VM uses it. It succeeds if there is no such storage, and needs
// Datastore.Allocate on /storage.
func (s *StorageService) DeleteConfig(ctx context.Context, storage string) error {
	return unless(s.redefine(ctx, http.MethodDelete, pathOf("storage", storage), nil), ErrNotFound)
}

// redefine drops what uploads have learnt: the name may now be that of a storage which is shared no longer.
func (s *StorageService) redefine(ctx context.Context, method string, p apiPath, f form) error {
	defer s.facts.forgetAll()
	defer s.routes.forgetAll()
	return s.c.write(ctx, method, p, f)
}

// storageFields are the options that have a field, and so are never in Extra.
var storageFields = strings.Fields("storage type content nodes shared disable path digest")

func storageConfigOf(row record) StorageConfig {
	config := StorageConfig{
		Name: row.text("storage"), Type: row.text("type"), Content: parseContent(row["content"]),
		Nodes: splitList(row["nodes"]), Shared: row["shared"] == "1", Disabled: row["disable"] == "1",
		Path: row.text("path"), Extra: map[string]string{},
	}
	slices.Sort(config.Nodes)
	for key, value := range row {
		if !slices.Contains(storageFields, key) {
			config.Extra[key] = storageOption(string(value))
		}
	}
	return config
}

// storageOption spells an option as it is written: the API takes content-dirs as "snippets=a", but returns an object.
func storageOption(value string) string {
	var object record
	if !strings.HasPrefix(value, "{") || json.Unmarshal([]byte(value), &object) != nil {
		return value
	}
	pairs := convert(slices.Sorted(maps.Keys(object)), func(key string) string { return key + "=" + object.text(key) })
	return strings.Join(pairs, ",")
}

func (c StorageConfig) form() (form, error) {
	name, kind := strings.TrimSpace(c.Name), lowerWord(c.Type)
	if name == "" || kind == "" {
		return nil, invalidf(`a storage needs a name, and a type such as "dir"`)
	}
	content := convert(c.Content, func(content Content) string { return lowerWord(string(content)) })
	f := form{}.set("storage", name).set("type", kind).list("content", content).
		list("nodes", convert(c.Nodes, strings.TrimSpace)).flag("shared", c.Shared).flag("disable", c.Disabled).
		text("path", strings.TrimSpace(c.Path))
	var errs []error
	add := func(key, value string) {
		if key = lowerWord(key); slices.Contains(storageFields, key) || f[key] != nil {
			errs = append(errs, invalidf("storage %s: option %q has a field of its own, or is given twice", name, key))
		}
		f.text(key, value)
	}
	for key, value := range c.Extra {
		add(key, strings.TrimSpace(value))
	}
	for key, secret := range c.Secrets {
		add(key, secret.Reveal())
	}
	return f, cmp.Or(errs...)
}
