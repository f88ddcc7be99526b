package transport

import (
	"errors"
	"net/url"
	"slices"
	"strings"
)

// Shorter values occur in ordinary words, where blanking them would give them away.
const minSecretLength = 4

// redactor returns a function that blanks the credentials and the secret parameters of a request.
func redactor(req Request, g grant) func(string) string {
	return func(text string) string {
		secrets := slices.Clone(g.secrets)
		for name, values := range req.Params {
			if secretParameter(req.Path, name) || slices.Contains(req.Secret, name) {
				secrets = append(secrets, values...)
			}
		}
		text = RedactURLs(text)
		if u, err := url.Parse(req.Params.Get("url")); err == nil {
			password, _ := u.User.Password()
			secrets = append(secrets, u.User.String(), password, u.RawQuery)
		}
		for _, secret := range secrets {
			for _, spelling := range []string{secret, url.QueryEscape(secret), strings.TrimSpace(secret)} {
				if len(spelling) >= minSecretLength {
					text = strings.ReplaceAll(text, spelling, redacted)
				}
			}
		}
		return text
	}
}

func secretParameter(path, name string) bool {
	switch name {
	case "input-data", "tfa-challenge", "otp", "keyring", "encryption-key":
		return true
	case "content":
		return strings.HasSuffix(path, "/file-write")
	}
	return strings.Contains(name, "password") || strings.Contains(name, "ticket") || strings.Contains(name, "secret")
}

// redactError blanks an error that quotes a secret, as net/http does with a malformed reply.
func redactError(err error, redact func(string) string) error {
	if text := redact(err.Error()); text != err.Error() {
		return redactedError{text, func() error { return err }}
	}
	return err
}

type redactedError struct {
	text  string
	cause func() error
}

func (e redactedError) Error() string        { return e.text }
func (e redactedError) Is(target error) bool { return errors.Is(e.cause(), target) }
func (e redactedError) As(target any) bool   { return errors.As(e.cause(), target) }
