package provision

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/qemuconf"
	"github.com/pvekit/pvekit/proxmox"
)

func (c *vmCheck) checkSize(context.Context) {
	node := c.s.cluster.nodeRow(c.node)
	if !node.Known {
		return
	}
	cpus, memoryMiB := size(c.config)
	if cpus > node.CPUs && c.matters("cores", "sockets") {
		c.cannotRun(TopicCapacity, invalid("the VM would have %d CPUs, and Proxmox starts none with more than the %d of %s", cpus, node.CPUs, c.node))
	}
	// Swap may make up for the rest. So a VM that has had this much, or that the policy allows, may try.
	if memory := disks.Size(memoryMiB) * disks.MiB; memory > disks.Size(node.MemoryBytes) && c.matters("memory") {
		c.add(problem{
			topic:   TopicCapacity,
			err:     invalid("the VM would have %d MiB of memory, and %s has %d in all", memoryMiB, c.node, disks.Size(node.MemoryBytes)/disks.MiB),
			warning: !c.g.endsRunning(c.s) || !c.changes("memory"),
		})
	}
}

var pinnedMachine = regexp.MustCompile(`^pc(?:-(i440fx|q35))?-(\d+\.\d+)`)

func (c *vmCheck) checkMachine(ctx context.Context) {
	machine := c.config.Machine.Type
	pinned := pinnedMachine.FindStringSubmatch(machine)
	if pinned == nil || (!c.changesOption("machine", "type") && c.create == nil) {
		return
	}
	types, ok := c.machineTypes(ctx, c.node)
	var versions []string
	for _, t := range types {
		if match := pinnedMachine.FindStringSubmatch(t.ID); match != nil && !slices.Contains(versions, match[2]) {
			versions = append(versions, match[2])
		}
	}
	if ok && !slices.Contains(versions, pinned[2]) {
		c.cannotRun(TopicNode, invalid("%s cannot run the machine type %s: its QEMU has the versions %s", c.node, machine, strings.Join(versions, ", ")))
	}
}

func (c *vmCheck) checkBridges(ctx context.Context) {
	for _, n := range sortedKeys(c.config.NICs) {
		key, bridge := fmt.Sprint("net", n), c.config.NICs[n].Bridge
		changed := c.changesOption(key, "bridge")
		// Placement has chosen a new VM's node by its bridges. Those that the caller may not use are not listed.
		if bridge == "" || c.create != nil || (!changed && (!c.starts || !c.seesBridge(bridge))) {
			continue
		}
		listed, ok := c.bridges(ctx, c.node)
		var names []string
		for _, b := range listed {
			names = append(names, b.Name)
		}
		if !ok || slices.Contains(names, bridge) {
			continue
		}
		err := missing(proxmox.ObjectOther, "%s: %s has no bridge or vnet %q that this caller can see; it has %q", key, c.node, bridge, names)
		// A bridge that was made outside Proxmox is not listed either, and trying a start costs nothing.
		mayTry := !changed && !c.restarts && c.g.config.NICs[n].Bridge == ""
		failsWrite := changed && c.g.isContainer() // Proxmox stores it, and then fails every write
		c.add(problem{topic: TopicBridge, err: err, warning: !failsWrite && (mayTry || !c.g.endsRunning(c.s))})
	}
}

func (c *vmCheck) seesBridge(bridge string) bool {
	return c.holds(bridgePrefix+bridge, "SDN.Use", "SDN.Audit") && c.holds("/sdn/zones/any/"+bridge, "SDN.Use", "SDN.Audit")
}

// mappingOf returns the kind and the name of the mapping that a key uses, if it uses one.
func mappingOf(key, value string) (kind, name string) {
	switch {
	case strings.HasPrefix(key, "hostpci"):
		return "pci", qemuconf.Options(key, value)["mapping"]
	case strings.HasPrefix(key, "usb"):
		return "usb", qemuconf.Options(key, value)["mapping"]
	}
	return "", ""
}

func (c *vmCheck) checkMappings(ctx context.Context) {
	for _, key := range sortedKeys(c.values) {
		kind, name := mappingOf(key, c.values[key])
		if name == "" || c.node == "" || !c.matters(key) {
			continue
		}
		mappings, ok := c.mappings(ctx, kind)
		i := slices.IndexFunc(mappings, func(m proxmox.DeviceMapping) bool { return m.Name == name })
		switch {
		case i >= 0 && !slices.Contains(mappings[i].Nodes(), c.node):
			c.cannotRun(TopicNode, missing(proxmox.ObjectOther, "%s: the mapping %q has no device on %s", key, name, c.node))
		case ok && i < 0 && c.holds("/mapping/"+kind+"/"+name, "Mapping.Use", "Mapping.Audit"):
			c.cannotRun(TopicNode, missing(proxmox.ObjectOther, "%s: there is no mapping %q", key, name))
		}
	}
}
