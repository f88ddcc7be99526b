package proxmox_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	mockRoot   = "https://pve.test:8006/api2/json"
	mockSecret = "7c1f0a52-9d3e-4b68-8a41-0e5d2c6b9f37"
	mockUPID   = proxmox.UPID("UPID:pve1:00001084:00039831:6B2E591E:qmstart:100:sdk@pve!tok:")
)

// onMock returns a client whose requests never leave the process.
func onMock(t *testing.T, opts ...proxmox.Option) (*proxmox.Client, *httpmock.MockTransport) {
	t.Helper()
	mock := httpmock.NewMockTransport()
	base := []proxmox.Option{proxmox.WithToken("sdk@pve!tok", mockSecret), proxmox.WithHTTPClient(&http.Client{Transport: mock})}
	client, err := proxmox.NewClient("pve.test", append(base, opts...)...)
	require.NoError(t, err)
	return client, mock
}

func dataReply(data string) httpmock.Responder {
	return httpmock.NewStringResponder(http.StatusOK, `{"data":`+data+`}`)
}

func reasonReply(status int, reason, body string) httpmock.Responder {
	return func(*http.Request) (*http.Response, error) {
		resp := httpmock.NewStringResponse(status, body)
		resp.Status = fmt.Sprintf("%d %s", status, reason)
		return resp, nil
	}
}

// onFakeClock runs a test on a simulated cluster in memory, whose time passes only when everything waits.
func onFakeClock(t *testing.T, cfg proxmoxtest.Config, test func(*testing.T, *proxmoxtest.Cluster)) {
	t.Helper()
	cfg.InMemory = true
	synctest.Test(t, func(t *testing.T) { test(t, simtest.Start(t, cfg)) })
}

func withoutDelays() proxmoxtest.Config {
	cfg := proxmoxtest.Demo()
	cfg.Timing = proxmoxtest.Timing{}
	return cfg
}

func requestsTo(c *proxmoxtest.Cluster, method, pattern string) []proxmoxtest.Request {
	return slices.DeleteFunc(c.Requests(), func(r proxmoxtest.Request) bool { return !r.Is(method, pattern) })
}

func errorDetail(t *testing.T, err error) *proxmox.Error {
	t.Helper()
	detail, ok := errors.AsType[*proxmox.Error](err)
	require.True(t, ok, "%v has no detail", err)
	return detail
}

// allAtOnce runs n calls together and returns their errors.
func allAtOnce(n int, call func(i int) error) []error {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = call(i) })
	}
	wg.Wait()
	return errs
}

func TestAnEndpointWorksHoweverItIsWritten(t *testing.T) {
	for want, spellings := range map[string][]string{
		"https://pve.test:8006/api2/json/version": {
			"pve.test", "pve.test:8006", "pve.test/", "https://pve.test:8006", "https://pve.test:8006/", " HTTPS://PVE.test:8006\r\n",
			"https://pve.test:8006/api2/json", "https://pve.test:8006/api2/json/", "https://pve.test:8006/api2", "pve.test,",
			"\uFEFFhttps://pve.test:8006//api2/extjs", "https://pve.test:8006/#v1:0:=qemu%2F100:4::%::", "https://pve.test:8006/?console=kvm",
		},
		"https://pve.test/api2/json/version":           {"https://pve.test", "https://pve.test/api2/json"},
		"https://pve.test/lab/api2/json/version":       {"https://pve.test/lab/", "https://pve.test/lab/api2/json"},
		"https://[2001:db8::1]:8006/api2/json/version": {"2001:db8::1", "[2001:db8::1]", "https://[2001:DB8::1]:8006/"},
	} {
		for _, endpoint := range spellings {
			mock := httpmock.NewMockTransport()
			mock.RegisterResponder(http.MethodGet, want, dataReply(`{"version":"9.1.1"}`))
			client, err := proxmox.NewClient(endpoint, proxmox.WithHTTPClient(&http.Client{Transport: mock}))
			require.NoError(t, err, "%q", endpoint)
			assert.Zero(t, mock.GetTotalCallCount(), "the constructor makes no call")
			version, err := client.Version(t.Context())
			require.NoError(t, err, "%q", endpoint)
			assert.Equal(t, proxmox.Version{Major: 9, Minor: 1, Patch: 1}, version)
		}
	}
}

