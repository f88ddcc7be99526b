package provision_test

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func clonedFrom(source provision.Template) func(*provision.Spec) {
	return func(s *provision.Spec) { s.Source = source }
}

func withNFSForDisks(cfg *proxmoxtest.Config) {
	cfg.Storages = append(cfg.Storages, proxmoxtest.Storage{Name: "nfs", Type: proxmoxtest.StorageNFS, Content: []string{"images"}})
}

// addGoldenVM adds VM 500, which has got a larger disk and more sockets since its snapshot "golden".
func (w *world) addGoldenVM() {
	config := maps.Clone(proxmoxtest.Demo().VMs[0].Config)
	delete(config, "template")
	require.NoError(w, w.AddVM(proxmoxtest.VM{VMID: 500, Node: "pve1", Config: config}))
	ref := proxmox.VMRef{Node: "pve1", ID: 500}
	w.await(w.client().Snapshots.Create(w.ctx, ref, "golden", proxmox.SnapshotOptions{}))
	w.await(w.client().VMs.Resize(w.ctx, ref, "scsi0", 10*disks.GiB, proxmox.ResizeOptions{}))
	require.NoError(w, w.SetVMConfig(500, "sockets", "99"))
	w.before = w.VMs()
}

func TestExactTagsMatchNoTemplateWithMore(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(templateHas("tags", "debian-13;staging;pvekit1-owner-images")), func(w *world) {
		p := w.provisioner()
		plan := func(exact bool, tags ...string) error {
			_, err := p.Plan(w.ctx, web(clonedFrom(provision.Template{Tags: tags, ExactTags: exact})))
			return err
		}
		assert.NoError(w, plan(false, "debian-13"))
		assert.ErrorIs(w, plan(true, "debian-13"), proxmox.ErrVMNotFound)
		assert.NoError(w, plan(true, "Staging ", "debian-13"))
		assert.ErrorContains(w, plan(true), "ExactTags")
	})
}

func TestACloneOfASnapshotIsPlacedAndCheckedAsItWasThen(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.addGoldenVM()
		_, err := w.provisioner().Ensure(w.ctx, web(clonedFrom(provision.Template{VMID: 500, Snapshot: "silver"})))
		assert.ErrorContains(w, err, `no snapshot "silver"`)
		assert.True(w, provision.IsPermanent(err))

		spec := web(clonedFrom(provision.Template{VMID: 500, Snapshot: "golden"}))
		spec.Disks[0].Size = 5 * disks.GiB
		sent := w.requests(func() { _, err = w.provisioner().Ensure(w.ctx, spec) })
		assert.ErrorContains(w, err, "cannot shrink", "a clone has the size that the volume has now")
		assert.Empty(w, writes(sent))

		spec.Disks[0].Size = 20 * disks.GiB
		assert.Equal(w, 1, w.ensure(spec).Sockets)
		assert.Contains(w, w.only().Config["scsi0"], "size=20G")
		assert.Empty(w, writes(w.requests(func() { w.ensure(spec) })))
		_, err = w.provisioner().Ensure(w.ctx, web(clonedFrom(provision.Template{VMID: 500})))
		assert.ErrorIs(w, err, provision.ErrNeedsReplacement)
	})
}

func TestACloneGetsItsFormatOrSaysWhyNot(t *testing.T) {
	t.Parallel()
	const qcow2 = disks.FormatQCOW2
	for name, tc := range map[string]struct {
		source           provision.Template
		storage          string
		diskFormat       disks.Format
		refusal, warning string
	}{
		"the source's":           {source: provision.Template{Format: "QCOW2"}, storage: "nfs"},
		"the boot disk's":        {source: provision.Template{Clone: placement.CloneFull}, storage: "nfs", diskFormat: qcow2},
		"on RBD":                 {source: provision.Template{Format: qcow2}, refusal: "ceph holds only raw"},
		"linked":                 {source: provision.Template{Format: qcow2, Clone: placement.CloneLinked}, refusal: "needs a full clone"},
		"the boot disk's on RBD": {diskFormat: qcow2, warning: "scsi0 was cloned as raw, not qcow2"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(withNFSForDisks), func(w *world) {
				tc.source.Name = "debian-13"
				_, err := w.provisioner().Ensure(w.ctx, web(clonedFrom(tc.source), func(s *provision.Spec) {
					s.Disks[0].Storage, s.Disks[0].Options.Format = tc.storage, tc.diskFormat
				}))
				if tc.refusal != "" {
					assert.ErrorContains(w, err, tc.refusal)
					assert.Empty(w, writes(w.Requests()))
					return
				}
				require.NoError(w, err)
				if tc.warning != "" {
					assert.Contains(w, w.warnings(), tc.warning)
					return
				}
				assert.Regexp(w, `^nfs:.*\.qcow2,`, w.only().Config["scsi0"])
				assert.Empty(w, w.warnings())
			})
		})
	}
}
