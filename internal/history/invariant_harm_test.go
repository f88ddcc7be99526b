package history

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/placement"
)

// These invariants are about what a call does, and are checked at the moment that it does it.

func destroyedOnlyOnRequest(j judge, ch change) {
	c := ch.call
	for _, e := range ch.edits {
		givenUp := e.now.gone || (e.now.discarded() && !e.was.discarded())
		if c == nil || !givenUp || c.about(e.was.id) == nil || e.was.discarded() {
			continue
		}
		if c.kind != destroyCall {
			j.require(!e.was.served(ch.at) || e.isReplacedBy(c), "%v gives up VM %d, which has served", c, e.was.VMID)
			continue
		}
		twins := j.find(func(m *machine) bool {
			replacement := m.replaced == e.now || e.now.replaced == m
			return m != e.now && !replacement && m.id == e.was.id && m.kept() && m.marked && m.markSince.Before(c.stepBegan)
		})
		j.require(!e.was.kept() || len(twins) == 0, "%v destroys VM %d, although a second VM has the same mark", c, e.was.VMID)
	}
}

func stoppedOnlyWithLeave(j judge, r request) {
	m := j.machines[r.vmid]
	if m == nil || !r.stops() || !m.Running || !m.served(time.Now()) || m.discarded() || r.call.kind == destroyCall {
		return
	}
	a := r.call.about(m.id)
	if a == nil || !r.call.couldKnow(m.VMID, m.markSince) {
		return
	}
	asked := r.call.job.offline || r.call.kind == restoreCall || r.call.mayReplace(m)
	j.require(asked || a.settings.Off || a.settings.AllowRestart, "%v stops VM %d, which its spec does not allow", r.call, m.VMID)
	j.require(!a.settings.unworkable(), "%v stops VM %d for a spec that cannot work (%s)", r.call, m.VMID, a.settings.Mistake)
}

func volumesInUseStay(j judge, ch change) {
	c := ch.call
	if c == nil {
		return
	}
	kind, vmid := ch.task()
	if kind == "imgdel" {
		vmid = 0
	}
	for _, v := range ch.removed {
		for _, m := range j.all() {
			since := m.uses(v)
			ours := c.about(m.id) != nil || c.prunes(m) || (c.kind == sweepCall && m.id.owner == c.process.owner)
			switch {
			case since.IsZero() || v.VMID == m.VMID: // Proxmox frees a VM's own disk before it saves the config
			case v.isData() && since.Before(v.madeAt): // it names an earlier volume, which is gone
			case ours && (m.discarded() || ((c.kind == destroyCall || c.prunes(m)) && m.marked)):
			case j.wasDown(m.Node, c.stepBegan): // nobody can read its config
			default:
				j.require(!c.couldFind(vmid, since), "%v deletes %v, which VM %d has attached", c, v, m.VMID)
			}
		}
		if !v.isData() {
			continue
		}
		home := v.home
		switch {
		case j.holds(v.Contents): // it was moved
		case home == nil:
			j.require(v.made.call != nil, "%v deletes %v, which no provisioner made", c, v)
		case home.gone:
			j.require(home.id.owner == c.process.owner || kind == "qmdestroy", "%v deletes %v, which another's VM left", c, v)
		default:
			destroyed := (kind == "qmdestroy" || kind == "qmrestore") && vmid == home.VMID // other invariants judge that
			j.require(destroyed || !home.served(ch.at), "%v deletes %v, with the data of VM %d", c, v, home.VMID)
		}
	}
}

func (l *ledger) holds(contents int) bool {
	for _, v := range l.volumes {
		if v.Contents == contents {
			return true
		}
	}
	return false
}

// disksKeepTheirData allows other data in a slot only if the VM no longer has the old data set aside.
func disksKeepTheirData(j judge, ch change) {
	for _, e := range ch.edits {
		if ch.call == nil || ch.restoresFor() || e.now.gone || !e.was.served(ch.at) {
			continue
		}
		for _, slot := range changedKeys(e.was.Config, e.now.Config) {
			old, disk := e.was.contents[slot], j.diskAt(e.now, slot)
			if old == 0 || disk == nil {
				continue
			}
			setAside := slices.ContainsFunc(slices.Collect(maps.Keys(e.now.Config)), func(key string) bool {
				unused := j.diskAt(e.now, key)
				return strings.HasPrefix(key, "unused") && unused != nil && unused.Contents == old
			})
			wasThere := j.diskAt(&e.was, slot) != nil
			j.require(disk.Contents == old || (!setAside && !wasThere),
				"%v puts %v in %s of VM %d, in place of the disk with the data", ch.call, disk, slot, e.now.VMID)
		}
	}
}

