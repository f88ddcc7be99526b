package provision_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func withRange(first, last string) func(*provision.Spec) {
	return func(s *provision.Spec) {
		s.Address = &provision.AddressRange{
			Network: netip.MustParsePrefix("192.0.2.0/24"), Gateway: netip.MustParseAddr("192.0.2.1"),
			First: netip.MustParseAddr(first), Last: netip.MustParseAddr(last),
		}
	}
}

func withStaticAddress(prefix string) func(*provision.Spec) {
	return func(s *provision.Spec) {
		s.CloudInit.Network = &cloudinit.Network{Interfaces: []cloudinit.Interface{{
			Addressing: cloudinit.Addressing{Addresses: []netip.Prefix{netip.MustParsePrefix(prefix)}},
		}}}
	}
}

func TestAnAddressReachesTheGuestStaysWithItsSuccessorAndIsFreed(t *testing.T) {
	t.Parallel()
	handMade := stranger(100, "by-hand")
	handMade.Config["ide2"], handMade.Config["ipconfig0"] = "local-lvm:cloudinit", "ip=192.0.2.2/24"
	container := proxmoxtest.VM{VMID: 101, Node: "pve2", Container: true, Config: map[string]string{"net0": "name=eth0,bridge=vmbr0,ip=192.0.2.3/24"}}
	inWorld(t, demo(withVMs(handMade, container)), func(w *world) {
		p, spec := w.provisioner(), web(withRange("192.0.2.0", "192.0.2.4"))
		first := w.ensure(spec)
		require.Equal(w, "192.0.2.4", first.Address.String())
		require.Regexp(w, `(?s)192\.0\.2\.4/24.*192\.0\.2\.1`, string(w.seedISO().NetworkConfig))
		w.requireSettled(spec)

		second := web(named("web-2"), withRange("192.0.2.0", "192.0.2.4"))
		full := w.requireAgreement(p, second).err
		require.ErrorIs(w, full, provision.ErrNoFreeAddress)
		require.False(w, provision.IsPermanent(full))

		spec = web(withRange("192.0.2.2", "192.0.2.250"), otherSeed)
		spec.Replacement.Allow = true
		require.NotEqual(w, first.Ref, w.ensure(spec).Ref)
		got, err := p.Get(w.ctx, web())
		require.NoError(w, err)
		require.Equal(w, first.Address, got.Address)

		withRange("192.0.2.9", "192.0.2.9")(&spec)
		require.Equal(w, "192.0.2.9", w.ensure(spec).Address.String(), "a successor leaves a range that the spec has left")
		require.Equal(w, first.Address, w.ensure(second).Address)
	})
}

func TestARecreatedVMKeepsItsAddress(t *testing.T) {
	t.Parallel()
	failsOnce := func(cfg *proxmoxtest.Config) {
		cfg.Guests = []proxmoxtest.GuestScript{{Name: "web-1", Boots: []proxmoxtest.Guest{{Outcome: proxmoxtest.GuestRuncmdFailed}, {}}}}
	}
	for _, lastVMID := range []int{100, 101} { // with and without room for both VMs
		inWorld(t, demo(failsOnce), func(w *world) {
			// The address that web-1 would choose first is taken at first, and is free when its successor is made.
			spec, other := web(within(100, lastVMID), withRange("192.0.2.10", "192.0.2.11")), provision.New(w.client(), "other")
			preferred := w.ensure(web(poweredOff, withRange("192.0.2.10", "192.0.2.11"))).Address
			require.NoError(w, w.provisioner().Destroy(w.ctx, web()))
			blocker := web(named("blocker"), poweredOff, withRange(preferred.String(), preferred.String()))
			_, err := other.Ensure(w.ctx, blocker)
			require.NoError(w, err)
			w.AddFault(proxmoxtest.Fault{Path: startPath, Nth: 1, Hook: func(proxmoxtest.Request) { assert.NoError(w, other.Destroy(w.ctx, blocker)) }})

			spec.Ready.CloudInit, spec.Ready.Recreate = true, 1
			vm := w.ensure(spec)
			require.Equal(w, 2, w.count("POST", startPath))
			require.True(w, vm.Address.IsValid())
			require.NotEqual(w, preferred, vm.Address)
		})
	}
}

func TestAnIPv6AddressGoesIntoNativeSettings(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(func(s *provision.Spec) {
			s.CloudInit = &provision.CloudInit{Native: &proxmox.CloudInit{IPConfigs: map[int]proxmox.IPConfig{0: {DHCP4: true}}}}
			s.Address = &provision.AddressRange{
				Network: netip.MustParsePrefix("2001:db8::/64"), Gateway: netip.MustParseAddr("fe80::1"),
				Nameservers: []netip.Addr{netip.MustParseAddr("2001:db8::53")},
			}
		})
		vm := w.ensure(spec)
		require.True(w, spec.Address.Network.Contains(vm.Address))
		for _, part := range []string{"ip=dhcp", "gw6=fe80::1", fmt.Sprintf("ip6=%s/64", vm.Address)} {
			require.Contains(w, w.only().Config["ipconfig0"], part)
		}
		require.Equal(w, "2001:db8::53", w.only().Config["nameserver"])
		require.Equal(w, proxmox.IPConfig{DHCP4: true}, spec.CloudInit.Native.IPConfigs[0], "the caller's spec was changed")
		w.requireSettled(spec)
	})
}

