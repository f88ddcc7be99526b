package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// An address is taken in three parts. The VM's mark claims it; then the other guests are read; and only if none has or
// claims the address is the claim settled. Of two VMs that race, at least one sees the other's claim. The one with the
// higher ID then chooses again, and the other waits to see that.

const (
	// addressWait is how long a claim is kept against that of a VM with a higher ID, whose process may have died.
	addressWait = 20 * time.Second
	// maxNotedAddresses keeps the mark short.
	maxNotedAddresses = 8
)

// rangeAddress is the VM's address from a range, once that is settled.
func (m *vmRecord) rangeAddress() netip.Addr {
	if addr, err := netip.ParseAddr(m.Mark.Address); err == nil && m.Mark.AddressClaimed == 0 {
		return addr
	}
	return netip.Addr{}
}

// address is the VM's address from a range, or else its first static one.
func (m *vmRecord) address() netip.Addr {
	return cmp.Or(append([]netip.Addr{m.rangeAddress()}, m.staticAddresses()...)...)
}

// addressedSpec is the last result of withAddress, with what it came from.
type addressedSpec struct {
	from, spec *desired
	addr       netip.Addr
}

// withAddress returns the spec with the VM's address in its seed.
func (g *desired) withAddress(s *observed) *desired {
	addr := s.rangeAddress()
	if g.Address == nil || g.unaddressed != nil || !g.Address.Network.Contains(addr) {
		return g
	}
	if s.addressed.from != g || s.addressed.addr != addr { // a new copy would have its seed rendered again
		with := *g
		with.CloudInit, with.unaddressed = g.Address.into(*g.CloudInit, addr), g.CloudInit
		s.addressed = addressedSpec{from: g, spec: &with, addr: addr}
	}
	return s.addressed.spec
}

// staticAddresses lists those that the spec's seed names.
func (g *desired) staticAddresses() (addresses []netip.Addr) {
	c := cmp.Or(g.unaddressed, g.CloudInit, &CloudInit{})
	if c.Native != nil {
		return nativeAddresses(*c.Native)
	}
	if c.Network == nil {
		return nil
	}
	var prefixes []netip.Prefix
	for _, device := range c.Network.Interfaces {
		prefixes = append(prefixes, device.Addresses...)
	}
	for _, device := range c.Network.Bonds {
		prefixes = append(prefixes, device.Addresses...)
	}
	for _, device := range c.Network.VLANs {
		prefixes = append(prefixes, device.Addresses...)
	}
	for _, device := range c.Network.Bridges {
		prefixes = append(prefixes, device.Addresses...)
	}
	for _, prefix := range prefixes {
		addresses = append(addresses, prefix.Addr())
	}
	return addresses
}

// noteStaticAddresses is for a seed that is about to be delivered. The API cannot read its files back.
func (g *desired) noteStaticAddresses(m *stored.Mark) {
	var texts []string
	if g.CloudInit != nil && g.CloudInit.Native == nil {
		for _, addr := range g.staticAddresses() {
			texts = append(texts, addr.String())
		}
	}
	m.StaticAddresses = stored.ListOf(texts[:min(len(texts), maxNotedAddresses)])
}

// addressChange is the reason to replace a VM that may have booted without an address of the spec's range.
func (g *desired) addressChange(s *observed) Plan {
	if g.Address == nil || !s.Mark.Built || s.Mark.Adopted() || g.Address.has(s.rangeAddress()) {
		return nil
	}
	return Plan{{Field: "Address", Description: "it has no address of the range", Impact: NeedsReplacement, DestroysData: true}}
}

// takeAddress gives a VM that is not built an address of the range, or takes away one that it no longer needs.
func (g *desired) takeAddress(s *observed) ([]step, error) {
	claimed, _ := netip.ParseAddr(s.Mark.Address)
	switch {
	case s.Mark.Built, g.Address == nil && s.Mark.Address == "":
		return nil, nil
	case g.Address == nil:
		return []step{{phase: PhaseConfiguring, summary: "give up its address", do: func(ctx context.Context, e env) (result, error) {
			return result{}, g.writeAddress(ctx, e, s, netip.Addr{}, false)
		}}}, nil
	case g.Address.has(s.rangeAddress()):
		return nil, nil
	}
	next := step{
		phase:   PhaseConfiguring,
		changes: []Change{{Field: "Address", Description: "take an address of " + g.Address.Network.String(), Impact: InPlace}},
		do:      func(ctx context.Context, e env) (result, error) { return result{}, g.claimAddress(ctx, e, s) },
	}
	if g.Address.has(claimed) {
		next.summary = "check that no other guest has " + claimed.String()
		next.do = func(ctx context.Context, e env) (result, error) { return g.settleAddress(ctx, e, s, claimed) }
	}
	return []step{next}, nil
}

