package guest_test

import (
	"errors"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const bootTime = 40 * time.Second

// ref is not on the node that the client talks to, so that everything is forwarded.
var ref = proxmox.VMRef{Node: "pve2", ID: 100}

var everything = guest.Conditions{Agent: true, Address: guest.IPv4, CloudInit: true}

// setup is a VM that has just been started.
type setup struct {
	guest proxmoxtest.Guest
	// config is laid over that of a typical cloud VM. An empty value removes a key.
	config  map[string]string
	stopped bool
	edit    func(*proxmoxtest.Config)
	// privileges replace those of an administrator.
	privileges []string
}

type world struct {
	*testing.T
	cluster *proxmoxtest.Cluster
	client  *proxmox.Client
	start   time.Time
}

// play runs the test on a clock of its own.
func (s setup) play(t *testing.T, test func(world)) {
	t.Helper()
	config := map[string]string{
		"name": "web-1", "agent": "1", "serial0": "socket", "scsihw": "virtio-scsi-single", "boot": "order=scsi0",
		"scsi0": "ceph:2", "ide2": "ceph:cloudinit", "net0": "virtio=BC:24:11:00:00:01,bridge=vmbr0",
	}
	maps.Copy(config, s.config)
	maps.DeleteFunc(config, func(_, value string) bool { return value == "" })
	synctest.Test(t, func(t *testing.T) {
		cfg := proxmoxtest.Demo()
		cfg.InMemory, cfg.Timing = true, proxmoxtest.Timing{Boot: bootTime, Ping: 3 * time.Second}
		cfg.VMs = []proxmoxtest.VM{{VMID: ref.ID, Node: ref.Node, Config: config, Running: !s.stopped}}
		cfg.Guests = []proxmoxtest.GuestScript{{Boots: []proxmoxtest.Guest{s.guest}}}
		if s.edit != nil {
			s.edit(&cfg)
		}
		w := world{T: t, cluster: simtest.Start(t, cfg), start: time.Now()}
		var opts []proxmox.Option
		if s.privileges != nil {
			id, secret, err := w.cluster.AddToken(proxmoxtest.Grant{Path: "/", Privileges: s.privileges})
			require.NoError(t, err)
			opts = append(opts, proxmox.WithToken(id, secret))
		}
		w.client = simtest.Client(t, w.cluster, opts...)
		test(w)
	})
}

func outcome(o proxmoxtest.GuestOutcome) setup { return setup{guest: proxmoxtest.Guest{Outcome: o}} }

func (w world) check(want guest.Conditions) (guest.Report, error) {
	return guest.Check(w.Context(), w.client, ref, want)
}

const waitTimeout = 10 * time.Minute

func (w world) wait(want guest.Conditions) (guest.Report, error) {
	return guest.Wait(w.Context(), w.client, ref, want, guest.WaitOptions{Timeout: waitTimeout})
}

// elapsed is on the test's own clock, so it is exact.
func (w world) elapsed() time.Duration { return time.Since(w.start) }

func (w world) count(method, call string) int {
	n := 0
	for _, r := range w.cluster.Requests() {
		if r.Is(method, "/nodes/*/qemu/*/"+call) {
			n++
		}
	}
	return n
}

func as[E error](t testing.TB, err error) E {
	t.Helper()
	e, ok := errors.AsType[E](err)
	require.True(t, ok, "want a %T, got: %v", e, err)
	return e
}

func causes(findings []guest.Clue) []guest.Cause {
	var list []guest.Cause
	for _, f := range findings {
		list = append(list, f.Cause)
	}
	return list
}
