package provision_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	ignitionConfig = `{"ignition":{"version":"3.4.0"},"storage":{"files":[{"path":"/etc/joined","contents":{"source":"data:,yes"}}]}}`
	driverCD       = "cephfs:iso/virtio-win.iso"
)

var otherSystems = map[cloudinit.OS]string{
	cloudinit.Flatcar: ignitionConfig, cloudinit.FedoraCoreOS: ignitionConfig,
	cloudinit.Talos: "version: v1alpha1\nmachine:\n  type: worker\n", cloudinit.Windows: "#ps1_sysnative\nNew-Item C:\\done\n",
}

// imageOf makes the template's guest that system.
func imageOf(os cloudinit.OS) func(*proxmoxtest.Config) {
	return func(cfg *proxmoxtest.Config) {
		boot := proxmoxtest.Guest{OS: proxmoxtest.GuestOS(os)}
		if os == cloudinit.Windows {
			boot.Files, cfg.VMs[0].Config["ostype"] = map[string]string{`C:\done`: ""}, "win11"
			cfg.Volumes = append(cfg.Volumes, proxmoxtest.Volume{ID: driverCD, SizeBytes: 1 << 20})
		}
		cfg.Guests = []proxmoxtest.GuestScript{{Boots: []proxmoxtest.Guest{boot}}}
	}
}

func seedFor(os cloudinit.OS) func(*provision.Spec) {
	return func(s *provision.Spec) {
		s.CloudInit = &provision.CloudInit{OS: os, UserData: []byte(otherSystems[os])}
		s.Ready.Address = guest.IPv4
	}
}

func windowsServer(s *provision.Spec) {
	seedFor(cloudinit.Windows)(s)
	s.Machine.Type, s.Firmware = "q35", provision.Firmware{SecureBoot: true, TPM: true}
	s.Attachments = []provision.Attachment{{Slot: "ide0", ISO: driverCD}}
	s.Ready.Hostname, s.Ready.Files = s.Name, []string{`C:\done`}
}

func staticAddress(address string) func(*provision.Spec) {
	return func(s *provision.Spec) {
		s.CloudInit.Network = &cloudinit.Network{Interfaces: []cloudinit.Interface{{Addressing: cloudinit.Addressing{
			Addresses: []netip.Prefix{netip.MustParsePrefix(address)},
		}}}}
	}
}

// requireGuest asks the guest itself.
func (w *world) requireGuest(vm provision.VM, hostname, address string) {
	w.Helper()
	name, err := w.client().Agent.Hostname(w.ctx, vm.Ref)
	require.NoError(w, err)
	require.Equal(w, hostname, name)
	require.Len(w, vm.Addresses, 1)
	require.Equal(w, address, vm.Addresses[0].IP.String())
}

func TestEverySystemGetsItsHostNameAndAddress(t *testing.T) {
	t.Parallel()
	for os, userData := range otherSystems {
		for way, edit := range map[string]func(*provision.Spec){
			"static": staticAddress("198.51.100.77/24"),
			"snippets": func(s *provision.Spec) {
				staticAddress("198.51.100.77/24")(s)
				s.CloudInit.Snippets = os != cloudinit.Windows
			},
			"from a range, loaded late": func(s *provision.Spec) {
				only := netip.MustParseAddr("198.51.100.77")
				s.Address = &provision.AddressRange{Network: netip.MustParsePrefix("198.51.100.0/24"), First: only, Last: only}
				s.CloudInit.UserData = nil
				s.CloudInit.LoadUserData = func(context.Context) ([]byte, error) { return []byte(userData), nil }
			},
			"customized": func(s *provision.Spec) {
				staticAddress("198.51.100.77/24")(s)
				s.CloudInit.UserData = nil
				s.Customize = func(context.Context, provision.VM) (provision.Customization, error) {
					return provision.Customization{Seed: cloudinit.Seed{UserData: []byte(userData)}}, nil
				}
			},
		} {
			t.Run(fmt.Sprint(os, "/", way), func(t *testing.T) {
				inWorld(t, demo(imageOf(os)), func(w *world) {
					spec := web(seedFor(os), edit)
					if os != cloudinit.Talos {
						spec.Ready.Hostname = "web-1"
					}
					if userData == ignitionConfig {
						spec.Ready.Files = []string{"/etc/joined"}
					}
					w.requireGuest(w.ensure(spec), "web-1", "198.51.100.77")
					assert.Empty(w, writes(w.requests(func() { w.ensure(spec) })))
					assert.Empty(w, w.warnings())
					w.requireTidy()
				})
			})
		}
	}
}

