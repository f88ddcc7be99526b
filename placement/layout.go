package placement

import (
	"cmp"
	"slices"
)

// maxLayouts bounds the layouts that a batch looks at for one VM on one node.
const maxLayouts = 32

// layout is where everything of a VM is stored, and the space that this takes.
type layout struct {
	route  route
	disks  []PlacedDisk
	seed   string
	claims claims
}

// unchecked names what the layout takes on trust.
func (l *layout) unchecked() (notes []string) {
	for _, c := range l.claims {
		if !c.pool.measured && c.bytes > 0 {
			notes = append(notes, "space on "+c.pool.id.storage+": its size is not known")
		}
	}
	if from := l.route.origin; from != nil && l.route.linked() {
		if _, known, on := from.links(); !known {
			notes = append(notes, "whether "+on.Name+" ("+on.Type+") has linked clones")
		}
	}
	return notes
}

// local counts the disks and the seed that are not on shared storage.
func (l *layout) local(n *node) (count int) {
	isLocal := func(name string) bool { return n.store(name) == nil || !n.store(name).Shared }
	for _, d := range l.disks {
		if isLocal(d.Storage) {
			count++
		}
	}
	if l.seed != "" && isLocal(l.seed) {
		count++
	}
	return count
}

// findLayout takes the cheapest route on which everything fits.
func (j *job) findLayout(o *option) *Reason {
	found := false
	why := j.layouts(o.node, func(l layout) bool {
		if accepted := j.trusts(l.unchecked()); accepted || !found {
			o.layout, found = l, true
			return !accepted
		}
		return true
	})
	if found {
		return nil
	}
	return why
}

// otherLayouts returns the option with other layouts, each of which takes its space from different storages.
func (j *job) otherLayouts(o *option) []*option {
	all, looked := []*option{o}, 0
	j.layouts(o.node, func(l layout) bool {
		if j.trusts(l.unchecked()) && !slices.ContainsFunc(all, func(seen *option) bool { return seen.claims.equal(l.claims) }) {
			other := *o
			other.layout = l
			all = append(all, &other)
		}
		looked++
		return looked < maxLayouts
	})
	return all[1:]
}

// layouts yields the layouts that fit, best first, until told to stop. Its result matters only if there were none.
func (j *job) layouts(n *node, yield func(layout) bool) *Reason {
	if j.PreferShared && j.Existing == nil && len(j.Templates) > 0 {
		stopped := false
		j.layoutsByRoute(n, true, func(l layout) bool {
			stopped = !yield(l)
			return !stopped
		})
		if stopped {
			return nil
		}
	}
	return j.layoutsByRoute(n, false, yield)
}

func (j *job) layoutsByRoute(n *node, sharedOnly bool, yield func(layout) bool) *Reason {
	if len(j.Templates) == 0 && j.Existing == nil {
		return j.fill(&layout{}, n, j.Disks, yield)
	}
	if len(j.origins.all) == 0 {
		return j.origins.unusable
	}
	if why := j.checkWanted(n); why != nil {
		return why
	}
	// The reason given is that of the route that came nearest: one that exists but lacks storage, then one that names
	// a target storage. Failing to link says least, when a full clone would do.
	var lack, mapped, reach, link, foreign *Reason
	for r := range j.routes(n) {
		if !r.isUseful() || (sharedOnly && !r.endsShared(n)) {
			continue
		}
		l, why := j.follow(r, n)
		if why == nil {
			why = j.fill(&l, n, r.origin.fresh, yield)
		}
		switch {
		case why == nil:
			return nil
		case why.Cause == CauseCPU: // another copy may suit the node, and says more
			foreign = cmp.Or(foreign, why)
		case why.Cause != CauseReach:
			lack = cmp.Or(lack, why)
		case r.linked() && j.Clone == CloneAny:
			link = cmp.Or(link, why)
		case r.migrateTo != nil:
			mapped = cmp.Or(mapped, why)
		default:
			reach = cmp.Or(reach, why)
		}
	}
	return cmp.Or(lack, mapped, reach, link, foreign)
}

// checkWanted refuses a node on which no route could succeed, before they are all tried.
func (j *job) checkWanted(n *node) *Reason {
	if j.Existing != nil {
		return nil
	}
	var least claims
	for _, d := range j.Disks {
		if d.Storage == "" {
			continue
		}
		s, why := n.usable(d.Storage, j.diskContent())
		if why != nil {
			return why
		}
		least = least.add(s.pool, d.SizeBytes)
	}
	return least.lack(n)
}

func (cs claims) lack(n *node) *Reason {
	c, short := cs.short()
	if !short {
		return nil
	}
	where := "on " + c.pool.id.storage
	if other := c.pool.id.node; other != "" && other != n.Name {
		where += " of " + other + " on its way here"
	}
	return shortage(CauseSpace, c.bytes, where, c.pool.left())
}
