package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-resty/resty/v2"
)

// flight is one request on its way. It travels in the context, past resty and the caller's wrapper.
type flight struct {
	host   *Host
	header func() http.Header // the credentials; in a function, since a context prints its values
	body   io.ReadCloser      // of a stream
	length int64
	once   bool
	route  string

	dialling, connected atomic.Bool
}

type flightKey struct{}

// RouteFrom returns the Route of the request that an HTTP request's context belongs to.
func RouteFrom(ctx context.Context) string {
	if f, ok := ctx.Value(flightKey{}).(*flight); ok {
		return f.route
	}
	return ""
}

func (f *flight) attach(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(context.WithValue(ctx, flightKey{}, f), &httptrace.ClientTrace{
		GetConn: func(string) { f.dialling.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { f.connected.Store(true) },
	})
}

// sent reports whether the server may have the request. Only the lack of a connection proves otherwise.
func (f *flight) sent() bool { return f.connected.Load() || f.host.own == nil && !f.dialling.Load() }

// dispatcher adds the credentials to a request, and hands it to its host's connections.
type dispatcher struct{}

func (dispatcher) RoundTrip(req *http.Request) (*http.Response, error) {
	f, ok := req.Context().Value(flightKey{}).(*flight)
	if !ok || req.URL.Scheme != f.host.url.Scheme || req.URL.Host != f.host.url.Host {
		return nil, errors.New("the wrapper given to WithRoundTripper must keep a request's context and address")
	}
	out := req.Clone(req.Context())
	maps.Copy(out.Header, f.header())
	resp, err := f.host.rt.RoundTrip(out)
	if resp != nil {
		resp.Request = req
	}
	return resp, err
}

// newResty leaves resty's retries and its debug log off: the first resends writes, the second prints credentials.
func newResty(hc *http.Client) *resty.Client {
	return resty.NewWithClient(hc).SetDoNotParseResponse(true).SetDisableWarn(true).SetPreRequestHook(frameBody)
}

// frameBody runs after resty has copied the body, which for a stream would mean holding all of it.
func frameBody(_ *resty.Client, req *http.Request) error {
	f, _ := req.Context().Value(flightKey{}).(*flight)
	switch {
	case f.body != nil:
		req.Body, req.ContentLength, req.GetBody = f.body, f.length, nil
	case f.once:
		// net/http resends a GET when a reused connection dies, unless it has a body that cannot be rewound.
		req.Body, req.GetBody = io.NopCloser(strings.NewReader("")), nil
		req.TransferEncoding = []string{"identity"}
	case req.ContentLength == 0:
		req.Body, req.GetBody = http.NoBody, nil // resty would send it chunked, which Proxmox refuses
	}
	return nil
}

// exchange sends a request once, and logs it. Parameters, headers and bodies stay out of the log.
func (c *Client) exchange(ctx context.Context, h *Host, req Request, g grant) (*Reply, error) {
	g.noteCaller(ctx)
	ctx, end := c.sending(ctx, h, req)
	start := time.Now()
	reply, failure := c.roundTrip(ctx, h, req, g)
	attrs := []slog.Attr{
		slog.String("method", req.Method), slog.String("path", req.Path), slog.String("host", h.url.Host),
		slog.Duration("took", time.Since(start)),
	}
	if failure != nil {
		failure.Err = redactError(failure.Err, redactor(req, g))
		c.cfg.Logger.LogAttrs(ctx, slog.LevelDebug, "proxmox request failed",
			append(attrs, slog.String("error", failure.Error()), slog.Bool("sent", failure.Sent))...)
		end(nil, failure)
		return nil, failure
	}
	c.cfg.Logger.LogAttrs(ctx, slog.LevelDebug, "proxmox request", append(attrs, slog.Int("status", reply.Status))...)
	end(reply, nil)
	return reply, nil
}

// The server hangs up on a longer request, which would leave its outcome unknown.
const (
	maxForm   = 512 << 10
	maxTarget = 60 << 10
)

// build puts the parameters in the body where the server allows one, and returns the URL.
func (c *Client) build(h *Host, req Request) (r *resty.Request, target string, err error) {
	r = c.rest.R().SetHeader("User-Agent", c.cfg.UserAgent).SetHeader("Accept", "application/json")
	target = h.String() + apiRoot + req.Path
	form := req.Params.Encode()
	switch {
	case req.Stream != nil:
		r.SetHeader("Content-Type", req.Stream.ContentType)
		target += "?" + form
	case form == "":
	case req.Method == http.MethodPost || req.Method == http.MethodPut:
		r.SetHeader("Content-Type", "application/x-www-form-urlencoded").SetBody(form)
	default:
		target += "?" + form
	}
	if len(form) > maxForm || len(target) > maxTarget {
		err = fmt.Errorf("%w: Proxmox takes a body of %d KiB and a URL of %d KiB",
			ErrRequestTooLarge, maxForm>>10, maxTarget>>10)
	}
	return r, target, err
}

func (c *Client) roundTrip(parent context.Context, h *Host, req Request, g grant) (*Reply, *Failure) {
	r, target, err := c.build(h, req)
	if err != nil {
		return nil, &Failure{Err: err}
	}
	ctx, dog := watch(parent, c.cfg.Silence)
	defer dog.stop()
	f := &flight{host: h, header: func() http.Header { return g.header }, once: req.Once, route: req.route()}
	var body *streamBody
	if req.Stream != nil {
		body = req.Stream.open(dog)
		defer body.finish()
		f.body, f.length = body, req.Stream.Length
	}
	start := time.Now()
	resp, err := r.SetContext(f.attach(ctx)).Execute(req.Method, target)
	if err == nil {
		noteServerTime(ctx, resp.RawResponse)
		var reply *Reply
		if reply, err = c.readReply(resp.RawResponse, dog, newReply(h, resp.RawResponse, req, g)); err == nil {
			return reply, nil
		}
		f.connected.Store(true)
	}
	switch {
	case parent.Err() != nil:
		waited := errors.Is(parent.Err(), context.DeadlineExceeded) || time.Since(start) > quickFailure
		return nil, &Failure{Sent: f.sent(), Err: parent.Err(), unanswered: waited && body == nil}
	case body != nil && body.failure() != nil:
		return nil, &Failure{Err: body.failure()} // the server discards a body that stops short
	case errors.Is(err, errReplyTooLarge):
		return nil, &Failure{Sent: true, Err: err}
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	}
	return nil, connectionFailure(h, err, f.sent())
}

func (c *Client) readReply(resp *http.Response, dog *watchdog, reply *Reply) (_ *Reply, err error) {
	defer resp.Body.Close()
	dog.feed()
	err = reply.readBody(dog.reader(resp.Body), resp.ContentLength, c.cfg.MaxReplySize, &c.buffers)
	if !reply.OK() {
		err = nil // the status line has said what matters
	}
	return reply, err
}
