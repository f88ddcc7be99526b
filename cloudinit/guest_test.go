package cloudinit_test

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
)

const (
	ignition3     = `{"ignition":{"version":"3.4.0"},"passwd":{"users":[{"name":"core","uid":9007199254740993}]}}`
	machineConfig = "version: v1alpha1\nmachine:\n  type: worker\n"
	powerShell    = "#ps1_sysnative\nNew-Item C:\\done\n"
)

func dualStack() *cloudinit.Network {
	return &cloudinit.Network{Interfaces: []cloudinit.Interface{{MAC: mac(0x50), MTU: 9000, Addressing: cloudinit.Addressing{
		Addresses: []netip.Prefix{prefix("192.0.2.10/24"), prefix("2001:db8::10/64")},
		Gateway4:  addr("192.0.2.1"), Gateway6: addr("2001:db8::1"),
		Nameservers: []netip.Addr{addr("192.0.2.53"), addr("2001:db8::53")},
	}}}}
}

func typicalGuest(os cloudinit.OS) cloudinit.Guest {
	userData := map[cloudinit.OS]string{cloudinit.Talos: machineConfig, cloudinit.Windows: powerShell, cloudinit.Flatcar: ignition3, cloudinit.FedoraCoreOS: ignition3}
	return cloudinit.Guest{OS: os, UserData: []byte(userData[os]), MetaData: fullMetaData(), Network: dualStack()}
}

func seedOf(t testing.TB, g cloudinit.Guest) cloudinit.Seed {
	t.Helper()
	seed, err := g.Seed()
	require.NoError(t, err)
	return seed
}

// ignitionFiles returns what an Ignition config writes, by path.
func ignitionFiles(t testing.TB, config []byte) map[string]string {
	t.Helper()
	var c struct {
		Storage struct {
			Files []struct {
				Path     string
				Contents struct{ Source string }
			}
		}
	}
	require.NoError(t, json.Unmarshal(config, &c))
	files := map[string]string{}
	for _, f := range c.Storage.Files {
		require.NotContains(t, files, f.Path, "Ignition refuses a path that comes twice")
		files[f.Path] = f.Contents.Source
		if encoded, ok := strings.CutPrefix(f.Contents.Source, "data:;base64,"); ok {
			data, err := base64.StdEncoding.DecodeString(encoded)
			require.NoError(t, err)
			files[f.Path] = string(data)
		}
	}
	return files
}

func TestAGuestWithCloudInitGetsTheSeedOfItsParts(t *testing.T) {
	want := fullSeed(t)
	g := cloudinit.Guest{UserData: want.UserData, MetaData: fullMetaData(), Network: new(fullNetwork(1)), VendorData: want.VendorData}
	assert.Equal(t, iso(t, want), iso(t, seedOf(t, g)))
	g.Network, g.NetworkConfig = nil, want.NetworkConfig
	assert.Equal(t, iso(t, want), iso(t, seedOf(t, g)))
}

func TestIgnitionKeepsWhatTheUserWrote(t *testing.T) {
	g := typicalGuest(cloudinit.Flatcar)
	config := seedOf(t, g).UserData
	assert.Contains(t, string(config), `"passwd":{"users":[{"name":"core","uid":9007199254740993}]}`)
	assert.Equal(t, "web-1\n", ignitionFiles(t, config)["/etc/hostname"])

	g.UserData = []byte(`{"ignition":{"version":"3.0.0"},"Storage":{"Files":[{"path":"/etc/hostname","contents":{"source":"data:,mine"}}],
		"links":[{"path":"/etc/systemd/network/10-pvekit-eth0.network","target":"/dev/null"}]}}`)
	config = seedOf(t, g).UserData
	assert.Equal(t, map[string]string{"/etc/hostname": "data:,mine"}, ignitionFiles(t, config))
	assert.Contains(t, string(config), `"/dev/null"`)
}

