package provision_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"regexp"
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

func underHA(s *provision.Spec) { s.HA = &proxmox.HAResource{} }

func installing(iso disks.VolumeID) func(*provision.Spec) {
	return func(s *provision.Spec) { s.Source, s.CloudInit = provision.Blank{ISO: iso}, nil }
}

func TestAVMGoesWhereItsFilesAre(t *testing.T) {
	t.Parallel()
	image, _ := cloudImage()
	onlyOnPve3 := func(cfg *proxmoxtest.Config) {
		cfg.Volumes = []proxmoxtest.Volume{
			{ID: "local:iso/el9.iso", Node: "pve3", Data: []byte("x")},
			{ID: "local:snippets/a.yaml", Node: "pve3", Data: []byte("#cloud-config\n")},
			{ID: "local:import/data.qcow2", Node: "pve3", Data: image},
		}
	}
	native := func(s *provision.Spec) { s.CloudInit = &provision.CloudInit{Native: &proxmox.CloudInit{User: "ops"}} }
	for name, c := range map[string]struct {
		cicustom string
		spec     func(*provision.Spec)
		nodes    int
	}{
		"an installer": {"", installing("local:iso/el9.iso"), 1},
		"an import": {"", func(s *provision.Spec) {
			s.Disks = append(s.Disks, disks.Want{Slot: "scsi1", Import: "local:import/data.qcow2"})
		}, 1},
		"a snippet beside native settings":       {"vendor=local:snippets/a.yaml", native, 1},
		"a snippet of a spec without a seed":     {"user=local:snippets/a.yaml", func(s *provision.Spec) { s.CloudInit = nil }, 1},
		"a snippet that native settings replace": {"user=local:snippets/a.yaml", native, 2},
		"a snippet that an ISO replaces":         {"vendor=local:snippets/a.yaml", func(*provision.Spec) {}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(onlyOnPve3, templateHas("cicustom", c.cicustom)), func(w *world) {
				for _, result := range w.provisioner().EnsureAll(w.ctx, fleet("web", 2, c.spec)) {
					require.NoError(w, result.Err)
				}
				assert.Len(w, w.perNode(), c.nodes)
			})
		})
	}

	inWorld(t, demo(onlyOnPve3), func(w *world) {
		_, err := w.provisioner().Ensure(w.ctx, web(installing("local:iso/el9.iso"), on("pve1")))
		assert.ErrorContains(w, err, "pve1: does not list local:iso/el9.iso")
		_, err = w.provisioner().Ensure(w.ctx, web(installing("local:iso/typo.iso")))
		assert.ErrorContains(w, err, "no node has local:iso/typo.iso")
		assert.Empty(w, writes(w.Requests()))
	})
}

func TestHAGetsSharedStorageOrAWarning(t *testing.T) {
	t.Parallel()
	localTemplate := func(cfg *proxmoxtest.Config) {
		cfg.Storages = append(cfg.Storages, proxmoxtest.Storage{Name: "tank", Type: proxmoxtest.StorageZFS, Content: []string{"images"}})
		cfg.VMs[0].Config["scsi0"] = "tank:2"
	}
	same := func(*proxmoxtest.Config) {}
	for name, c := range map[string]struct {
		cluster          func(*proxmoxtest.Config)
		spec             func(*provision.Spec)
		storage, warning string
	}{
		"a new disk, with more room elsewhere": {func(cfg *proxmoxtest.Config) { cfg.Storages[2].SizeBytes = 1 << 40 }, installing(""), "ceph", ""},
		"a local template":                     {localTemplate, func(*provision.Spec) {}, "ceph", ""},
		"a clone that must be linked": {localTemplate, func(s *provision.Spec) {
			s.Source = provision.Template{VMID: templateID, Clone: placement.CloneLinked}
		}, "tank", "linked clone on local storage (scsi0 on tank)"},
		"a disk that must be local": {same, func(s *provision.Spec) { s.Disks[0].Storage = "local-lvm" }, "local-lvm", "name a shared storage in Disks"},
		"no shared place for a seed": {
			func(cfg *proxmoxtest.Config) { cfg.Storages = cfg.Storages[:3] }, func(*provision.Spec) {}, "ceph", "CloudInit.Storage"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(c.cluster), func(w *world) {
				spec := web(underHA, c.spec)
				report, err := w.provisioner().Preflight(w.ctx, spec)
				require.NoError(w, err)
				w.ensure(spec)
				assert.Regexp(w, "^"+c.storage+":", w.only().Config["scsi0"])
				for _, said := range []string{report.String(), w.warnings()} {
					assert.Equal(w, c.warning != "", strings.Contains(said, "HA cannot"), said)
					assert.Contains(w, said, c.warning)
				}
			})
		})
	}

	inWorld(t, demo(localTemplate), func(w *world) {
		w.ensure(web())
		require.Empty(w, w.warnings())
		w.ensure(web(underHA))
		assert.Contains(w, w.warnings(), "linked clone on local storage", "a VM that gets HA later")
	})
}

