package provision_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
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
	reportPath = "/nodes/*/report"
	createPath = "/nodes/*/qemu"
	rawImage   = disks.VolumeID("cephfs:import/disk.raw")
)

func withoutZeroing(edits ...func(*proxmoxtest.Config)) func(*proxmoxtest.Config) {
	return func(cfg *proxmoxtest.Config) {
		cfg.Storages[1].NoZeroing = true
		for _, edit := range edits {
			edit(cfg)
		}
	}
}

func withStaging(cfg *proxmoxtest.Config) {
	cfg.Storages[0].Content = append(cfg.Storages[0].Content, "images")
}

func withRawImage(cfg *proxmoxtest.Config) {
	cfg.Volumes = append(cfg.Volumes, proxmoxtest.Volume{ID: string(rawImage), SizeBytes: int64(2 * disks.GiB)})
}

func onThin(s *provision.Spec) { s.Disks[0].Storage = "local-lvm" }

func fromRawFile(s *provision.Spec) {
	s.Source, s.NICs = provision.Blank{}, map[int]proxmox.NIC{0: {Bridge: "vmbr0"}}
	s.Disks[0].Slot, s.Disks[0].Storage, s.Disks[0].Import = "scsi0", "local-lvm", rawImage
}

func (w *world) fromCloudImage() func(*provision.Spec) {
	image, sum := cloudImage()
	w.ServeURL(imageURL, image)
	return func(s *provision.Spec) {
		s.Source, s.NICs = provision.Image{URL: imageURL, Checksum: sum}, map[int]proxmox.NIC{0: {Bridge: "vmbr0"}}
		onThin(s)
	}
}

func (w *world) provisionerWith(opts ...provision.Option) *provision.Provisioner {
	return provision.New(w.client(), owner, append(opts, provision.WithEvents(func(_ context.Context, e provision.Event) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.events = append(w.events, e)
	}))...)
}

func (w *world) damaged() []proxmoxtest.Volume {
	return slices.DeleteFunc(w.Volumes(), func(v proxmoxtest.Volume) bool { return v.Damage == "" })
}

// unlockFailedImports does what the error of a failed live import asks of root.
func (w *world) unlockFailedImports() {
	for _, task := range w.Tasks() {
		for _, vm := range w.VMs() {
			if task.ExitStatus == "live-restore failed" && vm.Config["lock"] == "import" && !vm.Running {
				require.NoError(w, w.UnlockVM(vm.VMID))
			}
		}
	}
}

// requireRefused checks that Plan, Preflight and Ensure agree, and that nothing is written.
func (w *world) requireRefused(spec provision.Spec) {
	w.Helper()
	require.Empty(w, writes(w.requests(func() {
		p := w.provisioner()
		_, err := p.Plan(w.ctx, spec)
		require.ErrorIs(w, err, provision.ErrUnsafeCopy)
		report, err := p.Preflight(w.ctx, spec)
		require.NoError(w, err)
		require.False(w, report.OK())
		require.Contains(w, report.String(), "\n    lvchange -Zy pve/data")
		_, err = p.Ensure(w.ctx, spec)
		require.ErrorIs(w, err, provision.ErrUnsafeCopy)
		require.Regexp(w, "`lvchange -Zy pve/data`.*WithUnsafeCopies", err.Error())
		require.True(w, provision.IsPermanent(err))
	})))
}

func TestSixMachinesFromACloudImageOnAPoolWithoutZeroing(t *testing.T) {
	t.Parallel()
	inInitramfs := func(w *world, p *provision.Provisioner) (count int) {
		image, errs := w.fromCloudImage(), make([]error, 6)
		var all sync.WaitGroup
		for i := range errs {
			all.Go(func() {
				_, errs[i] = p.Ensure(w.ctx, web(image, named(fmt.Sprint("web-", i)), func(s *provision.Spec) { s.Ready.CloudInit = true }))
			})
		}
		all.Wait()
		for _, err := range errs {
			if err != nil {
				require.ErrorIs(w, err, guest.ErrFailed)
				require.ErrorContains(w, err, "initramfs")
				count++
			}
		}
		require.Len(w, w.made(), 6)
		w.requireTidy()
		return count
	}
	t.Run("by an ordinary import", func(t *testing.T) {
		inWorld(t, demo(withoutZeroing(withStaging)), func(w *world) {
			// Three rounds, since each disk's fate is a draw of the simulator's.
			failed := 0
			for range 3 {
				p := w.provisionerWith(provision.WithThinZeroing("local-lvm", true))
				failed += inInitramfs(w, p)
				assert.Len(w, w.damaged(), 6, "those that boot are damaged too")
				for i := range 6 {
					require.NoError(w, p.Destroy(w.ctx, web(named(fmt.Sprint("web-", i)))))
				}
			}
			assert.True(w, failed > 0 && failed < 18, "%d failed", failed)
			assert.Zero(w, w.count(http.MethodGet, reportPath))
		})
	})
	t.Run("by default", func(t *testing.T) {
		onBothVersions(t, demo(withoutZeroing(withStaging)), func(w *world) {
			assert.Zero(w, inInitramfs(w, w.provisioner()))
			assert.Empty(w, w.damaged())
			assert.NotContains(w, w.warnings(), "zero")
			for _, node := range []string{"pve1", "pve2", "pve3", "pve4"} {
				assert.LessOrEqual(w, w.count(http.MethodGet, "/nodes/"+node+"/report"), 1)
			}
		})
	})
	t.Run("with no place to convert the image", func(t *testing.T) {
		inWorld(t, demo(withoutZeroing()), func(w *world) {
			assert.Zero(w, inInitramfs(w, w.provisioner()))
			assert.Regexp(w, "may damage files.*needs a directory storage.*lvchange -Zy pve/data", w.warnings())
		})
	})
}

