package provision_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// oneOldNode is a single node without AVX, with a small thick storage, a vnet and a mapped device.
func oneOldNode(cfg *proxmoxtest.Config) {
	cfg.NoTLS, cfg.Timing = true, proxmoxtest.Timing{}
	cfg.Nodes = []proxmoxtest.Node{{Name: "pve1", CPUs: 8, MemoryBytes: 32 << 30, CPUFlags: strings.Fields("pni ssse3 sse4_1 sse4_2 popcnt aes")}}
	cfg.Storages = append(cfg.Storages,
		proxmoxtest.Storage{Name: "thick", Type: proxmoxtest.StorageLVM, Content: []string{"images"}, SizeBytes: 100 << 30})
	cfg.VNets = []proxmoxtest.VNet{{Name: "blue", Zone: "zone1"}}
	cfg.PCIMappings = []proxmoxtest.Mapping{{Name: "gpu", Nodes: []string{"pve1"}}}
	cfg.Pools, cfg.CustomCPUs = []string{"ci", "other"}, []string{"mine"}
	cfg.Volumes = []proxmoxtest.Volume{{ID: "cephfs:iso/tools.iso", Data: []byte("iso")}}
}

type specEdit = func(*provision.Spec)

func withExtra(pairs ...string) specEdit {
	return func(s *provision.Spec) {
		if s.Extra == nil {
			s.Extra = map[string]string{}
		}
		for i := 0; i < len(pairs); i += 2 {
			s.Extra[pairs[i]] = pairs[i+1]
		}
	}
}

func withWant(want disks.Want) specEdit {
	return func(s *provision.Spec) { s.Disks = append(s.Disks, want) }
}

func withBridge(bridge string) specEdit {
	return func(s *provision.Spec) { s.NICs = map[int]proxmox.NIC{0: {Bridge: bridge}} }
}

func withCPUType(model string) specEdit { return func(s *provision.Spec) { s.CPU.Type = model } }
func withCoreCount(n int) specEdit      { return func(s *provision.Spec) { s.Cores = n } }
func restartAllowed(s *provision.Spec)  { s.AllowRestart = true }

func (w *world) fromServedImage(s *provision.Spec) {
	const url = "https://images.example/el9.qcow2"
	image := proxmoxtest.QCOW2(2 << 30)
	w.ServeURL(url, image)
	s.Source = provision.Image{URL: url, Checksum: proxmox.Checksum(fmt.Sprintf("%x", sha256.Sum256(image)))}
}

// verdict is what the three calls said of one spec.
type verdict struct {
	report provision.Report
	err    error // Ensure's
}

// requireAgreement runs Preflight, Plan and Ensure, and checks that the first two predict the third.
func (w *world) requireAgreement(p *provision.Provisioner, spec provision.Spec) (v verdict) {
	w.Helper()
	var plan provision.Plan
	var planErr error
	sent := w.requests(func() {
		var err error
		v.report, err = p.Preflight(w.ctx, spec)
		require.NoError(w, err)
		plan, planErr = p.Plan(w.ctx, spec)
		_, v.err = p.Ensure(w.ctx, spec)
	})
	said := fmt.Sprintf("Ensure: %v\nPlan: %v\n%s\nPreflight:\n%s", v.err, planErr, plan, v.report)
	downloads := slices.ContainsFunc(sent, func(r proxmoxtest.Request) bool { return r.Is("", "/nodes/*/storage/*/download-url") })
	if downloads && errors.As(v.err, new(*disks.ShrinkError)) { // the size of an image shows only once the node has it
		return v
	}
	require.Equal(w, v.err == nil, v.report.OK(), said)
	if v.err == nil {
		require.NoError(w, planErr, said)
		return v
	}
	written := changing(sent)
	if errors.Is(v.err, proxmox.ErrNoSpace) && len(written) == 1 && strings.HasSuffix(written[0], "/resize") {
		written = nil // it was left to the server to refuse
	}
	require.Empty(w, written, said)
	if errors.As(v.err, new(*provision.ChangeError)) {
		require.NoError(w, planErr, said)
		require.NotEqual(w, provision.InPlace, plan.Impact(), said)
		return v
	}
	require.Error(w, planErr, said)
	require.Equal(w, provision.IsPermanent(v.err), provision.IsPermanent(planErr), said)
	for _, class := range []error{
		proxmox.ErrInvalid, proxmox.ErrNotFound, proxmox.ErrPermission, proxmox.ErrRootOnly, proxmox.ErrUnsupported,
		proxmox.ErrNoSpace, proxmox.ErrProtected, disks.ErrRefused, placement.ErrNoFit,
	} {
		require.Equal(w, errors.Is(v.err, class), errors.Is(planErr, class), "%v\n%s", class, said)
	}
	return v
}

