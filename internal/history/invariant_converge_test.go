package history

import (
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func (w *world) converge(d dice) {
	w.logf("--- the trouble is over")
	w.settle()
	for _, s := range w.subjects {
		require.NoError(w.t, w.cluster.ScriptGuest(proxmoxtest.GuestScript{Name: s.name, Boots: []proxmoxtest.Guest{{}}}))
	}
	for _, inv := range w.invariants {
		if inv.atEnd != nil && len(w.violations) == 0 {
			inv.atEnd(judge{w, inv}, d)
		}
	}
}

// converges brings each subject that a call was made for to a valid spec, or destroys it.
func converges(j judge, d dice) {
	for _, s := range j.subjects {
		if !slices.ContainsFunc(j.calls, func(c *call) bool { return c.about(s.identity) != nil }) {
			continue
		}
		t, kind := turn{j.world, d.fork(), s}, pick(d, ensureCall, ensureCall, destroyCall)
		s.settings.AllowRestart, s.settings.MustExist = true, false
		err := t.insist(kind)
		j.require(err == nil, "%s of %v still fails, and no advice helps: %v", kind, s.identity, err)
		if err != nil {
			return
		}
		left := j.find(func(m *machine) bool { return m.id == s.identity && m.marked })
		j.require(len(left) == map[callKind]int{ensureCall: 1}[kind], "after %s, %v has [%v]", kind, s.identity, vmids(left))
		if kind == ensureCall {
			again := j.perform(t.newCall(ensureCall, s.settings))
			j.require(again.asks[0].err == nil && again.writes == 0, "a second Ensure of %v makes %d writes, and returns %v",
				s.identity, again.writes, again.asks[0].err)
		}
	}
}

// insist repeats a call until it succeeds, with an operator who does what each error advises.
func (t turn) insist(kind callKind) (err error) {
	const mostRemedies, mostRetries = 10, 2
	for remedied, retries := 0, 0; remedied < mostRemedies && retries <= mostRetries; {
		a := t.perform(t.newCall(kind, t.subject.settings)).asks[0]
		if err = a.err; err == nil {
			return nil
		}
		switch {
		case t.applyRemedy(a):
			remedied++
		case provision.IsPermanent(err):
			return err
		default:
			retries++
		}
		t.sleep(t.ctx, time.Minute)
	}
	return err
}

// nothingLeaks leaves out what the operator or a killed worker left, and images, which stay for further VMs.
func nothingLeaks(j judge, d dice) {
	swept := map[string]bool{}
	for _, s := range j.subjects {
		if len(j.cluster.Leaks()) > 0 || j.straySnippet() != nil {
			if !swept[s.owner] {
				c := j.perform(turn{j.world, d, s}.newCall(sweepCall, s.settings))
				j.require(c.asks[0].err == nil, "Sweep fails: %v", c.asks[0].err)
			}
			swept[s.owner] = true
		}
	}
	// Sweep spares what a VM under a leftover lock may need.
	undecided := len(j.find(func(m *machine) bool { return m.Config["lock"] != "" })) > 0
	j.require(undecided || j.straySnippet() == nil, "%v is left", j.straySnippet())
	for _, leak := range j.cluster.Leaks() {
		v := j.volumes[volumeKey{leak.Node, leak.ID}]
		if v == nil || v.isNamed() { // it went with its VM just now, or is meant to stay
			continue
		}
		switch v.Content {
		case "iso":
			if named := j.find(func(m *machine) bool { return m.marked && m.mentions(v.ID) }); len(named) > 0 && !undecided {
				goesWith(j, d, v, named[0])
				continue
			}
			j.require(undecided, "%v is left", v)
		case "images":
			if !v.isData() && v.home != nil && !v.home.gone && v.home.marked && v.dropped.call != nil && (v.Node == "" || v.Node == v.home.Node) {
				goesWith(j, d, v, v.home)
				continue
			}
			last := v.made
			if v.home != nil {
				last = v.dropped
			}
			leftBehind := v.home != nil && v.Node != "" && v.Node != v.home.Node // by HA
			killed := j.task(last.upid).ExitStatus == "unexpected status"
			j.require(last.call == nil || killed || leftBehind || (v.home != nil && !last.call.couldConfirm()), "%v is left by %v", v, last)
		}
	}
}

// goesWith is for what only a VM's Destroy looks for: a cloud-init drive that Proxmox silently failed to free in a
// config write, and a copy of the seed on a node that the VM has left.
func goesWith(j judge, d dice, v *volume, m *machine) {
	err := turn{j.world, d, j.subjectOf(m.id)}.insist(destroyCall)
	_, left := j.cluster.Volume(v.Node, v.ID)
	j.require(err == nil && !left, "%v is left after the Destroy of its VM, which returns %v", v, err)
}

// couldConfirm reports whether a call was there to see that a volume is gone. Once the config that named the volume is
// gone, only that call or its Progress knows of it.
func (c *call) couldConfirm() bool {
	return c.style != withoutProgress && !slices.ContainsFunc(c.asks, func(a *ask) bool { return a.err != nil })
}

// straySnippet finds what Leaks does not: the simulator takes snippets for an administrator's files.
func (l *ledger) straySnippet() *volume {
	for _, v := range l.volumes {
		if v.Content == "snippets" && len(l.find(func(m *machine) bool { return m.mentions(v.ID) })) == 0 {
			return v
		}
	}
	return nil
}

func (m *machine) mentions(id string) bool {
	for _, snapshot := range m.snapshots {
		if strings.Contains(snapshot["cicustom"], id) {
			return true
		}
	}
	return !m.refers[id].IsZero()
}
