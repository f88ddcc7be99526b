package provision

import (
	"context"
	"slices"

	"github.com/pvekit/pvekit/proxmox"
)

// nodePreference is where HA wants a resource: a group on version 8, a node affinity rule on version 9.
type nodePreference struct {
	name             string
	nodes            map[string]int
	strict, failback bool
}

// refusal says why HA would not leave a resource on a node. HA counts only the nodes that are in service.
func (p nodePreference) refusal(l *listing, node string) error {
	priority, listed := p.nodes[node]
	if !listed && p.strict {
		return unfitNode("HA keeps it off %s, which is not among the nodes of %s", node, p.name)
	}
	for _, other := range sortedKeys(p.nodes) {
		row := l.nodeRow(other)
		if p.failback && row.Online && !row.Maintenance && (!listed || p.nodes[other] > priority) {
			return unfitNode("HA would move it on to %s, which %s prefers to %s: turn its failback off", other, p.name, node)
		}
	}
	return nil
}

// checkHAMove refuses a move that HA would drop, undo, or widen to other guests. It needs Sys.Audit on "/".
func (p *Provisioner) checkHAMove(ctx context.Context, s *observed, node string) error {
	ha, l, vmid := s.haService(p.client), s.cluster, s.Ref.ID
	resource, err := ha.Resource(ctx, vmid)
	if err != nil {
		return err
	}
	if resource.Group != "" {
		groups, err := ha.Groups(ctx)
		i := slices.IndexFunc(groups, func(g proxmox.HAGroup) bool { return g.Name == resource.Group })
		if i < 0 {
			return err
		}
		g := groups[i]
		return nodePreference{"the HA group " + g.Name, g.Nodes, isOn(g.Restricted), !isOn(g.NoFailback)}.refusal(l, node)
	}
	rules, _, err := p.haRules(ctx, ha)
	if err != nil {
		return err
	}
	for _, rule := range rules {
		if !slices.Contains(rule.VMIDs, vmid) || isOn(rule.Disabled) || rule.Problems != "" {
			continue
		}
		if rule.Kind == proxmox.HAOnNodes {
			failback := resource.Failback == nil || *resource.Failback
			if err := (nodePreference{"the HA rule " + rule.Name, rule.Nodes, isOn(rule.Strict), failback}).refusal(l, node); err != nil {
				return err
			}
			continue
		}
		members, err := p.membersOf(ctx, rule, s.isContainer())
		if err != nil {
			return err
		}
		for _, other := range l.guests(members...) {
			switch {
			case other.VMID == vmid:
			case rule.Kind == proxmox.HAKeepApart && other.Node == node:
				return unfitNode("the HA rule %s keeps it apart from %s", rule.Name, rowLabel(other))
			case rule.Kind == proxmox.HAKeepTogether && other.Node != node:
				return cannotMove("HA would also move %s, which the rule %s keeps with it", rowLabel(other), rule.Name)
			}
		}
	}
	return nil
}

// membersOf lists the VMs and the containers of a rule, which was read for one kind and shows only guests of that.
func (p *Provisioner) membersOf(ctx context.Context, rule proxmox.HARule, readForContainers bool) ([]int, error) {
	otherKind := p.client.Containers.HA
	if readForContainers {
		otherKind = p.client.HA
	}
	rules, err := otherKind.Rules(ctx)
	if i := slices.IndexFunc(rules, func(r proxmox.HARule) bool { return r.Name == rule.Name }); i >= 0 {
		return slices.Concat(rule.VMIDs, rules[i].VMIDs), nil
	}
	return rule.VMIDs, err
}
