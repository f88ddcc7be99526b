package provision_test

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const imageURL = "https://images.example/debian-13.qcow2"

func cloudImage() (data []byte, sum proxmox.Checksum) {
	data = proxmoxtest.QCOW2(int64(2 * disks.GiB))
	return data, proxmox.Checksum(fmt.Sprintf("%x", sha256.Sum256(data)))
}

// layout is a source on a kind of storage.
type layout struct {
	name     string
	cluster  func(*proxmoxtest.Config)
	spec     func(*provision.Spec)
	storage  string // where the boot disk must end up
	seeds    int    // files that must be left
	template bool
	only     operation             // if set, the others are not swept
	reseed   func(*provision.Spec) // the change, in place of that of the hardware
	setUp    func(*world)          // what is there before the first call
	adoption *provision.Adoption   // comes before each Ensure
}

func (l layout) sweeps(op operation) bool {
	return (!l.template || op != change) && (l.only == "" || l.only == op)
}

func templatesOn(storage proxmoxtest.Storage, nodes ...string) func(*proxmoxtest.Config) {
	storage.Content = []string{"images"}
	return func(cfg *proxmoxtest.Config) {
		cfg.Storages = []proxmoxtest.Storage{cfg.Storages[0], cfg.Storages[1], storage} // no shared place for a seed
		base := cfg.VMs[0].Config
		base["scsi0"], base["ide2"] = storage.Name+":2", storage.Name+":cloudinit"
		cfg.VMs = nil
		for i, node := range nodes {
			cfg.VMs = append(cfg.VMs, proxmoxtest.VM{VMID: templateID + i, Node: node, Config: maps.Clone(base)})
		}
	}
}

