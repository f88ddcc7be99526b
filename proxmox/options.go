package proxmox

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/pvekit/pvekit/internal/transport"
)

// An Option configures a [Client]. Of two that set the same thing, the later wins.
type Option func(*settings) error

const userAgent = "pvekit"

type settings struct {
	transport.Config
	nodeURLs map[string]*url.URL
	hooks    hookSets
}

func defaultSettings(endpoint string) *settings {
	return &settings{
		Config: transport.Config{
			Endpoints:    endpoint,
			UserAgent:    userAgent,
			Logger:       slog.New(slog.DiscardHandler),
			Retries:      3,
			MaxInFlight:  4,
			MaxReplySize: 64 << 20,
			Silence:      time.Minute,
		},
		nodeURLs: map[string]*url.URL{},
	}
}

func (s *settings) apply(opts []Option) error {
	for _, opt := range opts {
		if opt == nil {
			continue
		}
		if err := opt(s); err != nil {
			return invalidf("proxmox: %w", err)
		}
	}
	return nil
}

// WithToken authenticates with an API token. The ID has the form user@realm!name.
func WithToken(id, secret string) Option {
	return func(s *settings) error {
		if _, _, err := transport.CleanToken(id, secret); err != nil {
			return err
		}
		return WithTokenSource(func(context.Context) (string, string, error) { return id, secret, nil })(s)
	}
}

// WithTokenSource authenticates with a token that may rotate. The source is called for every request, from many
// goroutines, so it should be quick. A request that got a 401 is replayed once if the token has changed meanwhile.
//
// An error of the source fails the request as [Retryable], and stays in its chain. To say that trying again will not
// help, wrap [ErrUnauthorized] in it. The same holds for the sources of a password and of a TOTP code.
func WithTokenSource(source func(context.Context) (id, secret string, err error)) Option {
	return func(s *settings) error {
		s.Credentials.Token, s.Credentials.Password = source, nil
		return errUnless(source != nil, "WithTokenSource needs a function")
	}
}

// WithPassword logs in as user@realm on the first request. The ticket is renewed before it expires, and a request
// that gets a 401 is replayed once after a new login.
func WithPassword(username, password string) Option {
	return func(s *settings) error {
		if !strings.Contains(username, "@") || password == "" {
			return errors.New("a login needs a user name with its realm, such as root@pam, and a password")
		}
		return WithPasswordSource(func(context.Context) (string, string, error) { return username, password, nil })(s)
	}
}

// WithPasswordSource is [WithPassword] for a password that may rotate. The source is called for every login.
func WithPasswordSource(source func(context.Context) (username, password string, err error)) Option {
	return func(s *settings) error {
		s.Credentials.Token, s.Credentials.Password = nil, source
		return errUnless(source != nil, "WithPasswordSource needs a function")
	}
}

// WithTOTP supplies the current one-time code when a login asks for a second factor. Renewals do not ask.
func WithTOTP(code func(context.Context) (string, error)) Option {
	return func(s *settings) error {
		s.Credentials.TOTP = code
		return nil
	}
}

// WithCA trusts the certificates in a PEM text in place of the system's roots. Several calls add up.
func WithCA(pem []byte) Option {
	return func(s *settings) error {
		if s.Trust.Roots == nil {
			s.Trust.Roots = x509.NewCertPool()
		}
		ok := s.Trust.Roots.AppendCertsFromPEM(bytes.TrimLeft(pem, "\uFEFF \t"))
		return errUnless(ok, "the CA holds no PEM certificate; a cluster's own is /etc/pve/pve-root-ca.pem")
	}
}

// WithCAFile is [WithCA] for a file, which is read once.
func WithCAFile(path string) Option {
	return func(s *settings) error {
		pem, err := os.ReadFile(path)
		if err == nil {
			err = WithCA(pem)(s)
		}
		if err != nil {
			return fmt.Errorf("CA file %s: %w", path, err)
		}
		return nil
	}
}

// WithFingerprint trusts the certificates with these SHA-256 fingerprints in place of the system's roots, whatever
// their names and dates. Several calls add up. Only endpoints need one: those of other nodes are learnt.
//
// While the client lives, a pin also covers the renewal of its certificate: one for the same name that has the same
// key or is signed by the same cluster CA. Learning that CA takes one request, after the first that succeeds.
func WithFingerprint(fingerprints ...string) Option {
	return func(s *settings) error {
		for _, text := range fingerprints {
			pin, err := transport.ParseFingerprint(text)
			if err != nil {
				return err
			}
			s.Trust.Pins = append(s.Trust.Pins, pin)
		}
		return errUnless(len(fingerprints) > 0, "WithFingerprint needs a fingerprint")
	}
}

