package cloudinit_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
)

// bridgedNetwork has bridges, NICs that are found by name, and every DHCP option.
func bridgedNetwork() cloudinit.Network {
	no := new(false)
	return cloudinit.Network{
		Version: 2,
		Interfaces: []cloudinit.Interface{
			{MatchName: "ens18"},
			{MatchName: "enp6s*", Addressing: cloudinit.Addressing{
				DHCP4: true, DHCP6: true, Optional: true, DHCPIdentifier: "mac",
				DHCPOverrides: cloudinit.DHCPOverrides{
					UseDNS: no, UseDomains: new(true), UseNTP: no, UseRoutes: no, UseMTU: no, UseHostname: no, SendHostname: no,
					Hostname: "other", RouteMetric: 200,
				},
			}},
			{MAC: mac(0x52)},
		},
		VLANs: []cloudinit.VLAN{{Link: "eth2", ID: 15}, {Link: "br0", ID: 16}},
		Bridges: []cloudinit.Bridge{
			{Name: "br0", Interfaces: []string{"ens18", "eth2.15"}, STP: no, Addressing: cloudinit.Addressing{
				Addresses: []netip.Prefix{prefix("192.0.2.10/24")}, Gateway4: addr("192.0.2.1"),
			}},
			{Name: "br1"},
		},
	}
}

func TestNetplanAcceptsBridgesNamesAndDHCPOptions(t *testing.T) {
	assert.Contains(t, string(render(t, bridgedNetwork())), "optional: true")
	onDebian(t, func(t *testing.T, judge judge) {
		simple := bridgedNetwork()
		simple.Version, simple.Interfaces[1] = 1, cloudinit.Interface{MatchName: "ens19"}
		v := judge("network", render(t, simple), render(t, bridgedNetwork()))
		for _, got := range v {
			assert.Empty(t, got.Complaints)
			assert.Subset(t, settings(got.Units["10-netplan-ens18.network"]), []string{"[Match]Name=ens18", "[Network]Bridge=br0"})
			assert.Subset(t, settings(got.Units["10-netplan-br0.network"]), []string{"[Network]Address=192.0.2.10/24", "[Network]VLAN=br0.16"})
			assert.Contains(t, got.Units["10-netplan-eth2.15.network"], "Bridge=br0")
			assert.Contains(t, got.Units["10-netplan-br0.netdev"], "STP=false")
			assert.Contains(t, got.Units["interfaces"], "bridge_ports ens18 eth2.15")
		}
		assert.Subset(t, settings(v[1].Units["10-netplan-eth1.network"]), strings.Fields(`[Match]Name=enp6s*
			[DHCP]ClientIdentifier=mac [DHCP]UseDNS=false [DHCP]UseRoutes=false [DHCP]RouteMetric=200 [DHCP]Hostname=other`))
	})
}

func TestBridgeAndDHCPMistakesNameTheirField(t *testing.T) {
	type network = *cloudinit.Network
	for _, c := range []struct {
		fields string
		edit   func(network)
	}{
		{"Interfaces[0].MatchName", func(n network) { n.Interfaces[0].MAC = mac(1) }},
		{"Interfaces[1].MatchName", func(n network) { n.Interfaces[1].MatchName = "en*\nDHCP=yes" }},
		{"Interfaces[1].Name", func(n network) { n.Interfaces[1].MatchName, n.Interfaces[1].Name = "ens19", "wan" }},
		{"Interfaces[1].DHCPIdentifier", func(n network) { n.Interfaces[1].DHCPIdentifier = "uuid" }},
		{"Interfaces[1].DHCPOverrides.Hostname", func(n network) { n.Interfaces[1].DHCPOverrides.Hostname = "a\nb" }},
		{"Interfaces[1].DHCPIdentifier Interfaces[1].DHCPOverrides", func(n network) { n.Interfaces[1].DHCP4, n.Interfaces[1].DHCP6 = false, false }},
		{"Bridges[0].Interfaces", func(n network) { n.Interfaces[0].DHCP4 = true }},
		{"Bridges[0].Interfaces", func(n network) { n.Bridges[0].Interfaces[1] = "br0.16" }},
		{"Bridges[1].Interfaces[0]", func(n network) { n.Bridges[1].Interfaces = []string{"ens18"} }},
		{"Bridges[1].Interfaces[0]", func(n network) { n.Bridges[1].Interfaces = []string{"br0"} }},
		{"Interfaces[1].MatchName Interfaces[1].Optional Interfaces[1].DHCPIdentifier Interfaces[1].DHCPOverrides", func(n network) { n.Version = 1 }},
	} {
		n := bridgedNetwork()
		c.edit(&n)
		assert.Equal(t, strings.Fields(c.fields), badFields(n.Validate()))
	}
}

func TestHostBitsOfARouteOrARuleAreDropped(t *testing.T) {
	for _, version := range []int{1, 2} {
		n := fullNetwork(version)
		n.Interfaces[0].Routes[0].To = prefix("203.0.113.129/25")
		if version == 2 {
			n.VRFs[0].Rules[0].To = prefix("198.51.100.1/24")
		}
		assert.Equal(t, string(render(t, fullNetwork(version))), string(render(t, n)))
	}
}

func TestAVRFsRouteInAnotherTableIsRefusedWhereNetplanRefusesIt(t *testing.T) {
	n := fullNetwork(2)
	n.VRFs[0].Routes[0].Table = 100
	require.ErrorContains(t, n.Validate(), "netplan refuses")
	assert.Contains(t, networkFiles(t, cloudinit.Flatcar, n)["10-pvekit-blue.network"], "Gateway=198.51.100.2\nTable=100\n")
	onDebian(t, func(t *testing.T, judge judge) {
		const via = "via: \"198.51.100.2\"\n"
		other := strings.Replace(string(render(t, fullNetwork(2))), via, via+"        table: 100\n", 1)
		assert.Contains(t, strings.Join(judge("network", []byte(other))[0].Complaints, ""), "VRF routes table mismatch")
	})
}
