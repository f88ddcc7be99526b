package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
)

// Impact is what a change costs.
type Impact string

// The impacts, from the least.
const (
	InPlace          Impact = "in place"
	NeedsRestart     Impact = "needs a restart"   // of a VM that runs; see [Spec].AllowRestart
	NeedsReplacement Impact = "needs replacement" // Ensure refuses it: destroy the VM first
)

// Change is one difference between a VM and its spec.
type Change struct {
	// Field is a config key or a slot, such as "cores" or "scsi0", or else a field of the spec, such as "Source".
	Field        string
	Description  string
	Impact       Impact
	DestroysData bool
}

// String gives the change with its impact.
func (c Change) String() string {
	if c.DestroysData {
		return fmt.Sprintf("%s (%s, destroys data)", c.Description, c.Impact)
	}
	return fmt.Sprintf("%s (%s)", c.Description, c.Impact)
}

// Plan is the changes that Ensure would make, in order. It is empty for a VM that matches its spec.
type Plan []Change

// Impact is the greatest of any change, and [InPlace] for none.
func (p Plan) Impact() Impact {
	for _, impact := range []Impact{NeedsReplacement, NeedsRestart} {
		if slices.ContainsFunc(p, func(c Change) bool { return c.Impact == impact }) {
			return impact
		}
	}
	return InPlace
}

// String gives one change a line, or "no changes".
func (p Plan) String() string { return lines(p, "no changes") }

func lines[T fmt.Stringer](items []T, none string) string {
	var texts []string
	for _, item := range items {
		texts = append(texts, item.String())
	}
	return cmp.Or(strings.Join(texts, "\n"), none)
}

func planOf(steps []step) Plan {
	var plan Plan
	for _, s := range steps {
		plan = append(plan, s.changes...)
	}
	return plan
}

// Plan shows what [Provisioner.Ensure] would do. It writes nothing and reserves nothing. For a VM that does not exist,
// the first change has the field "Name", and its node and VMID are those that it would get now.
//
// What Ensure would refuse for good is an error here too, such as a disk that would have to shrink.
func (p *Provisioner) Plan(ctx context.Context, spec Spec) (Plan, error) {
	return p.plan(ctx, spec, (*run).plan)
}

// PlanNew is [Provisioner.Plan] as if the owner's VM of that name had been destroyed. Call it before a replacement, to
// learn of a misspelt template while the old VM still exists. The old VM's disk space is not counted as free.
func (p *Provisioner) PlanNew(ctx context.Context, spec Spec) (Plan, error) {
	return p.plan(ctx, spec, (*run).planCreation)
}

func (p *Provisioner) plan(ctx context.Context, spec Spec, plan func(*run, context.Context, *survey) (Plan, error)) (Plan, error) {
	g, err := p.check(spec, toVM)
	if err != nil {
		return nil, err
	}
	r := p.newRun(g, "")
	changes, err := readAgain(func() (Plan, error) {
		r.since = p.view.now()
		s, err := r.survey(ctx)
		if err != nil {
			return nil, err
		}
		return plan(r, ctx, s)
	})
	if err != nil {
		return nil, r.failure(err, classify(err) == hopeless)
	}
	return changes, nil
}

func (r *run) plan(ctx context.Context, s *survey) (Plan, error) {
	if len(s.live) == 0 && r.MustExist {
		return nil, r.gone()
	} else if len(s.live) == 0 {
		return r.planCreation(ctx, s)
	}
	vm := &scene{machine: s.live[0], cluster: s.listing}
	r.ref = vm.ref
	if err := r.observe(ctx, vm); err != nil {
		return nil, err
	}
	steps, err := r.steps(vm)
	return planOf(steps), err
}

func (r *run) planCreation(ctx context.Context, s *survey) (plan Plan, err error) {
	if s.namesake != nil {
		return nil, s.namesakeError()
	}
	for _, m := range slices.Concat(s.live, s.doomed) {
		s.vacated = append(s.vacated, m.ref.ID)
	}
	if s.listing, err = r.p.view.withStorages(ctx, s.listing); err != nil {
		return nil, err
	}
	vmid, err := r.vmidIn(s)
	if err != nil {
		return nil, err
	}
	w, err := r.p.wish(ctx, s.listing, r.goal, map[string][]*machine{})
	if err != nil {
		return nil, err
	}
	var f focus
	f.add(r.goal, w)
	snapshot, err := r.p.snapshot(ctx, s.listing, new(devices), f)
	if err != nil {
		return nil, err
	}
	placed, err := placement.Place(snapshot, r.p.policy, w.Request)
	if err != nil {
		return nil, err
	}

	d := w.granted(placed)
	m := r.newMark(vmid, 1, d.Decision)
	future, err := r.foresee(s.listing, d.template, m)
	if err != nil {
		return nil, err
	}
	future.ref.Node = d.firstNode()
	if image, ok := r.Source.(Image); ok {
		if future.image, err = image.volume(s.listing, d.Node); err != nil {
			return nil, err
		}
	}
	values := future.config.Values()
	values["name"], values["description"] = r.Name, m.describe(r.Description)
	future.config = proxmox.NewVMConfig(values)
	anyID := *r.goal
	anyID.VMID = 0 // the scene goes under a borrowed ID
	steps, err := anyID.steps(future)
	return append(Plan{{Field: "Name", Description: creation(d.Decision, vmid), Impact: InPlace}}, planOf(steps)...), err
}
