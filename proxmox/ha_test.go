package proxmox_test

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestEnsuringAnHAResourceWritesOnlyWhatIsSet(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		first := proxmox.HAResource{VMID: 100, State: proxmox.HAStopped, MaxRestart: new(0), Comment: " café "}
		l.settles(func() error { return l.HA.EnsureResource(l.ctx, first) })
		l.settles(func() error { return l.HA.EnsureResource(l.ctx, proxmox.HAResource{VMID: 100, Failback: new(false)}) })
		l.settles(func() error { return l.HA.EnsureResource(l.ctx, proxmox.HAResource{VMID: 101}) })
		assert.Empty(t, l.writes(func() {
			require.NoError(t, l.HA.EnsureResource(l.ctx, proxmox.HAResource{VMID: 101, State: proxmox.HAStarted}))
			assert.ErrorIs(t, l.HA.EnsureResource(l.ctx, proxmox.HAResource{VMID: 101, Comment: "a\nstate stopped"}), proxmox.ErrInvalid)
		}))
		resources, err := l.HA.Resources(l.ctx)
		require.NoError(t, err)
		assert.Equal(t, []proxmox.HAResource{
			{VMID: 100, State: proxmox.HAStopped, MaxRestart: new(0), Failback: new(false), Comment: "café"},
			{VMID: 101, State: proxmox.HAStarted},
		}, resources)

		for range 2 {
			require.NoError(t, l.HA.RemoveResource(l.ctx, 100))
		}
		assert.ErrorIs(t, l.HA.EnsureResource(l.ctx, proxmox.HAResource{VMID: 555}), proxmox.ErrNotFound)
	})
}

func TestVersion8PlacesByGroups(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		group := proxmox.HAGroup{Name: "rack", Nodes: map[string]int{"pve1": 10, "pve2": 0, "pve3": 1}, Restricted: new(true)}
		l.settles(func() error { return l.HA.EnsureGroup(l.ctx, group) })
		group.Restricted = new(false)
		l.settles(func() error { return l.HA.EnsureGroup(l.ctx, group) })
		groups, err := l.HA.Groups(l.ctx)
		require.NoError(t, err)
		assert.Equal(t, []proxmox.HAGroup{group}, groups)

		l.settles(func() error { return l.HA.EnsureResource(l.ctx, proxmox.HAResource{VMID: 101, Group: "rack"}) })
		assert.ErrorContains(t, l.HA.DeleteGroup(l.ctx, "rack"), "used by service 'vm:101'")
		l.settles(func() error {
			return l.HA.EnsureResource(l.ctx, proxmox.HAResource{VMID: 101, Group: proxmox.NoHAGroup})
		})
		for range 2 {
			require.NoError(t, l.HA.DeleteGroup(l.ctx, "rack"))
		}
	}, onVersion(proxmoxtest.Version84))
}

func TestRulesAreUnsupportedOnVersion8(t *testing.T) {
	cfg := proxmoxtest.Demo()
	cfg.Version = proxmoxtest.Version84
	client := simtest.Client(t, simtest.Start(t, cfg, simtest.Invalid("GET", "/cluster/ha/rules")))
	_, err := client.HA.Rules(t.Context())
	assert.ErrorIs(t, err, proxmox.ErrUnsupported)
}

func TestVersion9PlacesByRules(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		apart := proxmox.HARule{Name: "spread", Kind: proxmox.HAKeepApart, VMIDs: []int{101, 100}, Disabled: new(true)}
		pinned := proxmox.HARule{Name: "pin", Kind: proxmox.HAOnNodes, VMIDs: []int{100}, Nodes: map[string]int{"pve1": 2, "pve2": 2}, Strict: new(true)}
		l.settles(func() error { return l.HA.EnsureRule(l.ctx, apart) })
		l.settles(func() error { return l.HA.EnsureRule(l.ctx, pinned) })
		comment := proxmox.HARule{Name: pinned.Name, Kind: pinned.Kind, Comment: "only this"}
		pinned.Comment = comment.Comment
		update := l.writes(func() { require.NoError(t, l.HA.EnsureRule(l.ctx, comment)) })[0].Params
		assert.NotEmpty(t, update.Get("resources"), "some releases fail without them")
		assert.NotEmpty(t, update.Get("digest"))
		apart.Disabled = new(false)
		l.settles(func() error { return l.HA.EnsureRule(l.ctx, apart) })

		rules, err := l.HA.Rules(l.ctx)
		require.NoError(t, err)
		require.Len(t, rules, 2)
		apart.VMIDs, apart.Disabled, apart.Digest, pinned.Digest = []int{100, 101}, nil, rules[0].Digest, rules[0].Digest
		assert.Equal(t, []proxmox.HARule{apart, pinned}, rules)

		pinned.VMIDs = []int{100, 101}
		require.NoError(t, l.HA.EnsureRule(l.ctx, pinned))
		apart.Comment = "from a stale read"
		assert.ErrorIs(t, l.HA.EnsureRule(l.ctx, apart), proxmox.ErrConflict)
		pinned.Kind = proxmox.HAKeepTogether
		assert.ErrorContains(t, l.HA.EnsureRule(l.ctx, pinned), "remove it first")
		lone := proxmox.HARule{Name: "lone", Kind: proxmox.HAKeepApart, VMIDs: []int{100}}
		assert.ErrorContains(t, l.HA.EnsureRule(l.ctx, lone), "less than two resources")

		for range 2 {
			require.NoError(t, l.HA.DeleteRule(l.ctx, "pin"))
		}
		assert.ErrorIs(t, l.HA.EnsureGroup(l.ctx, proxmox.HAGroup{Name: "rack"}), proxmox.ErrUnsupported)
	}, underHA)
}

