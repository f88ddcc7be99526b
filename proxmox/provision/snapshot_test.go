package provision_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func (w *world) perNode() map[string]int {
	counts := map[string]int{}
	for _, vm := range w.made() {
		counts[vm.Node]++
	}
	return counts
}

func TestASnapshotsRequestsDoNotGrowWithSettledVMsAndADeadNodeDoesNotFailIt(t *testing.T) {
	t.Parallel()
	for _, settled := range []int{1, 200} {
		inWorld(t, demo(func(cfg *proxmoxtest.Config) {
			cfg.PCIMappings = []proxmoxtest.Mapping{{Name: "gpu", Nodes: []string{"pve2", "pve2"}}}
			for i := range settled {
				cfg.VMs = append(cfg.VMs, stranger(100+i, fmt.Sprint("vm-", i)))
			}
		}), func(w *world) {
			vm := w.ensure(web(on("pve2"), func(s *provision.Spec) { s.Placement.Group = "Default/Control Plane" }))
			require.NoError(w, w.SetNodeDown("pve4", true))
			var s placement.Snapshot
			var err error
			sent := w.requests(func() { s, err = w.provisioner().Snapshot(w.ctx) })
			require.NoError(w, err)
			assert.Len(w, sent, 7, "the listing, the privileges, the mappings, three nodes and one new VM")

			require.Len(w, s.Guests, settled+2)
			ours := s.Guests[len(s.Guests)-1]
			ours.Volumes, ours.Running = nil, false
			assert.Equal(w, placement.Guest{
				VMID: vm.Ref.ID, Node: "pve2", CPUs: 2, MemoryMiB: 2048, Key: "web-1", Group: "default/control plane",
			}, ours)
			assert.False(w, s.Nodes[3].Online)
			assert.Equal(w, []string{"vmbr0"}, s.Nodes[1].Bridges)
			assert.Equal(w, []placement.PCIMapping{{Name: "gpu", Devices: 2}}, s.Nodes[1].PCIMappings)
		})
	}
}

func TestFortyConcurrentCallsLandTenOnEachNode(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		p := w.provisioner()
		var wg sync.WaitGroup
		for i, spec := range fleet("web", 40, func(s *provision.Spec) { s.CloudInit = nil }) {
			wg.Go(func() {
				time.Sleep(time.Duration(i) * 400 * time.Millisecond) // across a cycle of the statistics
				_, err := p.Ensure(w.ctx, spec)
				assert.NoError(w, err)
			})
		}
		wg.Wait()
		assert.Equal(w, map[string]int{"pve1": 10, "pve2": 10, "pve3": 10, "pve4": 10}, w.perNode())
	})
}

func TestHardAntiAffinityHoldsAcrossRestarts(t *testing.T) {
	t.Parallel()
	apart := func(s *provision.Spec) {
		s.Placement = placement.Rules{Group: "cp", Affinity: placement.HardAntiAffinity, ExcludeNodes: []string{"pve4"}}
	}
	for _, pause := range []time.Duration{time.Second, 15 * time.Second} { // before and after the listing has its figures
		inWorld(t, demo(), func(w *world) {
			specs := fleet("cp", 4, apart)
			pack := provision.WithPolicy(placement.Policy{Strategy: placement.Pack})
			w.killAfter(http.MethodPost, clonePath, specs[0]) // it has its mark, and no tags yet
			for _, spec := range []provision.Spec{specs[1], specs[2], specs[0]} {
				time.Sleep(pause)
				_, err := provision.New(w.client(), owner, pack).Ensure(w.ctx, spec)
				require.NoError(w, err)
			}
			assert.Equal(w, map[string]int{"pve1": 1, "pve2": 1, "pve3": 1}, w.perNode())
			_, err := w.provisioner().Ensure(w.ctx, specs[3])
			assert.ErrorIs(w, err, placement.ErrNoFit)
		})
	}
}

func TestAMappedDeviceThatIsInUseIsNotPromisedTwice(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(func(cfg *proxmoxtest.Config) {
		cfg.PCIMappings = []proxmoxtest.Mapping{{Name: "gpu", Nodes: []string{"pve2", "pve3"}}}
	}), func(w *world) {
		specs := fleet("gpu", 3, func(s *provision.Spec) { s.PCI = map[int]proxmox.PCIDevice{0: {Mapping: "gpu"}} })
		pack := provision.WithPolicy(placement.Policy{Strategy: placement.Pack})
		for i, want := range []error{nil, nil, placement.ErrNoFit} {
			_, err := provision.New(w.client(), owner, pack).Ensure(w.ctx, specs[i])
			require.ErrorIs(w, err, want)
			time.Sleep(15 * time.Second)
		}
		assert.Equal(w, map[string]int{"pve2": 1, "pve3": 1}, w.perNode())
	})
}

func TestTwoTemplatesOnOneNodeAreAmbiguous(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(templatesOn(proxmoxtest.Storage{Name: "tank", Type: proxmoxtest.StorageZFS}, "pve1", "pve1")), func(w *world) {
		_, err := w.provisioner().Ensure(w.ctx, web())
		assert.ErrorContains(w, err, "templates 9000 and 9001")
		assert.True(w, provision.IsPermanent(err))
	})
}

func TestAHardRuleWaitsForTheCloneOfAnEarlierProcess(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(slowClones, templateInPool), func(w *world) {
		for i, token := range []proxmox.Option{proxmox.WithToken(w.Token()), w.token(w.leastGrants())} {
			specs := fleet(fmt.Sprint("cp", i), 2, inPool, func(s *provision.Spec) {
				s.Placement = placement.Rules{Group: fmt.Sprint(i), Affinity: placement.HardAntiAffinity, Nodes: []string{"pve2"}}
			})
			w.killAfter(http.MethodPost, clonePath, specs[0], token)
			assert.ErrorIs(w, w.provisioner(token).EnsureAll(w.ctx, specs[1:])[0].Err, placement.ErrNoFit)
		}
	})
}
