package proxmox_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
)

type keyValues = map[string]string

const (
	storedMAC  = "BC:24:11:E0:70:3F"
	storedUUID = "313201a0-dd4c-40b2-af31-18c6f330f6cb"
	publicKey  = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA+/wAA user@example"
	encodedKey = "ssh-ed25519%20AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA%2B%2FwAA%20user%40example"
)

// newValues returns what an update would write, with "" for a removal.
func newValues(cfg *proxmox.VMConfig) keyValues {
	values := keyValues{}
	for _, change := range cfg.Changes() {
		values[change.Key] = change.New
	}
	return values
}

// everyField sets each typed field, and everyKey is the same config as Proxmox spells it.
func everyField() *proxmox.VMConfig {
	return &proxmox.VMConfig{
		Name: "web-1", Description: "café, 100%\nsecond=line", Tags: []string{"a", "b"}, OSType: "l26",
		OnBoot: new(true), Protection: new(false), Cores: 2, Sockets: 2, VCPUs: 3, NUMA: new(true), MemoryMiB: 4096,
		BalloonMiB: new(0), BIOS: proxmox.OVMF, SCSIController: "virtio-scsi-single", Boot: []string{"net0"},
		CPU:     proxmox.CPU{Type: "host", Flags: []string{"+aes", "-pcid"}, Hidden: new(true)},
		Machine: proxmox.Machine{Type: "q35", VIOMMU: "intel"},
		SMBIOS:  proxmox.SMBIOS{UUID: storedUUID, Manufacturer: "a,b=c", Product: "p", Version: "v", Serial: "s", SKU: "k", Family: "f"},
		Agent:   proxmox.AgentConfig{Enabled: new(true), Type: "virtio", TrimClonedDisks: new(true), FreezeOnBackup: new(false)},
		Display: proxmox.Display{Type: "std", MemoryMiB: 32, Clipboard: "vnc"},
		NICs: map[int]proxmox.NIC{0: {
			Model: proxmox.NICE1000, MAC: net.HardwareAddr{0xbc, 0x24, 0x11, 0xe0, 0x70, 0x3f}, Bridge: "vmbr0", VLAN: 10,
			Trunks: []string{"20", "30-39"}, Firewall: new(true), LinkDown: new(false), MTU: 1400, Queues: 2, RateMBps: 12.5,
		}},
		Serial: map[int]string{0: "socket"},
		PCI:    map[int]proxmox.PCIDevice{1: {Mapping: "gpu", PCIe: new(true), ROMBar: new(false), PrimaryGPU: new(false), MDev: "m-1"}},
		USB:    map[int]proxmox.USBDevice{2: {Host: "spice", USB3: new(true)}},
		CloudInit: proxmox.CloudInit{
			Type: proxmox.CloudInitNoCloud, User: "ops", SSHAuthorizedKeys: []string{publicKey, publicKey + "2"}, Upgrade: new(false),
			Nameservers:   []netip.Addr{netip.MustParseAddr("192.0.2.53"), netip.MustParseAddr("2001:db8::53")},
			SearchDomains: []string{"a.example", "b.example"},
			IPConfigs: map[int]proxmox.IPConfig{
				0: {IPv4: netip.MustParsePrefix("192.0.2.10/24"), Gateway4: netip.MustParseAddr("192.0.2.1"), SLAAC: true},
				1: {DHCP4: true, IPv6: netip.MustParsePrefix("2001:db8::10/64"), Gateway6: netip.MustParseAddr("2001:db8::1")},
				2: {DHCP6: true},
			},
			Custom: proxmox.CloudInitSnippets{User: "local:snippets/u.yaml", Vendor: "local:snippets/v.yaml"},
		},
		Extra: keyValues{"cpulimit": "1.5"},
	}
}

