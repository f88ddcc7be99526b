package provision

import (
	"net/netip"

	"github.com/pvekit/pvekit/proxmox"
)

// AddressRange gives a VM one address, IPv4 or IPv6, that no other guest of the cluster has. The address goes into the
// seed's network settings, passes to the VM's successor, and is free once the VM is destroyed.
type AddressRange struct {
	// Network is the guest's subnet, such as 192.0.2.0/24.
	Network netip.Prefix
	// First and Last narrow the choice. Unset, they are the first and the last host address of Network.
	First, Last netip.Addr
	// Gateway makes the default route, and is never handed out.
	Gateway netip.Addr
	// Nameservers are added to those of the seed, and are never handed out.
	Nameservers []netip.Addr
	// NIC is the number of the device that gets the address, so 0 is net0.
	NIC int
	// OwnerOnly says that only this owner's VMs use the range. Without it, no address is handed out while the caller
	// cannot see every guest, or while a guest without the provisioner's tags is on a node that is offline.
	OwnerOnly bool
}

// Firewall is a VM's firewall. It is written before the first start, and kept to the spec afterwards. Each NIC gets its
// firewall flag, unless [Spec].NICs turns that off. It filters only if the datacenter's firewall is on.
type Firewall struct {
	// Options that are unset are left alone, except that Enabled then means true.
	Options proxmox.FirewallOptions
	// Rules are tried in this order. Their comments get "[pvekit]", which tells them from the rules of others.
	Rules []proxmox.FirewallRule
	// Groups are security groups of the datacenter. They are tried after Rules.
	Groups []string
	// RemoveOtherRules also removes the rules that an operator has added, or that the template had.
	RemoveOtherRules bool
}
