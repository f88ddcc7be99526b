package provision

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/propstr"
	"github.com/pvekit/pvekit/internal/qemuconf"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

const (
	// A change that has needed maxRestarts restarts within restartWindow is being undone, or keeps failing.
	maxRestarts   = 3
	restartWindow = 30 * time.Minute
	// undoTimeout is how long all old values in the mark are trusted. After that an operator may have set others.
	undoTimeout = time.Hour
	// maxUndoValue keeps SSH keys and the like out of the mark. None of those can fail a start.
	maxUndoValue = 300
)

func (g *desired) mayStop() bool { return g.AllowRestart || g.Power == PowerOff }

// checkDisruption refuses the steps unless all of them are allowed, and puts a shutdown first where one needs it.
func (g *desired) checkDisruption(s *observed, steps []step) ([]step, error) {
	plan := planOf(steps)
	impact := plan.Impact()
	switch {
	case impact == NeedsReplacement, impact == NeedsRestart && !g.mayStop():
		return nil, g.target().refuse(slices.DeleteFunc(plan, func(c Change) bool { return c.Impact != impact }))
	case s.Hibernated() && len(plan) == 0: // the mark's bookkeeping can wait
		return nil, nil
	case s.Hibernated() && g.Power == PowerKeep:
		return nil, retry.Later.Errorf("%w: %s is hibernated, and PowerKeep does not wake it for this: %s", proxmox.ErrLocked, s.Label(), plan[0].Description)
	case s.Hibernated(): // its config is locked until it wakes
		return []step{g.powerStep(s, start)}, nil
	case impact != NeedsRestart:
		return append(g.extendUndo(s, plan), steps...), nil
	case g.Power == PowerKeep && s.status.State == proxmox.VMPaused && s.Lock == "" && !s.Mark.Restarting:
		return nil, retry.Later.Errorf("%w, and %s is paused, which PowerKeep does not end: resume or stop it", ErrNeedsRestart, s.Label())
	case s.Mark.State != stored.Kept: // someone has started it before its first config write
		return []step{markStep(s.vmRecord, PhaseConfiguring, "keep it", func(m *stored.Mark) { m.State = stored.Kept })}, nil
	case g.Power == PowerOff, s.Mark.Restarting && covers(s.Mark.Undo, s.undoOf(plan)):
		return []step{g.powerStep(s, shutDown)}, nil
	}
	if err := g.Shutdown.refusal(s.Label(), s.status); err != nil {
		return nil, err
	}
	return g.beginRestart(s, plan)
}

// beginRestart notes in the mark that the VM ran, and what it ran on. Whichever call then fails can put it back.
func (g *desired) beginRestart(s *observed, plan Plan) ([]step, error) {
	reasons := slices.DeleteFunc(slices.Clone(plan), func(c Change) bool { return c.Impact != NeedsRestart })
	change, now := stored.Fingerprint(reasons.String()), time.Now()
	from := now.Add(-restartWindow)
	if s.Mark.Restarts.Count(change, from) >= maxRestarts {
		return nil, retry.Later.Errorf("%s was restarted %d times within %s for the same change (%s), so it is left alone for now: "+
			"the change keeps failing, or another caller with another spec undoes it", s.Label(), maxRestarts, restartWindow, reasons[0].Description)
	}
	return []step{g.Shutdown.confirmed(markStep(s.vmRecord, PhaseStopping, "note the restart", func(m *stored.Mark) {
		m.Restarting, m.Undo = true, s.undoOf(plan)
		m.Restarts = m.Restarts.With(change, now, from)
	}))}, nil
}

// extendUndo is for a VM that an earlier call has stopped. That call may have had another spec, or have set the old
// values again, so the mark may lack some of those that are about to change.
func (g *desired) extendUndo(s *observed, plan Plan) []step {
	if !s.Mark.Restarting || s.running() || g.Power == PowerOff {
		return nil
	}
	undo := s.undoOf(plan)
	maps.Copy(undo, s.Mark.Undo)
	if len(undo) == len(s.Mark.Undo) {
		return nil
	}
	return []step{markStep(s.vmRecord, PhaseConfiguring, "note the old values", func(m *stored.Mark) { m.Undo = undo })}
}

// undoOf returns the present value of each key that a plan changes, and that can be set back.
func (s *observed) undoOf(plan Plan) map[string]string {
	if s.isContainer() {
		return s.container.undo(plan)
	}
	values, undo := s.config.Values(), map[string]string{}
	for _, c := range plan {
		old := values[c.Field]
		switch {
		case !qemuconf.KnownKey(c.Field), len(old) > maxUndoValue:
		case slices.Contains([]string{"name", "description", "tags", "cipassword"}, c.Field):
		case disks.Slot(c.Field).Valid() && old == "": // a new disk stays
		default:
			undo[c.Field] = old
		}
	}
	return undo
}

func covers(noted, needed map[string]string) bool {
	for key, old := range needed {
		if value, ok := noted[key]; !ok || value != old {
			return false
		}
	}
	return true
}

// endRestart comes once the VM has the power that it should have.
func (g *desired) endRestart(s *observed) ([]step, error) {
	if !s.Mark.Restarting {
		return nil, nil
	}
	return []step{g.endRestartStep(s)}, nil
}

