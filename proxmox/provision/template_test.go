package provision_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func diskFile(t *testing.T, gib int64) string {
	path := filepath.Join(t.TempDir(), "disk.qcow2")
	require.NoError(t, os.WriteFile(path, proxmoxtest.QCOW2(gib<<30), 0o600))
	return path
}

func baseFrom(path string) provision.Spec {
	return provision.Spec{Name: "base", Source: provision.Image{Path: path}}
}

func (w *world) ensureTemplate(spec provision.Spec) provision.VM {
	w.Helper()
	vm, err := w.provisioner().EnsureTemplate(w.ctx, spec)
	require.NoError(w, err)
	return vm
}

func TestPlanTemplateAndPreflightTemplateAgreeWithEnsureTemplate(t *testing.T) {
	t.Parallel()
	spec := baseFrom(diskFile(t, 1))
	inWorld(t, demo(), func(w *world) {
		bad := spec
		bad.NICs = map[int]proxmox.NIC{0: {Bridge: "vmbr9"}}
		assert.Empty(w, writes(w.requests(func() {
			plan, err := w.provisioner().PlanTemplate(w.ctx, spec)
			require.NoError(w, err)
			assert.Regexp(w, `(?s)create VM.*import.*turn it into a template`, plan.String())
			report, err := w.provisioner().PreflightTemplate(w.ctx, spec)
			require.NoError(w, err)
			assert.True(w, report.OK(), report)

			_, err = w.provisioner().PlanTemplate(w.ctx, bad)
			assert.ErrorContains(w, err, "vmbr9")
			report, err = w.provisioner().PreflightTemplate(w.ctx, bad, web())
			require.NoError(w, err)
			assert.Regexp(w, `(?s)never boots.*vmbr9`, report.String())
		})))
		w.ensureTemplate(spec)
		plan, err := w.provisioner().PlanTemplate(w.ctx, spec)
		require.NoError(w, err)
		assert.Empty(w, plan)
	})
}

func TestReconcileTemplateReturnsWhileTheImageIsUploaded(t *testing.T) {
	t.Parallel()
	spec := baseFrom(diskFile(t, 1))
	slowUploads := func(cfg *proxmoxtest.Config) {
		cfg.Timing.Tasks = map[string]time.Duration{"imgcopy": 10 * time.Minute}
	}
	for name, fault := range map[string]string{"done": "", "refused": "Permission check failed (/storage/cephfs, Datastore.AllocateTemplate)"} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(slowUploads), func(w *world) {
				if fault != "" {
					w.AddFault(proxmoxtest.Fault{Path: uploadPath, Status: http.StatusForbidden, Message: fault})
				}
				p := w.provisioner()
				step := func(_ *provision.Provisioner, ctx context.Context, s provision.Spec, progress provision.Progress) (provision.Status, error) {
					ctx, cancel := context.WithTimeout(ctx, time.Minute)
					defer cancel()
					status, err := p.ReconcileTemplate(ctx, s, progress)
					require.NoError(w, ctx.Err())
					return status, err
				}
				status, err := w.reconcile(step, spec, true)
				assert.Equal(w, 1, w.count(http.MethodPost, uploadPath))
				if fault != "" {
					assert.ErrorIs(w, err, proxmox.ErrPermission)
					return
				}
				require.NoError(w, err)
				assert.True(w, status.VM.Config.Template)
				w.requireTidy()
			})
		})
	}
}

func TestEnsureTemplateTellsFilesOfOneBaseNameApart(t *testing.T) {
	t.Parallel()
	first, moved, other := diskFile(t, 1), diskFile(t, 1), diskFile(t, 2)
	inWorld(t, demo(), func(w *world) {
		vm := w.ensureTemplate(baseFrom(first))
		_, err := w.provisioner().EnsureTemplate(w.ctx, baseFrom(other))
		assert.ErrorIs(w, err, provision.ErrNeedsReplacement)

		require.NoError(w, os.WriteFile(first, proxmoxtest.QCOW2(3<<30), 0o600))
		for _, path := range []string{moved, first, filepath.Join("gone", "disk.qcow2")} {
			assert.Empty(w, writes(w.requests(func() { w.ensureTemplate(baseFrom(path)) })), path)
		}

		released := regexp.MustCompile(` image(-path)?=\w+`).ReplaceAllString(vm.Config.Description, "")
		require.NotEqual(w, vm.Config.Description, released)
		require.NoError(w, w.SetVMConfig(vm.Ref.ID, "description", released))
		assert.Empty(w, writes(w.requests(func() { w.ensureTemplate(baseFrom(other)) })), "a mark without the fields")
	})
}

func TestEnsureTemplateTakesAnotherFileUntilItHasImportedOne(t *testing.T) {
	t.Parallel()
	first, other := diskFile(t, 1), diskFile(t, 2)
	inWorld(t, demo(), func(w *world) {
		_, err := w.provisioner().ReconcileTemplate(w.ctx, baseFrom(first), "")
		require.NoError(w, err)
		assert.Contains(w, w.ensureTemplate(baseFrom(other)).Config.Values()["scsi0"], "size=2G")
		_, err = w.provisioner().EnsureTemplate(w.ctx, baseFrom(first))
		assert.ErrorIs(w, err, provision.ErrNeedsReplacement)
	})
}

