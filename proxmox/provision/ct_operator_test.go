package provision_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const containerStartPath = "/nodes/*/lxc/*/status/start"

func mayRestartContainer(s *provision.ContainerSpec) { s.AllowRestart = true }

func onCeph(s *provision.ContainerSpec) {
	s.Mounts[0].Storage, s.Mounts[1].Storage = "ceph-ct", "ceph-ct"
}

func withLogs(storage string) containerEdit {
	return func(s *provision.ContainerSpec) {
		s.Mounts = append(s.Mounts, disks.MountWant{Slot: "mp1", Path: "/logs", Size: disks.GiB, Storage: storage})
	}
}

func (w *world) snapshotContainer(ct provision.VM) {
	w.Helper()
	w.await(w.client().Containers.CreateSnapshot(w.ctx, proxmox.ContainerRef(ct.Ref), "before", proxmox.SnapshotOptions{}))
}

func TestVolumesThatHaveChangedSlotsKeepTheirPaths(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		spec := app(withLogs(""), mayRestartContainer)
		id, was := w.ensureContainer(spec).Ref.ID, w.only().Config
		require.NoError(w, w.SetVMConfig(id, "mp0", was["mp1"]))
		require.NoError(w, w.SetVMConfig(id, "mp1", was["mp0"]))
		w.requireContainerRefused(w.containers(), spec, disks.ErrRefused, "is now in mp1")

		spec.Mounts[1].Slot, spec.Mounts[2].Slot = "mp1", "mp0"
		w.ensureContainer(spec)
		assert.Equal(w, []any{was["mp0"], 1}, []any{w.only().Config["mp1"], w.only().Boots})
	})
}

func TestMountsOnTwoStoragesAreBothMountedAgainAfterARollback(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		ct := w.ensureContainer(app(onCeph, func(s *provision.ContainerSpec) { s.Mounts = s.Mounts[:1] }))
		w.snapshotContainer(ct)
		spec := app(onCeph, withLogs("local-lvm"))
		w.ensureContainer(spec)
		was := w.only()
		w.await(w.client().Containers.RollbackSnapshot(w.ctx, proxmox.ContainerRef(ct.Ref), "before", proxmox.RollbackOptions{}))
		w.ensureContainer(spec)
		assert.Equal(w, []string{was.Config["mp0"], was.Config["mp1"]}, []string{w.only().Config["mp0"], w.only().Config["mp1"]})
		w.requireTidy()
	})
}

func TestAContainerIsNotStoppedToDeleteAVolumeThatASnapshotHolds(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		w.snapshotContainer(w.ensureContainer(app(onCeph)))
		for _, want := range []disks.MountWant{
			{Slot: "mp0", Storage: "local-lvm"},
			{Slot: "mp0", Volume: disks.VolumeID(volumeIn(w.only(), "mp0")), Remove: disks.Destroy},
		} {
			spec := app(mayRestartContainer, func(s *provision.ContainerSpec) { s.Mounts[1] = want })
			w.requireContainerRefused(w.containers(), spec, disks.ErrRefused, `the snapshot "before"`)
		}
	})
}

// failStartsWhile fails each start of a container whose last write of the key had the text.
func (w *world) failStartsWhile(key, text string) {
	var broken bool
	w.AddFault(proxmoxtest.Fault{Path: containerStartPath, FailTask: "injected failure", Match: func(proxmoxtest.Request) bool { return broken }})
	w.AddFault(proxmoxtest.Fault{Method: http.MethodPut, Path: containerConfigPath, Hook: func(r proxmoxtest.Request) {
		if r.Params.Has(key) || r.Params.Get("delete") == key {
			broken = strings.Contains(r.Params.Get(key), text)
		}
	}})
}

func TestAContainerThatDoesNotStartGetsItsMountOptionsBack(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		w.ensureContainer(app())
		w.failStartsWhile("mp0", "mp=/etc")
		_, err := w.containers().Ensure(w.ctx, app(mayRestartContainer, func(s *provision.ContainerSpec) {
			s.Mounts[1].Path, s.Mounts[1].Options = "/etc", disks.MountOptions{ReadOnly: new(true), Flags: []string{"noexec"}}
		}))
		assert.ErrorContains(w, err, "runs on its old config")
		assert.True(w, w.only().Running)
		assert.Contains(w, w.only().Config["mp0"], "mp=/data")
		assert.NotRegexp(w, "ro=1|noexec", w.only().Config["mp0"])
	})
}

