package proxmoxtest

import (
	"maps"
	"slices"
	"strings"
)

func tokenRoutes() []route {
	const all = "/access/users/{userid}/token"
	const one = all + "/{tokenid}"
	settings := params{
		"tokenid": stringParam().pattern(`[A-Za-z][A-Za-z0-9._-]+`).required(),
		"comment": stringParam(), "expire": intParam().atLeast(0), "privsep": boolParam(),
	}
	return []route{
		{method: "GET", path: all, allow: mayManageTokens, handle: (*Cluster).listTokens},
		{method: "GET", path: one, allow: mayManageTokens, handle: (*Cluster).readToken},
		{method: "POST", path: one, allow: mayManageTokens, params: settings, handle: (*Cluster).createToken},
		{method: "PUT", path: one, allow: mayManageTokens, params: settings, handle: (*Cluster).updateToken},
		{method: "DELETE", path: one, allow: mayManageTokens, handle: (*Cluster).deleteToken},
	}
}

func mayManageTokens(r *request) error {
	if r.user == r.text("userid") || r.can("/access/groups", "User.Modify") {
		return nil
	}
	return deniedf("")
}

func tokenID(r *request) string { return r.text("userid") + "!" + r.text("tokenid") }

func (a *access) token(id string) (*token, error) {
	owner, name, _ := strings.Cut(id, "!")
	if a.tokens[id] == nil {
		return nil, failf("no such token '%s' for user '%s'", name, owner)
	}
	return a.tokens[id], nil
}

func (t *token) describe() object {
	o := object{"privsep": flag(t.separated), "expire": t.expires}
	if t.comment != "" {
		o["comment"] = t.comment
	}
	return o
}

// tokensOf describes a user's tokens, by name.
func (a *access) tokensOf(owner string) map[string]object {
	tokens := map[string]object{}
	for id, t := range a.tokens {
		if name, owned := strings.CutPrefix(id, owner+"!"); owned {
			tokens[name] = t.describe()
		}
	}
	return tokens
}

func (a *access) tokenRows(owner string) (rows []object) {
	tokens := a.tokensOf(owner)
	for _, name := range slices.Sorted(maps.Keys(tokens)) {
		tokens[name]["tokenid"] = name
		rows = append(rows, tokens[name])
	}
	return rows
}

func (c *Cluster) listTokens(r *request) (any, error) {
	if _, err := c.access.user(r.text("userid")); err != nil {
		return nil, err
	}
	return append([]object{}, c.access.tokenRows(r.text("userid"))...), nil
}

func (c *Cluster) readToken(r *request) (any, error) {
	t, err := c.access.token(tokenID(r))
	if err != nil {
		return nil, err
	}
	return t.describe(), nil
}

// change returns the token's settings as a write does: what was sent comes back as text.
func (t *token) change(r *request) object {
	t.separated = r.flagOr("privsep", t.separated)
	if r.has("expire") {
		t.expires = int64(r.number("expire"))
	}
	if r.has("comment") {
		t.comment = r.text("comment")
	}
	info := t.describe()
	for _, name := range []string{"privsep", "expire"} {
		if r.has(name) {
			info[name] = r.text(name)
		}
	}
	return info
}

func (c *Cluster) createToken(r *request) (any, error) {
	if _, err := c.access.user(r.text("userid")); err != nil {
		return nil, err
	}
	if c.access.tokens[tokenID(r)] != nil {
		return nil, badParam("tokenid", "Token already exists.")
	}
	t := &token{secret: newSecret(), separated: true}
	c.access.tokens[tokenID(r)] = t
	info := t.change(r)
	if !r.has("expire") {
		delete(info, "expire")
	}
	return object{"full-tokenid": tokenID(r), "value": t.secret, "info": info}, nil
}

func (c *Cluster) updateToken(r *request) (any, error) {
	t, err := c.access.token(tokenID(r))
	if err != nil {
		return nil, err
	}
	return t.change(r), nil
}

func (c *Cluster) deleteToken(r *request) (any, error) {
	if _, err := c.access.token(tokenID(r)); err != nil {
		return nil, err
	}
	c.access.removeToken(tokenID(r))
	return nil, nil
}
