package proxmoxtest

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

func accessRoutes() []route {
	login := params{
		"username": stringParam().maxLen(64).required(), "password": stringParam().required(),
		"realm": stringParam().maxLen(32), "otp": stringParam(), "tfa-challenge": stringParam(), "new-format": boolParam(),
	}
	acl := params{
		"path": stringParam().required(), "roles": listParam().required(), "users": listParam(), "tokens": listParam(),
		"groups": listParam(), "propagate": boolParam(), "delete": boolParam(),
	}
	return slices.Concat([]route{
		{method: "POST", path: "/access/ticket", allow: refuseTokens("/access/ticket"), params: login, handle: (*Cluster).createTicket},
		{method: "GET", path: "/access/permissions", handle: (*Cluster).listPermissions,
			params: params{"path": stringParam(), "userid": stringParam()}},
		{method: "PUT", path: "/access/acl", allow: needs("{path}", "Permissions.Modify"), params: acl,
			handle: (*Cluster).updateACL},
		{method: "GET", path: "/access/acl", handle: (*Cluster).listACL},
	}, userRoutes(), groupRoutes(), roleRoutes(), tokenRoutes())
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

func (c *Cluster) listACL(r *request) (any, error) {
	rows := []object{}
	for _, at := range slices.Sorted(maps.Keys(c.access.acl)) {
		if !r.can("/access", "Sys.Audit") && !r.can(at, "Permissions.Modify") {
			continue
		}
		for _, e := range c.access.acl[at] {
			kind := "user"
			name, isGroup := strings.CutPrefix(e.subject, groupMark)
			if isGroup {
				kind = "group"
			} else if strings.Contains(name, "!") {
				kind = "token"
			}
			rows = append(rows, object{"path": at, "type": kind, "ugid": name, "roleid": e.role, "propagate": flag(e.propagate)})
		}
	}
	return rows, nil
}

// aclPath matches the trees in which a role can be granted. The real server also limits their depth.
var aclPath = regexp.MustCompile(`^/((access|mapping|nodes|pool|sdn|storage|vms)(/[\w.-]+)*)?$`)

func (c *Cluster) updateACL(r *request) (any, error) {
	a := &c.access
	subjects, roles := splitList(r.text("users")+","+r.text("tokens")), splitList(r.text("roles"))
	for _, group := range splitList(r.text("groups")) {
		subjects = append(subjects, groupMark+group)
	}
	if len(subjects) == 0 {
		const fault = "either 'users', 'groups' or 'tokens' is required."
		return nil, badParams(map[string]string{"users": fault, "groups": fault, "tokens": fault})
	}
	if !r.flag("delete") && !aclPath.MatchString(path.Clean("/"+r.text("path"))) {
		return nil, badParam("path", "invalid ACL path '%s'", r.text("path"))
	}
	for _, role := range roles {
		if _, known := a.roles[role]; !known {
			return nil, failf("ACL update failed: role '%s' does not exist", role)
		}
	}
	for _, subject := range subjects {
		if err := a.checkSubject(subject); err != nil {
			return nil, failf("ACL update failed: %v", err)
		}
	}
	for _, subject := range subjects {
		for _, role := range roles {
			a.setACL(r.text("path"), aclEntry{subject, role, r.flagOr("propagate", true)}, !r.flag("delete"))
		}
	}
	return nil, nil
}

func (a *access) checkSubject(subject string) error {
	switch group, isGroup := strings.CutPrefix(subject, groupMark); {
	case isGroup && !a.groups[group]:
		return failf("group '%s' does not exist", group)
	case strings.Contains(subject, "!"):
		_, err := a.token(subject)
		return err
	case !isGroup && a.users[subject] == nil:
		return failf("user '%s' does not exist", subject)
	}
	return nil
}
