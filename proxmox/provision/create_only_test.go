package provision_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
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

func createOnly(s *provision.Spec) { s.CreateOnly = true }

// customized writes what it is told of the VM into the seed and the config.
func customized(s *provision.Spec) {
	s.Customize = func(_ context.Context, vm provision.VM) (provision.Customization, error) {
		return provision.Customization{
			Seed:  cloudinit.Seed{UserData: fmt.Appendf(nil, "#!/bin/sh\n# %s %s %s %d\n", vm.Ref, vm.UUID, vm.Config.NICs[0].MAC, time.Now().UnixNano())},
			Extra: map[string]string{"smbios1": fmt.Sprintf("serial=i%d", vm.Ref.ID), "cpuunits": "10" + vm.Ref.Node[3:]},
		}, nil
	}
}

func TestACreateOnlySpecLeavesTheVMToItsOperators(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(func(cfg *proxmoxtest.Config) { cfg.Pools = []string{"ci"} }), func(w *world) {
		spec := web(createOnly, func(s *provision.Spec) {
			s.Pool, s.HA, s.AllowRestart, s.Ready.CloudInit, s.CloudInit.RemoveWhenReady = "ci", &proxmox.HAResource{}, true, true, true
		})
		status, err := w.reconcile((*provision.Provisioner).Reconcile, spec, true)
		require.NoError(w, err)
		ref := status.VM.Ref
		assert.True(w, status.VM.Ready)
		assert.NotEmpty(w, status.VM.Addresses)
		assert.Empty(w, w.seeds())
		require.NoError(w, w.client().HA.RemoveResource(w.ctx, ref.ID), "it has joined HA")

		w.await(w.client().VMs.Resize(w.ctx, ref, "scsi0", 50*disks.GiB, proxmox.ResizeOptions{}))
		w.await(w.client().VMs.Stop(w.ctx, ref, proxmox.StopOptions{}))
		for key, value := range map[string]string{"memory": "8192", "agent": "0", "name": "renamed", "tags": "mine"} {
			require.NoError(w, w.SetVMConfig(ref.ID, key, value))
		}
		changed := spec
		changed.Source, changed.Cores, changed.Pool, changed.AddTags = provision.Template{Name: "deleted"}, 8, "none", []string{"new"}
		changed.CloudInit, changed.Generation = &provision.CloudInit{UserData: []byte("#!/bin/sh\n")}, "2"
		changed.Volumes = []provision.Volume{{Name: "data", Slot: "scsi1", Storage: "ceph", Size: disks.GiB}}
		changed.Firewall = &provision.Firewall{}
		assert.Empty(w, writes(w.requests(func() {
			for _, spec := range []provision.Spec{spec, changed} {
				vm := w.ensure(spec)
				assert.Equal(w, []any{ref, proxmox.VMStopped, false}, []any{vm.Ref, vm.State, vm.Ready})
				plan, err := w.provisioner().Plan(w.ctx, spec)
				assert.NoError(w, err)
				assert.Empty(w, plan)
				report, err := w.provisioner().Preflight(w.ctx, spec)
				assert.NoError(w, err)
				assert.True(w, report.OK(), report)
			}
		})))
		w.await(w.client().VMs.Start(w.ctx, ref))
		assert.Empty(w, writes(w.requests(func() { w.ensure(changed) })), "without an agent, too")
	})
}

func TestACreateOnlyVMIsStartedOnceAndItsFirstBootIsWatched(t *testing.T) {
	t.Parallel()
	spec := web(createOnly, func(s *provision.Spec) { s.Ready.CloudInit, s.Ready.Recreate = true, 1 })
	inWorld(t, demo(), func(w *world) {
		boots := []proxmoxtest.Guest{{Outcome: proxmoxtest.GuestRuncmdFailed}, {Outcome: proxmoxtest.GuestStillRunning}, {}}
		require.NoError(w, w.ScriptGuest(proxmoxtest.GuestScript{Name: "web-1", Boots: boots}))
		ctx, cancel := context.WithTimeout(w.ctx, time.Minute)
		defer cancel()
		vm, err := w.provisioner().Ensure(ctx, spec)
		require.ErrorIs(w, err, context.DeadlineExceeded)
		require.Equal(w, 2, w.count(http.MethodPost, clonePath))

		w.await(w.client().VMs.Stop(w.ctx, vm.Ref, proxmox.StopOptions{}))
		_, err = w.provisioner().Ensure(w.ctx, spec)
		assert.ErrorIs(w, err, proxmox.ErrNotRunning)
		assert.False(w, provision.IsPermanent(err) || w.only().Running)

		w.await(w.client().VMs.Start(w.ctx, vm.Ref))
		assert.True(w, w.ensure(spec).Ready)
	})
}

