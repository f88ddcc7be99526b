package provision_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	containerKey      = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl ops"
	containerPassword = "s3cret-word"
)

func withLogin(s *provision.ContainerSpec) {
	s.SSHAuthorizedKeys, s.Password = []string{containerKey}, containerPassword
}

func withSetting(key, value string) containerEdit {
	return func(s *provision.ContainerSpec) { s.Extra = map[string]string{key: value} }
}

// requireContainerRefused checks that Preflight and Plan predict a failure of Ensure, and that none of them writes.
func (w *world) requireContainerRefused(c *provision.Containers, spec provision.ContainerSpec, class error, says string) {
	w.Helper()
	require.Empty(w, writes(w.requests(func() {
		report, err := c.Preflight(w.ctx, spec)
		require.NoError(w, err)
		assert.False(w, report.OK())
		assert.Contains(w, report.String(), says)
		_, planErr := c.Plan(w.ctx, spec)
		_, err = c.Ensure(w.ctx, spec)
		for _, err := range []error{planErr, err} {
			assert.ErrorIs(w, err, class)
			assert.ErrorContains(w, err, says)
		}
	})))
}

func TestWhatAContainerWouldFailOnIsRefusedBeforeTheFirstWrite(t *testing.T) {
	t.Parallel()
	type s = provision.ContainerSpec
	inWorld(t, containerDemo(), func(w *world) {
		w.ensureContainer(app())
		for _, c := range []struct {
			edit    containerEdit
			class   error
			says    string
			onlyNew bool
		}{
			{func(s *s) { s.Features.KeyCtl = new(true) }, proxmox.ErrRootOnly, "pct set", false},
			{withSetting("dev0", "/dev/net/tun"), proxmox.ErrRootOnly, "set dev0", false},
			{withSetting("hookscript", "local:snippets/a.sh"), proxmox.ErrRootOnly, "set hookscript", false},
			{withSetting("mp3", "/srv,mp=/srv"), proxmox.ErrInvalid, "bind mount", false},
			{withSetting("lock", "backup"), proxmox.ErrInvalid, "lock", false},
			{withSetting("lxc.cap.drop", "mknod"), proxmox.ErrInvalid, "raw LXC", false},
			{withSetting("on_boot", "1"), proxmox.ErrInvalid, "no setting of a container", false},
			{func(s *s) { s.NICs[1] = proxmox.ContainerNIC{MTU: 1400} }, proxmox.ErrInvalid, "needs a Bridge", false},
			{func(s *s) { s.Mounts[1].Options.Quota = new(true) }, proxmox.ErrInvalid, "does not start", false},
			{func(s *s) { s.Pool = "nope" }, proxmox.ErrNotFound, `no pool "nope"`, false},
			{func(s *s) { s.Ready.CloudInit = true }, proxmox.ErrInvalid, "cannot look inside", false},
			{func(s *s) { s.Password = "abc" }, proxmox.ErrInvalid, "five characters", false},
			{func(s *s) { s.SSHAuthorizedKeys = []string{"nonsense"} }, proxmox.ErrInvalid, "SSHAuthorizedKeys", false},
			{func(s *s) { s.SSHAuthorizedKeys = []string{""} }, proxmox.ErrInvalid, "holds no key", false},
			{func(s *s) { s.SSHAuthorizedKeys = []string{"# ours\n"} }, proxmox.ErrInvalid, "holds no key", false},
			{func(s *s) { asClone(s); withLogin(s) }, proxmox.ErrInvalid, "cannot be given to a clone", false},
			{func(s *s) { s.Source = nil }, proxmox.ErrInvalid, "Source: is required", false},
			{func(s *s) { s.Source = provision.Archive{URL: archiveURL} }, proxmox.ErrInvalid, "Checksum", false},
			{func(s *s) { s.Privileged, s.Features.Nesting = true, new(true) }, proxmox.ErrRootOnly, "privileged container", true},
			{func(s *s) { asClone(s); s.Privileged = true }, proxmox.ErrInvalid, "which a clone keeps", true},
			{func(s *s) { s.Source = provision.Archive{Appliance: "debain"} }, proxmox.ErrNotFound, "pveam update", true},
			{func(s *s) { s.Source = provision.Archive{Volume: "templates:vztmpl/no.tar.gz"} }, proxmox.ErrNotFound, "no.tar.gz", true},
			{func(s *s) { s.Source = provision.Template{Name: "debian-13"} }, proxmox.ErrVMNotFound, "no template", true},
			{func(s *s) { s.Mounts[0].Storage = "ceph" }, placement.ErrNoFit, "rootdir", true},
		} {
			spec := app(c.edit)
			spec.AllowRestart = true
			if !c.onlyNew {
				w.requireContainerRefused(w.containers(), spec, c.class, c.says)
			}
			spec.Name = "new"
			w.requireContainerRefused(w.containers(), spec, c.class, c.says)
		}
		badBridge := app(func(s *s) { s.NICs[0], s.Power = proxmox.ContainerNIC{Bridge: "vmbr9"}, provision.PowerOff })
		w.requireContainerRefused(w.containers(), badBridge, proxmox.ErrNotFound, `no bridge or vnet "vmbr9"`)
		w.requireContainerRefused(w.containers(), app(func(s *s) { s.Mounts[0].Size = disks.GiB }), disks.ErrRefused, "rootfs")

		_, err := w.provisioner().Ensure(w.ctx, provision.Spec{Name: "a", Source: provision.Archive{Volume: debianArchive}})
		assert.ErrorContains(w, err, "makes only containers")
	})
}