func TestABadEndpointOrOptionIsRefusedWithItsCause(t *testing.T) {
	for _, endpoint := range []string{"", " , ", "ftp://pve", "https://", "pve:99999", "pve:", "pve one", "https://root:hunter22@pve"} {
		_, err := proxmox.NewClient(endpoint)
		require.ErrorIs(t, err, proxmox.ErrInvalid, "%q", endpoint)
		assert.NotContains(t, err.Error(), "hunter22")
	}
	pin := strings.Repeat("ab", 32)
	foreign := proxmox.WithHTTPClient(&http.Client{Transport: httpmock.NewMockTransport()})
	for cause, opts := range map[string][]proxmox.Option{
		"needs an ID":       {proxmox.WithToken("", "secret")},
		"line break":        {proxmox.WithToken("a@pve!b", "top\nsecret")},
		"realm":             {proxmox.WithPassword("root", "secret")},
		"no PEM":            {proxmox.WithCA([]byte("nonsense"))},
		"missing.pem":       {proxmox.WithCAFile(filepath.Join(t.TempDir(), "missing.pem"))},
		"32 pairs":          {proxmox.WithFingerprint("AB:CD")},
		"choose one":        {proxmox.WithInsecure(), proxmox.WithFingerprint(pin)},
		"owns TLS":          {foreign, proxmox.WithFingerprint(pin)},
		"name of a node":    {proxmox.WithNodeEndpoint("a/b", "pve2")},
		"1 or more":         {proxmox.WithMaxInFlight(0)},
		"control character": {proxmox.WithUserAgent("a\r\nX: b")},
	} {
		_, err := proxmox.NewClient("pve.test", opts...)
		require.ErrorIs(t, err, proxmox.ErrInvalid, cause)
		assert.ErrorContains(t, err, cause)
	}
}

func TestEmptyOrUnsafePathPartsAreRefusedBeforeAnythingIsSent(t *testing.T) {
	client, mock := onMock(t)
	ctx := t.Context()
	for _, part := range []string{"", " ", ".", "..", "a/b", `a\b`, "a\nb"} {
		_, err := client.Storage.Status(ctx, "pve1", part)
		assert.ErrorIs(t, err, proxmox.ErrInvalid, "storage %q", part)
		_, err = client.Nodes.Status(ctx, part)
		assert.ErrorIs(t, err, proxmox.ErrInvalid, "node %q", part)
		_, err = client.Tasks.Wait(ctx, proxmox.UPID(part))
		assert.ErrorIs(t, err, proxmox.ErrInvalid, "task %q", part)
	}
	for _, path := range []string{"", "/", "/pools/", "/nodes//qemu", "/nodes/../access", "/nodes/%2e%2e/x", "/a?b=1", "https://pve.test/x"} {
		assert.ErrorIs(t, client.Do(ctx, http.MethodDelete, path, nil, nil), proxmox.ErrInvalid, "%q", path)
	}
	_, err := client.Storage.DeleteVolume(ctx, "pve1", "local:iso/../../x")
	assert.ErrorIs(t, err, proxmox.ErrInvalid)
	_, err = client.VMs.Start(ctx, proxmox.VMRef{Node: "pve1"})
	assert.ErrorIs(t, err, proxmox.ErrInvalid)
	assert.ErrorIs(t, client.Do(ctx, "PATCH", "/version", nil, nil), proxmox.ErrInvalid)
	assert.ErrorIs(t, client.Do(ctx, http.MethodPost, "/pools", nil, "no pointer"), proxmox.ErrInvalid)
	huge := url.Values{"comment": {strings.Repeat("x", 513<<10)}}
	assert.ErrorIs(t, client.Do(ctx, http.MethodPost, "/pools", huge, nil), proxmox.ErrInvalid)
	assert.Zero(t, mock.GetTotalCallCount())
}

