package provision

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
)

// Spec says how a VM should be. Pass the same one on every run. Name and Source are required. Whatever else is unset
// is not written, and stays as the template or an operator left it.
type Spec struct {
	// Name is a DNS name. With the provisioner's owner it identifies the VM, whatever its letter case.
	Name string
	// DisplayName is the VM's name in Proxmox, if that is not Name. It is a DNS name too, but can change, and other VMs
	// may have it. The guest's host name still follows Name.
	DisplayName string
	// Source is a [Template], an [Image] or [Blank]. Another source for an existing VM needs a replacement.
	Source Source

	// VMID fixes the ID. Otherwise a new VM gets a free one within VMIDRange.
	VMID      int
	VMIDRange Range
	// Placement says where a new VM may go. Once it is built, only [Provisioner.Move] changes its node.
	Placement placement.Rules

	Cores     int             // per socket
	Sockets   int             // the VM has Cores times Sockets CPUs
	CPU       proxmox.CPU     // the model and its flags
	MemoryMiB int             // in all; with a balloon, the most that the guest gets
	Machine   proxmox.Machine // the chipset, such as q35
	Firmware  Firmware        // UEFI and a TPM
	// Agent turns Proxmox's channel to the guest agent on or off. A new VM gets it anyway if Ready needs it.
	Agent *bool

	// Disks are matched by slot. Disks that they do not mention are left alone.
	Disks []disks.Want
	// Volumes are data disks that outlive the VM, and are attached to its successor.
	Volumes []Volume
	// Attachments are volumes that exist, disks of the node, and further CD-ROMs.
	Attachments []Attachment
	// NICs and PCI are keyed by device number, so NICs[0] is net0. Each is laid over the device that is there.
	NICs map[int]proxmox.NIC
	PCI  map[int]proxmox.PCIDevice
	// Address gives the VM an address from a range. It needs CloudInit.
	Address *AddressRange
	// Firewall is in force before the first boot. Nil leaves the VM's firewall as it is.
	Firewall *Firewall

	// Tags replace the VM's tags unless they are nil. The provisioner's own tags are kept apart.
	Tags []string
	// AddTags are added to the VM's tags, or to Tags. One that leaves this list stays on the VM.
	AddTags []string
	// Description stands above the owner mark in the VM's notes.
	Description string
	// Pool must exist. A VM in another pool is moved to it.
	Pool string
	// HA makes the VM an HA resource. Leave its VMID and State unset: the state follows Power.
	HA *proxmox.HAResource
	// HARule has HA keep the VMs of Placement.Group apart in a failover too. It needs HA and a hard anti-affinity. Before
	// Proxmox VE 9 it is only a warning. HA leaves a VM down rather than put it beside another of the group.
	HARule bool
	// Extra sets further config keys in Proxmox's spelling, such as "onboot": "1". An empty value removes the key.
	Extra map[string]string
	// Customize adds what depends on the VM itself. It gets that on its final node, with its VMID, UUID, MACs and disks,
	// just before the first start. It is called again if that write fails, and never for a VM that has been started. Its
	// error is tried again, unless it is marked as [Permanent]. For a successor it is also called while the old VM still
	// exists, so that its failure leaves that VM as it is.
	Customize func(context.Context, VM) (Customization, error) `json:"-"`

	CloudInit *CloudInit // nil leaves the source's seed, if any, as it is
	Power     Power      // unset means on
	Ready     Readiness  // what Ensure waits for after the start
	Shutdown  Shutdown   // how the VM is stopped, also by Destroy

	// AllowRestart lets a running VM be shut down for a change that needs it. The guest gets Shutdown.Timeout.
	// Without it, such a change is an [ErrNeedsRestart], and nothing is written. If the change fails, the VM is started
	// again on its old config.
	AllowRestart bool
	// Generation is any text. A VM that was made with another, or with none, needs a replacement. Use it to renew a VM
	// whose spec is otherwise the same, as after its template was rebuilt under the same name.
	Generation  string
	Replacement Replacement // whether Ensure may replace the VM
	// CreateOnly applies the spec until the VM's first start, and then leaves the VM to its operators: nothing is set
	// back, replaced or started. Only the wait for its first boot and the removal of its seed go on.
	CreateOnly bool
	// MustExist makes a missing VM a permanent [proxmox.ErrVMGone], where it would be made again with another UUID.
	MustExist bool
	// Rollback destroys a VM that this attempt made, after a permanent failure. By default it is kept for inspection.
	// A VM from an earlier call, one that any call has returned as done, and one whose first start lies more than
	// Ready.Timeout and ten minutes back are never rolled back. For [Provisioner.Reconcile], one [Progress] is one attempt.
	Rollback bool

	container *containerWant // set only if it was made from a ContainerSpec
}

