package transport

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
)

// Trust says which certificates an endpoint may show. With none of it set, the system's roots decide.
type Trust struct {
	Roots    *x509.CertPool
	Pins     []Fingerprint
	Insecure bool
}

// IsSet reports whether the caller chose anything.
func (t Trust) IsSet() bool { return t.Roots != nil || len(t.Pins) > 0 || t.Insecure }

// CertificateError is a handshake that was ended, before any request, because the certificate was not trusted.
type CertificateError struct {
	Host  string
	Shown Fingerprint
	Err   error
}

func (e *CertificateError) Error() string {
	return fmt.Sprintf("the certificate of %s (SHA-256 %s) is not trusted: %v", e.Host, e.Shown, e.Err)
}

func (e *CertificateError) Unwrap() error { return e.Err }

const (
	useCA  = "give the cluster's CA, /etc/pve/pve-root-ca.pem, with WithCAFile (PROXMOX_CA_FILE)"
	usePin = "check this fingerprint on the node and pin it with WithFingerprint (PROXMOX_FINGERPRINT)"
)

type verifier struct {
	base     *tls.Config
	roots    *x509.CertPool // nil for the system's
	pins     []Fingerprint
	pinsOnly bool
	insecure bool
	renewals renewals
}

func newVerifier(t Trust, base *http.Transport) (*verifier, error) {
	if t.Insecure && (t.Roots != nil || len(t.Pins) > 0) {
		return nil, errors.New("verification is turned off, yet a CA or a fingerprint is given: choose one")
	}
	if base == nil {
		return &verifier{}, nil
	}
	cfg := base.TLSClientConfig
	return &verifier{
		base:     cfg,
		roots:    cmp.Or(t.Roots, cfg.RootCAs),
		pins:     t.Pins,
		pinsOnly: len(t.Pins) > 0 && t.Roots == nil,
		insecure: t.Insecure || cfg.InsecureSkipVerify && !t.IsSet(),
	}, nil
}

// tlsConfig replaces the standard verification, which knows no fingerprints, and keeps the caller's own checks.
func (v *verifier) tlsConfig(h *Host) *tls.Config {
	cfg := v.base.Clone()
	cfg.InsecureSkipVerify = true
	cfg.VerifyPeerCertificate = nil
	cfg.VerifyConnection = func(state tls.ConnectionState) (err error) {
		shown := Fingerprint(sha256.Sum256(state.PeerCertificates[0].Raw))
		if state.VerifiedChains, err = v.verify(h, shown, state.PeerCertificates); err == nil {
			err = v.callersChecks(state)
		}
		if err != nil {
			return &CertificateError{Host: h.url.Host, Shown: shown, Err: err}
		}
		h.seen.Store(&shown)
		return nil
	}
	return cfg
}

func (v *verifier) verify(h *Host, shown Fingerprint, certs []*x509.Certificate) ([][]*x509.Certificate, error) {
	switch {
	case shown == h.pin:
		return nil, nil
	case h.exact:
		return nil, fmt.Errorf("the cluster says that this node serves %s; if something stands in front of it, "+
			"name its address with WithNodeEndpoint (PROXMOX_NODES)", h.pin)
	case v.insecure:
		return nil, nil
	case slices.Contains(v.pins, shown):
		v.renewals.notePinned(certs[0])
		return nil, nil
	case v.renewals.accepts(certs[0]):
		return nil, nil
	case v.pinsOnly:
		return nil, fmt.Errorf("it matches no pinned fingerprint; if it was renewed, %s, or %s", usePin, useCA)
	}
	return v.verifyChain(cmp.Or(v.base.ServerName, h.url.Hostname()), certs)
}

func (v *verifier) verifyChain(name string, certs []*x509.Certificate) ([][]*x509.Certificate, error) {
	opts := x509.VerifyOptions{DNSName: name, Roots: v.roots, Intermediates: x509.NewCertPool()}
	if v.base.Time != nil {
		opts.CurrentTime = v.base.Time()
	}
	for _, cert := range certs[1:] {
		opts.Intermediates.AddCert(cert)
	}
	chains, err := certs[0].Verify(opts)
	if err == nil {
		return chains, nil
	}
	advice := useCA
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		advice = "use one of the certificate's names in the endpoint"
	} else if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		advice = "check the clocks, renew it with `pvecm updatecerts --force`"
	}
	return nil, fmt.Errorf("%w; %s, or %s", err, advice, usePin)
}

// callersChecks runs the hooks of a TLS configuration that came with WithHTTPClient.
func (v *verifier) callersChecks(state tls.ConnectionState) error {
	if check := v.base.VerifyPeerCertificate; check != nil {
		var raw [][]byte
		for _, cert := range state.PeerCertificates {
			raw = append(raw, cert.Raw)
		}
		if err := check(raw, state.VerifiedChains); err != nil {
			return err
		}
	}
	if check := v.base.VerifyConnection; check != nil {
		return check(state)
	}
	return nil
}
