package cloudinit_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
)

// richNetworks use everything that the system takes.
func richNetworks(system cloudinit.OS) []cloudinit.Network {
	routed, bridged := fullNetwork(2), bridgedNetwork()
	if system == cloudinit.FedoraCoreOS {
		routed.Bonds[0].Primary, routed.VRFs[0].Routes, routed.VRFs[0].Rules = "", nil, nil
		bridged.Interfaces[1].Optional = false
		o := &bridged.Interfaces[1].DHCPOverrides
		o.UseDomains, o.UseNTP, o.UseMTU, o.UseHostname = nil, nil, nil, nil
	}
	return []cloudinit.Network{routed, bridged}
}

func networkFiles(t *testing.T, system cloudinit.OS, n cloudinit.Network) map[string]string {
	files := map[string]string{}
	g := cloudinit.Guest{OS: system, MetaData: cloudinit.MetaData{InstanceID: "1"}, Network: &n}
	for name, text := range ignitionFiles(t, seedOf(t, g).UserData) {
		files[path.Base(name)] = text
	}
	return files
}

// settings lists each line of an INI file behind its section.
func settings(text string) (lines []string) {
	var section string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "[") {
			section = line
		} else if line != "" {
			lines = append(lines, section+line)
		}
	}
	return lines
}

// systemd-networkd has no reader that does not also apply, so netplan's generator is the second opinion.
func TestFlatcarsUnitsSayWhatNetplansDo(t *testing.T) {
	// NICs are matched and not renamed, the MTU is set in one place, and the defaults are Flatcar's. netplan 1.1
	// keeps what is optional outside its units.
	differs := func(line string) bool {
		return slices.ContainsFunc([]string{"[Match]", "[NetDev]MTU", "[DHCP]RouteMetric=100", "[DHCP]UseMTU=true", "[Link]RequiredForOnline"},
			func(start string) bool { return strings.HasPrefix(line, start) })
	}
	// netplan 0.106 repeats the entries of lists when it has to read a file twice.
	distinct := func(text string) []string {
		lines := slices.DeleteFunc(settings(strings.ReplaceAll(text, " ", "\nDomains=")), differs)
		slices.Sort(lines)
		return slices.Compact(lines)
	}
	onDebian(t, func(t *testing.T, judge judge) {
		for _, n := range richNetworks(cloudinit.Flatcar) {
			theirs := judge("network", render(t, n))[0].Units
			ours := networkFiles(t, cloudinit.Flatcar, n)
			require.NotEmpty(t, ours)
			for name, text := range ours {
				assert.Equal(t, distinct(theirs[strings.Replace(name, "pvekit", "netplan", 1)]), distinct(text), name)
			}
		}
	})
}

func TestNetworkManagerKeepsEverySettingOfTheProfiles(t *testing.T) {
	nmcli := os.Getenv("PVEKIT_NMCLI")
	if nmcli == "" {
		t.Skip("needs nmcli: as root, export what .ci/setup/nmcli.sh prints")
	}
	// With --offline it reads a profile, checks it and prints it, and talks to no service.
	reread := func(profile string) (string, error) {
		cmd := exec.CommandContext(t.Context(), nmcli, "--offline", "connection", "modify", "connection.autoconnect", "yes")
		cmd.Stdin = strings.NewReader(profile)
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	for _, n := range richNetworks(cloudinit.FedoraCoreOS) {
		for name, profile := range networkFiles(t, cloudinit.FedoraCoreOS, n) {
			out, err := reread(profile)
			require.NoError(t, err, "%s: %s", name, out)
			respell := strings.NewReplacer(";\n", "\n", "/32 ", " ") // a list's last semicolon, and a rule's single host
			assert.Subset(t, settings(respell.Replace(out)), settings(respell.Replace(profile)), name)
		}
	}
	_, err := reread("[connection]\nid=a\ntype=ethernet\n[ipv4]\nmethod=manual\n")
	assert.Error(t, err, "the judge must be able to object")
}

func configDrive(t testing.TB, seed cloudinit.Seed) []byte {
	t.Helper()
	image, err := seed.ConfigDrive()
	require.NoError(t, err)
	return image
}

func configDriveFile(t *testing.T, seed cloudinit.Seed) string {
	name := filepath.Join(t.TempDir(), "seed.iso")
	require.NoError(t, os.WriteFile(name, configDrive(t, seed), 0o600))
	return name
}

func TestIndependentReadersAcceptTheConfigDrive(t *testing.T) {
	seed := seedOf(t, typicalGuest(cloudinit.Windows))
	seed.UserData = append(seed.UserData, strings.Repeat("# more than a sector\n", 200)...)
	image, dir := configDriveFile(t, seed), t.TempDir()
	assert.Subset(t, strings.Fields(run(t, "blkid", "-p", "-o", "export", image)), []string{"LABEL=config-2", "TYPE=iso9660"})
	assert.Contains(t, run(t, "isoinfo", "-d", "-i", image), "Joliet with UCS level 3 found")
	assert.Regexp(t, `(?s)size 56.* 2: +1 \w+ openstack.* 3: +2 \w+ latest`, run(t, "isoinfo", "-J", "-p", "-i", image))
	assert.Contains(t, run(t, "isovfy", image), "No errors found")
	run(t, "bsdtar", "-xf", image, "-C", dir)
	for name, want := range map[string][]byte{"meta_data.json": seed.MetaData, "network_data.json": seed.NetworkConfig, "user_data": seed.UserData} {
		name = "/openstack/latest/" + name
		assert.Equal(t, string(want), run(t, "isoinfo", "-x", name+";1", "-i", image), name)
		assert.Equal(t, string(want), run(t, "isoinfo", "-J", "-x", name+";1", "-i", image), name)
		got, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		assert.Equal(t, string(want), string(got), name)
	}
}

func TestCloudbaseInitReadsTheConfigDrive(t *testing.T) {
	python := os.Getenv("PVEKIT_CLOUDBASE_PYTHON")
	if python == "" {
		t.Skip("set PVEKIT_CLOUDBASE_PYTHON to a Python that can import cloudbaseinit")
	}
	g := typicalGuest(cloudinit.Windows)
	g.MetaData.Extra = map[string]string{"admin_username": "Ops", "admin_pass": `pä"ss`}
	g.Network.Interfaces = append(g.Network.Interfaces, cloudinit.Interface{MAC: mac(0x51), Addressing: cloudinit.Addressing{DHCP4: true}})
	dir := t.TempDir()
	run(t, "bsdtar", "-xf", configDriveFile(t, seedOf(t, g)), "-C", dir)

	var got struct {
		Instance             string
		Admin, Script, Calls []string
	}
	require.NoError(t, json.Unmarshal([]byte(run(t, python, "-B", "testdata/cloudbase.py", dir)), &got))
	assert.Equal(t, "0123", got.Instance)
	assert.Equal(t, []string{"Ops", `pä"ss`}, got.Admin)
	assert.Equal(t, []string{"ps1"}, got.Script)
	assert.Equal(t, []string{
		"set_host_name web-1",
		"rename_network_adapter NIC 52:54:00:12:34:50 eth0",
		"set_network_adapter_mtu eth0 9000",
		"rename_network_adapter NIC 52:54:00:12:34:51 eth1",
		"set_static_network_config eth0 192.0.2.10 24 192.0.2.1 ['192.0.2.53', '2001:db8::53']",
		"set_static_network_config eth0 2001:db8::10 64 2001:db8::1 ['192.0.2.53', '2001:db8::53']",
	}, got.Calls)
}
