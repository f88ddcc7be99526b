// Package clusterlog tells from the cluster log which guests have been worked on.
//
// Proxmox logs the start and the end of every task, and each update of a VM's config just before it is written. It does
// not log an update of a container's config, a change of pool, or an edit of a config file on a node.
package clusterlog

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
)

const (
	// Privilege shows the entries of others, if it is held on /.
	Privilege = "Sys.Syslog"
	// All is a limit beyond what the log can hold.
	All = 5000
)

// Position is the entries that one read of the log has returned.
type Position map[entryID]bool

type entryID struct {
	node     string
	sequence int
	time     int64
}

func idOf(e proxmox.ClusterLogEntry) entryID { return entryID{e.Node, e.Sequence, e.Time.Unix()} }

// PositionOf notes what has been read.
func PositionOf(entries []proxmox.ClusterLogEntry) Position {
	p := make(Position, len(entries))
	for _, e := range entries {
		p[idOf(e)] = true
	}
	return p
}

// Has reports whether an entry had been read.
func (p Position) Has(e proxmox.ClusterLogEntry) bool { return p[idOf(e)] }

// Since returns the entries of a later read that are new. It reports whether they are all that was logged meanwhile.
// Nodes may list the same entries in a slightly different order, so it goes back as far as the two reads overlap.
func (p Position) Since(entries []proxmox.ClusterLogEntry) (added []proxmox.ClusterLogEntry, complete bool) {
	for i, e := range slices.Backward(entries) {
		if p.Has(e) {
			return slices.DeleteFunc(slices.Clone(entries[:i]), p.Has), Unbroken(entries[:i+1])
		}
	}
	return entries, p != nil && len(p)+len(entries) == 0 // the log is still empty
}

// Unbroken reports whether no node's entry is missing between the first and the last. Proxmox drops entries while a
// node's clock is behind its own last one, and hides those of other users from a caller without the privilege.
func Unbroken(entries []proxmox.ClusterLogEntry) bool {
	later := map[string]int{}
	for _, e := range entries {
		if next, ok := later[e.Node]; ok && next != e.Sequence+1 {
			return false
		}
		later[e.Node] = e.Sequence
	}
	return true
}

var (
	guestInMessage = regexp.MustCompile(`^[a-z ]+ (?:VM|CT|LXC|container) (\d+):`)
	// A disk that is given to another guest is filed under "100-scsi1>101-scsi2".
	guestInTask = regexp.MustCompile(`(?:^|>)(\d+)(?:$|-)`)
)

// Task returns the task whose start or end an entry tells of.
func Task(e proxmox.ClusterLogEntry) (task proxmox.UPID, starts bool) {
	text, starts := strings.CutPrefix(e.Message, "starting task ")
	if !starts {
		var ends bool
		if text, ends = strings.CutPrefix(e.Message, "end task "); !ends {
			return proxmox.NoTask, false
		}
	}
	text, _, _ = strings.Cut(text, " ")
	return proxmox.UPID(text), starts
}

// Guests returns the VMIDs that an entry names. A clone is filed under its source, and the log does not name the copy.
func Guests(e proxmox.ClusterLogEntry) []int {
	matches := guestInMessage.FindAllStringSubmatch(e.Message, 1)
	if task, _ := Task(e); task != proxmox.NoTask && !isConsole(task) {
		matches = guestInTask.FindAllStringSubmatch(task.ID(), -1)
	}
	var vmids []int
	for _, match := range matches {
		if vmid, err := strconv.Atoi(match[1]); err == nil {
			vmids = append(vmids, vmid)
		}
	}
	return vmids
}

func isConsole(task proxmox.UPID) bool { return strings.HasSuffix(task.Type(), "proxy") }
