package provision

import (
	"fmt"
	"slices"

	"github.com/pvekit/pvekit/cloudinit"
)

// Topic is what a [Finding] is about. More may be added.
type Topic string

// The topics.
const (
	TopicSpec      Topic = "spec"
	TopicVM        Topic = "vm" // one that exists, or the ID of a new one
	TopicVersion   Topic = "version"
	TopicPrivilege Topic = "privilege"
	TopicNode      Topic = "node"
	TopicSource    Topic = "source"
	TopicStorage   Topic = "storage"
	TopicBridge    Topic = "bridge"
	TopicAddress   Topic = "address"
	TopicFirewall  Topic = "firewall"
	TopicCapacity  Topic = "capacity"
	TopicUserData  Topic = "user-data"
)

// Finding is one thing that Preflight found.
type Finding struct {
	Name    string // of the spec; empty for what concerns them all
	Topic   Topic  // for sorting or filtering
	Message string // for people; its wording may change
	// Severity is a warning for what may work all the same. A missing privilege is an error only if the steps at
	// hand certainly need it.
	Severity   cloudinit.Severity
	Suggestion string // a command, where there is one
}

// String gives the finding on one line, and its suggestion on another.
func (f Finding) String() string {
	text := string(f.Severity) + ": "
	if f.Name != "" {
		text += f.Name + ": "
	}
	text += fmt.Sprintf("%s: %s", f.Topic, f.Message)
	if f.Suggestion != "" {
		text += "\n    " + f.Suggestion
	}
	return text
}

// Report is all that Preflight found.
type Report []Finding

// OK reports whether there is nothing worse than a warning.
func (r Report) OK() bool {
	return !slices.ContainsFunc(r, func(f Finding) bool { return f.Severity == cloudinit.SeverityError })
}

// String gives the findings, or "nothing to report".
func (r Report) String() string { return lines(r, "nothing to report") }
