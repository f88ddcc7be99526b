package proxmox_test

import (
	"bytes"
	"context"
	"fmt"
	"mime/multipart"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

var otherNodes = []string{"pve2", "pve3", "pve4"}

func putBehindNAT(t *testing.T, c *proxmoxtest.Cluster) {
	for _, node := range otherNodes {
		require.NoError(t, c.SetNodeReach(node, proxmoxtest.ReachSilent))
	}
}

// uploadTwenty uploads at once for the nodes that are not the endpoint, and counts the routes taken.
func uploadTwenty(t *testing.T, client *proxmox.Client, c *proxmoxtest.Cluster, storage string) map[proxmox.UploadRoute]int {
	routes := make([]proxmox.UploadRoute, 20)
	allAtOnce(len(routes), func(i int) error {
		routes[i] = uploadBy(t, client, c, isoUpload(otherNodes[i%3], storage, fmt.Sprintf("seed-%d.iso", i)))
		return nil
	})
	counts := map[proxmox.UploadRoute]int{}
	for _, route := range routes {
		counts[route]++
	}
	return counts
}

// sshHops counts the uploads that one node received for another.
func sshHops(c *proxmoxtest.Cluster) int {
	return len(slices.DeleteFunc(requestsTo(c, http.MethodPost, uploadPath), func(r proxmoxtest.Request) bool {
		node := strings.Split(r.Path, "/")[2]
		return node == r.Node || node == "localhost"
	}))
}

func TestPlainRelayedUploadsDieUnderLoad(t *testing.T) {
	onFakeClock(t, proxmoxtest.Demo(), func(t *testing.T, c *proxmoxtest.Cluster) {
		id, secret := c.Token()
		errs := allAtOnce(20, func(i int) error {
			var body bytes.Buffer
			form := multipart.NewWriter(&body)
			file, _ := form.CreateFormFile("filename", fmt.Sprintf("seed-%d.iso", i))
			_, _ = file.Write(fileData("seed"))
			_ = form.Close()
			target := c.URL() + "/api2/json/nodes/" + otherNodes[i%3] + "/storage/cephfs/upload?content=iso"
			req, _ := http.NewRequest(http.MethodPost, target, &body)
			req.Header.Set("Authorization", "PVEAPIToken="+id+"="+secret)
			req.Header.Set("Content-Type", form.FormDataContentType())
			resp, err := c.HTTPClient().Do(req)
			if err == nil {
				resp.Body.Close()
			}
			return err
		})
		require.NoError(t, c.Idle(t.Context()))
		errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
		require.GreaterOrEqual(t, len(errs), 10)
		assert.ErrorContains(t, errs[0], "EOF")
		assert.Len(t, c.Leaks(), 20-len(errs), "only the others arrived")
	})
}

func TestTwentySimultaneousUploadsSucceedByEachRoute(t *testing.T) {
	for route, storage := range map[proxmox.UploadRoute]string{
		proxmox.RouteShared: "cephfs", proxmox.RouteDirect: "local", proxmox.RouteRelay: "local",
	} {
		t.Run(string(route), func(t *testing.T) {
			onFakeClock(t, proxmoxtest.Demo(), func(t *testing.T, c *proxmoxtest.Cluster) {
				if route != proxmox.RouteDirect {
					putBehindNAT(t, c)
				}
				assert.Equal(t, map[proxmox.UploadRoute]int{route: 20}, uploadTwenty(t, simtest.Client(t, c), c, storage))
				assert.Len(t, requestsTo(c, http.MethodPost, uploadPath), 20, "none was sent twice")
				if route != proxmox.RouteRelay {
					assert.Zero(t, sshHops(c))
				}
				tasks := c.Tasks()
				for i, task := range tasks {
					assert.Equal(t, "OK", task.ExitStatus)
					if route == proxmox.RouteRelay && i > 0 {
						assert.False(t, task.Started.Before(tasks[i-1].Ended), "relayed uploads take turns")
					}
				}
				assert.LessOrEqual(t, len(requestsTo(c, http.MethodGet, "/nodes")), 1, "look-ups are shared")
			})
		})
	}
}

func TestARelayedUploadsTaskIsAwaitedOnTheNodeThatRunsIt(t *testing.T) {
	onFakeClock(t, proxmoxtest.Demo(), func(t *testing.T, c *proxmoxtest.Cluster) {
		putBehindNAT(t, c)
		uploadBy(t, simtest.Client(t, c), c, isoUpload("pve2", "local", "a.iso"))
		assert.NotEmpty(t, requestsTo(c, http.MethodGet, "/nodes/pve1/tasks/..."))
		assert.Empty(t, requestsTo(c, http.MethodGet, "/nodes/pve2/tasks/..."))
	})
}

func TestASmallUploadInSteadyStateTakesThreeRequests(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		client := simtest.Client(t, c)
		for _, to := range [][2]string{{"pve1", "local"}, {"pve2", "local"}, {"pve3", "cephfs"}} {
			uploadBy(t, client, c, isoUpload(to[0], to[1], "first.iso"))
			before := len(c.Requests())
			uploadBy(t, client, c, isoUpload(to[0], to[1], "second.iso"))
			assert.Len(t, c.Requests()[before:], 3, to)
		}
	})
}

