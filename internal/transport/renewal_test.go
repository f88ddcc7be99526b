package transport

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type identity struct {
	cert *x509.Certificate
	key  ed25519.PrivateKey
}

// issue makes a certificate: with a new key if key is nil, and self-signed if issuer is.
func issue(t *testing.T, name string, key ed25519.PrivateKey, issuer *identity, life time.Duration) identity {
	if key == nil {
		_, key, _ = ed25519.GenerateKey(rand.Reader)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(life), IsCA: issuer == nil, BasicConstraintsValid: true,
	}
	if issuer == nil {
		issuer = &identity{template, key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.cert, key.Public(), issuer.key)
	require.NoError(t, err)
	cert, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	return identity{cert, key}
}

func TestAPinCoversOnlyTheRenewalOfItsCertificate(t *testing.T) {
	ca, otherCA := issue(t, "cluster", nil, nil, time.Hour), issue(t, "cluster", nil, nil, time.Hour)
	pinned := issue(t, "pve1", nil, &ca, time.Hour)
	for name, tc := range map[string]struct {
		learnt *x509.Certificate
		shown  identity
		want   bool
	}{
		"same key, CA unknown":            {nil, issue(t, "pve1", pinned.key, &ca, 2*time.Hour), true},
		"new key, CA unknown":             {nil, issue(t, "pve1", nil, &ca, time.Hour), false},
		"new key, same CA":                {ca.cert, issue(t, "pve1", nil, &ca, time.Hour), true},
		"expired":                         {ca.cert, issue(t, "pve1", nil, &ca, -time.Hour), false},
		"another node":                    {ca.cert, issue(t, "pve2", nil, &ca, time.Hour), false},
		"another CA of that name":         {ca.cert, issue(t, "pve1", nil, &otherCA, time.Hour), false},
		"a CA that did not issue the pin": {otherCA.cert, issue(t, "pve1", nil, &otherCA, time.Hour), false},
	} {
		r := renewals{ca: tc.learnt}
		r.notePinned(pinned.cert)
		assert.Equal(t, tc.want, r.accepts(tc.shown.cert), name)
	}
}
