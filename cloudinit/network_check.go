package cloudinit

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
)

const needsVersion2 = "cannot be expressed in version 1; set Version to 2"

var (
	deviceName  = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,14}$`)
	namePattern = regexp.MustCompile(`^[A-Za-z0-9._*?\[\]-]{1,64}$`)
)

// device is what the checks need to know of an interface, bond, VLAN, bridge or VRF.
type device struct {
	kind       string
	addressing Addressing
	master     string // the bond, bridge or VRF that it belongs to
	link       string // of a VLAN
	vrfTable   uint32
}

// routeSlot holds one default route. With two in it, the guest would pick either.
type routeSlot struct {
	ipv4          bool
	metric, table uint32
}

type networkCheck struct {
	os       OS
	version  int
	devices  map[string]*device
	defaults map[routeSlot]bool
}

func (n Network) check(p problems, os OS) {
	if n.Version != 1 && n.Version != 2 {
		p.add("Version", "is %d; use 1 or 2", n.Version)
	}
	c := networkCheck{os, n.Version, map[string]*device{}, map[routeSlot]bool{}}
	c.interfaces(p, n.Interfaces)
	for i, b := range n.Bonds {
		c.bond(p.in("Bonds", i), b)
	}
	for i, b := range n.Bridges { // a VLAN may be on a bridge, or in one
		c.declare(p.in("Bridges", i), "bridge", b.Name, b.MTU, b.Addressing)
	}
	for i, v := range n.VLANs {
		c.vlan(p.in("VLANs", i), v)
	}
	for i, b := range n.Bridges {
		c.bridge(p.in("Bridges", i), b)
	}
	for i, v := range n.VRFs {
		c.vrf(p.in("VRFs", i), v)
	}
	// Addressing comes last, since a device's routes depend on the VRF that it is in.
	for _, l := range n.links() {
		if l.vrf == nil {
			c.addressing(p.in(l.field, l.index), l.name, l.Addressing)
		}
	}
}

func (c networkCheck) declare(p problems, kind, name string, mtu int, a Addressing) {
	if !deviceName.MatchString(name) {
		p.add("Name", "%q is not a device name; use up to 15 letters, digits, dots, hyphens and underscores", name)
	}
	if mtu != 0 && (mtu < 68 || mtu > 65535) {
		p.add("MTU", "is %d; use 68 to 65535", mtu)
	} else if mtu != 0 && mtu < 1280 && (a.DHCP6 || a.firstStatic(netip.IPv6Unspecified()) >= 0) {
		p.add("MTU", "is %d, but IPv6 needs at least 1280", mtu)
	}
	if c.devices[name] != nil {
		p.add("Name", "%q names two devices; rename one", name)
		return
	}
	c.devices[name] = &device{kind: kind, addressing: a}
}

func (c networkCheck) interfaces(p problems, nics []Interface) {
	seen := map[string]bool{}
	for i, nic := range nics {
		p := p.in("Interfaces", i)
		c.declare(p, "interface", nic.Name, nic.MTU, nic.Addressing)
		c.matchName(p, nic)
		switch {
		case len(nic.MAC) == 0:
		case len(nic.MAC) != 6 || nic.MAC[0]&1 != 0:
			p.add("MAC", "%s is not the address of an Ethernet NIC", nic.MAC)
		case seen[string(nic.MAC)]:
			p.add("MAC", "%s belongs to an earlier interface too", nic.MAC)
		}
		seen[string(nic.MAC)] = true
	}
}

func (c networkCheck) matchName(p problems, nic Interface) {
	switch {
	case nic.MatchName == "":
	case len(nic.MAC) > 0:
		p.add("MatchName", "is set beside MAC; choose one")
	case !namePattern.MatchString(nic.MatchName):
		p.add("MatchName", "%q is neither a device name nor a pattern such as en*", nic.MatchName)
	case nic.matchesPattern() && c.version == 1:
		p.add("MatchName", "a pattern %s", needsVersion2)
	case !nic.matchesPattern() && nic.Name != nic.MatchName:
		p.add("Name", "differs from MatchName, but a NIC that is found by name is not renamed; leave it unset")
	}
}

// enslave gives the named devices to a bond, bridge or VRF, and returns them.
func (c networkCheck) enslave(p problems, master string, names []string, kinds ...string) (members []*device) {
	for i, name := range names {
		switch d := c.devices[name]; {
		case d == nil || !slices.Contains(kinds, d.kind):
			p.add(indexed("Interfaces", i), "%q names no device of the kinds %q", name, kinds)
		case d.master != "":
			p.add(indexed("Interfaces", i), "%q already belongs to %q", name, d.master)
		default:
			d.master = master
			members = append(members, d)
		}
	}
	return members
}

func (c networkCheck) bond(p problems, b Bond) {
	c.declare(p, "bond", b.Name, b.MTU, b.Addressing)
	if len(b.Interfaces) == 0 {
		p.add("Interfaces", "is empty; name the members")
	}
	withoutAddressing(p, "bond", c.enslave(p, b.Name, b.Interfaces, "interface"))
	modes := []BondMode{BondActiveBackup, BondLACP, BondRoundRobin, BondXOR, BondBroadcast, BondTLB, BondALB}
	if !slices.Contains(modes, b.Mode) {
		p.add("Mode", "%q is not one of %q", b.Mode, modes)
	}
	policies := []string{"layer2", "layer2+3", "layer3+4", "encap2+3", "encap3+4"}
	if b.HashPolicy != "" && !slices.Contains(policies, b.HashPolicy) {
		p.add("HashPolicy", "%q is not one of %q", b.HashPolicy, policies)
	}
	if b.Primary != "" && !slices.Contains(b.Interfaces, b.Primary) {
		p.add("Primary", "%q is not a member of the bond", b.Primary)
	}
}

func withoutAddressing(p problems, kind string, members []*device) {
	if slices.ContainsFunc(members, func(d *device) bool { return d.addressing.isSet() }) {
		p.add("Interfaces", "has a member with addresses or routes of its own; move them to the %s", kind)
	}
}

func (c networkCheck) bridge(p problems, b Bridge) {
	members := c.enslave(p, b.Name, b.Interfaces, "interface", "bond", "VLAN")
	withoutAddressing(p, "bridge", members)
	if slices.ContainsFunc(members, func(d *device) bool { return d.link == b.Name }) {
		p.add("Interfaces", "has a VLAN that is on the bridge itself; put the VLAN on a NIC")
	}
}

func (c networkCheck) vlan(p problems, v VLAN) {
	if link := c.devices[v.Link]; link == nil {
		p.add("Link", "%q names no interface, bond, bridge or earlier VLAN", v.Link)
	} else if link.master != "" {
		p.add("Link", "%q belongs to the bond %q; name the bond", v.Link, link.master)
	}
	if v.ID < 1 || v.ID > 4094 {
		p.add("ID", "is %d; use 1 to 4094", v.ID)
	}
	c.declare(p, "VLAN", v.Name, v.MTU, v.Addressing)
	if d := c.devices[v.Name]; d.kind == "VLAN" {
		d.link = v.Link
	}
}

func (c networkCheck) vrf(p problems, v VRF) {
	if c.version == 1 {
		p.add("Name", "%q is a VRF, which %s", v.Name, needsVersion2)
		return
	}
	c.declare(p, "VRF", v.Name, 0, Addressing{})
	if v.Table == 0 {
		p.add("Table", "is 0; give the VRF a routing table")
	}
	for _, d := range c.enslave(p, v.Name, v.Interfaces, "interface", "bond", "VLAN", "bridge") {
		d.vrfTable = v.Table
	}
	for i, r := range v.Routes {
		c.route(p.in("Routes", i), r, v.Table)
		c.sameTable(p.in("Routes", i), r.Table, v.Table)
	}
	for i, r := range v.Rules {
		r.check(p.in("Rules", i), v.Table)
		c.sameTable(p.in("Rules", i), r.Table, v.Table)
	}
}

// sameTable follows netplan, which refuses the whole file. Flatcar's units are written without it.
func (c networkCheck) sameTable(p problems, table, vrfTable uint32) {
	if table != 0 && table != vrfTable && c.os != Flatcar {
		p.add("Table", "is %d, but the VRF's is %d, and netplan refuses that; leave it unset", table, vrfTable)
	}
}

// plainAddr refuses what has no spelling in a guest's config: a zone, and IPv4 in IPv6 form.
func plainAddr(a netip.Addr) bool {
	return a.IsValid() && a.Zone() == "" && !a.Is4In6() && !a.IsUnspecified() && !a.IsMulticast()
}

func (c networkCheck) addressing(p problems, name string, a Addressing) {
	for i, address := range a.Addresses {
		if !address.IsValid() || !plainAddr(address.Addr()) || address.Bits() == 0 {
			p.add(indexed("Addresses", i), "%s is not a host's address with its prefix length, as in 192.0.2.10/24", address)
		}
	}
	table := c.devices[name].vrfTable
	c.gateway(p, "Gateway4", a.Gateway4, a.Gateway4.Is4(), table)
	c.gateway(p, "Gateway6", a.Gateway6, a.Gateway6.Is6(), table)
	for i, r := range a.Routes {
		c.route(p.in("Routes", i), r, table)
	}
	for i, r := range a.Rules {
		r.check(p.in("Rules", i), 0)
	}
	for i, server := range a.Nameservers {
		if !plainAddr(server) {
			p.add(indexed("Nameservers", i), "%s is not a plain IPv4 or IPv6 address", server)
		}
	}
	for i, domain := range a.SearchDomains {
		if hostname(p, indexed("SearchDomains", i), domain) == "" {
			p.required(indexed("SearchDomains", i), "")
		}
	}
	a.checkDHCP(p)
	if c.version == 1 {
		a.checkVersion1(p)
	}
}

func (a Addressing) checkDHCP(p problems) {
	switch id := a.dhcpIdentifier(); {
	case id == "":
	case id != "mac" && id != "duid":
		p.add("DHCPIdentifier", `%q is neither "mac" nor "duid"`, a.DHCPIdentifier)
	case !a.DHCP4:
		p.add("DHCPIdentifier", "has no effect without DHCP4")
	}
	if a.DHCPOverrides != (DHCPOverrides{}) && !a.DHCP4 && !a.DHCP6 {
		p.add("DHCPOverrides", "has no effect without DHCP4 or DHCP6")
	}
	hostname(p, "DHCPOverrides.Hostname", a.DHCPOverrides.Hostname)
}

func (c networkCheck) gateway(p problems, field string, gateway netip.Addr, rightFamily bool, table uint32) {
	switch {
	case !gateway.IsValid():
	case !rightFamily || !plainAddr(gateway):
		p.add(field, "%s is not a plain IPv%s address", gateway, field[len(field)-1:])
	default:
		c.claimDefault(p, field, defaultRoute(gateway), table)
	}
}

func (c networkCheck) route(p problems, r Route, table uint32) {
	if !isNetwork(p, "To", r.To) {
		return
	}
	if r.Via.IsValid() && (!plainAddr(r.Via) || r.Via.Is4() != r.To.Addr().Is4()) {
		p.add("Via", "%s is not a plain address of the same family as %s", r.Via, r.To)
	}
	if r.To.Bits() == 0 {
		c.claimDefault(p, "To", r, table)
	}
}

func (c networkCheck) claimDefault(p problems, field string, r Route, table uint32) {
	slot := routeSlot{r.To.Addr().Is4(), r.Metric, cmp.Or(r.Table, table)}
	if c.defaults[slot] {
		p.add(field, "makes a second default route; write it in Routes, with a Metric or Table of its own")
	}
	c.defaults[slot] = true
}

func isNetwork(p problems, field string, network netip.Prefix) bool {
	if !network.IsValid() || network.Addr().Is4In6() {
		p.add(field, "is not a network; give one such as 198.51.100.0/24")
		return false
	}
	return true
}

func (r Rule) check(p problems, vrfTable uint32) {
	from := r.From.IsValid() && isNetwork(p, "From", r.From)
	to := r.To.IsValid() && isNetwork(p, "To", r.To)
	if !r.From.IsValid() && !r.To.IsValid() {
		p.add("From", "and To are both unset; set at least one")
	} else if from && to && r.From.Addr().Is4() != r.To.Addr().Is4() {
		p.add("To", "is not of the same family as From")
	}
	if r.Table == 0 && vrfTable == 0 {
		p.add("Table", "is 0; name the routing table to use")
	}
}

// checkVersion1 refuses what version 1 has no words for, and what guests drop in silence: it hangs routes and DNS on a
// subnet, and those of a DHCP subnet do not reach netplan.
func (a Addressing) checkVersion1(p problems) {
	needs := func(field string, refused bool, what string) {
		if refused {
			p.add(field, "%s %s", what, needsVersion2)
		}
	}
	const noStatic = "without a static address of its family"
	needs("Rules", len(a.Rules) > 0, "routing policy")
	needs("Optional", a.Optional, "an optional device")
	needs("DHCPIdentifier", a.DHCPIdentifier != "", "a DHCP identifier")
	needs("DHCPOverrides", a.DHCPOverrides != DHCPOverrides{}, "an override")
	needs("Nameservers", len(a.Nameservers) > 0 && len(a.Addresses) == 0, "a name server without a static address")
	needs("SearchDomains", len(a.SearchDomains) > 0 && len(a.Addresses) == 0, "a search domain without a static address")
	needs("Gateway4", a.Gateway4.Is4() && a.firstStatic(a.Gateway4) < 0, "a gateway "+noStatic)
	needs("Gateway6", a.Gateway6.Is6() && a.firstStatic(a.Gateway6) < 0, "a gateway "+noStatic)
	for i, r := range a.Routes {
		route := indexed("Routes", i)
		needs(route+".Table", r.Table != 0, "a routing table")
		needs(route+".Via", !r.Via.IsValid(), "a route without a gateway")
		needs(route+".Via", r.Via.IsValid() && a.firstStatic(r.Via) < 0, "a route "+noStatic)
	}
}
