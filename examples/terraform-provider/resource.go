package main

import (
	"cmp"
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

// Terraform sets no deadline.
const (
	timeout     = 30 * time.Minute
	moveTimeout = 12 * time.Hour // a move copies the local disks
)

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
		if state := r.ensure(ctx, req.Config, req.Plan, nil, &resp.Diagnostics); state != nil {
			resp.Diagnostics.Append(resp.State.Set(ctx, state)...)
		}
	}
}

func (r vmResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	prior := r.prior(ctx, req.State, &resp.Diagnostics)
	if state := r.ensure(ctx, req.Config, req.Plan, &prior, &resp.Diagnostics); !resp.Diagnostics.HasError() {
		resp.Diagnostics.Append(resp.State.Set(ctx, state)...)
	}
}

// ensure returns the new state, or nil if Ensure was not reached. The spec comes from the configuration, since the plan
// has no user-data, and has values for what the user left unset.
func (r vmResource) ensure(ctx context.Context, config tfsdk.Config, plan tfsdk.Plan, prior *model, diags *diag.Diagnostics) *model {
	var wanted, planned model
	diags.Append(config.Get(ctx, &wanted)...)
	diags.Append(plan.Get(ctx, &planned)...)
	spec, err := wanted.spec(prior)
	if err != nil {
		diags.AddError("Invalid VM", err.Error())
	}
	if diags.HasError() {
		return nil
	}
	if prior != nil && wanted.movesFrom(*prior) { // first, since the plan checked the move with the VM as it is
		if err := r.move(ctx, spec, wanted.Node.ValueString()); err != nil {
			diags.AddError("Cannot move the VM", err.Error())
			return nil
		}
	}
	if !planned.Addresses.IsUnknown() {
		spec.Ready = provision.Readiness{} // a VM that was running can be changed although its guest is not ready
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	vm, err := r.provisioner.Ensure(ctx, spec)
	if err != nil {
		diags.AddError("Cannot provision the VM", err.Error())
	}
	return new(planned.completed(planned.refreshed(r.owner, vm)))
}

func (r vmResource) move(ctx context.Context, spec provision.Spec, node string) error {
	ctx, cancel := context.WithTimeout(ctx, moveTimeout)
	defer cancel()
	_, err := r.provisioner.Move(ctx, spec, node, provision.MoveOptions{})
	return err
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
	// A volume outlives the VM, so the guest gets to write out what it has buffered.
	spec := provision.Spec{Name: state.Name.ValueString(), Shutdown: provision.Shutdown{BeforeDestroy: true}}
	if err := r.provisioner.Destroy(ctx, spec); err != nil {
		resp.Diagnostics.AddError("Cannot destroy the VM", err.Error())
	}
}

func (r vmResource) prior(ctx context.Context, from tfsdk.State, diags *diag.Diagnostics) (state model) {
	diags.Append(from.Get(ctx, &state)...)
	diags.Append(r.checkOwner(state.Name, state.Owner)...)
	return state
}

// takeOver checks the VM's name, since a VMID that was noted earlier may be another VM's by now.
func (r vmResource) takeOver(ctx context.Context, name, where string) error {
	id, current, _ := strings.Cut(where, ":")
	vmid, err := strconv.Atoi(strings.TrimSpace(id))
	if err != nil {
		return fmt.Errorf("%q is not a VMID", id)
	}
	_, err = r.provisioner.TakeOver(ctx, name, provision.Adoption{VMID: vmid, Name: cmp.Or(current, name), State: provision.AdoptedReady})
	return err
}

// ImportState takes the name of one of the owner's VMs. Given "name:vmid", it first adopts a VM that was made by hand,
// which writes the owner mark, even during a plan. If that VM has another name now, the ID is "name:vmid:current-name".
func (r vmResource) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	name, where, adopt := strings.Cut(req.ID, ":")
	if adopt {
		if err := r.takeOver(ctx, name, where); err != nil {
			resp.Diagnostics.AddError(`Cannot adopt the VM by "name:vmid" or "name:vmid:current-name"`, err.Error())
			return
		}
	}
	resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("name"), name)...)
	// A VM does not know its template's name. Terraform lets a plan keep an empty value, but not a null.
	resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("template"), "")...)
}
