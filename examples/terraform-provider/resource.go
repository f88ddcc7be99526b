package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// timeout bounds an apply, since Terraform sets no deadline.
const timeout = 30 * time.Minute

// vmResource is pvekit_vm.
type vmResource struct{ *cluster }

var (
	_ resource.ResourceWithModifyPlan  = vmResource{}
	_ resource.ResourceWithImportState = vmResource{}
)

func (vmResource) Metadata(_ context.Context, req resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_vm"
}

func (r vmResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var name string
	resp.Diagnostics.Append(req.Plan.GetAttribute(ctx, path.Root("name"), &name)...)
	// Ensure would take the VM over, and a failure or create_before_destroy would then have Terraform destroy it.
	switch vm, err := r.provisioner.Get(ctx, provision.Spec{Name: name}); {
	case err == nil:
		resp.Diagnostics.AddError("The VM exists already", fmt.Sprintf("%s is %s: import it, or choose another name.", name, vm.Ref))
	case !errors.Is(err, proxmox.ErrVMGone):
		resp.Diagnostics.AddError("Cannot create the VM", err.Error())
	default:
		// Also after a failure: the resource is then tainted, and the next apply or destroy clears away what was made.
		if state := r.ensure(ctx, req.Config, req.Plan, &resp.Diagnostics); state != nil {
			resp.Diagnostics.Append(resp.State.Set(ctx, state)...)
		}
	}
}

func (r vmResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	if state := r.ensure(ctx, req.Config, req.Plan, &resp.Diagnostics); !resp.Diagnostics.HasError() {
		resp.Diagnostics.Append(resp.State.Set(ctx, state)...)
	}
}

// ensure returns the new state, or nil if nothing was tried. The spec comes from the configuration, since the plan has
// no user-data, and has values for what the user left unset.
func (r vmResource) ensure(ctx context.Context, config tfsdk.Config, plan tfsdk.Plan, diags *diag.Diagnostics) *model {
	var wanted, planned model
	diags.Append(config.Get(ctx, &wanted)...)
	diags.Append(plan.Get(ctx, &planned)...)
	spec, err := wanted.spec()
	if err != nil {
		diags.AddError("Invalid VM", err.Error())
	}
	if diags.HasError() {
		return nil
	}
	if !planned.Addresses.IsUnknown() {
		spec.Ready = provision.Readiness{} // a VM that was running can be changed although its guest is unwell
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	vm, err := r.provisioner.Ensure(ctx, spec)
	if err != nil {
		diags.AddError("Cannot provision the VM", err.Error())
	}
	return new(planned.completed(planned.refreshed(r.owner, vm)))
}

func (r vmResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	state := r.prior(ctx, req.State, &resp.Diagnostics)
	if resp.Diagnostics.HasError() {
		return
	}
	vm, err := r.provisioner.Get(ctx, provision.Spec{Name: state.Name.ValueString()})
	switch {
	case errors.Is(err, proxmox.ErrVMGone): // no other error proves it, least of all a node that is down
		resp.State.RemoveResource(ctx)
	case err != nil:
		resp.Diagnostics.AddError("Cannot read the VM", err.Error())
	default:
		if report, err := guest.Check(ctx, r.client, vm.Ref, guest.Conditions{Address: guest.AnyFamily}); err == nil {
			vm.Addresses = report.Addresses
		}
		resp.Diagnostics.Append(resp.State.Set(ctx, state.refreshed(r.owner, vm))...)
	}
}

func (r vmResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	state := r.prior(ctx, req.State, &resp.Diagnostics)
	if resp.Diagnostics.HasError() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := r.provisioner.Destroy(ctx, provision.Spec{Name: state.Name.ValueString()}); err != nil {
		resp.Diagnostics.AddError("Cannot destroy the VM", err.Error())
	}
}

// prior reads the state. Under another owner every VM would look gone, and be made a second time.
func (r vmResource) prior(ctx context.Context, from tfsdk.State, diags *diag.Diagnostics) (state model) {
	diags.Append(from.Get(ctx, &state)...)
	if !state.Owner.IsNull() && state.Owner.ValueString() != r.owner {
		diags.AddError("The provider's owner has changed",
			fmt.Sprintf("%s belongs to %s, not %q: put the owner back.", state.Name.ValueString(), state.Owner, r.owner))
	}
	return state
}

// ImportState takes the name of one of the owner's VMs. Given "name:vmid", it first adopts a VM that was made by hand,
// which writes the owner mark, even during a plan.
func (r vmResource) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	name, id, adopt := strings.Cut(req.ID, ":")
	if adopt {
		vmid, err := strconv.Atoi(strings.TrimSpace(id))
		if err == nil {
			_, err = r.provisioner.Adopt(ctx, name, vmid)
		}
		if err != nil {
			resp.Diagnostics.AddError(`Cannot adopt the VM by "name:vmid"`, err.Error())
			return
		}
	}
	resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("name"), name)...)
	// A VM does not know its template's name. Terraform lets a plan keep an empty value, but not a null.
	resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("template"), "")...)
}
