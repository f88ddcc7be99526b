package templates

import (
	"context"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func withoutZeroing(cfg *proxmoxtest.Config) { cfg.Storages[1].NoZeroing = true }

func withStaging(cfg *proxmoxtest.Config) {
	cfg.Storages[0].Content = append(cfg.Storages[0].Content, "images")
}

// onThin publishes the disk packed, and returns the spec that puts it on LVM-thin.
func (w *world) onThin(file string, disk []byte) Spec {
	spec, packed := w.release(1), gzipped(disk)
	w.published.Store("/"+file, packed)
	spec.Storage, spec.Image.URL, spec.Image.Checksum = "local-lvm", "https://vendor.example/"+file, sha(packed)
	return spec
}

func (w *world) requireNoDamage() {
	w.Helper()
	for _, volume := range w.Volumes() {
		require.Empty(w, volume.Damage, volume.ID)
	}
}

func TestAPackedImageGivesSoundClonesOnAPoolWithoutZeroing(t *testing.T) {
	noStaging := func(*proxmoxtest.Config) {}
	for name, test := range map[string]struct {
		file    string
		disk    []byte
		raw     bool
		cluster func(*proxmoxtest.Config)
	}{
		"raw":                     {"os.raw.gz", rawDisk(), false, noStaging},
		"qcow2, converted here":   {"os.qcow2.gz", proxmoxtest.QCOW2(4 << 20), true, noStaging},
		"qcow2, by a scratch VM":  {"os.qcow2.gz", proxmoxtest.QCOW2(1 << 30), false, withStaging},
		"qcow2 that is named img": {"os.img.gz", proxmoxtest.QCOW2(1 << 30), false, withStaging},
	} {
		for _, call := range []string{"Ensure", "Reconcile"} {
			t.Run(name+"/"+call, func(t *testing.T) {
				inWorld(t, func(w *world) {
					spec, m := w.onThin(test.file, test.disk), w.manager()
					spec.Image.Raw = test.raw
					report, err := m.Preflight(w.ctx, spec)
					require.NoError(w, err)
					assert.NotContains(w, report.String(), "zero")

					var template Template
					if call == "Ensure" {
						template, err = m.Ensure(w.ctx, spec)
					} else {
						template, err = w.reconcile(m, spec)
					}
					require.NoError(w, err)
					assert.Equal(w, []string{"pve1", "pve2"}, nodesOf(template))
					assert.Equal(w, 2, w.count(http.MethodGet, "/nodes/*/report"))
					w.vmFrom(template, "pve2")
					w.requireNoDamage()

					pruned, err := m.Prune(w.ctx, "os", PruneOptions{Remove: true})
					require.NoError(w, err)
					assert.Contains(w, pruned.Kept[template.Version], "comes from it")
					assert.Len(w, w.VMs(), 3)
					assert.Empty(w, w.Leaks())
				}, twoNodes, nothingShared, withoutZeroing, test.cluster)
			})
		}
	}
}

func TestPreflightWarnsOfAnImageThatMayBeQCOW2AndCannotBeConverted(t *testing.T) {
	for _, file := range []string{"os.qcow2.gz", "os.img.gz", "os.gz"} {
		t.Run(file, func(t *testing.T) {
			inWorld(t, func(w *world) {
				report, err := w.manager().Preflight(w.ctx, w.onThin(file, proxmoxtest.QCOW2(1<<30)))
				require.NoError(w, err)
				assert.Regexp(w, "may damage files.*Image.Raw", report.String())
			}, twoNodes, nothingShared, withoutZeroing)
		})
	}
}

func TestAVMDKForAPoolWithoutZeroingIsRefusedBeforeItIsUploaded(t *testing.T) {
	inWorld(t, func(w *world) {
		_, err := w.manager().Ensure(w.ctx, w.onThin("os.vmdk.gz", []byte("KDMV\x01")))
		require.ErrorIs(w, err, provision.ErrUnsafeCopy)
		assert.Zero(w, w.writes())
	}, twoNodes, nothingShared, withoutZeroing)
}

func TestAKilledConversionLeavesNoScratchVMAndNoDamage(t *testing.T) {
	for n, killed := int64(1), true; killed; n += killStride() {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			killed = false
			inWorld(t, func(w *world) {
				spec := w.onThin("os.qcow2.gz", proxmoxtest.QCOW2(1<<30))
				spec.Nodes = []string{"pve1"}
				killed = w.killedAt(n, func(ctx context.Context, m *Manager) error {
					_, err := m.Ensure(ctx, spec)
					return err
				})
				w.ensure(spec)
				require.NoError(w, w.Idle(w.ctx))
				w.requireNoDamage()
				assert.Len(w, w.VMs(), 1)
				assert.Equal(w, w.files(), w.Leaks())
			}, twoNodes, nothingShared, withoutZeroing, withStaging)
		})
	}
}