func TestFirmwareDisksGoBesideTheBootDisk(t *testing.T) {
	t.Parallel()
	for _, source := range []func(*provision.Spec){func(*provision.Spec) {}, fromImage, installing("")} {
		for _, storages := range [][2]string{{"ceph", "local-lvm"}, {"local-lvm", "ceph"}} {
			inWorld(t, demo(), func(w *world) {
				image, _ := cloudImage()
				w.ServeURL(imageURL, image)
				w.ensure(web(source, func(s *provision.Spec) {
					s.Firmware, s.Disks[0].Storage = provision.Firmware{UEFI: true, TPM: true}, storages[0]
					s.Disks = append(s.Disks, disks.Want{Slot: "scsi1", Size: disks.GiB, Storage: storages[1]})
				}))
				assert.Regexp(w, "^"+storages[0]+":", w.only().Config["efidisk0"])
				assert.Regexp(w, "^"+storages[0]+":", w.only().Config["tpmstate0"])
			})
		}
	}
}

// armNodes has the listing show pve3 and pve4 as Proxmox shows ARM nodes.
func armNodes(next http.RoundTripper) http.RoundTripper {
	row := regexp.MustCompile(`"id":"node/pve[34]"`)
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		reply, err := next.RoundTrip(r)
		if err != nil || !strings.HasSuffix(r.URL.Path, "/cluster/resources") {
			return reply, err
		}
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		edited := *reply
		edited.Body, edited.ContentLength = io.NopCloser(bytes.NewReader(row.ReplaceAll(body, []byte(`$0,"host-arch":"aarch64"`)))), -1
		return &edited, err
	})
}

func TestAVMGetsANodeOfItsArchitectureAndASeedThatItCanSee(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		image, _ := cloudImage()
		w.ServeURL(imageURL, image)
		p := w.provisioner(proxmox.WithRoundTripper(armNodes))
		for _, result := range p.EnsureAll(w.ctx, append(fleet("clone", 3), fleet("image", 3, fromImage)...)) {
			require.NoError(w, result.Err)
		}
		assert.Equal(w, map[string]int{"pve1": 3, "pve2": 3}, w.perNode())

		_, err := p.Ensure(w.ctx, web(on("pve3")))
		assert.ErrorContains(w, err, "needs an x86_64 node")
		made, err := p.Ensure(w.ctx, web(fromImage, on("pve3")))
		require.NoError(w, err)
		vm, _ := w.VM(made.Ref.ID)
		assert.Contains(w, vm.Config["scsi30"], ":iso/pvekit1-")
	})
}

func TestThinOvercommitAppliesToSparseZFSOnly(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		for name, sparse := range map[string]string{"thin": "1", "thick": "0"} {
			require.NoError(w, w.client().Storage.CreateConfig(w.ctx, proxmox.StorageConfig{
				Name: name, Type: "zfspool", Content: []proxmox.Content{proxmox.ContentImages},
				Extra: map[string]string{"pool": name, "sparse": sparse},
			}))
		}
		w.RefreshStatistics()
		p := provision.New(w.client(), owner, provision.WithPolicy(placement.Policy{ThinOvercommit: 2}))
		for storage, want := range map[string]error{"thin": nil, "thick": placement.ErrNoFit} {
			_, err := p.Plan(w.ctx, web(installing(""), func(s *provision.Spec) { s.Disks[0].Storage, s.Disks[0].Size = storage, 6*disks.TiB }))
			assert.ErrorIs(w, err, want, storage)
		}
	})
}

