package proxmox

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// FirewallService manages the firewall of a VM. It filters only when it is enabled for the cluster, in the VM's
// [FirewallOptions] and on the [NIC]. Changes take effect within about ten seconds, and clones inherit them.
//
// Proxmox does not check that the VM exists: a wrong ID reads as an empty firewall. For containers, use the one in
// [ContainerService].
type FirewallService struct {
	c    *Client
	kind guestKind
}

// FirewallAction is what happens to a packet.
type FirewallAction string

// The actions.
const (
	FirewallAccept FirewallAction = "ACCEPT"
	FirewallDrop   FirewallAction = "DROP"
	FirewallReject FirewallAction = "REJECT"
)

// FirewallOptions are the settings of a VM's firewall. Zero fields are unset.
type FirewallOptions struct {
	Enabled     *bool          // the firewall also needs [NIC].Firewall on each NIC
	PolicyIn    FirewallAction // for what no rule matches
	PolicyOut   FirewallAction // likewise, for what the guest sends
	DHCP        *bool          // let DHCP through
	NDP         *bool          // let IPv6 neighbour discovery through
	RouterAdv   *bool          // let the guest send router advertisements
	MACFilter   *bool          // drop what comes from another MAC than the NIC's
	IPFilter    *bool          // drop what comes from an address outside the NIC's ipfilter set
	LogLevelIn  string         // a syslog level such as "info", or "nolog"
	LogLevelOut string         // likewise, for what the guest sends

	Digest string // of the options as they were read; if set, a write fails with [ErrConflict] once they have changed
}

func (o *FirewallOptions) properties() []property {
	return []property{
		flagProperty("enable", &o.Enabled), textProperty("policy_in", &o.PolicyIn), textProperty("policy_out", &o.PolicyOut),
		flagProperty("dhcp", &o.DHCP), flagProperty("ndp", &o.NDP), flagProperty("radv", &o.RouterAdv),
		flagProperty("macfilter", &o.MACFilter), flagProperty("ipfilter", &o.IPFilter),
		wordProperty("log_level_in", &o.LogLevelIn), wordProperty("log_level_out", &o.LogLevelOut),
		textProperty("digest", &o.Digest),
	}
}

// Options returns the settings of the VM's firewall.
func (s *FirewallService) Options(ctx context.Context, ref VMRef) (FirewallOptions, error) {
	row, err := get[record](ctx, s.c, s.kind.path(ref, "firewall", "options"), nil)
	var options FirewallOptions
	row.fill(options.properties())
	return options, err
}

// SetOptions writes the settings that are set, and leaves the others alone.
func (s *FirewallService) SetOptions(ctx context.Context, ref VMRef, options FirewallOptions) error {
	options.PolicyIn, options.PolicyOut = options.PolicyIn.upper(), options.PolicyOut.upper()
	f, err := recordForm(options.properties())
	if err != nil || len(f) == 0 {
		return err
	}
	return s.c.write(ctx, http.MethodPut, s.kind.path(ref, "firewall", "options"), f)
}

func (a FirewallAction) upper() FirewallAction { return FirewallAction(strings.ToUpper(string(a))) }

// FirewallDirection is the way that a packet goes, as the VM sees it.
type FirewallDirection string

// The directions.
const (
	FirewallIn  FirewallDirection = "in"
	FirewallOut FirewallDirection = "out"
)

// FirewallRule has either a Direction and an Action, or a Group. Zero fields match anything.
type FirewallRule struct {
	Direction FirewallDirection // as the guest sees it
	Action    FirewallAction    // what happens to a packet that matches
	Group     string            // a security group of the cluster, whose rules apply here
	Disabled  bool              // the rule is kept, and not applied
	NIC       string            // such as "net0"
	Comment   string            // free text

	// These do not go with Group. Addresses may be lists, ranges, networks, aliases or IP sets ("+name"), and ports may
	// be lists and ranges, such as "80,8000:8099".
	Macro           string // such as "SSH"
	Protocol        string // such as "tcp"; ports need it
	Source          string // the sender's addresses
	SourcePort      string // the sender's ports
	Destination     string // the receiver's addresses
	DestinationPort string // the receiver's ports
	ICMPType        string // such as "echo-request"; Protocol must be ICMP
	LogLevel        string // a syslog level such as "info", or "nolog"

	// Position and Digest say where the rule was read. Only UpdateRule, MoveRule and DeleteRule use them.
	Position int
	Digest   string
}

func (r *FirewallRule) properties() []property {
	return append(r.matches(),
		wordProperty("type", &r.Direction), textProperty("action", &r.Action), wordProperty("iface", &r.NIC),
		textProperty("comment", &r.Comment))
}

func (r *FirewallRule) matches() []property {
	return []property{
		textProperty("macro", &r.Macro), wordProperty("proto", &r.Protocol), textProperty("source", &r.Source),
		textProperty("sport", &r.SourcePort), textProperty("dest", &r.Destination), textProperty("dport", &r.DestinationPort),
		textProperty("icmp-type", &r.ICMPType), wordProperty("log", &r.LogLevel),
	}
}

func firewallRuleOf(row record) FirewallRule {
	r := FirewallRule{
		Position: intOrZero(row.text("pos")), Digest: row.text("digest"), Disabled: intOrZero(row.text("enable")) == 0,
	}
	row.fill(r.properties())
	if r.Direction == "group" {
		r.Direction, r.Action, r.Group = "", "", string(r.Action)
	}
	return r
}