// LogValue logs only the name, since a spec may hold user-data.
func (s Spec) LogValue() slog.Value { return slog.StringValue("spec of " + s.Name) }

// LogSpecs is for logging several specs. slog calls no LogValue inside a slice, a map or a struct, so its JSON handler
// would print their user-data, passwords and URLs.
func LogSpecs(specs []Spec) slog.Value {
	names := make([]string, len(specs))
	for i, s := range specs {
		names[i] = s.Name
	}
	return slog.StringValue("specs of " + strings.Join(names, ", "))
}

// Firmware turns on UEFI and a TPM, and adds the small disks that they need beside the boot disk.
type Firmware struct {
	UEFI bool // boot with OVMF in place of SeaBIOS
	// SecureBoot implies UEFI, and enrols the usual keys when the EFI disk is made.
	SecureBoot bool
	// TPM adds one of version 2.0.
	TPM bool
}

// Readiness says what ready means. The zero value asks only that the VM runs.
type Readiness struct {
	// Conditions must all hold. CloudInit, Files and Hostname are about the first boot, and are not asked of a VM that
	// has been ready. PortAddress defaults to the address that the spec gives the VM, so that Port needs no agent.
	guest.Conditions
	// Timeout is compared with the VM's uptime, so it holds across calls and restarts. Zero means 15 minutes.
	Timeout time.Duration
	// Recreate is how often a VM that fails its first boot, or times out on it, is destroyed and made anew. A VM that
	// has been ready, was adopted, or was started without conditions is never recreated. Nor is one whose first start
	// lies more than Timeout and ten minutes back.
	Recreate int
}

// CloudInit is the seed that a new VM boots with. Once the VM is built, OnChange says what another seed means.
type CloudInit struct {
	// OS is the guest's system, if that has no cloud-init. UserData is then in the system's own format, and the host
	// name and the network go where the system looks for them, also with user-data that is loaded late.
	OS cloudinit.OS
	// Config and UserData are combined as by [cloudinit.Combine]. UserData alone passes through untouched.
	Config   cloudinit.Config
	UserData []byte
	// LoadUserData takes the place of UserData where that is rotated or deleted while the VM lives on, as Cluster API's
	// bootstrap data is. It is called only while the VM is being built, and what it returns never counts as a change.
	// Its error is not permanent.
	LoadUserData func(context.Context) ([]byte, error) `json:"-"`
	// MetaData defaults to the SMBIOS UUID as instance ID, the VM's name as host name, and "proxmox://" with that UUID
	// as provider-id.
	MetaData cloudinit.MetaData
	// Network gets the MACs that it lacks: Interfaces[i] that of net<i>. Without one, the guest uses DHCP.
	Network *cloudinit.Network
	// NetworkConfig is a file that passes through in place of Network, as [cloudinit.Guest] describes.
	NetworkConfig []byte
	VendorData    []byte // passes through untouched
	// Parts renders what depends on the VM itself. Each part that it returns replaces the one made from the fields
	// above. It is called on every run, and must give the same bytes for the same UUID and MACs.
	Parts func(VM) (cloudinit.Seed, error) `json:"-"`

	// Snippets delivers the seed as snippet files instead of an ISO, and needs [WithSnippetWriter].
	Snippets bool
	// Native has Proxmox generate the seed from its own settings. It excludes all the fields above.
	Native *proxmox.CloudInit

	// Storage takes the ISO, the snippets or the generated drive. Unset, files go to a shared storage if there is one,
	// since a local ISO blocks migration, and the drive goes beside the boot disk.
	Storage string
	// Slot is where the seed is attached. Unset, it is one that a cloud kernel can see on the VM's machine type.
	Slot disks.Slot
	// OnChange says what becomes of a built VM whose seed differs from this one. Unset, it needs a replacement.
	OnChange SeedPolicy
	// RemoveWhenReady ejects and deletes the seed, which holds secrets, once the guest is ready. It does not come back.
	RemoveWhenReady bool
	// RemoveNow does the same on the caller's word that the guest has read its seed, as when its node has joined a
	// cluster. It needs no conditions. No VM is built or replaced while it is set, and a first boot is no longer
	// given up.
	RemoveNow bool
}

// Format prints no user-data, whatever the verb.
func (c CloudInit) Format(f fmt.State, _ rune) { fmt.Fprintf(f, "cloud-init by %s", c.delivery()) }

// LogValue logs no user-data.
func (c CloudInit) LogValue() slog.Value { return slog.StringValue(fmt.Sprint(c)) }
