package proxmoxtest_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func guestCluster(t *testing.T, edit func(*proxmoxtest.Config)) (*proxmoxtest.Cluster, *proxmox.Client) {
	cfg := proxmoxtest.Demo()
	cfg.InMemory, cfg.Timing = true, proxmoxtest.Timing{}
	edit(&cfg)
	c := simtest.Start(t, cfg)
	return c, simtest.Client(t, c)
}

func addRunningGuest(t *testing.T, c *proxmoxtest.Cluster, vmid int, name, seed string) proxmox.VMRef {
	require.NoError(t, c.AddVM(proxmoxtest.VM{VMID: vmid, Node: "pve1", Running: true, Config: map[string]string{
		"name": name, "agent": "1", "serial0": "socket", "net0": "virtio=BC:24:11:00:00:01,bridge=vmbr0", "ide2": seed,
		"ipconfig0": "ip=198.51.100.9/24,ip6=auto",
	}}))
	return proxmox.VMRef{Node: "pve1", ID: vmid}
}

func TestGuestScriptsCountBootsByNameAndTheLastMatchWins(t *testing.T) {
	c, client := guestCluster(t, func(cfg *proxmoxtest.Config) {
		cfg.Guests = []proxmoxtest.GuestScript{
			{Boots: []proxmoxtest.Guest{{Outcome: proxmoxtest.GuestRuncmdFailed}, {}}},
			{VMID: 104, Boots: []proxmoxtest.Guest{{Outcome: proxmoxtest.GuestDegraded}}},
		}
	})
	var states []guest.CloudInitState
	for i, name := range []string{"web", "db", "web", "web", "web"} {
		ref := addRunningGuest(t, c, 100+i, name, "ceph:cloudinit")
		report, _ := guest.Check(t.Context(), client, ref, guest.Conditions{CloudInit: true})
		states = append(states, report.CloudInit.State)
	}
	assert.Equal(t, "[failed failed done done degraded]", fmt.Sprint(states))

	assert.ErrorContains(t, c.ScriptGuest(proxmoxtest.GuestScript{}), "Boots")
	assert.ErrorContains(t, c.ScriptGuest(proxmoxtest.GuestScript{Boots: []proxmoxtest.Guest{{Outcome: "fine"}}}), `"fine"`)
}

func TestGuestReadsItsSeed(t *testing.T) {
	iso := func(version int) []byte {
		network, err := cloudinit.Network{Version: version, Interfaces: []cloudinit.Interface{{
			MAC:        net.HardwareAddr{0xbc, 0x24, 0x11, 0, 0, 1},
			Addressing: cloudinit.Addressing{Addresses: []netip.Prefix{netip.MustParsePrefix("203.0.113.5/24")}},
		}}}.Render()
		require.NoError(t, err)
		data, err := cloudinit.Seed{UserData: []byte("#cloud-config\n"), MetaData: []byte("{}"), NetworkConfig: network}.ISO()
		require.NoError(t, err)
		return data
	}
	c, client := guestCluster(t, func(cfg *proxmoxtest.Config) {
		cfg.Volumes = []proxmoxtest.Volume{
			{ID: "cephfs:iso/v1.iso", Data: iso(1)}, {ID: "cephfs:iso/v2.iso", Data: iso(2)},
			{ID: "cephfs:iso/other.iso", Data: make([]byte, 40<<10)},
		}
	})
	vmid := 100
	for seed, want := range map[string]string{
		"cephfs:iso/v1.iso,media=cdrom":    "done [203.0.113.5]",
		"cephfs:iso/v2.iso,media=cdrom":    "done [203.0.113.5]",
		"ceph:cloudinit":                   "done [198.51.100.9]",
		"cephfs:iso/other.iso,media=cdrom": "no seed found []",
		"none,media=cdrom":                 "no seed found []",
	} {
		vmid++
		report, _ := guest.Check(t.Context(), client, addRunningGuest(t, c, vmid, "web", seed), guest.Conditions{CloudInit: true})
		assert.Equal(t, want, fmt.Sprintf("%s %v", report.CloudInit.State, report.Addresses), seed)
	}
}

