package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pvekit/pvekit/proxmox/provision"
)

// Apply makes the members that are missing, and changes those that differ. One that fails stops no other.
//
// It replaces nothing: such a member fails with [provision.ErrNeedsReplacement]. Members whose specs have AllowRestart
// may restart at the same time. Use a [Roll] for both. The plan of an Apply shows what each member needs, also where
// that is a replacement or a restart which the Apply will refuse.
type Apply struct {
	// Prune shuts down and DESTROYS every guest of the owner that is not in the set, once all members are ready. It never
	// takes a template or a named volume. If the owner has other guests than this fleet's, set Scope.
	Prune bool
	// Scope limits Prune to the guests for which it returns true.
	Scope func(provision.VM) bool
	// AllowEmpty says that an empty set is meant. Without it, it is an error to prune VMs by a set that has no VM, or
	// containers by one that has no container.
	AllowEmpty bool
	// Concurrency is how many guests are worked on at once. Zero means 8.
	Concurrency int
}

func (a Apply) key() string { return fmt.Sprint("apply ", a.Prune, a.AllowEmpty) }

func (a Apply) limit() (int, bool) { return orDefault(a.Concurrency, 8), false }

func (a Apply) validate(s *members) error {
	switch {
	case a.Prune && len(s.all) == 0 && !a.AllowEmpty:
		return invalid("the set is empty, so Prune would destroy every guest: set AllowEmpty if that is meant")
	case a.Concurrency < 0:
		return invalid("Concurrency is negative")
	}
	return nil
}

func (a Apply) plan(ctx context.Context, s *members) (Plan, error) {
	var plan Plan
	var errs []error
	for _, m := range s.all {
		st, err := look(ctx, m)
		if err == nil {
			err = st.plan(ctx, permission{})
		}
		errs = append(errs, err)
		if err == nil && len(st.changes) > 0 {
			plan = append(plan, st.action())
		}
	}
	rest, err := a.rest(ctx, s)
	for _, it := range rest {
		plan = append(plan, Action{Name: it.Name, Verb: Destroy})
	}
	return plan, errors.Join(append(errs, err)...)
}

func (a Apply) next(ctx context.Context, s *members, number int) (batch, error) {
	if number > 0 {
		rest, err := a.rest(ctx, s)
		if len(rest) > 0 || err != nil {
			return batch{Items: rest}, err
		}
		// A run that died just after a destroy has left that guest's seed, and no list shows the guest any more.
		_, err = s.p.Sweep(ctx, provision.SweepOptions{Remove: true})
		return batch{Last: true}, err
	}
	// A member that cannot be listed is looked at in its own turn, so the error can wait.
	guests, _ := s.list(ctx)
	exists := map[string]bool{}
	for _, vm := range guests {
		if s.has(vm.Name, vm.Container) {
			exists[normalise(vm.Name)] = true
		}
	}
	b := batch{Last: !a.Prune}
	for _, m := range s.all {
		b.Items = append(b.Items, item{Name: m.name, Verb: verbOf(nil, exists[normalise(m.name)])})
	}
	return b, nil
}

// rest lists the guests to prune. It fails if any guest of the owner cannot be read.
func (a Apply) rest(ctx context.Context, s *members) ([]item, error) {
	if !a.Prune {
		return nil, nil
	}
	guests, err := s.list(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot tell what to prune: %w", err)
	}
	var items []item
	for _, vm := range guests {
		if s.has(vm.Name, vm.Container) || !a.prunes(vm) {
			continue
		}
		if !a.AllowEmpty && !slices.ContainsFunc(s.all, func(m *member) bool { return m.container == vm.Container }) {
			return nil, invalid("the set has no guest of the kind of %s, so Prune would destroy all of that kind: "+
				"set AllowEmpty if that is meant, or else Scope", vm.Name)
		}
		items = append(items, item{Name: vm.Name, Verb: Destroy, VMID: vm.Ref.ID, Container: vm.Container})
	}
	return items, nil
}

func (a Apply) prunes(vm provision.VM) bool { return !vm.Template && (a.Scope == nil || a.Scope(vm)) }

func (a Apply) advance(ctx context.Context, s *members, it *item, c *caller) (bool, error) {
	if it.Verb != Destroy {
		done, err := c.do(ctx, it, s.named(it.Name).ensure(permission{}))
		if _, refused := errors.AsType[*provision.ChangeError](err); refused && errors.Is(err, provision.ErrNeedsReplacement) {
			err = fmt.Errorf("%w; a fleet ignores Replacement, and replaces a member only in a Roll", err)
		}
		return done, err
	}
	// The item may be old: by now the name can be a template's, or out of scope.
	m := s.nonMember(it)
	vm, exists, err := m.find(provision.FreshListing(ctx))
	switch {
	case err != nil:
		return false, err
	case !a.Prune, exists && !a.prunes(vm):
		return true, nil
	}
	return c.do(ctx, it, m.destroy())
}

func orDefault(n, fallback int) int {
	if n > 0 {
		return n
	}
	return fallback
}
