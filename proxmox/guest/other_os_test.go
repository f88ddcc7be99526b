package guest_test

import (
	"net"
	"net/http"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func windows(name string) setup {
	return setup{
		guest:  proxmoxtest.Guest{OS: proxmoxtest.GuestWindows, Files: map[string]string{`C:\done`: ""}},
		config: map[string]string{"ostype": "win11", "name": name},
	}
}

func TestWindowsIsReadyOnceItHasItsHostName(t *testing.T) {
	windows("control-planes-1.example.com").play(t, func(w world) {
		want := guest.Conditions{Hostname: "Control-Planes-1.example.com"}
		_, err := w.wait(guest.Conditions{Agent: true})
		require.NoError(w, err)
		report, err := w.check(want)
		require.NoError(w, err)
		assert.Equal(w, `the host name Control-Planes-1.example.com in place of "WIN-TEMPLATE"`, report.Waiting)

		_, err = w.wait(want)
		require.NoError(w, err)
		name, err := w.client.Agent.Hostname(w.Context(), ref)
		require.NoError(w, err)
		assert.Equal(w, "control-planes0", name)

		report, err = w.check(guest.Conditions{Hostname: "control-plane"})
		require.NoError(w, err)
		assert.False(w, report.Ready)
	})
}

func TestAnAgentThatKeepsTheHostNameToItselfCannotTell(t *testing.T) {
	setup{guest: proxmoxtest.Guest{Blocked: []string{"guest-get-host-name"}}}.play(t, func(w world) {
		_, err := w.wait(guest.Conditions{Hostname: "web-1"})
		assert.ErrorIs(w, err, guest.ErrCannotTell)
	})
}

func TestAMissingFileOnWindowsIsAwaitedInAnyLanguage(t *testing.T) {
	windows("web-1").play(t, func(w world) {
		w.cluster.AddFault(proxmoxtest.Fault{
			Path: "/nodes/*/qemu/*/agent/file-read", Nth: 1, Status: http.StatusInternalServerError,
			Message: `Agent error: failed to open file 'C:\done': Das System kann die angegebene Datei nicht finden.`,
		})
		_, err := w.wait(guest.Conditions{Files: []string{`C:\done`}})
		require.NoError(w, err)
		assert.Zero(w, w.count(http.MethodPost, "agent/exec"))
		assert.GreaterOrEqual(w, w.elapsed(), bootTime)
	})
}

func TestAPortNeedsNoAgent(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	open := netip.MustParseAddrPort(listener.Addr().String())
	cfg := proxmoxtest.Demo()
	cfg.InMemory, cfg.Timing = true, proxmoxtest.Timing{}
	cfg.VMs = []proxmoxtest.VM{{VMID: ref.ID, Node: ref.Node, Running: true, Config: map[string]string{"scsi0": "ceph:2"}}}
	client := simtest.Client(t, simtest.Start(t, cfg))
	want := guest.Conditions{Port: open.Port(), PortAddress: open.Addr()}

	report, err := guest.Check(t.Context(), client, ref, want)
	require.NoError(t, err)
	assert.True(t, report.Ready)

	require.NoError(t, listener.Close())
	want.PortAddress = netip.MustParseAddr("127.0.0.2") // where no other test can have taken the port
	report, err = guest.Check(t.Context(), client, ref, want)
	require.NoError(t, err)
	assert.False(t, report.Ready)
	assert.Contains(t, report.Waiting, "to accept a connection")

	_, err = guest.Check(t.Context(), client, ref, guest.Conditions{Port: open.Port()})
	assert.ErrorIs(t, err, guest.ErrAgentDisabled, "only the agent knows the address")
	assert.ErrorIs(t, guest.Conditions{PortAddress: open.Addr()}.Validate(), proxmox.ErrInvalid)
}
