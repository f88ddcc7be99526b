package proxmoxtest

import (
	"strconv"
	"strings"
	"time"
)

const clusterName = "lab"

func clusterRoutes() []route {
	return []route{
		{method: "GET", path: "/version", handle: (*Cluster).readVersion},
		{method: "GET", path: "/cluster/status", allow: needs("/", "Sys.Audit"), protected: true,
			handle: (*Cluster).clusterStatus},
		{method: "GET", path: "/cluster/resources", handle: (*Cluster).listResources,
			params: params{"type": enumParam("vm", "storage", "node", "sdn")}},
		{method: "GET", path: "/cluster/nextid", params: params{"vmid": vmidParam()}, handle: (*Cluster).nextID},
		{method: "GET", path: "/cluster/log", params: params{"max": intParam().atLeast(1)}, handle: (*Cluster).readClusterLog},
		{method: "GET", path: "/nodes", handle: (*Cluster).listNodes},
		{method: "GET", path: "/nodes/{node}/version", handle: (*Cluster).readVersion},
		{method: "GET", path: "/nodes/{node}/status", allow: needs("/nodes/{node}", "Sys.Audit"),
			handle: (*Cluster).nodeStatus},
		{method: "GET", path: "/nodes/{node}/certificates/info", handle: (*Cluster).certificateInfo},
	}
}

// release gives the versions of pve-manager and the kernel.
func (v Version) release() (manager, commit, kernel string) {
	if v == Version84 {
		return "8.4.0", "ec58e45e1bcdf2ac", "6.8.12-9-pve"
	}
	return "9.1.1", "42db4a6cf33dac83", "6.17.2-1-pve"
}

func (c *Cluster) readVersion(*request) (any, error) {
	manager, commit, _ := c.version.release()
	return object{"version": manager, "release": c.version, "repoid": commit}, nil
}

func (c *Cluster) clusterStatus(r *request) (any, error) {
	var rows []object
	standalone := len(c.nodes) == 1
	if !standalone {
		rows = append(rows, object{
			"type": "cluster", "id": "cluster", "name": clusterName, "nodes": len(c.nodes), "version": 1,
			"quorate": flag(c.quorate()),
		})
	}
	for _, n := range c.nodes {
		rows = append(rows, object{
			"type": "node", "id": "node/" + n.Name, "name": n.Name, "nodeid": n.id - flag(standalone), "ip": n.ip,
			"online": flag(!n.down), "local": flag(n == r.via), "level": "",
		})
	}
	return rows, nil
}

// nextID reserves nothing, and answers with a string.
func (c *Cluster) nextID(r *request) (any, error) {
	if r.has("vmid") {
		if c.vms[r.number("vmid")] != nil {
			return nil, badParam("vmid", "VM %d already exists", r.number("vmid"))
		}
		return r.text("vmid"), nil
	}
	vmid := 100
	for c.vms[vmid] != nil {
		vmid++
	}
	return strconv.Itoa(vmid), nil
}

func (c *Cluster) listNodes(r *request) (any, error) {
	c.published()
	var rows []object
	for _, n := range c.nodes {
		row := c.nodeRow(r, n)
		row["ssl_fingerprint"] = fingerprint(n.listed)
		rows = append(rows, row)
	}
	return rows, nil
}

func (c *Cluster) nodeStatus(r *request) (any, error) {
	n, now := r.node, time.Now()
	var load nodeLoad
	for _, v := range c.vms {
		if v.node == n.Name {
			load = load.with(v.statistics(now))
		}
	}
	load = load.on(n)
	manager, commit, kernel := c.version.release()
	memory := object{"total": n.MemoryBytes, "used": load.memory, "free": n.MemoryBytes - load.memory}
	if c.version == Version91 {
		memory["available"] = memory["free"]
	}
	const diskFree, build = hostDisk - hostDiskUsed, "#1 SMP PREEMPT_DYNAMIC"
	average := strconv.FormatFloat(load.cpu*float64(n.CPUs), 'f', 2, 64)
	return object{
		"cpu": load.cpu, "idle": 0, "wait": 0, "loadavg": []string{average, average, average},
		"uptime": int(c.uptime(now).Seconds()), "memory": memory, "ksm": object{"shared": 0},
		"swap":   object{"total": 0, "used": 0, "free": 0},
		"rootfs": object{"total": hostDisk, "used": hostDiskUsed, "free": diskFree, "avail": diskFree},
		"cpuinfo": object{
			"model": "AMD EPYC", "cpus": n.CPUs, "cores": n.CPUs, "sockets": 1, "mhz": "2445.406", "user_hz": 100,
			"hvm": "1", "flags": strings.Join(n.CPUFlags, " "),
		},
		"boot-info": object{"mode": "legacy-bios"}, "pveversion": "pve-manager/" + manager + "/" + commit,
		"kversion":       "Linux " + kernel + " " + build,
		"current-kernel": object{"sysname": "Linux", "release": kernel, "version": build, "machine": "x86_64"},
	}, nil
}
