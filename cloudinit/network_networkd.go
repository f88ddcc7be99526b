package cloudinit

import (
	"cmp"
	"fmt"
)

// networkdFiles renders n for systemd-networkd, in the spellings that netplan uses. The names sort before Flatcar's
// zz-default.network, which gives DHCP to every other NIC. NICs are not renamed: the initramfs has named them already.
func (n Network) networkdFiles() (files []guestFile) {
	for _, l := range n.links() {
		stem := "/etc/systemd/network/10-pvekit-" + l.name
		if l.nic == nil {
			files = append(files, guestFile{stem + ".netdev", 0o644, l.netdevUnit()})
		}
		files = append(files, guestFile{stem + ".network", 0o644, l.networkUnit()})
	}
	return files
}

func (l *link) netdevUnit() []byte {
	var f ini
	f.section("NetDev")
	f.set("Name", l.name)
	f.set("Kind", l.kind)
	switch {
	case l.bond != nil:
		f.section("Bond")
		f.set("Mode", string(l.bond.Mode))
		f.set("MIIMonitorSec", fmt.Sprint(bondMonitorMillis, "ms"))
		f.set("TransmitHashPolicy", l.bond.HashPolicy)
	case l.vlan != nil:
		f.section("VLAN")
		f.setNumber("Id", int64(l.vlan.ID))
	case l.bridge != nil:
		f.section("Bridge")
		f.setBool("STP", l.bridge.STP)
	case l.vrf != nil:
		f.section("VRF")
		f.setNumber("Table", int64(l.vrf.Table))
	}
	return f.text
}

func (l *link) networkUnit() []byte {
	var f ini
	f.section("Match")
	switch {
	case l.nic == nil:
		f.set("Name", l.name)
	case l.nic.MatchName != "":
		f.set("Name", l.nic.MatchName)
	default: // a bond or a VLAN shares the NIC's MAC, but has no permanent one
		f.set("PermanentMACAddress", l.nic.MAC.String())
	}
	f.section("Link")
	f.setNumber("MTUBytes", int64(l.mtu))
	f.setIf(l.Optional, "RequiredForOnline", "no")
	l.networkSection(&f)
	if l.DHCP4 || l.DHCP6 {
		l.dhcpSection(&f)
	}
	for _, r := range l.allRoutes() {
		f.section("Route")
		f.set("Destination", r.To.Masked().String())
		f.setIf(r.Via.IsValid(), "Gateway", r.Via.String())
		f.setIf(!r.Via.IsValid(), "Scope", "link")
		f.setIf(l.outsideNetworks(r.Via), "GatewayOnLink", "true")
		f.setNumber("Metric", int64(r.Metric))
		f.setNumber("Table", int64(cmp.Or(r.Table, l.table())))
	}
	for _, r := range l.Rules {
		f.section("RoutingPolicyRule")
		f.setIf(r.From.IsValid(), "From", r.From.Masked().String())
		f.setIf(r.To.IsValid(), "To", r.To.Masked().String())
		f.setNumber("FirewallMark", int64(r.Mark))
		f.setNumber("Table", int64(cmp.Or(r.Table, l.table())))
		f.setNumber("Priority", int64(r.Priority))
	}
	return f.text
}

func (l *link) networkSection(f *ini) {
	f.section("Network")
	f.setIf(l.DHCP4 && l.DHCP6, "DHCP", "yes")
	f.setIf(l.DHCP4 != l.DHCP6, "DHCP", either(l.DHCP4, "ipv4", "ipv6"))
	f.set("LinkLocalAddressing", either(l.isPort(), "no", "ipv6"))
	f.setIf(l.nic == nil, "ConfigureWithoutCarrier", "yes")
	if l.AcceptRA != nil {
		f.set("IPv6AcceptRA", either(*l.AcceptRA, "yes", "no"))
	}
	for _, address := range l.Addresses {
		f.set("Address", address.String())
	}
	for _, server := range l.Nameservers {
		f.set("DNS", server.String())
	}
	f.set("Domains", joinTrimmed(l.SearchDomains, " "))
	if m := l.master; m != nil {
		f.setIf(m.bond != nil, "Bond", m.name)
		f.setIf(m.bond != nil && m.bond.Primary == l.name, "PrimarySlave", "true")
		f.setIf(m.bridge != nil, "Bridge", m.name)
		f.setIf(m.vrf != nil, "VRF", m.name)
	}
	for _, name := range l.vlans {
		f.set("VLAN", name)
	}
}

func (l *link) dhcpSection(f *ini) {
	o := l.DHCPOverrides
	f.section("DHCP")
	f.set("ClientIdentifier", l.dhcpIdentifier())
	f.setBool("UseDNS", o.UseDNS)
	f.setBool("UseDomains", o.UseDomains)
	f.setBool("UseNTP", o.UseNTP)
	f.setBool("UseRoutes", o.UseRoutes)
	f.setBool("UseMTU", cmp.Or(o.UseMTU, new(l.mtu == 0))) // Flatcar's default takes it too
	f.setBool("UseHostname", o.UseHostname)
	f.setBool("SendHostname", o.SendHostname)
	f.set("Hostname", o.Hostname)
	f.setNumber("RouteMetric", int64(o.RouteMetric))
}
