package proxmox_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/internal/transport"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func createPool(ctx context.Context, client *proxmox.Client) error {
	return client.Do(ctx, http.MethodPost, "/pools", url.Values{"poolid": {"ci"}}, nil)
}

func TestReadsAreResentFreelyAndWritesOnlyWhenTheyDidNotRun(t *testing.T) {
	for _, tc := range []struct {
		fault           proxmoxtest.Fault
		reads, writes   int // requests that arrive
		unknown, failed bool
	}{
		{fault: proxmoxtest.Fault{Status: 595, Message: "Connection refused"}, reads: 2, writes: 2},
		{fault: proxmoxtest.Fault{Status: 429, Message: "Too Many Requests"}, reads: 2, writes: 2},
		{fault: proxmoxtest.Fault{Status: 596, Message: "Connection timed out"}, reads: 2, writes: 1, unknown: true},
		{fault: proxmoxtest.Fault{Status: 597, Message: "Broken pipe"}, reads: 2, writes: 1, unknown: true},
		{fault: proxmoxtest.Fault{Status: 599, Message: "Too many redirections"}, reads: 2, writes: 1, unknown: true},
		{fault: proxmoxtest.Fault{Status: 502, Message: "Bad Gateway"}, reads: 2, writes: 1, unknown: true},
		{fault: proxmoxtest.Fault{Status: 524, Message: "A Timeout Occurred"}, reads: 1, writes: 1, unknown: true, failed: true},
		{fault: proxmoxtest.Fault{DropRequest: true}, reads: 2, writes: 1, unknown: true},
		{fault: proxmoxtest.Fault{DropReply: true}, reads: 2, writes: 1, unknown: true},
		{fault: proxmoxtest.Fault{Delay: 2 * time.Minute}, reads: 2, writes: 1, unknown: true},
		{fault: proxmoxtest.Fault{Delay: 59 * time.Second}, reads: 1, writes: 1},
		{fault: proxmoxtest.Fault{Message: "something else"}, reads: 1, writes: 1, failed: true},
	} {
		onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
			name := fmt.Sprintf("%+v", tc.fault)
			client := simtest.Client(t, c)
			tc.fault.Nth = 1
			c.AddFault(tc.fault)
			_, err := client.Version(t.Context())
			assert.Equal(t, tc.failed, err != nil, "%s: %v", name, err)
			assert.Len(t, requestsTo(c, http.MethodGet, ""), tc.reads, name)

			c.AddFault(tc.fault)
			err = createPool(t.Context(), client)
			assert.Len(t, requestsTo(c, http.MethodPost, ""), tc.writes, name)
			assert.Equal(t, tc.failed || tc.unknown, err != nil, "%s: %v", name, err)
			assert.False(t, proxmox.Retryable(err), name)
			if tc.unknown {
				assert.ErrorIs(t, err, proxmox.ErrOutcomeUnknown, name)
			} else {
				assert.NotErrorIs(t, err, proxmox.ErrOutcomeUnknown, name)
			}
		})
	}
}

func TestRetriesBackOffAndEnd(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		require.NoError(t, c.SetNodeDown("pve2", true))
		_, err := simtest.Client(t, c).VMs.Start(t.Context(), proxmox.VMRef{Node: "pve2", ID: 100})
		assert.ErrorIs(t, err, proxmox.ErrNodeUnreachable)
		assert.ErrorContains(t, err, "pve2")
		assert.True(t, errorDetail(t, err).NotRun)
		assert.True(t, proxmox.Retryable(err))
		sent := c.Requests()
		require.Len(t, sent, 4)
		for n := range 3 {
			longest := 200 * time.Millisecond << n
			assert.WithinRange(t, sent[n+1].Time, sent[n].Time.Add(longest/2), sent[n].Time.Add(longest))
		}
	})
}

