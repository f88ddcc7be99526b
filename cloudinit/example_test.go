package cloudinit_test

import (
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"

	"github.com/pvekit/pvekit/cloudinit"
)

func ExampleConfig_Render() {
	userData, err := cloudinit.Config{
		Users:  []cloudinit.User{{Name: "ops", Sudo: cloudinit.SudoAll}},
		RunCmd: []cloudinit.Command{{Args: []string{"chmod", "0644", "/etc/motd"}}},
		Extra:  map[string]any{"locale": "pt_PT.UTF-8"},
	}.Render()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(string(userData))
	// Output:
	// #cloud-config
	// users:
	//   - "default"
	//   - name: "ops"
	//     sudo: "ALL=(ALL) NOPASSWD:ALL"
	// runcmd:
	//   -
	//     - "chmod"
	//     - "0644"
	//     - "/etc/motd"
	// locale: "pt_PT.UTF-8"
}

func ExampleNetwork_Render() {
	config, err := cloudinit.Network{Interfaces: []cloudinit.Interface{{
		MAC: net.HardwareAddr{0xbc, 0x24, 0x11, 0, 0, 1},
		Addressing: cloudinit.Addressing{
			Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.10/24")},
			Gateway4:  netip.MustParseAddr("192.0.2.1"),
		},
	}}}.Render()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(string(config))
	// Output:
	// version: 1
	// config:
	//   - type: "physical"
	//     name: "eth0"
	//     mac_address: "bc:24:11:00:00:01"
	//     subnets:
	//       - type: "static"
	//         address: "192.0.2.10/24"
	//         gateway: "192.0.2.1"
}

func ExampleCombine() {
	typed := cloudinit.Config{GuestAgent: true, Users: []cloudinit.User{{Name: "ops"}}}

	userData, err := cloudinit.Combine(typed, []byte("## template: jinja\n#cloud-config\nruncmd: [kubeadm init]\n"))
	fmt.Printf("%.29s %v\n", userData, err)

	_, err = cloudinit.Combine(typed, []byte(`{"ignition": {"version": "3.4.0"}}`))
	fmt.Println(errors.Is(err, cloudinit.ErrCannotCombine))
	// Output:
	// Content-Type: multipart/mixed <nil>
	// true
}

func ExampleLint() {
	for _, finding := range cloudinit.Lint([]byte("#cloud-config\nrepo_update: true\npassword: 012345\n")) {
		fmt.Println(finding)
	}
	// Output:
	// warning: line 2: the key "repo_update" is unknown, and cloud-init ignores it; did you mean "package_update"?
	// error: line 3: YAML 1.1 reads the password as an octal number, not as text; put the value in quotes
}

func ExampleSeed_ISO() {
	image, err := cloudinit.Seed{UserData: []byte("#!/bin/sh\n"), MetaData: []byte("instance-id: web-1\n")}.ISO()
	if err != nil {
		log.Fatal(err)
	}
	seed, err := cloudinit.ReadISO(image)
	fmt.Println(len(image), seed, err)
	// Output: 49152 cloudinit.Seed{user-data 10, meta-data 19, network-config 0, vendor-data 0 bytes} <nil>
}

func ExampleSeed_Snippets() {
	files, cicustom, err := cloudinit.Seed{UserData: []byte("#!/bin/sh\n")}.Snippets("local", "web-1")
	fmt.Println(len(files), cicustom, err)
	// Output: 2 meta=local:snippets/web-1-meta.yaml,user=local:snippets/web-1-user.yaml <nil>
}

func ExampleGuest_Seed() {
	guest := cloudinit.Guest{
		OS:       cloudinit.Windows,
		UserData: []byte("#ps1_sysnative\nNew-Item C:\\ready\n"),
		MetaData: cloudinit.MetaData{InstanceID: "1f0e", Hostname: "app-1"},
	}
	seed, err := guest.Seed()
	if err != nil {
		panic(err)
	}
	image, err := seed.ConfigDrive()
	fmt.Println(string(seed.MetaData), len(image), err)

	guest.OS = cloudinit.Talos
	fmt.Println(guest.Validate())
	// Output:
	// {"uuid":"1f0e","hostname":"app-1"} 63488 <nil>
	// cloudinit: UserData: it is a script for another system, and Talos reads a machine config
}