func TestInputAsEditorsSaveItGivesTheSameSeed(t *testing.T) {
	g := typicalGuest(cloudinit.FedoraCoreOS)
	want := string(seedOf(t, g).UserData)
	spread := "\r\n" + strings.ReplaceAll(ignition3, ",", ",\r\n\t") + "\r\n"
	for _, saved := range []string{"\ufeff" + ignition3, spread, gzipped(ignition3)} {
		g.UserData = []byte(saved)
		assert.Equal(t, want, string(seedOf(t, g).UserData))
	}
	windows := seedOf(t, cloudinit.Guest{
		OS: cloudinit.Windows, MetaData: fullMetaData(), UserData: []byte("\ufeff" + powerShell), NetworkConfig: []byte("\ufeff{\"links\":[]}"),
	})
	assert.Equal(t, []string{powerShell, `{"links":[]}`}, []string{string(windows.UserData), string(windows.NetworkConfig)})
}

func TestEverySystemGetsItsHostNameWithoutANetworkOrUserData(t *testing.T) {
	bare := func(os cloudinit.OS) cloudinit.Seed {
		return seedOf(t, cloudinit.Guest{OS: os, MetaData: cloudinit.MetaData{InstanceID: "1", Hostname: " web-1. "}})
	}
	for _, os := range []cloudinit.OS{cloudinit.Flatcar, cloudinit.FedoraCoreOS} {
		assert.Equal(t, map[string]string{"/etc/hostname": "web-1\n"}, ignitionFiles(t, bare(os).UserData))
		assert.Equal(t, "version: 1\nconfig: []\n", string(bare(os).NetworkConfig), "Afterburn fails without it")
	}
	assert.Equal(t, "version: 2\n", string(bare(cloudinit.Talos).NetworkConfig), "Talos takes no host name without it")
	assert.Equal(t, header, string(bare(cloudinit.Talos).UserData), "Talos fails on an empty machine config")
	assert.JSONEq(t, `{"uuid":"1","hostname":"web-1"}`, string(bare(cloudinit.Windows).MetaData))
}

func TestTheInitramfsGetsTheAddressOfASoleNIC(t *testing.T) {
	g := typicalGuest(cloudinit.Flatcar)
	assert.Contains(t, string(seedOf(t, g).NetworkConfig), "address: \"192.0.2.10/24\"\n        gateway: \"192.0.2.1\"")
	g.Network.Interfaces = append(g.Network.Interfaces, cloudinit.Interface{MAC: mac(2)})
	assert.Equal(t, "version: 1\nconfig: []\n", string(seedOf(t, g).NetworkConfig))
}

