package templates

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func (w *world) prune(keep ...string) PruneResult {
	w.Helper()
	result, err := w.manager().Prune(w.ctx, "os", PruneOptions{Keep: keep, Remove: true})
	require.NoError(w, err)
	return result
}

func TestPruneRemovesOnlyItsOwnUnusedVersionsAndFiles(t *testing.T) {
	inWorld(t, func(w *world) {
		old, spec := w.ensure(w.release(1)), w.release(2)
		latest := w.ensure(spec)
		_, err := New(w.client(), "another").Ensure(w.ctx, spec)
		require.NoError(w, err)
		spec.Name = old.String() // its copies' names begin like those of the old version
		w.ensure(spec)

		writes := w.writes()
		_, err = w.manager().Prune(w.ctx, "os", PruneOptions{Keep: []string{"latest"}, Remove: true})
		assert.ErrorContains(w, err, `no version "latest"`)
		report, err := w.manager().Prune(w.ctx, "os", PruneOptions{Keep: []string{latest.String()}})
		require.NoError(w, err)
		assert.Equal(w, writes, w.writes())

		assert.Equal(w, report, w.prune(latest.Version))
		assert.Equal(w, []string{old.Version}, report.Versions)
		assert.Len(w, report.Files, 2)
		assert.Len(w, w.VMs(), 3)
		assert.Len(w, w.files(), 2)
		w.vmFrom(latest, "pve3")
	})
}

func TestPruneKeepsAVersionWhileAnythingUsesIt(t *testing.T) {
	for name, use := range map[string]func(*world, Template){
		"a linked clone": func(w *world, t Template) { w.vmFrom(t, "pve2") },
		"a full clone without its tags": func(w *world, t Template) {
			w.vmFrom(t, "pve2", func(s *provision.Spec) {
				s.Source, s.Tags = provision.Template{Tags: t.Source().Tags, Clone: placement.CloneFull}, []string{}
			})
		},
		"a half-built VM": func(w *world, t Template) {
			_, err := provision.New(w.client(), "team").Reconcile(w.ctx, provision.Spec{Name: "vm", Source: t.Source()}, "")
			require.NoError(w, err)
		},
		"a clone by hand": func(w *world, t Template) {
			_, err := w.client().VMs.Clone(w.ctx, t.Copies[1].Ref, 100, proxmox.CloneOptions{Description: "mine"})
			require.NoError(w, err)
		},
		"protection": func(w *world, t Template) { require.NoError(w, w.SetVMConfig(t.Copies[1].Ref.ID, "protection", "1")) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				template := w.ensure(w.release(1))
				use(w, template)
				require.NoError(w, w.Idle(w.ctx))
				before := w.VMs()
				result := w.prune()
				assert.Empty(w, result.Versions)
				assert.Contains(w, result.Kept, template.Version)
				assert.Equal(w, before, w.VMs())
				assert.Empty(w, w.files())
			}, twoNodes, nothingShared)
		})
	}
}

func TestPruneKeepsAHalfBuiltCopyAndItsFile(t *testing.T) {
	inWorld(t, func(w *world) {
		spec := w.release(1)
		remove := w.AddFault(proxmoxtest.Fault{Method: http.MethodPut, Path: "/nodes/*/qemu/*/config", Status: http.StatusForbidden})
		_, err := w.manager().Ensure(w.ctx, spec)
		require.Error(w, err)
		remove()
		result := w.prune()
		assert.Contains(w, fmt.Sprint(result.Kept), "half built")
		assert.Empty(w, result.Files)
		w.ensure(spec)
		assert.EqualValues(w, 1, w.fetches.Load())
	})
}

func TestPruneRemovesNothingWhileAVMCannotBeSeen(t *testing.T) {
	inWorld(t, func(w *world) {
		w.ensure(w.release(1))
		require.NoError(w, w.AddVM(proxmoxtest.VM{VMID: 100, Node: "pve4", Config: map[string]string{"name": "other"}}))
		require.NoError(w, w.SetNodeDown("pve4", true))
		time.Sleep(time.Minute)
		writes := w.writes()
		_, err := w.manager().Prune(w.ctx, "os", PruneOptions{Remove: true})
		assert.ErrorIs(w, err, proxmox.ErrNodeUnreachable)
		assert.Equal(w, writes, w.writes())
	})
}

func TestPruneCanBeKilledAtAnyRequest(t *testing.T) {
	for n, killed := int64(1), true; killed; n += killStride() {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			killed = false
			inWorld(t, func(w *world) {
				w.ensure(w.release(1))
				spec := w.release(2)
				spec.Nodes = []string{"pve2"}
				latest := w.ensure(spec)
				killed = w.killedAt(n, func(ctx context.Context, m *Manager) error {
					_, err := m.Prune(ctx, "os", PruneOptions{Keep: []string{latest.Version}, Remove: true})
					return err
				})
				w.prune(latest.Version)
				require.NoError(w, w.Idle(w.ctx))
				require.Len(w, w.VMs(), 1)
				assert.Equal(w, latest.Copies[0].Ref.ID, w.VMs()[0].VMID)
				assert.Empty(w, w.Leaks())
			}, twoNodes, nothingShared)
		})
	}
}

func TestPruneEndsWhenTheTaskOfADeletionCannotBeAsked(t *testing.T) {
	inWorld(t, func(w *world) {
		template := w.ensure(w.release(1))
		w.AddFault(proxmoxtest.Fault{Method: "DELETE", Nth: 1, Hook: func(proxmoxtest.Request) {
			w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/tasks/...", Status: 595, Message: "No route to host"})
		}})
		_, err := w.manager().Prune(w.ctx, "os", PruneOptions{Keep: []string{template.Version}, Remove: true})
		require.ErrorIs(w, err, proxmox.ErrNodeUnreachable)
		require.NoError(w, w.ctx.Err())
	})
}
