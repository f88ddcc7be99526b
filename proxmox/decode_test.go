package proxmox

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/transport"
)

func FuzzUPID(f *testing.F) {
	f.Add("UPID:pve1:00001084:00039831:6B2E591E:qmcreate:201:sdk@pve!tok:")
	f.Add(" UPID:pve-2:00001084:100039831:6B2E591E:imgcopy::root@pam:\r\n")
	f.Add("UPID:..:1:1:1:a:../b:c:")
	f.Fuzz(func(t *testing.T, text string) {
		upid, err := ParseUPID(text)
		if err != nil || upid == NoTask {
			assert.Error(t, UPID(text).path("status").Err)
			return
		}
		fields := strings.Split(string(upid), ":")
		require.Len(t, fields, 9)
		assert.Equal(t, []string{fields[1], fields[5], fields[6], fields[7]}, []string{upid.Node(), upid.Type(), upid.ID(), upid.User()})
		if path := upid.path("status"); path.Err == nil {
			assert.Equal(t, 5, strings.Count(path.Text, "/"))
		}
	})
}

var replySeeds = []string{
	`[{"type":"qemu","vmid":"100","name":123,"tags":"a;b","maxmem":1e9,"cpu":"0.5","template":1},{"type":"pool"}]`,
	` [ { "a" : [1, {"b":"}]\"\\"}] , "volid":"local:iso\/a.iso", "c":null } , {} ] `,
	`{"version":"9.1.1","status":"stopped","exitstatus":"OK","loadavg":["1"],"cpuinfo":{"cpus":"2"}}`,
	`{"message":"VM is locked (clone)\n","errors":{"vmid":["x"]}}`, `[1]`, `[]`, `null`, `"UPID:"`,
}

// FuzzReplies gives every decoder any data, and the error classes any body.
func FuzzReplies(f *testing.F) {
	for _, seed := range replySeeds {
		f.Add([]byte(seed), uint16(500))
	}
	f.Fuzz(func(t *testing.T, data []byte, status uint16) {
		reply := &transport.Reply{Status: int(status), Reason: string(data), Redact: func(s string) string { return s }}
		reply.Body = fmt.Appendf(nil, `{"data":%s}`, data)
		for _, out := range []any{
			new(resourcesReply), new(nodesReply), new(versionReply), new(nodeStatusReply), new(taskState), new([]taskRow),
			new([]memberRow), new([]storageRow), new([]volumeRow), new(volumeSearch), new(map[string]flexString),
			new(map[string]map[string]flexBool), new(flexInt), new(UPID),
		} {
			if reply.Decode(out) == nil {
				require.True(t, json.Valid(reply.Body))
			}
		}
		reply.Body = data
		err := replyError(transport.Request{Method: http.MethodPost, Path: "/x"}, reply)
		assert.NotContains(t, err.Error(), "\n")
		if err.Is(ErrOutcomeUnknown) {
			assert.False(t, err.NotRun)
			assert.False(t, Retryable(err))
		}
	})
}

func guestRows(n int) []byte {
	rows := make([]string, n)
	for i := range rows {
		rows[i] = fmt.Sprintf(`{"cpu":0.0312,"disk":0,"diskread":123456789,"diskwrite":987654321,"id":"qemu/%[1]d","maxcpu":4,`+
			`"maxdisk":21474836480,"maxmem":8589934592,"mem":2147483648,"memhost":2247483648,"name":"web-%[1]d","netin":1234567,`+
			`"netout":7654321,"node":"pve%[2]d","status":"running","tags":"prod;web","template":0,"type":"qemu","uptime":86400,`+
			`"vmid":%[1]d}`, 100+i*7919%10_000, i%16)
	}
	return []byte(`{"data":[` + strings.Join(rows, ",") + `]}`)
}

func decodePlainly(body []byte) error {
	var reply struct {
		Data []struct {
			ID, Type, Node, Name, Status, Tags                                                   string
			CPU                                                                                  float64
			VMID, Disk, DiskRead, DiskWrite, MaxCPU, MaxDisk, MaxMem, Mem, NetIn, NetOut, Uptime int64
			Template                                                                             int
		}
	}
	return json.Unmarshal(body, &reply)
}

func decodeResources(body []byte) error {
	return (&transport.Reply{Body: body}).Decode(new(resourcesReply))
}

func TestResourcesAllocateLessThanAPlainDecode(t *testing.T) {
	body := guestRows(500)
	allocations := func(decode func([]byte) error) float64 {
		return testing.AllocsPerRun(1, func() { require.NoError(t, decode(body)) })
	}
	assert.Less(t, allocations(decodeResources), allocations(decodePlainly))
}

func BenchmarkResources10000(b *testing.B) {
	body := guestRows(10_000)
	for name, decode := range map[string]func([]byte) error{"pvekit": decodeResources, "plain": decodePlainly} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				require.NoError(b, decode(body))
			}
		})
	}
}
