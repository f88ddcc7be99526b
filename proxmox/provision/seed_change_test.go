package provision_test

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func redelivering(s *provision.Spec) { s.CloudInit.OnChange = provision.SeedRedeliver }
func ignoringSeed(s *provision.Spec) { s.CloudInit.OnChange = provision.SeedIgnore }
func newInstance(s *provision.Spec)  { s.CloudInit.MetaData.InstanceID = "second" }

func nativeSeed(settings proxmox.CloudInit) func(*provision.Spec) {
	return func(s *provision.Spec) { s.CloudInit = &provision.CloudInit{Native: &settings} }
}

func (w *world) seedPlan(spec provision.Spec) provision.Change {
	w.Helper()
	plan, err := w.provisioner().Plan(w.ctx, spec)
	require.NoError(w, err)
	require.Len(w, plan, 1)
	return plan[0]
}

func TestThePlanSaysWhichPartOfTheSeedChangedAndWhatTheGuestDoes(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web())
		for want, edit := range map[string]func(*provision.Spec){
			"user-data has changed; the instance ID stays, so at its next boot cloud-init runs only bootcmd": otherSeed,
			"meta-data has changed; the instance ID is new, so at its next boot cloud-init sets up users":    newInstance,
			"meta-data has changed; the instance ID stays":                                                   func(s *provision.Spec) { s.CloudInit.MetaData.Hostname = "other" },
			"network has changed; the instance ID stays":                                                     staticAddress("192.0.2.9/24"),
			"user-data and vendor-data have changed; the instance ID stays": func(s *provision.Spec) {
				s.CloudInit.UserData, s.CloudInit.VendorData = nil, s.CloudInit.UserData
			},
		} {
			change := w.seedPlan(web(edit, redelivering))
			assert.Contains(w, change.Description, "its seed's "+want)
			assert.Contains(w, change.Description, "SSH host keys")
			assert.Equal(w, provision.InPlace, change.Impact)

			part, _, _ := strings.Cut(want, ";")
			change = w.seedPlan(web(edit))
			assert.Contains(w, change.Description, "its seed's "+part)
			assert.Equal(w, provision.NeedsReplacement, change.Impact)
		}
	})
}

func TestThePlanKnowsWhatEachSystemDoesWithANewSeed(t *testing.T) {
	t.Parallel()
	for os, want := range map[cloudinit.OS]string{
		cloudinit.Flatcar: "Ignition runs on the first boot only", cloudinit.Talos: "keeps the machine config",
		cloudinit.Windows: "cloudbase-init reruns nothing",
	} {
		inWorld(t, demo(imageOf(os)), func(w *world) {
			w.ensure(web(seedFor(os)))
			change := w.seedPlan(web(seedFor(os), staticAddress("192.0.2.9/24"), redelivering))
			assert.Regexp(w, "its seed's network has changed; .*"+want, change.Description)
		})
	}
}

func TestAMarkWithoutPartsGetsNoneAndThePartIsUnknown(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		vm, client := w.ensure(web()), w.client()
		notes := regexp.MustCompile(` seed-parts=\S+`).ReplaceAllString(w.only().Config["description"], "")
		require.NoError(w, client.VMs.Update(w.ctx, vm.Ref, &proxmox.VMConfig{Description: notes}))

		assert.Empty(w, writes(w.requests(func() { w.ensure(web(redelivering)) })))
		assert.Contains(w, w.seedPlan(web(otherSeed)).Description, "in a part that is unknown")
		assert.Regexp(w, "unknown.* under the same instance ID .* under a new one", w.seedPlan(web(otherSeed, redelivering)).Description)

		w.ensure(web(otherSeed, redelivering))
		assert.Contains(w, w.seedPlan(web()).Description, "user-data has changed")
	})
}

func TestAnIgnoredSeedStaysTheVMsOwn(t *testing.T) {
	t.Parallel()
	for name, pair := range map[string][2]func(*provision.Spec){
		"files":  {func(*provision.Spec) {}, otherSeed},
		"native": {nativeSeed(proxmox.CloudInit{User: "ops"}), nativeSeed(proxmox.CloudInit{User: "dev"})},
	} {
		inWorld(t, demo(), func(w *world) {
			w.ensure(web(pair[0]))
			ignored := web(pair[1], ignoringSeed)
			assert.Empty(w, writes(w.requests(func() { w.ensure(ignored) })), name)

			ignored.Tags = []string{"a-write-of-the-mark"}
			w.ensure(ignored)
			assert.NotEqual(w, "dev", w.only().Config["ciuser"])
			assert.Equal(w, provision.NeedsReplacement, w.seedPlan(web(pair[1])).Impact, name)
			assert.Empty(w, writes(w.requests(func() { w.ensure(web(pair[0])) })), name)
		})
	}
}

