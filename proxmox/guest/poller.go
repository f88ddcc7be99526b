package guest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/pvekit/pvekit/internal/lastpoll"
	"github.com/pvekit/pvekit/internal/transport"
	"github.com/pvekit/pvekit/proxmox"
)

const (
	// answerTime is how long a poll waits for the agent, beyond the time that its other requests took.
	answerTime = 250 * time.Millisecond
	// askTime bounds a request to the agent once it has been sent. Proxmox gives up on a silent agent after 3 s.
	askTime = 30 * time.Second
	// asksPerNode leaves one of a node's three API workers free, since a silent agent holds one for those 3 s.
	asksPerNode = 2
	// idleTime is how long a VM is remembered, and its console watched, after the last poll.
	idleTime = 10 * time.Minute
	// earlyBoot is the uptime up to which the very first poll attaches to the console. Later that takes a second poll, so
	// that a caller who makes a Poller for each poll does not leave a console each time.
	earlyBoot = 5 * time.Second
	// uptimeError covers that uptimes are whole seconds, and a little old when they arrive.
	uptimeError = 3 * time.Second
)

// Poller is [Check] for controllers, which come back and must not block. Make one with [NewPoller], and share it: it is
// safe for concurrent use.
//
// It waits a quarter of a second for an agent, and as long again for what it then reads in the guest. The requests go on
// in the background, and a later poll gets their result. A node has two at most to agents that have not been answering.
// All background work ends by itself, at the latest ten minutes after a VM's last poll.
type Poller struct {
	client *proxmox.Client

	mu    sync.Mutex
	vms   map[proxmox.VMRef]*polled
	slots map[string]chan struct{} // by node
}

// NewPoller makes no request.
func NewPoller(client *proxmox.Client) *Poller {
	return &Poller{client: client, vms: map[proxmox.VMRef]*polled{}, slots: map[string]chan struct{}{}}
}

// PollOptions are the optional parts of [Poller.Check].
type PollOptions struct {
	// Timeout is the uptime from which a guest that is not ready is a [*TimeoutError]. Zero means none. An agent counts
	// as silent only once Proxmox has said so, which may take another poll.
	Timeout time.Duration
	// FirstBoot watches the serial console between polls, as [Watch] does, until the guest is ready or has failed.
	FirstBoot bool
}

// polled is what is remembered of one VM. The Poller's mutex guards it.
type polled struct {
	idle   *time.Timer
	ended  context.Context // done when the VM is forgotten
	forget context.CancelFunc

	ask      *ask             // under way, or over and not yet used
	answered bool             // the last request that has ended
	silentAt time.Time        // when the last request began, if it has ended without an answer
	looks    map[string]*look // the latest of each topic

	console   *Console
	watchedAt time.Time
}

// background is work that may outlast the poll that began it.
type background struct {
	began time.Time
	done  chan struct{}
}

// ask is the first request to the agent.
type ask struct {
	background
	interfaces []proxmox.GuestInterface
	err        error
}

// poll is one call of Check.
type poll struct {
	*Poller
	PollOptions
	ref    proxmox.VMRef
	vm     *polled
	first  bool
	began  time.Time
	boot   time.Time
	waited time.Duration // for work in the background
	answer *ask          // that this poll goes by
	silent bool          // the agent has not answered
	unsure bool          // what is known of the guest is not from after the timeout
	unread bool          // a look is still under way
	// last says that no later poll may come, so that this one has to wait: for an agent that has answered, and after the
	// Timeout of a first boot for Proxmox's word on one that has not.
	last bool
}

// Check looks once at whether the VM meets the conditions, as the function [Check] does.
func (p *Poller) Check(ctx context.Context, ref proxmox.VMRef, want Conditions, opts PollOptions) (Report, error) {
	this := p.begin(ref, opts)
	this.last = lastpoll.Is(ctx, !this.first)
	t := target{client: p.client, ref: ref, commandTime: checkCommandTime, askAgent: this.askAgent, lookIn: this.lookIn}
	report, err := t.check(ctx, want)
	if !report.Running {
		return report, err
	}
	booting := err == nil && !report.Ready
	late := opts.Timeout > 0 && report.Uptime >= opts.Timeout
	early := !this.first || report.Uptime <= earlyBoot
	var console *Console
	if opts.FirstBoot {
		console = this.console(ctx, report.Uptime, booting && !late && early)
	}
	if !booting {
		if report.Ready || errors.Is(err, ErrFailed) {
			console.Close()
		}
		return report, err
	}
	if err := console.Failure(ctx); err != nil {
		console.Close()
		return report, err
	}
	if !late || this.unsure || this.unread {
		return report, nil
	}
	diagnosis := t.diagnose(ctx, console, agentUnknown)
	if err := ctx.Err(); err != nil {
		return report, fmt.Errorf("diagnosing %s: %w", ref, err)
	}
	if this.unread {
		return report, nil
	}
	console.Close()
	return report, &TimeoutError{VM: ref, After: opts.Timeout, Waiting: report.Waiting, Diagnosis: diagnosis}
}

