package proxmoxtest

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// apiWorkers is how many privileged calls a node runs at a time.
const apiWorkers = 3

type node struct {
	Node
	id   int
	ip   netip.Addr
	down bool
	// daemon holds a token for each busy API worker.
	daemon chan struct{}
	// crashed is closed when the node goes down, which ends everything that runs on it.
	crashed chan struct{}

	address  netip.AddrPort
	reach    Reach
	listener net.Listener
	conns    map[net.Conn]bool
	// listed is the certificate that the cluster knows, and served the one that clients are shown.
	listed, served *tls.Certificate
}

func (c *Cluster) addNode(spec Node) error {
	if err := checkNodeName(spec.Name); err != nil || spec.Name == "localhost" {
		return fmt.Errorf("%q is not a valid node name", spec.Name)
	}
	if c.node(spec.Name) != nil {
		return fmt.Errorf("node %s is listed twice", spec.Name)
	}
	if len(c.nodes) == 254 {
		return fmt.Errorf("node %s: a cluster has at most 254 nodes", spec.Name)
	}
	spec.CPUs = cmp.Or(spec.CPUs, 32)
	if spec.CPUFlags = slices.Clone(spec.CPUFlags); spec.CPUFlags == nil {
		spec.CPUFlags = strings.Fields(defaultCPUFlags)
	}
	spec.MemoryBytes = cmp.Or(spec.MemoryBytes, 256*gib)
	if spec.Bridges = slices.Clone(spec.Bridges); spec.Bridges == nil {
		spec.Bridges = []string{"vmbr0"}
	}
	id := len(c.nodes) + 1
	c.nodes = append(c.nodes, &node{
		Node: spec, id: id, ip: netip.AddrFrom4([4]byte{127, 0, 0, byte(id)}),
		daemon: make(chan struct{}, apiWorkers), crashed: make(chan struct{}), conns: map[net.Conn]bool{},
	})
	return nil
}

// node returns nil for an unknown name.
func (c *Cluster) node(name string) *node {
	for _, n := range c.nodes {
		if n.Name == name {
			return n
		}
	}
	return nil
}

// checkNode is the check of a parameter that names a target node.
func (c *Cluster) checkNode(name string) error {
	if c.node(name) == nil {
		return failf("no such cluster node '%s'", name)
	}
	return nil
}

func (c *Cluster) quorate() bool {
	up := 0
	for _, n := range c.nodes {
		if !n.down {
			up++
		}
	}
	// A pair is taken to have a quorum device, as Proxmox advises.
	return !c.noQuorum && (2*up > len(c.nodes) || len(c.nodes) == 2)
}

// checkQuorum is the check that a handler makes before it changes the cluster's file system.
func (c *Cluster) checkQuorum() error {
	if !c.quorate() {
		return failf("cluster not ready - no quorum?")
	}
	return nil
}
