package proxmox

import (
	"context"
	"net/http"

	"github.com/pvekit/pvekit/internal/hook"
	"github.com/pvekit/pvekit/internal/transport"
)

// Hooks are told what a client does, for traces and metrics. Any may be nil. They are called from many goroutines,
// must be quick, and must not call the client. The module otelpvekit makes hooks for OpenTelemetry.
//
// A hook that is told of a start returns the context for that work, derived from the one that it got, and a function
// that is called once at the end. Either may be nil.
type Hooks struct {
	// Request is called for each HTTP request: every attempt, and also logins, task polls and a console's handshake.
	Request func(context.Context, RequestInfo) (context.Context, func(RequestResult))
	// Retry is called when a request or an upload has failed and will be sent again.
	Retry func(context.Context, RetryInfo)
	// TaskWait is called for each task that is waited for. Its end gets the error of [TaskService.Wait].
	TaskWait func(context.Context, UPID) (context.Context, func(error))
	// TaskEnd is called each time that a wait or [TaskService.Status] finds a task ended. The error is a [*TaskError].
	TaskEnd func(context.Context, TaskResult, error)
}

// RequestInfo describes one HTTP request. It has no parameters or headers, which may hold secrets.
type RequestInfo struct {
	Method  string // GET, POST, PUT or DELETE
	Route   string // the path's pattern; see [RouteFrom]
	Path    string // below /api2/json, escaped
	Address string // the host that it is sent to, with its port if the endpoint has one
	// SharedBy holds the contexts of all the waits that one task poll is made for, if there are several. The request's
	// own context then has the values of any one of them, so a trace should not take its parent from it.
	SharedBy []context.Context
}

// RequestResult is what came of one HTTP request.
type RequestResult struct {
	Status int   // of the reply; 0 without one
	Err    error // an [*Error], unless the reply was a success
}

// RetryInfo describes a request that will be sent again.
type RetryInfo struct {
	Method string // GET, POST, PUT or DELETE
	Route  string // the path's pattern; see [RouteFrom]
	Err    error  // of the attempt that failed
}

// WithHooks adds hooks. Those of several calls nest, the first outermost.
func WithHooks(hooks Hooks) Option {
	return func(s *settings) error {
		s.hooks = append(s.hooks, hooks)
		s.Observer = s.hooks
		return nil
	}
}

// RouteFrom returns the pattern of a request's path, such as "/nodes/{node}/qemu/{vmid}/config", from the context
// that a round-tripper finds in the request. For any other context it returns "".
//
// A pattern holds no name or ID, so it suits a span's name or a metric's label. A path given to [Client.Do] that this
// version does not know is cut after the part that it knows, as in "/nodes/{node}/*".
func RouteFrom(ctx context.Context) string { return transport.RouteFrom(ctx) }

type sharedByKey struct{}

// sharedBy marks the context of a request that is made for several callers.
func sharedBy(ctx context.Context, callers []context.Context) context.Context {
	return context.WithValue(ctx, sharedByKey{}, callers)
}

// hookSets is all the hooks of a client, and the observer of its transport.
type hookSets []Hooks

func (sets hookSets) Sending(ctx context.Context, req transport.Request, address string) (context.Context, func(*transport.Reply, error)) {
	info := RequestInfo{Method: req.Method, Route: req.Route, Path: req.Path, Address: address}
	info.SharedBy, _ = ctx.Value(sharedByKey{}).([]context.Context)
	ctx, end := hook.Start(ctx, sets, func(h Hooks) hook.Func[RequestInfo, RequestResult] { return h.Request }, info)
	return ctx, func(reply *transport.Reply, err error) { end(requestResult(req, reply, err)) }
}

func (sets hookSets) Resending(ctx context.Context, req transport.Request, reply *transport.Reply, err error) {
	sets.retry(ctx, RetryInfo{Method: req.Method, Route: req.Route, Err: requestResult(req, reply, err).Err})
}

func requestResult(req transport.Request, reply *transport.Reply, err error) RequestResult {
	switch {
	case err != nil:
		return RequestResult{Err: failureError(req, err)}
	case reply.Status >= http.StatusMultipleChoices:
		return RequestResult{Status: reply.Status, Err: replyError(req, reply)}
	}
	return RequestResult{Status: reply.Status}
}

func (sets hookSets) retry(ctx context.Context, info RetryInfo) {
	for _, h := range sets {
		if h.Retry != nil {
			h.Retry(ctx, info)
		}
	}
}

func (sets hookSets) taskWait(ctx context.Context, upid UPID) (context.Context, func(error)) {
	return hook.Start(ctx, sets, func(h Hooks) hook.Func[UPID, error] { return h.TaskWait }, upid)
}

func (sets hookSets) taskEnd(ctx context.Context, result TaskResult, err error) {
	for _, h := range sets {
		if h.TaskEnd != nil && result.Done && result.UPID != NoTask {
			h.TaskEnd(ctx, result, err)
		}
	}
}
