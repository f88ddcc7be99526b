package placement

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

const defaultReserveMiB = 1024

// Policy is how a cluster's operator wants it filled. The zero value spreads VMs, overcommits CPUs freely, overcommits
// nothing else, and keeps 1 GiB of memory for each host.
type Policy struct {
	// Strategy chooses among the nodes that have room. Empty means [Spread].
	Strategy Strategy

	// CPUOvercommit is how many vCPUs each host CPU may carry. Zero means no limit. Whatever it is, one VM cannot have
	// more vCPUs than its node has CPUs, since Proxmox would not start it.
	CPUOvercommit float64
	// MemoryOvercommit multiplies the memory that is left after the reserve. Zero means 1.
	MemoryOvercommit float64
	// ThinOvercommit multiplies the free space of thin storages. Zero means 1.
	ThinOvercommit float64

	// ReserveMemoryMiB is kept for each host. Nil means 1024.
	ReserveMemoryMiB *int
	// ReserveCPUs are kept for each host when CPUOvercommit sets a limit.
	ReserveCPUs int

	// CountStopped counts other people's stopped guests as if they ran.
	CountStopped bool
	// Strict refuses a node, with [CauseUnknown], when a limit cannot be checked there. By default the node is used,
	// and [Decision].Unchecked says what was not checked.
	Strict bool

	// Zones maps a node's name to its zone, such as a rack. A node without one is a zone by itself.
	Zones map[string]string

	// Filters are further hard limits, and Scorers further preferences.
	Filters []Filter
	Scorers []Scorer
}

// Strategy chooses among nodes that the group's rule ranks equally.
type Strategy string

// The strategies. Empty means Spread.
const (
	Spread Strategy = "spread" // The least loaded node.
	Pack   Strategy = "pack"   // The most loaded node that has room.
)

// NodeState is a node with its load, reservations included and the VM in question left out.
type NodeState struct {
	Node
	Zone          string // From [Policy].Zones, in lower case. Empty if it has none.
	Guests        int    // How many guests count against the node.
	UsedCPUs      int    // The sum of their vCPUs.
	UsedMemoryMiB int    // The sum of their configured memory.
}

// Filter is a hard limit of the caller's own. It may be asked several times for one VM, with the [Ledger] locked: it
// must be quick and repeatable, change neither argument, and not call the ledger.
type Filter interface {
	// Filter returns nil to accept the node. An error's text becomes the node's [Reason].
	Filter(Request, NodeState) error
}

// FilterFunc is a function that is a [Filter].
type FilterFunc func(Request, NodeState) error

// Filter calls f.
func (f FilterFunc) Filter(r Request, n NodeState) error { return f(r, n) }

// Scorer is a preference of the caller's own. It is called under the same terms as a [Filter].
type Scorer interface {
	// Score is added to the strategy's, which differs by about 1 between an empty node and a full one.
	Score(Request, NodeState) Score
}

// ScorerFunc is a function that is a [Scorer].
type ScorerFunc func(Request, NodeState) Score

// Score calls f.
func (f ScorerFunc) Score(r Request, n NodeState) Score { return f(r, n) }

// Score is one named part of a node's total. Higher is better. A value that is not finite counts as zero.
type Score struct {
	Name  string  // Shown when a decision is explained.
	Value float64 // Added to the node's total.
}

// Validate reports every setting that is out of range.
func (p Policy) Validate() error {
	var bad problems
	oneOf(&bad, "Strategy", p.Strategy, Spread, Pack)
	ratio := func(field string, value float64) {
		bad.check(finite(value) && value >= 0, "%s is %v, want a ratio such as 1.5", field, value)
	}
	ratio("CPUOvercommit", p.CPUOvercommit)
	ratio("MemoryOvercommit", p.MemoryOvercommit)
	ratio("ThinOvercommit", p.ThinOvercommit)
	if m := p.ReserveMemoryMiB; m != nil {
		bad.check(*m >= 0 && *m <= maxMemoryMiB, "ReserveMemoryMiB is %d, want 0 to %d", *m, maxMemoryMiB)
	}
	bad.check(p.ReserveCPUs >= 0, "ReserveCPUs is negative")
	bad.check(!slices.Contains(p.Filters, nil), "Filters holds nil")
	bad.check(!slices.Contains(p.Scorers, nil), "Scorers holds nil")
	zones := p.withDefaults().Zones
	for _, node := range slices.Sorted(maps.Keys(p.Zones)) {
		bad.check(zones[fold(node)] == fold(p.Zones[node]), "Zones puts node %q in two zones", fold(node))
	}
	return bad.err("policy")
}

// withDefaults returns a copy that shares nothing with the caller's.
func (p Policy) withDefaults() Policy {
	p.Strategy = cmp.Or(p.Strategy, Spread)
	p.MemoryOvercommit = cmp.Or(p.MemoryOvercommit, 1)
	p.ThinOvercommit = cmp.Or(p.ThinOvercommit, 1)
	p.ReserveMemoryMiB = new(*cmp.Or(p.ReserveMemoryMiB, new(defaultReserveMiB)))
	p.Filters, p.Scorers = slices.Clone(p.Filters), slices.Clone(p.Scorers)
	zones := make(map[string]string, len(p.Zones))
	for node, zone := range p.Zones {
		zones[fold(node)] = fold(zone)
	}
	p.Zones = zones
	return p
}

func finite(f float64) bool { return !math.IsNaN(f) && !math.IsInf(f, 0) }