// changing names the requests that write, which a login does not.
func changing(requests []proxmoxtest.Request) (names []string) {
	for _, r := range requests {
		if r.Method != http.MethodGet && r.Path != "/access/ticket" {
			names = append(names, r.Method+" "+r.Path)
		}
	}
	return names
}

func TestAChangeThatWouldFailIsRefusedWhileTheVMRuns(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		edit  specEdit
		class error
		says  string
	}{
		"bridge":       {withBridge("vmbr9"), proxmox.ErrNotFound, `no bridge or vnet "vmbr9"`},
		"cores":        {withCoreCount(9), proxmox.ErrInvalid, "more than the 8 of pve1"},
		"memory":       {func(s *provision.Spec) { s.MemoryMiB = 64 << 10 }, proxmox.ErrInvalid, "pve1 has 32768 in all"},
		"CPU's case":   {withCPUType("x86-64-v2-aes"), proxmox.ErrInvalid, `did you mean "x86-64-v2-AES"`},
		"custom CPU":   {withCPUType("mine"), proxmox.ErrInvalid, `did you mean "custom-mine"`},
		"newer CPU":    {withCPUType("x86-64-v3"), proxmox.ErrInvalid, "lacks avx, xsave"},
		"CPU flag":     {func(s *provision.Spec) { s.CPU.Flags = []string{"+avx"} }, proxmox.ErrInvalid, "+avx is not one of"},
		"machine":      {func(s *provision.Spec) { s.Machine.Type = "q53" }, proxmox.ErrInvalid, `"q53" is not a type`},
		"new machine":  {func(s *provision.Spec) { s.Machine.Type = "pc-q35-12.0" }, proxmox.ErrInvalid, "cannot run the machine type"},
		"mapping":      {func(s *provision.Spec) { s.PCI = map[int]proxmox.PCIDevice{0: {Mapping: "gup"}} }, proxmox.ErrNotFound, `no mapping "gup"`},
		"PCIe":         {func(s *provision.Spec) { s.PCI = map[int]proxmox.PCIDevice{0: {Mapping: "gpu", PCIe: new(true)}} }, proxmox.ErrInvalid, "q35"},
		"pool":         {func(s *provision.Spec) { s.Pool = "nope" }, proxmox.ErrNotFound, `no pool "nope"`},
		"HA group":     {func(s *provision.Spec) { s.HA = &proxmox.HAResource{Group: "g"} }, proxmox.ErrUnsupported, "replaced HA groups"},
		"root's key":   {withExtra("affinity", "0-3"), proxmox.ErrRootOnly, "set affinity"},
		"root's value": {withExtra("serial1", "/dev/ttyS0"), proxmox.ErrRootOnly, "set serial1"},
		"unknown key":  {withExtra("on_boot", "1"), proxmox.ErrInvalid, `did you mean "onboot"`},
		"unknown word": {withExtra("ostype", "linux"), proxmox.ErrInvalid, "l26"},
		"vcpus":        {withExtra("vcpus", "6"), proxmox.ErrInvalid, "make only 4"},
		"hot-plug":     {withExtra("hotplug", "memory"), proxmox.ErrInvalid, `Extra["numa"]`},
		"NUMA":         {withExtra("numa", "1", "numa0", "cpus=0-3,memory=1024"), proxmox.ErrInvalid, "that of numa0 is 1024"},
		"boot device":  {withExtra("boot", "order=virtio0"), proxmox.ErrInvalid, "names virtio0"},
		"no boot disk": {withExtra("boot", "order=net0"), disks.ErrRefused, "names no disk"},
		"storage":      {withWant(disks.Want{Slot: "scsi1", Size: disks.GiB, Storage: "cpeh"}), proxmox.ErrNotFound, `no storage "cpeh"`},
		"content":      {withWant(disks.Want{Slot: "scsi1", Size: disks.GiB, Storage: "local"}), proxmox.ErrInvalid, `content type "images"`},
		"room":         {withWant(disks.Want{Slot: "scsi1", Size: disks.TiB, Storage: "thick"}), proxmox.ErrNoSpace, "on thick"},
		"import":       {withWant(disks.Want{Slot: "scsi1", Import: "cephfs:import/no.raw"}), proxmox.ErrNotFound, "cephfs:import/no.raw"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(oneOldNode), func(w *world) {
				w.ensure(web())
				v := w.requireAgreement(w.provisioner(), web(restartAllowed, withCoreCount(4), c.edit))
				assert.ErrorIs(w, v.err, c.class)
				assert.ErrorContains(w, v.err, c.says)
				assert.Contains(w, v.report.String(), c.says)
				assert.Equal(w, name != "room", provision.IsPermanent(v.err))
				assert.True(w, w.only().Running)

				fresh := w.requireAgreement(w.provisioner(), web(named("new"), withCoreCount(4), c.edit))
				assert.Error(w, fresh.err)
			})
		})
	}
}

