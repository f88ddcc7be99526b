package placement_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/placement"
)

func TestStrategiesAndGroupRules(t *testing.T) {
	type nodes = map[string]int
	racks := map[string]string{"pve1": "a", "pve2": "a", "PVE3": "A ", "pve4": "b"}
	pack := placement.Policy{Strategy: placement.Pack, Zones: racks}
	tests := map[string]struct {
		policy placement.Policy
		rules  placement.Rules
		count  int
		want   nodes // Nil when refused.
	}{
		"six use all four": {placement.Policy{}, placement.Rules{}, 6, nodes{"pve1": 2, "pve2": 2, "pve3": 1, "pve4": 1}},
		"pack":             {pack, placement.Rules{}, 6, nodes{"pve1": 4, "pve2": 2}},
		"a bare group":     {pack, placement.Rules{Group: "g"}, 5, nodes{"pve1": 2, "pve2": 1, "pve3": 1, "pve4": 1}},
		"apart by zone":    {pack, placement.Rules{Group: "g", ByZone: true}, 4, nodes{"pve1": 1, "pve2": 1, "pve4": 2}},
		"soft affinity":    {placement.Policy{}, placement.Rules{Group: "g", Affinity: placement.SoftAffinity}, 6, nodes{"pve1": 4, "pve2": 2}},
		"hard affinity":    {placement.Policy{}, placement.Rules{Group: "g", Affinity: placement.HardAffinity}, 5, nil},
		"hard affinity by zone": {pack, placement.Rules{Group: "g", Affinity: placement.HardAffinity, ByZone: true}, 9,
			nodes{"pve1": 4, "pve2": 4, "pve3": 1}},
		"hard anti-affinity":         {pack, placement.Rules{Group: "g", Affinity: placement.HardAntiAffinity}, 5, nil},
		"hard anti-affinity by zone": {pack, placement.Rules{Group: "g", Affinity: placement.HardAntiAffinity, ByZone: true}, 3, nil},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			requests := vms(tt.count, 16)
			for i := range requests {
				requests[i].Rules = tt.rules
			}
			decisions, err := placement.PlaceAll(cluster(4), tt.policy, requests)
			if tt.want == nil {
				assert.Equal(t, placement.CauseAffinity, reason(t, err, "pve4").Cause)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, tt.want, perNode(decisions))
		})
	}
}

func TestScorersAddToTheStrategy(t *testing.T) {
	scorer := placement.ScorerFunc(func(_ placement.Request, n placement.NodeState) placement.Score {
		return placement.Score{Name: "mine", Value: map[string]float64{"pve1": math.NaN(), "pve3": 2}[n.Name]}
	})
	d := place(t, cluster(3), placement.Policy{Scorers: []placement.Scorer{scorer}}, vm("a", 4))
	assert.Equal(t, `NODE  RESULT  PEERS  SCORE  WHY
pve3  chosen  0      2.944  spread 0.944, mine 2.000
pve1  fits    0      0.944  spread 0.944, mine 0.000
pve2  fits    0      0.944  spread 0.944, mine 0.000
`, d.Explain())
}
