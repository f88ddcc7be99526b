//go:build acceptance

package acceptance

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

func randomBytes(size disks.Size) []byte {
	data := make([]byte, size)
	rand.Read(data)
	return data
}

// iso describes an upload of random bytes. The node checks them against their digest.
func (r *run) iso(to store, name string, size disks.Size) proxmox.Upload {
	return proxmox.Upload{
		Node: to.node, Storage: to.Name, Content: proxmox.ContentISO, Name: r.owner + "-" + name + ".iso",
		Body: bytes.NewReader(randomBytes(size)), Size: int64(size),
	}
}

// isoSize returns the size at which a node lists an ISO, or 0 if it does not.
func (r *run) isoSize(t *testing.T, s store, id disks.VolumeID) disks.Size {
	volumes, err := r.client.Storage.Volumes(r.ctx, s.node, s.Name, proxmox.VolumeOptions{Content: proxmox.ContentISO})
	require.NoError(t, err)
	if i := slices.IndexFunc(volumes, func(v proxmox.Volume) bool { return v.ID == id }); i >= 0 {
		return volumes[i].Size
	}
	return 0
}

// uploadAtOnce sends a file to each store at the same time, checks that each is where it belongs and nowhere else,
// and returns the routes that they took.
func (r *run) uploadAtOnce(t *testing.T, client *proxmox.Client, stores []store) []proxmox.UploadRoute {
	size := func(i int) disks.Size { return 256*disks.KiB + disks.Size(i) }
	ids, errs := make([]disks.VolumeID, len(stores)), make([]error, len(stores))
	routes := make([]proxmox.UploadRoute, len(stores))
	var wg sync.WaitGroup
	for i, to := range stores {
		upload := r.iso(to, rand.Text()[:8], size(i))
		upload.Progress = func(p proxmox.UploadProgress) { routes[i] = p.Route }
		wg.Go(func() { ids[i], errs[i] = client.Storage.Upload(r.ctx, upload) })
	}
	wg.Wait()
	require.NoError(t, errors.Join(errs...))
	t.Logf("routes: %v", routes)

	for i, to := range stores {
		for _, s := range r.stores {
			if s.Name == to.Name && (s.Shared || s.node == to.node) {
				assert.Equal(t, size(i), r.isoSize(t, s, ids[i]), "%s on %s", ids[i], s.node)
			} else if s.Name == to.Name {
				assert.Zero(t, r.isoSize(t, s, ids[i]), "%s was for %s, and is on %s", ids[i], to.node, s.node)
			}
		}
	}
	return routes
}

func TestAnUploadReachesEachStorageOfEachNode(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		for _, s := range r.storesFor(t, proxmox.ContentISO) {
			t.Run(s.node+"/"+s.Name, func(t *testing.T) {
				reach, err := r.client.Nodes.Reach(r.ctx, s.node)
				require.NoError(t, err)
				route := r.uploadAtOnce(t, r.client, []store{s})[0]
				switch {
				case reach.Direct && s.Shared:
					assert.Equal(t, proxmox.RouteShared, route)
				case reach.Direct:
					assert.Equal(t, proxmox.RouteDirect, route)
				default:
					t.Logf("%s cannot be dialled: %v", s.node, reach.Reason)
				}
			})
		}
	})
}

func TestTwentySimultaneousUploadsAllArrive(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		r.uploadAtOnce(t, r.client, slices.Repeat(r.storesFor(t, proxmox.ContentISO), 20)[:20])
	})
}

func TestSimultaneousUploadsAreRelayedToANodeOutOfReach(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		client := r.newClient(t, proxmox.WithHTTPClient(oneHostOnly()))
		stores := r.storesFor(t, proxmox.ContentISO)
		i := slices.IndexFunc(stores, func(s store) bool {
			reach, err := client.Nodes.Reach(r.ctx, s.node)
			require.NoError(t, err)
			return !s.Shared && !reach.Direct
		})
		if i < 0 {
			t.Skip("no node but the endpoint has a local storage for ISOs")
		}
		for _, route := range r.uploadAtOnce(t, client, slices.Repeat(stores[i:i+1], 4)) {
			assert.Equal(t, proxmox.RouteRelay, route)
		}
	})
}

// oneHostOnly dials only the first address that it is asked for, as if a firewall stood before the other nodes.
func oneHostOnly() *http.Client {
	var once sync.Once
	var open string
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		if once.Do(func() { open = address }); address != open {
			return nil, fmt.Errorf("the test keeps %s out of reach", address)
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return &http.Client{Transport: &http.Transport{DialContext: dial}}
}

func TestAnUploadOverwritesAFileOfItsNameUnlessItsChecksumIsWrong(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		stores := r.storesFor(t, proxmox.ContentISO)
		to := stores[len(stores)-1]
		const name = "a b+c"
		want := disks.VolumeID(to.Name + ":iso/" + r.owner + "-a_b_c.iso")
		for _, size := range []disks.Size{8 * disks.MiB, 1} {
			id, err := r.client.Storage.Upload(r.ctx, r.iso(to, name, size))
			require.NoError(t, err)
			assert.Equal(t, want, id)
			assert.Equal(t, size, r.isoSize(t, to, want))
		}

		damaged := r.iso(to, name, disks.KiB)
		damaged.Checksum = proxmox.Checksum(strings.Repeat("0", 64))
		_, err := r.client.Storage.Upload(r.ctx, damaged)
		assert.ErrorContains(t, err, "checksum mismatch")
		assert.Equal(t, disks.Size(1), r.isoSize(t, to, want))
	})
}
