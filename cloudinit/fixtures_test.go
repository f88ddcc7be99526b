package cloudinit_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"net"
	"net/netip"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
)

const (
	publicKey  = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAILpzAeE1weycaxBHOIauDho6pkMKpjuCGkUqoNuPCjhM ops@example.com"
	secret     = "hunter2secret"
	privateKey = "-----BEGIN OPENSSH PRIVATE KEY-----\n" + secret + "\n-----END OPENSSH PRIVATE KEY-----\n"
	bom        = "\ufeff"
	header     = "#cloud-config\n"
	jinja      = "## template: jinja\n"
	ignition   = `{"ignition": {"version": "3.4.0"}, "passwd": {"users": [{"name": "core"}]}}`
	talos      = "version: v1alpha1\nmachine:\n  type: worker\n  token: " + secret + "\ncluster:\n  id: x\n"
)

var (
	addr   = netip.MustParseAddr
	prefix = netip.MustParsePrefix
)

func fixture(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return string(data)
}

func render(t testing.TB, r interface{ Render() ([]byte, error) }) []byte {
	t.Helper()
	data, err := r.Render()
	require.NoError(t, err)
	return data
}

func gzipped(s string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(s))
	_ = w.Close()
	return b.String()
}

// multipart makes a message of parts, each given with its headers.
func multipart(parts ...string) string {
	s := "Content-Type: multipart/mixed; boundary=\"//\"\nMIME-Version: 1.0\n\n"
	for _, p := range parts {
		s += "--//\n" + p + "\n"
	}
	return s + "--//--\n"
}

// badFields lists the fields that err blames.
func badFields(err error) (fields []string) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, e := range joined.Unwrap() {
			fields = append(fields, badFields(e)...)
		}
	} else if field, ok := errors.AsType[*cloudinit.FieldError](err); ok {
		fields = append(fields, field.Field)
	}
	return fields
}

// mac is made only of digits, which YAML 1.1 reads as a number unless it is quoted.
func mac(last byte) net.HardwareAddr { return net.HardwareAddr{0x52, 0x54, 0, 0x12, 0x34, last} }

func fullConfig(t testing.TB) cloudinit.Config {
	return cloudinit.Config{
		Hostname: "web-1", FQDN: "web-1.example.com", ManageEtcHosts: true, Timezone: "Europe/Lisbon",
		Users: []cloudinit.User{
			{
				Name: "ops", FullName: "Équipe", UID: 2000, Groups: []string{"adm", "docker"}, Shell: "/bin/bash",
				Sudo: cloudinit.SudoAll, SSHAuthorizedKeys: []string{publicKey}, PasswordHash: "$6$salt$abc./123",
			},
			{Name: "no", Password: "012345"},
		},
		SSHAuthorizedKeys: []string{publicKey}, SSHPasswordAuth: new(false),
		PackageUpdate: true, PackageUpgrade: true, Packages: []string{"curl"}, GuestAgent: true,
		AptSources: []cloudinit.AptSource{{
			Name: "example", Source: "deb [signed-by=$KEY_FILE] https://example.com/apt $RELEASE main",
			Key: "-----BEGIN PGP PUBLIC KEY BLOCK-----\n\nabc\n-----END PGP PUBLIC KEY BLOCK-----\n",
		}},
		YumRepos:   []cloudinit.YumRepo{{Name: "example", BaseURL: "https://example.com/rpm", GPGKeyURL: "https://example.com/key"}},
		NTPServers: []string{"192.0.2.123"}, NTPPools: []string{"pool.example.com"},
		CACerts: []string{fixture(t, "ca.crt")},
		WriteFiles: []cloudinit.WriteFile{
			{Path: "/etc/motd", Content: []byte("MIME-Version: 1.0\r\n\tcafé #1\n"), Append: true},
			{Path: "/opt/blob", Content: []byte{0, 0xff, 0x1f, 0x8b}, Mode: 0o4750, Owner: "ops:ops", Defer: true},
			{Path: "/etc/empty"},
		},
		BootCmd:     []cloudinit.Command{{Shell: "echo boot: now"}},
		RunCmd:      []cloudinit.Command{{Args: []string{"chmod", "0644", "/etc/motd"}}, {Shell: "true && true"}},
		StopOnError: true,
		Extra: map[string]any{
			"apt":      map[string]any{"preserve_sources_list": true},
			"growpart": map[string]any{"mode": "auto", "devices": []string{"/"}},
			"swap":     map[string]int64{"size": 1 << 30},
		},
	}
}