// writeAddress notes a claim or a settled address. The zero address notes that there is none.
func (g *desired) writeAddress(ctx context.Context, e env, s *observed, addr netip.Addr, settled bool) error {
	next, m := s.config.Clone(), s.Mark
	m.Address, m.AddressClaimed = "", 0
	if addr.IsValid() {
		m.Address = addr.String()
	}
	if addr.IsValid() && !settled {
		m.AddressClaimed = int(time.Now().Unix())
	}
	g.setMarkAndTags(next, m)
	return e.client.VMs.Update(ctx, s.Ref, next)
}

// freeAddress returns an address that no guest had when it was read, after since.
func (p *Provisioner) freeAddress(ctx context.Context, g *desired, since generation) (netip.Addr, error) {
	book, err := p.readAddresses(ctx, since, false)
	if err == nil {
		err = p.checkComplete(ctx, book, *g.Address)
	}
	if err != nil {
		return netip.Addr{}, err
	}
	return g.chooseAddress(book)
}

func (g *desired) chooseAddress(book addressBook) (netip.Addr, error) {
	own, taken := g.staticAddresses(), book.takenFrom(g.id)
	return g.Address.choose(g.id, func(addr netip.Addr) bool { return taken(addr) || slices.Contains(own, addr) })
}

// claimAddress may choose by what was read a while ago, since the claim is checked.
func (g *desired) claimAddress(ctx context.Context, e env, s *observed) error {
	addr, err := e.p.freeAddress(ctx, g, 0)
	if err != nil {
		addr, err = e.p.freeAddress(ctx, g, e.p.inventory.now())
	}
	if err != nil {
		return err
	}
	return g.writeAddress(ctx, e, s, addr, false)
}

func (g *desired) settleAddress(ctx context.Context, e env, s *observed, addr netip.Addr) (result, error) {
	book, err := e.p.readAddresses(ctx, e.p.inventory.now(), true)
	if err == nil {
		err = e.p.checkComplete(ctx, book, *g.Address)
	}
	if err != nil {
		return result{}, err
	}
	rivals := book.others(addr, g.id)
	if len(rivals) == 0 {
		return result{}, g.writeAddress(ctx, e, s, addr, true)
	}
	yields := slices.ContainsFunc(rivals, func(h addressHolder) bool { return !h.tentative || h.ref.ID < s.Ref.ID })
	if !yields && time.Since(time.Unix(int64(s.Mark.AddressClaimed), 0)).Abs() < addressWait {
		return result{wait: waitFor(PhaseConfiguring, "%s to give up its claim on %s", rivals[0].ref, addr)}, nil
	}
	other, full := g.chooseAddress(book)
	return result{}, cmp.Or(g.writeAddress(ctx, e, s, other, false), full)
}

func (c *vmCheck) checkAddress(ctx context.Context) {
	if addr := c.s.rangeAddress(); addr.IsValid() && c.starts && c.s.Mark.Built && !c.s.seenUnbuilt {
		c.checkAddressKept(addr)
	}
	if c.g.Address == nil || c.partial || c.s.Mark.Built {
		return
	}
	for i := range c.g.Address.NIC + 1 {
		needed := i == c.g.Address.NIC || c.g.CloudInit.Native == nil // a network-config lists the NICs from the first on
		if _, ok := c.config.NICs[i]; needed && !ok {
			c.fail(TopicAddress, invalid("Address.NIC: the VM would have no net%d: add it to NICs", i))
		}
	}
	if !c.fields["Address"] || c.s.Mark.AddressClaimed != 0 { // a claim that has lost is taken back by its step
		return
	}
	_, err := c.p.freeAddress(ctx, c.g, c.since())
	if errors.Is(err, ErrNoFreeAddress) || errors.Is(err, proxmox.ErrPermission) || classify(err) == retry.Later {
		c.fail(TopicAddress, err)
	} else {
		c.note(err)
	}
}

// checkAddressKept is for a VM that was restored after its address had gone to another. It goes by the tags.
func (c *vmCheck) checkAddressKept(addr netip.Addr) {
	for _, row := range c.s.cluster.Guests {
		if row.State == proxmox.VMRunning && stored.AddressTag.Label(row.Tags) == addr.String() && stored.TaggedIdentity(row.Tags) != c.g.id {
			c.fail(TopicAddress, fmt.Errorf("%w: %s (%s) runs with %s, so this VM is not started", ErrAddressInUse, rowLabel(row), row.Name, addr))
		}
	}
}
