package cloudinit

import (
	"net/netip"
	"slices"
)

// link is a device of any kind, with its ties to the others. Exactly one of nic, bond, vlan, bridge and vrf is set.
type link struct {
	field string // of Network, with index
	index int

	kind, name string // the kind as Linux calls it
	mtu        int
	Addressing
	members []string

	nic    *Interface
	bond   *Bond
	vlan   *VLAN
	bridge *Bridge
	vrf    *VRF

	master *link
	vlans  []string // that are on it
}

// links lists the devices of a network that has its defaults.
func (n Network) links() []*link {
	var all []*link
	for i, nic := range n.Interfaces {
		all = append(all, &link{field: "Interfaces", index: i, kind: "ethernet", name: nic.Name, mtu: nic.MTU, Addressing: nic.Addressing, nic: &nic})
	}
	for i, b := range n.Bonds {
		all = append(all, &link{field: "Bonds", index: i, kind: "bond", name: b.Name, mtu: b.MTU, Addressing: b.Addressing, members: b.Interfaces, bond: &b})
	}
	for i, v := range n.VLANs {
		all = append(all, &link{field: "VLANs", index: i, kind: "vlan", name: v.Name, mtu: v.MTU, Addressing: v.Addressing, vlan: &v})
	}
	for i, b := range n.Bridges {
		all = append(all, &link{field: "Bridges", index: i, kind: "bridge", name: b.Name, mtu: b.MTU, Addressing: b.Addressing, members: b.Interfaces, bridge: &b})
	}
	for i, v := range n.VRFs {
		routing := Addressing{Routes: v.Routes, Rules: v.Rules}
		all = append(all, &link{field: "VRFs", index: i, kind: "vrf", name: v.Name, Addressing: routing, members: v.Interfaces, vrf: &v})
	}
	byName := map[string]*link{}
	for _, l := range all {
		byName[l.name] = l
	}
	for _, l := range all {
		for _, name := range l.members {
			if member := byName[name]; member != nil {
				member.master = l
			}
		}
		if l.vlan != nil && byName[l.vlan.Link] != nil {
			below := byName[l.vlan.Link]
			below.vlans = append(below.vlans, l.name)
		}
	}
	return all
}

// isPort reports a member of a bond or a bridge, which has no IP configuration.
func (l *link) isPort() bool { return l.master != nil && l.master.vrf == nil }

// table is the routing table of routes and rules that name none.
func (l *link) table() uint32 {
	if l.vrf == nil {
		return 0
	}
	return l.vrf.Table
}

// inFamily returns the part of a that is IPv4, or IPv6. The gateway is among its routes.
func (a Addressing) inFamily(ipv4 bool) Addressing {
	return Addressing{
		DHCP4:       a.DHCP4 && ipv4,
		DHCP6:       a.DHCP6 && !ipv4,
		Addresses:   filter(a.Addresses, func(p netip.Prefix) bool { return p.Addr().Is4() == ipv4 }),
		Routes:      filter(a.allRoutes(), func(r Route) bool { return r.To.Addr().Is4() == ipv4 }),
		Rules:       filter(a.Rules, func(r Rule) bool { return (r.From.Addr().Is4() || r.To.Addr().Is4()) == ipv4 }),
		Nameservers: filter(a.Nameservers, func(server netip.Addr) bool { return server.Is4() == ipv4 }),
	}
}

func filter[T any](values []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(values), func(v T) bool { return !keep(v) })
}

func either(first bool, a, b string) string {
	if first {
		return a
	}
	return b
}
