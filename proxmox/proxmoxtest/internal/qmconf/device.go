package qmconf

import (
	"net/netip"
	"slices"
	"strings"
)

const (
	uuid   = `[a-fA-F0-9]{8}(-[a-fA-F0-9]{4}){3}-[a-fA-F0-9]{12}`
	ranges = `\d+(-\d+)?(;\d+(-\d+)?)*`
)

var configID = matching(`[a-zA-Z][\w\-]+`, "invalid configuration ID '%s'")

// PrintNet prints a parsed netN value, in which the model is the key of the MAC address.
func PrintNet(p Props) string { return p.Print(p["model"]+"="+p["macaddr"], "model", "macaddr") }

// PrintBootOrder prints a boot value. Without devices it is empty, which reads back as one blank.
func PrintBootOrder(devices []string) string {
	if len(devices) == 0 {
		return ""
	}
	return "order=" + strings.Join(devices, ";")
}

func netRule() rule {
	models := oneOf("e1000 e1000-82540em e1000-82544gc e1000-82545em e1000e i82551 i82557b i82559er ne2k_isa ne2k_pci " +
		"pcnet rtl8139 virtio vmxnet3")
	return nested(grammar{main: "model", required: []string{"model"}, models: models.enum, rules: rules{
		"model": models, "firewall": boolean, "link_down": boolean, "trunks": pattern(ranges),
		"macaddr": unicastMAC,
		"bridge":  matching(`[\w\-.]+`, "invalid bridge id '%s'"),
		"mtu":     integer(1, 65520), "queues": integer(0, 64), "rate": number(0, unbounded), "tag": integer(1, 4094),
	}})
}

func ipConfigRule() rule {
	network := func(family func(netip.Addr) bool, words ...string) func(string) bool {
		return func(value string) bool {
			prefix, err := netip.ParsePrefix(value)
			return err == nil && family(prefix.Addr()) || slices.Contains(words, value)
		}
	}
	address := func(family func(netip.Addr) bool) func(string) bool {
		return func(value string) bool {
			addr, err := netip.ParseAddr(value)
			return err == nil && family(addr) && addr.Zone() == ""
		}
	}
	const refusal = "value does not look like a valid "
	return nested(grammar{rules: rules{
		"ip":  verified(network(netip.Addr.Is4, "dhcp", "manual"), refusal+"ipv4 network configuration"),
		"ip6": verified(network(netip.Addr.Is6, "auto", "dhcp", "manual"), refusal+"ipv6 network configuration"),
		"gw":  verified(address(netip.Addr.Is4), refusal+"IPv4 address"),
		"gw6": verified(address(netip.Addr.Is6), refusal+"IPv6 address"),
	}})
}

func bootRule() rule {
	device := verified(func(name string) bool {
		if IsSlot(name) {
			return name != "efidisk0" && name != "tpmstate0"
		}
		return name != Family(name) && slices.Contains([]string{"net", "usb", "hostpci"}, Family(name))
	}, "invalid boot device '%s'")
	return nested(grammar{main: "legacy", rules: rules{"legacy": pattern(`[acdn]{1,4}`), "order": listOf(device)}})
}

// cpuRule knows the families of built-in models, not which revisions of each a given QEMU has.
func cpuRule() rule {
	const flag = `[+-][a-zA-Z0-9\-_.]+`
	model := whole(`custom-.+|host|max|486|athlon|phenom|pentium[23]?|core2?duo|(kvm|qemu)(32|64)|Opteron_G[1-5]|` +
		`x86-64-v(2|2-AES|3|4)|(Conroe|Penryn|Nehalem|Westmere|SandyBridge|IvyBridge|Haswell|Broadwell|Skylake|` +
		`Cascadelake|Cooperlake|KnightsMill|Icelake|SapphireRapids|GraniteRapids|SierraForest|ClearwaterForest|EPYC)(-.+)?`)
	r := nested(grammar{main: "cputype", rules: rules{
		"cputype": anyText, "hidden": boolean, "hv-vendor-id": pattern(`[a-zA-Z0-9]{1,12}`),
		"flags": pattern(flag + `(;` + flag + `)*`), "phys-bits": pattern(`host|\d+`), "guest-phys-bits": integer(32, 64),
	}})
	r.format = func(path, value string) error {
		props, _ := r.grammar.parse(path, value)
		switch name := props["cputype"]; {
		case name == "":
			return die("CPU is missing cputype")
		case !model.MatchString(name):
			return die("Built-in cputype '" + name + "' is not defined (missing 'custom-' prefix?)")
		}
		return nil
	}
	return r
}

func numaRule() rule {
	return nested(grammar{required: []string{"cpus"}, rules: rules{
		"cpus": pattern(ranges), "hostnodes": pattern(ranges), "memory": number(-unbounded, unbounded),
		"policy": oneOf("preferred bind interleave"),
	}})
}

func machineRule(major int) rule {
	const version = `-\d+(\.\d+)+`
	set := rules{
		"type":   pattern(`pc|q35|pc(-i440fx|-q35)?` + version + `(\+pve\d+)?(\.pxe)?|virt(` + version + `)?(\+pve\d+)?`).upTo(40),
		"viommu": oneOf("intel virtio"), "enable-s3": boolean, "enable-s4": boolean,
	}
	if major >= 9 {
		set["aw-bits"] = number(32, 64)
	}
	return nested(grammar{main: "type", rules: set})
}

func smbiosRule() rule {
	set := rules{"uuid": pattern(uuid), "base64": boolean}
	for _, field := range []string{"manufacturer", "product", "version", "serial", "sku", "family"} {
		set[field] = pattern(`[A-Za-z0-9+/]+={0,2}`)
	}
	return nested(grammar{rules: set}).upTo(512)
}

func usbRule() rule {
	return nested(grammar{main: "host", rules: rules{
		"host":    pattern(`(?i)(0x)?[0-9a-f]{4}:(0x)?[0-9a-f]{4}|\d+-\d+(\.\d+)*|spice`),
		"mapping": configID, "usb3": boolean,
	}})
}

func pciRule(major int) rule {
	const address = `([a-f0-9]{4,}:)?[a-f0-9]{2}:[a-f0-9]{2}(\.[a-f0-9])?`
	id := pattern(`0x[0-9a-fA-F]{4}`)
	set := rules{
		"host": pattern(address + `(;` + address + `)*`), "mapping": configID, "romfile": pattern(`[^,;]+`),
		"rombar": boolean, "pcie": boolean, "x-vga": boolean, "legacy-igd": boolean, "mdev": pattern(`[^/.:]+`),
		"vendor-id": id, "device-id": id, "sub-vendor-id": id, "sub-device-id": id,
	}
	if major >= 9 {
		set["driver"] = oneOf("vfio keep")
	}
	return nested(grammar{main: "host", rules: set})
}
