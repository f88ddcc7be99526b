package placement

import "slices"

// reservation is a decision that is being carried out. It names nodes and pools, so it outlives any one snapshot.
type reservation struct {
	decision Decision
	usage    usage
	space    map[poolID]int64
	had      map[poolID]int64 // What an existing VM held already, which space leaves out.
	seed     Content
	affinity Affinity
	byZone   bool
	made     uint64 // The ledger's tick.

	vmid       int  // Zero until known.
	existing   bool // The VM was there before.
	wasRunning bool

	// These tie it to the current snapshot.
	own     *Guest
	charged claims
}

func (j *job) reserve(d Decision, o *option) *reservation {
	r := &reservation{
		decision: d, seed: j.Seed.Content, affinity: j.Affinity, byZone: j.ByZone,
		space:    make(map[poolID]int64, len(o.claims)),
		usage:    usage{node: d.Node, group: j.group, cpus: j.CPUs, memoryMiB: j.MemoryMiB, pci: j.PCIMappings},
		existing: j.Existing != nil, wasRunning: j.own != nil && j.own.Running,
	}
	if r.existing {
		r.vmid, r.had = j.Existing.VMID, map[poolID]int64{}
		for _, v := range o.route.origin.volumes {
			r.had[v.store.pool.id] += v.SizeBytes
		}
	}
	for _, c := range o.claims {
		r.space[c.pool.id] += c.bytes
	}
	return r
}

// guest finds the reservation's VM in a snapshot. A clone has no key until it is complete, but an ID that was lost in
// a race belongs to a stranger.
func (r *reservation) guest(c *cluster) *Guest {
	key := r.decision.Key
	if g := c.guests[r.vmid]; r.vmid != 0 && g != nil && (r.existing || g.Key == key || g.Key == "" && g.Building) {
		return g
	}
	return c.byKey[key]
}

// charge counts the reservation in place of its VM. Only a snapshot read after the reservation was made is fresh: in
// an older one, a VM with this key is a predecessor.
func (r *reservation) charge(c *cluster, fresh bool) {
	r.own, r.charged = r.guest(c), nil
	for id, bytes := range r.space {
		if p := c.pools[id]; p != nil {
			if fresh {
				bytes -= r.allocated(c, p)
			}
			r.charged = append(r.charged, claim{p, max(bytes, 0)})
		}
	}
	r.count(c, +1)
}

// allocated is how much of the reservation's space in a pool its VM has taken already.
func (r *reservation) allocated(c *cluster, p *pool) (bytes int64) {
	if r.own == nil || c.byName[r.own.Node] == nil {
		return 0
	}
	for _, v := range r.own.Volumes {
		if s := c.byName[r.own.Node].store(v.Storage); s != nil && s.pool == p {
			bytes += min(max(v.SizeBytes, 0), maxDiskBytes)
		}
	}
	return max(bytes-r.had[p.id], 0)
}

func (r *reservation) count(c *cluster, sign int) {
	c.hide(r.own, sign)
	c.count(r.usage, sign)
	for _, cl := range r.charged {
		cl.pool.reserved += int64(sign) * cl.bytes
	}
}

// fulfilled reports whether a fresh snapshot counts the VM by itself. A VM that has been started is finished too,
// wherever HA or a person has taken it since.
func (r *reservation) fulfilled(c *cluster) bool {
	g := r.guest(c)
	if g == nil || g.Building || g.MemoryMiB == 0 {
		return false
	}
	arrived := g.Node == r.usage.node && g.CPUs == r.usage.cpus && g.MemoryMiB == r.usage.memoryMiB
	counted := g.Key != "" || g.Running || c.policy.CountStopped
	return arrived && counted || g.Running && !r.wasRunning
}

// answers reports whether the decision still serves a request with the same key.
func (r *reservation) answers(j *job) bool {
	d, u := r.decision, r.usage
	n := j.cluster.byName[d.Node]
	if n == nil {
		return false
	}
	o := &option{node: n}
	return j.checkNode(o) == nil && j.checkBridges(o) == nil && j.checkStorages(o) == nil &&
		u.cpus == j.CPUs && u.memoryMiB == j.MemoryMiB && u.group == j.group && slices.Equal(u.pci, j.PCIMappings) &&
		r.sameRule(j) && r.sameSeed(j.Seed) && r.holds(j.Disks) && r.startsFrom(j)
}

func (r *reservation) sameRule(j *job) bool {
	return j.Stay || !j.Affinity.hard() || r.affinity == j.Affinity && r.byZone == j.ByZone
}

func (r *reservation) sameSeed(s Seed) bool {
	return s.Content == "" || s.Content == r.seed && (s.Storage == "" || s.Storage == r.decision.SeedStorage)
}

func (r *reservation) holds(disks []Disk) bool {
	return !slices.ContainsFunc(disks, func(want Disk) bool {
		got, ok := r.decision.Disk(want.Name)
		return !ok || want.SizeBytes > got.SizeBytes || want.Storage != "" && want.Storage != got.Storage
	})
}

// startsFrom reports whether the request's source lies on the decided route.
func (r *reservation) startsFrom(j *job) bool {
	d := r.decision
	if vm := j.Existing; vm != nil && vm.Node == d.Node {
		return !slices.ContainsFunc(vm.Volumes, func(v Volume) bool {
			got, ok := d.Disk(v.Name)
			return ok && !got.Move && got.Storage != v.Storage
		})
	}
	switch {
	case d.Migration != nil && j.NoMigration:
		return false
	case j.Existing != nil:
		return r.leaves(j.Existing.Node)
	case d.Clone == nil:
		return !r.existing && len(j.Templates) == 0
	}
	return (j.Clone == CloneAny || d.Clone.Full == (j.Clone == CloneFull)) &&
		slices.ContainsFunc(j.origins.byNode[d.Clone.Node], func(o *origin) bool { return o.VMID == d.Clone.VMID })
}

func (r *reservation) leaves(node string) bool {
	return r.decision.Migration != nil && r.decision.Migration.From == node
}
