package proxmoxtest

import (
	"cmp"
	"net/http"
	"strconv"
	"time"
)

func vmPowerRoutes() []route {
	action := func(name string, handle func(*Cluster, *request) (any, error), declared params) route {
		return route{
			method: http.MethodPost, path: vmAPI + "/status/" + name, allow: onVM("VM.PowerMgmt"), params: declared,
			handle: func(c *Cluster, r *request) (any, error) {
				err := r.checkRootOnly("skiplock", "keepActive", "nocheck", "stateuri", "migratedfrom", "migration_type",
					"migration_network", "targetstorage", "force-cpu", "with-conntrack-state", "nets-host-mtu")
				if err != nil {
					return nil, err
				}
				return handle(c, r)
			},
		}
	}
	yesNo, seconds := boolParam(), intParam().atLeast(0)
	return []route{
		action("start", (*Cluster).requestStart, params{
			"skiplock": yesNo, "timeout": seconds, "machine": configKeyParam("machine"), "force-cpu": stringParam(),
			"stateuri": stringParam().maxLen(128), "migratedfrom": nodeParam(), "targetstorage": listParam(),
			"migration_network": stringParam(), "migration_type": enumParam("secure", "insecure"),
			"nets-host-mtu": stringParam().only(Version91), "with-conntrack-state": yesNo.only(Version91),
		}),
		action("stop", (*Cluster).requestStop, params{
			"skiplock": yesNo, "timeout": seconds, "keepActive": yesNo, "migratedfrom": nodeParam(), "overrule-shutdown": yesNo,
		}),
		action("shutdown", (*Cluster).requestShutdown, params{
			"skiplock": yesNo, "timeout": seconds, "keepActive": yesNo, "forceStop": yesNo,
		}),
		action("reboot", (*Cluster).requestReboot, params{"timeout": seconds}),
		action("reset", (*Cluster).requestReset, params{"skiplock": yesNo}),
		action("suspend", (*Cluster).requestSuspend, params{
			"skiplock": yesNo, "todisk": yesNo, "statestorage": storageParam().requires("todisk"),
		}),
		action("resume", (*Cluster).requestResume, params{"skiplock": yesNo, "nocheck": yesNo}),
		{method: http.MethodPut, path: vmAPI + "/sendkey", allow: onVM("VM.Console"), handle: (*Cluster).sendKey,
			params: params{"key": stringParam().required(), "skiplock": yesNo}},
	}
}

func (c *Cluster) requestStart(r *request) (any, error) {
	if err := c.checkQuorum(); err != nil {
		return nil, err
	}
	if c.haManaged(r.vmid()) {
		return r.askHA("hastart", "start for "+r.guestName(), func(ha *haResource) { ha.setState(haStarted) }), nil
	}
	return r.forkForVM(r.kind.taskType("start"), func(w *worker) error { return w.startVM(r.vmid(), r.flag("skiplock")) }), nil
}

// stopOrder says how to stop a VM.
type stopOrder struct {
	// graceful asks the guest, and gives it timeout. With force it is then stopped anyway.
	graceful, force bool
	timeout         time.Duration
	skipLock        bool
	// restart starts the VM again, if this order is what stopped it.
	restart bool
}

const shutdownTimeout = time.Minute

func (r *request) stopOrder(graceful bool) stopOrder {
	order := stopOrder{graceful: graceful, force: r.flag("forceStop"), timeout: shutdownTimeout, skipLock: r.flag("skiplock")}
	if r.has("timeout") {
		order.timeout = time.Duration(min(r.number("timeout"), 1<<30)) * time.Second
	}
	return order
}

func (c *Cluster) requestStop(r *request) (any, error) {
	overrule := r.flag("overrule-shutdown")
	if overrule && c.haManaged(r.vmid()) {
		return nil, badParam("overrule-shutdown", "Not applicable for HA resources.")
	}
	for _, t := range c.tasks.active {
		if overrule && t.Type == r.kind.taskType("shutdown") && t.ID == strconv.Itoa(r.vmid()) && len(t.interrupt) == 0 {
			t.interrupt <- struct{}{}
		}
	}
	return r.forkStop(r.kind.taskType("stop"), r.stopOrder(false)), nil
}

func (c *Cluster) requestShutdown(r *request) (any, error) {
	paused := c.vms[r.vmid()].isPaused()
	if paused && !r.flag("forceStop") {
		return nil, failf("VM is paused - cannot shutdown")
	}
	return r.forkStop(r.kind.taskType("shutdown"), r.stopOrder(!paused)), nil
}

func (v *vm) isPaused() bool { return v != nil && v.qmpStatus == "paused" }

func (r *request) forkStop(kind string, order stopOrder) string {
	if r.c.haManaged(r.vmid()) {
		return r.askHA("hastop", "stop for "+r.guestName(), func(ha *haResource) { ha.queueStop(order) })
	}
	return r.forkForVM(kind, func(w *worker) error { return w.stopVM(r.vmid(), order) })
}