func TestAnHARulesCommentSurvivesBeingDecodedTwice(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		for _, comment := range []string{"Zoë's 机器", "100%41 a+b: c"} { // one is created, and one updated
			rule := proxmox.HARule{Name: "spread", Kind: proxmox.HAKeepApart, VMIDs: []int{100, 101}, Comment: comment}
			l.settles(func() error { return l.HA.EnsureRule(l.ctx, rule) })
			rules, err := l.HA.Rules(l.ctx)
			require.NoError(t, err)
			assert.Equal(t, comment, rules[0].Comment)
		}

		plain := url.Values{"type": {"resource-affinity"}, "comment": {"Zoë %41"}}
		require.NoError(t, l.Do(l.ctx, "PUT", "/cluster/ha/rules/spread", plain, nil))
		rules, err := l.HA.Rules(l.ctx)
		require.NoError(t, err)
		assert.Equal(t, "Zo\uFFFD A", rules[0].Comment)
	}, underHA)
}

func TestAnHARuleThatCannotBeMetIsInvalid(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		both := []int{100, 101}
		pin := func(name string, vmids []int, nodes map[string]int) proxmox.HARule {
			return proxmox.HARule{Name: name, Kind: proxmox.HAOnNodes, VMIDs: vmids, Nodes: nodes}
		}
		refuses := func(rule proxmox.HARule, reason string) {
			t.Helper()
			err := l.HA.EnsureRule(l.ctx, rule)
			assert.ErrorIs(t, err, proxmox.ErrInvalid)
			assert.NotErrorIs(t, err, proxmox.ErrExists)
			assert.ErrorContains(t, err, reason)
		}
		require.NoError(t, l.HA.EnsureRule(l.ctx, proxmox.HARule{Name: "spread", Kind: proxmox.HAKeepApart, VMIDs: both}))
		refuses(proxmox.HARule{Name: "near", Kind: proxmox.HAKeepTogether, VMIDs: both}, "shares two or more")
		refuses(pin("pin", both, map[string]int{"pve1": 2, "pve2": 1}), "multiple priorities")
		refuses(pin("pin", both, map[string]int{"pve1": 0}), "less nodes")
		refuses(pin("pin", both, map[string]int{"pve9": 0}), "pve9")
		refuses(pin("pin", []int{9000}, map[string]int{"pve1": 0}), "unmanaged")
		require.NoError(t, l.HA.EnsureRule(l.ctx, pin("pin", both[:1], map[string]int{"pve1": 0})))
		refuses(pin("again", both[:1], map[string]int{"pve2": 0}), "already used")

		require.NoError(t, l.HA.RemoveResource(l.ctx, 101))
		rules, err := l.HA.Rules(l.ctx)
		require.NoError(t, err)
		assert.Equal(t, "rule is ineffective as there are less than two resources", rules[0].Problems)
		assert.Empty(t, rules[1].Problems)
	}, underHA)
}

func TestHACommentsBeyondLatin1AreReadAsTheyWereWritten(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		for _, comment := range []string{"Zoë's 机器", "Zoë", "a – b"} {
			l.settles(func() error { return l.HA.EnsureResource(l.ctx, proxmox.HAResource{VMID: 100, Comment: comment}) })
			resource, err := l.HA.Resource(l.ctx, 100)
			require.NoError(t, err)
			assert.Equal(t, comment, resource.Comment)

			group := proxmox.HAGroup{Name: "rack", Nodes: map[string]int{"pve1": 0}, Comment: comment}
			l.settles(func() error { return l.HA.EnsureGroup(l.ctx, group) })
			groups, err := l.HA.Groups(l.ctx)
			require.NoError(t, err)
			assert.Equal(t, []proxmox.HAGroup{group}, groups)
		}
		var stored struct{ Comment string }
		require.NoError(t, l.Do(l.ctx, "GET", "/cluster/ha/resources/vm:100", nil, &stored))
		assert.Equal(t, "a \u00e2\u0080\u0093 b", stored.Comment)
	}, onVersion(proxmoxtest.Version84))
}
