package transport

import "context"

// Observer is told of what a [Client] sends. The requests that it gets have their Route.
type Observer interface {
	// Sending returns the context for one exchange, and a function that takes its reply or its [*Failure].
	Sending(ctx context.Context, req Request, address string) (context.Context, func(*Reply, error))
	// Resending is told why a request will be sent again.
	Resending(ctx context.Context, req Request, reply *Reply, err error)
}

func (c *Client) sending(ctx context.Context, h *Host, req Request) (context.Context, func(*Reply, error)) {
	if c.cfg.Observer == nil {
		return ctx, func(*Reply, error) {}
	}
	req.Route = req.route()
	return c.cfg.Observer.Sending(ctx, req, h.url.Host)
}

func (c *Client) resending(ctx context.Context, req Request, reply *Reply, err error) {
	if c.cfg.Observer != nil {
		req.Route = req.route()
		c.cfg.Observer.Resending(ctx, req, reply, err)
	}
}
