package provision

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// rivalTimeout is how long a VM waits for a rival to give way. After that the rival's process is taken to be dead.
const rivalTimeout = time.Minute

// isRecent also ends a wait for a time that another host's clock has put far ahead.
func isRecent(unix int) bool { return time.Since(time.Unix(int64(unix), 0)).Abs() < rivalTimeout }

// buildState is how far a member of a group has come.
type buildState int

const (
	stateBuilding  buildState = iota // it has yet to check its rule, so nobody need give way to it
	stateFinishing                   // it is on its final node, and may have passed its check
	stateBuilt                       // it is never moved
)

func buildStateOf(m stored.Mark, running bool) buildState {
	switch {
	case m.Built || running:
		return stateBuilt
	case m.Finishing != 0:
		return stateFinishing
	}
	return stateBuilding
}

// member is another VM of the group.
type member struct {
	ref   proxmox.VMRef
	label string
	state buildState
}

// moveReason says why a half-built VM cannot stay on its node.
type moveReason struct {
	why   string
	unfit []placement.Reason // where it must not go either
}

func (g *desired) affinity() placement.Affinity {
	return placement.Affinity(stored.Normalise(string(g.Placement.Affinity)))
}

func (g *desired) hasHardRule() bool {
	return g.affinity() == placement.HardAffinity || g.affinity() == placement.HardAntiAffinity
}

// together reports whether two nodes are one place for a rule.
func (p *Provisioner) together(rules placement.Rules, a, b string) bool {
	zone := func(node string) string {
		for name, zone := range p.policy.Zones {
			if stored.Normalise(name) == stored.Normalise(node) {
				return stored.Normalise(zone)
			}
		}
		return ""
	}
	return a == b || (rules.ByZone && zone(a) != "" && zone(a) == zone(b))
}

// besideGroup confines a VM under hard affinity to the members that have come furthest. The others may have to move.
func (p *Provisioner) besideGroup(v *view, r placement.Request) placement.Request {
	if r.Affinity != placement.HardAffinity {
		return r
	}
	furthest := stateFinishing
	var nodes []string
	for _, g := range v.Guests {
		if g.Group != r.Group || g.Key == r.Key || g.Template {
			continue
		}
		if s := buildStateOf(v.marks[g.VMID], g.Running || !g.Building); s > furthest {
			furthest, nodes = s, []string{g.Node}
		} else if s == furthest {
			nodes = append(nodes, g.Node)
		}
	}
	if len(nodes) > 0 {
		r.Unfit = slices.Concat(r.Unfit, p.awayFrom(v.cluster, r.Rules, nodes))
	}
	return r
}

// awayFrom rules out every node that is not together with one of these.
func (p *Provisioner) awayFrom(l *listing, rules placement.Rules, nodes []string) (unfit []placement.Reason) {
	for _, n := range l.Nodes {
		if !slices.ContainsFunc(nodes, func(node string) bool { return p.together(rules, n.Name, node) }) {
			unfit = append(unfit, placement.Reason{
				Node: n.Name, Cause: placement.CauseAffinity,
				Message: fmt.Sprintf("group %s must stay together, and is on %s", rules.Group, nodes[0]),
			})
		}
	}
	return unfit
}

