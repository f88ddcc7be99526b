package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// Roll brings every member to its spec, and restarts or replaces those that need it. It works on a few at a time, and
// goes on only when those are ready. It stops at the first failure.
//
// A replacement DESTROYS the member's boot disk. It keeps its named volumes, its address from a range and its MACs; see
// [provision.Replacement]. Before the first member is touched, the plan of every member is checked.
type Roll struct {
	// MaxDown is how many members may be down at once. Zero means 1. A member that is missing, stopped or not yet ready
	// counts, whatever the cause, unless its spec has PowerOff.
	MaxDown int
	// DestroyDisks names the slots whose disks a replacement may lose, beside the boot disk.
	DestroyDisks []disks.Slot
	// Before is called before a member is restarted or replaced, and After once it is ready again.
	Before, After Hook
}

// Hook is the caller's own work on a member, such as to cordon and drain a Kubernetes node. It is called at least once,
// and again after a crash, so it must be safe to repeat. With a MaxDown above 1, calls for different members overlap.
// An error stops the roll, except [ErrNotYet].
type Hook func(context.Context, provision.VM) error

// The annotation that says how far the roll of a member has come. It is there from before the first hook until after
// the second.
const (
	rollKey      = "fleet-roll"
	rollBefore   = "before"   // Before may have been called
	rollChanging = "changing" // Before has succeeded
)

func (r Roll) key() string { return fmt.Sprint("roll ", r.MaxDown) }

func (r Roll) limit() (int, bool) { return orDefault(r.MaxDown, 1), true }

func (r Roll) validate(*members) error {
	if r.MaxDown < 0 {
		return invalid("MaxDown is negative")
	}
	return nil
}

func (r Roll) permission() permission { return permission{disrupt: true, destroyDisks: r.DestroyDisks} }

func (st *state) isRolling() bool { return st.vm.Annotations[rollKey] != "" }

func (st *state) isDown() bool { return !st.staysOff && !st.vm.Ready }

// needsWork includes a guest that runs and is not ready yet, whose plan is empty.
func (st *state) needsWork() bool {
	return len(st.changes) > 0 || st.isRolling() || (st.vm.State == proxmox.VMRunning && !st.vm.Ready)
}

// rollQueue is the members that need work, in the order in which they get it.
type rollQueue struct {
	down  []*state
	begun []*state // are up, and an earlier run has begun with them
	up    []*state
	stuck []string // are down, and their specs ask for nothing that would bring them up
}

// queue plans the members that are down, and of the others as many as it takes to find wanted that need work.
func (r Roll) queue(ctx context.Context, s *members, wanted int) (rollQueue, error) {
	var q rollQueue
	states, err := lookAtAll(ctx, s)
	if err != nil {
		return q, err
	}
	for _, st := range states {
		if !st.isDown() && !st.isRolling() && len(q.up) >= wanted {
			continue
		}
		if !st.isRolling() { // that one is gone on with in any case, and may not be fit to plan just now
			if err := st.plan(ctx, r.permission()); err != nil {
				return q, err
			}
		}
		switch {
		case st.isDown() && st.needsWork():
			q.down = append(q.down, st)
		case st.isDown():
			q.stuck = append(q.stuck, st.name)
		case st.isRolling():
			q.begun = append(q.begun, st)
		case st.needsWork():
			q.up = append(q.up, st)
		}
	}
	if atOnce, _ := r.limit(); len(q.stuck) >= atOnce && len(q.down)+len(q.begun) == 0 && slices.ContainsFunc(q.up, (*state).disrupts) {
		return q, fmt.Errorf("%w: %s; start them, or raise MaxDown", ErrTooManyDown, strings.Join(q.stuck, ", "))
	}
	return q, nil
}

func (st *state) disrupts() bool { return st.changes.Impact() != provision.InPlace }

func (r Roll) plan(ctx context.Context, s *members) (Plan, error) {
	q, err := r.queue(ctx, s, len(s.all))
	if err != nil {
		return nil, err
	}
	var plan Plan
	for _, st := range slices.Concat(q.down, q.begun, q.up) {
		if st.isRolling() {
			if err := st.plan(ctx, r.permission()); err != nil {
				return nil, err
			}
		}
		plan = append(plan, st.action())
	}
	return plan, nil
}