// These are the failures that CloudInit.OS is there to prevent.
func TestWithASeedForCloudInitTheOtherSystemsFail(t *testing.T) {
	t.Parallel()
	for os, userData := range otherSystems {
		inWorld(t, demo(imageOf(os)), func(w *world) {
			spec := web(seedFor(os))
			spec.CloudInit.OS, spec.Ready.Hostname, spec.Ready.Timeout = "", "web-1", 5*time.Second
			report, err := w.provisioner().Preflight(w.ctx, spec)
			require.NoError(w, err)
			assert.Regexp(w, `warning: web-1: user-data: .*set (CloudInit\.)?OS`, report.String())

			_, err = w.provisioner().Ensure(w.ctx, spec)
			if userData == ignitionConfig {
				assert.ErrorIs(w, err, guest.ErrFailed, "Afterburn needs a network-config")
			} else {
				assert.ErrorIs(w, err, guest.ErrTimeout)
				assert.ErrorContains(w, err, "the host name web-1 in place of")
			}
		})
	}
}

func TestWindowsGetsItsFirmwareItsDriverCDAndASeedThatItCanSee(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(imageOf(cloudinit.Windows)), func(w *world) {
		spec := web(windowsServer, staticAddress("198.51.100.77/24"))
		report, err := w.provisioner().Preflight(w.ctx, spec)
		require.NoError(w, err)
		assert.Empty(w, report)

		w.requireGuest(w.ensure(spec), "web-1", "198.51.100.77")
		config := w.only().Config
		assert.Equal(w, "ovmf", config["bios"])
		assert.Contains(w, config["efidisk0"], "pre-enrolled-keys=1")
		assert.Contains(w, config["tpmstate0"], "version=v2.0")
		assert.Contains(w, config["ide0"], driverCD)
		assert.Contains(w, config["ide2"], ":iso/pvekit1-", "Windows has no driver of its own for SCSI")

		spec.CloudInit.RemoveWhenReady = true
		w.ensure(spec)
		assert.Empty(w, w.seeds())
		assert.Contains(w, w.only().Config["ide0"], driverCD)
	})
}

func TestPreflightFindsASeedThatTheGuestsTypeCannotRead(t *testing.T) {
	t.Parallel()
	native := func(format proxmox.CloudInitType) func(*provision.Spec) {
		return func(s *provision.Spec) { s.CloudInit = &provision.CloudInit{Native: &proxmox.CloudInit{Type: format}} }
	}
	for _, c := range []struct {
		key, value, want string
		edit             func(*provision.Spec)
	}{
		{"ostype", "win11", "does not look for a NoCloud seed", seedFor(cloudinit.Talos)},
		{"ostype", "l26", "the seed is for Windows", seedFor(cloudinit.Windows)},
		{"ostype", "win11", "of the type nocloud", native(proxmox.CloudInitNoCloud)},
		{"ostype", "win11", "nothing to report", native("")},
		{"citype", "configdrive2", "packs the snippets as configdrive2", func(s *provision.Spec) { seedFor(cloudinit.Talos)(s); s.CloudInit.Snippets = true }},
		{"ostype", "win11", "cuts the host name", func(s *provision.Spec) { seedFor(cloudinit.Windows)(s); s.Name = "a-very-long-host-name" }},
		{"ostype", "l26", "error: web-1: spec: CloudInit.UserData: it is a cloud-config", func(s *provision.Spec) { s.CloudInit.OS = cloudinit.Flatcar }},
	} {
		inWorld(t, demo(templateHas(c.key, c.value)), func(w *world) {
			report, err := w.provisioner().Preflight(w.ctx, web(c.edit))
			require.NoError(w, err)
			assert.Contains(w, report.String(), c.want)
		})
	}
}

