package proxmoxtest

import (
	"cmp"
	"slices"
	"strings"
)

const storagePath = "/nodes/{node}/storage/{storage}"

func storageRoutes() []route {
	return []route{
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
		if row["storage"] = s.Name; s.activeOn(r.node.Name) {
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
	if s.activeOn(node) {
		total, used = s.SizeBytes, s.used(node)
	}
	return object{
		"type": s.Type, "content": strings.Join(s.Content, ","), "shared": flag(s.Shared),
		"enabled": flag(s.enabledOn(node)), "active": flag(s.activeOn(node)),
		"total": total, "used": used, "avail": total - used,
	}
}
