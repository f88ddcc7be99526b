package proxmoxtest

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"
)

// The states that can be requested of the HA manager.
const (
	haStarted  = "started"
	haStopped  = "stopped"
	haDisabled = "disabled"
	haIgnored  = "ignored"
)

const (
	defaultHARound = 200 * time.Millisecond
	// fenceRounds is how long a node is gone before its VMs are recovered: two minutes of the real 10 s rounds.
	fenceRounds = 12
	// haStartTries is the first start and the one restart that a resource gets by default.
	haStartTries = 2
)

// haProgress is the manager's own state for a resource.
type haProgress struct {
	// failed is the error state, which only disabling the resource clears.
	failed bool

	// known is the requested state as the manager last read it.
	known string
	// target is a migration, which is queued until moving is set.
	target string
	moving bool
	// queuedStop waits for the manager's next round. It then becomes stop, for the node's own next round.
	queuedStop, stop *stopOrder
	// awake says that the manager is working on the resource.
	awake                  bool
	badStarts, roundsAlone int
}

// haManaged says whether power actions and migration go through the HA manager.
func (c *Cluster) haManaged(vmid int) bool {
	ha := c.haResource(vmid)
	return ha != nil && ha.state() != haIgnored && !c.ops.haDisarmed
}

// SetHADisarmed disarms HA in its "ignore" mode, as ha-manager can from 5.1.3, or arms it again. The resources stay
// configured, but their status says that they are not managed, and power calls go straight to the VMs.
func (c *Cluster) SetHADisarmed(disarmed bool) {
	c.enter()
	defer c.leave()
	c.ops.haDisarmed = disarmed
	for _, vmid := range slices.Sorted(maps.Keys(c.ops.haResources)) {
		c.haRequested(vmid)
	}
}

// queueStop files an order, in place of any other that waits. The requested state does not change yet.
func (ha *haResource) queueStop(order stopOrder) {
	order.graceful = order.graceful && order.timeout > 0
	order.force = true
	ha.queuedStop = &order
	if !ha.moving {
		ha.target = ""
	}
}

func (ha *haResource) queueMove(node string) { ha.target, ha.queuedStop = node, nil }

// readOrders is the manager's part of a round, and reports whether it took an order to stop. It takes one only for a
// resource that it already knows as started, and drops any other.
func (ha *haResource) readOrders() bool {
	order := ha.queuedStop
	taken := order != nil && ha.known == haStarted && ha.state() == haStarted && !ha.failed
	if taken {
		ha.setState(haStopped)
		ha.stop = order
	}
	ha.known, ha.queuedStop = ha.state(), nil
	return taken
}

// status is the state that the manager reports.
func (ha *haResource) status(v *vm) string {
	switch {
	case ha.state() == haIgnored:
		return haIgnored
	case ha.failed:
		return "error"
	case ha.target != "":
		return "migrate"
	case ha.state() == haStarted:
		return haStarted
	case v != nil && v.running():
		return "request_stop"
	}
	return ha.state()
}

// askHA starts the task that files a request with the manager. It ends well before anything happens to the VM.
func (r *request) askHA(kind, what string, file func(*haResource)) string {
	return r.forkForVM(kind, func(w *worker) error {
		w.logf("Requesting HA %s", what)
		if err := cmp.Or(w.work(1), w.c.checkQuorum()); err != nil {
			return err
		}
		ha := w.c.haResource(r.vmid())
		if ha == nil || ha.failed {
			w.logf("service '%s' in error state, must be disabled and fixed first", w.c.serviceID(r.vmid()))
			return failf("command 'ha-manager' failed: exit code 255")
		}
		file(ha)
		w.c.haRequested(r.vmid())
		return nil
	})
}

// haMove queues a migration.
func (c *Cluster) haMove(vmid int, node string) {
	c.haResource(vmid).queueMove(node)
	c.haRequested(vmid)
}

// haRequested has the manager bring a VM to its requested state, one step a round. Call it after any change to either.
func (c *Cluster) haRequested(vmid int) {
	v, ha := c.vms[vmid], c.haResource(vmid)
	if v == nil || ha == nil || ha.awake {
		return
	}
	ha.awake = true
	// The manager runs on whichever node is left, so it is on none that can crash.
	c.background(&node{}, func(w *worker) {
		for busy := true; busy; {
			_ = w.sleep(cmp.Or(c.timing.HA, defaultHARound)) // only a task can be interrupted
			busy = c.vms[v.id] == v && c.haResource(vmid) == ha && c.haManaged(vmid) && w.stepHA(v, ha)
		}
		ha.awake, ha.queuedStop, ha.stop = false, nil, nil
	})
}

// stepHA takes one step, and reports whether there may be more to do.
func (w *worker) stepHA(v *vm, ha *haResource) bool {
	if ha.state() == haDisabled {
		ha.failed, ha.badStarts = false, 0
	}
	if !w.c.quorate() {
		return true
	}
	if w.c.node(v.node).down {
		w.c.recoverVM(v, ha)
		return ha.state() != haDisabled
	}
	ha.roundsAlone = 0
	if ha.readOrders() {
		return true
	}
	if !v.running() {
		ha.stop = nil
	}
	switch {
	case ha.failed || ha.section["sid"] != w.c.serviceID(v.id):
		return false
	case ha.target != "" && (ha.target == v.node || w.c.node(ha.target) == nil || !w.c.haAllows(v.id, ha.target)):
		ha.target = ""
	case ha.target != "":
		move := migration{target: ha.target, online: !v.container, localDisks: true, restart: v.container, timeout: shutdownTimeout}
		ha.moving = true
		w.runAsHA(v, "migrate", func(w *worker) error { return w.migrate(v.id, move) })
		// A change of the resource's state wipes the order that came meanwhile.
		ha.target, ha.moving, ha.queuedStop = "", false, nil
	case ha.state() == haStarted && !v.running():
		if ha.badStarts++; w.runAsHA(v, "start", func(w *worker) error { return w.startVM(v.id, false) }) {
			ha.badStarts = 0
		}
		ha.failed = ha.badStarts >= haStartTries
	case (ha.state() != haStarted || ha.stop != nil) && v.running():
		order, kind := *cmp.Or(ha.stop, &stopOrder{graceful: true, force: true, timeout: shutdownTimeout}), "stop"
		if ha.stop = nil; order.graceful {
			kind = "shutdown"
		}
		ha.failed = !w.runAsHA(v, kind, func(w *worker) error { return w.stopVM(v.id, order) })
	default:
		return false
	}
	return true
}

// runAsHA runs a task of root's on the VM's node, and reports whether it succeeded.
func (w *worker) runAsHA(v *vm, action string, run func(*worker) error) (ok bool) {
	t := w.c.startTask(w.c.node(v.node), rootUser, v.kind().taskType(action), strconv.Itoa(v.id), func(w *worker) error {
		w.kind = v.kind()
		err := run(w)
		ok = err == nil
		return err
	})
	for ended := false; !ended; {
		ended, _ = w.await(t.done, time.Hour)
	}
	return ok
}

// recoverVM gives the config of a VM whose node stays down to the first node that may have it, wherever its
// disks are.
func (c *Cluster) recoverVM(v *vm, ha *haResource) {
	if ha.roundsAlone++; ha.roundsAlone < fenceRounds || ha.state() == haDisabled {
		return
	}
	for _, n := range c.nodes {
		if !n.down && c.haAllows(v.id, n.Name) {
			v.node, ha.target, ha.queuedStop = n.Name, "", nil
			return
		}
	}
}
