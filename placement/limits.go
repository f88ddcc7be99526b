package placement

import (
	"slices"
	"strings"
)

// admit applies the hard limits to the option's node, and fills in its layout. The order decides which reason a node
// gets: what no freed capacity would fix comes first.
func (j *job) admit(o *option) *Reason {
	limits := [...]struct {
		check     func(*job, *option) *Reason
		whenStays bool
	}{
		{(*job).checkNode, true},
		{(*job).checkBridges, true},
		{(*job).checkStorages, true},
		{(*job).checkPCI, false},
		{(*job).checkGroup, false},
		{(*job).checkFilters, false},
		{(*job).checkMemory, false},
		{(*job).checkCPUs, false},
		{(*job).findLayout, true},
	}
	for _, limit := range limits {
		if j.Stay && !limit.whenStays {
			continue
		}
		if why := limit.check(j, o); why != nil {
			return why
		}
	}
	if notes := o.unchecked(); !j.trusts(notes) {
		return because(CauseUnknown, "cannot check %s", strings.Join(notes, ", nor "))
	}
	return nil
}

// trusts reports whether the policy lets these limits go unchecked.
func (j *job) trusts(unchecked []string) bool {
	return len(unchecked) == 0 || !j.cluster.policy.Strict || j.Stay
}

func (j *job) checkNode(o *option) *Reason {
	n := o.node
	switch {
	case j.Stay && n.Name != j.Existing.Node:
		return because(CauseNotAllowed, "VM %d stays on %s", j.Existing.VMID, j.Existing.Node)
	case !j.Stay && j.excluded[n.folded]:
		return because(CauseNotAllowed, "is excluded")
	case !j.Stay && len(j.allowed) > 0 && !j.allowed[n.folded]:
		return because(CauseNotAllowed, "is not among the allowed nodes")
	case !n.Online:
		return because(CauseOffline, "is offline")
	case !j.Stay && n.Maintenance:
		return because(CauseMaintenance, "is in maintenance")
	}
	if why, unfit := j.unfit[n.folded]; unfit && !j.Stay {
		return &why
	}
	return nil
}

func (j *job) checkBridges(o *option) *Reason {
	for _, name := range j.Bridges {
		switch {
		case slices.Contains(o.node.Bridges, name):
		case o.node.BridgesUnknown:
			o.unknown = append(o.unknown, "bridge "+name+": the node's networks are not known in full")
		default:
			return because(CauseBridge, "has no bridge or vnet %q", name)
		}
	}
	return nil
}

func (j *job) checkStorages(o *option) *Reason {
	for _, need := range j.Storages {
		if _, why := o.node.usable(need.Storage, need.Content); why != nil {
			return why
		}
	}
	return nil
}

func (j *job) checkPCI(o *option) *Reason {
	n := o.node
	for first := 0; first < len(j.PCIMappings); {
		name, need := j.PCIMappings[first], 0
		for ; first < len(j.PCIMappings) && j.PCIMappings[first] == name; first++ {
			need++
		}
		i := slices.IndexFunc(n.PCIMappings, func(m PCIMapping) bool { return m.Name == name })
		switch {
		case i < 0 && n.PCIMappingsUnknown:
			o.unknown = append(o.unknown, "PCI mapping "+name+": the node's mappings are not known in full")
		case i < 0:
			return because(CausePCI, "has no device of PCI mapping %q", name)
		case n.PCIMappings[i].Devices > 0:
			if left := max(n.PCIMappings[i].Devices-n.usedPCI[name], 0); need > left {
				return because(CausePCI, "needs %d of PCI mapping %s, %d left", need, name, left)
			}
		}
	}
	return nil
}

// peers counts the group's members on the node, and in the node or zone that the rule is about.
func (j *job) peers(n *node) (onNode, inScope int) {
	if j.members == nil {
		return 0, 0
	}
	onNode = j.members.byNode[n.Name]
	if j.ByZone && n.Zone != "" {
		return onNode, j.members.byZone[n.Zone]
	}
	return onNode, onNode
}

func (j *job) checkGroup(o *option) *Reason {
	if !j.Affinity.hard() {
		return nil
	}
	where := "here"
	if j.ByZone && o.node.Zone != "" {
		where = "in zone " + o.node.Zone
	}
	_, peers := j.peers(o.node)
	all := j.members.all
	switch {
	case j.Affinity == HardAntiAffinity && peers > 0:
		return because(CauseAffinity, "group %s must stay apart, and has %d %s already", j.group, peers, where)
	case j.Affinity == HardAffinity && peers == 0 && all > 0:
		return because(CauseAffinity, "group %s must stay together, and has none of its %d %s", j.group, all, where)
	}
	return nil
}

func (j *job) checkFilters(o *option) *Reason {
	for _, f := range j.cluster.policy.Filters {
		if err := f.Filter(j.Request, o.node.NodeState); err != nil {
			return because(CauseFilter, "%v", err)
		}
	}
	return nil
}

func (j *job) checkMemory(o *option) *Reason {
	n, p := o.node, j.cluster.policy
	if n.MemoryBytes <= 0 {
		o.unknown = append(o.unknown, "memory: "+n.whyNoFigures())
		return nil
	}
	need := int64(j.MemoryMiB) * mib
	left := p.memoryFor(n.MemoryBytes) - int64(n.UsedMemoryMiB)*mib
	if need > left {
		return shortage(CauseMemory, need, "of memory", left)
	}
	return nil
}

// memoryFor returns what guests may have of a node's memory.
func (p *Policy) memoryFor(installed int64) int64 {
	return scale(max(installed-int64(*p.ReserveMemoryMiB)*mib, 0), p.MemoryOvercommit)
}

func (j *job) checkCPUs(o *option) *Reason {
	n, p := o.node, j.cluster.policy
	switch {
	case n.CPUs <= 0:
		o.unknown = append(o.unknown, "CPUs: "+n.whyNoFigures())
	case j.CPUs > n.CPUs:
		return because(CauseCPU, "needs %d vCPUs, and one VM can have at most the node's %d", j.CPUs, n.CPUs)
	case p.CPUOvercommit > 0:
		limit := scale(int64(max(n.CPUs-p.ReserveCPUs, 0)), p.CPUOvercommit)
		if left := max(limit-int64(n.UsedCPUs), 0); int64(j.CPUs) > left {
			return because(CauseCPU, "needs %d vCPUs, %d of %d left", j.CPUs, left, limit)
		}
	}
	return nil
}

func (n *node) whyNoFigures() string {
	if n.FiguresHidden {
		return "the token lacks Sys.Audit on /nodes/" + n.Name
	}
	return "the node has reported no figure"
}
