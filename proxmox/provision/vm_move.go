package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// vmMove is the job of moving a QEMU VM.
type vmMove struct {
	vmRun
	node  string
	opts  MoveOptions
	noted time.Time // when the move began, if the mark had it as last seen
}

func (p *Provisioner) newVMMove(spec Spec, node string, opts MoveOptions, progress Progress) (*vmMove, error) {
	node, spec.Source = strings.TrimSpace(node), Blank{} // which a move does not read
	r, err := p.newJobRun("Move", spec, progress, func(f *fieldErrors) { opts.check(node, f) })
	return &vmMove{vmRun: r, node: node, opts: opts}, err
}

func (m *vmMove) outcome() string { return "is on " + m.node }

func (m *vmMove) began() time.Time { return m.noted }

// find also notes whether the VM is in the middle of this very move.
func (m *vmMove) find(ctx context.Context) (*observed, *wait, error) {
	s, w, err := m.findVM(ctx)
	if _, refused := errors.AsType[unfinishedError](err); refused {
		err = fmt.Errorf("%w: %w", ErrCannotMove, err)
	}
	if s == nil {
		return nil, w, err
	}
	m.node, _ = s.cluster.nodeNamed(m.node)
	m.noted = time.Time{}
	if s.Mark.Move.To == m.node {
		m.noted = time.Unix(int64(s.Mark.Job), 0)
	}
	return s, nil, nil
}

func (m *vmMove) plan(ctx context.Context) (Plan, *wait, error) {
	s, w, err := m.find(ctx)
	if s == nil {
		return nil, w, err
	}
	var plan Plan
	if !m.isUnderWay(s) {
		plan = planOf(unfinishedJob(s))
	}
	if s.Ref.Node == m.node {
		return plan, nil, nil
	}
	if err := m.vm.readStatus(ctx, s); err != nil {
		return nil, nil, err
	}
	route, err := m.check(ctx, s)
	return append(plan, route.plan...), nil, err
}

// isUnderWay reports a VM whose mark notes this move, and that has yet to leave.
func (m *vmMove) isUnderWay(s *observed) bool {
	note := s.Mark.Move
	return note.To == m.node && note.From == s.Ref.Node && !note.Back
}

func (m *vmMove) next(ctx context.Context) (action, error) {
	s, w, err := m.find(ctx)
	if s == nil {
		return action{wait: w}, err
	}
	e, underWay := m.env(), m.isUnderWay(s)
	if s.Mark.Job != 0 && !underWay {
		return m.finishEarlier(ctx, s)
	}
	var migration migrationState
	if underWay {
		if migration, err = readMigration(ctx, e, s.Guest); migration.wait != nil || err != nil {
			return action{wait: migration.wait}, err
		}
	}
	if err := m.vm.readStatus(ctx, s); err != nil || s.Ref.Node == m.node {
		return action{}, err
	}
	m.enter(PhaseMigrating)
	if w := awaitHAMotion(s.Label(), s.status.HAState); w != nil {
		return action{wait: w}, nil
	}
	if err := migration.failure(ctx, e); err != nil {
		return action{}, err
	}
	route, err := m.check(ctx, s)
	switch {
	case err != nil:
		return action{}, err
	case !underWay && !route.stops && s.mayStillReadSeed():
		return action{wait: waitFor(PhaseMigrating, "the guest to read its seed, which is out of its drive during the move")}, nil
	case !underWay || (route.stops && !s.Mark.Restarting):
		return take(m.noteStep(s, route)), nil
	}
	if next, err := m.vm.spec.copySeed(ctx, e, s, m.node); !next.isDone() || err != nil {
		return next, err
	}
	if route.stops {
		return take(m.vm.spec.powerStep(s, shutDown)), nil
	}
	if _, err := m.vm.spec.clearFailedMigration(ctx, e, s, m.node); err != nil { // of a built container it deletes nothing
		return action{}, err
	}
	return s.leaveFor(m.node, proxmox.MigrateOptions{Storage: m.opts.Storage, BandwidthKiBps: m.opts.BandwidthKiBps})
}

