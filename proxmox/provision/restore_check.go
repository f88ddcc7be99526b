package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

const (
	byRestore copyKind = "restore"
	// emptySlot is the fix of a slot whose restored disk is to be detached.
	emptySlot = "-"
)

// restorePlan is the dry run of a restore.
type restorePlan struct {
	ref     proxmox.VMRef
	mark    stored.Mark // that the restored VM gets
	changes Plan
	deletes []disks.VolumeID
	room    map[string]disks.Size // what it takes on each storage, beyond what it frees
	nodes   [][]string            // for each local volume that the VM needs, the nodes that have it
}

func (p *restorePlan) add(field string, destroys bool, format string, args ...any) {
	p.changes = append(p.changes, Change{Field: field, Description: fmt.Sprintf(format, args...), Impact: InPlace, DestroysData: destroys})
}

func (j *vmRestore) check(ctx context.Context, site *restoreSite) (restorePlan, error) {
	plan := restorePlan{ref: site.ref, mark: j.restoredMark(site), room: map[string]disks.Size{}}
	if err := cmp.Or(j.checkOverwrite(site.vm), j.checkSpec(ctx, site)); err != nil {
		return plan, err
	}
	for _, check := range []func(context.Context, *restoreSite, *restorePlan) error{j.planDisks, j.checkUnique, j.place, j.checkSite, j.planSeed} {
		if err := check(ctx, site, &plan); err != nil {
			return restorePlan{}, err
		}
	}
	first := Change{Field: "Name", Description: fmt.Sprintf("restore %s as %s", j.backup, plan.ref), Impact: InPlace}
	if site.vm != nil {
		first.Impact = site.vm.impact(true)
	}
	plan.changes = slices.Insert(plan.changes, 0, first)
	return plan, nil
}

func (j *vmRestore) checkOverwrite(s *observed) error {
	switch {
	case s == nil:
		return nil
	case !j.opts.Overwrite:
		return retry.Permanent.Errorf("%w: %s is %s: set Overwrite to replace its disks", proxmox.ErrExists, j.name, s.Ref)
	case s.Protected:
		return fmt.Errorf("%w: turn off the protection of %s first", proxmox.ErrProtected, s.Ref)
	case s.Hibernated():
		return retry.Later.Errorf("%w: %s is hibernated, so start it first", proxmox.ErrLocked, s.Ref)
	case s.Template:
		return invalid("%s is a template, on whose disks linked clones may depend", s.Ref)
	case s.running():
		return j.vm.spec.Shutdown.refusal(s.Label(), s.status)
	}
	return nil
}

// checkSpec keeps the next Ensure from refusing the restored VM, and the next Replace from destroying it.
func (j *vmRestore) checkSpec(ctx context.Context, site *restoreSite) error {
	g := *j.vm.spec
	g.VMID = 0 // the restore sees to that
	s := &observed{vmRecord: j.archive.vm, cluster: site.cluster}
	var err error
	if s.sameTemplate, err = j.p.namesSameTemplate(ctx, &g, s); err != nil {
		return err
	}
	s.otherFile = j.p.isAnotherFile(ctx, &g, s)
	steps, err := g.replacements(s)
	if len(steps) > 0 {
		return fmt.Errorf("%w: the spec is not that of the VM in the backup (%s): pass the spec that it had", ErrNeedsReplacement, steps[0])
	}
	return err
}

// restoredMark is the archive's, without what was under way when it was made.
func (j *vmRestore) restoredMark(site *restoreSite) stored.Mark {
	m := j.archive.vm.Mark
	m.VMID, m.Pool = site.ref.ID, cmp.Or(j.vm.spec.Pool, m.Pool)
	m.Trial, m.Attempt, m.Deadline = false, "", 0
	m.Restarting, m.Restarts, m.Undo = false, "", nil
	m.Replacing, m.Replaces, m.Claims = false, 0, ""
	m.Copy, m.Unstarted = stored.Copy{}, true
	m.Annotations = nil
	m.Attached = map[disks.Slot]string{}
	if site.vm != nil { // so that no blank volume takes the place of one that is newer than the backup
		maps.Copy(m.Attached, site.vm.Mark.Attached)
	}
	maps.Copy(m.Attached, j.archive.vm.Mark.Attached)
	m.Restore = stored.Restore{Archive: j.fingerprint(), Copied: true, Fixes: map[string]string{}}
	if m.Move.ISO != "" { // it was backed up in the middle of a move
		m.Restore.Fixes[m.Move.Slot] = m.Move.ISO + ",media=cdrom"
	}
	m.Move = stored.Move{}
	if j.archive.vm.Protected {
		m.Restore.Fixes["protection"] = "1"
	}
	if s := site.vm; s != nil {
		m.Unstarted = s.running() || s.Mark.Restarting || s.Mark.Unstarted
		m.Pool, m.HARule, m.Annotations = s.Mark.Pool, s.Mark.HARule, s.Mark.Annotations
	}
	return m
}

// planSeed says so if the VM may have to start without its seed.
func (j *vmRestore) planSeed(ctx context.Context, site *restoreSite, plan *restorePlan) error {
	s := &observed{vmRecord: j.archive.vm, cluster: site.cluster}
	files := s.seedFilesInUse()
	if len(files) == 0 {
		return nil
	}
	m := s.Mark
	m.Trial = false
	_, err := j.vm.spec.seedAgain(ctx, s.marked(m), contentOf(files[0]))
	if errors.Is(err, errSeedLost) {
		plan.add("CloudInit", false, "take the seed out if its files are gone, since %v", err)
		return nil
	}
	return err
}

