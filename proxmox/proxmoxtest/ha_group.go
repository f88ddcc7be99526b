package proxmoxtest

import (
	"maps"
	"slices"
	"strings"
)

var haGroupOptions = []string{"comment", "nofailback", "restricted"}

func haNodesParam() param { return listParam().pattern(`([a-zA-Z0-9-]+(:\d+)?[,; ]*)*`) }

func haGroupRoutes() []route {
	const all, one = "/cluster/ha/groups", "/cluster/ha/groups/{group}"
	options := params{
		"group": sectionIDParam().required(), "comment": stringParam().maxLen(4096), "nodes": haNodesParam(),
		"nofailback": boolParam(), "restricted": boolParam(),
	}
	return []route{
		{method: "GET", path: all, allow: readsHA, handle: untilMigrated("index groups", (*Cluster).listHAGroups)},
		{
			method: "POST", path: all, allow: writesHA, handle: untilMigrated("create group", (*Cluster).createHAGroup),
			params: withParams(options, params{"nodes": haNodesParam().required(), "type": enumParam("group")}),
		},
		{method: "GET", path: one, allow: readsHA, handle: untilMigrated("read group", (*Cluster).readHAGroup)},
		{
			method: "PUT", path: one, allow: writesHA, params: withParams(options, sectionEdits),
			handle: untilMigrated("update group", (*Cluster).updateHAGroup),
		},
		{method: "DELETE", path: one, allow: writesHA, handle: untilMigrated("delete group", (*Cluster).deleteHAGroup)},
	}
}

// untilMigrated makes a handler fail on version 9, which has the routes for groups but no groups.
func untilMigrated(what string, handle func(*Cluster, *request) (any, error)) func(*Cluster, *request) (any, error) {
	return func(c *Cluster, r *request) (any, error) {
		if c.version != Version84 {
			return nil, failf("cannot %s: ha groups have been migrated to rules", what)
		}
		return handle(c, r)
	}
}

func sortedSections(sections map[string]section) []section {
	var sorted []section
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		sorted = append(sorted, sections[name])
	}
	return sorted
}

// storedGroup has its nodes out of order and its comment garbled, as on the real server.
func storedGroup(group section) section {
	nodes := slices.Compact(slices.Sorted(slices.Values(splitList(group["nodes"]))))
	slices.Reverse(nodes)
	group["nodes"] = strings.Join(nodes, ",")
	return group.asReadBack()
}

func (c *Cluster) listHAGroups(*request) (any, error) {
	return sectionRows(sortedSections(c.ops.haGroups)), nil
}

func (c *Cluster) readHAGroup(r *request) (any, error) {
	group := c.ops.haGroups[r.text("group")]
	if group == nil {
		return nil, failf("no such ha group '%s'", r.text("group"))
	}
	return group.reply(digestOf(sortedSections(c.ops.haGroups)), haNumbers...), nil
}

func (c *Cluster) createHAGroup(r *request) (any, error) {
	if err := c.checkQuorum(); err != nil {
		return nil, err
	}
	name := r.text("group")
	return underClusterLock(r, haLock, "create ha group failed", func() error {
		if c.ops.haGroups[name] != nil {
			return failf("ha group ID '%s' already defined", name)
		}
		c.ops.haGroups[name] = storedGroup(section{"type": "group"}.take(r, "group", "nodes").take(r, haGroupOptions...))
		return nil
	})
}

func (c *Cluster) updateHAGroup(r *request) (any, error) {
	name := r.text("group")
	return underClusterLock(r, haLock, "update ha group failed", func() error {
		if err := checkUnmodified(r, digestOf(sortedSections(c.ops.haGroups))); err != nil {
			return err
		}
		if c.ops.haGroups[name] == nil {
			return failf("no such ha group '%s'", name)
		}
		next, err := c.ops.haGroups[name].edited(r, []string{"nodes"}, haGroupOptions)
		if err == nil {
			c.ops.haGroups[name] = storedGroup(next)
		}
		return err
	})
}

func (c *Cluster) deleteHAGroup(r *request) (any, error) {
	return underClusterLock(r, haLock, "delete ha group failed", func() error {
		for _, resource := range c.haResourceSections() {
			if resource["group"] == r.text("group") {
				return failf("ha group is used by service '%s'", resource["sid"])
			}
		}
		delete(c.ops.haGroups, r.text("group"))
		return nil
	})
}

const nodeAffinity, resourceAffinity = "node-affinity", "resource-affinity"
