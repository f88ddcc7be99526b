package schemacheck_test

import (
	"errors"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/schemacheck"
)

func TestRequestsAreJudgedByBothSchemas(t *testing.T) {
	schemas, err := schemacheck.Load()
	if errors.Is(err, schemacheck.ErrNoData) {
		t.Skip(err)
	}
	require.NoError(t, err)
	const vm = "/nodes/pve1/qemu/100"
	for _, c := range []struct{ running, request, fault string }{
		{"9.1", "GET /version", ""},
		{"8.4", "PUT " + vm + "/config?scsi12=ceph:1&onboot=1&cpulimit=1.5", ""},
		{"9.1", "DELETE /nodes/pve1/storage/local/content/local:iso/a.iso?delay=5", ""},
		{"9.1", "POST " + vm + "/agent/exec?command=ls&command=-l", ""},
		{"9.1", "GET " + vm + "/status/current", ""},
		{"9.1", "GET /cluster/ha/rules", ""},
		{"9.1", "PUT " + vm + "/config?allow-ksm=1", ""},
		{"8.4", "GET /storage?type=glusterfs", ""},

		{"8.4", "GET /cluster/ha/rules", "in 8.4, the endpoint does not exist"},
		{"8.4", "PUT " + vm + "/config?allow-ksm=1", "in 8.4, parameter allow-ksm does not exist"},
		{"9.1", "GET /storage?type=glusterfs", `in 9.1, parameter type: the value "glusterfs" does not exist`},
		{"9.1", "GET /nope", "the endpoint does not exist"},
		{"9.1", "POST /version", "the endpoint does not exist"},
		{"9.1", "GET /nodes//status", "the endpoint does not exist"},
		{"9.1", "GET /nodes/pve1/qemu/abc/config", `"abc" is not of type integer`},
		{"9.1", "PUT " + vm + "/config?onboot=true", `in 8.4, parameter onboot: "true" is not of type boolean`},
		{"9.1", "PUT " + vm + "/config?cores=0", "0 is outside the range"},
		{"9.1", "PUT " + vm + "/config?cores=1&cores=2", "it is repeated"},
		{"9.1", "PUT " + vm + "/config?description=" + strings.Repeat("x", 8193), "longer than 8192"},
		{"9.1", "POST " + vm + "/clone", "parameter newid is missing"},
		{"9.1", "POST /nodes/pve1/storage/local/upload?content=iso&filename=a.iso&checksum=0", "requires checksum-algorithm"},
		{"7.4", "GET /version", "no schema"},
	} {
		method, target, _ := strings.Cut(c.request, " ")
		u, err := url.Parse(target)
		require.NoError(t, err)
		if err := schemas.Check(c.running, method, u.Path, u.Query()); c.fault == "" {
			assert.NoError(t, err, c.request)
		} else {
			assert.ErrorContains(t, err, c.fault, c.request)
		}
	}
}
