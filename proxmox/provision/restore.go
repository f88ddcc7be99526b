package provision

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// RestoreOptions are the optional arguments of [Provisioner.Restore].
type RestoreOptions struct {
	// Overwrite restores over the VM if it exists. It is shut down, and its disks and snapshots are deleted before the
	// copy begins. Without it, a VM that exists is a [proxmox.ErrExists].
	Overwrite bool
	// AllowMissingDisks restores although the data of a disk is neither in the archive nor on the cluster any more. Its
	// slot stays empty, and Ensure puts a blank disk there if the spec wants one.
	AllowMissingDisks bool
	// Storage takes all disks. Unset, each goes to the storage that it was on.
	Storage string
}

// Restore brings the owner's VM of that name back from one of its [Provisioner.Backups], and leaves it stopped for
// Ensure to start. It has the archive's UUID, MACs and address. A VM that exists keeps its VMID. One that is gone gets
// its old VMID if that is free, and a node as the spec's Placement says.
//
// Pass the spec that the VM had: one that would replace the restored VM is an [ErrNeedsReplacement]. What
// [Provisioner.PlanRestore] refuses, Restore refuses before its first write. After a failure, or the death of the
// process, call it again, with this archive or another.
func (p *Provisioner) Restore(ctx context.Context, spec Spec, backup disks.VolumeID, opts RestoreOptions) (VM, error) {
	j, err := p.newVMRestore(spec, backup, opts)
	if err != nil {
		return VM{}, err
	}
	err = j.work(ctx, j)
	return j.describe(false), err
}

// PlanRestore shows what [Provisioner.Restore] would do to each disk, and writes nothing.
func (p *Provisioner) PlanRestore(ctx context.Context, spec Spec, backup disks.VolumeID, opts RestoreOptions) (Plan, error) {
	j, err := p.newVMRestore(spec, backup, opts)
	if err != nil {
		return nil, err
	}
	return j.look(ctx, func(ctx context.Context) (Plan, *wait, error) {
		site, w, err := j.findSite(ctx)
		if site == nil {
			return nil, w, err
		}
		if j.isRestored(site.vm) {
			return planOf(unfinishedJob(site.vm)), nil, nil
		}
		plan, err := j.check(ctx, site)
		return plan.changes, nil, err
	})
}

// vmRestore is the job of restoring a VM.
type vmRestore struct {
	vmRun
	backup  disks.VolumeID
	opts    RestoreOptions
	archive archive
	sent    stored.Restore // as in the mark of the restore that this call has begun, or found unfinished
	vmid    int            // that this call has restored to
	noted   time.Time      // when the VM was to be shut down, if the mark had that as last seen
}

func (p *Provisioner) newVMRestore(spec Spec, backup disks.VolumeID, opts RestoreOptions) (*vmRestore, error) {
	backup, opts.Storage = disks.VolumeID(strings.TrimSpace(string(backup))), strings.TrimSpace(opts.Storage)
	r, err := p.newJobRun("Restore", spec, "", func(f *fieldErrors) {
		f.when(backup.Storage() == "", "backup", "%q is not the ID of a backup", backup)
		for i, w := range spec.Disks {
			f.when(w.Volume != "", fmt.Sprintf("Disks[%d]", i), "names a volume, whose ID a restore may give to another disk: leave that out")
		}
	})
	return &vmRestore{vmRun: r, backup: backup, opts: opts}, err
}

func (j *vmRestore) outcome() string { return "is restored, and stopped" }

func (j *vmRestore) began() time.Time { return j.noted }

func (j *vmRestore) fingerprint() string { return stored.Fingerprint(string(j.backup)) }

// isRestored reports a VM that this call need not copy the archive to. Only Overwrite repeats a restore that is over.
func (j *vmRestore) isRestored(s *observed) bool {
	if s == nil || s.Mark.Restore.Archive != j.fingerprint() {
		return false
	}
	done := s.Mark.Restore
	return done.Copied || !j.opts.Overwrite || (j.sent.At != 0 && done.At == j.sent.At)
}

func (j *vmRestore) next(ctx context.Context) (action, error) {
	site, w, err := j.findSite(ctx)
	if site == nil {
		return action{wait: w}, err
	}
	s := site.vm
	switch {
	case j.isRestored(s) && s.Mark.Job == 0:
		return action{}, nil
	case j.isRestored(s):
		j.sent = s.Mark.Restore
		return j.vm.finishJob(ctx, j.env(), s)
	case s != nil && s.Mark.Job != 0 && j.noted.IsZero():
		return j.vm.finishJob(ctx, j.env(), s)
	}
	j.enter(PhaseRestoring)
	plan, err := j.check(ctx, site)
	switch {
	case err != nil:
		return action{}, err
	case s == nil:
		return take(j.copyStep(site, plan)), nil
	case s.running() && j.noted.IsZero():
		return take(noteJobStep(s, PhaseStopping, "note the restore", &j.noted, func(m *stored.Mark) { noteStop(m, "restore") })), nil
	case s.running():
		return take(j.vm.spec.powerStep(s, shutDown)), nil
	}
	return take(j.copyStep(site, plan)), nil
}

func (j *vmRestore) undo(ctx context.Context) (action, error) {
	s, w, err := j.findVM(ctx)
	if s == nil || !isAboutToRestore(s.Mark) {
		return action{wait: w}, err
	}
	return j.vm.finishMove(ctx, j.env(), s)
}

func isAboutToRestore(m stored.Mark) bool { return m.Job != 0 && m.Move.To == "" && !m.Restore.Copied }

// copyStep has Proxmox write the new mark with the restored config, so that the VM is ours from the moment it exists.
func (j *vmRestore) copyStep(site *restoreSite, plan restorePlan) step {
	next := step{
		phase: PhaseRestoring, summary: fmt.Sprintf("restore %s as %s", j.backup, plan.ref),
		do: func(ctx context.Context, e env) (result, error) {
			if err := site.checkStillEmpty(ctx, e); err != nil {
				return result{}, err
			}
			m := plan.mark
			m.Job = int(time.Now().Unix())
			m.Restore.At = m.Job
			config := &proxmox.VMConfig{Description: withMark(stored.UserText(j.archive.vm.config.Description), m)}
			if j.archive.vm.Protected { // which would keep the disks from being put right
				config.Protection = new(false)
			}
			opts := proxmox.RestoreOptions{Overwrite: site.vm != nil || site.failed != nil, Storage: j.opts.Storage, Config: config}
			if site.vm == nil && (site.failed == nil || site.failed.Pool == "") {
				opts.Pool = m.Pool
			}
			j.sent, j.vmid, j.ref = m.Restore, plan.ref.ID, plan.ref
			j.p.lastSeen.Store(m.Name, plan.ref.ID)
			return started(e.client.VMs.Restore(ctx, plan.ref, j.backup, opts))
		},
	}
	if site.vm != nil {
		next.harm = &harm{kind: claim.Alters, guest: site.vm.Guest, deletes: plan.deletes}
	}
	return next
}

// checkStillEmpty stands in for the gate, which needs a mark.
func (site *restoreSite) checkStillEmpty(ctx context.Context, e env) error {
	if site.failed == nil {
		return nil
	}
	now, err := e.p.readVM(ctx, site.ref, "")
	if err == nil && now.Digest != site.failed.Digest {
		return retry.Conflict.Errorf("%s was changed meanwhile", site.ref)
	}
	return err
}
