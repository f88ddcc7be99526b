package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// volumeResource is pvekit_volume. The VM that has it attached makes and grows it, so that a local one comes to be on
// that VM's node. Only this resource deletes it.
type volumeResource struct{ *cluster }

var (
	_ resource.ResourceWithModifyPlan  = volumeResource{}
	_ resource.ResourceWithImportState = volumeResource{}
)

type volumeModel struct {
	Name    types.String `tfsdk:"name"`
	Storage types.String `tfsdk:"storage"`
	Size    types.String `tfsdk:"size"`

	Owner    types.String `tfsdk:"owner"`
	VolumeID types.String `tfsdk:"volume_id"`
}

func (volumeResource) Metadata(_ context.Context, req resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_volume"
}

func (volumeResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema.Description = "A data disk that outlives VMs. It is made when a pvekit_vm first has it among its volumes."
	resp.Schema.Attributes = map[string]schema.Attribute{
		"name":    schema.StringAttribute{Required: true, Description: "Another name deletes this volume, and makes a blank one."},
		"storage": schema.StringAttribute{Required: true, Description: "It cannot change once the volume is made."},
		"size":    schema.StringAttribute{Required: true, Description: `Such as "100G". It can only grow.`},

		"owner":     schema.StringAttribute{Computed: true, Description: "The provider's owner."},
		"volume_id": schema.StringAttribute{Computed: true, Description: "The ID in Proxmox, from the first refresh after it is made."},
	}
}

// find returns a volume without an ID, and no error, only if every storage was searched.
func (r volumeResource) find(ctx context.Context, name types.String) (provision.StoredVolume, error) {
	volumes, err := r.provisioner.Volumes(ctx)
	i := slices.IndexFunc(volumes, func(v provision.StoredVolume) bool { return v.Name == normalised(name.ValueString()) })
	if i < 0 {
		return provision.StoredVolume{}, err
	}
	return volumes[i], nil
}

func (r volumeResource) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	var planned, state *volumeModel
	resp.Diagnostics.Append(req.Plan.Get(ctx, &planned)...)
	resp.Diagnostics.Append(req.State.Get(ctx, &state)...)
	if resp.Diagnostics.HasError() {
		return
	}
	if state != nil && planned != nil && planned.Name.IsUnknown() { // a replacement would delete it, even for the same name
		resp.Diagnostics.AddError("Cannot plan the volume", "The name of "+state.Name.ValueString()+" must be known at plan time.")
		return
	}
	if state != nil && (planned == nil || !sameName(planned.Name, state.Name)) {
		resp.Diagnostics.AddWarning("The volume "+state.Name.ValueString()+" will be deleted, with its data",
			"To keep it, take it out of the state instead.")
		if planned != nil {
			resp.RequiresReplace.Append(path.Root("name"))
		}
		return
	}
	if planned == nil || req.Plan.Raw.Equal(req.State.Raw) {
		return
	}
	if err := r.checkChange(ctx, *planned, state); err != nil {
		resp.Diagnostics.AddError("Cannot plan the volume", err.Error())
	}
	if state != nil {
		planned.Owner, planned.VolumeID = state.Owner, state.VolumeID
		resp.Diagnostics.Append(resp.Plan.Set(ctx, planned)...)
	}
}

// checkChange refuses what only a replacement could do, since that would cost the data.
func (r volumeResource) checkChange(ctx context.Context, planned volumeModel, state *volumeModel) error {
	if planned.Size.IsUnknown() || planned.Storage.IsUnknown() {
		return nil // Terraform plans again when they are known
	}
	size, err := disks.ParseSize(planned.Size.ValueString())
	if err != nil || state == nil {
		return err
	}
	volume, err := r.find(ctx, state.Name)
	switch {
	case volume.ID == "":
		return err
	case strings.TrimSpace(planned.Storage.ValueString()) != volume.ID.Storage():
		return fmt.Errorf("%s is on %s, and is never moved: make another volume, and copy the data", volume.Name, volume.ID.Storage())
	case size < volume.Size && !planned.Size.Equal(state.Size):
		return fmt.Errorf("%s has %s, and cannot shrink to %s", volume.Name, volume.Size, size)
	}
	return nil
}

func (r volumeResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var planned volumeModel
	if resp.Diagnostics.Append(req.Plan.Get(ctx, &planned)...); resp.Diagnostics.HasError() {
		return
	}
	// A destroy would otherwise delete data that this state has never been given.
	switch volume, err := r.find(ctx, planned.Name); {
	case err != nil:
		resp.Diagnostics.AddError("Cannot tell whether the volume exists already", err.Error())
	case volume.ID != "":
		resp.Diagnostics.AddError("The volume exists already", fmt.Sprintf("%s is %s: import it, or choose another name.", volume.Name, volume.ID))
	default:
		planned.Owner, planned.VolumeID = types.StringValue(r.owner), types.StringNull()
		resp.Diagnostics.Append(resp.State.Set(ctx, planned)...)
	}
}

func (volumeResource) Update(_ context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	resp.State.Raw = req.Plan.Raw
}

func (r volumeResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var state volumeModel
	resp.Diagnostics.Append(req.State.Get(ctx, &state)...)
	if resp.Diagnostics.Append(r.checkOwner(state.Name, state.Owner)...); resp.Diagnostics.HasError() {
		return
	}
	imported := state.Owner.IsNull()
	switch volume, err := r.find(ctx, state.Name); {
	case volume.ID != "":
		state.Owner, state.VolumeID = types.StringValue(r.owner), types.StringValue(string(volume.ID))
		if imported {
			state.Storage, state.Size = types.StringValue(volume.ID.Storage()), types.StringValue(volume.Size.String())
		}
		resp.Diagnostics.Append(resp.State.Set(ctx, state)...)
	case state.VolumeID.IsNull() && !imported: // no VM has made it yet
	case err != nil:
		resp.Diagnostics.AddError("Cannot read the volume", err.Error())
	default:
		resp.State.RemoveResource(ctx)
	}
}

func (r volumeResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var state volumeModel
	resp.Diagnostics.Append(req.State.Get(ctx, &state)...)
	if resp.Diagnostics.Append(r.checkOwner(state.Name, state.Owner)...); resp.Diagnostics.HasError() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := r.provisioner.DeleteVolume(ctx, state.Name.ValueString())
	if _, badName := errors.AsType[*provision.SpecError](err); err == nil || badName { // no volume can have such a name
		return
	}
	detail := err.Error()
	if errors.Is(err, provision.ErrVolumeInUse) { // Terraform deletes before it updates
		detail += "\n\nTake it out of the VM's volumes in an apply of its own, as with -target for the VM."
	}
	resp.Diagnostics.AddError("Cannot delete the volume", detail)
}

// ImportState takes the name of one of the owner's volumes.
func (volumeResource) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	resource.ImportStatePassthroughID(ctx, path.Root("name"), req, resp)
}