func TestUserDataForAnotherSystemIsRefusedWithTheReason(t *testing.T) {
	for _, c := range []struct {
		os           cloudinit.OS
		data, reason string
	}{
		{cloudinit.Flatcar, header + "password: s3cret\n", "is a cloud-config, and Flatcar reads an Ignition config"},
		{cloudinit.Flatcar, "variant: flatcar\nversion: 1.0.0\n", "with butane"},
		{cloudinit.Flatcar, "{\"ignition\":\n{s3cret}}", "not valid JSON at line 2"},
		{cloudinit.Flatcar, `{"ignition":{"version":"3.0.0"},"storage":{"files":"s3cret"}}`, "wrong type at line 1"},
		{cloudinit.Flatcar, `{"storage":{}}`, "no ignition.version"},
		{cloudinit.Flatcar, "\xff\xfe{\x00}\x00", "save it as UTF-8"},
		{cloudinit.Flatcar, `{"ignition":{"version":"3.0.0","config":{"replace":{"source":"data:,s3cret"}}}}`, "use merge"},
		{cloudinit.Flatcar, `{"a":` + strings.Repeat("[", 100_000), "not valid JSON"},
		{cloudinit.Flatcar, gzipped(strings.Repeat(" ", cloudinit.MaxUserDataBytes+1)), "limit of 4 MiB"},
		{cloudinit.FedoraCoreOS, `{"ignition":{"version":"2.3.0"}}`, "write version 3"},
		{cloudinit.Talos, ignition3, "Talos reads a machine config"},
		{cloudinit.Talos, header, "is a cloud-config"},
		{cloudinit.Talos, "machine:\n\ttoken: s3cret\n", "line 2: the YAML is broken"},
		{cloudinit.Talos, machineConfig + "\n---\nkind: [s3cret\n", "so Talos ignores everything"},
		{cloudinit.Talos, "```yaml\nversion: v1alpha1\n```\n", "the YAML is broken"},
		{cloudinit.Windows, "\n" + powerShell, "very first line"},
		{cloudinit.Windows, "#Cloud-Config\n", "lower case"},
		{cloudinit.Windows, header + "users: [a\n", "so cloudbase-init ignores everything"},
	} {
		err := cloudinit.Guest{OS: c.os, UserData: []byte(c.data)}.Validate()
		require.ErrorContains(t, err, c.reason)
		assert.Equal(t, []string{"UserData"}, badFields(err))
		assert.NotContains(t, err.Error(), "s3cret")
	}
	assert.Empty(t, cloudinit.Guest{OS: cloudinit.Talos, UserData: []byte(machineConfig + "\n---\nkind: HostnameConfig\n")}.Lint())
	assert.Equal(t, []string{"OS"}, badFields(cloudinit.Guest{OS: "plan9"}.Validate()))
	assert.Equal(t, []string{"VendorData"}, badFields(cloudinit.Guest{OS: cloudinit.Talos, VendorData: []byte(header)}.Validate()))
}

func TestNetworkConfigBytesAreChecked(t *testing.T) {
	const nic = "version: 2\nethernets:\n  a:\n    "
	for data, reason := range map[string]string{
		"network:\n  version: 2\n  ethernets: {a: {dhcp4: true}}\n": "",
		"\ufeffversion: 1\r\nconfig: []\r\n":                        "",
		"config: disabled\n":                                        "",
		nic + "addresses: [{192.0.2.1/24: {label: a}}]\n":           "",
		"# nothing\n":                                   "holds no settings",
		"ethernets: {}\n":                               "version is missing",
		"version: 1\nethernets: {}\n":                   `needs a list under "config"`,
		"version: 2\nethernet: {}\n":                    `line 2: version 2 does not have the key "ethernet"`,
		"version: 2\nethernets:\n\ta: {}\n":             "line 3",
		nic + "addresses: [192.0.2.10]\n":               "line 4: this is not an address with its prefix length",
		nic + "match: {macaddress: 52:54:00:12:34:56}":  "as a number",
		nic + "match: {macaddress: BC:24:11:00:53:01}":  "lower case",
		nic + "match: {macaddress: bc-24-11-00-53-01}":  "not a MAC",
		nic + "match:\n":                                "nothing to find the NIC by",
		gzipped("version: 2\n"):                         "gzip",
		"version: 1\nconfig: [{mac_address: nonsense}]": "not a MAC",
		"version: 1\nconfig: [{type: Physical}]":        "type of this entry",
		"version: 1\nconfig: [{type: physical}]":        "has no name",
		"version: 1\nconfig: [{type: nameserver}]":      "",
		"version: 1\nconfig: [{<<: {type: route}}]":     "",
	} {
		err := cloudinit.Guest{NetworkConfig: []byte(data)}.Validate()
		if reason == "" {
			assert.NoError(t, err, data)
		} else {
			assert.ErrorContains(t, err, reason, data)
		}
	}
	netplan := []byte("version: 2\n")
	assert.ErrorContains(t, cloudinit.Guest{NetworkConfig: netplan, Network: dualStack()}.Validate(), "choose one")
	assert.ErrorContains(t, cloudinit.Guest{OS: cloudinit.Windows, NetworkConfig: netplan}.Validate(), "network_data.json")
	assert.ErrorContains(t, cloudinit.Guest{OS: cloudinit.Flatcar, NetworkConfig: netplan}.Validate(), "use Network")
}

