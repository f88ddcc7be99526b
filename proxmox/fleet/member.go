package fleet

import (
	"context"
	"errors"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// Set is the members of a fleet. Each has a name of its own. Jobs take them in this order. The specs'
// Replacement is not used: only a [Roll] replaces.
type Set struct {
	VMs        []provision.Spec          // the specs of its VMs
	Containers []provision.ContainerSpec // these come after the VMs
}

// guestCalls are the provisioner's calls for one kind of guest.
type guestCalls[S any] interface {
	Get(context.Context, S) (provision.VM, error)
	Plan(context.Context, S) (provision.Plan, error)
	Ensure(context.Context, S) (provision.VM, error)
	Reconcile(context.Context, S, provision.Progress) (provision.Status, error)
	Destroy(context.Context, S) error
	ReconcileDestroy(context.Context, S, provision.Progress) (provision.Status, error)
	PlanMove(context.Context, S, string, provision.MoveOptions) (provision.Plan, error)
	Move(context.Context, S, string, provision.MoveOptions) (provision.VM, error)
	ReconcileMove(context.Context, S, string, provision.Progress, provision.MoveOptions) (provision.Status, error)
	Annotate(ctx context.Context, spec S, key, value string) error
}

// permission is what a job lets the provisioner do, beyond what the spec says.
type permission struct {
	disrupt      bool // restart and replace
	destroyDisks []disks.Slot
	confirm      func(context.Context) error // has the last word before the member is taken down
}

// shutdown adds the job's check to the spec's own.
func (may permission) shutdown(s provision.Shutdown) provision.Shutdown {
	own := s.Confirm
	if may.confirm == nil {
		return s
	}
	s.Confirm = func(ctx context.Context) error {
		if own != nil {
			if err := own(ctx); err != nil {
				return err
			}
		}
		return may.confirm(ctx)
	}
	return s
}

func (may permission) replacement() provision.Replacement {
	return provision.Replacement{Allow: may.disrupt, DestroyDisks: may.destroyDisks}
}

// member is one spec, of any kind of guest, with the calls that take it.
type member struct {
	name      string
	container bool
	rules     placement.Rules
	staysOff  bool

	get      func(context.Context) (provision.VM, error)
	annotate func(ctx context.Context, key, value string) error
	ensure   func(permission) call
	move     func(node string, opts provision.MoveOptions) call
	destroy  func() call
}

// call is one piece of the provisioner's work, in its three forms.
type call struct {
	plan func(context.Context) (provision.Plan, error)
	run  func(context.Context) error
	step func(context.Context, provision.Progress) (provision.Status, error)
}

// bind gives the member its calls. specFor returns its spec with a job's permission. What a call says of one member
// decides whether the next is taken down, so no answer may come from the watch's memory.
func bind[S any](m member, p guestCalls[S], specFor func(permission) S) *member {
	own := specFor(permission{})
	m.get = func(ctx context.Context) (provision.VM, error) { return p.Get(provision.FreshGuest(ctx), own) }
	m.annotate = func(ctx context.Context, key, value string) error { return p.Annotate(ctx, own, key, value) }
	m.ensure = func(may permission) call {
		spec := specFor(may)
		return call{
			plan: func(ctx context.Context) (provision.Plan, error) { return p.Plan(ctx, spec) },
			run:  func(ctx context.Context) error { return errorOf(p.Ensure(ctx, spec)) },
			step: func(ctx context.Context, at provision.Progress) (provision.Status, error) {
				return p.Reconcile(provision.FreshGuest(ctx), spec, at)
			},
		}
	}
	m.move = func(node string, opts provision.MoveOptions) call {
		return call{
			plan: func(ctx context.Context) (provision.Plan, error) { return p.PlanMove(ctx, own, node, opts) },
			run:  func(ctx context.Context) error { return errorOf(p.Move(ctx, own, node, opts)) },
			step: func(ctx context.Context, at provision.Progress) (provision.Status, error) {
				return p.ReconcileMove(ctx, own, node, at, opts)
			},
		}
	}
	m.destroy = func() call {
		return call{
			run: func(ctx context.Context) error { return p.Destroy(ctx, own) },
			step: func(ctx context.Context, at provision.Progress) (provision.Status, error) {
				return p.ReconcileDestroy(ctx, own, at)
			},
		}
	}
	return &m
}

func errorOf(_ provision.VM, err error) error { return err }

func vmMember(p *provision.Provisioner, spec provision.Spec) *member {
	m := member{name: strings.TrimSpace(spec.Name), rules: spec.Placement, staysOff: isOff(spec.Power)}
	return bind(m, p, func(may permission) provision.Spec {
		s := spec
		s.Replacement, s.AllowRestart = may.replacement(), s.AllowRestart || may.disrupt
		s.Shutdown = may.shutdown(s.Shutdown)
		return s
	})
}

func containerMember(p *provision.Provisioner, spec provision.ContainerSpec) *member {
	m := member{name: strings.TrimSpace(spec.Name), container: true, rules: spec.Placement, staysOff: isOff(spec.Power)}
	return bind(m, p.Containers(), func(may permission) provision.ContainerSpec {
		s := spec
		s.Replacement, s.AllowRestart = may.replacement(), s.AllowRestart || may.disrupt
		s.Shutdown = may.shutdown(s.Shutdown)
		return s
	})
}

func isOff(power provision.Power) bool { return same(string(power), string(provision.PowerOff)) }

// find is get, for which a guest that does not exist is no error.
func (m *member) find(ctx context.Context) (vm provision.VM, exists bool, err error) {
	vm, err = m.get(ctx)
	if errors.Is(err, proxmox.ErrVMGone) && !errors.Is(err, provision.ErrUnmarked) {
		return vm, false, nil
	}
	return vm, err == nil, err
}

// members is a set that has been checked.
type members struct {
	p      *provision.Provisioner
	all    []*member
	byName map[string]*member
}

func newMembers(p *provision.Provisioner, set Set) (*members, error) {
	s := &members{p: p, byName: map[string]*member{}}
	for _, spec := range set.VMs {
		s.all = append(s.all, vmMember(p, spec))
	}
	for _, spec := range set.Containers {
		s.all = append(s.all, containerMember(p, spec))
	}
	for _, m := range s.all {
		switch {
		case m.name == "":
			return nil, invalid("a spec of the set has no name")
		case s.named(m.name) != nil:
			return nil, invalid("the set has the name %q twice", m.name)
		}
		s.byName[normalise(m.name)] = m
	}
	return s, nil
}

func (s *members) named(name string) *member { return s.byName[normalise(name)] }

func normalise(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

func same(a, b string) bool { return normalise(a) == normalise(b) }

// has tells a member from a guest of the other kind that has its name.
func (s *members) has(name string, container bool) bool {
	m := s.named(name)
	return m != nil && m.container == container
}

// list returns all guests of the owner, in the set or not.
func (s *members) list(ctx context.Context) ([]provision.VM, error) {
	vms, err := s.p.List(ctx)
	containers, containerErr := s.p.Containers().List(ctx)
	return append(vms, containers...), errors.Join(err, containerErr)
}

// nonMember is a guest of the owner's that has no spec in the set.
func (s *members) nonMember(it *item) *member {
	shutdown := provision.Shutdown{BeforeDestroy: true}
	if it.Container {
		return containerMember(s.p, provision.ContainerSpec{Name: it.Name, VMID: it.VMID, Shutdown: shutdown})
	}
	return vmMember(s.p, provision.Spec{Name: it.Name, VMID: it.VMID, Shutdown: shutdown})
}
