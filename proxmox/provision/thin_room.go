package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// A copy into a thin pool that fills up reports success and leaves wrong bytes. So the room is checked before it, the
// mark notes it, and no other step follows until the room has been checked again, by whichever call comes next.

const (
	// noSpaceStall is how long the kernel holds a write to a full pool. A copy that took less was not cut short.
	noSpaceStall = time.Minute
	// A later check than this says nothing of the time of the copy. Reconcile cannot choose when it is called.
	promptCheck     = 15 * time.Second
	promptReconcile = 10 * time.Minute
)

// reserveOf is the free space below which a pool counts as full.
func reserveOf(s proxmox.StorageStatus) disks.Size { return min(s.Total/100, disks.GiB) }

func hasRoom(s proxmox.StorageStatus, need disks.Size) bool {
	return s.Total == 0 || need <= s.Free-reserveOf(s)
}

func noRoom(c diskCopy, s proxmox.StorageStatus, need disks.Size) error {
	return retry.Later.Errorf("%w: %s may need %s on %s of %s, which has %s to spare; a thin pool that fills up damages the copy",
		proxmox.ErrNoSpace, c, need, c.storage, c.node, max(s.Free-reserveOf(s), 0)/disks.MiB*disks.MiB)
}

// checkRoomBefore asks the node, since the listing's figures lag. It honours overcommit until a copy has filled the pool.
func checkRoomBefore(ctx context.Context, e env, copies []diskCopy, overcommit float64) error {
	needs := map[string]disks.Size{}
	for i, c := range copies {
		size, err := c.sourceSize(ctx, e)
		if err != nil {
			return err
		}
		needs[c.storage] += size
		if slices.ContainsFunc(copies[i+1:], func(later diskCopy) bool { return later.storage == c.storage }) {
			continue
		}
		s, err := e.client.Storage.Status(ctx, c.node, c.storage)
		if err != nil {
			return err
		}
		need := needs[c.storage]
		if !e.p.thin.wasOverfilled(c.node, c.storage) {
			need = disks.Size(float64(need) / max(overcommit, 1))
		}
		if !hasRoom(s, need) {
			return noRoom(c, s, needs[c.storage])
		}
	}
	return nil
}

// sourceSize is zero where it cannot be read, as inside an OVA. The import itself names a source that is missing.
func (c diskCopy) sourceSize(ctx context.Context, e env) (disks.Size, error) {
	if c.source == "" {
		return c.size, nil
	}
	volume, err := e.client.Storage.Volume(ctx, c.node, c.source)
	switch {
	case err != nil && (proxmox.Retryable(err) || errors.Is(err, proxmox.ErrNodeUnreachable)):
		return 0, err
	case c.limit != 0 && volume.Size.Exceeds(c.limit):
		return 0, &disks.ShrinkError{Slot: c.slot, Have: volume.Size, Want: c.limit}
	}
	return volume.Size, nil
}

func (t *thinPools) wasOverfilled(node, storage string) bool {
	value, _ := t.overfilled.Load(node + "/" + storage)
	at, _ := value.(time.Time)
	return time.Since(at) < time.Hour
}

// copyNote describes copies that one task of a node makes, and that is filed under a VMID.
func copyNote(copies []diskCopy, task proxmox.VMRef) stored.Copy {
	if len(copies) == 0 {
		return stored.Copy{}
	}
	var slots []string
	for _, c := range copies {
		slots = append(slots, string(c.slot))
	}
	return stored.Copy{Slots: strings.Join(slots, "_"), Node: task.Node, VMID: task.ID, At: int(time.Now().Unix())}
}

// diskLayout changes when a copy ends, and not before.
func (m *vmRecord) diskLayout() string {
	parts := []string{m.Ref.Node}
	for _, v := range dataVolumes(m) {
		parts = append(parts, v.Name, v.Storage)
	}
	return stored.Fingerprint(parts...)
}

// beforeClone checks the room, and notes the copies in the mark that the clone call writes.
func (vm *newVM) beforeClone(ctx context.Context, e env, l *listing) error {
	copies := vm.at.cloneCopies(l)
	if len(copies) == 0 {
		return nil
	}
	vm.mark.Copy = copyNote(copies, vm.at.template.Ref)
	return checkRoomBefore(ctx, e, copies, e.p.policy.ThinOvercommit)
}

// guardCopy returns the step, or first the one that notes its copies.
func (d *vmDriver) guardCopy(s *observed, next step) step {
	copies := s.stepCopies(next.disk, !s.running())
	if next.phase == PhaseMigrating {
		copies = s.migrationCopies("")
	}
	if len(copies) == 0 || copies[0].online {
		return next
	}
	note := copyNote(copies, s.Ref)
	note.Before = s.diskLayout()
	if s.Mark.Copy.Slots != note.Slots || s.Mark.Copy.Before != note.Before {
		return markStep(s.vmRecord, next.phase, "note "+copies[0].String(), func(m *stored.Mark) { m.Copy = note })
	}
	do := next.do
	next.do = func(ctx context.Context, e env) (result, error) {
		if image, ok := d.spec.Source.(Image); ok && copies[0].kind == byImport && copies[0].source == s.image {
			found, res, err := image.fetch(ctx, e, s)
			if found == "" || err != nil {
				return res, err
			}
			copies[0].source = found
		}
		if err := checkRoomBefore(ctx, e, copies, e.p.policy.ThinOvercommit); err != nil {
			return result{}, err
		}
		d.watching = true
		return do(ctx, e)
	}
	return next
}

