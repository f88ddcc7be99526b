package placement

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
)

// Decision says where a VM goes and how it gets there: Clone, then Migration, then the Disks on the final node.
type Decision struct {
	Key  string // That of the request.
	Node string // Where the VM ends up.

	Clone       *Clone       // Nil when no template is cloned.
	Migration   *Migration   // Nil when none is needed.
	Disks       []PlacedDisk // Where each disk ends up.
	SeedStorage string       // Empty when no seed was asked for.

	// Unchecked names, a sentence each, what the snapshot did not allow to be checked.
	Unchecked []string

	Candidates []Candidate // The nodes that passed every hard limit, best first.
	Rejected   []Reason    // The others, by name.
}

// Clone holds the arguments of the clone call.
type Clone struct {
	VMID    int    // The template copy.
	Node    string // The copy's node, to which the call goes.
	Full    bool   // A full clone, not a linked one.
	Target  string // The node on which the clone appears. It equals Node when a migration follows.
	Storage string // Empty leaves each disk on the storage that it has in the template.
}

// Migration is the migration of the stopped VM to [Decision].Node.
type Migration struct {
	// From is the node that the VM leaves.
	From string
	// Storage is the call's targetstorage, to which all local volumes go. Empty keeps their storages' names.
	Storage string
}

// PlacedDisk is the final place of one of the request's disks or of the source's volumes. They are sorted by name.
type PlacedDisk struct {
	Name      string // That of the [Disk] or [Volume].
	Storage   string // Where it ends up.
	SizeBytes int64  // Its final size.
	// Move says that the clone and the migration leave it on another storage, so it must be moved on the final node.
	Move bool
}

// Candidate is a node that could take the VM.
type Candidate struct {
	Node   string  // The node's name.
	Peers  int     // Members of the group on this node, or in its zone under ByZone.
	Score  float64 // The sum of Scores.
	Scores []Score // The parts of Score.
}

// Disk returns the place of the disk with that name.
func (d Decision) Disk(name string) (PlacedDisk, bool) {
	i := slices.IndexFunc(d.Disks, func(disk PlacedDisk) bool { return disk.Name == name })
	if i < 0 {
		return PlacedDisk{}, false
	}
	return d.Disks[i], true
}

// String gives the decision on one line.
func (d Decision) String() string {
	var steps []string
	if c := d.Clone; c != nil {
		kind := "linked"
		if c.Full {
			kind = "full"
		}
		steps = append(steps, fmt.Sprintf("%s clone of %d from %s%s", kind, c.VMID, c.Node, onto(c.Storage)))
	}
	if m := d.Migration; m != nil {
		steps = append(steps, "migration from "+m.From+onto(m.Storage))
	}
	for _, disk := range d.Disks {
		if disk.Move {
			steps = append(steps, disk.Name+" moved to "+disk.Storage)
		} else {
			steps = append(steps, disk.Name+" on "+disk.Storage)
		}
	}
	if d.SeedStorage != "" {
		steps = append(steps, "seed on "+d.SeedStorage)
	}
	return strings.TrimSuffix(d.Key+" on "+d.Node+": "+strings.Join(steps, ", "), ": ")
}

func onto(storage string) string {
	if storage == "" {
		return ""
	}
	return " onto " + storage
}

// Explain gives a table of every node, with its scores or the reason against it.
func (d Decision) Explain() string {
	rows := []string{"NODE\tRESULT\tPEERS\tSCORE\tWHY"}
	for _, c := range d.Candidates {
		result := "fits"
		if c.Node == d.Node {
			result = "chosen"
		}
		parts := make([]string, len(c.Scores))
		for i, s := range c.Scores {
			parts[i] = fmt.Sprintf("%s %.3f", s.Name, s.Value)
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%d\t%.3f\t%s", c.Node, result, c.Peers, c.Score, strings.Join(parts, ", ")))
	}
	for _, r := range d.Rejected {
		rows = append(rows, r.Node+"\trefused\t-\t-\t"+r.Message)
	}
	for _, note := range d.Unchecked {
		rows = append(rows, "Not checked: "+note)
	}
	return table(rows)
}

func table(rows []string) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, strings.Join(rows, "\n"))
	_ = w.Flush() // A strings.Builder cannot fail.
	return b.String()
}

// copy keeps a caller's edits away from the decision that the ledger holds.
func (d Decision) copy() Decision {
	if d.Clone != nil {
		d.Clone = new(*d.Clone)
	}
	if d.Migration != nil {
		d.Migration = new(*d.Migration)
	}
	d.Disks, d.Unchecked, d.Rejected = slices.Clone(d.Disks), slices.Clone(d.Unchecked), slices.Clone(d.Rejected)
	d.Candidates = slices.Clone(d.Candidates)
	scores := make([]Score, 0, len(d.Candidates)*len(d.Candidates[0].Scores))
	for i, c := range d.Candidates {
		scores = append(scores, c.Scores...)
		d.Candidates[i].Scores = slices.Clip(scores[len(scores)-len(c.Scores):])
	}
	return d
}
