package transport_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// The roots of the caller's HTTP client stand for the system's, which a test cannot replace. Both are what a client
// without a pin would trust.
func TestAPinMismatchDoesNotFallBackToTheDefaultRoots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := proxmoxtest.Demo()
		cfg.InMemory = true
		cluster := simtest.Start(t, cfg)

		_, err := simtest.Client(t, cluster, proxmox.WithFingerprint(cluster.Fingerprint("pve2"))).Version(t.Context())
		require.ErrorIs(t, err, proxmox.ErrCertificate)
		require.Empty(t, cluster.Requests())

		unpinned := simtest.Client(t, cluster)
		defer unpinned.CloseIdleConnections()
		_, err = unpinned.Version(t.Context())
		require.NoError(t, err, "the roots must trust the certificate, or the refusal proves nothing")
	})
}

// echoServer fails each request with an error that quotes its form. The first step of a login gets a challenge.
type echoServer struct{ challenge string }

func (s echoServer) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := r.ParseForm(); err != nil {
		return nil, err
	}
	if r.Form.Has("username") && !r.Form.Has("tfa-challenge") {
		reply := httptest.NewRecorder()
		fmt.Fprintf(reply, `{"data":{"ticket":%q,"NeedTFA":1}}`, s.challenge)
		return reply.Result(), nil
	}
	return nil, fmt.Errorf("echo: %v", r.Form)
}

func TestAgentInputAndSecondFactorsAreRedacted(t *testing.T) {
	const secret = "s3cret-value"
	token := proxmox.WithToken("ci@pve!test", "00000000-0000-0000-0000-000000000000")
	code := proxmox.WithTOTP(func(context.Context) (string, error) { return "123456", nil })
	for name, c := range map[string]struct {
		auth proxmox.Option
		call func(context.Context, *proxmox.Client) error
	}{
		"input-data": {token, func(ctx context.Context, client *proxmox.Client) error {
			_, err := client.Agent.Exec(ctx, proxmox.VMRef{Node: "pve1", ID: 100}, []string{"cat"}, proxmox.ExecOptions{Stdin: []byte(secret)})
			return err
		}},
		"otp": {token, func(ctx context.Context, client *proxmox.Client) error {
			return client.Do(ctx, http.MethodPost, "/access/ticket", url.Values{"otp": {secret}}, nil)
		}},
		"tfa-challenge": {proxmox.WithPassword("ci@pve", "correct-horse"), func(ctx context.Context, client *proxmox.Client) error {
			_, err := client.Version(ctx)
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			client, err := proxmox.NewClient("https://pve.invalid", c.auth, code, proxmox.WithRetries(0),
				proxmox.WithHTTPClient(&http.Client{Transport: echoServer{challenge: secret}}))
			require.NoError(t, err)

			err = c.call(t.Context(), client)

			require.ErrorContains(t, err, name+":[[redacted]]")
			assert.NotContains(t, err.Error(), secret)
		})
	}
}