func TestRemoveNowNeedsNoConditionsAndBuildsNoVM(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		_, err := w.provisioner().Ensure(w.ctx, web(removingSeedNow))
		assert.ErrorContains(w, err, "RemoveNow")
		assert.Empty(w, writes(w.Requests()))
		w.ensure(web())
		require.Len(w, w.seeds(), 1)
		w.ensure(web(removingSeedNow))
		assert.Empty(w, w.seeds())
		assert.Empty(w, writes(w.requests(func() { w.ensure(web()) })))
	})
}

func TestAddTagsKeepsThoseOfOthers(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(func(s *provision.Spec) { s.AddTags = []string{" Blue", "debian-13;blue"} })
		vm := w.ensure(spec)
		assert.Equal(w, []string{"blue", "debian-13"}, vm.Tags)
		require.NoError(w, w.SetVMConfig(vm.Ref.ID, "tags", strings.Replace(w.only().Config["tags"], "blue", "mine", 1)))
		assert.Equal(w, []string{"blue", "debian-13", "mine"}, w.ensure(spec).Tags)
		assert.Empty(w, writes(w.requests(func() { w.ensure(spec) })))
		spec.Tags = []string{"only"}
		assert.Equal(w, []string{"blue", "debian-13", "only"}, w.ensure(spec).Tags)
	})
}

func TestADisplayNameCanChangeAndBeShared(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withVMs(stranger(101, "shown"))), func(w *world) {
		shown := func(s *provision.Spec) {
			s.DisplayName, s.Placement = "shown", placement.Rules{Group: "web", Affinity: placement.HardAntiAffinity, Nodes: []string{"pve1", "pve2"}}
		}
		first := w.ensure(web(shown))
		time.Sleep(time.Minute)
		second := w.ensure(web(shown, named("web-2")))
		time.Sleep(time.Minute)
		assert.Equal(w, []string{"web-1", "shown", "web-2", "shown"}, []string{first.Name, first.Config.Name, second.Name, second.Config.Name})
		_, err := w.provisioner().Ensure(w.ctx, web(shown, named("web-3")))
		assert.ErrorIs(w, err, placement.ErrNoFit, "both count for their group")

		renamed := w.ensure(web(shown, func(s *provision.Spec) { s.DisplayName = "Shown" }))
		assert.Equal(w, []any{first.UUID, "Shown"}, []any{renamed.UUID, renamed.Config.Name})
		require.NoError(w, w.provisioner().Destroy(w.ctx, web(named("web-2"))))
		assert.Equal(w, "web-1", w.ensure(web()).Config.Name)
		assert.Equal(w, 1, w.only().Boots)
		w.requireTidy()

		_, err = provision.New(w.client(), owner, provision.WithoutTags()).Ensure(w.ctx, web(shown))
		assert.ErrorContains(w, err, "DisplayName")
	})
}

func TestCustomizeGetsThePlacedVMAndIsNotCalledOnceThatHasStarted(t *testing.T) {
	t.Parallel()
	local := templatesOn(proxmoxtest.Storage{Name: "vg", Type: proxmoxtest.StorageLVM}, "pve1")
	inWorld(t, demo(local), func(w *world) {
		spec, calls := web(customized, on("pve2")), 0
		customize := spec.Customize
		spec.Customize = func(ctx context.Context, vm provision.VM) (provision.Customization, error) {
			if calls++; calls < 3 {
				return provision.Customization{}, errors.New("the secret is not there yet")
			}
			return customize(ctx, vm)
		}
		plan, err := w.provisioner().Plan(w.ctx, spec)
		require.NoError(w, err)
		assert.Contains(w, plan.String(), "Customize")
		assert.Zero(w, calls)

		vm := w.ensure(spec)
		assert.Contains(w, string(w.seedISO().UserData), fmt.Sprintf("# %s %s %s ", proxmox.VMRef{Node: "pve2", ID: vm.Ref.ID}, vm.UUID, vm.Config.NICs[0].MAC))
		assert.Contains(w, string(w.seedISO().MetaData), vm.UUID)
		serial := base64.StdEncoding.EncodeToString(fmt.Append(nil, "i", vm.Ref.ID))
		assert.ElementsMatch(w, []string{"serial=" + serial, "base64=1", "uuid=" + vm.UUID}, strings.Split(w.only().Config["smbios1"], ","))
		assert.Equal(w, "102", w.only().Config["cpuunits"])
		assert.Empty(w, writes(w.requests(func() { w.ensure(spec) })))

		w.await(w.client().VMs.Stop(w.ctx, vm.Ref, proxmox.StopOptions{}))
		w.await(w.client().Storage.DeleteVolume(w.ctx, "pve2", disks.VolumeID(w.seeds()[0].ID)))
		_, err = w.provisioner().Ensure(w.ctx, spec)
		assert.Error(w, err)
		assert.Empty(w, w.seeds(), "no seed without its late parts takes the place of the lost one")
		assert.Equal(w, 3, calls)
	})
}

