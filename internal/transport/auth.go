package transport

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode"
)

// Source returns a name and its secret. Secrets are held in functions so that no way of printing a value finds them.
type Source func(context.Context) (name, secret string, err error)

// Credentials holds a token, or a password with an optional second factor, or nothing.
type Credentials struct {
	Token    Source
	Password Source
	TOTP     func(context.Context) (string, error)
}

// CredentialsError means that there was nothing to authenticate a request with, so it was not sent.
type CredentialsError struct {
	Err error
	// FromSource says that the caller's own function failed, which may pass, as when a secret store times out.
	FromSource bool
}

func sourceError(what string, err error) *CredentialsError {
	return &CredentialsError{Err: fmt.Errorf("get the %s: %w", what, err), FromSource: true}
}

func (e *CredentialsError) Error() string { return e.Err.Error() }
func (e *CredentialsError) Unwrap() error { return e.Err }

// grant is what authenticates one request.
type grant struct {
	header  http.Header
	secrets []string
	caller  string
}

type authenticator interface {
	// grant returns what to send. A login that is needed for it goes to h, and may end in a refusal.
	grant(ctx context.Context, h *Host) (g grant, refusal *Reply, err error)
	// rejected takes note of a 401, and reports whether a second try would send something else.
	rejected(ctx context.Context, g grant) bool
}

func newAuthenticator(c *Client, creds Credentials) authenticator {
	if creds.Password != nil {
		return newTicketAuth(c, creds)
	}
	return tokenAuth(creds.Token)
}

// tokenAuth sends an API token, or nothing if it is nil.
type tokenAuth Source

func (t tokenAuth) grant(ctx context.Context, _ *Host) (grant, *Reply, error) {
	if t == nil {
		return grant{}, nil, nil
	}
	id, secret, err := t(ctx)
	if err != nil {
		return grant{}, nil, sourceError("API token", err)
	}
	id, secret, err = CleanToken(id, secret)
	if err != nil {
		return grant{}, nil, &CredentialsError{Err: fmt.Errorf("get the API token: %w", err)}
	}
	return grant{http.Header{"Authorization": {tokenPrefix + id + "=" + secret}}, []string{secret}, id}, nil, nil
}

func (t tokenAuth) rejected(ctx context.Context, old grant) bool {
	now, _, err := t.grant(ctx, nil)
	return err == nil && now.header.Get("Authorization") != old.header.Get("Authorization")
}

const tokenPrefix = "PVEAPIToken="

// CleanToken returns a token's ID and secret, also when both came as one string, as other tools take them.
func CleanToken(id, secret string) (string, string, error) {
	id, secret = strings.TrimPrefix(Trim(id), tokenPrefix), Trim(secret)
	if i := strings.LastIndexByte(id, '='); i > strings.LastIndexByte(id, '!') && (secret == "" || secret == id[i+1:]) {
		id, secret = id[:i], id[i+1:]
	}
	switch {
	case id == "" || secret == "":
		return "", "", errors.New("an API token needs an ID such as user@pve!name, and a secret")
	case strings.ContainsFunc(id+secret, unicode.IsControl):
		return "", "", errors.New("the API token has a line break or a control character inside it")
	}
	return id, secret, nil
}
