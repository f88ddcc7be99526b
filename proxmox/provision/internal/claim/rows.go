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

// Resemblance is how much a row says about a guest whose config cannot be read.
type Resemblance int

// The resemblances.
const (
	Other     Resemblance = iota // it belongs to another identity, or to none
	Uncertain                    // it looks as a fresh clone does
	Ours                         // it has the identity's tags or name
)

// Resembles judges a guest that cannot be read, so that an offline node need not hold up all others.
func Resembles(row proxmox.GuestResource, all []proxmox.GuestResource, id stored.Identity) Resemblance {
	tagged := stored.TaggedIdentity(row.Tags)
	switch {
	case tagged == id || strings.EqualFold(row.Name, id.Name):
		return Ours
	case !Nameless(row):
		return Other
	case tagged.Name == "":
		return Uncertain
	}
	// Tags that a second guest has too may be a template's, which a fresh clone still has.
	if slices.ContainsFunc(all, func(other proxmox.GuestResource) bool {
		return other.VMID != row.VMID && stored.TaggedIdentity(other.Tags) == tagged
	}) {
		return Uncertain
	}
	return Other
}

// Unaccounted reports a row whose tags and name do not agree on an identity. Its notes may still hold a mark: a
// rollback takes away a name and tags, and keeps the notes.
func Unaccounted(row proxmox.GuestResource) bool {
	name := stored.NameTag.Label(row.Tags)
	return name == "" || (!Nameless(row) && !strings.EqualFold(row.Name, name))
}