func TestEnsureImportsAVolumeOnTheNodeThatHasIt(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		require.NoError(w, w.AddVolume(proxmoxtest.Volume{ID: "local:import/a.qcow2", Node: "pve3", Data: proxmoxtest.QCOW2(1 << 30)}))
		_, err := w.provisioner().Ensure(w.ctx, provision.Spec{Name: "b", Source: provision.Image{Volume: "cephfs:import/b.qcow2"}})
		assert.ErrorIs(w, err, proxmox.ErrNotFound)
		_, err = w.provisioner().Ensure(w.ctx, provision.Spec{Name: "b", Source: provision.Image{Volume: "local:iso/b.raw"}})
		assert.ErrorIs(w, err, proxmox.ErrInvalid)
		assert.Empty(w, w.made())

		vm := w.ensure(provision.Spec{Name: "a", Source: provision.Image{Volume: "local:import/a.qcow2"}})
		assert.Equal(w, "pve3", vm.Ref.Node)
		assert.Zero(w, w.count(http.MethodPost, uploadPath))
	})
}

func TestEnsureLeavesNothingOfTheBuildersSeedInAClone(t *testing.T) {
	t.Parallel()
	for name, seed := range map[string]provision.CloudInit{
		"ISO":       {UserData: []byte("#cloud-config\n")},
		"local ISO": {UserData: []byte("#cloud-config\n"), Storage: "local"},
		"snippets":  {UserData: []byte("#cloud-config\n"), Snippets: true},
		"native":    {Native: &proxmox.CloudInit{User: "builder", Password: "s3cret", IPConfigs: map[int]proxmox.IPConfig{0: {DHCP4: true}}}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				builder := web(poweredOff, named("builder"))
				builder.CloudInit = &seed
				source := provision.Template{VMID: w.ensure(builder).Ref.ID}
				golden := w.ensureTemplate(provision.Spec{Name: "golden", Source: source})
				plain := w.ensure(provision.Spec{Name: "plain", Source: source})
				native := w.ensure(provision.Spec{
					Name: "native", Source: source, CloudInit: &provision.CloudInit{Native: &proxmox.CloudInit{User: "own"}},
				})
				for _, vm := range []provision.VM{golden, plain, native} {
					assert.NotRegexp(w, "builder|cipassword|inherited", fmt.Sprint(vm.Config.Values()), vm.Name)
				}
				assert.Empty(w, golden.Tags)
				assert.Equal(w, []string{"debian-13"}, plain.Tags)

				require.NoError(w, w.provisioner().Destroy(w.ctx, builder))
				assert.Empty(w, w.seeds())
				w.ensure(web(func(s *provision.Spec) { s.Source = provision.Template{Name: "golden"} }))
				w.requireTidy()
			})
		})
	}
}

func TestEnsureTakesOnlyTheClosestMatchesForCopies(t *testing.T) {
	t.Parallel()
	template := func(vmid int, node, name, tags string) proxmoxtest.VM {
		return proxmoxtest.VM{VMID: vmid, Node: node, Config: map[string]string{
			"name": name, "tags": tags, "template": "1", "scsi0": "local-lvm:1", "description": name,
		}}
	}
	cfg := demo(withVMs(
		template(9001, "pve2", "staging", "debian-13;staging"),
		template(9002, "pve2", "a", "rocky;prod"), template(9003, "pve3", "b", "rocky;staging"),
		template(9004, "pve2", "c", "alma;pve2"), template(9005, "pve3", "d", "alma;pve3"),
		template(9006, "pve4", "e", "suse"), template(9007, "pve2", "f", "suse;staging"),
	))
	inWorld(t, cfg, func(w *world) {
		plan := func(tags ...string) (string, error) {
			spec := provision.Spec{Name: "x", Source: provision.Template{Tags: tags}}
			on("pve2")(&spec)
			plan, err := w.provisioner().Plan(w.ctx, spec)
			return plan.String(), err
		}
		for tags, want := range map[string]string{"debian-13": "9000", "debian-13;staging": "9001", "prod": "9002", "alma": "9004"} {
			got, err := plan(tags)
			require.NoError(w, err)
			assert.Contains(w, got, "clone "+want, tags)
		}
		_, err := plan("rocky")
		assert.ErrorContains(w, err, "say which is meant")

		require.NoError(w, w.SetNodeDown("pve4", true))
		time.Sleep(time.Minute)
		_, err = plan("suse")
		assert.ErrorIs(w, err, proxmox.ErrNodeUnreachable)
	})
}

func TestClonesFindsEveryKindOrSaysWhyItCannot(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(slowClones, withVMs(stranger(100, "unrelated"))), func(w *world) {
		template := proxmox.VMRef{Node: "pve1", ID: templateID}
		w.await(w.client().VMs.Clone(w.ctx, template, 101, proxmox.CloneOptions{Full: new(false)}))
		full, err := provision.New(w.client(), "another").Ensure(w.ctx, web(on("pve4"), func(s *provision.Spec) {
			s.Source, s.Tags = provision.Template{Tags: []string{"debian-13"}, Clone: "full"}, []string{}
		}))
		require.NoError(w, err)
		clones, err := w.provisioner().Clones(w.ctx, template)
		require.NoError(w, err)
		assert.Equal(w, []proxmox.VMRef{{Node: "pve1", ID: 101}, full.Ref}, clones)

		id, secret, err := w.AddToken(proxmoxtest.Grant{Path: "/vms/9000", Role: "PVEVMAdmin"})
		require.NoError(w, err)
		_, err = w.provisioner(proxmox.WithToken(id, secret)).Clones(w.ctx, template)
		assert.ErrorIs(w, err, proxmox.ErrPermission)

		task, err := w.client().VMs.Clone(w.ctx, template, 102, proxmox.CloneOptions{Full: new(true)})
		require.NoError(w, err)
		_, err = w.provisioner().Clones(w.ctx, template)
		assert.ErrorIs(w, err, proxmox.ErrLocked)
		w.await(task, nil)

		require.NoError(w, w.SetNodeDown("pve4", true))
		time.Sleep(time.Minute)
		_, err = w.provisioner().Clones(w.ctx, template)
		assert.ErrorIs(w, err, proxmox.ErrNodeUnreachable)
	})
}
