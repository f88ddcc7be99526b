package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// A group has one HA rule, which is also the list of its members. Each member adds and removes only itself, with the
// digest of the rules. Proxmox takes a rule of one member only if it is disabled.

const (
	haRuleField = "HARule"
	// noDigest matches no rules, so that a rule which a rival has just made is not overwritten.
	noDigest = "0"
)

func (g *desired) checkHARule(f *fieldErrors) {
	if !g.HARule {
		return
	}
	f.when(g.HA == nil, haRuleField, "needs HA")
	f.when(g.Placement.Group == "" || g.affinity() != placement.HardAntiAffinity, haRuleField,
		"needs a Placement.Group with HardAntiAffinity, since HA's rules are strict")
	f.when(g.Placement.ByZone, haRuleField, "does not work with ByZone, since HA knows only nodes")
}

// haRules reads the rules, and reports whether the version has any.
func (p *Provisioner) haRules(ctx context.Context, ha *proxmox.HAService) (rules []proxmox.HARule, supported bool, err error) {
	facts := p.newFactReader(false)
	if _, older := facts.olderThan(ctx, 9, 0); older {
		return nil, false, nil
	}
	rules, err = ha.Rules(ctx)
	if errors.Is(err, proxmox.ErrUnsupported) {
		return nil, false, nil
	}
	return rules, true, err
}

// leaveHARules takes a guest out of each of its owner's rules but one.
func leaveHARules(rules []proxmox.HARule, g claim.Guest, keep string) (steps []step) {
	for _, rule := range rules {
		if rule.Name == keep || !strings.HasPrefix(rule.Name, stored.HARulePrefix(g.Mark.Owner)) || !slices.Contains(rule.VMIDs, g.Ref.ID) {
			continue
		}
		rule.VMIDs = slices.DeleteFunc(slices.Clone(rule.VMIDs), func(vmid int) bool { return vmid == g.Ref.ID })
		steps = append(steps, haRuleStep(rule, "take it out of the HA rule "+rule.Name))
	}
	return steps
}

// joinHARule returns the step that puts a guest into its group's rule, or that puts that rule right.
func joinHARule(rules []proxmox.HARule, g claim.Guest, group string) []step {
	name := stored.HARuleName(g.Mark.Owner, group)
	rule := proxmox.HARule{Name: name, Digest: noDigest, Comment: "keeps the VMs of one group apart, for pvekit"}
	if i := slices.IndexFunc(rules, func(r proxmox.HARule) bool { return r.Name == name }); i >= 0 {
		rule = rules[i]
	}
	if !slices.Contains(rule.VMIDs, g.Ref.ID) {
		rule.VMIDs = append(slices.Clone(rule.VMIDs), g.Ref.ID)
		return []step{haRuleStep(rule, "add it to the HA rule "+name)}
	}
	if isOn(rule.Disabled) != (len(rule.VMIDs) < 2) || rule.Kind != proxmox.HAKeepApart {
		return []step{haRuleStep(rule, "put the HA rule "+name+" right")}
	}
	return nil
}

// haRuleStep writes a rule with these members, less any that HA no longer has.
func haRuleStep(rule proxmox.HARule, description string) step {
	return step{
		phase:   PhaseConfiguring,
		changes: []Change{{Field: haRuleField, Description: description, Impact: InPlace}},
		do: func(ctx context.Context, e env) (result, error) {
			resources, err := e.client.HA.Resources(ctx)
			if err != nil {
				return result{}, err
			}
			want := proxmox.HARule{Name: rule.Name, Kind: proxmox.HAKeepApart, Comment: rule.Comment, Digest: rule.Digest}
			for _, resource := range resources {
				if slices.Contains(rule.VMIDs, resource.VMID) {
					want.VMIDs = append(want.VMIDs, resource.VMID)
				}
			}
			if len(want.VMIDs) == 0 {
				return result{}, e.client.HA.DeleteRule(ctx, rule.Name)
			}
			want.Disabled = new(len(want.VMIDs) < 2)
			err = e.client.HA.EnsureRule(ctx, want)
			// HA knows no node until its manager has started, and a member may have been destroyed a moment ago.
			if err != nil && (strings.Contains(err.Error(), "than available nodes") || strings.Contains(err.Error(), "unmanaged resource")) {
				return result{}, retry.Transient.Wrap(err)
			}
			return result{}, err
		},
	}
}

// observeHARules reads the rules if the VM is in one, or is to be.
func (p *Provisioner) observeHARules(ctx context.Context, g *desired, s *observed) (err error) {
	s.haRules = nil
	if g.HA != nil && (g.HARule || s.Mark.HARule) && s.Mark.Built {
		s.haRules, _, err = p.haRules(ctx, p.client.HA)
	}
	return err
}

// keepApart comes after joinHA. The mark's flag is set first and cleared last, so a VM without it is in no rule.
func (g *desired) keepApart(s *observed) ([]step, error) {
	if g.HA == nil || (!g.HARule && !s.Mark.HARule) {
		return nil, nil
	}
	flag := markStep(s.vmRecord, PhaseConfiguring, "note whether it is in an HA rule", func(m *stored.Mark) { m.HARule = g.HARule })
	flag.variant = haRuleField
	if !g.HARule {
		return append(leaveHARules(s.haRules, s.Guest, ""), flag), nil
	}
	var steps []step
	if !s.Mark.HARule {
		steps = append(steps, flag)
	}
	member := s.Guest
	member.Mark.Owner = g.id.Owner
	own := stored.HARuleName(g.id.Owner, g.Placement.Group)
	return slices.Concat(steps, leaveHARules(s.haRules, member, own), joinHARule(s.haRules, member, g.Placement.Group)), nil
}

// checkHARule drops the steps on a version without rules. The same spec then serves before and after an upgrade.
func (c *vmCheck) checkHARule(ctx context.Context) {
	if !c.fields[haRuleField] {
		return
	}
	s, known := c.server(ctx)
	if !known {
		c.fail(TopicVersion, retry.Transient.Errorf("cannot read the version, which says whether there are HA rules"))
		return
	}
	if version := s.version; !version.AtLeast(9, 0) {
		c.steps = slices.DeleteFunc(c.steps, func(s step) bool {
			return s.variant == haRuleField || (len(s.changes) > 0 && s.changes[0].Field == haRuleField)
		})
		c.add(problem{topic: TopicVersion, warning: true, err: fmt.Errorf("HA rules need Proxmox VE 9.0, and this is %s: "+
			"a failover may put two VMs of group %s on one node. Give each an HA.Group with nodes of its own", version, c.g.Placement.Group)})
		return
	}
	c.need("/", "Sys.Audit")
	c.need("/", "Sys.Console")
	name := stored.HARuleName(c.g.id.Owner, c.g.Placement.Group)
	i := slices.IndexFunc(c.s.haRules, func(r proxmox.HARule) bool { return r.Name == name })
	if i < 0 || !c.g.HARule {
		return
	}
	others := slices.DeleteFunc(c.s.cluster.guests(c.s.haRules[i].VMIDs...), func(row proxmox.GuestResource) bool { return row.VMID == c.s.Ref.ID })
	if nodes := len(c.s.cluster.Nodes); len(others) >= nodes {
		c.fail(TopicCapacity, fmt.Errorf("%w: HA cannot keep %d VMs of group %s apart on %d nodes", placement.ErrNoFit, len(others)+1, c.g.Placement.Group, nodes))
	}
	for _, other := range others {
		if other.Node == c.node {
			c.warn(TopicNode, "%s of group %s is on the same node, so HA will migrate one of the two", rowLabel(other), c.g.Placement.Group)
		}
	}
}
