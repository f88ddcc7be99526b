package proxmox

import (
	"context"
	"strings"
	"time"
)

// NodeService reads nodes.
type NodeService struct {
	c *Client

	finder nodeFinder
}

// List returns the nodes by name, offline ones too. It needs no privilege.
func (s *NodeService) List(ctx context.Context) ([]NodeResource, error) {
	reply, err := get[nodesReply](ctx, s.c, pathOf("nodes"), nil)
	return reply.Nodes, err
}

type nodesReply Resources

func (r nodesReply) incomplete() bool { return len(r.Nodes) == 0 }

func (r *nodesReply) UnmarshalJSON(data []byte) error {
	return (*resourcesReply)(r).decode(data, "node")
}

// NodeStatus is the live state of a node.
type NodeStatus struct {
	Version Version       // of Proxmox VE on this node
	Kernel  string        // the running kernel's name, release and build
	Uptime  time.Duration // since the node booted, in whole seconds

	CPUModel    string     // as in /proc/cpuinfo
	CPUFlags    []string   // such as "aes" and "avx2"
	CPUs        int        // threads, over all sockets
	Sockets     int        // physical processors
	CPULoad     float64    // the share in use, 0 to 1
	LoadAverage [3]float64 // over 1, 5 and 15 minutes

	MemoryBytes     int64 // in all
	UsedMemoryBytes int64 // the part in use
	SwapBytes       int64 // in all
	UsedSwapBytes   int64 // the part in use
}

// Status asks a node for its state. It needs Sys.Audit on the node.
func (s *NodeService) Status(ctx context.Context, node string) (NodeStatus, error) {
	r, err := get[nodeStatusReply](ctx, s.c, nodePath(node, "status"), nil)
	version, _ := parseVersion(strings.TrimPrefix(string(r.PVEVersion), "pve-manager/"))
	return NodeStatus{
		Version: version, Kernel: string(r.KVersion), Uptime: r.Uptime.Seconds(),
		CPUModel: string(r.CPUInfo.Model), CPUFlags: splitList(r.CPUInfo.Flags), CPUs: int(r.CPUInfo.CPUs),
		Sockets: int(r.CPUInfo.Sockets), CPULoad: float64(r.CPU),
		LoadAverage:     [3]float64{float64(r.LoadAvg[0]), float64(r.LoadAvg[1]), float64(r.LoadAvg[2])},
		UsedMemoryBytes: int64(r.Memory.Used), MemoryBytes: int64(r.Memory.Total),
		UsedSwapBytes: int64(r.Swap.Used), SwapBytes: int64(r.Swap.Total),
	}, err
}

type nodeStatusReply struct {
	PVEVersion, KVersion flexString
	Uptime               flexInt
	CPU                  flexFloat
	LoadAvg              [3]flexFloat
	Memory, Swap         struct{ Used, Total flexInt }
	CPUInfo              struct {
		Model, Flags  flexString
		CPUs, Sockets flexInt
	}
}

// Reach says whether a node's own API can be dialled, which is what uploads to its local storage prefer.
type Reach struct {
	Direct bool   // the client can connect to the node itself
	URL    string // where, if Direct
	Reason error  // why not, otherwise; uploads are then relayed
}

// Reach finds out whether a node can be dialled directly. That takes up to four requests and a few seconds, and the
// answer is remembered for two minutes. The error is for a cluster that cannot be asked, or a node that it lacks.
func (s *NodeService) Reach(ctx context.Context, node string) (Reach, error) {
	if err := asInvalid(nodePath(node).Err); err != nil {
		return Reach{}, err
	}
	way, err := s.way(ctx, node)
	if err != nil || way.host == nil {
		return Reach{Reason: way.reason}, err
	}
	return Reach{Direct: true, URL: way.host.String()}, nil
}
