package proxmox_test

import (
	"crypto/tls"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// trusting returns a client that reaches the simulator, but trusts only what the options say.
func trusting(t *testing.T, c *proxmoxtest.Cluster, opts ...proxmox.Option) *proxmox.Client {
	hc := c.HTTPClient()
	hc.Transport.(*http.Transport).TLSClientConfig = nil
	return simtest.Client(t, c, append(opts, proxmox.WithHTTPClient(hc))...)
}

func TestAnUntrustedCertificateGetsNoRequestAndNamesTheFix(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		for _, opt := range []proxmox.Option{nil, proxmox.WithFingerprint(c.Fingerprint("pve2"))} {
			err := createPool(t.Context(), trusting(t, c, opt))
			require.ErrorIs(t, err, proxmox.ErrCertificate)
			for _, advice := range []string{"WithCAFile", "PROXMOX_FINGERPRINT", c.Fingerprint("pve1")} {
				assert.ErrorContains(t, err, advice)
			}
			assert.True(t, errorDetail(t, err).NotRun)
			assert.False(t, proxmox.Retryable(err))
		}
		assert.Empty(t, c.Requests())
	})
}

func TestTrustSurvivesARenewalButNotAStranger(t *testing.T) {
	for name, trust := range map[string]func(*proxmoxtest.Cluster) proxmox.Option{
		"CA":          func(c *proxmoxtest.Cluster) proxmox.Option { return proxmox.WithCA(c.CAPEM()) },
		"fingerprint": func(c *proxmoxtest.Cluster) proxmox.Option { return proxmox.WithFingerprint(c.Fingerprint("pve1")) },
	} {
		onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
			client := trusting(t, c, trust(c))
			for range 3 {
				_, err := client.Version(t.Context())
				require.NoError(t, err, name)
				require.NoError(t, c.RenewCertificate("pve1"))
			}
			served := len(c.Requests())
			assert.LessOrEqual(t, served, 4, "the CA is learnt once")
			require.NoError(t, c.Impersonate("pve1"))
			_, err := client.Version(t.Context())
			assert.ErrorIs(t, err, proxmox.ErrCertificate, name)
			assert.Len(t, c.Requests(), served)
		})
	}
}

func TestACertificateForAnotherNameIsRefused(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		hc := c.HTTPClient()
		hc.Transport.(*http.Transport).TLSClientConfig.ServerName = "other.test"
		_, err := simtest.Client(t, c, proxmox.WithHTTPClient(hc)).Version(t.Context())
		assert.ErrorIs(t, err, proxmox.ErrCertificate)
		assert.ErrorContains(t, err, "one of the certificate's names")
	})
}

func TestTheCallersTransportIsClonedAndItsChecksStillRun(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		hc, revoked := c.HTTPClient(), errors.New("revoked")
		theirs := hc.Transport.(*http.Transport)
		theirs.TLSClientConfig.VerifyConnection = func(state tls.ConnectionState) error {
			assert.NotEmpty(t, state.VerifiedChains)
			return revoked
		}
		_, err := simtest.Client(t, c, proxmox.WithHTTPClient(hc)).Version(t.Context())
		assert.ErrorIs(t, err, revoked)
		assert.False(t, theirs.TLSClientConfig.InsecureSkipVerify)
		assert.Same(t, theirs, hc.Transport)
		assert.Nil(t, hc.CheckRedirect)
	})
}

func TestPlainHTTPGetsCredentialsOnlyWithVerificationOff(t *testing.T) {
	var served atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		served.Add(1)
		_, _ = w.Write([]byte(`{"data":null}`))
	}))
	defer server.Close()
	token := proxmox.WithToken("sdk@pve!tok", mockSecret)

	client, err := proxmox.NewClient(server.URL, token)
	require.NoError(t, err)
	assert.ErrorContains(t, createPool(t.Context(), client), "WithInsecure")
	assert.Zero(t, served.Load())

	client, err = proxmox.NewClient(server.URL, token, proxmox.WithInsecure())
	require.NoError(t, err)
	require.NoError(t, createPool(t.Context(), client))
	assert.EqualValues(t, 1, served.Load())
}

func TestAnHTTPEndpointOfARealNodeIsReachedOverTLS(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		client, err := proxmox.NewClient(strings.Replace(c.URL(), "https", "http", 1),
			proxmox.WithToken(c.Token()), proxmox.WithHTTPClient(c.HTTPClient()))
		require.NoError(t, err)
		assert.NoError(t, createPool(t.Context(), client))
	})
}
