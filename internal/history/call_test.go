package history

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// callTimeout is far more than any call needs, even through the longest outage that ends by itself.
const callTimeout = 45 * time.Minute

// process is one provisioner in its program. It may run several calls, and may be killed.
type process struct {
	*provision.Provisioner
	*program
	number int
	owner  string
}

type callKind string

const (
	ensureCall    callKind = "Ensure"
	destroyCall   callKind = "Destroy"
	adoptCall     callKind = "TakeOver"
	getCall       callKind = "Get"
	listCall      callKind = "List"
	planCall      callKind = "Plan"
	preflightCall callKind = "Preflight"
	sweepCall     callKind = "Sweep"
)

// style is how a call is driven.
type style string

const (
	blocking        style = "blocking"
	withProgress    style = "Reconcile"
	withoutProgress style = "Reconcile without Progress"
)

// call is one use of a provisioner: a blocking call, or a controller's loop. It has a token of its own, so that the
// simulator can tell which changes are its work.
type call struct {
	number  int
	kind    callKind
	style   style
	process *process
	asks    []*ask
	adopts  provision.Adoption
	job     job
	fleet   *fleetJob
	listed  []provision.VM
	// dryRun is the Plan or Preflight that came just before.
	dryRun *call

	ctx            context.Context
	cancel         context.CancelFunc
	token, secret  string
	began, ended   time.Time
	stepBegan      time.Time // of the latest Reconcile; began for a blocking call
	interrupted    bool      // it was killed or cancelled, or its controller gave up
	overdue        bool
	writes, stops  int
	stopped        map[*machine]bool // VMs that ran when it asked for their stop
	readAt, seenAt map[int]time.Time // by VMID; see noteWrite
	listedAt       time.Time
	changed        []string // config keys other than the notes, and "power"
}

// ask is what a call wants of one VM, and how that ended.
type ask struct {
	*subject
	settings settings
	spec     provision.Spec

	vm     provision.VM
	plan   provision.Plan
	report provision.Report
	err    error
}

func (c *call) String() string {
	if c == nil {
		return "operator"
	}
	return "call " + strconv.Itoa(c.number)
}

// about returns what the call asks of an identity, or nil.
func (c *call) about(id identity) *ask {
	for _, a := range c.asks {
		if a.identity == id {
			return a
		}
	}
	return nil
}

func (c *call) noteReply(r request, arrived time.Time) {
	switch {
	case r.path == "/cluster/resources":
		c.listedAt = arrived
	case r.action == "config" || r.action == "pending": // a write there carries the digest, so it is as good as a read
		c.readAt[r.vmid] = arrived
	}
}

// noteWrite records how new the knowledge behind a write can be. Nothing can be atomic against what happens between
// a look at a VM and the write that follows it. A write with no look since the last one has no such excuse.
func (c *call) noteWrite(r request, m *machine) {
	const longestLook = 2 * time.Minute
	c.writes++
	look := c.readAt[r.vmid]
	if r.vmid == 0 {
		look = c.listedAt
	}
	if time.Since(look) > longestLook {
		look = time.Now()
	}
	c.seenAt[r.vmid] = look
	if r.method != http.MethodGet && r.action != "clone" {
		delete(c.readAt, r.vmid)
	}
	if m != nil && m.Running && r.stops() {
		c.stopped[m] = true
	}
}

// couldKnow reports whether a fact about a VM was already true at the look before the call's latest write to it.
func (c *call) couldKnow(vmid int, since time.Time) bool { return since.Before(c.seenAt[vmid]) }

// couldFind is couldKnow for a fact about another VM, which takes a few more reads to learn.
func (c *call) couldFind(vmid int, since time.Time) bool {
	return c.couldKnow(vmid, since.Add(time.Second))
}

type callKey struct{}

