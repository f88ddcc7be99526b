package provision_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	vzdumpPath    = "/nodes/*/vzdump"
	restoreVMPath = "/nodes/*/qemu"
)

var overwrite = provision.RestoreOptions{Overwrite: true}

func scratchDisk(s *provision.Spec) {
	s.Disks = append(s.Disks, disks.Want{Slot: "scsi2", Size: disks.GiB, Options: disks.Options{Backup: new(false)}})
}

func (w *world) archive(spec provision.Spec) provision.Backup {
	w.Helper()
	b, err := w.provisioner().Backup(w.ctx, spec, "local", provision.BackupOptions{})
	require.NoError(w, err)
	return b
}

// requireRestored checks that Ensure has only the start left to do, and that the VM is the one that it was.
func (w *world) requireRestored(was proxmoxtest.VM, spec provision.Spec) proxmoxtest.VM {
	w.Helper()
	plan, err := w.provisioner().Plan(w.ctx, spec)
	require.NoError(w, err)
	for _, change := range plan {
		require.Contains(w, []string{"Power", "HA"}, change.Field, plan)
	}
	vm := w.ensure(spec)
	now, _ := w.VM(vm.Ref.ID)
	require.True(w, now.Running)
	for _, key := range []string{"net0", "smbios1", "boot", "tags", "name", "protection"} {
		require.Equal(w, was.Config[key], now.Config[key], key)
	}
	require.Empty(w, writes(w.requests(func() { w.ensure(spec) })))
	return now
}

func TestBackupsAreFoundByTheirMark(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(), func(w *world) {
		at100 := within(100, 100)
		spec := web(at100, scratchDisk, on("pve2"))
		vm := w.ensure(spec)
		first := w.archive(spec)
		require.Equal(w, []disks.Slot{"scsi2"}, first.Excluded)
		require.Contains(w, w.warnings(), "scsi2 has backup=0")

		opts := provision.BackupOptions{Label: `before {{node}} \ "ü"`, Protected: true}
		second, err := w.provisioner().Backup(w.ctx, spec, " local ", opts)
		require.NoError(w, err)
		again, err := w.provisioner().Backup(w.ctx, spec, "local", opts)
		require.NoError(w, err)
		require.Equal(w, second, again)
		require.Equal(w, opts.Label, second.Label)
		require.True(w, second.Protected)
		for _, r := range w.Requests() {
			if r.Is(http.MethodPost, vzdumpPath) {
				require.Equal(w, "0", r.Params.Get("remove"))
			}
		}
		time.Sleep(time.Minute)
		w.await(w.client().VMs.Backup(w.ctx, vm.Ref, "local", proxmox.BackupOptions{})) // as a scheduled job does

		require.NoError(w, w.provisioner().Destroy(w.ctx, spec))
		time.Sleep(time.Minute)
		other := w.ensure(web(at100, named("web-2"), on("pve2")))
		w.await(w.client().VMs.Backup(w.ctx, other.Ref, "local", proxmox.BackupOptions{}))

		backups, err := w.provisioner().Backups(w.ctx, spec)
		require.NoError(w, err)
		require.Len(w, backups, 3)
		require.Equal(w, []provision.Backup{second, first}, backups[1:])

		_, err = w.provisioner().Restore(w.ctx, web(at100, named("web-2")), first.ID, overwrite)
		require.ErrorIs(w, err, provision.ErrNotOurs)

		require.NoError(w, w.SetNodeDown("pve4", true))
		time.Sleep(time.Minute)
		backups, err = w.provisioner().Backups(w.ctx, spec)
		require.ErrorIs(w, err, proxmox.ErrNodeUnreachable)
		require.Len(w, backups, 3)
	})
}