func layouts(imagePath string) []layout {
	_, sum := cloudImage()
	nic := map[int]proxmox.NIC{0: {Bridge: "vmbr0"}}
	same := func(*proxmoxtest.Config) {}
	return append([]layout{
		{name: "linked on RBD", cluster: same, spec: on("pve2"), storage: "ceph", seeds: 1},
		{name: "full on NFS, by ID, with two disks", storage: "nfs", seeds: 1,
			cluster: func(cfg *proxmoxtest.Config) {
				templatesOn(proxmoxtest.Storage{Name: "nfs", Type: proxmoxtest.StorageNFS}, "pve1")(cfg)
				cfg.VMs[0].Config["scsi5"] = "nfs:1"
			},
			spec: func(s *provision.Spec) {
				s.Source, s.Placement.Nodes = provision.Template{VMID: templateID, Clone: placement.CloneFull}, []string{"pve2"}
			}},
		{name: "a template on each node's ZFS, by tag", storage: "tank", seeds: 1,
			cluster: templatesOn(proxmoxtest.Storage{Name: "tank", Type: proxmoxtest.StorageZFS}, "pve1", "pve2", "pve3"),
			spec: func(s *provision.Spec) {
				s.Source, s.Placement.Nodes = provision.Template{Tags: []string{"debian-13"}}, []string{"pve2"}
			}},
		{name: "local on LVM, with a migration", storage: "vg", seeds: 1, spec: on("pve2"),
			cluster: templatesOn(proxmoxtest.Storage{Name: "vg", Type: proxmoxtest.StorageLVM}, "pve1")},
		{name: "shared to LVM-thin, with UEFI on q35", cluster: same, storage: "local-lvm", seeds: 1, spec: func(s *provision.Spec) {
			s.Disks[0].Storage, s.Placement.Nodes = "local-lvm", []string{"pve2"}
			s.Machine.Type, s.Firmware = "q35", provision.Firmware{UEFI: true, TPM: true}
		}},
		{name: "an image by URL on LVM-thin", cluster: same, storage: "local-lvm", seeds: 1, spec: func(s *provision.Spec) {
			s.Source, s.Disks[0].Storage, s.NICs = provision.Image{URL: imageURL, Checksum: sum}, "local-lvm", nic
		}},
		{name: "an image from a file, on a directory", storage: "dir", seeds: 1,
			cluster: templatesOn(proxmoxtest.Storage{Name: "dir", Type: proxmoxtest.StorageDir}),
			spec: func(s *provision.Spec) {
				s.Source, s.Disks[0].Storage, s.NICs = provision.Image{Path: imagePath}, "dir", nic
				s.Placement.Nodes = []string{"pve2"}
			}},
		{name: "a live import of a qcow2 image, by way of a scratch VM", cluster: withoutZeroing(withStaging), storage: "local-lvm", seeds: 1,
			spec: func(s *provision.Spec) {
				s.Source, s.Disks[0].Storage, s.NICs = provision.Image{URL: imageURL, Checksum: sum}, "local-lvm", nic
			}},
		{name: "blank with an ISO", storage: "ceph",
			cluster: func(cfg *proxmoxtest.Config) {
				cfg.Volumes = []proxmoxtest.Volume{{ID: "cephfs:iso/installer.iso", SizeBytes: 1 << 20}}
			},
			spec: func(s *provision.Spec) {
				s.Source, s.Disks[0].Storage, s.CloudInit = provision.Blank{ISO: "cephfs:iso/installer.iso"}, "ceph", nil
			}},
		{name: "a named volume, an address and a firewall", cluster: same, storage: "ceph", seeds: 1, spec: func(s *provision.Spec) {
			withVolume("local-lvm")(s)
			withRange("192.0.2.10", "192.0.2.10")(s)
			withFirewall(allowPort("22"), allowPort("80"))(s)
		}},
		{name: "snippets", cluster: same, storage: "ceph", seeds: 2, spec: func(s *provision.Spec) { s.CloudInit.Snippets = true }},
		{name: "native settings, in a pool, under HA", storage: "ceph",
			cluster: func(cfg *proxmoxtest.Config) { cfg.Pools = []string{"ci"} },
			spec: func(s *provision.Spec) {
				s.CloudInit = &provision.CloudInit{Native: &proxmox.CloudInit{User: "ops"}}
				s.Pool, s.HA = "ci", &proxmox.HAResource{MaxRestart: new(2)}
			}},
		{name: "a first boot that fails, and a seed that is removed", storage: "ceph",
			cluster: func(cfg *proxmoxtest.Config) {
				cfg.Guests = []proxmoxtest.GuestScript{{Name: "web-1", Boots: []proxmoxtest.Guest{{Outcome: proxmoxtest.GuestRuncmdFailed}, {}}}}
			},
			spec: func(s *provision.Spec) {
				s.Ready.CloudInit, s.Ready.Recreate, s.CloudInit.RemoveWhenReady = true, 1, true
			}},
		{name: "a template from an image", cluster: same, storage: "ceph", template: true, spec: func(s *provision.Spec) {
			s.Source, s.Disks[0].Storage, s.CloudInit = provision.Image{URL: imageURL, Checksum: sum}, "ceph", nil
		}},
	}, slices.Concat(seedLayouts(), providerLayouts())...)
}

type operation string

const (
	create  operation = "create"
	change  operation = "change"
	destroy operation = "destroy"
)

// trial is one operation on one layout.
type trial struct {
	layout
	version proxmoxtest.Version
	op      operation
	watched bool // all its provisioners share one cache, whose watch runs
}

func (tr trial) String() string {
	if tr.watched {
		return fmt.Sprintf("%s/%s/%s with a watch", tr.version, tr.name, tr.op)
	}
	return fmt.Sprintf("%s/%s/%s", tr.version, tr.name, tr.op)
}

func (tr trial) wanted() provision.Spec {
	spec := web(within(100, 103), tr.spec)
	if tr.op == change && tr.reseed != nil {
		tr.reseed(&spec)
		redelivering(&spec)
	} else if tr.op == change {
		spec.Cores, spec.Tags, spec.AllowRestart = 4, []string{"changed"}, true
		spec.Disks[0].Size, spec.Disks[0].Options.Discard = 30*disks.GiB, new(true)
		spec.Disks = append(spec.Disks, disks.Want{Slot: "scsi1", Size: 5 * disks.GiB})
		if spec.Firewall != nil {
			spec.Firewall.Rules[1], spec.Volumes[0].Size = allowPort("443"), 6*disks.GiB
		}
	}
	return spec
}

