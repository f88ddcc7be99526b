package proxmoxtest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// VNet is an SDN network, which a NIC can use as its bridge.
type VNet struct {
	// Name is what a NIC gives as its bridge.
	Name string
	// Zone is the SDN zone that it belongs to.
	Zone string
	// Nodes are the nodes of its zone. Nil means all of them.
	Nodes []string
	// Tag is its VLAN or VXLAN ID. Zero means none.
	Tag int
	// VLANAware lets the NICs on it use VLAN tags of their own.
	VLANAware bool
}

// Mapping is a named PCI or USB device that VMs can ask for.
type Mapping struct {
	// Name is what a VM gives as "mapping=".
	Name string
	// Nodes names a node once for each such device that it has.
	Nodes []string
}

// Replication is a job that copies a VM's disks to another node. It is listed, and copies nothing.
type Replication struct {
	// VMID is the VM whose disks are copied.
	VMID int
	// Target is the node that gets the copies.
	Target string
}

func (c *Cluster) addVNet(spec VNet) error {
	if spec.Name == "" || spec.Zone == "" {
		return fmt.Errorf("vnet %q needs a name and a zone", spec.Name)
	}
	spec.Nodes = slices.Clone(spec.Nodes)
	c.ops.vnets = append(c.ops.vnets, spec)
	return addEach(spec.Nodes, c.checkNode)
}

func (c *Cluster) addMapping(kind string, spec Mapping) error {
	spec.Nodes = slices.Clone(spec.Nodes)
	c.ops.mappings[kind] = append(c.ops.mappings[kind], spec)
	return addEach(spec.Nodes, c.checkNode)
}

func (c *Cluster) addReplication(spec Replication) error {
	if c.vms[spec.VMID] == nil {
		return fmt.Errorf("replication of %d: no such VM", spec.VMID)
	}
	c.ops.replications = append(c.ops.replications, spec)
	return c.checkNode(spec.Target)
}

func (v VNet) reaches(node string) bool { return v.Nodes == nil || slices.Contains(v.Nodes, node) }

// bridgeZone is the zone under which a bridge or vnet has its ACLs.
func (c *Cluster) bridgeZone(bridge string) string {
	if i := slices.IndexFunc(c.ops.vnets, func(v VNet) bool { return v.Name == bridge }); i >= 0 {
		return c.ops.vnets[i].Zone
	}
	return "localnetwork"
}

func (c *Cluster) hasBridge(node, bridge string) bool {
	return slices.Contains(c.node(node).Bridges, bridge) ||
		slices.ContainsFunc(c.ops.vnets, func(v VNet) bool { return v.Name == bridge && v.reaches(node) })
}

func (c *Cluster) mappedOn(kind, name, node string) (exists, onNode bool) {
	i := slices.IndexFunc(c.ops.mappings[kind], func(m Mapping) bool { return m.Name == name })
	return i >= 0, i >= 0 && slices.Contains(c.ops.mappings[kind][i].Nodes, node)
}

func (c *Cluster) replicated(vmid int) bool {
	return slices.ContainsFunc(c.ops.replications, func(job Replication) bool { return job.VMID == vmid })
}

func inventoryRoutes() []route {
	const devices, bridges = "bridge bond eth alias vlan ", "OVSBridge OVSBond OVSPort OVSIntPort vnet any_bridge any_local_bridge"
	kind := enumParam(strings.Fields(devices + "fabric " + bridges + " include_sdn")...).on84(enumParam(strings.Fields(devices + bridges)...))
	check := params{"check-node": nodeParam()}
	return []route{
		{method: "GET", path: "/nodes/{node}/network", params: params{"type": kind}, handle: (*Cluster).listNetworks},
		{
			method: "GET", path: "/cluster/sdn/vnets", params: params{"pending": boolParam(), "running": boolParam()},
			handle: (*Cluster).listVNets,
		},
		{method: "GET", path: "/cluster/mapping/pci", params: check, handle: listsMappings("pci", "checks")},
		{method: "GET", path: "/cluster/mapping/usb", params: check, handle: listsMappings("usb", "errors")},
		{method: "GET", path: "/cluster/replication", handle: (*Cluster).listReplications},
		{
			method: "GET", path: "/nodes/{node}/replication", params: params{"guest": vmidParam()}, protected: true,
			handle: (*Cluster).listReplicationStates,
		},
	}
}

// seesBridge is true with a right on the bridge or on one of its VLANs.
func (c *Cluster) seesBridge(r *request, bridge string) bool {
	path := "/sdn/zones/" + c.bridgeZone(bridge) + "/" + bridge
	return slices.ContainsFunc(append(slices.Collect(maps.Keys(c.access.acl)), path), func(p string) bool {
		return (p == path || strings.HasPrefix(p, path+"/")) && r.can(p, "SDN.Audit", "SDN.Use")
	})
}

