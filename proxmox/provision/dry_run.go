package provision

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// dryRun is the steps that a VM needs, and what stands in their way. Ensure, Plan and Preflight all go by it.
type dryRun struct {
	steps    []step
	problems []problem
}

// problem is one thing that a dry run found.
type problem struct {
	topic      Topic
	err        error // what Ensure and Plan return; only its text counts for a warning
	warning    bool
	suggestion string
	// firstStep says that the first step would fail on it and change nothing. Ensure takes that step, for the server's words.
	firstStep bool
}

func (pr problem) finding(name string) Finding {
	severity := cloudinit.SeverityError
	if pr.warning {
		severity = cloudinit.SeverityWarning
	}
	return Finding{Name: name, Topic: pr.topic, Message: pr.err.Error(), Severity: severity, Suggestion: pr.suggestion}
}

// err joins all that is worse than a warning. It is permanent if any of that is.
func (d dryRun) err() error {
	var errs []error
	for _, pr := range d.problems {
		if !pr.warning {
			errs = append(errs, pr.err)
		}
	}
	if len(errs) == 1 {
		return errs[0]
	}
	for _, class := range []retry.Class{retry.Permanent, retry.Later} {
		if slices.ContainsFunc(errs, func(err error) bool { return classify(err) == class }) {
			return class.Wrap(errors.Join(errs...))
		}
	}
	return retry.Transient.Wrap(errors.Join(errs...))
}

// dryRunExisting observes a VM, built or not, and checks the steps that it needs. With none, it reads nothing more.
func (p *Provisioner) dryRunExisting(ctx context.Context, g *desired, s *observed) (dryRun, error) {
	g = g.stillApplying(s)
	if err := p.observe(ctx, g, s); err != nil {
		return dryRun{}, err
	}
	if err := p.suspectDisk(g, s); err != nil {
		return dryRun{problems: []problem{{topic: TopicStorage, err: err}}}, nil
	}
	steps, err := g.steps(s)
	switch {
	case err == nil && len(steps) == 0:
		return dryRun{problems: append(g.readinessProblems(s.config), g.seedProblems(s)...)}, nil
	case err == nil && planOf(steps).Impact() == NeedsReplacement:
		return dryRun{steps: steps}, nil
	}
	dry, err := p.checkOutcome(ctx, g.outcomeOf(s, nil, steps, err))
	// An impact that the spec does not allow is part of the plan, and no problem.
	if _, refusal := g.checkDisruption(s, dry.steps); refusal != nil && !errors.As(refusal, new(*ChangeError)) {
		dry.problems = append(dry.problems, problem{topic: TopicVM, err: refusal})
	}
	return dry, err
}

// checkWithMark is the dry run of a half-built VM as it would be with another mark.
func (p *Provisioner) checkWithMark(ctx context.Context, g *desired, s *observed, m stored.Mark) error {
	dry, err := p.dryRunExisting(ctx, g, s.marked(m))
	return cmp.Or(err, dry.err())
}

// dryRunNew checks the making of a VM where placement has put it, and the steps that will follow.
func (p *Provisioner) dryRunNew(ctx context.Context, g *desired, l *listing, at *decision, m stored.Mark) (*newVM, dryRun, error) {
	vm := &newVM{at: *at, mark: g.completeMark(m, at)}
	if g.isContainer() {
		return p.dryRunNewContainer(ctx, g, l, vm)
	}
	vm.mark.InheritedSettings = at.template.hasNativeSeed()
	vm.mark.Image = p.identifyImage(ctx, g)
	if err := p.chooseCPU(ctx, g, l, vm); err != nil {
		return nil, dryRun{}, err
	}
	s, err := vm.predict(g, l)
	if err != nil {
		return nil, dryRun{}, err
	}
	if image, ok := g.Source.(Image); ok {
		s.image, err = image.volume(l, at.Node)
	}
	if err == nil {
		err = p.observeVolumes(ctx, g, s)
	}
	var steps []step
	if err == nil {
		anyID := *g
		anyID.VMID = 0 // the predicted VM goes under a borrowed ID
		steps, err = anyID.steps(s)
	}
	dry, err := p.checkOutcome(ctx, g.outcomeOf(s, vm, steps, err))
	return vm, dry, err
}

// dryRunUnplaced checks what it can of a VM that has no node, and perhaps no template. Preflight has said why.
func (p *Provisioner) dryRunUnplaced(ctx context.Context, g *desired, l *listing, template *vmRecord, m stored.Mark) (dryRun, error) {
	vm := &newVM{at: decision{template: template}, mark: m}
	s, err := vm.predict(g, l)
	if err != nil {
		return dryRun{}, nil //nolint:nilerr // placement has failed on the same
	}
	o := g.outcomeOf(s, vm, nil, placement.ErrNoFit)
	o.refused = nil
	return p.checkOutcome(ctx, o)
}

// checkOutcome neither refuses nor lets a VM be shut down on facts that it has not just read.
func (p *Provisioner) checkOutcome(ctx context.Context, o *outcome) (dryRun, error) {
	for fresh := o.restarts; ; fresh = true {
		c, err := p.newVMCheck(ctx, o, fresh)
		if err != nil {
			return dryRun{}, err
		}
		if o.g.isContainer() {
			c.checkContainer(ctx)
		} else {
			c.run(ctx)
		}
		d := dryRun{o.steps, c.problems}
		switch passed := d.err() == nil; {
		case ctx.Err() != nil:
			return dryRun{}, ctx.Err()
		case passed && fresh:
			return d, c.outage
		case passed || fresh:
			return d, nil
		}
	}
}

// checkHistory is what the dry runs of one call remember.
type checkHistory struct {
	warned []string
}

// report emits the warnings that the call has not emitted yet, and returns the dry run's error.
func (h *checkHistory) report(ctx context.Context, e env, d dryRun) error {
	for _, pr := range d.problems {
		if text := pr.err.Error(); pr.warning && !slices.Contains(h.warned, text) {
			h.warned = append(h.warned, text)
			e.warn(ctx, "%s", text)
		}
	}
	return d.err()
}

// checkedSteps observes the VM, and returns the steps that it needs unless one of them would fail or is not allowed.
func (d *vmDriver) checkedSteps(ctx context.Context, e env, s *observed) ([]step, error) {
	dry, err := d.p.dryRunExisting(ctx, d.spec, s)
	if err != nil {
		return nil, err
	}
	leftToServer := !slices.ContainsFunc(dry.problems, func(pr problem) bool { return !pr.warning && !pr.firstStep })
	if err := d.checked.report(ctx, e, dry); err != nil && !leftToServer {
		return nil, err
	}
	return d.spec.stillApplying(s).checkDisruption(s, dry.steps)
}
