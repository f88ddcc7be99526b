package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// checkPlace holds the VM against the new node.
func (m *vmMove) checkPlace(ctx context.Context, c *moveCheck, online bool) error {
	if err := m.checkFit(ctx, c, online); err != nil {
		return err
	}
	for _, check := range []func(context.Context){c.checkCPU, c.checkMappings, c.checkFiles} {
		check(ctx)
	}
	c.checkArrivals(ctx, append(c.copies(online), c.s.mountCopies(c.node, c.opts.Storage)...))
	if c.s.status.HAManaged {
		if err := m.p.checkHAMove(ctx, c.s, m.node); errors.Is(err, proxmox.ErrPermission) {
			c.warn(TopicPrivilege, "without Sys.Audit on / nothing shows whether HA will leave the %s on %s", c.s.Noun, m.node)
		} else if err != nil {
			return err
		}
	}
	if err := m.vm.checked.report(ctx, m.env(), dryRun{problems: c.problems}); err != nil {
		return unfitNode("%w", err)
	}
	return nil
}

// isMirrored reports a drive that QEMU copies itself, with every zero, and between storages of any type.
func isMirrored(drive disks.Drive, online bool) bool {
	return online && drive.IsDisk() && drive.Slot() != tpmSlot && drive.Slot().Bus() != disks.Unused
}

func (c *moveCheck) copies(online bool) []diskCopy {
	var copies []diskCopy
	for _, drive := range c.s.localDrives() {
		if drive.Kind() != disks.KindCloudInit && !isMirrored(drive, online) {
			size, _ := drive.Size()
			copies = append(copies, diskCopy{
				kind: byMigration, slot: drive.Slot(), node: c.node, storage: cmp.Or(c.opts.Storage, storageOf(drive)), size: size,
			})
		}
	}
	return copies
}

// checkArrivals refuses copies that an LVM-thin pool would damage: it does not zero, or it may fill up, which Proxmox
// does not report.
func (c *vmCheck) checkArrivals(ctx context.Context, copies []diskCopy) {
	total := map[string]disks.Size{}
	for _, cp := range onThinPools(c.s.cluster, copies) {
		total[cp.storage] += cp.size
		if s, found, _ := c.storageStatus(ctx, cp.storage); found && !hasRoom(s, total[cp.storage]) {
			c.add(problem{topic: TopicCapacity, err: noRoom(cp, s, total[cp.storage]), warning: c.p.thin.acceptsRisk})
		}
		switch pool := c.thinPool(ctx, cp.node, cp.storage); {
		case pool.zeroes:
		case pool.mayBeKnownSoon():
			c.fail(TopicStorage, pool.unknown)
		case pool.unknown != nil:
			c.warn(TopicStorage, "cannot tell whether %s zeroes new chunks, since %v. If it does not, %s may be damaged", pool, pool.unknown, cp)
		case c.p.thin.acceptsRisk:
			c.warnOfPool(pool, cp.String()+" may leave old data in the disk")
		default:
			c.fail(TopicStorage, fmt.Errorf("%w: %s does not zero new chunks, so %s would leave old data in it. Run `%s` there, "+
				"or accept the risk with WithUnsafeCopies", ErrUnsafeCopy, pool, cp, pool.fixCommand()))
		}
	}
}

// requestFor asks placement about a config as it is, without its drives.
func (g *desired) requestFor(l *listing, vm *vmRecord) placementRequest {
	w := newPlacementRequest(l, g)
	w.Seed, w.PreferShared = placement.Seed{}, false
	w.Group = cmp.Or(w.Group, vm.Mark.Group)
	w.CPUs, w.MemoryMiB = size(vm.config)
	w.Bridges, w.PCIMappings = bridgesOf(vm.config), pciMappings(vm.config)
	return w
}

// checkFit asks placement for the rules, the room, the bridges and the storages.
func (m *vmMove) checkFit(ctx context.Context, c *moveCheck, online bool) error {
	s, g := c.s, m.vm.spec
	w := g.requestFor(s.cluster, s.vmRecord)
	if m.opts.IgnoreRules {
		w.Rules = placement.Rules{}
	} else if !allows(w.Rules, m.node) {
		return unfitNode("the spec's Placement does not allow %s", m.node)
	}
	w.Nodes, w.ExcludeNodes, w.NoMigration = []string{m.node}, nil, false
	w.Existing = &placement.Source{VMID: s.Ref.ID, Node: s.Ref.Node}
	for _, v := range sourceOf(s.vmRecord).Volumes {
		drive, _ := s.config.Disks.Get(disks.Slot(v.Name))
		if _, visible := s.cluster.storage(s.Ref.Node, v.Storage); !visible {
			continue
		}
		local := s.cluster.isLocal(v.Storage)
		if local {
			w.slots[v.Name] = disks.Slot(v.Name)
			w.Disks = append(w.Disks, placement.Disk{Name: v.Name, SizeBytes: max(v.SizeBytes, 1), Storage: cmp.Or(m.opts.Storage, v.Storage)})
		}
		if !local || !isMirrored(drive, online) { // one that is mirrored is a new disk to placement
			w.Existing.Volumes = append(w.Existing.Volumes, v)
		}
	}
	d, err := m.p.tryOut(ctx, g, s.cluster, []placementRequest{w})
	if reason := reasonFor(err, m.node); reason.Node != "" {
		return unfitNode("%s", reason)
	} else if err != nil {
		return err
	}
	for _, warning := range d.warnings {
		c.add(placementWarning(warning))
	}
	for _, disk := range d.Disks {
		if disk.Move { // placement has found only a way round
			return unfitNode("Proxmox cannot copy %s to %s on %s, which is of another type", disk.Name, disk.Storage, m.node)
		}
	}
	return m.checkRivals(ctx, s, w.Rules)
}

// checkRivals finds a member of the group that is on its way to the same place. Each has noted its move before it looks
// for the last time, so at least one of two sees the other.
func (m *vmMove) checkRivals(ctx context.Context, s *observed, rules placement.Rules) error {
	if rules.Group == "" || m.vm.spec.affinity() != placement.HardAntiAffinity {
		return nil
	}
	rows := slices.DeleteFunc(slices.Clone(s.cluster.Guests), func(row proxmox.GuestResource) bool {
		return row.VMID == s.Ref.ID || (!m.p.untagged && stored.GroupTag.Label(row.Tags) != rules.Group)
	})
	vms, _, err := m.p.scanGuests(ctx, s.cluster, rows, m.p.inventory.now())
	for _, other := range vms {
		member := other.Marked && other.Mark.Owner == m.p.owner && other.Mark.Group == rules.Group
		if member && m.p.together(rules, cmp.Or(other.Mark.Move.To, other.Ref.Node), m.node) {
			return unfitNode("%s of group %s is on %s, or on its way there", other.Label(), rules.Group, m.node)
		}
	}
	return err
}
