package transport

import (
	"context"
	"net/http"

	"github.com/coder/websocket"
)

// DialWebSocket upgrades a GET to req.Host. It returns the connection, or the reply that refused it, or a
// [*Failure]. The context covers only the handshake. It is never retried: the ticket in it is good for one use.
func (c *Client) DialWebSocket(parent context.Context, req Request) (*websocket.Conn, *Reply, error) {
	h := req.Host
	g, refusal, err := c.auth.grant(parent, h)
	if err != nil {
		return nil, nil, unsent(err)
	}
	if refusal != nil {
		return nil, refusal, nil
	}
	ctx, dog := watch(parent, c.cfg.Silence)
	defer dog.stop()
	f := &flight{host: h, header: func() http.Header { return g.header }}
	target := h.String() + apiRoot + req.Path + "?" + req.Params.Encode()
	conn, resp, err := websocket.Dial(f.attach(ctx), target, &websocket.DialOptions{ //nolint:bodyclose // Dial closes it
		HTTPClient:      c.http,
		HTTPHeader:      http.Header{"User-Agent": {c.cfg.UserAgent}},
		Subprotocols:    []string{"binary"},
		CompressionMode: websocket.CompressionDisabled,
	})
	switch {
	case err == nil:
		return conn, nil, nil
	case parent.Err() != nil:
		return nil, nil, &Failure{Sent: f.sent(), Err: parent.Err()}
	case resp != nil && resp.StatusCode >= http.StatusMultipleChoices:
		return nil, newReply(h, resp, req, g), nil
	}
	return nil, nil, connectionFailure(h, redactError(err, redactor(req, g)), f.sent())
}
