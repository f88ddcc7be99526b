package proxmox_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
)

func TestACloneOfAConfigSharesNothing(t *testing.T) {
	cfg := proxmox.NewVMConfig(everyKey())
	clone := cfg.Clone()
	assert.Equal(t, cfg, clone)

	*clone.OnBoot, *clone.NICs[0].Firewall, *clone.PCI[1].PCIe = false, false, false
	clone.Tags[0], clone.CPU.Flags[0], clone.NICs[0].MAC[5], clone.Extra["kvm"] = "z", "+z", 0, "0"
	delete(clone.CloudInit.IPConfigs, 0)
	require.NoError(t, clone.Set("cores", "9"))
	assert.Len(t, clone.Changes(), 8)
	assert.Equal(t, everyKey(), cfg.Values())
}

func TestOverlayCopiesOnlyWhatIsSet(t *testing.T) {
	want := &proxmox.VMConfig{
		Cores: 4, OnBoot: new(false), Tags: []string{}, CPU: proxmox.CPU{Type: "max"},
		NICs: map[int]proxmox.NIC{0: {Bridge: "vmbr1", VLAN: proxmox.NoVLAN, Firewall: new(false)}, 1: {}},
		USB:  map[int]proxmox.USBDevice{2: {Mapping: "key"}},
		CloudInit: proxmox.CloudInit{IPConfigs: map[int]proxmox.IPConfig{
			0: {DHCP4: true}, 1: {IPv4: netip.MustParsePrefix("198.51.100.2/24")},
		}},
	}
	require.NoError(t, want.Set("cpulimit", ""))
	require.NoError(t, want.Set("vga", "qxl,novel=1"))
	require.NoError(t, want.SetCDROM("ide0", "local:iso/a.iso"))

	cfg := proxmox.NewVMConfig(everyKey())
	require.NoError(t, cfg.Overlay(want))
	assert.Equal(t, keyValues{
		"cores": "4", "onboot": "0", "tags": "", "cpu": "max,flags=+aes;-pcid,hidden=1", "cpulimit": "", "vga": "qxl,novel=1",
		"net0": "e1000=" + storedMAC + ",bridge=vmbr1,firewall=0,link_down=0,mtu=1400,queues=2,rate=12.5,trunks=20;30-39",
		"net1": "virtio", "usb2": "usb3=1,mapping=key", "ide0": "local:iso/a.iso,media=cdrom",
		"ipconfig0": "ip=dhcp,ip6=auto", "ipconfig1": "ip=198.51.100.2/24,ip6=2001:db8::10/64,gw6=2001:db8::1",
	}, newValues(cfg))

	again := proxmox.NewVMConfig(cfg.Values())
	require.NoError(t, again.Overlay(want))
	assert.Empty(t, again.Changes())
}

func TestOverlaySetsAPasswordOnlyOnce(t *testing.T) {
	want := &proxmox.VMConfig{CloudInit: proxmox.CloudInit{Password: "secret"}}
	without, with := proxmox.NewVMConfig(nil), proxmox.NewVMConfig(keyValues{"cipassword": "**********"})
	require.NoError(t, without.Overlay(want))
	require.NoError(t, with.Overlay(want))
	assert.Len(t, without.Changes(), 1)
	assert.Empty(t, with.Changes())
}

func TestAFailedOverlayLeavesTheConfigAlone(t *testing.T) {
	for _, nic := range []proxmox.NIC{{Bridge: "a,b"}, {VLAN: 5000}} {
		cfg := proxmox.NewVMConfig(everyKey())
		assert.ErrorIs(t, cfg.Overlay(&proxmox.VMConfig{Cores: 9, NICs: map[int]proxmox.NIC{0: nic}}), proxmox.ErrInvalid)
		assert.Empty(t, cfg.Changes())
	}
}

func FuzzVMConfigIsLossless(f *testing.F) {
	for key, value := range everyKey() {
		f.Add(key, value, value+",x=1")
	}
	f.Add("scsi0", "local:vm-100-disk-0,size=2G", "local:2")
	f.Fuzz(func(t *testing.T, key, stored, written string) {
		cfg := proxmox.NewVMConfig(keyValues{key: stored}).Clone()
		require.Empty(t, cfg.Changes())
		require.NoError(t, cfg.Validate())
		if key != "cipassword" && key != "lock" && key != "digest" {
			require.Equal(t, stored, cfg.Values()[key])
		}
		if cfg.Set(key, written) != nil || cfg.CloudInit.Password != "" {
			return
		}
		again := proxmox.NewVMConfig(cfg.Values())
		require.NoError(t, again.Set(key, written))
		require.Empty(t, again.Changes(), "writing %q twice is a change", written)
	})
}