func (c *call) mayChange(m *machine) bool {
	switch c.kind {
	case ensureCall, destroyCall, moveCall, backupCall, releaseCall:
		return m.marked && (c.about(m.id) != nil || c.prunes(m))
	case restoreCall:
		return (m.marked && c.about(m.id) != nil) || m.Config["name"] == ""
	case adoptCall:
		return m.VMID == c.adopts.VMID && (!m.marked || c.about(m.id) != nil)
	}
	return false
}

// writesOnlyToOurs catches what HA carries out later, under its own name.
func writesOnlyToOurs(j judge, r request) {
	c := r.call
	j.require(!slices.Contains([]callKind{getCall, listCall, planCall, preflightCall}, c.kind), "%v is a %s, and writes", c, c.kind)
	if m := j.machines[r.vmid]; m != nil && (r.stops() || r.destroys()) {
		j.require(c.mayChange(m) || !c.couldKnow(m.VMID, m.markSince), "%v sends %s %s to a VM without its mark", c, r.method, r.path)
	}
}

func changesOnlyOurs(j judge, ch change) {
	c := ch.call
	kind, _ := ch.task()
	for _, e := range ch.edits {
		beingMade := e.was.VMID == 0 || ((kind == "qmclone" || kind == "qmcreate") && !e.was.byHand)
		// Proxmox locks a container while it clones it.
		beingCloned := e.was.Container && e.was.Config["template"] == "1" && slices.Equal(changedKeys(e.was.Config, e.now.Config), []string{"lock"})
		if c == nil || beingMade || beingCloned {
			continue
		}
		hasDigest := kind == "" && !maps.Equal(e.was.Config, e.now.Config)
		excused := !hasDigest && !c.couldKnow(e.was.VMID, e.was.markSince)
		j.require(c.mayChange(&e.was) || excused, "%v changes VM %d, which lacks its mark", c, e.was.VMID)
	}
}

func noSecondVM(j judge, ch change) {
	for _, e := range ch.edits {
		if ch.call == nil || ch.call.kind != ensureCall || !e.now.kept() || e.was.kept() {
			continue
		}
		older := slices.DeleteFunc(j.of(e.now.id), func(m *machine) bool {
			return m == e.now || !m.kept() || e.now.succeeds(m) || m.succeeds(e.now) || (m.byHand && !m.idSince.Before(ch.call.stepBegan))
		})
		j.require(len(older) == 0, "%v keeps VM %d, although %v has a VM", ch.call, e.now.VMID, e.now.id)
	}
}

func noRestartLoop(j judge, ch change) {
	const mostRestarts = 10
	for _, e := range ch.edits {
		if ch.call != nil && e.was.Running && !e.now.Running {
			ch.call.stops++
			j.require(ch.call.stops <= mostRestarts, "%v has stopped a VM %d times", ch.call, ch.call.stops)
		}
	}
}

// placementHolds judges a VM at its first start. One that the operator or HA has moved or edited does not count.
func placementHolds(j judge, ch change) {
	for _, e := range ch.edits {
		m := e.now
		if ch.call == nil || e.was.placed || !m.placed || m.byHand || ch.call.about(m.id) == nil {
			continue
		}
		rules := ch.call.about(m.id).placement
		j.require(len(rules.Nodes) == 0 || slices.Contains(rules.Nodes, m.Node), "VM %d starts on %s, not on one of %v", m.VMID, m.Node, rules.Nodes)
		members := j.find(func(other *machine) bool { return other.id.owner == m.id.owner && other.id != m.id })
		if slices.ContainsFunc(members, func(other *machine) bool { return other.byHand }) && rules.Affinity == placement.HardAffinity {
			continue
		}
		for _, other := range members {
			if !other.placed || other.byHand || other.discarded() || j.subjectOf(other.id).placement.Affinity != rules.Affinity {
				continue
			}
			together := other.Node == m.Node
			broken := (rules.Affinity == placement.HardAntiAffinity && together) || (rules.Affinity == placement.HardAffinity && !together)
			j.require(!broken, "VM %d starts on %s, and VM %d is on %s, against %s", m.VMID, m.Node, other.VMID, other.Node, rules.Affinity)
		}
	}
}