func (tr trial) do(ctx context.Context, p *provision.Provisioner) (err error) {
	if tr.adoption != nil && tr.op != destroy {
		if _, err := p.TakeOver(ctx, "web-1", *tr.adoption); err != nil {
			return err
		}
	}
	switch {
	case tr.op == destroy:
		return p.Destroy(ctx, tr.wanted())
	case tr.template:
		_, err = p.EnsureTemplate(ctx, tr.wanted())
	default:
		_, err = p.Ensure(ctx, tr.wanted())
	}
	return err
}

// run prepares the cluster, lets disturb have the first go, and then has a new provisioner finish the job.
func (tr trial) run(t *testing.T, disturb func(*world)) {
	cfg := demo(tr.cluster, withVMs(stranger(101, "other")))
	cfg.Version, cfg.NoTLS = tr.version, true
	inWorld(t, cfg, func(w *world) {
		image, _ := cloudImage()
		w.ServeURL(imageURL, image)
		if tr.setUp != nil {
			tr.setUp(w)
		}
		var was proxmoxtest.VM
		if tr.op != create {
			require.NoError(w, trial{layout: tr.layout, version: tr.version, op: create}.do(w.ctx, w.provisioner()))
			was = w.only()
		}
		if tr.watched {
			w.cache = w.watchedCache()
			time.Sleep(time.Second) // so that the cache holds the VM as it is before the operation
		}
		disturb(w)
		w.ClearFaults()
		w.unlockFailedImports()
		require.NoError(w, tr.do(w.ctx, w.provisioner()))
		w.requireTidy()
		if tr.watched {
			tr.requireCachedAnswer(w)
		}
		w.requireLasting(tr.wanted())
		if tr.op == destroy {
			require.Empty(w, w.made())
			require.Empty(w, w.seeds())
			return
		}
		tr.requireMatch(w, was)
		require.Empty(w, writes(w.requests(func() { require.NoError(w, tr.do(w.ctx, w.provisioner())) })))
	})
}

// requireCachedAnswer holds Get, which may answer from the cache, to what the simulator has.
func (tr trial) requireCachedAnswer(w *world) {
	vm, err := w.provisioner().Get(w.ctx, tr.wanted())
	if tr.op == destroy {
		require.ErrorIs(w, err, proxmox.ErrVMGone)
		return
	}
	require.NoError(w, err)
	require.Equal(w, w.vm(vm.Ref).Config["cores"], fmt.Sprint(vm.Cores))
	require.Equal(w, w.vm(vm.Ref).Running, vm.State == proxmox.VMRunning)
}

// requireMatch reads the simulator's own state, and not the SDK's view of it.
func (tr trial) requireMatch(w *world, was proxmoxtest.VM) {
	vm, spec := w.only(), tr.wanted()
	require.Equal(w, cmp.Or(spec.DisplayName, "web-1"), vm.Config["name"])
	require.Equal(w, spec.Customize != nil, strings.Contains(vm.Config["smbios1"], "serial="))
	require.Equal(w, fmt.Sprint(spec.Cores), vm.Config["cores"])
	require.Equal(w, !tr.template, vm.Running)
	require.Equal(w, tr.template, vm.Config["template"] == "1")
	require.Equal(w, spec.Pool, vm.Pool)
	require.Regexp(w, "^order=scsi0(;|$)", vm.Config["boot"])
	if _, cloned := spec.Source.(provision.Template); cloned {
		require.Equal(w, "order=scsi0", vm.Config["boot"])
	}
	if len(spec.Placement.Nodes) > 0 {
		require.Equal(w, spec.Placement.Nodes[0], vm.Node)
	}

	bootDisk, _, _ := strings.Cut(vm.Config["scsi0"], ",")
	volume, ok := w.Volume(vm.Node, bootDisk)
	require.True(w, ok && strings.HasPrefix(bootDisk, tr.storage+":"), bootDisk)
	require.EqualValues(w, spec.Disks[0].Size, volume.SizeBytes)
	require.Empty(w, volume.Damage)
	if tr.op == change {
		require.Equal(w, was.VMID, vm.VMID)
		require.True(w, strings.HasPrefix(was.Config["scsi0"], bootDisk+","), "the boot disk was replaced")
		require.Equal(w, []string{was.Config["net0"], was.Config["smbios1"]}, []string{vm.Config["net0"], vm.Config["smbios1"]})
	}
	if tr.reseed != nil {
		w.requireReseeded(was)
	} else if tr.op == change {
		require.Contains(w, vm.Config["scsi0"], "discard=on")
		require.Contains(w, vm.Config["scsi1"], "size=5G")
	}

	require.Len(w, w.seeds(), tr.seeds)
	sources := slices.DeleteFunc(slices.Collect(maps.Values(vm.Config)), func(value string) bool {
		return !strings.Contains(value, "-cloudinit") && !strings.Contains(value, ":iso/pvekit1-")
	})
	if spec.CloudInit != nil && !spec.CloudInit.RemoveWhenReady {
		require.Len(w, sources, 1, "seed sources")
	} else {
		require.Empty(w, sources)
	}
}

