package proxmoxtest

import (
	"cmp"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"
)

// Fault is a rule that makes requests go wrong. Its first fields choose the requests, and match everything when unset.
// The rest say what happens, and can be combined.
//
// A fault sees a request once its credentials were accepted and its body was read. Every fault counts the requests
// that it matches; of several that are due, the oldest acts.
type Fault struct {
	// Method is "GET", "POST", "PUT" or "DELETE".
	Method string
	// Path is below /api2/json, as a pattern of [path.Match]: "/nodes/*/qemu/*/clone". A final "/..." also matches
	// everything below.
	Path string
	// Node is the node that takes the connection.
	Node string
	// Match narrows the choice further. It must not call the cluster.
	Match func(Request) bool
	// Nth is the first of the matching requests to be hit, counted from 1 since the fault was added.
	Nth int
	// Times is how many are hit from there. Zero means one when Nth is set, and all when it is not.
	Times int

	// Hook is called first, and the request waits for it. It may use the cluster, but not close it.
	Hook func(Request)
	// Delay holds the request.
	Delay time.Duration
	// Status and Message are the answer, in place of handling the request. Message alone means status 500.
	Status  int
	Message string
	// After moves Hook, Delay and the answer to after the request was handled.
	After bool
	// DropRequest closes the connection without handling the request.
	DropRequest bool
	// DropReply handles the request and then closes the connection without an answer.
	DropReply bool

	// FailTask makes the task that the request starts fail with this text, after cleaning up as its worker would.
	FailTask string
	// FailTaskLate makes that task do its work and then fail with this text. A migration has then moved the VM, and ends
	// with "migration problems".
	FailTaskLate string
	// FailHotplug makes each change of a config write that QEMU would take at once fail with this text, and stay pending.
	FailHotplug string
	// WarnTask makes that task log this warning and end with "WARNINGS: 1".
	WarnTask string
	// KillTask kills that task's worker. It ends with "unexpected status", and leaves its lock and half-made disks.
	KillTask bool
}

type faultRule struct {
	Fault
	matched int
}

// AddFault adds a rule, and returns the function that removes it.
func (c *Cluster) AddFault(f Fault) (remove func()) {
	rule := &faultRule{Fault: f}
	c.enter()
	defer c.leave()
	c.faults = append(c.faults, rule)
	return func() {
		c.enter()
		defer c.leave()
		c.faults = slices.DeleteFunc(c.faults, func(other *faultRule) bool { return other == rule })
	}
}

// ClearFaults removes every rule. What they did to running tasks stands.
func (c *Cluster) ClearFaults() {
	c.enter()
	defer c.leave()
	c.faults = nil
}

// dueFault counts the request against every rule.
func (c *Cluster) dueFault(r Request) (due Fault, found bool) {
	for _, rule := range c.faults {
		if !rule.matches(r) {
			continue
		}
		rule.matched++
		hit := rule.matched - max(rule.Nth, 1) + 1
		if !found && hit >= 1 && (rule.Nth == 0 && rule.Times == 0 || hit <= max(rule.Times, 1)) {
			due, found = rule.Fault, true
		}
	}
	return due, found
}

func (f *Fault) matches(r Request) bool {
	return r.Is(f.Method, f.Path) && (f.Node == "" || f.Node == r.Node) && (f.Match == nil || f.Match(r))
}

// Is reports whether the request has the method and matches the path pattern, as a [Fault] would decide. Either may be
// empty.
func (r Request) Is(method, pattern string) bool {
	if method != "" && !strings.EqualFold(method, r.Method) {
		return false
	}
	if pattern == "" {
		return true
	}
	pattern, below := strings.CutSuffix(pattern, "/...")
	parts := strings.Split(strings.Trim(r.Path, "/"), "/")
	pattern = strings.Trim(strings.TrimPrefix(pattern, "/api2/json"), "/")
	if depth := strings.Count(pattern, "/") + 1; below && len(parts) > depth {
		parts = parts[:depth]
	}
	matched, _ := path.Match(pattern, strings.Join(parts, "/"))
	return matched || below && pattern == ""
}

// disturb calls the fault's hook, waits out its delay and gives its answer, if it has one.
func (x *exchange) disturb(f Fault) (rep reply, final bool) {
	if f.Hook != nil {
		f.Hook(x.entry)
	}
	if !x.c.pause(f.Delay) {
		return reply{}, true
	}
	if f.Status == 0 && f.Message == "" {
		return reply{}, false
	}
	status := cmp.Or(f.Status, http.StatusInternalServerError)
	message := cmp.Or(f.Message, http.StatusText(status), "Connection timed out")
	if status == http.StatusUnauthorized || status >= statusNoConnection {
		return reply{status: status, reason: firstLine(message)}, true
	}
	return x.c.errorReply(statusf(status, "%s", message)), true
}