func everyKey() keyValues {
	return keyValues{
		"name": "web-1", "description": "café, 100%\nsecond=line", "tags": "a;b", "ostype": "l26", "onboot": "1",
		"protection": "0", "cores": "2", "sockets": "2", "vcpus": "3", "numa": "1", "memory": "4096", "balloon": "0",
		"bios": "ovmf", "scsihw": "virtio-scsi-single", "boot": "order=net0", "cpu": "host,flags=+aes;-pcid,hidden=1",
		"machine": "q35,viommu=intel", "vga": "std,memory=32,clipboard=vnc", "serial0": "socket", "usb2": "spice,usb3=1",
		"smbios1":  "uuid=" + storedUUID + ",manufacturer=YSxiPWM=,product=cA==,version=dg==,serial=cw==,sku=aw==,family=Zg==,base64=1",
		"agent":    "1,type=virtio,fstrim_cloned_disks=1,freeze-fs-on-backup=0",
		"net0":     "e1000=" + storedMAC + ",bridge=vmbr0,firewall=1,link_down=0,mtu=1400,queues=2,rate=12.5,tag=10,trunks=20;30-39",
		"hostpci1": "mapping=gpu,mdev=m-1,pcie=1,rombar=0,x-vga=0", "citype": "nocloud", "ciuser": "ops", "ciupgrade": "0",
		"sshkeys": encodedKey + "%0A" + encodedKey + "2", "nameserver": "192.0.2.53 2001:db8::53",
		"searchdomain": "a.example b.example", "ipconfig0": "ip=192.0.2.10/24,gw=192.0.2.1,ip6=auto",
		"ipconfig1": "ip=dhcp,ip6=2001:db8::10/64,gw6=2001:db8::1", "ipconfig2": "ip6=dhcp",
		"cicustom": "user=local:snippets/u.yaml,vendor=local:snippets/v.yaml", "cpulimit": "1.5",
	}
}

func TestEveryConfigFieldIsWrittenAndReadBack(t *testing.T) {
	require.NoError(t, everyField().Validate())
	assert.Equal(t, everyKey(), everyField().Values())

	read := proxmox.NewVMConfig(everyKey())
	assert.Empty(t, read.Changes())
	want, got := reflect.ValueOf(everyField()).Elem(), reflect.ValueOf(read).Elem()
	for field := range want.Type().Fields() {
		if field.IsExported() && field.Name != "Disks" {
			assert.Equal(t, want.FieldByIndex(field.Index).Interface(), got.FieldByIndex(field.Index).Interface(), field.Name)
		}
	}
}

func TestAValueThatCannotBeTypedIsKeptAsText(t *testing.T) {
	stored := keyValues{
		"cores": "many", "memory": "current=lots,max=4096", "onboot": "perhaps", "net0": "future=x,tag=ten,,bridge=vmbr0",
		"net99": "virtio", "ipconfig0": "ip=300.1.1.1/33", "nameserver": "192.0.2.1 dns.example", "sshkeys": "100%zz",
		"smbios1": "serial=***,base64=1", "boot": "cdn", "scsi0": "", "sata1": ",,", "agent": "=", "tags": " ", "novel": "a=b",
	}
	cfg := proxmox.NewVMConfig(stored)
	assert.Empty(t, cfg.Changes())
	require.NoError(t, cfg.Validate())
	assert.Zero(t, cfg.Cores)
	assert.Equal(t, keyValues{"net99": "virtio", "novel": "a=b"}, cfg.Extra)
	delete(stored, "scsi0")
	assert.Equal(t, stored, cfg.Clone().Values())

	cfg.MemoryMiB = 2048
	assert.Equal(t, keyValues{"memory": "current=2048,max=4096"}, newValues(cfg))
}

