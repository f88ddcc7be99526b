package guest

import (
	"bytes"
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"

	"github.com/pvekit/pvekit/proxmox"
)

// Address is a usable address on a NIC of the VM's config: not a loopback, link-local or multicast one.
type Address struct {
	// NIC is the key in the VM's config, such as "net0". The agent does not say which NIC is below a bridge or bond
	// that has a MAC of its own, so that is taken to be the first without an address.
	NIC string
	// MAC is that NIC's.
	MAC net.HardwareAddr
	// IP is the address, and PrefixLen the length of its network in bits.
	IP        netip.Addr
	PrefixLen int
}

// String returns the IP address alone.
func (a Address) String() string { return a.IP.String() }

// addressesOf goes by MAC, since names differ between boots. A bridge, bond or VLAN with the NIC's MAC counts as the
// NIC. One with a MAC of its own stands in for a NIC that has no address.
func addressesOf(cfg *proxmox.VMConfig, interfaces []proxmox.GuestInterface) []Address {
	numbers := slices.Sorted(maps.Keys(cfg.NICs))
	found := map[int][]netip.Prefix{}
	var others []proxmox.GuestInterface
	for _, iface := range interfaces {
		matched := false
		for _, n := range numbers {
			if len(iface.MAC) > 0 && bytes.Equal(cfg.NICs[n].MAC, iface.MAC) {
				matched = true
				found[n] = append(found[n], usable(iface.Addresses)...)
			}
		}
		if !matched {
			others = append(others, iface)
		}
	}
	isBare := func(n int) bool { return len(found[n]) == 0 }
	if bare := slices.IndexFunc(numbers, isBare); bare >= 0 {
		anyAddress := slices.ContainsFunc(numbers, func(n int) bool { return !isBare(n) })
		found[numbers[bare]] = uplinkAddresses(others, !anyAddress)
	}
	var addresses []Address
	for _, n := range numbers {
		seen := map[netip.Addr]bool{}
		for _, prefix := range found[n] {
			if ip := prefix.Addr(); !seen[ip] {
				seen[ip] = true
				addresses = append(addresses, Address{"net" + strconv.Itoa(n), cfg.NICs[n].MAC, ip, prefix.Bits()})
			}
		}
	}
	return addresses
}

func usable(prefixes []netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(prefixes), func(p netip.Prefix) bool { return !p.Addr().IsGlobalUnicast() })
}

var (
	// internalName matches the interfaces of container runtimes, CNI plugins, nested hypervisors and VPNs.
	internalName = regexp.MustCompile(`(?i)^(br-([0-9a-f]{12}|int|tun)$|docker|podman|nerdctl|cni|cbr\d|veth|lxc|lxd|incus|` +
		`virbr|vboxnet|vmnet|mpqemubr|kube|nodelocal|flannel|cali|cilium|weave|antrea|ovn|ovs-|genev|vxlan|datapath|` +
		`dummy|tun|tap|wg|tailscale|zt|lo\d*$|loopback)`)
	// uplinkName matches what bridges, bonds and VLANs on a NIC are usually called.
	uplinkName = regexp.MustCompile(`(?i)^((vm|xen|ovs|cloud)?br(idge)?([\d_-]|$)|bond|team|lagg|vlan|nm-)|\.\d+$`)
)

// uplinkAddresses picks, among interfaces that have no NIC's MAC, the addresses by which the guest can be reached.
// With anyName it also takes an interface whose name says nothing, unless its address is of a kind that internal
// networks give their host: the first of the subnet, or one without a subnet.
func uplinkAddresses(interfaces []proxmox.GuestInterface, anyName bool) []netip.Prefix {
	var prefixes []netip.Prefix
	for _, iface := range interfaces {
		if len(iface.MAC) != 6 || internalName.MatchString(iface.Name) {
			continue
		}
		for _, p := range usable(iface.Addresses) {
			looksInternal := p.IsSingleIP() || p.Addr() == p.Masked().Addr() || p.Addr() == p.Masked().Addr().Next()
			if uplinkName.MatchString(iface.Name) || (anyName && !looksInternal) {
				prefixes = append(prefixes, p)
			}
		}
	}
	return prefixes
}
