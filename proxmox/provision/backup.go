package provision

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// Backup is an archive of one of the owner's VMs.
type Backup struct {
	ID        disks.VolumeID // for [Provisioner.Restore]
	Node      string         // that has it; for a shared storage, one of them
	VMID      int            // that the VM had
	Created   time.Time      // when the backup began
	Size      disks.Size     // of the archive
	Label     string         // empty unless [Provisioner.Backup] has made it
	Protected bool           // it is never pruned
	// Excluded are the slots whose disks had backup=0. The archive has none of their data.
	Excluded []disks.Slot
}

// BackupOptions are the optional arguments of [Provisioner.Backup].
type BackupOptions struct {
	// Label makes the call safe to repeat: if the storage has a backup of this name's VM with that label, it is returned,
	// and no other is made. Unset, each call makes a backup, with a random label.
	Label string
	// Stop shuts a running guest down for the backup, and starts it again. It does not work under HA.
	Stop bool
	// Protected keeps the archive from being pruned or deleted.
	Protected bool
	// Prune deletes older backups as the storage's retention says. Proxmox goes by the VMID, so while the storage has an
	// unprotected backup of another VM that had it, the call is refused with [ErrNotOurs].
	Prune bool
}

// Backup writes an archive of a VM to a storage, and blocks until that is done. The VM runs on meanwhile. It reads only
// the spec's Name, VMID and VMIDRange. It deletes no other backup unless Prune is set.
func (p *Provisioner) Backup(ctx context.Context, spec Spec, storage string, opts BackupOptions) (Backup, error) {
	storage, opts.Label = strings.TrimSpace(storage), cmp.Or(strings.TrimSpace(opts.Label), rand.Text()[:12])
	r, err := p.newJobRun("Backup", spec.identifying(), "", func(f *fieldErrors) {
		f.when(storage == "", "storage", "is required")
		f.when(len(opts.Label) > maxLabel, "BackupOptions.Label", "is longer than %d bytes", maxLabel)
	})
	if err != nil {
		return Backup{}, err
	}
	j := &vmBackup{vmRun: r, storage: storage, opts: opts}
	err = r.work(ctx, j)
	return j.made, err
}

// identifying is a spec that only finds a VM.
func (s Spec) identifying() Spec {
	return Spec{Name: s.Name, VMID: s.VMID, VMIDRange: s.VMIDRange, Source: Blank{}, container: s.container}
}

// vmBackup is the job of backing up a VM.
type vmBackup struct {
	vmRun
	storage string
	opts    BackupOptions
	task    proxmox.UPID // that this call has started
	made    Backup
}

func (j *vmBackup) outcome() string { return "is backed up in " + string(j.made.ID) }

func (j *vmBackup) next(ctx context.Context) (action, error) {
	s, w, err := j.findVM(ctx)
	if s == nil {
		return action{wait: w}, err
	}
	if s.Mark.Job != 0 { // the archive would have no seed in its drive
		return j.vm.finishJob(ctx, j.env(), s)
	}
	j.enter(PhaseBackingUp)
	if err := j.check(ctx, s); err != nil {
		return action{}, err
	}
	archives, err := j.p.client.Storage.Backups(ctx, s.Ref.Node, j.storage)
	if err != nil {
		return action{}, err
	}
	notes := backupNotes(j.target.id) + url.QueryEscape(j.opts.Label)
	if i := slices.IndexFunc(archives, func(b proxmox.Backup) bool { return strings.TrimSpace(b.Notes) == notes }); i >= 0 {
		a, err := j.p.readArchive(ctx, archive{Backup: archives[i], node: s.Ref.Node})
		if err != nil {
			return action{}, err
		}
		j.made = a.describe()
		for _, slot := range j.made.Excluded {
			j.warn(ctx, "%s has backup=0, so its data is not in the archive", slot)
		}
		return action{}, nil
	}
	if j.task != "" { // a backup is slow, so one that has failed is not tried again
		_, err := j.p.client.Tasks.Status(ctx, j.task)
		return action{}, retry.Later.Wrap(cmp.Or(err, fmt.Errorf("the backup has ended, and %s does not list it on %s", j.storage, s.Ref.Node)))
	}
	if slices.ContainsFunc(archives, func(b proxmox.Backup) bool { return b.VMID == s.Ref.ID && time.Since(b.Created).Abs() < time.Second }) {
		return action{wait: waitFor(PhaseBackingUp, "a second to pass, since an archive is named after its time")}, nil
	}
	if err := j.checkPrune(ctx, s, archives); err != nil {
		return action{}, err
	}
	return take(j.step(s, notes)), nil
}

// checkPrune spares the backups of another VM. VMIDs are reused, and in a roll one member gets that of another.
func (j *vmBackup) checkPrune(ctx context.Context, s *observed, archives []proxmox.Backup) error {
	if !j.opts.Prune {
		return nil
	}
	for _, b := range archives {
		if b.VMID != s.Ref.ID || b.Container || b.Protected || strings.HasPrefix(b.Notes, backupNotes(j.target.id)) {
			continue
		}
		a, err := j.p.readArchive(ctx, archive{Backup: b, node: s.Ref.Node})
		if err != nil {
			return err
		}
		isSameVM := s.uuid() != "" && a.vm.uuid() == s.uuid() // from before it was taken over
		if !a.vm.Is(j.target.id) && !isSameVM {
			return fmt.Errorf("%w: Prune could delete %s, which is of %s, an earlier VM with the VMID %d: protect or delete that "+
				"backup, or leave Prune unset", ErrNotOurs, b.ID, a.vm.Name, b.VMID)
		}
	}
	return nil
}

func (j *vmBackup) check(ctx context.Context, s *observed) error {
	if err := j.vm.readStatus(ctx, s); err != nil {
		return err
	}
	switch {
	case s.Hibernated():
		return retry.Later.Errorf("%w: %s is hibernated, so start it first", proxmox.ErrLocked, s.Ref)
	case j.opts.Stop && s.status.HAManaged && s.running():
		return invalid("Proxmox does not stop an HA resource for a backup: leave Stop unset")
	}
	c, err := j.p.checkAsStart(ctx, j.vm.spec, s, s.Ref.Node)
	if err != nil {
		return err
	}
	c.needOnVM("VM.Backup")
	c.need("/storage/"+j.storage, "Datastore.AllocateSpace")
	c.useStorage(ctx, "storage", j.storage, proxmox.ContentBackup)
	return dryRun{problems: c.problems}.err()
}

func (j *vmBackup) step(s *observed, notes string) step {
	opts := proxmox.BackupOptions{Stop: j.opts.Stop, Notes: notes, Protected: j.opts.Protected, Prune: j.opts.Prune}
	next := step{phase: PhaseBackingUp, summary: "back it up to " + j.storage, do: func(ctx context.Context, e env) (result, error) {
		task, err := e.client.VMs.Backup(ctx, s.Ref, j.storage, opts)
		j.task = task
		return started(task, err)
	}}
	if opts.Stop || opts.Prune {
		next.harm = &harm{kind: claim.Stops, guest: s.Guest}
	}
	return next
}