func TestAWriteThatNeedsAFreshLookIsNotResentAfterAWait(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		client, once := clientOfTwo(t, c), transport.SendOnce(t.Context())
		briefFault := proxmoxtest.Fault{Nth: 1, Status: 595, Message: "Connection refused"}
		c.AddFault(briefFault)
		assert.True(t, proxmox.Retryable(createPool(once, client)))
		assert.Len(t, c.Requests(), 1)

		c.AddFault(briefFault)
		_, err := client.VMs.Destroy(t.Context(), proxmox.VMRef{Node: "pve1", ID: 9000}, proxmox.DestroyOptions{})
		assert.True(t, proxmox.Retryable(err), "a destroy needs no SendOnce")
		assert.Len(t, c.Requests(), 2)

		c.AddFault(briefFault)
		_, err = client.Version(once)
		require.NoError(t, err, "a read is resent")

		client = clientOfTwo(t, c)
		require.NoError(t, c.SetNodeReach("pve1", proxmoxtest.ReachSilent))
		assert.True(t, proxmox.Retryable(createPool(once, client)), "it took long to find the endpoint dead")
		assert.NoError(t, createPool(once, client), "the next request starts at the other")
	})
}

func TestARotatedTokenLeavesAWriteThatIsSentOnceToBeRetried(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		id, secret := c.Token()
		next := "stale-secret"
		client := simtest.Client(t, c, proxmox.WithTokenSource(func(context.Context) (string, string, error) {
			defer func() { next = secret }()
			return id, next, nil
		}))
		once := transport.SendOnce(t.Context())
		assert.True(t, proxmox.Retryable(createPool(once, client)))
		assert.NoError(t, createPool(once, client))
	})
}

func TestAFailureOfTheCallersSourceOfCredentialsMayPass(t *testing.T) {
	for cause, retryable := range map[error]bool{
		context.DeadlineExceeded: true, fmt.Errorf("revoked: %w", proxmox.ErrUnauthorized): false, nil: false,
	} {
		client, _ := onMock(t, proxmox.WithTokenSource(func(context.Context) (string, string, error) { return "", "", cause }))
		err := createPool(t.Context(), client)
		assert.ErrorIs(t, err, cmp.Or(cause, proxmox.ErrUnauthorized))
		assert.Equal(t, retryable, proxmox.Retryable(err), err)
	}
}

func TestCallersWithAShortDeadlineLeaveAnEndpointThatHangs(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		c.AddFault(proxmoxtest.Fault{Node: "pve1", Delay: time.Hour})
		client := clientOfTwo(t, c)
		ask := func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
			defer cancel()
			_, err := client.Nodes.List(ctx)
			return err
		}
		assert.ErrorIs(t, ask(), context.DeadlineExceeded)
		assert.NoError(t, ask())
	})
}

func TestAContextThatEndsDuringAWriteLeavesItsOutcomeUnknown(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		client := simtest.Client(t, c)
		c.AddFault(proxmoxtest.Fault{Delay: time.Second, After: true})
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		err := createPool(ctx, client)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, err, proxmox.ErrOutcomeUnknown)
		assert.NotErrorIs(t, err, proxmox.ErrNodeUnreachable)

		err = createPool(ctx, client)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.True(t, errorDetail(t, err).NotRun, "the context had ended before")
		assert.Len(t, c.Requests(), 1)
	})
}

func TestExecStatusIsNotResentEvenOnAReusedConnection(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		client := simtest.Client(t, c)
		_, err := client.Version(t.Context())
		require.NoError(t, err)
		const path = "/nodes/pve1/qemu/9000/agent/exec-status"
		c.AddFault(proxmoxtest.Fault{Path: path, DropReply: true})
		err = client.Do(t.Context(), http.MethodGet, path, url.Values{"pid": {"7"}}, nil)
		assert.ErrorIs(t, err, proxmox.ErrOutcomeUnknown)
		assert.Len(t, requestsTo(c, http.MethodGet, path), 1)
	})
}

