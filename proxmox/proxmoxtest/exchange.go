package proxmoxtest

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

// The statuses with which a node reports on the next hop.
const (
	statusNoConnection = 595
	statusNoAnswer     = 596
)

// exchange is one request and its reply.
type exchange struct {
	*connection
	http *http.Request
	// last says that the connection is closed after the reply.
	last bool
	// path is unescaped, and below /api2/json.
	path   string
	user   string
	values map[string][]string
	upload *spool
	timing Timing
	entry  Request
	// logged is the request's place in the log, counted from 1.
	logged int
	// abandoned is closed when the node has given up on the handler.
	abandoned chan struct{}
}

// run answers the request, and reports whether the connection stays open.
func (x *exchange) run() bool {
	x.c.enterToRead()
	x.timing = x.c.timing
	x.c.leave()
	x.entry = Request{Time: time.Now(), Node: x.node.Name, Method: x.http.Method, UserAgent: x.http.UserAgent()}
	rep, received := x.receive()
	fault := x.record(received)
	if received {
		rep = x.answer(fault)
	}
	if !x.c.pause(rep.delay) {
		return false
	}
	x.recordReply(rep)
	if rep.takeover != nil {
		x.readTimeout = 0
		if x.conn.SetDeadline(time.Time{}) == nil {
			rep.takeover(x.conn, x.in)
		}
		return false
	}
	keepAlive := !x.last && rep.status < http.StatusBadRequest
	if rep.status == 0 || x.write(rep, keepAlive) != nil {
		return false
	}
	if !received {
		x.linger(x.http.Body)
	}
	return keepAlive
}

// receive checks the request as the HTTP server does, and reads its parameters. The reply is for one that it refuses.
func (x *exchange) receive() (refusal reply, ok bool) {
	c, req := x.c, x.http
	path, isAPI := strings.CutPrefix(req.URL.Path, "/api2/json")
	x.path, x.values = path, decodeForm(req.URL.RawQuery)
	switch {
	case !slices.Contains(methods, req.Method):
		return reply{status: http.StatusNotImplemented, reason: fmt.Sprintf("method '%s' not available", req.Method)}, false
	case len(req.TransferEncoding) > 0:
		return c.plainReply(http.StatusNotImplemented, "chunked transfer encoding not supported"), false
	case !isAPI || path != "" && path[0] != '/':
		return c.plainReply(http.StatusInternalServerError, fmt.Sprintf("no such file '%s'", req.URL.Path)), false
	}
	if refusal, ok = x.authenticate(); !ok || req.ContentLength == 0 {
		return refusal, ok
	}
	if req.Method != http.MethodPost && req.Method != http.MethodPut {
		return c.plainReply(http.StatusNotImplemented, fmt.Sprintf("Unexpected content for method '%s'", req.Method)), false
	}
	if _, isUpload := x.uploadStorage(); isUpload {
		x.last = true
		return x.receiveUpload()
	}
	return x.receiveForm()
}

func (x *exchange) receiveForm() (refusal reply, ok bool) {
	c, header := x.c, x.http.Header.Get("Content-Type")
	limit := 512 * kib
	if c.bareErrors {
		limit = 64 * kib
	}
	if x.http.ContentLength > limit {
		return c.plainReply(http.StatusNotImplemented, "for data too large"), false
	}
	kind, _ := parseContentType(header)
	if kind != "" && kind != "application/json" && kind != "application/x-www-form-urlencoded" {
		message := fmt.Sprintf("upload 'Content-Type '%s' not implemented", header)
		return c.plainReply(http.StatusVariantAlsoNegotiates, message), false
	}
	body, err := io.ReadAll(x.http.Body)
	if err != nil {
		return reply{}, false
	}
	values, err := decodeBody(kind, body)
	if err != nil {
		return c.plainReply(http.StatusInternalServerError, "malformed JSON string: "+err.Error()), false
	}
	maps.Copy(values, x.values)
	x.values = values
	return reply{}, true
}

// answer handles the request, with what a test's fault does before and after.
func (x *exchange) answer(f Fault) reply {
	if !x.c.pause(x.timing.Request) {
		return reply{}
	}
	if !f.After {
		if rep, final := x.disturb(f); final {
			return rep
		}
	}
	if f.DropRequest {
		return reply{}
	}
	rep := x.handleInTime(taskFault{
		failure: f.FailTask, lateFailure: f.FailTaskLate, hotplugFailure: f.FailHotplug, warning: f.WarnTask, kill: f.KillTask,
	})
	if f.After {
		if instead, final := x.disturb(f); final {
			return instead
		}
	}
	if f.DropReply {
		return reply{}
	}
	return rep
}