// reviewCopy comes before all other steps. It makes no request unless the mark notes a copy that has ended.
func (d *vmDriver) reviewCopy(ctx context.Context, e env, s *observed) (action, error) {
	if s.Mark.Import == stored.Live {
		return d.endImport(ctx, e, s)
	}
	if s.Mark.Copy.Slots == "" || s.Mark.Copy.Before == s.diskLayout() {
		return action{}, nil
	}
	volume, full, err := d.copiedVolume(ctx, s)
	if err != nil {
		return action{}, err
	}
	prompt, short, err := d.timeOfCopy(ctx, e, s.Mark.Copy)
	if err != nil {
		return action{}, err
	}
	confirm := markStep(s.vmRecord, PhaseDisks, "confirm the copy of "+s.Mark.Copy.Slots, func(m *stored.Mark) { m.Copy = stored.Copy{} })
	if volume == "" || (prompt && !full) || (!prompt && short) {
		return take(searchIfNew(s, confirm)), nil
	}

	why := fmt.Sprintf("nobody saw whether %s had room while %s was copied", volume.Storage(), volume)
	if full {
		why = fmt.Sprintf("%s filled up while %s was copied", volume.Storage(), volume)
		d.p.thin.overfilled.Store(s.Ref.Node+"/"+volume.Storage(), time.Now())
	}
	e.warn(ctx, "%s, so that disk may be damaged", why)
	if !s.Mark.Built && s.Expendable(time.Now()) && !d.spec.MustExist && len(s.unusedVolumes()) == 0 {
		switch used, err := d.showsUse(ctx, s.vmRecord); {
		case err != nil:
			return action{}, err
		case !used:
			return take(d.beginAgain(s, why)), nil
		}
	}
	if !full && s.Mark.Built { // a VM that serves is not held up on a doubt
		return take(confirm), nil
	}
	return take(searchIfNew(s, markStep(s.vmRecord, PhaseDisks, "note that the copy is suspect", func(m *stored.Mark) {
		m.Copy, m.Suspect = stored.Copy{}, string(volume)
	}))), nil
}

func searchIfNew(s *observed, next step) step {
	if s.Mark.State == stored.New {
		return searchAfter(next)
	}
	return next
}

// copiedVolume returns one of the noted disks on LVM-thin: one whose pool is full, if there is one.
func (d *vmDriver) copiedVolume(ctx context.Context, s *observed) (copied disks.VolumeID, full bool, err error) {
	var asked []string
	for slot := range strings.SplitSeq(s.Mark.Copy.Slots, "_") {
		drive, _ := s.config.Disks.Get(disks.Slot(slot))
		volume, ok := drive.Volume()
		if !ok || slices.Contains(asked, volume.Storage()) {
			continue
		}
		asked = append(asked, volume.Storage())
		status, err := d.p.client.Storage.Status(ctx, s.Ref.Node, volume.Storage())
		switch {
		case err != nil:
			return "", false, err
		case status.Type != "lvmthin":
			continue
		case !status.Active:
			return "", false, retry.Transient.Errorf("the storage %s is not online on %s", status.Name, s.Ref.Node)
		case !hasRoom(status, 0):
			return volume, true, nil
		}
		copied = volume
	}
	return copied, false, nil
}

// timeOfCopy says whether the copy has only just ended, and whether it was too short to have met a full pool.
func (d *vmDriver) timeOfCopy(ctx context.Context, e env, note stored.Copy) (prompt, short bool, err error) {
	noted := time.Unix(int64(note.At), 0)
	if time.Since(noted) < noSpaceStall {
		return true, true, nil
	}
	options := proxmox.TaskListOptions{VMID: note.VMID}
	cloned := note.Before == ""
	if cloned { // it is filed under the template, among the clones of others
		options.Type, options.Since, options.Limit = "qmclone", noted.Add(-promptReconcile), 1000
	}
	tasks, err := e.client.Tasks.List(ctx, note.Node, options)
	tasks = slices.DeleteFunc(tasks, func(t proxmox.Task) bool {
		return !slices.Contains([]string{"qmclone", "qmconfig", "qmmove", "qmigrate"}, t.UPID.Type())
	})
	if err != nil || len(tasks) == 0 {
		return false, false, err
	}
	task := tasks[0]
	if cloned {
		task = slices.MinFunc(tasks, func(a, b proxmox.Task) int {
			return int(a.UPID.Started().Sub(noted).Abs() - b.UPID.Started().Sub(noted).Abs())
		})
	}
	window := promptReconcile
	if e.blocking && !d.watching {
		window = promptCheck
	}
	return !task.Done || time.Since(task.Ended) < window, task.Done && task.Ended.Sub(task.UPID.Started()) < noSpaceStall, nil
}
