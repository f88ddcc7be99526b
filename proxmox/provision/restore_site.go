package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// restoreSite is where a backup goes.
type restoreSite struct {
	cluster *listing
	ref     proxmox.VMRef // without a node, placement chooses one
	vm      *observed     // that is overwritten, if any
	failed  *vmRecord     // or else the empty config that a failed restore has left, if any
}

// findSite finds the VM, or else what a failed restore has left of it, or else a VMID.
func (j *vmRestore) findSite(ctx context.Context) (*restoreSite, *wait, error) {
	c, err := j.finder.findCandidates(ctx)
	if err != nil {
		return nil, nil, err
	}
	if c.cluster, err = j.p.inventory.withStorages(ctx, c.cluster); err != nil {
		return nil, nil, err
	}
	if err := j.openArchive(ctx, c.cluster); err != nil {
		return nil, nil, err
	}
	j.noted = time.Time{}
	if !c.HasKept() {
		if err := j.finder.readConfigs(ctx, c, c.cluster.guests(j.archive.VMID, j.vmid)); err != nil {
			return nil, nil, err
		}
	}
	asEnsure := j.target
	asEnsure.op, asEnsure.mustExist = opEnsure, false
	if err := c.refusal(asEnsure); err != nil {
		return nil, nil, err
	}
	if len(c.Ours()) > 0 {
		return j.siteOfVM(ctx, c)
	}
	failed, err := j.findFailed(ctx, c)
	switch {
	case err != nil:
		return nil, nil, err
	case failed != nil:
		return &restoreSite{cluster: c.cluster, ref: failed.Ref, failed: failed}, nil, nil
	}
	return j.newSite(ctx)
}

func (j *vmRestore) siteOfVM(ctx context.Context, c *candidates[*vmRecord]) (*restoreSite, *wait, error) {
	t, w, err := j.settled(ctx, c)
	if w != nil || err != nil {
		return nil, w, err
	}
	s := &observed{vmRecord: t.record, cluster: t.cluster}
	if err := j.vm.readStatus(ctx, s); err != nil {
		return nil, nil, err
	}
	if isAboutToRestore(s.Mark) {
		j.noted = time.Unix(int64(s.Mark.Job), 0)
	}
	if w := awaitHAMotion(s.Label(), s.status.HAState); w != nil {
		return nil, w, nil
	}
	return &restoreSite{cluster: s.cluster, ref: s.Ref, vm: s}, nil, nil
}

// newSite takes the VM's old VMID unless a guest or a volume has it by now.
func (j *vmRestore) newSite(ctx context.Context) (*restoreSite, *wait, error) {
	c, w, err := j.finder.waitForCandidates(ctx)
	switch {
	case w != nil || err != nil:
		return nil, w, err
	case len(c.Ours()) > 0:
		return nil, nil, retry.Conflict.Errorf("%s has just appeared", c.Ours()[0].Ref)
	}
	site := &restoreSite{cluster: c.cluster, ref: proxmox.VMRef{ID: j.archive.VMID}}
	owned, err := j.finder.volumesByOwner(ctx, c.cluster)
	if err != nil {
		return nil, nil, err
	}
	free, err := j.p.client.Cluster.IDFree(ctx, site.ref.ID)
	if err != nil {
		return nil, nil, err
	}
	if !free || len(owned[site.ref.ID]) > 0 || (j.target.fixedID != 0 && j.target.fixedID != site.ref.ID) {
		if site.ref.ID, err = j.chooseID(ctx, c); err != nil {
			return nil, nil, err
		}
	}
	return site, nil, nil
}

// openArchive checks that the archive is of this identity.
func (j *vmRestore) openArchive(ctx context.Context, l *listing) error {
	if j.archive.vm != nil {
		return nil
	}
	archives, unlisted := j.p.listArchives(ctx, l, j.backup.Storage())
	i := slices.IndexFunc(archives, func(a archive) bool { return a.ID == j.backup })
	if i < 0 {
		return cmp.Or(unlisted, missing(proxmox.ObjectVolume, "there is no backup %s of a VM that this caller can see", j.backup))
	}
	a, err := j.p.readArchive(ctx, archives[i])
	switch {
	case err != nil:
		return err
	case !a.vm.Is(j.target.id):
		return fmt.Errorf("%w: the VM in %s does not have the owner mark of %s", ErrNotOurs, j.backup, j.name)
	case a.vm.MarkErr != nil:
		return retry.Permanent.Errorf("%s: %w", j.backup, a.vm.MarkErr)
	case !a.vm.Mark.Built || a.vm.Mark.State != stored.Kept:
		return invalid("the VM in %s was half built, or was about to be discarded", j.backup)
	}
	j.archive = a
	return nil
}

// findFailed returns the config that a failed restore of this identity has left. It has no mark, and no disk either.
func (j *vmRestore) findFailed(ctx context.Context, c *candidates[*vmRecord]) (*vmRecord, error) {
	for _, vmid := range sortedKeys(c.records) {
		vm := c.records[vmid]
		if !vm.Blank && len(vm.config.Values()) > 0 {
			continue
		}
		tasks, _, err := tasksOf(ctx, j.env(), vm.Ref)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(tasks, func(t proxmox.Task) bool { return !t.Done && j.vm.changesGuest(t.UPID) }) {
			continue // the search for candidates knows whether to wait for it
		}
		restore, _ := j.vm.taskTypes()
		var last proxmox.UPID
		if len(tasks) > 0 && tasks[0].UPID.Type() == restore && taskFailed(tasks[0]) {
			last = tasks[0].UPID
		}
		ours, err := j.leftByOurRestore(ctx, c, vm, last)
		if err != nil {
			return nil, err
		}
		if ours {
			return vm, nil
		}
	}
	return nil, nil
}

// leftByOurRestore goes by the archive that the failed task's log names, and else by the VMIDs that the identity has had.
func (j *vmRestore) leftByOurRestore(ctx context.Context, c *candidates[*vmRecord], vm *vmRecord, failed proxmox.UPID) (bool, error) {
	vmid := vm.Ref.ID
	if !vm.Blank { // it failed before it had named its archive
		return failed != "" && (vmid == j.archive.VMID || slices.Contains(c.window, vmid)), nil
	}
	switch named, err := j.archiveNamedBy(ctx, c.cluster, failed); {
	case err != nil:
		return false, err
	case named.vm != nil:
		return named.vm.Is(j.target.id), nil
	case vmid == j.archive.VMID || vmid == j.vmid:
		return true, nil
	}
	archives, _ := j.p.archivesOf(ctx, c.cluster, j.vm.spec) // one that cannot be read proves nothing
	return slices.ContainsFunc(archives, func(a archive) bool { return a.VMID == vmid }), ctx.Err()
}

// archiveNamedBy returns the archive in the log of a restore, if that can still be read.
func (j *vmRestore) archiveNamedBy(ctx context.Context, l *listing, task proxmox.UPID) (archive, error) {
	if task == "" {
		return archive{}, nil
	}
	lines, err := j.p.client.Tasks.Log(ctx, task, proxmox.TaskLogOptions{Limit: 20})
	if err != nil {
		return archive{}, err
	}
	log := strings.Join(lines, "\n")
	archives, _ := j.p.listArchives(ctx, l, "")
	i := slices.IndexFunc(archives, func(a archive) bool { return strings.Contains(log, strings.TrimPrefix(a.ID.Name(), "backup/")) })
	if i < 0 {
		return archive{}, ctx.Err()
	}
	named, _ := j.p.readArchive(ctx, archives[i]) // it may have failed because it is damaged
	return named, ctx.Err()
}
