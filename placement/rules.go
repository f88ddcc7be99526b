package placement

import "strings"

// Rules are what a VM's owner asks about where it runs. The zero value allows any node. Node and group names are
// compared without regard to case or surrounding blanks.
type Rules struct {
	Nodes        []string // The nodes allowed. Empty means all.
	ExcludeNodes []string // These are ruled out even if Nodes lists them.

	// Group names a set of VMs to keep apart or together, such as a control plane.
	Group string
	// Affinity is this VM's relation to the others of its group. Empty means SoftAntiAffinity.
	Affinity Affinity
	// ByZone applies Affinity to the zones of [Policy].Zones instead of to nodes.
	ByZone bool

	// NoMigration rules out nodes that only a migration could reach, as for a token without VM.Migrate.
	NoMigration bool
}

// Affinity is a VM's relation to the other members of its group.
type Affinity string

// A hard rule refuses a node that breaks it. A soft rule outranks every score, but refuses nothing.
const (
	SoftAntiAffinity Affinity = "soft-anti-affinity" // Where the fewest members are.
	HardAntiAffinity Affinity = "hard-anti-affinity" // Only where no member is.
	SoftAffinity     Affinity = "soft-affinity"      // Where the most members are.
	HardAffinity     Affinity = "hard-affinity"      // Only where a member is, once there is one.
)

// Validate reports rules that are incomplete or that contradict each other.
func (r Rules) Validate() error {
	var p problems
	r.validate(&p)
	return p.err("rules")
}

func (r Rules) validate(p *problems) {
	p.names("Nodes", r.Nodes)
	p.names("ExcludeNodes", r.ExcludeNodes)
	oneOf(p, "Affinity", r.Affinity, SoftAntiAffinity, HardAntiAffinity, SoftAffinity, HardAffinity)
	p.check(fold(r.Group) != "" || (r.Affinity == "" && !r.ByZone), "Affinity and ByZone need a Group")
	allowed := foldSet(r.Nodes)
	for _, name := range r.ExcludeNodes {
		delete(allowed, fold(name))
	}
	p.check(len(r.Nodes) == 0 || len(allowed) > 0, "ExcludeNodes rules out every one of Nodes")
}

func (a Affinity) together() bool { return a == SoftAffinity || a == HardAffinity }
func (a Affinity) hard() bool     { return a == HardAffinity || a == HardAntiAffinity }

// fold gives the form in which names typed by people are compared.
func fold(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

func foldSet(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[fold(name)] = true
	}
	return set
}
