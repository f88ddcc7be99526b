package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// model is a pvekit_vm's configuration, plan or state.
type model struct {
	Name      types.String `tfsdk:"name"`
	Template  types.String `tfsdk:"template"`
	Node      types.String `tfsdk:"node"`
	Cores     types.Int64  `tfsdk:"cores"`
	MemoryMiB types.Int64  `tfsdk:"memory_mib"`
	Disks     types.Map    `tfsdk:"disks"`
	Volumes   types.Map    `tfsdk:"volumes"`
	UserData  types.String `tfsdk:"user_data"`

	Owner     types.String `tfsdk:"owner"`
	VMID      types.Int64  `tfsdk:"vmid"`
	Status    types.String `tfsdk:"status"`
	Addresses types.List   `tfsdk:"addresses"`
}

var diskType = types.ObjectType{AttrTypes: map[string]attr.Type{"size": types.StringType, "storage": types.StringType}}

func (vmResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema.Description = "A running VM, cloned from a template that has the guest agent. What is unset is left as it is."
	resp.Schema.Attributes = map[string]schema.Attribute{
		"name":     schema.StringAttribute{Required: true, Description: "Another name makes another VM."},
		"template": schema.StringAttribute{Required: true, Description: "The name of the template to clone."},
		"node": schema.StringAttribute{
			Optional: true, Computed: true,
			Description: "A VM that is elsewhere is moved here. Unset, a new VM goes to any node with room, and is never moved.",
		},
		"cores":      schema.Int64Attribute{Optional: true, Computed: true, Description: "A change restarts the VM."},
		"memory_mib": schema.Int64Attribute{Optional: true, Computed: true, Description: "A change may restart the VM."},
		"disks": schema.MapNestedAttribute{
			Optional: true, Computed: true,
			Description: `By slot, such as "scsi1", or "boot". A disk that is left out stays as it is.`,
			NestedObject: schema.NestedAttributeObject{Attributes: map[string]schema.Attribute{
				"size":    schema.StringAttribute{Required: true, Description: `Such as "20G". It can only grow.`},
				"storage": schema.StringAttribute{Optional: true, Description: "A disk that is elsewhere is moved."},
			}},
		},
		"volumes": volumesAttribute(),
		// The VM's owner mark holds a fingerprint of its seed, so a change shows without a copy in the state.
		"user_data": schema.StringAttribute{
			Optional: true, Sensitive: true, WriteOnly: true, Description: "For cloud-init. A change replaces the VM.",
		},

		"owner":     schema.StringAttribute{Computed: true, Description: "The provider's owner."},
		"vmid":      schema.Int64Attribute{Computed: true, Description: "The ID in Proxmox."},
		"status":    schema.StringAttribute{Computed: true, Description: `Such as "running" or "stopped".`},
		"addresses": schema.ListAttribute{Computed: true, ElementType: types.StringType, Description: "From the guest agent."},
	}
}

// spec translates a configuration. What is null or not yet known is unset. A new VM has no prior state.
func (m model) spec(prior *model) (provision.Spec, error) {
	spec := provision.Spec{
		Name:         m.Name.ValueString(),
		Source:       provision.Template{Name: m.Template.ValueString()},
		Cores:        int(m.Cores.ValueInt64()),
		MemoryMiB:    int(m.MemoryMiB.ValueInt64()),
		Ready:        provision.Readiness{Conditions: guest.Conditions{Address: guest.AnyFamily}},
		AllowRestart: true, // the plan warns of it
	}
	if node := m.Node.ValueString(); node != "" {
		spec.Placement.Nodes = []string{node}
	}
	if userData := m.UserData.ValueString(); userData != "" {
		spec.CloudInit = &provision.CloudInit{UserData: []byte(userData)}
		spec.Ready.CloudInit = true
	}
	for _, slot := range slices.Sorted(maps.Keys(m.Disks.Elements())) {
		size, storage := m.disk(slot)
		if size.IsNull() || size.IsUnknown() {
			continue
		}
		bytes, err := disks.ParseSize(size.ValueString())
		if err != nil {
			return spec, fmt.Errorf("disks.%s: %w", slot, err)
		}
		spec.Disks = append(spec.Disks, disks.Want{Slot: disks.Slot(slot), Size: bytes, Storage: storage.ValueString()})
	}
	var err error
	spec.Volumes, err = m.volumes(prior)
	return spec, err
}

