package proxmoxtest

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

func vmStatusRoutes() []route {
	return []route{
		{method: http.MethodGet, path: qemuPath, protected: true, params: params{"full": boolParam()},
			handle: func(c *Cluster, r *request) (any, error) { return c.listGuests(r), nil }},

		{method: http.MethodGet, path: vmAPI + "/status/current", allow: onVM("VM.Audit"), protected: true,
			handle: (*Cluster).readVMStatus},
	}
}

// vmStatistics is what the statistics daemon publishes about a VM.
type vmStatistics struct {
	name, status          string
	template              bool
	cpus                  float64
	maxMemory, maxDisk    int64
	memory, uptimeSeconds int64
}

func (v *vm) statistics(now time.Time) vmStatistics {
	s := vmStatistics{
		name: cmp.Or(v.config["name"], fmt.Sprint("VM ", v.id)), status: "stopped", template: v.isTemplate(),
		cpus: float64(v.config.Int("vcpus", v.file.CPUs())), maxMemory: int64(v.file.MemoryMiB()) * mib,
		maxDisk: v.file.BootDiskSize(),
	}
	if v.container {
		v.containerFigures(&s)
	}
	if v.prelaunch {
		s.status = "running"
	}
	if v.running() {
		s.status, s.memory, s.uptimeSeconds = "running", s.maxMemory/2, int64(now.Sub(v.started).Seconds())
	}
	return s
}

// listGuests reads the node itself, so unlike the cluster's resource list it is never stale.
func (c *Cluster) listGuests(r *request) []object {
	rows := []object{}
	for _, vmid := range slices.Sorted(maps.Keys(c.vms)) {
		if v := c.vms[vmid]; v.node == r.node.Name && v.kind() == r.kind && r.can(vmPath(vmid), "VM.Audit") {
			rows = append(rows, c.statusRow(v, r.flag("full")))
		}
	}
	return rows
}

func (c *Cluster) statusRow(v *vm, full bool) object {
	s := v.statistics(time.Now())
	row := object{
		"vmid": v.id, "name": s.name, "status": s.status, "uptime": s.uptimeSeconds, "cpus": s.cpus, "cpu": 0,
		"maxmem": s.maxMemory, "mem": s.memory, "maxdisk": s.maxDisk, "disk": 0, "netin": 0, "netout": 0,
	}
	set := func(when bool, key string, value any) {
		if when {
			row[key] = value
		}
	}
	set(v.container, "type", "lxc")
	set(v.container && !v.config.On("cores") && v.config.On("cpulimit"), "cpus", v.config["cpulimit"])
	set(v.container, "swap", 0)
	set(v.container, "maxswap", int64(v.config.Int("swap", 0))*mib)
	set(full, "qmpstatus", cmp.Or(v.qmpStatus, s.status))
	set(full && v.prelaunch, "qmpstatus", "prelaunch")
	set(s.template, "template", 1)
	set(v.running(), "pid", 100_000+v.id%100_000)
	set(v.config.On("lock"), "lock", v.config["lock"])
	set(v.config.Has("tags"), "tags", v.config["tags"])
	set(v.config.On("balloon"), "balloon_min", int64(v.config.Int("balloon", 0))*mib)
	set(v.config.On("balloon"), "shares", v.config.Int("shares", 1000))
	set(slices.ContainsFunc([]string{"serial0", "serial1", "serial2", "serial3"}, v.config.Has), "serial", 1)
	set(c.version == Version84 || v.container, "diskread", 0)
	set(c.version == Version84 || v.container, "diskwrite", 0)
	set(c.version == Version91 && !v.container, "memhost", s.memory)
	for _, kind := range []string{"cpusome", "cpufull", "iosome", "iofull", "memorysome", "memoryfull"} {
		set(c.version == Version91 && v.running(), "pressure"+kind, 0)
	}
	return row
}

func (c *Cluster) readVMStatus(r *request) (any, error) {
	v, err := r.vm(r.vmid())
	if err != nil {
		return nil, err
	}
	row := c.statusRow(v, !v.container)
	if row["ha"] = (object{"managed": 0}); c.haManaged(v.id) {
		row["ha"] = object{"managed": 1, "state": c.vmHAState(v.id)}
	}
	if vga := v.file.Option("vga"); vga != nil {
		if row["clipboard"] = nil; vga.Has("clipboard") {
			row["clipboard"] = vga["clipboard"]
		}
		if strings.HasPrefix(vga["type"], "qxl") || strings.HasPrefix(vga["type"], "virtio") {
			row["spice"] = 1
		}
	}
	if v.file.Option("agent").On("enabled") {
		row["agent"] = 1
	}
	return row, nil
}
