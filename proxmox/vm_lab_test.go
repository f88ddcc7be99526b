package proxmox_test

import (
	"context"
	"maps"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// The VMs of a vmLab.
var (
	labTemplate = proxmox.VMRef{Node: "pve1", ID: 9000}
	labStopped  = proxmox.VMRef{Node: "pve1", ID: 100} // "web", tagged a and b
	labRunning  = proxmox.VMRef{Node: "pve2", ID: 101} // "db", tagged a
)

// vmLab is a simulated cluster on a fake clock, with a client for it.
type vmLab struct {
	*proxmox.Client
	t       *testing.T
	ctx     context.Context
	cluster *proxmoxtest.Cluster
}

// inVMLab runs a test on the demo cluster with two more VMs, after the edits to its config.
func inVMLab(t *testing.T, run func(*testing.T, vmLab), edits ...func(*proxmoxtest.Config)) {
	synctest.Test(t, func(t *testing.T) {
		cfg := proxmoxtest.Demo()
		cfg.InMemory, cfg.Timing.HA = true, 10*time.Second
		for ref, own := range map[proxmox.VMRef]keyValues{
			labStopped: {"name": "web", "tags": "a;b", "smbios1": "uuid=" + storedUUID},
			labRunning: {"name": "db", "tags": "a"},
		} {
			config := maps.Clone(cfg.VMs[0].Config)
			delete(config, "template")
			maps.Copy(config, own)
			cfg.VMs = append(cfg.VMs, proxmoxtest.VM{VMID: ref.ID, Node: ref.Node, Config: config, Running: ref == labRunning})
		}
		for _, edit := range edits {
			edit(&cfg)
		}
		cluster := simtest.Start(t, cfg)
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
		defer cancel()
		run(t, vmLab{Client: simtest.Client(t, cluster), t: t, ctx: ctx, cluster: cluster})
	})
}

func onVersion(v proxmoxtest.Version) func(*proxmoxtest.Config) {
	return func(cfg *proxmoxtest.Config) { cfg.Version = v }
}

func underHA(cfg *proxmoxtest.Config) {
	cfg.HAResources = []proxmoxtest.HAResource{{VMID: labStopped.ID}, {VMID: labRunning.ID}}
}

// outcome awaits a call that starts a task.
func (l vmLab) outcome(upid proxmox.UPID, err error) error {
	if err == nil {
		_, err = l.Tasks.Wait(l.ctx, upid)
	}
	return err
}

func (l vmLab) done(upid proxmox.UPID, err error) {
	l.t.Helper()
	require.NoError(l.t, l.outcome(upid, err))
}

func (l vmLab) config(ref proxmox.VMRef) *proxmox.VMConfig {
	l.t.Helper()
	cfg, err := l.VMs.Config(l.ctx, ref)
	require.NoError(l.t, err)
	return cfg
}

func (l vmLab) stored(ref proxmox.VMRef) proxmoxtest.VM {
	l.t.Helper()
	vm, ok := l.cluster.VM(ref.ID)
	require.True(l.t, ok, "%s does not exist", ref)
	return vm
}

// writes returns the requests other than reads that run sends.
func (l vmLab) writes(run func()) (writes []proxmoxtest.Request) {
	before := len(l.cluster.Requests())
	run()
	for _, request := range l.cluster.Requests()[before:] {
		if request.Method != http.MethodGet {
			writes = append(writes, request)
		}
	}
	return writes
}

// settles checks that a call writes something the first time, and nothing the second.
func (l vmLab) settles(ensure func() error) {
	l.t.Helper()
	run := func() { require.NoError(l.t, ensure()) }
	require.NotEmpty(l.t, l.writes(run))
	require.Empty(l.t, l.writes(run))
}

func (l vmLab) withGrants(grants ...proxmoxtest.Grant) *proxmox.Client {
	id, secret, err := l.cluster.AddToken(grants...)
	require.NoError(l.t, err)
	return simtest.Client(l.t, l.cluster, proxmox.WithToken(id, secret))
}