func TestPreflightAndTheErrorNameEveryProblem(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(oneOldNode), func(w *world) {
		w.ensure(web())
		edits := []specEdit{restartAllowed, withBridge("vmbr9"), withCPUType("hots"), withExtra("on_boot", "1", "args", "-x")}
		old := w.requireAgreement(w.provisioner(), web(edits...))
		unplaced := w.requireAgreement(w.provisioner(), web(append(edits, named("new"))...))
		for _, want := range []string{"vmbr9", "hots", "on_boot", "set args"} {
			assert.ErrorContains(w, old.err, want)
			assert.Contains(w, old.report.String(), want)
			assert.Contains(w, unplaced.report.String(), want)
		}
	})
}

func TestWhatIsValidPassesTheDryRun(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(oneOldNode), func(w *world) {
		require.NoError(w, w.AddUser(proxmoxtest.User{Name: "root@pam", Password: "secret"}))
		root := w.provisioner(proxmox.WithPassword("root@pam", "secret"))
		edits := []specEdit{
			restartAllowed, inPool, withBridge("blue"), withCPUType("custom-mine"), withExtra("affinity", "0-3", "boot", "order=scsi1;scsi0;net0"),
			withWant(disks.Want{Slot: "scsi1", Size: 20 * disks.GiB, Storage: "thick"}),
			func(s *provision.Spec) {
				s.Disks[0].Slot, s.Machine.Type = "scsi0", "pc-q35-9.0"
				s.PCI = map[int]proxmox.PCIDevice{0: {Mapping: "gpu", PCIe: new(true)}}
			},
		}
		require.NoError(w, w.requireAgreement(root, web(edits...)).err)
		assert.Equal(w, "0-3", w.only().Config["affinity"])
		assert.Empty(w, w.warnings())
	})
}

func TestAnOldFaultBlocksOnlyARestart(t *testing.T) {
	t.Parallel()
	for key, value := range map[string]string{
		"net1": "virtio,bridge=gone", "ide3": "cephfs:iso/tools.iso,media=cdrom", "vcpus": "8", "hookscript": "cephfs:snippets/gone.sh",
	} {
		t.Run(key, func(t *testing.T) {
			inWorld(t, demo(oneOldNode), func(w *world) {
				vm := w.ensure(web())
				require.NoError(w, w.SetVMConfig(vm.Ref.ID, key, value))
				w.await(w.client().Storage.DeleteVolume(w.ctx, "pve1", "cephfs:iso/tools.iso"))

				assert.NoError(w, w.requireAgreement(w.provisioner(), web(restartAllowed, withExtra("onboot", "1"))).err)
				assert.ErrorIs(w, w.requireAgreement(w.provisioner(), web(withCoreCount(2), withCPUType("host"))).err, provision.ErrNeedsRestart)
				assert.ErrorContains(w, w.requireAgreement(w.provisioner(), web(restartAllowed, withCPUType("host"))).err, key)
				assert.True(w, w.only().Running)
			})
		})
	}
}

