package proxmoxtest

import (
	"maps"
	"slices"
	"strings"
)

func roleRoutes() []route {
	const one = "/access/roles/{roleid}"
	modify := needs("/access", "Sys.Modify")
	return []route{
		{method: "GET", path: "/access/roles", handle: (*Cluster).listRoles},
		{method: "POST", path: "/access/roles", allow: modify, handle: (*Cluster).createRole,
			params: params{"roleid": stringParam().required(), "privs": listParam()}},
		{method: "GET", path: one, handle: (*Cluster).readRole},
		{method: "PUT", path: one, allow: modify, handle: (*Cluster).updateRole,
			params: params{"privs": listParam(), "append": boolParam().requires("privs")}},
		{method: "DELETE", path: one, allow: modify, handle: (*Cluster).deleteRole},
	}
}

func (c *Cluster) listRoles(*request) (any, error) {
	builtIn, rows := builtInRoles(c.version), []object{}
	for _, name := range slices.Sorted(maps.Keys(c.access.roles)) {
		_, special := builtIn[name]
		privileges := slices.Compact(slices.Sorted(slices.Values(c.access.roles[name])))
		rows = append(rows, object{"roleid": name, "privs": strings.Join(privileges, ","), "special": flag(special)})
	}
	return rows, nil
}

func (c *Cluster) readRole(r *request) (any, error) {
	privileges, exists := c.access.roles[r.text("roleid")]
	if !exists {
		return nil, failf("role '%s' does not exist", r.text("roleid"))
	}
	held := object{}
	for _, name := range privileges {
		held[name] = 1
	}
	return held, nil
}

func (a *access) privilegesIn(r *request) ([]string, error) {
	privileges := splitList(r.text("privs"))
	if err := addEach(privileges, a.checkPrivilege); err != nil {
		return nil, badParam("privs", "invalid format - %v\n", err)
	}
	return privileges, nil
}

func (c *Cluster) createRole(r *request) (any, error) {
	name := r.text("roleid")
	privileges, err := c.access.privilegesIn(r)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(strings.ToUpper(name), "PVE") {
		return nil, badParam("roleid", "cannot use role ID starting with the (case-insensitive) 'PVE' namespace")
	}
	if _, exists := c.access.roles[name]; exists {
		return nil, failf("create role failed: role '%s' already exists", name)
	}
	c.access.roles[name] = privileges
	return nil, nil
}

// checkCustomRole fails unless a role exists and is not built in.
func (c *Cluster) checkCustomRole(name, action, participle string) error {
	if _, builtIn := builtInRoles(c.version)[name]; builtIn {
		return failf("auto-generated role '%s' cannot be %s", name, participle)
	}
	if _, exists := c.access.roles[name]; !exists {
		return failf("%s role failed: role '%s' does not exist", action, name)
	}
	return nil
}

func (c *Cluster) updateRole(r *request) (any, error) {
	name := r.text("roleid")
	privileges, err := c.access.privilegesIn(r)
	if err != nil {
		return nil, err
	}
	if err := c.checkCustomRole(name, "update", "modified"); err != nil {
		return nil, err
	}
	if r.flag("append") {
		privileges = append(privileges, c.access.roles[name]...)
	}
	c.access.roles[name] = privileges
	return nil, nil
}

func (c *Cluster) deleteRole(r *request) (any, error) {
	name := r.text("roleid")
	if err := c.checkCustomRole(name, "delete", "deleted"); err != nil {
		return nil, err
	}
	delete(c.access.roles, name)
	c.access.revoke(func(e aclEntry) bool { return e.role == name })
	return nil, nil
}
