package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"sync/atomic"
	"time"
)

const (
	connectTimeout = 10 * time.Second
	// The server drops a connection after 5 s of silence, and a write that races that has an unknown outcome.
	idleTimeout = 3 * time.Second
)

// Host is an address together with the certificate it must show. Each has its own connections, so that one verified
// by a laxer rule is never reused for it.
type Host struct {
	url   *url.URL
	pin   Fingerprint // what the cluster says this node serves; zero when unknown
	exact bool        // no other certificate will do
	rt    http.RoundTripper
	own   *http.Transport // rt, unless that is the caller's
	seen  atomic.Pointer[Fingerprint]
}

// String returns the host's URL.
func (h *Host) String() string { return h.url.String() }

// Certificate returns the fingerprint that the host showed last, or zero.
func (h *Host) Certificate() Fingerprint {
	if f := h.seen.Load(); f != nil {
		return *f
	}
	return Fingerprint{}
}

func (h *Host) closeIdle() {
	if h.own != nil {
		h.own.CloseIdleConnections()
	}
}

type nodeKey struct{ node, url string }

// Mapped returns the host that the caller named for a node. It may show any certificate that an endpoint may, or
// the one with the fingerprint pin.
func (c *Client) Mapped(node string, u *url.URL, pin Fingerprint) *Host {
	return c.nodeHost(node, u, pin, false)
}

// Pinned returns the address of h, held to a node's fingerprint if that is known.
func (c *Client) Pinned(node string, h *Host, pin Fingerprint) *Host {
	return c.nodeHost(node, h.url, pin, !pin.IsZero())
}

// Discovered returns a node's own address on the port of the endpoint, held to its fingerprint if that is known.
func (c *Client) Discovered(node string, addr netip.Addr, pin Fingerprint) *Host {
	at := c.Endpoint().url
	port := cmp.Or(at.Port(), map[string]string{"https": "443", "http": "80"}[at.Scheme])
	u := &url.URL{Scheme: at.Scheme, Host: net.JoinHostPort(addr.String(), port)}
	return c.nodeHost(node, u, pin, !pin.IsZero())
}

func (c *Client) nodeHost(node string, u *url.URL, pin Fingerprint, exact bool) *Host {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := nodeKey{node, u.String()}
	if h := c.nodes[key]; h == nil || h.pin != pin || h.exact != exact {
		c.nodes[key] = c.newHost(u, pin, exact)
	}
	return c.nodes[key]
}

func (c *Client) newHost(u *url.URL, pin Fingerprint, exact bool) *Host {
	h := &Host{url: new(*u), pin: pin, exact: exact, rt: c.foreign}
	if c.foreign != nil {
		return h
	}
	if !c.trust.insecure {
		h.url.Scheme = "https" // Proxmox itself only redirects plain HTTP, by when the token has been sent
	}
	h.own = c.base.Clone()
	h.own.TLSClientConfig = c.trust.tlsConfig(h)
	h.rt = h.own
	return h
}

// baseTransport returns either a transport for the client to configure, or the caller's own round-tripper.
func baseTransport(hc *http.Client) (*http.Transport, http.RoundTripper) {
	t := &http.Transport{Proxy: http.ProxyFromEnvironment}
	if hc != nil {
		rt := hc.Transport
		if rt == nil {
			rt = http.DefaultTransport
		}
		theirs, ok := rt.(*http.Transport)
		//nolint:staticcheck // the deprecated dialer bypasses our verification just the same
		if !ok || theirs.DialTLSContext != nil || theirs.DialTLS != nil {
			return nil, rt
		}
		t = theirs.Clone()
	}
	limitDial(t)
	t.TLSHandshakeTimeout = cmp.Or(t.TLSHandshakeTimeout, connectTimeout)
	t.IdleConnTimeout = min(cmp.Or(t.IdleConnTimeout, idleTimeout), idleTimeout)
	t.MaxIdleConnsPerHost = max(t.MaxIdleConnsPerHost, 32)
	if t.TLSClientConfig == nil {
		t.TLSClientConfig = &tls.Config{}
	}
	// HTTP/2 has no reason phrase, which is where older servers put the error.
	t.Protocols = new(http.Protocols)
	t.Protocols.SetHTTP1(true)
	t.TLSNextProto, t.TLSClientConfig.NextProtos = nil, nil
	return t, nil
}

// limitDial bounds a dial, which net/http lets outlive the request that started it.
func limitDial(t *http.Transport) {
	dial := t.DialContext
	if dial == nil {
		if t.Dial != nil { //nolint:staticcheck // a caller's deprecated dialer still decides where connections go
			return
		}
		dial = new(net.Dialer).DialContext
	}
	t.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		return dial(ctx, network, addr)
	}
}
