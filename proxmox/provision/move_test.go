package provision_test

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const moveVMPath = "/nodes/*/qemu/*/migrate"

func localSeed(s *provision.Spec) { s.CloudInit.Storage = "local" }

func localDataDisk(s *provision.Spec) {
	s.Disks = append(s.Disks, disks.Want{Slot: "scsi1", Size: 4 * disks.GiB, Storage: "local-lvm"})
}

// settledOn makes a VM on a node that its spec does not pin it to, and lets its guest boot.
func (w *world) settledOn(node string, spec provision.Spec) provision.VM {
	w.Helper()
	spec.Placement.Nodes = []string{node}
	vm := w.ensure(spec)
	time.Sleep(3 * time.Minute)
	return vm
}

// requireWhole checks that a VM has the config that it had, its seed on its own node alone, and nothing left to do.
func (w *world) requireWhole(was proxmoxtest.VM, node string, spec provision.Spec) {
	w.Helper()
	w.requireTidy()
	now := w.only()
	require.Equal(w, node, now.Node)
	require.Equal(w, was.Running, now.Running)
	config := func(vm proxmoxtest.VM) map[string]string {
		values := maps.Clone(vm.Config)
		delete(values, "description")
		return values
	}
	require.Equal(w, config(was), config(now))
	require.NotRegexp(w, "job=|move-|restarting=", now.Config["description"])
	require.NotEmpty(w, w.seeds())
	for _, seed := range w.seeds() {
		require.Contains(w, []string{"", node}, seed.Node)
	}
	require.Empty(w, writes(w.requests(func() { w.ensure(spec) })))
}

// unlessSampled keeps the default run short: it takes only these cases of a table, and PVEKIT_FULL takes all.
func unlessSampled(t *testing.T, name string, sample ...string) {
	if !fullRun() && !slices.Contains(sample, name) {
		t.Skip("set PVEKIT_FULL=1")
	}
}

// moveCase is a VM, and a way to move it.
type moveCase struct {
	spec  provision.Spec
	opts  provision.MoveOptions
	stops int
}

func moveCases() map[string]moveCase {
	snippets := func(s *provision.Spec) { s.CloudInit.Snippets = true }
	offline := provision.MoveOptions{Offline: true}
	return map[string]moveCase{
		"all shared":              {spec: web()},
		"local disk and ISO":      {spec: web(localSeed, localDataDisk)},
		"local snippets":          {spec: web(localSeed, snippets)},
		"stopped":                 {spec: web(localSeed, localDataDisk, poweredOff)},
		"offline":                 {spec: web(localSeed, localDataDisk), opts: offline, stops: 1},
		"under HA":                {spec: web(localSeed, localDataDisk, haManaged)},
		"offline under HA":        {spec: web(localSeed, haManaged), opts: offline, stops: 1},
		"offline, with PowerKeep": {spec: web(keepingPower), opts: offline, stops: 1},
	}
}

func TestMoveTakesAVMWithItsDisksAndSeed(t *testing.T) {
	t.Parallel()
	for name, c := range moveCases() {
		for i, form := range []string{"blocking", "step-wise without progress"} {
			t.Run(name+"/"+form, func(t *testing.T) {
				unlessSampled(t, name, "local disk and ISO", "offline under HA")
				cfg := demo()
				cfg.Version = versions[i]
				inWorld(t, cfg, func(w *world) {
					w.settledOn("pve2", c.spec)
					was, seeds := w.only(), w.seeds()
					var plan provision.Plan
					var err error
					require.Empty(w, writes(w.requests(func() { plan, err = w.provisioner().PlanMove(w.ctx, c.spec, "pve3", c.opts) })))
					require.NoError(w, err)
					require.Equal(w, c.stops > 0, plan.Impact() == provision.NeedsRestart, plan)

					var vm provision.VM
					if i == 0 {
						vm, err = w.provisioner().Move(w.ctx, c.spec, " PVE3 ", c.opts)
					} else {
						var status provision.Status
						status, err = w.reconcile(func(p *provision.Provisioner, ctx context.Context, s provision.Spec, progress provision.Progress) (provision.Status, error) {
							return p.ReconcileMove(ctx, s, "pve3", progress, c.opts)
						}, c.spec, false)
						vm = status.VM
					}
					require.NoError(w, err)
					require.Equal(w, "pve3", vm.Ref.Node)
					require.Equal(w, c.stops, w.count(http.MethodPost, shutdownPath))
					require.Equal(w, 1, w.count(http.MethodPost, moveVMPath))
					w.requireWhole(was, "pve3", c.spec)
					require.Len(w, w.seeds(), len(seeds))
					require.Equal(w, seeds[0].Data, w.seeds()[0].Data)
					require.Empty(w, writes(w.requests(func() { _, err = w.provisioner().Move(w.ctx, c.spec, "pve3", c.opts) })))
					require.NoError(w, err)
				})
			})
		}
	}
}

