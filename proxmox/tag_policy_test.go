package proxmox_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
)

func TestTheTagPolicySaysWhatProxmoxWouldRefuse(t *testing.T) {
	const all = `"mac_prefix":"BC:24:11","registered-tags":["admin"],`
	for _, tc := range []struct {
		options string
		mode    proxmox.TagMode
		allowed string
	}{
		{`"mac_prefix":"BC:24:11","allowed-tags":[]`, proxmox.TagsFree, "admin new web Web"},
		{all + `"allowed-tags":["web"]`, proxmox.TagsFree, "new web Web"},
		{all + `"allowed-tags":["web"],"user-tag-access":{"user-allow":"existing"}`, proxmox.TagsExisting, "web"},
		{all + `"allowed-tags":["web"],"user-tag-access":{"user-allow":"list","user-allow-list":["web"]}`, proxmox.TagsList, "web"},
		{all + `"allowed-tags":[],"user-tag-access":{"user-allow":"none"}`, proxmox.TagsNone, ""},
		{`"allowed-tags":["web"],"tag-style":{"case-sensitive":1}`, proxmox.TagsUnknown, "admin new web Web"},
	} {
		client, mock := onMock(t)
		mock.RegisterNoResponder(dataReply("{" + tc.options + "}"))
		policy, err := client.Cluster.TagPolicy(t.Context())
		require.NoError(t, err)
		assert.Equal(t, tc.mode, policy.Mode)
		assert.Equal(t, strings.Contains(tc.options, "case-sensitive"), policy.CaseSensitive)
		allowed := slices.DeleteFunc(strings.Fields("admin new web Web"), func(tag string) bool { return !policy.Allows(tag) })
		assert.Equal(t, tc.allowed, strings.Join(allowed, " "), tc.options)
	}
}
