package main

import (
	"bytes"
	"io"
	"regexp"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/api/access"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

var demo = options{pool: "demo", template: "debian-13", storage: "ceph", seedStorage: "cephfs", bridge: "vmbr0"}

func onEachVersion(t *testing.T, test func(*testing.T, *proxmoxtest.Cluster)) {
	for _, version := range []proxmoxtest.Version{proxmoxtest.Version84, proxmoxtest.Version91} {
		synctest.Test(t, func(t *testing.T) {
			cfg := proxmoxtest.Demo()
			cfg.Version, cfg.InMemory = version, true
			test(t, simtest.Start(t, cfg))
		})
	}
}

// makeToken runs the example, and returns a client with what it printed.
func makeToken(t *testing.T, c *proxmoxtest.Cluster, o options) *proxmox.Client {
	var out, log bytes.Buffer
	require.NoError(t, run(t.Context(), simulated(c), o, &out, &log), log.String())
	printed := regexp.MustCompile(`^PROXMOX_TOKEN=(.+)\nPROXMOX_SECRET=(.+)\n$`).FindStringSubmatch(out.String())
	require.NotNil(t, printed, out.String())
	assert.NotContains(t, log.String(), "seems to lack")
	assert.NotContains(t, log.String(), printed[2])
	return simtest.Client(t, c, proxmox.WithToken(printed[1], printed[2]))
}

func TestTheTokenCarriesAVMThroughItsLifeAndHasNothingSpare(t *testing.T) {
	onEachVersion(t, func(t *testing.T, c *proxmoxtest.Cluster) {
		limited, root := makeToken(t, c, demo), simtest.Client(t, c)
		p := provision.New(limited, "test")
		_, err := p.Ensure(t.Context(), spec(demo))
		require.NoError(t, err)
		require.NoError(t, p.Destroy(t.Context(), spec(demo)))
		assert.Len(t, c.VMs(), 1)

		grants, err := leastGrants(t.Context(), root, demo)
		require.NoError(t, err)
		for _, g := range grants {
			setRole := func(privileges []string) {
				require.NoError(t, access.New(root).UpdateRole(t.Context(), demo.role(g.purpose), access.UpdateRoleOptions{Privs: privileges}))
			}
			for i, privilege := range g.privileges {
				setRole(slices.Delete(slices.Clone(g.privileges), i, i+1))
				findings, err := provision.New(limited, "test").Preflight(t.Context(), spec(demo))
				require.NoError(t, err)
				missed := slices.ContainsFunc(findings, func(f provision.Finding) bool { return f.Topic == provision.TopicPrivilege })
				assert.True(t, missed || !findings.OK(), "Preflight does not miss %s on %s", privilege, g.path)
			}
			setRole(g.privileges)
		}
	})
}

func TestASecondRunKeepsTheTokenUnlessItIsReplacedOrRemoved(t *testing.T) {
	onEachVersion(t, func(t *testing.T, c *proxmoxtest.Cluster) {
		admin := access.New(simtest.Client(t, c))
		state := func() []any {
			users, _ := admin.ListUsers(t.Context(), access.ListUsersOptions{Full: new(true)})
			roles, _ := admin.ListRoles(t.Context())
			acl, err := admin.ListACL(t.Context())
			require.NoError(t, err)
			return []any{users, roles, acl}
		}
		use := func(client *proxmox.Client) error {
			_, err := client.Nodes.List(t.Context())
			return err
		}
		before := state()
		first := makeToken(t, c, demo)
		var out bytes.Buffer
		require.NoError(t, run(t.Context(), simulated(c), demo, &out, io.Discard))
		assert.Empty(t, out.String())
		assert.NoError(t, use(first))

		o := demo
		o.replace = true
		assert.NoError(t, use(makeToken(t, c, o)))
		assert.ErrorIs(t, use(first), proxmox.ErrUnauthorized)

		o.remove = true
		for range 2 {
			require.NoError(t, run(t.Context(), simulated(c), o, io.Discard, io.Discard))
		}
		assert.Equal(t, before, state())

		require.NoError(t, admin.CreateUser(t.Context(), access.CreateUserOptions{UserID: o.user()}))
		assert.ErrorContains(t, run(t.Context(), simulated(c), o, io.Discard, io.Discard), "did not make it")
	})
}

func TestAnEmptyFlagGrantsNothingAndAnotherPoolsTokenIsKept(t *testing.T) {
	onEachVersion(t, func(t *testing.T, c *proxmoxtest.Cluster) {
		o := demo
		o.seedStorage = ""
		assert.ErrorContains(t, run(t.Context(), simulated(c), o, io.Discard, io.Discard), "-seed-storage needs a name")

		o = demo
		o.pool = "a.b"
		makeToken(t, c, o)
		o.pool, o.remove = "a/b", true
		assert.ErrorContains(t, run(t.Context(), simulated(c), o, io.Discard, io.Discard), "did not make it for the pool a/b")
	})
}
