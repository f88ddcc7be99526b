package qemuconf_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pvekit/pvekit/internal/qemuconf"
)

type config = map[string]string

const nic = "virtio=BC:24:11:00:00:01,bridge=vmbr0"

func TestADefaultThatIsSpeltOutGivesTheSameVM(t *testing.T) {
	for _, tc := range [][3]string{
		{"cores", "", "1"}, {"sockets", "", "01"}, {"memory", "", "512"}, {"memory", "2048", "current=2048"},
		{"agent", "", "0"}, {"agent", "1", "enabled=on,type=virtio,freeze-fs=1"}, {"cpu", "", "cputype=kvm64,hidden=0"},
		{"cpu", "host,flags=+aes;-pcid", "flags=-pcid;+aes,cputype=host"}, {"machine", "", "pc"}, {"bios", "", "SeaBIOS"},
		{"numa", "", "no"}, {"acpi", "", "1"}, {"kvm", "", "1"}, {"hotplug", "", "usb,disk,network"}, {"hotplug", "1", ""},
		{"vga", "memory=32", "std,memory=32"}, {"scsihw", "", "lsi"}, {"ostype", "", "other"}, {"boot", "", "cdn"},
		{"net0", nic, "bridge=vmbr0,firewall=0,link_down=off,model=virtio,macaddr=bc:24:11:00:00:01"},
		{"scsi0", "a:vm-100-disk-0,size=8G", "size=8G,file=a:vm-100-disk-0,backup=1,discard=ignore,ssd=0"},
		{"hostpci0", "mapping=gpu", "mapping=gpu,rombar=1,pcie=0"}, {"migrate_downtime", "", "0.10"},
		{"smbios1", "serial=a", "base64=1,serial=YQ=="}, {"tags", "B;a", "a,b"}, {"unheard-of", "x", "x"},
	} {
		assert.True(t, qemuconf.Equivalent(tc[0], tc[1], tc[2]), tc)
		assert.True(t, qemuconf.Equivalent(tc[0], tc[2], tc[1]), tc)
	}
}

func TestOtherValuesGiveAnotherVM(t *testing.T) {
	for _, tc := range [][3]string{
		{"cores", "", "2"}, {"agent", "", "1"}, {"cpu", "", "qemu64"}, {"machine", "", "q35"}, {"machine", "pc", "pc-i440fx-9.2"},
		{"acpi", "", "0"}, {"hotplug", "", "0"}, {"balloon", "", "0"}, {"vcpus", "", "1"}, {"cpuunits", "", "100"},
		{"watchdog", "", "i6300esb"}, {"audio0", "", "driver=spice"}, {"net0", nic, nic + ",firewall=1"},
		{"net0", nic, nic + ",mtu=1500"}, {"scsi0", "a:b", "a:b,backup=0"}, {"boot", "order=scsi0;net0", "order=net0;scsi0"},
		{"tablet", "", "1"}, {"localtime", "", "0"}, {"tdf", "", "0"}, {"citype", "", "nocloud"}, {"unheard-of", "", "0"},
	} {
		assert.False(t, qemuconf.Equivalent(tc[0], tc[1], tc[2]), tc)
		assert.False(t, qemuconf.Equivalent(tc[0], tc[2], tc[1]), tc)
	}
}

func TestSomeDefaultsGoByOtherKeys(t *testing.T) {
	for _, tc := range []struct {
		config             config
		key, is, otherwise string
	}{
		{config{}, "tablet", "1", "0"},
		{config{"vga": "serial0"}, "tablet", "0", "1"},
		{config{"vga": "type=qxl2"}, "tablet", "0", "1"},
		{config{"ostype": "l26"}, "localtime", "0", "1"},
		{config{"ostype": "win11"}, "localtime", "1", "0"},
		{config{"ostype": "win11"}, "tdf", "1", "0"},
		{config{"ostype": "win11", "acpi": "0"}, "tdf", "0", "1"},
		{config{"ostype": "win11"}, "citype", "configdrive2", "nocloud"},
		{config{"ostype": "wxp"}, "vga", "cirrus", "std"},
		{config{"kvm": "0"}, "cpu", "qemu64", "kvm64"},
		{config{"arch": "aarch64"}, "machine", "virt", "pc"},
	} {
		assert.True(t, qemuconf.EquivalentIn(tc.config, tc.key, "", tc.is), tc)
		assert.False(t, qemuconf.EquivalentIn(tc.config, tc.key, "", tc.otherwise), tc)
	}
}

