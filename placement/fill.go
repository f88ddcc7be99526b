package placement

import (
	"cmp"
	"slices"
)

// fillSteps bounds the search for storages for the new disks of one VM on one route.
const fillSteps = 512

// item is a new disk or, without a name, the seed.
type item struct {
	name    string
	bytes   int64
	choices []*store // Best first.
	chosen  *store
}

// fill yields the layout with each way to add the new disks and the seed. It returns nil if it was told to stop.
func (j *job) fill(l *layout, n *node, fresh []Disk, yield func(layout) bool) *Reason {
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
	if steps := fillSteps; !l.assign(items, &steps, func() bool { return !yield(l.with(items)) }) {
		return l.explain(items, n)
	}
	return nil
}

// with returns a copy of the layout that includes the items, on the storages chosen so far.
func (l layout) with(items []item) layout {
	l.disks = slices.Clone(l.disks)
	l.claims = slices.DeleteFunc(slices.Clone(l.claims), func(c claim) bool { return c.bytes == 0 })
	for _, it := range items {
		if it.name == "" {
			l.seed = it.chosen.Name
		} else {
			l.disks = append(l.disks, PlacedDisk{Name: it.name, Storage: it.chosen.Name, SizeBytes: it.bytes})
		}
	}
	slices.SortFunc(l.disks, func(a, b PlacedDisk) int { return cmp.Compare(a.Name, b.Name) })
	return l
}

func (j *job) items(l *layout, n *node, fresh []Disk) ([]item, *Reason) {
	items := make([]item, 0, len(fresh)+1)
	// A new disk goes beside the VM's others if it can, so that it ties the VM to nothing more.
	beside := func(s *store) bool {
		return slices.ContainsFunc(l.disks, func(d PlacedDisk) bool { return d.Storage == s.Name }) ||
			slices.ContainsFunc(fresh, func(d Disk) bool { return d.Storage == s.Name })
	}
	for _, d := range fresh {
		choices, why := n.choices(d.Storage, j.diskContent(), beside)
		if why != nil {
			return nil, why
		}
		if j.PreferShared {
			slices.SortStableFunc(choices, func(a, b *store) int { return trueFirst(a.Shared, b.Shared) })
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

// assign gives each item a storage, going back on earlier choices until done agrees or the steps are spent.
func (l *layout) assign(items []item, steps *int, done func() bool) bool {
	if len(items) == 0 {
		return done()
	}
	it := &items[0]
	for _, it.chosen = range it.choices {
		l.claims = l.claims.add(it.chosen.pool, it.bytes)
		if _, short := l.claims.short(); !short {
			if l.assign(items[1:], steps, done) {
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
