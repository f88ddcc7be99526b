package provision_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func fromImage(s *provision.Spec) {
	_, sum := cloudImage()
	s.Source, s.NICs = provision.Image{URL: imageURL, Checksum: sum}, map[int]proxmox.NIC{0: {Bridge: "vmbr0"}}
}

// unevenCluster has a bridge, a storage and much memory that only pve3 has.
func unevenCluster(cfg *proxmoxtest.Config) {
	nodesOf16GiB(cfg)
	cfg.Nodes[2].MemoryBytes, cfg.Nodes[2].Bridges = 64<<30, []string{"vmbr0", "vmbr1"}
	cfg.Storages = append(cfg.Storages,
		proxmoxtest.Storage{Name: "fast", Type: proxmoxtest.StorageLVMThin, Content: []string{"images"}, Nodes: []string{"pve3"}})
}

// specChange is made while the VM is half built. The finished VM has a key whose value holds want, or is on that node.
type specChange struct {
	name      string
	edit      func(*provision.Spec)
	key, want string
}

func specChanges() []specChange {
	anywhere := func(edit func(*provision.Spec)) func(*provision.Spec) {
		return func(s *provision.Spec) { s.Placement.Nodes = nil; edit(s) }
	}
	addDisk := func(storage string) func(*provision.Spec) {
		return func(s *provision.Spec) {
			s.Disks = append(s.Disks, disks.Want{Slot: "scsi1", Size: disks.GiB, Storage: storage})
		}
	}
	return []specChange{
		{"another disk", addDisk(""), "scsi1", "size=1G"},
		{"a disk on another node's storage", anywhere(addDisk("fast")), "scsi1", "fast:"},
		{"a larger boot disk", func(s *provision.Spec) { s.Disks[0].Size = 30 * disks.GiB }, "scsi0", "size=30G"},
		{"another storage", func(s *provision.Spec) { s.Disks[0].Storage = "local-lvm" }, "scsi0", "local-lvm:"},
		{"no disks", func(s *provision.Spec) { s.Disks = nil }, "boot", "scsi0"},
		{"firmware", func(s *provision.Spec) { s.Firmware = provision.Firmware{UEFI: true, TPM: true} }, "tpmstate0", "v2.0"},
		{"snippets", func(s *provision.Spec) { s.CloudInit.Snippets = true }, "cicustom", "snippets/"},
		{"a native seed", func(s *provision.Spec) { s.CloudInit = &provision.CloudInit{Native: &proxmox.CloudInit{User: "ops"}} }, "ciuser", "ops"},
		{"no seed", func(s *provision.Spec) { s.CloudInit = nil }, "name", "web-1"},
		{"a local seed", func(s *provision.Spec) { s.CloudInit.Storage = "local" }, "ide2", "local:iso/"},
		{"another node", on("pve4"), "", "pve4"},
		{"more memory than the node has", anywhere(taking(32)), "", "pve3"},
		{"a bridge that the node lacks", anywhere(func(s *provision.Spec) { s.NICs = map[int]proxmox.NIC{0: {Bridge: "vmbr1"}} }), "", "pve3"},
		{"a hard rule", inGroup(placement.HardAntiAffinity), "tags", "group-cp"},
	}
}

func TestAHalfBuiltVMIsFinishedWhateverItsSpecHasBecome(t *testing.T) {
	t.Parallel()
	same := func(*proxmoxtest.Config) {}
	localCopies := func(kind proxmoxtest.StorageType, nodes ...int) func(*proxmoxtest.Config) {
		return func(cfg *proxmoxtest.Config) {
			storages := slices.Clone(cfg.Storages)
			var names []string
			for _, n := range nodes {
				names = append(names, fmt.Sprint("pve", n))
			}
			templatesOn(proxmoxtest.Storage{Name: "own", Type: kind}, names...)(cfg)
			cfg.Storages = append(storages, cfg.Storages[2])
		}
	}
	starts := []layout{
		{name: "a shared template", cluster: same, spec: func(*provision.Spec) {}},
		{name: "a template that must migrate", cluster: localCopies(proxmoxtest.StorageLVM, 1), spec: func(*provision.Spec) {}},
		{name: "a linked clone on ZFS", cluster: localCopies(proxmoxtest.StorageZFS, 1, 2, 3, 4), spec: func(*provision.Spec) {}},
		{name: "an image", cluster: same, spec: fromImage},
	}
	full, random := os.Getenv("PVEKIT_FULL") != "", rand.New(rand.NewPCG(3, 3))
	for i, start := range starts {
		for j, change := range specChanges() {
			if !full && (i+j)%2 == 0 {
				continue
			}
			t.Run(start.name+"/"+change.name, func(t *testing.T) {
				if !full {
					finishAfterChange(t, start, change, 1+random.IntN(3))
					return
				}
				nth := 1
				for finishAfterChange(t, start, change, nth) {
					nth++
				}
			})
		}
	}
}

