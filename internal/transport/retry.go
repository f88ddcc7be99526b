package transport

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"time"
)

const (
	firstBackoff = 200 * time.Millisecond
	maxBackoff   = 5 * time.Second

	// An attempt that fails within this time has not made a caller's look at the cluster any older than sending does.
	quickFailure = time.Second
)

type sendOnceKey struct{}

// SendOnce returns a context under which a failed write is not sent again after a pause or a slow attempt. It is for
// a caller that has just checked what the write will hit, and must check again first. The failure is still transient.
// A write that an endpoint refuses to connect for still goes to the next at once, and reads are resent as ever.
func SendOnce(ctx context.Context) context.Context {
	return context.WithValue(ctx, sendOnceKey{}, true)
}

type noPauseKey struct{}

// NoPause returns a context under which a failed request is not sent again after a pause. It is for work in the
// background, whose caller comes back anyway.
func NoPause(ctx context.Context) context.Context {
	return context.WithValue(ctx, noPauseKey{}, true)
}

var guestPath = regexp.MustCompile(`^/nodes/[^/]+/(qemu|lxc)/\d+$`)

// sendsOnce holds for every destroy of a guest: its VMID may be someone else's a moment later.
func sendsOnce(ctx context.Context, req Request) bool {
	if req.Method == http.MethodDelete && guestPath.MatchString(req.Path) {
		return true
	}
	return req.Method != http.MethodGet && ctx.Value(sendOnceKey{}) != nil
}

// Do sends a request, and sends it again while the failure is transient and proves that to be safe. It returns the
// last reply, whatever its status, or a [*Failure].
func (c *Client) Do(ctx context.Context, req Request) (*Reply, error) {
	hosts, first := c.endpoints, int(c.preferred.Load())
	if req.Host != nil {
		hosts, first = []*Host{req.Host}, 0
	}
	attempts := len(hosts)
	if !req.NoRetry {
		attempts += c.cfg.Retries
	}
	start := time.Now()
	for n := 1; ; n++ {
		i := (first + n - 1) % len(hosts)
		reply, err := c.attempt(ctx, hosts[i], req)
		if req.Host == nil && hostFailed(reply, err) {
			c.preferred.CompareAndSwap(int32(i), int32((i+1)%len(hosts)))
		}
		if err == nil && reply.OK() {
			c.learnCA(ctx, hosts[i])
		}
		untried := n < len(hosts)
		if n == attempts || ctx.Err() != nil || !mayResend(req, reply, err, untried) {
			return reply, err
		}
		if !untried && ctx.Value(noPauseKey{}) != nil {
			return reply, err
		}
		if sendsOnce(ctx, req) && (!untried || err == nil || time.Since(start) > quickFailure) {
			return reply, err
		}
		c.resending(ctx, req, reply, err)
		if !untried && Sleep(ctx, Backoff(n-len(hosts))) != nil {
			return nil, &Failure{Err: fmt.Errorf("%w, while waiting to retry after: %w", ctx.Err(), describe(reply, err))}
		}
	}
}

// hostFailed reports whether the fault lies with the endpoint, so that later requests should start at the next.
func hostFailed(reply *Reply, err error) bool {
	if failure, ok := errors.AsType[*Failure](err); ok {
		return failure.Transient() || failure.Untrusted() || failure.unanswered
	}
	return reply.Status >= http.StatusBadGateway && reply.Status <= http.StatusGatewayTimeout
}

func mayResend(req Request, reply *Reply, err error, untried bool) bool {
	if failure, ok := errors.AsType[*Failure](err); ok {
		return failure.Transient() && (req.Repeatable() || !failure.Sent) || failure.Untrusted() && untried
	}
	return reply.Transient() && (req.Repeatable() || reply.NotRun())
}

func describe(reply *Reply, err error) error {
	if err != nil {
		return err
	}
	return &StatusError{reply}
}

// Backoff returns the pause before retry n, counted from 0. It is jittered so that a crowd does not return as one.
func Backoff(n int) time.Duration {
	d := min(firstBackoff<<min(n, 10), maxBackoff)
	return d/2 + rand.N(d/2)
}

// Sleep waits for d, or returns the context's error.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// attempt sends a request to one host. A 401 proves that it did not run, so it is replayed once if there are other
// credentials to send.
func (c *Client) attempt(ctx context.Context, h *Host, req Request) (*Reply, error) {
	release, err := c.slots.acquire(ctx, req)
	if err != nil {
		return nil, &Failure{Err: err}
	}
	defer release()
	for replayed := false; ; replayed = true {
		g, refusal, err := c.auth.grant(ctx, h)
		if err != nil {
			return nil, unsent(err)
		}
		if refusal != nil {
			return refusal, nil
		}
		reply, err := c.exchange(ctx, h, req, g)
		if err != nil || reply.Status != http.StatusUnauthorized || replayed || !c.auth.rejected(ctx, g) {
			return reply, err
		}
		if sendsOnce(ctx, req) { // Proxmox holds a 401 back for three seconds
			reply.renewed = true
			return reply, nil
		}
		c.resending(ctx, req, reply, nil)
	}
}