func (r Roll) next(ctx context.Context, s *members, number int) (batch, error) {
	atOnce, _ := r.limit()
	wanted := atOnce
	if number == 0 {
		wanted = len(s.all)
	}
	q, err := r.queue(ctx, s, wanted)
	if err != nil {
		return batch{}, err
	}
	room := max(atOnce-len(q.stuck), 1)
	var turn []*state
	switch {
	case len(q.down) > 0:
		turn = q.down
	case len(q.begun) > 0:
		turn = q.begun[:min(room, len(q.begun))]
	default:
		turn = q.up[:min(room, len(q.up))]
	}
	b := batch{Last: len(turn) == 0}
	for _, st := range turn {
		b.Items = append(b.Items, item{Name: st.name, Verb: st.action().Verb})
	}
	return b, nil
}

func (r Roll) advance(ctx context.Context, s *members, it *item, c *caller) (bool, error) {
	st, err := look(ctx, s.named(it.Name))
	if err != nil {
		return false, err
	}
	if st.vm.Annotations[rollKey] != rollChanging {
		if err := st.plan(ctx, r.permission()); err != nil {
			return false, err
		}
		if !st.isRolling() && !st.disrupts() { // without the permission, a change that has become disruptive since is refused
			return c.do(ctx, it, st.ensure(permission{}))
		}
		if ok, err := r.begin(ctx, s, st, c); !ok {
			return false, err
		}
	} else if it.Progress == "" {
		if err := r.resume(ctx, s, st); err != nil {
			return false, err
		}
	}
	may := r.permission()
	may.confirm = func(ctx context.Context) error { // making the successor may have taken long
		now, err := look(ctx, st.member)
		if err != nil {
			return err
		}
		return r.checkOthers(ctx, s, now)
	}
	if done, err := c.do(ctx, it, st.ensure(may)); !done {
		return false, err
	}
	if st, err = look(ctx, st.member); err != nil {
		return false, err
	}
	if ok, err := c.hook(ctx, "After", r.After, st); !ok {
		return false, err
	}
	err = st.annotate(ctx, rollKey, "")
	return err == nil, err
}

// begin reports whether the member may now be taken down.
func (r Roll) begin(ctx context.Context, s *members, st *state, c *caller) (bool, error) {
	if !st.isRolling() {
		if err := r.checkOthers(ctx, s, st); err != nil {
			return false, err
		}
		if err := st.annotate(ctx, rollKey, rollBefore); err != nil {
			return false, err
		}
	}
	if st.disrupts() { // otherwise the spec was put back, and only After is left to call
		if ok, err := c.hook(ctx, "Before", r.Before, st); !ok {
			return false, err
		}
		if err := r.checkOthers(ctx, s, st); err != nil { // the hook may have taken long
			return false, err
		}
	}
	err := st.annotate(ctx, rollKey, rollChanging)
	return err == nil, err
}

// resume is for a member that an earlier run was about to take down. Others may have gone down since.
func (r Roll) resume(ctx context.Context, s *members, st *state) error {
	err := r.checkOthers(ctx, s, st)
	if errors.Is(err, ErrTooManyDown) && st.plan(ctx, r.permission()) == nil && !st.disrupts() { // only After is left
		return nil
	}
	return err
}

// checkOthers fails if taking a member down would pass the limit.
func (r Roll) checkOthers(ctx context.Context, s *members, st *state) error {
	if !st.vm.Ready {
		return nil
	}
	states, err := lookAtAll(ctx, s)
	if err != nil {
		return err
	}
	var down []string
	for _, other := range states {
		// Of two that have both begun, each would wait for the other.
		if other.member != st.member && (other.isDown() || (other.isRolling() && !st.isRolling())) {
			down = append(down, other.name)
		}
	}
	if atOnce, _ := r.limit(); len(down) >= atOnce {
		return provision.Transient(fmt.Errorf("%w to take down %s: %s", ErrTooManyDown, st.name, strings.Join(down, ", ")))
	}
	return nil
}

// hook reports whether the hook has done its work.
func (c *caller) hook(ctx context.Context, name string, hook Hook, st *state) (bool, error) {
	if hook == nil {
		return true, nil
	}
	err := hook(ctx, st.vm)
	switch {
	case errors.Is(err, ErrNotYet):
		c.message, c.retryAfter = "waiting for the hook "+name, busyPause
		return false, nil
	case err != nil:
		return false, fmt.Errorf("%s: the hook %s: %w", st.name, name, err)
	}
	return true, nil
}
