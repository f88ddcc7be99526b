package cloudinit

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"
)

// keyfiles renders n as NetworkManager's profiles. It ignores a file that others than root can read.
func (n Network) keyfiles() (files []guestFile) {
	for _, l := range n.links() {
		files = append(files, guestFile{"/etc/NetworkManager/system-connections/pvekit-" + l.name + ".nmconnection", 0o600, l.keyfile()})
	}
	return files
}

// profileUUID lets a VLAN name the profile of its NIC, since the name that the guest gives the NIC is not known.
func profileUUID(name string) string {
	sum := sha256.Sum256([]byte("pvekit " + name))
	return fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])
}

func (l *link) keyfile() []byte {
	var f ini
	f.section("connection")
	f.set("id", l.name)
	f.set("uuid", profileUUID(l.name))
	f.set("type", l.kind)
	f.setIf(l.nic == nil, "interface-name", l.name)
	if l.master != nil {
		f.set("master", l.master.name)
		f.set("slave-type", l.master.kind)
	}
	f.section("ethernet")
	f.setNumber("mtu", int64(l.mtu))
	switch {
	case l.nic != nil:
		f.set("mac-address", strings.ToUpper(l.nic.MAC.String()))
		f.section("match")
		f.set("interface-name", l.nic.MatchName)
	case l.bond != nil:
		f.section("bond")
		f.set("mode", string(l.bond.Mode))
		f.setNumber("miimon", bondMonitorMillis)
		f.set("xmit_hash_policy", l.bond.HashPolicy)
	case l.vlan != nil:
		f.section("vlan")
		f.setNumber("id", int64(l.vlan.ID))
		f.set("parent", profileUUID(l.vlan.Link))
	case l.bridge != nil:
		f.section("bridge")
		f.setBool("stp", l.bridge.STP)
	case l.vrf != nil:
		f.section("vrf")
		f.setNumber("table", int64(l.vrf.Table))
	}
	if !l.isPort() {
		l.ipSection(&f, true)
		l.ipSection(&f, false)
	}
	return f.text
}

// method is how NetworkManager gets the addresses of one family. It is empty if there are none.
func (a Addressing) method(ipv4 bool) string {
	own := a.inFamily(ipv4)
	switch {
	case own.DHCP6 && isFalse(a.AcceptRA):
		return "dhcp"
	case own.DHCP4, own.DHCP6, !ipv4 && a.AcceptRA != nil && *a.AcceptRA:
		return "auto"
	case len(own.Addresses) > 0:
		return "manual"
	}
	return ""
}

func isFalse(b *bool) bool { return b != nil && !*b }

func (l *link) ipSection(f *ini, ipv4 bool) {
	own, method := l.inFamily(ipv4), l.method(ipv4)
	f.section(either(ipv4, "ipv4", "ipv6"))
	// "auto" would take the profile down on a link that has no router.
	f.set("method", cmp.Or(method, either(ipv4, "disabled", "link-local")))
	for i, address := range own.Addresses {
		f.set(fmt.Sprint("address", i+1), address.String())
	}
	var servers []string
	for _, server := range own.Nameservers {
		servers = append(servers, server.String())
	}
	f.set("dns", strings.Join(servers, ";"))
	f.setIf(method != "", "dns-search", joinTrimmed(l.SearchDomains, ";"))
	for i, r := range own.Routes {
		key := fmt.Sprint("route", i+1)
		f.set(key, r.keyfileValue())
		var options []string
		if l.outsideNetworks(r.Via) {
			options = append(options, "onlink=true")
		}
		if r.Table != 0 {
			options = append(options, fmt.Sprint("table=", r.Table))
		}
		f.set(key+"_options", strings.Join(options, ","))
	}
	for i, r := range own.Rules {
		f.set(fmt.Sprint("routing-rule", i+1), r.keyfileValue())
	}
	if own.DHCP4 || own.DHCP6 {
		o := l.DHCPOverrides
		f.setIf(ipv4, "dhcp-client-id", l.dhcpIdentifier())
		f.setIf(isFalse(o.UseDNS), "ignore-auto-dns", "true")
		f.setIf(isFalse(o.UseRoutes), "ignore-auto-routes", "true")
		f.setBool("dhcp-send-hostname", o.SendHostname)
		f.set("dhcp-hostname", o.Hostname)
		f.setNumber("route-metric", int64(o.RouteMetric))
	}
}

func (r Route) keyfileValue() string {
	value := r.To.Masked().String()
	switch {
	case r.Via.IsValid():
		value += "," + r.Via.String()
	case r.Metric != 0: // the metric is the third field
		value += "," + either(r.To.Addr().Is4(), "0.0.0.0", "::")
	}
	if r.Metric != 0 {
		value += fmt.Sprint(",", r.Metric)
	}
	return value
}

func (r Rule) keyfileValue() string {
	value := fmt.Sprint("priority ", r.Priority)
	if r.From.IsValid() {
		value += " from " + r.From.Masked().String()
	}
	if r.To.IsValid() {
		value += " to " + r.To.Masked().String()
	}
	if r.Mark != 0 {
		value += fmt.Sprintf(" fwmark %#x", r.Mark)
	}
	return value + fmt.Sprint(" table ", r.Table)
}
