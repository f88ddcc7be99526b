package placement

import (
	"cmp"
	"slices"
	"strings"
)

const mib = 1 << 20

// cluster is a snapshot with its guests summed up by node and by group, so that a decision never walks them.
type cluster struct {
	policy *Policy
	nodes  []*node // By name.
	byName map[string]*node
	pools  map[poolID]*pool
	guests map[int]*Guest
	byKey  map[string]*Guest
	groups map[string]*members
	// hidden counts the reservations that stand in for a guest.
	hidden map[*Guest]int
	// smallest is the size that ranking assumes of a node whose own is unknown.
	smallest Node
}

// members counts a group.
type members struct {
	all            int
	byNode, byZone map[string]int
}

// members returns the count of a group, which is nil for no group.
func (c *cluster) members(group string) *members {
	if group != "" && c.groups[group] == nil {
		c.groups[group] = &members{byNode: map[string]int{}, byZone: map[string]int{}}
	}
	return c.groups[group]
}

type node struct {
	NodeState
	folded  string
	stores  []*store // Roomiest first, as of the snapshot.
	usedPCI map[string]int
}

// usage is what a guest or a reservation takes from its node.
type usage struct {
	node, group     string
	cpus, memoryMiB int
	pci             []string
	idle            bool // It belongs to its group, but takes nothing.
}

func newCluster(s Snapshot, policy *Policy) (*cluster, error) {
	c := &cluster{
		policy: policy, byName: map[string]*node{}, pools: map[poolID]*pool{},
		guests: make(map[int]*Guest, len(s.Guests)), byKey: map[string]*Guest{},
		groups: map[string]*members{}, hidden: map[*Guest]int{},
	}
	var p problems
	for _, n := range s.Nodes {
		c.addNode(n, &p)
	}
	slices.SortFunc(c.nodes, func(a, b *node) int { return cmp.Compare(a.Name, b.Name) })
	for _, n := range c.nodes {
		slices.SortFunc(n.stores, roomiestFirst)
	}
	guests := slices.Clone(s.Guests)
	for i := range guests {
		c.addGuest(&guests[i], &p)
	}
	return c, p.err("snapshot")
}

func (c *cluster) addNode(from Node, p *problems) {
	p.check(from.Name != "" && c.byName[from.Name] == nil, "node name %q is empty or listed twice", from.Name)
	n := &node{NodeState: NodeState{Node: from}, folded: fold(from.Name), usedPCI: map[string]int{}}
	n.Zone = c.policy.Zones[n.folded]
	n.Bridges, n.PCIMappings, n.Storages = slices.Clone(n.Bridges), slices.Clone(n.PCIMappings), slices.Clone(n.Storages)
	for i := range n.Storages {
		s := &n.Storages[i]
		s.Content = slices.Clone(s.Content)
		p.check(s.Name != "" && n.store(s.Name) == nil, "storage name %q of %s is empty or listed twice", s.Name, n.Name)
		n.stores = append(n.stores, &store{*s, c.poolOf(n, s)})
	}
	c.nodes, c.byName[n.Name] = append(c.nodes, n), n
	c.smallest.CPUs = leastKnown(c.smallest.CPUs, n.CPUs)
	c.smallest.MemoryBytes = leastKnown(c.smallest.MemoryBytes, n.MemoryBytes)
}

func leastKnown[T int | int64](least, next T) T {
	if next > 0 && (least == 0 || next < least) {
		return next
	}
	return least
}

func (c *cluster) poolOf(n *node, s *Storage) *pool {
	id := poolID{n.Name, s.Name}
	if s.Shared {
		id.node = ""
	}
	if c.pools[id] == nil {
		c.pools[id] = &pool{id: id}
	}
	// A dead node's rows keep their last figures for minutes.
	if n.Online {
		c.pools[id].measure(s, c.policy.ThinOvercommit)
	}
	return c.pools[id]
}

func (c *cluster) addGuest(g *Guest, p *problems) {
	if g.CPUs < 0 || g.CPUs > maxCPUs || g.MemoryMiB < 0 || g.MemoryMiB > maxMemoryMiB {
		p.add("guest %d has %d CPUs and %d MiB", g.VMID, g.CPUs, g.MemoryMiB)
	}
	if c.guests[g.VMID] != nil {
		p.add("guest %d is listed twice", g.VMID)
	}
	g.PCIMappings, g.Volumes = slices.Clone(g.PCIMappings), slices.Clone(g.Volumes)
	c.guests[g.VMID] = g
	if rival := c.byKey[g.Key]; g.Key != "" && !g.Template && (rival == nil || g.VMID < rival.VMID) {
		c.byKey[g.Key] = g
	}
	c.countGuest(g, +1)
}

func (c *cluster) countGuest(g *Guest, sign int) {
	if g.Template {
		return
	}
	idle := !g.Running && !g.Building && g.Key == "" && !c.policy.CountStopped
	c.count(usage{g.Node, fold(g.Group), g.CPUs, g.MemoryMiB, g.PCIMappings, idle}, sign)
}

// count adds a usage to the sums, or takes it out again.
func (c *cluster) count(u usage, sign int) {
	if m := c.members(u.group); m != nil {
		m.all += sign
		m.byNode[u.node] += sign
		m.byZone[c.policy.Zones[fold(u.node)]] += sign
	}
	n := c.byName[u.node]
	if n == nil || u.idle {
		return
	}
	n.Guests += sign
	n.UsedCPUs += sign * u.cpus
	n.UsedMemoryMiB += sign * u.memoryMiB
	for _, name := range u.pci {
		n.usedPCI[name] += sign
	}
}

// hide takes a guest out of the sums while something else stands in for it. A sign of -1 undoes that.
func (c *cluster) hide(g *Guest, sign int) {
	if g == nil {
		return
	}
	before := c.hidden[g]
	c.hidden[g] += sign
	if before == 0 || c.hidden[g] == 0 {
		c.countGuest(g, -sign)
	}
}

func (n *node) store(name string) *store {
	for _, s := range n.stores {
		if s.Name == name {
			return s
		}
	}
	return nil
}

// usable returns a storage of the node that is active and takes the content, if any is named.
func (n *node) usable(name string, content Content) (*store, *Reason) {
	s := n.store(name)
	switch {
	case s == nil:
		return nil, because(CauseStorage, "storage %q is not on %s, or is hidden from the token%s", name, n.Name, n.like(name))
	case !s.Active:
		return nil, because(CauseStorage, "storage %s is not active on %s", name, n.Name)
	case content != "" && !s.takes(content):
		return nil, because(CauseStorage, "storage %s does not take %s content", name, content)
	}
	return s, nil
}

// like points out a storage whose name differs only in case or blanks. To Proxmox that is another name.
func (n *node) like(name string) string {
	for _, s := range n.stores {
		if strings.EqualFold(s.Name, strings.TrimSpace(name)) {
			return " (did you mean " + s.Name + "?)"
		}
	}
	return ""
}