func TestParametersTravelWhereTheServerTakesThem(t *testing.T) {
	client, mock := onMock(t, proxmox.WithUserAgent("provider/1.2"))
	var sent *http.Request
	var body bytes.Buffer
	mock.RegisterNoResponder(func(r *http.Request) (*http.Response, error) {
		sent = r
		body.Reset()
		_, err := body.ReadFrom(r.Body)
		return httpmock.NewStringResponse(http.StatusOK, `{"data":null}`), err
	})
	params, encoded := url.Values{"a": {"x;y=z", "é"}}, "a=x%3By%3Dz&a=%C3%A9"
	for method, want := range map[string][2]string{
		"GET": {encoded, ""}, "delete": {encoded, ""}, "POST": {"", encoded}, "PUT": {"", encoded},
	} {
		require.NoError(t, client.Do(t.Context(), method, "api2/json/pools/a {b}", params, nil))
		assert.Equal(t, want, [2]string{sent.URL.RawQuery, body.String()}, method)
		assert.EqualValues(t, len(want[1]), sent.ContentLength, method)
		assert.Equal(t, "/api2/json/pools/a%20%7Bb%7D", sent.URL.EscapedPath())
	}
	require.NoError(t, client.Do(t.Context(), http.MethodPost, "/pools", nil, nil))
	assert.Equal(t, http.NoBody, sent.Body, "an empty body must not go out chunked")
	assert.Equal(t, "PVEAPIToken=sdk@pve!tok="+mockSecret, sent.Header.Get("Authorization"))
	assert.Equal(t, "provider/1.2 pvekit", sent.UserAgent())
}

func TestTheEnvironmentConfiguresAClient(t *testing.T) {
	cfg := withoutDelays()
	cfg.SeparatePorts = true
	c := simtest.Start(t, cfg)
	require.NoError(t, c.AddUser(proxmoxtest.User{Name: "ci@pve", Password: " pass word"}))
	lines, err := c.Env()
	require.NoError(t, err)
	id, secret := c.Token()
	windowsCA := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(windowsCA, []byte("\uFEFF"+strings.ReplaceAll(string(c.CAPEM()), "\n", "\r\n")), 0o600))
	opensslPin := "sha256 Fingerprint=" + strings.ToLower(c.Fingerprint("pve1"))

	for name, tc := range map[string]struct {
		env     []string
		refusal string
	}{
		"as the simulator prints it": {},
		"with Windows line ends":     {env: []string{"CA_FILE=" + windowsCA + "\r", "SECRET=" + secret + "\r"}},
		"token in one piece":         {env: []string{"TOKEN=PVEAPIToken=" + id + "=" + secret, "SECRET="}},
		"password":                   {env: []string{"TOKEN=", "SECRET=", "USERNAME=ci@pve", "PASSWORD= pass word\r\n"}},
		"fingerprint":                {env: []string{"CA_FILE=", "FINGERPRINT=" + opensslPin}},
		"insecure":                   {env: []string{"CA_FILE=", "INSECURE=True"}},
		"no URL":                     {env: []string{"URL="}, refusal: "PROXMOX_URL"},
		"no secret":                  {env: []string{"SECRET="}, refusal: "PROXMOX_SECRET"},
		"no credentials":             {env: []string{"TOKEN=", "SECRET="}, refusal: "no credentials"},
		"unclear switch":             {env: []string{"INSECURE=maybe"}, refusal: "PROXMOX_INSECURE"},
		"nameless node":              {env: []string{"NODES=" + c.NodeURL("pve2")}, refusal: "PROXMOX_NODES"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, line := range slices.Concat([]string{"USERNAME=", "PASSWORD=", "FINGERPRINT=", "INSECURE="}, lines, tc.env) {
				key, value, _ := strings.Cut(strings.TrimPrefix(line, "PROXMOX_"), "=")
				t.Setenv("PROXMOX_"+key, value)
			}
			client, err := proxmox.NewClientFromEnv()
			if tc.refusal != "" {
				require.ErrorContains(t, err, tc.refusal)
				return
			}
			require.NoError(t, err)
			reach, err := client.Nodes.Reach(t.Context(), "pve3")
			require.NoError(t, err)
			assert.Equal(t, proxmox.Reach{Direct: true, URL: c.NodeURL("pve3")}, reach)
		})
	}
}