func TestALiveImportGivesTheSameVMAsAnOrdinaryOne(t *testing.T) {
	t.Parallel()
	var configs []map[string]string
	for _, cfg := range []proxmoxtest.Config{demo(withRawImage), demo(withoutZeroing(withRawImage))} {
		inWorld(t, cfg, func(w *world) {
			spec := web(fromRawFile, on("pve2"), within(100, 100), func(s *provision.Spec) {
				s.MemoryMiB, s.Machine.Type, s.Firmware = 0, "q35", provision.Firmware{UEFI: true, TPM: true}
				s.Disks[0].Options.Discard = new(true)
			})
			w.ensure(spec)
			assert.Empty(w, w.damaged())
			config := w.only().Config
			assert.NotRegexp(w, "import=|copy", config["description"])
			for key := range config {
				if slices.Contains([]string{"description", "smbios1", "vmgenid", "meta", "net0"}, key) || strings.Contains(config[key], ":iso/") {
					config[key] = "set"
				}
			}
			configs = append(configs, config)

			idle := w.requests(func() { w.ensure(spec) })
			assert.False(w, slices.ContainsFunc(idle, func(r proxmoxtest.Request) bool {
				return r.Method != http.MethodGet || r.Is(http.MethodGet, reportPath) || r.Is(http.MethodGet, "/nodes/*/storage/*/status")
			}))
		})
	}
	assert.Equal(t, configs[0], configs[1])
}

func TestTheGuestDoesNotBootDuringALiveImport(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(slowClones, withoutZeroing(withRawImage)), func(w *world) {
		spec := web(fromRawFile)
		w.killAfter(http.MethodPost, createPath, spec)
		time.Sleep(time.Second)
		vm := w.only()
		assert.True(w, vm.Running)
		assert.Equal(w, []string{"import", "order=ide2", "none,media=cdrom", ""},
			[]string{vm.Config["lock"], vm.Config["boot"], vm.Config["ide2"], vm.Config["net0"]})

		require.NoError(w, w.Idle(w.ctx))
		plan, err := w.provisioner().Plan(w.ctx, spec)
		require.NoError(w, err)
		assert.Equal(w, provision.InPlace, plan.Impact(), plan)
		w.ensure(spec)
		assert.Equal(w, 1, w.count(http.MethodPost, createPath))
	})
}

func TestAFailedLiveImportBeginsAgainOnceRootHasUnlockedIt(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withoutZeroing(withRawImage)), func(w *world) {
		w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: createPath, Nth: 1, FailTask: "Input/output error"})
		_, err := w.provisioner().Ensure(w.ctx, web(fromRawFile))
		require.ErrorIs(w, err, provision.ErrLeftoverLock)
		require.Regexp(w, "qm unlock.*live import has failed", err.Error())
		require.Len(w, w.damaged(), 1)

		w.unlockFailedImports()
		w.ensure(web(fromRawFile))
		assert.Empty(w, w.damaged())
		w.requireTidy()
	})
}

func TestRivalsAndReconcileMakeOneSoundVM(t *testing.T) {
	t.Parallel()
	cfg := demo(slowClones, withoutZeroing(withStaging))
	requireOne := func(w *world) {
		assert.True(w, w.only().Running)
		assert.Empty(w, w.damaged())
		w.requireTidy()
	}
	inWorld(t, cfg, func(w *world) {
		spec := web(w.fromCloudImage())
		var rivals sync.WaitGroup
		for i := range 4 {
			rivals.Go(func() {
				time.Sleep(time.Duration(i) * 1700 * time.Millisecond)
				_, err := w.provisioner().Ensure(w.ctx, spec)
				assert.NoError(w, err)
			})
		}
		rivals.Wait()
		requireOne(w)
	})
	for _, keepProgress := range []bool{true, false} {
		inWorld(t, cfg, func(w *world) {
			_, err := w.reconcile((*provision.Provisioner).Reconcile, web(w.fromCloudImage()), keepProgress)
			require.NoError(w, err)
			requireOne(w)
		})
	}
}

