package guest

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pvekit/pvekit/proxmox"
)

func TestAnInterfaceWithItsOwnMACStandsInForANICUnlessItIsInternal(t *testing.T) {
	cfg := proxmox.NewVMConfig(map[string]string{"net0": "virtio=02:00:00:00:00:00", "net1": "virtio=02:00:00:00:00:01"})
	// eth0 and eth1 have the MACs of the NICs.
	for interfaces, want := range map[string]string{
		"br0=192.0.2.1/24":                                     "net0=192.0.2.1",
		"bond0=fe80::1/64 bond0.20=2001:db8::9/64":             "net0=2001:db8::9",
		"docker0=198.51.100.1/24 br-ex=192.0.2.9/24":           "net0=192.0.2.9",
		"mgmt=192.0.2.9/24 other-cni=198.51.100.1/24":          "net0=192.0.2.9",
		"eth0=192.0.2.9/24 vmbr1=203.0.113.9/24":               "net0=192.0.2.9 net1=203.0.113.9",
		"eth0=192.0.2.9/24 other-cni=198.51.100.7/24":          "net0=192.0.2.9",
		"eth0=192.0.2.9/24 eth1=192.0.2.8/24 br0=192.0.2.7/24": "net0=192.0.2.9 net1=192.0.2.8",

		"br-0123456789ab=198.51.100.1/24 cni0=198.51.100.9/24 flannel.1=198.51.100.0/32 virbr0=198.51.100.1/24": "",
		"cilium_host=198.51.100.7/32 vxlan.calico=198.51.100.8/32 weave=198.51.100.9/24 vip=198.51.100.6/32":    "",
	} {
		var list []proxmox.GuestInterface
		for i, text := range strings.Fields(interfaces) {
			name, prefix, _ := strings.Cut(text, "=")
			mac := net.HardwareAddr{6, 0, 0, 0, 0, byte(i)}
			if number, ok := strings.CutPrefix(name, "eth"); ok {
				mac = cfg.NICs[int(number[0]-'0')].MAC
			}
			list = append(list, proxmox.GuestInterface{Name: name, MAC: mac, Addresses: []netip.Prefix{netip.MustParsePrefix(prefix)}})
		}
		var got []string
		for _, address := range addressesOf(cfg, list) {
			got = append(got, fmt.Sprintf("%s=%s", address.NIC, address.IP))
		}
		assert.Equal(t, want, strings.Join(got, " "), interfaces)
	}
}
