package proxmoxtest

import "slices"

// groupMark starts a group's name where it is the subject of a grant.
const groupMark = "@"

func groupRoutes() []route {
	allocate := needs("/access/groups", "Group.Allocate")
	return []route{
		{method: "POST", path: "/access/groups", allow: allocate, handle: (*Cluster).createGroup,
			params: params{"groupid": stringParam().required(), "comment": stringParam()}},
		{method: "DELETE", path: "/access/groups/{groupid}", allow: allocate, handle: (*Cluster).deleteGroup},
	}
}

func (c *Cluster) createGroup(r *request) (any, error) {
	name := r.text("groupid")
	if c.access.groups[name] {
		return nil, failf("create group failed: group '%s' already exists", name)
	}
	c.access.groups[name] = true
	return nil, nil
}

func (c *Cluster) deleteGroup(r *request) (any, error) {
	a, name := &c.access, r.text("groupid")
	if !a.groups[name] {
		return nil, failf("delete group failed: group '%s' does not exist", name)
	}
	delete(a.groups, name)
	for _, u := range a.users {
		u.groups = slices.DeleteFunc(u.groups, func(group string) bool { return group == name })
	}
	a.revoke(func(e aclEntry) bool { return e.subject == groupMark+name })
	return nil, nil
}
