package transport

import (
	"context"
	"net/http"

	"github.com/coder/websocket"
)

// DialWebSocket upgrades a GET to req.Host. It returns the connection, or the reply that refused it, or a
// [*Failure]. The context covers only the handshake. It is never retried: the ticket in it is good for one use.
func (c *Client) DialWebSocket(ctx context.Context, req Request) (*websocket.Conn, *Reply, error) {
	h := req.Host
	g, refusal, err := c.auth.grant(ctx, h)
	if err != nil {
		return nil, nil, unsent(err)
	}
	if refusal != nil {
		return nil, refusal, nil
	}
	ctx, end := c.sending(ctx, h, req)
	conn, refusal, err := c.upgrade(ctx, h, req, g)
	if conn != nil {
		end(&Reply{Status: http.StatusSwitchingProtocols}, nil)
		return conn, nil, nil
	}
	end(refusal, err)
	return nil, refusal, err
}

func (c *Client) upgrade(parent context.Context, h *Host, req Request, g grant) (*websocket.Conn, *Reply, error) {
	ctx, dog := watch(parent, c.cfg.Silence)
	defer dog.stop()
	f := &flight{host: h, header: func() http.Header { return g.header }, route: req.route()}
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
