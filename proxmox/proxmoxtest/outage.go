package proxmoxtest

import (
	"cmp"
	"fmt"
)

// Reach is how a node's address treats clients. The other nodes reach it all the same.
type Reach string

// The ways in which a node can be out of a client's reach while it is up in the cluster.
const (
	// ReachOpen is the normal state.
	ReachOpen Reach = "open"
	// ReachRefused refuses connections at once.
	ReachRefused Reach = "refused"
	// ReachSilent never answers, as behind NAT or a firewall that drops packets.
	ReachSilent Reach = "silent"
)

// SetNodeReach changes how a node treats clients, and closes its connections.
func (c *Cluster) SetNodeReach(nodeName string, reach Reach) error {
	return c.changeNode(nodeName, func(n *node) error {
		if reach = cmp.Or(reach, ReachOpen); reach != ReachOpen && reach != ReachRefused && reach != ReachSilent {
			return fmt.Errorf("unknown reach %q", reach)
		}
		n.reach = reach
		return c.rewire(n)
	})
}

// SetNodeDown cuts a node's power, or brings it back. Its tasks die, its VMs stop, its port closes and calls forwarded
// to it get a 595. The resource list shows its VMs in their last state for five minutes.
//
// The cluster loses its quorum when no more than half of the nodes are up, except that one of a pair keeps it.
func (c *Cluster) SetNodeDown(nodeName string, down bool) error {
	return c.changeNode(nodeName, func(n *node) error {
		if n.down == down {
			return nil
		}
		if n.down = down; down {
			close(n.crashed)
			c.powerOffNode(n.Name)
		} else {
			n.crashed = make(chan struct{})
		}
		return c.rewire(n)
	})
}

// SetQuorumLost makes the cluster read-only although its nodes are up, or ends that.
func (c *Cluster) SetQuorumLost(lost bool) {
	c.enter()
	defer c.leave()
	c.noQuorum = lost
}

// HoldVMLock takes the lock file of a VM's config on a node, as a stuck process would, until release is called. Calls
// that need it fail with "can't lock file … got timeout".
func (c *Cluster) HoldVMLock(nodeName string, vmid int) (release func(), err error) {
	err = c.changeNode(nodeName, func(n *node) error {
		if release = c.holdLock(lockKey{n.Name, c.kindOf(vmid).lockFile(vmid)}); release == nil {
			return fmt.Errorf("the lock of VM %d is held already", vmid)
		}
		return nil
	})
	return release, err
}

// holdLock takes a lock for a test. It returns nil when the lock is held.
func (c *Cluster) holdLock(key lockKey) (release func()) {
	unlock := c.tryLock(key, false)
	if unlock == nil {
		return nil
	}
	return func() {
		c.enter()
		defer c.leave()
		unlock()
	}
}

func (c *Cluster) changeNode(name string, change func(*node) error) error {
	c.enter()
	defer c.leave()
	err := c.checkNode(name)
	if err == nil {
		err = change(c.node(name))
	}
	if err != nil {
		return fmt.Errorf("proxmoxtest: %w", err)
	}
	return nil
}