func TestRivalsOfSeveralOwnersFillARangeWithoutADuplicate(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		inWorld(t, demo(func(cfg *proxmoxtest.Config) { cfg.Seed, cfg.Timing.Jitter = seed, 0.2*float64(seed) }), func(w *world) {
			results := make([][]provision.Result, 3)
			var wg sync.WaitGroup
			for i := range results {
				var opts []provision.Option
				if i == 0 {
					opts = append(opts, provision.WithoutTags())
				}
				p := provision.New(w.client(), fmt.Sprint("owner-", i), opts...)
				wg.Go(func() {
					results[i] = p.EnsureAll(w.ctx, fleet(fmt.Sprint("vm", i), 2, withRange("192.0.2.10", "192.0.2.15")))
				})
			}
			wg.Wait()
			addresses := map[netip.Addr]bool{}
			for _, r := range slices.Concat(results...) {
				require.NoError(w, r.Err)
				addresses[r.VM.Address] = true
			}
			require.Len(w, addresses, 6)
		})
	}
}

func TestTheClaimOfADeadProcessCostsOnlyItsAddress(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		one := withRange("192.0.2.10", "192.0.2.10")
		low, high := web(one, within(100, 100)), web(one, within(200, 200), named("web-2"))
		w.killAfter("PUT", configPath, high)
		// The rival's claim lands between this VM's choice and its check.
		w.AddFault(proxmoxtest.Fault{Method: "PUT", Path: "/nodes/*/qemu/100/config", Nth: 2, Hook: func(proxmoxtest.Request) {
			rival, _ := w.VM(200)
			require.NoError(w, w.SetVMConfig(200, "description", strings.TrimSpace(rival.Config["description"])+" address=192.0.2.10 address-claimed=1"))
		}})
		_, err := w.provisioner().Ensure(w.ctx, low)
		require.ErrorIs(w, err, provision.ErrNoFreeAddress)
		require.Equal(w, "192.0.2.10", w.ensure(high).Address.String())
	})
}

func TestNoAddressIsHandedOutOnAPartialView(t *testing.T) {
	t.Parallel()
	hidden := stranger(100, "hidden")
	hidden.Node = "pve3"
	inWorld(t, demo(templateInPool, withVMs(hidden)), func(w *world) {
		two := withRange("192.0.2.10", "192.0.2.11")
		limited, spec := w.provisioner(w.token(w.leastGrants())), web(inPool, two, on("pve3"))
		require.ErrorContains(w, w.requireAgreement(limited, spec).err, "grant VM.Audit on /vms, or set Address.OwnerOnly")
		spec.Address.OwnerOnly = true
		first, err := limited.Ensure(w.ctx, spec)
		require.NoError(w, err)

		require.NoError(w, w.SetNodeDown("pve3", true))
		time.Sleep(time.Minute)
		spec = web(two, named("web-2"))
		_, err = w.provisioner().Ensure(w.ctx, spec)
		require.ErrorIs(w, err, proxmox.ErrNodeUnreachable)
		spec.Address.OwnerOnly = true
		require.NotEqual(w, first.Address, w.ensure(spec).Address)
		spec.Name = "web-3"
		_, err = w.provisioner().Ensure(w.ctx, spec)
		require.ErrorIs(w, err, provision.ErrNoFreeAddress, "the tag speaks for the VM that is offline")
	})
}

func TestARestoredVMDoesNotStartWithAnAddressThatHasGoneToAnother(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withBackups), func(w *world) {
		spec := web(withRange("192.0.2.10", "192.0.2.10"))
		ref := w.ensure(spec).Ref
		archive := w.backUp(ref)
		require.NoError(w, w.provisioner().Destroy(w.ctx, spec))
		w.ensure(web(withRange("192.0.2.10", "192.0.2.10"), named("web-2")))
		w.await(w.beginRestore(ref, archive), nil)
		require.ErrorIs(w, w.requireAgreement(w.provisioner(), spec).err, provision.ErrAddressInUse)
	})
}

func TestPreflightFindsDuplicateAddressesAndRangesThatAreTooSmall(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		static, one := withStaticAddress("192.0.2.7/24"), withRange("192.0.2.7", "192.0.2.8")
		onVLAN := func(s *provision.Spec) { s.NICs = map[int]proxmox.NIC{0: {Bridge: "vmbr0", VLAN: 5}} }
		findings := func(specs ...provision.Spec) (messages []string) {
			report, err := w.provisioner().Preflight(w.ctx, specs...)
			require.NoError(w, err)
			for _, f := range report {
				if f.Topic == provision.TopicAddress {
					messages = append(messages, f.Name+": "+f.Message)
				}
			}
			return messages
		}
		require.Equal(w, []string{"b: 192.0.2.7 is also the address of the spec a"}, findings(web(named("a"), static), web(named("b"), static)))

		vm := w.ensure(web(static))
		require.Equal(w, "192.0.2.7", vm.Address.String())
		require.Empty(w, findings(web(static)))
		require.Empty(w, findings(web(named("b"), static, onVLAN)))
		require.Equal(w, []string{fmt.Sprintf("b: 192.0.2.7 is also the address of %s (web-1)", vm.Ref)}, findings(web(named("b"), static)))
		require.Empty(w, findings(web(named("a"), one)))
		require.Len(w, findings(web(named("a"), one), web(named("b"), one)), 1)
	})
}
