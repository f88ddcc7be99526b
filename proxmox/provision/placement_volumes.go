package provision

import (
	"context"
	"fmt"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
)

// addAttachments keeps a VM to the nodes that have its volumes and ISOs, and asks for room for the volumes to be made.
func (p *Provisioner) addAttachments(ctx context.Context, w *placementRequest) error {
	for _, a := range w.spec.attachments {
		switch {
		case a.detach || a.isHostDisk(): // the spec names the node of a host disk
		case a.isNamed():
			if err := p.addNamedVolume(ctx, w, a); err != nil {
				return err
			}
		default:
			w.Storages = append(w.Storages, placement.StorageNeed{Storage: a.storage})
			w.imports = append(w.imports, disks.VolumeID(a.file))
		}
	}
	return nil
}

func (p *Provisioner) addNamedVolume(ctx context.Context, w *placementRequest, a attachment) error {
	search, err := p.searchVolumes(ctx, w.cluster.began)
	if err != nil {
		return err
	}
	volume, err := search.locate(a, false)
	if err != nil {
		return err
	}
	w.Storages = append(w.Storages, placement.StorageNeed{Storage: a.storage, Content: placement.ContentImages})
	if volume.ID == "" {
		w.Disks = append(w.Disks, placement.Disk{Name: a.String(), SizeBytes: int64(a.size), Storage: a.storage})
		return nil
	}
	for _, node := range w.cluster.Nodes {
		if checkNode(volume, node.Name) != nil {
			w.ruleOut(node.Name, placement.CauseStorage, "does not have %s, which is local to %s", a, volume.Node)
		}
	}
	return nil
}

// attachmentsFingerprint is what of the attachments bears on a VM's place.
func (g *desired) attachmentsFingerprint() (parts []string) {
	for _, a := range g.attachments {
		parts = append(parts, fmt.Sprint(a.key, a.file, a.storage, a.size, a.detach))
	}
	return parts
}
