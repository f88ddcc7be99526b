package readers

import (
	"net"
	"net/netip"
	"testing"

	"github.com/coreos/ignition/v2/config"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vincent-petithory/dataurl"

	"github.com/pvekit/pvekit/cloudinit"
)

func userData(t *testing.T, os cloudinit.OS, custom string) []byte {
	t.Helper()
	seed, err := cloudinit.Guest{
		OS: os, UserData: []byte(custom), MetaData: cloudinit.MetaData{InstanceID: "1", Hostname: "web-1"},
		Network: &cloudinit.Network{
			Interfaces: []cloudinit.Interface{{MAC: net.HardwareAddr{0xbc, 0x24, 0x11, 0, 0x53, 1}}},
			VLANs: []cloudinit.VLAN{{Link: "eth0", ID: 20, Addressing: cloudinit.Addressing{
				Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.10/24")},
			}}},
		},
	}.Seed()
	require.NoError(t, err)
	return seed.UserData
}

func content(t *testing.T, source string) string {
	t.Helper()
	url, err := dataurl.DecodeString(source)
	require.NoError(t, err)
	return string(url.Data)
}

func TestIgnitionReadsEveryVersionWithoutAWarning(t *testing.T) {
	const rest = `"},"storage":{"files":[{"path":"/etc/motd","contents":{"source":"data:,%3Chello%3E&more"}}]},
		"systemd":{"units":[{"name":"a.service","enabled":true,"contents":"[Install]\nWantedBy=multi-user.target"}]}}`
	for os, vlan := range map[cloudinit.OS]string{
		cloudinit.Flatcar:      "/etc/systemd/network/10-pvekit-eth0.20.network",
		cloudinit.FedoraCoreOS: "/etc/NetworkManager/system-connections/pvekit-eth0.20.nmconnection",
	} {
		for _, version := range []string{"", "3.0.0", "3.1.0", "3.2.0", "3.3.0", "3.4.0", "3.5.0"} {
			custom := ""
			if version != "" {
				custom = "\ufeff" + `{"ignition":{"version":"` + version + rest
			}
			c, report, err := config.Parse(userData(t, os, custom))
			require.NoError(t, err, "%s %s: %s", os, version, report)
			assert.Empty(t, report.Entries)

			files := map[string]string{}
			for _, f := range c.Storage.Files {
				files[f.Path] = content(t, *f.Contents.Source)
				if f.Path == vlan && os == cloudinit.FedoraCoreOS {
					assert.Equal(t, 0o600, *f.Mode, "NetworkManager ignores a profile that others can read")
				}
			}
			assert.Equal(t, "web-1\n", files["/etc/hostname"])
			assert.Contains(t, files[vlan], "=192.0.2.10/24\n")
			if version != "" {
				assert.Equal(t, "<hello>&more", files["/etc/motd"])
				assert.Len(t, c.Systemd.Units, 1)
			}
		}
	}
}

func TestAHostNameOfTheUsersOwnIsNoDuplicate(t *testing.T) {
	const own = `{"path":"/etc/hostname","contents":{"source":"data:,mine"}}`
	c, _, err := config.Parse(userData(t, cloudinit.Flatcar, `{"ignition":{"version":"3.4.0"},"storage":{"files":[`+own+`]}}`))
	require.NoError(t, err)
	assert.Equal(t, "mine", content(t, *c.Storage.Files[0].Contents.Source))

	_, _, err = config.Parse([]byte(`{"ignition":{"version":"3.4.0"},"storage":{"files":[` + own + "," + own + `]}}`))
	assert.Error(t, err, "the judge must be able to object")
}
