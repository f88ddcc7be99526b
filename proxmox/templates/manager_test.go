package templates

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestEnsurePutsACopyWithinReachOfEveryNode(t *testing.T) {
	all := []string{"pve1", "pve2", "pve3", "pve4"}
	for name, test := range map[string]struct {
		cluster func(*proxmoxtest.Config)
		edit    func(*Spec)
		copies  []string
		uploads int
	}{
		"shared":         {func(*proxmoxtest.Config) {}, func(*Spec) {}, all[:1], 1},
		"local disks":    {func(*proxmoxtest.Config) {}, func(s *Spec) { s.Storage = " local-lvm" }, all, 1},
		"nothing shared": {nothingShared, func(s *Spec) { s.VM.Firmware.UEFI = true }, all, 4},
		"a local data disk": {func(*proxmoxtest.Config) {}, func(s *Spec) {
			s.VM.Disks = []disks.Want{{Slot: "virtio0"}, {Slot: "virtio1", Size: disks.GiB, Storage: "local-lvm"}}
		}, all, 1},
		"8.4, two of the nodes": {func(c *proxmoxtest.Config) { c.Version = proxmoxtest.Version84 }, func(s *Spec) {
			s.Storage, s.Nodes = "local-lvm", []string{"PVE4 ", "pve2"}
		}, []string{"pve2", "pve4"}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				spec := w.release(2)
				test.edit(&spec)
				template := w.ensure(spec)
				assert.Equal(w, test.copies, nodesOf(template))
				assert.Equal(w, test.uploads, w.count(http.MethodPost, uploadPath))
				w.vmFrom(template, "pve4")

				writes := w.writes()
				assert.Equal(w, template.Version, w.ensure(spec).Version)
				plan, err := w.manager().Plan(w.ctx, spec)
				require.NoError(w, err)
				assert.Empty(w, plan)
				assert.Equal(w, writes, w.writes())
				assert.EqualValues(w, 1, w.fetches.Load())
			}, test.cluster)
		})
	}
}

func TestNamesAreAStoredFormat(t *testing.T) {
	inWorld(t, func(w *world) {
		image := localImage(w.T, "disk.img", proxmoxtest.QCOW2(1<<30))
		template := w.ensure(Spec{Name: " Debian-13", Image: Image{Path: image.Path}})
		assert.Equal(w, "debian-13-e7aa9540a385-pve1", template.Copies[0].Name)
		assert.Equal(w, []string{"debian-13-e7aa9540a385"}, template.Copies[0].Tags)
		assert.Regexp(w, `^cephfs:import/pvekit1-template-debian-13-a6a185d4ea8f-e7aa9540a385-512-[0-9a-f]{12}\.qcow2$`, w.files()[0].ID)

		require.NoError(w, os.Remove(image.Path))
		assert.Equal(w, template.Version, w.ensure(Spec{Name: "debian-13", Image: image}).Version, "the checksum is enough")
	})
}

func TestEnsureSkipsAnOfflineNodeUntilItIsBack(t *testing.T) {
	inWorld(t, func(w *world) {
		require.NoError(w, w.SetNodeDown("pve3", true))
		time.Sleep(time.Minute)
		spec := w.release(1)
		spec.Nodes = []string{"pve2", "pve3"}
		_, err := w.manager().Ensure(w.ctx, spec)
		assert.ErrorIs(w, err, proxmox.ErrNodeUnreachable)
		assert.False(w, provision.IsPermanent(err))

		spec.Nodes = nil
		assert.Equal(w, []string{"pve3"}, w.ensure(spec).Skipped)
		require.NoError(w, w.SetNodeDown("pve3", false))
		time.Sleep(time.Minute)
		template := w.ensure(spec)
		assert.Empty(w, template.Skipped)
		assert.Len(w, template.Copies, 4)
	}, nothingShared)
}

