package cloudinit_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
)

// verdict is what testdata/judge.py says of one document. Each task fills some of the fields.
type verdict struct {
	Complaints []string
	Config     map[string]any
	Users      []string
	Files      map[string][]byte
	Script     string
	Scripts    []string
	Applied    bool
	Type       string
	Units      map[string]string
}

type judge func(task string, inputs ...[]byte) []verdict

// onDebian runs a test against the cloud-init of each unpacked Debian release.
func onDebian(t *testing.T, test func(*testing.T, judge)) {
	t.Helper()
	roots := filepath.SplitList(os.Getenv("PVEKIT_DEBIAN_ROOTS"))
	if len(roots) == 0 {
		t.Skip("needs Debian's cloud-init: as root, export what .ci/setup/cloudinit.sh prints")
	}
	for _, root := range roots {
		t.Run(filepath.Base(root), func(t *testing.T) {
			test(t, func(task string, inputs ...[]byte) (verdicts []verdict) {
				t.Helper()
				request, err := json.Marshal(map[string]any{"task": task, "inputs": inputs})
				require.NoError(t, err)
				cmd := exec.CommandContext(t.Context(), "chroot", root, "/usr/bin/python3", "-c", fixture(t, "judge.py"))
				var stderr bytes.Buffer
				cmd.Stdin, cmd.Stderr, cmd.Env = bytes.NewReader(request), &stderr, []string{"LC_ALL=C.UTF-8"}
				out, err := cmd.Output()
				require.NoError(t, err, stderr.String())
				require.NoError(t, json.Unmarshal(out, &verdicts))
				require.Len(t, verdicts, len(inputs))
				return verdicts
			})
		})
	}
}

func TestCloudInitAcceptsTheRenderedDocuments(t *testing.T) {
	onDebian(t, func(t *testing.T, judge judge) {
		config := fullConfig(t)
		v := judge("effect",
			render(t, config),
			render(t, cloudinit.Config{}),
			render(t, cloudinit.Config{NoDefaultUser: true, Users: config.Users}),
			render(t, cloudinit.Config{Extra: map[string]any{"package_update": "perhaps"}}),
		)
		for i, want := range [][]string{{"debian", "no", "ops"}, {"debian"}, {"no", "ops"}} {
			assert.Empty(t, v[i].Complaints, i)
			assert.Equal(t, want, v[i].Users, i)
		}
		for _, file := range config.WriteFiles {
			require.Contains(t, v[0].Files, file.Path)
			assert.Equal(t, string(file.Content), string(v[0].Files[file.Path]))
		}
		assert.Contains(t, v[0].Script, "\n'chmod' '0644' '/etc/motd'\n")
		assert.NotEmpty(t, v[3].Complaints, "the judge must be able to object")

		assert.Equal(t, map[string]any{
			"instance-id": "0123", "local-hostname": "web-1", "hostname": "web-1", "provider-id": "proxmox://1234", "zone": "no",
		}, judge("load", render(t, fullMetaData()))[0].Config)
	})
}

func TestNetplanAcceptsTheNetworkConfigs(t *testing.T) {
	both := map[string][]string{
		"eth0.link": {"MACAddress=bc:24:11:aa:bb:cc", "Name=eth0", "MTUBytes=9000"},
		"eth0.network": {
			"Address=192.0.2.10/24", "Address=192.0.2.11/24", "Address=2001:db8::10/64", "IPv6AcceptRA=no",
			"Gateway=192.0.2.1\n", "Gateway=2001:db8::1\n", "DNS=192.0.2.53", "DNS=2001:db8::53", "Domains=example.com",
			"Destination=203.0.113.128/25\nGateway=192.0.2.2\nMetric=50", "Destination=2001:db8:1::/48\nGateway=2001:db8::2",
		},
		"eth1.network":     {"MACAddress=52:54:00:12:34:51", "DHCP=", "IPv6AcceptRA=yes"},
		"eth2.network":     {"Bond=bond0", "PrimarySlave=true"},
		"spare.network":    {"Bond=bond0"},
		"bond0.netdev":     {"Mode=balance-tlb", "MIIMonitorSec=100ms", "TransmitHashPolicy=layer3+4"},
		"bond0.network":    {"DHCP=ipv6", "VLAN=bond0.20"},
		"bond0.20.netdev":  {"Id=20"},
		"bond0.20.network": {"MTUBytes=1400", "Address=198.51.100.10/24", "Gateway=198.51.100.1\nMetric=200"},
	}
	only2 := map[string][]string{
		"eth0.network": {
			"Destination=203.0.113.0/26\nScope=link", "Gateway=203.0.113.65\nGatewayOnLink=true\nTable=7",
			"From=192.0.2.11/32\nTable=7\nPriority=100\nFirewallMark=3",
		},
		"eth1.network":     {"DNS=198.51.100.53"},
		"blue.netdev":      {"Kind=vrf", "Table=500"},
		"blue.network":     {"Gateway=198.51.100.2\nTable=500", "To=198.51.100.0/24\nTable=500\nPriority=99"},
		"bond0.20.network": {"VRF=blue"},
	}
	onDebian(t, func(t *testing.T, judge judge) {
		common := fullNetwork(1)
		common.Version = 2
		broken := bytes.Replace(render(t, fullNetwork(2)), []byte("192.0.2.10/24"), []byte("192.0.2.10"), 1)
		v := judge("network", render(t, fullNetwork(1)), render(t, common), render(t, fullNetwork(2)), broken)
		for i, wants := range [][]map[string][]string{{both}, {both}, {both, only2}} {
			assert.Empty(t, v[i].Complaints, i)
			for _, want := range wants {
				for unit, lines := range want {
					for _, line := range lines {
						assert.Contains(t, v[i].Units["10-netplan-"+unit], line, "config %d, %s", i, unit)
					}
				}
			}
		}
		for _, line := range []string{"gateway 192.0.2.1", "iface eth1 inet6 auto", "bond-mode balance-tlb", "vlan_id 20"} {
			assert.Contains(t, v[0].Units["interfaces"], line, "ifupdown")
		}
		assert.Contains(t, strings.Join(v[3].Complaints, "\n"), "netplan", "the judge must be able to object")
	})
}
