package provision_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func apps(prefix string, count int, edits ...containerEdit) (specs []provision.ContainerSpec) {
	for i := range count {
		spec := app(edits...)
		spec.Name, spec.Mounts, spec.Cores = fmt.Sprint(prefix, "-", i), nil, 0
		specs = append(specs, spec)
	}
	return specs
}

func containerTasksTake(d time.Duration) func(*proxmoxtest.Config) {
	return func(cfg *proxmoxtest.Config) {
		cfg.Timing.Tasks = map[string]time.Duration{"vzclone": d, "vzcreate": d}
	}
}

// untilDone calls a step function until it is done, and fails on any error.
func untilDone(keepProgress bool, step func(provision.Progress) (provision.Status, error)) error {
	var progress provision.Progress
	for {
		status, err := step(progress)
		if err != nil || status.Phase == provision.PhaseDone {
			return err
		}
		if keepProgress {
			progress = status.Progress
		}
		time.Sleep(status.RetryAfter)
	}
}

// atOnce gives each list of specs to a process of its own.
func (w *world) atOnce(lists [][]provision.ContainerSpec, run func(*provision.Containers, []provision.ContainerSpec)) {
	var wg sync.WaitGroup
	for _, specs := range lists {
		c := w.containers()
		wg.Go(func() { run(c, specs) })
	}
	wg.Wait()
}

func (w *world) ensureAllContainers(c *provision.Containers, specs []provision.ContainerSpec) {
	for _, r := range c.EnsureAll(w.ctx, specs) {
		assert.NoError(w, r.Err)
	}
}

func (w *world) requireRunningContainers(count int) {
	w.Helper()
	w.requireTidy()
	names := map[string]bool{}
	for _, ct := range w.made() {
		names[ct.Config["hostname"]] = true
		assert.True(w, ct.Running)
	}
	require.Len(w, w.made(), count)
	require.Len(w, names, count)
}

func TestTwentyClonesOfOneContainerTemplateFromTwoProcessesAllSucceed(t *testing.T) {
	t.Parallel()
	narrow := func(s *provision.ContainerSpec) { s.VMIDRange = provision.Range{First: 100, Last: 121} }
	for name, c := range map[string]struct {
		cloneTime time.Duration
		lists     [][]provision.ContainerSpec
		reconcile bool
		full      bool // only with PVEKIT_FULL
	}{
		"ten each":                      {time.Second, [][]provision.ContainerSpec{apps("a", 10, asClone), apps("b", 10, asClone)}, false, false},
		"the same twenty":               {time.Second, [][]provision.ContainerSpec{apps("a", 20, asClone), apps("a", 20, asClone)}, false, true},
		"for over an hour, in few IDs":  {4 * time.Minute, [][]provision.ContainerSpec{apps("a", 10, asClone, narrow), apps("b", 10, asClone, narrow)}, false, true},
		"by Reconcile, for ten minutes": {30 * time.Second, [][]provision.ContainerSpec{apps("a", 10, asClone), apps("b", 10, asClone)}, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			if c.full && !fullRun() {
				t.Skip("set PVEKIT_FULL=1")
			}
			inWorld(t, containerDemo(containerTasksTake(c.cloneTime)), func(w *world) {
				run := w.ensureAllContainers
				if c.reconcile {
					run = w.reconcileAllContainers
				}
				w.atOnce(c.lists, run)
				w.requireRunningContainers(20)
			})
		})
	}
}

// reconcileAllContainers keeps the progress of every other container.
func (w *world) reconcileAllContainers(c *provision.Containers, specs []provision.ContainerSpec) {
	var wg sync.WaitGroup
	for i, spec := range specs {
		wg.Go(func() {
			assert.NoError(w, untilDone(i%2 == 0, func(at provision.Progress) (provision.Status, error) { return c.Reconcile(w.ctx, spec, at) }))
		})
	}
	wg.Wait()
}

func TestRivalsMakeOneContainerAndFetchItsArchiveOnce(t *testing.T) {
	t.Parallel()
	appliance := func(s *provision.ContainerSpec) { s.Source = provision.Archive{Appliance: "alpine-3.22-default"} }
	for name, source := range map[string]containerEdit{"appliance": appliance, "clone": asClone} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, containerDemo(containerTasksTake(3*time.Second)), func(w *world) {
				specs := apps("a", 3, source)
				w.atOnce([][]provision.ContainerSpec{specs, specs}, w.ensureAllContainers)
				w.requireRunningContainers(3)
				assert.LessOrEqual(w, w.count(http.MethodPost, "/nodes/*/aplinfo"), 2, "at most once for each process")
				w.atOnce([][]provision.ContainerSpec{specs, specs}, func(c *provision.Containers, specs []provision.ContainerSpec) {
					for _, spec := range specs {
						assert.NoError(w, c.Destroy(w.ctx, spec))
					}
				})
				w.requireRunningContainers(0)
			})
		})
	}
}

func TestReconcileWaitsItsTurnToCloneAContainer(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(containerTasksTake(10*time.Second)), func(w *world) {
		w.atOnce([][]provision.ContainerSpec{apps("a", 2, asClone), apps("b", 1, asClone)}, w.reconcileAllContainers)
		w.requireRunningContainers(3)
	})
}

