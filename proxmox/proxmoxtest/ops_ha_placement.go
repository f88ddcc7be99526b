package proxmoxtest

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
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

func haRuleRoutes() []route {
	const all, one = "/cluster/ha/rules", "/cluster/ha/rules/{rule}"
	kind := enumParam(nodeAffinity, resourceAffinity)
	members := listParam().pattern(`((vm|ct):\d+[,; ]*)*`)
	options := params{
		"rule": sectionIDParam().required(), "type": kind.required(), "resources": members, "nodes": haNodesParam(),
		"affinity": enumParam("positive", "negative"), "comment": stringParam().maxLen(4096), "disable": boolParam(),
		"strict": boolParam(),
	}
	routes := []route{
		{
			method: "GET", path: all, allow: readsHA, params: params{"type": kind, "resource": stringParam()},
			handle: (*Cluster).listHARules,
		},
		{
			method: "POST", path: all, allow: writesHA, params: withParams(options, params{"resources": members.required()}),
			handle: (*Cluster).createHARule,
		},
		{method: "GET", path: one, allow: readsHA, handle: (*Cluster).readHARule},
		{
			method: "PUT", path: one, allow: writesHA, params: withParams(options, sectionEdits),
			handle: (*Cluster).updateHARule,
		},
		{method: "DELETE", path: one, allow: writesHA, handle: (*Cluster).deleteHARule},
	}
	for i := range routes {
		routes[i].only = Version91
	}
	return routes
}

func (c *Cluster) listHARules(r *request) (any, error) {
	rules := sortedSections(c.ops.haRules)
	rows, digest := []object{}, digestOf(rules)
	for _, rule := range rules {
		if (!r.has("type") || rule["type"] == r.text("type")) &&
			(!r.has("resource") || slices.Contains(splitList(rule["resources"]), r.text("resource"))) {
			row := rule.reply(digest, haNumbers...)
			if faults := c.ruleFaults(rule); len(faults) > 0 && rule["disable"] != "1" {
				row["errors"] = object{"resources": faults}
			}
			rows = append(rows, row)
		}
	}
	slices.SortFunc(rows, func(a, b object) int { return cmp.Compare(a["order"].(int), b["order"].(int)) })
	return rows, nil
}

func (c *Cluster) readHARule(r *request) (any, error) {
	rule := c.ops.haRules[r.text("rule")]
	if rule == nil {
		return nil, failf("no such ha rule '%s'", r.text("rule"))
	}
	return rule.reply(digestOf(sortedSections(c.ops.haRules)), haNumbers...), nil
}

func (c *Cluster) createHARule(r *request) (any, error) {
	if err := c.checkQuorum(); err != nil {
		return nil, err
	}
	return underClusterLock(r, haLock, "create ha rule failed", func() error {
		if c.ops.haRules[r.text("rule")] != nil {
			return failf("HA rule '%s' already defined", r.text("rule"))
		}
		last := 0
		for _, rule := range c.ops.haRules {
			order, _ := strconv.Atoi(rule["order"])
			last = max(last, order)
		}
		return c.storeHARule(r, section{"order": strconv.Itoa(last + 1)}.take(r, "rule", "type"))
	})
}

func (c *Cluster) updateHARule(r *request) (any, error) {
	return underClusterLock(r, haLock, "update HA rules failed", func() error {
		if err := checkUnmodified(r, digestOf(sortedSections(c.ops.haRules))); err != nil {
			return err
		}
		rule := c.ops.haRules[r.text("rule")]
		if rule == nil {
			return failf("HA rule '%s' does not exist", r.text("rule"))
		}
		if rule["type"] != r.text("type") {
			return failf("can't change value of fixed parameter 'type'")
		}
		return c.storeHARule(r, rule)
	})
}

func (c *Cluster) deleteHARule(r *request) (any, error) {
	return underClusterLock(r, haLock, "delete ha rule failed", func() error {
		delete(c.ops.haRules, r.text("rule"))
		return nil
	})
}

func (c *Cluster) storeHARule(r *request, old section) error {
	required, optional, foreign := []string{"resources", "nodes"}, []string{
		"comment", "disable", "strict"}, []string{"affinity"}
	if old["type"] == resourceAffinity {
		required, optional, foreign = []string{"resources", "affinity"}, optional[:2], []string{"nodes", "strict"}
	}
	if i := slices.IndexFunc(foreign, r.has); i >= 0 {
		return failf("unexpected property '%s'", foreign[i])
	}
	if !r.flag("disable") {
		delete(r.values, "disable") // so disable=0 does not enable a rule; only deleting the option does
	}
	rule, err := old.edited(r, required, optional)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(required, func(name string) bool { return rule[name] == "" }); i >= 0 {
		return failf("missing value for required option '%s'", required[i])
	}
	if r.has("comment") && rule["comment"] != "" {
		rule["comment"] = decodedAgain(rule["comment"])
	}
	rule["resources"] = strings.Join(slices.Compact(slices.Sorted(slices.Values(splitList(rule["resources"])))), ",")
	if err := c.checkHARuleMembers(rule); err != nil {
		return err
	}
	if faults := c.ruleFaults(rule); len(faults) > 0 && rule["disable"] != "1" {
		return failf("400 Rule '%s' is invalid.\nresources: %s", rule["rule"], strings.Join(faults, ", "))
	}
	c.ops.haRules[rule["rule"]] = rule
	return nil
}

func (c *Cluster) checkHARuleMembers(rule section) error {
	managed := func(sid string) bool { return c.haResource(serviceVMID(sid)) != nil }
	if unmanaged := slices.DeleteFunc(splitList(rule["resources"]), managed); len(unmanaged) > 0 {
		return failf("cannot use unmanaged resource(s) %s.", strings.Join(unmanaged, ", "))
	}
	if unknown := slices.DeleteFunc(nodeNames(rule),
		func(name string) bool { return c.node(name) != nil }); len(unknown) > 0 {
		return failf("cannot use non-existent node(s) %s.", strings.Join(unknown, ", "))
	}
	return nil
}
