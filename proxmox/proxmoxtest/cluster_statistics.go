package proxmoxtest

import (
	"cmp"
	"fmt"
	"maps"
	"time"
)

// statisticsLifetime is how long figures are shown after their last update.
const statisticsLifetime = 5 * time.Minute

// statistics is what the nodes last published. No timer drives it: state changes only under the cluster's lock, so
// taking the figures that fell due on entering it gives what a timer would have seen.
type statistics struct {
	due time.Time
	// vms outlives the VMs, which is why a reused ID shows its predecessor.
	vms   map[int]publishedVM
	nodes map[*node]publishedNode
	// reads counts the lists that were served while some API workers had the next figures and some had not.
	reads int
}

type publishedVM struct {
	at time.Time
	// fields is the JSON of the row's stale part, without braces.
	fields []byte
}

type publishedNode struct {
	at time.Time
	nodeLoad
	storageUsed map[*storage]int64
}

type nodeLoad struct {
	memory int64
	cpu    float64
}

// What a node uses with no guest running.
const (
	hostMemory   = 2 * gib
	hostDisk     = 100 * gib
	hostDiskUsed = 8 * gib
)

func (c *Cluster) publishDueStatistics() {
	now, cycle := time.Now(), cmp.Or(c.timing.Statistics, 10*time.Second)
	if cycle < 0 || now.Before(c.statistics.due) {
		return
	}
	tick := now.Add(-(now.Sub(c.statistics.due) % cycle))
	c.statistics.due = tick.Add(cycle)
	c.publishStatistics(tick)
}

// published returns the figures for a handler to show.
func (c *Cluster) published() *statistics {
	if c.timing.Statistics < 0 {
		c.publishStatistics(time.Now())
	}
	return &c.statistics
}

// readsAhead is true for every other list in the last 2 s of a cycle. Each of a real node's API workers caches the
// figures for that long, so a new VM's name comes and goes before it stays.
func (s *statistics) readsAhead() bool {
	if time.Until(s.due) > 2*time.Second {
		return false
	}
	s.reads++
	return s.reads%2 == 1
}

// RefreshStatistics brings the resource list up to date now, as the next statistics cycle would.
func (c *Cluster) RefreshStatistics() {
	c.enter()
	defer c.leave()
	c.publishStatistics(time.Now())
}

func (c *Cluster) publishStatistics(now time.Time) {
	c.lastList = resourceList{}
	stats, loads := &c.statistics, map[string]nodeLoad{}
	for _, v := range c.vms {
		if !c.node(v.node).down {
			s := v.statistics(now)
			stats.vms[v.id] = publishedVM{now, c.renderVMStatistics(s)}
			loads[v.node] = loads[v.node].with(s)
		}
	}
	for _, n := range c.nodes {
		if n.down {
			continue
		}
		p := publishedNode{at: now, nodeLoad: loads[n.Name].on(n), storageUsed: map[*storage]int64{}}
		for _, s := range c.storages {
			if !s.offline[n.Name] {
				p.storageUsed[s] = s.used(n.Name)
			}
		}
		stats.nodes[n] = p
	}
	maps.DeleteFunc(stats.vms, func(_ int, p publishedVM) bool { return now.Sub(p.at) > statisticsLifetime })
	maps.DeleteFunc(stats.nodes, func(_ *node, p publishedNode) bool { return now.Sub(p.at) > statisticsLifetime })
}

// guestCPU is the share of its processors that a running guest uses.
const guestCPU = 0.02

func (l nodeLoad) with(s vmStatistics) nodeLoad {
	if s.status != "stopped" {
		l.memory += s.memory
		l.cpu += guestCPU * s.cpus
	}
	return l
}

// on turns the guests' sums into the node's figures.
func (l nodeLoad) on(n *node) nodeLoad {
	return nodeLoad{memory: min(hostMemory+l.memory, n.MemoryBytes), cpu: min(0.01+l.cpu/float64(n.CPUs), 1)}
}

func (c *Cluster) renderVMStatistics(s vmStatistics) []byte {
	cpu := guestCPU * float64(flag(s.status != "stopped"))
	fields := fmt.Appendf(nil, `"name":%s,"status":%q,"template":%d,"maxcpu":%v,"maxmem":%d,"maxdisk":%d,"mem":%d,`+
		`"cpu":%v,"uptime":%d,"disk":0,"diskread":0,"diskwrite":0,"netin":0,"netout":0`,
		encodeJSON(s.name), s.status, flag(s.template), s.cpus, s.maxMemory, s.maxDisk, s.memory, cpu, s.uptimeSeconds)
	if c.version == Version91 {
		fields = fmt.Appendf(fields, `,"memhost":%d`, s.memory)
	}
	return fields
}
