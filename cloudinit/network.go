package cloudinit

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Network is the guest's network configuration. User-data cannot set it.
type Network struct {
	// Version is 1 or 2, and 1 when unset. Version 2 is netplan's format. VRFs, rules, routing tables, routes without a
	// gateway, routes or DNS settings without a static address, Optional, DHCP options and name patterns need it.
	// Only cloud-init has the choice: any other [OS] gets the format that it reads.
	Version int
	// Interfaces are the VM's NICs.
	Interfaces []Interface
	// Bonds, VLANs, VRFs and Bridges refer to other devices by name.
	Bonds   []Bond
	VLANs   []VLAN
	VRFs    []VRF
	Bridges []Bridge
}

// Interface is a NIC. The guest finds it by its MAC, and renames it.
type Interface struct {
	// Name is "eth" and the interface's position when empty, or else a MatchName that is no pattern.
	Name string
	// MAC is needed by [Network.Render] but not by [Network.Validate], since a clone's MACs are known only later.
	MAC net.HardwareAddr
	// MTU is left alone when 0.
	MTU int
	Addressing
	// MatchName finds the NIC by the name that the guest gave it, in place of MAC, and does not rename it. It may be a
	// pattern such as "en*".
	MatchName string
}

func (nic Interface) matchesPattern() bool { return strings.ContainsAny(nic.MatchName, "*?[") }

// Addressing is the IP configuration of a device. The zero value gives it no address.
type Addressing struct {
	// DHCP4 and DHCP6 ask for addresses, and may be combined with static ones.
	DHCP4, DHCP6 bool
	// AcceptRA switches IPv6 router advertisements, and with them SLAAC, on or off.
	AcceptRA *bool
	// Addresses are static, each with the length of its network, as in 192.0.2.10/24.
	Addresses []netip.Prefix
	// Gateway4 and Gateway6 make default routes. Use Routes to give one a metric.
	Gateway4, Gateway6 netip.Addr
	// Routes are further routes.
	Routes []Route
	// Rules choose a routing table by source, destination or mark.
	Rules []Rule
	// Nameservers and SearchDomains set up DNS.
	Nameservers   []netip.Addr
	SearchDomains []string
	// Optional lets the boot go on while the device is not up.
	Optional bool
	// DHCPIdentifier is what the DHCPv4 client calls itself: "mac", which a Windows server's reservations need, or "duid".
	DHCPIdentifier string
	// DHCPOverrides applies to DHCP4 and DHCP6 alike, since systemd-networkd cannot tell them apart.
	DHCPOverrides DHCPOverrides
}

// DHCPOverrides changes what a DHCP client sends and takes. Unset fields are the guest's defaults.
type DHCPOverrides struct {
	// These say whether to take the server's name servers, search domains, time servers, routes, MTU and host name.
	UseDNS, UseDomains, UseNTP, UseRoutes, UseMTU, UseHostname *bool
	// SendHostname says whether to tell the server a host name.
	SendHostname *bool
	// Hostname is sent in place of the guest's own.
	Hostname string
	// RouteMetric is that of the server's routes. Of two default routes, the lower one is used.
	RouteMetric uint32
}

// Route is a static route.
type Route struct {
	// To is the destination network, whose host bits are dropped. The default routes are 0.0.0.0/0 and ::/0.
	To netip.Prefix
	// Via is the gateway. Without one, the destination is on the link itself.
	Via netip.Addr
	// Metric and Table are the guest's defaults when 0.
	Metric, Table uint32
}

// Rule is a rule of routing policy.
type Rule struct {
	// From and To select packets by network, and their host bits are dropped. At least one is required.
	From, To netip.Prefix
	// Mark selects packets by firewall mark too, unless 0.
	Mark uint32
	// Table is required, except in a [VRF], whose own table is the default.
	Table uint32
	// Priority orders the rules, lowest first. The guest chooses when 0.
	Priority uint32
}

// BondMode is how a [Bond] uses its members.
type BondMode string

// The modes of Linux's bonding driver.
const (
	BondActiveBackup BondMode = "active-backup"
	BondLACP         BondMode = "802.3ad"
	BondRoundRobin   BondMode = "balance-rr"
	BondXOR          BondMode = "balance-xor"
	BondBroadcast    BondMode = "broadcast"
	BondTLB          BondMode = "balance-tlb"
	BondALB          BondMode = "balance-alb"
)

// Bond joins interfaces into one device. It checks their links every 100 ms.
type Bond struct {
	// Name is required.
	Name string
	// Interfaces names the members, which have no addressing of their own.
	Interfaces []string
	// Mode is [BondActiveBackup] when unset, which needs nothing of the switch.
	Mode BondMode
	// Primary names the member to prefer.
	Primary string
	// HashPolicy spreads traffic over the members: "layer2", "layer2+3", "layer3+4", "encap2+3" or "encap3+4".
	HashPolicy string
	// MTU is left alone when 0.
	MTU int
	Addressing
}

