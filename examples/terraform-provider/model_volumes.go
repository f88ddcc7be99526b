package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox/provision"
)

var volumeType = types.ObjectType{AttrTypes: map[string]attr.Type{
	"name": types.StringType, "storage": types.StringType, "size": types.StringType,
}}

// volumesAttribute has the shape of a pvekit_volume, so that one can be assigned as a whole.
func volumesAttribute() schema.Attribute {
	return schema.MapNestedAttribute{
		Optional:    true,
		Description: `A pvekit_volume for each slot, such as "scsi1". One that is left out is detached. The VM deletes none.`,
		NestedObject: schema.NestedAttributeObject{Attributes: map[string]schema.Attribute{
			// The provisioner requires these two. The framework would miss them in a pvekit_volume that is not known yet.
			"name":    schema.StringAttribute{Optional: true, Description: "Required. Among the owner's volumes."},
			"storage": schema.StringAttribute{Optional: true, Description: "Required. Where it is, or is made."},
			"size":    schema.StringAttribute{Optional: true, Description: "A smaller one is grown. Unset, it must exist."},
		}},
	}
}

func (m model) volume(slot string) (name, storage, size types.String) {
	volume, _ := m.Volumes.Elements()[slot].(types.Object)
	name, _ = volume.Attributes()["name"].(types.String)
	storage, _ = volume.Attributes()["storage"].(types.String)
	size, _ = volume.Attributes()["size"].(types.String)
	return name, storage, size
}

// volumes translates a configuration's volumes, and detaches those that only the prior state has. While any is not
// known it returns none: Terraform plans again when they are.
func (m model) volumes(prior *model) (volumes []provision.Volume, err error) {
	if m.Volumes.IsUnknown() {
		return nil, nil
	}
	for _, slot := range slices.Sorted(maps.Keys(m.Volumes.Elements())) {
		name, storage, size := m.volume(slot)
		switch element := m.Volumes.Elements()[slot]; {
		case element.IsUnknown() || name.IsUnknown() || storage.IsUnknown() || size.IsUnknown():
			return nil, nil
		case element.IsNull():
			continue
		}
		volume := provision.Volume{Name: name.ValueString(), Slot: disks.Slot(slot), Storage: storage.ValueString()}
		if !size.IsNull() {
			if volume.Size, err = disks.ParseSize(size.ValueString()); err != nil {
				return nil, fmt.Errorf("volumes.%s: %w", slot, err)
			}
		}
		volumes = append(volumes, volume)
	}
	if prior == nil {
		return volumes, nil
	}
	for _, slot := range slices.Sorted(maps.Keys(prior.Volumes.Elements())) {
		name, _, _ := prior.volume(slot)
		wanted := slices.ContainsFunc(volumes, func(v provision.Volume) bool { return normalised(v.Name) == normalised(name.ValueString()) })
		if !wanted && !name.IsNull() {
			volumes = append(volumes, provision.Volume{Name: name.ValueString(), Detach: true})
		}
	}
	return volumes, nil
}

// refreshedVolumes lists what the VM has attached. An entry of m that still holds is kept as it is written.
func (m model) refreshedVolumes(vm provision.VM) types.Map {
	elements := m.Volumes.Elements()
	maps.DeleteFunc(elements, func(_ string, volume attr.Value) bool { return !volume.IsNull() })
	for name, id := range vm.Volumes {
		drive, _ := vm.Config.Disks.Find(id)
		if key, ok := m.keyOfVolume(name, drive); ok {
			elements[key] = m.Volumes.Elements()[key]
			continue
		}
		size, _ := drive.Size()
		elements[drive.Slot().String()] = types.ObjectValueMust(volumeType.AttrTypes, map[string]attr.Value{
			"name": types.StringValue(name), "storage": types.StringValue(id.Storage()), "size": types.StringValue(size.String()),
		})
	}
	if len(elements) == 0 && m.Volumes.IsNull() {
		return m.Volumes
	}
	return types.MapValueMust(volumeType, elements)
}

// keyOfVolume finds the entry that a volume in its drive satisfies.
func (m model) keyOfVolume(volume string, drive disks.Drive) (string, bool) {
	actual, _ := drive.Size()
	for key := range m.Volumes.Elements() {
		name, _, size := m.volume(key)
		least, _ := disks.ParseSize(size.ValueString())
		if normalised(key) == drive.Slot().String() && normalised(name.ValueString()) == volume && actual >= least {
			return key, true
		}
	}
	return "", false
}

// normalised is the form in which the provisioner compares names.
func normalised(name string) string { return strings.ToLower(strings.TrimSpace(name)) }
