package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// ModifyPlan leaves the comparing to the provisioner, which knows what is mere spelling, what needs a restart or a new
// VM, and what cannot be done.
func (r vmResource) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	if req.Plan.Raw.IsNull() { // a destroy
		return
	}
	var config model
	var state *model
	resp.Diagnostics.Append(req.Config.Get(ctx, &config)...)
	resp.Diagnostics.Append(req.State.Get(ctx, &state)...)
	if resp.Diagnostics.HasError() {
		return
	}
	spec, err := config.spec(state)
	switch {
	case err != nil:
	case state == nil:
		err = r.planCreate(ctx, config, spec, resp)
	default:
		err = r.planUpdate(ctx, config, *state, spec, req.Config.Raw.IsFullyKnown(), resp)
	}
	if err != nil {
		resp.Diagnostics.AddError("Cannot plan the VM", err.Error())
	}
}

// planCreate is also the second half of a replacement, so a VM is not destroyed for one that cannot be made.
func (r vmResource) planCreate(ctx context.Context, config model, spec provision.Spec, resp *resource.ModifyPlanResponse) error {
	if spec.CloudInit != nil {
		for _, finding := range cloudinit.Lint(spec.CloudInit.UserData) {
			resp.Diagnostics.AddWarning("Check the user-data of "+spec.Name, finding.String())
		}
	}
	if config.Name.IsUnknown() || config.Template.IsUnknown() {
		return nil // Terraform plans again when they are known
	}
	_, err := r.provisioner.PlanNew(ctx, spec)
	if errors.Is(err, provision.ErrVolumeInUse) { // a rename looks like this: the VM that has it is destroyed first
		resp.Diagnostics.AddWarning(spec.Name+" needs a volume that is in use", "The apply fails unless it frees the volume first: "+err.Error())
		spec.Volumes = nil
		_, err = r.provisioner.PlanNew(ctx, spec)
	}
	return err
}

func (r vmResource) planUpdate(
	ctx context.Context, config, state model, spec provision.Spec, allKnown bool, resp *resource.ModifyPlanResponse,
) error {
	// Terraform replaces only for an attribute that changes, and user_data is in no state. The VMID is.
	replace := func(why string) error {
		resp.Diagnostics.AddWarning(state.Name.ValueString()+" will be replaced, with its disks", why)
		resp.Diagnostics.Append(resp.Plan.SetAttribute(ctx, path.Root("vmid"), types.Int64Unknown())...)
		resp.RequiresReplace.Append(path.Root("vmid"))
		return nil
	}
	switch {
	case config.Name.IsUnknown() || config.Template.IsUnknown() || config.UserData.IsUnknown():
		return replace("its name, template or user-data is not known yet, and may change")
	case !sameName(config.Name, state.Name):
		return replace("its name has changed")
	}
	changes, err := r.provisioner.Plan(ctx, spec)
	switch {
	case err != nil:
		return err
	case changes.Impact() == provision.NeedsReplacement, len(changes) > 0 && changes[0].Field == "Name":
		return replace(changes.String())
	case changes.Impact() == provision.NeedsRestart:
		resp.Diagnostics.AddWarning(spec.Name+" will be restarted", changes.String())
	}
	moves := config.movesFrom(state)
	if moves {
		if err := r.planMove(ctx, spec, state, config.Node.ValueString(), resp); err != nil {
			return err
		}
	}
	// The prior value of an attribute is a valid plan for it. That covers spelling, rounding and a fresh import.
	planned := state
	if len(changes) > 0 || moves || !allKnown || !config.Volumes.Equal(state.Volumes) {
		planned = state.updatedTo(config)
	}
	resp.Diagnostics.Append(resp.Plan.Set(ctx, planned)...)
	return nil
}

// movesFrom reports a configuration that names another node than the VM is on.
func (m model) movesFrom(state model) bool {
	return m.Node.ValueString() != "" && !sameName(m.Node, state.Node)
}

func (r vmResource) planMove(ctx context.Context, spec provision.Spec, state model, node string, resp *resource.ModifyPlanResponse) error {
	changes, err := r.provisioner.PlanMove(ctx, spec, node, provision.MoveOptions{})
	if err != nil {
		return fmt.Errorf("%w\n\nTo leave it on %s, name that node, or add node to ignore_changes", err, state.Node.ValueString())
	}
	summary := fmt.Sprintf("%s will be moved from %s to %s", spec.Name, state.Node.ValueString(), node)
	if changes.Impact() == provision.NeedsRestart {
		summary += ", and restarted"
	}
	resp.Diagnostics.AddWarning(summary, changes.String())
	return nil
}

// updatedTo is the plan for an update in place. What it does not change stays known,
// so that other resources do not change too.
func (m model) updatedTo(config model) model {
	m.Name, m.Template, m.Disks = config.Name, config.Template, configured(config.Disks, m.Disks)
	m.Cores, m.MemoryMiB = configured(config.Cores, m.Cores), configured(config.MemoryMiB, m.MemoryMiB)
	m.Volumes = config.Volumes
	if config.Node.IsUnknown() || config.movesFrom(m) {
		m.Node = config.Node
	}
	if m.Status.ValueString() != string(proxmox.VMRunning) {
		m.Addresses = types.ListUnknown(types.StringType)
	}
	m.Status = types.StringUnknown() // so there is an update even when no argument differs, as for a stopped VM
	return m
}

func configured[T attr.Value](value, otherwise T) T {
	if value.IsNull() {
		return otherwise
	}
	return value
}

func sameName(a, b types.String) bool {
	return normalised(a.ValueString()) == normalised(b.ValueString())
}
