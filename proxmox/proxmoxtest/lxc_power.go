package proxmoxtest

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

func containerPowerRoutes() []route {
	action := func(name string, handle func(*Cluster, *request) (any, error), declared params) route {
		return route{
			method: http.MethodPost, path: containerAPI + "/status/" + name, allow: onVM("VM.PowerMgmt"), params: declared,
			handle: func(c *Cluster, r *request) (any, error) {
				if err := cmp.Or(r.checkRootOnly("skiplock"), r.checkPowerState(name)); err != nil {
					return nil, err
				}
				return handle(c, r)
			},
		}
	}
	yesNo, seconds := boolParam(), intParam().atLeast(0)
	return []route{
		action("start", (*Cluster).requestStart, params{"skiplock": yesNo, "debug": yesNo}),
		action("stop", (*Cluster).requestStop, params{"skiplock": yesNo, "overrule-shutdown": yesNo}),
		action("shutdown", (*Cluster).requestShutdown, params{"timeout": seconds, "forceStop": yesNo}),
		action("reboot", (*Cluster).rebootContainer, params{"timeout": seconds}),
		{method: http.MethodGet, path: containerAPI + "/status/current", allow: onVM("VM.Audit"), protected: true,
			handle: (*Cluster).readVMStatus},
		{method: http.MethodGet, path: containerAPI + "/interfaces", allow: onVM("VM.Audit"), protected: true,
			handle: (*Cluster).readContainerInterfaces},
	}
}

// checkPowerState looks for the process alone, so a container that does not exist is "not running".
func (r *request) checkPowerState(action string) error {
	v, err := r.vm(r.vmid())
	switch running := err == nil && v.running(); {
	case action == "start" && running:
		return failf("CT %d already running", r.vmid())
	case action == "start" || running:
		return nil
	case action == "reboot":
		return failf("VM %d not running", r.vmid())
	}
	return failf("CT %d not running", r.vmid())
}

// checkPowerLock lets a container whose volumes are mounted on the node be started and stopped.
func (v *vm) checkPowerLock(skip bool) error {
	if skip || v.config["lock"] == "mounted" {
		return nil
	}
	return v.checkUnlocked()
}

func (w *worker) startContainer(v *vm, skipLock bool) error {
	if v.isTemplate() {
		return failf("you can't start a CT if it's a template")
	}
	if err := v.checkPowerLock(skipLock); err != nil {
		return err
	}
	for _, mount := range w.schema().Mounts(v.config) {
		if mount.On("quota") && v.config.On("unprivileged") {
			return failf("Quotas are not supported by unprivileged containers.")
		}
	}
	if err := w.work(1); err != nil {
		return err
	}
	return w.launchContainer(v)
}

// applyContainerPending follows a stop and precedes a start. What fails is logged and stays pending.
func (w *worker) applyContainerPending(v *vm) error {
	if len(v.file.Pending)+len(v.file.Deletes) == 0 {
		return nil
	}
	u := w.updateOf(v)
	u.apply(func(string) bool { return true })
	return w.c.save(v, u.file)
}

func (w *worker) launchContainer(v *vm) error {
	if v.running() { // a rival's start passed the same early check
		return nil
	}
	if err := w.applyContainerPending(v); err != nil {
		return err
	}
	if err := cmp.Or(w.generateLXCConfig(v), w.activateMounts(v)); err != nil {
		return err
	}
	w.c.powerOn(v)
	return nil
}

func (w *worker) activateMounts(v *vm) error {
	return addEach(w.schema().Mounts(v.config), func(mount qmconf.Mount) error {
		if !mount.IsVolume() {
			return nil
		}
		_, err := w.activate(mount.File())
		return err
	})
}

func (c *Cluster) bootContainer(v *vm) {
	v.boots++
	v.script = c.nextBoot(v)
	v.script.BootTime = cmp.Or(v.script.BootTime, c.timing.Boot)
	v.responsive = v.script.Outcome.lastWords() == ""
}

func (w *worker) stopContainer(v *vm, order stopOrder) error {
	if err := v.checkPowerLock(order.skipLock); err != nil {
		return err
	}
	if err := w.work(1); err != nil {
		return err
	}
	return w.haltContainer(v, order)
}