func TestAnotherPendingChangeThatWouldFailTheStartBlocksARestart(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(oneOldNode), func(w *world) {
		vm := w.ensure(web())
		require.NoError(w, w.client().VMs.Update(w.ctx, vm.Ref, &proxmox.VMConfig{Sockets: 8}))
		assert.ErrorContains(w, w.requireAgreement(w.provisioner(), web(restartAllowed, withCPUType("host"))).err, "would have 16 CPUs")
	})
}

func TestConditionsThatNoGuestCouldMeetAreRefused(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(oneOldNode, templateHas("agent", ""), templateHas("net0", "")), func(w *world) {
		addressed := func(s *provision.Spec) { s.Ready.Address = guest.IPv4 }
		assert.ErrorIs(w, w.requireAgreement(w.provisioner(), web(addressed)).err, guest.ErrCannotTell)
		w.ensure(web())
		assert.ErrorIs(w, w.requireAgreement(w.provisioner(), web(addressed)).err, guest.ErrAgentDisabled)
	})
}

func TestAVMThatStaysOffIsOnlyWarnedOfWhatAStartNeeds(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(oneOldNode), func(w *world) {
		w.ensure(web(poweredOff))
		require.NoError(w, w.requireAgreement(w.provisioner(), web(poweredOff, withBridge("later"))).err)
		assert.Equal(w, 1, strings.Count(w.warnings(), `no bridge or vnet "later"`))
		assert.ErrorIs(w, w.requireAgreement(w.provisioner(), web(withBridge("later"))).err, proxmox.ErrNotFound)
	})
}

func TestAnOfflineStorageIsNotPermanentAndStopsNoVM(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(oneOldNode), func(w *world) {
		w.ensure(web())
		p, spec := w.provisioner(), web(restartAllowed, withCoreCount(4))
		require.NoError(w, w.SetStorageOffline("cephfs", "pve1", true))
		err := w.requireAgreement(p, spec).err
		assert.ErrorContains(w, err, "the storage cephfs is not online")
		assert.False(w, provision.IsPermanent(err))

		require.NoError(w, w.SetStorageOffline("cephfs", "pve1", false))
		assert.NoError(w, w.requireAgreement(p, spec).err)
	})
}

func TestNothingIsRefusedOrStoppedOnARememberedFact(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(oneOldNode), func(w *world) {
		p, vm := w.provisioner(), w.ensure(web())
		_, err := p.Plan(w.ctx, web(func(s *provision.Spec) { s.Pool = "new" }))
		require.ErrorIs(w, err, proxmox.ErrNotFound)
		require.NoError(w, w.client().Pools.Ensure(w.ctx, "new", proxmox.PoolOptions{}))
		_, err = p.Plan(w.ctx, web(func(s *provision.Spec) { s.Pool = "new" }))
		require.NoError(w, err)

		require.NoError(w, w.SetVMConfig(vm.Ref.ID, "ide3", "cephfs:iso/tools.iso,media=cdrom"))
		_, err = p.Plan(w.ctx, web(restartAllowed, withCoreCount(4)))
		require.NoError(w, err)
		w.await(w.client().Storage.DeleteVolume(w.ctx, "pve1", "cephfs:iso/tools.iso"))
		_, err = p.Ensure(w.ctx, web(restartAllowed, withCoreCount(4)))
		assert.ErrorContains(w, err, "does not have the file")
		assert.True(w, w.only().Running)
	})
}

func TestWhatCannotBeReadIsSkippedUnlessAnOutageHidesItBeforeARestart(t *testing.T) {
	t.Parallel()
	for status, passes := range map[int]bool{http.StatusForbidden: true, http.StatusInternalServerError: true, http.StatusNotImplemented: true, 595: false} {
		inWorld(t, demo(oneOldNode), func(w *world) {
			w.ensure(web())
			w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/capabilities/...", Status: status, Message: http.StatusText(status)})
			_, err := w.provisioner().Ensure(w.ctx, web(restartAllowed, withCPUType("host")))
			assert.Equal(w, passes, err == nil, "%d: %v", status, err)
			assert.False(w, provision.IsPermanent(err))
			assert.True(w, w.only().Running)
		})
	}
}

