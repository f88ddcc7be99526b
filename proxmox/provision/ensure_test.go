package provision_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func instant(cfg *proxmoxtest.Config) { cfg.Timing = proxmoxtest.Timing{} }

func TestASecondEnsureWritesNothingAndReadsAtMostFourTimes(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(withVMs(stranger(100, "a"), stranger(101, "b"), stranger(102, "c"))), func(w *world) {
		spec := web(within(100, 104), func(s *provision.Spec) {
			s.Tags, s.Description = []string{"Web", " blue;app"}, "notes"
			s.NICs = map[int]proxmox.NIC{0: {VLAN: 10}, 1: {Bridge: "vmbr0"}}
			s.Extra = map[string]string{"OnBoot ": "yes", "vga": "", "boot": "order=scsi0;net0"}
			s.Firmware, s.CPU.Type = provision.Firmware{SecureBoot: true, TPM: true}, "host"
		})
		vm := w.ensure(spec)
		assert.Equal(w, []string{"app", "blue", "web"}, vm.Tags)
		config := w.only().Config
		assert.Equal(w, []string{"1", "", "order=scsi0;net0", "ovmf"}, []string{config["onboot"], config["vga"], config["boot"], config["bios"]})
		assert.Contains(w, config["efidisk0"], "efitype=4m,pre-enrolled-keys=1")
		assert.Contains(w, config["tpmstate0"], "version=v2.0")

		spec.Name = " WEB-1 "
		again := w.requests(func() { assert.Equal(w, vm.Ref, w.ensure(spec).Ref) })
		assert.LessOrEqual(w, len(again), 4)
		assert.Empty(w, writes(again))
	})
}

func TestInAFleetOfFiftyAVMCostsAtMostTwentyRequestsUpToItsStart(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(instant), func(w *world) {
		w.requireOneOfEach([][]provision.Result{w.provisioner().EnsureAll(w.ctx, fleet("web", 50))}, 50)
		started, afterStart := map[string]bool{}, 0
		for _, r := range w.Requests() {
			if parts := strings.Split(r.Path, "/"); len(parts) > 4 && parts[3] == "qemu" {
				if started[parts[4]] {
					afterStart++
				}
				started[parts[4]] = started[parts[4]] || r.Is(http.MethodPost, startPath)
			}
		}
		perVM := float64(len(w.Requests())-afterStart) / 50
		w.Logf("%.1f requests for each VM up to its start, and %.1f after it", perVM, float64(afterStart)/50)
		assert.LessOrEqual(w, perVM, 20.0)
	})
}

func TestOneFailureInAFleetHidesNothingElse(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		results := w.provisioner().EnsureAll(w.ctx, []provision.Spec{
			web(named("a")),
			web(named("b_")),
			web(named("c"), func(s *provision.Spec) { s.MemoryMiB = 1 << 20 }),
			web(named("A")),
			web(named("d"), func(s *provision.Spec) { s.Source = provision.Template{Name: "nope"} }),
			web(named("e")),
		})
		for i, want := range []error{nil, proxmox.ErrInvalid, placement.ErrNoFit, proxmox.ErrInvalid, proxmox.ErrVMNotFound, nil} {
			assert.ErrorIs(w, results[i].Err, want, results[i].Name)
		}
		assert.False(w, provision.IsPermanent(results[2].Err), "room may come free")
		assert.True(w, provision.IsPermanent(results[4].Err))
		assert.Len(w, w.made(), 2)
	})
}

func TestClonesOnOneStorageAreLimitedAndALockTimeoutIsTriedAgain(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(slowClones), func(w *world) {
		w.AddFault(proxmoxtest.Fault{Path: clonePath, Nth: 2, FailTask: "cfs-lock 'storage-ceph' error: got lock request timeout"})
		p := provision.New(w.client(), owner, provision.WithStorageLimit(2))
		w.requireOneOfEach([][]provision.Result{p.EnsureAll(w.ctx, fleet("web", 6))}, 6)
		clones := slices.DeleteFunc(w.Tasks(), func(task proxmoxtest.Task) bool { return task.Type != "qmclone" })
		most := 0
		for _, a := range clones {
			most = max(most, len(slices.DeleteFunc(slices.Clone(clones), func(b proxmoxtest.Task) bool {
				return b.Started.After(a.Started) || !b.Ended.After(a.Started)
			})))
		}
		assert.Equal(w, 2, most)
	})
}

