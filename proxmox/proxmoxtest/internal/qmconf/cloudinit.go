package qmconf

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
)

// The resolver settings of every simulated node, which a guest inherits when it has none of its own.
const (
	nodeNameserver   = "192.0.2.53"
	nodeSearchDomain = "example.test"
)

// ValidSSHKeys reports whether each line of a percent-encoded sshkeys value holds a public key. A comment does not.
func ValidSSHKeys(encoded string) bool {
	for _, line := range sshKeys(encoded) {
		fields := strings.Fields(line)
		// A key's blob starts with the name of its type, which also stands before it, after any options.
		holdsKey := func(field string) bool {
			blob, err := base64.StdEncoding.DecodeString(field)
			if err != nil || len(blob) < 4 {
				return false
			}
			length := uint64(binary.BigEndian.Uint32(blob))
			return 4+length < uint64(len(blob)) && slices.Contains(fields, string(blob[4:4+length]))
		}
		if strings.HasPrefix(fields[0], "#") || !slices.ContainsFunc(fields, holdsKey) {
			return false
		}
	}
	return true
}

func sshKeys(encoded string) []string {
	text, err := url.PathUnescape(encoded)
	if err != nil {
		text = encoded
	}
	return slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return strings.TrimSpace(line) == "" })
}

// UserData returns the cloud-config that the server generates from the native settings.
func (f *File) UserData(vmid int) string {
	fqdn := cmp.Or(f.Props["name"], fmt.Sprint("VM", vmid))
	host, _, qualified := strings.Cut(fqdn, ".")
	if !qualified && f.On("searchdomain") {
		fqdn += "." + f.Props["searchdomain"]
	}
	out := lines{"#cloud-config", "hostname: " + host, "manage_etc_hosts: true", "fqdn: " + fqdn}
	root := f.Props["ciuser"] == "root"
	out.addIf(f.Has("ciuser"), "user: "+f.Props["ciuser"])
	out.addIf(root, "disable_root: False")
	out.addIf(f.Has("cipassword"), "password: "+f.Props["cipassword"])
	out.addIf(f.Has("sshkeys"), "ssh_authorized_keys:")
	for _, key := range sshKeys(f.Props["sshkeys"]) {
		out.add("  - " + key)
	}
	out.add("chpasswd:", "  expire: False")
	out.addIf(!root, "users:", "  - default")
	out.addIf(f.Props["ciupgrade"] != "0", "package_upgrade: true")
	return out.String()
}

// NetworkData returns the generated network configuration in the format of the guest's citype.
func (f *File) NetworkData() string {
	servers := strings.Fields(cmp.Or(f.Props["nameserver"], nodeNameserver))
	domains := strings.Fields(cmp.Or(f.Props["searchdomain"], nodeSearchDomain))
	if !f.isNoCloud() {
		return f.interfacesFile(servers, domains)
	}
	out := lines{"version: 1", "config:"}
	for _, nic := range f.configuredNICs() {
		out.add("    - type: physical", "      name: "+nic.name, "      mac_address: '"+nic.mac+"'", "      subnets:")
		nic.addSubnets(&out)
	}
	out.add("    - type: nameserver")
	out.addList("address", servers)
	out.addList("search", domains)
	return out.String()
}

// MetaData returns the generated meta-data. Its instance ID changes with the user or network data.
func (f *File) MetaData(userData, networkData string) string {
	id := sha1Hex(userData + networkData)
	if f.isNoCloud() {
		return "instance-id: " + id + "\n"
	}
	return lines{"{", `     "uuid": "` + id + `",`, `     "network_config": { "content_path": "/content/0000" }`, "}"}.String()
}

func (f *File) isNoCloud() bool {
	return f.Props["citype"] == "nocloud" || !f.Has("citype") && !IsWindows(f.Props["ostype"])
}

func (f *File) interfacesFile(servers, domains []string) string {
	const indent = "        "
	out := lines{"auto lo", "iface lo inet loopback", ""}
	out.addIf(len(servers) > 0, indent+"dns_nameservers "+strings.Join(servers, " "))
	out.addIf(len(domains) > 0, indent+"dns_search "+strings.Join(domains, " "))
	for _, nic := range f.configuredNICs() {
		out.add("auto " + nic.name)
		for _, family := range []string{"", "6"} {
			ip, gateway, stanza := nic.ip["ip"+family], nic.ip["gw"+family], "iface "+nic.name+" inet"+family+" "
			address, mask, static := splitAddress(ip)
			out.addIf(ip != "" && !static, stanza+ip)
			out.addIf(static, stanza+"static", indent+"address "+address, indent+"netmask "+mask)
			out.addIf(static && gateway != "", indent+"gateway "+gateway)
		}
	}
	return out.String()
}

type configuredNIC struct {
	name, mac string
	ip        Props
}

// configuredNICs lists the NICs that have an ipconfigN; the guest hears of no others.
func (f *File) configuredNICs() []configuredNIC {
	var nics []configuredNIC
	for _, key := range f.Keys() {
		index, isNIC := strings.CutPrefix(key, "net")
		ip := f.Option("ipconfig" + index)
		if !isNIC || ip == nil {
			continue
		}
		if len(ip) == 0 {
			ip = Props{"ip": "dhcp", "ip6": "dhcp"}
		}
		// The server cannot use a gateway without a static address, and then drops the whole setting.
		if ip.Has("gw") && !strings.Contains(ip["ip"], "/") || ip.Has("gw6") && !strings.Contains(ip["ip6"], "/") {
			ip = nil
		}
		nics = append(nics, configuredNIC{"eth" + index, strings.ToLower(f.Option(key)["macaddr"]), ip})
	}
	return nics
}

func (n configuredNIC) addSubnets(out *lines) {
	const item, field = "      - type: ", "        "
	address, mask, static := splitAddress(n.ip["ip"])
	out.addIf(n.ip["ip"] == "dhcp", item+"dhcp4")
	out.addIf(static, item+"static", field+"address: '"+address+"'", field+"netmask: '"+mask+"'")
	out.addIf(n.ip.Has("gw"), field+"gateway: '"+n.ip["gw"]+"'")
	out.addIf(n.ip["ip6"] == "dhcp", item+"dhcp6")
	out.addIf(n.ip["ip6"] == "auto", item+"ipv6_slaac")
	out.addIf(strings.Contains(n.ip["ip6"], "/"), item+"static6", field+"address: '"+n.ip["ip6"]+"'")
	out.addIf(n.ip.Has("gw6"), field+"gateway: '"+n.ip["gw6"]+"'")
}

// splitAddress cuts a CIDR into the address and its mask: dotted for IPv4, a length for IPv6.
func splitAddress(cidr string) (address, mask string, ok bool) {
	address, mask, ok = strings.Cut(cidr, "/")
	if ip, network, err := net.ParseCIDR(cidr); err == nil && ip.To4() != nil {
		mask = net.IP(network.Mask).String()
	}
	return address, mask, ok
}

type lines []string

func (l *lines) add(more ...string) { *l = append(*l, more...) }

func (l *lines) addIf(condition bool, more ...string) {
	if condition {
		l.add(more...)
	}
}

func (l *lines) addList(key string, items []string) {
	l.addIf(len(items) > 0, "      "+key+":")
	for _, item := range items {
		l.add("      - '" + item + "'")
	}
}

func (l lines) String() string { return strings.Join(l, "\n") + "\n" }