func TestBackupThatFailsIsNotRepeated(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web())
		_, err := w.provisioner().Backup(w.ctx, web(), "ceph", provision.BackupOptions{})
		require.ErrorIs(w, err, proxmox.ErrInvalid)
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: vzdumpPath, FailTask: "job errors"})
		_, err = w.provisioner().Backup(w.ctx, web(), "local", provision.BackupOptions{})
		require.ErrorContains(w, err, "job errors")
		require.Equal(w, 1, w.count(http.MethodPost, vzdumpPath))
	})
}

func TestRestoreInPlaceKeepsWhatTheBackupLacks(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(), func(w *world) {
		spec := web(scratchDisk, haManaged, keepingPower, func(s *provision.Spec) { s.Description = "100% ours: ü" })
		vm := w.ensure(spec)
		b := w.archive(spec)
		spec.Disks = append(spec.Disks, disks.Want{Slot: "scsi3", Size: disks.GiB})
		byHand := spec
		byHand.Disks = []disks.Want{{Slot: "scsi4", Size: disks.GiB}}
		w.ensure(byHand)
		w.ensure(spec)
		time.Sleep(time.Minute)
		was := w.only()

		var plan provision.Plan
		require.Empty(w, writes(w.requests(func() {
			_, err := w.provisioner().Restore(w.ctx, spec, b.ID, provision.RestoreOptions{})
			require.ErrorIs(w, err, proxmox.ErrExists)
			plan, err = w.provisioner().PlanRestore(w.ctx, spec, b.ID, overwrite)
			require.NoError(w, err)
		})))
		require.Equal(w, 1, strings.Count(plan.String(), "destroys data"), plan)

		restored, err := w.provisioner().Restore(w.ctx, spec, b.ID, overwrite)
		require.NoError(w, err)
		require.Equal(w, vm.Ref, restored.Ref)
		require.Equal(w, proxmox.VMStopped, restored.State)
		require.Equal(w, spec.Description, restored.Description)
		now := w.requireRestored(was, spec)
		require.Equal(w, []string{was.Config["scsi2"], was.Config["scsi3"]}, []string{now.Config["scsi2"], now.Config["scsi3"]})
		unused, _, _ := strings.Cut(was.Config["scsi4"], ",")
		require.Regexp(w, `unused\d:`+unused, fmt.Sprint(now.Config))
		require.Contains(w, w.warnings(), unused)
	})
}

func TestRestoreBringsBackAVMThatIsGone(t *testing.T) {
	t.Parallel()
	loaded := func(s *provision.Spec) {
		s.CloudInit.UserData = nil
		s.CloudInit.LoadUserData = func(context.Context) ([]byte, error) { return []byte("#cloud-config\n"), nil }
	}
	for name, c := range map[string]struct {
		edit  func(*provision.Spec)
		taken bool
		seeds int
	}{
		"at its VMID":              {edit: localSeed, seeds: 1},
		"at another VMID":          {edit: localDataDisk, taken: true, seeds: 1},
		"with snippets":            {edit: func(s *provision.Spec) { s.CloudInit.Snippets = true }, taken: true, seeds: 2},
		"with a seed that is lost": {edit: loaded},
		"with native settings":     {edit: func(s *provision.Spec) { s.CloudInit = &provision.CloudInit{Native: &proxmox.CloudInit{User: "ops"}} }, taken: true},
	} {
		t.Run(name, func(t *testing.T) {
			unlessSampled(t, name, "at another VMID", "with a seed that is lost")
			inWorld(t, demo(), func(w *world) {
				spec := web(c.edit)
				vm := w.settledOn("pve3", spec)
				require.NoError(w, w.SetVMConfig(vm.Ref.ID, "protection", "1"))
				was, b := w.only(), w.archive(spec)
				require.NoError(w, w.SetVMConfig(vm.Ref.ID, "protection", ""))
				require.NoError(w, w.provisioner().Destroy(w.ctx, spec))
				if c.taken {
					require.NoError(w, w.AddVM(stranger(vm.Ref.ID, "other")))
					w.before = w.VMs()
				}
				restored, err := w.provisioner().Restore(w.ctx, spec, b.ID, provision.RestoreOptions{})
				require.NoError(w, err)
				require.Equal(w, c.taken, restored.Ref.ID != vm.Ref.ID)
				require.Equal(w, "pve3", restored.Ref.Node, "which has the archive")
				require.Equal(w, restored.Ref.ID, w.requireRestored(was, spec).VMID)
				require.Len(w, w.seeds(), c.seeds)

				require.Empty(w, writes(w.requests(func() { _, err = w.provisioner().Restore(w.ctx, spec, b.ID, provision.RestoreOptions{}) })))
				require.NoError(w, err)
				strays, err := w.provisioner().Sweep(w.ctx, provision.SweepOptions{})
				require.NoError(w, err)
				require.Empty(w, strays)
			})
		})
	}
}