func TestACloneWithWarningsIsASuccess(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.AddFault(proxmoxtest.Fault{Path: clonePath, WarnTask: "volume is busy"})
		w.ensure(web())
		assert.Equal(w, 1, w.count(http.MethodPost, clonePath))
		assert.Contains(w, w.warnings(), "volume is busy")
	})
}

func TestASlowCloneOutlivesTheCallersDeadlineAndIsPickedUp(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(func(cfg *proxmoxtest.Config) { cfg.Timing.Tasks = map[string]time.Duration{"qmclone": 2 * time.Minute} }), func(w *world) {
		spec := web(func(s *provision.Spec) { s.Rollback = true })
		ctx, cancel := context.WithTimeout(w.ctx, time.Minute)
		defer cancel()
		_, err := w.provisioner().Ensure(ctx, spec)
		require.ErrorIs(w, err, context.DeadlineExceeded)
		assert.False(w, provision.IsPermanent(err))
		w.ensure(spec)
		assert.Equal(w, 1, w.count(http.MethodPost, clonePath))
		assert.Zero(w, w.count(http.MethodDelete, ""))
	})
}

func TestAVMStartsOnlyAfterItsDiskTasksHaveEnded(t *testing.T) {
	t.Parallel()
	slowDisks := func(cfg *proxmoxtest.Config) {
		cfg.Timing.Tasks = map[string]time.Duration{"resize": 3 * time.Second, "qmconfig": 4 * time.Second}
	}
	inWorld(t, demo(slowDisks), func(w *world) {
		image, sum := cloudImage()
		w.ServeURL(imageURL, image)
		spec := web(func(s *provision.Spec) {
			s.Source, s.Disks[0].Storage = provision.Image{URL: imageURL, Checksum: "SHA256:" + sum}, "local-lvm"
		})
		w.killAfter(http.MethodPut, "/nodes/*/qemu/*/resize", spec)
		w.ensure(spec)
		tasks := w.Tasks()
		start := tasks[len(tasks)-1]
		require.Equal(w, "qmstart", start.Type)
		for _, task := range tasks[:len(tasks)-1] {
			assert.False(w, task.Ended.After(start.Started), task.Type)
		}
		assert.Equal(w, 1, w.count(http.MethodPut, "/nodes/*/qemu/*/resize"))
	})
}

func TestAFailedTaskIsAnErrorWithItsLogAndTheVMIsKeptOrRolledBack(t *testing.T) {
	t.Parallel()
	for _, rollback := range []bool{false, true} {
		onBothVersions(t, demo(), func(w *world) {
			w.AddFault(proxmoxtest.Fault{Path: startPath, FailTask: "QEMU exited with code 1"})
			spec := web(func(s *provision.Spec) { s.Rollback = rollback })
			vm, err := w.provisioner().Ensure(w.ctx, spec)
			task, ok := errors.AsType[*proxmox.TaskError](err)
			require.True(w, ok, err)
			assert.Contains(w, strings.Join(task.Log, "\n"), "QEMU exited with code 1")
			assert.True(w, provision.IsPermanent(err))
			assert.ErrorContains(w, err, "starting")
			w.requireTidy()
			if rollback {
				assert.Empty(w, w.made())
				assert.Zero(w, vm.Ref)
				return
			}
			assert.Equal(w, vm.Ref.ID, w.only().VMID)

			spec.Rollback = true // this attempt did not make the VM
			_, err = w.provisioner().Ensure(w.ctx, spec)
			require.Error(w, err)
			w.only()
		})
	}
}

func TestAChangeThatNeedsARestartWaitsForLeave(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(), func(w *world) {
		w.ensure(web())
		spec := web(func(s *provision.Spec) { s.Cores, s.Disks[0].Size = 8, 30*disks.GiB })
		var plan provision.Plan
		var err, planErr error
		assert.Empty(w, writes(w.requests(func() {
			plan, planErr = w.provisioner().Plan(w.ctx, spec)
			_, err = w.provisioner().Ensure(w.ctx, spec)
		})))
		require.NoError(w, planErr)
		assert.Equal(w, "cores: \"2\" -> \"8\" (needs a restart)\nscsi0: grow to 30G (in place)", plan.String())
		assert.ErrorIs(w, err, provision.ErrNeedsRestart)
		assert.True(w, provision.IsPermanent(err))

		spec.Cores = 2
		w.ensure(spec)
		assert.Equal(w, 1, w.only().Boots)
		spec.Cores, spec.AllowRestart = 8, true
		w.ensure(spec)
		assert.Equal(w, 2, w.only().Boots)
		w.requireTidy()
	})
}

