package proxmoxtest

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// userTexts are a user's fields of free text, with their greatest lengths.
var userTexts = map[string]int{"comment": 2048, "email": 254, "firstname": 1024, "lastname": 1024}

func userRoutes() []route {
	const one = "/access/users/{userid}"
	update := params{"enable": boolParam(), "expire": intParam().atLeast(0), "groups": listParam()}
	for name, length := range userTexts {
		update[name] = stringParam().maxLen(length)
	}
	create := maps.Clone(update)
	create["userid"], create["password"] = stringParam().maxLen(64).required(), stringParam().maxLen(64)
	update["append"] = boolParam().requires("groups")
	return []route{
		{method: "GET", path: "/access/users", params: params{"enabled": boolParam(), "full": boolParam()},
			protected: true, handle: (*Cluster).listUsers},
		{method: "POST", path: "/access/users", allow: mayAllocateUser, params: create, handle: (*Cluster).createUser},
		{method: "GET", path: one, allow: needsAny("/access/groups", "User.Modify", "Sys.Audit"), handle: (*Cluster).readUser},
		{method: "PUT", path: one, allow: needs("/access/groups", "User.Modify"), params: update, handle: (*Cluster).updateUser},
		{method: "DELETE", path: one, allow: mayAllocateUser, handle: (*Cluster).deleteUser},
		{method: "PUT", path: "/access/password", allow: refuseTokens("/access/password"),
			params: params{"userid": stringParam().maxLen(64).required(), "password": stringParam().maxLen(64).required()},
			handle: func(*Cluster, *request) (any, error) {
				return nil, failf("the simulator changes a password only through Cluster.AddUser")
			}},
	}
}

func mayAllocateUser(r *request) error {
	if err := r.require("/access/realm/"+realmOf(r.text("userid")), "Realm.AllocateUser"); err != nil {
		return err
	}
	return r.require("/access/groups", "User.Modify")
}

func realmOf(name string) string { return name[strings.LastIndexByte(name, '@')+1:] }

func (a *access) user(name string) (*user, error) {
	if a.users[name] == nil {
		return nil, failf("no such user ('%s')", name)
	}
	return a.users[name], nil
}

// refusal says why a user cannot log in, or nothing.
func (u *user) refusal(name string) error {
	if u.disabled {
		return unauthorizedf("user '%s' is disabled", name)
	}
	if u.expires != 0 && u.expires < time.Now().Unix() {
		return unauthorizedf("user '%s' access expired", name)
	}
	return nil
}

func (u *user) describe() object {
	o := object{"enable": flag(!u.disabled), "expire": u.expires}
	for name, text := range u.texts {
		if text != "" {
			o[name] = text
		}
	}
	return o
}

func (c *Cluster) listUsers(r *request) (any, error) {
	a, rows := &c.access, []object{}
	for _, name := range slices.Sorted(maps.Keys(a.users)) {
		u := a.users[name]
		visible := name == r.user || r.can("/access/groups", "User.Modify", "Sys.Audit")
		if !visible || (r.has("enabled") && r.flag("enabled") == u.disabled) {
			continue
		}
		row := u.describe()
		row["userid"] = name
		if realm := realmOf(name); realm == "pam" || realm == "pve" {
			row["realm-type"] = realm
		}
		if r.flag("full") {
			row["groups"], row["tokens"] = strings.Join(u.groups, ","), a.tokenRows(name)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func (c *Cluster) readUser(r *request) (any, error) {
	u, err := c.access.user(r.text("userid"))
	if err != nil {
		return nil, err
	}
	o := u.describe()
	o["groups"], o["tokens"] = append([]string{}, u.groups...), nil
	if tokens := c.access.tokensOf(r.text("userid")); len(tokens) > 0 {
		o["tokens"] = tokens
	}
	return o, nil
}

func (c *Cluster) createUser(r *request) (any, error) {
	name := r.text("userid")
	switch {
	case !strings.Contains(name, "@") || strings.ContainsAny(name, ":/ "):
		return nil, badParam("userid", "invalid format - value '%s' does not look like a valid user name\n", name)
	case r.has("password") && len(r.text("password")) < 8:
		return nil, badParam("password", "value must be at least 8 characters long")
	case c.access.users[name] != nil:
		return nil, failf("create user failed: user '%s' already exists", name)
	}
	u := &user{password: r.text("password")}
	if err := c.access.changeUser(u, r); err != nil {
		return nil, failf("create user failed: %v", err)
	}
	c.access.users[name] = u
	return nil, nil
}

func (c *Cluster) updateUser(r *request) (any, error) {
	u, err := c.access.user(r.text("userid"))
	if err != nil {
		return nil, err
	}
	if err := c.access.changeUser(u, r); err != nil {
		return nil, failf("update user failed: %v", err)
	}
	return nil, nil
}

func (a *access) changeUser(u *user, r *request) error {
	groups := splitList(r.text("groups"))
	for _, group := range groups {
		if _, exists := a.groups[group]; !exists {
			return failf("no such group '%s'", group)
		}
	}
	if r.flag("append") || !r.has("groups") {
		groups = append(groups, u.groups...)
	}
	u.groups = slices.Compact(slices.Sorted(slices.Values(groups)))
	u.disabled = !r.flagOr("enable", !u.disabled)
	if r.has("expire") {
		u.expires = int64(r.number("expire"))
	}
	if u.texts == nil {
		u.texts = map[string]string{}
	}
	for name := range userTexts {
		if r.has(name) {
			u.texts[name] = strings.TrimSpace(r.text(name))
		}
	}
	return nil
}

func (c *Cluster) deleteUser(r *request) (any, error) {
	a, name := &c.access, r.text("userid")
	if _, err := a.user(name); err != nil {
		return nil, err
	}
	for token := range a.tokensOf(name) {
		a.removeToken(name + "!" + token)
	}
	a.revoke(func(e aclEntry) bool { return e.subject == name })
	delete(a.users, name)
	return nil, nil
}