// bondMonitorMillis is always written: the kernel's default of 0 never notices a dead link.
const bondMonitorMillis = 100

// VLAN is a tagged device inside the guest. To tag on the host instead, set the tag on the VM's NIC.
type VLAN struct {
	// Name is Link, a dot and ID when empty.
	Name string
	// Link names the interface, bond or bridge below.
	Link string
	// ID is from 1 to 4094.
	ID int
	// MTU is left alone when 0.
	MTU int
	Addressing
}

// Bridge is a switch inside the guest.
type Bridge struct {
	// Name is required.
	Name string
	// Interfaces names the member interfaces, bonds and VLANs, which have no addressing of their own. It may be empty.
	Interfaces []string
	// STP switches the spanning tree protocol on or off. Unset, it is the guest's default.
	STP *bool
	// MTU is left alone when 0.
	MTU int
	Addressing
}

// VRF puts devices in a routing table of their own. It needs version 2, and netplan in the guest.
type VRF struct {
	// Name and Table are required.
	Name  string
	Table uint32
	// Interfaces names the member interfaces, bonds, VLANs and bridges.
	Interfaces []string
	// Routes and Rules belong to Table.
	Routes []Route
	Rules  []Rule
}

// Validate returns every problem of n, each a [*FieldError], including what its version cannot express. It accepts
// interfaces without a MAC.
func (n Network) Validate() error {
	p := newProblems()
	n.withDefaults().check(p, "")
	return p.err()
}

// Render returns n as a network-config file. Every interface needs its MAC by now, or a MatchName.
func (n Network) Render() ([]byte, error) {
	p := newProblems()
	n = n.withDefaults()
	n.check(p, "")
	n.requireMACs(p)
	if err := p.err(); err != nil {
		return nil, err
	}
	return n.document(), nil
}

func (n Network) document() []byte {
	if n.Version == 1 {
		return n.version1().document("")
	}
	return n.version2().document("")
}

func (n Network) requireMACs(p problems) {
	for i, nic := range n.Interfaces {
		if len(nic.MAC) == 0 && nic.MatchName == "" {
			p.in("Interfaces", i).add("MAC", "is empty; read it from the VM's config")
		}
	}
}

// withDefaults works on a copy, and leaves the caller's slices alone.
func (n Network) withDefaults() Network {
	n.Version = cmp.Or(n.Version, 1)
	n.Interfaces, n.Bonds, n.VLANs = slices.Clone(n.Interfaces), slices.Clone(n.Bonds), slices.Clone(n.VLANs)
	for i := range n.Interfaces {
		nic := &n.Interfaces[i]
		nic.MatchName = strings.TrimSpace(nic.MatchName)
		if !nic.matchesPattern() {
			nic.Name = cmp.Or(nic.Name, nic.MatchName)
		}
		nic.Name = cmp.Or(nic.Name, "eth"+strconv.Itoa(i))
	}
	for i := range n.Bonds {
		n.Bonds[i].Mode = cmp.Or(n.Bonds[i].Mode, BondActiveBackup)
	}
	for i, v := range n.VLANs {
		n.VLANs[i].Name = cmp.Or(v.Name, v.Link+"."+strconv.Itoa(v.ID))
	}
	return n
}

// allRoutes spells the gateways as routes to 0.0.0.0/0 and ::/0. The word "default" crashes some of cloud-init's
// renderers, and gateway4 is deprecated.
func (a Addressing) allRoutes() (routes []Route) {
	for _, gateway := range []netip.Addr{a.Gateway4, a.Gateway6} {
		if gateway.IsValid() {
			routes = append(routes, defaultRoute(gateway))
		}
	}
	return append(routes, a.Routes...)
}

// isSet reports whether the device asks for an address, or has one or a route.
func (a Addressing) isSet() bool {
	return a.DHCP4 || a.DHCP6 || len(a.Addresses)+len(a.allRoutes()) > 0
}

func (a Addressing) dhcpIdentifier() string {
	return strings.ToLower(strings.TrimSpace(a.DHCPIdentifier))
}

func defaultRoute(gateway netip.Addr) Route {
	return Route{To: netip.PrefixFrom(gateway, 0).Masked(), Via: gateway}
}

// firstStatic returns the position of the first static address in the family of addr, or -1.
func (a Addressing) firstStatic(addr netip.Addr) int {
	return slices.IndexFunc(a.Addresses, func(p netip.Prefix) bool { return p.Addr().Is4() == addr.Is4() })
}

func stringers[T fmt.Stringer](values []T) sequence {
	s := make(sequence, len(values))
	for i, v := range values {
		s[i] = text(v.String())
	}
	return s
}
