package transport

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
)

const (
	ticketLife   = 2*time.Hour - time.Minute
	renewAfter   = time.Hour
	renewalPause = time.Minute     // after a renewal that failed
	refusalPause = 5 * time.Second // after a login that was refused
)

// ticketAuth logs in with a password and keeps the ticket fresh. It renews on use, so it needs no goroutine.
type ticketAuth struct {
	c       *Client
	creds   Credentials
	turn    chan struct{} // held by the one login or renewal in progress
	current atomic.Pointer[session]

	refusal   *Reply // guarded by turn
	refused   func() [sha256.Size]byte
	refusedAt time.Time
}

type session struct {
	user             string
	ticket           func() (ticket, csrf string)
	renewAt, expires time.Time
}

func newTicketAuth(c *Client, creds Credentials) *ticketAuth {
	return &ticketAuth{c: c, creds: creds, turn: make(chan struct{}, 1)}
}

func (s *session) valid() bool { return s != nil && time.Now().Before(s.expires) }

func (s *session) grant() grant {
	ticket, csrf := s.ticket()
	header := http.Header{"Cookie": {"PVEAuthCookie=" + ticket}}
	header.Set("CSRFPreventionToken", csrf)
	return grant{header, []string{ticket, csrf}, s.user}
}

func (a *ticketAuth) grant(ctx context.Context, h *Host) (grant, *Reply, error) {
	if s := a.current.Load(); s.valid() {
		return a.renewed(ctx, h, s).grant(), nil, nil
	}
	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
	case <-ctx.Done():
		return grant{}, nil, ctx.Err()
	}
	if s := a.current.Load(); s.valid() {
		return s.grant(), nil, nil
	}
	s, refusal, err := a.loginUnlessRefused(ctx, h)
	if s == nil {
		return grant{}, refusal, err
	}
	a.current.Store(s)
	return s.grant(), nil, nil
}

// renewed trades an ageing ticket for a new one, which asks for no second factor. Other requests go on with the old
// one meanwhile, and so does this one if the trade fails.
func (a *ticketAuth) renewed(ctx context.Context, h *Host, s *session) *session {
	if time.Now().Before(s.renewAt) {
		return s
	}
	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
	default:
		return s
	}
	if a.current.Load() != s {
		return s
	}
	ticket, _ := s.ticket()
	next, _, _, _ := a.post(ctx, h, url.Values{"username": {s.user}, "password": {ticket}})
	if next == nil {
		next = new(*s)
		next.renewAt = time.Now().Add(renewalPause)
	}
	a.current.CompareAndSwap(s, next)
	return next
}

func (a *ticketAuth) rejected(_ context.Context, g grant) bool {
	if s := a.current.Load(); s != nil && s.grant().header.Get("Cookie") == g.header.Get("Cookie") {
		a.current.CompareAndSwap(s, nil)
	}
	return true
}

// loginUnlessRefused does not repeat a password that was just refused: each try takes 3 s and counts towards a
// lock-out.
func (a *ticketAuth) loginUnlessRefused(ctx context.Context, h *Host) (*session, *Reply, error) {
	user, password, err := a.creds.Password(ctx)
	if err != nil {
		return nil, nil, sourceError("password", err)
	}
	// The server takes no line break in a password, so one at the end came from a file.
	params := url.Values{"username": {Trim(user)}, "password": {strings.TrimRight(password, "\r\n")}}
	sum := sha256.Sum256([]byte(params.Encode()))
	if a.refusal != nil && a.refused() == sum && time.Since(a.refusedAt) < refusalPause {
		return nil, a.refusal, nil
	}
	s, refusal, err := a.login(ctx, h, params)
	if refusal != nil && refusal.Status == http.StatusUnauthorized {
		a.refusal, a.refused, a.refusedAt = refusal, func() [sha256.Size]byte { return sum }, time.Now()
	}
	return s, refusal, err
}

func (a *ticketAuth) login(ctx context.Context, h *Host, params url.Values) (*session, *Reply, error) {
	s, partial, refusal, err := a.post(ctx, h, params)
	if !partial {
		return s, refusal, err
	}
	if a.creds.TOTP == nil {
		return nil, nil, &CredentialsError{Err: fmt.Errorf("%s needs a second factor: use WithTOTP, or an API token", s.user)}
	}
	code, err := a.creds.TOTP(ctx)
	if err != nil {
		return nil, nil, sourceError("TOTP code", err)
	}
	challenge, _ := s.ticket()
	params.Set("tfa-challenge", challenge)
	params.Set("password", "totp:"+strings.Join(strings.Fields(code), ""))
	if s, partial, refusal, err = a.post(ctx, h, params); partial {
		return nil, nil, &CredentialsError{Err: errors.New("the TOTP code did not complete the login")}
	}
	return s, refusal, err
}

// post makes one call to /access/ticket. A partial ticket is good only for answering the second factor.
func (a *ticketAuth) post(ctx context.Context, h *Host, params url.Values) (
	s *session, partial bool, refusal *Reply, err error,
) {
	// Without the monotonic reading, the age of a ticket includes the time that this machine was suspended.
	now := time.Now().Round(0)
	req := Request{Method: http.MethodPost, Path: "/access/ticket", Params: params, anonymous: true}
	reply, err := a.c.exchange(ctx, h, req, grant{})
	if err != nil || !reply.OK() {
		return nil, false, reply, err
	}
	var data struct {
		Ticket  string
		CSRF    string `json:"CSRFPreventionToken"`
		NeedTFA json.Number
	}
	if reply.Decode(&data) != nil || data.Ticket == "" {
		return nil, false, nil, &CredentialsError{Err: fmt.Errorf("%s answered the login without a ticket", h)}
	}
	return &session{
		user:    params.Get("username"),
		ticket:  func() (string, string) { return data.Ticket, data.CSRF },
		renewAt: now.Add(renewAfter),
		expires: now.Add(ticketLife),
	}, data.NeedTFA != "" && data.NeedTFA != "0", nil, nil
}
