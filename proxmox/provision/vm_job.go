package provision

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// newJobRun checks a spec for a call that does not apply it.
func (p *Provisioner) newJobRun(call string, spec Spec, progress Progress, checkOptions func(*fieldErrors)) (vmRun, error) {
	if p.err != nil {
		return vmRun{}, p.err
	}
	g, f := p.inspect(spec, opEnsure)
	checkOptions(&f)
	if len(f) > 0 {
		return vmRun{}, &SpecError{Name: g.Name, Fields: f}
	}
	g.Power = PowerKeep
	r := p.newVMRun(g, progress)
	r.asJob(call)
	return r, nil
}

// findVM returns the VM of a job. Its status is yet to be read.
func (r vmRun) findVM(ctx context.Context) (*observed, *wait, error) {
	t, w, err := r.findSettled(ctx)
	if w != nil || err != nil {
		return nil, w, err
	}
	return &observed{vmRecord: t.record, cluster: t.cluster}, nil, nil
}

// readStatus also makes the VM the one that the call returns.
func (d *vmDriver) readStatus(ctx context.Context, s *observed) (err error) {
	if s.status, err = s.requests(d.p.client).Status(ctx, s.Ref); err == nil {
		d.seen = s
	}
	return err
}

// noteJobStep writes the note of a job. It sets began before the request, whose reply may be lost.
func noteJobStep(s *observed, phase Phase, summary string, began *time.Time, edit func(*stored.Mark)) step {
	return step{phase: phase, summary: summary, do: func(ctx context.Context, e env) (result, error) {
		now, w, err := jobStart(ctx, e, s.Ref)
		if w != nil || err != nil {
			return result{wait: w}, err
		}
		*began = time.Unix(int64(now), 0)
		return result{}, e.updateMark(ctx, s.vmRecord, func(m *stored.Mark) {
			m.Job = cmp.Or(m.Job, now)
			edit(m)
		})
	}}
}

// noteStop has any later call start the VM again.
func noteStop(m *stored.Mark, why string) {
	now := time.Now()
	m.Restarting, m.Undo = true, nil
	m.Restarts = m.Restarts.With(stored.Fingerprint(why), now, now.Add(-restartWindow))
}

// unfinishedJob is what Plan shows of a move or a restore that was cut off. It has no do, since finishJob comes first.
func unfinishedJob(s *observed) []step {
	if s.Mark.Job == 0 {
		return nil
	}
	change := Change{Field: "Name", Description: "finish the restore that was begun", Impact: InPlace}
	if to := s.Mark.Move.To; to != "" {
		change.Field, change.Description = "Placement", fmt.Sprintf("clear up after the move to %s that was begun", to)
	}
	return []step{{changes: []Change{change}}}
}

// finishJob is for any call that finds another's job in the mark. It leaves the VM whole, on the node where it is.
func (d *vmDriver) finishJob(ctx context.Context, e env, s *observed) (action, error) {
	note := s.Mark.Move
	arrived := note.To != "" && s.Ref.Node != note.From
	if !arrived && !note.Back && !s.Mark.Restore.Copied {
		if w, err := awaitJob(ctx, e, s.Guest); w != nil || err != nil {
			return action{wait: w}, err
		}
	}
	var err error
	if s.cluster, err = d.p.inventory.withStorages(ctx, s.cluster); err != nil {
		return action{}, err
	}
	var next action
	if s.Mark.Restore.Copied {
		next, err = d.finishRestore(ctx, e, s)
	} else {
		next, err = d.finishMove(ctx, e, s)
	}
	if next.step != nil { // any of them may change where the VM is, or whether it runs
		next = take(searchAfter(*next.step))
	}
	return next, err
}