func TestASpecThatASystemCouldNotMeetNamesItsField(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		for _, c := range []struct {
			os    cloudinit.OS
			field string
			edit  func(*provision.Spec)
		}{
			{"plan9", "CloudInit.OS", func(*provision.Spec) {}},
			{" Talos ", "Ready.CloudInit", func(s *provision.Spec) { s.Ready.CloudInit = true }},
			{cloudinit.Talos, "Ready", func(s *provision.Spec) { s.Ready.Files = []string{"/a"} }},
			{cloudinit.Flatcar, "CloudInit.Config", func(s *provision.Spec) { s.CloudInit.Config.Timezone = "UTC" }},
			{cloudinit.Windows, "CloudInit.Snippets", func(s *provision.Spec) { s.CloudInit.Snippets = true }},
			{cloudinit.Windows, "CloudInit.RemoveWhenReady", func(s *provision.Spec) { s.CloudInit.RemoveWhenReady = true }},
			{"", "CloudInit.NetworkConfig", func(s *provision.Spec) { s.CloudInit.NetworkConfig = []byte("ethernets: {}\n") }},
			{"", "CloudInit.NetworkConfig", func(s *provision.Spec) {
				s.CloudInit.NetworkConfig, s.Address = []byte("version: 2\n"), &provision.AddressRange{Network: netip.MustParsePrefix("192.0.2.0/24")}
			}},
			{"", "CloudInit.OnChange", func(s *provision.Spec) { s.CloudInit.OnChange = "again" }},
			{"", "CloudInit.OnChange", func(s *provision.Spec) {
				s.CloudInit.OnChange, s.CloudInit.LoadUserData = provision.SeedRedeliver, func(context.Context) ([]byte, error) { return nil, nil }
			}},
		} {
			_, err := w.provisioner().Plan(w.ctx, web(seedFor(c.os), c.edit))
			var bad *provision.SpecError
			require.ErrorAs(w, err, &bad, c.field)
			require.Len(w, bad.Fields, 1, err)
			assert.Equal(w, c.field, bad.Fields[0].Field)
		}
	})
}

func TestNetworkConfigBytesPassThroughUntouched(t *testing.T) {
	t.Parallel()
	const netplan = "\ufeff# mine\r\nnetwork:\r\n  version: 2\r\n  ethernets:\r\n    lan:\r\n" +
		"      match: {macaddress: \"bc:24:11:00:53:01\"}\r\n      addresses: [198.51.100.77/24]\r\n"
	inWorld(t, demo(), func(w *world) {
		vm := w.ensure(web(func(s *provision.Spec) {
			s.NICs = map[int]proxmox.NIC{0: {MAC: net.HardwareAddr{0xbc, 0x24, 0x11, 0, 0x53, 1}}}
			s.CloudInit.NetworkConfig, s.Ready.Address = []byte(netplan), guest.IPv4
		}))
		assert.Equal(w, netplan, string(w.seedISO().NetworkConfig))
		w.requireGuest(vm, "web-1", "198.51.100.77")
	})
}

func TestAnInterfaceThatIsFoundByNameNeedsNoNIC(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web(func(s *provision.Spec) {
			s.CloudInit.Network = &cloudinit.Network{Interfaces: []cloudinit.Interface{{MatchName: "ens18"}, {MatchName: "ens19"}}}
		}))
		assert.NotContains(w, string(w.seedISO().NetworkConfig), "mac")
	})
}

// The guest's static address is this machine's loopback, so the port that is tried is the test's own.
func TestAGuestWithoutAnAgentIsReadyOnceItsPortIsOpen(t *testing.T) {
	t.Parallel()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	cfg := demo(imageOf(cloudinit.Talos), templateHas("agent", ""))
	cfg.Timing = proxmoxtest.Timing{}
	cluster := simtest.Start(t, cfg)
	spec := web(seedFor(cloudinit.Talos), staticAddress("127.0.0.1/8"))
	spec.Ready.Conditions = guest.Conditions{Port: netip.MustParseAddrPort(listener.Addr().String()).Port()}

	vm, err := provision.New(simtest.Client(t, cluster), owner).Ensure(t.Context(), spec)
	require.NoError(t, err)
	assert.True(t, vm.Ready)
	assert.Nil(t, vm.Config.Agent.Enabled)
	conn, err := listener.Accept()
	require.NoError(t, err)
	require.NoError(t, conn.Close())
}

func TestADriverCDStaysOutOfTheBootOrderOfARunningVMAfterACrash(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(imageOf(cloudinit.Windows), templateHas("ide0", "none,media=cdrom")), func(w *world) {
		spec := web(seedFor(cloudinit.Windows))
		w.ensure(spec)
		spec.Attachments = []provision.Attachment{{Slot: "ide0", ISO: driverCD}}
		w.killAfter(http.MethodPut, configPath, spec)
		require.Equal(w, "order=scsi0;ide0", w.only().Pending["boot"])
		w.ensure(spec)
		assert.NotContains(w, w.only().Config["description"], "unlisted-cds")
		w.requireTidy()
	})
}
