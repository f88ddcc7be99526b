package fleet

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/pvekit/pvekit/proxmox/provision"
)

// Verb is what is done to a member. More may be added.
type Verb string

// The verbs.
const (
	Create  Verb = "create"  // it is missing
	Change  Verb = "change"  // in place; this includes a start, and the wait until it is ready
	Restart Verb = "restart" // a change needs it shut down and started
	Replace Verb = "replace" // a successor is made, and it is destroyed
	Move    Verb = "move"    // to another node
	Destroy Verb = "destroy" // it is not in the set
)

// Action is the work on one guest.
type Action struct {
	Name    string         // of the guest
	Verb    Verb           // what is done to it
	Node    string         // where a move takes it
	Changes provision.Plan // the detail, if there is any
}

// String gives the action on one line, without its detail.
func (a Action) String() string {
	if a.Node != "" {
		return fmt.Sprintf("%s %s to %s", a.Verb, a.Name, a.Node)
	}
	return fmt.Sprintf("%s %s", a.Verb, a.Name)
}

// Plan is the actions of a job, in order. It is empty when there is nothing to do.
type Plan []Action

// String gives one action a line, or "nothing to do".
func (p Plan) String() string {
	var lines []string
	for _, a := range p {
		lines = append(lines, a.String())
	}
	return cmp.Or(strings.Join(lines, "\n"), "nothing to do")
}

// verbOf names a plan of the provisioner by its greatest impact.
func verbOf(plan provision.Plan, exists bool) Verb {
	switch {
	case !exists:
		return Create
	case plan.Impact() == provision.NeedsReplacement:
		return Replace
	case plan.Impact() == provision.NeedsRestart:
		return Restart
	}
	return Change
}

// Event says that the work on a guest has begun or ended.
type Event struct {
	Action       // without its Changes
	Done   bool  // it has ended
	Err    error // why it has failed
}

// String gives the event as a line of a log.
func (e Event) String() string {
	switch {
	case e.Err != nil:
		return fmt.Sprintf("%s: failed: %v", e.Action, e.Err)
	case e.Done:
		return e.Action.String() + ": done"
	}
	return e.Action.String()
}