// checkUnique refuses to make a twin. New MACs would be no cure: the guest's network settings name the old ones.
func (j *vmRestore) checkUnique(ctx context.Context, site *restoreSite, _ *restorePlan) error {
	vms, offline, err := j.p.scanVMs(ctx, site.cluster, site.cluster.Guests, j.finder.began)
	if err != nil {
		return err
	}
	saved := j.archive.vm
	for _, other := range vms {
		var what string
		switch {
		case other.Ref.ID == site.ref.ID || other.Template:
		case saved.uuid() != "" && other.uuid() == saved.uuid():
			what = "UUID"
		case saved.MACs.Shares(other.MACs):
			what = "MAC"
		}
		if what != "" {
			return retry.Permanent.Errorf("%w: %s (%s) has the %s of the VM in the backup: destroy it, or give it another",
				proxmox.ErrExists, other.Ref, other.Name, what)
		}
	}
	if len(offline) > 0 {
		j.warn(ctx, "cannot check whether a VM on %s, which is offline, has the same MAC or address", strings.Join(offline, " or "))
	}
	return j.checkAddresses(ctx)
}

func (j *vmRestore) checkAddresses(ctx context.Context) error {
	saved := j.archive.vm
	addresses := saved.staticAddresses()
	if addr, err := netip.ParseAddr(saved.Mark.Address); err == nil {
		addresses = append(addresses, addr)
	}
	if len(addresses) == 0 {
		return nil
	}
	book, err := j.p.readAddresses(ctx, j.finder.began, false)
	for _, addr := range addresses {
		if others := book.others(addr, j.target.id); len(others) > 0 {
			return retry.Permanent.Errorf("%w: %s has the address %s of the VM in the backup: destroy it, or give it another",
				ErrAddressInUse, others[0], addr)
		}
	}
	return err
}

// place chooses a node that can read the archive and has the room, or checks the one that the VM is on.
func (j *vmRestore) place(ctx context.Context, site *restoreSite, plan *restorePlan) error {
	g, l := j.vm.spec, site.cluster
	config := j.archive.vm.config.Clone()
	if err := config.Overlay(g.config); err != nil { // which Ensure does before the start
		return err
	}
	w := g.requestFor(l, newVMRecord(site.ref, "", config))
	w.Group = cmp.Or(w.Group, plan.mark.Group)
	for _, storage := range sortedKeys(plan.room) {
		if need := plan.room[storage]; need >= 0 {
			w.Disks = append(w.Disks, placement.Disk{Name: "the disks on " + storage, SizeBytes: max(int64(need), 1), Storage: storage})
		}
	}
	for _, n := range l.Nodes {
		readable := l.takes(n.Name, j.backup.Storage(), proxmox.ContentBackup) && (n.Name == j.archive.node || !l.isLocal(j.backup.Storage()))
		switch {
		case !readable && n.Name == site.ref.Node:
			return retry.Later.Errorf("%w: %s cannot read %s, which is on %s: move the VM there first", placement.ErrNoFit, n.Name, j.backup, j.archive.node)
		case !readable:
			w.ruleOut(n.Name, placement.CauseStorage, "cannot read the backup")
		case slices.ContainsFunc(plan.nodes, func(with []string) bool { return !slices.Contains(with, n.Name) }):
			w.ruleOut(n.Name, placement.CauseStorage, "does not have a volume that the VM needs")
		}
	}
	if site.ref.Node != "" {
		w.Existing, w.Stay = &placement.Source{VMID: site.ref.ID, Node: site.ref.Node}, true
	} else {
		j.p.ruleOutProcessors(ctx, &w, config)
	}
	d, err := j.p.tryOut(ctx, g, l, []placementRequest{w})
	if err == nil {
		plan.ref.Node = d.Node
	}
	return err
}

// checkSite checks the privileges, and that the copy is safe. A file that the VM will miss is only a warning, since an
// archive cannot be corrected.
func (j *vmRestore) checkSite(ctx context.Context, site *restoreSite, plan *restorePlan) error {
	s := &observed{vmRecord: newVMRecord(plan.ref, plan.mark.Pool, j.archive.vm.config), cluster: site.cluster}
	c, err := j.p.checkAsStart(ctx, j.vm.spec, s, plan.ref.Node)
	if err != nil {
		return err
	}
	c.checkFiles(ctx)
	for i := range c.problems {
		c.problems[i].warning = true
	}
	c.needOnVM("VM.Config.Options")
	if site.vm == nil {
		c.needOnVM("VM.Allocate")
		c.checkPoolExists(ctx, plan.mark.Pool)
	} else if site.vm.running() {
		c.needOnVM("VM.PowerMgmt")
	}
	var copies []diskCopy
	for drive := range s.config.Disks.All() {
		storage := cmp.Or(j.opts.Storage, storageOf(drive), "local")
		if holdsData(drive) && !isExcluded(drive) && !slices.ContainsFunc(copies, func(cp diskCopy) bool { return cp.storage == storage }) {
			c.need("/storage/"+storage, "Datastore.AllocateSpace")
			c.useStorage(ctx, string(drive.Slot()), storage, proxmox.ContentImages)
			copies = append(copies, diskCopy{kind: byRestore, slot: drive.Slot(), node: c.node, storage: storage, size: max(plan.room[storage], 0)})
		}
	}
	if strings.Contains(j.backup.Name(), ".vma") { // a Backup Server writes whole chunks
		c.checkArrivals(ctx, copies)
	}
	if err := cmp.Or(j.vm.checked.report(ctx, j.env(), dryRun{problems: c.problems}), c.outage); err != nil {
		return err
	}
	if len(plan.deletes) > 0 && j.noted.IsZero() { // before the shutdown; the gate does it again
		return j.vm.checkUnshared(ctx, j.env(), harm{guest: site.vm.Guest, deletes: plan.deletes})
	}
	return nil
}
