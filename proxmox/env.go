package proxmox

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/pvekit/pvekit/internal/transport"
)

// NewClientFromEnv is [NewClient] configured by the environment. An empty variable counts as unset.
//
//	PROXMOX_URL          the endpoint, or several with commas
//	PROXMOX_NODES        addresses of nodes, as pve2=https://…,pve3=https://…
//	PROXMOX_TOKEN        an API token's ID, user@realm!name
//	PROXMOX_SECRET       its secret
//	PROXMOX_USERNAME     user@realm, used when there is no token
//	PROXMOX_PASSWORD     its password
//	PROXMOX_CA_FILE      a PEM file with the CA to trust
//	PROXMOX_FINGERPRINT  the SHA-256 of the endpoint's certificate, or several with commas
//	PROXMOX_INSECURE     true or 1 turns verification off
//
// Options win: credentials among them replace those of the environment, and so does trust.
func NewClientFromEnv(opts ...Option) (*Client, error) {
	s := defaultSettings(env("PROXMOX_URL"))
	if s.Endpoints == "" {
		return nil, invalidf("proxmox: PROXMOX_URL is not set; it names an endpoint such as https://pve.example.com:8006")
	}
	all := append(append([]Option{envNodes}, opts...), envCredentials, envTrust)
	if err := s.apply(all); err != nil {
		return nil, err
	}
	return s.newClient()
}

func env(name string) string { return transport.Trim(os.Getenv(name)) }

func envList(name string) []string {
	var items []string
	for item := range strings.SplitSeq(env(name), ",") {
		if item = transport.Trim(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// applyFrom names the variables in an option's error.
func (s *settings) applyFrom(variables string, opt Option) error {
	if err := opt(s); err != nil {
		return fmt.Errorf("%s: %w", variables, err)
	}
	return nil
}

func envNodes(s *settings) error {
	for _, item := range envList("PROXMOX_NODES") {
		node, endpoint, ok := strings.Cut(item, "=")
		if !ok {
			return errors.New("PROXMOX_NODES: each entry needs the form node=https://address:8006")
		}
		if err := s.applyFrom("PROXMOX_NODES", WithNodeEndpoint(node, endpoint)); err != nil {
			return err
		}
	}
	return nil
}

func envCredentials(s *settings) error {
	token, secret := env("PROXMOX_TOKEN"), env("PROXMOX_SECRET")
	username, password := env("PROXMOX_USERNAME"), os.Getenv("PROXMOX_PASSWORD")
	switch {
	case s.Credentials.Token != nil || s.Credentials.Password != nil:
		return nil
	case token != "" || secret != "":
		return s.applyFrom("PROXMOX_TOKEN and PROXMOX_SECRET", WithToken(token, secret))
	case username != "" || password != "":
		return s.applyFrom("PROXMOX_USERNAME and PROXMOX_PASSWORD", WithPassword(username, password))
	}
	// A caller's round-tripper may add credentials of its own.
	return errUnless(s.HTTPClient != nil || s.Wrap != nil,
		"no credentials: set PROXMOX_TOKEN and PROXMOX_SECRET, or PROXMOX_USERNAME and PROXMOX_PASSWORD")
}

func envTrust(s *settings) error {
	if s.Trust.IsSet() {
		return nil
	}
	switch value := env("PROXMOX_INSECURE"); strings.ToLower(value) {
	case "1", "true", "yes", "on":
		s.Trust.Insecure = true
	case "", "0", "false", "no", "off":
	default:
		return fmt.Errorf("PROXMOX_INSECURE: %q is neither true nor false", value)
	}
	if pins := envList("PROXMOX_FINGERPRINT"); len(pins) > 0 {
		if err := s.applyFrom("PROXMOX_FINGERPRINT", WithFingerprint(pins...)); err != nil {
			return err
		}
	}
	if path := env("PROXMOX_CA_FILE"); path != "" {
		return s.applyFrom("PROXMOX_CA_FILE", WithCAFile(path))
	}
	return nil
}
