package proxmox_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

type hookKey struct{}

func TestHooksAndRoundTrippersSeeTheRouteOfEveryKindOfRequest(t *testing.T) {
	withGuest(t, "", proxmoxtest.Guest{}, func(t *testing.T, c *proxmoxtest.Cluster, _ *proxmox.Client) {
		require.NoError(t, c.AddUser(loginUser))
		var seen []string
		hooks := proxmox.WithHooks(proxmox.Hooks{
			Request: func(ctx context.Context, r proxmox.RequestInfo) (context.Context, func(proxmox.RequestResult)) {
				return context.WithValue(ctx, hookKey{}, r.Route), func(result proxmox.RequestResult) {
					assert.Equal(t, result.Status > 200, result.Err != nil, r.Route)
					seen = append(seen, fmt.Sprint(r.Method, " ", r.Route, " ", result.Status))
				}
			},
		})
		wrapper := proxmox.WithRoundTripper(func(next http.RoundTripper) http.RoundTripper {
			return roundTripFunc(func(r *http.Request) (*http.Response, error) {
				assert.Equal(t, r.Context().Value(hookKey{}), proxmox.RouteFrom(r.Context()))
				return next.RoundTrip(r)
			})
		})
		client := simtest.Client(t, c, hooks, wrapper)
		uploadBy(t, client, c, isoUpload("pve2", "local", "a.iso"))
		console, err := client.VMs.Console(t.Context(), agentVM, proxmox.ConsoleOptions{})
		require.NoError(t, err)
		require.NoError(t, console.Close())
		require.Error(t, client.Do(t.Context(), "get", "nodes/pve1/qemu/777/config/", nil, nil))
		_, err = simtest.Client(t, c, hooks, wrapper, proxmox.WithPassword(loginUser.Name, loginUser.Password)).Version(t.Context())
		require.NoError(t, err)

		assert.Subset(t, seen, []string{
			"POST /nodes/{node}/storage/{storage}/upload 200", "GET /nodes/{node}/tasks/{upid}/status 200",
			"GET /nodes/{node}/qemu/{vmid}/vncwebsocket 101", "GET /nodes/{node}/qemu/{vmid}/config 500",
			"POST /access/ticket 200", "GET /version 200",
		})
		assert.Empty(t, proxmox.RouteFrom(t.Context()))
	})
}

func TestHooksNestAndMayLeaveThingsOut(t *testing.T) {
	var order []string
	noting := func(name string) proxmox.Option {
		return proxmox.WithHooks(proxmox.Hooks{
			Request: func(ctx context.Context, _ proxmox.RequestInfo) (context.Context, func(proxmox.RequestResult)) {
				order = append(order, fmt.Sprint(name, " in ", ctx.Value(hookKey{})))
				return context.WithValue(ctx, hookKey{}, name), func(proxmox.RequestResult) { order = append(order, name+" ends") }
			},
		})
	}
	silent := proxmox.Hooks{
		Request: func(context.Context, proxmox.RequestInfo) (context.Context, func(proxmox.RequestResult)) {
			return nil, nil
		},
	}
	client, mock := onMock(t, noting("a"), proxmox.WithHooks(proxmox.Hooks{}), proxmox.WithHooks(silent), noting("b"))
	mock.RegisterNoResponder(dataReply("null"))
	require.NoError(t, client.Do(t.Context(), http.MethodGet, "/version", nil, nil))
	assert.Equal(t, []string{"a in <nil>", "b in a", "b ends", "a ends"}, order)
}

func TestHooksAreToldOfEachRetryAndNotOfTheLastFailure(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		var retried []string
		client := simtest.Client(t, c, proxmox.WithRetries(2), proxmox.WithHooks(proxmox.Hooks{
			Retry: func(_ context.Context, r proxmox.RetryInfo) {
				assert.Error(t, r.Err)
				retried = append(retried, r.Method+" "+r.Route)
			},
		}))
		c.AddFault(proxmoxtest.Fault{Path: uploadPath, Nth: 1, DropReply: true})
		uploadBy(t, client, c, isoUpload("pve1", "local", "a.iso"))
		c.AddFault(proxmoxtest.Fault{Path: "/version", Status: http.StatusServiceUnavailable})
		_, err := client.Version(t.Context())
		require.Error(t, err)
		assert.Equal(t, []string{"POST /nodes/{node}/storage/{storage}/upload", "GET /version", "GET /version"}, retried)
	})
}

func TestHooksAreToldWhichWaitsShareAPoll(t *testing.T) {
	onFakeClock(t, tasksTaking(2*time.Second, 0), func(t *testing.T, c *proxmoxtest.Cluster) {
		shared, ended := 0, make(chan proxmox.UPID, 10)
		client := simtest.Client(t, c, proxmox.WithHooks(proxmox.Hooks{
			TaskWait: func(ctx context.Context, upid proxmox.UPID) (context.Context, func(error)) {
				return context.WithValue(ctx, hookKey{}, upid), nil
			},
			TaskEnd: func(_ context.Context, result proxmox.TaskResult, _ error) { ended <- result.UPID },
			Request: func(ctx context.Context, r proxmox.RequestInfo) (context.Context, func(proxmox.RequestResult)) {
				upid, polling := ctx.Value(hookKey{}).(proxmox.UPID)
				switch {
				case len(r.SharedBy) > 0:
					shared++
					assert.NotEqual(t, r.SharedBy[0].Value(hookKey{}), r.SharedBy[1].Value(hookKey{}))
				case polling:
					assert.Contains(t, r.Path, url.PathEscape(string(upid)))
				}
				return ctx, nil
			},
		}))
		upids := []proxmox.UPID{beginTask(t, client, 200), beginTask(t, client, 201), beginTask(t, client, 202)}
		_, err := client.Tasks.WaitAll(t.Context(), append(upids, proxmox.NoTask)...)
		require.NoError(t, err)
		assert.Positive(t, shared)
		require.Len(t, ended, 3)
		assert.ElementsMatch(t, upids, []proxmox.UPID{<-ended, <-ended, <-ended})
	})
}