// haltContainer waits out the timeout twice for a container that ignores it and may not be killed.
func (w *worker) haltContainer(v *vm, order stopOrder) error {
	if v.running() && order.graceful && !v.responsive {
		if err := w.sleep(order.timeout); err != nil {
			return err
		}
		if !order.force {
			w.logf("command 'lxc-stop -n %d --nokill --timeout %.0f' failed: exit code 1", v.id, order.timeout.Seconds())
			return cmp.Or(w.sleep(order.timeout+5*time.Second), failf("container did not stop"))
		}
	}
	w.c.powerOff(v)
	_ = w.applyContainerPending(v) // a hook does this, whose failure the task does not see
	return nil
}

// rebootContainer kills a container that does not shut down, and starts it in the same task. It ignores the lock key.
func (c *Cluster) rebootContainer(r *request) (any, error) {
	order := r.stopOrder(true)
	order.force, order.skipLock = true, true
	return r.forkForVM("vzreboot", func(w *worker) error {
		return w.withVM(r.vmid(), func(v *vm) error {
			if !v.running() {
				return nil
			}
			if err := w.stopContainer(v, order); err != nil {
				return err
			}
			return w.launchContainer(v)
		})
	}), nil
}

// containerFigures replaces the figures that a container's config gives otherwise than a VM's.
func (v *vm) containerFigures(s *vmStatistics) {
	s.name = cmp.Or(v.config["hostname"], v.config["name"], fmt.Sprint("CT", v.id))
	limit, _ := strconv.ParseFloat(v.config["cpulimit"], 64)
	s.cpus = cmp.Or(float64(v.config.Int("cores", 0)), limit, float64(v.cluster.node(v.node).CPUs))
	s.maxMemory = int64(v.config.Int("memory", 512)) * mib
	root, _ := v.file.Drive("rootfs")
	s.maxDisk = cmp.Or(root.Size(), 4*gib)
}

// readContainerInterfaces answers null for a container that is stopped or does not exist.
func (c *Cluster) readContainerInterfaces(r *request) (any, error) {
	v := c.vms[r.vmid()]
	if v == nil || !v.container || v.node != r.node.Name || !v.running() {
		return nil, nil
	}
	rows := []object{interfaceRow(guestNIC{"lo", "00:00:00:00:00:00", prefixes("127.0.0.1/8", "::1/128")})}
	for _, key := range v.file.Keys() {
		if nic := v.file.Option(key); nic != nil && qmconf.Family(key) == "net" {
			mac := strings.ToLower(nic["hwaddr"])
			rows = append(rows, interfaceRow(guestNIC{nic["name"], mac, c.containerAddresses(v, key, nic)}))
		}
	}
	return rows, nil
}

func (c *Cluster) containerAddresses(v *vm, key string, nic qmconf.Props) []netip.Prefix {
	up := time.Since(v.started)
	if up < v.script.BootTime/2 || !v.responsive || nic.On("link_down") {
		return nil
	}
	linkLocal, booted := prefixes("fe80::1/64"), up >= v.script.BootTime
	scripted, isScripted := v.script.Addresses[key]
	switch {
	case isScripted && booted:
		return slices.Concat(scripted, linkLocal)
	case isScripted || v.script.Outcome == GuestNetworkFailed:
		return linkLocal
	}
	addresses := prefixes(nic["ip"], nic["ip6"])
	mac := strings.ToLower(nic["hwaddr"])
	if booted && nic["ip"] == "dhcp" {
		addresses = slices.Insert(addresses, 0, c.lease(mac, nil)[0])
	}
	if booted && (nic["ip6"] == "dhcp" || nic["ip6"] == "auto") {
		addresses = append(addresses, c.lease(mac, nil)[1])
	}
	return append(addresses, linkLocal...)
}

// interfaceRow has the last address of each family in inet and inet6, so inet6 is as a rule the link-local one.
func interfaceRow(nic guestNIC) object {
	row := object{"name": nic.name, "hwaddr": nic.mac, "hardware-address": nic.mac}
	addresses := []object{}
	for _, prefix := range nic.addresses {
		family := "inet6"
		if prefix.Addr().Is4() {
			family = "inet"
		}
		row[family] = prefix
		// The server has used the length as text by then, so it is sent as text.
		addresses = append(addresses, object{"ip-address-type": family, "ip-address": prefix.Addr(), "prefix": strconv.Itoa(prefix.Bits())})
	}
	row["ip-addresses"] = addresses
	return row
}
