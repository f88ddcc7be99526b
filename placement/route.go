package placement

import (
	"cmp"
	"iter"
)

// route is one way to get a source's volumes to a node.
type route struct {
	origin    *origin // Nil for a blank VM.
	full      bool
	cloneTo   *store // On the origin's node. Nil keeps the template's storages.
	migrate   bool
	migrateTo *store // On the final node. Nil keeps the storages' names.
	moves     bool   // Some volume is moved afterwards.
}

func (r route) linked() bool { return !r.origin.existing && !r.full }

// routes lists the ways to the node, cheapest first: direct before migrated, linked before full, the node's own copy
// before another's, and those that need a disk moved last. Whether the server accepts one is left to [job.follow].
func (j *job) routes(n *node) iter.Seq[route] {
	return func(yield func(route) bool) {
		for _, moves := range [...]bool{false, true} {
			for _, o := range j.origins.byNode[n.Name] {
				if !j.clones(route{origin: o, moves: moves}, false, yield) {
					return
				}
			}
			for _, o := range j.origins.shared {
				if o.node != n && !j.clones(route{origin: o, moves: moves}, true, yield) {
					return
				}
			}
			for _, o := range j.origins.all {
				if o.node != n && !j.migrations(route{origin: o, moves: moves, migrate: true}, n, yield) {
					return
				}
			}
		}
	}
}

func (j *job) migrations(r route, n *node, yield func(route) bool) bool {
	if !j.clones(r, false, yield) {
		return false
	}
	for _, r.migrateTo = range n.stores {
		if r.migrateTo.takes(j.diskContent()) && !j.clones(r, false, yield) {
			return false
		}
	}
	return true
}

// clones yields the route with each kind of clone. A clone that appears on another node can name only a shared storage.
func (j *job) clones(r route, elsewhere bool, yield func(route) bool) bool {
	if r.origin.existing || j.Clone == CloneLinked {
		return yield(r)
	}
	if can, _, _ := r.origin.links(); can && j.Clone == CloneAny && !yield(r) {
		return false
	}
	r.full = true
	if !yield(r) {
		return false
	}
	for _, r.cloneTo = range r.origin.node.stores {
		if r.cloneTo.takes(j.diskContent()) && (r.cloneTo.Shared || !elsewhere) && !yield(r) {
			return false
		}
	}
	return true
}

// cloned returns where a volume is once the clone is made, and in which format.
func (r route) cloned(v *volume) (*store, string) {
	switch {
	case r.cloneTo == nil || r.cloneTo == v.store:
		return v.store, v.Format
	case r.cloneTo.holdsFiles():
		return r.cloneTo, v.Format
	}
	return r.cloneTo, "raw"
}

// arrives returns the name of the storage on which a volume reaches the final node.
func (r route) arrives(v *volume) string {
	s, _ := r.cloned(v)
	if r.migrateTo != nil && !s.Shared {
		return r.migrateTo.Name
	}
	return s.Name
}

// isUseful is false for a route that is listed under the wrong cost, or that names a target storage for nothing.
func (r route) isUseful() bool {
	moves, carries := false, false
	for i := range r.origin.volumes {
		v := &r.origin.volumes[i]
		s, _ := r.cloned(v)
		moves = moves || (v.want != "" && v.want != r.arrives(v))
		carries = carries || !s.Shared
	}
	return moves == r.moves && (carries || r.migrateTo == nil)
}

// endsShared reports whether each volume that names no storage arrives on a shared one.
func (r route) endsShared(n *node) bool {
	for i := range r.origin.volumes {
		v := &r.origin.volumes[i]
		if s := n.store(r.arrives(v)); v.want == "" && (s == nil || !s.Shared) {
			return false
		}
	}
	return true
}

// leave checks what a route needs whatever its volumes are.
func (j *job) leave(r route, n *node) *Reason {
	o := r.origin
	if r.linked() {
		if can, known, on := o.links(); !can && known {
			return because(CauseReach, "%s is on %s, and %s storage has no linked clones", o, on.Name, on.Type)
		}
	}
	switch {
	case o.Arch != "" && n.Arch != "" && o.Arch != n.Arch && !j.Stay:
		return because(CauseCPU, "%s needs an %s node, and this one is %s", o, o.Arch, n.Arch)
	case o.node == n:
		return nil
	case o.tie != "":
		return because(CauseReach, "%s is tied to %s: %s", o, o.Node, o.tie)
	case r.migrate && j.NoMigration:
		return because(CauseReach, "%s is on %s, and only a migration, which is ruled out, could bring its disks here",
			o, o.Node)
	}
	for _, name := range o.ISOStorages {
		if _, why := n.usable(name, ContentISO); why != nil {
			return because(CauseReach, "%s has an ISO image that is out of reach: %s", o, why.Message)
		}
	}
	return nil
}

// follow checks a route as the server would, and lays out the source's volumes. Space on the way counts as well as
// space at the end, since all the VMs of a burst can be on their way at once.
func (j *job) follow(r route, n *node) (layout, *Reason) {
	l := layout{route: r}
	if why := j.leave(r, n); why != nil {
		return l, why
	}
	for i := range r.origin.volumes {
		v := &r.origin.volumes[i]
		at, why := l.carry(v, n)
		if why != nil {
			return l, why
		}
		move := v.want != "" && v.want != at.Name
		if !move {
			l.claims = l.claims.add(at.pool, v.finalBytes-v.SizeBytes)
		} else {
			if r.linked() && j.Clone == CloneLinked && !v.Copied {
				return l, because(CauseReach, "a linked clone of %s keeps %s on %s, not on %s", r.origin, v.Name, at.Name, v.want)
			}
			if at, why = n.usable(v.want, j.diskContent()); why != nil {
				return l, why
			}
			l.claims = l.claims.add(at.pool, v.finalBytes)
		}
		l.disks = append(l.disks, PlacedDisk{v.Name, at.Name, v.finalBytes, move})
	}
	return l, nil
}

// carry takes one volume through the clone and the migration, and returns its storage on the final node.
func (l *layout) carry(v *volume, n *node) (*store, *Reason) {
	r, o := l.route, l.route.origin
	from, format := r.cloned(v)
	if !o.existing {
		if _, why := o.node.usable(from.Name, o.content); why != nil {
			return nil, because(CauseReach, "%s cannot be cloned onto its own storage: %s", o, why.Message)
		}
		// A linked disk that is moved away at once is never written to.
		if r.full || v.Copied || v.want == "" || v.want == from.Name {
			l.claims = l.claims.add(from.pool, v.SizeBytes)
		}
	}
	if o.node == n {
		return from, nil
	}
	to, why := n.usable(r.arrives(v), o.content)
	switch {
	case !from.Shared && (r.linked() && !v.Copied || o.existing && v.Linked):
		return nil, because(CauseReach, "%s is on %s of %s, and a linked clone cannot leave a local storage",
			o, from.Name, o.Node)
	case why != nil:
		return nil, because(CauseReach, "%s of %s is out of reach: %s", v.Name, o, why.Message)
	case from.Shared:
		return to, nil
	case !from.sends(format, &to.Storage):
		return nil, because(CauseReach, "%s of %s cannot migrate from %s (%s, %s) on %s to %s (%s)",
			v.Name, o, from.Name, from.Type, cmp.Or(format, "raw"), o.Node, to.Name, to.Type)
	}
	l.claims = l.claims.add(to.pool, v.SizeBytes)
	return to, nil
}