func clientOfTwo(t *testing.T, c *proxmoxtest.Cluster) *proxmox.Client {
	client, err := proxmox.NewClient(c.NodeURL("pve1")+", "+c.NodeURL("pve2"),
		proxmox.WithToken(c.Token()), proxmox.WithHTTPClient(c.HTTPClient()))
	require.NoError(t, err)
	return client
}

func TestAnotherEndpointTakesOverAndIsKept(t *testing.T) {
	for name, outage := range map[string]func(*proxmoxtest.Cluster) error{
		"down":     func(c *proxmoxtest.Cluster) error { return c.SetNodeDown("pve1", true) },
		"silent":   func(c *proxmoxtest.Cluster) error { return c.SetNodeReach("pve1", proxmoxtest.ReachSilent) },
		"stranger": func(c *proxmoxtest.Cluster) error { return c.Impersonate("pve1") },
	} {
		onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
			require.NoError(t, outage(c))
			client := clientOfTwo(t, c)
			require.NoError(t, createPool(t.Context(), client), "%s: a write that never left is resent", name)
			start := time.Now()
			_, err := client.Version(t.Context())
			require.NoError(t, err)
			assert.Zero(t, time.Since(start), name)
			require.Len(t, c.Requests(), 2)
			assert.Equal(t, "pve2", c.Requests()[0].Node)
		})
	}
}

func TestAWriteThatMayHaveRunDoesNotFailOver(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		c.AddFault(proxmoxtest.Fault{Node: "pve1", DropReply: true})
		client := clientOfTwo(t, c)
		require.ErrorIs(t, createPool(t.Context(), client), proxmox.ErrOutcomeUnknown)
		assert.Len(t, c.Requests(), 1)
		assert.ErrorIs(t, createPool(t.Context(), client), proxmox.ErrExists, "it ran, as the other endpoint knows")
	})
}

func TestAWriteDoesNotRaceTheServersIdleTimer(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		client := simtest.Client(t, c)
		for i := range 20 {
			require.NoError(t, client.Do(t.Context(), http.MethodPost, "/pools", url.Values{"poolid": {fmt.Sprint("p", i)}}, nil))
			time.Sleep(5 * time.Second)
		}
	})
}

func TestWhatStandsInFrontOfProxmoxIsNotTakenForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, mock := onMock(t)
		mock.RegisterNoResponder(httpmock.NewStringResponder(http.StatusOK, "<html>Sign in</html>"))
		err := createPool(t.Context(), client)
		assert.ErrorIs(t, err, proxmox.ErrOutcomeUnknown)
		_, err = client.Cluster.Resources(t.Context(), proxmox.ResourceOptions{})
		assert.ErrorContains(t, err, "check that the endpoint is the Proxmox API")

		mock.RegisterNoResponder(httpmock.NewStringResponder(http.StatusOK, `{"ok":true}`))
		_, err = client.Cluster.Resources(t.Context(), proxmox.ResourceOptions{})
		assert.ErrorContains(t, err, `no "data"`, "it must not read as an empty cluster")

		mock.RegisterNoResponder(httpmock.NewStringResponder(http.StatusNotFound, "no route"))
		_, err = client.VMs.Config(t.Context(), proxmox.VMRef{Node: "pve1", ID: 100})
		assert.ErrorIs(t, err, proxmox.ErrUnsupported)
		assert.NotErrorIs(t, err, proxmox.ErrNotFound, "the VM is not gone")

		mock.Reset()
		mock.RegisterNoResponder(reasonReply(http.StatusTemporaryRedirect, "Moved", "").
			HeaderSet(http.Header{"Location": {"https://elsewhere.test/login?state=1"}}))
		assert.ErrorContains(t, createPool(t.Context(), client), "leads to https://elsewhere.test/login")
		assert.Equal(t, 1, mock.GetTotalCallCount())
	})
}
