package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// finishMove gives the VM its seed and its power back, and removes what it has left on the other node. It also serves
// for a restore that has not got as far as the copy.
func (d *vmDriver) finishMove(ctx context.Context, e env, s *observed) (action, error) {
	note := s.Mark.Move
	source := note.From
	if note.Back {
		source = note.To
	}
	var migration migrationState
	var err error
	if s.Ref.Node == source {
		if migration, err = readMigration(ctx, e, s.Guest); migration.wait != nil || err != nil {
			return action{wait: migration.wait}, err
		}
	}
	if err := d.readStatus(ctx, s); err != nil {
		return action{}, err
	}
	if w := awaitHAMotion(s.Label(), s.status.HAState); w != nil {
		return action{wait: w}, nil
	}
	if note.Back && s.Ref.Node == source && !s.running() && migration.failed == "" {
		return s.leaveFor(note.From, proxmox.MigrateOptions{Storage: note.Storage})
	}
	if next, err := d.spec.insertSeed(ctx, e, s); !next.isDone() || err != nil {
		return next, err
	}
	arrived := note.To != "" && s.Ref.Node != source
	if arrived && !s.running() && d.spec.mayFilter(s.Mark) && s.Mark.FirewallAt <= s.Mark.Job {
		return take(markStep(s.vmRecord, PhaseMigrating, "note that its firewall is new on "+s.Ref.Node, d.spec.noteFirewallAgain)), nil
	}
	if s.Mark.Restarting && d.spec.Power != PowerOff {
		return d.startAfterMove(ctx, e, s)
	}
	if next, err := d.removeSeedCopies(ctx, e, s); !next.isDone() || err != nil {
		return next, err
	}
	return take(markStep(s.vmRecord, PhaseMigrating, "note that it is on "+s.Ref.Node, func(m *stored.Mark) {
		m.Job, m.Move = 0, stored.Move{}
		m.Volumes = s.volumesNowIn(m.Volumes)
	})), nil
}

// volumesNowIn follows disks that a migration or a restore has given other IDs.
func (m *vmRecord) volumesNowIn(noted map[disks.Slot]disks.VolumeID) map[disks.Slot]disks.VolumeID {
	now := map[disks.Slot]disks.VolumeID{}
	for slot, volume := range noted {
		now[slot] = cmp.Or(m.volumeAt(slot), volume)
	}
	return now
}

// failedStarts lists the starts that have failed on the node to which a VM was moved while stopped, the latest first.
func failedStarts(ctx context.Context, e env, s *observed) (failed []proxmox.Task, now time.Time, err error) {
	if note := s.Mark.Move; s.Ref.Node != note.To || note.Back || !s.Mark.Restarting {
		return nil, now, nil
	}
	tasks, now, err := tasksOf(ctx, e, s.Ref)
	return slices.DeleteFunc(tasks, func(t proxmox.Task) bool {
		return !isStart(t.UPID) || !taskFailed(t) || t.UPID.Started().Unix() < int64(s.Mark.Job)
	}), now, err
}

// startAfterMove sends a VM back that its new node cannot start. HA sees to that itself.
func (d *vmDriver) startAfterMove(ctx context.Context, e env, s *observed) (action, error) {
	if s.running() {
		return take(d.spec.endRestartStep(s)), nil
	}
	failed, now, err := failedStarts(ctx, e, s)
	if err != nil {
		return action{}, err
	}
	note := s.Mark.Move
	if len(failed) < maxRestarts || s.status.HAManaged || s.cluster.offline(note.From) {
		return take(d.spec.powerStep(s, start)), nil
	}
	summary := fmt.Sprintf("send it back to %s, since it does not start on %s", note.From, note.To)
	return take(markStep(s.vmRecord, PhaseMigrating, summary, func(m *stored.Mark) { m.Move.Back, m.Job = true, int(now.Unix()) })), nil
}
