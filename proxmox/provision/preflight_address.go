package provision

import (
	"context"
	"slices"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox"
)

// checkAddresses holds the specs' static addresses against each other and the cluster, and sees whether their ranges
// have room for all of them.
func (f *preflight) checkAddresses(ctx context.Context) error {
	if !slices.ContainsFunc(f.specs, (*desired).knowsAddress) {
		return nil
	}
	book, err := readAgain(func() (addressBook, error) { return f.p.readAddresses(ctx, f.p.inventory.now(), false) })
	if err != nil {
		f.add(Finding{Topic: TopicAddress, Severity: cloudinit.SeverityWarning, Message: "cannot check the guests' addresses: " + err.Error()})
		return ctx.Err()
	}
	for _, g := range f.specs {
		for _, addr := range g.staticAddresses() {
			for _, other := range book.others(addr, g.id) {
				if mayShareNetwork(g.config.NICs, other.nics) {
					f.fail(g, TopicAddress, "%s is also the address of %s", addr, other)
				}
			}
			book.holders[addr] = append(book.holders[addr], addressHolder{name: g.Name, id: g.id, nics: g.config.NICs})
		}
	}
	for _, vm := range f.unmade {
		g := vm.g
		if g.Address == nil || book.hasOneOf(*g.Address, g.id) {
			continue
		}
		addr, err := g.chooseAddress(book)
		if err != nil {
			f.fail(g, TopicAddress, "%v", err)
			continue
		}
		book.holders[addr] = append(book.holders[addr], addressHolder{name: g.Name, id: g.id})
	}
	return nil
}

// mayShareNetwork is false only where the NICs show that two guests are on different bridges or VLANs.
func mayShareNetwork(a, b map[int]proxmox.NIC) bool {
	for _, one := range a {
		for _, other := range b {
			if max(one.VLAN, 0) == max(other.VLAN, 0) && (one.Bridge == other.Bridge || one.Bridge == "" || other.Bridge == "") {
				return true
			}
		}
	}
	return len(a) == 0 || len(b) == 0
}
