package proxmox

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/wire"
)

// ResourceKind selects one part of [Resources].
type ResourceKind string

// The parts that can be asked for alone.
const (
	ResourceGuests   ResourceKind = "vm"
	ResourceNodes    ResourceKind = "node"
	ResourceStorages ResourceKind = "storage"
)

// ResourceOptions narrows [ClusterService.Resources]. The zero value asks for everything.
type ResourceOptions struct {
	Kind ResourceKind // list only this kind
}

// Resources is the whole cluster in one listing. What the caller may not see is left out in silence, so absence proves
// nothing; [ClusterService.IDFree] does.
type Resources struct {
	Nodes    []NodeResource    // by name
	Guests   []GuestResource   // by VMID; templates and containers too
	Storages []StorageResource // by node, then name
}

// GuestResource is a VM, a template or a container. VMID, Node, Container, Lock, Tags and Pool are current. The rest
// is up to about 12 s old: a new VM has none of it, or that of an earlier VM with its ID, and the guests of a dead
// node keep theirs for five minutes.
type GuestResource struct {
	VMID      int      // unique among VMs and containers
	Node      string   // that has its config
	Container bool     // an LXC container, not a VM
	Lock      string   // why it is locked, such as "clone"; empty if it is not
	Tags      []string // as in its config
	Pool      string   // empty without Pool.Audit
	HAState   string   // empty unless it is an HA resource

	Known           bool          // the fields below were reported
	Name            string        // of a VM; a container's host name
	State           PowerState    // a paused VM is listed as running; [VMUnknown] without figures
	Template        bool          // it can be cloned, and not started
	CPUs            int           // vCPUs, over all sockets
	CPULoad         float64       // the share of its CPUs in use, 0 to 1
	MemoryBytes     int64         // in all
	UsedMemoryBytes int64         // the part in use
	DiskSize        disks.Size    // of the boot disk
	Uptime          time.Duration // since it was started, in whole seconds
}

// Ref returns where the guest is.
func (g GuestResource) Ref() VMRef { return VMRef{Node: g.Node, ID: g.VMID} }

// NodeState says whether a node is up.
type NodeState string

// The states of a node.
const (
	NodeOnline  NodeState = "online"
	NodeOffline NodeState = "offline"
	NodeUnknown NodeState = "unknown" // a member of the cluster that sends no figures
)

// NodeResource is a node.
type NodeResource struct {
	Name        string    // such as "pve1"
	State       NodeState // as the node that answered sees it
	Online      bool      // State is [NodeOnline]
	Maintenance bool      // HA is moving guests away from it; it stays online
	// Fingerprint is the SHA-256 of the certificate that the node serves. Only [NodeService.List] gives it.
	Fingerprint string
	// Arch is "aarch64" for an ARM node, and empty for an x86 one. Only [ClusterService.Resources] gives it.
	Arch string

	Known           bool          // the figures below were reported: the node is up, and the caller has Sys.Audit on it
	CPUs            int           // threads, over all sockets
	CPULoad         float64       // the share in use, 0 to 1
	MemoryBytes     int64         // in all
	UsedMemoryBytes int64         // the part in use
	Uptime          time.Duration // since it booted, in whole seconds
}

// StorageResource is a storage as one node sees it. A shared one has an entry for each node, so do not add them up.
type StorageResource struct {
	Name    string    // its ID in the cluster
	Node    string    // whose view this is
	Type    string    // "dir", "lvmthin", "zfspool", "rbd", "nfs", …
	Content []Content // what it may hold
	Shared  bool      // every node sees the same volumes
	Active  bool      // mounted or connected, as the node last reported

	Known       bool       // the sizes were reported
	Used, Total disks.Size // the space that is taken, and the capacity
}

// Resources lists nodes, guests and storages in one request, which works while nodes are down.
func (s *ClusterService) Resources(ctx context.Context, opts ResourceOptions) (Resources, error) {
	path, f := pathOf("cluster", "resources"), form{}.text("type", string(opts.Kind))
	if opts.Kind == "" || opts.Kind == ResourceNodes {
		reply, err := get[resourcesWithNodes](ctx, s.c, path, f)
		return Resources(reply.resourcesReply), err
	}
	reply, err := get[resourcesReply](ctx, s.c, path, f)
	return Resources(reply), err
}

// resourcesWithNodes is a listing that covers the nodes, which every caller may see.
type resourcesWithNodes struct{ resourcesReply }

func (r resourcesWithNodes) incomplete() bool { return len(r.Nodes) == 0 }

type resourcesReply Resources

func (r *resourcesReply) UnmarshalJSON(data []byte) error { return r.decode(data, "") }