func TestACloneIsWarnedOfTheSecretsAndTheAddressThatItShares(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		static := proxmox.ContainerNIC{Bridge: "vmbr0", IP: proxmox.IPConfig{IPv4: netip.MustParsePrefix("192.0.2.5/24")}}
		_, err := w.containers().EnsureTemplate(w.ctx, app(withLogin, func(s *provision.ContainerSpec) { s.Name, s.NICs[0] = "base", static }))
		require.NoError(w, err)
		spec := provision.ContainerSpec{Name: "a", Source: provision.Template{Name: "base"}}
		report, err := w.containers().Preflight(w.ctx, spec)
		require.NoError(w, err)
		assert.True(w, report.OK(), report)
		ct := w.ensureContainer(spec)
		for _, text := range []string{report.String(), w.warnings()} {
			assert.Contains(w, text, "SSH host keys, the root password")
			assert.Contains(w, text, "keeps the address 192.0.2.5")
		}
		assert.Equal(w, "192.0.2.5", ct.Address.String())
		assert.Equal(w, []string{"pvekit1-name-a", "pvekit1-owner-prod"}, ct.ContainerConfig.Tags)
	})
}

func TestAContainersPasswordShowsNowhereAndOtherKeysNeedAReplacement(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		spec := app(withLogin)
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: containerCreatePath, Nth: 1, Message: "injected failure"})
		ct := w.ensureContainer(spec)
		sent := slices.DeleteFunc(w.Requests(), func(r proxmoxtest.Request) bool { return !r.Is(http.MethodPost, containerCreatePath) })
		assert.Equal(w, containerKey, sent[1].Params.Get("ssh-public-keys"))
		assert.NotEmpty(w, sent[1].Params.Get("password"))

		spec.Password, spec.SSHAuthorizedKeys = "s3cret-other", []string{"\ufeff# ours\r\n " + containerKey + " \r\n"}
		assert.Empty(w, writes(w.requests(func() { w.ensureContainer(spec) })))
		spec.SSHAuthorizedKeys = []string{containerKey + "\r" + containerKey + "\r"}
		assert.Empty(w, writes(w.requests(func() { w.ensureContainer(spec) })), "a lone CR ends a line")
		spec.SSHAuthorizedKeys = []string{containerKey + "2"}
		_, err := w.containers().Ensure(w.ctx, spec)
		assert.ErrorIs(w, err, provision.ErrNeedsReplacement)
		spec.Replacement.Allow = true
		_, held := w.containers().Ensure(w.ctx, spec)
		assert.ErrorIs(w, held, provision.ErrHoldsData)

		var out bytes.Buffer
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "spec", spec, "specs", []provision.ContainerSpec{spec})
		fmt.Fprintf(&out, "%v %+[1]v %#[1]v %+v %+v %v %v", spec, ct, w.events, err, w.only().Config)
		assert.NotContains(w, out.String(), "s3cret")
	})
}

