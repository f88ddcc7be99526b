package main

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/pvekit/pvekit/internal/wire"
)

type permissions struct {
	User  string
	Check []json.RawMessage

	// Either says that Proxmox gives some of the rules only as prose.
	FurtherRules wire.Bool `json:"has_further_rules"`
	Description  present
}

// present records that a member is there, and drops its value.
type present bool

func (p *present) UnmarshalJSON([]byte) error {
	*p = true
	return nil
}

// privileges says who may call the endpoint.
func (e *endpoint) privileges() string {
	p := e.Permissions
	further := bool(p.FurtherRules) || bool(p.Description)
	var text string
	switch {
	case len(p.Check) > 0 && further:
		text = describeCheck(p.Check, false) + "; some arguments need more"
	case len(p.Check) > 0:
		text = describeCheck(p.Check, false)
	case p.User == "world":
		text = "none, not even a login"
	case p.User == "all" && further:
		text = "depend on the objects involved; a list leaves out what the caller may not see"
	case p.User == "all":
		text = "any login"
	default:
		text = "root@pam only, and not its tokens"
	}
	if e.AllowToken != nil && !*e.AllowToken {
		text += "; closed to API tokens"
	}
	return text
}

func describeCheck(check []json.RawMessage, nested bool) string {
	word := func(i int) (s string) {
		if i < len(check) {
			_ = json.Unmarshal(check[i], &s)
		}
		return s
	}
	list := func(i int) (items []string) {
		if i < len(check) {
			_ = json.Unmarshal(check[i], &items)
		}
		return items
	}
	switch kind := word(0); kind {
	case "and", "or":
		var parts []string
		for _, raw := range check[1:] {
			var part []json.RawMessage
			_ = json.Unmarshal(raw, &part)
			parts = append(parts, describeCheck(part, true))
		}
		if nested {
			return "(" + strings.Join(parts, ", "+kind+" ") + ")"
		}
		return strings.Join(parts, ", "+kind+" ")
	case "perm":
		joint := " and "
		if word(3) == "any" {
			joint = " or "
		}
		return fmt.Sprintf("%s on %s", strings.Join(list(2), joint), word(1))
	case "perm-modify":
		return fmt.Sprintf("Permissions.Modify on %s, or the privilege to allocate there", word(1))
	case "userid-group":
		return strings.Join(list(1), " or ") + " on /access/groups or on a group of the user"
	case "userid-param":
		if word(1) == "self" {
			return "being that user"
		}
		return word(1) + " on the user's realm"
	default:
		return fmt.Sprintf("Proxmox's check %q", kind)
	}
}
