package proxmoxtest

import "time"

const (
	kib = int64(1) << 10
	mib = int64(1) << 20
	gib = int64(1) << 30
	tib = int64(1) << 40
)

// Config describes a cluster. It is plain data: take [Demo] and edit it.
type Config struct {
	// Version is the release to behave like. Empty means [Version91].
	Version Version
	// Nodes are the cluster's members. The first is the one that [Cluster.URL] names. A single node is standalone.
	Nodes []Node
	// Storages are the entries of the storage configuration.
	Storages []Storage
	// Volumes exist from the start, such as an ISO or a cloud image.
	Volumes []Volume
	// Pools are the names of resource pools that exist from the start. A pool named by a VM exists too.
	Pools []string
	// VMs exist from the start, and are listed with their names from the first request.
	VMs []VM
	// HAResources are the VMs that HA manages from the start.
	HAResources []HAResource
	// VNets are the SDN networks.
	VNets []VNet
	// PCIMappings and USBMappings are the devices that VMs can ask for by name.
	PCIMappings, USBMappings []Mapping
	// Replications are the storage replication jobs.
	Replications []Replication
	// Tags are the datacenter's options on tags. The zero value lets anyone set any tag.
	Tags TagPolicy
	// CustomCPUs are the custom processor models, without their prefix "custom-". Every node can run them.
	CustomCPUs []string
	// Guests script what happens inside started VMs. Without a script, a guest boots healthy.
	Guests []GuestScript
	// Hypervisor, if set, supplies what runs inside each started VM in place of a scripted guest, such as a real QEMU.
	// Nil leaves a VM to its script. It must return quickly, and must not call the cluster.
	Hypervisor func(Boot) Machine
	// NoTokenConsole turns API tokens away from consoles, as qemu-server did before 8.4.7 and 9.1.7.
	NoTokenConsole bool
	// Timing says how long things take. With the zero value a task has ended before its reply is sent.
	Timing Timing
	// InMemory opens no socket. Only [Cluster.HTTPClient] then reaches the cluster, and a testing/synctest bubble can
	// drive its clock.
	InMemory bool
	// NoTLS leaves out encryption in memory, where handshakes are much of the cost of a short test. URLs still begin
	// with https, and no certificate is shown. It needs InMemory.
	NoTLS bool
	// Observe, if set, is told of each change to the VMs or the volumes, before anyone else can see it. It must not call
	// the cluster.
	Observe func(Change)
	// SeparatePorts puts every node on 127.0.0.1 with a port of its own, as happens anyway on a system without the
	// addresses 127.0.0.N. A client then needs the PROXMOX_NODES line of [Cluster.Env] to reach each node.
	SeparatePorts bool
	// BareErrors gives the HTTP server of releases before 8.4: an error's text is only in the reason phrase, and a
	// request body may have 64 KiB, not 512.
	BareErrors bool
	// NoRequestLog keeps [Cluster.Requests] empty, so that a long run does not grow.
	NoRequestLog bool
	// Seed fixes the jitter of task times, generated values such as MACs, and the order in which a config write takes
	// its keys.
	Seed uint64
}

// Version is a release of Proxmox VE.
type Version string

// The releases that the simulator can behave like.
const (
	Version84 Version = "8.4"
	Version91 Version = "9.1"
)

// Node describes one member of the cluster.
type Node struct {
	// Name is its host name, without a domain.
	Name string
	// CPUs is the number of logical processors. Zero means 32.
	CPUs int
	// CPUFlags are its processor's features as Linux names them, such as "avx2". A VM whose model needs others does not
	// start there. Nil means all that any model needs.
	CPUFlags []string
	// MemoryBytes is the installed memory. Zero means 256 GiB.
	MemoryBytes int64
	// Bridges are the node's network bridges. Nil means vmbr0 alone.
	Bridges []string
	// Maintenance lists the node as in HA maintenance. It stays online.
	Maintenance bool
}

// Timing says how long the cluster takes over its work. The real server's own limits are not part of it, and always
// hold: a lock is awaited for 10 s, and a silent connection is closed after 5 s.
type Timing struct {
	// Task is the time of a task whose type is not in Tasks.
	Task time.Duration
	// Tasks gives times by task type, such as "qmclone", "qmstart", "resize" or "imgcopy".
	Tasks map[string]time.Duration
	// Jitter varies each task's time by up to this fraction either way, from 0 to 1.
	Jitter float64
	// Request is added to every request.
	Request time.Duration
	// Allocate is how long making or freeing a disk holds its storage's lock.
	Allocate time.Duration
	// Relay is how long an upload for another node holds one of the three API workers. The real server needs 1 to 2 s,
	// and drops an upload that has no answer after 5 s.
	Relay time.Duration
	// Refusal delays the answer to bad credentials, and to a node that is down. The real server takes 3 s.
	Refusal time.Duration
	// HA is one round of the HA manager, which acts on a request a round later, and recovers the VMs of a lost node
	// after twelve. The real one takes 10 s. Zero means 200 ms.
	HA time.Duration
	// Boot is the time from a VM's start until cloud-init has finished. The agent answers after half of it.
	Boot time.Duration
	// Ping is how long a call to a silent guest agent holds one of the three API workers. The real server takes 3 s.
	Ping time.Duration
	// Statistics is the cycle on which names, states and figures reach the cluster's resource list. Zero means the
	// real 10 s. A negative value keeps the list fresh, which no real cluster does.
	Statistics time.Duration
}
