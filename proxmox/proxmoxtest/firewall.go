package proxmoxtest

import (
	"maps"
	"slices"
)

// firewall is a VM's firewall file. Like the real one it needs no VM, and any node serves it.
type firewall struct {
	options section
	rules   []section
}

var (
	firewallSwitches = []string{"dhcp", "enable", "ipfilter", "macfilter", "ndp", "radv"}
	firewallOptions  = append([]string{"log_level_in", "log_level_out", "policy_in", "policy_out"}, firewallSwitches...)
	ruleRequired     = []string{"type", "action"}
	ruleMatches      = []string{"dest", "dport", "icmp-type", "log", "macro", "proto", "source", "sport"}
	ruleOptional     = append([]string{"comment", "enable", "iface"}, ruleMatches...)
)

func firewallRoutes(kind guestKind) []route {
	base := kind.api() + "/firewall"
	all, one := base+"/rules", base+"/rules/{pos}"
	read, write := needs("/vms/{vmid}", "VM.Audit"), needs("/vms/{vmid}", "VM.Config.Network")
	level := enumParam("emerg", "alert", "crit", "err", "warning", "notice", "info", "debug", "nolog")
	policy := enumParam("ACCEPT", "REJECT", "DROP")
	options := params{
		"log_level_in": level, "log_level_out": level, "policy_in": policy, "policy_out": policy,
		"delete": listParam(), "digest": sectionEdits["digest"],
	}
	for _, name := range firewallSwitches {
		options[name] = boolParam()
	}
	at := params{"pos": intParam().atLeast(0)}
	atDigest := withParams(at, params{"digest": sectionEdits["digest"]})
	rule := withParams(atDigest, params{
		"type":    enumParam("in", "out", "forward", "group"),
		"action":  stringParam().pattern(`[A-Za-z][A-Za-z0-9_-]+`).maxLen(20),
		"comment": stringParam(), "dest": stringParam().maxLen(512), "dport": stringParam(), "enable": intParam().atLeast(0),
		"icmp-type": stringParam(), "iface": stringParam().maxLen(20), "log": level, "macro": stringParam().maxLen(128),
		"proto": stringParam(), "source": stringParam().maxLen(512), "sport": stringParam(),
	})
	create := withParams(rule, params{"type": rule["type"].required(), "action": rule["action"].required()})
	update := withParams(rule, params{"delete": listParam(), "moveto": intParam().atLeast(0)})
	return []route{
		{method: "GET", path: base + "/options", allow: read, handle: (*Cluster).readFirewallOptions},
		{
			method: "PUT", path: base + "/options", allow: write, params: options,
			handle: editsFirewall((*firewall).setOptions),
		},
		{method: "GET", path: all, allow: read, local: true, handle: (*Cluster).listFirewallRules},
		{method: "POST", path: all, allow: write, local: true, params: create, handle: editsFirewall((*firewall).createRule)},
		{method: "GET", path: one, allow: read, local: true, params: at, handle: (*Cluster).readFirewallRule},
		{method: "PUT", path: one, allow: write, local: true, params: update, handle: editsFirewall((*firewall).updateRule)},
		{
			method: "DELETE", path: one, allow: write, local: true, params: atDigest,
			handle: editsFirewall((*firewall).deleteRule),
		},
	}
}

func (c *Cluster) firewall(vmid int) *firewall {
	if c.ops.firewalls[vmid] == nil {
		c.ops.firewalls[vmid] = &firewall{options: section{}}
	}
	return c.ops.firewalls[vmid]
}

// copyFirewall gives a clone the firewall of its source. Sections can be shared, since an edit replaces them.
func (c *Cluster) copyFirewall(from, to int) {
	delete(c.ops.firewalls, to)
	if f := c.ops.firewalls[from]; f != nil {
		c.ops.firewalls[to] = f.clone()
	}
}

// clone is nil for nil.
func (f *firewall) clone() *firewall {
	if f == nil {
		return nil
	}
	return &firewall{options: f.options, rules: slices.Clone(f.rules)}
}

func editsFirewall(edit func(*firewall, *request) error) func(*Cluster, *request) (any, error) {
	return func(c *Cluster, r *request) (any, error) {
		return underClusterLock(r, "firewall-"+r.text("vmid"), "",
			func() error { return edit(c.firewall(r.number("vmid")), r) })
	}
}

func (c *Cluster) readFirewallOptions(r *request) (any, error) {
	options := c.firewall(r.number("vmid")).options
	return options.reply(digestOf(options), firewallSwitches...), nil
}

func (f *firewall) setOptions(r *request) error {
	if err := checkUnmodified(r, digestOf(f.options)); err != nil {
		return err
	}
	options := maps.Clone(f.options)
	for _, name := range splitList(r.text("delete")) {
		if !slices.Contains(firewallOptions, name) {
			return badParam("delete", "no such option '%s'", name)
		}
		delete(options, name)
	}
	f.options = options.take(r, firewallOptions...)
	return nil
}

func (f *firewall) ruleRows() []object {
	rows, digest := []object{}, digestOf(f.rules)
	for i, rule := range f.rules {
		rows = append(rows, rule.reply(digest, "enable", "ipversion"))
		rows[i]["pos"] = i
	}
	return rows
}

func (c *Cluster) listFirewallRules(r *request) (any, error) {
	return c.firewall(r.number("vmid")).ruleRows(), nil
}

func (c *Cluster) readFirewallRule(r *request) (any, error) {
	f := c.firewall(r.number("vmid"))
	at, err := f.position(r)
	if err != nil {
		return nil, err
	}
	return f.ruleRows()[at], nil
}

func (f *firewall) position(r *request) (int, error) {
	if err := checkUnmodified(r, digestOf(f.rules)); err != nil {
		return 0, err
	}
	if r.number("pos") >= len(f.rules) {
		return 0, failf("no rule at position %d", r.number("pos"))
	}
	return r.number("pos"), nil
}

// createRule puts the rule first and leaves it off unless it is enabled. It ignores pos and digest.
func (f *firewall) createRule(r *request) error {
	rule, err := editedRule(r, section{"enable": "0"})
	if err == nil {
		f.rules = slices.Insert(f.rules, 0, rule)
	}
	return err
}

func (f *firewall) updateRule(r *request) error {
	at, err := f.position(r)
	if err != nil {
		return err
	}
	rule := f.rules[at]
	if to := min(r.number("moveto"), len(f.rules)); r.has("moveto") && to != at {
		if to > at {
			to-- // it goes before the rule that was at moveto
		}
		f.rules = slices.Insert(slices.Delete(f.rules, at, at+1), to, rule)
		return nil
	}
	if rule, err = editedRule(r, rule); err == nil {
		f.rules[at] = rule
	}
	return err
}

func (f *firewall) deleteRule(r *request) error {
	at, err := f.position(r)
	if err == nil {
		f.rules = slices.Delete(f.rules, at, at+1)
	}
	return err
}