func TestAContainerIsPutBackHoursAfterItsRestartWasCutOff(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		w.ensureContainer(app())
		spec := app(mayRestartContainer, func(s *provision.ContainerSpec) { s.SearchDomains = []string{"example.test"} })
		ctx, p, kill := w.mortal()
		w.AddFault(proxmoxtest.Fault{Path: containerStartPath, Nth: 1, Message: "injected failure", Hook: func(proxmoxtest.Request) { kill() }})
		w.failStartsWhile("searchdomain", "example")
		_, err := p.Containers().Ensure(ctx, spec)
		require.ErrorIs(w, err, context.Canceled)
		time.Sleep(65 * time.Minute)
		_, err = w.containers().Ensure(w.ctx, spec)
		assert.ErrorContains(w, err, "runs on its old config")
		assert.True(w, w.only().Running)
	})
}

func TestAReplacementDropsNoBindMountUnlessItIsNamed(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		require.NoError(w, w.SetVMConfig(w.ensureContainer(app()).Ref.ID, "mp3", "/srv,mp=/srv"))
		spec := app(func(s *provision.ContainerSpec) {
			s.Generation, s.Replacement = "2", provision.Replacement{Allow: true, DestroyDisks: []disks.Slot{"mp0"}}
		})
		w.requireContainerRefused(w.containers(), spec, provision.ErrHoldsData, "mp3")
		spec.Replacement.DestroyDisks = []disks.Slot{"mp0", "mp3"}
		w.ensureContainer(spec)
		assert.Empty(w, w.only().Config["mp3"])
	})
}

func TestAContainerIsNotGoneDuringARestoreWhoseTaskTheCallerCannotSee(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(slowContainerRestore), func(w *world) {
		spec, _ := w.beginContainerRestore()

		c := w.containers(w.token([]proxmoxtest.Grant{
			{Path: "/vms", Privileges: []string{"VM.Audit", "VM.Allocate", "VM.Backup"}},
			{Path: "/storage", Privileges: []string{"Datastore.AllocateSpace", "Datastore.Audit"}},
		}))
		_, err := c.Get(w.ctx, spec)
		assert.ErrorIs(w, err, proxmox.ErrLocked)
		_, err = c.List(w.ctx)
		assert.ErrorIs(w, err, proxmox.ErrLocked)
		assert.ErrorIs(w, c.Destroy(w.ctx, spec), proxmox.ErrLocked)
		_, err = c.Get(w.ctx, provision.ContainerSpec{Name: "other"})
		assert.ErrorIs(w, err, proxmox.ErrVMGone)
	})
}

func TestAStoppedContainerIsClonedWhileTheListSaysThatItRuns(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(func(cfg *proxmoxtest.Config) { cfg.Timing.Statistics = time.Hour }), func(w *world) {
		source := w.ensureContainer(app())
		w.RefreshStatistics()
		spec := app(func(s *provision.ContainerSpec) { s.Name, s.Source = "copy", provision.Template{VMID: source.Ref.ID} })
		w.requireContainerRefused(w.containers(), spec, proxmox.ErrRunning, "only from a snapshot")
		w.await(w.client().Containers.Stop(w.ctx, proxmox.ContainerRef(source.Ref), proxmox.StopOptions{}))
		w.ensureContainer(spec)
	})
}

func TestARunningContainerIsClonedFromItsSnapshot(t *testing.T) {
	t.Parallel()
	for name, storage := range map[string]string{"shared": "ceph-ct", "local": "local-lvm"} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, containerDemo(), func(w *world) {
				base := app(func(s *provision.ContainerSpec) { s.Mounts[0].Storage, s.Mounts[1].Storage = storage, storage })
				source := w.ensureContainer(base)
				w.snapshotContainer(source)
				base.Mounts[0].Size = 12 * disks.GiB
				w.ensureContainer(app(func(s *provision.ContainerSpec) { *s = base }, withLogs(storage)))
				was, _ := w.VM(source.Ref.ID)

				spec := app(func(s *provision.ContainerSpec) {
					s.Name, s.Source = "copy", provision.Template{VMID: source.Ref.ID, Snapshot: "nope"}
					s.Placement.Nodes = []string{otherNode(source.Ref.Node)}
				})
				w.requireContainerRefused(w.containers(), spec, proxmox.ErrNotFound, `no snapshot "nope"`)
				spec.Source = provision.Template{VMID: source.Ref.ID, Snapshot: "before"}
				w.requireContainerRefused(w.containers(), spec, disks.ErrRefused, "has 12G")
				spec.Mounts[0].Size = 0
				clone, _ := w.VM(w.ensureContainer(spec).Ref.ID)
				assert.True(w, clone.Running)
				assert.Empty(w, clone.Config["mp1"])
				assert.NotEqual(w, containerMAC(was), containerMAC(clone))
				assert.Empty(w, writes(w.requests(func() { w.ensureContainer(spec) })))
				require.NoError(w, w.containers().Destroy(w.ctx, spec))
				assert.Equal(w, was.Config, w.only().Config)
				w.requireTidy()
			})
		})
	}
}