func TestAFixedVMIDLeavesNoRoomForAScratchVM(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withoutZeroing(withStaging)), func(w *world) {
		w.ensure(web(w.fromCloudImage(), func(s *provision.Spec) { s.VMID = 500 }))
		assert.Contains(w, w.warnings(), "needs a second free VMID")
		assert.Equal(w, 1, w.count(http.MethodPost, createPath))
	})
}

func TestClonesOfALiveImportedTemplateAreLinked(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withoutZeroing(withStaging)), func(w *world) {
		p := w.provisioner()
		_, err := p.EnsureTemplate(w.ctx, web(w.fromCloudImage(), named("base"), on("pve3"), func(s *provision.Spec) { s.CloudInit = nil }))
		require.NoError(w, err)
		for i := range 3 { // the other nodes are emptier, and only a full clone could get there
			spec := web(named(fmt.Sprint("web-", i)), func(s *provision.Spec) { s.Source = provision.Template{Name: "base"} })
			plan, err := p.Plan(w.ctx, spec)
			require.NoError(w, err)
			assert.Regexp(w, "linked to VM .* on pve3", plan[0].Description)
			vm, err := p.Ensure(w.ctx, spec)
			require.NoError(w, err)
			assert.Equal(w, "pve3", vm.Ref.Node)
		}
		assert.Empty(w, w.damaged())
	})
}

func TestAnUnsafeRouteIsRefusedUnlessTheRiskIsAccepted(t *testing.T) {
	t.Parallel()
	thick := func(cfg *proxmoxtest.Config) {
		cfg.Storages = append(cfg.Storages, proxmoxtest.Storage{Name: "vg", Type: proxmoxtest.StorageLVM, Content: []string{"images"}, Nodes: []string{"pve1"}})
		cfg.VMs[0].Config["scsi0"], cfg.VMs[0].Config["ide2"] = "vg:2", "vg:cloudinit"
	}
	nothing := func(*provision.Spec) {}
	for name, c := range map[string]struct {
		cluster     func(*proxmoxtest.Config)
		first, edit func(*provision.Spec)
	}{
		"a full clone in the pool": {templateHas("scsi0", "local-lvm:2"), nil, func(s *provision.Spec) {
			s.Source = provision.Template{Name: "debian-13", Clone: placement.CloneFull}
		}},
		"a clone from shared storage": {withRawImage, nil, onThin},
		"a migration":                 {thick, nil, func(s *provision.Spec) { onThin(s); on("pve2")(s) }},
		"a move":                      {withRawImage, nothing, onThin},
		"an offline move from LVM":    {thick, func(s *provision.Spec) { on("pve1")(s); poweredOff(s) }, onThin},
		"an import into a VM": {withRawImage, nothing, func(s *provision.Spec) {
			s.Disks = append(s.Disks, disks.Want{Slot: "scsi1", Storage: "local-lvm", Import: rawImage})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(withoutZeroing(c.cluster)), func(w *world) {
				spec := web(c.edit)
				if c.first != nil {
					w.ensure(web(c.first))
					spec = web(c.first, c.edit)
				}
				w.requireRefused(spec)

				_, err := w.provisionerWith(provision.WithUnsafeCopies()).Ensure(w.ctx, spec)
				require.NoError(w, err)
				assert.Contains(w, w.warnings(), "may leave old data")
				assert.NotEmpty(w, w.damaged())
			})
		})
	}
	t.Run("an online move from LVM is exact", func(t *testing.T) {
		inWorld(t, demo(withoutZeroing(thick)), func(w *world) {
			w.ensure(web(on("pve1")))
			w.ensure(web(on("pve1"), onThin))
			assert.Contains(w, w.only().Config["scsi0"], "local-lvm:")
			assert.Empty(w, w.damaged())
		})
	})
}

func TestTheCureIsNoticedByAProvisionerThatHasRefused(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withoutZeroing()), func(w *world) {
		p, spec := w.provisioner(), web(onThin, on("pve1"))
		_, err := p.Ensure(w.ctx, spec)
		require.ErrorIs(w, err, provision.ErrUnsafeCopy)
		assert.Equal(w, 1, w.count(http.MethodGet, reportPath))
		require.NoError(w, w.SetStorageZeroing("local-lvm", true))
		time.Sleep(2 * time.Minute)
		_, err = p.Ensure(w.ctx, spec)
		require.NoError(w, err)
		assert.Empty(w, w.damaged())
	})
}

