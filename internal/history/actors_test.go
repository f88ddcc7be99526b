package history

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pvekit/pvekit/proxmox/fleet"
)

// action is one thing that an actor may do. It reports whether that had an effect.
type action struct {
	name   string
	weight int
	do     func(turn) bool
}

// turn is an action's view of the world.
type turn struct {
	*world
	dice
	// subject is what the action should be about. Most actions of a round share one, so that they collide.
	subject *subject
}

// actors holds the actions of one history. Each history leaves out many and favours some, which reaches rare
// combinations sooner than one mix for all would.
type actors struct {
	provisioner, operator, trouble []action
}

func allActions() []action {
	return slices.Concat(provisionerActions(), jobActions(), replaceActions(), fleetActions(), operatorActions(), troubleActions())
}

func newActors(d dice) actors {
	mix := func(actions []action, keep int) []action {
		always := d.IntN(len(actions))
		for i := range actions {
			if i == always || d.percent(keep) {
				actions[i].weight *= 1 + d.IntN(3)
			} else {
				actions[i].weight = 0
			}
		}
		return actions
	}
	return actors{append(mix(provisionerActions(), 85), mix(jobActions(), 60)...), mix(operatorActions(), 30), mix(troubleActions(), 40)}
}

func choose(d dice, actions []action) action {
	total := 0
	for _, a := range actions {
		total += a.weight
	}
	n := d.IntN(total)
	return actions[slices.IndexFunc(actions, func(a action) bool {
		n -= a.weight
		return n < 0
	})]
}

// live plays a whole history: rounds of actions with time between them, and then a quiet time in which all must converge.
func (w *world) live(d dice) {
	w.enter()
	defer w.leave()
	defer w.settle()
	actors := newActors(d)
	focus := w.subjects[0]
	rounds := 4 + d.IntN(5)
	switch {
	case w.theme.fleet:
		actors.provisioner = fleetActions()
		actors.operator = append(actors.operator, onVM("makes a template", 1, turn.makeTemplate))
		w.perform(turn{w, d.fork(), focus}.newJob(fleet.Apply{}, w.members()))
		rounds /= 2 // a job is many calls
	case w.theme.replacement:
		actors.provisioner = append(actors.provisioner, replaceActions()...)
		turn{w, d.fork(), focus}.replaceWith(focus.settings)
		rounds = 3 * rounds / 4
	}
	for round := range rounds {
		if d.percent(25) {
			focus = pick(d, w.subjects...)
		}
		firstCall := len(w.calls)
		w.logf("--- round %d", round+1)
		w.playRound(d.fork(), actors, focus)
		for _, c := range w.calls[firstCall:] {
			w.followUp(c)
		}
		if len(w.violations) > 0 {
			return
		}
		w.takeAdvice(d.fork(), w.calls[firstCall:])
		w.passTime(d, slices.ContainsFunc(w.calls[firstCall:], func(c *call) bool { return c.interrupted }))
	}
	w.converge(d.fork())
}

func (w *world) followUp(c *call) {
	for _, inv := range w.invariants {
		for _, a := range c.asks {
			if inv.afterRound != nil && c.fleet == nil {
				inv.afterRound(judge{w, inv}, c, a)
			}
		}
	}
}

// takeAdvice lets the operator act on some errors, so that a history does not stay stuck on one.
func (w *world) takeAdvice(d dice, calls []*call) {
	if len(calls) == 0 || d.percent(50) {
		return
	}
	c := calls[len(calls)-1]
	if a := c.asks[0]; a.err != nil && c.fleet == nil && a.settings == a.subject.settings && len(w.troubles.active) == 0 {
		turn{w, d, a.subject}.applyRemedy(a)
	}
}

// playRound runs one action, and up to three more that begin at some time or at some request of a provisioner.
func (w *world) playRound(d dice, actors actors, focus *subject) {
	var running sync.WaitGroup
	start := func(a action, t turn, delay time.Duration, ended func()) {
		w.spawn(&running, func() {
			defer ended()
			w.sleep(w.ctx, delay)
			if a.do(t) {
				w.count(a.name)
			}
		})
	}
	first := actors.provisioner
	if len(w.of(focus.identity)) > 0 && d.percent(40) && !w.theme.fleet {
		first = actors.operator
	}
	start(choose(d, first), turn{w, d.fork(), focus}, 0, func() {})

	var triggers []*trigger
	for range pick(d, 0, 0, 1, 1, 1, 2, 2, 3) {
		a := choose(d, pick(d, actors.provisioner, actors.operator, actors.trouble))
		t := turn{w, d.fork(), focus}
		if d.percent(20) {
			t.subject = pick(d, w.subjects...)
		}
		if d.percent(40) {
			start(a, t, d.upTo(pick(d, 10*time.Millisecond, 500*time.Millisecond, 4*time.Second)), func() {})
			continue
		}
		ended, end := context.WithCancel(w.ctx)
		delay := d.upTo(100 * time.Microsecond)
		tr := &trigger{left: 1 + d.IntN(pick(d, 6, 30)), afterReply: d.percent(50), hold: d.percent(50), ended: ended}
		tr.fire = func() { start(a, t, delay, end) }
		tr.counts = func(request) bool { return true }
		if d.percent(50) {
			tr.counts, tr.left = request.writes, 1+d.IntN(pick(d, 2, 7))
		}
		triggers = append(triggers, tr)
	}
	w.network.triggers = slices.Clone(triggers)
	w.outside(running.Wait)

	w.network.triggers = nil
	for _, tr := range triggers {
		if tr.left > 0 {
			tr.fire()
		}
	}
	w.outside(running.Wait)
}

// passTime favours a long wait after work that was left half done.
func (w *world) passTime(d dice, abandoned bool) {
	const day = 24 * time.Hour
	gap := d.upTo(pick(d, 100*time.Millisecond, 10*time.Second, 2*time.Minute, 2*time.Minute, 8*time.Minute, 10*day, 10*day))
	if abandoned && d.percent(50) {
		gap = d.upTo(10 * day)
	}
	if gap > time.Hour {
		w.count("days pass")
	}
	if gap > 10*time.Minute || d.percent(50) {
		w.endTroubles()
	}
	w.sleep(w.ctx, gap)
}
