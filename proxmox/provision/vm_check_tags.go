package provision

import (
	"slices"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// ownTags returns the provisioner's tags for a VM with this mark. Without tags, those that it has stay, since taking
// one off needs the same permission as putting it on.
func (g *desired) ownTags(have *proxmox.VMConfig, m stored.Mark) []string {
	if !g.untagged {
		return m.Tags()
	}
	return slices.DeleteFunc(slices.Clone(have.Tags), func(tag string) bool { return !stored.IsOwnTag(tag) })
}