func TestAMisspeltKeyIsUnknownAndGetsASuggestion(t *testing.T) {
	for typed, meant := range map[string]string{
		"on_boot": "onboot", "OnBoot": "onboot", "migrate-speed": "migrate_speed", "coers": "cores", "baloon": "balloon",
		"net": "net0", "host_pci1": "hostpci1", "ssh_keys": "sshkeys", "smbios": "smbios1", "rng": "rng0",
		"net32": "", "scsi31": "", "net01": "", "firmware": "", "": "", strings.Repeat("a", 1<<20): "",
	} {
		assert.False(t, qemuconf.KnownKey(typed))
		assert.Equal(t, meant, qemuconf.Suggest(typed), "%.20s", typed)
	}
}

func TestWhatOnlyRootMayWrite(t *testing.T) {
	for _, tc := range [][3]string{
		{"args", "", "-x"}, {"affinity", "0-3", ""}, {"hookscript", "", "local:snippets/a"}, {"hugepages", "", "2"},
		{"arch", "", "x86_64"}, {"vmgenid", "", "1"}, {"parallel0", "", "/dev/parport0"}, {"serial0", "/dev/ttyS0", "socket"},
		{"hostpci0", "", "0000:01:00"}, {"hostpci0", "host=01:00", "mapping=gpu"}, {"hostpci0", "", "mapping=gpu,romfile=a"},
		{"usb0", "", "host=1234:5678"}, {"scsi1", "", "/dev/sdb"}, {"scsi1", "", "a:0,import-from=/tmp/a.raw"},
	} {
		assert.True(t, qemuconf.RootOnly(tc[0], tc[1], tc[2]), tc)
	}
	for _, tc := range [][3]string{
		{"args", "-x", "-x"}, {"cores", "", "2"}, {"serial0", "", "socket"}, {"serial0", "socket", ""}, {"usb0", "", "SPICE"},
		{"usb0", "", "mapping=key"}, {"hostpci0", "", "mapping=gpu"}, {"scsi1", "/dev/sdb", ""}, {"on_boot", "", "1"},
	} {
		assert.False(t, qemuconf.RootOnly(tc[0], tc[1], tc[2]), tc)
	}
}

func TestPrivilegesGoByTheKey(t *testing.T) {
	for key, want := range map[string]string{
		"numa": "VM.Config.CPU", "numa1": "VM.Config.CPU", "shares": "VM.Config.Memory", "bios": "VM.Config.Options",
		"machine": "VM.Config.HWType", "boot": "VM.Config.Disk", "virtiofs0": "VM.Config.Disk", "freeze": "VM.PowerMgmt",
		"ipconfig0": "VM.Config.Cloudinit VM.Config.Network", "args": "", "nonsense": "",
	} {
		assert.Equal(t, want, strings.Join(qemuconf.Privileges(key), " "), key)
	}
}

func TestScalarValuesAreChecked(t *testing.T) {
	for _, tc := range [][3]string{
		{"onboot", " Yes", ""}, {"onboot", "2", "one of 0, 1"}, {"cpulimit", "0.5", ""}, {"cpulimit", "129", "at most 128"},
		{"cpulimit", "NaN", "must be a number"}, {"shares", "1.5", "whole number"}, {"cpuunits", "0", "at least 1"},
		{"ostype", "L26", ""}, {"ostype", "linux", "l26"}, {"hotplug", "0", ""}, {"hotplug", "disk,nic", `"nic"`},
		{"startdate", "2006-06-17", ""}, {"startdate", "today", "now"}, {"serial1", "tcp", "socket"}, {"cores", "", ""},
		{"args", "anything", ""},
	} {
		if err := qemuconf.Check(tc[0], tc[1]); tc[2] == "" {
			assert.NoError(t, err, tc)
		} else {
			assert.ErrorContains(t, err, tc[2], tc)
		}
	}
}

func TestADisksOptionAppliesLiveOnlyIfTheGuestGetsItOrNeverSeesIt(t *testing.T) {
	const disk = "a:vm-100-disk-0,size=8G"
	for _, option := range strings.Fields("backup=0 replicate=0 mbps_rd=5 iops=9 bps_max_length=3") {
		assert.True(t, qemuconf.AppliesLive(nil, "scsi0", disk, disk+","+option), option)
	}
	for _, option := range strings.Fields("serial=a wwn=0x1 werror=stop detect_zeroes=0 snapshot=1 cache=none ssd=1 later=1") {
		assert.False(t, qemuconf.AppliesLive(nil, "scsi0", disk, disk+","+option), option)
	}
}
