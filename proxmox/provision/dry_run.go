package provision

import "context"

// checkHistory is what the dry runs of one call remember.
type checkHistory struct{}

// factCache holds what the dry runs of a provisioner have read.
type factCache struct{}

// checkedSteps observes the VM, and returns the steps that it needs unless one of them would fail or is not allowed.
func (d *vmDriver) checkedSteps(ctx context.Context, _ env, s *observed) ([]step, error) {
	if err := d.p.observe(ctx, d.spec, s); err != nil {
		return nil, err
	}
	steps, err := d.spec.steps(s)
	if err != nil {
		return nil, err
	}
	return d.spec.checkDisruption(s, steps)
}
