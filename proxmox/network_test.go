package proxmox_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestANodesBridgesIncludeTheVNetsThatTheCallerMayUse(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		vmbr0 := proxmox.NetworkInterface{
			Name: "vmbr0", Type: "bridge", Active: true, Ports: []string{"eno1"},
			Addresses: []netip.Prefix{netip.MustParsePrefix("127.0.0.2/8")},
		}
		blue := proxmox.NetworkInterface{Name: "blue", Type: "vnet", Active: true, VLANAware: true}
		user := l.withGrants(proxmoxtest.Grant{Path: "/sdn/zones/lab", Privileges: []string{"SDN.Use"}})
		for client, want := range map[*proxmox.Client][]proxmox.NetworkInterface{l.Client: {blue, vmbr0}, user: {blue}} {
			bridges, err := client.Nodes.Networks(l.ctx, "pve2", proxmox.NetworkOptions{Bridges: true})
			require.NoError(t, err)
			assert.Equal(t, want, bridges)
		}
		all, err := l.Nodes.Networks(l.ctx, "pve2", proxmox.NetworkOptions{})
		require.NoError(t, err)
		assert.Equal(t, []proxmox.NetworkInterface{{Name: "eno1", Type: "eth", Active: true}, vmbr0}, all)

		vnets, err := l.Cluster.VNets(l.ctx)
		require.NoError(t, err)
		assert.Equal(t, []proxmox.VNet{{Name: "blue", Zone: "lab", Tag: 7, VLANAware: true}, {Name: "red", Zone: "edge"}}, vnets)
	}, func(cfg *proxmoxtest.Config) {
		cfg.VNets = []proxmoxtest.VNet{{Name: "red", Zone: "edge", Nodes: []string{"pve1"}}, {Name: "blue", Zone: "lab", Tag: 7, VLANAware: true}}
	})
}

func TestMappingsSayWhichNodesHaveTheDevice(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		pci, err := l.Cluster.PCIMappings(l.ctx)
		require.NoError(t, err)
		require.Len(t, pci, 1)
		assert.Equal(t, []string{"pve1", "pve2"}, pci[0].Nodes())
		usb, err := l.Cluster.USBMappings(l.ctx)
		require.NoError(t, err)
		assert.Equal(t, []proxmox.DeviceMapping{{Name: "key", Devices: []proxmox.MappedDevice{{Node: "pve3", Path: "1-1", ID: "1af4:1100"}}}}, usb)
	}, withMappings)
}

func TestReplicationJobsAreReadWithTheirState(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		job := proxmox.Replication{ID: "100-0", VMID: 100, Source: "pve1", Target: "pve3"}
		jobs, err := l.Cluster.Replications(l.ctx)
		require.NoError(t, err)
		assert.Equal(t, []proxmox.Replication{job}, jobs)
		states, err := l.Nodes.Replications(l.ctx, "pve1")
		require.NoError(t, err)
		require.Len(t, states, 1)
		assert.Equal(t, job, states[0].Replication)
		assert.True(t, states[0].NextSync.After(states[0].LastSync))
	}, func(cfg *proxmoxtest.Config) {
		cfg.Replications = []proxmoxtest.Replication{{VMID: 100, Target: "pve3"}}
	})
}