// finishAfterChange reports whether the nth write left the VM half built.
func finishAfterChange(t *testing.T, start layout, change specChange, nth int) (halfBuilt bool) {
	inWorld(t, demo(start.cluster, unevenCluster), func(w *world) {
		image, _ := cloudImage()
		w.ServeURL(imageURL, image)
		ctx, p, kill := w.mortal()
		w.AddFault(proxmoxtest.Fault{
			Nth: nth, After: true, Hook: func(proxmoxtest.Request) { kill() },
			Match: func(r proxmoxtest.Request) bool { return r.Method != http.MethodGet },
		})
		_, err := p.Ensure(ctx, web(on("pve2"), start.spec))
		require.Error(w, err)
		require.NoError(w, w.Idle(w.ctx))
		if halfBuilt = !strings.Contains(w.only().Config["description"], "built"); !halfBuilt {
			return
		}

		spec := web(on("pve2"), start.spec, change.edit)
		_, err = w.provisioner().Plan(w.ctx, spec)
		require.NoError(w, err, "the plan, after write %d", nth)
		_, err = w.provisioner().Ensure(w.ctx, spec)
		require.NoError(w, err, "after write %d", nth)
		vm := w.only()
		require.True(w, vm.Running)
		if change.key == "" {
			require.Equal(w, change.want, vm.Node, "after write %d", nth)
		} else {
			require.Contains(w, vm.Config[change.key], change.want, "after write %d", nth)
		}
		w.requireTidy()
		require.Empty(w, writes(w.requests(func() { w.ensure(spec) })))
	})
	return halfBuilt
}

func TestAnUploadedISOGoesWhenTheSpecTurnsToSnippets(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.killAfter(http.MethodPost, uploadPath, web())
		require.NoError(w, w.Idle(w.ctx))
		w.ensure(web(func(s *provision.Spec) { s.CloudInit.Snippets = true }))
		w.requireTidy()
	})
}

func TestAHalfBuiltVMWhosePlaceIsGoneGetsAnother(t *testing.T) {
	t.Parallel()
	for name, trouble := range map[string]func(*world) error{
		"its node":           func(w *world) error { return w.SetNodeDown("pve2", true) },
		"its seed's storage": func(w *world) error { return w.SetStorageOffline("local", "pve2", true) },
		"its disk's storage": func(w *world) error { return w.SetStorageOffline("vg", "pve2", true) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(templatesOn(proxmoxtest.Storage{Name: "vg", Type: proxmoxtest.StorageLVM}, "pve1")), func(w *world) {
				spec := web(func(s *provision.Spec) { s.Placement.ExcludeNodes = []string{"pve1"} })
				w.killAfter(http.MethodPost, clonePath, spec)
				require.NoError(w, w.Idle(w.ctx))
				require.Contains(w, w.only().Config["description"], "node=pve2")
				require.NoError(w, trouble(w))
				time.Sleep(time.Minute)
				w.ensure(spec)
				assert.Equal(w, 1, w.count(http.MethodPost, clonePath), "it was made anew")
			})
		})
	}
}

func TestAHalfBuiltVMThatSomeoneHasUsedIsNeverMadeAnew(t *testing.T) {
	t.Parallel()
	copies := templatesOn(proxmoxtest.Storage{Name: "tank", Type: proxmoxtest.StorageZFS}, "pve1", "pve2")
	for name, use := range map[string]func(*world, proxmox.VMRef, *provision.Spec){
		"it runs":       func(w *world, ref proxmox.VMRef, _ *provision.Spec) { w.await(w.client().VMs.Start(w.ctx, ref)) },
		"it must exist": func(_ *world, _ proxmox.VMRef, s *provision.Spec) { s.MustExist = true },
		"it ran a moment ago": func(w *world, ref proxmox.VMRef, _ *provision.Spec) {
			time.Sleep(time.Minute)
			w.await(w.client().VMs.Start(w.ctx, ref))
			w.stopByHand(ref)
		},
		"it has a snapshot": func(w *world, ref proxmox.VMRef, _ *provision.Spec) {
			w.await(w.client().Snapshots.Create(w.ctx, ref, "mine", proxmox.SnapshotOptions{}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(copies), func(w *world) {
				w.killAfter(http.MethodPut, "/nodes/*/qemu/*/resize", web(on("pve1")))
				require.NoError(w, w.Idle(w.ctx))
				was, spec := w.only(), web(on("pve2"))
				use(w, proxmox.VMRef{Node: "pve1", ID: was.VMID}, &spec)
				_, err := w.provisioner().Ensure(w.ctx, spec)
				assert.Error(w, err)
				assert.Equal(w, was.Config["smbios1"], w.only().Config["smbios1"])
			})
		})
	}
}

func TestAVMWhoseImageNeverCameTakesTheCorrectedOne(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		image, _ := cloudImage()
		w.ServeURL(imageURL, image)
		wrong := web(fromImage)
		wrong.Source = provision.Image{URL: imageURL, Checksum: proxmox.Checksum(strings.Repeat("0", 64))}
		_, err := w.provisioner().Ensure(w.ctx, wrong)
		require.ErrorContains(w, err, "checksum")
		plan, err := w.provisioner().Plan(w.ctx, web(fromImage))
		require.NoError(w, err)
		assert.Equal(w, provision.InPlace, plan.Impact())
		w.ensure(web(fromImage))
		assert.True(w, w.only().Running)
	})
}
