package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// Impact is what a change costs.
type Impact string

// The impacts, from the least.
const (
	InPlace          Impact = "in place"
	NeedsRestart     Impact = "needs a restart"   // of a VM that runs; see [Spec].AllowRestart
	NeedsReplacement Impact = "needs replacement" // see [Spec].Replacement
)

// Change is one difference between a VM and its spec.
type Change struct {
	// Field is a config key or a slot, such as "cores" or "scsi0", or else a field of the spec, such as "Source".
	Field        string
	Description  string // for people; its wording may change
	Impact       Impact // what it costs the VM as it is now
	DestroysData bool   // it deletes data of which no copy is kept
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
// What Ensure would fail on is the same error here, such as a misspelt bridge or a disk that would have to shrink.
// Only a change that needs a restart or a replacement is none: it has that [Impact]. If the spec allows the replacement,
// the making of the successor follows in the plan.
func (p *Provisioner) Plan(ctx context.Context, spec Spec) (Plan, error) {
	return p.plan(ctx, spec, opEnsure, vmRun.plan)
}

// PlanNew is [Provisioner.Plan] as if the owner's VM of that name had been destroyed. Call it before a replacement, to
// learn of a misspelt template while the old VM still exists. The old VM's disk space is not counted as free.
func (p *Provisioner) PlanNew(ctx context.Context, spec Spec) (Plan, error) {
	return p.plan(ctx, spec, opEnsure, vmRun.planCreation)
}

func (p *Provisioner) plan(
	ctx context.Context, spec Spec, op operation, plan func(vmRun, context.Context, *candidates[*vmRecord]) (Plan, error),
) (_ Plan, err error) {
	ctx, end := p.startPlainCall(ctx, "Plan", spec.Name)
	defer end(&err)
	g, err := p.check(spec, op)
	if err != nil {
		return nil, err
	}
	r := p.newVMRun(g, "")
	changes, err := readAgain(func() (Plan, error) {
		r.finder.since = p.inventory.now()
		c, err := r.finder.candidatesNow(ctx)
		if err != nil {
			return nil, err
		}
		return plan(r, ctx, c)
	})
	if err != nil {
		return nil, r.failure(err, classify(err) == retry.Permanent)
	}
	return changes, nil
}

func (r vmRun) plan(ctx context.Context, c *candidates[*vmRecord]) (Plan, error) {
	if err := c.refusal(r.target); err != nil {
		return nil, err
	}
	g, reasons, err := r.predictGuest(ctx, c)
	var plan Plan
	switch {
	case err != nil:
		return nil, err
	case g != nil:
		plan, err = r.planChanges(ctx, c, c.record(*g))
	case len(reasons) > 0:
		plan, err = r.planGuest(ctx, c)
	default:
		plan, err = r.planCreation(ctx, c)
	}
	return append(reasons, plan...), err
}

func (r vmRun) planChanges(ctx context.Context, c *candidates[*vmRecord], vm *vmRecord) (Plan, error) {
	s := &observed{vmRecord: vm, cluster: c.cluster}
	if discard, err := r.p.predictPlace(ctx, r.vm.spec, s); err != nil {
		return nil, err
	} else if discard != nil {
		made, err := r.planCreation(ctx, c)
		return append(discard, made...), err
	}
	dry, err := r.p.dryRunExisting(ctx, r.vm.spec, s)
	plan := planOf(dry.steps)
	if plan.Impact() != NeedsReplacement {
		plan = append(plan, r.vm.spec.removalOnceReady(s)...)
	}
	return plan, cmp.Or(err, dry.err())
}

func (r vmRun) planCreation(ctx context.Context, c *candidates[*vmRecord]) (Plan, error) {
	if c.SameName != nil {
		return nil, c.sameNameError()
	}
	for _, ours := range c.Ours() {
		c.vacated = append(c.vacated, ours.Ref.ID)
	}
	return r.planGuest(ctx, c)
}

// planGuest plans a new VM beside those that are not vacated.
func (r vmRun) planGuest(ctx context.Context, c *candidates[*vmRecord]) (Plan, error) {
	g := r.vm.spec
	l, err := r.p.inventory.withStorages(ctx, c.cluster)
	if err != nil {
		return nil, err
	}
	vmid, err := r.chooseID(ctx, c)
	if err != nil {
		return nil, err
	}
	at, err := r.p.placeUnreserved(ctx, l, g)
	if err != nil {
		return nil, err
	}
	vm, dry, err := r.p.dryRunSafest(ctx, g, l, at, c.markFor(r.target.newMark(vmid, 1)), r.p.placeUnreserved)
	if err != nil {
		return nil, err
	}
	made := Change{Field: "Name", Description: g.creation(vm.at.Decision, vmid), Impact: InPlace}
	return append(Plan{made}, planOf(dry.steps)...), dry.err()
}
