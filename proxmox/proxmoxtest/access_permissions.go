package proxmoxtest

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
)

func accessRoutes() []route {
	const tokenPath = "/access/users/{userid}/token/{tokenid}"
	login := params{
		"username": stringParam().maxLen(64).required(), "password": stringParam().required(),
		"realm": stringParam().maxLen(32), "otp": stringParam(), "tfa-challenge": stringParam(), "new-format": boolParam(),
	}
	acl := params{
		"path": stringParam().required(), "roles": listParam().required(), "users": listParam(), "tokens": listParam(),
		"propagate": boolParam(), "delete": boolParam(),
	}
	return []route{
		{method: "POST", path: "/access/ticket", allow: refuseTokens, params: login, handle: (*Cluster).createTicket},
		{method: "GET", path: "/access/permissions", handle: (*Cluster).listPermissions,
			params: params{"path": stringParam(), "userid": stringParam()}},
		{method: "PUT", path: "/access/acl", allow: needs("{path}", "Permissions.Modify"), params: acl,
			handle: (*Cluster).updateACL},
		{method: "POST", path: "/access/roles", allow: needs("/access", "Sys.Modify"), handle: (*Cluster).createRole,
			params: params{"roleid": stringParam().required(), "privs": listParam()}},
		{method: "DELETE", path: "/access/roles/{roleid}", allow: needs("/access", "Sys.Modify"),
			handle: (*Cluster).deleteRole},
		{method: "POST", path: tokenPath, allow: mayManageTokens, handle: (*Cluster).createToken,
			params: params{"comment": stringParam(), "expire": intParam().atLeast(0), "privsep": boolParam()}},
		{method: "DELETE", path: tokenPath, allow: mayManageTokens, handle: (*Cluster).deleteToken},
	}
}

// privilegesAt maps each privilege that is held to whether it propagates.
func (c *Cluster) privilegesAt(subject, at string) map[string]int {
	privileges := map[string]int{}
	for _, name := range c.access.roles["Administrator"] {
		if held, propagates := c.privilege(subject, at, name); held {
			privileges[name] = flag(propagates)
		}
	}
	return privileges
}

func (c *Cluster) listPermissions(r *request) (any, error) {
	subject := cmp.Or(r.text("userid"), r.user)
	if subject != r.user && !strings.HasPrefix(subject, r.user+"!") {
		if err := r.require("/access", "Sys.Audit"); err != nil {
			return nil, err
		}
	}
	if at := r.text("path"); at != "" {
		return object{at: c.privilegesAt(subject, path.Clean("/"+at))}, nil
	}
	paths := strings.Fields("/ /access /access/groups /nodes /pool /sdn /storage /vms")
	paths = slices.AppendSeq(paths, maps.Keys(c.access.acl))
	for vmid := range c.vmPools {
		paths = append(paths, vmPath(vmid))
	}
	for _, p := range c.pools {
		for _, name := range p.storages {
			paths = append(paths, "/storage/"+name)
		}
	}
	all := object{}
	for _, at := range paths {
		if privileges := c.privilegesAt(subject, at); len(privileges) > 0 {
			all[at] = privileges
		}
	}
	return all, nil
}

func (c *Cluster) updateACL(r *request) (any, error) {
	a := &c.access
	subjects, roles := splitList(r.text("users")+","+r.text("tokens")), splitList(r.text("roles"))
	if len(subjects) == 0 {
		return nil, badParam("users", "either 'users', 'groups' or 'tokens' is required.")
	}
	for _, role := range roles {
		if _, known := a.roles[role]; !known {
			return nil, failf("ACL update failed: role '%s' does not exist", role)
		}
	}
	for _, subject := range subjects {
		if a.users[subject] == nil && a.tokens[subject] == nil {
			return nil, failf("ACL update failed: user '%s' does not exist", subject)
		}
	}
	for _, subject := range subjects {
		for _, role := range roles {
			a.setACL(r.text("path"), aclEntry{subject, role, r.flagOr("propagate", true)}, !r.flag("delete"))
		}
	}
	return nil, nil
}

func (c *Cluster) createRole(r *request) (any, error) {
	name, privileges := r.text("roleid"), splitList(r.text("privs"))
	if err := addEach(privileges, c.access.checkPrivilege); err != nil {
		return nil, badParam("privs", "invalid format - %v\n", err)
	}
	if _, exists := c.access.roles[name]; exists {
		return nil, failf("create role failed: role '%s' already exists", name)
	}
	c.access.roles[name] = privileges
	return nil, nil
}

func (c *Cluster) deleteRole(r *request) (any, error) {
	name := r.text("roleid")
	if _, builtIn := builtInRoles(c.version)[name]; builtIn {
		return nil, failf("auto-generated role '%s' cannot be deleted", name)
	}
	if _, exists := c.access.roles[name]; !exists {
		return nil, failf("delete role failed: role '%s' does not exist", name)
	}
	delete(c.access.roles, name)
	return nil, nil
}

func mayManageTokens(r *request) error {
	if r.user == r.text("userid") {
		return nil
	}
	return r.require("/access/groups", "User.Modify")
}

func (c *Cluster) createToken(r *request) (any, error) {
	id := r.text("userid") + "!" + r.text("tokenid")
	if c.access.users[r.text("userid")] == nil {
		return nil, failf("no such user ('%s')", r.text("userid"))
	}
	if c.access.tokens[id] != nil {
		return nil, badParam("tokenid", "Token already exists.")
	}
	t := &token{secret: newSecret(), separated: r.flagOr("privsep", true), expires: int64(r.number("expire"))}
	c.access.tokens[id] = t
	info := object{"privsep": 1}
	for _, name := range []string{"privsep", "expire", "comment"} {
		if r.has(name) {
			info[name] = r.text(name)
		}
	}
	return object{"full-tokenid": id, "value": t.secret, "info": info}, nil
}

func (c *Cluster) deleteToken(r *request) (any, error) {
	id := r.text("userid") + "!" + r.text("tokenid")
	if c.access.tokens[id] == nil {
		return nil, failf("no such token '%s' for user '%s'", r.text("tokenid"), r.text("userid"))
	}
	c.access.removeToken(id)
	return nil, nil
}