func fullMetaData() cloudinit.MetaData {
	return cloudinit.MetaData{InstanceID: "0123", Hostname: "web-1", Extra: map[string]string{"provider-id": "proxmox://1234", "zone": "no"}}
}

// fullNetwork uses everything that the version can express.
func fullNetwork(version int) cloudinit.Network {
	n := cloudinit.Network{
		Version: version,
		Interfaces: []cloudinit.Interface{
			{MAC: net.HardwareAddr{0xBC, 0x24, 0x11, 0xAA, 0xBB, 0xCC}, MTU: 9000, Addressing: cloudinit.Addressing{
				Addresses: []netip.Prefix{prefix("192.0.2.10/24"), prefix("2001:db8::10/64"), prefix("192.0.2.11/24")},
				Gateway4:  addr("192.0.2.1"), Gateway6: addr("2001:db8::1"), AcceptRA: new(false),
				Routes: []cloudinit.Route{
					{To: prefix("203.0.113.128/25"), Via: addr("192.0.2.2"), Metric: 50},
					{To: prefix("2001:db8:1::/48"), Via: addr("2001:db8::2")},
				},
				Nameservers: []netip.Addr{addr("192.0.2.53"), addr("2001:db8::53")}, SearchDomains: []string{"example.com"},
			}},
			{MAC: mac(0x51), Addressing: cloudinit.Addressing{DHCP4: true, AcceptRA: new(true)}},
			{MAC: mac(0x52)},
			{MAC: mac(0x53), Name: "spare"},
		},
		Bonds: []cloudinit.Bond{{
			Name: "bond0", Interfaces: []string{"eth2", "spare"}, Mode: cloudinit.BondTLB, Primary: "eth2", HashPolicy: "layer3+4",
			Addressing: cloudinit.Addressing{DHCP6: true},
		}},
		VLANs: []cloudinit.VLAN{{Link: "bond0", ID: 20, MTU: 1400, Addressing: cloudinit.Addressing{
			Addresses: []netip.Prefix{prefix("198.51.100.10/24")},
			Routes:    []cloudinit.Route{{To: prefix("0.0.0.0/0"), Via: addr("198.51.100.1"), Metric: 200}},
		}}},
	}
	if version == 2 {
		n.Interfaces[0].Routes = append(n.Interfaces[0].Routes,
			cloudinit.Route{To: prefix("203.0.113.0/26")},
			cloudinit.Route{To: prefix("0.0.0.0/0"), Via: addr("203.0.113.65"), Table: 7})
		n.Interfaces[0].Rules = []cloudinit.Rule{{From: prefix("192.0.2.11/32"), Mark: 3, Table: 7, Priority: 100}}
		n.Interfaces[1].Nameservers = []netip.Addr{addr("198.51.100.53")}
		n.VRFs = []cloudinit.VRF{{
			Name: "blue", Table: 500, Interfaces: []string{"bond0.20"},
			Routes: []cloudinit.Route{{To: prefix("0.0.0.0/0"), Via: addr("198.51.100.2")}},
			Rules:  []cloudinit.Rule{{To: prefix("198.51.100.0/24"), Priority: 99}},
		}}
	}
	return n
}

func fullSeed(t testing.TB) cloudinit.Seed {
	return cloudinit.Seed{
		UserData:      render(t, fullConfig(t)),
		MetaData:      render(t, fullMetaData()),
		NetworkConfig: render(t, fullNetwork(1)),
		VendorData:    []byte(header + "timezone: UTC\n"),
	}
}
