package history

import "strings"

func provisionerActions() []action {
	return []action{
		{"provisioner: ensures", 12, turn.ensure},
		{"provisioner: plans, then ensures", 4, turn.planAndEnsure},
		{"provisioner: ensures a fleet", 2, turn.ensureFleet},
		{"provisioner: destroys", 4, turn.destroy},
		{"provisioner: adopts", 1, turn.adopt},
		{"provisioner: resyncs", 2, turn.resync},
		{"provisioner: gets", 2, simpleCall(getCall)},
		{"provisioner: lists", 1, simpleCall(listCall)},
		{"provisioner: sweeps", 1, simpleCall(sweepCall)},
	}
}

func (t turn) newCall(kind callKind, set settings) *call {
	return &call{kind: kind, style: blocking, process: t.someProcess(t.dice, t.subject.owner), asks: []*ask{t.subject.ask(set)}}
}

func (t turn) someStyle() style {
	return pick(t.dice, blocking, blocking, blocking, blocking, withProgress, withProgress, withoutProgress)
}

// mortal may arrange for the call to be cut short: at a write, or while the guest boots or shuts down, which is where
// a real call spends most of its time.
func (t turn) mortal(c *call) *call { return t.mortalWithin(c, 8) }

func (t turn) mortalWithin(c *call, writes int) *call {
	if !t.percent(t.killPercent) {
		return c
	}
	kill := t.percent(70)
	tr := &trigger{left: 1 + t.IntN(writes), afterReply: t.percent(70), fire: func() { t.cutShort(c, kill) }}
	tr.counts = func(r request) bool { return r.call == c && r.writes() }
	if !c.asks[0].spec.Ready.IsZero() && t.percent(50) {
		tr.left = 1
		tr.counts = func(r request) bool { return r.call == c && strings.HasPrefix(r.action, "agent") }
	}
	if t.restarts(c.asks[0]) && t.percent(70) {
		kill, tr.left = t.percent(30), 1
		tr.counts = func(r request) bool { return r.call == c && r.stops() }
	}
	t.network.triggers = append(t.network.triggers, tr)
	return c
}

func (t turn) restarts(a *ask) bool {
	vms := t.of(a.identity)
	return a.settings.AllowRestart && len(vms) > 0 && vms[0].Running && len(t.differences(vms[0], a.settings)) > 0
}

func simpleCall(kind callKind) func(turn) bool {
	return func(t turn) bool {
		t.perform(t.newCall(kind, t.subject.settings))
		return true
	}
}

func (t turn) ensure() bool {
	c := t.newCall(ensureCall, t.subject.nextSettings(t.dice))
	c.style = t.someStyle()
	t.perform(t.mortal(c))
	return true
}

// resync looks at a VM a few times from one process, so that its cache has answers while others act.
func (t turn) resync() bool {
	p := t.someProcess(t.dice, t.subject.owner)
	for range 3 {
		c := t.newCall(getCall, t.subject.settings)
		if t.percent(60) {
			c.kind, c.style = ensureCall, withProgress
		}
		c.process = p
		if p.dead || t.perform(c).asks[0].err != nil {
			break
		}
		t.sleep(t.ctx, t.upTo(pick(t.dice, listingAge, 6*watchInterval)))
	}
	return true
}

func (t turn) planAndEnsure() bool {
	set := t.subject.nextSettings(t.dice)
	busy := t.tasksRunning()
	dryRun := t.perform(t.newCall(pick(t.dice, planCall, planCall, planCall, preflightCall), set))
	c := t.newCall(ensureCall, set)
	if !busy && !dryRun.interrupted {
		c.dryRun = dryRun
	}
	t.perform(c)
	return true
}

func (t turn) ensureFleet() bool {
	c := t.newCall(ensureCall, t.subject.nextSettings(t.dice))
	for _, s := range t.subjects {
		if s.owner == t.subject.owner && s.container == t.subject.container && s != t.subject {
			c.asks = append(c.asks, s.ask(s.nextSettings(t.dice)))
		}
	}
	t.perform(t.mortal(c))
	return len(c.asks) > 1
}

func (t turn) destroy() bool {
	c := t.newCall(destroyCall, t.subject.settings)
	c.style = t.someStyle()
	t.perform(t.mortal(c))
	return true
}

// adopt tries any VM, also another owner's.
func (t turn) adopt() bool {
	candidates := t.guests()
	if len(candidates) == 0 {
		return false
	}
	return t.adoptVM(pick(t.dice, candidates...))
}

func (t turn) adoptVM(m *machine) bool {
	c := t.newCall(adoptCall, t.subject.settings)
	c.adopts = adoptionOf(m)
	t.logf("VM %d is to be adopted", m.VMID)
	return t.perform(c).asks[0].err == nil
}
