package history

import (
	"bytes"
	"strings"

	"github.com/pvekit/pvekit/proxmox/provision"
)

func pickSeedPolicy(d dice) provision.SeedPolicy {
	return pick(d, "", "", provision.SeedIgnore, provision.SeedRedeliver, provision.SeedRedeliver)
}

// replaces reports whether the settings have a reason to replace a VM of that origin.
func (s settings) replaces(o origin) bool {
	if s.Origin.Generation == "" {
		o.Generation = ""
	}
	switch s.OnChange {
	case provision.SeedIgnore:
		o.Seed, o.User = s.Origin.Seed, s.Origin.User
	case provision.SeedRedeliver:
		o.User = s.Origin.User
	default:
	}
	return o != s.Origin
}

// hasSeed reports whether a VM whose seed is to be delivered again has that of the settings, as far as it has one.
func (w *world) hasSeed(m *machine, set settings) bool {
	notes := m.Config["description"]
	removed := strings.Contains(notes, " seed-state=")
	if set.OnChange != provision.SeedRedeliver || set.Origin.Seed == "" || removed || !strings.Contains(notes, " source=") {
		return true
	}
	if set.Origin.Seed == "native" {
		return m.Config["ciuser"] == set.Origin.User
	}
	for _, value := range m.Config {
		for id := range strings.SplitSeq(value, ",") {
			id = strings.TrimPrefix(id, "user=")
			holdsUserData := strings.Contains(id, "/pvekit1-") && (strings.HasSuffix(id, ".iso") || strings.HasSuffix(id, "-user.yaml"))
			if v, exists := w.cluster.Volume(m.Node, id); holdsUserData && exists && !bytes.Contains(v.Data, []byte("[id "+set.Origin.User+"]")) {
				return false
			}
		}
	}
	return true
}
