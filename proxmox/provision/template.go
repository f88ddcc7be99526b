package provision

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// PlanTemplate is [Provisioner.Plan] for [Provisioner.EnsureTemplate].
func (p *Provisioner) PlanTemplate(ctx context.Context, spec Spec) (Plan, error) {
	return p.plan(ctx, spec, opEnsureTemplate, vmRun.plan)
}

// PreflightTemplate is [Provisioner.Preflight] for [Provisioner.EnsureTemplate].
func (p *Provisioner) PreflightTemplate(ctx context.Context, specs ...Spec) (Report, error) {
	return p.preflight(ctx, opEnsureTemplate, specs)
}

// ReconcileTemplate takes one step of [Provisioner.EnsureTemplate], as [Provisioner.Reconcile] does of Ensure.
//
// It does not wait for the upload of an image's Path. That goes on in a goroutine after the call has returned and its
// context has ended, so make the next call on the same provisioner.
func (p *Provisioner) ReconcileTemplate(ctx context.Context, spec Spec, progress Progress) (Status, error) {
	return p.reconcile(ctx, spec, opEnsureTemplate, progress)
}

// Clones returns the VMs and templates, of any owner, that come from one of these templates: linked clones, those whose
// owner mark names it as their source, and those that still have its notes or its name tag. A full clone that was made
// by hand and has lost both is not found.
//
// It reads every VM's config, and fails rather than miss one: without VM.Audit on /vms, while a node that has VMs is
// offline, and while a VM is being cloned, created or restored.
func (p *Provisioner) Clones(ctx context.Context, templates ...proxmox.VMRef) (_ []proxmox.VMRef, err error) {
	ctx, end := p.startPlainCall(ctx, "Clones", "")
	defer end(&err)
	if p.err != nil {
		return nil, p.err
	}
	vms, err := p.readEveryVM(ctx)
	if err != nil {
		return nil, err
	}
	var tests []func(*vmRecord) bool
	for _, ref := range templates {
		i := slices.IndexFunc(vms, func(vm *vmRecord) bool { return vm.Ref.ID == ref.ID })
		if i < 0 {
			return nil, fmt.Errorf("%w: %s", proxmox.ErrVMGone, ref)
		}
		tests = append(tests, vms[i].isSourceOf())
	}
	var clones []proxmox.VMRef
	for _, vm := range vms {
		if slices.ContainsFunc(tests, func(isClone func(*vmRecord) bool) bool { return isClone(vm) }) {
			clones = append(clones, vm.Ref)
		}
	}
	slices.SortFunc(clones, func(a, b proxmox.VMRef) int { return a.ID - b.ID })
	return clones, nil
}

func (p *Provisioner) readEveryVM(ctx context.Context) ([]*vmRecord, error) {
	permissions, err := p.inventory.held(ctx)
	if err != nil {
		return nil, err
	}
	if !seesAllGuests(permissions) {
		return nil, fmt.Errorf("%w: a clone may be hidden from this caller: grant VM.Audit on /vms", proxmox.ErrPermission)
	}
	l, err := p.inventory.list(ctx, p.inventory.now())
	if err != nil {
		return nil, err
	}
	vms, offline, err := p.scanVMs(ctx, l, l.Guests, l.began)
	if err != nil {
		return nil, err
	}
	if len(offline) > 0 {
		return nil, retry.Later.Errorf("%w: there may be clones on %s", proxmox.ErrNodeUnreachable, strings.Join(offline, " and "))
	}
	for _, vm := range vms {
		if vm.Blank || claim.Undecided(vm.Lock) {
			return nil, retry.Later.Errorf("%w: %s is being made or restored, and may be a clone", proxmox.ErrLocked, vm.Label())
		}
	}
	return vms, nil
}

// isSourceOf returns the test for a clone of this template.
func (m *vmRecord) isSourceOf() func(*vmRecord) bool {
	sources := m.sourceFingerprints(opEnsure, "")
	maps.Copy(sources, m.sourceFingerprints(opEnsureTemplate, ""))
	bases, identity := m.ownedVolumes(), stored.TaggedIdentity(m.Tags)
	usesBase := func(used disks.VolumeID) bool {
		return slices.ContainsFunc(bases, func(base disks.VolumeID) bool { return used == base || isLinkedTo(used, base) })
	}
	return func(vm *vmRecord) bool {
		hasNotes := m.Marked && vm.Mark.Identity == m.Mark.Identity
		hasTags := identity.Name != "" && stored.TaggedIdentity(vm.Tags) == identity
		return vm.Ref.ID != m.Ref.ID && (sources[vm.Mark.Source] || hasNotes || hasTags || slices.ContainsFunc(vm.volumes(), usesBase))
	}
}
