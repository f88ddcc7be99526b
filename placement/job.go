package placement

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// job is a request prepared for one cluster: what is the same for every node is worked out once.
type job struct {
	Request
	cluster           *cluster
	group             string
	members           *members
	allowed, excluded map[string]bool
	unfit             map[string]Reason
	origins           origins
	own               *Guest // The VM itself, if the snapshot has it.
	home              string // The node that outranks all others, if any.
}

func newJob(c *cluster, r Request) *job {
	r.Disks = slices.SortedFunc(slices.Values(r.Disks), func(a, b Disk) int { return cmp.Compare(a.Name, b.Name) })
	r.Storages = slices.SortedFunc(slices.Values(r.Storages), func(a, b StorageNeed) int {
		return cmp.Or(cmp.Compare(a.Storage, b.Storage), cmp.Compare(a.Content, b.Content))
	})
	r.Bridges, r.PCIMappings = slices.Compact(tidy(r.Bridges)), tidy(r.PCIMappings)
	j := &job{Request: r, cluster: c, group: fold(r.Group), allowed: foldSet(r.Nodes), excluded: foldSet(r.ExcludeNodes)}
	j.members, j.origins = c.members(j.group), newOrigins(j)
	j.unfit, j.own = firstByNode(r.Unfit), c.byKey[r.Key]
	if r.Existing != nil {
		j.home = r.Existing.Node
		j.own = cmp.Or(c.guests[r.Existing.VMID], j.own)
	}
	return j
}

// firstByNode keeps one reason for each node, whatever their order.
func firstByNode(reasons []Reason) map[string]Reason {
	byNode := make(map[string]Reason, len(reasons))
	for _, r := range reasons {
		old, twice := byNode[fold(r.Node)]
		if !twice || cmp.Or(cmp.Compare(r.Cause, old.Cause), cmp.Compare(r.Message, old.Message)) < 0 {
			byNode[fold(r.Node)] = r
		}
	}
	return byNode
}

// tidy returns the names trimmed and sorted.
func tidy(names []string) []string {
	names = slices.Clone(names)
	for i := range names {
		names[i] = strings.TrimSpace(names[i])
	}
	slices.Sort(names)
	return names
}

// option is a node that passed every hard limit, with the way there.
type option struct {
	Candidate
	layout
	node      *node
	nodePeers int
	tied      int      // Under PreferShared, how many disks and seeds are local.
	unknown   []string // The node's own limits that could not be checked.
}

func (o *option) unchecked() []string { return slices.Concat(o.unknown, o.layout.unchecked()) }

// evaluation is the verdict on every node.
type evaluation struct {
	options  []*option // Best first.
	rejected []Reason
}

func (j *job) evaluate(strategy Strategy) evaluation {
	s := evaluation{options: make([]*option, 0, len(j.cluster.nodes))}
	// Decisions keep the scores, and one block of them is far less for the garbage collector to walk.
	each := 1 + len(j.cluster.policy.Scorers)
	scores := make([]Score, each*len(j.cluster.nodes))
	for i, n := range j.cluster.nodes {
		o := &option{node: n, Candidate: Candidate{Scores: scores[i*each : i*each : (i+1)*each]}}
		if why := j.admit(o); why != nil {
			s.rejected = append(s.rejected, Reason{n.Name, why.Cause, why.Message})
			continue
		}
		j.score(o, strategy)
		s.options = append(s.options, o)
	}
	slices.SortFunc(s.options, j.compare)
	for _, name := range j.strangers(j.allowed) {
		s.rejected = append(s.rejected, Reason{name, CauseNotAllowed, "is allowed, but is not a node of this cluster"})
	}
	slices.SortFunc(s.rejected, func(a, b Reason) int { return cmp.Compare(a.Node, b.Node) })
	return s
}

// strangers returns the names that belong to no node, which are likely to be typing mistakes.
func (j *job) strangers(names map[string]bool) []string {
	if len(names) == 0 {
		return nil
	}
	names = maps.Clone(names)
	for _, n := range j.cluster.nodes {
		delete(names, n.folded)
	}
	return slices.Sorted(maps.Keys(names))
}

func (j *job) decide(s evaluation, o *option) Decision {
	d := Decision{
		Key: j.Key, Node: o.Node, Disks: o.disks, SeedStorage: o.seed,
		Unchecked: o.unchecked(), Rejected: s.rejected, Candidates: make([]Candidate, len(s.options)),
	}
	for i, other := range s.options {
		d.Candidates[i] = other.Candidate
	}
	for _, name := range j.strangers(j.excluded) {
		d.Unchecked = append(d.Unchecked, "the excluded node "+name+" is not a node of this cluster")
	}
	from := o.route.origin
	if o.route.migrate {
		d.Migration = &Migration{From: from.Node, Storage: o.route.migrateTo.name()}
	}
	if from != nil && j.Existing == nil {
		d.Clone = &Clone{VMID: from.VMID, Node: from.Node, Full: o.route.full, Target: o.Node, Storage: o.route.cloneTo.name()}
		if o.route.migrate {
			d.Clone.Target = from.Node
		}
	}
	return d
}
