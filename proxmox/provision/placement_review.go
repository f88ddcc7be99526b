package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// reviewPlace stands before the steps of a half-built VM. It returns an action when the place in the VM's mark no
// longer serves: the spec or the cluster has changed, or another process has taken the room.
func (d *vmDriver) reviewPlace(ctx context.Context, s *observed) (action, error) {
	p, g := d.p, d.spec
	if s.Mark.Built {
		return action{}, nil
	}
	if err := p.observe(ctx, g, s); err != nil {
		return action{}, err
	}
	if g.takesAnotherImage(s) {
		return take(markStep(s.vmRecord, PhaseConfiguring, "take the image "+fmt.Sprint(g.Source), func(m *stored.Mark) {
			m.Source, m.Image = g.sourceFingerprint(), p.identifyImage(ctx, g)
		})), nil
	}
	if !g.mayMove(s) {
		return action{}, nil
	}
	if why := g.whyPlaceAnew(s); why != "" {
		if next, err := d.relocate(ctx, s, moveReason{why: why}, false); next != (action{}) || err != nil {
			return next, err
		}
	}
	if s.Mark.State == stored.New {
		if p.placer.hasJustMoved(g.key()) {
			return action{wait: waitFor(PhaseConfiguring, "others that may have chosen %s too", s.finalNode())}, nil
		}
		lost, w, err := p.checkRoom(ctx, g, s)
		if lost == nil || err != nil {
			return action{wait: w}, err
		}
		return d.relocate(ctx, s, *lost, true)
	}
	if !g.hasHardRule() || g.op == opEnsureTemplate || !g.aboutToFinish(s) {
		return action{}, nil
	}
	next, lost, err := p.checkHardRule(ctx, g, s)
	if lost == nil || err != nil {
		return next, err
	}
	if next, err = d.relocate(ctx, s, *lost, true); next != (action{}) || err != nil {
		return next, err
	}
	return action{wait: waitFor(PhaseConfiguring, "another look at group %s", g.Placement.Group)}, nil
}

// predictPlace is reviewPlace for a dry run: it gives the observed VM the mark that it would get, and reserves nothing.
// For a VM that would be made anew, it returns the change that says so.
func (p *Provisioner) predictPlace(ctx context.Context, g *desired, s *observed) (discard Plan, err error) {
	if s.Mark.Built {
		return nil, nil
	}
	if err := cmp.Or(g.predictImport(s), p.observe(ctx, g, s)); err != nil {
		return nil, err
	}
	s.vmRecord = new(*s.vmRecord)
	if g.takesAnotherImage(s) {
		s.Mark.Source, s.Mark.Image = g.sourceFingerprint(), p.identifyImage(ctx, g)
		s.otherFile = false
	}
	why := g.whyPlaceAnew(s)
	if why == "" || !g.mayMove(s) {
		return nil, nil
	}
	move, err := p.placeAgain(ctx, g, s, moveReason{}, false, p.tryOut)
	switch {
	case err != nil:
		return nil, err
	case move.discard:
		return Plan{{Field: "Placement", Description: fmt.Sprintf("discard the half-built %s, since %s", s.Label(), why), Impact: InPlace}}, nil
	}
	s.Mark = g.withDecision(s.Mark, move.decision)
	return nil, nil
}

// takesAnotherImage reports a VM that has nothing of its source yet, as after a download with a wrong checksum.
func (g *desired) takesAnotherImage(s *observed) bool {
	_, imported := g.Source.(Image)
	if !imported || s.Mark.Built || s.Mark.Adopted() || g.hasSameSource(s) || s.config.Template {
		return false
	}
	return len(slices.Collect(s.config.Disks.All())) == 0
}

// mayMove is false for a VM that may have served, and for one that the steps will refuse.
func (g *desired) mayMove(s *observed) bool {
	return !s.Mark.Built && !s.running() && !s.config.Template && !s.Hibernated() &&
		g.hasSameSource(s) && (g.VMID == 0 || g.VMID == s.Ref.ID)
}

// aboutToFinish reports a VM that shows its group, is on its final node, and has its disks.
func (g *desired) aboutToFinish(s *observed) bool {
	if s.Mark.Group != g.Placement.Group || s.finalNode() != s.Ref.Node {
		return false
	}
	steps, err := g.prepareDisks(s)
	return len(steps) == 0 && err == nil
}

func (s *observed) finalNode() string { return cmp.Or(s.Mark.Node, s.Ref.Node) }

// whyPlaceAnew makes no request. It returns "" while the decision in the mark can be carried out.
func (g *desired) whyPlaceAnew(s *observed) string {
	l, m, node := s.cluster, s.Mark, s.finalNode()
	row := l.nodeRow(node)
	switch {
	case m.PlacedFor != "" && m.PlacedFor != g.placementFingerprint():
		return "its spec has changed"
	case !allows(g.Placement, node):
		return node + " is not allowed"
	case node != s.Ref.Node && (!row.Online || row.Maintenance):
		return node + " is out of service"
	case node != s.Ref.Node && m.Storage != "" && !l.takes(node, m.Storage, g.diskContent()):
		return m.Storage + " takes no disks on " + node
	}
	if c := g.CloudInit; c != nil && c.delivery().Content() != "" && m.SeedStorage != "" && !l.takes(node, m.SeedStorage, c.delivery().Content()) {
		return m.SeedStorage + " takes no seed on " + node
	}
	for _, slot := range slices.Sorted(maps.Keys(m.DiskStorage)) {
		storage := m.DiskStorage[slot]
		if arrived := node == s.Ref.Node && s.storageAt(slot) == storage; !arrived && !l.takes(node, storage, g.diskContent()) {
			return storage + " takes no disks on " + node
		}
	}
	return ""
}

