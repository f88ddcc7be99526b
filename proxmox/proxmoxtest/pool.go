package proxmoxtest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

func poolRoutes() []route {
	id := stringParam().format(checkPoolID)
	kind := enumParam("qemu", "lxc", "storage")
	allocate := needs("/pool/{poolid}", "Pool.Allocate")
	named := params{"poolid": id.required()}
	update := withParams(named, params{
		"comment": stringParam(), "vms": listParam(), "storage": listParam(), "delete": boolParam(), "allow-move": boolParam(),
	})
	return []route{
		{
			method: "GET", path: "/pools", params: params{"poolid": id, "type": kind.requires("poolid")},
			handle: (*Cluster).listPools,
		},
		{
			method: "POST", path: "/pools", allow: allocate, params: withParams(named, params{"comment": stringParam()}),
			handle: (*Cluster).createPool,
		},
		{method: "PUT", path: "/pools", allow: allocate, params: update, handle: (*Cluster).updatePool},
		{method: "DELETE", path: "/pools", allow: allocate, params: named, handle: (*Cluster).deletePool},
		{
			method: "GET", path: "/pools/{poolid}", allow: needs("/pool/{poolid}", "Pool.Audit"),
			params: withParams(named, params{"type": kind}), handle: (*Cluster).readPool,
		},
		{method: "PUT", path: "/pools/{poolid}", allow: allocate, params: update, handle: (*Cluster).updatePool},
		{method: "DELETE", path: "/pools/{poolid}", allow: allocate, params: named, handle: (*Cluster).deletePool},
	}
}

var (
	poolIDText   = regexp.MustCompile(`^[A-Za-z0-9._-]+(/[A-Za-z0-9._-]+){0,2}$`)
	poolLeafText = regexp.MustCompile(`(^|/)[A-Za-z][^/]*$`)
)

func checkPoolID(id string) error {
	if strings.Count(id, "/") > 2 {
		return fmt.Errorf("pool name '%s' nested too deeply (max levels = 3)", id)
	}
	if !poolIDText.MatchString(id) {
		return fmt.Errorf("pool name '%s' contains invalid characters", id)
	}
	return nil
}

func (c *Cluster) poolRow(name string) object {
	row := object{"poolid": name}
	if comment := c.pools[name].comment; comment != "" {
		row["comment"] = comment
	}
	return row
}

func (c *Cluster) listPools(r *request) (any, error) {
	if r.has("poolid") {
		row, err := c.readPool(r)
		return []any{row}, err
	}
	rows := []object{}
	for _, name := range slices.Sorted(maps.Keys(c.pools)) {
		if r.can("/pool/"+name, "Pool.Audit") {
			rows = append(rows, c.poolRow(name))
		}
	}
	return rows, nil
}

// readPool checks no privilege, as the real handler ignores the outcome of its check.
func (c *Cluster) readPool(r *request) (any, error) {
	name := r.text("poolid")
	if c.pools[name] == nil {
		return nil, failf("pool '%s' does not exist", name)
	}
	c.published()
	wanted := func(kind string) bool { return !r.has("type") || r.text("type") == kind }
	members := []any{}
	for _, vmid := range c.poolVMs(name) {
		if v := c.vms[vmid]; v.container && wanted("lxc") || !v.container && wanted("qemu") {
			members = append(members, json.RawMessage(c.appendVMRow(nil, v)))
		}
	}
	for _, id := range slices.Sorted(slices.Values(c.pools[name].storages)) {
		s, err := c.storage(id)
		if err != nil || !wanted("storage") {
			continue
		}
		nodes := append([]*node{r.node}, c.nodes...)
		if i := slices.IndexFunc(nodes, func(n *node) bool { return s.enabledOn(n.Name) }); i >= 0 {
			members = append(members, c.storageRow(s, nodes[i]))
		}
	}
	row := c.poolRow(name)
	row["members"] = members
	return row, nil
}

// poolVMs leaves out the members that do not exist, which a pool may have.
func (c *Cluster) poolVMs(name string) []int {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.vmPools)), func(vmid int) bool {
		return c.vmPools[vmid] != name || c.vms[vmid] == nil
	})
}

const userConfigLock = "file-user_cfg"

