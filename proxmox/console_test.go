package proxmox_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestConsoleShowsWhatIsPrintedUntilTheVMStops(t *testing.T) {
	g := proxmoxtest.Guest{Outcome: proxmoxtest.GuestInitramfs, BootTime: 5 * time.Minute}
	withGuest(t, "", g, func(t *testing.T, _ *proxmoxtest.Cluster, client *proxmox.Client) {
		time.Sleep(3 * time.Minute)
		console, err := client.VMs.Console(t.Context(), agentVM, proxmox.ConsoleOptions{})
		require.NoError(t, err)
		defer console.Close()
		stopped := make(chan error, 1)
		time.AfterFunc(time.Hour, func() {
			_, err := client.VMs.Stop(t.Context(), agentVM, proxmox.StopOptions{})
			stopped <- err
		})
		text, err := io.ReadAll(console)
		require.NoError(t, err)
		require.NoError(t, <-stopped)
		assert.Regexp(t, `(?s)^Gave up waiting.*\(initramfs\) $`, string(text), "neither the greeting nor earlier output")

		_, err = client.VMs.Console(t.Context(), agentVM, proxmox.ConsoleOptions{})
		assert.ErrorIs(t, err, proxmox.ErrNotRunning)
	})
}

func TestConsoleEndsWithItsContext(t *testing.T) {
	withGuest(t, "", proxmoxtest.Guest{}, func(t *testing.T, cluster *proxmoxtest.Cluster, client *proxmox.Client) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		console, err := client.VMs.Console(ctx, agentVM, proxmox.ConsoleOptions{Serial: "serial0"})
		require.NoError(t, err)
		_, err = io.ReadAll(console)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NoError(t, cluster.Idle(t.Context()), "the task ends without a Close")
	})
}

func TestConsoleNamesAMissingPort(t *testing.T) {
	withGuest(t, "", proxmoxtest.Guest{}, func(t *testing.T, _ *proxmoxtest.Cluster, client *proxmox.Client) {
		_, err := client.VMs.Console(t.Context(), agentVM, proxmox.ConsoleOptions{Serial: "serial2"})
		assert.ErrorIs(t, err, proxmox.ErrInvalid)
		assert.ErrorContains(t, err, "'serial2' is not configured")
	})
}

func TestConsoleSendsNothingButItsTicket(t *testing.T) {
	const ticket = "PVEVNC:6A0::a+b/c=="
	received := make(chan []string, 1)
	mux := http.NewServeMux()
	mux.HandleFunc("POST /api2/json/nodes/pve2/qemu/100/termproxy", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"data":{"user":"sdk@pve!tok","ticket":"`+ticket+`","port":5900,"upid":""}}`)
	})
	mux.HandleFunc("GET /api2/json/nodes/pve2/qemu/100/vncwebsocket", func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, ticket+" 5900", r.FormValue("vncticket")+" "+r.FormValue("port"))
		var messages []string
		defer func() { received <- messages }()
		conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"binary"}})
		if !assert.NoError(t, err) {
			return
		}
		defer func() { _ = conn.CloseNow() }()
		for _, frame := range []string{"O", "KWarning from ssh\r\nstarting serial ter", "minal on interface serial0\r\n\x1b[6nlogin: "} {
			assert.NoError(t, conn.Write(r.Context(), websocket.MessageBinary, []byte(frame)))
		}
		for {
			_, message, err := conn.Read(r.Context())
			if err != nil {
				return
			}
			messages = append(messages, string(message))
		}
	})
	server := httptest.NewTLSServer(mux)
	defer server.Close()
	client, err := proxmox.NewClient(server.URL, proxmox.WithToken("sdk@pve!tok", "secret"), proxmox.WithHTTPClient(server.Client()))
	require.NoError(t, err)

	console, err := client.VMs.Console(t.Context(), agentVM, proxmox.ConsoleOptions{})
	require.NoError(t, err)
	text := make([]byte, len("\x1b[6nlogin: "))
	_, err = io.ReadFull(console, text)
	require.NoError(t, err)
	assert.Equal(t, "\x1b[6nlogin: ", string(text))
	require.NoError(t, console.Close())
	assert.Equal(t, []string{"sdk@pve!tok:" + ticket + "\n"}, <-received)
}
