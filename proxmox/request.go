package proxmox

import (
	"context"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/pvekit/pvekit/internal/transport"
	"github.com/pvekit/pvekit/internal/wire"
)

// Do calls any endpoint, with the same authentication, limits, retries and errors as the typed methods. The path is
// below /api2/json, such as "/nodes/pve1/dns". The reply's data is decoded into out as by [json.Unmarshal], unless
// out is nil; for a task, pass a *[UPID].
//
// Proxmox sends booleans as 0 and 1, and many numbers as strings, so a bool, a number or a string in out takes any of
// the three. Send booleans as 1 and 0. The packages below proxmox/api have a typed method for every endpoint.
func (c *Client) Do(ctx context.Context, method, path string, params url.Values, out any) error {
	if generated, ok := out.(*wire.Call); ok { // from proxmox/api; no other module can make one
		_, err := c.send(ctx, generated.Path, generated.Request, generated.Out)
		return err
	}
	method = strings.ToUpper(strings.TrimSpace(method))
	switch method {
	case http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete:
	default:
		return invalidf("method %q is not one of GET, POST, PUT and DELETE", method)
	}
	if v := reflect.ValueOf(out); out != nil && (v.Kind() != reflect.Pointer || v.IsNil()) {
		return invalidf("the reply cannot be stored in a %T: pass a pointer, or nil", out)
	}
	if method == http.MethodGet {
		path = strings.TrimSuffix(path, "/") // in a write it may be an empty name, which would address the parent
	}
	p := wire.ParsePath(path)
	req := transport.Request{Method: method, Params: params, Once: strings.HasSuffix(p.Text, "/agent/exec-status")}
	if out != nil {
		out = wire.Tolerant(out)
	}
	_, err := c.send(ctx, p, req, out)
	return err
}

// send is the one way to the transport. It returns the host that answered.
func (c *Client) send(ctx context.Context, p apiPath, req transport.Request, out any) (*transport.Host, error) {
	if p.Err != nil {
		return nil, asInvalid(p.Err)
	}
	req.Path = p.Text
	if req.Node == "" {
		req.Node = p.Node
	}
	reply, err := c.transport.Do(ctx, req)
	switch {
	case err != nil:
		return nil, failureError(req, err)
	case !reply.OK():
		return nil, replyError(req, reply)
	case out == nil && len(reply.Body) == 0:
		return reply.Host, nil
	}
	if err := decode(req, reply, out); err != nil {
		return nil, decodeError(req, reply, err)
	}
	reply.Release() // decoding has copied what it keeps
	return reply.Host, nil
}

// partial is the type of a reply that always has certain members.
type partial interface{ incomplete() bool }

// someRows is a list that is never empty.
type someRows[T any] []T

func (r someRows[T]) incomplete() bool { return len(r) == 0 }

// decode never takes a proxy's own answer for an empty list or config, from which a caller would conclude that its VM
// is gone.
func decode(req transport.Request, reply *transport.Reply, out any) error {
	if !req.NeedsData {
		return reply.Decode(out)
	}
	if err := reply.DecodeRequired(out); err != nil {
		return err
	}
	if data, ok := out.(partial); ok && data.incomplete() {
		return transport.ErrNoData
	}
	return nil
}

// fetch returns data that is never null.
func fetch[T any](ctx context.Context, c *Client, p apiPath, req transport.Request) (T, *transport.Host, error) {
	var data, zero T
	req.NeedsData = true
	host, err := c.send(ctx, p, req, &data)
	if err != nil {
		return zero, nil, err
	}
	return data, host, nil
}

// callOnHost also returns the host that answered, for a WebSocket that must go the same way.
func callOnHost[T any](ctx context.Context, c *Client, method string, p apiPath, f form) (T, *transport.Host, error) {
	return fetch[T](ctx, c, p, transport.Request{Method: method, Params: url.Values(f)})
}

func call[T any](ctx context.Context, c *Client, method string, p apiPath, f form) (T, error) {
	data, _, err := callOnHost[T](ctx, c, method, p, f)
	return data, err
}

// callOptional is for a reply that may be null, and then returns the zero value.
func callOptional[T any](ctx context.Context, c *Client, method string, p apiPath, f form) (T, error) {
	var data T
	_, err := c.send(ctx, p, transport.Request{Method: method, Params: url.Values(f)}, &data)
	return data, err
}

func get[T any](ctx context.Context, c *Client, p apiPath, f form) (T, error) {
	return call[T](ctx, c, http.MethodGet, p, f)
}

// getOnce is for a read that the server answers only once. It is resent by the rule for writes.
func getOnce[T any](ctx context.Context, c *Client, p apiPath, f form) (T, error) {
	data, _, err := fetch[T](ctx, c, p, transport.Request{Method: http.MethodGet, Params: url.Values(f), Once: true})
	return data, err
}

// getNow is for a caller that has its own loop or a fallback: it tries each endpoint once.
func getNow[T any](ctx context.Context, c *Client, p apiPath, f form) (T, error) {
	data, _, err := fetch[T](ctx, c, p, transport.Request{Method: http.MethodGet, Params: url.Values(f), NoRetry: true})
	return data, err
}

// write sends a change whose reply holds nothing of use.
func (c *Client) write(ctx context.Context, method string, p apiPath, f form) error {
	_, err := c.send(ctx, p, transport.Request{Method: method, Params: url.Values(f)}, nil)
	return err
}

// startTask returns the task that a write started.
func (c *Client) startTask(ctx context.Context, method string, p apiPath, f form) (UPID, error) {
	return call[UPID](ctx, c, method, p, f)
}

// startOptionalTask returns NoTask if the server did the work at once.
func (c *Client) startOptionalTask(ctx context.Context, method string, p apiPath, f form) (UPID, error) {
	upid, err := callOptional[UPID](ctx, c, method, p, f)
	if upid == "" && err == nil {
		return NoTask, nil
	}
	return upid, err
}

func (c *Client) dialWebSocket(ctx context.Context, host *transport.Host, p apiPath, f form) (*websocket.Conn, error) {
	if p.Err != nil {
		return nil, asInvalid(p.Err)
	}
	req := transport.Request{Method: http.MethodGet, Path: p.Text, Params: url.Values(f), Host: host}
	conn, refusal, err := c.transport.DialWebSocket(ctx, req)
	switch {
	case err != nil:
		return nil, failureError(req, err)
	case refusal != nil:
		return nil, replyError(req, refusal)
	}
	return conn, nil
}

func sleep(ctx context.Context, d time.Duration) error { return transport.Sleep(ctx, d) }
