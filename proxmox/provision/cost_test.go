package provision_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// The crowd is others' VMs at the IDs from 1000 on, more than are simply all read.
const crowdFirst, crowdSize = 1000, 60

func crowd(cfg *proxmoxtest.Config) {
	cfg.NoTLS = true
	for vmid := crowdFirst; vmid < crowdFirst+crowdSize; vmid++ {
		cfg.VMs = append(cfg.VMs, proxmoxtest.VM{VMID: vmid, Node: "pve1", Config: map[string]string{"name": fmt.Sprint("other-", vmid)}})
	}
}

// inCrowd leaves two IDs free, so that the window is the whole range.
func inCrowd(s *provision.Spec) { within(crowdFirst, crowdFirst+crowdSize+1)(s) }

func unseeded(s *provision.Spec) { s.CloudInit = nil }

func manyNodes(cfg *proxmoxtest.Config) {
	cfg.NoTLS = true
	for i := len(cfg.Nodes); i < 12; i++ {
		node := cfg.Nodes[0]
		node.Name = fmt.Sprint("pve", i+1)
		cfg.Nodes = append(cfg.Nodes, node)
	}
}

func TestACrowdedWindowIsNotReadWhole(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(crowd), func(w *world) {
		p, spec := w.provisioner(), web(inCrowd, unseeded)
		assert.Less(w, countOf(w.requests(func() {
			_, err := p.Ensure(w.ctx, spec)
			require.NoError(w, err)
		}), readPath), 30)
	})
}

// renamedInCrowd makes a VM at an ID of the crowd, and then changes its name and takes off its tags.
func (w *world) renamedInCrowd(vmid int) (provision.Spec, proxmox.VMRef) {
	w.destroyByHand(proxmox.VMRef{Node: "pve1", ID: vmid})
	ref := w.ensure(web(unseeded, within(vmid, vmid))).Ref
	w.setByHand(ref, "name", "renamed")
	require.NoError(w, w.SetVMConfig(vmid, "tags", "blue"))
	time.Sleep(time.Minute)
	return web(unseeded, inCrowd), ref
}

func TestARenamedVMInACrowdedWindowIsNotGone(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(crowd), func(w *world) {
		spec, ref := w.renamedInCrowd(crowdFirst + crowdSize/2)
		vm, err := w.provisioner().Get(w.ctx, spec)
		require.NoError(w, err)
		assert.Equal(w, ref, vm.Ref)

		spec.MustExist = true
		_, err = w.provisioner().Plan(w.ctx, spec)
		require.NoError(w, err)

		require.NoError(w, w.provisioner().Destroy(w.ctx, spec))
		free, err := w.client().Cluster.IDFree(w.ctx, ref.ID)
		require.NoError(w, err)
		assert.True(w, free)
	})
}

func TestASecondVMBesideARenamedOneIsADuplicate(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(crowd), func(w *world) {
		spec, first := w.renamedInCrowd(crowdFirst + crowdSize/2)
		require.NotEqual(w, first.ID, w.ensure(spec).Ref.ID)
		assert.Empty(w, writes(w.requests(func() {
			assert.ErrorIs(w, w.provisioner().Destroy(w.ctx, spec), provision.ErrDuplicate)
		})))

		w.setByHand(first, "name", spec.Name)
		w.RefreshStatistics()
		assert.Empty(w, writes(w.requests(func() {
			_, err := w.provisioner().Ensure(w.ctx, spec)
			assert.ErrorIs(w, err, provision.ErrDuplicate)
		})))
	})
}

func TestTheEndsOfACrowdedWindowAreReadAgainAfterAFailure(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(crowd), func(w *world) {
		failed := make(chan string, 1)
		w.AddFault(proxmoxtest.Fault{
			Path: "/nodes/*/qemu/10*/pending", Nth: 1, Message: "got timeout", Hook: func(r proxmoxtest.Request) { failed <- r.Path },
		})
		requests := w.requests(func() {
			_, err := w.provisioner(proxmox.WithRetries(0)).Ensure(w.ctx, web(unseeded, inCrowd))
			require.NoError(w, err)
		})
		assert.Equal(w, 2, countOf(requests, <-failed))
	})
}

