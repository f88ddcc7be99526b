package proxmoxtest_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func (r rig) session(login rigReply) rig {
	header := http.Header{"Cookie": {"a=b; PVEAuthCookie=" + login.object()["ticket"].(string)}}
	header.Set("CSRFPreventionToken", login.object()["CSRFPreventionToken"].(string))
	return r.withHeader(header)
}

func (r rig) logIn(password any, pairs ...string) rigReply {
	return r.withHeader(http.Header{}).call("POST /access/ticket",
		append(pairs, "username", "ci", "realm", "pve", "password", password.(string))...)
}

func TestATicketLastsTwoHoursAndRenewsItself(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		require.NoError(t, r.AddUser(proxmoxtest.User{Name: "ci@pve", Password: "pw"}))
		first := r.logIn("pw")
		time.Sleep(119 * time.Minute)
		r.session(first).ok("GET /version")
		second := r.logIn(first.object()["ticket"])
		time.Sleep(2 * time.Minute)
		assert.Equal(t, 401, r.session(first).call("GET /version").status)
		r.session(second).ok("GET /version")
		r.ExpireTickets()
		assert.Equal(t, 401, r.session(second).call("GET /version").status)
		assert.Equal(t, 401, r.withHeader(http.Header{}).call("POST /access/ticket", "username", "root@pam", "password", "").status)
	})
}

func TestASecondFactorIsAskedForAndItsCodeWorksOnce(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		// The key of RFC 6238, and its code for this instant.
		require.NoError(t, r.AddUser(proxmoxtest.User{Name: "ci@pve", Password: "pw", TOTPSecret: "gezd gnbv gy3t qojq gezd gnbv gy3t qojq"}))
		const code = "totp:050471"

		partial := r.logIn("pw")
		require.EqualValues(t, 1, partial.object()["NeedTFA"])
		challenge := partial.object()["ticket"].(string)
		assert.Equal(t, "No ticket", r.session(partial).call("GET /version").reason)
		assert.Equal(t, 401, r.logIn(challenge).status)
		assert.Equal(t, 401, r.logIn("totp:000000", "tfa-challenge", challenge).status)
		assert.Equal(t, 401, r.logIn(code, "tfa-challenge", "nonsense").status)

		full := r.logIn(code, "tfa-challenge", challenge)
		r.session(full).ok("GET /version")
		assert.Equal(t, 401, r.logIn(code, "tfa-challenge", challenge).status)
		assert.NotContains(t, r.logIn(full.object()["ticket"]).object(), "NeedTFA")
	}, func(*proxmoxtest.Config) { time.Sleep(time.Until(time.Unix(1111111111, 0))) })
}

func TestARemovedTokenStopsWorking(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		id, secret, err := r.AddToken()
		require.NoError(t, err)
		r.withToken(id, secret).ok("GET /version")
		r.RemoveToken(id)
		assert.Equal(t, 401, r.withToken(id, secret).call("GET /version").status)
		assert.True(t, r.Requests()[1].Unread)
	})
}

func TestListsLeaveOutWhatATokenMayNotSee(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		require.NoError(t, r.AddVM(proxmoxtest.VM{VMID: 100, Node: "pve1", Pool: "ci", Config: map[string]string{"scsi0": "ceph:1"}}))
		pooled := r.granted(
			proxmoxtest.Grant{Path: "/pool/ci", Role: "PVEVMAdmin"},
			proxmoxtest.Grant{Path: "/storage/ceph", Role: "PVEDatastoreUser"},
		)
		guests := pooled.ok("GET /cluster/resources", "type", "vm").rows("id")
		require.Len(t, guests, 1)
		assert.NotContains(t, guests["qemu/100"], "pool")
		assert.NotContains(t, pooled.resource("node/pve1"), "maxmem")
		assert.Len(t, pooled.ok("GET /nodes/pve1/storage").data, 1)
		assert.Len(t, pooled.ok("GET /storage").data, 1)
		assert.Len(t, pooled.ok("GET /nodes/pve1/storage/ceph/content").data, 1)
		assert.Equal(t, 400, pooled.call("GET /cluster/nextid", "vmid", "9000").status)
		held := pooled.ok("GET /access/permissions", "path", "/vms/100").object()["/vms/100"]
		assert.EqualValues(t, 0, held.(map[string]any)["VM.Audit"], "a pool's privileges do not propagate")

		fenced := r.granted(proxmoxtest.Grant{Path: "/", Role: "Administrator"}, proxmoxtest.Grant{Path: "/pool/ci", Role: "NoAccess"})
		assert.Nil(t, fenced.resource("qemu/100"))
		assert.NotNil(t, fenced.resource("qemu/9000"))
	})
}

func TestADeeperGrantReplacesAndATokenHasNoMoreThanItsUser(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		const config = "PUT /nodes/pve1/qemu/9000/config"
		narrowed := r.granted(proxmoxtest.Grant{Path: "/", Role: "Administrator"}, proxmoxtest.Grant{Path: "/vms/", Role: "PVEAuditor"})
		assert.Equal(t, 403, narrowed.call(config, "cores", "2").status)

		token := r.granted(proxmoxtest.Grant{Path: "/vms/9000", Privileges: []string{"VM.Config.CPU"}})
		token.ok(config, "cores", "2")
		require.NoError(t, r.AddUser(proxmoxtest.User{Name: "sdk@pve", Grants: []proxmoxtest.Grant{{Path: "/vms", Role: "PVEAuditor"}}}))
		assert.Equal(t, 403, token.call(config, "cores", "3").status)

		_, _, err := r.AddToken(proxmoxtest.Grant{Path: "/", Privileges: []string{"VM.Typo"}})
		assert.ErrorContains(t, err, "invalid privilege 'VM.Typo'")
	})
}