func TestARunningVMGetsItsSeedAgainWithoutARestart(t *testing.T) {
	t.Parallel()
	for _, snippets := range []bool{false, true} {
		onBothVersions(t, demo(), func(w *world) {
			by := func(s *provision.Spec) { s.CloudInit.Snippets = snippets }
			w.ensure(web(by))
			files, boot := len(w.seeds()), w.only().Config["boot"]
			spec := web(by, otherSeed, redelivering)
			w.ensure(spec)

			require.Len(w, w.seeds(), files)
			for _, file := range w.seeds() {
				assert.NotContains(w, string(file.Data), "s3cret")
				assert.Contains(w, w.only().Config["ide2"]+w.only().Config["cicustom"], file.ID)
			}
			assert.Equal(w, boot, w.only().Config["boot"])
			assert.Equal(w, 1, w.count(http.MethodPost, startPath))
			assert.Empty(w, writes(w.requests(func() { w.ensure(web(by, otherSeed)) })), "any policy is content now")
			w.requireTidy()

			spec.CloudInit.Snippets, spec.CloudInit.VendorData = !snippets, []byte("#!/bin/sh\n")
			assert.Equal(w, provision.NeedsReplacement, w.seedPlan(spec).Impact)
		})
	}
}

func TestNativeSettingsChangeInPlace(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web(nativeSeed(proxmox.CloudInit{User: "ops", Password: "first"})))
		hash := w.only().Config["cipassword"]
		spec := web(nativeSeed(proxmox.CloudInit{User: "ops", Password: "first", SearchDomains: []string{"example.com"}}), redelivering)
		assert.Contains(w, w.seedPlan(spec).Description, "network has changed; the instance ID is new, so at its next stop and start")
		for _, r := range writes(w.requests(func() { w.ensure(spec) })) {
			assert.NotContains(w, r.Params, "cipassword")
		}
		assert.Equal(w, "example.com", w.only().Config["searchdomain"])

		spec.CloudInit.Native.Password = "second"
		assert.Contains(w, w.seedPlan(spec).Description, "user-data has changed")
		w.ensure(spec)
		assert.NotContains(w, []string{"", hash}, w.only().Config["cipassword"])

		spec.CloudInit.Native.Password = ""
		w.ensure(spec)
		assert.Empty(w, w.only().Config["cipassword"])
		assert.Empty(w, writes(w.requests(func() { w.ensure(spec) })))
		assert.Equal(w, 1, w.count(http.MethodPost, startPath))
		w.requireTidy()
	})
}

func TestASwapThatWasCutShortLeavesNoFileWhateverComesNext(t *testing.T) {
	t.Parallel()
	for name, next := range map[string]func(*provision.Spec){
		"the old spec": func(*provision.Spec) {},
		"ignoring":     func(s *provision.Spec) { otherSeed(s); ignoringSeed(s) },
		"no seed":      func(s *provision.Spec) { s.CloudInit = nil },
		"a third seed": func(s *provision.Spec) { newInstance(s); redelivering(s) },
	} {
		inWorld(t, demo(), func(w *world) {
			w.ensure(web())
			w.killAfter(http.MethodPost, uploadPath, web(otherSeed, redelivering))
			require.NoError(w, w.Idle(w.ctx))
			swept, err := w.provisioner().Sweep(w.ctx, provision.SweepOptions{})
			require.NoError(w, err)
			require.Empty(w, swept, "the new file may be attached at any moment")
			require.Len(w, w.seeds(), 2)

			w.ensure(web(next))
			assert.Contains(w, string(w.seedISO().UserData), "s3cret", name)
			assert.NotContains(w, w.only().Config["description"], "seed-swap", name)
			w.requireTidy()
		})
	}
}

func TestASnapshotKeepsTheOldSeedAndARollbackGetsTheNewOne(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		vm, client, spec := w.ensure(web()), w.client(), web(otherSeed, redelivering)
		w.await(client.Snapshots.Create(w.ctx, vm.Ref, "before", proxmox.SnapshotOptions{}))
		w.ensure(spec)
		current := w.only().Config["ide2"]
		assert.Len(w, w.seeds(), 2)
		assert.Contains(w, w.warnings(), "Sweep removes it later")

		w.await(client.Snapshots.Rollback(w.ctx, vm.Ref, "before", proxmox.RollbackOptions{}))
		require.NotEqual(w, current, w.only().Config["ide2"])
		w.ensure(spec)
		assert.Equal(w, current, w.only().Config["ide2"])
		assert.Empty(w, writes(w.requests(func() { w.ensure(spec) })))
	})
}

