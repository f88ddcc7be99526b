// Package firewall works out the next write that brings a VM's firewall to a spec. It makes no request.
//
// Proxmox changes one rule at a time, adds only at the top, and may apply any state in between. The order of the writes
// sees to it that in each of those states every packet is treated as by the old firewall, or as by the new one:
//
//  1. Missing rules come into force from the top down. One that does not belong at the top is added switched off,
//     moved, and then switched on.
//  2. The options are set.
//  3. Surplus rules are deleted from the bottom up.
package firewall

import (
	"slices"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
)

// marker ends the comment of each rule that comes from a spec. It is a stored format.
const marker = "[pvekit]"

// Marked returns the rule as it is stored.
func Marked(rule proxmox.FirewallRule) proxmox.FirewallRule {
	rule.Comment = strings.TrimSpace(strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(rule.Comment), marker)) + " " + marker)
	return rule
}

// State is a VM's firewall as it was read.
type State struct {
	Options proxmox.FirewallOptions
	Rules   []proxmox.FirewallRule
	// New says that the VM has never run, so the order of the writes does not matter, and its rules are its template's.
	New bool
}

// Want is how a firewall should be.
type Want struct {
	Options proxmox.FirewallOptions
	Rules   []proxmox.FirewallRule // marked, and switched on
	All     bool                   // the rules of others go too
}

// Kind is what a [Write] does.
type Kind int

// The kinds. The zero value means that nothing is left to do.
const (
	None       Kind = iota
	Add             // put Rules at the top, the last one first
	Move            // put Rule before the one at Before
	Update          // write Rule back
	SetOptions      // write the wanted options
	Delete          // remove Rule
)

// Write is one change to a firewall.
type Write struct {
	Kind   Kind
	Rules  []proxmox.FirewallRule
	Rule   proxmox.FirewallRule
	Before int
}

// Next returns the next write. It depends on the state alone, so a run that was cut off is finished by asking again.
func (w Want) Next(s State) Write {
	for _, rule := range s.Rules { // these have no effect, so they can go at any time
		if w.manages(rule) && rule.Disabled && !slices.ContainsFunc(w.Rules, switchedOn(rule).SameAs) {
			return Write{Kind: Delete, Rule: rule}
		}
	}
	surplus, complete := w.surplus(s.Rules)
	switch {
	case !complete:
		return w.insert(s)
	case !w.HasOptions(s):
		return Write{Kind: SetOptions}
	case len(surplus) > 0:
		return Write{Kind: Delete, Rule: surplus[len(surplus)-1]}
	}
	return Write{}
}

func (w Want) manages(rule proxmox.FirewallRule) bool {
	return w.All || strings.HasSuffix(rule.Comment, marker)
}

func switchedOn(rule proxmox.FirewallRule) proxmox.FirewallRule {
	rule.Disabled = false
	return rule
}

// surplus returns the rules that have no place, and whether all wanted ones are there, in their order.
func (w Want) surplus(rules []proxmox.FirewallRule) (surplus []proxmox.FirewallRule, complete bool) {
	missing := w.Rules
	for _, rule := range rules {
		switch {
		case !w.manages(rule):
		case len(missing) > 0 && rule.SameAs(missing[0]):
			missing = missing[1:]
		default:
			surplus = append(surplus, rule)
		}
	}
	return surplus, len(missing) == 0
}

// Difference counts the wanted rules that are not in force, and the rules that are to go. It also reports whether the
// rules are as wanted, which they may not be although both counts are zero.
func (w Want) Difference(s State) (missing, unwanted int, same bool) {
	for _, rule := range w.Rules {
		if !slices.ContainsFunc(s.Rules, rule.SameAs) {
			missing++
		}
	}
	for _, rule := range s.Rules {
		if w.manages(rule) && !slices.ContainsFunc(w.Rules, switchedOn(rule).SameAs) {
			unwanted++
		}
	}
	surplus, complete := w.surplus(s.Rules)
	return missing, unwanted, complete && len(surplus) == 0
}

// insert takes the first wanted rule that is not in its place one write further.
func (w Want) insert(s State) Write {
	done, place := w.place(s)
	if s.New && done == 0 && !slices.ContainsFunc(s.Rules, Want{}.manages) {
		return Write{Kind: Add, Rules: w.Rules}
	}
	next := w.Rules[done]
	at := slices.IndexFunc(s.Rules, func(rule proxmox.FirewallRule) bool {
		return w.manages(rule) && rule.Disabled && switchedOn(rule).SameAs(next)
	})
	switch {
	case at < 0:
		next.Disabled = place > 0
		return Write{Kind: Add, Rules: []proxmox.FirewallRule{next}}
	case at == place || at == place-1:
		return Write{Kind: Update, Rule: switchedOn(s.Rules[at])}
	}
	return Write{Kind: Move, Rule: s.Rules[at], Before: place}
}

// place returns how many of the first wanted rules are in force in their order, and the position for the next. The
// first rule of all goes ahead of a template's, and behind an operator's.
func (w Want) place(s State) (done, position int) {
	if !s.New {
		position = len(s.Rules)
	}
	for i, rule := range s.Rules {
		if !w.manages(rule) || rule.Disabled {
			continue
		}
		if !rule.SameAs(w.Rules[done]) {
			return done, i
		}
		done, position = done+1, i+1
	}
	return done, position
}

// HasOptions reports whether each option that is wanted has that value.
func (w Want) HasOptions(s State) bool {
	flag := func(want, have *bool) bool { return want == nil || (have != nil && *have == *want) }
	text := func(want, have string) bool { return want == "" || strings.EqualFold(want, have) }
	want, have := w.Options, s.Options
	return flag(want.Enabled, have.Enabled) && flag(want.DHCP, have.DHCP) && flag(want.NDP, have.NDP) &&
		flag(want.RouterAdv, have.RouterAdv) && flag(want.MACFilter, have.MACFilter) && flag(want.IPFilter, have.IPFilter) &&
		text(string(want.PolicyIn), string(have.PolicyIn)) && text(string(want.PolicyOut), string(have.PolicyOut)) &&
		text(want.LogLevelIn, have.LogLevelIn) && text(want.LogLevelOut, have.LogLevelOut)
}
