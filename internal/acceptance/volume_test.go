//go:build acceptance

package acceptance

import (
	"context"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

func TestNamedVolume(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		spec, first := r.served(t, "keeper")
		spec.Volumes = []provision.Volume{{Name: "data", Slot: "scsi1", Storage: spec.Disks[0].Storage, Size: 8 * disks.MiB}}
		spec.Volumes[0].Options.Format = spec.Disks[0].Options.Format
		t.Cleanup(func() { // it comes before the run's own, and a volume goes only after its VM
			ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
			defer cancel()
			assert.NoError(t, r.provisioner.Destroy(ctx, spec))
			assert.NoError(t, r.provisioner.DeleteVolume(ctx, "data"))
		})
		var id disks.VolumeID
		step(t, "a running VM takes it", func(t *testing.T) {
			vm, err := r.provisioner.Ensure(r.ctx, spec)
			require.NoError(t, err)
			id = vm.Volumes["data"]
			assert.EqualValues(t, id, volumeIn(t, vm, "scsi1"))
			r.settled(t, spec, vm)
			require.ErrorIs(t, r.provisioner.DeleteVolume(r.ctx, "data"), provision.ErrVolumeInUse)
		})
		step(t, "a successor takes it, and it grows", func(t *testing.T) {
			spec.Generation, spec.Replacement.Allow, spec.Volumes[0].Size = "2", true, 12*disks.MiB
			vm, err := r.provisioner.Ensure(r.ctx, spec)
			require.NoError(t, err)
			require.NotEqual(t, first.Ref, vm.Ref)
			volumes, err := r.provisioner.Volumes(r.ctx)
			require.NoError(t, err)
			require.Len(t, volumes, 1)
			assert.Equal(t, []any{id, 12 * disks.MiB, vm.Ref}, []any{volumes[0].ID, volumes[0].Size, volumes[0].AttachedTo})
		})
		step(t, "it is detached and deleted", func(t *testing.T) {
			spec.Volumes[0].Detach = true
			vm, err := r.provisioner.Ensure(r.ctx, spec)
			require.NoError(t, err)
			require.Empty(t, vm.Volumes)
			require.NoError(t, r.provisioner.DeleteVolume(r.ctx, "data"))
			volumes, err := r.provisioner.Volumes(r.ctx)
			require.NoError(t, err)
			assert.Empty(t, volumes)
		})
	})
}

// The VM stays off, so its address is never on the wire.
func TestFirewallAndAddress(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		on := r.storesFor(t, proxmox.ContentImages)[0]
		ssh := proxmox.FirewallRule{Direction: "in", Action: "accept", Macro: "ssh", Source: "192.0.2.0/24, 198.51.100.7", Comment: "für ops # 1"}
		web := proxmox.FirewallRule{Direction: "in", Action: "ACCEPT", Protocol: "TCP", DestinationPort: "80,8000:8099", NIC: "net0"}
		ping := proxmox.FirewallRule{Direction: "out", Action: "DROP", Protocol: "icmp", ICMPType: "echo-request", LogLevel: "info"}
		bridges, err := r.client.Nodes.Networks(r.ctx, on.node, proxmox.NetworkOptions{Bridges: true})
		require.NoError(t, err)
		if len(bridges) == 0 {
			t.Skip("these credentials see no bridge")
		}
		spec := r.spec("filtered", provision.Blank{})
		spec.Placement.Nodes, spec.NICs = []string{on.node}, map[int]proxmox.NIC{0: {Bridge: bridges[0].Name, LinkDown: new(true)}}
		spec.CloudInit = &provision.CloudInit{Native: &proxmox.CloudInit{}, Storage: on.Name}
		spec.Address = &provision.AddressRange{Network: netip.MustParsePrefix("2001:db8:17::/64"), OwnerOnly: true}
		spec.Firewall = &provision.Firewall{Options: proxmox.FirewallOptions{PolicyIn: "DROP", DHCP: new(false)}, Rules: []proxmox.FirewallRule{ssh, web}}
		vm, err := r.provisioner.Ensure(r.ctx, spec)
		require.NoError(t, err)
		assert.Equal(t, new(true), vm.Config.NICs[0].Firewall)
		assert.Equal(t, netip.PrefixFrom(vm.Address, 64), vm.Config.CloudInit.IPConfigs[0].IPv6)
		r.settled(t, spec, vm)

		require.NoError(t, r.client.Firewall.AddRule(r.ctx, vm.Ref, proxmox.FirewallRule{Direction: "in", Action: "DROP", Comment: "by hand"}))
		spec.Firewall.Rules = []proxmox.FirewallRule{web, ping, ssh}
		vm, err = r.provisioner.Ensure(r.ctx, spec)
		require.NoError(t, err)
		rules, err := r.client.Firewall.Rules(r.ctx, vm.Ref)
		require.NoError(t, err)
		var got []string
		for _, rule := range rules {
			assert.False(t, rule.Disabled)
			got = append(got, rule.Protocol+rule.Macro+" "+rule.Comment)
		}
		assert.Equal(t, []string{" by hand", "tcp [pvekit]", "icmp [pvekit]", "SSH für ops # 1 [pvekit]"}, got)
		r.settled(t, spec, vm)
	})
}
