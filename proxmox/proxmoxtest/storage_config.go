package proxmoxtest

import (
	"cmp"
	"crypto/sha1"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

func storageConfigRoutes() []route {
	types := strings.Fields("btrfs cephfs cifs dir esxi iscsi iscsidirect lvm lvmthin nfs pbs rbd zfs zfspool")
	types84 := slices.Insert(slices.Clone(types), 5, "glusterfs")
	definition := params{
		"storage": storageParam().required(), "type": enumParam(types...).required().on84(enumParam(types84...).required()),
		"content": listParam(), "nodes": listParam(), "password": stringParam().maxLen(256),
		"format":        enumParam("raw", "qcow2", "subvol", "vmdk"),
		"preallocation": enumParam("off", "metadata", "falloc", "full"),
	}
	for _, name := range strings.Fields(storageSwitches) {
		definition[name] = boolParam()
	}
	for _, name := range strings.Fields(storageTexts) {
		definition[name] = stringParam()
	}
	mayDefine := needs("/storage", "Datastore.Allocate")
	return []route{
		{method: "GET", path: "/storage", params: params{"type": enumParam(types...).on84(enumParam(types84...))},
			handle: (*Cluster).listStorageConfigs},
		{method: "GET", path: "/storage/{storage}", allow: needs("/storage/{storage}", "Datastore.Allocate"),
			handle: (*Cluster).readStorageConfig},
		{method: "POST", path: "/storage", allow: mayDefine, params: definition, handle: (*Cluster).createStorageConfig},
		{method: "DELETE", path: "/storage/{storage}", allow: mayDefine, handle: (*Cluster).deleteStorageConfig},
	}
}

// The options of the simulated types that are booleans, and those that are plain text.
const (
	storageSwitches = "create-base-path create-subdirs disable fuse krbd mkdir saferemove shared sparse tagged_only"
	storageTexts    = `blocksize bwlimit content-dirs data-pool export fs-name is_mountpoint keyring monhost mountpoint
		namespace options path pool prune-backups server subdir thinpool username vgname`
)

// storagePlugin is what a type of storage takes, beside storage, type, content, nodes, disable and bwlimit.
type storagePlugin struct{ required, optional, defaultContent string }

func (t StorageType) plugin() (storagePlugin, bool) {
	const files = "content-dirs create-base-path create-subdirs format mkdir prune-backups "
	plugin, ok := map[StorageType]storagePlugin{
		StorageDir:     {"path", files + "is_mountpoint preallocation shared", "images,rootdir"},
		StorageNFS:     {"server export", files + "options path preallocation", "images"},
		StorageCephFS:  {"", files + "fs-name fuse keyring monhost options path subdir username", "backup"},
		StorageLVM:     {"vgname", "saferemove shared tagged_only", "images"},
		StorageLVMThin: {"vgname thinpool", "", "images,rootdir"},
		StorageZFS:     {"pool", "blocksize mountpoint sparse", "images,rootdir"},
		StorageRBD:     {"", "data-pool keyring krbd monhost namespace pool username", "images"},
	}[t]
	return plugin, ok
}

func (p storagePlugin) check(r *request) error {
	known := strings.Fields("storage type content nodes disable bwlimit " + p.required + " " + p.optional)
	for _, name := range slices.Sorted(maps.Keys(r.values)) {
		if !slices.Contains(known, name) {
			return failf("unexpected property '%s'", name)
		}
		if name != "keyring" && strings.ContainsAny(r.text(name), "\r\n") {
			return failf("property contains a line feed")
		}
	}
	for _, name := range strings.Fields(p.required) {
		if !r.has(name) {
			return failf("missing value for required option '%s'", name)
		}
	}
	return nil
}

func (c *Cluster) listStorageConfigs(r *request) (any, error) {
	rows := []object{}
	for _, s := range c.storages {
		if r.sees(s) && (!r.has("type") || r.text("type") == string(s.Type)) {
			rows = append(rows, c.storageConfig(s))
		}
	}
	return rows, nil
}

func (c *Cluster) readStorageConfig(r *request) (any, error) {
	s, err := c.storage(r.text("storage"))
	if err != nil {
		return nil, err
	}
	return c.storageConfig(s), nil
}

func (c *Cluster) storageConfig(s *storage) object {
	digest := sha1.New()
	for _, each := range c.storages {
		fmt.Fprint(digest, each.Storage, each.options)
	}
	row := object{
		"storage": s.Name, "type": s.Type, "content": strings.Join(s.Content, ","),
		"digest": fmt.Sprintf("%x", digest.Sum(nil)),
	}
	for name, value := range s.typeOptions() {
		row[name] = storageOptionValue(name, value)
	}
	if s.fileBased() {
		row["path"] = s.Path
	}
	if s.Shared {
		row["shared"] = 1
	}
	if s.Disabled {
		row["disable"] = 1
	}
	if len(s.Nodes) > 0 {
		row["nodes"] = strings.Join(s.Nodes, ",")
	}
	return row
}

// typeOptions makes up the required options of a storage that the cluster was started with.
func (s *storage) typeOptions() section {
	if s.options != nil {
		return s.options
	}
	return map[StorageType]section{
		StorageNFS:     {"server": "192.0.2.10", "export": "/export/" + s.Name},
		StorageLVM:     {"vgname": s.volumeGroup()},
		StorageLVMThin: {"vgname": s.volumeGroup(), "thinpool": "data"},
		StorageZFS:     {"pool": s.Name, "sparse": strconv.Itoa(flag(!s.Thick))},
		StorageRBD:     {"pool": s.Name},
	}[s.Type]
}

func storageOptionValue(name, value string) any {
	switch {
	case slices.Contains(strings.Fields(storageSwitches), name):
		return flag(value == "1")
	case name == "content-dirs": // the server never turns it back into text
		dirs := object{}
		for _, pair := range splitList(value) {
			content, dir, _ := strings.Cut(pair, "=")
			dirs[content] = dir
		}
		return dirs
	}
	return value
}

var directoryText = regexp.MustCompile(`^/[-/a-zA-Z0-9_.@]+$`)

// requestedStorage makes the checks that come before the lock.
func requestedStorage(r *request) (Storage, error) {
	spec := Storage{
		Name: r.text("storage"), Type: StorageType(r.text("type")), Nodes: splitList(r.text("nodes")),
		Shared: r.flag("shared"), Disabled: r.flag("disable"), Path: r.text("path"),
	}
	plugin, ok := spec.Type.plugin()
	if !ok {
		return spec, failf("storages of type '%s' are not simulated", spec.Type)
	}
	for _, content := range splitList(cmp.Or(r.text("content"), plugin.defaultContent)) {
		if !slices.Contains(StorageDir.contentTypes(), content) && content != "none" {
			return spec, badParam("content", "invalid format - invalid content type '%s'\n", content)
		}
		if slices.Contains(spec.Type.contentTypes(), content) && !slices.Contains(spec.Content, content) {
			spec.Content = append(spec.Content, content)
		}
	}
	if err := plugin.check(r); err != nil {
		return spec, err
	}
	if spec.Type == StorageDir {
		if !directoryText.MatchString(spec.Path) {
			return spec, failf("illegal path for directory storage: %s", spec.Path)
		}
		spec.Path = path.Clean(spec.Path)
	} else if len(spec.Content) == 0 {
		return spec, failf("storage does not support content type 'none'")
	}
	return spec, nil
}

func (c *Cluster) createStorageConfig(r *request) (any, error) {
	spec, err := requestedStorage(r)
	if err != nil {
		return nil, err
	}
	options := section{}.take(r, slices.Collect(maps.Keys(r.values))...)
	for _, name := range strings.Fields("storage type content nodes shared disable path keyring") {
		delete(options, name)
	}
	_, err = underClusterLock(r, "file-storage_cfg", "create storage failed", func() error {
		if _, err := c.storage(spec.Name); err == nil {
			return failf("storage ID '%s' already defined", spec.Name)
		}
		c.defineStorage(spec, options)
		return nil
	})
	return object{"storage": spec.Name, "type": spec.Type}, err
}

// defineStorage finds the volumes again that a deleted definition of the same name and place left behind.
func (c *Cluster) defineStorage(spec Storage, options section) {
	s := c.newStorage(spec)
	s.options, s.Thick = options, options["sparse"] != "1"
	if old := c.deletedStorages[s.Name]; old != nil && old.location() == s.location() {
		old.Content, old.Nodes, old.Disabled = s.Content, s.Nodes, s.Disabled
		old.options, old.Thick = options, s.Thick
		s = old
	}
	delete(c.deletedStorages, s.Name)
	c.storages = append(c.storages, s)
}

func (s *storage) location() string {
	o := s.typeOptions()
	return fmt.Sprintln(s.Type, s.Shared, s.Path, o["server"], o["export"], o["vgname"], o["thinpool"], o["pool"])
}

// deleteStorageConfig does not ask whether a VM uses the storage, as the server does not.
func (c *Cluster) deleteStorageConfig(r *request) (any, error) {
	name := r.text("storage")
	return underClusterLock(r, "file-storage_cfg", "delete storage failed", func() error {
		s, err := c.storage(name)
		if err != nil {
			return err
		}
		c.storages = slices.DeleteFunc(slices.Clone(c.storages), func(each *storage) bool { return each == s })
		if c.deletedStorages == nil {
			c.deletedStorages = map[string]*storage{}
		}
		c.deletedStorages[name] = s
		if name == "local" { // the server reads a file without it as one with the default
			c.defineStorage(Storage{Name: name, Type: StorageDir, Content: splitList("backup,images,iso,rootdir,snippets,vztmpl")},
				section{"prune-backups": "keep-all=1"})
		}
		delete(c.access.acl, "/storage/"+name)
		for _, p := range c.pools {
			p.storages = slices.DeleteFunc(p.storages, func(member string) bool { return member == name })
		}
		return nil
	})
}