// form always sends "enable", since Proxmox leaves a rule without it switched off.
func (r FirewallRule) form() (form, error) {
	r.Action = r.Action.upper()
	matches, _ := recordForm(r.matches())
	switch {
	case r.Group == "" && (r.Direction == "" || r.Action == ""):
		return nil, invalidf("a firewall rule needs a direction and an action, or a group")
	case r.Group == "":
	case r.Direction != "" || r.Action != "" || len(matches) > 0:
		return nil, invalidf("the firewall rule for the group %q takes only a NIC and a comment", r.Group)
	default:
		r.Direction, r.Action = "group", FirewallAction(r.Group)
	}
	f, err := recordForm(r.properties())
	if err != nil {
		return nil, err
	}
	for key := range matches {
		f.list(key, splitList(f[key][0])) // a blank would break the line in Proxmox's file
	}
	maps.DeleteFunc(f, func(_ string, value []string) bool { return value[0] == "-" }) // Proxmox's word for "any"
	return f.set("enable", flagText(!r.Disabled)), nil
}

// Validate checks that the rule has a direction and an action, or else a group.
func (r FirewallRule) Validate() error {
	_, err := r.form()
	return err
}

// SameAs reports whether Proxmox would store two rules alike. Position and Digest do not count.
func (r FirewallRule) SameAs(other FirewallRule) bool {
	want, err := other.form()
	return err == nil && r.means(want)
}

func (r FirewallRule) means(want form) bool {
	have, err := r.form()
	if slices.EqualFunc(have["macro"], want["macro"], strings.EqualFold) && want["macro"] != nil {
		have["macro"] = want["macro"] // Proxmox stores its own spelling
	}
	return err == nil && maps.EqualFunc(have, want, slices.Equal)
}

func (s *FirewallService) rulePath(ref VMRef, r FirewallRule) apiPath {
	if r.Digest == "" {
		return apiPath{Err: invalidf("the firewall rule has no digest: pass one that was read with Rules")}
	}
	return s.kind.path(ref, "firewall", "rules", strconv.Itoa(r.Position))
}

// Rules returns the VM's rules, in the order in which they are tried.
func (s *FirewallService) Rules(ctx context.Context, ref VMRef) ([]FirewallRule, error) {
	rows, err := get[[]record](ctx, s.c, s.kind.path(ref, "firewall", "rules"), nil)
	return convert(rows, firewallRuleOf), err
}

// AddRule puts a rule before all others, even if the VM has the same rule already.
func (s *FirewallService) AddRule(ctx context.Context, ref VMRef, rule FirewallRule) error {
	f, err := rule.form()
	if err != nil {
		return err
	}
	return s.c.write(ctx, http.MethodPost, s.kind.path(ref, "firewall", "rules"), f)
}

// UpdateRule writes back a rule that was read and edited. If any rule has changed since, the error is [ErrConflict].
func (s *FirewallService) UpdateRule(ctx context.Context, ref VMRef, rule FirewallRule) error {
	f, err := rule.form()
	if err != nil {
		return err
	}
	keys := convert(rule.properties(), func(p property) string { return p.key })
	f.list("delete", slices.DeleteFunc(keys, func(key string) bool { return f[key] != nil }))
	return s.c.write(ctx, http.MethodPut, s.rulePath(ref, rule), f.set("digest", rule.Digest))
}

// MoveRule puts a rule that was read before the one that is now at a position, or last if there is none. If any rule
// has changed since, the error is [ErrConflict].
func (s *FirewallService) MoveRule(ctx context.Context, ref VMRef, rule FirewallRule, before int) error {
	return s.c.write(ctx, http.MethodPut, s.rulePath(ref, rule), form{}.set("moveto", strconv.Itoa(before)).set("digest", rule.Digest))
}

// DeleteRule removes a rule that was read. If any rule has changed since, the error is [ErrConflict].
func (s *FirewallService) DeleteRule(ctx context.Context, ref VMRef, rule FirewallRule) error {
	return s.c.write(ctx, http.MethodDelete, s.rulePath(ref, rule), form{}.set("digest", rule.Digest))
}

// EnsureRules makes the VM's rules exactly these, in this order, and only reads if they are already. Proxmox changes
// one rule at a time, so it adds what is missing before it removes the rest, and finishes the job if called again.
func (s *FirewallService) EnsureRules(ctx context.Context, ref VMRef, rules []FirewallRule) error {
	want := make([]form, len(rules))
	for i, rule := range rules {
		var err error
		if want[i], err = rule.form(); err != nil {
			return fmt.Errorf("rule %d for %s: %w", i+1, ref, err)
		}
	}
	for added := false; ; added = true {
		have, err := s.Rules(ctx, ref)
		if err != nil {
			return err
		}
		missing, surplus := compareRules(have, want)
		switch {
		case missing > 0 && added:
			return localError(ErrConflict, "the firewall rules of %s do not read back as they were written", ref)
		case missing > 0:
			for i := missing - 1; i >= 0 && err == nil; i-- {
				err = s.AddRule(ctx, ref, rules[i])
			}
		case len(surplus) > 0:
			err = s.DeleteRule(ctx, ref, surplus[0])
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// compareRules matches from the end, since rules can be added only in front. It returns how many of the first wanted
// rules are missing, and the rules that have no place, last first.
func compareRules(have []FirewallRule, want []form) (missing int, surplus []FirewallRule) {
	missing = len(want)
	for _, rule := range slices.Backward(have) {
		if missing > 0 && rule.means(want[missing-1]) {
			missing--
		} else {
			surplus = append(surplus, rule)
		}
	}
	return missing, surplus
}
