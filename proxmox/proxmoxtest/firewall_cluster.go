package proxmoxtest

import (
	"maps"
	"slices"
	"strings"
)

// datacenterFirewall is the cluster's firewall file: its switch, and the names of its security groups.
type datacenterFirewall struct {
	options section
	groups  []string
}

func datacenterFirewallRoutes() []route {
	const options, groups = "/cluster/firewall/options", "/cluster/firewall/groups"
	group := stringParam().pattern(`[A-Za-z][A-Za-z0-9_-]+`).maxLen(18).required()
	return []route{
		{method: "GET", path: options, allow: needs("/", "Sys.Audit"), handle: (*Cluster).readDatacenterFirewall},
		{
			method: "PUT", path: options, allow: needs("/", "Sys.Modify"), handle: (*Cluster).setDatacenterFirewall,
			params: params{"enable": intParam().atLeast(0), "digest": sectionEdits["digest"]},
		},
		{method: "GET", path: groups, handle: (*Cluster).listSecurityGroups},
		{method: "POST", path: groups, allow: needs("/", "Sys.Modify"), params: params{"group": group}, handle: (*Cluster).createSecurityGroup},
	}
}

func (c *Cluster) readDatacenterFirewall(*request) (any, error) {
	options := c.ops.datacenterFirewall.options
	return options.reply(digestOf(options), "enable"), nil
}

func (c *Cluster) setDatacenterFirewall(r *request) (any, error) {
	return underClusterLock(r, "firewall-cluster", "", func() error {
		f := &c.ops.datacenterFirewall
		if err := checkUnmodified(r, digestOf(f.options)); err != nil {
			return err
		}
		options := section{}
		maps.Copy(options, f.options)
		f.options = options.take(r, "enable")
		return nil
	})
}

func (c *Cluster) listSecurityGroups(*request) (any, error) {
	groups, rows := c.ops.datacenterFirewall.groups, []object{}
	for _, name := range groups {
		rows = append(rows, object{"group": name, "digest": digestOf(groups)})
	}
	return rows, nil
}

// createSecurityGroup stores the name in lower case, which is how Proxmox reads its file back.
func (c *Cluster) createSecurityGroup(r *request) (any, error) {
	return underClusterLock(r, "firewall-cluster", "", func() error {
		f, name := &c.ops.datacenterFirewall, r.text("group")
		if slices.Contains(f.groups, name) {
			return badParam("group", "Security group '%s' already exists", name)
		}
		f.groups = slices.Compact(slices.Sorted(slices.Values(append(f.groups, strings.ToLower(name)))))
		return nil
	})
}
