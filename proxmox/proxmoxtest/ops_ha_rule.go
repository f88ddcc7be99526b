package proxmoxtest

import (
	"net/url"
	"regexp"
	"slices"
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