func allows(rules placement.Rules, node string) bool {
	is := func(name string) bool { return stored.Normalise(name) == stored.Normalise(node) }
	return (len(rules.Nodes) == 0 || slices.ContainsFunc(rules.Nodes, is)) && !slices.ContainsFunc(rules.ExcludeNodes, is)
}

// placementFingerprint covers what in a spec bears on its place. Another value costs only a new look at that place.
func (g *desired) placementFingerprint() string {
	r := g.Placement
	parts := []string{
		fmt.Sprint(r.Nodes, r.ExcludeNodes, r.Group, g.affinity(), r.ByZone, r.NoMigration),
		fmt.Sprint(g.config.Cores, g.config.Sockets, g.config.MemoryMiB, pciMappings(g.config), bridgesOf(g.config)),
		fmt.Sprint(g.Firmware, g.HA != nil, g.config.Extra["arch"]),
	}
	for _, w := range g.Disks {
		parts = append(parts, string(w.Slot), strconv.FormatInt(int64(w.Size), 10), w.Storage, string(w.Import))
	}
	if c := g.CloudInit; c != nil {
		parts = append(parts, string(c.delivery().Content()), c.Storage)
	}
	return stored.Fingerprint(append(parts, g.attachmentsFingerprint()...)...)
}

// checkRoom looks whether a VM that has just been made still fits. A clone shows nothing of itself until it ends, so
// another process may have chosen the same node meanwhile. Of two that are both new, the higher VMID gives way. The
// lower waits to see that, since the higher may have made its check before the lower showed.
func (p *Provisioner) checkRoom(ctx context.Context, g *desired, s *observed) (*moveReason, *wait, error) {
	if !s.Mark.SizeIsPlausible() || g.op == opEnsureTemplate || p.placer.undisturbed(g.key(), s.Ref.ID, s.cluster) {
		return nil, nil, nil
	}
	config := s.config.Clone()
	if err := config.Overlay(g.config); err != nil {
		return nil, nil, err
	}
	w := placementRequest{Request: placement.Request{Key: g.key(), Rules: g.Placement, PCIMappings: pciMappings(config)}}
	w.CPUs, w.MemoryMiB = size(config)
	w.Nodes, w.ExcludeNodes = []string{s.finalNode()}, nil
	var scope snapshotScope
	scope.add(g, w)

	if err := p.placer.placeMu.acquire(ctx); err != nil {
		return nil, nil, err
	}
	v, err := p.view(ctx, s.cluster, &p.placer.devices, scope)
	p.placer.placeMu.release()
	if err != nil {
		return nil, nil, err
	}
	v.Guests = slices.DeleteFunc(v.Guests, func(other placement.Guest) bool {
		return other.VMID == s.Ref.ID || other.Key == g.key()
	})
	lost := p.lackOfRoom(g, s, v, w.Request)
	if lost == nil {
		return nil, nil, nil
	}
	v.Guests = slices.DeleteFunc(v.Guests, func(other placement.Guest) bool {
		m := v.marks[other.VMID]
		return m.State == stored.New && other.VMID > s.Ref.ID && isRecent(m.PlacedAt)
	})
	if p.lackOfRoom(g, s, v, w.Request) == nil {
		return nil, waitFor(PhaseConfiguring, "another new guest to leave %s", s.finalNode()), nil
	}
	return lost, nil, nil
}

// lackOfRoom returns why a VM does not fit on its node beside the guests of the view, or nil.
func (p *Provisioner) lackOfRoom(g *desired, s *observed, v *view, w placement.Request) *moveReason {
	if g.affinity() == placement.HardAffinity && !slices.ContainsFunc(v.Guests, func(other placement.Guest) bool {
		return other.Group == w.Group && !other.Building
	}) {
		w.Affinity = "" // where the group goes is settled only when its first VM is built
	}
	policy := p.policy
	policy.Filters = nil // they would be shown only a part of the request
	_, err := placement.Place(v.Snapshot, policy, p.besideGroup(v, w))
	reason := reasonFor(err, s.finalNode())
	if !slices.Contains([]placement.Cause{placement.CauseMemory, placement.CauseCPU, placement.CausePCI, placement.CauseAffinity}, reason.Cause) {
		return nil
	}
	return &moveReason{why: "it no longer fits on " + reason.String()}
}

// reasonFor is zero unless the error is a refusal.
func reasonFor(err error, node string) placement.Reason {
	if refusal, ok := errors.AsType[*placement.RefusalError](err); ok {
		for _, reason := range refusal.Reasons {
			if reason.Node == node {
				return reason
			}
		}
	}
	return placement.Reason{}
}
