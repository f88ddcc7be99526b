package transport

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"slices"
	"sync"
	"time"
)

// renewals lets a pin outlive the certificate it names. A node's certificate lasts two years at most, and its
// successor either has the same key, or the same name and the signature of the same cluster CA.
type renewals struct {
	mu      sync.Mutex
	pinned  []*x509.Certificate // those that were shown and matched a pin
	ca      *x509.Certificate
	settled bool      // the cluster has answered the question for its CA
	nextAsk time.Time // of that question, while it has not
}

func (r *renewals) notePinned(cert *x509.Certificate) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.ContainsFunc(r.pinned, cert.Equal) {
		r.pinned = append(r.pinned, cert)
	}
}

func (r *renewals) accepts(cert *x509.Certificate) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.pinned, func(old *x509.Certificate) bool {
		if !bytes.Equal(cert.RawSubject, old.RawSubject) {
			return false
		}
		return bytes.Equal(cert.RawSubjectPublicKeyInfo, old.RawSubjectPublicKeyInfo) ||
			r.ca != nil && old.CheckSignatureFrom(r.ca) == nil && cert.CheckSignatureFrom(r.ca) == nil &&
				time.Now().Before(cert.NotAfter)
	})
}

// due reports, to one caller a minute, that a pinned certificate has an issuer which is not known yet.
func (r *renewals) due() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	issued := func(c *x509.Certificate) bool { return !bytes.Equal(c.RawIssuer, c.RawSubject) }
	if r.settled || time.Now().Before(r.nextAsk) || !slices.ContainsFunc(r.pinned, issued) {
		return false
	}
	r.nextAsk = time.Now().Add(time.Minute)
	return true
}

// learnCA asks a host that a pin vouched for which CA signs the cluster's certificates. It must happen before the
// renewal: afterwards there may be no trusted connection left to ask on.
func (c *Client) learnCA(ctx context.Context, h *Host) {
	r := &c.trust.renewals
	if !r.due() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	reply, err := c.attempt(ctx, h, Request{Method: http.MethodGet, Path: "/nodes/localhost/certificates/info"})
	if err != nil || reply.Transient() {
		return
	}
	var files []struct{ Filename, PEM string }
	_ = reply.Decode(&files) // without an answer, a pin still survives a renewal that keeps the key
	r.mu.Lock()
	defer r.mu.Unlock()
	r.settled = true
	for _, file := range files {
		if block, _ := pem.Decode([]byte(file.PEM)); block != nil && file.Filename == "pve-root-ca.pem" {
			r.ca, _ = x509.ParseCertificate(block.Bytes)
		}
	}
}
