package program

import (
	"fmt"
	"net/netip"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

const (
	publicKey       = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAILpzAeE1weycaxBHOIauDho6pkMKpjuCGkUqoNuPCjhM ops@example.com"
	vendorData      = "#cloud-config\ntimezone: UTC\n"
	script          = "#!/bin/sh\necho hello\n"
	ignition        = `{"ignition": {"version": "3.4.0"}}`
	windowsUserData = "#cloud-config\r\npackages:\r\nruncmd:\r\n  - echo hello\r\n"
	jinjaUserData   = "## template: jinja\n#cloud-config\nusers:\n  - name: capi\nruncmd:\n  - echo {{ ds.meta_data.provider_id }}\n"
	mimeUserData    = "Content-Type: multipart/mixed; boundary=\"//\"\nMIME-Version: 1.0\n\n" +
		"--//\nContent-Type: text/cloud-config\n\n" + vendorData + "\n" +
		"--//\nContent-Type: text/x-shellscript\n\n" + script + "\n--//--\n"
)

func smallConfig() cloudinit.Config {
	return cloudinit.Config{
		SSHAuthorizedKeys: []string{publicKey}, GuestAgent: true,
		RunCmd: []cloudinit.Command{{Shell: "echo typed"}},
	}
}

func typedConfig() cloudinit.Config {
	return cloudinit.Config{
		Hostname: "web-1", FQDN: "web-1.example.com", ManageEtcHosts: true, Timezone: "Europe/Lisbon",
		Users: []cloudinit.User{
			{Name: "ops", FullName: "Équipe", Sudo: cloudinit.SudoAll, SSHAuthorizedKeys: []string{publicKey + "\r\n"}},
			{Name: "no", UID: 2000, Groups: []string{"adm"}, PasswordHash: "$6$salt$abc./123"},
		},
		NoDefaultUser: true, SSHPasswordAuth: new(false), PackageUpdate: true, Packages: []string{"curl"},
		NTPServers: []string{"192.0.2.123"},
		WriteFiles: []cloudinit.WriteFile{
			{Path: "/etc/motd", Content: []byte("café #1\n\tsecond line\n")},
			{Path: "/opt/blob", Content: []byte{0, 0xff}, Mode: 0o750, Owner: "ops:ops", Defer: true},
		},
		BootCmd:     []cloudinit.Command{{Shell: "echo boot: now"}},
		RunCmd:      []cloudinit.Command{{Args: []string{"chmod", "0644", "/etc/motd"}}, {Shell: "true && true"}},
		StopOnError: true,
		Extra:       map[string]any{"growpart": map[string]any{"mode": "auto", "devices": []string{"/"}}},
	}
}

// staticNetwork leaves the MAC for the provisioner to fill in.
func staticNetwork(version int) *cloudinit.Network {
	return &cloudinit.Network{Version: version, Interfaces: []cloudinit.Interface{{Addressing: cloudinit.Addressing{
		Addresses:     []netip.Prefix{netip.MustParsePrefix("192.0.2.10/24"), netip.MustParsePrefix("2001:db8::10/64")},
		Gateway4:      netip.MustParseAddr("192.0.2.1"),
		Gateway6:      netip.MustParseAddr("2001:db8::1"),
		Nameservers:   []netip.Addr{netip.MustParseAddr("192.0.2.53")},
		SearchDomains: []string{"example.com"},
	}}}}
}

func nativeSettings() *proxmox.CloudInit {
	return &proxmox.CloudInit{
		Type: proxmox.CloudInitNoCloud, User: "ops", Password: "correct horse", SSHAuthorizedKeys: []string{publicKey},
		Nameservers: []netip.Addr{netip.MustParseAddr("192.0.2.53")}, SearchDomains: []string{"example.com"},
		Upgrade: new(false), IPConfigs: map[int]proxmox.IPConfig{0: {DHCP4: true}},
	}
}

// parts uses what a caller may read of the VM, so that a change in any of those values shows as another seed.
func parts(vm provision.VM) (cloudinit.Seed, error) {
	return cloudinit.Seed{
		UserData: fmt.Appendf(nil, "#!/bin/sh\necho %s %s %s\n", vm.Name, vm.ProviderID(), vm.Config.NICs[0].MAC),
		MetaData: fmt.Appendf(nil, "instance-id: %s\n", vm.UUID),
	}, nil
}
