package placement

import (
	"cmp"
	"slices"
)

// fillSteps bounds the search for storages for the new disks of one VM on one route.
const fillSteps = 512

// layout is where everything of a VM is stored, and the space that this takes.
type layout struct {
	route  route
	disks  []PlacedDisk
	seed   string
	claims claims
}

// findLayout takes the cheapest route on which everything fits.
func (j *job) findLayout(o *option) *Reason {
	l, why := j.firstLayout(o.node)
	if why != nil {
		return why
	}
	slices.SortFunc(l.disks, func(a, b PlacedDisk) int { return cmp.Compare(a.Name, b.Name) })
	o.layout = l
	for _, c := range l.claims {
		if !c.pool.measured && c.bytes > 0 {
			o.unchecked = append(o.unchecked, "space on "+c.pool.id.storage+": its size is not known")
		}
	}
	if from := l.route.origin; from != nil && l.route.linked() {
		if _, known, on := from.links(); !known {
			o.unchecked = append(o.unchecked, "whether "+on.Name+" ("+on.Type+") has linked clones")
		}
	}
	return nil
}

func (j *job) firstLayout(n *node) (layout, *Reason) {
	if len(j.Templates) == 0 && j.Existing == nil {
		var l layout
		why := j.fill(&l, n, j.Disks)
		return l, why
	}
	if len(j.origins.all) == 0 {
		return layout{}, j.origins.unusable
	}
	if why := j.checkWanted(n); why != nil {
		return layout{}, why
	}
	// A lack of storage on a route that exists says more than a route that does not. Failing to link says least, when
	// a full clone would do.
	var lack, reach, link *Reason
	for r := range j.routes(n) {
		if !r.apt() {
			continue
		}
		l, why := j.follow(r, n)
		if why == nil {
			why = j.fill(&l, n, r.origin.fresh)
		}
		switch {
		case why == nil:
			return l, nil
		case why.Cause != CauseReach:
			lack = cmp.Or(lack, why)
		case r.linked() && j.Clone == CloneAny:
			link = cmp.Or(link, why)
		default:
			reach = cmp.Or(reach, why)
		}
	}
	return layout{}, cmp.Or(lack, reach, link)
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
		s, why := n.usable(d.Storage, ContentImages)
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

// item is a new disk or, without a name, the seed.
type item struct {
	name    string
	bytes   int64
	choices []*store // Best first.
	chosen  *store
}

// fill adds the new disks and the seed to a layout, and checks the space of the whole.
func (j *job) fill(l *layout, n *node, fresh []Disk) *Reason {
	if why := l.claims.lack(n); why != nil {
		return why
	}
	items, why := j.items(l, n, fresh)
	if why != nil {
		return why
	}
	slices.SortStableFunc(items, func(a, b item) int {
		return cmp.Or(trueFirst(len(a.choices) == 1, len(b.choices) == 1), cmp.Compare(b.bytes, a.bytes))
	})
	if steps := fillSteps; !l.assign(items, &steps) {
		return l.explain(items, n)
	}
	for _, it := range items {
		if it.name == "" {
			l.seed = it.chosen.Name
		} else {
			l.disks = append(l.disks, PlacedDisk{Name: it.name, Storage: it.chosen.Name, SizeBytes: it.bytes})
		}
	}
	return nil
}

func (j *job) items(l *layout, n *node, fresh []Disk) ([]item, *Reason) {
	items := make([]item, 0, len(fresh)+1)
	// A new disk goes beside the VM's others if it can, so that it ties the VM to nothing more.
	beside := func(s *store) bool {
		return slices.ContainsFunc(l.disks, func(d PlacedDisk) bool { return d.Storage == s.Name }) ||
			slices.ContainsFunc(fresh, func(d Disk) bool { return d.Storage == s.Name })
	}
	for _, d := range fresh {
		choices, why := n.choices(d.Storage, ContentImages, beside)
		if why != nil {
			return nil, why
		}
		items = append(items, item{name: d.Name, bytes: d.SizeBytes, choices: choices})
	}
	if j.Seed.Content == "" {
		return items, nil
	}
	choices, why := n.choices(j.Seed.Storage, j.Seed.Content, func(s *store) bool { return s.Shared })
	// Even a seed of unstated size does not fit on a full storage.
	return append(items, item{bytes: max(j.Seed.SizeBytes, 1), choices: choices}), why
}

// choices returns the wanted storage, or else all that take the content: the preferred first, then the roomiest.
func (n *node) choices(want string, content Content, prefer func(*store) bool) ([]*store, *Reason) {
	if want != "" {
		s, why := n.usable(want, content)
		return []*store{s}, why
	}
	choices := slices.DeleteFunc(slices.Clone(n.stores), func(s *store) bool { return !s.takes(content) })
	if len(choices) == 0 {
		return nil, because(CauseStorage, "has no active storage for %s content that the token can see", content)
	}
	slices.SortFunc(choices, func(a, b *store) int { return cmp.Or(trueFirst(prefer(a), prefer(b)), roomiestFirst(a, b)) })
	return choices, nil
}

// assign gives each item a storage, going back on earlier choices while steps last.
func (l *layout) assign(items []item, steps *int) bool {
	if len(items) == 0 {
		return true
	}
	it := &items[0]
	for _, it.chosen = range it.choices {
		l.claims = l.claims.add(it.chosen.pool, it.bytes)
		if _, short := l.claims.short(); !short {
			if l.assign(items[1:], steps) {
				return true
			}
			*steps--
		}
		l.claims = l.claims.add(it.chosen.pool, -it.bytes)
		if *steps <= 0 {
			break
		}
	}
	return false
}

// explain puts each item where the most room remains, and reports the storage that overflows.
func (l *layout) explain(items []item, n *node) *Reason {
	room := func(s *store) int64 {
		if i := slices.IndexFunc(l.claims, func(c claim) bool { return c.pool == s.pool }); i >= 0 {
			return s.pool.left() - l.claims[i].bytes
		}
		return s.pool.left()
	}
	for _, it := range items {
		best := slices.MaxFunc(it.choices, func(a, b *store) int { return cmp.Compare(room(a), room(b)) })
		l.claims = l.claims.add(best.pool, it.bytes)
	}
	return cmp.Or(l.claims.lack(n), because(CauseSpace, "has too many ways to spread the disks to try: name their storages"))
}