func TestWhatOnlyANewVMWouldSettleIsReportedAndNothingIsWritten(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web())
		for field, edit := range map[string]func(*provision.Spec){
			"Source":    func(s *provision.Spec) { s.Source = provision.Template{Name: "debian-14"} },
			"VMID":      func(s *provision.Spec) { s.VMID = 100 },
			"CloudInit": func(s *provision.Spec) { s.CloudInit.UserData = []byte("#!/bin/sh\n") },
		} {
			spec := web(edit, func(s *provision.Spec) { s.Tags, s.AllowRestart, s.Rollback = []string{"new"}, true, true })
			assert.Empty(w, writes(w.requests(func() {
				plan, err := w.provisioner().Plan(w.ctx, spec)
				require.NoError(w, err)
				assert.Equal(w, provision.NeedsReplacement, plan.Impact())
				assert.Equal(w, field, plan[0].Field)
				_, err = w.provisioner().Ensure(w.ctx, spec)
				assert.ErrorIs(w, err, provision.ErrNeedsReplacement)
			})))
		}
	})
}

func TestThePlanOfANewVMIsWhatEnsureDoes(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		var plan provision.Plan
		var err error
		assert.Empty(w, writes(w.requests(func() { plan, err = w.provisioner().Plan(w.ctx, web()) })))
		require.NoError(w, err)
		var fields []string
		for _, change := range plan {
			fields = append(fields, change.Field)
		}
		assert.Equal(w, []string{"Name", "cores", "memory", "tags", "scsi0", "CloudInit", "Power"}, fields)
		vm := w.ensure(web())
		assert.Contains(w, plan[0].Description, vm.Ref.String())

		plan, err = w.provisioner().Plan(w.ctx, web(func(s *provision.Spec) { s.Ready.Agent = true }))
		require.NoError(w, err)
		assert.Equal(w, "no changes", plan.String())
	})
}

func TestADiskThatWouldShrinkOrDoubleIsRefusedBeforeTheClone(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		_, err := w.provisioner().Ensure(w.ctx, web(func(s *provision.Spec) { s.Disks[0].Size = disks.GiB }))
		assert.ErrorAs(w, err, new(*disks.ShrinkError))
		_, err = w.provisioner().Ensure(w.ctx, web(func(s *provision.Spec) { s.Disks[0].Slot = "virtio0" }))
		assert.ErrorAs(w, err, new(*disks.AmbiguousError))
		assert.Empty(w, writes(w.Requests()))

		moved := web(func(s *provision.Spec) { s.Disks[0].Slot, s.Disks[0].From = "virtio0", disks.Boot })
		w.ensure(moved)
		assert.Equal(w, "order=virtio0", w.only().Config["boot"])
		assert.NotContains(w, w.only().Config, "scsi0")
		assert.Empty(w, writes(w.requests(func() { w.ensure(moved) })))
	})
}