func TestAnUnknownFlagGivesTheOrdinaryRouteAndAWarning(t *testing.T) {
	t.Parallel()
	report := func(text string, delay time.Duration, err error) func(*world) {
		return func(w *world) {
			require.NoError(w, w.Handle("GET /nodes/{node}/report", func(proxmoxtest.Request) (any, error) {
				time.Sleep(delay)
				return text, err
			}))
		}
	}
	for name, disturb := range map[string]func(*world){
		"no row":     report("\n# cat /etc/pve/storage.cfg\ns3cret\n\n# lvs\n\n# vgs\n", 0, nil),
		"a failure":  report("", 0, errors.New("no report")),
		"a time-out": report("\n# lvs\n data pve twi-aotz--\n", time.Minute, nil),
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				disturb(w)
				p, spec := w.provisioner(), web(onThin, on("pve1"))
				findings, err := p.Preflight(w.ctx, spec)
				require.NoError(w, err)
				assert.True(w, findings.OK(), findings)
				assert.Contains(w, findings.String(), "cannot tell whether the LVM-thin storage local-lvm on pve1 zeroes")
				asked := w.count(http.MethodGet, reportPath)
				_, err = p.Ensure(w.ctx, spec)
				require.NoError(w, err)
				assert.Contains(w, w.warnings(), "WithThinZeroing")
				assert.NotContains(w, w.warnings()+findings.String(), "s3cret")
				assert.Equal(w, asked, w.count(http.MethodGet, reportPath))
				time.Sleep(time.Minute) // for the handler
			})
		})
	}
}

func TestABriefOutageDoesNotMakeTheFlagUnknown(t *testing.T) {
	t.Parallel()
	for _, fault := range []proxmoxtest.Fault{
		{Path: "/storage", Status: 500}, {Path: reportPath, Status: 500}, {Path: reportPath, Status: 595}, {Path: reportPath, DropReply: true},
	} {
		inWorld(t, demo(withoutZeroing(withRawImage)), func(w *world) {
			fault.Method, fault.Nth = http.MethodGet, 1
			w.AddFault(fault)
			w.ensure(web(fromRawFile))
			assert.Empty(w, w.damaged(), fault)
		})
	}
}

func TestADeclaredFlagServesATokenThatCannotReadTheReport(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(templateInPool, withoutZeroing(withStaging)), func(w *world) {
		space := []string{"Datastore.AllocateSpace"}
		token := w.token(append(w.leastGrants(),
			proxmoxtest.Grant{Path: "/storage/local-lvm", Privileges: space}, proxmoxtest.Grant{Path: "/storage/local", Privileges: space},
			proxmoxtest.Grant{Path: "/nodes", Privileges: []string{"Sys.AccessNetwork"}}))
		spec := web(w.fromCloudImage(), inPool)
		findings, err := w.provisioner(token).Preflight(w.ctx, spec)
		require.NoError(w, err)
		assert.Contains(w, findings.String(), "the node's report needs Sys.Audit")

		p := provision.New(w.client(token), owner, provision.WithThinZeroing(" local-lvm", false))
		_, err = p.Ensure(w.ctx, spec)
		require.NoError(w, err)
		assert.Empty(w, w.damaged())
		assert.Len(w, w.made(), 1)

		other := web(inPool, named("web-2"))
		_, err = p.Ensure(w.ctx, other)
		require.NoError(w, err)
		onThin(&other)
		_, err = p.Ensure(w.ctx, other)
		require.ErrorIs(w, err, provision.ErrUnsafeCopy, "the cluster's listing hides the storage from this token")
		assert.Zero(w, w.count(http.MethodGet, reportPath))
	})
}

func TestRoutesThatCopyNothingOntoLVMThinPayNothing(t *testing.T) {
	t.Parallel()
	for _, cfg := range []proxmoxtest.Config{demo(withoutZeroing()), demo(withoutZeroing(templateHas("scsi0", "local-lvm:2")))} {
		inWorld(t, cfg, func(w *world) {
			w.ensure(web(on("pve1"), func(s *provision.Spec) {
				s.Disks = append(s.Disks, disks.Want{Slot: "scsi1", Storage: "local-lvm", Size: disks.GiB})
			}))
			assert.Zero(w, w.count(http.MethodGet, reportPath)+w.count(http.MethodGet, "/nodes/*/storage/local-lvm/status"))
		})
	}
}
