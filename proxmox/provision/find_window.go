package provision

import (
	"context"
	"slices"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
)

// windowEdge is how many guests without tags are read at each end of a crowded window. One of the identity's is made
// at the first free ID, which in a window that has not changed since is at one of its ends.
const windowEdge = 8

// windowRows returns the guests of the window whose configs must be read. That is all of them, unless the call would
// make the guest: no other may miss one, since it would call it gone.
//
// For a creation, a crowded window is narrowed to the guests that may be the identity's. A listed name may be that of an
// earlier guest with the ID, so the nodes are asked for the current names.
func (f *finder[G]) windowRows(ctx context.Context, c *candidates[G]) ([]proxmox.GuestResource, error) {
	rows := slices.DeleteFunc(c.cluster.guests(c.window...), func(row proxmox.GuestResource) bool { return !f.kind.holds(row) })
	var nodes []string
	for _, row := range rows {
		if !slices.Contains(nodes, row.Node) && !c.cluster.offline(row.Node) {
			nodes = append(nodes, row.Node)
		}
	}
	if !f.target.creates() || f.p.untagged || len(rows) <= 2*windowEdge+len(nodes) {
		return rows, nil
	}
	current, err := f.currentRows(ctx, c.cluster, nodes)
	if err != nil {
		return nil, err
	}
	var read, unaccounted []proxmox.GuestResource
	for _, row := range rows {
		now, ok := current[row.Ref()]
		switch {
		case !ok || claim.Undecided(now.Lock) || claim.Nameless(now) || claim.Resembles(now, nil, c.ID) == claim.Ours:
			read = append(read, row)
		case claim.Unaccounted(now):
			unaccounted = append(unaccounted, row)
		}
	}
	if len(unaccounted) <= maxUnaccounted {
		return append(read, unaccounted...), nil
	}
	edges := slices.Concat(unaccounted[:windowEdge], unaccounted[len(unaccounted)-windowEdge:])
	return append(read, slices.DeleteFunc(edges, func(row proxmox.GuestResource) bool { return f.others[row.VMID] })...), nil
}

// currentRows asks each node for its guests. Calls that have the same listing share the answers.
func (f *finder[G]) currentRows(ctx context.Context, l *listing, nodes []string) (map[proxmox.VMRef]proxmox.GuestResource, error) {
	lists := readEach(ctx, nodeRefs(nodes), nodeOfRef, nodeTimeout, func(ctx context.Context, ref proxmox.VMRef) ([]proxmox.GuestResource, error) {
		return f.kind.rowsOn(ctx, ref.Node, l.began)
	})
	current := map[proxmox.VMRef]proxmox.GuestResource{}
	for _, list := range lists {
		if list.err != nil {
			return nil, list.err
		}
		for _, row := range list.value {
			current[row.Ref()] = row
		}
	}
	return current, nil
}
