package provision_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// failsToStartWith fails each start while the VM has that many cores, for a reason that no dry run can know.
func (w *world) failsToStartWith(cores string) {
	var bad atomic.Bool
	w.AddFault(proxmoxtest.Fault{FailTask: "QEMU exited with code 1", Match: func(r proxmoxtest.Request) bool {
		if r.Is(http.MethodPut, configPath) && r.Params.Has("cores") {
			bad.Store(r.Params.Get("cores") == cores)
		}
		return r.Is(http.MethodPost, startPath) && bad.Load()
	}})
}

func TestAVMRunsOnItsOldConfigAfterAChangeThatFails(t *testing.T) {
	t.Parallel()
	spec := web(restartingFor(4), func(s *provision.Spec) { s.Disks[0].Options.Cache, s.Disks[0].Size = disks.CacheNone, 30*disks.GiB })
	reconcile := func(keepProgress bool) func(*world) error {
		return func(w *world) (err error) {
			var status provision.Status
			for err == nil || !strings.Contains(err.Error(), "old config") {
				time.Sleep(max(status.RetryAfter, 10*time.Second))
				if !keepProgress {
					status.Progress = ""
				}
				status, err = w.provisioner().Reconcile(w.ctx, spec, status.Progress)
				require.NoError(w, w.ctx.Err())
			}
			return err
		}
	}
	for name, drive := range map[string]func(*world) error{
		"Ensure": func(w *world) error {
			_, err := w.provisioner().Ensure(w.ctx, spec)
			assert.True(w, provision.IsPermanent(err))
			return err
		},
		"Ensure whose context ends": func(w *world) error {
			ctx, cancel := context.WithTimeout(w.ctx, 30*time.Second)
			defer cancel()
			_, err := w.provisioner().Ensure(ctx, spec)
			assert.ErrorIs(w, err, context.DeadlineExceeded)
			return err
		},
		"Ensure after a crash": func(w *world) error {
			w.killAfter(http.MethodPost, shutdownPath, spec)
			_, err := w.provisioner().Ensure(w.ctx, spec)
			return err
		},
		"Reconcile": reconcile(true), "Reconcile without progress": reconcile(false),
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				ref := w.ensure(web()).Ref
				w.failsToStartWith("4")
				assert.ErrorContains(w, drive(w), "it runs on its old config")
				vm := w.vm(ref)
				assert.True(w, vm.Running)
				assert.Equal(w, "2", vm.Config["cores"])
				assert.NotContains(w, vm.Config["scsi0"], "cache=")
				assert.Contains(w, vm.Config["scsi0"], "size=30G")
				assert.NotContains(w, vm.Config["description"], "undo.")
				w.requireTidy()
			})
		})
	}
}

func TestAVMRunsAgainAfterTheServerRefusesTheChange(t *testing.T) {
	t.Parallel()
	for _, underHA := range []*proxmox.HAResource{nil, {}} {
		inWorld(t, demo(func(cfg *proxmoxtest.Config) { cfg.Timing.HA = 10 * time.Second }), func(w *world) {
			ha := func(s *provision.Spec) { s.HA = underHA }
			ref := w.ensure(web(ha)).Ref
			w.AddFault(proxmoxtest.Fault{
				Path: configPath, Match: func(r proxmoxtest.Request) bool { return r.Params.Get("cores") == "4" },
				Status: http.StatusForbidden, Message: "Permission check failed",
			})
			_, err := w.provisioner().Ensure(w.ctx, web(ha, restartingFor(4)))
			assert.ErrorIs(w, err, proxmox.ErrPermission)
			time.Sleep(time.Minute)
			assert.True(w, w.vm(ref).Running)
			w.requireSettled(web(ha))
		})
	}
}

func TestTwoSpecsDoNotRestartAVMWithoutEnd(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		ref := w.ensure(web()).Ref
		var err error
		for i := 0; err == nil; i++ {
			require.Less(w, i, 10)
			_, err = w.provisioner().Ensure(w.ctx, web(restartingFor(4+i%2)))
		}
		assert.ErrorContains(w, err, "another caller with another spec")
		assert.False(w, provision.IsPermanent(err))
		assert.True(w, w.vm(ref).Running)

		w.ensure(web(restartingFor(8))) // another change is not held back
		time.Sleep(time.Hour)
		w.ensure(web(restartingFor(4)))
	})
}

