package proxmoxtest

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"
)

// Cluster is a running simulator. Its methods are safe for concurrent use.
type Cluster struct {
	version Version
	timing  Timing
	seed    uint64
	started time.Time
	routes  *routeTree
	closed  chan struct{}
	running sync.WaitGroup

	authority  *tls.Certificate
	tags       TagPolicy
	customCPUs []string
	// secret is that of the default token.
	secret                                    string
	inMemory, noTLS, bareErrors, noRequestLog bool

	// mu guards everything below. Handlers and tasks hold it from start to end, except while they wait.
	mu         sync.Mutex
	random     *rand.Rand
	nodes      []*node
	storages   []*storage
	vms        map[int]*vm
	pools      map[string]*pool
	vmPools    map[int]string
	access     access
	locks      map[lockKey]*fileLock
	tasks      taskTable
	log        clusterLog
	noQuorum   bool
	statistics statistics
	urls       map[string][]byte
	faults     []*faultRule
	endpoints  []*routeTree
	requests   []Request
	// handling holds, for each request in a handler, what is closed at its end.
	handling map[*exchange]chan struct{}
	lastList resourceList
	caFile   string
	ops      opsState
	guests   guestState
	observer observer
	// lastContents is the last number given to the data of a disk.
	lastContents int

	// deletedStorages keep their volumes, since deleting a definition leaves the data.
	deletedStorages map[string]*storage
}

// Start serves the cluster that cfg describes, until [Cluster.Close].
func Start(cfg Config) (*Cluster, error) {
	c := &Cluster{
		version: cmp.Or(cfg.Version, Version91),
		seed:    cfg.Seed,
		started: time.Now(),
		routes:  allRoutes(),
		closed:  make(chan struct{}),
		random:  rand.New(rand.NewPCG(cfg.Seed, 0)),
		vms:     map[int]*vm{},
		pools:   map[string]*pool{},
		vmPools: map[int]string{},
		locks:   map[lockKey]*fileLock{},
		urls:    map[string][]byte{},

		handling:     map[*exchange]chan struct{}{},
		statistics:   statistics{vms: map[int]publishedVM{}, nodes: map[*node]publishedNode{}},
		noTLS:        cfg.NoTLS,
		observer:     observer{report: cfg.Observe},
		bareErrors:   cfg.BareErrors,
		noRequestLog: cfg.NoRequestLog,
	}
	if err := c.build(cfg); err != nil {
		c.Close()
		return nil, fmt.Errorf("proxmoxtest: %w", err)
	}
	return c, nil
}

// Run is [Start] for a test. It fails the test if cfg is not valid, and closes the cluster when the test ends.
func Run(t testing.TB, cfg Config) *Cluster {
	t.Helper()
	c, err := Start(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func (c *Cluster) build(cfg Config) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.version != Version84 && c.version != Version91:
		return fmt.Errorf("unknown version %q: use Version84 or Version91", cfg.Version)
	case len(cfg.Nodes) == 0:
		return errors.New("the config has no nodes: start from Demo()")
	case cfg.NoTLS && !cfg.InMemory:
		return errors.New("NoTLS needs InMemory")
	}
	if err := c.setTagPolicy(cfg.Tags); err != nil {
		return err
	}
	c.customCPUs = slices.Clone(cfg.CustomCPUs)
	c.setTiming(cfg.Timing)
	c.access = newAccess(c.version)
	c.addDefaultAccount()
	for _, name := range cfg.Pools {
		c.pools[name] = &pool{}
	}
	if err := addEach(cfg.Nodes, c.addNode); err != nil {
		return err
	}
	if err := addEach(cfg.Storages, c.addStorage); err != nil {
		return err
	}
	if err := addEach(cfg.Volumes, c.addVolume); err != nil {
		return err
	}
	if err := c.setUpGuests(cfg); err != nil {
		return err
	}
	if err := addEach(cfg.VMs, c.addVM); err != nil {
		return err
	}
	if err := c.setUpOps(cfg); err != nil {
		return err
	}
	c.statistics.due = c.started
	c.publishDueStatistics()
	c.reportChange()
	return c.listen(cfg)
}

// SetTiming changes how long things take from now on, as when a test has set its cluster up with instant tasks.
func (c *Cluster) SetTiming(t Timing) {
	c.enter()
	defer c.leave()
	c.setTiming(t)
}

func (c *Cluster) setTiming(t Timing) {
	t.Tasks, t.Jitter = maps.Clone(t.Tasks), min(max(t.Jitter, 0), 1)
	c.timing = t
}

func addEach[T any](items []T, add func(T) error) error {
	for _, item := range items {
		if err := add(item); err != nil {
			return err
		}
	}
	return nil
}

// Close stops the listeners and the tasks, and returns when nothing of the cluster runs any more. Its state can still
// be inspected.
func (c *Cluster) Close() {
	c.mu.Lock()
	if !c.isClosed() {
		close(c.closed)
	}
	for _, n := range c.nodes {
		n.unbind()
		n.disconnect()
	}
	if c.caFile != "" {
		os.Remove(c.caFile)
	}
	c.mu.Unlock()
	c.running.Wait()
}

func (c *Cluster) isClosed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

// Format prints the cluster's address and none of its secrets, whatever the verb.
func (c *Cluster) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "simulated Proxmox VE %s at %s", c.version, c.URL())
}

// enter takes the cluster's lock. Use it, not mu itself, so that the statistics that fell due are taken first.
func (c *Cluster) enter() {
	c.enterToRead()
	c.lastList = resourceList{}
	c.observer.mayChange = true
}

// enterToRead is enter for code that changes nothing that the resource list shows.
func (c *Cluster) enterToRead() {
	c.mu.Lock()
	c.publishDueStatistics()
}

// enterAs is enter for a worker, to whom the changes are then put down.
func (c *Cluster) enterAs(w *worker) {
	c.enter()
	c.observer.actor = w
}

func (c *Cluster) leave() {
	defer c.mu.Unlock()
	if c.observer.mayChange {
		c.reportChange()
	}
	c.observer.actor, c.observer.mayChange = nil, false
}

// pool is a resource pool. Its VMs are in Cluster.vmPools.
type pool struct {
	comment  string
	storages []string
}

// checkPool is the check that create and clone make of their pool parameter.
func (c *Cluster) checkPool(name string) error {
	if c.pools[name] == nil {
		return deniedf("pool '%s' does not exist", name)
	}
	return nil
}

// forgetVM removes a VM's record, its place in a pool and its ACLs. It leaves the volumes.
func (c *Cluster) forgetVM(vmid int) {
	delete(c.vms, vmid)
	delete(c.vmPools, vmid)
	delete(c.access.acl, vmPath(vmid))
}
