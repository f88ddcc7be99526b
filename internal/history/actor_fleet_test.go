package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/pvekit/pvekit/proxmox/fleet"
	"github.com/pvekit/pvekit/proxmox/provision"
)

const fleetOwner = "prod"

// fleetJob makes a call a job of package fleet. Its asks are the members, with what the job allows, so the invariants
// about harm judge it as they do an Ensure or a Move.
type fleetJob struct {
	job fleet.Job
	set fleet.Set
	// lastWrite and lastChance are by member; see rollKeepsLimit.
	lastWrite, lastChance map[identity]time.Time
}

func fleetActions() []action {
	return []action{
		{"fleet: applies", 4, func(t turn) bool { return t.runJob(fleet.Apply{}, t.members()) }},
		{"fleet: prunes", 3, turn.prune},
		{"fleet: rolls", 16, turn.roll},
		{"fleet: drains", 4, func(t turn) bool {
			return t.runJob(fleet.Drain{Node: t.someNode(), Options: provision.MoveOptions{AllowRestart: t.percent(50)}}, t.members())
		}},
		{"fleet: rebalances", 2, func(t turn) bool {
			return t.runJob(fleet.Rebalance{Options: provision.MoveOptions{AllowRestart: t.percent(50)}}, t.members())
		}},
	}
}

// members leaves out a VM that has a container's name, since a set takes a name once.
func (w *world) members() (members []*subject) {
	for _, s := range w.subjects {
		if s.owner == fleetOwner && !slices.ContainsFunc(members, func(m *subject) bool { return m.name == s.name }) {
			members = append(members, s)
		}
	}
	return members
}

func (t turn) prune() bool {
	members := t.members()
	out := t.IntN(len(members))
	return t.runJob(fleet.Apply{Prune: true, AllowEmpty: t.percent(70)}, slices.Delete(members, out, out+1))
}

func (t turn) roll() bool {
	generation := strconv.Itoa(len(t.calls))
	for _, s := range t.members() {
		switch n := t.IntN(10); {
		case n < 6:
			s.settings.Origin.Generation = generation
		case n < 8:
			s.settings.Cores = 1 + s.settings.Cores%3
		}
	}
	return t.runJob(rollOf(pick(t.dice, 1, 1, 2), t.percent(85)), t.members())
}

func rollOf(maxDown int, losesData bool) fleet.Roll {
	roll := fleet.Roll{MaxDown: maxDown}
	if losesData {
		roll.DestroyDisks = append(roll.DestroyDisks, dataSlot, "mp0")
	}
	return roll
}

// runJob keeps to one job at a time, as the manual asks. One that was cut short is mostly run again.
func (t turn) runJob(job fleet.Job, members []*subject) bool {
	if slices.ContainsFunc(t.calls, func(c *call) bool { return c.fleet != nil && c.ended.IsZero() }) {
		return false
	}
	c := t.newJob(job, members)
	c.style = t.someStyle()
	t.mortalWithin(c, 25)
	if _, rolls := job.(fleet.Roll); rolls && t.percent(40) {
		t.failDuring(c, pick(t.dice, members...))
	}
	t.perform(c)
	if c.interrupted && len(t.violations) == 0 && t.percent(70) {
		t.count("a fleet's job is run again")
		t.perform(t.newJob(job, members))
	}
	return c.writes > 0
}

// failDuring lets a member's guest crash at one of a job's writes.
func (t turn) failDuring(c *call, s *subject) {
	ended, end := context.WithCancel(t.ctx)
	t.t.Cleanup(end)
	crash := func() {
		defer end()
		for _, m := range t.of(s.identity) {
			t.logf("operator stops: VM %d", m.VMID)
			t.stop(m)
		}
	}
	t.network.triggers = append(t.network.triggers, &trigger{
		left: 1 + t.IntN(6), hold: true, ended: ended, fire: func() { t.spawn(&t.troubles.running, crash) },
		counts: func(r request) bool { return r.call == c && r.writes() },
	})
}

func (t turn) newJob(job fleet.Job, members []*subject) *call {
	f := &fleetJob{job: job, lastWrite: map[identity]time.Time{}, lastChance: map[identity]time.Time{}}
	c := &call{kind: ensureCall, style: blocking, process: t.someProcess(t.dice, fleetOwner), fleet: f}
	for _, s := range members {
		a := s.ask(s.settings)
		if s.container {
			f.set.Containers = append(f.set.Containers, containerSpec(a.spec))
		} else {
			f.set.VMs = append(f.set.VMs, a.spec)
		}
		a.spec.Replacement = provision.Replacement{}
		switch job := job.(type) {
		case fleet.Roll:
			a.settings.AllowRestart, a.spec.Replacement = true, provision.Replacement{Allow: true, DestroyDisks: job.DestroyDisks}
		case fleet.Drain:
			c.kind, a.settings.AllowRestart = moveCall, a.settings.AllowRestart || job.Options.AllowRestart
		case fleet.Rebalance:
			c.kind, a.settings.AllowRestart = moveCall, a.settings.AllowRestart || job.Options.AllowRestart
		}
		c.asks = append(c.asks, a)
	}
	t.logf("the next call is a %T%+[1]v", job)
	return c
}

// performJob is the rest of perform for a job. The invariants about results are for single guests.
func (w *world) performJob(c *call) {
	f, a := fleet.New(c.process.Provisioner), c.asks[0]
	if c.style == blocking {
		w.outside(func() { a.err = f.Run(c.ctx, c.fleet.set, c.fleet.job) })
	} else {
		a.err = w.stepJob(f, c)
	}
	c.ended, c.overdue = time.Now(), errors.Is(c.ctx.Err(), context.DeadlineExceeded)
	w.logf("%v returns for the fleet: %s", c, a.outcome(c.kind))
	if a.err == nil {
		w.count(fmt.Sprintf("succeeds: %T", c.fleet.job))
	}
	for _, inv := range w.invariants {
		if inv.afterJob != nil {
			inv.afterJob(judge{w, inv}, c)
		}
	}
}

func (w *world) stepJob(f *fleet.Fleet, c *call) (err error) {
	const mostErrors, mostStepsWithoutProgress = 5, 60
	var status fleet.Status
	for steps, failures := 1, 0; ; steps++ {
		if c.style == withoutProgress {
			status.Progress = ""
		}
		c.stepBegan = time.Now()
		w.outside(func() { status, err = f.Step(c.ctx, c.fleet.set, c.fleet.job, status.Progress) })
		if status.RetryAfter == 0 {
			return err
		}
		if err != nil {
			w.logf("  %v: a step fails: %v", c, err)
			failures++
		}
		c.interrupted = c.interrupted || failures >= mostErrors || (c.style == withoutProgress && steps >= mostStepsWithoutProgress)
		if c.interrupted || !w.sleep(c.ctx, max(status.RetryAfter, time.Second)) { // fewer steps cost less
			return fmt.Errorf("the controller stops at %q: %w", status.Message, context.Canceled)
		}
	}
}
