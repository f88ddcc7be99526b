package proxmoxtest_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestHandleAddsAndReplacesEndpoints(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		assert.Equal(t, 501, r.call("GET /nodes/pve2/dns").status)
		require.NoError(t, r.Handle("GET /nodes/{node}/dns", func(req proxmoxtest.Request) (any, error) {
			return []any{req.Params.Get("node"), req.Params.Get("extra"), len(r.VMs())}, nil
		}))
		assert.Equal(t, []any{"pve2", "x", 1.0}, r.ok("GET /nodes/pve2/dns", "extra", "x").data)
		assert.Equal(t, 401, r.withToken("a@pve!b", "c").call("GET /nodes/pve2/dns").status)
		require.NoError(t, r.SetNodeDown("pve2", true))
		assert.Equal(t, 595, r.call("GET /nodes/pve2/dns").status)

		broken := func(proxmoxtest.Request) (any, error) { return nil, errors.New("broken") }
		require.NoError(t, r.Handle("get /version/", broken))
		assert.Equal(t, rigReply{status: 500, reason: "broken"}, r.call("GET /version"))
		assert.Equal(t, 501, newRig(t, proxmoxtest.Config{InMemory: true, Nodes: []proxmoxtest.Node{{Name: "a"}}}).
			call("GET /nodes/a/dns").status, "another cluster does not get it")

		for _, pattern := range []string{"", "/version", "PATCH /version", "GET version", "GET /"} {
			assert.Error(t, r.Handle(pattern, broken), pattern)
		}
		assert.Error(t, r.Handle("GET /version", nil))
	})
}
