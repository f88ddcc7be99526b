package proxmox

import (
	"cmp"
	"context"
	"net/netip"
)

// NetworkInterface is one of a node's network devices, or an SDN vnet on it.
type NetworkInterface struct {
	Name      string         // such as "vmbr0"
	Type      string         // such as "bridge", "OVSBridge", "vnet", "bond", "eth" or "vlan"
	Active    bool           // it is up
	VLANAware bool           // a bridge that filters by VLAN
	MTU       int            // 0 if it is not configured
	Addresses []netip.Prefix // the node's own, with their prefix lengths
	Gateways  []netip.Addr   // the node's default routes through it
	Ports     []string       // of a bridge or bond
	Comment   string         // free text
}

// NetworkOptions are the optional arguments of [NodeService.Networks].
type NetworkOptions struct {
	// Bridges lists what a [NIC] can be attached to: the bridges, and the SDN vnets, which are otherwise left out.
	Bridges bool
}

// Networks returns a node's network interfaces, by name, with any changes that are not applied yet. Proxmox leaves out
// the bridges and vnets on which the caller has neither SDN.Use nor SDN.Audit.
func (s *NodeService) Networks(ctx context.Context, node string, opts NetworkOptions) ([]NetworkInterface, error) {
	f := form{}
	if opts.Bridges {
		f.set("type", "any_bridge")
	}
	rows, err := get[[]record](ctx, s.c, nodePath(node, "network"), f)
	return convert(sortedBy(rows, "iface"), networkInterfaceOf), err
}

func networkInterfaceOf(row record) NetworkInterface {
	n := NetworkInterface{
		Name: row.text("iface"), Type: row.text("type"), Active: row["active"] == "1", MTU: intOrZero(row.text("mtu")),
		VLANAware: row["bridge_vlan_aware"] == "1" || row["vlanaware"] == "1", Comment: row.text("comments"),
		Gateways: decodeAddresses(row.text("gateway") + " " + row.text("gateway6")),
		Ports:    splitList(cmp.Or(row["bridge_ports"], row["ovs_ports"], row["slaves"], row["ovs_bonds"])),
	}
	for _, key := range []string{"cidr", "cidr6"} {
		if prefix, err := netip.ParsePrefix(row.text(key)); err == nil {
			n.Addresses = append(n.Addresses, prefix)
		}
	}
	return n
}

// VNet is a network of Proxmox's SDN, which a [NIC] can name as its bridge.
type VNet struct {
	Name      string // for [NIC].Bridge
	Zone      string // the SDN zone that it belongs to
	Alias     string // a name for people
	Tag       int    // its VLAN or VXLAN ID
	VLANAware bool   // guests may use VLANs inside it
}

// VNets returns the vnets that are configured, applied or not, by name. The caller needs SDN.Audit to see one; SDN.Use
// is not enough. [NodeService.Networks] tells which ones a node has.
func (s *ClusterService) VNets(ctx context.Context) ([]VNet, error) {
	rows, err := get[[]record](ctx, s.c, pathOf("cluster", "sdn", "vnets"), nil)
	return convert(sortedBy(rows, "vnet"), func(row record) VNet {
		return VNet{
			Name: row.text("vnet"), Zone: row.text("zone"), Alias: row.text("alias"), Tag: intOrZero(row.text("tag")),
			VLANAware: row["vlanaware"] == "1",
		}
	}), err
}