func TestSecretsAppearInNoLogErrorOrPrintedValue(t *testing.T) {
	const password, ticket, userData = "correct-horse", "PVE:ci@pve:6B2E::c2lnbmF0dXJl", "#cloud-config top secret"
	for _, auth := range []proxmox.Option{proxmox.WithToken("sdk@pve!tok", mockSecret), proxmox.WithPassword("ci@pve", password)} {
		var out bytes.Buffer
		logger := slog.New(slog.NewJSONHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug}))
		tracer := proxmox.WithRoundTripper(func(next http.RoundTripper) http.RoundTripper {
			return roundTripFunc(func(r *http.Request) (*http.Response, error) {
				resp, err := next.RoundTrip(r)
				fmt.Fprintf(&out, "traced %v %+v\n", r.Header, r.Context())
				return resp, err
			})
		})
		client, mock := onMock(t, auth, tracer, proxmox.WithLogger(logger), proxmox.WithRetries(0))
		mock.RegisterResponder(http.MethodPost, mockRoot+"/access/ticket", dataReply(`{"ticket":"`+ticket+`"}`))
		// A server that repeats what it was sent, in a reply and in a network error.
		mock.RegisterNoResponder(func(r *http.Request) (*http.Response, error) {
			echo := r.Header.Get("Authorization") + r.Header.Get("Cookie") + " " + r.FormValue("cipassword") + r.URL.RawQuery
			if r.Method == http.MethodGet {
				return nil, errors.New(echo)
			}
			return reasonReply(http.StatusBadRequest, echo, fmt.Sprintf(`{"errors":{"cipassword":%q}}`, echo))(r)
		})
		values := []any{
			client, client.Nodes, client.Storage, auth, proxmox.Upload{Name: "seed.iso", Body: strings.NewReader(userData)},
			client.Do(t.Context(), http.MethodPut, "/nodes/pve1/qemu/100/config", url.Values{"cipassword": {password}}, nil),
			client.Do(t.Context(), http.MethodGet, "/nodes/pve1/vncwebsocket", url.Values{"vncticket": {ticket}}, nil),
		}
		for _, value := range values {
			for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%d"} {
				fmt.Fprintf(&out, verb+"\n", value)
			}
		}
		require.Contains(t, out.String(), "[redacted]")
		require.Contains(t, out.String(), "traced")
		require.Contains(t, out.String(), `"path":"/nodes/pve1/qemu/100/config"`)
		for _, secret := range []string{mockSecret, password, ticket, url.QueryEscape(ticket), userData} {
			assert.NotContains(t, out.String(), secret)
		}
	}
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestRequestsInFlightAreCappedForEachNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, mock := onMock(t, proxmox.WithMaxInFlight(2))
		mock.RegisterNoResponder(dataReply("{}").Delay(time.Second))
		start := time.Now()
		errs := allAtOnce(12, func(i int) error {
			_, err := client.Nodes.Status(t.Context(), fmt.Sprint("pve", i%2))
			return err
		})
		require.NoError(t, errors.Join(errs...))
		assert.Equal(t, 3*time.Second, time.Since(start), "six for each node, two at a time")
	})
}

func TestAWriteThatEndsInTheQueueDidNotRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, mock := onMock(t, proxmox.WithMaxInFlight(1))
		mock.RegisterNoResponder(dataReply("null").Delay(time.Second))
		first := make(chan error)
		go func() { first <- client.Do(t.Context(), http.MethodPost, "/pools", nil, nil) }()
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		err := client.Do(ctx, http.MethodPost, "/pools", nil, nil)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NotErrorIs(t, err, proxmox.ErrOutcomeUnknown)
		assert.True(t, errorDetail(t, err).NotRun)
		require.NoError(t, <-first)
	})
}

func TestAReplyBeyondTheCapIsRefused(t *testing.T) {
	client, mock := onMock(t, proxmox.WithMaxReplySize(100))
	mock.RegisterResponder(http.MethodGet, mockRoot+"/fits", dataReply(`"`+strings.Repeat("x", 89)+`"`))
	mock.RegisterNoResponder(dataReply(`"` + strings.Repeat("x", 90) + `"`))
	require.NoError(t, client.Do(t.Context(), http.MethodGet, "/fits", nil, nil))
	err := client.Do(t.Context(), http.MethodGet, "/large", nil, nil)
	assert.ErrorContains(t, err, "WithMaxReplySize")
	assert.False(t, proxmox.Retryable(err))
	assert.Equal(t, 2, mock.GetTotalCallCount())
}
