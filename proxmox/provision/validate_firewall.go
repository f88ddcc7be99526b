package provision

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/firewall"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// maxFirewallRules bounds a change, which reads all rules after each of its writes.
const maxFirewallRules = 200

var (
	securityGroupName = regexp.MustCompile(`^[a-z][a-z0-9_-]{1,17}$`)
	nicName           = regexp.MustCompile(`^(net\d+)?$`)
)

func (g *desired) checkFirewall(f *fieldErrors) {
	spec := g.Firewall
	if spec == nil {
		return
	}
	o := spec.Options
	o.Enabled, o.Digest = cmp.Or(o.Enabled, new(true)), ""
	o.PolicyIn, o.PolicyOut = f.action("Firewall.Options.PolicyIn", o.PolicyIn), f.action("Firewall.Options.PolicyOut", o.PolicyOut)
	o.LogLevelIn = f.logLevel("Firewall.Options.LogLevelIn", o.LogLevelIn)
	o.LogLevelOut = f.logLevel("Firewall.Options.LogLevelOut", o.LogLevelOut)
	g.firewall = firewall.Want{Options: o, All: spec.RemoveOtherRules}

	if len(spec.Rules)+len(spec.Groups) > maxFirewallRules {
		f.add("Firewall", "has more than %d rules: put them into a security group", maxFirewallRules)
		return
	}
	for i, rule := range spec.Rules {
		g.addFirewallRule(f, fmt.Sprintf("Firewall.Rules[%d]", i), rule)
	}
	for i, group := range spec.Groups {
		g.addFirewallRule(f, fmt.Sprintf("Firewall.Groups[%d]", i), proxmox.FirewallRule{Group: group})
	}
}

func (g *desired) addFirewallRule(f *fieldErrors, field string, r proxmox.FirewallRule) {
	r.Direction, r.Action = proxmox.FirewallDirection(stored.Normalise(string(r.Direction))), f.action(field+".Action", r.Action)
	r.Group, r.NIC = stored.Normalise(r.Group), stored.Normalise(r.NIC) // Proxmox reads a group's name in lower case
	r.LogLevel = f.logLevel(field+".LogLevel", r.LogLevel)
	f.err(field, r.Validate())
	f.when(!slices.Contains([]proxmox.FirewallDirection{"", proxmox.FirewallIn, proxmox.FirewallOut}, r.Direction),
		field+".Direction", "%q is neither in nor out", r.Direction)
	f.when(r.Group != "" && !securityGroupName.MatchString(r.Group), field, "%q is not the name of a security group", r.Group)
	f.when(!nicName.MatchString(r.NIC), field+".NIC", `%q is not such as "net0"`, r.NIC)
	f.when(r.SourcePort+r.DestinationPort+r.ICMPType != "" && strings.TrimSpace(r.Protocol) == "", field+".Protocol",
		"is needed with a port or an ICMP type")
	if !r.Disabled {
		g.firewall.Rules = append(g.firewall.Rules, firewall.Marked(r))
	}
}

func (f *fieldErrors) action(field string, action proxmox.FirewallAction) proxmox.FirewallAction {
	action = proxmox.FirewallAction(strings.ToUpper(strings.TrimSpace(string(action))))
	f.when(!slices.Contains([]proxmox.FirewallAction{"", proxmox.FirewallAccept, proxmox.FirewallDrop, proxmox.FirewallReject}, action),
		field, "%q is not ACCEPT, DROP or REJECT", action)
	return action
}

func (f *fieldErrors) logLevel(field, level string) string {
	levels := []string{"emerg", "alert", "crit", "err", "warning", "notice", "info", "debug", "nolog"}
	level = stored.Normalise(level)
	f.when(level != "" && !slices.Contains(levels, level), field, "%q is not one of %s", level, strings.Join(levels, ", "))
	return level
}