type faultKind string

const (
	refused    faultKind = "fails"
	dropped    faultKind = "loses its reply"
	taskFailed faultKind = "fails in its task"
	abandoned  faultKind = "is the process's last"
)

func (m faultKind) at(nth int, kill func()) proxmoxtest.Fault {
	f := proxmoxtest.Fault{Nth: nth}
	switch m {
	case refused:
		f.Status, f.Message = http.StatusInternalServerError, "injected failure"
	case dropped:
		f.DropReply = true
	case taskFailed:
		f.FailTask = "injected failure"
	case abandoned:
		f.After, f.Hook = true, func(proxmoxtest.Request) { kill() }
	}
	return f
}

// TestEveryCrashConverges disturbs each request of each operation in turn. By default it takes a seeded sample.
// PVEKIT_FULL takes every write and a fifth of the reads, and PVEKIT_SWEEP=all takes everything.
func TestEveryCrashConverges(t *testing.T) {
	t.Parallel()
	image, _ := cloudImage()
	imagePath := filepath.Join(t.TempDir(), "debian-13.qcow2")
	require.NoError(t, os.WriteFile(imagePath, image, 0o600))
	everything := os.Getenv("PVEKIT_SWEEP") == "all"
	full, random := everything || os.Getenv("PVEKIT_FULL") != "", rand.New(rand.NewPCG(7, 7))

	cases := 0
	for i, l := range layouts(imagePath) {
		for j, op := range []operation{create, change, destroy} {
			for k, version := range versions {
				if tr := (trial{l, version, op, (i+j+2*k)%3 == 0}); l.sweeps(op) && (full || (i+j+k)%2 == 0) {
					cases += tr.sweep(t, func(all []crash) []crash {
						random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
						if !full {
							return all[:2]
						}
						return slices.DeleteFunc(all, func(c crash) bool { return !everything && !c.write && random.IntN(5) != 0 })
					})
				}
			}
		}
	}
	t.Logf("%d cases", cases)
}

// crash is one fault at one request.
type crash struct {
	nth   int
	write bool
	faultKind
}

func crashesAt(requests []proxmoxtest.Request) (crashes []crash) {
	for i, request := range requests {
		write := request.Method != http.MethodGet
		crashes = append(crashes, crash{i + 1, write, refused}, crash{i + 1, write, dropped}, crash{i + 1, write, abandoned})
		if request.UPID != "" {
			crashes = append(crashes, crash{i + 1, write, taskFailed})
		}
	}
	return crashes
}

func (tr trial) sweep(t *testing.T, pick func(all []crash) []crash) (cases int) {
	var undisturbed []proxmoxtest.Request
	t.Run(tr.String(), func(t *testing.T) {
		tr.run(t, func(w *world) {
			undisturbed = w.requests(func() { require.NoError(w, tr.do(w.ctx, w.provisioner())) })
		})
	})
	crashes := crashesAt(undisturbed)
	if len(crashes) == 0 {
		return 0
	}
	picked := pick(crashes)
	for _, c := range picked {
		t.Run(fmt.Sprintf("%s/request %d %s", tr, c.nth, c.faultKind), func(t *testing.T) {
			t.Parallel()
			tr.run(t, func(w *world) {
				ctx, p, kill := w.mortal()
				w.AddFault(c.at(c.nth, kill))
				_ = tr.do(ctx, p) // it may well cope; what counts is the state after the next run
				require.NoError(w, w.ctx.Err(), "the run hung")
			})
		})
	}
	return len(picked)
}
