package proxmox_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

var sampleRules = []proxmox.FirewallRule{
	{Direction: proxmox.FirewallIn, Action: proxmox.FirewallAccept, Protocol: "tcp", DestinationPort: "22,80", Source: "192.0.2.0/24"},
	{Direction: proxmox.FirewallIn, Action: proxmox.FirewallDrop, LogLevel: "info", Comment: "the rest"},
	{Direction: proxmox.FirewallOut, Action: proxmox.FirewallReject, Macro: "SMTP", Disabled: true},
	{Group: "workers", NIC: "net0"},
}

// rules returns a VM's rules without where they were read.
func (l vmLab) rules(ref proxmox.VMRef) []proxmox.FirewallRule {
	rules, err := l.Firewall.Rules(l.ctx, ref)
	require.NoError(l.t, err)
	for i := range rules {
		rules[i].Position, rules[i].Digest = 0, ""
	}
	return append([]proxmox.FirewallRule{}, rules...)
}

func TestFirewallRulesReachAnyOrderFromAnyOtherAndAfterAnyFailure(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		for seed := range 60 {
			want := append([]proxmox.FirewallRule{}, rapid.SliceOfN(rapid.SampledFrom(sampleRules), 0, 6).Example(seed)...)
			remove := l.cluster.AddFault(proxmoxtest.Fault{
				Match: func(r proxmoxtest.Request) bool { return r.Method != http.MethodGet }, Nth: 1 + seed%5, DropReply: true,
			})
			if err := l.Firewall.EnsureRules(l.ctx, labStopped, want); err != nil {
				require.ErrorIs(t, err, proxmox.ErrOutcomeUnknown)
				require.NoError(t, l.Firewall.EnsureRules(l.ctx, labStopped, want))
			}
			remove()
			require.Equal(t, want, l.rules(labStopped))
			require.Empty(t, l.writes(func() { require.NoError(t, l.Firewall.EnsureRules(l.ctx, labStopped, want)) }))
		}
	})
}

func TestFirewallRulesSettleHoweverTheyAreTyped(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		untidy := []proxmox.FirewallRule{
			{Direction: "IN", Action: "accept", Protocol: " tcp", DestinationPort: "22, 80", Source: "192.0.2.0/24", Destination: "-"},
		}
		l.settles(func() error { return l.Firewall.EnsureRules(l.ctx, labStopped, untidy) })
		assert.Equal(t, sampleRules[:1], l.rules(labStopped))
		for _, rule := range []proxmox.FirewallRule{{}, {Group: "g", Protocol: "tcp"}, {Group: "g", Comment: "x\nIN ACCEPT"}} {
			assert.ErrorIs(t, l.Firewall.EnsureRules(l.ctx, labStopped, []proxmox.FirewallRule{rule}), proxmox.ErrInvalid)
		}
	})
}

func TestAFirewallRuleIsNotChangedThroughAStalePosition(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		require.NoError(t, l.Firewall.AddRule(l.ctx, labStopped, sampleRules[0]))
		read, err := l.Firewall.Rules(l.ctx, labStopped)
		require.NoError(t, err)
		edited := sampleRules[2]
		edited.Digest = read[0].Digest
		require.NoError(t, l.Firewall.UpdateRule(l.ctx, labStopped, edited))
		assert.ErrorIs(t, l.Firewall.DeleteRule(l.ctx, labStopped, read[0]), proxmox.ErrConflict)
		assert.ErrorIs(t, l.Firewall.DeleteRule(l.ctx, labStopped, sampleRules[2]), proxmox.ErrInvalid)
		assert.Equal(t, sampleRules[2:3], l.rules(labStopped))
	})
}

func TestFirewallOptionsAreMergedAndInheritedByClones(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		require.NoError(t, l.Firewall.SetOptions(l.ctx, labTemplate, proxmox.FirewallOptions{Enabled: new(true), PolicyIn: "drop"}))
		require.NoError(t, l.Firewall.SetOptions(l.ctx, labTemplate, proxmox.FirewallOptions{MACFilter: new(false)}))
		l.done(l.VMs.Clone(l.ctx, labTemplate, 200, proxmox.CloneOptions{}))
		options, err := l.Firewall.Options(l.ctx, proxmox.VMRef{Node: "pve1", ID: 200})
		require.NoError(t, err)
		want := proxmox.FirewallOptions{Enabled: new(true), PolicyIn: proxmox.FirewallDrop, MACFilter: new(false), Digest: options.Digest}
		assert.Equal(t, want, options)
		assert.ErrorIs(t, l.Firewall.SetOptions(l.ctx, labStopped, options), proxmox.ErrConflict)
	})
}

func TestAFirewallMacroSettlesInAnyLetterCase(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		rules := []proxmox.FirewallRule{{Direction: proxmox.FirewallIn, Action: proxmox.FirewallAccept, Macro: "postgresql"}}
		l.settles(func() error { return l.Firewall.EnsureRules(l.ctx, labStopped, rules) })
		assert.Equal(t, "PostgreSQL", l.rules(labStopped)[0].Macro)
	})
}

func TestTheServerRefusesAFirewallRuleThatCannotMatch(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		for reason, rule := range map[string]proxmox.FirewallRule{
			"unknown macro":   {Macro: "Nope"},
			"invalid port":    {Protocol: "tcp", DestinationPort: "22,99999"},
			"backwards range": {Protocol: "tcp", SourcePort: "90:80"},
			"too many":        {Protocol: "udp", SourcePort: "1:2,3:4,5:6,7:8,9:10,11:12,13:14,15:16"},
			"mixed ipv4/ipv6": {Source: "192.0.2.0/24", Destination: "2001:db8::1"},
		} {
			rule.Direction, rule.Action = proxmox.FirewallIn, proxmox.FirewallAccept
			err := l.Firewall.AddRule(l.ctx, labStopped, rule)
			assert.ErrorIs(t, err, proxmox.ErrInvalid)
			assert.ErrorContains(t, err, reason)
		}
		assert.Empty(t, l.rules(labStopped))
	})
}
