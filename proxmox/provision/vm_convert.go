package provision

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
)

// makeTemplate converts the VM. Proxmox saves the flag first and then converts each disk, so the flag alone does not
// show that the work is done.
func (g *desired) makeTemplate(s *observed) ([]step, error) {
	if g.op != opEnsureTemplate {
		return nil, nil
	}
	convert := func(description, storage string, send func(context.Context, *proxmox.VMService) (proxmox.UPID, error)) step {
		return step{
			phase:          PhaseConfiguring,
			changes:        []Change{{Field: "Source", Description: description, Impact: s.impact(true)}},
			storageLockKey: s.cluster.storageKey(s.Ref.Node, storage),
			harm:           &harm{kind: claim.Alters, guest: s.Guest},
			do:             func(ctx context.Context, e env) (result, error) { return started(send(ctx, e.client.VMs)) },
		}
	}
	if !s.Template {
		return []step{convert("turn it into a template", s.bootStorage(), func(ctx context.Context, vms *proxmox.VMService) (proxmox.UPID, error) {
			return vms.MakeTemplate(ctx, s.Ref)
		})}, nil
	}
	var steps []step
	for drive := range s.config.Disks.All() {
		if volume, _ := drive.Volume(); s.isUnconverted(drive) {
			description := fmt.Sprintf("turn %s into a base volume", drive.Slot())
			steps = append(steps, convert(description, volume.Storage(), func(ctx context.Context, vms *proxmox.VMService) (proxmox.UPID, error) {
				return vms.MakeTemplateDisk(ctx, s.Ref, drive.Slot())
			}))
		}
	}
	return steps, nil
}

func (s *observed) isUnconverted(drive disks.Drive) bool {
	volume, _ := drive.Volume()
	owner, _ := volume.Owner()
	if !drive.IsDisk() || drive.Slot().Bus() == disks.Unused || owner != s.Ref.ID || strings.HasPrefix(path.Base(volume.Name()), "base-") {
		return false
	}
	// Plain LVM and iSCSI have no base volumes, and nothing is known of other makers' plug-ins.
	storage, _ := s.cluster.storage(s.Ref.Node, volume.Storage())
	return slices.Contains([]string{"btrfs", "cifs", "dir", "glusterfs", "lvmthin", "nfs", "rbd", "zfs", "zfspool"}, storage.Type)
}
