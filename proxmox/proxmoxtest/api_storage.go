package proxmoxtest

import (
	"cmp"
	"crypto/sha1"
	"fmt"
	"slices"
	"strings"
)

const storagePath = "/nodes/{node}/storage/{storage}"

func storageRoutes() []route {
	types := strings.Fields("btrfs cephfs cifs dir esxi iscsi iscsidirect lvm lvmthin nfs pbs rbd zfs zfspool")
	typeFilter := enumParam(types...).on84(enumParam(slices.Insert(slices.Clone(types), 5, "glusterfs")...))
	return []route{
		{method: "GET", path: "/storage", params: params{"type": typeFilter}, handle: (*Cluster).listStorageConfigs},
		{method: "GET", path: "/storage/{storage}", allow: needs("/storage/{storage}", "Datastore.Allocate"),
			handle: (*Cluster).readStorageConfig},
		{method: "GET", path: "/nodes/{node}/storage", protected: true, handle: (*Cluster).listStorages, params: params{
			"content": listParam(), "enabled": boolParam(), "storage": storageParam(), "target": nodeParam(),
		}},
		{method: "GET", path: storagePath + "/status", allow: maySeeStorage, protected: true,
			handle: (*Cluster).storageStatus},
	}
}

func maySeeStorage(r *request) error {
	return r.requireAny(r.expand("/storage/{storage}"), "Datastore.Audit", "Datastore.AllocateSpace")
}

func (r *request) sees(s *storage) bool {
	return r.can("/storage/"+s.Name, "Datastore.Audit", "Datastore.AllocateSpace")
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
		fmt.Fprint(digest, each.Storage)
	}
	row := object{
		"storage": s.Name, "type": s.Type, "content": strings.Join(s.Content, ","),
		"digest": fmt.Sprintf("%x", digest.Sum(nil)),
	}
	switch s.Type {
	case StorageDir, StorageCephFS:
		row["path"] = s.Path
	case StorageNFS:
		row["path"], row["server"], row["export"] = s.Path, "192.0.2.10", "/export/"+s.Name
	case StorageLVM:
		row["vgname"] = s.volumeGroup()
	case StorageLVMThin:
		row["vgname"], row["thinpool"] = s.volumeGroup(), "data"
	case StorageZFS, StorageRBD:
		row["pool"] = s.Name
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

func (c *Cluster) listStorages(r *request) (any, error) {
	rows, contents := []object{}, splitList(r.text("content"))
	target := cmp.Or(r.text("target"), r.node.Name)
	for _, s := range c.storages {
		switch {
		case !r.sees(s), r.has("storage") && r.text("storage") != s.Name,
			len(contents) > 0 && !slices.ContainsFunc(contents, s.holds),
			r.flag("enabled") && !s.enabledOn(r.node.Name),
			target != r.node.Name && (!s.Shared || !s.enabledOn(target)):
			continue
		}
		row := s.status(r.node.Name)
		if row["storage"] = s.Name; s.enabledOn(r.node.Name) {
			row["used_fraction"] = float64(s.used(r.node.Name)) / float64(s.SizeBytes)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func (c *Cluster) storageStatus(r *request) (any, error) {
	s, err := c.storage(r.text("storage"))
	if err != nil {
		return nil, badParam("storage", "No such storage.")
	}
	return s.status(r.node.Name), nil
}

func (s *storage) status(node string) object {
	var total, used int64
	if s.enabledOn(node) {
		total, used = s.SizeBytes, s.used(node)
	}
	return object{
		"type": s.Type, "content": strings.Join(s.Content, ","), "shared": flag(s.Shared),
		"enabled": flag(s.enabledOn(node)), "active": flag(s.enabledOn(node)),
		"total": total, "used": used, "avail": total - used,
	}
}