// decode reads rows, which are of the type kind unless they name another.
func (r *resourcesReply) decode(data []byte, kind string) error {
	row, texts := resourceRow{kind: kind}, textPool{}
	r.Guests = slices.Grow(r.Guests, bytes.Count(data, []byte(`"vmid"`))) // append would copy a long list five times
	err := wire.EachRow(data, func(key, value []byte) error {
		if err := row.set(key, value, texts); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		return nil
	}, func() {
		r.add(&row)
		row = resourceRow{kind: kind}
	})
	slices.SortFunc(r.Nodes, func(a, b NodeResource) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(r.Guests, func(a, b GuestResource) int { return cmp.Compare(a.VMID, b.VMID) })
	slices.SortFunc(r.Storages, func(a, b StorageResource) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Name, b.Name))
	})
	return err
}

func (r *resourcesReply) add(row *resourceRow) {
	switch row.kind {
	case "qemu", "lxc", "openvz":
		r.Guests = append(r.Guests, row.guest())
	case "node":
		r.Nodes = append(r.Nodes, row.nodeResource())
	case "storage":
		r.Storages = append(r.Storages, row.storageResource())
	}
}

// resourceRow is a row of any type.
type resourceRow struct {
	kind, node, status, lock, pool, haState, storage, plugin, content, arch string

	name, tags, fingerprint                        flexString
	vmid, cpus, mem, maxMem, disk, maxDisk, uptime flexInt
	cpu                                            flexFloat
	template, shared                               flexBool
}

func (r *resourceRow) set(key, value []byte, texts textPool) error {
	if text := r.repeatedText(key); text != nil {
		return texts.decode(value, text)
	}
	if n := r.integer(key); n != nil {
		return n.UnmarshalJSON(value)
	}
	switch string(key) {
	case "name":
		return r.name.UnmarshalJSON(value)
	case "tags":
		return r.tags.UnmarshalJSON(value)
	case "ssl_fingerprint":
		return r.fingerprint.UnmarshalJSON(value)
	case "cpu":
		return r.cpu.UnmarshalJSON(value)
	case "template":
		return r.template.UnmarshalJSON(value)
	case "shared":
		return r.shared.UnmarshalJSON(value)
	}
	return nil
}

func (r *resourceRow) repeatedText(key []byte) *string {
	switch string(key) {
	case "type":
		return &r.kind
	case "node":
		return &r.node
	case "status":
		return &r.status
	case "lock":
		return &r.lock
	case "pool":
		return &r.pool
	case "hastate":
		return &r.haState
	case "storage":
		return &r.storage
	case "plugintype":
		return &r.plugin
	case "content":
		return &r.content
	case "host-arch":
		return &r.arch
	}
	return nil
}

func (r *resourceRow) integer(key []byte) *flexInt {
	switch string(key) {
	case "vmid":
		return &r.vmid
	case "maxcpu":
		return &r.cpus
	case "mem":
		return &r.mem
	case "maxmem":
		return &r.maxMem
	case "disk":
		return &r.disk
	case "maxdisk":
		return &r.maxDisk
	case "uptime":
		return &r.uptime
	}
	return nil
}

func (r *resourceRow) guest() GuestResource {
	return GuestResource{
		VMID: int(r.vmid), Node: r.node, Container: r.kind != "qemu", Lock: r.lock, Tags: splitList(r.tags),
		Pool: r.pool, HAState: r.haState, Known: r.maxMem > 0, Name: string(r.name), State: PowerState(r.status),
		Template: bool(r.template), CPUs: int(r.cpus), CPULoad: float64(r.cpu), UsedMemoryBytes: int64(r.mem),
		MemoryBytes: int64(r.maxMem), DiskSize: disks.Size(r.maxDisk), Uptime: r.uptime.Seconds(),
	}
}

func (r *resourceRow) nodeResource() NodeResource {
	online := r.status == "online"
	return NodeResource{
		Name: r.node, State: NodeState(r.status), Online: online, Maintenance: strings.EqualFold(r.haState, "maintenance"),
		Fingerprint: string(r.fingerprint), Known: online && r.maxMem > 0, CPUs: int(r.cpus), CPULoad: float64(r.cpu),
		UsedMemoryBytes: int64(r.mem), MemoryBytes: int64(r.maxMem), Uptime: r.uptime.Seconds(), Arch: r.arch,
	}
}

func (r *resourceRow) storageResource() StorageResource {
	return StorageResource{
		Name: r.storage, Node: r.node, Type: r.plugin, Content: parseContent(r.content), Shared: bool(r.shared),
		Active: r.status == "available", Known: r.maxDisk > 0, Used: disks.Size(r.disk), Total: disks.Size(r.maxDisk),
	}
}

// textPool decodes each distinct value once, since thousands of rows name the same few nodes and states.
type textPool map[string]string

func (p textPool) decode(value []byte, into *string) error {
	text, ok := p[string(value)]
	if !ok {
		var decoded flexString
		if err := decoded.UnmarshalJSON(value); err != nil {
			return err
		}
		text = string(decoded)
		p[string(value)] = text
	}
	*into = text
	return nil
}