func TestFileReadTakesAnOffsetAndACount(t *testing.T) {
	c, client := guestCluster(t, func(cfg *proxmoxtest.Config) {
		cfg.Guests = []proxmoxtest.GuestScript{{Boots: []proxmoxtest.Guest{{Files: map[string]string{"/a": "café au lait"}}}}}
	})
	addRunningGuest(t, c, 100, "web", "ceph:cloudinit")
	var reply map[string]any
	query := url.Values{"file": {"/a"}, "offset": {"2"}, "count": {"3"}}
	require.NoError(t, client.Do(t.Context(), "GET", "/nodes/pve1/qemu/100/agent/file-read", query, &reply))
	assert.Equal(t, map[string]any{"content": "fÃ©", "bytes-read": 3.0, "truncated": 1.0}, reply)
}

type fakeMachine struct{ stopped chan struct{} }

func (fakeMachine) Agent(context.Context, []byte) ([]byte, error) {
	return []byte(`{"return": {"id": "haiku"}}`), nil
}
func (fakeMachine) Console(_ context.Context, w io.Writer) { _, _ = io.WriteString(w, "hello") }
func (m fakeMachine) Stop()                                { close(m.stopped) }

func TestHypervisorGetsTheMediaAndIsStoppedWithTheCluster(t *testing.T) {
	machine := fakeMachine{make(chan struct{})}
	c, client := guestCluster(t, func(cfg *proxmoxtest.Config) {
		cfg.Volumes = []proxmoxtest.Volume{{ID: "cephfs:iso/seed.iso", Data: []byte("the very bytes")}}
		cfg.Hypervisor = func(boot proxmoxtest.Boot) proxmoxtest.Machine {
			assert.Equal(t, map[string][]byte{"ide2": []byte("the very bytes")}, boot.Media)
			return machine
		}
	})
	ref := addRunningGuest(t, c, 100, "web", "cephfs:iso/seed.iso,media=cdrom")
	info, err := client.Agent.OSInfo(t.Context(), ref)
	require.NoError(t, err)
	assert.Equal(t, "haiku", info.ID)
	console, err := client.VMs.Console(t.Context(), ref, proxmox.ConsoleOptions{})
	require.NoError(t, err)
	defer console.Close()
	text, _ := io.ReadAll(console)
	assert.Equal(t, "hello", string(text))

	c.Close()
	select {
	case <-machine.stopped:
	default:
		t.Error("Close returned before the machine was stopped")
	}
}

func TestConsoleSessionIsAsStrictAsProxmoxs(t *testing.T) {
	whole := func(ctx context.Context, conn *websocket.Conn, line string) {
		_ = conn.Write(ctx, websocket.MessageBinary, []byte(line))
	}
	for name, tc := range map[string]struct {
		node  string
		delay time.Duration
		send  func(context.Context, *websocket.Conn, string)
		want  string
	}{
		"in order":     {"pve1", 9 * time.Second, whole, "OKstarting serial terminal on interface serial0\r\n"},
		"another node": {"pve2", 0, whole, "no handshake"},
		"too late":     {"pve1", 11 * time.Second, whole, "no handshake"},
		"wrong ticket": {"pve1", 0, func(ctx context.Context, conn *websocket.Conn, line string) { whole(ctx, conn, "x"+line) }, ""},
		"fragments": {"pve1", 0, func(ctx context.Context, conn *websocket.Conn, line string) {
			w, _ := conn.Writer(ctx, websocket.MessageBinary)
			_, _ = io.WriteString(w, line)
			_ = w.Close()
		}, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			c, client := guestCluster(t, func(*proxmoxtest.Config) {})
			addRunningGuest(t, c, 100, "web", "ceph:cloudinit")
			var proxy struct {
				User, Ticket string
				Port         int
			}
			require.NoError(t, client.Do(t.Context(), "POST", "/nodes/pve1/qemu/100/termproxy", nil, &proxy))
			time.Sleep(tc.delay)
			id, secret := c.Token()
			target := fmt.Sprintf("%s/api2/json/nodes/pve1/qemu/100/vncwebsocket?port=%d&vncticket=%s",
				c.NodeURL(tc.node), proxy.Port, url.QueryEscape(proxy.Ticket))
			got := []byte("no handshake")
			conn, _, err := websocket.Dial(t.Context(), target, &websocket.DialOptions{ //nolint:bodyclose // Dial closes it
				HTTPClient: c.HTTPClient(), HTTPHeader: http.Header{"Authorization": {"PVEAPIToken=" + id + "=" + secret}},
			})
			if err == nil {
				tc.send(t.Context(), conn, proxy.User+":"+proxy.Ticket+"\n")
				_, got, _ = conn.Read(t.Context())
				_ = conn.CloseNow()
			}
			assert.Equal(t, tc.want, string(got), name)
		})
	}
}
