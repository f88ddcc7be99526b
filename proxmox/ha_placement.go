package proxmox

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/internal/wire"
)

// HAGroup is a set of nodes on which its resources are to run, on version 8. Zero fields are unset.
type HAGroup struct {
	Name       string         // as [HAResource].Group refers to it
	Nodes      map[string]int // with their priorities; the highest is preferred
	Restricted *bool          // run nowhere else
	NoFailback *bool          // stay put when a node of higher priority comes back
	Comment    string         // free text
}

func (g *HAGroup) properties() []property {
	return []property{
		nodesProperty(&g.Nodes), flagProperty("restricted", &g.Restricted), flagProperty("nofailback", &g.NoFailback),
		haCommentProperty(&g.Comment),
	}
}

func nodesProperty(nodes *map[string]int) property {
	return scalarProperty("nodes", nodes, nodePriorities, priorityText).checked(func() error {
		for node, priority := range *nodes {
			if !wire.NodeName.MatchString(node) || priority < 0 {
				return fmt.Errorf("%q with %d is not a node's name with a priority of 0 or more", node, priority)
			}
		}
		return nil
	})
}

func nodePriorities(list string) map[string]int {
	if list == "" {
		return nil
	}
	nodes := map[string]int{}
	for _, item := range splitList(list) {
		node, priority, _ := strings.Cut(item, ":")
		nodes[node] = intOrZero(priority)
	}
	return nodes
}

func priorityText(nodes map[string]int) string {
	return strings.Join(convert(slices.Sorted(maps.Keys(nodes)), func(node string) string {
		return strings.TrimSuffix(node+":"+intText(nodes[node]), ":")
	}), ",")
}

// Groups returns the HA groups, by name.
func (s *HAService) Groups(ctx context.Context) ([]HAGroup, error) {
	rows, err := get[[]record](ctx, s.c, pathOf("cluster", "ha", "groups"), nil)
	groups := convert(rows, func(row record) HAGroup {
		g := HAGroup{Name: row.text("group")}
		row.fill(g.properties())
		return g
	})
	slices.SortFunc(groups, func(a, b HAGroup) int { return cmp.Compare(a.Name, b.Name) })
	return groups, err
}

// EnsureGroup creates or updates a group. A new one needs Nodes.
func (s *HAService) EnsureGroup(ctx context.Context, want HAGroup) error {
	f, err := recordForm(want.properties())
	if err != nil {
		return err
	}
	return s.ensure(ctx, haEntry{collection: "groups", idKey: "group", id: want.Name, want: f})
}

// DeleteGroup deletes a group that no resource uses.
func (s *HAService) DeleteGroup(ctx context.Context, name string) error {
	return unless(s.c.write(ctx, http.MethodDelete, pathOf("cluster", "ha", "groups", name), nil), ErrNotFound)
}

// HARuleKind says what an [HARule] asks for.
type HARuleKind string

// The kinds of rule.
const (
	HAOnNodes      HARuleKind = "on nodes"      // node affinity
	HAKeepTogether HARuleKind = "keep together" // positive resource affinity
	HAKeepApart    HARuleKind = "keep apart"    // negative resource affinity
)

// HARule says where resources run, on version 9. Zero fields are unset.
type HARule struct {
	Name     string         // unique among the rules
	Kind     HARuleKind     // decides which of the fields below apply
	VMIDs    []int          // each must be an [HAResource]; guests of the other kind are not shown, and are kept
	Nodes    map[string]int // for [HAOnNodes], with their priorities; the highest is preferred
	Strict   *bool          // for [HAOnNodes]: run nowhere else
	Disabled *bool          // the rule is kept, and not followed
	Comment  string         // free text

	// Digest identifies the rules as they were read. If it is set, an update fails with [ErrConflict] once any rule has
	// changed, so that two callers who each add a VM cannot undo one another.
	Digest string
	// Problems says why HA is not following the rule. It is never written.
	Problems string
}

func (r *HARule) properties(kind guestKind) []property {
	return []property{
		scalarProperty("resources", &r.VMIDs, kind.serviceVMIDs, kind.serviceList), nodesProperty(&r.Nodes),
		flagProperty("strict", &r.Strict), flagProperty("disable", &r.Disabled), textProperty("comment", &r.Comment),
	}
}

