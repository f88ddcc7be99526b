package claim

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// Nameless reports a row for which the listing has no name, as for a guest that is new or whose node is offline.
func Nameless(row proxmox.GuestResource) bool {
	id := strconv.Itoa(row.VMID)
	return row.Name == "" || row.Name == "VM "+id || row.Name == "CT"+id
}

// Likely picks the rows whose tags or listed name suggest the identity. They only say whose config to read.
func Likely(rows []proxmox.GuestResource, id stored.Identity, window []int) []proxmox.GuestResource {
	owner, name := stored.OwnerTag.For(id.Owner), stored.NameTag.For(id.Name)
	var likely []proxmox.GuestResource
	for _, row := range rows {
		switch {
		case slices.Contains(row.Tags, name):
			if slices.Contains(row.Tags, owner) || stored.OwnerTag.Label(row.Tags) == "" {
				likely = append(likely, row)
			}
		case strings.EqualFold(row.Name, id.Name), slices.Contains(window, row.VMID) && Nameless(row):
			likely = append(likely, row)
		}
	}
	return likely
}

// BelongsToOtherIdentity judges a guest that cannot be read, so that an offline node need not hold up all others.
func BelongsToOtherIdentity(row proxmox.GuestResource, all []proxmox.GuestResource, id stored.Identity) bool {
	tagged := stored.TaggedIdentity(row.Tags)
	switch {
	case tagged == id || strings.EqualFold(row.Name, id.Name):
		return false
	case !Nameless(row):
		return true
	}
	// Tags that a second guest has too may be a template's, which a fresh clone still has.
	return tagged.Name != "" && !slices.ContainsFunc(all, func(other proxmox.GuestResource) bool {
		return other.VMID != row.VMID && stored.TaggedIdentity(other.Tags) == tagged
	})
}
