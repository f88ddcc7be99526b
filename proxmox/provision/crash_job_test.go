package provision_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// jobTrial prepares the cluster, and returns the call to disturb with the check that follows its second run.
type jobTrial func(*world) (do func(context.Context, *provision.Provisioner) error, check func())

func moveTrial(c moveCase) jobTrial {
	return func(w *world) (func(context.Context, *provision.Provisioner) error, func()) {
		w.settledOn("pve2", c.spec)
		was := w.only()
		return func(ctx context.Context, p *provision.Provisioner) error {
			_, err := p.Move(ctx, c.spec, "pve3", c.opts)
			return err
		}, func() { w.requireWhole(was, "pve3", c.spec) }
	}
}

func restoreTrial(spec provision.Spec, gone, taken bool) jobTrial {
	return func(w *world) (func(context.Context, *provision.Provisioner) error, func()) {
		vm := w.settledOn("pve2", spec)
		was, b := w.only(), w.archive(spec)
		if gone {
			require.NoError(w, w.provisioner().Destroy(w.ctx, spec))
		}
		if taken {
			require.NoError(w, w.AddVM(stranger(vm.Ref.ID, "other")))
			w.before = w.VMs()
		}
		return func(ctx context.Context, p *provision.Provisioner) error {
				_, err := p.Restore(ctx, spec, b.ID, provision.RestoreOptions{Overwrite: !gone})
				return err
			}, func() {
				require.Equal(w, was.Config["scsi2"], w.requireRestored(was, spec).Config["scsi2"])
				w.only()
				w.requireTidy()
				require.Len(w, w.seeds(), 1)
			}
	}
}

func jobTrials() map[string]jobTrial {
	trials := map[string]jobTrial{
		"restore in place":          restoreTrial(web(scratchDisk, keepingPower), false, false),
		"restore in place under HA": restoreTrial(web(haManaged), false, false),
		"restore at the old VMID":   restoreTrial(web(localSeed), true, false),
		"restore at another VMID":   restoreTrial(web(localSeed), true, true),
		"back up": func(w *world) (func(context.Context, *provision.Provisioner) error, func()) {
			w.ensure(web())
			return func(ctx context.Context, p *provision.Provisioner) error {
					_, err := p.Backup(ctx, web(), "local", provision.BackupOptions{Label: "nightly"})
					return err
				}, func() {
					backups, err := w.provisioner().Backups(w.ctx, web())
					require.NoError(w, err)
					require.Len(w, backups, 1)
				}
		},
		"release a member": func(w *world) (func(context.Context, *provision.Provisioner) error, func()) {
			stays, leaves := w.ensure(dbMember(0)), w.ensure(dbMember(1))
			return func(ctx context.Context, p *provision.Provisioner) error {
					return p.Release(ctx, dbMember(1), provision.ReleaseOptions{})
				}, func() {
					vm, _ := w.VM(leaves.Ref.ID)
					require.NotContains(w, vm.Config["description"]+vm.Config["tags"], "pvekit")
					w.requireHARule(stays)
				}
		},
		"join an HA rule, with PowerKeep": func(w *world) (func(context.Context, *provision.Provisioner) error, func()) {
			first, spec := w.ensure(dbMember(0)), dbMember(1)
			spec.Power = provision.PowerKeep
			var second provision.VM
			return func(ctx context.Context, p *provision.Provisioner) (err error) {
					second, err = p.Ensure(ctx, spec)
					return err
				}, func() {
					time.Sleep(time.Minute)
					vm, _ := w.VM(second.Ref.ID)
					require.True(w, vm.Running)
					w.requireHARule(first, second)
				}
		},
		"shut down and destroy": func(w *world) (func(context.Context, *provision.Provisioner) error, func()) {
			spec := web(func(s *provision.Spec) { s.Shutdown.BeforeDestroy = true })
			w.ensure(spec)
			return func(ctx context.Context, p *provision.Provisioner) error { return p.Destroy(ctx, spec) }, func() {
				require.Empty(w, w.made())
				require.Zero(w, w.count(http.MethodPost, cutPowerPath))
				w.requireTidy()
			}
		},
	}
	for name, c := range moveCases() {
		trials["move, "+name] = moveTrial(c)
	}
	return trials
}

// run lets disturb have the first go, and then has a new provisioner finish the job.
func (tr jobTrial) run(t *testing.T, disturb func(*world, func(context.Context, *provision.Provisioner) error)) {
	inWorld(t, demo(func(cfg *proxmoxtest.Config) { cfg.NoTLS = true }), func(w *world) {
		do, check := tr(w)
		disturb(w, do)
		w.ClearFaults()
		require.NoError(w, do(w.ctx, w.provisioner()))
		check()
	})
}

// TestEveryCrashOfAJobConverges is TestEveryCrashConverges for the calls that move, release, back up and restore.
func TestEveryCrashOfAJobConverges(t *testing.T) {
	t.Parallel()
	everything := os.Getenv("PVEKIT_SWEEP") == "all"
	full, random := everything || os.Getenv("PVEKIT_FULL") != "", rand.New(rand.NewPCG(7, 7))
	trials, cases := jobTrials(), 0
	for i, name := range slices.Sorted(maps.Keys(trials)) {
		if !full && i%4 != 0 {
			continue
		}
		var requests []proxmoxtest.Request
		t.Run(name, func(t *testing.T) {
			trials[name].run(t, func(w *world, do func(context.Context, *provision.Provisioner) error) {
				requests = w.requests(func() { require.NoError(w, do(w.ctx, w.provisioner())) })
			})
		})
		crashes := slices.DeleteFunc(crashesAt(requests), func(c crash) bool { return !everything && !c.write })
		random.Shuffle(len(crashes), func(i, j int) { crashes[i], crashes[j] = crashes[j], crashes[i] })
		switch {
		case !full:
			crashes = crashes[:min(len(crashes), 1)]
		case !everything:
			crashes = crashes[:len(crashes)/2]
		}
		cases += len(crashes)
		for _, c := range crashes {
			t.Run(fmt.Sprintf("%s/request %d %s", name, c.nth, c.faultKind), func(t *testing.T) {
				t.Parallel()
				trials[name].run(t, func(w *world, do func(context.Context, *provision.Provisioner) error) {
					ctx, p, kill := w.mortal()
					w.AddFault(c.at(c.nth, kill))
					_ = do(ctx, p) // it may well cope; what counts is the state after the next run
					require.NoError(w, w.ctx.Err(), "the run hung")
				})
			})
		}
	}
	t.Logf("%d cases", cases)
}
