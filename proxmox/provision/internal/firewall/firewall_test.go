package firewall_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/firewall"
)

var ports = []string{"1", "2", "3"}

func verdict(s firewall.State, port string) proxmox.FirewallAction {
	for _, r := range s.Rules {
		if !r.Disabled && strings.Contains(r.DestinationPort, port) {
			return r.Action
		}
	}
	return s.Options.PolicyIn
}

// apply does what Proxmox does.
func apply(s firewall.State, want firewall.Want, w firewall.Write) firewall.State {
	rules, at := slices.Clone(s.Rules), w.Rule.Position
	switch w.Kind {
	case firewall.Add:
		rules = slices.Concat(w.Rules, rules)
	case firewall.Move:
		if w.Before > at {
			w.Before--
		}
		rules = slices.Insert(slices.Delete(rules, at, at+1), w.Before, w.Rule)
	case firewall.Update:
		rules[at] = w.Rule
	case firewall.Delete:
		rules = slices.Delete(rules, at, at+1)
	default:
		s.Options = want.Options
	}
	s.Rules = numbered(rules)
	return s
}

func numbered(rules []proxmox.FirewallRule) []proxmox.FirewallRule {
	if len(rules) == 0 {
		return nil
	}
	for i := range rules {
		rules[i].Position = i
	}
	return rules
}

func TestEveryStateOnTheWayTreatsAPacketAsTheOldOrTheNewFirewallDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(17, 17))
	action := func() proxmox.FirewallAction { return []proxmox.FirewallAction{"ACCEPT", "DROP"}[random.IntN(2)] }
	rules := func(edit func(*proxmox.FirewallRule)) (list []proxmox.FirewallRule) {
		for range random.IntN(5) {
			r := firewall.Marked(proxmox.FirewallRule{
				Direction: "in", Action: action(), Protocol: "tcp", DestinationPort: []string{"1", "2", "3", "1,2", "1,2,3"}[random.IntN(5)],
			})
			edit(&r)
			list = append(list, r)
		}
		return list
	}
	for range 400 {
		want := firewall.Want{Rules: rules(func(*proxmox.FirewallRule) {}), All: random.IntN(4) == 0}
		old := firewall.State{Rules: numbered(rules(func(r *proxmox.FirewallRule) {
			r.Disabled = random.IntN(6) == 0
			r.Comment = cmp.Or(map[int]string{0: "the operator's"}[random.IntN(4)], r.Comment)
		}))}
		old.Options.PolicyIn, want.Options.PolicyIn = action(), action()
		states := []firewall.State{old}
		for s := old; want.Next(s).Kind != firewall.None; states = append(states, s) {
			require.Less(t, len(states), 4*(len(want.Rules)+len(old.Rules))+2, "it does not end: %+v from %+v", want, old)
			s = apply(s, want, want.Next(s))
		}
		last := states[len(states)-1]
		for _, s := range states {
			for _, port := range ports {
				require.Contains(t, []proxmox.FirewallAction{verdict(old, port), verdict(last, port)}, verdict(s, port), "%+v from %+v", want, old)
			}
		}
		isOurs := func(r proxmox.FirewallRule) bool { return strings.HasSuffix(r.Comment, "[pvekit]") }
		ours := slices.DeleteFunc(slices.Clone(last.Rules), func(r proxmox.FirewallRule) bool { return !isOurs(r) })
		require.Equal(t, numbered(slices.Concat(want.Rules)), numbered(slices.Concat(ours)))
		others := slices.DeleteFunc(slices.Clone(old.Rules), func(r proxmox.FirewallRule) bool { return isOurs(r) || want.All })
		require.Equal(t, numbered(slices.Concat(others)), numbered(slices.Concat(slices.DeleteFunc(slices.Clone(last.Rules), isOurs))))
	}
}
