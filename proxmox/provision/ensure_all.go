package provision

import (
	"context"
	"sync"
	"time"

	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// fleetListingAge is how long a VM may have waited for its turn and still begin from the listing of the one before.
const fleetListingAge = 2 * time.Second

// Result is the outcome for one VM of a fleet.
type Result struct {
	Name string // as in the spec
	VM   VM     // as far as it is known, also beside an error
	Err  error  // nil if the VM is ready
}

// EnsureAll is [Provisioner.Ensure] for a fleet. It returns a result for each spec, in their order: one that fails
// stops no other. New VMs are placed together, from one snapshot. If they do not all fit, those that do are made.
// One whose node has changed by the time of its turn is placed again.
func (p *Provisioner) EnsureAll(ctx context.Context, specs []Spec) []Result {
	results := make([]Result, len(specs))
	var runs []vmRun
	var resultOf []*Result
	seen := map[stored.Identity]bool{}
	for i, spec := range specs {
		g, err := p.check(spec, opEnsure)
		if err == nil && seen[g.id] {
			err = &SpecError{Name: g.Name, Fields: []FieldError{{Field: "Name", Problem: "is also that of an earlier spec"}}}
		}
		results[i] = Result{Name: spec.Name, Err: err}
		if err == nil {
			seen[g.id] = true
			runs = append(runs, p.newVMRun(g, ""))
			resultOf = append(resultOf, &results[i])
		}
	}
	since, sinceAt := p.inventory.now(), time.Now()
	p.placeFleet(ctx, runs)

	var wg sync.WaitGroup
	workers := newSemaphore(max(p.concurrency, 1))
	for i, r := range runs {
		runs[i] = vmRun{} // so that what a run has read is freed when it ends
		if err := workers.acquire(ctx); err != nil {
			p.placer.release(r.target.key)
			resultOf[i].Err = r.failure(err, false)
			continue
		}
		if time.Since(sinceAt) > fleetListingAge {
			since, sinceAt = p.inventory.now(), time.Now()
		}
		r.finder.since = since
		r.onBoot = sync.OnceFunc(workers.release)
		wg.Go(func() {
			defer r.onBoot()
			resultOf[i].VM, resultOf[i].Err = r.toTheEnd(ctx)
		})
	}
	wg.Wait()
	return results
}

// placeFleet reserves room for the VMs of which the listing shows no sign. What fails here fails again in the VM's own
// run, which reports it.
func (p *Provisioner) placeFleet(ctx context.Context, runs []vmRun) {
	if len(runs) == 0 {
		return
	}
	l, err := p.inventory.listWithStorages(ctx)
	if err != nil {
		return
	}
	listed := map[string]bool{}
	for _, row := range l.Guests {
		if id := stored.TaggedIdentity(row.Tags); id.Owner == p.owner {
			listed[guestKey(id.Name, row.Container)] = true
		}
		if p.untagged {
			listed[guestKey(stored.Normalise(row.Name), row.Container)] = true
		}
	}
	var missing []*vmDriver
	var specs []*desired
	for _, r := range runs {
		if !listed[r.target.key] && !r.target.mustExist {
			missing = append(missing, r.vm)
			specs = append(specs, r.vm.spec)
		}
	}
	if len(specs) == 0 {
		return
	}
	decisions, _ := p.reserve(ctx, l, specs)
	for i, d := range missing {
		d.placed = decisions[i]
	}
}
