package provision_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const archiveURL = "https://images.example/rootfs.tar.gz"

func fullRun() bool { return os.Getenv("PVEKIT_FULL") != "" || os.Getenv("PVEKIT_SWEEP") == "all" }

// containerTrial is one operation on a container from one source.
type containerTrial struct {
	name    string
	cluster func(*proxmoxtest.Config)
	spec    containerEdit
	op      string
}

func containerTrials() (trials []containerTrial) {
	same := func(*proxmoxtest.Config) {}
	sum := proxmox.Checksum(fmt.Sprintf("%x", sha256.Sum256(proxmoxtest.ContainerArchive("debian"))))
	for _, tr := range []containerTrial{
		{name: "an archive by URL, in a pool, under HA", cluster: func(cfg *proxmoxtest.Config) { cfg.Pools = []string{"ci"} },
			spec: func(s *provision.ContainerSpec) {
				s.Source, s.Pool, s.HA = provision.Archive{URL: archiveURL, Checksum: sum}, "ci", &proxmox.HAResource{}
			}},
		{name: "a linked clone on RBD", cluster: same, spec: asClone},
		{name: "a local clone, with a migration", spec: func(s *provision.ContainerSpec) {
			s.Source, s.Placement.Nodes = provision.Template{Name: "debian-13-ct", Clone: placement.CloneFull}, []string{"pve2", "pve3"}
			s.Mounts[0].Storage = "local-lvm"
		}, cluster: containerTemplateHas("rootfs", "local-lvm:2")},
	} {
		for _, tr.op = range []string{"create", "change", "replace", "move", "destroy"} {
			trials = append(trials, tr)
		}
	}
	return append(trials, containerTrial{"a template", same, func(*provision.ContainerSpec) {}, "template"})
}

func containerTemplateHas(key, value string) func(*proxmoxtest.Config) {
	return func(cfg *proxmoxtest.Config) {
		i := slices.IndexFunc(cfg.VMs, func(vm proxmoxtest.VM) bool { return vm.VMID == containerTemplateID })
		cfg.VMs[i].Config[key] = value
	}
}

func (tr containerTrial) wanted() provision.ContainerSpec {
	spec := app(tr.spec)
	spec.VMIDRange, spec.AllowRestart = provision.Range{First: 100, Last: 103}, true
	switch tr.op {
	case "change":
		spec.Cores, spec.SearchDomains = 4, []string{"example.test"}
		spec.Mounts[0].Size, spec.Mounts[1].Options.Backup = 12*disks.GiB, new(true)
		spec.Mounts = append(spec.Mounts, disks.MountWant{Slot: "mp1", Path: "/more", Size: disks.GiB})
	case "replace":
		spec.Generation, spec.Replacement = "2", provision.Replacement{Allow: true, DestroyDisks: []disks.Slot{"mp0"}}
	}
	return spec
}

func (tr containerTrial) do(ctx context.Context, p *provision.Provisioner, was proxmoxtest.VM) (err error) {
	c, spec := p.Containers(), tr.wanted()
	switch tr.op {
	case "destroy":
		return c.Destroy(ctx, spec)
	case "template":
		_, err = c.EnsureTemplate(ctx, spec)
	case "move":
		_, err = c.Move(ctx, spec, otherNode(was.Node), provision.MoveOptions{})
	default:
		_, err = c.Ensure(ctx, spec)
	}
	return err
}

func otherNode(node string) string {
	if node == "pve2" {
		return "pve3"
	}
	return "pve2"
}

// run lets disturb have the first go, and then has a new provisioner finish the job.
func (tr containerTrial) run(t *testing.T, version proxmoxtest.Version, disturb func(w *world, was proxmoxtest.VM)) {
	cfg := containerDemo(tr.cluster, withVMs(stranger(101, "app-1")))
	cfg.Version = version
	inWorld(t, cfg, func(w *world) {
		w.ServeURL(archiveURL, proxmoxtest.ContainerArchive("debian"))
		var was proxmoxtest.VM
		if tr.op != "create" && tr.op != "template" {
			w.ensureContainer(containerTrial{spec: tr.spec}.wanted())
			was = w.only()
		}
		disturb(w, was)
		w.ClearFaults()
		err := tr.do(w.ctx, w.provisioner(), was)
		if tr.op == "move" && err != nil && !provision.IsPermanent(err) { // the failure of the first go, which is reported once
			err = tr.do(w.ctx, w.provisioner(), was)
		}
		require.NoError(w, err)
		if tr.op == "move" {
			w.freeReportedCopies()
		}
		w.requireTidy()
		if tr.op == "destroy" {
			require.Empty(w, w.made())
			return
		}
		tr.requireMatch(w, was)
		require.Empty(w, writes(w.requests(func() { require.NoError(w, tr.do(w.ctx, w.provisioner(), was)) })))
	})
}