func TestACloneInACrowdedWindowIsFoundUnderItsPredecessorsListedName(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(crowd, func(cfg *proxmoxtest.Config) { cfg.Timing.Statistics = time.Hour }), func(w *world) {
		middle := proxmox.VMRef{Node: "pve1", ID: crowdFirst + crowdSize/2}
		spec := web(unseeded, within(crowdFirst, crowdFirst+crowdSize-1))
		w.destroyByHand(middle)
		w.killAfter(http.MethodPost, clonePath, spec)
		require.NoError(w, w.Idle(w.ctx))
		assert.Equal(w, middle.ID, w.ensure(spec).Ref.ID)
		assert.Equal(w, 1, w.count(http.MethodPost, clonePath))
	})
}

func TestDestroyInACrowdStillFindsWhoUsesItsDisk(t *testing.T) {
	t.Parallel()
	other := proxmox.VMRef{Node: "pve1", ID: crowdFirst + crowdSize/2}
	attach := func(w *world, ref proxmox.VMRef) { // in the file, of which the cluster log says nothing
		assert.NoError(w, w.SetVMConfig(other.ID, "scsi3", w.volumeIn(ref, "scsi0")))
	}
	atTheStop := func(w *world, do func()) {
		w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/qemu/*/status/stop", Nth: 1, Hook: func(proxmoxtest.Request) { do() }})
	}
	for name, interfere := range map[string]func(*world, proxmox.VMRef){
		"before the call": attach,
		"between two scans": func(w *world, ref proxmox.VMRef) {
			atTheStop(w, func() { attach(w, ref) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(crowd), func(w *world) {
				p := w.provisioner()
				vm, err := p.Ensure(w.ctx, web(unseeded))
				require.NoError(w, err)
				interfere(w, vm.Ref)
				assert.ErrorIs(w, p.Destroy(w.ctx, web()), provision.ErrVolumeInUse)
			})
		})
	}
}

func TestDestroyOnManyNodesLooksForSeedsWhereTheMarkSays(t *testing.T) {
	t.Parallel()
	for _, storage := range []string{"cephfs", "local"} {
		inWorld(t, demo(manyNodes), func(w *world) {
			w.ensure(web(func(s *provision.Spec) { s.CloudInit.Storage = storage }))
			assert.LessOrEqual(w, len(w.requests(func() { require.NoError(w, w.provisioner().Destroy(w.ctx, web())) })), 30, storage)
			assert.Empty(w, w.seeds())
		})
	}
}

func TestDestroyOnManyNodesFindsTheSeedOfAVMThatHasMoved(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(manyNodes), func(w *world) {
		ref := w.ensure(web(on("pve2"), func(s *provision.Spec) { s.CloudInit.Storage = "local" })).Ref
		w.stopByHand(ref)
		w.setByHand(ref, "ide2", "none,media=cdrom")
		w.await(w.client().VMs.Migrate(w.ctx, ref, "pve3", proxmox.MigrateOptions{}))
		require.NotEmpty(w, w.seeds())
		require.NoError(w, w.provisioner().Destroy(w.ctx, web()))
		assert.Empty(w, w.seeds())
	})
}

func TestReconcileWithoutProgressTakesAtMostTwiceTheRequests(t *testing.T) {
	t.Parallel()
	requests := map[bool]int{}
	for _, keep := range []bool{true, false} {
		inWorld(t, demo(func(cfg *proxmoxtest.Config) {
			cfg.NoTLS = true
			cfg.Timing.Tasks = map[string]time.Duration{"qmclone": time.Minute}
		}), func(w *world) {
			p, spec := w.provisioner(), web(func(s *provision.Spec) { s.Ready.CloudInit = true })
			for status := (provision.Status{}); status.Phase != provision.PhaseDone; time.Sleep(status.RetryAfter) {
				if !keep {
					status.Progress = ""
				}
				var err error
				status, err = p.Reconcile(w.ctx, spec, status.Progress)
				require.NoError(w, err)
			}
			requests[keep] = len(w.Requests())
		})
	}
	assert.LessOrEqual(t, requests[false], 2*requests[true])
}