func TestAFailedHotPlugGivesTheServersError(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web())
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPut, Path: configPath, FailHotplug: "no free PCI slot"})
		_, err := w.provisioner().Ensure(w.ctx, web(func(s *provision.Spec) { s.NICs = map[int]proxmox.NIC{1: {Bridge: "vmbr0"}} }))
		assert.ErrorContains(w, err, "no free PCI slot")
		assert.ErrorIs(w, err, proxmox.ErrHotplugFailed)
		assert.False(w, provision.IsPermanent(err))
		assert.NotErrorIs(w, err, provision.ErrNeedsRestart)
		w.requireTidy()
	})
}

func TestHAIsAskedAgainWhenItHasForgottenAStop(t *testing.T) {
	t.Parallel()
	for offset := range 10 {
		inWorld(t, demo(func(cfg *proxmoxtest.Config) { cfg.Timing.HA = 10 * time.Second }), func(w *world) {
			w.ensure(web(func(s *provision.Spec) { s.HA = &proxmox.HAResource{} }))
			time.Sleep(time.Duration(offset) * 3 * time.Second)
			require.NoError(w, w.provisioner().Destroy(w.ctx, web()))
			assert.Empty(w, w.made())
			assert.LessOrEqual(w, w.count(http.MethodPost, "/nodes/*/qemu/*/status/stop"), 2)
		})
	}
}

func TestAVMUnderDisarmedHAIsSettled(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(func(s *provision.Spec) { s.HA = &proxmox.HAResource{} })
		w.ensure(spec)
		w.SetHADisarmed(true)
		time.Sleep(time.Minute)
		w.requireSettled(spec)
	})
}

func TestAStoppedVMNeedsNoRestartWhileItIsBackedUp(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withBackups), func(w *world) {
		ref := w.ensure(web(poweredOff)).Ref
		w.SetTiming(proxmoxtest.Timing{Task: time.Second, Tasks: map[string]time.Duration{"vzdump": time.Minute}})
		w.post("/nodes/"+ref.Node+"/vzdump", url.Values{"vmid": {strconv.Itoa(ref.ID)}, "storage": {"vault"}})
		time.Sleep(10 * time.Second)
		assert.Equal(w, 4, w.ensure(web(func(s *provision.Spec) { s.Cores = 4 })).Cores)
	})
}

const shutdownPath = "/nodes/*/qemu/*/status/shutdown"

func TestAVMIsPutBackWhereverAnEarlierCallDied(t *testing.T) {
	t.Parallel()
	spec := web(restartingFor(4))
	killAfterSetting := func(w *world, cores string) {
		ctx, p, kill := w.mortal()
		w.AddFault(proxmoxtest.Fault{
			Method: http.MethodPut, Path: configPath, Nth: 1, After: true, Hook: func(proxmoxtest.Request) { kill() },
			Match: func(r proxmoxtest.Request) bool { return r.Params.Get("cores") == cores },
		})
		_, err := p.Ensure(ctx, spec)
		require.ErrorContains(w, err, "may still be down")
	}
	for name, die := range map[string]func(*world){
		"hours ago, before the shutdown": func(w *world) {
			w.killAfter(http.MethodPut, configPath, spec)
			time.Sleep(2 * time.Hour)
		},
		"hours ago, after the change": func(w *world) {
			killAfterSetting(w, "4")
			time.Sleep(2 * time.Hour)
		},
		"with another spec": func(w *world) {
			w.killAfter(http.MethodPost, shutdownPath, web(restartingFor(2), func(s *provision.Spec) { s.MemoryMiB = 4096 }))
		},
		"while it put the VM back": func(w *world) { killAfterSetting(w, "2") },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				ref := w.ensure(web()).Ref
				w.failsToStartWith("4")
				die(w)
				_, err := w.provisioner().Ensure(w.ctx, spec)
				assert.ErrorContains(w, err, "it runs on its old config")
				assert.True(w, w.vm(ref).Running)
			})
		})
	}
}

func TestPuttingBackKeepsWhatAnOperatorHasSetSince(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		ref := w.ensure(web()).Ref
		w.killAfter(http.MethodPost, shutdownPath, web(restartingFor(4)))
		time.Sleep(2 * time.Hour)
		w.setByHand(ref, "cores", "3")
		_, err := w.provisioner().Ensure(w.ctx, web(restartingFor(4000)))
		require.ErrorIs(w, err, proxmox.ErrInvalid)
		assert.True(w, w.vm(ref).Running)
		assert.Equal(w, "3", w.vm(ref).Config["cores"])
	})
}

