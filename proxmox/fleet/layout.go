package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// layout is a model of where the guests are, on which moves are tried out.
type layout struct {
	snapshot placement.Snapshot
	policy   placement.Policy
	opts     provision.MoveOptions
	states   []*state // of the members that exist

	node  map[*state]string // in the model
	moved map[*state]bool
	unfit map[*state][]placement.Reason // nodes to which the provisioner has refused a move
}

func readLayout(ctx context.Context, s *members, opts provision.MoveOptions) (*layout, error) {
	snapshot, err := s.p.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	states, err := lookAtAll(ctx, s)
	if err != nil {
		return nil, err
	}
	l := &layout{
		snapshot: snapshot, policy: s.p.Policy(), opts: opts,
		states: slices.DeleteFunc(states, func(st *state) bool { return !st.exists }),
		node:   map[*state]string{}, moved: map[*state]bool{}, unfit: map[*state][]placement.Reason{},
	}
	for _, st := range l.states {
		l.set(st, st.vm.Ref.Node)
	}
	return l, nil
}

// set gives the member's guest in the snapshot its node, and the size that its config has: the listing's may be late.
func (l *layout) set(st *state, node string) {
	l.node[st] = node
	r := l.request(st)
	g := placement.Guest{VMID: st.vm.Ref.ID, Node: node, CPUs: r.CPUs, MemoryMiB: r.MemoryMiB, Key: r.Key, Group: st.vm.Group, Container: st.container}
	if i := slices.IndexFunc(l.snapshot.Guests, func(other placement.Guest) bool { return other.VMID == g.VMID }); i >= 0 {
		l.snapshot.Guests[i] = g
	} else {
		l.snapshot.Guests = append(l.snapshot.Guests, g)
	}
}

// put moves a member in the model.
func (l *layout) put(st *state, node string) {
	l.set(st, node)
	l.moved[st] = true
}

// request leaves disks, bridges and devices to the provisioner's own check of a move.
func (l *layout) request(st *state) placement.Request {
	rules := st.rules
	if rules.Group == "" {
		rules.Group = st.vm.Group
	}
	return placement.Request{
		Key: fmt.Sprintf("%s (%d)", st.name, st.vm.Ref.ID), CPUs: max(st.vm.Cores, 1) * max(st.vm.Sockets, 1), MemoryMiB: st.vm.MemoryMiB,
		Rules: rules, Unfit: l.unfit[st],
	}
}

// forbids reports a node that the member's hard rules rule out. A group that must stay together is apart while it moves.
func (l *layout) forbids(st *state, node string) bool {
	r := l.request(st)
	if same(string(r.Affinity), string(placement.HardAffinity)) {
		r.Affinity = placement.SoftAffinity
	}
	d, err := placement.Place(l.snapshot, l.policy, r)
	if refusal, refused := errors.AsType[*placement.RefusalError](err); refused {
		d.Rejected = refusal.Reasons
	}
	return mustLeave(d, node)
}

// try asks the provisioner about a move. If that refuses the node, it is ruled out for the member.
func (l *layout) try(ctx context.Context, st *state, node string) (a Action, ok bool, err error) {
	changes, err := st.move(node, withoutRules(l.opts)).plan(ctx)
	if isRefusal(err) {
		l.unfit[st] = append(l.unfit[st], placement.Reason{Node: node, Cause: placement.CauseReach, Message: err.Error()})
		return a, false, nil
	}
	return Action{Name: st.name, Verb: Move, Node: node, Changes: changes}, err == nil, err
}

// withoutRules leaves the rules to the fleet, which has checked them for all moves together. A group that must stay
// together could otherwise never move.
func withoutRules(opts provision.MoveOptions) provision.MoveOptions {
	opts.IgnoreRules = true
	return opts
}

func isRefusal(err error) bool { return errors.Is(err, provision.ErrCannotMove) }

func (l *layout) drain(ctx context.Context, node string) (Plan, error) {
	if !slices.ContainsFunc(l.snapshot.Nodes, func(n placement.Node) bool { return same(n.Name, node) }) {
		return nil, invalid("the cluster has no node %q", node)
	}
	leaving := slices.DeleteFunc(slices.Clone(l.states), func(st *state) bool { return !same(l.node[st], node) })
	if len(leaving) == 0 {
		return nil, nil
	}
	for _, st := range leaving {
		l.unfit[st] = []placement.Reason{{Node: l.node[st], Cause: placement.CauseNotAllowed, Message: "is being drained"}}
	}
	plan, err := l.placeTogether(ctx, leaving)
	if err != nil {
		return nil, fmt.Errorf("cannot drain %s: %w", node, err)
	}
	return plan, nil
}

// placeTogether finds a node for each of the members. Each refusal rules out one more node for one of them, so it ends.
func (l *layout) placeTogether(ctx context.Context, leaving []*state) (Plan, error) {
	without := l.snapshot
	without.Guests = slices.DeleteFunc(slices.Clone(without.Guests), func(g placement.Guest) bool {
		return slices.ContainsFunc(leaving, func(st *state) bool { return st.vm.Ref.ID == g.VMID })
	})
	plan := make(Plan, len(leaving))
	for refused := true; refused; {
		requests := make([]placement.Request, len(leaving))
		for i, st := range leaving {
			requests[i] = l.request(st)
		}
		decisions, err := placement.PlaceAll(without, l.policy, requests)
		if err != nil {
			return nil, err
		}
		refused = false
		for i, st := range leaving {
			if plan[i].Node == decisions[i].Node { // it was accepted in an earlier round
				continue
			}
			var ok bool
			if plan[i], ok, err = l.try(ctx, st, decisions[i].Node); err != nil {
				return nil, err
			}
			refused = refused || !ok
		}
	}
	return plan, nil
}