func TestRestoreRefusesBeforeItsFirstWrite(t *testing.T) {
	t.Parallel()
	destroy := func(w *world, spec provision.Spec) { require.NoError(w, w.provisioner().Destroy(w.ctx, spec)) }
	for name, c := range map[string]struct {
		spec    provision.Spec
		prepare func(*world, provision.Spec)
		edit    func(*provision.Spec)
		want    error
	}{
		"a disk that is lost": {spec: web(scratchDisk), prepare: destroy, want: disks.ErrRefused},
		"another seed":        {spec: web(), edit: otherSeed, want: provision.ErrNeedsReplacement},
		"a twin": {spec: web(), want: proxmox.ErrExists, prepare: func(w *world, spec provision.Spec) {
			require.NoError(w, w.provisioner().Release(w.ctx, spec, provision.ReleaseOptions{}))
			require.NoError(w, w.SetVMConfig(w.only().VMID, "name", "renamed"))
			time.Sleep(time.Minute)
		}},
		"protection": {spec: web(), want: proxmox.ErrProtected, prepare: func(w *world, _ provision.Spec) {
			require.NoError(w, w.SetVMConfig(w.only().VMID, "protection", "1"))
		}},
		"a disk that another VM uses": {spec: web(), want: provision.ErrVolumeInUse, prepare: func(w *world, _ provision.Spec) {
			require.NoError(w, w.AddVM(stranger(500, "other")))
			require.NoError(w, w.SetVMConfig(500, "scsi1", w.made()[1].Config["scsi0"]))
		}},
		"a pool that does not zero": {spec: web(localDataDisk), want: provision.ErrUnsafeCopy, prepare: func(w *world, _ provision.Spec) {
			require.NoError(w, w.SetStorageZeroing("local-lvm", false))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				w.ensure(c.spec)
				b := w.archive(c.spec)
				if c.prepare != nil {
					c.prepare(w, c.spec)
				} else {
					c.edit(&c.spec)
				}
				require.Empty(w, writes(w.requests(func() {
					_, err := w.provisioner().PlanRestore(w.ctx, c.spec, b.ID, overwrite)
					require.ErrorIs(w, err, c.want)
					_, err = w.provisioner().Restore(w.ctx, c.spec, b.ID, overwrite)
					require.ErrorIs(w, err, c.want)
				})))
			})
		})
	}
}

func TestRestoreWithoutADiskLetsEnsureMakeABlankOne(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(scratchDisk)
		w.ensure(spec)
		b := w.archive(spec)
		require.NoError(w, w.provisioner().Destroy(w.ctx, spec))
		_, err := w.provisioner().Restore(w.ctx, spec, b.ID, provision.RestoreOptions{AllowMissingDisks: true})
		require.NoError(w, err)
		require.Empty(w, w.only().Config["scsi2"])
		w.ensure(spec)
		require.Contains(w, w.only().Config["scsi2"], "backup=0")
	})
}

