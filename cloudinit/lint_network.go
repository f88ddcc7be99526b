package cloudinit

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The keys of version 2 that hold devices, and those of them that Talos reads.
var (
	talosSections   = []string{"ethernets", "bonds", "vlans"}
	netplanSections = append([]string{"bridges", "vrfs", "tunnels", "wifis", "modems", "dummy-devices", "virtual-ethernets", "nm-devices"}, talosSections...)
)

func (g Guest) lintNetworkConfig() []Finding {
	if len(g.NetworkConfig) == 0 {
		return nil
	}
	if g.OS.usesIgnition() {
		return unreadable("%s sets up no network from such a file; use Network, or put the files in the Ignition config", g.OS.title())
	}
	if strings.HasPrefix(string(window(g.NetworkConfig)), gzipMagic) {
		return unreadable("it is packed with gzip, which only user-data may be")
	}
	data, err := plainText(g.NetworkConfig)
	if err != nil {
		return unreadable("it %v", err)
	}
	if g.OS == Windows {
		var network openStackNetwork
		if err := unmarshalJSON(data, &network); err != nil {
			return unreadable("it %v, and cloudbase-init reads OpenStack's network_data.json", err)
		}
		if network.Links == nil {
			return unreadable(`it has no "links", and cloudbase-init reads OpenStack's network_data.json`)
		}
		return nil
	}
	l := linter{reader: g.OS}
	if root := l.parse(data); root != nil {
		l.network(cmp.Or(lookup(root, "network"), root))
	} else if len(l.findings) == 0 {
		return unreadable("it holds no settings; leave it out to get DHCP")
	}
	return l.findings
}

func (l *linter) network(root *yaml.Node) {
	version, config := lookup(root, "version"), lookup(root, "config")
	switch {
	case config != nil && config.Value == "disabled" && l.reader == "":
	case version == nil || version.Style != 0 || (version.Value != "1" && version.Value != "2"):
		l.fail(cmp.Or(version, root).Line, "the version is missing, or is neither 1 nor 2", `write "version: 2", without quotes`)
	case version.Value == "2":
		l.networkVersion2(root)
	case config == nil || config.Kind != yaml.SequenceNode:
		l.fail(version.Line, `version 1 needs a list under "config"`, `for netplan's format, write "version: 2"`)
	default:
		for _, device := range items(config) {
			l.deviceVersion1(device)
		}
	}
}

// deviceVersion1 finds what cloud-init fails on, or skips: an unknown type, and a device without a name.
func (l *linter) deviceVersion1(device *yaml.Node) {
	l.macAddress(lookup(device, "mac_address"))
	if lookup(device, "<<") != nil { // the other keys may come from there
		return
	}
	switch cmp.Or(lookup(device, "type"), &yaml.Node{}).Value {
	case "nameserver", "route":
	case "physical", "bond", "bridge", "vlan", "infiniband", "loopback":
		if name := lookup(device, "name"); l.reader == "" && (name == nil || name.Value == "") {
			l.fail(device.Line, "this device has no name", `add one, as in "name: eth0"`)
		}
	default:
		l.fail(device.Line, "the type of this entry is missing or unknown", `write one in lower case, as in "type: physical"`)
	}
}

func (l *linter) networkVersion2(root *yaml.Node) {
	for key, devices := range pairs(root) {
		switch {
		case slices.Contains([]string{"version", "renderer", "openvswitch"}, key.Value):
		case !slices.Contains(netplanSections, key.Value):
			l.fail(key.Line, "version 2 does not have "+keyName(key), "check its spelling and its indentation")
		case l.reader == Talos && !slices.Contains(talosSections, key.Value):
			l.warn(key.Line, "Talos ignores "+keyName(key), Talos.otherWay())
		default:
			for _, device := range pairs(devices) {
				l.deviceVersion2(device)
			}
		}
	}
}

func (l *linter) deviceVersion2(device *yaml.Node) {
	match := lookup(device, "match")
	if match != nil && match.Kind != yaml.MappingNode {
		l.fail(match.Line, "match has nothing to find the NIC by", "give it a macaddress or a name, or remove it")
	}
	l.macAddress(lookup(match, "macaddress"))
	for _, address := range items(lookup(device, "addresses")) {
		if _, err := netip.ParsePrefix(address.Value); err != nil && address.Kind == yaml.ScalarNode {
			l.fail(address.Line, "this is not an address with its prefix length", "write it as in 192.0.2.10/24")
		}
	}
	for _, route := range items(lookup(device, "routes")) {
		if to := lookup(route, "to"); to != nil && to.Value == "default" && l.reader == "" {
			l.warn(to.Line, `before 25.3, cloud-init fails on "default" in a guest without netplan`, "write 0.0.0.0/0 or ::/0")
		}
	}
}

func (l *linter) macAddress(value *yaml.Node) {
	if value == nil {
		return
	}
	_, err := net.ParseMAC(value.Value)
	switch {
	case err != nil || !strings.Contains(value.Value, ":"):
		l.fail(value.Line, "this is not a MAC", "write it as in bc:24:11:00:53:01")
	case l.reader != "":
	case typeOf(value) != typeText:
		l.fail(value.Line, "YAML 1.1 reads this MAC as a number", quoteIt)
	case value.Value != strings.ToLower(value.Value):
		l.fail(value.Line, "cloud-init finds no NIC by a MAC in upper case", "write it in lower case")
	}
}
