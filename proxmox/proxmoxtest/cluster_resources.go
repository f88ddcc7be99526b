package proxmoxtest

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// resourceList is a reply that stands until anything else happens in the cluster. With that, and with JSON written by
// hand, ten thousand guests cost a client's benchmark little.
type resourceList struct {
	question resourceQuestion
	rows     json.RawMessage
}

type resourceQuestion struct {
	user, kind string
	ahead      bool
}

func (c *Cluster) listResources(r *request) (any, error) {
	ahead := c.published().readsAhead() && slices.ContainsFunc(slices.Collect(maps.Keys(c.vms)), c.unpublished)
	if question := (resourceQuestion{r.user, r.text("type"), ahead}); question != c.lastList.question {
		c.lastList = resourceList{question, c.renderResources(r, ahead)}
	}
	return c.lastList.rows, nil
}

// unpublished is true for a VM whose figures the next cycle will bring for the first time.
func (c *Cluster) unpublished(vmid int) bool {
	_, known := c.statistics.vms[vmid]
	return !known && !c.node(c.vms[vmid].node).down
}

func (c *Cluster) renderResources(r *request, ahead bool) json.RawMessage {
	wanted := func(kind string) bool { return !r.has("type") || r.text("type") == kind }
	out := []byte{'['}
	add := func(rows []object) {
		for _, row := range rows {
			out = append(append(out, encodeJSON(row)...), ',')
		}
	}
	if wanted("pool") {
		add(c.poolRows(r))
	}
	if wanted("vm") {
		out = c.appendVMRows(out, r, ahead)
	}
	if wanted("node") {
		add(c.nodeRows(r))
	}
	if wanted("storage") {
		add(c.storageRows(r))
	}
	if !r.has("type") || r.text("type") == "sdn" && c.version == Version84 {
		add(c.zoneRows(r))
	}
	if len(out) > 1 {
		out = out[:len(out)-1]
	}
	return append(out, ']')
}

func (c *Cluster) poolRows(r *request) (rows []object) {
	for _, name := range slices.Sorted(maps.Keys(c.pools)) {
		if r.can("/pool/"+name, "Pool.Audit") {
			rows = append(rows, object{"id": "/pool/" + name, "pool": name, "type": "pool"})
		}
	}
	return rows
}

func (c *Cluster) appendVMRows(out []byte, r *request, ahead bool) []byte {
	out = slices.Grow(out, 320*len(c.vms))
	seesAll := r.canEverywhere("/vms", "VM.Audit")
	for _, vmid := range slices.Sorted(maps.Keys(c.vms)) {
		if !seesAll && !r.can(vmPath(vmid), "VM.Audit") {
			continue
		}
		v := c.vms[vmid]
		if ahead && c.unpublished(vmid) {
			out = appendGuest(out, v, c.renderVMStatistics(v.statistics(time.Now())))
		} else {
			out = c.appendVMRow(out, v)
		}
		out = appendField(out[:len(out)-1], "lock", v.config["lock"])
		out = appendField(out, "tags", v.config["tags"])
		out = appendField(out, "hastate", c.vmHAState(vmid))
		if name := c.vmPools[vmid]; name != "" && r.can("/pool/"+name, "Pool.Audit") {
			out = appendField(out, "pool", name)
		}
		out = append(out, "},"...)
	}
	return out
}

// appendVMRow writes a guest as a pool lists it. The resource list adds lock, tags, pool and HA state.
func (c *Cluster) appendVMRow(out []byte, v *vm) []byte {
	return appendGuest(out, v, c.statistics.vms[v.id].fields)
}

func appendGuest(out []byte, v *vm, figures []byte) []byte {
	kind := v.kind().apiName()
	out = append(append(append(out, `{"id":"`...), kind...), '/')
	out = append(strconv.AppendInt(out, int64(v.id), 10), `","vmid":`...)
	out = strconv.AppendInt(out, int64(v.id), 10)
	out = append(appendField(appendField(out, "type", kind), "node", v.node), ',')
	if figures != nil {
		return append(append(out, figures...), '}')
	}
	return append(out, `"status":"unknown"}`...)
}

// appendField adds a text to a JSON object, unless it is empty.
func appendField(out []byte, name, value string) []byte {
	if value == "" {
		return out
	}
	out = append(append(append(out, `,"`...), name...), `":`...)
	if strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		return append(out, encodeJSON(value)...)
	}
	return append(append(append(out, '"'), value...), '"')
}

func (c *Cluster) nodeRows(r *request) (rows []object) {
	for _, n := range c.nodes {
		row := c.nodeRow(r, n)
		if state := c.nodeHAState(n.Name); state != "" {
			row["hastate"] = state
		}
		if !n.down {
			row["cgroup-mode"] = 2
		}
		rows = append(rows, row)
	}
	return rows
}

func (c *Cluster) nodeRow(r *request, n *node) object {
	row := object{"id": "node/" + n.Name, "node": n.Name, "type": "node", "status": "unknown"}
	p, known := c.statistics.nodes[n]
	audits := r.can("/nodes/"+n.Name, "Sys.Audit")
	if known {
		row["status"], row["level"] = "online", ""
	}
	if known && audits {
		row["maxcpu"], row["maxmem"], row["maxdisk"] = n.CPUs, n.MemoryBytes, hostDisk
	}
	if n.down {
		row["status"] = "offline"
	} else if known && audits {
		row["cpu"], row["mem"], row["disk"], row["uptime"] = p.cpu, p.memory, hostDiskUsed, int(c.uptime(p.at).Seconds())
	}
	return row
}

func (c *Cluster) storageRows(r *request) (rows []object) {
	for _, s := range c.storages {
		if !r.can("/storage/"+s.Name, "Datastore.Audit") {
			continue
		}
		for _, n := range c.nodes {
			if s.enabledOn(n.Name) {
				rows = append(rows, c.storageRow(s, n))
			}
		}
	}
	return rows
}

func (c *Cluster) storageRow(s *storage, n *node) object {
	row := object{
		"id": "storage/" + n.Name + "/" + s.Name, "storage": s.Name, "node": n.Name, "type": "storage",
		"plugintype": s.Type, "status": "unknown", "shared": flag(s.Shared), "content": strings.Join(s.Content, ","),
	}
	if used, known := c.statistics.nodes[n].storageUsed[s]; known {
		row["status"], row["maxdisk"], row["disk"] = "available", s.SizeBytes, used
	}
	return row
}

// zoneRows lists the zone of the plain bridges, whose type differs between the versions.
func (c *Cluster) zoneRows(r *request) (rows []object) {
	if !r.can("/sdn/zones/localnetwork", "SDN.Audit") {
		return nil
	}
	for _, n := range c.nodes {
		row := object{"id": "sdn/" + n.Name + "/localnetwork", "type": "sdn", "sdn": "localnetwork"}
		if c.version == Version91 {
			row = object{
				"id": "network/" + n.Name + "/zone/localnetwork", "type": "network", "network": "localnetwork",
				"network-type": "zone",
			}
		}
		row["node"], row["status"] = n.Name, "ok"
		rows = append(rows, row)
	}
	return rows
}
