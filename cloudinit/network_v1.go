package cloudinit

import "net/netip"

func (n Network) version1() mapping {
	config := sequence{}
	for _, nic := range n.Interfaces {
		var own mapping
		own.setText("mac_address", nic.MAC.String()) // in lower case, the only case that cloud-init matches
		config = append(config, nic.device1("physical", nic.Name, nic.MTU, own))
	}
	for _, b := range n.Bonds {
		params := mapping{{"bond-mode", text(b.Mode)}}
		params.setNumber("bond-miimon", bondMonitorMillis)
		params.setText("bond-primary", b.Primary)
		params.setText("bond-xmit_hash_policy", b.HashPolicy)
		config = append(config, b.device1("bond", b.Name, b.MTU,
			mapping{{"bond_interfaces", texts(b.Interfaces)}, {"params", params}}))
	}
	for _, v := range n.VLANs {
		own := mapping{{"vlan_link", text(v.Link)}}
		own.setNumber("vlan_id", int64(v.ID))
		config = append(config, v.device1("vlan", v.Name, v.MTU, own))
	}
	for _, b := range n.Bridges {
		var params mapping
		if b.STP != nil {
			params.setText("bridge_stp", either(*b.STP, "on", "off"))
		}
		config = append(config, b.device1("bridge", b.Name, b.MTU,
			mapping{{"bridge_interfaces", texts(b.Interfaces)}, {"params", params}}))
	}
	return mapping{{"version", literal("1")}, {"config", config}}
}

func (a Addressing) device1(kind, name string, mtu int, own mapping) mapping {
	m := append(mapping{{"type", text(kind)}, {"name", text(name)}}, own...)
	m.setNumber("mtu", int64(mtu))
	m.setBool("accept-ra", a.AcceptRA)
	var subnets sequence
	if a.DHCP4 {
		subnets = append(subnets, mapping{{"type", text("dhcp4")}})
	}
	if a.DHCP6 {
		subnets = append(subnets, mapping{{"type", text("dhcp6")}})
	}
	if a.slaacOnly() {
		subnets = append(subnets, mapping{{"type", text("ipv6_slaac")}})
	}
	for i := range a.Addresses {
		subnets = append(subnets, a.staticSubnet(i))
	}
	m.setList("subnets", subnets)
	return m
}

// slaacOnly reports whether IPv6 needs a subnet of its own, without which ifupdown would not set it up.
func (a Addressing) slaacOnly() bool {
	return a.AcceptRA != nil && *a.AcceptRA && !a.DHCP6 && a.firstStatic(netip.IPv6Unspecified()) < 0
}

// staticSubnet puts each gateway and route on the first address of its family, and DNS on the very first.
func (a Addressing) staticSubnet(i int) mapping {
	address := a.Addresses[i]
	kind, gateway := "static", a.Gateway4
	if address.Addr().Is6() {
		kind, gateway = "static6", a.Gateway6
	}
	m := mapping{{"type", text(kind)}, {"address", text(address.String())}}
	if gateway.IsValid() && a.firstStatic(gateway) == i {
		m.setText("gateway", gateway.String())
	}
	if i == 0 {
		m.setList("dns_nameservers", stringers(a.Nameservers))
		m.setList("dns_search", texts(a.SearchDomains))
	}
	var routes sequence
	for _, r := range a.Routes {
		if a.firstStatic(r.Via) == i {
			route := mapping{{"network", text(r.To.Masked().String())}, {"gateway", text(r.Via.String())}}
			route.setNumber("metric", int64(r.Metric))
			routes = append(routes, route)
		}
	}
	m.setList("routes", routes)
	return m
}
