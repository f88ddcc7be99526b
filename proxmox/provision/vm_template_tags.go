package provision

import (
	"slices"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// soughtByTags reports a search in which further tags may mean another image.
func (t Template) soughtByTags() bool { return len(t.Tags) > 0 && t.VMID == 0 }

// furtherTags returns those that were not asked for. A node's name is what tells true copies apart, so it is none.
func (t Template) furtherTags(l *listing, tags []string) []string {
	return slices.DeleteFunc(cleanTags(stored.UserTags(tags)), func(tag string) bool {
		return slices.Contains(t.Tags, tag) ||
			slices.ContainsFunc(l.Nodes, func(n proxmox.NodeResource) bool { return strings.EqualFold(n.Name, tag) })
	})
}

// passedOver returns the test for a template that another matches more closely. It goes by the listing, so that
// "debian-13;staging" does not step in while the node of "debian-13" is offline.
func (t Template) passedOver(l *listing) func(proxmox.GuestResource) bool {
	var matches [][]string
	for _, row := range l.Guests {
		if t.soughtByTags() && row.Template && t.mayBe(row) {
			matches = append(matches, t.furtherTags(l, row.Tags))
		}
	}
	return func(row proxmox.GuestResource) bool {
		own := t.furtherTags(l, row.Tags)
		return slices.ContainsFunc(matches, func(other []string) bool {
			return len(other) < len(own) && !slices.ContainsFunc(other, func(tag string) bool { return !slices.Contains(own, tag) })
		})
	}
}

// checkAlike refuses matches that differ in both their names and their tags, since nothing says that they are one image.
func checkAlike(l *listing, t Template, copies []*vmRecord) error {
	first := copies[0]
	for _, m := range copies[1:] {
		sameName := strings.EqualFold(m.Name, first.Name)
		if t.soughtByTags() && !sameName && !slices.Equal(t.furtherTags(l, m.Tags), t.furtherTags(l, first.Tags)) {
			return retry.Permanent.Errorf("%w: the templates %d (%s) and %d (%s) both have %s, but differ in their names and other tags: "+
				"say which is meant, or give true copies one name", proxmox.ErrInvalid, first.Ref.ID, first.Name, m.Ref.ID, m.Name, t)
		}
	}
	return nil
}