func TestAnUnknownKeyIsLeftToANewerServer(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(oneOldNode), func(w *world) {
		require.NoError(w, w.Handle("GET /version", func(proxmoxtest.Request) (any, error) { return map[string]string{"version": "9.2.1"}, nil }))
		plan, err := w.provisioner().Plan(w.ctx, web(withExtra("shiny", "1")))
		require.NoError(w, err)
		assert.Contains(w, plan.String(), "shiny")
		report, err := w.provisioner().Preflight(w.ctx, web(withExtra("shiny", "1")))
		require.NoError(w, err)
		assert.Contains(w, report.String(), `warning: web-1: spec: as of Proxmox VE 9.1, Extra["shiny"]`)
	})
}

func TestSnapshotsAndProtectionAreNamedBeforeADiskStep(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(oneOldNode), func(w *world) {
		data := disks.Want{Slot: "scsi1", Size: disks.GiB, Storage: "ceph"}
		vm := w.ensure(web(withWant(data)))
		w.await(w.client().Snapshots.Create(w.ctx, vm.Ref, "before", proxmox.SnapshotOptions{}))
		data.Storage = "local-lvm"
		err := w.requireAgreement(w.provisioner(), web(restartAllowed, withCoreCount(4), withWant(data))).err
		assert.ErrorContains(w, err, `the snapshot "before" holds`)

		volume, _, _ := strings.Cut(w.only().Config["scsi1"], ",")
		detach := withWant(disks.Want{Slot: "scsi1", Volume: disks.VolumeID(volume), Remove: disks.Detach})
		assert.ErrorIs(w, w.requireAgreement(w.provisioner(), web(restartAllowed, withExtra("protection", "1"), detach)).err, proxmox.ErrProtected)
	})
}

func TestATagPolicyIsMetBeforeTheCloneOrAvoidedWithoutTags(t *testing.T) {
	t.Parallel()
	existing := func(cfg *proxmoxtest.Config) { cfg.Tags.UserAllow = "existing" }
	onBothVersions(t, demo(oneOldNode, templateInPool, existing), func(w *world) {
		report, err := w.provisioner(w.token(w.leastGrants())).Preflight(w.ctx, web(inPool))
		require.NoError(w, err)
		assert.Contains(w, report.String(), "warning: web-1: vm: without Sys.Audit on /, only the write will show")

		token := w.token(append(w.leastGrants(), proxmoxtest.Grant{Path: "/", Privileges: []string{"Sys.Audit"}}))
		err = w.requireAgreement(w.provisioner(token), web(inPool)).err
		assert.ErrorIs(w, err, proxmox.ErrPermission)
		assert.ErrorContains(w, err, "WithoutTags")

		untagged := provision.New(w.client(token), owner, provision.WithoutTags())
		require.NoError(w, w.requireAgreement(untagged, web(inPool)).err)
		assert.Equal(w, "debian-13", w.only().Config["tags"])
		assert.ErrorContains(w, w.requireAgreement(untagged, web(inPool, func(s *provision.Spec) { s.Tags = []string{"new"} })).err, "change Tags")
	})
}

func TestWhatACloneInheritsAgainstItsSpecIsWarnedOfOnce(t *testing.T) {
	t.Parallel()
	inherited := []func(*proxmoxtest.Config){
		oneOldNode, templateHas("cores", "2"), templateHas("vcpus", "2"), templateHas("cpulimit", "1"), templateHas("balloon", "1024"),
	}
	inWorld(t, demo(inherited...), func(w *world) {
		v := w.requireAgreement(w.provisioner(), web(withCoreCount(8)))
		require.NoError(w, v.err)
		for _, want := range []string{"only 2 of its 8 CPUs", "the time of only 1", "only 1024 of its 2048 MiB"} {
			assert.Contains(w, v.report.String(), want)
			assert.Equal(w, 1, strings.Count(w.warnings(), want), want)
		}
		assert.ErrorContains(w, w.requireAgreement(w.provisioner(), web(named("small"), withCoreCount(1))).err, `set Extra["vcpus"]`)
		assert.NoError(w, w.requireAgreement(w.provisioner(), web(named("small"), withCoreCount(1), withExtra("vcpus", ""))).err)
	})
}