func (k guestKind) serviceVMIDs(list string) []int {
	vmids := slices.DeleteFunc(convert(splitList(list), k.serviceVMID), func(vmid int) bool { return vmid == 0 })
	slices.Sort(vmids)
	return slices.Compact(vmids)
}

func (k guestKind) serviceList(vmids []int) string {
	return strings.Join(convert(vmids, k.serviceID), ",")
}

// haRuleKinds gives each kind's type and affinity.
var haRuleKinds = map[HARuleKind][2]string{
	HAOnNodes:      {"node-affinity", ""},
	HAKeepTogether: {"resource-affinity", "positive"},
	HAKeepApart:    {"resource-affinity", "negative"},
}

func (s *HAService) ruleOf(row record) HARule {
	r := HARule{Name: row.text("rule"), Kind: HARuleKind(row["type"]), Digest: row.text("digest")}
	r.Problems = ruleProblems(row.text("errors"))
	for kind, spelt := range haRuleKinds {
		if spelt[0] == row.text("type") &&
			(spelt[1] == row.text("affinity") || kind == HAOnNodes && row["affinity"] == "positive") {
			r.Kind = kind
		}
	}
	row.fill(r.properties(s.kind))
	return r
}

// ruleProblems joins the messages, which Proxmox lists by the option at fault.
func ruleProblems(text string) string {
	var byOption map[string][]string
	if json.Unmarshal([]byte(text), &byOption) != nil {
		return text
	}
	messages := slices.Concat(slices.Collect(maps.Values(byOption))...)
	slices.Sort(messages)
	return strings.Join(messages, "; ")
}

// Rules returns the HA rules, in the order in which they were made.
func (s *HAService) Rules(ctx context.Context) ([]HARule, error) {
	rows, err := get[[]record](ctx, s.c, pathOf("cluster", "ha", "rules"), nil)
	return convert(rows, s.ruleOf), err
}

// EnsureRule creates or updates a rule. Name and Kind are required, and VMIDs replaces the VMs that it had. Proxmox
// refuses a rule that cannot be met, such as keeping more VMs apart than there are nodes, with [ErrInvalid]. It counts
// the nodes that the HA manager knows: none until that has started, some seconds after the cluster's first resource.
func (s *HAService) EnsureRule(ctx context.Context, want HARule) error {
	spelt, known := haRuleKinds[want.Kind]
	if !known {
		return invalidf("HA rule %q needs a kind: HAOnNodes, HAKeepTogether or HAKeepApart", want.Name)
	}
	f, err := recordForm(want.properties(s.kind))
	if err = cmp.Or(append(convert(want.VMIDs, checkVMID), err)...); err != nil {
		return err
	}
	f.set("type", spelt[0]).text("affinity", spelt[1])
	return s.ensure(ctx, haEntry{
		collection: "rules", idKey: "rule", id: want.Name, want: f, encode: encodeRuleComment,
		adjust: func(have record, update form) error { return s.completeRuleUpdate(want, have, update) },
	})
}

// encodeRuleComment makes up for Proxmox percent-decoding this one parameter twice, which would garble "é" and "%41".
func encodeRuleComment(f form) {
	if comment := f["comment"]; comment != nil {
		f.set("comment", url.PathEscape(comment[0]))
	}
}

func (s *HAService) completeRuleUpdate(r HARule, have record, update form) error {
	if update["type"] != nil {
		return invalidf("HA rule %q is of the kind %q, which cannot become %q: remove it first", r.Name,
			s.ruleOf(have).Kind, r.Kind)
	}
	if update["resources"] != nil {
		otherKind := slices.DeleteFunc(splitList(have["resources"]), func(sid string) bool { return s.kind.serviceVMID(sid) != 0 })
		update.list("resources", append(otherKind, update["resources"]...))
	}
	// ha-manager 5.1.2 and 5.1.3 fail an update without the resources. The digest keeps those that were read from
	// undoing someone else's change.
	if update["resources"] == nil {
		update.text("resources", have.text("resources"))
		if r.VMIDs == nil {
			update.text("digest", have.text("digest"))
		}
	}
	update.set("type", have.text("type")).text("digest", r.Digest)
	return nil
}

// DeleteRule deletes a rule.
func (s *HAService) DeleteRule(ctx context.Context, name string) error {
	return unless(s.c.write(ctx, http.MethodDelete, pathOf("cluster", "ha", "rules", name), nil), ErrNotFound)
}
