package transport

import (
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-resty/resty/v2"
)

// Config is what a [Client] is made from. Its limits have no defaults here.
type Config struct {
	Endpoints   string // one, or several with commas
	Credentials Credentials
	Trust       Trust
	HTTPClient  *http.Client                              // may be nil
	Wrap        func(http.RoundTripper) http.RoundTripper // may be nil
	UserAgent   string
	Logger      *slog.Logger
	Observer    Observer // may be nil

	Retries      int           // further attempts, beyond one for each endpoint
	MaxInFlight  int           // for each node
	MaxReplySize int64         // in bytes, after decompression
	Silence      time.Duration // how long a connection may carry nothing
}

// Client sends requests to one cluster. It is safe for concurrent use.
type Client struct {
	cfg   Config
	rest  *resty.Client
	http  *http.Client
	auth  authenticator
	trust *verifier
	slots *slots

	buffers sync.Pool // of *[]byte, from large replies that were released

	base    *http.Transport   // cloned for each host; nil when foreign is set
	foreign http.RoundTripper // the caller's, which owns TLS

	endpoints []*Host
	preferred atomic.Int32 // index of the endpoint that requests try first

	mu    sync.Mutex
	nodes map[nodeKey]*Host
}

// New checks cfg and makes a client. It makes no network call.
func New(cfg Config) (*Client, error) {
	c := &Client{cfg: cfg, slots: newSlots(cfg.MaxInFlight), nodes: map[nodeKey]*Host{}}
	c.base, c.foreign = baseTransport(cfg.HTTPClient)
	if c.foreign != nil && cfg.Trust.IsSet() {
		return nil, errors.New("the round-tripper given to WithHTTPClient owns TLS, so a CA, a fingerprint or " +
			"insecure cannot apply: configure it there, or pass an *http.Transport and use WithRoundTripper")
	}
	var err error
	if c.trust, err = newVerifier(cfg.Trust, c.base); err != nil {
		return nil, err
	}
	urls, err := parseEndpoints(cfg.Endpoints)
	if err != nil {
		return nil, err
	}
	for _, u := range urls {
		c.endpoints = append(c.endpoints, c.newHost(u, Fingerprint{}, false))
	}
	c.auth = newAuthenticator(c, cfg.Credentials)
	c.http = c.newHTTPClient()
	c.rest = newResty(c.http)
	return c, nil
}

// newHTTPClient puts the caller's wrapper above the point where credentials are added, so that tracing cannot
// record them.
func (c *Client) newHTTPClient() *http.Client {
	hc := &http.Client{
		Transport: dispatcher{},
		// A redirect could carry a write, or its credentials, to a host that nobody chose.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	if c.cfg.Wrap != nil {
		hc.Transport = c.cfg.Wrap(hc.Transport)
	}
	if c.cfg.HTTPClient != nil {
		hc.Timeout = c.cfg.HTTPClient.Timeout
	}
	return hc
}

// Endpoint returns the endpoint that requests currently try first.
func (c *Client) Endpoint() *Host { return c.endpoints[c.preferred.Load()] }

// OwnsTLS reports whether the client verifies certificates itself, and so can hold a host to a fingerprint.
func (c *Client) OwnsTLS() bool { return c.foreign == nil }

// CloseIdleConnections closes the connections that carry no request. A caller's round-tripper is left alone.
func (c *Client) CloseIdleConnections() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, h := range c.endpoints {
		h.closeIdle()
	}
	for _, h := range c.nodes {
		h.closeIdle()
	}
}

// Request is one call to the API.
type Request struct {
	Method string
	Path   string // below /api2/json, already escaped
	Params url.Values
	Node   string // whose workers serve it, for the cap on requests in flight; empty for the cluster

	Route  string   // the path's pattern, such as /nodes/{node}/status; looked up if empty
	Secret []string // parameters to keep out of errors, beside those whose names say that they are secret

	NeedsData bool    // the reply is never null, so one that is came from something in between
	Once      bool    // a read that consumes what it reads: resent only if it did not run, like a write
	NoRetry   bool    // one attempt at each endpoint, for callers that have a loop of their own
	Host      *Host   // in place of the endpoints
	Stream    *Stream // the body; Params then go in the query

	anonymous bool // a login
}

// Repeatable reports whether running the request twice is harmless.
func (r Request) Repeatable() bool { return r.Method == http.MethodGet && !r.Once }