// freeReportedCopies does what the warnings about a failed migration ask for.
func (w *world) freeReportedCopies() {
	for _, v := range w.Leaks() {
		if strings.Contains(w.warnings(), fmt.Sprintf("may have left %s on %s", v.ID, v.Node)) {
			w.await(w.client().Storage.DeleteVolume(w.ctx, v.Node, disks.VolumeID(v.ID)))
		}
	}
}

func containerMAC(ct proxmoxtest.VM) string {
	_, mac, _ := strings.Cut(ct.Config["net0"], "hwaddr=")
	return strings.ToLower(mac[:17])
}

func volumeIn(ct proxmoxtest.VM, slot string) string {
	volume, _, _ := strings.Cut(ct.Config[slot], ",")
	return volume
}

// requireMatch reads the simulator's own state, and not the SDK's view of it.
func (tr containerTrial) requireMatch(w *world, was proxmoxtest.VM) {
	ct, spec := w.only(), tr.wanted()
	require.Equal(w, []string{"app-1", fmt.Sprint(spec.Cores), spec.Pool}, []string{ct.Config["hostname"], ct.Config["cores"], ct.Pool})
	require.Equal(w, tr.op != "template", ct.Running)
	require.Equal(w, tr.op == "template", ct.Config["template"] == "1")
	for _, want := range spec.Mounts {
		volume, ok := w.Volume(ct.Node, volumeIn(ct, string(want.Slot)))
		require.True(w, ok, want.Slot)
		require.EqualValues(w, want.Size, volume.SizeBytes)
	}
	switch tr.op {
	case "change":
		require.Equal(w, []string{volumeIn(was, "rootfs"), volumeIn(was, "mp0")}, []string{volumeIn(ct, "rootfs"), volumeIn(ct, "mp0")})
		require.Contains(w, ct.Config["mp0"], "backup=1")
		require.Equal(w, "example.test", ct.Config["searchdomain"])
	case "replace":
		require.NotEqual(w, was.VMID, ct.VMID)
	case "move":
		require.Equal(w, otherNode(was.Node), ct.Node)
	default:
		return
	}
	require.Equal(w, containerMAC(was), containerMAC(ct))
}

// TestEveryContainerCrashConverges is TestEveryCrashConverges for containers.
func TestEveryContainerCrashConverges(t *testing.T) {
	t.Parallel()
	random, cases := rand.New(rand.NewPCG(19, 19)), 0
	for i, tr := range containerTrials() {
		if i%3 != 0 && !fullRun() { // which leaves each operation once
			continue
		}
		version := versions[i%2]
		name := fmt.Sprintf("%s/%s/%s", version, tr.name, tr.op)
		var undisturbed []proxmoxtest.Request
		t.Run(name, func(t *testing.T) {
			tr.run(t, version, func(w *world, was proxmoxtest.VM) {
				undisturbed = w.requests(func() { require.NoError(w, tr.do(w.ctx, w.provisioner(), was)) })
			})
		})
		for _, c := range pickContainerCrashes(random, crashesAt(undisturbed)) {
			cases++
			t.Run(fmt.Sprintf("%s/request %d %s", name, c.nth, c.faultKind), func(t *testing.T) {
				t.Parallel()
				tr.run(t, version, func(w *world, was proxmoxtest.VM) {
					ctx, p, kill := w.mortal()
					w.AddFault(c.at(c.nth, kill))
					_ = tr.do(ctx, p, was) // it may well cope; what counts is the state after the next run
					require.NoError(w, w.ctx.Err(), "the run hung")
				})
			})
		}
	}
	t.Logf("%d cases", cases)
}

// pickContainerCrashes takes one write by default, every write with PVEKIT_FULL, and all with PVEKIT_SWEEP=all.
func pickContainerCrashes(random *rand.Rand, all []crash) []crash {
	if os.Getenv("PVEKIT_SWEEP") == "all" {
		return all
	}
	all = slices.DeleteFunc(all, func(c crash) bool { return !c.write })
	if fullRun() || len(all) == 0 {
		return all
	}
	return []crash{all[random.IntN(len(all))]}
}

func TestWhatAContainersFailedMigrationLeavesIsDeletedOrReported(t *testing.T) {
	t.Parallel()
	for _, tr := range containerTrials() {
		if strings.Contains(tr.name, "migration") && (tr.op == "create" || tr.op == "move") {
			tr.run(t, proxmoxtest.Version91, func(w *world, was proxmoxtest.VM) {
				w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/lxc/*/migrate", Nth: 1, FailTask: "injected failure"})
				require.Equal(w, tr.op == "move", tr.do(w.ctx, w.provisioner(), was) != nil)
				require.Equal(w, tr.op == "move", len(w.Leaks()) > 0)
				require.True(w, w.only().Running)
			})
		}
	}
}
