package provision

import (
	"cmp"
	"fmt"
	"maps"
	"math/big"
	"net/netip"
	"slices"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

const maxNIC = 31

// clean returns the range with First and Last set, and reports whether it can be used.
func (r AddressRange) clean(f *fieldErrors) (AddressRange, bool) {
	if !r.Network.IsValid() || r.Network.Addr().Is4In6() {
		f.add("Address.Network", "is required, as in 192.0.2.0/24")
		return r, false
	}
	before := len(*f)
	r.Network, r.Gateway = r.Network.Masked(), r.Gateway.Unmap()
	r.Nameservers = slices.Clone(r.Nameservers)
	for i, server := range r.Nameservers {
		r.Nameservers[i] = server.Unmap()
	}
	lowest, highest := hostAddresses(r.Network)
	r.First, r.Last = cmp.Or(r.First.Unmap(), lowest), cmp.Or(r.Last.Unmap(), highest)
	f.when(!r.Network.Contains(r.First), "Address.First", "%s is not in %s", r.First, r.Network)
	f.when(!r.Network.Contains(r.Last), "Address.Last", "%s is not in %s", r.Last, r.Network)
	f.when(r.Gateway.IsValid() && r.Gateway.Is4() != lowest.Is4(), "Address.Gateway", "%s is not of the family of %s", r.Gateway, r.Network)
	f.when(r.NIC < 0 || r.NIC > maxNIC, "Address.NIC", "%d is not within 0-%d", r.NIC, maxNIC)
	if len(*f) > before {
		return r, false
	}
	if r.First.Less(lowest) {
		r.First = lowest
	}
	if highest.Less(r.Last) {
		r.Last = highest
	}
	f.when(r.Last.Less(r.First), "Address", "has no host address from First to Last")
	return r, len(*f) == before
}

// hostAddresses leaves out the subnet's own address, and IPv4's broadcast address, unless the subnet is a link of two.
func hostAddresses(network netip.Prefix) (lowest, highest netip.Addr) {
	lowest = network.Addr()
	hostBits := lowest.BitLen() - network.Bits()
	highest = plus(lowest, new(big.Int).Sub(new(big.Int).Lsh(big.NewInt(1), uint(hostBits)), big.NewInt(1)))
	switch {
	case hostBits < 2:
		return lowest, highest
	case lowest.Is4():
		return lowest.Next(), highest.Prev()
	}
	return lowest.Next(), highest
}

func number(addr netip.Addr) *big.Int { return new(big.Int).SetBytes(addr.AsSlice()) }

func plus(addr netip.Addr, n *big.Int) netip.Addr {
	sum, _ := netip.AddrFromSlice(new(big.Int).Add(number(addr), n).FillBytes(addr.AsSlice()))
	return sum
}

func (r AddressRange) has(addr netip.Addr) bool {
	return addr.IsValid() && r.First.Compare(addr) <= 0 && addr.Compare(r.Last) <= 0 &&
		addr != r.Gateway && !slices.Contains(r.Nameservers, addr)
}

// choose returns a free address. The search begins at a place that follows from the identity, so VMs that are made
// at the same time seldom choose the same, and one that is made anew tends to get the address that it had.
func (r AddressRange) choose(id stored.Identity, taken func(netip.Addr) bool) (netip.Addr, error) {
	size := new(big.Int).Sub(number(r.Last), number(r.First))
	offset, _ := new(big.Int).SetString(stored.Fingerprint("address", id.Owner, id.Name), 16)
	begin := plus(r.First, offset.Mod(offset, size.Add(size, big.NewInt(1))))
	for addr := begin; ; {
		if r.has(addr) && !taken(addr) {
			return addr, nil
		}
		if addr == r.Last {
			addr = r.First
		} else {
			addr = addr.Next()
		}
		if addr == begin {
			return netip.Addr{}, fmt.Errorf("%w: all from %s to %s are taken, so widen the range", ErrNoFreeAddress, r.First, r.Last)
		}
	}
}

// into returns seed settings that have the address too.
func (r AddressRange) into(c CloudInit, addr netip.Addr) *CloudInit {
	prefix := netip.PrefixFrom(addr, r.Network.Bits())
	if c.Native != nil {
		c.Native = r.intoNative(*c.Native, prefix)
		return &c
	}
	network := *cmp.Or(c.Network, &cloudinit.Network{})
	network.Interfaces = slices.Clone(network.Interfaces)
	if len(network.Interfaces) == 0 && r.NIC > 0 { // as it would without a network-config
		network.Interfaces = []cloudinit.Interface{{Addressing: cloudinit.Addressing{DHCP4: true}}}
	}
	for len(network.Interfaces) <= r.NIC {
		network.Interfaces = append(network.Interfaces, cloudinit.Interface{})
	}
	device := &network.Interfaces[r.NIC]
	device.Addresses = append([]netip.Prefix{prefix}, device.Addresses...)
	device.Nameservers = slices.Concat(device.Nameservers, r.Nameservers)
	if addr.Is4() {
		device.Gateway4 = cmp.Or(r.Gateway, device.Gateway4)
	} else {
		device.Gateway6 = cmp.Or(r.Gateway, device.Gateway6)
	}
	c.Network = &network
	return &c
}

func (r AddressRange) intoNative(settings proxmox.CloudInit, prefix netip.Prefix) *proxmox.CloudInit {
	config := settings.IPConfigs[r.NIC]
	if prefix.Addr().Is4() {
		config.IPv4, config.Gateway4 = prefix, cmp.Or(r.Gateway, config.Gateway4)
	} else {
		config.IPv6, config.Gateway6 = prefix, cmp.Or(r.Gateway, config.Gateway6)
	}
	configs := map[int]proxmox.IPConfig{}
	maps.Copy(configs, settings.IPConfigs)
	configs[r.NIC] = config
	settings.IPConfigs, settings.Nameservers = configs, slices.Concat(settings.Nameservers, r.Nameservers)
	return &settings
}

// checkAddress comes after the seed's own checks, and checks the seed with an address of the range.
func (g *desired) checkAddress(f *fieldErrors) {
	if g.Address == nil {
		return
	}
	r, usable := g.Address.clean(f)
	if !usable || g.CloudInit == nil {
		f.when(g.CloudInit == nil, "Address", "needs CloudInit, by which the guest learns of it")
		g.Address = nil
		return
	}
	g.Address = &r
	if native := g.CloudInit.Native; native != nil {
		config := native.IPConfigs[r.NIC]
		twice := config.IPv6.IsValid() || config.DHCP6 || config.SLAAC
		if r.First.Is4() {
			twice = config.IPv4.IsValid() || config.DHCP4
		}
		f.when(twice, "Address", "CloudInit.Native.IPConfigs[%d] has an address of that family already", r.NIC)
		f.when(native.Custom.Network != "", "Address", "would not reach the guest, since CloudInit.Native.Custom.Network replaces the settings")
	}
	if len(*f) > 0 {
		return
	}
	addr, err := r.choose(g.id, func(netip.Addr) bool { return false })
	if err != nil {
		f.add("Address", "has only the addresses of its gateway and name servers")
	} else if c := r.into(*g.CloudInit, addr); c.Native != nil {
		f.err("Address", (&proxmox.VMConfig{CloudInit: *c.Native}).Validate())
	} else {
		f.err("Address", cloudinit.Guest{OS: c.OS, Network: c.Network}.Validate())
	}
}
