package transport

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
)

var (
	// ErrRequestTooLarge means that no version of the server takes so many parameters.
	ErrRequestTooLarge = errors.New("the request is too large")

	errReplyTooLarge = errors.New("the reply is too large")
)

// Failure is an exchange that brought no complete reply.
type Failure struct {
	Sent bool // the server may have the request
	Err  error

	network bool // the connection was at fault, not the caller or the reply
	// unanswered says that the caller gave up on a host that kept it waiting. Without this, callers whose deadline is
	// shorter than the limit on silence would never leave a host that hangs.
	unanswered bool
}

func (f *Failure) Error() string { return f.Err.Error() }
func (f *Failure) Unwrap() error { return f.Err }

// Transient reports whether the connection failed in a way that may pass.
func (f *Failure) Transient() bool { return f.network && !f.Untrusted() }

// Unreachable reports whether the last that was heard of the node, before any wait was cut short, is that it is away.
func (f *Failure) Unreachable() bool {
	if status, ok := errors.AsType[*StatusError](f.Err); ok {
		return status.Reply.Status != http.StatusTooManyRequests
	}
	earlier, ok := errors.AsType[*Failure](f.Err)
	return f.Transient() || ok && earlier.Transient()
}

// Untrusted reports whether the host failed to prove who it is.
func (f *Failure) Untrusted() bool {
	_, ours := errors.AsType[*CertificateError](f.Err)
	_, theirs := errors.AsType[*tls.CertificateVerificationError](f.Err)
	return ours || theirs || errors.Is(f.Err, http.ErrSchemeMismatch)
}

// unsent is the failure of a request that never left, since the login before it failed.
func unsent(err error) *Failure {
	if failure, ok := errors.AsType[*Failure](err); ok {
		return &Failure{Err: fmt.Errorf("log in: %w", failure.Err), network: failure.network, unanswered: failure.unanswered}
	}
	return &Failure{Err: err}
}

// connectionFailure judges an error of net/http.
func connectionFailure(h *Host, err error, sent bool) *Failure {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err // the query may hold a ticket
	}
	f := &Failure{Sent: sent, Err: err, network: true}
	// A caller's round-tripper may report no progress, which leaves only the kind of error to go by.
	op, _ := errors.AsType[*net.OpError](err)
	if h.own == nil && (op != nil && op.Op == "dial" || f.Untrusted()) {
		f.Sent = false
	}
	switch {
	case errors.Is(err, http.ErrSchemeMismatch):
		f.Err = fmt.Errorf("%s: %w; credentials go over plain HTTP only with an http:// endpoint and "+
			"WithInsecure (PROXMOX_INSECURE)", h, err)
	case f.Untrusted():
	case !f.Sent && h.url.Port() == "":
		f.Err = fmt.Errorf("%s: %w (the URL names no port, and Proxmox listens on %s)", h, err, defaultPort)
	default:
		f.Err = fmt.Errorf("%s: %w", h, err)
	}
	return f
}
