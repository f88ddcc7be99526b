package provision

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// addressHolder is a guest that has an address.
type addressHolder struct {
	ref       proxmox.VMRef
	name      string
	id        stored.Identity // zero without a mark or tags of its own
	tentative bool            // it has only claimed the address
	nics      map[int]proxmox.NIC
}

// addressBook is the addresses that the cluster's guests have, as far as their marks, configs and tags tell.
type addressBook struct {
	holders map[netip.Addr][]addressHolder
	unread  []proxmox.GuestResource // on nodes that are offline
	blank   []proxmox.VMRef         // perhaps being restored
}

// readAddresses reads the guests after since. With trustTags it does not read those whose tags show their address from
// a range: the tag is written with the mark, once the address is settled.
func (p *Provisioner) readAddresses(ctx context.Context, since generation, trustTags bool) (addressBook, error) {
	b := addressBook{holders: map[netip.Addr][]addressHolder{}}
	l, err := p.inventory.list(ctx, since)
	if err != nil {
		return b, err
	}
	var rows []proxmox.GuestResource
	for _, row := range l.Guests {
		addr, err := netip.ParseAddr(stored.AddressTag.Label(row.Tags))
		settled := trustTags && err == nil && !claim.Unaccounted(row) && !claim.Nameless(row)
		switch {
		case row.Template:
			continue
		case l.offline(row.Node):
			b.unread = append(b.unread, row)
		case !settled || row.Container:
			rows = append(rows, row)
		}
		if err == nil {
			b.add(addr, addressHolder{ref: row.Ref(), name: row.Name, id: stored.TaggedIdentity(row.Tags)})
		}
	}
	guests, _, err := p.scanGuests(ctx, l, rows, since)
	if err != nil {
		return b, err
	}
	for _, g := range guests {
		if g.isContainer() {
			b.addContainer(g)
		} else {
			b.addVM(g)
		}
	}
	// A guest that has gone since the listing may have passed its address to one that the listing does not have.
	for _, row := range rows {
		if len(guests) < len(rows) && mayHavePassedOn(row) && !slices.ContainsFunc(guests, func(g *vmRecord) bool { return g.Ref.ID == row.VMID }) {
			return b, retry.Conflict.Errorf("%s has gone while the addresses were read", rowLabel(row))
		}
	}
	return b, nil
}

// mayHavePassedOn is false for a guest whose tags would show its address, and for one that is still being made. No tag
// shows that of a container.
func mayHavePassedOn(row proxmox.GuestResource) bool {
	return row.Container || (claim.Unaccounted(row) && !claim.Undecided(row.Lock))
}

// add replaces what is known of the guest by its tags.
func (b *addressBook) add(addr netip.Addr, h addressHolder) {
	b.holders[addr] = append(slices.DeleteFunc(b.holders[addr], func(other addressHolder) bool { return other.ref.ID == h.ref.ID }), h)
}

// addVM also counts the mark that a copy has inherited, since it has inherited the seed too.
func (b *addressBook) addVM(vm *vmRecord) {
	if vm.Blank {
		b.blank = append(b.blank, vm.Ref)
	}
	h := addressHolder{ref: vm.Ref, name: vm.Name, nics: vm.config.NICs}
	if vm.Marked {
		h.id = vm.Mark.Identity
	}
	for _, addr := range vm.staticAddresses() {
		b.add(addr, h)
	}
	if addr, err := netip.ParseAddr(vm.Mark.Address); err == nil {
		h.tentative = vm.Mark.AddressClaimed != 0
		b.add(addr, h)
	}
}

func (b *addressBook) addContainer(ct *vmRecord) {
	if ct.Template {
		return
	}
	for _, nic := range ct.container.config.NICs {
		for _, addr := range addressesOf(nic.IP) {
			b.add(addr, addressHolder{ref: ct.Ref, name: ct.Name, nics: map[int]proxmox.NIC{0: {Bridge: nic.Bridge, VLAN: nic.VLAN}}})
		}
	}
}

// others returns the guests that have an address, but for those of an identity.
func (b *addressBook) others(addr netip.Addr, id stored.Identity) []addressHolder {
	return slices.DeleteFunc(slices.Clone(b.holders[addr]), func(h addressHolder) bool { return h.id == id })
}

// takenFrom tells which addresses an identity cannot have.
func (b *addressBook) takenFrom(id stored.Identity) func(netip.Addr) bool {
	return func(addr netip.Addr) bool { return len(b.others(addr, id)) > 0 }
}

// checkComplete fails if a guest that the book lacks may have an address of the range.
func (p *Provisioner) checkComplete(ctx context.Context, b addressBook, r AddressRange) error {
	permissions, err := p.inventory.held(ctx)
	if err != nil {
		return err
	}
	if !r.OwnerOnly && !seesAllGuests(permissions) {
		return fmt.Errorf("%w: a guest that the caller cannot see may have any address: grant VM.Audit on /vms, or set Address.OwnerOnly",
			proxmox.ErrPermission)
	}
	for _, row := range b.unread {
		if tagged := stored.OwnerTag.Label(row.Tags) != ""; !tagged && (p.untagged || !r.OwnerOnly) {
			return retry.Later.Errorf("%w: %s may have any address, since its node is offline and it has none of the provisioner's tags",
				proxmox.ErrNodeUnreachable, rowLabel(row))
		}
	}
	restore, _ := vmKind{}.taskTypes()
	for _, ref := range b.blank {
		tasks, err := p.activeTasks(ctx, []string{ref.Node}, ref.ID, func(t proxmox.UPID) bool { return t.Type() == restore })
		if err != nil {
			return err
		}
		if len(tasks) > 0 {
			return retry.Transient.Errorf("%w: %s is being restored, and its address is not known until then", proxmox.ErrLocked, ref)
		}
	}
	return nil
}

// staticAddresses lists those that the VM's seed had, and those of Proxmox's own settings.
func (m *vmRecord) staticAddresses() (addresses []netip.Addr) {
	for _, text := range m.Mark.StaticAddresses.Words() {
		if addr, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, addr)
		}
	}
	if _, generated := m.config.Disks.CloudInit(); generated && m.config.CloudInit.Custom.Network == "" {
		addresses = append(addresses, nativeAddresses(m.config.CloudInit)...)
	}
	return addresses
}

func nativeAddresses(settings proxmox.CloudInit) (addresses []netip.Addr) {
	for _, i := range slices.Sorted(maps.Keys(settings.IPConfigs)) {
		addresses = append(addresses, addressesOf(settings.IPConfigs[i])...)
	}
	return addresses
}

func addressesOf(config proxmox.IPConfig) (addresses []netip.Addr) {
	for _, prefix := range []netip.Prefix{config.IPv4, config.IPv6} {
		if prefix.IsValid() {
			addresses = append(addresses, prefix.Addr())
		}
	}
	return addresses
}

func (h addressHolder) String() string {
	if h.ref.ID == 0 {
		return "the spec " + h.name
	}
	return fmt.Sprintf("%s (%s)", h.ref, h.name)
}

// hasOneOf reports an identity that has an address of the range, which its successor would take over.
func (b *addressBook) hasOneOf(r AddressRange, id stored.Identity) bool {
	for addr, holders := range b.holders {
		if r.has(addr) && slices.ContainsFunc(holders, func(h addressHolder) bool { return h.id == id && h.ref.ID != 0 }) {
			return true
		}
	}
	return false
}
