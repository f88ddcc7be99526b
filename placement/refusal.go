package placement

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// ErrNoFit matches a [*RefusalError].
var ErrNoFit = errors.New("placement: no node fits")

// RefusalError says why no node can take a VM.
type RefusalError struct {
	// Key is that of the request that was refused.
	Key string
	// Placed is how many other VMs of the batch the figures in Reasons include. None of them was kept. Zero means that
	// this VM does not fit even alone.
	Placed  int
	Reasons []Reason // One for each node, by name.
}

// Error gives every node's reason on one line.
func (e *RefusalError) Error() string {
	head := "placement: no node can take " + e.Key
	if e.Placed > 0 {
		head += fmt.Sprintf(" beside %d more of its batch", e.Placed)
	}
	if len(e.Reasons) == 0 {
		return head + ": the snapshot has no nodes"
	}
	reasons := make([]string, len(e.Reasons))
	for i, r := range e.Reasons {
		reasons[i] = r.String()
	}
	return head + ": " + strings.Join(reasons, "; ")
}

// Unwrap returns [ErrNoFit].
func (e *RefusalError) Unwrap() error { return ErrNoFit }

// Explain gives the reasons as a table.
func (e *RefusalError) Explain() string {
	rows := []string{"NODE\tCAUSE\tWHY"}
	for _, r := range e.Reasons {
		rows = append(rows, r.Node+"\t"+string(r.Cause)+"\t"+r.Message)
	}
	return table(rows)
}

// Reason is the first hard limit that a node failed.
type Reason struct {
	Node    string // The node's name.
	Cause   Cause  // The kind of limit, for programs.
	Message string // For people. Its wording may change.
}

// String gives, for instance, "pve2: needs 8 GiB of memory, 5.5 GiB left".
func (r Reason) String() string { return r.Node + ": " + r.Message }

// Cause is the kind of a [Reason].
type Cause string

// The causes.
const (
	CauseNotAllowed  Cause = "not-allowed" // Ruled out by Nodes, ExcludeNodes or Stay, or no node of the cluster.
	CauseOffline     Cause = "offline"
	CauseMaintenance Cause = "maintenance"
	CauseAffinity    Cause = "affinity"
	CauseCPU         Cause = "cpu"
	CauseMemory      Cause = "memory"
	CauseBridge      Cause = "bridge"
	CausePCI         Cause = "pci"
	CauseStorage     Cause = "storage" // Missing, inactive, or not for this content.
	CauseSpace       Cause = "space"
	CauseReach       Cause = "reach"   // No clone or migration that the server accepts leads here.
	CauseFilter      Cause = "filter"  // One of [Policy].Filters.
	CauseUnknown     Cause = "unknown" // A limit cannot be checked, and [Policy].Strict is set.
)

// because makes a reason whose Node is filled in later.
func because(cause Cause, format string, args ...any) *Reason {
	return &Reason{Cause: cause, Message: fmt.Sprintf(format, args...)}
}

// shortage rounds the two figures away from each other, so that they never read as equal.
func shortage(cause Cause, need int64, what string, left int64) *Reason {
	return because(cause, "needs %s %s, %s left", formatBytes(need, math.Ceil), what, formatBytes(left, math.Floor))
}

func formatBytes(n int64, round func(float64) float64) string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB"}
	value := float64(max(n, 0))
	for value >= 1024 && len(units) > 1 {
		value, units = value/1024, units[1:]
	}
	return strconv.FormatFloat(round(value*100)/100, 'f', -1, 64) + " " + units[0]
}
