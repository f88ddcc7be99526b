package proxmoxtest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

func reportRoutes() []route {
	mayAudit := func(r *request) error { return r.require(r.expand("/nodes/{node}"), "Sys.Audit") }
	return []route{{method: "GET", path: "/nodes/{node}/report", allow: mayAudit, protected: true, handle: (*Cluster).nodeReport}}
}

// nodeReport has a few of the real report's sections: the host's name, the guests' notes and LVM's tables.
func (c *Cluster) nodeReport(r *request) (any, error) {
	var text strings.Builder
	node := r.node.Name
	fmt.Fprintf(&text, "\n==== general system info ====\n\n# hostname\n%s\n\n==== info about virtual guests ====\n", node)
	for _, vmid := range slices.Sorted(maps.Keys(c.vms)) {
		if v := c.vms[vmid]; v.node == node {
			fmt.Fprintf(&text, "\n# cat /etc/pve/qemu-server/%d.conf\n", vmid)
			for line := range strings.Lines(v.config["description"]) {
				fmt.Fprintf(&text, "#%s\n", strings.TrimSuffix(line, "\n"))
			}
		}
	}
	const row = "  %-20s %-10s %-10s %9s %s\n"
	text.WriteString("\n==== info about volumes ====\n\n# pvs\n\n# lvs\n")
	fmt.Fprintf(&text, row, "LV", "VG", "Attr", "LSize", "Pool")
	gigabytes := func(bytes int64) string { return fmt.Sprintf("%.2fg", float64(bytes)/float64(gib)) }
	for _, s := range c.storages {
		if s.Type != StorageLVMThin || !s.activeOn(node) {
			continue
		}
		group, pool, zero := s.typeOptions()["vgname"], s.typeOptions()["thinpool"], "z"
		if s.NoZeroing {
			zero = "-"
		}
		fmt.Fprintf(&text, row, pool, group, "twi-aot"+zero+"--", gigabytes(s.SizeBytes), "")
		for _, v := range s.list(node) {
			fmt.Fprintf(&text, row, v.name, group, "Vwi-a-t"+zero+"--", gigabytes(v.size), pool)
		}
	}
	text.WriteString("\n# vgs\n")
	return text.String(), nil
}
