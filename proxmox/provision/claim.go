package provision

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
)

// claim returns the step that makes the VM, with its mark written by the clone or create call itself. Success proves
// nothing yet: the next turn surveys the window again.
func (r *run) claim(ctx context.Context, s *survey, boot int) (*step, error) {
	r.memory.Phase = PhaseCreating
	vmid, err := r.vmidIn(s)
	if err != nil {
		return nil, err
	}
	if err := r.checkVisible(ctx, vmid); err != nil {
		return nil, err
	}
	if r.placed == nil {
		decisions, errs := r.p.reserve(ctx, s.listing, []*goal{r.goal})
		if errs[0] != nil {
			return nil, errs[0]
		}
		r.placed = decisions[0]
	}
	d := *r.placed
	if image, ok := r.Source.(Image); ok {
		if _, err := image.volume(s.listing, d.Node); err != nil {
			return nil, err
		}
	}
	m := r.newMark(vmid, boot, d.Decision)
	if r.Rollback {
		r.memory.Attempt = cmp.Or(r.memory.Attempt, rand.Text()[:12])
		m.attempt = r.memory.Attempt
	}
	description := m.describe(r.Description)

	next := &step{phase: PhaseCreating, summary: creation(d.Decision, vmid)}
	arrival := proxmox.VMRef{Node: d.firstNode(), ID: vmid}
	if d.Clone != nil {
		next.busies = s.storageKey(d.Clone.Node, cmp.Or(d.Clone.Storage, d.template.bootStorage()))
	}
	next.do = func(ctx context.Context, r *run) error {
		if err := r.awaitIdle(ctx, PhaseCreating, vmid, arrival.Node, d.Node); err != nil {
			return err
		}
		if _, err := r.loadUserData(ctx); err != nil { // so that no VM is made for nothing
			return err
		}
		for _, unchecked := range d.Unchecked {
			r.warn(ctx, "placement: %s", unchecked)
		}
		r.p.placer.ledger.Bind(r.id.name, vmid)
		r.memory.Made, r.ref, r.placed = vmid, arrival, nil
		task, err := r.cloneOrCreate(ctx, d, arrival, description)
		r.p.placer.claimed(r.id.name, task)
		return r.started(task, err)
	}
	return next, nil
}

// checkVisible refuses to make a VM that the caller could not see afterwards: it would be taken for another's, and be
// made again and again.
func (r *run) checkVisible(ctx context.Context, vmid int) error {
	path := fmt.Sprint("/vms/", vmid)
	for range 2 { // the second time with privileges read anew
		held, err := r.p.view.held(ctx)
		if err != nil || held.Has(path, "VM.Audit") || r.Pool != "" && held.Has("/pool/"+r.Pool, "VM.Audit") {
			return err
		}
		r.p.view.forgetPermissions(ctx)
	}
	return fmt.Errorf("%w: the caller could not see the new VM: grant VM.Audit on /vms, or set Pool to one on which it has that",
		proxmox.ErrPermission)
}

func (g *goal) vmidIn(s *survey) (int, error) {
	vmid, ok := s.freeID()
	switch {
	case ok:
		return vmid, nil
	case g.VMID != 0:
		return 0, fmt.Errorf("%w: %d is another guest's", ErrRangeFull, g.VMID)
	}
	return 0, fmt.Errorf("%w: all of %s are taken, so widen VMIDRange", ErrRangeFull, g.ids)
}

func creation(d placement.Decision, vmid int) string {
	switch {
	case d.Clone == nil:
		return fmt.Sprintf("create VM %d on %s", vmid, d.Node)
	case d.Clone.Full:
		return fmt.Sprintf("clone %d in full to VM %d on %s", d.Clone.VMID, vmid, d.Clone.Target)
	}
	return fmt.Sprintf("clone %d linked to VM %d on %s", d.Clone.VMID, vmid, d.Clone.Target)
}

// newMark holds the rest of the decision, so that a rerun finishes the same VM in the same place.
func (g *goal) newMark(vmid, boot int, d placement.Decision) mark {
	m := mark{
		identity: g.id, vmid: vmid, claim: claimNew, group: g.Placement.Group, source: g.sourceFingerprint(), pool: g.Pool,
		boot: max(boot, 1), seedStorage: d.SeedStorage, diskHome: map[disks.Slot]string{},
	}
	if d.Migration != nil {
		m.node, m.storage = d.Node, d.Migration.Storage
	}
	for _, disk := range d.Disks {
		m.diskHome[disks.Slot(disk.Name)] = disk.Storage
	}
	return m
}

// emptyConfig is what a VM that is not cloned starts from.
func (g *goal) emptyConfig() (*proxmox.VMConfig, error) {
	config := &proxmox.VMConfig{OSType: "l26", SCSIController: "virtio-scsi-single", Serial: map[int]string{0: "socket"}}
	if blank, ok := g.Source.(Blank); ok && blank.ISO != "" {
		if err := config.SetCDROM("ide2", blank.ISO); err != nil {
			return nil, err
		}
	}
	return config, config.Overlay(g.config)
}

func (r *run) cloneOrCreate(ctx context.Context, d decision, ref proxmox.VMRef, description string) (proxmox.UPID, error) {
	if d.Clone != nil {
		return r.p.client.VMs.Clone(ctx, d.template.ref, ref.ID, proxmox.CloneOptions{
			Name: r.Name, Description: description, Pool: r.Pool,
			Node: d.Clone.Target, Full: &d.Clone.Full, Storage: d.Clone.Storage,
		})
	}
	config, err := r.emptyConfig()
	if err != nil {
		return "", err
	}
	config.Name, config.Description = r.Name, description
	config.SMBIOS.UUID = cmp.Or(config.SMBIOS.UUID, newUUID()) // Proxmox makes none if any of SMBIOS is set
	return r.p.client.VMs.Create(ctx, ref, config, proxmox.CreateOptions{Pool: r.Pool})
}

func newUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // it never fails
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