func TestAVMIsPutBackWhenItsShutdownEndsBetweenTwoReads(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(func(cfg *proxmoxtest.Config) {
		cfg.Timing.Tasks = map[string]time.Duration{"qmshutdown": 5 * time.Second}
	}), func(w *world) {
		ref := w.ensure(web()).Ref
		ctx, cancel := context.WithCancel(w.ctx)
		w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/tasks/*/status", Nth: 1, Hook: func(proxmoxtest.Request) {
			w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/tasks", Nth: 1, Delay: 8 * time.Second})
			cancel()
		}})
		_, err := w.provisioner().Ensure(ctx, web(restartingFor(4)))
		assert.ErrorContains(w, err, "it runs on its old config")
		assert.True(w, w.vm(ref).Running)
	})
}

func TestAnErrorAfterTheStartDoesNotSayThatTheOldConfigIsBack(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		ref := w.ensure(web()).Ref
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: "/cluster/ha/resources", Status: http.StatusForbidden, Message: "Permission check failed"})
		_, err := w.provisioner().Ensure(w.ctx, web(restartingFor(4), func(s *provision.Spec) { s.HA = &proxmox.HAResource{} }))
		require.ErrorIs(w, err, proxmox.ErrPermission)
		require.Equal(w, "4", w.vm(ref).Config["cores"])
		assert.NotContains(w, err.Error(), "old config")
	})
}

// clockBehind makes the cluster's clock seem behind the caller's, in its dates and in its lists of tasks.
func clockBehind(by time.Duration) proxmox.Option {
	started := regexp.MustCompile(`:[0-9A-F]{8}:ha(stop|start):`)
	shift := func(text string, by time.Duration) string {
		return started.ReplaceAllStringFunc(text, func(field string) string {
			seconds, _ := strconv.ParseInt(field[1:9], 16, 64)
			return fmt.Sprintf(":%08X%s", seconds+int64(by.Seconds()), field[9:])
		})
	}
	return proxmox.WithRoundTripper(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(r)
			if err != nil || !strings.HasSuffix(r.URL.Path, "/tasks") {
				return resp, err
			}
			defer resp.Body.Close()
			body, err := io.ReadAll(resp.Body)
			shifted := *resp
			shifted.Body = io.NopCloser(strings.NewReader(shift(string(body), -by)))
			shifted.Header.Set("Date", time.Now().Add(-by).UTC().Format(http.TimeFormat))
			return &shifted, err
		})
	})
}

func TestHAIsAwaitedByTheClustersClock(t *testing.T) {
	t.Parallel()
	for offset := range 3 {
		inWorld(t, demo(func(cfg *proxmoxtest.Config) { cfg.Timing.HA = 10 * time.Second }), func(w *world) {
			ha := func(s *provision.Spec) { s.HA = &proxmox.HAResource{} }
			ref := w.ensure(web(ha)).Ref
			time.Sleep(time.Minute + time.Duration(offset)*3*time.Second)
			_, err := w.provisioner(clockBehind(5*time.Minute)).Ensure(w.ctx, web(ha, restartingFor(4)))
			assert.NoError(w, err)
			time.Sleep(time.Minute)
			assert.True(w, w.vm(ref).Running)
		})
	}
}

func TestAVMIsPutBackAfterHAHasFailedToStartIt(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(func(cfg *proxmoxtest.Config) { cfg.Timing.HA = 10 * time.Second }), func(w *world) {
		ha := func(s *provision.Spec) { s.HA = &proxmox.HAResource{} }
		ref := w.ensure(web(ha)).Ref
		w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/capabilities/qemu/machines", Status: http.StatusForbidden, Message: "Permission check failed"})
		_, err := w.provisioner().Ensure(w.ctx, web(ha, restartingFor(2), func(s *provision.Spec) { s.Machine.Type = "pc-i440fx-99.0" }))
		assert.ErrorIs(w, err, proxmox.ErrHAFailed)
		assert.ErrorContains(w, err, "it runs on its old config")
		time.Sleep(time.Minute)
		assert.True(w, w.vm(ref).Running)
		w.requireSettled(web(ha))
	})
}
