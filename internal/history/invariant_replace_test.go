package history

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// replacing is the part of the settings that lets a guest be replaced.
type replacing struct {
	Allow bool
	// Lose is the slots whose disks may go with the guest, joined by blanks.
	Lose string
}

func newReplacing(d dice) replacing {
	return replacing{Allow: d.percent(85), Lose: pick(d, "", dataSlot, dataSlot, dataSlot)}
}

func replaceActions() []action {
	return []action{
		{"provisioner: replaces", 40, func(t turn) bool { return t.replaceWith(t.renewed()) }},
		{"provisioner: replaces beside a replica", 25, turn.replaceBesideReplica},
	}
}

func (t turn) renewed() settings {
	set := &t.subject.settings
	set.Origin.Generation, set.Replace.Allow = strconv.Itoa(len(t.calls)), true
	return *set
}

func (t turn) replaceWith(set settings) bool {
	c := t.newCall(ensureCall, set)
	c.style = t.someStyle()
	return t.perform(t.mortalWithin(c, 16)).writes > 0
}

// replaceBesideReplica lets a second call begin at one of the first's writes, with the old spec, the same or a third.
func (t turn) replaceBesideReplica() bool {
	old, set := t.subject.settings, t.renewed()
	third := set
	third.Origin.Generation += "b"
	other, replica := pick(t.dice, old, old, set, third), turn{t.world, t.fork(), t.subject}
	ended, end := context.WithCancel(t.ctx)
	defer end()
	var running sync.WaitGroup
	tr := &trigger{left: 1 + t.IntN(10), afterReply: t.percent(50), hold: t.percent(50), ended: ended, counts: request.writes}
	tr.fire = func() {
		t.spawn(&running, func() {
			defer end()
			replica.replaceWith(other)
		})
	}
	t.network.triggers = append(t.network.triggers, tr)
	t.replaceWith(set)
	fired := tr.left <= 0
	tr.left = 0
	t.outside(running.Wait)
	return fired
}

func (r replacing) of(id identity) provision.Replacement {
	replacement := provision.Replacement{Allow: r.Allow}
	for slot := range strings.FieldsSeq(r.Lose) {
		replacement.DestroyDisks = append(replacement.DestroyDisks, disks.Slot(id.key(slot)))
	}
	return replacement
}

// edited is settings.changed, with many edits that need another guest if the history is about that.
func (s *subject) edited(d dice) settings {
	set := s.settings
	switch {
	case !s.replaceable || d.percent(35):
		set = set.changed(d)
	case d.percent(15):
		set.Replace = newReplacing(d)
	case d.percent(25):
		set.Origin = newOrigin(d)
	default:
		set.Origin.Generation = pick(d, "1", "2", "3", "4")
	}
	return set
}

var (
	replacesInMark = regexp.MustCompile(` replaces=(\d+)`)
	macInNIC       = regexp.MustCompile(`(?i)([0-9a-f]{2}:){5}[0-9a-f]{2}`)
)

func (m *machine) markHas(text string) bool {
	return strings.Contains(m.Config["description"], " "+text)
}

func (m *machine) mac() string { return strings.ToUpper(macInNIC.FindString(m.Config["net0"])) }

// succeeds reports whether the guest was made to take the place of another, and is still meant to.
func (m *machine) succeeds(old *machine) bool {
	match := replacesInMark.FindStringSubmatch(m.Config["description"])
	if m == old { // it was made after the old guest went, and has got its VMID
		return false
	}
	return match != nil && match[1] == strconv.Itoa(old.VMID) && m.id == old.id && m.marked && !m.gone && !m.discarded()
}

// outdates reports whether what is asked differs from what the guest was made for.
func (a *ask) outdates(m *machine) bool {
	changed := slices.ContainsFunc(m.origins, a.settings.replaces)
	return changed || (a.spec.VMID != 0 && a.spec.VMID != m.VMID)
}

// mayReplace is what lets a call stop and destroy a guest that has served.
func (c *call) mayReplace(m *machine) bool {
	a := c.about(m.id)
	return c.kind == ensureCall && a != nil && a.spec.Replacement.Allow && a.outdates(m)
}

// isReplacedBy reports the end of a guest that a call was allowed to replace.
func (e edit) isReplacedBy(c *call) bool {
	return c != nil && e.now.gone && e.was.kept() && c.mayReplace(&e.was)
}

