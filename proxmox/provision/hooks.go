package provision

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/internal/hook"
	"github.com/pvekit/pvekit/proxmox"
)

// Hooks are told what a provisioner does, for traces and metrics. They follow the rules of [proxmox.Hooks], and any
// may be nil. The client's hooks get the contexts that these return, so requests nest in steps, and steps in calls.
type Hooks struct {
	// Call is told of a call such as Ensure, Reconcile or Plan. EnsureAll is one Ensure for each spec.
	Call func(context.Context, CallInfo) (context.Context, func(CallResult))
	// Step is told of each write. In a blocking call it lasts until the write's tasks have ended.
	Step func(context.Context, StepInfo) (context.Context, func(error))
	// Wait is called when a call begins to wait for something else than before, such as a lock or the guest.
	Wait func(context.Context, Status)
	// Retry is called for an error that does not end the work: the call looks again, rolls back, or leaves it to the
	// next Reconcile.
	Retry func(context.Context, error)
}

// CallInfo describes a call of the provisioner.
type CallInfo struct {
	Call  string // such as "Ensure" or "ReconcileDestroy"; one of a fixed set of words
	Owner string // of the provisioner
	Name  string // of the spec; empty if the call is not about one
}

// CallResult is what came of a call.
type CallResult struct {
	Ref    proxmox.VMRef // of the VM that it worked on; zero if there is none, or if the call only reads
	Reason string        // as in [Status]
	Err    error         // as the call returns it
}

// StepInfo describes a step.
type StepInfo struct {
	Name        string        // of the spec
	Ref         proxmox.VMRef // zero until there is one
	Phase       Phase         // to which the step belongs
	Fields      []string      // what it changes, as in [Change]
	Description string        // for people; it may quote values of the spec, and its wording may change
}

// WithHooks adds hooks. Those of several calls nest, the first outermost.
func WithHooks(hooks Hooks) Option { return func(p *Provisioner) { p.hooks = append(p.hooks, hooks) } }

// callNames has the blocking call of each operation that the engine runs.
var callNames = map[operation]string{
	opEnsure:         "Ensure",
	opEnsureTemplate: "EnsureTemplate",
	opDestroy:        "Destroy",
	opRead:           "Get",
}

// callName gives the calls that take one step their names too, such as Reconcile and ReconcileDestroy.
func (op operation) callName(blocking bool) string {
	if blocking {
		return callNames[op]
	}
	return "Reconcile" + strings.TrimPrefix(callNames[op], "Ensure")
}

func (p *Provisioner) startCall(ctx context.Context, call, name string) (context.Context, func(CallResult)) {
	info := CallInfo{Call: call, Owner: p.owner, Name: name}
	return hook.Start(ctx, p.hooks, func(h Hooks) hook.Func[CallInfo, CallResult] { return h.Call }, info)
}

// startPlainCall is for a call that does not go through the engine. Defer its function, with the call's error.
func (p *Provisioner) startPlainCall(ctx context.Context, call, name string) (context.Context, func(*error)) {
	ctx, end := p.startCall(ctx, call, name)
	return ctx, func(err *error) { end(callResult(proxmox.VMRef{}, PhaseDone.reason(), *err)) }
}

func callResult(ref proxmox.VMRef, reason string, err error) CallResult {
	return CallResult{Ref: ref, Reason: cmp.Or(Reason(err), reason), Err: err}
}

func (j *journal) startStep(ctx context.Context, s step) (context.Context, func(error)) {
	info := StepInfo{Name: j.name, Ref: j.ref, Phase: s.phase, Description: s.String()}
	for _, change := range s.changes {
		if !slices.Contains(info.Fields, change.Field) {
			info.Fields = append(info.Fields, change.Field)
		}
	}
	return hook.Start(ctx, j.p.hooks, func(h Hooks) hook.Func[StepInfo, error] { return h.Step }, info)
}

func (p *Provisioner) reportWait(ctx context.Context, status Status) {
	for _, h := range p.hooks {
		if h.Wait != nil {
			h.Wait(ctx, status)
		}
	}
}

func (p *Provisioner) reportRetry(ctx context.Context, err error) {
	for _, h := range p.hooks {
		if h.Retry != nil {
			h.Retry(ctx, err)
		}
	}
}
