package fleet

import (
	"context"
	"fmt"
	"strings"

	"github.com/pvekit/pvekit/proxmox/provision"
)

// moveKey is the annotation that names the node to which a member is being moved.
const moveKey = "fleet-move"

// Drain moves every member off a node. Each moves once, to where its placement rules and the provisioner's policy
// would put it, and no other guest moves. If one of them has nowhere to go, none is moved, and the error says why.
// It stops at the first failure.
//
// Guests that are not in the set stay. Nothing keeps new guests off the node afterwards: put it in the specs'
// Placement.ExcludeNodes for that.
type Drain struct {
	Node string // the node to empty
	// Options are those of each move. With AllowRestart, a member that cannot move while it runs is restarted.
	Options provision.MoveOptions
}

// Rebalance moves the members that break their placement rules, and then those whose move makes the nodes' memory more
// evenly used. It takes the most useful move first, moves no member twice, and stops at the first failure. A member
// that cannot move stays, unless it breaks a hard rule: that is an error, and nothing is moved.
//
// With the policy [placement.Pack] it only sees to the rules.
type Rebalance struct {
	// Tolerance is the difference in load between two nodes that is not worth a move, such as 0.1 for a tenth of a
	// node's memory. With zero, any move that helps is made.
	Tolerance float64
	Options   provision.MoveOptions // those of each move
}

func (d Drain) key() string     { return "drain " + normalise(d.Node) }
func (r Rebalance) key() string { return "rebalance" }

func (Drain) limit() (int, bool)     { return 1, true }
func (Rebalance) limit() (int, bool) { return 1, true }

func (d Drain) validate(*members) error {
	if strings.TrimSpace(d.Node) == "" {
		return invalid("Drain names no node")
	}
	return nil
}

func (r Rebalance) validate(*members) error {
	if r.Tolerance >= 0 && r.Tolerance <= 1 {
		return nil
	}
	return invalid("Tolerance must be from 0 to 1")
}

func (d Drain) plan(ctx context.Context, s *members) (Plan, error) {
	return planMoves(ctx, s, d.Options, d.Node, func(l *layout) (Plan, error) { return l.drain(ctx, d.Node) })
}

func (r Rebalance) plan(ctx context.Context, s *members) (Plan, error) {
	return planMoves(ctx, s, r.Options, "", func(l *layout) (Plan, error) { return l.rebalance(ctx, r.Tolerance) })
}

// planMoves puts first the moves that an earlier run has begun. One that must not go on becomes a move to where the
// member is, which only clears up.
func planMoves(ctx context.Context, s *members, opts provision.MoveOptions, drained string, choose func(*layout) (Plan, error)) (Plan, error) {
	l, err := readLayout(ctx, s, opts)
	if err != nil {
		return nil, err
	}
	var begun Plan
	for _, st := range l.states {
		node := st.vm.Annotations[moveKey]
		if node == "" {
			continue
		}
		if same(node, drained) || l.forbids(st, node) {
			node = st.vm.Ref.Node
		}
		begun = append(begun, Action{Name: st.name, Verb: Move, Node: node})
		l.put(st, node)
	}
	rest, err := choose(l)
	if len(begun) > 0 && err != nil { // they may be what is in the way
		return begun, nil
	}
	return append(begun, rest...), err
}

func (d Drain) next(ctx context.Context, s *members, _ int) (batch, error) {
	return batchOf(d.plan(ctx, s))
}

func (r Rebalance) next(ctx context.Context, s *members, _ int) (batch, error) {
	return batchOf(r.plan(ctx, s))
}

func batchOf(plan Plan, err error) (batch, error) {
	return batch{Items: itemsOf(plan), Last: len(plan) == 0}, err
}

func (d Drain) advance(ctx context.Context, s *members, it *item, c *caller) (bool, error) {
	return advanceMove(ctx, s.named(it.Name), d.Options, it, c)
}

func (r Rebalance) advance(ctx context.Context, s *members, it *item, c *caller) (bool, error) {
	return advanceMove(ctx, s.named(it.Name), r.Options, it, c)
}

// advanceMove notes the move in the guest first. A guest that has arrived may still need its seed or its start, and
// nothing else would bring a later run back to it.
func advanceMove(ctx context.Context, m *member, opts provision.MoveOptions, it *item, c *caller) (bool, error) {
	st, err := look(ctx, m)
	if err != nil || !st.exists {
		return err == nil, err
	}
	if st.vm.Annotations[moveKey] != it.Node {
		if err := m.annotate(ctx, moveKey, it.Node); err != nil {
			return false, err
		}
	}
	done, moveErr := c.do(ctx, it, m.move(it.Node, withoutRules(opts)))
	if !done && !isRefusal(moveErr) {
		return false, moveErr
	}
	if err := m.annotate(ctx, moveKey, ""); err != nil { // after a refusal, the next run chooses anew
		return false, fmt.Errorf("ending the move of %s: %w", m.name, err)
	}
	return done, moveErr
}
