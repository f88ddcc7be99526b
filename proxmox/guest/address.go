package guest

import (
	"bytes"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/pvekit/pvekit/proxmox"
)

// Address is a usable address on a NIC of the VM's config: not a loopback, link-local or multicast one.
type Address struct {
	// NIC is the key in the VM's config, such as "net0".
	NIC string
	// MAC is that NIC's.
	MAC net.HardwareAddr
	// IP is the address, and PrefixLen the length of its network in bits.
	IP        netip.Addr
	PrefixLen int
}

// String returns the IP address alone.
func (a Address) String() string { return a.IP.String() }

// addressesOf goes by MAC, since names differ between boots. A bridge, bond or VLAN with the NIC's MAC counts as the NIC.
func addressesOf(cfg *proxmox.VMConfig, interfaces []proxmox.GuestInterface) []Address {
	var addresses []Address
	seen := map[netip.Addr]bool{}
	for _, n := range slices.Sorted(maps.Keys(cfg.NICs)) {
		mac := cfg.NICs[n].MAC
		clear(seen)
		for _, nic := range interfaces {
			if len(mac) == 0 || !bytes.Equal(mac, nic.MAC) {
				continue
			}
			for _, prefix := range nic.Addresses {
				if ip := prefix.Addr(); ip.IsGlobalUnicast() && !seen[ip] {
					seen[ip] = true
					addresses = append(addresses, Address{"net" + strconv.Itoa(n), mac, ip, prefix.Bits()})
				}
			}
		}
	}
	return addresses
}