// checkHardRule stands before the write that marks a VM as built. The VM first notes in its mark that it is finishing,
// and then reads the others. So of two that finish at once, at least one sees the other, and it is not built while it does.
func (p *Provisioner) checkHardRule(ctx context.Context, g *desired, s *observed) (action, *moveReason, error) {
	if s.Mark.Finishing == 0 {
		summary := fmt.Sprintf("check the rule of group %s on %s", g.Placement.Group, s.Ref.Node)
		return take(markStep(s.vmRecord, PhaseConfiguring, summary, func(m *stored.Mark) {
			m.Finishing = int(time.Now().Unix())
		})), nil, nil
	}
	l, err := p.inventory.list(ctx, p.inventory.now())
	if err != nil {
		return action{}, nil, err
	}
	members, unread := p.readMembers(ctx, l, g, s.Ref)
	here := func(m member) bool { return p.together(g.Placement, s.Ref.Node, m.ref.Node) }
	rivals := members
	if g.affinity() == placement.HardAffinity {
		if slices.ContainsFunc(members, func(m member) bool { return m.state == stateBuilt && here(m) }) {
			return action{}, nil, nil
		}
		rivals = slices.DeleteFunc(slices.Clone(members), here)
	}
	if len(rivals) == 0 {
		return action{}, nil, unread
	}

	rival := rivals[0] // the lowest VMID
	if i := slices.IndexFunc(rivals, func(m member) bool { return m.state == stateBuilt }); i >= 0 {
		rival = rivals[i]
	}
	if rival.state != stateBuilt && rival.ref.ID > s.Ref.ID {
		if isRecent(s.Mark.Finishing) {
			return action{wait: waitFor(PhaseConfiguring, "%s of group %s to move", rival.label, g.Placement.Group)}, nil, nil
		}
		if len(rivals) < len(members) { // wherever it went, it would be apart from one of them
			return action{}, nil, fmt.Errorf("%w: group %s must stay together, and its unfinished guests are apart: ensure or destroy %s",
				placement.ErrNoFit, g.Placement.Group, rival.label)
		}
	}
	lost := &moveReason{why: fmt.Sprintf("%s of group %s was there first", rival.label, g.Placement.Group)}
	if g.affinity() == placement.HardAffinity {
		lost.why = fmt.Sprintf("group %s is with %s", g.Placement.Group, rival.label)
		lost.unfit = p.awayFrom(l, g.Placement, []string{rival.ref.Node})
	}
	return action{}, lost, nil
}

// readMembers returns, by VMID, the members that are built or finishing. Under anti-affinity it reads only the VMs that
// are together with this one. The error is for a VM that may be such a member, and could not be read.
func (p *Provisioner) readMembers(ctx context.Context, l *listing, g *desired, self proxmox.VMRef) (members []member, unread error) {
	scope := snapshotScope{ranges: []stored.Range{g.ids}}
	var refs []proxmox.VMRef
	for _, row := range l.Guests {
		tagged := stored.OwnerTag.Label(row.Tags) == p.owner && stored.GroupTag.Label(row.Tags) == g.Placement.Group
		switch {
		case row.VMID == self.ID || claim.Undecided(row.Lock):
		case g.affinity() == placement.HardAntiAffinity && !p.together(g.Placement, self.Node, row.Node):
		case l.offline(row.Node):
			if tagged && !row.Template {
				members = append(members, member{row.Ref(), rowLabel(row), stateBuilt})
			}
		case tagged || (!row.Template && p.mayBeOursUntagged(row, scope)):
			refs = append(refs, row.Ref())
		}
	}
	for i, read := range p.readGuests(ctx, l, refs, nodeTimeout) {
		if read.err != nil {
			row, _ := l.guest(refs[i].ID)
			unread = fmt.Errorf("cannot tell whether %s is of group %s: %w", rowLabel(row), g.Placement.Group, read.err)
			if classify(read.err) != retry.Conflict {
				unread = retry.Transient.Wrap(unread)
			}
			continue
		}
		vm, m := read.value, read.value.Mark
		if !vm.Marked || vm.Template || m.Owner != p.owner || m.Group != g.Placement.Group || vm.key() == g.key() || m.State == stored.Discarded {
			continue
		}
		row, _ := l.guest(vm.Ref.ID)
		if s := buildStateOf(m, row.State == proxmox.VMRunning && m.State == stored.Kept); s != stateBuilding {
			members = append(members, member{vm.Ref, vm.Label(), s})
		}
	}
	slices.SortFunc(members, func(a, b member) int { return a.ref.ID - b.ref.ID })
	return members, unread
}