// handleInTime handles the request under the node's own timer. An upload keeps the idle timer, which is why relayed
// ones die. The handler runs on after the client has been cut off.
func (x *exchange) handleInTime(fault taskFault) (rep reply) {
	limit, timedOut := forwardLimit, reply{status: statusNoAnswer, reason: "Connection timed out"}
	if x.upload != nil {
		limit, timedOut = idleLimit, reply{}
	}
	x.abandoned = make(chan struct{})
	cutOff := make(chan struct{})
	timer := time.AfterFunc(limit, func() {
		defer close(cutOff)
		close(x.abandoned)
		if x.recordReply(timedOut); timedOut.status != 0 {
			_ = x.write(timedOut, false) // the connection is closed either way
		}
		x.raw.Close()
	})
	defer func() {
		if !timer.Stop() {
			<-cutOff
			rep = timedOut
		}
	}()
	rep, forks := x.handle(fault)
	for _, t := range forks {
		<-t.settled
	}
	return rep
}

func (x *exchange) handle(fault taskFault) (reply, []*task) {
	c := x.c
	if x.path == "/cluster/resources" {
		c.enterToRead()
	} else {
		c.enter()
	}
	defer c.leave()
	c.handling[x] = make(chan struct{})
	defer func() {
		close(c.handling[x])
		delete(c.handling, x)
	}()
	r := &request{
		worker: c.newWorker(x.node, x.user), via: x.node, header: x.http.Header, values: x.values,
		taskFault: fault, upload: x.upload, abandoned: x.abandoned, entry: x.entry,
	}
	c.observer.actor = r.worker
	r.exitIfDead()
	rt, err := r.resolve(x.http.Method, x.path)
	if err != nil {
		return c.errorReply(err), nil
	}
	if r.node.down {
		return reply{status: statusNoConnection, reason: "No route to host", delay: c.timing.Refusal}, nil
	}
	data, err := r.call(rt)
	if len(r.forks) > 0 {
		x.recordTask(r.forks[0].UPID)
	}
	if err != nil {
		rep := c.errorReply(err)
		if rep.status == http.StatusUnauthorized {
			rep.delay = c.timing.Refusal
		}
		return rep, r.forks
	}
	return dataReply(data, r.beside), r.forks
}

// resolve finds the route, checks the privileges and moves the request to the node that its path names.
func (r *request) resolve(method, path string) (*route, error) {
	rt, inPath := r.c.findRoute(method, path)
	if rt == nil {
		message := fmt.Sprintf("Method '%s %s' not implemented", method, path)
		return nil, &apiError{status: http.StatusNotImplemented, message: message}
	}
	for name, value := range inPath {
		if r.has(name) && r.text(name) != value {
			return nil, badParam(name, "duplicate parameter (already defined in URI) with conflicting values!")
		}
		r.values[name] = []string{value}
	}
	if rt.allow != nil {
		if err := rt.allow(r); err != nil {
			return nil, err
		}
	}
	if name, ok := inPath["node"]; ok && !rt.local {
		n, err := r.resolveNode(name)
		if err != nil {
			return nil, err
		}
		r.worker = r.c.newWorker(n, r.user)
	}
	return rt, nil
}

func (r *request) resolveNode(name string) (*node, error) {
	if name == "localhost" {
		return r.via, nil
	}
	if n := r.c.node(name); n != nil {
		return n, nil
	}
	return nil, failf("hostname lookup '%s' failed - failed to get address info for: %[1]s: "+
		"Temporary failure in name resolution", name)
}

func (r *request) call(rt *route) (any, error) {
	if rt.protected {
		daemon := r.node.daemon
		if !r.queue(daemon) {
			return nil, failf("the client is gone")
		}
		defer func() { <-daemon }()
		r.exitIfDead()
	}
	if rt.unchecked {
		return rt.handle(r.c, r)
	}
	if err := rt.params.validate(r.values, r.c.version); err != nil {
		return nil, err
	}
	return rt.handle(r.c, r)
}

// queue waits for one of the node's API workers. A request that is abandoned meanwhile never runs.
func (r *request) queue(daemon chan struct{}) bool {
	select {
	case daemon <- struct{}{}:
		return true
	default:
	}
	r.c.leave()
	defer r.c.enterAs(r.worker)
	select {
	case daemon <- struct{}{}:
		return true
	case <-r.abandoned:
		return false
	}
}