// stopVM succeeds on a VM that is stopped already. It holds the VM's lock while it waits for the guest.
func (w *worker) stopVM(vmid int, order stopOrder) error {
	if w.kind == lxcGuest {
		return w.withVM(vmid, func(v *vm) error { return w.stopContainer(v, order) })
	}
	return w.withLock(vmid, lockWait, func() error {
		v, err := w.vmProcess(vmid)
		if err != nil || (!v.running() && !v.prelaunch) {
			return err
		}
		if err := v.checkUnlocked(); err != nil && !order.skipLock {
			return err
		}
		if err := w.work(1); err != nil {
			return err
		}
		if order.graceful && (!v.responsive || v.qmpStatus != "") {
			if err := w.awaitDeafGuest(v, order); err != nil {
				return err
			}
		}
		w.c.powerOff(v)
		_ = w.applyPending(v, v.file.Clone()) // what fails is logged and stays pending
		if order.restart {
			w.startLater(v, rootUser)
		}
		return nil
	})
}

func (w *worker) awaitDeafGuest(v *vm, order stopOrder) error {
	if v.file.Option("agent").On("enabled") {
		w.logf("QEMU Guest Agent is not running - VM %d qga command 'guest-ping' failed - got timeout", v.id)
	}
	if err := w.sleep(order.timeout); err != nil {
		return err
	}
	if !order.force {
		return failf("VM quit/powerdown failed - got timeout")
	}
	w.logf("VM still running - terminating now with SIGTERM")
	return nil
}

// runningVM finds the request's VM for a call that needs its process.
func (r *request) runningVM() (*vm, error) {
	v, err := r.vmProcess(r.vmid())
	if err == nil && !v.running() {
		return nil, failf("VM %d not running", v.id)
	}
	return v, err
}

// requestReboot's task ends when the VM is down. The start that follows is a task of root's.
func (c *Cluster) requestReboot(r *request) (any, error) {
	v, err := r.runningVM()
	if err != nil {
		return nil, err
	}
	if v.isPaused() {
		return nil, failf("VM is paused - cannot shutdown")
	}
	return r.forkForVM("qmreboot", func(w *worker) error {
		order := r.stopOrder(true)
		order.restart = true
		return w.stopVM(v.id, order)
	}), nil
}

// forkMonitor starts a task that gives the running QEMU a command.
func (r *request) forkMonitor(kind string, command func(*worker, *vm) error) (any, error) {
	if _, err := r.runningVM(); err != nil {
		return nil, err
	}
	return r.forkForVM(kind, func(w *worker) error {
		return w.withVM(r.vmid(), func(v *vm) error {
			if err := r.checkLockKey(v); err != nil {
				return err
			}
			if err := w.work(1); err != nil {
				return err
			}
			if _, err := r.runningVM(); err != nil {
				return err
			}
			return command(w, v)
		})
	}), nil
}

func (c *Cluster) requestReset(r *request) (any, error) {
	return r.forkMonitor("qmreset", func(_ *worker, v *vm) error {
		c.haltGuest(v)
		c.resetVM(v)
		return nil
	})
}

func (c *Cluster) requestSuspend(r *request) (any, error) {
	if !r.flag("todisk") {
		return r.forkMonitor("qmpause", func(_ *worker, v *vm) error {
			v.qmpStatus = "paused"
			return nil
		})
	}
	if c.haManaged(r.vmid()) {
		return nil, failf("Cannot suspend HA managed VM to disk")
	}
	if err := r.require(vmPath(r.vmid()), "VM.Config.Disk"); err != nil {
		return nil, err
	}
	return r.forkMonitor("qmsuspend", func(w *worker, v *vm) error {
		state, err := w.saveState(v, r.text("statestorage"), "suspend-"+time.Now().Format(time.DateOnly))
		if err != nil {
			return err
		}
		c.powerOff(v)
		return cmp.Or(c.setKey(v, "vmstate", state.id()), c.setKey(v, "lock", "suspended"))
	})
}

func (c *Cluster) requestResume(r *request) (any, error) {
	if v, err := r.vm(r.vmid()); err == nil && v.config["lock"] == "suspended" {
		return r.forkForVM("qmresume", func(w *worker) error { return w.startVM(v.id, false) }), nil
	}
	return r.forkMonitor("qmresume", func(_ *worker, v *vm) error {
		v.qmpStatus = ""
		return nil
	})
}

func (c *Cluster) sendKey(r *request) (any, error) {
	if err := r.checkRootOnly("skiplock"); err != nil {
		return nil, err
	}
	return nil, r.withVM(r.vmid(), func(v *vm) error {
		_, err := r.runningVM()
		if err == nil {
			v.keys = append(v.keys, r.text("key"))
		}
		return err
	})
}