func TestRestoreThatIsRefusedStartsTheVMAgain(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web()
		w.ensure(spec)
		b, was := w.archive(spec), w.only()
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: restoreVMPath, Status: http.StatusForbidden, Message: "Permission check failed"})
		_, err := w.provisioner().Restore(w.ctx, spec, b.ID, overwrite)
		require.ErrorIs(w, err, proxmox.ErrPermission)
		require.True(w, w.only().Running)
		require.Equal(w, was.Config["scsi0"], w.only().Config["scsi0"])
		require.Empty(w, writes(w.requests(func() { w.ensure(spec) })))
	})
}

func TestRestoreGoesOnAfterACopyThatFailed(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(scratchDisk)
		w.ensure(spec)
		older, newer, was := w.archive(spec), w.archive(spec), w.only()
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: restoreVMPath, FailTask: "vma: checksum error"})
		_, err := w.provisioner().Restore(w.ctx, spec, newer.ID, overwrite)
		require.ErrorContains(w, err, "checksum error")
		require.Equal(w, map[string]string{"memory": "128"}, w.only().Config)
		w.ClearFaults()

		_, err = w.provisioner().Ensure(w.ctx, spec)
		require.ErrorIs(w, err, proxmox.ErrLocked, "no second VM is made")
		_, err = w.provisioner().Restore(w.ctx, spec, older.ID, provision.RestoreOptions{})
		require.NoError(w, err)
		require.Equal(w, was.Config["scsi2"], w.requireRestored(was, spec).Config["scsi2"])
	})
}

func TestReleaseLeavesAVMThatNothingOfOursBreaks(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(func(s *provision.Spec) { s.Description, s.Tags = "the shop", []string{"shop"} })
		vm := w.ensure(spec)
		p := w.provisioner()
		require.NoError(w, p.Release(w.ctx, spec, provision.ReleaseOptions{}))
		released := w.only()
		require.Equal(w, []string{"the shop", "shop"}, []string{released.Config["description"], released.Config["tags"]})

		require.Empty(w, writes(w.requests(func() {
			require.NoError(w, p.Release(w.ctx, spec, provision.ReleaseOptions{}))
			require.NoError(w, p.Destroy(w.ctx, spec))
			_, err := p.Sweep(w.ctx, provision.SweepOptions{Remove: true})
			require.NoError(w, err)
			_, err = p.Ensure(w.ctx, spec)
			require.ErrorIs(w, err, provision.ErrUnmarked)
		})))
		require.Equal(w, released, w.only())
		require.True(w, released.Running)

		w.destroyByHand(vm.Ref)
		strays, err := p.Sweep(w.ctx, provision.SweepOptions{})
		require.NoError(w, err)
		require.Len(w, strays, 1)
	})
}

func TestRestoreNeverWritesToANamedVolume(t *testing.T) {
	t.Parallel()
	for name, gone := range map[string]bool{"in place": false, "once it is gone": true} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				spec := web(func(s *provision.Spec) {
					s.Volumes = []provision.Volume{{Name: "data", Slot: "scsi1", Storage: "local-lvm", Size: disks.GiB}}
				})
				vm := w.settledOn("pve2", spec)
				was, b := w.only(), w.archive(spec)
				live, _ := w.Volume("pve2", string(vm.Volumes["data"]))
				_, err := w.provisioner().PlanMove(w.ctx, spec, "pve3", provision.MoveOptions{})
				require.ErrorIs(w, err, provision.ErrCannotMove)
				if gone {
					require.NoError(w, w.provisioner().Destroy(w.ctx, spec))
				}
				_, err = w.provisioner().Restore(w.ctx, spec, b.ID, overwrite)
				require.NoError(w, err)
				w.ensure(spec)
				require.Equal(w, was.Config["scsi1"], w.only().Config["scsi1"])
				require.Contains(w, w.only().Config["unused0"], fmt.Sprintf("local-lvm:vm-%d-", vm.Ref.ID))
				now, _ := w.Volume("pve2", live.ID)
				require.Equal(w, live, now)

				spec.Volumes[0].Detach = true
				_, err = w.provisioner().Restore(w.ctx, spec, b.ID, overwrite)
				require.NoError(w, err)
				w.ensure(spec)
				require.Contains(w, w.only().Config["scsi1"], fmt.Sprintf("local-lvm:vm-%d-", vm.Ref.ID))
			})
		})
	}
}