// successorComesFirst excuses a successor that someone has removed since the call's last look.
func successorComesFirst(j judge, ch change) {
	for _, e := range ch.edits {
		for _, old := range j.all() {
			if e.was.succeeds(old) && !e.now.succeeds(old) {
				old.lostSuccessor = ch.at
			}
		}
		if !e.isReplacedBy(ch.call) || !e.was.served(ch.at) {
			continue
		}
		j.count("a call replaces a guest")
		exists := len(j.find(func(m *machine) bool { return m.succeeds(&e.was) })) > 0
		j.require(exists || !ch.call.couldFind(e.was.VMID, e.was.lostSuccessor), "%v destroys VM %d, which has no successor", ch.call, e.was.VMID)
	}
}

func onlyNamedDisksAreLost(j judge, r request) {
	m := j.machines[r.vmid]
	if m == nil || !r.destroys() || !m.kept() || !m.served(time.Now()) || !r.call.mayReplace(m) {
		return
	}
	named := r.call.about(m.id).spec.Replacement.DestroyDisks
	for slot := range m.Config {
		v := j.diskAt(m, slot)
		if v == nil || !v.isData() || v.VMID != m.VMID || slot == "scsi0" || !r.call.couldKnow(m.VMID, m.uses(v)) {
			continue
		}
		moved := j.touchedSince(r.call.seenAt[m.VMID], func(t touch) bool { return t.vm == m && t.call == nil })
		j.require(moved || slices.Contains(named, disks.Slot(m.key(slot))), "%v replaces VM %d, with %v in %s", r.call, m.VMID, v, slot)
	}
}

// inheritance is what a guest had when it was replaced.
type inheritance struct {
	mac, address string
	volume       *volume
	at           time.Time
}

// successorInherits judges each first start after a replacement, unless someone has put an end to the line of guests.
func successorInherits(j judge, ch change) {
	for _, e := range ch.edits {
		if ch.call == nil || ch.call.about(e.was.id) == nil {
			continue
		}
		a, m := ch.call.about(e.was.id), e.now
		if e.isReplacedBy(ch.call) && e.was.markHas("built=1") {
			a.inherits = nil
			if len(j.find(func(m *machine) bool { return m.succeeds(&e.was) })) > 0 && !e.was.byHand {
				a.inherits = &inheritance{e.was.mac(), e.was.address(), j.diskAt(&e.was, namedSlot), ch.at}
			}
		}
		from := a.inherits
		if from == nil || ch.call.kind != ensureCall || !m.Running || e.was.Boots > 0 || m.byHand {
			continue
		}
		ended := j.touchedSince(from.at, func(t touch) bool {
			return t.vm != nil && t.vm != m && (t.call == nil || t.call.kind != ensureCall || t.call.prunes(t.vm))
		})
		if ended {
			continue
		}
		j.require(m.mac() == from.mac, "VM %d starts with the MAC %s, not %s", m.VMID, m.mac(), from.mac)
		if a.spec.Address == nil {
			from.address = ""
		}
		if from.address != "" {
			j.require(m.address() == from.address, "VM %d starts with the address %q, not %s", m.VMID, m.address(), from.address)
		}
		if from.volume != nil && len(a.spec.Volumes) > 0 && strings.HasSuffix(from.volume.ID, a.spec.Volumes[0].Name) {
			j.require(j.diskAt(m, namedSlot) == from.volume, "VM %d starts without %v", m.VMID, from.volume)
		}
	}
}

// neverTogether leaves out a start by the operator, which nothing can prevent.
func neverTogether(j judge, ch change) {
	for _, e := range ch.edits {
		m := e.now
		if ch.call == nil || !m.Running || e.was.Running || m.discarded() {
			continue
		}
		others := j.find(func(other *machine) bool {
			related := other.replaced == m || m.replaced == other
			return related && other.Running && !other.byHand && !other.discarded()
		})
		j.require(len(others) == 0, "%v starts VM %d while %v runs", ch.call, m.VMID, vmids(others))
	}
}

// agreeToLose names the disks that keep a guest from being replaced.
func (t turn) agreeToLose(a *ask) bool {
	if !errors.Is(a.err, provision.ErrHoldsData) {
		return false
	}
	lose := &a.subject.settings.Replace.Lose
	before := *lose
	for _, m := range t.named(a.err, func(m *machine) bool { return m.id == a.identity }) {
		for _, slot := range changedKeys(nil, m.Config) {
			if t.diskAt(m, slot) != nil && strings.Contains(a.err.Error(), m.key(slot)) && !strings.Contains(*lose, slot) {
				*lose += " " + slot
			}
		}
	}
	return *lose != before
}