func TestABadSpecGetsAllItsErrorsAtOnceWithoutARequest(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		_, err := provision.New(w.client(), owner).Ensure(w.ctx, provision.Spec{
			Name: "web_1", Source: provision.Image{URL: "https://images.example/a.img.xz"}, VMID: 5, Cores: -1, MemoryMiB: 1,
			Tags: []string{"pvekit1-owner-x"}, Description: "pvekit/1 owner=x", Power: "maybe",
			Disks: []disks.Want{{Slot: "scsi99"}}, NICs: map[int]proxmox.NIC{0: {Bridge: "a,tag=1"}},
			Extra: map[string]string{"scsi0": "ceph:20", "delete": "scsi0"},
			Ready: provision.Readiness{Recreate: 1},
			CloudInit: &provision.CloudInit{
				Config: cloudinit.Config{Users: []cloudinit.User{{}}}, Snippets: true, RemoveWhenReady: true,
			},
		})
		specErr, ok := errors.AsType[*provision.SpecError](err)
		require.True(w, ok, err)
		var fields []string
		for _, f := range specErr.Fields {
			fields = append(fields, f.Field)
		}
		assert.ElementsMatch(w, []string{
			"Name", "VMID", "Source", "Source.Checksum", "Tags", "Description", "Cores", "MemoryMiB", "NICs", `Extra["delete"]`,
			`Extra["scsi0"]`, "Disks[0]", "Power", "Ready.Recreate", "CloudInit.Config.Users[0].Name", "CloudInit.Snippets",
			"CloudInit.RemoveWhenReady",
		}, slices.Compact(fields), err)
		assert.True(w, provision.IsPermanent(err))

		for _, p := range []*provision.Provisioner{
			provision.New(nil, owner), provision.New(w.client(), " "), provision.New(w.client(), owner, provision.WithConcurrency(0)),
			provision.New(w.client(), owner, provision.WithPolicy(placement.Policy{MemoryOvercommit: -1})),
		} {
			assert.ErrorIs(w, p.EnsureAll(w.ctx, []provision.Spec{web()})[0].Err, proxmox.ErrInvalid)
		}
		_, err = w.provisioner().Ensure(w.ctx, web(func(s *provision.Spec) { s.Source = (*provision.Template)(nil) }))
		assert.ErrorContains(w, err, "Source: is required")
		assert.Empty(w, w.Requests())
	})
}

func TestReconcileConvergesWithOrWithoutItsProgress(t *testing.T) {
	t.Parallel()
	for _, keepProgress := range []bool{true, false} {
		onBothVersions(t, demo(slowClones), func(w *world) {
			spec := web(func(s *provision.Spec) { s.Ready.CloudInit = true })
			began := time.Now()
			first, err := w.provisioner().Reconcile(w.ctx, spec, "not JSON")
			require.NoError(w, err)
			assert.Equal(w, provision.PhaseCreating, first.Phase)
			assert.Less(w, time.Since(began), time.Second, "it waited for the clone")
			assert.True(w, json.Valid([]byte(first.Progress)))

			status, err := w.reconcile((*provision.Provisioner).Reconcile, spec, keepProgress)
			require.NoError(w, err)
			assert.True(w, status.VM.Ready)
			assert.Zero(w, status.Progress)
			assert.Equal(w, status.VM.Ref.ID, w.only().VMID)
			assert.Equal(w, 1, w.count(http.MethodPost, clonePath))
			assert.Equal(w, 1, w.count(http.MethodPost, startPath))

			_, err = w.reconcile((*provision.Provisioner).ReconcileDestroy, spec, keepProgress)
			require.NoError(w, err)
			assert.Empty(w, w.made())
			w.requireTidy()
		})
	}
}

func TestReconcileRollsBackAndThenReportsTheCause(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.AddFault(proxmoxtest.Fault{Path: startPath, FailTask: "QEMU exited with code 1"})
		_, err := w.reconcile((*provision.Provisioner).Reconcile, web(func(s *provision.Spec) { s.Rollback = true }), true)
		assert.ErrorContains(w, err, "QEMU exited with code 1")
		assert.Empty(w, w.made())
		w.requireTidy()
	})
}

func TestConcurrentCallsMakeOneTemplateThatCanBeClonedAtOnce(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(), func(w *world) {
		image, sum := cloudImage()
		w.ServeURL(imageURL, image)
		spec := provision.Spec{
			Name: "base", Source: provision.Image{URL: imageURL, Checksum: sum}, Tags: []string{"base"},
			Disks: []disks.Want{{Slot: disks.Boot, Storage: "ceph"}}, NICs: map[int]proxmox.NIC{0: {Bridge: "vmbr0"}},
		}
		errs := make(chan error)
		for range 4 {
			p := w.provisioner()
			go func() {
				_, err := p.EnsureTemplate(w.ctx, spec)
				errs <- err
			}()
		}
		for range 4 {
			require.NoError(w, <-errs)
		}
		assert.Equal(w, "1", w.only().Config["template"])
		w.requireTidy()

		for i, source := range []provision.Template{{Name: "base"}, {Tags: []string{"base"}}} {
			vm := w.ensure(web(named(fmt.Sprint("web-", i)), func(s *provision.Spec) { s.Source, s.Ready.CloudInit = source, true }))
			assert.Equal(w, []string{"base", fmt.Sprint("pvekit1-name-web-", i), "pvekit1-owner-prod"}, vm.Config.Tags)
		}
		_, err := w.provisioner().Ensure(w.ctx, spec)
		assert.ErrorIs(w, err, provision.ErrNeedsReplacement, "a template is never started")
	})
}

