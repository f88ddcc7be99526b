package history

// theme is what a history has beside VMs that are made, changed and destroyed.
type theme struct{ containers, replacement, fleet bool }

// themeOf goes by the seed, so that a short run has every theme.
func themeOf(seed uint64) theme {
	return []theme{
		{}, {containers: true}, {replacement: true}, {}, {replacement: true, fleet: true},
		{}, {containers: true}, {replacement: true}, {containers: true, replacement: true}, {containers: true, replacement: true, fleet: true},
	}[seed%10]
}

func (th theme) identities(d dice) []identity {
	ids := []identity{{owner: "prod", name: "web"}, {owner: "prod", name: "db"}, {owner: "test", name: pick(d, "web", "ci")}}
	switch {
	case th.fleet:
		ids = append(ids, identity{owner: "prod", name: "cache"})
	case d.percent(40):
		ids = pick(d, ids[:1], ids[:2], []identity{ids[0], ids[2]})
	}
	if !th.containers {
		return ids
	}
	for i := range ids {
		ids[i].container = i == 0 || d.percent(40)
	}
	if last := len(ids) - 1; last > 0 && d.percent(40) {
		ids[last] = identity{owner: "prod", name: "web"} // a VM with the name of a container
	}
	return ids
}
