package provision

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// listing is the cluster's resources as read at one moment. It is shared, and never changed.
type listing struct {
	proxmox.Resources
	began generation
	// storagesUnread are the nodes whose own list of storages was needed, and could not be read.
	storagesUnread []string
}

func (l *listing) guest(vmid int) (proxmox.GuestResource, bool) {
	i, ok := slices.BinarySearchFunc(l.Guests, vmid, func(g proxmox.GuestResource, vmid int) int {
		return cmp.Compare(g.VMID, vmid)
	})
	if !ok {
		return proxmox.GuestResource{}, false
	}
	return l.Guests[i], true
}

func (l *listing) has(vmid int) bool {
	_, ok := l.guest(vmid)
	return ok
}

// offline is false for a member that merely sends no figures, whose API may well answer.
func (l *listing) offline(node string) bool {
	return slices.ContainsFunc(l.Nodes, func(n proxmox.NodeResource) bool {
		return n.Name == node && n.State == proxmox.NodeOffline
	})
}

func (l *listing) onlineNodes() []string {
	var nodes []string
	for _, n := range l.Nodes {
		if n.State != proxmox.NodeOffline {
			nodes = append(nodes, n.Name)
		}
	}
	return nodes
}

// storageFor chooses repeatably among a node's storages for a kind of file: a shared one if there is one.
func (l *listing) storageFor(node string, content proxmox.Content) (string, error) {
	var local string
	for _, s := range l.Storages {
		if s.Node == node && s.Active && slices.Contains(s.Content, content) {
			if s.Shared {
				return s.Name, nil
			}
			local = cmp.Or(local, s.Name)
		}
	}
	if local == "" {
		return "", retry.Later.Errorf("%s has no active storage with the content type %q that this caller can see: "+
			"add the type to one, as with `pvesm set local --content %[2]s,…`", node, content)
	}
	return local, nil
}

// isShared is false for a storage that the caller cannot see.
func (l *listing) isShared(storage string) bool {
	return slices.ContainsFunc(l.Storages, func(s proxmox.StorageResource) bool { return s.Name == storage && s.Shared })
}

// storageKey is the same on all nodes for a shared storage, as its lock is.
func (l *listing) storageKey(node, storage string) string {
	if l.isShared(storage) {
		return storage
	}
	return fmt.Sprintf("%s/%s", node, storage)
}

// guests returns the rows of those IDs that are listed.
func (l *listing) guests(vmids ...int) []proxmox.GuestResource {
	var rows []proxmox.GuestResource
	for _, vmid := range vmids {
		if row, ok := l.guest(vmid); ok {
			rows = append(rows, row)
		}
	}
	return rows
}

// storagesWith lists the active storages of online nodes that take a content type, a shared one once.
func (l *listing) storagesWith(content proxmox.Content) []proxmox.StorageResource {
	var found []proxmox.StorageResource
	seen := map[string]bool{}
	for _, s := range l.Storages {
		if !s.Active || l.offline(s.Node) || !slices.Contains(s.Content, content) || (s.Shared && seen[s.Name]) {
			continue
		}
		seen[s.Name] = true
		found = append(found, s)
	}
	return found
}

// storage returns a storage as a node sees it.
func (l *listing) storage(node, name string) (proxmox.StorageResource, bool) {
	i := slices.IndexFunc(l.Storages, func(s proxmox.StorageResource) bool { return s.Node == node && s.Name == name })
	if i < 0 {
		return proxmox.StorageResource{}, false
	}
	return l.Storages[i], true
}
