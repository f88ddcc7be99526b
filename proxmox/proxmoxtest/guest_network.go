package proxmoxtest

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// guestNIC is a network interface as the guest has it.
type guestNIC struct {
	name, mac string
	addresses []netip.Prefix
}

func (c *Cluster) guestNICs(v *vm, g Guest, seed guestSeed) []guestNIC {
	nics := []guestNIC{{"lo", "00:00:00:00:00:00", prefixes("127.0.0.1/8", "::1/128")}}
	for _, key := range v.file.Keys() {
		if qmconf.Family(key) != "net" {
			continue
		}
		options := v.file.Option(key)
		nic := guestNIC{name: "eth" + strings.TrimPrefix(key, "net"), mac: strings.ToLower(options["macaddr"])}
		if addresses, set := g.Addresses[key]; set {
			nic.addresses = slices.Concat(addresses, prefixes("fe80::1/64"))
		} else if g.Outcome != GuestNoSeed && g.Outcome != GuestNetworkFailed && !options.On("link_down") {
			nic.addresses = slices.Concat(c.lease(nic.mac, seed.static[nic.mac]), prefixes("fe80::1/64"))
		}
		nics = append(nics, nic)
	}
	if g.Containers {
		nics = slices.Insert(nics, 1, guestNIC{"docker0", "02:42:5e:00:53:01", prefixes("203.0.113.1/24")},
			guestNIC{name: "veth1f2e3d4", mac: "02:42:5e:00:53:02"})
	}
	return nics
}

// lease gives a NIC without static addresses one of each family. IPv4 addresses repeat after 720 NICs.
func (c *Cluster) lease(mac string, static []netip.Prefix) []netip.Prefix {
	if len(static) > 0 {
		return static
	}
	n, known := c.guests.hosts[mac]
	if !known {
		n = len(c.guests.hosts)
		c.guests.hosts[mac] = n
	}
	network := []string{"192.0.2.", "198.51.100.", "203.0.113."}[n/240%3]
	return prefixes(network+strconv.Itoa(10+n%240)+"/24", fmt.Sprintf("2001:db8::%x:%x/64", (16+n)>>16, (16+n)&0xffff))
}

// interfaces leaves out the key of the addresses where there are none, as the agent does.
func (m *scripted) interfaces() []object {
	var list []object
	for _, nic := range m.nics {
		entry := object{"name": nic.name, "hardware-address": nic.mac}
		var addresses []object
		for _, prefix := range nic.addresses {
			family := "ipv6"
			if prefix.Addr().Is4() {
				family = "ipv4"
			}
			addresses = append(addresses, object{"ip-address-type": family, "ip-address": prefix.Addr(), "prefix": prefix.Bits()})
		}
		if addresses != nil {
			entry["ip-addresses"] = addresses
		}
		list = append(list, entry)
	}
	return list
}