func TestMoveRefusesBeforeItsFirstWrite(t *testing.T) {
	t.Parallel()
	set := func(key, value string) func(*world, provision.VM) {
		return func(w *world, vm provision.VM) { require.NoError(w, w.SetVMConfig(vm.Ref.ID, key, value)) }
	}
	snapshot := func(w *world, vm provision.VM) {
		w.await(w.client().Snapshots.Create(w.ctx, vm.Ref, "before", proxmox.SnapshotOptions{}))
	}
	target := func(edit func(*proxmoxtest.Node)) func(*proxmoxtest.Config) {
		return func(cfg *proxmoxtest.Config) { edit(&cfg.Nodes[2]) }
	}
	apart := func(s *provision.Spec) { s.Placement.Group, s.Placement.Affinity = "db", placement.HardAntiAffinity }
	for name, c := range map[string]struct {
		cluster  func(*proxmoxtest.Config)
		spec     provision.Spec
		prepare  func(*world, provision.VM)
		moveWith *provision.Spec
		opts     provision.MoveOptions
		unfit    bool
		also     error
		says     string
	}{
		"a device of the node": {spec: web(), prepare: set("hostpci0", "0000:01:00.0"), says: "hostpci0"},
		"a local ISO": {spec: web(), says: "tools.iso", prepare: func(w *world, vm provision.VM) {
			require.NoError(w, w.AddVolume(proxmoxtest.Volume{ID: "local:iso/tools.iso", Node: "pve2", SizeBytes: 1 << 20}))
			set("ide0", "local:iso/tools.iso,media=cdrom")(w, vm)
		}},
		"another's local volume": {spec: web(), says: "not the VM's own", prepare: func(w *world, vm provision.VM) {
			require.NoError(w, w.AddVolume(proxmoxtest.Volume{ID: "local-lvm:vm-777-disk-0", Node: "pve2", SizeBytes: 1 << 30}))
			set("scsi3", "local-lvm:vm-777-disk-0,size=1G")(w, vm)
		}},
		"a snapshot on LVM-thin":   {spec: web(localDataDisk), prepare: snapshot, says: "has a snapshot"},
		"a snapshot of the seed":   {spec: web(localSeed), prepare: snapshot, says: "a snapshot holds"},
		"another seed":             {spec: web(localSeed), moveWith: new(web(localSeed, otherSeed)), says: "has changed"},
		"no seed in the spec":      {spec: web(localSeed), moveWith: &provision.Spec{Name: "web-1"}, says: "is unset"},
		"a storage under HA":       {spec: web(haManaged, localDataDisk), opts: provision.MoveOptions{Storage: "local-lvm"}, says: "HA takes no"},
		"a node that is ruled out": {spec: web(), moveWith: new(web(on("pve2"))), unfit: true, says: "does not allow"},
		"no bridge":                {spec: web(), cluster: target(func(n *proxmoxtest.Node) { n.Bridges = []string{"vmbr9"} }), unfit: true, says: "bridge"},
		"no memory":                {spec: web(), cluster: target(func(n *proxmoxtest.Node) { n.MemoryBytes = 2 << 30 }), unfit: true, says: "memory"},
		"maintenance":              {spec: web(), cluster: target(func(n *proxmoxtest.Node) { n.Maintenance = true }), unfit: true, says: "maintenance"},
		"no storage": {spec: web(localDataDisk), unfit: true, says: "local-lvm",
			cluster: func(cfg *proxmoxtest.Config) { cfg.Storages[1].Nodes = []string{"pve1", "pve2"} }},
		"a node that is down": {spec: web(), unfit: true, also: proxmox.ErrNodeUnreachable, says: "offline",
			prepare: func(w *world, _ provision.VM) {
				require.NoError(w, w.SetNodeDown("pve3", true))
				time.Sleep(time.Minute)
			}},
		"an older processor": {spec: web(func(s *provision.Spec) { s.CPU.Type = "host" }), unfit: true, also: provision.ErrNeedsRestart, says: "lacks",
			cluster: target(func(n *proxmoxtest.Node) { n.CPUFlags = []string{"sse2"} })},
		"a CPU type that the node lacks": {spec: web(func(s *provision.Spec) { s.CPU.Type = "x86-64-v2-AES" }), unfit: true, says: "cannot run",
			cluster: target(func(n *proxmoxtest.Node) { n.CPUFlags = []string{"sse2"} })},
		"a pool that does not zero": {spec: web(localDataDisk), opts: provision.MoveOptions{Offline: true}, unfit: true, also: provision.ErrUnsafeCopy,
			prepare: func(w *world, _ provision.VM) { require.NoError(w, w.SetStorageZeroing("local-lvm", false)) }},
		"a member of its group": {spec: web(apart), unfit: true, says: "db",
			prepare: func(w *world, _ provision.VM) { w.ensure(web(named("web-2"), apart, on("pve3"))) }},
		"an HA rule that would move it back": {spec: web(haManaged), opts: provision.MoveOptions{IgnoreRules: true}, unfit: true, says: "failback",
			prepare: func(w *world, vm provision.VM) {
				rule := proxmox.HARule{Name: "home", Kind: proxmox.HAOnNodes, VMIDs: []int{vm.Ref.ID}, Nodes: map[string]int{"pve2": 1}}
				require.NoError(w, w.client().HA.EnsureRule(w.ctx, rule))
			}},
	} {
		t.Run(name, func(t *testing.T) {
			unlessSampled(t, name, "a device of the node", "another seed", "a member of its group", "a pool that does not zero")
			cfg := demo()
			if c.cluster != nil {
				c.cluster(&cfg)
			}
			inWorld(t, cfg, func(w *world) {
				vm, spec := w.settledOn("pve2", c.spec), c.spec
				if c.prepare != nil {
					c.prepare(w, vm)
				}
				if c.moveWith != nil {
					spec = *c.moveWith
				}
				require.Empty(w, writes(w.requests(func() {
					_, planned := w.provisioner().PlanMove(w.ctx, spec, "pve3", c.opts)
					_, err := w.provisioner().Move(w.ctx, spec, "pve3", c.opts)
					for _, err := range []error{planned, err} {
						require.ErrorIs(w, err, provision.ErrCannotMove)
						require.ErrorContains(w, err, c.says)
						require.Equal(w, c.unfit, strings.Contains(err.Error(), provision.ErrNodeUnfit.Error()), err)
						require.Equal(w, !c.unfit, provision.IsPermanent(err), err)
						if c.also != nil {
							require.ErrorIs(w, err, c.also)
						}
					}
				})))
			})
		})
	}
}

