// Package simtest is how the module's tests get a simulated cluster and a client for it.
//
// When PVEKIT_CONFORMANCE_DATA is set, every request that a test's cluster logged is checked against Proxmox's API
// schemas as the test ends.
package simtest

import (
	"cmp"
	"errors"
	"slices"
	"testing"

	"github.com/pvekit/pvekit/internal/schemacheck"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// Exemption names requests that break the schema on purpose.
type Exemption struct{ method, path string }

// Invalid exempts requests from the schema check. Method and path match as those of a proxmoxtest.Fault do.
func Invalid(method, path string) Exemption { return Exemption{method, path} }

// Start starts a cluster that is closed, and has its requests checked, when the test ends. In a synctest bubble set
// cfg.InMemory and pass the bubble's t.
func Start(t testing.TB, cfg proxmoxtest.Config, invalid ...Exemption) *proxmoxtest.Cluster {
	t.Helper()
	c, err := proxmoxtest.Start(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		c.Close()
		checkRequests(t, cmp.Or(cfg.Version, proxmoxtest.Version91), c.Requests(), invalid)
	})
	return c
}

func checkRequests(t testing.TB, version proxmoxtest.Version, requests []proxmoxtest.Request, invalid []Exemption) {
	schemas, err := schemacheck.Load()
	if err != nil {
		if !errors.Is(err, schemacheck.ErrNoData) {
			t.Error(err)
		}
		return
	}
	checked := map[string]bool{} // most requests are repeats, and a check is slow
	for _, r := range requests {
		if r.Unread || slices.ContainsFunc(invalid, func(e Exemption) bool { return r.Is(e.method, e.path) }) {
			continue
		}
		key := r.Method + " " + r.Path + "?" + r.Params.Encode()
		if checked[key] {
			continue
		}
		checked[key] = true
		if err := schemas.Check(string(version), r.Method, r.Path, r.Params); err != nil {
			t.Errorf("%v breaks the API schema (if on purpose, pass simtest.Invalid to Start):\n%v", r, err)
		}
	}
}

// Client returns a client with the cluster's own token. The options come last, and so can replace it.
func Client(t testing.TB, c *proxmoxtest.Cluster, opts ...proxmox.Option) *proxmox.Client {
	t.Helper()
	base := []proxmox.Option{proxmox.WithToken(c.Token()), proxmox.WithHTTPClient(c.HTTPClient())}
	client, err := proxmox.NewClient(c.URL(), append(base, opts...)...)
	if err != nil {
		t.Fatal(err)
	}
	return client
}