func TestLintWarnsOfWhatASystemIgnores(t *testing.T) {
	windows := cloudinit.Guest{OS: cloudinit.Windows, UserData: []byte(header + "runcmd: [dir]\npackages: [git]\n")}
	windows.MetaData.Hostname = "a-very-long-host-name.example.com"
	require.NoError(t, windows.Validate())
	assert.Regexp(t, `^\[warning: line 3: cloudbase-init ignores the key "packages".* warning: .*"a-very-long-hos"`, fmt.Sprint(windows.Lint()))
	assert.Contains(t, fmt.Sprint(cloudinit.Guest{UserData: []byte(ignition3)}.Lint()), "set OS")
	talos := cloudinit.Guest{OS: cloudinit.Talos, UserData: []byte(machineConfig), NetworkConfig: []byte("version: 2\nbridges: {}\n")}
	assert.Regexp(t, `^\[warning: line 2: network-config: Talos ignores the key "bridges"; set it in the machine config\]$`, fmt.Sprint(talos.Lint()))
}

func TestASystemRefusesTheNetworkSettingsThatItWouldDrop(t *testing.T) {
	for os, fields := range map[cloudinit.OS]string{
		cloudinit.Flatcar:      "",
		cloudinit.FedoraCoreOS: "Bonds[0].Primary VRFs[0].Routes",
		cloudinit.Talos: `Interfaces[0].AcceptRA Interfaces[0].Rules Interfaces[0].SearchDomains Interfaces[0].Routes Interfaces[1].AcceptRA
			Bonds[0].Primary VRFs[0].Name`,
		cloudinit.Windows: `Interfaces[0].AcceptRA Interfaces[0].Rules Interfaces[0].SearchDomains Interfaces[0].Addresses Interfaces[0].Routes
			Interfaces[0].Routes Interfaces[1].AcceptRA Interfaces[1].Nameservers Bonds[0].Name VLANs[0].Name VRFs[0].Name`,
	} {
		got := badFields(cloudinit.Guest{OS: os, Network: new(fullNetwork(2))}.Validate())
		assert.Equal(t, strings.Fields(fields), strings.Fields(strings.ReplaceAll(strings.Join(got, " "), "Network.", "")), os)
	}
	renamed := &cloudinit.Network{Interfaces: []cloudinit.Interface{{Name: "lan"}}, VLANs: []cloudinit.VLAN{{Link: "lan", ID: 5}}}
	assert.Equal(t, []string{"Network.Interfaces[0].Name"}, badFields(cloudinit.Guest{OS: cloudinit.Talos, Network: renamed}.Validate()))
}

// As for TestOutputIsTheSameInEveryRelease, there is no switch that rewrites these files.
func TestOtherSystemsSeedsAreTheSameInEveryRelease(t *testing.T) {
	for _, os := range []cloudinit.OS{cloudinit.Flatcar, cloudinit.FedoraCoreOS, cloudinit.Talos, cloudinit.Windows} {
		assert.Equal(t, fixture(t, "golden/"+string(os)), goldenSeed(t, os), os)
	}
}

func goldenSeed(t *testing.T, os cloudinit.OS) string {
	g := typicalGuest(os)
	seed := seedOf(t, g)
	text := fmt.Sprintf("== user-data\n%s\n== meta-data\n%s\n== network-config\n%s\n", seed.UserData, seed.MetaData, seed.NetworkConfig)
	switch os {
	case cloudinit.Windows:
		text += fmt.Sprintf("== image\n%x\n", sha256.Sum256(configDrive(t, seed)))
	case cloudinit.Flatcar, cloudinit.FedoraCoreOS:
		for _, n := range richNetworks(os) {
			g.Network = &n
			files := ignitionFiles(t, seedOf(t, g).UserData)
			for _, path := range slices.Sorted(maps.Keys(files)) {
				text += "== " + path + "\n" + files[path]
			}
		}
	case cloudinit.Talos:
	}
	return text
}
