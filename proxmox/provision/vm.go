package provision

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// VM is one of the owner's VMs or containers, as it was last read.
type VM struct {
	Name  string        // in the letter case that its config has
	Ref   proxmox.VMRef // where it was; it may have migrated since
	UUID  string        // of SMBIOS, in lower case
	Group string        // its placement group, if any
	Pool  string        // empty without Pool.Audit
	// Template says that it is one, and so never runs.
	Template bool
	// Description and Tags are the user's own, without the provisioner's.
	Description string
	Tags        []string

	// Cores (per socket), Sockets and MemoryMiB have Proxmox's defaults where the config is silent.
	Cores, Sockets, MemoryMiB int

	State proxmox.PowerState // running, paused or stopped
	// Ready says that the VM runs, is built, and has met its conditions if it was started with any. Ensure and Reconcile
	// check the conditions anew; Get and List go by the mark.
	Ready bool
	// Addresses are reported by Ensure and Reconcile, if the spec's conditions need the guest agent.
	Addresses []guest.Address

	// Address is the one that it has from [Spec].Address, or else the first static address of its seed. It needs no agent.
	Address netip.Addr
	// Volumes are the owner's named volumes that it has attached, by name. It is nil if there are none.
	Volumes map[string]disks.VolumeID

	// Annotations are those of [Provisioner.Annotate].
	Annotations map[string]string

	// Config has the rest, such as disks and MACs.
	Config *proxmox.VMConfig

	// Container says that it is one. It then has ContainerConfig in place of Config, and no UUID. Its Cores are 0 if it
	// has no limit, and its Address is the first static one of its NICs.
	Container       bool
	ContainerConfig *proxmox.ContainerConfig // nil for a VM
}

// ProviderID returns "proxmox://" and the UUID, as Cluster API providers name a VM, or "" if there is no UUID yet.
func (v VM) ProviderID() string { return proxmox.ProviderID{UUID: v.UUID}.String() }

func (s *observed) describe(report *guest.Report) VM {
	vm := VM{
		Name: s.Mark.Name, Ref: s.Ref, UUID: s.uuid(), Group: s.Mark.Group, Pool: s.Pool, Template: s.Template,
		Description: stored.UserText(s.config.Description), Tags: stored.UserTags(s.config.Tags), State: s.status.State,
		Ready: s.status.State == proxmox.VMRunning && s.Mark.Built && !s.Mark.Awaited,
		Cores: max(s.config.Cores, 1), Sockets: max(s.config.Sockets, 1), MemoryMiB: cmp.Or(s.config.MemoryMiB, defaultMemoryMiB),
		Annotations: maps.Clone(s.Mark.Annotations), Config: s.config.Clone(), Address: s.address(), Volumes: s.namedVolumes(s.Mark.Owner),
	}
	if strings.EqualFold(s.config.Name, vm.Name) {
		vm.Name = s.config.Name
	}
	if s.isContainer() {
		s.describeContainer(&vm)
	}
	if report != nil {
		vm.Addresses = report.Addresses
	}
	return vm
}

func (p *Provisioner) describe(ctx context.Context, m *vmRecord) (VM, error) {
	status, err := p.statusOf(ctx, m)
	if err != nil {
		return VM{}, err
	}
	return (&observed{vmRecord: m, status: status}).describe(nil), nil
}
