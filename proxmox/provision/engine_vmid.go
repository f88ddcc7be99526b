package provision

import (
	"context"
	"fmt"
	"slices"

	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// chooseID returns the VMID that a new guest gets: the first of the window that has no guest and owns no volume. A
// volume's owner need not exist, as with those of a storage plug-in, and is destroyed with a guest that attaches it.
//
// If every free ID owns volumes, it takes one whose volumes hold no data, or the one ID that the spec allows. It then
// sets c.leftovers.
func (r *run[G]) chooseID(ctx context.Context, c *candidates[G]) (int, error) {
	owned, err := r.finder.volumesByOwner(ctx, c.cluster)
	if err != nil {
		return 0, err
	}
	var owning []int
	for _, vmid := range c.window {
		if slices.Contains(c.vacated, vmid) {
			return vmid, nil
		}
		if c.cluster.has(vmid) || slices.Contains(c.hidden, vmid) || r.isForVolumes(vmid, owned[vmid]) {
			continue
		}
		if len(owned[vmid]) > 0 && len(owning) == 0 { // they may have gone with their guest since
			if owned, err = r.p.inventory.volumesByOwner(ctx, c.cluster, r.p.inventory.now()); err != nil {
				return 0, err
			}
		}
		if len(owned[vmid]) == 0 {
			return vmid, nil
		}
		// They may be those of a clone that began after the listing, which may be ours.
		free, err := r.p.client.Cluster.IDFree(ctx, vmid)
		if err != nil {
			return 0, err
		}
		if !free {
			return 0, retry.Conflict.Errorf("the VMID %d has just been taken", vmid)
		}
		owning = append(owning, vmid)
	}

	ids := r.target.ids
	for _, vmid := range owning {
		if ids.First == ids.Last || !slices.ContainsFunc(owned[vmid], ownedVolume.mayHoldData) {
			c.leftovers = owned[vmid]
			return vmid, nil
		}
	}
	switch {
	case len(owning) > 0:
		return 0, fmt.Errorf("%w: those of %s that have no guest own volumes, such as %s; remove those, or widen VMIDRange",
			ErrRangeFull, Range(ids), owned[owning[0]][0].id)
	case r.target.fixedID != 0 && r.isForVolumes(r.target.fixedID, owned[r.target.fixedID]):
		return 0, fmt.Errorf("%w: named volumes belong to %d, so no guest may have it", ErrRangeFull, r.target.fixedID)
	case r.target.fixedID != 0:
		return 0, fmt.Errorf("%w: %d is another guest's", ErrRangeFull, r.target.fixedID)
	}
	return 0, fmt.Errorf("%w: all of %s are taken, so widen VMIDRange", ErrRangeFull, Range(ids))
}

// isForVolumes reports a VMID that named volumes belong to, or that the owner's would. A guest's destroy could take them.
func (r *run[G]) isForVolumes(vmid int, owned []ownedVolume) bool {
	isReserved := vmid == stored.VolumeVMID(r.target.id.Owner) && r.target.fixedID == 0
	return isReserved || slices.ContainsFunc(owned, func(v ownedVolume) bool { return stored.IsNamedVolume(v.id) })
}
