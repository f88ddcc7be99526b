package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pvekit/pvekit/placement"
)

// gain is what a move is good for. The fields count in this order.
type gain struct {
	hardRule int     // 1 if the member may not stay where it is
	peers    int     // how many more of its group it is then with, or apart from, as its rule asks
	load     float64 // by how much the sum of the squares of the nodes' loads falls
}

func (g gain) compare(other gain) int {
	return cmp.Or(cmp.Compare(g.hardRule, other.hardRule), cmp.Compare(g.peers, other.peers), cmp.Compare(g.load, other.load))
}

type option struct {
	st   *state
	node string
	gain gain
}

func (l *layout) rebalance(ctx context.Context, tolerance float64) (Plan, error) {
	var plan Plan
	for {
		best, stuck, err := l.bestMove(tolerance)
		switch {
		case err != nil:
			return nil, err
		case best == nil && stuck != nil:
			return nil, stuck
		case best == nil:
			return plan, nil
		}
		a, ok, err := l.try(ctx, best.st, best.node)
		if err != nil {
			return nil, err
		}
		if ok {
			plan = append(plan, a)
			l.put(best.st, best.node)
		}
	}
}

// bestMove also says why a member that breaks a hard rule has nowhere to go.
func (l *layout) bestMove(tolerance float64) (best *option, stuck, err error) {
	usage := l.usage()
	for _, st := range l.states {
		if l.moved[st] {
			continue
		}
		d, err := placement.Place(l.snapshot, l.policy, l.request(st))
		refusal, refused := errors.AsType[*placement.RefusalError](err)
		switch {
		case refused:
			d.Rejected = refusal.Reasons
		case err != nil:
			return nil, nil, err
		}
		if refused && mustLeave(d, l.node[st]) {
			stuck = fmt.Errorf("%s breaks a rule on %s: %w", st.name, l.node[st], refusal)
		}
		for _, o := range l.options(st, d, usage, tolerance) {
			if best == nil || o.gain.compare(best.gain) > 0 {
				best = &o
			}
		}
	}
	return best, stuck, nil
}

func mustLeave(d placement.Decision, node string) bool {
	return slices.ContainsFunc(d.Rejected, func(r placement.Reason) bool {
		return r.Node == node && (r.Cause == placement.CauseNotAllowed || r.Cause == placement.CauseAffinity)
	})
}

// options lists the moves of a member that gain something.
func (l *layout) options(st *state, d placement.Decision, usage map[string]nodeUsage, tolerance float64) []option {
	from, size := usage[l.node[st]], float64(st.vm.MemoryMiB)
	peersHere := l.peers(st, l.node[st])
	var options []option
	for _, c := range d.Candidates {
		to := usage[c.Node]
		o := option{st: st, node: c.Node, gain: gain{peers: peersHere - c.Peers}}
		if affinity := normalise(string(st.rules.Affinity)); affinity == string(placement.SoftAffinity) || affinity == string(placement.HardAffinity) {
			o.gain.peers = -o.gain.peers
		}
		if mustLeave(d, l.node[st]) {
			o.gain.hardRule = 1
		}
		if from.total > 0 && to.total > 0 {
			o.gain.load = size * ((2*from.used-size)/from.total - (2*to.used+size)/to.total)
		}
		evens := !same(string(l.policy.Strategy), string(placement.Pack)) && o.gain.load > 1e-6 &&
			from.used/from.total-to.used/to.total > tolerance
		if c.Node != l.node[st] && (o.gain.hardRule > 0 || o.gain.peers > 0 || (o.gain.peers == 0 && evens)) {
			options = append(options, o)
		}
	}
	return options
}

// peers counts the others of the member's group on a node, or in its zone. Placement does so only for a node with room.
func (l *layout) peers(st *state, node string) (count int) {
	r := l.request(st)
	zones := map[string]string{}
	for name, zone := range l.policy.Zones {
		zones[normalise(name)] = normalise(zone)
	}
	zone := zones[normalise(node)]
	for _, g := range l.snapshot.Guests {
		together := g.Node == node || (r.ByZone && zone != "" && zones[normalise(g.Node)] == zone)
		if together && r.Group != "" && same(g.Group, r.Group) && g.Key != r.Key && !g.Template {
			count++
		}
	}
	return count
}

// nodeUsage is in MiB of memory.
type nodeUsage struct{ used, total float64 }

func (l *layout) usage() map[string]nodeUsage {
	usage := map[string]nodeUsage{}
	for _, n := range l.snapshot.Nodes {
		usage[n.Name] = nodeUsage{total: float64(n.MemoryBytes >> 20)}
	}
	for _, g := range l.snapshot.Guests {
		if !g.Template && (g.Running || g.Key != "" || g.Building || l.policy.CountStopped) {
			u := usage[g.Node]
			u.used += float64(g.MemoryMiB)
			usage[g.Node] = u
		}
	}
	return usage
}
