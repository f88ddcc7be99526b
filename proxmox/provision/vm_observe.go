package provision

import (
	"context"
	"errors"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/firewall"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// observed is all that the list of steps depends on, beside the spec.
type observed struct {
	*vmRecord
	cluster *listing
	status  proxmox.VMStatus
	ha      *proxmox.HAResource // read only where a step may depend on it
	haRules []proxmox.HARule    // likewise
	image   disks.VolumeID      // that an unbuilt VM imports
	// poolHidden says that the listing shows no pool because the caller may not see it.
	poolHidden bool
	// seenUnbuilt says that the VM was built during this call, so its seed has just been stored.
	seenUnbuilt bool
	// used says that someone has put the VM to use while it was half built.
	used bool
	// sameTemplate says that the spec names, in another way, the template that the VM was made from.
	sameTemplate bool
	// otherFile says that the spec's image is not the VM's, although it may have the same base name.
	otherFile  bool
	named      volumeSearch // only for a VM that lacks a named volume
	firewall   firewall.State
	addressed  addressedSpec
	rendered   renderedSeed
	customized customized
	powerKnown bool // no step since the status was read can have changed it
}

func (s *observed) running() bool { return s.status.State != proxmox.VMStopped }

// marked returns the VM as it would be seen with another mark.
func (s *observed) marked(m stored.Mark) *observed {
	other, vm := *s, *s.vmRecord
	vm.Mark, other.vmRecord = m, &vm
	return &other
}

// observe reads what the steps need to know beyond the config.
func (p *Provisioner) observe(ctx context.Context, g *desired, s *observed) (err error) {
	if !s.powerKnown {
		if s.status, err = p.statusOf(ctx, s.vmRecord); err != nil {
			return err
		}
		if s.status.Lock == "backup" && s.status.QEMUState == "prelaunch" { // QEMU runs only to read a stopped VM's disks
			s.status.State, s.status.Uptime = proxmox.VMStopped, 0
		}
		s.powerKnown = !s.Mark.Built
	}
	s.ha = nil
	if g.HA != nil && (s.status.HAManaged || s.Mark.Built) { // while HA is disarmed, the status says unmanaged
		resource, err := s.haService(p.client).Resource(ctx, s.Ref.ID)
		if err == nil {
			s.ha = &resource
		} else if !errors.Is(err, proxmox.ErrNotFound) {
			return err
		}
	}
	if err := p.observeHARules(ctx, g, s); err != nil {
		return err
	}
	if s.sameTemplate, err = p.namesSameTemplate(ctx, g, s); err != nil {
		return err
	}
	if err := p.observeVolumes(ctx, g, s); err != nil {
		return err
	}
	if err := p.observeFirewall(ctx, g, s); err != nil {
		return err
	}
	s.otherFile = p.isAnotherFile(ctx, g, s)
	if g.Pool != "" && s.Pool == "" {
		visible, err := p.inventory.may(ctx, "/pool/"+g.Pool, "Pool.Audit")
		if err != nil {
			return err
		}
		s.poolHidden = !visible
	}
	if s.Mark.Built {
		return nil
	}
	if !s.seenUnbuilt {
		if s.used, err = p.wasUsed(ctx, s.vmRecord, s.status); err != nil {
			return err
		}
	}
	s.seenUnbuilt = true
	if s.cluster, err = p.inventory.withStorages(ctx, s.cluster); err != nil {
		return err
	}
	if image, ok := g.Source.(Image); ok && s.image == "" {
		s.image, err = image.volume(s.cluster, s.Ref.Node)
	}
	return err
}