func TestAnEditKeepsWhatItDoesNotName(t *testing.T) {
	const nic = "virtio=" + storedMAC + ",bridge=vmbr0,host-tunnel=1,tag=5"
	for name, tc := range map[string]struct {
		key, stored, want string
		edit              func(*proxmox.VMConfig)
	}{
		"one field of a NIC": {"net0", nic, "virtio=" + storedMAC + ",bridge=vmbr1,host-tunnel=1,tag=5", func(c *proxmox.VMConfig) {
			n := c.NICs[0]
			n.Bridge = "vmbr1"
			c.NICs[0] = n
		}},
		"a whole NIC": {"net0", nic, "e1000=" + storedMAC + ",bridge=vmbr1,host-tunnel=1", func(c *proxmox.VMConfig) {
			c.NICs[0] = proxmox.NIC{Model: proxmox.NICE1000, Bridge: "vmbr1"}
		}},
		"a NIC as text": {"net0", nic, "e1000=" + storedMAC + ",bridge=vmbr1", func(c *proxmox.VMConfig) {
			require.NoError(t, c.Set("net0", "e1000,bridge=vmbr1"))
		}},
		"the CPU type": {"cpu", "cputype=kvm64,flags=+aes,phys-bits=host", "cputype=host,flags=+aes,phys-bits=host",
			func(c *proxmox.VMConfig) { c.CPU.Type = "host" }},
		"the agent": {"agent", "enabled=1,novel=2", "enabled=0,novel=2", func(c *proxmox.VMConfig) { c.Agent.Enabled = new(false) }},
		"an agent option under its new name": {"agent", "1,freeze-fs=1", "1,freeze-fs-on-backup=0",
			func(c *proxmox.VMConfig) { c.Agent.FreezeOnBackup = new(false) }},
		"all of SMBIOS": {"smbios1", "uuid=" + storedUUID, "uuid=" + storedUUID + ",serial=cw==,base64=1",
			func(c *proxmox.VMConfig) { c.SMBIOS = proxmox.SMBIOS{Serial: "s"} }},
		"SMBIOS that was not encoded": {"smbios1", "product=p,uuid=" + storedUUID, "product=cA==,uuid=" + storedUUID + ",serial=cw==,base64=1",
			func(c *proxmox.VMConfig) { c.SMBIOS.Serial = "s" }},
		"SMBIOS removed": {"smbios1", "base64=1,sku=aw==,uuid=" + storedUUID, "uuid=" + storedUUID,
			func(c *proxmox.VMConfig) { require.NoError(t, c.Set("smbios1", "")) }},
		"an old-style boot order": {"boot", "cdn", "order=scsi0", func(c *proxmox.VMConfig) { c.Boot = []string{"scsi0"} }},
		"a removed NIC":           {"net0", nic, "", func(c *proxmox.VMConfig) { delete(c.NICs, 0) }},
		"a cleared field":         {"cores", "4", "", func(c *proxmox.VMConfig) { c.Cores = 0 }},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := proxmox.NewVMConfig(keyValues{tc.key: tc.stored, "name": "kept"})
			tc.edit(cfg)
			require.NoError(t, cfg.Validate())
			assert.Equal(t, keyValues{tc.key: tc.want}, newValues(cfg))
		})
	}
}

func TestSpellingIsNotAChange(t *testing.T) {
	for _, tc := range [][4]string{ // key, stored, the same, different
		{"tags", "a;b", "B, a a", "a"},
		{"tags", " ", "", "a"},
		{"description", "text", "text \r\n\n", " text"},
		{"memory", "2048", "current=2048", "2049"},
		{"cores", "4", " 04 ", "40"},
		{"cpulimit", "1.5", "1.50", "15"},
		{"cpuunits", "10000", "20000", "9999"},
		{"onboot", "1", "Yes", "off"},
		{"agent", "enabled=1,freeze-fs=0", "on,freeze-fs-on-backup=no", "1"},
		{"cpu", "host,flags=+aes;-pcid", "flags=-pcid;+aes,cputype=host", "host"},
		{"net0", "virtio=" + storedMAC + ",bridge=vmbr0,firewall=1", "firewall=true,bridge=vmbr0,model=virtio", "virtio,bridge=vmbr0"},
		{"net0", "virtio=" + storedMAC, "virtio,macaddr=" + strings.ToLower(storedMAC), "virtio=BC:24:11:00:00:01"},
		{"smbios1", "uuid=" + storedUUID + ",sku=aw==,base64=1", "sku=k", "sku=j"},
		{"hotplug", "1", "usb,disk,network", "0"},
		{"boot", "order=scsi0;net0", "cdn,order=scsi0;net0", "order=net0;scsi0"},
		{"boot", " ", "", "cdn"},
		{"sshkeys", encodedKey + "%0A", "\ufeff" + publicKey + "\r\n", publicKey + "2"},
		{"nameserver", "192.0.2.1 2001:db8::1", "192.0.2.1,2001:DB8:0::1", "2001:db8::1 192.0.2.1"},
		{"ipconfig0", "ip6=2001:db8::1/64,ip=dhcp", "ip=dhcp,ip6=2001:DB8:0::1/64", "ip=dhcp"},
		{"startup", "order=1,up=5", "up=5,order=1", "order=2,up=5"},
		{"vmgenid", storedUUID, "1", "0"},
		{"machine", "pc-q35-9.0+pve1", "q35", "pc"},
		{"ide2", "local:iso/a.iso,media=cdrom,size=64K", "local:iso/a.iso", "local:iso/b.iso"},
		{"ide2", "none,media=cdrom", "none", "cdrom"},
		{"ide2", "local:100/vm-100-cloudinit.qcow2,media=cdrom,size=4M", "local:cloudinit", "other:cloudinit"},
		{"scsi0", "lvm:vm-100-disk-0,size=2G,ssd=1", "ssd=on,file=lvm:vm-100-disk-0", "lvm:vm-100-disk-0"},
		{"scsi0", "lvm:vm-100-disk-0,size=2G,ssd=1", "lvm:2,ssd=1,format=raw", "lvm:20,ssd=1"},
		{"efidisk0", "lvm:vm-100-disk-1,efitype=4m,ms-cert=2023,size=4M", "lvm:1,efitype=4m", "lvm:1,efitype=2m"},
	} {
		t.Run(tc[0], func(t *testing.T) {
			cfg := proxmox.NewVMConfig(keyValues{tc[0]: tc[1], "ostype": "win11"})
			require.NoError(t, cfg.Set(" "+strings.ToUpper(tc[0]), tc[2]))
			assert.Empty(t, cfg.Changes())
			require.NoError(t, cfg.Set(tc[0], tc[3]))
			assert.Len(t, cfg.Changes(), 1)
		})
	}
}