func (p *Poller) begin(ref proxmox.VMRef, opts PollOptions) *poll {
	p.mu.Lock()
	defer p.mu.Unlock()
	vm := p.vms[ref]
	first := vm == nil || !vm.idle.Reset(idleTime)
	if first {
		vm = &polled{looks: map[string]*look{}}
		vm.ended, vm.forget = context.WithCancel(context.Background())
		vm.idle = time.AfterFunc(idleTime, func() { p.drop(ref, vm) })
		p.vms[ref] = vm
	}
	return &poll{Poller: p, PollOptions: opts, ref: ref, vm: vm, first: first, began: time.Now()}
}

func (p *Poller) drop(ref proxmox.VMRef, vm *polled) {
	vm.forget()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.vms[ref] == vm {
		delete(p.vms, ref)
	}
}

// detach returns a context with the values of ctx, which ends when the VM is forgotten.
func (vm *polled) detach(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(vm.ended, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// askAgent takes an agent that has not answered yet for a silent one.
func (p *poll) askAgent(ctx context.Context, uptime time.Duration) ([]proxmox.GuestInterface, error) {
	if p.silent {
		return nil, proxmox.ErrAgentUnavailable
	}
	if a := p.answer; a != nil {
		return a.interfaces, a.err
	}
	p.boot = time.Now().Add(-uptime)
	late := p.Timeout > 0 && uptime >= p.Timeout
	a, silentAt := p.currentAsk(ctx)
	if p.await(ctx, a.background, p.last && p.FirstBoot && late) {
		p.use(a)
		p.answer, p.unsure = a, p.beforeTimeout(a.began)
		p.silent = errors.Is(a.err, proxmox.ErrAgentUnavailable)
		return a.interfaces, a.err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	p.silent, p.unsure = true, p.beforeTimeout(silentAt)
	return nil, proxmox.ErrAgentUnavailable
}

func (p *poll) beforeTimeout(t time.Time) bool { return t.Before(p.boot.Add(p.Timeout)) }

func (p *poll) ofEarlierBoot(b background) bool { return b.began.Before(p.boot.Add(-uptimeError)) }

func newBackground() background { return background{time.Now(), make(chan struct{})} }

func (b background) over() bool {
	select {
	case <-b.done:
		return true
	default:
		return false
	}
}

// await reports whether the work is over.
func (p *poll) await(ctx context.Context, b background, toItsEnd bool) bool {
	var limit <-chan time.Time
	if !toItsEnd {
		limit = time.After(time.Until(b.began.Add(answerTime + time.Since(p.began) - p.waited)))
	}
	began := time.Now()
	select {
	case <-b.done:
	case <-ctx.Done():
	case <-limit:
	}
	p.waited += time.Since(began)
	return b.over()
}

// currentAsk returns the request to go by, and when the agent was last found silent. It makes a new request in place
// of one whose result is no news, or is of an earlier boot.
func (p *poll) currentAsk(ctx context.Context) (*ask, time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	vm := p.vm
	if a := vm.ask; a != nil {
		if !a.over() || (!p.ofEarlierBoot(a.background) && !errors.Is(a.err, proxmox.ErrAgentUnavailable)) {
			return a, vm.silentAt
		}
	}
	if p.slots[p.ref.Node] == nil {
		p.slots[p.ref.Node] = make(chan struct{}, asksPerNode)
	}
	slots := p.slots[p.ref.Node]
	if vm.answered { // it need not queue behind the silent ones
		slots = make(chan struct{}, 1)
	}
	vm.ask = &ask{background: newBackground()}
	go p.send(ctx, vm.ask, slots)
	return vm.ask, vm.silentAt
}

func (p *poll) send(ctx context.Context, a *ask, slots chan struct{}) {
	ctx, cancel := p.vm.detach(ctx)
	defer cancel()
	select {
	case slots <- struct{}{}:
		ctx, cancel := context.WithTimeout(transport.NoPause(ctx), askTime)
		a.interfaces, a.err = p.client.Agent.Interfaces(ctx, p.ref)
		cancel()
		<-slots
	case <-ctx.Done():
		a.err = ctx.Err()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.vm.answered, p.vm.silentAt = a.err == nil || refused(a.err), time.Time{}
	if errors.Is(a.err, proxmox.ErrAgentUnavailable) {
		p.vm.silentAt = a.began
	}
	close(a.done)
}

func (p *poll) use(a *ask) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.vm.ask == a {
		p.vm.ask = nil
	}
}

// console returns the one that has watched this boot, or nil. Unlike Watch it attaches only once, so that its
// goroutine ends with the connection.
func (p *poll) console(ctx context.Context, uptime time.Duration, attach bool) *Console {
	p.mu.Lock()
	vm := p.vm
	if vm.console != nil && time.Since(vm.watchedAt) > uptime+uptimeError {
		vm.console.stop()
		vm.console = nil
	}
	if vm.console != nil || !attach {
		defer p.mu.Unlock()
		return vm.console
	}
	c := newConsole(p.client, p.ref)
	var watching context.Context
	watching, c.stop = vm.detach(ctx)
	vm.console, vm.watchedAt = c, time.Now()
	p.mu.Unlock()

	defer context.AfterFunc(ctx, c.stop)() // the caller may give up while it attaches
	stream, _ := c.attach(watching)
	go func() {
		defer close(c.done)
		defer c.stop()
		if stream != nil {
			c.read(stream)
		}
	}()
	return c
}