func TestRestoreAndReleaseKeepAnAddressUnique(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		only := netip.MustParseAddr("192.0.2.10")
		addressed := func(s *provision.Spec) {
			s.Address = &provision.AddressRange{Network: netip.MustParsePrefix("192.0.2.0/24"), First: only, Last: only}
		}
		spec := web(addressed)
		w.ensure(spec)
		b := w.archive(spec)
		require.ErrorContains(w, w.provisioner().Release(w.ctx, spec, provision.ReleaseOptions{}), "FreeAddress")
		require.NoError(w, w.provisioner().Destroy(w.ctx, spec))
		w.ensure(web(addressed, named("web-2")))
		_, err := w.provisioner().Restore(w.ctx, spec, b.ID, overwrite)
		require.ErrorIs(w, err, provision.ErrAddressInUse)

		require.NoError(w, w.provisioner().Destroy(w.ctx, web(named("web-2"))))
		_, err = w.provisioner().Restore(w.ctx, spec, b.ID, overwrite)
		require.NoError(w, err)
		require.Equal(w, only, w.ensure(spec).Address)
	})
}

func TestMoveBackupAndRestoreNeedOnlyTheListedPrivileges(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(localSeed, localDataDisk)
		w.settledOn("pve2", spec)
		token := func(privileges ...string) *provision.Provisioner {
			id, secret, err := w.AddToken(proxmoxtest.Grant{Path: "/", Privileges: append(privileges,
				"VM.Allocate", "VM.Audit", "VM.PowerMgmt", "VM.Config.CDROM", "VM.Config.Disk", "VM.Config.Options", "SDN.Use",
				"Datastore.AllocateSpace", "Datastore.AllocateTemplate", "Datastore.Allocate")})
			require.NoError(w, err)
			return w.provisioner(proxmox.WithToken(id, secret))
		}
		require.Empty(w, writes(w.requests(func() {
			_, err := token().Move(w.ctx, spec, "pve3", provision.MoveOptions{})
			require.ErrorContains(w, err, "VM.Migrate")
			_, err = token().Backup(w.ctx, spec, "local", provision.BackupOptions{})
			require.ErrorContains(w, err, "VM.Backup")
		})))
		p := token("VM.Migrate", "VM.Backup")
		_, err := p.Move(w.ctx, spec, "pve3", provision.MoveOptions{})
		require.NoError(w, err)
		b, err := p.Backup(w.ctx, spec, "local", provision.BackupOptions{})
		require.NoError(w, err)
		_, err = p.Restore(w.ctx, spec, b.ID, overwrite)
		require.NoError(w, err)
	})
}

// What they return by now may make the restored guest repeat its first boot.
func TestTheStartAfterARestoreCallsNeitherCustomizeNorLoadUserData(t *testing.T) {
	t.Parallel()
	calls := 0
	for name, late := range map[string]func(*provision.Spec){
		"Customize": func(s *provision.Spec) {
			s.Customize = func(context.Context, provision.VM) (provision.Customization, error) {
				calls++
				return provision.Customization{}, nil
			}
		},
		"LoadUserData": func(s *provision.Spec) {
			s.CloudInit = &provision.CloudInit{LoadUserData: func(context.Context) ([]byte, error) {
				calls++
				return []byte("#!/bin/sh\n"), nil
			}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				spec := web(late)
				vm := w.ensure(spec)
				calls = 0
				w.backUpAndRestore(spec)
				w.await(w.client().Storage.DeleteVolume(w.ctx, vm.Ref.Node, disks.VolumeID(w.seeds()[0].ID)))
				_, err := w.provisioner().Ensure(w.ctx, spec)
				require.Zero(w, calls)
				require.Error(w, err)
				require.Empty(w, w.seeds())
			})
		})
	}
}
