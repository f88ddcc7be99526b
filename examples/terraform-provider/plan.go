package main

import (
	"context"
	"fmt"
	"strings"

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
	spec, err := config.spec()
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
	if len(spec.Placement.Nodes) > 0 && !sameName(config.Node, state.Node) {
		resp.Diagnostics.AddWarning(fmt.Sprintf("%s stays on %s", spec.Name, state.Node.ValueString()),
			"node only says where a new VM goes. To move this one, migrate it in Proxmox.")
	}
	// The prior value of an attribute is a valid plan for it. That covers spelling, rounding and a fresh import.
	planned := state
	if len(changes) > 0 || !allKnown {
		planned = state.updatedTo(config)
	}
	resp.Diagnostics.Append(resp.Plan.Set(ctx, planned)...)
	return nil
}

// updatedTo is the plan for an update in place. What it does not change stays known, lest it ripple into other resources.
func (m model) updatedTo(config model) model {
	m.Name, m.Template, m.Disks = config.Name, config.Template, configured(config.Disks, m.Disks)
	m.Cores, m.MemoryMiB = configured(config.Cores, m.Cores), configured(config.MemoryMiB, m.MemoryMiB)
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
	return strings.EqualFold(strings.TrimSpace(a.ValueString()), strings.TrimSpace(b.ValueString()))
}
