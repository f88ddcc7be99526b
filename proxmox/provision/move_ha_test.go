package provision_test

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestMoveKeepsToAnHARuleBetweenAVMAndAContainer(t *testing.T) {
	t.Parallel()
	for affinity, c := range map[string]struct{ containerOn, containerTo, says string }{
		"positive": {"pve2", "pve3", "HA would also move"},
		"negative": {"pve3", "pve2", "keeps it apart"},
	} {
		t.Run(affinity, func(t *testing.T) {
			inWorld(t, containerDemo(func(cfg *proxmoxtest.Config) { cfg.Version = proxmoxtest.Version91 }), func(w *world) {
				vmSpec, containerSpec := web(haManaged), app(func(s *provision.ContainerSpec) {
					s.HA, s.AllowRestart, s.Placement.Nodes = &proxmox.HAResource{}, true, []string{c.containerOn}
				})
				vm, container := w.settledOn("pve2", vmSpec), w.ensureContainer(containerSpec)
				require.NoError(w, w.client().Do(w.ctx, http.MethodPost, "/cluster/ha/rules", url.Values{
					"rule": {"pair"}, "type": {"resource-affinity"}, "affinity": {affinity},
					"resources": {fmt.Sprintf("vm:%d,ct:%d", vm.Ref.ID, container.Ref.ID)},
				}, nil))

				assert.Empty(w, writes(w.requests(func() {
					_, err := w.provisioner().Move(w.ctx, vmSpec, "pve3", provision.MoveOptions{})
					require.ErrorIs(w, err, provision.ErrCannotMove)
					assert.ErrorContains(w, err, c.says)

					_, err = w.containers().Move(w.ctx, containerSpec, c.containerTo, provision.MoveOptions{IgnoreRules: true})
					require.ErrorIs(w, err, provision.ErrCannotMove)
					assert.ErrorContains(w, err, c.says)
				})))
			})
		})
	}
}