func TestAContainerTemplateIsMadeAndDestroyedStepByStep(t *testing.T) {
	t.Parallel()
	for _, keepProgress := range []bool{true, false} {
		inWorld(t, containerDemo(containerTasksTake(3*time.Second)), func(w *world) {
			base := app(onCeph, func(s *provision.ContainerSpec) { s.Name = "base" })
			destroy := func(spec provision.ContainerSpec) error {
				return untilDone(keepProgress, func(at provision.Progress) (provision.Status, error) {
					return w.containers().ReconcileDestroy(w.ctx, spec, at)
				})
			}
			report, err := w.containers().PreflightTemplate(w.ctx, base)
			require.NoError(w, err)
			assert.Empty(w, report)
			plan, err := w.containers().PlanTemplate(w.ctx, base)
			require.NoError(w, err)
			assert.Contains(w, plan.String(), "turn it into a template")
			require.NoError(w, untilDone(keepProgress, func(at provision.Progress) (provision.Status, error) {
				return w.containers().ReconcileTemplate(w.ctx, base, at)
			}))
			assert.Contains(w, w.only().Config["mp0"], "base-")
			clone := app(func(s *provision.ContainerSpec) { s.Source = provision.Template{Name: "base"} })
			w.ensureContainer(clone)
			plan, err = w.containers().PlanNew(w.ctx, clone)
			require.NoError(w, err)
			assert.Equal(w, "Name", plan[0].Field)
			_, err = w.containers().ReconcileDestroy(w.ctx, base, "")
			assert.ErrorIs(w, err, provision.ErrVolumeInUse)
			require.NoError(w, destroy(clone))
			require.NoError(w, destroy(base))
			assert.Empty(w, w.made())
			w.requireTidy()
		})
	}
}

func TestAContainerWithASnapshotMoves(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		ct := w.ensureContainer(app(onCeph))
		w.snapshotContainer(ct)
		moved, err := w.containers().Move(w.ctx, app(onCeph, mayRestartContainer), otherNode(ct.Ref.Node), provision.MoveOptions{})
		require.NoError(w, err)
		assert.Equal(w, otherNode(ct.Ref.Node), moved.Ref.Node)
	})
}

func TestAContainerIgnoresTheProgressOfAVMOfItsName(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(slowClones), func(w *world) {
		status, err := w.provisioner().Reconcile(w.ctx, web(named("app-1")), "")
		require.NoError(w, err)
		_, err = w.containers().Reconcile(w.ctx, app(), status.Progress)
		require.NoError(w, err)
		assert.Equal(w, 1, w.count(http.MethodPost, containerCreatePath), "it has waited for the VM's clone")
	})
}

func TestAContainerOnAnOfflineNodeDoesNotKeepTheSeedOfAVMOfItsName(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		w.ensure(web(named("app-1"), on("pve1")))
		w.ensureContainer(app(func(s *provision.ContainerSpec) { s.Placement.Nodes = []string{"pve2"} }))
		require.NoError(w, w.SetNodeDown("pve2", true))
		time.Sleep(6 * time.Minute)
		assert.ErrorIs(w, w.containers().Destroy(w.ctx, app()), proxmox.ErrNodeUnreachable)
		require.NoError(w, w.provisioner().Destroy(w.ctx, web(named("app-1"))))
		assert.Empty(w, w.seeds())
	})
}

func TestAVMIsNotGivenAVolumeThatAContainerHasMounted(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		w.ensureContainer(app(func(s *provision.ContainerSpec) {
			s.Placement.Nodes, s.Mounts[1].Storage = []string{"pve1"}, "local-lvm"
		}))
		mounted := provision.Attachment{Slot: "scsi3", Volume: disks.VolumeID(volumeIn(w.only(), "mp0"))}
		_, err := w.provisioner().Ensure(w.ctx, web(on("pve1"), func(s *provision.Spec) { s.Attachments = []provision.Attachment{mounted} }))
		assert.ErrorIs(w, err, provision.ErrVolumeInUse)
		w.only()
	})
}