func callIn(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

func (w *world) callOf(token string) *call {
	for _, c := range slices.Backward(w.calls) {
		if c.token == token {
			return c
		}
	}
	return nil
}

// someProcess returns a running process of the owner's, or a new one.
func (w *world) someProcess(d dice, owner string) *process {
	if d.percent(50) {
		for _, p := range slices.Backward(w.processes) {
			if p.owner == owner && !p.dead {
				return p
			}
		}
	}
	return w.newProcess(owner, nodeNames()[:pick(d, 1, 3)])
}

func (w *world) newProcess(owner string, endpoints []string) *process {
	p := &process{number: len(w.processes) + 1, owner: owner}
	p.program = w.programFor(p, endpoints)
	p.Provisioner = provision.New(p.client, owner, provision.WithInventory(p.cache),
		provision.WithSnippetWriter(snippetWriter{w, p}), provision.WithEvents(w.logEvent))
	w.processes = append(w.processes, p)
	return p
}

func (w *world) tokenOfCall(ctx context.Context) (id, secret string, err error) {
	w.enter()
	defer w.leave()
	c := callIn(ctx)
	if ctx.Value(watchKey{}) != nil {
		id, secret = w.cluster.Token()
		return id, secret, nil
	}
	if c == nil {
		return "", "", errors.New("a request has lost its caller's context")
	}
	if w.troubles.noTokens > 0 {
		return "", "", errors.New("the vault did not answer in time")
	}
	return c.token, c.secret, nil
}

func (w *world) logEvent(ctx context.Context, e provision.Event) {
	w.enter()
	defer w.leave()
	if e.Warning {
		w.logf("  %v says: %v", callIn(ctx), e)
	} else {
		w.tracef("  %v says: %v", callIn(ctx), e)
	}
}

type snippetWriter struct {
	w       *world
	process *process
}

func (s snippetWriter) WriteSnippet(ctx context.Context, node string, id disks.VolumeID, data []byte) error {
	s.w.enter()
	defer s.w.leave()
	switch {
	case s.process.dead || ctx.Err() != nil:
		return context.Canceled
	case s.w.troubles.down[node] > 0:
		return fmt.Errorf("%s: %w", node, proxmox.ErrNodeUnreachable)
	case id.Storage() != "local":
		node = ""
	}
	return s.w.cluster.AddVolume(proxmoxtest.Volume{ID: string(id), Node: node, Data: data})
}

func (s *subject) ask(set settings) *ask {
	s.metHA = s.metHA || set.HA
	return &ask{subject: s, settings: set, spec: s.spec(set)}
}

// perform makes the call, and shows its result to the invariants.
func (w *world) perform(c *call) *call {
	w.begin(c)
	defer c.cancel()
	if c.fleet != nil {
		w.performJob(c)
		return c
	}
	if c.style == blocking {
		w.outside(c.invoke)
	} else {
		w.reconcile(c)
	}
	c.ended, c.overdue = time.Now(), errors.Is(c.ctx.Err(), context.DeadlineExceeded)
	for _, a := range c.asks {
		w.logf("%v returns for %v: %s", c, a.identity, a.outcome(c.kind))
		w.countOutcome(c, a)
		if a.err == nil && a.vm.Ref.ID != 0 && c.writes == 0 && c.listedAt.IsZero() {
			w.count("a call is answered from a cache")
		}
		for _, inv := range w.invariants {
			if inv.onReturn != nil {
				inv.onReturn(judge{w, inv}, c, a)
			}
		}
		if m := w.machines[a.vm.Ref.ID]; m != nil && m.id == a.identity && a.err == nil && !c.process.dead && c.returnsVMs() {
			m.returned, m.placed = true, true
		}
	}
	return c
}

func (c *call) returnsVMs() bool {
	return c.kind == ensureCall || (c.kind == adoptCall && c.writes > 0)
}

func (w *world) begin(c *call) {
	var err error
	c.token, c.secret, err = w.cluster.AddToken(proxmoxtest.Grant{Path: "/", Role: "Administrator"})
	require.NoError(w.t, err)
	c.ctx, c.cancel = context.WithTimeout(context.WithValue(w.ctx, callKey{}, c), callTimeout)
	c.number, c.began, c.stepBegan = len(w.calls)+1, time.Now(), time.Now()
	c.stopped, c.readAt, c.seenAt = map[*machine]bool{}, map[int]time.Time{}, map[int]time.Time{}
	w.calls = append(w.calls, c)
	w.keepWatching(c.process.program)
	for _, a := range c.asks {
		if c.kind == ensureCall || c.kind == planCall || c.kind == preflightCall {
			w.logf("%v (process %d): %s %v, %s: %v", c, c.process.number, c.kind, a.identity, c.style, a.settings)
		} else {
			w.logf("%v (process %d): %s %v, %s", c, c.process.number, c.kind, a.identity, c.style)
		}
	}
}

func (c *call) invoke() {
	p, a := c.api(), c.asks[0]
	switch c.kind {
	case ensureCall:
		c.ensure()
	case destroyCall:
		a.err = p.Destroy(c.ctx, a.spec)
	case adoptCall:
		a.vm, a.err = p.TakeOver(c.ctx, a.name, c.adopts)
	case getCall:
		a.vm, a.err = p.Get(c.ctx, a.spec)
	case listCall:
		c.listed, a.err = p.List(c.ctx)
	case planCall:
		a.plan, a.err = p.Plan(c.ctx, a.spec)
	case preflightCall:
		a.report, a.err = p.Preflight(c.ctx, a.spec)
	case sweepCall:
		_, a.err = c.process.Sweep(c.ctx, provision.SweepOptions{Remove: true})
	default:
		c.invokeJob()
	}
}

func (c *call) ensure() {
	if a := c.asks[0]; len(c.asks) == 1 {
		a.vm, a.err = c.api().Ensure(c.ctx, a.spec)
		return
	}
	var specs []provision.Spec
	for _, a := range c.asks {
		specs = append(specs, a.spec)
	}
	for i, result := range c.api().EnsureAll(c.ctx, specs) {
		c.asks[i].vm, c.asks[i].err = result.VM, result.Err
	}
}

// reconcile is a controller. A real one never gives up, which would cost too much here.
func (w *world) reconcile(c *call) {
	const mostErrors, mostStepsWithoutProgress = 5, 60
	a, step := c.asks[0], c.api().Reconcile
	if c.kind == destroyCall {
		step = c.api().ReconcileDestroy
	}
	if c.kind == moveCall {
		step = c.reconcileMove
	}
	for steps, failures := 1, 0; ; steps++ {
		var progress provision.Progress
		if c.style == withProgress {
			progress = a.progress
		}
		var status provision.Status
		c.stepBegan = time.Now()
		w.outside(func() { status, a.err = step(c.ctx, a.spec, progress) })
		if c.style == withProgress && !c.process.dead {
			a.progress = status.Progress
		}
		a.vm = status.VM
		if status.Phase == provision.PhaseDone || provision.IsPermanent(a.err) {
			return
		}
		if a.err != nil {
			w.logf("  %v: a step fails: %v", c, a.err)
			failures++
		}
		c.interrupted = c.interrupted || failures >= mostErrors || (c.style == withoutProgress && steps >= mostStepsWithoutProgress)
		if c.interrupted || !w.sleep(c.ctx, status.RetryAfter) {
			a.err = fmt.Errorf("the controller stops at %q: %w", status.Message, context.Canceled)
			return
		}
	}
}

func (a *ask) outcome(kind callKind) string {
	switch {
	case provision.IsPermanent(a.err):
		return "permanent error: " + a.err.Error()
	case a.err != nil:
		return "error: " + a.err.Error()
	case kind == planCall:
		return a.plan.String()
	case kind == preflightCall:
		return a.report.String()
	case a.vm.Ref.ID != 0:
		return a.vm.Ref.String()
	}
	return "done"
}

type refusal struct {
	name string
	err  error
}

func refusals() []refusal {
	return []refusal{
		{"needs a restart", provision.ErrNeedsRestart}, {"needs replacement", provision.ErrNeedsReplacement},
		{"unmarked", provision.ErrUnmarked}, {"range full", provision.ErrRangeFull}, {"leftover lock", provision.ErrLeftoverLock},
		{"duplicate", provision.ErrDuplicate}, {"volume in use", provision.ErrVolumeInUse}, {"disk plan", disks.ErrRefused},
		{"holds data", provision.ErrHoldsData},
		{"gone", proxmox.ErrVMGone}, {"protected", proxmox.ErrProtected}, {"node unreachable", proxmox.ErrNodeUnreachable},
	}
}

func (w *world) countOutcome(c *call, a *ask) {
	if a.err == nil {
		w.count("succeeds: " + string(c.kind))
		w.count("succeeds: " + string(c.style))
	}
	for _, r := range refusals() {
		if errors.Is(a.err, r.err) {
			w.count("refused: " + r.name)
		}
	}
}
