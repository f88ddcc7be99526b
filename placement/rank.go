package placement

import "cmp"

const (
	// Memory runs out and CPUs only slow down, so memory makes up most of a node's load.
	memoryWeight = 0.8
	// usualCPUOvercommit is what counts as a full load of vCPUs when the policy sets no limit.
	usualCPUOvercommit = 4
	// Where no node's size is known, any size ranks them alike.
	assumedCPUs        = 64
	assumedMemoryBytes = 256 << 30
)

func (j *job) score(o *option, strategy Strategy) {
	o.Node = o.node.Name
	o.nodePeers, o.Peers = j.peers(o.node)
	if j.PreferShared {
		o.tied = o.local(o.node)
	}
	load := j.load(o.node)
	value := 1 - load
	if strategy == Pack {
		value = load
		if o.node.MemoryBytes <= 0 {
			// Nothing would ever stop the packing of a node of unknown size. Such nodes come last, and are spread over.
			value = -load
		}
	}
	o.Score, o.Scores = value, append(o.Scores, Score{string(strategy), value})
	for _, scorer := range j.cluster.policy.Scorers {
		s := scorer.Score(j.Request, o.node.NodeState)
		if !finite(s.Value) {
			s.Value = 0
		}
		o.Score, o.Scores = o.Score+s.Value, append(o.Scores, s)
	}
}

// load is how full the node would be with the VM: 0 is empty, and about 1 is full.
func (j *job) load(n *node) float64 {
	p, smallest := j.cluster.policy, j.cluster.smallest
	memory := max(p.memoryFor(cmp.Or(max(n.MemoryBytes, 0), smallest.MemoryBytes, assumedMemoryBytes)), 1)
	cpus := float64(cmp.Or(max(n.CPUs, 0), smallest.CPUs, assumedCPUs)) * cmp.Or(p.CPUOvercommit, usualCPUOvercommit)
	memoryShare := float64(n.UsedMemoryMiB+j.MemoryMiB) * mib / float64(memory)
	cpuShare := float64(n.UsedCPUs+j.CPUs) / cpus
	// The conversions keep a fused multiply-add from ranking differently on another processor.
	return float64(memoryWeight*memoryShare) + float64((1-memoryWeight)*cpuShare)
}

// compare puts the better option first.
func (j *job) compare(a, b *option) int {
	switch {
	case j.home != "" && (a.Node == j.home) != (b.Node == j.home):
		return trueFirst(a.Node == j.home, b.Node == j.home)
	case a.Peers != b.Peers || a.nodePeers != b.nodePeers:
		if j.Affinity.together() {
			a, b = b, a
		}
		return cmp.Or(a.Peers-b.Peers, a.nodePeers-b.nodePeers)
	case a.tied != b.tied:
		return a.tied - b.tied
	case a.Score != b.Score:
		return cmp.Compare(b.Score, a.Score)
	}
	return cmp.Or(
		trueFirst(!a.route.moves, !b.route.moves),
		trueFirst(!a.route.migrate, !b.route.migrate),
		cmp.Compare(a.Node, b.Node),
	)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
