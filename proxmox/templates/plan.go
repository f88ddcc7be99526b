package templates

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// Plan shows what [Manager.Ensure] would do, and fails on what that would fail on. It writes nothing to the cluster. It
// checks that the image can be fetched but does not fetch it, so it knows neither its size nor its faults.
func (m *Manager) Plan(ctx context.Context, spec Spec) (provision.Plan, error) {
	v, err := m.resolve(ctx, spec, 0)
	if err != nil {
		return nil, err
	}
	l, err := m.readLayout(ctx, v)
	if err != nil {
		return nil, err
	}
	var plan provision.Plan
	if l.needsUpload() {
		plan = append(plan, provision.Change{
			Field: "Image", Description: fmt.Sprintf("fetch, check and upload %s as %s", v.Image, v), Impact: provision.InPlace,
		})
	}
	for _, c := range l.copies {
		changes, err := m.planCopy(ctx, l, c)
		if err != nil {
			return nil, err
		}
		for _, change := range changes {
			change.Description = c.name + ": " + change.Description
			plan = append(plan, change)
		}
	}
	if err := l.checkSource(ctx); err != nil {
		return nil, err
	}
	return plan, nil
}

func (m *Manager) planCopy(ctx context.Context, l *layout, c *templateCopy) (provision.Plan, error) {
	placeholder, remove, err := l.placeholder()
	if err != nil {
		return nil, err
	}
	defer remove()
	return m.p.PlanTemplate(ctx, l.specOf(c, placeholder))
}

// dryRun finds a misspelt bridge before gigabytes are moved for it.
func (m *Manager) dryRun(ctx context.Context, l *layout) error {
	for _, c := range l.copies {
		if !c.needsUpload() {
			continue
		}
		if _, err := m.planCopy(ctx, l, c); err != nil && !errors.Is(err, proxmox.ErrLocked) { // the provisioner waits for a lock
			return err
		}
	}
	return nil
}

// placeholder returns a file of one byte, where a dry run needs one.
func (l *layout) placeholder() (path string, remove func(), err error) {
	if !l.needsUpload() {
		return "", func() {}, nil
	}
	file, err := os.CreateTemp(l.Image.TempDir, "pvekit-image-")
	if err != nil {
		return "", nil, provision.Permanent(fmt.Errorf("Image.TempDir: %w", err))
	}
	remove = func() { _ = os.Remove(file.Name()) }
	if err := errors.Join(file.Truncate(1), file.Close()); err != nil {
		remove()
		return "", nil, err
	}
	return file.Name(), remove, nil
}

func (l *layout) checkSource(ctx context.Context) error {
	if !l.needsUpload() {
		return nil
	}
	src, err := l.Image.open(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", l.Image, err)
	}
	src.close()
	return nil
}

// Preflight lists in one go what would keep [Manager.Ensure] from succeeding, as far as [Manager.Plan] can know it. The
// error that it returns is for a cluster that cannot be asked.
func (m *Manager) Preflight(ctx context.Context, spec Spec) (provision.Report, error) {
	if err := m.checkArguments(); err != nil {
		return nil, err
	}
	finding := func(topic provision.Topic, err error) provision.Finding {
		return provision.Finding{Name: spec.Name, Topic: topic, Message: err.Error(), Severity: cloudinit.SeverityError}
	}
	v, err := m.resolve(ctx, spec, 0)
	if _, invalid := errors.AsType[*provision.SpecError](err); invalid {
		return provision.Report{finding(provision.TopicSpec, err)}, nil
	}
	if err != nil {
		return provision.Report{finding(provision.TopicSource, err)}, ctx.Err()
	}
	l, err := m.readLayout(ctx, v)
	if errors.Is(err, proxmox.ErrInvalid) || errors.Is(err, proxmox.ErrNodeUnreachable) {
		return provision.Report{finding(provision.TopicNode, err)}, nil
	}
	if err != nil {
		return nil, err
	}
	placeholder, remove, err := l.placeholder()
	if err != nil {
		return provision.Report{finding(provision.TopicSource, err)}, nil
	}
	defer remove()
	var specs []provision.Spec
	for _, c := range l.copies {
		specs = append(specs, l.specOf(c, placeholder))
	}
	report, err := m.p.PreflightTemplate(ctx, specs...)
	if err != nil {
		return nil, err
	}
	if err := l.checkSource(ctx); err != nil {
		report = append(report, finding(provision.TopicSource, err))
	}
	return report, ctx.Err()
}
