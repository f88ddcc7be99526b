package placement

import (
	"cmp"
	"math"
	"slices"
)

// searchEffort bounds, in verdicts on one node, each of the searches that follow when two straight passes fail.
const searchEffort = 20_000

// batch places jobs together.
type batch struct {
	cluster *cluster
	jobs    []*job
	placed  []*reservation // For the first jobs, and charged to the cluster.
	// lackedSpace says that the search met a node without the space, which other storages for earlier jobs might leave.
	lackedSpace bool
}

// placeBatch returns a reservation for each job, in no particular order, and leaves the cluster as it was. The jobs'
// own guests must be hidden.
func placeBatch(c *cluster, jobs []*job) ([]*reservation, error) {
	b := &batch{cluster: c, jobs: slices.SortedFunc(slices.Values(jobs), hardestFirst)}
	defer b.backTo(0)
	strategy, other := Spread, Pack
	if c.policy.Strategy == Pack {
		strategy, other = Pack, Spread
	}
	refusal := b.pass(strategy)
	if refusal == nil {
		return slices.Clone(b.placed), nil
	}
	if refusal.Placed == 0 {
		return nil, refusal
	}
	if alone := b.jobs[refusal.Placed].evaluate(strategy); len(alone.options) == 0 {
		return nil, &RefusalError{Key: refusal.Key, Reasons: alone.rejected}
	}
	// Spreading leaves gaps that are each too small, so packing often succeeds where it fails.
	retries := searchEffort / len(c.nodes)
	if b.pass(other) == nil || b.search(new(retries), false) || b.lackedSpace && b.search(new(retries), true) {
		return slices.Clone(b.placed), nil
	}
	return nil, refusal
}

// pass gives each job its best node in turn. If one finds none, it takes all back.
func (b *batch) pass(strategy Strategy) *RefusalError {
	for i, j := range b.jobs {
		s := j.evaluate(strategy)
		if len(s.options) == 0 {
			b.backTo(0)
			return &RefusalError{Key: j.Key, Placed: i, Reasons: s.rejected}
		}
		b.take(j, s, s.options[0])
	}
	return nil
}

// search places the remaining jobs depth first, over nodes and perhaps over storages too. Each choice that it goes
// back on spends one of the retries.
func (b *batch) search(retries *int, storagesToo bool) bool {
	depth := len(b.placed)
	if depth == len(b.jobs) {
		return true
	}
	j := b.jobs[depth]
	s := j.evaluate(b.cluster.policy.Strategy)
	b.lackedSpace = b.lackedSpace || slices.ContainsFunc(s.rejected, func(r Reason) bool { return r.Cause == CauseSpace })
	for _, best := range s.options {
		options := []*option{best}
		if storagesToo {
			options = append(options, j.otherLayouts(best)...)
		}
		for _, o := range options {
			b.take(j, s, o)
			if b.search(retries, storagesToo) {
				return true
			}
			b.backTo(depth)
			if *retries--; *retries < 0 {
				return false
			}
		}
	}
	return false
}

func (b *batch) take(j *job, s evaluation, o *option) {
	r := j.reserve(j.decide(s, o), o)
	r.charge(b.cluster, false)
	b.placed = append(b.placed, r)
}

func (b *batch) backTo(depth int) {
	for _, r := range b.placed[depth:] {
		r.count(b.cluster, -1)
	}
	b.placed = b.placed[:depth]
}

// hardestFirst orders a batch so that small VMs with few rules fill the gaps that the others leave.
func hardestFirst(a, b *job) int {
	return cmp.Or(
		cmp.Compare(a.freedom(), b.freedom()),
		cmp.Compare(len(b.PCIMappings), len(a.PCIMappings)),
		trueFirst(a.Affinity.hard(), b.Affinity.hard()),
		cmp.Compare(b.MemoryMiB, a.MemoryMiB),
		cmp.Compare(b.diskBytes(), a.diskBytes()),
		cmp.Compare(b.CPUs, a.CPUs),
		cmp.Compare(a.Key, b.Key),
	)
}

// freedom is the number of nodes that the job is confined to.
func (j *job) freedom() int {
	if j.Stay {
		return 0
	}
	return cmp.Or(len(j.allowed), math.MaxInt)
}

func (j *job) diskBytes() (sum int64) {
	for _, d := range j.Disks {
		sum += d.SizeBytes
	}
	return sum
}
