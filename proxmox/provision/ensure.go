package provision

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Ensure brings a VM to its spec, from any state, and blocks until it is ready. It makes the VM if there is none, and
// writes nothing if all is as it should be. After any failure, or the death of the process, call it again.
//
// It rides out lost races and replies, and tries a failed step three times. With an error, the VM is as far as it is
// known; see [IsPermanent].
func (p *Provisioner) Ensure(ctx context.Context, spec Spec) (VM, error) {
	return p.loop(ctx, spec, toVM)
}

// EnsureTemplate is [Provisioner.Ensure] for a template, typically of an [Image]. Concurrent calls make one. It is
// never started, so the spec has no CloudInit, Ready or HA. Its disks cannot change afterwards.
func (p *Provisioner) EnsureTemplate(ctx context.Context, spec Spec) (VM, error) {
	return p.loop(ctx, spec, toTemplate)
}

// Destroy stops and destroys the VM or template of that name with the volumes that it owns, removes its seeds, and
// confirms that it is gone. It reads only the spec's Name, VMID and VMIDRange. It succeeds if there is no such VM, and
// never touches one without this owner's mark. While a node that may have the VM is offline, it fails.
func (p *Provisioner) Destroy(ctx context.Context, spec Spec) error {
	_, err := p.loop(ctx, spec, toNothing)
	return err
}

func (p *Provisioner) loop(ctx context.Context, spec Spec, to purpose) (VM, error) {
	g, err := p.check(spec, to)
	if err != nil {
		return VM{}, err
	}
	return p.newRun(g, "").loop(ctx)
}

// Status is where one step has left a VM.
type Status struct {
	// Phase is [PhaseDone] when nothing is left to do.
	Phase   Phase
	Message string
	// RetryAfter is when to call again. It is zero only when the phase is done or the error is permanent.
	RetryAfter time.Duration
	// Progress is for the next call, also after an error.
	Progress Progress
	// VM is complete when the phase is done. Until then it is what this step saw, which may be nothing.
	VM VM
}

// Reconcile takes one step of [Provisioner.Ensure], for controllers. It waits for no task but the upload of the seed.
// Call it again after Status.RetryAfter until the phase is done, or the error [IsPermanent].
func (p *Provisioner) Reconcile(ctx context.Context, spec Spec, progress Progress) (Status, error) {
	return p.reconcile(ctx, spec, toVM, progress)
}

// ReconcileDestroy takes one step of [Provisioner.Destroy], as Reconcile does of Ensure.
func (p *Provisioner) ReconcileDestroy(ctx context.Context, spec Spec, progress Progress) (Status, error) {
	return p.reconcile(ctx, spec, toNothing, progress)
}

func (p *Provisioner) reconcile(ctx context.Context, spec Spec, to purpose, progress Progress) (Status, error) {
	g, err := p.check(spec, to)
	if err != nil {
		return Status{Phase: PhaseLocating, Message: err.Error(), Progress: progress}, err
	}
	status, err := p.newRun(g, progress).turn(ctx)
	switch {
	case IsPermanent(err):
		status.RetryAfter = 0
		p.placer.release(g.id.name)
	case err != nil && classify(err) == blocked:
		status.RetryAfter = blockedPause
		p.placer.release(g.id.name)
	case status.Phase != PhaseDone:
		status.RetryAfter = max(status.RetryAfter, shortestPause)
		p.placer.keepAWhile(g.id.name)
	}
	return status, err
}

// Result is how one VM of a fleet fared.
type Result struct {
	Name string
	VM   VM
	Err  error
}

// EnsureAll is [Provisioner.Ensure] for a fleet. It returns a result for each spec, in their order: one that fails
// stops no other. New VMs are placed together, from one snapshot. If they do not all fit, those that do are made.
func (p *Provisioner) EnsureAll(ctx context.Context, specs []Spec) []Result {
	results, runs := make([]Result, len(specs)), make([]*run, len(specs))
	seen := map[identity]bool{}
	for i, spec := range specs {
		g, err := p.check(spec, toVM)
		if err == nil && seen[g.id] {
			err = &SpecError{Name: g.Name, Fields: []FieldError{{Field: "Name", Problem: "is also that of an earlier spec"}}}
		}
		if results[i] = (Result{Name: spec.Name, Err: err}); err == nil {
			seen[g.id], runs[i] = true, p.newRun(g, "")
		}
	}
	p.placeFleet(ctx, slices.DeleteFunc(slices.Clone(runs), func(r *run) bool { return r == nil }))

	var wg sync.WaitGroup
	places := newGate(max(p.concurrency, 1))
	for i, r := range runs {
		if r == nil {
			continue
		}
		if err := places.enter(ctx); err != nil {
			p.placer.release(r.id.name)
			results[i].Err = r.failure(err, false)
			continue
		}
		r.onBoot, runs[i] = sync.OnceFunc(places.leave), nil
		wg.Go(func() {
			defer r.onBoot()
			results[i].VM, results[i].Err = r.loop(ctx)
		})
	}
	wg.Wait()
	return results
}

// placeFleet reserves room for the VMs of which the listing shows no sign. What fails here fails again in the VM's own
// run, which reports it.
func (p *Provisioner) placeFleet(ctx context.Context, runs []*run) {
	if len(runs) == 0 {
		return
	}
	l, err := p.view.listWithStorages(ctx)
	if err != nil {
		return
	}
	tagged := map[identity]bool{}
	for _, row := range l.Guests {
		tagged[taggedIdentity(row.Tags)] = true
	}
	var missing []*run
	var goals []*goal
	for _, r := range runs {
		if !tagged[r.id] && !r.MustExist {
			missing, goals = append(missing, r), append(goals, r.goal)
		}
	}
	if len(goals) > 0 {
		decisions, _ := p.reserve(ctx, l, goals)
		for i, r := range missing {
			r.placed = decisions[i]
		}
	}
}
