package provision_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const poolSize = 100 * disks.GiB

func smallPool(cfg *proxmoxtest.Config) {
	cfg.Storages[1].SizeBytes = int64(poolSize)
	withRawImage(cfg)
	templateHas("ide2", "")(cfg)
}

func (w *world) leaveFree(free disks.Size) {
	require.NoError(w, w.SetStorageUsed("local-lvm", int64(poolSize-free)))
}

// fillDuring has others take the room once the first such request has passed the check before it.
func (w *world) fillDuring(path string) {
	w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: path, Nth: 1, Hook: func(proxmoxtest.Request) {
		w.leaveFree(disks.KiB)
	}})
}

func TestACopyIsNotBegunWithoutRoom(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]func(*proxmoxtest.Config){"ordinary": smallPool, "live": withoutZeroing(smallPool)} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(edit), func(w *world) {
				w.leaveFree(2 * disks.GiB)
				spec := web(fromRawFile, func(s *provision.Spec) { s.Disks[0].Size = 0 })
				_, err := w.provisioner().Ensure(w.ctx, spec)
				require.ErrorIs(w, err, proxmox.ErrNoSpace)
				assert.False(w, provision.IsPermanent(err))
				assert.Empty(w, w.damaged())

				w.leaveFree(10 * disks.GiB)
				w.ensure(spec)
				assert.Empty(w, w.damaged())
			})
		})
	}
}

func TestACopyThatFillsThePoolNeverBecomesAVM(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		path string
		edit func(*provision.Spec)
	}{"an import": {configPath, fromRawFile}, "a full clone": {clonePath, onThin}} {
		spec := web(c.edit, on("pve1"))
		requireSound := func(w *world) {
			w.leaveFree(poolSize)
			w.RefreshStatistics()
			w.ensure(spec)
			assert.Empty(w, w.damaged())
			w.requireTidy()
		}
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(smallPool), func(w *world) {
				w.fillDuring(c.path)
				_, err := w.provisioner().Ensure(w.ctx, spec)
				require.Error(w, err)
				assert.False(w, provision.IsPermanent(err), err)
				assert.Contains(w, w.warnings(), "local-lvm filled up while")
				assert.Empty(w, w.damaged())
				requireSound(w)
			})
		})
		t.Run(name+", after a crash, when the pool has room again", func(t *testing.T) {
			inWorld(t, demo(smallPool), func(w *world) {
				ctx, p, kill := w.mortal()
				w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: c.path, Nth: 1, After: true, Hook: func(proxmoxtest.Request) {
					w.leaveFree(disks.KiB)
					kill()
				}})
				_, err := p.Ensure(ctx, spec)
				require.ErrorIs(w, err, context.Canceled)
				time.Sleep(2 * time.Minute)
				require.Len(w, w.damaged(), 1)
				requireSound(w)
			})
		})
		t.Run(name+" that was too short to have stalled is kept", func(t *testing.T) {
			inWorld(t, demo(smallPool), func(w *world) {
				w.killAfter(http.MethodPost, c.path, spec)
				time.Sleep(time.Hour)
				requireSound(w)
				assert.Equal(w, 1, w.count(http.MethodPost, c.path))
			})
		})
	}
}

func TestALongCopyThatIsWatchedIsKept(t *testing.T) {
	t.Parallel()
	cfg := demo(smallPool, func(cfg *proxmoxtest.Config) {
		cfg.Timing.Tasks = map[string]time.Duration{"qmclone": 90 * time.Second}
	})
	inWorld(t, cfg, func(w *world) {
		w.ensure(web(onThin))
		_, err := w.reconcile((*provision.Provisioner).Reconcile, web(onThin, named("web-2")), true)
		require.NoError(w, err)
		assert.Equal(w, 2, w.count(http.MethodPost, clonePath))
	})
}

func TestTheDiskOfABuiltVMIsNotMovedWithoutRoomAndIsReportedIfThePoolFills(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(smallPool), func(w *world) {
		w.ensure(web(poweredOff))
		moved := web(poweredOff, onThin)
		w.leaveFree(10 * disks.GiB)
		w.RefreshStatistics()
		require.Empty(w, writes(w.requests(func() {
			_, err := w.provisioner().Ensure(w.ctx, moved)
			require.ErrorIs(w, err, proxmox.ErrNoSpace)
		})))

		w.leaveFree(poolSize)
		w.fillDuring("/nodes/*/qemu/*/move_disk")
		for range 2 {
			_, err := w.provisioner().Ensure(w.ctx, moved)
			require.ErrorIs(w, err, provision.ErrUnsafeCopy)
			w.leaveFree(poolSize)
		}
		_, err := w.provisioner().Plan(w.ctx, moved)
		require.ErrorIs(w, err, provision.ErrUnsafeCopy)
		assert.Len(w, w.damaged(), 1, "the only copy of the data is kept")
	})
}

func TestAVMThatWasTakenOverIsReportedAndNotBegunAgainIfThePoolFills(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(smallPool), func(w *world) {
		w.addOldVM(false)
		w.adopt(adoption(provision.AdoptedUnbuilt))
		w.fillDuring("/nodes/*/qemu/*/move_disk")
		_, err := w.provisioner().Ensure(w.ctx, web(onThin))
		require.ErrorIs(w, err, provision.ErrUnsafeCopy)
		assert.Equal(w, oldRef.ID, w.only().VMID)
		assert.False(w, w.only().Running)
	})
}
