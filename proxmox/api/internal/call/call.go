// Package call sends the requests of the generated methods. An operation is written as the schema has it, such as
// "GET /nodes/{node}/status". Options are a struct as for [wire.Encode], or nil, and args fill the path's braces.
package call

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"
	"unicode"

	"github.com/pvekit/pvekit/internal/transport"
	"github.com/pvekit/pvekit/internal/wire"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/api"
)

// build reports a fault through the path's Err, so that the client gives it the class ErrInvalid.
func build(operation string, options any, args []string) *wire.Call {
	method, route, _ := strings.Cut(operation, " ")
	form, secrets, err := wire.Encode(options)
	call := &wire.Call{
		Path:    wire.RoutePath(route, args...),
		Request: transport.Request{Method: method, Route: route, Params: url.Values(form), Secret: secrets},
	}
	call.Path.Err = errors.Join(call.Path.Err, err)
	return call
}

func send(ctx context.Context, c *proxmox.Client, call *wire.Call, out any) error {
	if c == nil {
		call.Path.Err = errors.New("there is no client: pass a *proxmox.Client to New")
	}
	call.Out = out
	return c.Do(ctx, "", "", nil, call)
}

func fetch[T any](ctx context.Context, c *proxmox.Client, call *wire.Call) (T, error) {
	var data, zero T
	if err := send(ctx, c, call, wire.Generated(&data)); err != nil {
		return zero, err
	}
	return data, nil
}

// Do is for an operation that returns nothing.
func Do(ctx context.Context, c *proxmox.Client, operation string, options any, args ...string) error {
	return send(ctx, c, build(operation, options, args), nil)
}

// Fetch returns the reply's data.
func Fetch[T any](ctx context.Context, c *proxmox.Client, operation string, options any, args ...string) (T, error) {
	return fetch[T](ctx, c, build(operation, options, args))
}

// Once is Fetch for a read that the server answers only once. It is resent by the rule for writes.
func Once[T any](ctx context.Context, c *proxmox.Client, operation string, options any, args ...string) (T, error) {
	call := build(operation, options, args)
	call.Request.Once = true
	return fetch[T](ctx, c, call)
}

// NeverNull is Fetch for a reply whose emptiness would tell a caller that a guest or a volume is gone.
func NeverNull[T any](ctx context.Context, c *proxmox.Client, operation string, options any, args ...string) (T, error) {
	call := build(operation, options, args)
	call.Request.NeedsData = true
	return fetch[T](ctx, c, call)
}

// Task returns the task that was started, or NoTask if the server did the work at once.
func Task(ctx context.Context, c *proxmox.Client, operation string, options any, args ...string) (proxmox.UPID, error) {
	return startTask(ctx, c, build(operation, options, args))
}

func startTask(ctx context.Context, c *proxmox.Client, call *wire.Call) (proxmox.UPID, error) {
	upid, err := fetch[proxmox.UPID](ctx, c, call)
	if upid == "" && err == nil {
		return proxmox.NoTask, nil
	}
	return upid, err
}

// Backup is Task for vzdump, which answers "OK" when it has no guest to back up. That must not pass for a backup.
func Backup(ctx context.Context, c *proxmox.Client, operation string, options any, args ...string) (proxmox.UPID, error) {
	call := build(operation, options, args)
	upid, err := startTask(ctx, c, call)
	if upid != "OK" {
		return upid, err
	}
	params := call.Request.Params
	if params.Get("stop") == "1" && !params.Has("vmid") && !params.Has("pool") {
		return proxmox.NoTask, nil // it was only asked to stop the running backups
	}
	return "", fmt.Errorf("%w: no backup was started, because none of the guests is on node %s", proxmox.ErrInvalid, args[0])
}

// Upload sends a file under the name in the parameter "filename".
func Upload(ctx context.Context, c *proxmox.Client, operation string, file api.File, options any, args ...string) (proxmox.UPID, error) {
	call := build(operation, options, args)
	name := call.Request.Params.Get("filename")
	call.Request.Params.Del("filename")
	switch {
	case call.Path.Err != nil:
	case file == nil:
		call.Path.Err = errors.New("an upload needs a file")
	case name == "" || strings.ContainsAny(name, `"\`) || strings.ContainsFunc(name, unicode.IsControl):
		call.Path.Err = errors.New("the option Filename is empty, or holds a quote, a backslash or a control character")
	default:
		size := file.Size()
		call.Request.Stream = wire.FileStream(name, size, func() io.Reader { return io.NewSectionReader(file, 0, size) })
	}
	return startTask(ctx, c, call)
}

// Bytes returns a reply that is not JSON.
func Bytes(ctx context.Context, c *proxmox.Client, operation string, options any, args ...string) ([]byte, error) {
	var body []byte
	err := send(ctx, c, build(operation, options, args), transport.BodyFunc(func(data []byte) error {
		body = bytes.Clone(data)
		return nil
	}))
	return body, err
}

// Index returns the names in a directory. Each row has one member, whose key is often not the declared one.
func Index(ctx context.Context, c *proxmox.Client, operation string, options any, args ...string) ([]string, error) {
	rows, err := Fetch[[]map[string]string](ctx, c, operation, options, args...)
	var names []string
	for _, row := range rows {
		for key, name := range row {
			if len(row) == 1 || key == "name" {
				names = append(names, name)
			}
		}
	}
	return names, err
}

// Agent returns the result of a guest agent's command. Proxmox passes on the agent's refusal as a success.
func Agent[T any](ctx context.Context, c *proxmox.Client, operation string, options any, args ...string) (T, error) {
	reply, err := Fetch[agentReply[T]](ctx, c, operation, options, args...)
	result := reply.Result
	if result.refusal == nil {
		return result.value, err
	}
	vmid, _ := strconv.Atoi(args[1])
	return result.value, &proxmox.AgentError{
		VM:      proxmox.VMRef{Node: args[0], ID: vmid},
		Call:    operation[strings.LastIndexByte(operation, '/')+1:],
		Message: strings.Join(strings.FieldsFunc(result.refusal.Desc, unicode.IsControl), " "),
	}
}

// AgentDo is Agent for a command that has no result.
func AgentDo(ctx context.Context, c *proxmox.Client, operation string, options any, args ...string) error {
	_, err := Agent[json.RawMessage](ctx, c, operation, options, args...)
	return err
}

type agentReply[T any] struct {
	Result agentResult[T] `json:"result"`
}

type agentResult[T any] struct {
	value   T
	refusal *agentRefusal
}

type agentRefusal struct{ Desc string }

func (r *agentResult[T]) UnmarshalJSON(data []byte) error {
	var failed struct{ Error *agentRefusal }
	if json.Unmarshal(data, &failed) == nil && failed.Error != nil {
		r.refusal = failed.Error
		return nil
	}
	return wire.Generated(&r.value).UnmarshalJSON(data)
}