func (g *desired) endRestartStep(s *observed) step {
	return step{phase: PhaseStarting, summary: "note that the restart is over", do: func(ctx context.Context, e env) (result, error) {
		if s.running() && s.status.HAManaged { // a stop that is still queued would leave it off
			if w, err := g.awaitHAStop(ctx, e, s); w != nil || err != nil {
				return result{wait: w}, err
			}
		}
		// A shutdown may have ended between the read of the status and that of the tasks.
		status, err := s.requests(e.client).Status(ctx, s.Ref)
		if err != nil {
			return result{}, err
		}
		if s.running() && status.State == proxmox.VMStopped {
			return result{}, retry.Conflict.Errorf("%s has stopped", s.Label())
		}
		return result{}, e.updateMark(ctx, s.vmRecord, func(m *stored.Mark) { m.Restarting, m.Undo = false, nil })
	}}
}

func (d *vmDriver) stoppedSince() time.Time {
	if !d.mark.Restarting || d.spec.Power == PowerOff || d.spec.op != opEnsure {
		return time.Time{}
	}
	return d.mark.Restarts.Last().Add(d.spec.Shutdown.timeout())
}

func (d *vmDriver) putBack() { d.puttingBack, d.undo = true, d.mark.Undo }

// keptChange reports a VM that was to be put back, and has not got its old values: it had started with the new ones.
func (d *vmDriver) keptChange() bool {
	if d.seen.isContainer() {
		return d.seen.containerDiffersFrom(d.undo)
	}
	old, err := withOldValues(d.seen.config, d.undo)
	return err != nil || len(old.Changes()) > 0
}

// nextInPuttingBack brings a VM that was stopped for a change back to running on its old config.
func (d *vmDriver) nextInPuttingBack(ctx context.Context, s *observed) (action, error) {
	if !s.Mark.Restarting {
		return action{}, nil
	}
	var err error
	if s.status, err = s.requests(d.p.client).Status(ctx, s.Ref); err != nil {
		return action{}, err
	}
	if s.running() {
		return take(d.spec.endRestartStep(s)), nil
	}
	undo := d.spec.trustedUndo(s)
	if len(undo) == 0 && s.status.HAState == "error" {
		return clearHAError(ctx, s.haService(d.p.client), s)
	}
	if len(undo) == 0 {
		return take(d.spec.powerStep(s, start)), nil
	}
	if s.isContainer() {
		return s.setBackContainer(undo)
	}
	next, err := withOldValues(s.config, undo)
	if err != nil {
		return action{}, retry.Permanent.Wrap(err)
	}
	m := s.Mark
	m.Undo = nil
	setMark(next, m)
	return take(writeStep(s, PhaseConfiguring, "set the old values again", next)), nil
}

// trustedUndo returns the old values to set again. Of a restart that began long ago those are only the keys that are
// the spec's, and have its value.
func (g *desired) trustedUndo(s *observed) map[string]string {
	if time.Since(s.Mark.Restarts.Last()) <= undoTimeout {
		return s.Mark.Undo
	}
	undo, wanted, unwritten := maps.Clone(s.Mark.Undo), g.config.Values(), g.ownWrites(s.config)
	slots := g.trackedSlots(s)
	if g.isContainer() {
		wanted, unwritten = g.container.config.Values(), g.container.ownWrites(s.container.config)
		for _, w := range g.Disks {
			slots = append(slots, w.Slot)
		}
	}
	maps.DeleteFunc(undo, func(key, _ string) bool {
		named := wanted[key] != "" || g.hasExtra(key) || slices.Contains(slots, disks.Slot(key))
		return !named || slices.ContainsFunc(unwritten, func(c proxmox.ConfigChange) bool { return c.Key == key })
	})
	return undo
}

func withOldValues(config *proxmox.VMConfig, undo map[string]string) (*proxmox.VMConfig, error) {
	next := config.Clone()
	for key, old := range undo {
		if err := setBack(next, key, old); err != nil {
			return nil, err
		}
	}
	return next, nil
}

// setBack sets a key to its old value. Of a drive it sets only the options: a volume that has moved or grown stays so.
func setBack(config *proxmox.VMConfig, key, old string) error {
	if !disks.Slot(key).Valid() {
		return setExactly(config, key, old)
	}
	was, _ := disks.Parse(key, old)
	now, ok := config.Disks.Get(disks.Slot(key))
	if !ok || !now.IsDisk() || now.File() != was.File() {
		return nil
	}
	if size, ok := now.Option("size"); ok {
		old, _ = propstr.Set(old, "size", size, "") // it was read from a config, so it is accepted
	}
	return config.Set(key, old)
}

// failedStart returns the failure of the VM's last start, once a restart has taken too long. A caller that keeps no
// progress would otherwise never learn of it.
func (g *desired) failedStart(ctx context.Context, e env, s *observed) error {
	began := s.Mark.Restarts.Last()
	if e.blocking || !s.Mark.Restarting || time.Since(began) <= g.Shutdown.timeout()+maxDowntime+e.p.retryTimeout {
		return nil
	}
	tasks, now, err := tasksOf(ctx, e, s.Ref)
	if err != nil || len(tasks) == 0 || !isStart(tasks[0].UPID) || now.Sub(tasks[0].UPID.Started()) > time.Since(began) {
		return err
	}
	_, err = e.client.Tasks.Status(ctx, tasks[0].UPID)
	return retry.Later.Wrap(err)
}

func isStart(task proxmox.UPID) bool { return task.Type() == "qmstart" || task.Type() == "vzstart" }