func TestVMsAndContainersOfOneGroupKeepApartAcrossProcesses(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(containerTasksTake(3*time.Second), slowClones), func(w *world) {
		rules := placement.Rules{Group: "g", Affinity: placement.HardAntiAffinity}
		var wg sync.WaitGroup
		for i := range 2 {
			name := fmt.Sprint("same-", i)
			wg.Go(func() { w.ensure(web(named(name), func(s *provision.Spec) { s.Placement = rules })) })
			wg.Go(func() { w.ensureContainer(app(func(s *provision.ContainerSpec) { s.Name, s.Placement = name, rules })) })
		}
		wg.Wait()
		var nodes []string
		for _, guest := range w.made() {
			nodes = append(nodes, guest.Node)
		}
		assert.ElementsMatch(w, []string{"pve1", "pve2", "pve3", "pve4"}, nodes)

		require.NoError(w, w.containers().Destroy(w.ctx, provision.ContainerSpec{Name: "same-0"}))
		assert.Len(w, w.seeds(), 2, "the seed of the VM of that name stays")
		require.NoError(w, w.provisioner().Destroy(w.ctx, provision.Spec{Name: "same-1"}))
		left := w.made()
		require.Len(w, left, 2)
		assert.True(w, slices.ContainsFunc(left, func(g proxmoxtest.VM) bool { return g.Config["name"] == "same-0" }))
		assert.True(w, slices.ContainsFunc(left, func(g proxmoxtest.VM) bool { return g.Config["hostname"] == "same-1" }))
	})
}

func TestAContainerTemplateThatAKilledCloneLeftLockedIsReported(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		w.AddFault(proxmoxtest.Fault{Path: containerClonePath, Nth: 1, KillTask: true})
		_, err := w.containers().Ensure(w.ctx, app(asClone))
		require.ErrorIs(w, err, provision.ErrLeftoverLock)

		other := app(asClone, func(s *provision.ContainerSpec) { s.Name = "other" })
		_, err = w.containers().Ensure(w.ctx, other)
		require.ErrorIs(w, err, provision.ErrLeftoverLock)
		assert.ErrorContains(w, err, "pct unlock 9100")
		report, err := w.containers().Preflight(w.ctx, other)
		require.NoError(w, err)
		assert.False(w, report.OK())
		assert.Contains(w, report.String(), "pct unlock 9100")

		require.NoError(w, w.UnlockVM(containerTemplateID))
		w.ensureContainer(other)
	})
}

func TestAContainerThatIsBeingRestoredIsNeitherGoneNorMadeAgain(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(slowContainerRestore), func(w *world) {
		spec, ref := w.beginContainerRestore()

		_, err := w.containers().Get(w.ctx, spec)
		assert.ErrorIs(w, err, proxmox.ErrLocked)
		assert.Equal(w, ref.ID, w.ensureContainer(spec).Ref.ID)
		w.only()
	})
}

func TestAContainerIsNotWrittenToUntilItsCreateTaskHasEnded(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(containerTasksTake(20*time.Second)), func(w *world) {
		ctx, cancel := context.WithTimeout(w.ctx, 5*time.Second)
		defer cancel()
		_, err := w.containers().Ensure(ctx, app())
		require.ErrorIs(w, err, context.DeadlineExceeded)
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPut, Path: containerConfigPath, Hook: func(proxmoxtest.Request) {
			assert.False(w, w.Tasks()[0].Ended.IsZero())
		}})
		w.ensureContainer(app())
		assert.Equal(w, 1, w.count(http.MethodPost, containerCreatePath))
	})
}

func slowContainerRestore(cfg *proxmoxtest.Config) {
	cfg.Timing.Tasks = map[string]time.Duration{"vzrestore": time.Minute}
	cfg.Storages = append(cfg.Storages, proxmoxtest.Storage{Name: "backups", Type: proxmoxtest.StorageNFS, Content: []string{"backup"}})
}

// beginContainerRestore makes a container, and returns while its backup is being restored over it.
func (w *world) beginContainerRestore() (provision.ContainerSpec, proxmox.ContainerRef) {
	spec := app(func(s *provision.ContainerSpec) { s.Mounts, s.Power, s.VMID = nil, provision.PowerOff, 200 })
	ref, client := proxmox.ContainerRef(w.ensureContainer(spec).Ref), w.client()
	spec.VMID = 0 // so that it lies outside the window
	w.await(client.Containers.Backup(w.ctx, ref, "backups", proxmox.BackupOptions{}))
	backups, err := client.Storage.Volumes(w.ctx, ref.Node, "backups", proxmox.VolumeOptions{Content: proxmox.ContentBackup})
	require.NoError(w, err)
	_, err = client.Containers.Restore(w.ctx, ref, backups[0].ID, "ceph-ct", proxmox.RestoreContainerOptions{Overwrite: true})
	require.NoError(w, err)
	time.Sleep(20 * time.Second)
	return spec, ref
}