func TestANewVersionAppearsBesideTheOldAndShowsInEachVMsPlan(t *testing.T) {
	inWorld(t, func(w *world) {
		spec := w.release(1)
		spec.Image.Checksum, spec.Image.ChecksumFile = "", "https://vendor.example/SHA256SUMS"
		spec.VM.Tags = []string{"os"}
		old := w.ensure(spec)
		w.release(2)
		latest := w.ensure(spec)
		time.Sleep(time.Minute)
		versions, err := w.manager().Versions(w.ctx, "OS")
		require.NoError(w, err)
		require.Len(w, versions, 2)

		vmSpec, p := w.vmFrom(old, "pve2")
		vm, err := p.Get(w.ctx, vmSpec)
		require.NoError(w, err)
		assert.Contains(w, vm.Config.Values()["scsi0"], "size=1G")
		vmSpec.Source = latest.Source()
		plan, err := p.Plan(w.ctx, vmSpec)
		require.NoError(w, err)
		assert.Equal(w, provision.NeedsReplacement, plan.Impact())

		_, err = p.Plan(w.ctx, provision.Spec{Name: "mixed", Source: provision.Template{Tags: []string{"os"}}})
		assert.ErrorContains(w, err, "say which is meant")
	})
}

func TestEveryCallRefusesAlikeAndLeavesNothing(t *testing.T) {
	for want, test := range map[string]struct {
		edit         func(*Spec)
		needsTheFile bool
	}{
		"Name: needs":               {edit: func(s *Spec) { s.Name = "my os" }},
		"ChecksumFile is required":  {edit: func(s *Spec) { s.Image.Checksum = "" }},
		"VM.VMID":                   {edit: func(s *Spec) { s.VM.VMID = 100 }},
		`no node "pve9"`:            {edit: func(s *Spec) { s.Nodes = []string{"pve9"} }},
		`storage "cpeh"`:            {edit: func(s *Spec) { s.Storage = "cpeh" }},
		"never boots":               {edit: func(s *Spec) { s.VM.CloudInit = &provision.CloudInit{} }},
		"404":                       {edit: func(s *Spec) { s.Image.URL += ".missing" }},
		"TempDir":                   {edit: func(s *Spec) { s.Image.TempDir = "missing" }},
		"the checksum file missing": {edit: func(s *Spec) { s.Image.Checksum, s.Image.ChecksumFile = "", "missing" }},
		"at most 4M":                {edit: func(s *Spec) { s.Image.Checksum, s.Image.ChecksumFile = "", "testdata" }},
		"have the checksum":         {func(s *Spec) { s.Image.Checksum = sha(nil) }, true},
		"limit":                     {func(s *Spec) { s.Image.MaxSize = 400 }, true},
	} {
		t.Run(want, func(t *testing.T) {
			inWorld(t, func(w *world) {
				spec, m := w.release(1), w.manager()
				test.edit(&spec)
				_, err := m.Ensure(w.ctx, spec)
				assert.ErrorContains(w, err, want)
				assert.True(w, provision.IsPermanent(err))
				_, err = w.reconcile(m, spec)
				assert.ErrorContains(w, err, want)
				if !test.needsTheFile {
					_, err = m.Plan(w.ctx, spec)
					assert.ErrorContains(w, err, want)
					report, err := m.Preflight(w.ctx, spec)
					require.NoError(w, err)
					assert.False(w, report.OK())
					assert.Contains(w, report.String(), want)
				}
				assert.Zero(w, w.writes())
			})
		})
	}
}

func TestPlanAndPreflightWriteNothingAndEnsureChecksBeforeItFetches(t *testing.T) {
	inWorld(t, func(w *world) {
		spec := w.release(1)
		spec.VM.NICs = map[int]proxmox.NIC{0: {Bridge: "vmbr9"}}
		_, err := w.manager().Ensure(w.ctx, spec)
		assert.ErrorContains(w, err, "vmbr9")
		assert.Zero(w, w.fetches.Load())

		spec.VM.NICs = nil
		plan, err := w.manager().Plan(w.ctx, spec)
		require.NoError(w, err)
		assert.Regexp(w, `(?s)^fetch, check and upload os.qcow2.gz.*pve1: create VM.*pve2: turn it into a template`, plan.String())
		report, err := w.manager().Preflight(w.ctx, spec)
		require.NoError(w, err)
		assert.True(w, report.OK(), report)
		assert.Zero(w, w.writes())
	}, twoNodes, nothingShared)
}