func TestAContainerIsRestartedOnlyIfAllowedAndPutBackIfItDoesNotStart(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		w.ensureContainer(app())
		spec := app(func(s *provision.ContainerSpec) { s.Cores, s.NICs[0] = 3, proxmox.ContainerNIC{VLAN: 7} })
		was := w.only()
		w.ensureContainer(spec)
		assert.Equal(w, []any{1, containerMAC(was)}, []any{w.only().Boots, containerMAC(w.only())})

		spec.SearchDomains = []string{"example.test"}
		_, err := w.containers().Ensure(w.ctx, spec)
		require.ErrorIs(w, err, provision.ErrNeedsRestart)

		spec.AllowRestart = true
		var changed bool
		w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/lxc/*/status/start", FailTask: "injected failure", Match: func(proxmoxtest.Request) bool { return changed }})
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPut, Path: containerConfigPath, Hook: func(r proxmoxtest.Request) {
			changed = r.Params.Has("searchdomain") || (changed && !r.Params.Has("delete"))
		}})
		_, err = w.containers().Ensure(w.ctx, spec)
		assert.ErrorContains(w, err, "runs on its old config")
		assert.True(w, w.only().Running)
		assert.Empty(w, w.only().Config["searchdomain"])
		w.requireTidy()
	})
}

func TestAPendingChangeAgainstAContainersSpecIsReverted(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		spec := app(func(s *provision.ContainerSpec) { s.SearchDomains = []string{"a.test"} })
		ref := proxmox.ContainerRef(w.ensureContainer(spec).Ref)
		require.NoError(w, w.client().Containers.Update(w.ctx, ref, &proxmox.ContainerConfig{SearchDomains: []string{"b.test"}}))
		require.NotEmpty(w, w.only().Pending)
		w.ensureContainer(spec)
		w.requireTidy()
		assert.Equal(w, 1, w.only().Boots)
	})
}

func TestNoBlankVolumeTakesThePlaceOfAContainersData(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		spec := app(func(s *provision.ContainerSpec) { s.Power = provision.PowerOff })
		ref, data := proxmox.ContainerRef(w.ensureContainer(spec).Ref), disks.VolumeID(volumeIn(w.only(), "mp0"))
		remove := func(how disks.Removal) {
			_, err := w.client().Containers.ApplyMounts(w.ctx, ref, []disks.MountWant{{Slot: "mp0", Volume: data, Remove: how}}, proxmox.ApplyDisksOptions{})
			require.NoError(w, err)
		}
		remove(disks.Detach)
		w.ensureContainer(spec)
		assert.EqualValues(w, data, volumeIn(w.only(), "mp0"))

		remove(disks.Destroy)
		w.requireContainerRefused(w.containers(), spec, disks.ErrRefused, "no longer in the config")
		spec.Mounts = append(spec.Mounts, disks.MountWant{Volume: data, Remove: disks.Destroy})
		w.ensureContainer(spec)
		assert.NotEmpty(w, w.only().Config["mp0"])
		w.requireTidy()
	})
}

func TestAContainersProtectionComesAfterItsMounts(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(containerTemplateHas("protection", "1")), func(w *world) {
		w.requireContainerRefused(w.containers(), app(asClone), proxmox.ErrProtected, `Extra["protection"]`)
		spec := app(asClone, withSetting("protection", "yes"))
		w.ensureContainer(spec)
		assert.Equal(w, "1", w.only().Config["protection"])
		assert.Empty(w, writes(w.requests(func() { w.ensureContainer(spec) })))
		assert.ErrorIs(w, w.containers().Destroy(w.ctx, spec), proxmox.ErrProtected)
		assert.True(w, w.only().Running)
	})
}

func TestAContainerWhoseEveryWriteAnswers500IsStillChangedAndDestroyed(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		spec := app(func(s *provision.ContainerSpec) { s.Power = provision.PowerOff })
		ct := w.ensureContainer(spec)
		require.NoError(w, w.SetVMConfig(ct.Ref.ID, "net1", "name=eth1,bridge=gone,hwaddr=02:00:00:00:00:01"))
		require.NoError(w, w.containers().Annotate(w.ctx, spec, "k", "v"))
		spec.Cores = 3
		assert.Equal(w, map[string]string{"k": "v"}, w.ensureContainer(spec).Annotations)
		assert.Equal(w, "3", w.only().Config["cores"])
		assert.True(w, slices.ContainsFunc(w.Requests(), func(r proxmoxtest.Request) bool { return r.Status == http.StatusInternalServerError }))
		require.NoError(w, w.containers().Destroy(w.ctx, spec))
	})
}

func TestADestroySeesAGuestOfTheOtherKindThatBorrowsAVolume(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		vm := w.ensure(web(on("pve1"), func(s *provision.Spec) { s.Disks[0].Storage = "local-lvm" }))
		ct := w.ensureContainer(app(func(s *provision.ContainerSpec) {
			s.Placement.Nodes, s.Mounts[1].Storage = []string{"pve1"}, "local-lvm"
		}))
		ofVM, _ := w.VM(vm.Ref.ID)
		ofContainer, _ := w.VM(ct.Ref.ID)
		require.NoError(w, w.SetVMConfig(ct.Ref.ID, "mp5", volumeIn(ofVM, "scsi0")+",mp=/vm"))
		require.NoError(w, w.SetVMConfig(vm.Ref.ID, "scsi5", volumeIn(ofContainer, "mp0")))
		assert.Empty(w, writes(w.requests(func() {
			assert.ErrorIs(w, w.provisioner().Destroy(w.ctx, web()), provision.ErrVolumeInUse)
			assert.ErrorIs(w, w.containers().Destroy(w.ctx, app()), provision.ErrVolumeInUse)
		})))
	})
}

func TestATokenOfOnePoolMakesAndDestroysContainers(t *testing.T) {
	t.Parallel()
	inPool := func(cfg *proxmoxtest.Config) { cfg.Pools = []string{"ci"} }
	onBothVersions(t, containerDemo(inPool, containerTasksTake(3*time.Second)), func(w *world) {
		token := w.token([]proxmoxtest.Grant{
			{Path: "/pool/ci", Privileges: []string{
				"VM.Allocate", "VM.Audit", "VM.PowerMgmt", "VM.Config.CPU", "VM.Config.Disk", "VM.Config.Memory", "VM.Config.Network", "VM.Config.Options",
			}},
			{Path: "/vms/9100", Privileges: []string{"VM.Audit", "VM.Clone"}},
			{Path: "/storage/ceph-ct", Privileges: []string{"Datastore.AllocateSpace"}},
			{Path: "/storage/templates", Privileges: []string{"Datastore.Audit"}},
			{Path: "/sdn/zones/localnetwork/vmbr0", Privileges: []string{"SDN.Use"}},
		})
		for _, source := range []containerEdit{withLogin, asClone} {
			spec := app(source, func(s *provision.ContainerSpec) {
				s.Pool, s.Tags, s.Features.Nesting, s.Mounts[0].Storage = "ci", []string{"web"}, new(true), "ceph-ct"
			})
			ctx, p, kill := w.mortal(token)
			w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Nth: 1, After: true, Hook: func(proxmoxtest.Request) { kill() }})
			_, err := p.Containers().Ensure(ctx, spec)
			require.ErrorIs(w, err, context.Canceled)
			ct, err := w.containers(token).Ensure(w.ctx, spec)
			require.NoError(w, err)
			assert.Equal(w, []any{ct.Ref.ID, "ci"}, []any{w.only().VMID, w.only().Pool})
			require.NoError(w, w.containers(token).Destroy(w.ctx, spec))
		}
		w.requireContainerRefused(w.containers(token), app(), proxmox.ErrPermission, "VM.Allocate")
		w.requireTidy()
	})
}

func TestAContainerThatIsNotReadyInTimeIsMadeAnew(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		booted := map[int]bool{}
		spec := app(func(s *provision.ContainerSpec) { s.Ready.Timeout, s.Ready.Recreate = 20*time.Second, 1 })
		spec.Ready.Address = guest.IPv4
		spec.Ready.Probe = func(_ context.Context, r guest.Report) (bool, error) {
			assert.NotEmpty(w, r.Addresses)
			booted[r.VM.ID] = true
			return false, nil
		}
		_, err := w.containers().Ensure(w.ctx, spec)
		assert.ErrorIs(w, err, guest.ErrTimeout)
		assert.Len(w, booted, 2)
		w.only()
	})
}

func TestAContainerIsTakenOverByItsHostNameAndReleased(t *testing.T) {
	t.Parallel()
	byHand := proxmoxtest.VM{VMID: 300, Node: "pve1", Container: true, Config: map[string]string{
		"hostname": "app-1", "ostype": "debian", "rootfs": "local-lvm:10", "mp3": "/srv,mp=/srv", "features": "keyctl=1", "description": "mine",
	}}
	inWorld(t, containerDemo(withVMs(byHand)), func(w *world) {
		c := w.containers()
		_, err := c.Ensure(w.ctx, app())
		require.ErrorIs(w, err, provision.ErrUnmarked)
		_, err = c.TakeOver(w.ctx, "app-1", provision.Adoption{VMID: 300, Name: "db", State: provision.AdoptedReady})
		require.ErrorIs(w, err, provision.ErrNotOurs)
		_, err = c.TakeOver(w.ctx, "app-1", provision.Adoption{VMID: 300, Name: "app-1", State: provision.AdoptedReady})
		require.NoError(w, err)

		assert.Equal(w, 300, w.ensureContainer(app()).Ref.ID)
		_, err = c.PlanMove(w.ctx, app(), "pve2", provision.MoveOptions{AllowRestart: true})
		assert.ErrorContains(w, err, "bind mount")
		require.NoError(w, c.Release(w.ctx, app(), provision.ReleaseOptions{}))
		ct, _ := w.VM(300)
		assert.Equal(w, []string{"/srv,mp=/srv", "keyctl=1", "mine\n", ""}, []string{ct.Config["mp3"], ct.Config["features"], ct.Config["description"], ct.Config["tags"]})
	})
}

func TestARunningContainerMovesOnlyWithARestart(t *testing.T) {
	t.Parallel()
	inWorld(t, containerDemo(), func(w *world) {
		c := w.containers()
		node := otherNode(w.ensureContainer(app()).Ref.Node)
		_, err := c.Move(w.ctx, app(), node, provision.MoveOptions{})
		assert.True(w, errors.Is(err, provision.ErrCannotMove) && errors.Is(err, provision.ErrNeedsRestart), err)
		opts := provision.MoveOptions{AllowRestart: true}
		plan, err := c.PlanMove(w.ctx, app(), node, opts)
		require.NoError(w, err)
		assert.Equal(w, provision.NeedsRestart, plan.Impact())
		require.NoError(w, untilDone(false, func(at provision.Progress) (provision.Status, error) {
			return c.ReconcileMove(w.ctx, app(), node, at, opts)
		}))
		assert.Equal(w, []any{node, true}, []any{w.only().Node, w.only().Running})
		assert.Empty(w, writes(w.requests(func() { w.ensureContainer(app()) })))
	})
}