func (c *Cluster) createPool(r *request) (any, error) {
	name := r.text("poolid")
	return underClusterLock(r, userConfigLock, "create pool failed", func() error {
		slash := strings.LastIndex(name, "/")
		switch {
		case c.pools[name] != nil:
			return failf("pool '%s' already exists", name)
		case slash > 0 && c.pools[name[:slash]] == nil:
			return failf("parent '%s' of pool '%s' does not exist", name[:slash], name)
		case c.version != Version84 && !poolLeafText.MatchString(name):
			return failf("pool name must start with a letter")
		}
		c.pools[name] = &pool{comment: r.text("comment")}
		return nil
	})
}

// updatePool changes all or nothing, since the file is written once, at the end.
func (c *Cluster) updatePool(r *request) (any, error) {
	name := r.text("poolid")
	return underClusterLock(r, userConfigLock, "update pools failed", func() error {
		p := c.pools[name]
		if p == nil {
			return failf("pool '%s' does not exist", name)
		}
		vms, vmErr := editPoolVMs(r, name, maps.Clone(c.vmPools))
		storages, storageErr := editPoolStorages(r, slices.Clone(p.storages))
		if err := cmp.Or(vmErr, storageErr); err != nil {
			return err
		}
		c.vmPools, p.storages = vms, storages
		if r.has("comment") {
			p.comment = r.text("comment")
		}
		return nil
	})
}

func editPoolVMs(r *request, name string, pools map[int]string) (map[int]string, error) {
	for _, id := range splitList(r.text("vms")) {
		if err := cmp.Or(checkVMID(id), r.requireAny("/vms/"+id, "Permissions.Modify", "VM.Allocate")); err != nil {
			return nil, err
		}
		vmid, _ := strconv.Atoi(id)
		switch now := pools[vmid]; {
		case r.flag("delete") && now != name:
			return nil, failf("VM %d is not a pool member", vmid)
		case r.flag("delete"):
			delete(pools, vmid)
			continue
		case now == name:
			return nil, failf("VM %d is already a pool member", vmid)
		case now != "" && !r.flag("allow-move"):
			return nil, failf("VM %d belongs already to pool '%s' and 'allow-move' is not set", vmid, now)
		case now != "":
			if err := r.require("/pool/"+now, "Pool.Allocate"); err != nil {
				return nil, err
			}
		}
		pools[vmid] = name
	}
	return pools, nil
}

func editPoolStorages(r *request, storages []string) ([]string, error) {
	for _, id := range splitList(r.text("storage")) {
		if err := r.requireAny("/storage/"+id, "Permissions.Modify", "Datastore.Allocate"); err != nil {
			return nil, err
		}
		switch i := slices.Index(storages, id); {
		case r.flag("delete") && i < 0:
			return nil, failf("Storage '%s' is not a pool member", id)
		case r.flag("delete"):
			storages = slices.Delete(storages, i, i+1)
		case i >= 0:
			return nil, failf("Storage '%s' is already a pool member", id)
		default:
			storages = append(storages, id)
		}
	}
	return storages, nil
}

func (c *Cluster) deletePool(r *request) (any, error) {
	name := r.text("poolid")
	return underClusterLock(r, userConfigLock, "delete pool failed", func() error {
		if c.pools[name] == nil {
			return failf("pool '%s' does not exist", name)
		}
		if content := c.poolContent(name); content != "" {
			return failf("pool '%s' is not empty (contains %s)", name, content)
		}
		delete(c.pools, name)
		delete(c.access.acl, "/pool/"+name)
		maps.DeleteFunc(c.vmPools, func(_ int, pool string) bool { return pool == name })
		return nil
	})
}

// poolContent names the first thing that keeps a pool from being deleted.
func (c *Cluster) poolContent(name string) string {
	for _, other := range slices.Sorted(maps.Keys(c.pools)) {
		if strings.HasPrefix(other, name+"/") {
			return fmt.Sprintf("pool '%s'", other)
		}
	}
	if vms := c.poolVMs(name); len(vms) > 0 {
		return fmt.Sprint("VM ", vms[0])
	}
	for _, id := range c.pools[name].storages {
		if _, err := c.storage(id); err == nil {
			return fmt.Sprintf("storage '%s'", id)
		}
	}
	return ""
}