// reconcile gives each step a context that ends with it, and fails if one takes long.
func (w *world) reconcile(m *Manager, spec Spec) (Template, error) {
	var progress provision.Progress
	for {
		ctx, cancel := context.WithTimeout(w.ctx, 20*time.Second)
		t, status, err := m.Reconcile(ctx, spec, progress)
		require.NoError(w, ctx.Err())
		cancel()
		require.NotEmpty(w, status.Reason, status.Message)
		if status.Phase == provision.PhaseDone || provision.IsPermanent(err) {
			return t, err
		}
		require.Positive(w, status.RetryAfter)
		progress = status.Progress
		time.Sleep(status.RetryAfter)
	}
}

func TestReconcileGivesTheReasonOfAnError(t *testing.T) {
	inWorld(t, func(w *world) {
		_, status, err := w.manager().Reconcile(w.ctx, Spec{}, "")
		require.Error(w, err)
		assert.Equal(w, "InvalidSpec", status.Reason)
	})
}

func TestReconcileWaitsForNoTransfer(t *testing.T) {
	inWorld(t, func(w *world) {
		w.delay = 50 * time.Second
		spec := w.release(1)
		steps := map[Step]bool{}
		spec.Image.Progress = func(t Transfer) { steps[t.Step] = true }
		template, err := w.reconcile(w.manager(), spec)
		require.NoError(w, err)
		assert.Equal(w, []string{"pve1", "pve2"}, nodesOf(template))
		assert.EqualValues(w, 1, w.fetches.Load())
		assert.Equal(w, map[Step]bool{StepRead: true, StepUpload: true}, steps)
		w.vmFrom(template, "pve2")
	}, twoNodes, nothingShared, func(c *proxmoxtest.Config) { c.Timing.Tasks = map[string]time.Duration{"imgcopy": time.Minute} })
}

func TestATransferEndsOnCloseAndWhenTheVendorIsSilent(t *testing.T) {
	inWorld(t, func(w *world) {
		w.delay = time.Hour
		spec, m, began := w.release(1), w.manager(), time.Now()
		_, _, err := m.Reconcile(w.ctx, spec, "")
		require.NoError(w, err)
		m.Close()
		assert.Less(w, time.Since(began), stallTimeout)

		_, err = m.Ensure(w.ctx, spec)
		assert.ErrorIs(w, err, errStalled)
		assert.False(w, provision.IsPermanent(err))
		assert.Zero(w, w.writes())
	})
}

func TestConcurrentCallsMakeOneCopy(t *testing.T) {
	inWorld(t, func(w *world) {
		spec, shared := w.release(1), w.manager()
		var group sync.WaitGroup
		for _, m := range []*Manager{shared, shared, shared, w.manager()} {
			group.Go(func() {
				_, err := m.Ensure(w.ctx, spec)
				assert.NoError(w, err)
			})
		}
		group.Wait()
		assert.Len(w, w.VMs(), 1)
		assert.LessOrEqual(w, w.fetches.Load(), int64(2))
	})
}

func TestEnsureUsesNoFileThatWasCutShort(t *testing.T) {
	inWorld(t, func(w *world) {
		spec := w.release(1)
		remove := w.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: "/nodes/*/qemu", Status: http.StatusForbidden})
		_, err := w.manager().Ensure(w.ctx, spec)
		require.Error(w, err)
		remove()
		require.NoError(w, w.AddVolume(proxmoxtest.Volume{ID: w.files()[0].ID, Data: proxmoxtest.QCOW2(9 << 30)[:300]}))
		assert.Contains(w, w.ensure(spec).Copies[0].Config.Values()["scsi0"], "size=1G")
	})
}

// killStride is 1 in a full run. Otherwise a sample of the requests is tried.
func killStride() int64 {
	if os.Getenv("PVEKIT_FULL") != "" {
		return 1
	}
	return 7
}

func TestEnsureCanBeKilledAtAnyRequest(t *testing.T) {
	for n, killed := int64(1), true; killed; n += killStride() {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			killed = false
			inWorld(t, func(w *world) {
				spec := w.release(1)
				killed = w.killedAt(n, func(ctx context.Context, m *Manager) error {
					_, err := m.Ensure(ctx, spec)
					return err
				})
				assert.Equal(w, []string{"pve1", "pve2"}, nodesOf(w.ensure(spec)))
				require.NoError(w, w.Idle(w.ctx))
				assert.Len(w, w.VMs(), 2)
				assert.Len(w, w.files(), 2)
				assert.Equal(w, w.files(), w.Leaks())
			}, twoNodes, nothingShared)
		})
	}
}