func TestUploadsGoDirectWithTheLeastPrivileges(t *testing.T) {
	onFakeClock(t, proxmoxtest.Demo(), func(t *testing.T, c *proxmoxtest.Cluster) {
		id, secret, err := c.AddToken(proxmoxtest.Grant{
			Path: "/storage/local", Privileges: []string{"Datastore.AllocateSpace", "Datastore.AllocateTemplate"},
		})
		require.NoError(t, err)
		client := trusting(t, c, proxmox.WithToken(id, secret), proxmox.WithFingerprint(c.Fingerprint("pve1")))
		assert.Equal(t, map[proxmox.UploadRoute]int{proxmox.RouteDirect: 20}, uploadTwenty(t, client, c, "local"))
		assert.Equal(t, proxmox.RouteDirect, uploadBy(t, client, c, isoUpload("pve1", "local", "a.iso")))
		assert.Zero(t, sshHops(c))
	})
}

func TestUploadsAreRelayedWhenNothingCanBeLearntAboutTheNodes(t *testing.T) {
	onFakeClock(t, proxmoxtest.Demo(), func(t *testing.T, c *proxmoxtest.Cluster) {
		for _, path := range []string{"/nodes", "/cluster/status", "/nodes/*/certificates/info", "/nodes/*/storage", "/nodes/localhost/..."} {
			c.AddFault(proxmoxtest.Fault{Path: path, Status: http.StatusNotImplemented, Message: "Method not implemented"})
		}
		client := simtest.Client(t, c)
		assert.Equal(t, proxmox.RouteRelay, uploadBy(t, client, c, isoUpload("pve2", "local", "a.iso")))
		assert.Equal(t, proxmox.RouteRelay, uploadBy(t, client, c, isoUpload("pve2", "cephfs", "a.iso")))
	})
}

func TestANodeOutOfReachIsGivenUpQuicklyAndRememberedForAWhile(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		putBehindNAT(t, c)
		client := simtest.Client(t, c)
		for _, want := range []time.Duration{3 * time.Second, 0} {
			start := time.Now()
			assert.Equal(t, proxmox.RouteRelay, uploadBy(t, client, c, isoUpload("pve2", "local", "a.iso")))
			assert.Equal(t, want, time.Since(start))
		}
		reach, err := client.Nodes.Reach(t.Context(), "pve2")
		require.NoError(t, err)
		assert.False(t, reach.Direct)
		assert.ErrorIs(t, reach.Reason, proxmox.ErrNodeUnreachable)

		require.NoError(t, c.SetNodeReach("pve2", proxmoxtest.ReachOpen))
		time.Sleep(2 * time.Minute)
		assert.Equal(t, proxmox.RouteDirect, uploadBy(t, client, c, isoUpload("pve2", "local", "a.iso")))

		require.NoError(t, c.SetNodeReach("pve2", proxmoxtest.ReachRefused))
		assert.Equal(t, proxmox.RouteRelay, uploadBy(t, client, c, isoUpload("pve2", "local", "b.iso")), "it went away again")

		_, err = client.Nodes.Reach(t.Context(), "pve9")
		assert.ErrorIs(t, err, proxmox.ErrNotFound)
	})
}

func TestANodeThatShowsAnotherCertificateNeverSeesTheToken(t *testing.T) {
	for _, trust := range []proxmox.Option{nil, proxmox.WithInsecure()} {
		onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
			require.NoError(t, c.Impersonate("pve2"))
			client := simtest.Client(t, c, trust)
			assert.Equal(t, proxmox.RouteRelay, uploadBy(t, client, c, isoUpload("pve2", "local", "a.iso")))
			for _, r := range c.Requests() {
				assert.Equal(t, "pve1", r.Node, r)
			}
			reach, err := client.Nodes.Reach(t.Context(), "pve2")
			require.NoError(t, err)
			assert.ErrorIs(t, reach.Reason, proxmox.ErrCertificate)
		})
	}
}