func TestMoveOnlineIsSafeOntoAPoolThatDoesNotZero(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(localDataDisk)
		w.settledOn("pve2", spec)
		require.NoError(w, w.SetStorageZeroing("local-lvm", false))
		_, err := w.provisioner().Move(w.ctx, spec, "pve3", provision.MoveOptions{})
		require.NoError(w, err)
		for _, v := range w.Volumes() {
			require.Empty(w, v.Damage, v.ID)
		}
	})
}

func TestMoveThatFailsLeavesTheVMAsItWas(t *testing.T) {
	t.Parallel()
	for name, c := range moveCases() {
		t.Run(name, func(t *testing.T) {
			unlessSampled(t, name, "offline")
			inWorld(t, demo(), func(w *world) {
				w.settledOn("pve2", c.spec)
				was := w.only()
				w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: moveVMPath, FailTask: "the cable was pulled"})
				_, err := w.provisioner().Move(w.ctx, c.spec, "pve3", c.opts)
				require.ErrorContains(w, err, "the cable was pulled")
				require.False(w, provision.IsPermanent(err))
				require.Equal(w, 1, w.count(http.MethodPost, moveVMPath))
				w.requireWhole(was, "pve2", c.spec)
			})
		})
	}
}

func TestMoveBringsBackAVMThatDoesNotStartThere(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(localSeed, localDataDisk)
		w.settledOn("pve2", spec)
		was := w.only()
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: "/nodes/pve3/qemu/*/status/start", FailTask: "QEMU exited with code 1"})
		_, err := w.provisioner().Move(w.ctx, spec, "pve3", provision.MoveOptions{Offline: true})
		require.ErrorContains(w, err, "QEMU exited")
		w.requireWhole(was, "pve2", spec)
	})
}