func TestOthersTroubleCostsPlacementOneTimeoutAtMost(t *testing.T) {
	t.Parallel()
	crowded := func(cfg *proxmoxtest.Config) {
		templatesOn(proxmoxtest.Storage{Name: "tank", Type: proxmoxtest.StorageZFS}, "pve1", "pve2", "pve4")(cfg)
		for i := range 12 {
			vm := stranger(100+i, fmt.Sprint("vm-", i))
			vm.Node, vm.Config["tags"] = "pve4", fmt.Sprint("pvekit1-owner-other;pvekit1-name-vm-", i)
			cfg.VMs = append(cfg.VMs, vm)
		}
	}
	for name, fault := range map[string]proxmoxtest.Fault{
		"a node that hangs":          {Path: "/nodes/pve4/...", Delay: time.Hour},
		"a node that fails":          {Path: "/nodes/pve4/...", Message: "input/output error"},
		"VMs that hang":              {Path: "/nodes/pve4/qemu/...", Delay: time.Hour},
		"a copy that cannot be read": {Path: "/nodes/pve4/qemu/9002/pending", Message: "unable to parse config"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(crowded, instant), func(w *world) {
				fault.Match = func(r proxmoxtest.Request) bool { return !strings.HasSuffix(r.Path, "/content") } // the choice of a VMID
				w.AddFault(fault)
				p := w.provisioner()
				for i, spec := range fleet("web", 3, func(s *provision.Spec) { s.Placement.ExcludeNodes = []string{"pve4"} }) {
					began := time.Now()
					_, err := p.Ensure(w.ctx, spec)
					require.NoError(w, err)
					if i == 0 {
						assert.Less(w, time.Since(began), 25*time.Second, "one for the template, and one for the snapshot")
					} else {
						assert.Less(w, time.Since(began), 5*time.Second)
					}
				}
			})
		})
	}
}

func TestANodeWhoseStoragesCannotBeListedHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	for _, fault := range []proxmoxtest.Fault{{Delay: time.Hour}, {Message: "input/output error"}} {
		inWorld(t, demo(instant, templateInPool), func(w *world) {
			fault.Path = "/nodes/pve2/storage"
			w.AddFault(fault)
			began := time.Now()
			for _, result := range w.provisioner(w.token(w.leastGrants())).EnsureAll(w.ctx, fleet("web", 3, inPool)) {
				require.NoError(w, result.Err)
			}
			assert.Less(w, time.Since(began), 20*time.Second)
			assert.Equal(w, map[string]int{"pve1": 1, "pve3": 1, "pve4": 1}, w.perNode())
		})
	}
}

func TestWithoutTagsAVMIsCountedOnceAndNotPlacedAgain(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(nodesOf16GiB), func(w *world) {
		p := provision.New(w.client(), owner, provision.WithoutTags())
		specs := fleet("web", 2, on("pve1"), taking(7))
		for _, spec := range specs {
			_, err := p.Ensure(w.ctx, spec)
			require.NoError(w, err)
			time.Sleep(20 * time.Second)
		}
		fresh := provision.New(w.client(), owner, provision.WithoutTags())
		for _, request := range w.requests(func() { fresh.EnsureAll(w.ctx, specs) }) {
			assert.NotContains(w, request.Path, "/network")
		}
	})
}

func TestRefusalsDoNotMakeOthersWaitForAHungNodeAgain(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(instant), func(w *world) {
		w.AddFault(proxmoxtest.Fault{Path: "/nodes/pve4/network", Delay: time.Hour})
		p := w.provisioner()
		_, err := p.Ensure(w.ctx, web(taking(1024)))
		require.ErrorIs(w, err, placement.ErrNoFit)
		began := time.Now()
		_, err = p.Ensure(w.ctx, web())
		require.NoError(w, err)
		assert.Less(w, time.Since(began), 5*time.Second)
	})
}

func TestASlowTemplateHoldsUpOnlyItsOwnClones(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(instant), func(w *world) {
		w.AddFault(proxmoxtest.Fault{Path: "/nodes/pve1/qemu/9000/pending", Delay: 20 * time.Second})
		p, done := w.provisioner(), make(chan error)
		go func() {
			_, err := p.Ensure(w.ctx, web())
			done <- err
		}()
		time.Sleep(time.Second)
		began := time.Now()
		_, err := p.Ensure(w.ctx, web(named("blank"), installing("")))
		require.NoError(w, err)
		assert.Less(w, time.Since(began), 5*time.Second)
		assert.NoError(w, <-done, "a template that is slower than the timeout is still read")
	})
}