func TestANewVMFromAnImageGetsAUsableCPUAndAnOldOneKeepsItsOwn(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(oneOldNode), func(w *world) {
		spec := web(w.fromServedImage, withExtra("boot", "order=scsi0"))
		require.NoError(w, w.requireAgreement(w.provisioner(), spec).err)
		assert.Equal(w, "x86-64-v2-AES", w.only().Config["cpu"])
		assert.Contains(w, w.only().Config["scsi0"], "size=20G")

		require.NoError(w, w.SetVMConfig(w.only().VMID, "cpu", ""))
		plan, err := w.provisioner().Plan(w.ctx, spec)
		require.NoError(w, err)
		assert.Empty(w, plan)
	})
	noAES := func(cfg *proxmoxtest.Config) { cfg.Nodes[0].CPUFlags = []string{"pni"} }
	inWorld(t, demo(oneOldNode, noAES), func(w *world) {
		require.NoError(w, w.requireAgreement(w.provisioner(), web(w.fromServedImage)).err)
		assert.Empty(w, w.only().Config["cpu"])
		assert.Contains(w, w.warnings(), "kvm64")
	})
}

func TestANewVMGoesToANodeThatCanRunItsCPU(t *testing.T) {
	t.Parallel()
	oneNewNode := func(cfg *proxmoxtest.Config) {
		for _, i := range []int{0, 1, 3} {
			cfg.Nodes[i].CPUFlags = []string{"pni"}
		}
	}
	inWorld(t, demo(oneNewNode, templateHas("cpu", "x86-64-v3")), func(w *world) {
		require.NoError(w, w.requireAgreement(w.provisioner(), web()).err)
		assert.Equal(w, "pve3", w.only().Node)
	})
}

func TestAHalfBuiltVMIsNotPlacedAnewForASpecThatWouldFail(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(oneOldNode), func(w *world) {
		w.killAfter(http.MethodPut, configPath, web())
		data := withWant(disks.Want{Slot: "scsi1", Size: disks.GiB, Storage: "thick"})
		assert.ErrorContains(w, w.requireAgreement(w.provisioner(), web(data, withExtra("on_boot", "1"))).err, "onboot")
	})
}

func TestOnlyAResizeThatComesFirstIsLeftToTheServerToRefuse(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(oneOldNode), func(w *world) {
		w.ensure(web(withWant(disks.Want{Slot: "scsi1", Size: disks.GiB, Storage: "thick"})))
		grown := withWant(disks.Want{Slot: "scsi1", Size: disks.TiB})
		assert.ErrorIs(w, w.requireAgreement(w.provisioner(), web(grown, restartAllowed, withCoreCount(4))).err, proxmox.ErrNoSpace)
		assert.ErrorAs(w, w.requireAgreement(w.provisioner(), web(grown)).err, new(*proxmox.TaskError))
	})
}

func TestAnImageThatCannotBeReadMakesNoVMOrTemplate(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(oneOldNode), func(w *world) {
		spec := provision.Spec{Name: "a", Source: provision.Image{Path: t.TempDir() + "/no.qcow2", Checksum: proxmox.Checksum(strings.Repeat("a", 64))}}
		assert.ErrorContains(w, w.requireAgreement(w.provisioner(), spec).err, "cannot read the image")
		for _, ensure := range []func(context.Context, provision.Spec) (provision.VM, error){w.provisioner().EnsureTemplate, w.provisioner().Ensure} {
			_, err := ensure(w.ctx, spec)
			assert.True(w, provision.IsPermanent(err))
		}
		_, err := w.reconcile((*provision.Provisioner).Reconcile, spec, true)
		assert.ErrorContains(w, err, "cannot read the image")
		assert.Empty(w, w.made())
	})
}
