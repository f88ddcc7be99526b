package proxmoxtest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestTheTagPolicyBindsWhoeverLacksSysModify(t *testing.T) {
	for allow, want := range map[string]struct{ listed, writable []any }{
		"free":     {[]any{"debian-13", "listed", "old"}, []any{"debian-13", "listed", "new"}},
		"existing": {[]any{"debian-13", "listed", "old"}, []any{"debian-13", "listed"}},
		"list":     {[]any{"listed"}, []any{"listed"}},
		"none":     {[]any{}, nil},
	} {
		inRig(t, func(t *testing.T, r rig) {
			user := r.granted(proxmoxtest.Grant{Path: "/vms", Role: "PVEVMAdmin"})
			assert.Equal(t, map[string]any{"allowed-tags": want.listed}, user.ok("GET /cluster/options").data)
			options := r.ok("GET /cluster/options").object()
			assert.Equal(t, map[string]any{"user-allow": allow, "user-allow-list": []any{"listed"}}, options["user-tag-access"])
			assert.Equal(t, []any{"admin"}, options["registered-tags"])

			var writable []any
			for _, tag := range []string{"admin", "debian-13", "listed", "new"} {
				if reply := user.call("PUT "+vm100+"/config", "tags", "old;"+tag); reply.status == 200 {
					writable = append(writable, tag)
				} else {
					assert.Equal(t, "Permission check failed (/, Sys.Modify for modifying tag '"+tag+"')", reply.reason)
				}
				r.ok("PUT "+vm100+"/config", "tags", "old")
			}
			assert.Equal(t, want.writable, writable, allow)
			r.ok("PUT "+vm100+"/config", "tags", "admin")
			assert.Equal(t, 403, user.call("PUT "+vm100+"/config", "delete", "tags").status, "removing counts too")
		}, withVM(false, "tags", "old"), func(cfg *proxmoxtest.Config) {
			cfg.Tags = proxmoxtest.TagPolicy{UserAllow: allow, UserAllowList: []string{"listed"}, Registered: []string{"admin"}}
		})
	}
}

func TestTagsKeepTheirCaseWhereItCounts(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		r.ok("PUT "+vm100+"/config", "tags", "prod;Prod;a")
		assert.Equal(t, "Prod;a;prod", r.vm(100).Config["tags"])
		assert.Equal(t, map[string]any{"case-sensitive": 1.0}, r.granted().ok("GET /cluster/options").object()["tag-style"])
	}, withVM(false), func(cfg *proxmoxtest.Config) { cfg.Tags.CaseSensitive = true })
}