func TestFieldsAreTakenAsPeopleTypeThem(t *testing.T) {
	cfg := &proxmox.VMConfig{
		Name: " Web-1\r\n", BIOS: "OVMF", OSType: "L26 ", Machine: proxmox.Machine{Type: "Q35"}, Tags: []string{" a ", ""},
		NICs: map[int]proxmox.NIC{0: {Model: "VirtIO", Bridge: " vmbr0 "}},
	}
	require.NoError(t, cfg.Set("SCSIHW", "LSI"))
	require.NoError(t, cfg.Validate())
	assert.Equal(t, keyValues{
		"name": "Web-1", "bios": "ovmf", "ostype": "l26", "machine": "q35", "tags": "a", "net0": "virtio,bridge=vmbr0", "scsihw": "lsi",
	}, cfg.Values())
}

func TestSetUpdatesTheFieldAndKeepsEarlierEdits(t *testing.T) {
	cfg := proxmox.NewVMConfig(keyValues{"cores": "1", "hookscript": "local:snippets/h.sh"})
	cfg.Name = "edited"
	for key, value := range (keyValues{"cores": "8", "net1": "e1000,tag=7", "cdrom": "none", "hookscript": "", "kvm": "off"}) {
		require.NoError(t, cfg.Set(key, value))
	}
	assert.Equal(t, 8, cfg.Cores)
	assert.Equal(t, proxmox.NIC{Model: proxmox.NICE1000, VLAN: 7}, cfg.NICs[1])
	assert.Equal(t, keyValues{
		"name": "edited", "cores": "8", "net1": "e1000,tag=7", "ide2": "none,media=cdrom", "hookscript": "", "kvm": "0",
	}, newValues(cfg))
}

func TestRequestParametersCannotPassForSettings(t *testing.T) {
	for _, key := range []string{"delete", "force", "revert", "digest", "archive", "vmid", "lock", "vmstate", "a,unused0", ""} {
		cfg := proxmox.NewVMConfig(nil)
		assert.ErrorIs(t, cfg.Set(key, "1"), proxmox.ErrInvalid, key)
		cfg.Extra[key] = "1"
		assert.ErrorIs(t, cfg.Validate(), proxmox.ErrInvalid, key)
	}
	saved := proxmox.NewVMConfig(keyValues{"vmstate": "local:100/vm-100-state-suspend.raw"})
	clear(saved.Extra)
	assert.ErrorContains(t, saved.Validate(), "vmstate")
}

