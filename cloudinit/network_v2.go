package cloudinit

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

func (n Network) version2() mapping {
	var ethernets, bonds, vlans, bridges, vrfs mapping
	for _, nic := range n.Interfaces {
		ethernets.set(nic.Name, nic.device2(nic.MTU, nic.match2()))
	}
	for _, b := range n.Bonds {
		params := mapping{{"mode", text(b.Mode)}}
		params.setNumber("mii-monitor-interval", bondMonitorMillis)
		params.setText("primary", b.Primary)
		params.setText("transmit-hash-policy", b.HashPolicy)
		bonds.set(b.Name, b.device2(b.MTU, mapping{{"interfaces", texts(b.Interfaces)}, {"parameters", params}}))
	}
	for _, v := range n.VLANs {
		own := mapping{{"link", text(v.Link)}}
		own.setNumber("id", int64(v.ID))
		vlans.set(v.Name, v.device2(v.MTU, own))
	}
	for _, b := range n.Bridges {
		var params mapping
		params.setBool("stp", b.STP)
		own := mapping{{"interfaces", texts(b.Interfaces)}}
		own.setMap("parameters", params)
		bridges.set(b.Name, b.device2(b.MTU, own))
	}
	for _, v := range n.VRFs {
		vrfs.set(v.Name, v.device2())
	}
	m := mapping{{"version", literal("2")}}
	m.setMap("ethernets", ethernets)
	m.setMap("bonds", bonds)
	m.setMap("vlans", vlans)
	m.setMap("bridges", bridges)
	m.setMap("vrfs", vrfs)
	return m
}

func (nic Interface) match2() mapping {
	switch {
	case nic.matchesPattern():
		return mapping{{"match", mapping{{"name", text(nic.MatchName)}}}}
	case nic.MatchName != "": // without a match, the entry's key is the name
		return nil
	}
	return mapping{{"match", mapping{{"macaddress", text(nic.MAC.String())}}}, {"set-name", text(nic.Name)}}
}

func (o DHCPOverrides) node2() (m mapping) {
	m.setBool("use-dns", o.UseDNS)
	m.setBool("use-domains", o.UseDomains)
	m.setBool("use-ntp", o.UseNTP)
	m.setBool("use-routes", o.UseRoutes)
	m.setBool("use-mtu", o.UseMTU)
	m.setBool("use-hostname", o.UseHostname)
	m.setBool("send-hostname", o.SendHostname)
	m.setText("hostname", strings.TrimSpace(o.Hostname))
	m.setNumber("route-metric", int64(o.RouteMetric))
	return m
}

func (a Addressing) device2(mtu int, m mapping) mapping {
	m.setNumber("mtu", int64(mtu))
	m.setTrue("dhcp4", a.DHCP4)
	m.setTrue("dhcp6", a.DHCP6)
	m.setText("dhcp-identifier", a.dhcpIdentifier())
	if a.DHCP4 {
		m.setMap("dhcp4-overrides", a.DHCPOverrides.node2())
	}
	if a.DHCP6 {
		m.setMap("dhcp6-overrides", a.DHCPOverrides.node2())
	}
	m.setTrue("optional", a.Optional)
	m.setBool("accept-ra", a.AcceptRA)
	m.setList("addresses", stringers(a.Addresses))
	var routes sequence
	for _, r := range a.allRoutes() {
		route := r.node2()
		route.setTrue("on-link", a.outsideNetworks(r.Via))
		routes = append(routes, route)
	}
	m.setList("routes", routes)
	m.setList("routing-policy", rules2(a.Rules, 0))
	var dns mapping
	dns.setList("addresses", stringers(a.Nameservers))
	dns.setList("search", texts(a.SearchDomains))
	m.setMap("nameservers", dns)
	return m
}

// outsideNetworks reports whether the kernel would refuse gateway as unreachable, as beside a hosting provider's /32.
func (a Addressing) outsideNetworks(gateway netip.Addr) bool {
	return gateway.IsValid() && a.firstStatic(gateway) >= 0 && (gateway.Is4() || !gateway.IsLinkLocalUnicast()) &&
		!slices.ContainsFunc(a.Addresses, func(p netip.Prefix) bool { return p.Contains(gateway) })
}

func (v VRF) device2() (m mapping) {
	m.setNumber("table", int64(v.Table))
	m.setList("interfaces", texts(v.Interfaces))
	var routes sequence
	for _, r := range v.Routes {
		routes = append(routes, r.node2())
	}
	m.setList("routes", routes)
	m.setList("routing-policy", rules2(v.Rules, v.Table))
	return m
}

func (r Route) node2() mapping {
	m := mapping{{"to", text(r.To.Masked().String())}}
	if r.Via.IsValid() {
		m.setText("via", r.Via.String())
	} else {
		m.setText("scope", "link")
	}
	m.setNumber("metric", int64(r.Metric))
	m.setNumber("table", int64(r.Table))
	return m
}

func rules2(rules []Rule, table uint32) (s sequence) {
	for _, r := range rules {
		var m mapping
		if r.From.IsValid() {
			m.setText("from", r.From.Masked().String())
		}
		if r.To.IsValid() {
			m.setText("to", r.To.Masked().String())
		}
		m.setNumber("mark", int64(r.Mark))
		m.setNumber("table", int64(cmp.Or(r.Table, table)))
		m.setNumber("priority", int64(r.Priority))
		s = append(s, m)
	}
	return s
}