func TestWhatCustomizeCannotSetIsRefusedBeforeTheStart(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		ensure := func(c provision.Customization, failure error) error {
			_, err := w.provisioner().Ensure(w.ctx, web(func(s *provision.Spec) {
				s.CloudInit, s.Extra = nil, map[string]string{"onboot": "1"}
				s.Customize = func(context.Context, provision.VM) (provision.Customization, error) { return c, failure }
			}))
			return err
		}
		for key, value := range map[string]string{
			"Memory": "4096", "net1": "virtio", "onboot": "0", "scsi1": "ceph:1", "description": "x", "smbios1": "uuid=" + oldUUID,
		} {
			err := ensure(provision.Customization{Extra: map[string]string{key: value}}, nil)
			assert.ErrorContains(w, err, fmt.Sprintf("Customization.Extra[%q]", key))
			assert.True(w, provision.IsPermanent(err), err)
		}
		seeded := provision.Customization{Seed: cloudinit.Seed{UserData: []byte("s3cret")}}
		assert.ErrorContains(w, ensure(seeded, nil), "needs a CloudInit")
		assert.NotContains(w, fmt.Sprintf("%s %#v", seeded, seeded), "s3cret")
		assert.False(w, provision.IsPermanent(ensure(seeded, proxmox.ErrInvalid)))
		assert.True(w, provision.IsPermanent(ensure(seeded, provision.Permanent(errors.New("no")))))
		assert.Zero(w, w.only().Boots)

		require.NoError(w, ensure(provision.Customization{Extra: map[string]string{"numa": "1"}}, nil))
		assert.Equal(w, "1", w.only().Config["numa"])
	})
}

func TestACreateOnlySpecSetsNothingBackAfterAMoveOrARestore(t *testing.T) {
	t.Parallel()
	killedMove := func(w *world, spec provision.Spec) {
		ctx, p, kill := w.mortal()
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: "/nodes/*/qemu/*/migrate", Nth: 1, After: true, Hook: func(proxmoxtest.Request) { kill() }})
		_, err := p.Move(ctx, spec, otherNode(w.only().Node), provision.MoveOptions{Offline: true})
		require.ErrorIs(w, err, context.Canceled)
	}
	for name, tc := range map[string]struct {
		power provision.Power
		job   func(*world, provision.Spec)
	}{
		"restore":                   {provision.PowerOn, (*world).backUpAndRestore},
		"killed move":               {provision.PowerOn, killedMove},
		"killed move with PowerOff": {provision.PowerOff, killedMove},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(func(cfg *proxmoxtest.Config) { cfg.Pools = []string{"ci", "ops"} }), func(w *world) {
				spec := web(createOnly, func(s *provision.Spec) {
					s.Pool, s.Power, s.Extra = "ci", tc.power, map[string]string{"boot": "order=scsi0"}
				})
				ref := w.ensure(spec).Ref
				if w.only().Running {
					w.await(w.client().VMs.Stop(w.ctx, ref, proxmox.StopOptions{}))
				}
				require.NoError(w, w.client().Pools.AddVM(w.ctx, "ops", ref.ID, proxmox.PoolVMOptions{Move: true}))
				require.NoError(w, w.SetVMConfig(ref.ID, "boot", "order=scsi0;net0"))
				w.await(w.client().VMs.Start(w.ctx, ref))

				tc.job(w, spec)
				w.ensure(spec)
				vm := w.only()
				assert.Equal(w, []any{true, "ops", "order=scsi0;net0"}, []any{vm.Running, vm.Pool, vm.Config["boot"]})
				assert.Empty(w, writes(w.requests(func() { w.ensure(spec) })))
			})
		})
	}
}
