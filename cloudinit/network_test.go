package cloudinit_test

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
)

func TestMACsAreNeededOnlyToRender(t *testing.T) {
	n := cloudinit.Network{Interfaces: []cloudinit.Interface{{MAC: mac(1)}, {}, {}}}
	require.NoError(t, n.Validate())
	_, err := n.Render()
	assert.Equal(t, []string{"Interfaces[1].MAC", "Interfaces[2].MAC"}, badFields(err))
}

func TestRenderLeavesTheCallersNetworkAlone(t *testing.T) {
	n := fullNetwork(2)
	render(t, n)
	assert.Equal(t, fullNetwork(2), n)
}

func TestNetworkAvoidsTheSpellingsThatBreakGuests(t *testing.T) {
	for _, version := range []int{1, 2} {
		out := string(render(t, fullNetwork(version)))
		assert.Contains(t, out, `"bc:24:11:aa:bb:cc"`, "an upper-case MAC matches no NIC")
		assert.Contains(t, out, `"0.0.0.0/0"`)
		assert.NotContains(t, out, "default")
		assert.NotContains(t, out, "gateway4")
	}
	assert.True(t, strings.HasPrefix(string(render(t, fullNetwork(0))), "version: 1\n"), "only version 1 suits every consumer")
}

func TestVersion1RefusesWhatItCannotExpress(t *testing.T) {
	n := fullNetwork(2)
	n.Interfaces[1].SearchDomains = []string{"example.com"}
	n.Interfaces[1].Routes = []cloudinit.Route{{To: prefix("203.0.113.0/24"), Via: addr("198.51.100.1")}}
	require.NoError(t, n.Validate())

	n.Version = 1
	err := n.Validate()
	assert.ElementsMatch(t, strings.Fields(`VRFs[0].Name Interfaces[0].Rules Interfaces[0].Routes[2].Via
		Interfaces[0].Routes[3].Table Interfaces[1].Nameservers Interfaces[1].SearchDomains
		Interfaces[1].Routes[0].Via`), badFields(err))
	assert.Equal(t, 7, strings.Count(err.Error(), "set Version to 2"))
}

func TestNetworkMistakesNameTheirField(t *testing.T) {
	type network = *cloudinit.Network
	for field, damage := range map[string]func(network){
		"Version":                        func(n network) { n.Version = 3 },
		"Interfaces[1].Name":             func(n network) { n.Interfaces[1].Name = "eth0" },
		"Interfaces[0].Name":             func(n network) { n.Interfaces[0].Name = "a: b" },
		"Interfaces[2].MAC":              func(n network) { n.Interfaces[2].MAC = n.Interfaces[1].MAC },
		"Interfaces[1].MAC":              func(n network) { n.Interfaces[1].MAC = net.HardwareAddr("bc:24:11:aa:bb:cc") },
		"Interfaces[0].MTU":              func(n network) { n.Interfaces[0].MTU = 1000 },
		"Interfaces[1].MTU":              func(n network) { n.Interfaces[1].MTU = -1 },
		"Interfaces[0].Addresses[2]":     func(n network) { n.Interfaces[0].Addresses[2] = netip.Prefix{} },
		"Interfaces[0].Gateway4":         func(n network) { n.Interfaces[0].Gateway4 = addr("2001:db8::1") },
		"Interfaces[0].Gateway6":         func(n network) { n.Interfaces[0].Gateway6 = addr("fe80::1%eth0") },
		"Interfaces[1].Gateway4":         func(n network) { n.Interfaces[1].Gateway4 = addr("198.51.100.1") },
		"Interfaces[0].Routes[0].To":     func(n network) { n.Interfaces[0].Routes[0].To = netip.Prefix{} },
		"Interfaces[0].Routes[1].Via":    func(n network) { n.Interfaces[0].Routes[1].Via = addr("192.0.2.1") },
		"Interfaces[0].Rules[0].From":    func(n network) { n.Interfaces[0].Rules[0].From = netip.Prefix{} },
		"Interfaces[0].Rules[0].To":      func(n network) { n.Interfaces[0].Rules[0].To = prefix("::/0") },
		"Interfaces[0].Rules[0].Table":   func(n network) { n.Interfaces[0].Rules[0].Table = 0 },
		"Interfaces[0].Nameservers[0]":   func(n network) { n.Interfaces[0].Nameservers[0] = addr("::ffff:192.0.2.53") },
		"Interfaces[0].SearchDomains[0]": func(n network) { n.Interfaces[0].SearchDomains[0] = "a.example b.example" },
		"Bonds[0].Interfaces[1]":         func(n network) { n.Bonds[0].Interfaces[1] = "eth9" },
		"Bonds[0].Interfaces":            func(n network) { n.Interfaces[2].DHCP4 = true },
		"Bonds[0].Mode":                  func(n network) { n.Bonds[0].Mode = "lacp" },
		"Bonds[0].HashPolicy":            func(n network) { n.Bonds[0].HashPolicy = "l4" },
		"Bonds[0].Primary":               func(n network) { n.Bonds[0].Primary = "eth0" },
		"VLANs[1].Link":                  func(n network) { n.VLANs = append(n.VLANs, cloudinit.VLAN{Link: "eth2", ID: 1}) },
		"VLANs[1].ID":                    func(n network) { n.VLANs = append(n.VLANs, cloudinit.VLAN{Link: "eth0", ID: 4095}) },
		"VRFs[0].Interfaces[0]":          func(n network) { n.VRFs[0].Interfaces[0] = "eth2" },
		"VRFs[0].Routes[0].Table":        func(n network) { n.VRFs[0].Routes[0].Table = 9 },
		"VRFs[1].Table":                  func(n network) { n.VRFs = append(n.VRFs, cloudinit.VRF{Name: "red"}) },
	} {
		n := fullNetwork(2)
		damage(&n)
		assert.Equal(t, []string{field}, badFields(n.Validate()))
	}
}

func TestAGatewayOutsideTheNetworkIsOnLink(t *testing.T) {
	n := cloudinit.Network{Version: 2, Interfaces: []cloudinit.Interface{{MAC: mac(1), Addressing: cloudinit.Addressing{
		Addresses: []netip.Prefix{prefix("192.0.2.10/32"), prefix("2001:db8::10/64")},
		Gateway4:  addr("198.51.100.1"), Gateway6: addr("fe80::1"),
	}}}}
	assert.Contains(t, string(render(t, n)), `
      - to: "0.0.0.0/0"
        via: "198.51.100.1"
        on-link: true
      - to: "::/0"
        via: "fe80::1"
`)
	assert.Equal(t, 1, strings.Count(string(render(t, n)), "on-link"))
}
