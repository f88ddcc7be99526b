package provision

import "context"

// Containers makes, changes and destroys the LXC containers of a provisioner's owner. Each call does what that of the
// [Provisioner] does for a VM, with the same guarantees, errors and events. Its results are [VM] values with Container
// set. VMs and containers share the provisioner's placement, limits and hooks. Get one from [Provisioner.Containers].
type Containers struct{ p *Provisioner }

// Containers returns the calls for containers. It makes no request.
func (p *Provisioner) Containers() *Containers { return &Containers{p} }

// Ensure is [Provisioner.Ensure] for a container. Proxmox makes one clone of a template at a time, so it waits its turn.
func (c *Containers) Ensure(ctx context.Context, spec ContainerSpec) (VM, error) {
	return c.p.Ensure(ctx, spec.spec())
}

// EnsureAll is [Provisioner.EnsureAll] for containers.
func (c *Containers) EnsureAll(ctx context.Context, specs []ContainerSpec) []Result {
	return c.p.EnsureAll(ctx, specsOf(specs))
}

// EnsureTemplate is [Provisioner.EnsureTemplate] for a container. EVERY CLONE GETS THE TEMPLATE'S SSH HOST KEYS, ROOT
// PASSWORD AND AUTHORISED KEYS.
func (c *Containers) EnsureTemplate(ctx context.Context, spec ContainerSpec) (VM, error) {
	return c.p.EnsureTemplate(ctx, spec.spec())
}

// Reconcile takes one step of [Containers.Ensure], as [Provisioner.Reconcile] does for a VM.
func (c *Containers) Reconcile(ctx context.Context, spec ContainerSpec, progress Progress) (Status, error) {
	return c.p.Reconcile(ctx, spec.spec(), progress)
}

// ReconcileTemplate takes one step of [Containers.EnsureTemplate].
func (c *Containers) ReconcileTemplate(ctx context.Context, spec ContainerSpec, progress Progress) (Status, error) {
	return c.p.ReconcileTemplate(ctx, spec.spec(), progress)
}

// Destroy is [Provisioner.Destroy] for a container. Its volumes go with it. The sources of bind mounts stay.
func (c *Containers) Destroy(ctx context.Context, spec ContainerSpec) error {
	return c.p.Destroy(ctx, spec.spec())
}

// ReconcileDestroy takes one step of [Containers.Destroy].
func (c *Containers) ReconcileDestroy(ctx context.Context, spec ContainerSpec, progress Progress) (Status, error) {
	return c.p.ReconcileDestroy(ctx, spec.spec(), progress)
}

// Get is [Provisioner.Get] for a container.
func (c *Containers) Get(ctx context.Context, spec ContainerSpec) (VM, error) {
	return c.p.Get(ctx, spec.spec())
}

// List is [Provisioner.List] for the owner's containers and container templates.
func (c *Containers) List(ctx context.Context) ([]VM, error) {
	return c.p.list(ctx, containerKind{vmKind{c.p}})
}

// Plan is [Provisioner.Plan] for a container.
func (c *Containers) Plan(ctx context.Context, spec ContainerSpec) (Plan, error) {
	return c.p.Plan(ctx, spec.spec())
}

// PlanNew is [Provisioner.PlanNew] for a container.
func (c *Containers) PlanNew(ctx context.Context, spec ContainerSpec) (Plan, error) {
	return c.p.PlanNew(ctx, spec.spec())
}

// PlanTemplate is [Containers.Plan] for [Containers.EnsureTemplate].
func (c *Containers) PlanTemplate(ctx context.Context, spec ContainerSpec) (Plan, error) {
	return c.p.PlanTemplate(ctx, spec.spec())
}

// PreflightTemplate is [Containers.Preflight] for [Containers.EnsureTemplate].
func (c *Containers) PreflightTemplate(ctx context.Context, specs ...ContainerSpec) (Report, error) {
	return c.p.PreflightTemplate(ctx, specsOf(specs)...)
}

// Preflight is [Provisioner.Preflight] for containers. It also warns of the secrets that a clone would share.
func (c *Containers) Preflight(ctx context.Context, specs ...ContainerSpec) (Report, error) {
	return c.p.Preflight(ctx, specsOf(specs)...)
}

// TakeOver is [Provisioner.TakeOver] for a container. That has no UUID and no seed, so the adoption must give its host
// name as Name.
func (c *Containers) TakeOver(ctx context.Context, name string, a Adoption) (VM, error) {
	return c.p.takeOver(ctx, ContainerSpec{Name: name}.spec(), a)
}

// Annotate is [Provisioner.Annotate] for a container.
func (c *Containers) Annotate(ctx context.Context, spec ContainerSpec, key, value string) error {
	return c.p.Annotate(ctx, spec.spec(), key, value)
}

// Release is [Provisioner.Release] for a container, and the opposite of [Containers.TakeOver].
func (c *Containers) Release(ctx context.Context, spec ContainerSpec, opts ReleaseOptions) error {
	return c.p.Release(ctx, ContainerSpec{Name: spec.Name, VMID: spec.VMID, VMIDRange: spec.VMIDRange}.spec(), opts)
}

// Move is [Provisioner.Move] for a container. One that runs is shut down, moved and started again, which the spec or
// the options must allow with AllowRestart.
func (c *Containers) Move(ctx context.Context, spec ContainerSpec, node string, opts MoveOptions) (VM, error) {
	return c.p.Move(ctx, spec.spec(), node, opts)
}

// ReconcileMove takes one step of [Containers.Move].
func (c *Containers) ReconcileMove(ctx context.Context, spec ContainerSpec, node string, progress Progress, opts MoveOptions) (Status, error) {
	return c.p.ReconcileMove(ctx, spec.spec(), node, progress, opts)
}

// PlanMove shows what [Containers.Move] would do, as [Provisioner.PlanMove] does.
func (c *Containers) PlanMove(ctx context.Context, spec ContainerSpec, node string, opts MoveOptions) (Plan, error) {
	return c.p.PlanMove(ctx, spec.spec(), node, opts)
}
