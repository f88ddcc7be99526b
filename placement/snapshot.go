package placement

// Snapshot is what a cluster looked like at one moment. The order of its lists does not matter.
type Snapshot struct {
	Nodes  []Node
	Guests []Guest
}

// Node is one host.
type Node struct {
	Name        string
	Online      bool
	Maintenance bool // It takes no new VM, but its templates can still be cloned.

	CPUs        int   // Logical CPUs. Zero means unknown.
	MemoryBytes int64 // Installed memory. Zero means unknown.
	// FiguresHidden says why CPUs and MemoryBytes are unknown: the token lacks Sys.Audit on the node.
	FiguresHidden bool

	Bridges        []string // Bridges and SDN vnets.
	BridgesUnknown bool     // Bridges may be incomplete, so a name missing from it proves nothing.

	PCIMappings        []PCIMapping
	PCIMappingsUnknown bool // PCIMappings may be incomplete.

	// Storages are those enabled on this node. A shared storage is listed by each node that has it, and counted once.
	Storages []Storage
}

// PCIMapping is a cluster-wide PCI mapping that has devices on a node.
type PCIMapping struct {
	Name string
	// Devices is how many VMs the node can serve at once. Zero means that they are not counted, which suits mediated
	// devices.
	Devices int
}

// Guest is a VM, a container or a template.
type Guest struct {
	VMID      int
	Node      string
	CPUs      int
	MemoryMiB int
	Running   bool
	Template  bool // Templates take no CPU or memory.
	Container bool // Containers count like VMs.

	// Group is the [Rules].Group that it was placed with.
	Group string
	// Key is the [Request].Key of a VM of the caller's own. Such a VM counts even while it is stopped.
	Key string
	// Building says that the VM may not have its final node, size or disks yet. It counts even while it is stopped, and
	// it does not end a reservation.
	Building bool

	// PCIMappings names a mapping for each device that the guest uses. Optional.
	PCIMappings []string
	// Volumes are the disks that a VM being built has so far. Optional: they are part of their storages' used space
	// already, so a reservation stops counting them.
	Volumes []Volume
}