func TestUserDataShowsInNoEventErrorOrPrint(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(func(s *provision.Spec) { s.CloudInit.UserData = []byte("#cloud-config\nrepos: s3cret\n") })
		vm := w.ensure(spec)
		assert.Contains(w, w.warnings(), "repos")
		var out bytes.Buffer
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "spec", spec, "seed", spec.CloudInit)
		spec.CloudInit.VendorData = []byte("s3cret")
		plan, _ := w.provisioner().Plan(w.ctx, spec)
		_, err := w.provisioner().Ensure(w.ctx, spec)
		fmt.Fprintf(&out, "%v %+[1]v %#[1]v %s %+v %+v %+v %v", spec, *spec.CloudInit, vm, w.events, plan, err)
		assert.NotRegexp(w, "s3cret|115 51 99|0x73, 0x33|I2Nsb3Vk", out.String())
	})
}

func TestAFleetUploadsALocalImageOnce(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "a.qcow2")
	require.NoError(t, os.WriteFile(file, proxmoxtest.QCOW2(2<<30), 0o600))
	inWorld(t, demo(), func(w *world) {
		var specs []provision.Spec
		for i := range 4 {
			specs = append(specs, web(named(fmt.Sprint("w", i)), func(s *provision.Spec) {
				s.Source, s.CloudInit, s.Disks[0].Storage = provision.Image{Path: file}, nil, "ceph"
			}))
		}
		for _, r := range w.provisioner().EnsureAll(w.ctx, specs) {
			assert.NoError(w, r.Err)
		}
		assert.Equal(w, 1, w.count(http.MethodPost, uploadPath))
	})
}

func TestAStepThatIsUndoneEachTimeIsGivenUpUntilTheCauseIsGone(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		vm := w.ensure(web())
		spec := web(func(s *provision.Spec) { s.Extra = map[string]string{"onboot": "1"} })
		stop := w.AddFault(proxmoxtest.Fault{Method: http.MethodPut, Path: configPath, After: true, Hook: func(proxmoxtest.Request) {
			_ = w.SetVMConfig(vm.Ref.ID, "onboot", "")
		}})
		_, err := w.provisioner().Ensure(w.ctx, spec)
		require.ErrorContains(w, err, "something undoes it")
		assert.False(w, provision.IsPermanent(err))
		stop()
		w.ensure(spec)
	})
}

func TestOddTemplatesAndExtrasConvergeOrAreRefused(t *testing.T) {
	t.Parallel()
	type c struct {
		cfg  []func(*proxmoxtest.Config)
		spec func(*provision.Spec)
	}
	extra := func(k, v string) c { return c{spec: func(s *provision.Spec) { s.Extra = map[string]string{k: v} }} }
	has := func(kv ...string) (out c) {
		for i := 0; i < len(kv); i += 2 {
			out.cfg = append(out.cfg, templateHas(kv[i], kv[i+1]))
		}
		out.spec = func(*provision.Spec) {}
		return out
	}
	for name, c := range map[string]c{
		"legacy": has("boot", "cdn", "bootdisk", "scsi0"), "legacy c": has("boot", "c", "bootdisk", "scsi0", "ide2", ""),
		"noboot": has("boot", ""), "nouuid": has("smbios1", ""), "nodrive": has("ide2", ""),
		"protected q35": has("protection", "1", "machine", "q35"),
		"net0":          extra("net0", "virtio,bridge=vmbr0"), "vmgenid": extra("vmgenid", "1"), "ciuser": extra("ciuser", "x"),
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(c.cfg...), func(w *world) {
				w.ensure(web(c.spec))
				assert.Empty(w, writes(w.requests(func() { w.ensure(web(c.spec)) })))
			})
		})
	}
	for _, key := range []string{"delete", "revert", "lock", "force", "digest", "unused0", "vmstate", "archive"} {
		t.Run(key, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				_, err := w.provisioner().Ensure(w.ctx, web(extra(key, "scsi0").spec))
				assert.ErrorAs(w, err, new(*provision.SpecError))
			})
		})
	}
}
