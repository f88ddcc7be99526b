package proxmoxtest_test

import (
	"bufio"
	"crypto/tls"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func (r rig) dial() *tls.Conn {
	transport := r.client.Transport.(*http.Transport)
	raw, err := transport.DialContext(r.t.Context(), "tcp", strings.TrimPrefix(r.base, "https://"))
	require.NoError(r.t, err)
	config := transport.TLSClientConfig.Clone()
	config.ServerName = "pve1"
	return tls.Client(raw, config)
}

// raw writes a request with the rig's token, and returns the status line, or nothing when the server hangs up.
func (r rig) raw(conn *tls.Conn, line, rest string) string {
	_, _ = io.WriteString(conn, line+" HTTP/1.1\r\nAuthorization: "+r.header.Get("Authorization")+"\r\n"+rest)
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return ""
	}
	defer resp.Body.Close()
	return resp.Status
}

func TestAConnectionIsClosedAfterFiveSilentSecondsOrAnError(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		for path, open := range map[string]time.Duration{"/version": 5 * time.Second, "/nope": 0} {
			conn := r.dial()
			require.NotEmpty(t, r.raw(conn, "GET /api2/json"+path, "\r\n"))
			start := time.Now()
			_, err := conn.Read(make([]byte, 1))
			assert.ErrorIs(t, err, io.EOF)
			assert.Equal(t, open, time.Since(start))
		}
	})
}

func TestOddRequestsGetTheServersRefusals(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		const config = "PUT /api2/json/nodes/pve1/qemu/9000/config"
		for _, c := range []struct{ line, rest, status string }{
			{"GET /api2/json/version", strings.Repeat("X: y\r\n", 60) + "\r\n", "200 OK"},
			{"GET /api2/json/version", strings.Repeat("X: y\r\n", 64) + "\r\n", ""},
			{"GET /api2/json/version", "X: " + strings.Repeat("y", 8<<10) + "\r\n\r\n", ""},
			{"GET /api2/json/" + strings.Repeat("y", 100<<10), "\r\n", ""},
			{"GET /api2/json//nodes/localhost/version/", "\r\n", "200 OK"},
			{"GET /api2/json/nodes/pve1/version?node=pve2", "\r\n", "400 Parameter verification failed."},
			{"GET /api2/json/a%0d%0aInjected:%20x", "\r\n", "501 Method 'GET /a"},
			{config, "Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "501 chunked transfer encoding not supported"},
			{config, "Content-Type: text/plain\r\nContent-Length: 1\r\n\r\nx", "506 upload 'Content-Type 'text/plain' not implemented"},
			{config, "Content-Type: application/json\r\nContent-Length: 1\r\n\r\n{", "500 malformed JSON string: unexpected EOF"},
			{config + "?cores=3", "Content-Type: application/json; charset=utf-8\r\nContent-Length: 25\r\n\r\n" + `{"cores":2,"onboot":true}`, "200 OK"},
		} {
			assert.Equal(t, c.status, r.raw(r.dial(), c.line, c.rest), "%.80s", c.line)
		}
		vm, _ := r.VM(9000)
		assert.Equal(t, "3", vm.Config["cores"], "the query wins")
		assert.Equal(t, "1", vm.Config["onboot"])
	})
}

func TestThreeBlockedCallsHoldUpANodeAndAHopGivesUpAfterThirtySeconds(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		_, err := r.HoldVMLock("pve1", 9000)
		require.NoError(t, err)
		var calls sync.WaitGroup
		for range 3 {
			calls.Go(func() { r.call("PUT /nodes/pve1/qemu/9000/config", "cores", "2") })
		}
		time.Sleep(time.Second)
		start := time.Now()
		r.ok("GET /version")
		r.ok("GET /nodes/pve2/storage")
		assert.Zero(t, time.Since(start))
		r.ok("GET /nodes/pve1/storage")
		assert.Equal(t, 9*time.Second, time.Since(start), "it waited for a lock timeout to free a worker")
		calls.Wait()

		r.SetTiming(proxmoxtest.Timing{Allocate: time.Minute})
		start = time.Now()
		reply := r.call("POST /nodes/pve2/storage/ceph/content", "vmid", "100", "size", "1G", "filename", "vm-100-a")
		assert.Equal(t, 596, reply.status)
		assert.Equal(t, 30*time.Second, time.Since(start))
		require.NoError(t, r.Idle(t.Context()))
		assert.Len(t, r.Leaks(), 1, "the work went on")
	}, func(c *proxmoxtest.Config) { c.Timing = proxmoxtest.Timing{} })
}
