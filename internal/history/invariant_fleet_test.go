package history

import (
	"slices"
	"time"

	"github.com/pvekit/pvekit/proxmox/fleet"
)

// jobOf returns a call's job if that is of the type.
func jobOf[J fleet.Job](c *call) (job J, ok bool) {
	if c != nil && c.fleet != nil {
		job, ok = c.fleet.job.(J)
	}
	return job, ok
}

// prunes reports whether a call may destroy a guest for not being in its set.
func (c *call) prunes(m *machine) bool {
	apply, ok := jobOf[fleet.Apply](c)
	return ok && apply.Prune && m.id.owner == fleetOwner && c.about(m.id) == nil
}

func pruneTakesOnlyTheRest(j judge, r request) {
	m := j.machines[r.vmid]
	apply, ok := jobOf[fleet.Apply](r.call)
	if !ok || m == nil || !r.destroys() || !m.kept() || !r.call.couldKnow(m.VMID, m.markSince) {
		return
	}
	if !r.call.prunes(m) {
		j.require(!m.served(time.Now()), "%v destroys VM %d, which is in its set or another's", r.call, m.VMID)
		return
	}
	j.count("a fleet prunes a guest")
	sameKind := slices.ContainsFunc(r.call.asks, func(a *ask) bool { return a.container == m.Container })
	j.require(sameKind || apply.AllowEmpty, "%v prunes VM %d by a set that has none of its kind", r.call, m.VMID)
	j.require(m.Config["template"] != "1" || !r.call.couldKnow(m.VMID, m.templateSince), "%v prunes the template %d", r.call, m.VMID)
}

// makeTemplate gives a prune something of the owner's that it must leave.
func (t turn) makeTemplate(m *machine) bool {
	return m.id.owner == fleetOwner && t.stop(m) && t.sendTo(m, "POST", "template")
}

// rollKeepsLimit judges each stop. A roll's last chance to look at the others is before it notes in the member's mark
// that it is about to stop it, so it must know of those that were down at its write before that.
func rollKeepsLimit(j judge, r request) {
	c, m := r.call, j.machines[r.vmid]
	roll, ok := jobOf[fleet.Roll](c)
	if !ok || m == nil || c.about(m.id) == nil {
		return
	}
	if len(j.find(func(other *machine) bool { return other.id == m.id && other.markHas("restarting=1") })) == 0 {
		c.fleet.lastChance[m.id], c.fleet.lastWrite[m.id] = c.fleet.lastWrite[m.id], time.Now()
	}
	ready := m.Running && m.kept() && m.markHas("built=1") && !m.markHas("awaited=1")
	if !r.stops() || !ready || c.about(m.id).settings.Off || m.runningSince.After(c.began) {
		return
	}
	known := c.fleet.lastChance[m.id]
	if known.IsZero() {
		known = c.began
	}
	var down []identity
	for _, a := range c.asks {
		if a.identity != m.id && !a.settings.Off && a.lastUp.Before(known) && !j.isUp(a.identity) {
			down = append(down, a.identity)
		}
	}
	j.require(len(down) < roll.MaxDown, "%v stops VM %d, while %v is down", c, m.VMID, down)
}

func (l *ledger) isUp(id identity) bool {
	return slices.ContainsFunc(l.of(id), func(m *machine) bool { return m.Running })
}

// noteUptime keeps when each subject was last seen to run.
func noteUptime(j judge, ch change) {
	for _, e := range ch.edits {
		for _, s := range j.subjects {
			if e.was.id == s.identity && e.was.Running {
				s.lastUp = ch.at
			}
		}
	}
}

// jobIsDone holds a job that has succeeded against the cluster, unless someone else was at work.
func jobIsDone(j judge, c *call) {
	others := j.touchedSince(c.began.Add(-time.Minute), func(t touch) bool { return t.call != c && t.user != haUser })
	if c.asks[0].err != nil || others || j.troubledSince(c.began) {
		return
	}
	for _, a := range c.asks {
		guests := j.of(a.identity)
		if drain, ok := jobOf[fleet.Drain](c); ok {
			j.require(len(guests) != 1 || guests[0].Node != drain.Node, "%v is done, and %v is on %s", c, vmids(guests), drain.Node)
		}
		if c.kind != ensureCall {
			continue
		}
		j.require(len(guests) == 1, "%v is done, and %v has [%v]", c, a.identity, vmids(guests))
		if len(guests) == 1 && !a.handover.createOnly {
			differences := j.differences(guests[0], a.settings)
			j.require(len(differences) == 0, "%v is done, and %v differs in %v", c, vmids(guests), differences)
		}
	}
	left := j.find(func(m *machine) bool { return c.prunes(m) && m.marked && m.kept() && m.Config["template"] != "1" })
	j.require(len(left) == 0, "%v is done, and has not pruned %v", c, vmids(left))
}