func TestValidateNamesTheKeyAndTheFault(t *testing.T) {
	nic := func(n proxmox.NIC) proxmox.VMConfig { return proxmox.VMConfig{NICs: map[int]proxmox.NIC{0: n}} }
	ci := func(c proxmox.CloudInit) proxmox.VMConfig { return proxmox.VMConfig{CloudInit: c} }
	ip := func(c proxmox.IPConfig) proxmox.VMConfig {
		return ci(proxmox.CloudInit{IPConfigs: map[int]proxmox.IPConfig{0: c}})
	}
	v4, v6 := netip.MustParsePrefix("192.0.2.10/24"), netip.MustParsePrefix("2001:db8::1/64")
	for want, cfg := range map[string]proxmox.VMConfig{
		`name: "web_1" is not a DNS name`:           {Name: "web_1"},
		`tags: "two words" would become several`:    {Tags: []string{"two words"}},
		`tags: "a/b" is not a tag`:                  {Tags: []string{"a/b"}},
		"description: has 8193 characters":          {Description: strings.Repeat("é", 8193)},
		"description: is not UTF-8":                 {Description: "\xff"},
		"cores: the number is -1":                   {Cores: -1},
		"memory: the size in MiB is 8":              {MemoryMiB: 8},
		"balloon: 2048 MiB is more than the memory": {MemoryMiB: 1024, BalloonMiB: new(2048)},
		`bios: the value is "uefi"`:                 {BIOS: "uefi"},
		`cpu: "aes" is not a list of flags`:         {CPU: proxmox.CPU{Flags: []string{"aes"}}},
		"cpu: the value of cputype must not":        {CPU: proxmox.CPU{Type: "host,hidden=1"}},
		`smbios1: "x" is not a UUID`:                {SMBIOS: proxmox.SMBIOS{UUID: "x"}},
		"net32: is out of range":                    {NICs: map[int]proxmox.NIC{32: {}}},
		"hostpci0: needs either":                    {PCI: map[int]proxmox.PCIDevice{0: {PCIe: new(true)}}},
		"scsi0: does not belong in Extra":           {Extra: keyValues{"scsi0": "local:1"}},
		"net0: the value of bridge must not":        nic(proxmox.NIC{Bridge: "vmbr0,tag=5"}),
		"net0: the VLAN is 4095":                    nic(proxmox.NIC{VLAN: 4095}),
		`net0: the model is "virtio=x"`:             nic(proxmox.NIC{Model: "virtio=x"}),
		"is not a unicast MAC":                      nic(proxmox.NIC{MAC: net.HardwareAddr{1, 0, 0, 0, 0, 1}}),
		`net0: the rate is "NaN"`:                   nic(proxmox.NIC{RateMBps: math.NaN()}),
		"ciuser: must not hold a line break":        ci(proxmox.CloudInit{User: "a\nargs: -S"}),
		"sshkeys: holds a private key":              ci(proxmox.CloudInit{SSHAuthorizedKeys: []string{"-----BEGIN OPENSSH PRIVATE KEY-----\nb3Bl"}}),
		"sshkeys: line 2 is not an OpenSSH":         ci(proxmox.CloudInit{SSHAuthorizedKeys: []string{publicKey, "~/.ssh/id.pub"}}),
		"and not a snippet":                         ci(proxmox.CloudInit{Custom: proxmox.CloudInitSnippets{User: "local:iso/x.iso"}}),
		"ip can be only one of":                     ip(proxmox.IPConfig{IPv4: v4, DHCP4: true}),
		"an IPv4 gateway needs a static":            ip(proxmox.IPConfig{DHCP4: true, Gateway4: v4.Addr()}),
		"is not an IPv4 address":                    ip(proxmox.IPConfig{IPv4: v6}),
		"is not a plain IPv6 address":               ip(proxmox.IPConfig{IPv6: v6, Gateway6: v4.Addr()}),
	} {
		err := cfg.Validate()
		assert.ErrorIs(t, err, proxmox.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
		assert.NotEmpty(t, cfg.Changes(), want)
	}
}

func TestThePasswordIsNeverPrinted(t *testing.T) {
	const secret = "hunter2-secret"
	assigned, set := &proxmox.VMConfig{CloudInit: proxmox.CloudInit{Password: secret + "\n"}}, &proxmox.VMConfig{}
	require.NoError(t, set.Set("cipassword", secret))
	var out bytes.Buffer
	for _, cfg := range []*proxmox.VMConfig{assigned, set, proxmox.NewVMConfig(keyValues{"cipassword": secret})} {
		for _, value := range []any{cfg, *cfg, cfg.CloudInit, cfg.Changes(), cfg.Values(), cfg.Validate(), cfg.Clone()} {
			fmt.Fprintf(&out, "%v %+[1]v %#[1]v %[1]s %[1]q %[1]d\n", value)
			slog.New(slog.NewJSONHandler(&out, nil)).Info("", "value", value)
			require.NoError(t, json.NewEncoder(&out).Encode(value))
		}
	}
	assert.Contains(t, out.String(), "**********")
	assert.NotContains(t, out.String(), secret)
}

func TestTheMaskedPasswordIsNeverWrittenBack(t *testing.T) {
	cfg := proxmox.NewVMConfig(keyValues{"cipassword": "**********"})
	assert.Empty(t, cfg.CloudInit.Password)
	mask, has := cfg.Get("cipassword")
	require.True(t, has)
	for _, target := range []*proxmox.VMConfig{cfg, proxmox.NewVMConfig(nil)} {
		require.NoError(t, target.Set("cipassword", mask))
		assert.Empty(t, target.Changes())
	}
	cfg.CloudInit.Password = "new"
	assert.Len(t, cfg.Changes(), 1)
	require.NoError(t, cfg.Set("cipassword", ""))
	assert.Equal(t, keyValues{"cipassword": ""}, newValues(cfg))
}

func TestChangesSayWhatWaitsForARestart(t *testing.T) {
	const nic = "virtio=" + storedMAC + ",bridge=vmbr0"
	for _, tc := range []struct {
		key, old, value, hotplug string
		waits                    bool
	}{
		{"name", "a", "b", "0", false}, {"ipconfig3", "", "ip=dhcp", "0", false}, {"cpulimit", "", "2", "0", false},
		{"cores", "1", "2", "cpu", true}, {"vcpus", "1", "2", "cpu", false}, {"vcpus", "1", "2", "", true},
		{"memory", "512", "1024", "", true}, {"memory", "512", "1024", "memory", false},
		{"balloon", "", "256", "", false}, {"balloon", "256", "0", "", true}, {"balloon", "0", "", "", true},
		{"net0", nic, "virtio,bridge=vmbr1,tag=4", "0", false}, {"net0", nic, nic + ",mtu=1400", "0", true},
		{"net0", nic, nic + ",mtu=1400", "1", false}, {"net0", "", nic, "disk", true}, {"net0", nic, "", "", false},
		{"agent", "", "1", "", true}, {"agent", "1", "1,fstrim_cloned_disks=1", "", false}, {"agent", "1", "0", "", true},
		{"usb0", "", "spice", "", false}, {"usb0", "", "spice", "disk", true}, {"hostpci0", "", "mapping=gpu", "", true},
		{"ide2", "", "none", "", true}, {"scsi2", "", "none", "", false}, {"ide2", "none,media=cdrom", "local:iso/a.iso", "0", false},
		{"ide2", "none,media=cdrom", "", "", true}, {"scsi0", "lvm:vm-1-disk-0", "lvm:vm-1-disk-0,ssd=1", "", true},
		{"scsi0", "lvm:vm-1-disk-0", "lvm:vm-1-disk-0,mbps=5", "0", false}, {"boot", "", "order=net0", "", true},
		{"hotplug", "", "disk", "", false}, {"hotplug", "", "disk,memory", "", true},
	} {
		cfg := proxmox.NewVMConfig(keyValues{"ostype": "l26", "hotplug": tc.hotplug, tc.key: tc.old})
		require.NoError(t, cfg.Set(tc.key, tc.value))
		require.Len(t, cfg.Changes(), 1, "%+v", tc)
		assert.Equal(t, tc.waits, cfg.Changes()[0].NeedsRestart, "%+v", tc)
	}
}
