package proxmoxtest

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var percentEscapes = regexp.MustCompile(`(%[0-9A-Fa-f]{2})+`)

// decodedAgain treats a rule's comment as the real server does: as if it came from the file, where it is
// percent-encoded. Characters beyond ASCII do not survive that.
func decodedAgain(comment string) string {
	comment = strings.Map(func(r rune) rune {
		if r > '~' {
			return '\uFFFD'
		}
		return r
	}, comment)
	return percentEscapes.ReplaceAllStringFunc(comment, func(escapes string) string {
		return strings.ToValidUTF8(unescape(escapes, url.PathUnescape), "\uFFFD")
	})
}

// ruleFaults says why a rule cannot be met, by itself or beside one other rule that is enabled.
func (c *Cluster) ruleFaults(rule section) []string {
	var faults []string
	members := splitList(rule["resources"])
	switch {
	case rule["type"] == resourceAffinity && len(members) < 2:
		faults = append(faults, "rule is ineffective as there are less than two resources")
	case rule["affinity"] == "negative" && len(members) > len(c.nodes):
		faults = append(faults, "rule defines more resources than available nodes")
	}
	for _, other := range sortedSections(c.ops.haRules) {
		shared := slices.DeleteFunc(splitList(other["resources"]),
			func(sid string) bool { return !slices.Contains(members, sid) })
		if other["rule"] == rule["rule"] || other["disable"] == "1" || len(shared) == 0 {
			continue
		}
		if fault := ruleConflict(rule, other, shared); fault != "" && !slices.Contains(faults, fault) {
			faults = append(faults, fault)
		}
	}
	return faults
}

// ruleConflict is the fault of rule, given another that has some of the same resources.
func ruleConflict(rule, other section, shared []string) string {
	pins, otherPins := rule["type"] == nodeAffinity, other["type"] == nodeAffinity
	switch {
	case pins && otherPins:
		return "resource '" + shared[0] + "' is already used in another node affinity rule"
	case pins && hasPriorities(rule):
		return "resources are in a resource affinity rule and cannot be in a node affinity rule with multiple priorities"
	case otherPins && hasPriorities(other):
		return "resources are in node affinity rules with multiple priorities"
	case pins && other["affinity"] == "negative" && len(nodeNames(rule)) < len(shared):
		return "at least one resource is in a negative resource affinity rule and this rule would restrict these to " +
			"less nodes than available to the resources"
	case otherPins && rule["affinity"] == "negative" && len(nodeNames(other)) < len(shared):
		return "two or more resources are restricted to less nodes than available to the resources"
	case !pins && !otherPins && other["affinity"] != rule["affinity"] && len(shared) > 1:
		return "rule shares two or more resources with a " + other["affinity"] + " resource affinity rule"
	}
	return ""
}

// hasPriorities reports whether a rule prefers some of its nodes to others.
func hasPriorities(rule section) bool {
	priorities := map[string]bool{}
	for _, node := range splitList(rule["nodes"]) {
		_, priority, _ := strings.Cut(node, ":")
		priorities[strings.TrimLeft(priority, "0")] = true
	}
	return len(priorities) > 1
}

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