func TestARemovedSeedIsNotDeliveredAgain(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		ready := func(s *provision.Spec) { s.Ready.CloudInit = true }
		w.ensure(web(ready))
		spec := web(ready, otherSeed, redelivering)
		for _, spec.CloudInit.RemoveWhenReady = range []bool{true, false} {
			w.ensure(spec)
			assert.Empty(w, w.seeds())
			assert.Equal(w, 1, w.count(http.MethodPost, uploadPath))
			report, err := w.provisioner().Preflight(w.ctx, spec)
			require.NoError(w, err)
			assert.Contains(w, report.String(), "is not delivered again")
		}
	})
}

func TestASeedThatIsDeliveredAgainBeforeTheFirstBootIsReadAndThenRemoved(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		once := func(s *provision.Spec) { s.Ready.CloudInit, s.CloudInit.RemoveWhenReady = true, true }
		w.ensure(web(once, poweredOff))
		w.requireGuest(w.ensure(web(once, staticAddress("192.0.2.9/24"), redelivering)), "web-1", "192.0.2.9")
		assert.Empty(w, w.seeds())
		w.requireTidy()
	})
}

func TestASeedIsNotDeliveredAgainByWhoCouldNotDeleteTheOldOne(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web())
		id, secret, err := w.AddToken(proxmoxtest.Grant{Path: "/", Privileges: strings.Fields(
			"VM.Audit VM.Config.CDROM VM.Config.Options Datastore.Audit Datastore.AllocateTemplate")})
		require.NoError(w, err)
		assert.Empty(w, writes(w.requests(func() {
			_, err = w.provisioner(proxmox.WithToken(id, secret)).Ensure(w.ctx, web(otherSeed, redelivering))
		})))
		assert.ErrorContains(w, err, "Datastore.Allocate on")
	})
}

func TestAnIgnoredSeedThatIsMissingRefusesTheStartAndNamesTheWayOut(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		vm := w.ensure(web(poweredOff))
		w.await(w.client().Storage.DeleteVolume(w.ctx, vm.Ref.Node, disks.VolumeID(w.seeds()[0].ID)))
		_, err := w.provisioner().Plan(w.ctx, web(otherSeed, ignoringSeed))
		assert.ErrorIs(w, err, proxmox.ErrNotFound)
		assert.ErrorContains(w, err, "SeedRedeliver")

		w.ensure(web(otherSeed, redelivering))
		assert.Equal(w, "#!/bin/sh\n", string(w.seedISO().UserData))
	})
}

// seedLayouts are the crash sweep's layouts for other systems, and for a seed that is delivered again.
func seedLayouts() []layout {
	same := func(*proxmoxtest.Config) {}
	bySnippets := func(s *provision.Spec) { s.CloudInit.Snippets = true }
	withName := func(os cloudinit.OS) func(*provision.Spec) {
		return func(s *provision.Spec) { seedFor(os)(s); s.Ready.Hostname = s.Name }
	}
	return []layout{
		{name: "Windows with a driver CD", cluster: imageOf(cloudinit.Windows), spec: windowsServer, storage: "ceph", seeds: 1, only: create},
		{name: "Flatcar", cluster: imageOf(cloudinit.Flatcar), spec: withName(cloudinit.Flatcar), storage: "ceph", seeds: 1, only: create},
		{name: "Talos by snippets", cluster: imageOf(cloudinit.Talos), storage: "ceph", seeds: 3, only: create,
			spec: func(s *provision.Spec) { seedFor(cloudinit.Talos)(s); bySnippets(s) }},
		{name: "another seed for Fedora CoreOS", cluster: imageOf(cloudinit.FedoraCoreOS), storage: "ceph", seeds: 1, only: change,
			spec: withName(cloudinit.FedoraCoreOS), reseed: newInstance},
		{name: "another seed on a local storage", cluster: same, storage: "ceph", seeds: 1, only: change, reseed: otherSeed,
			spec: func(s *provision.Spec) { on("pve2")(s); s.CloudInit.Storage = "local" }},
		{name: "another seed by snippets", cluster: same, spec: bySnippets, storage: "ceph", seeds: 2, only: change, reseed: otherSeed},
		{name: "another seed of native settings", cluster: same, storage: "ceph", only: change,
			spec: nativeSeed(proxmox.CloudInit{User: "ops"}), reseed: nativeSeed(proxmox.CloudInit{User: "dev"})},
	}
}

// requireReseeded checks that the VM has another seed than it had, was not restarted, and uses every file that is left.
func (w *world) requireReseeded(was proxmoxtest.VM) {
	seed := func(vm proxmoxtest.VM) string { return vm.Config["ide2"] + vm.Config["cicustom"] + vm.Config["ciuser"] }
	require.NotEqual(w, seed(was), seed(w.only()))
	for _, file := range w.seeds() {
		require.Contains(w, seed(w.only()), file.ID)
	}
	require.NotContains(w, w.only().Config["description"], "seed-swap")
	require.Equal(w, 1, w.count(http.MethodPost, startPath))
}
