package placement

import (
	"cmp"
	"math"
	"slices"
)

// searchEffort bounds, in verdicts on one node, the search that follows when two straight passes fail.
const searchEffort = 20_000

// batch places jobs together. Whatever it charges to the cluster on the way, it takes back.
type batch struct {
	cluster *cluster
	jobs    []*job
	placed  []*reservation
	refusal *RefusalError // The first dead end, which is that of the policy's own choices.
	stuck   *job
}

// placeBatch returns a reservation for each job, in no particular order. The jobs' own guests must be hidden.
func placeBatch(c *cluster, jobs []*job) ([]*reservation, error) {
	b := &batch{cluster: c, jobs: slices.SortedFunc(slices.Values(jobs), hardestFirst)}
	b.placed = make([]*reservation, len(jobs))
	strategy := c.policy.Strategy
	if b.search(0, strategy, new(0)) {
		return b.placed, nil
	}
	if b.refusal.Placed > 0 {
		if alone := b.stuck.survey(strategy); len(alone.options) == 0 {
			return nil, &RefusalError{Key: b.stuck.Key, Reasons: alone.rejected}
		}
		// Spreading leaves gaps that are each too small, so packing often succeeds where it fails.
		other := Pack
		if strategy == Pack {
			other = Spread
		}
		if b.search(0, other, new(0)) || b.search(0, strategy, new(searchEffort/len(c.nodes))) {
			return b.placed, nil
		}
	}
	return nil, b.refusal
}

// search places the jobs from i on, depth first. Each choice that it goes back on spends one of the retries.
func (b *batch) search(i int, strategy Strategy, retries *int) bool {
	if i == len(b.jobs) {
		return true
	}
	j := b.jobs[i]
	s := j.survey(strategy)
	if len(s.options) == 0 && b.refusal == nil {
		b.refusal, b.stuck = &RefusalError{Key: j.Key, Placed: i, Reasons: s.rejected}, j
	}
	for _, o := range s.options {
		r := j.reserve(j.decide(s, o), o)
		if b.searchWith(r, i+1, strategy, retries) {
			b.placed[i] = r
			return true
		}
		if *retries--; *retries < 0 {
			break
		}
	}
	return false
}

// searchWith goes on with a reservation charged. The deferred call keeps the sums right if a caller's filter panics.
func (b *batch) searchWith(r *reservation, i int, strategy Strategy, retries *int) bool {
	r.charge(b.cluster, false)
	defer r.count(b.cluster, -1)
	return b.search(i, strategy, retries)
}

// hardestFirst orders a batch so that small and unfussy VMs fill the gaps that the others leave.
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
