package cloudinit

import (
	"regexp"
	"slices"
)

// This file refuses what a system other than cloud-init would drop in silence, or fail on.

// kernelName is what Talos calls a NIC: its nocloud image boots with net.ifnames=0.
var kernelName = regexp.MustCompile(`^eth\d+$`)

// support reports the settings of one device that a system lacks.
type support struct {
	problems
	os OS
}

func (s support) lacks(used bool, field, what string) {
	if used {
		s.add(field, "%s does not take %s from a seed; %s", s.os.title(), what, s.os.otherWay())
	}
}

func (n Network) checkSupport(p problems, os OS) {
	for _, l := range n.links() {
		s := support{p.in(l.field, l.index), os}
		switch os {
		case FedoraCoreOS:
			s.networkManager(l)
		case Talos:
			s.talos(l)
		case Windows:
			s.cloudbaseInit(l)
		case Flatcar: // systemd-networkd takes it all
		}
	}
}

func (s support) networkManager(l *link) {
	o := l.DHCPOverrides
	s.lacks(l.Optional, "Optional", "an optional device")
	s.lacks(o.UseDomains != nil || o.UseNTP != nil || o.UseMTU != nil || o.UseHostname != nil,
		"DHCPOverrides", "UseDomains, UseNTP, UseMTU or UseHostname")
	s.lacks(l.bond != nil && l.bond.Primary != "", "Primary", "a primary member")
	if l.vrf != nil {
		s.lacks(len(l.Routes)+len(l.Rules) > 0, "Routes", "routes or rules on a VRF, only on its members,")
		return
	}
	s.lacks(slices.ContainsFunc(l.Rules, func(r Rule) bool { return r.Priority == 0 }), "Rules", "a rule without a Priority")
	s.lacks(len(l.SearchDomains) > 0 && l.method(true)+l.method(false) == "", "SearchDomains", "a search domain without an address")
	for _, ipv4 := range []bool{true, false} {
		own, unused := l.inFamily(ipv4), l.method(ipv4) == ""
		s.lacks(unused && len(own.Nameservers) > 0, "Nameservers", "a name server without an address of its family")
		s.lacks(unused && len(own.Routes)+len(own.Rules) > 0, "Routes", "a route or a rule without an address of its family")
	}
}

// basic refuses what neither Talos nor cloudbase-init reads. Optional passes, since neither waits for a device.
func (s support) basic(l *link) {
	s.lacks(l.AcceptRA != nil, "AcceptRA", "a setting for router advertisements")
	s.lacks(len(l.Rules) > 0, "Rules", "routing policy")
	s.lacks(len(l.SearchDomains) > 0, "SearchDomains", "search domains")
	s.lacks(l.DHCPIdentifier != "", "DHCPIdentifier", "a DHCP identifier")
	s.lacks(l.DHCPOverrides != DHCPOverrides{}, "DHCPOverrides", "DHCP overrides")
}

func (s support) talos(l *link) {
	if l.bridge != nil || l.vrf != nil {
		s.lacks(true, "Name", "a bridge or a VRF")
		return
	}
	s.basic(l)
	s.lacks(slices.ContainsFunc(l.Routes, func(r Route) bool { return !r.Via.IsValid() }), "Routes", "a route without a gateway")
	s.lacks(l.bond != nil && l.bond.Primary != "", "Primary", "a primary member")
	if l.nic == nil {
		return
	}
	s.lacks(l.nic.matchesPattern(), "MatchName", "a name pattern")
	if len(l.vlans) > 0 && l.nic.MatchName == "" && !kernelName.MatchString(l.name) {
		s.add("Name", "Talos does not rename NICs, and finds that of a VLAN by name; leave it unset")
	}
}

func (s support) cloudbaseInit(l *link) {
	if l.nic == nil {
		s.add("Name", "a seed for Windows has only NICs; tag or bond on the host, or %s", s.os.otherWay())
		return
	}
	s.basic(l)
	s.lacks(l.nic.MatchName != "", "MatchName", "a NIC's name in place of its MAC")
	s.lacks(len(l.Nameservers) > 0 && len(l.Addresses) == 0, "Nameservers", "a name server without a static address")
	for _, ipv4 := range []bool{true, false} {
		own := l.inFamily(ipv4)
		static := len(own.Addresses) > 0
		s.lacks(len(own.Addresses) > 1, "Addresses", "two addresses of one family") // each removes the one before
		s.lacks(static && (own.DHCP4 || own.DHCP6), "Addresses", "a static address beside DHCP")
		s.lacks(slices.ContainsFunc(own.Routes, func(r Route) bool { return !static || r != defaultRoute(r.Via) }),
			"Routes", "any route but the gateway of a static address")
	}
}
