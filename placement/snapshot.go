package placement

// Snapshot is what a cluster looked like at one moment. The order of its lists does not matter.
type Snapshot struct {
	Nodes  []Node  // All of them, online or not.
	Guests []Guest // On all nodes, whoever owns them.
}

// Node is one host.
type Node struct {
	Name        string // Its name in the cluster.
	Online      bool   // A node that is not online takes no VM.
	Maintenance bool   // It takes no new VM, but its templates can still be cloned.
	Arch        string // Its processors' architecture, such as "x86_64" or "aarch64". Empty means unknown.

	CPUs        int   // Logical CPUs. Zero means unknown.
	MemoryBytes int64 // Installed memory. Zero means unknown.
	// FiguresHidden says why CPUs and MemoryBytes are unknown: the token lacks Sys.Audit on the node.
	FiguresHidden bool

	Bridges        []string // Bridges and SDN vnets.
	BridgesUnknown bool     // Bridges may be incomplete, so a name missing from it proves nothing.

	PCIMappings        []PCIMapping // Those with a device on this node.
	PCIMappingsUnknown bool         // PCIMappings may be incomplete.

	// Storages are those enabled on this node. A shared storage is listed by each node that has it, and counted once.
	Storages []Storage
}

// PCIMapping is a cluster-wide PCI mapping that has devices on a node.
type PCIMapping struct {
	// Name is what [Request].PCIMappings asks for.
	Name string
	// Devices is how many VMs the node can serve at once. Zero means that they are not counted, which suits mediated
	// devices.
	Devices int
}

// Guest is a VM, a container or a template.
type Guest struct {
	VMID      int    // Unique in the cluster.
	Node      string // Where it is now.
	CPUs      int    // Its vCPUs, over all sockets.
	MemoryMiB int    // As configured, not as used.
	Running   bool   // Others' stopped guests count only under [Policy].CountStopped.
	Template  bool   // Templates take no CPU or memory.
	Container bool   // Containers count like VMs.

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