// finishEarlier is for a VM that has arrived, or whose mark notes another job.
func (m *vmMove) finishEarlier(ctx context.Context, s *observed) (action, error) {
	if m.noted.IsZero() {
		return m.vm.finishJob(ctx, m.env(), s)
	}
	failed, _, err := failedStarts(ctx, m.env(), s)
	if err != nil {
		return action{}, err
	}
	if len(failed) >= maxRestarts { // undo sends it back
		_, err := m.p.client.Tasks.Status(ctx, failed[0].UPID)
		return action{}, retry.Later.Errorf("it does not start on %s: %w", s.Ref.Node, err)
	}
	return m.vm.finishMove(ctx, m.env(), s)
}

func (m *vmMove) undo(ctx context.Context) (action, error) {
	s, w, err := m.find(ctx)
	if s == nil || m.noted.IsZero() {
		return action{wait: w}, err
	}
	return m.vm.finishMove(ctx, m.env(), s)
}

// noteStep writes down all that any later call needs to finish the move, or to take it back.
func (m *vmMove) noteStep(s *observed, route moveRoute) step {
	return noteJobStep(s, PhaseMigrating, "note the move to "+m.node, &m.noted, func(mark *stored.Mark) {
		if route.stops {
			noteStop(mark, "move")
		}
		if mark.Move.To != "" {
			return
		}
		mark.Move = stored.Move{From: s.Ref.Node, To: m.node}
		if local := s.localSlots(); m.opts.Storage != "" && len(local) > 0 {
			mark.Move.Storage = s.storageAt(local[0])
		}
		s.noteSeedDrive(mark)
	})
}

func storageOf(drive disks.Drive) string {
	volume, _ := drive.Volume()
	return volume.Storage()
}

// localDrives lists the drives that a migration copies.
func (s *observed) localDrives() []disks.Drive {
	return slices.DeleteFunc(slices.Collect(s.config.Disks.All()), func(d disks.Drive) bool {
		return d.Kind() == disks.KindISO || !s.cluster.isLocal(storageOf(d))
	})
}

// localSlots is localDrives for either kind of guest.
func (s *observed) localSlots() (slots []disks.Slot) {
	for _, cp := range s.mountCopies("", "") {
		slots = append(slots, cp.slot)
	}
	for _, drive := range s.localDrives() {
		slots = append(slots, drive.Slot())
	}
	return slots
}

func (s *observed) localOwnedVolumes() []disks.VolumeID {
	return slices.DeleteFunc(s.ownedVolumes(), func(v disks.VolumeID) bool { return !s.cluster.isLocal(v.Storage()) })
}

// leaveFor takes the seed out of its drive if it must, and then migrates the VM.
func (s *observed) leaveFor(node string, opts proxmox.MigrateOptions) (action, error) {
	if next, err := s.setSeedDrive(""); !next.isDone() || err != nil {
		return next, err
	}
	deletes := s.localOwnedVolumes()
	opts.Online = s.running()
	opts.WithLocalDisks = opts.Online && len(deletes) > 0
	next := step{
		phase: PhaseMigrating, summary: "migrate to " + node,
		harm: &harm{kind: claim.Alters, guest: s.Guest, deletes: deletes},
		do: func(ctx context.Context, e env) (result, error) {
			left, err := leftOnTarget(ctx, e, s, node, opts.Storage)
			if err != nil {
				return result{}, err
			}
			if left.id != "" {
				return deleteVolumeStep(left, "which a killed migration left").do(ctx, e)
			}
			return started(s.requests(e.client).Migrate(ctx, s.Ref, node, opts))
		},
	}
	if local := s.localSlots(); len(local) > 0 {
		next.storageLockKey = s.cluster.storageKey(node, cmp.Or(opts.Storage, s.storageAt(local[0])))
	}
	return take(next), nil
}