// WithInsecure accepts any certificate from an endpoint, and allows http:// endpoints. Whoever can intercept the
// connection gets the credentials, so prefer [WithFingerprint].
func WithInsecure() Option {
	return func(s *settings) error {
		s.Trust.Insecure = true
		return nil
	}
}

// WithNodeEndpoint names the address at which uploads reach a node, in place of the one that the cluster reports.
func WithNodeEndpoint(node, endpoint string) Option {
	return func(s *settings) error {
		node := transport.Trim(node)
		if err := asInvalid(nodePath(node).Err); err != nil {
			return err
		}
		u, err := transport.ParseEndpoint(endpoint)
		if err != nil {
			return fmt.Errorf("node %s: %w", node, err)
		}
		s.nodeURLs[strings.ToLower(node)] = u
		return nil
	}
}

// WithHTTPClient takes the transport and the timeout of hc, which is never changed.
//
// An [*http.Transport] is cloned, and the clone is configured. With any other round-tripper, or a transport that
// dials TLS itself, the caller owns TLS: trust options are then errors, and only nodes named by [WithNodeEndpoint]
// are dialled directly. For tracing and metrics, use [WithRoundTripper].
func WithHTTPClient(hc *http.Client) Option {
	return func(s *settings) error {
		s.HTTPClient = hc
		return nil
	}
}

// WithRoundTripper wraps the client's transport, for tracing or metrics. The wrapper sees every attempt to every
// node, before the authentication headers are added; bodies and queries are as sent. It must keep each request's
// context and address, and must not retry. Several wrappers nest, the last outermost. See [RouteFrom] and [WithHooks].
func WithRoundTripper(wrap func(next http.RoundTripper) http.RoundTripper) Option {
	return func(s *settings) error {
		inner := s.Wrap
		s.Wrap = wrap
		if inner != nil {
			s.Wrap = func(next http.RoundTripper) http.RoundTripper { return wrap(inner(next)) }
		}
		return errUnless(wrap != nil, "WithRoundTripper needs a function")
	}
}

// WithLogger logs every request at debug level, without its parameters, and the course of uploads at info level.
// By default nothing is logged.
func WithLogger(logger *slog.Logger) Option {
	return func(s *settings) error {
		if logger != nil {
			s.Logger = logger
		}
		return nil
	}
}

// WithUserAgent puts a product, such as "my-provider/1.2", in front of the client's own in the User-Agent header.
func WithUserAgent(product string) Option {
	return func(s *settings) error {
		s.UserAgent = strings.TrimSpace(transport.Trim(product) + " " + userAgent)
		return errUnless(!strings.ContainsFunc(s.UserAgent, unicode.IsControl), "the user agent has a control character")
	}
}

// WithRetries sets how often a request is sent again after every endpoint was tried, where that is safe. The
// default is 3.
func WithRetries(n int) Option {
	return func(s *settings) error {
		s.Retries = min(n, math.MaxInt32/2)
		return errUnless(n >= 0, "WithRetries needs 0 or more")
	}
}

// WithMaxInFlight caps the requests in flight for each node, and apart from them its uploads. Requests that name no
// node count as one more node. The default is 4: a node has three workers, and the fourth request hides the round trip.
func WithMaxInFlight(n int) Option {
	return func(s *settings) error {
		s.MaxInFlight = n
		return errUnless(n > 0, "WithMaxInFlight needs 1 or more")
	}
}

// WithMaxReplySize caps the size of a reply in bytes, after decompression. The default is 64 MiB.
func WithMaxReplySize(size int64) Option {
	return func(s *settings) error {
		s.MaxReplySize = min(size, math.MaxInt32-bytes.MinRead)
		return errUnless(size > 0, "WithMaxReplySize needs 1 or more")
	}
}

// WithSilenceTimeout sets how long a connection may carry nothing before its request fails. The default is a
// minute, twice what Proxmox waits for a request that it forwards.
func WithSilenceTimeout(d time.Duration) Option {
	return func(s *settings) error {
		s.Silence = d
		return errUnless(d > 0, "WithSilenceTimeout needs a positive duration")
	}
}

func errUnless(ok bool, otherwise string) error {
	if ok {
		return nil
	}
	return errors.New(otherwise)
}