func TestMoveWaitsForAGuestToReadItsSeed(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web(localSeed, on("pve2")))
		began := time.Now()
		_, err := w.provisioner().Move(w.ctx, web(localSeed), "pve3", provision.MoveOptions{})
		require.NoError(w, err)
		require.InDelta(w, 120, time.Since(began).Seconds(), 15)
	})
}

func TestMoveThatWasKilledIsClearedUpByEnsure(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(localSeed)
		w.settledOn("pve2", spec)
		was := w.only()
		ctx, p, kill := w.mortal()
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: moveVMPath, Nth: 1, Status: 500, Hook: func(proxmoxtest.Request) { kill() }})
		_, err := p.Move(ctx, spec, "pve3", provision.MoveOptions{Offline: true})
		require.Error(w, err)
		require.False(w, w.only().Running)

		strays, err := w.provisioner().Sweep(w.ctx, provision.SweepOptions{Remove: true})
		require.NoError(w, err)
		require.Empty(w, strays, "the seed is only out of its drive")
		plan, err := w.provisioner().Plan(w.ctx, spec)
		require.NoError(w, err)
		require.Contains(w, plan.String(), "move to pve3")
		w.ensure(spec)
		w.requireWhole(was, "pve2", spec)
	})
}

func TestMoveGoesOnBesideEnsure(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(localSeed, localDataDisk)
		w.settledOn("pve2", spec)
		was := w.only()
		var wg sync.WaitGroup
		var ensured error
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: shutdownPath, Nth: 1, After: true, Hook: func(proxmoxtest.Request) {
			wg.Go(func() { _, ensured = w.provisioner().Ensure(w.ctx, spec) })
		}})
		_, err := w.provisioner().Move(w.ctx, spec, "pve3", provision.MoveOptions{Offline: true})
		wg.Wait()
		require.NoError(w, err)
		require.NoError(w, ensured)
		require.Equal(w, 1, w.count(http.MethodPost, shutdownPath))
		w.requireWhole(was, "pve3", spec)
	})
}

func TestMovesOfTwoMembersNeverEndOnOneNode(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		var specs []provision.Spec
		for _, node := range []string{"pve1", "pve2"} {
			spec := web(named("db-"+node), localSeed)
			spec.Placement.Group, spec.Placement.Affinity = "db", placement.HardAntiAffinity
			w.settledOn(node, spec)
			specs = append(specs, spec)
		}
		var wg sync.WaitGroup
		for _, spec := range specs {
			wg.Go(func() { _, _ = w.provisioner().Move(w.ctx, spec, "pve3", provision.MoveOptions{}) }) // one at least is refused
		}
		wg.Wait()
		require.NotEqual(w, w.made()[0].Node, w.made()[1].Node)
		require.Len(w, w.seeds(), 2)
	})
}