// listNetworks shows vnets only to a filter that asks for them.
func (c *Cluster) listNetworks(r *request) (any, error) {
	asks := func(filters ...string) bool { return slices.Contains(filters, r.text("type")) }
	rows := []object{}
	if asks("", "eth", "include_sdn") {
		rows = append(rows, object{
			"iface": "eno1", "type": "eth", "active": 1, "exists": 1, "method": "manual", "families": []string{"inet"},
		})
	}
	for i, name := range r.node.Bridges {
		if asks("", "bridge", "any_bridge", "any_local_bridge", "include_sdn") && c.seesBridge(r, name) {
			row := object{
				"iface": name, "type": "bridge", "active": 1, "autostart": 1, "method": "manual", "bridge_ports": "",
			}
			if ip := r.node.ip.String(); i == 0 {
				maps.Copy(row,
					object{"method": "static", "address": ip, "netmask": "8", "cidr": ip + "/8", "bridge_ports": "eno1"})
			}
			rows = append(rows, row)
		}
	}
	for _, v := range c.ops.vnets {
		if asks("vnet", "any_bridge", "include_sdn") && v.reaches(r.node.Name) && c.seesBridge(r, v.Name) {
			rows = append(rows,
				object{"iface": v.Name, "type": "vnet", "active": "1", "ipam": 0, "vlanaware": flag(v.VLANAware)})
		}
	}
	return rows, nil
}

// listVNets hides a vnet from a caller who may only use it.
func (c *Cluster) listVNets(r *request) (any, error) {
	rows := []object{}
	for _, v := range c.ops.vnets {
		row := object{"vnet": v.Name, "zone": v.Zone, "type": "vnet", "digest": digestOf(c.ops.vnets)}
		if v.Tag != 0 {
			row["tag"] = v.Tag
		}
		if v.VLANAware {
			row["vlanaware"] = 1
		}
		if r.can("/sdn/zones/"+v.Zone+"/"+v.Name, "SDN.Audit", "SDN.Allocate") {
			rows = append(rows, row)
		}
	}
	return rows, nil
}

func listsMappings(kind, findingsKey string) func(*Cluster, *request) (any, error) {
	return func(c *Cluster, r *request) (any, error) {
		rows, digest := []object{}, digestOf(c.ops.mappings[kind])
		for _, m := range c.ops.mappings[kind] {
			row := object{"id": m.Name, "type": kind, "map": m.devices(kind), "digest": digest}
			if node := r.text("check-node"); slices.Contains(m.Nodes, node) {
				row[findingsKey] = []object{}
			} else if node != "" {
				row[findingsKey] = []object{{"severity": "warning", "message": "No mapping for node " + node + "."}}
			}
			if r.can("/mapping/"+kind+"/"+m.Name, "Mapping.Modify", "Mapping.Use", "Mapping.Audit") {
				rows = append(rows, row)
			}
		}
		return rows, nil
	}
}

func (m Mapping) devices(kind string) []string {
	devices := []string{}
	for i, node := range m.Nodes {
		device := fmt.Sprintf("id=1af4:1100,node=%s,path=1-%d", node, i+1)
		if kind == "pci" {
			device = fmt.Sprintf("id=1af4:1100,iommugroup=%d,node=%s,path=0000:%02x:00.0,subsystem-id=1af4:0001", i+1,
				node, i+1)
		}
		devices = append(devices, device)
	}
	return devices
}

func (c *Cluster) replicationRows(r *request) []object {
	rows, numbers := []object{}, map[int]int{}
	for _, job := range c.ops.replications {
		if v := c.vms[job.VMID]; v != nil && r.can(vmPath(v.id), "VM.Audit") {
			rows = append(rows, object{
				"id": fmt.Sprintf("%d-%d", v.id, numbers[v.id]), "guest": v.id, "jobnum": numbers[v.id], "type": "local",
				"source": v.node, "target": job.Target,
			})
		}
		numbers[job.VMID]++
	}
	return rows
}

func (c *Cluster) listReplications(r *request) (any, error) { return c.replicationRows(r), nil }

func (c *Cluster) listReplicationStates(r *request) (any, error) {
	const period = 15 * 60
	rows := slices.DeleteFunc(c.replicationRows(r), func(row object) bool {
		return row["source"] != r.node.Name || r.has("guest") && row["guest"] != r.number("guest")
	})
	for _, row := range rows {
		last := c.started.Unix()
		maps.Copy(row, object{
			"vmtype": c.kindOf(row["guest"].(int)).apiName(), "last_sync": last, "last_try": last, "next_sync": last + period,
			"fail_count": 0, "duration": 1.5,
		})
	}
	return rows, nil
}