func TestANodesRenewedCertificateIsLearntAgain(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		client := trusting(t, c, proxmox.WithFingerprint(c.Fingerprint("pve1")))
		for _, node := range []string{"pve1", "pve2", "pve1"} {
			assert.Equal(t, proxmox.RouteDirect, uploadBy(t, client, c, isoUpload(node, "local", "a.iso")), node)
			require.NoError(t, c.RenewCertificate(node))
			assert.Equal(t, proxmox.RouteDirect, uploadBy(t, client, c, isoUpload(node, "local", "b.iso")), node)
		}
	})
}

func TestWithTheCallersRoundTripperOnlyMappedNodesAreDialled(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		theirs := &http.Client{Transport: roundTripFunc(c.HTTPClient().Transport.RoundTrip)}
		client := simtest.Client(t, c, proxmox.WithHTTPClient(theirs), proxmox.WithNodeEndpoint("PVE2", c.NodeURL("pve2")))
		for node, want := range map[string]proxmox.UploadRoute{
			"pve1": proxmox.RouteDirect, "pve2": proxmox.RouteDirect, "pve3": proxmox.RouteRelay,
		} {
			assert.Equal(t, want, uploadBy(t, client, c, isoUpload(node, "local", "a.iso")), node)
		}
		assert.Equal(t, 1, sshHops(c))
	})
}

func TestSharedStorageThatTheEndpointLacksIsReachedThroughANodeThatHasIt(t *testing.T) {
	cfg := proxmoxtest.Demo()
	cfg.Storages = append(cfg.Storages,
		proxmoxtest.Storage{Name: "nfs", Type: proxmoxtest.StorageNFS, Content: []string{"iso"}, Nodes: []string{"pve2", "pve4"}})
	onFakeClock(t, cfg, func(t *testing.T, c *proxmoxtest.Cluster) {
		require.NoError(t, c.SetNodeReach("pve2", proxmoxtest.ReachSilent))
		client := simtest.Client(t, c)
		for _, node := range []string{"pve2", "pve4"} {
			assert.Equal(t, proxmox.RouteShared, uploadBy(t, client, c, isoUpload(node, "nfs", node+".iso")))
		}
		assert.Len(t, requestsTo(c, http.MethodPost, "/nodes/pve4/..."), 2)
		assert.Zero(t, sshHops(c))
	})
}

func TestUploadsThroughALoadBalancerTakeNoSSHHop(t *testing.T) {
	onFakeClock(t, proxmoxtest.Demo(), func(t *testing.T, c *proxmoxtest.Cluster) {
		var turn atomic.Int32
		hc := c.HTTPClient()
		tr := hc.Transport.(*http.Transport)
		dial := tr.DialContext
		tr.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if strings.HasPrefix(addr, "localhost:") {
				next, _ := url.Parse(c.NodeURL(otherNodes[turn.Add(1)%3]))
				addr = next.Host
			}
			return dial(ctx, network, addr)
		}
		first, _ := url.Parse(c.URL())
		client, err := proxmox.NewClient("localhost:"+first.Port(), proxmox.WithToken(c.Token()), proxmox.WithHTTPClient(hc))
		require.NoError(t, err)
		assert.Equal(t, map[proxmox.UploadRoute]int{proxmox.RouteShared: 20}, uploadTwenty(t, client, c, "cephfs"))
		assert.Equal(t, map[proxmox.UploadRoute]int{proxmox.RouteDirect: 20}, uploadTwenty(t, client, c, "local"))
		assert.Zero(t, sshHops(c))
	})
}

func TestUploadFailsOverWithTheEndpoints(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		client := clientOfTwo(t, c)
		uploadBy(t, client, c, isoUpload("pve3", "cephfs", "a.iso"))
		require.NoError(t, c.SetNodeDown("pve1", true))
		assert.Equal(t, proxmox.RouteShared, uploadBy(t, client, c, isoUpload("pve3", "cephfs", "b.iso")))
		assert.Equal(t, proxmox.RouteDirect, uploadBy(t, client, c, isoUpload("pve3", "local", "b.iso")))
	})
}