func (m model) disk(slot string) (size, storage types.String) {
	disk, _ := m.Disks.Elements()[slot].(types.Object)
	size, _ = disk.Attributes()["size"].(types.String)
	storage, _ = disk.Attributes()["storage"].(types.String)
	return size, storage
}

// refreshed returns m with what the cluster says of its VM.
func (m model) refreshed(owner string, vm provision.VM) model {
	m.Owner, m.VMID = types.StringValue(owner), types.Int64Value(int64(vm.Ref.ID))
	m.Node, m.Status = types.StringValue(vm.Ref.Node), types.StringValue(string(vm.State))
	m.Cores, m.MemoryMiB = types.Int64Value(int64(vm.Cores)), types.Int64Value(int64(vm.MemoryMiB))
	m.Disks, m.Volumes = m.refreshedDisks(vm), m.refreshedVolumes(vm)
	if len(vm.Addresses) > 0 || m.Addresses.IsNull() || m.Addresses.IsUnknown() { // a silent agent leaves the last ones
		var addresses []attr.Value
		for _, address := range vm.Addresses {
			addresses = append(addresses, types.StringValue(address.String()))
		}
		m.Addresses = types.ListValueMust(types.StringType, addresses)
	}
	return m
}

// refreshedDisks reads the disks that m names, or all the VM's own if it has no map yet. A size keeps its spelling
// while it is right.
func (m model) refreshedDisks(vm provision.VM) types.Map {
	have := cmp.Or(vm.Config, &proxmox.VMConfig{}).Disks // a failed create may have no config
	volumes := slices.Collect(maps.Values(vm.Volumes))
	slots, all := slices.Collect(maps.Keys(m.Disks.Elements())), m.Disks.IsNull() || m.Disks.IsUnknown()
	for drive := range have.All() {
		if all && drive.IsDisk() && drive.Slot().Bus() != disks.Unused && !slices.Contains(volumes, disks.VolumeID(drive.File())) {
			slots = append(slots, drive.Slot().String())
		}
	}
	elements := map[string]attr.Value{}
	for _, key := range slots {
		slot, _ := disks.ParseSlot(key)
		drive, ok := have.Get(slot)
		if !ok {
			continue
		}
		size, storage := m.disk(key)
		actual, _ := drive.Size()
		if written, err := disks.ParseSize(size.ValueString()); err != nil || written != actual {
			size = types.StringValue(actual.String())
		}
		if volume, _ := drive.Volume(); all || !storage.IsNull() {
			storage = types.StringValue(volume.Storage())
		}
		elements[key] = types.ObjectValueMust(diskType.AttrTypes, map[string]attr.Value{"size": size, "storage": storage})
	}
	return types.MapValueMust(diskType, elements)
}

// completed fills m's unknown values from another model. Terraform lets no value change once it is planned.
func (m model) completed(from model) model {
	m.Node, m.Disks = known(m.Node, from.Node), known(m.Disks, from.Disks)
	m.Cores, m.MemoryMiB = known(m.Cores, from.Cores), known(m.MemoryMiB, from.MemoryMiB)
	m.Owner, m.VMID = known(m.Owner, from.Owner), known(m.VMID, from.VMID)
	m.Status, m.Addresses = known(m.Status, from.Status), known(m.Addresses, from.Addresses)
	return m
}

func known[T attr.Value](value, otherwise T) T {
	if value.IsUnknown() {
		return otherwise
	}
	return value
}
