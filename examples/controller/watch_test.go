package main

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/inventory"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func count(requests []proxmoxtest.Request, path string) (n int) {
	for _, request := range requests {
		if request.Is("GET", path) {
			n++
		}
	}
	return n
}

// awaitRounds returns when the watch has begun that many more rounds.
func (w *world) awaitRounds(rounds int) {
	w.Helper()
	from := len(w.pve.Requests())
	require.Eventually(w, func() bool { return count(w.pve.Requests()[from:], "/cluster/log") >= rounds }, timeout, poll)
}

func TestAVMThatIsStoppedOrDeletedIsNoticedWithoutAResync(t *testing.T) {
	w := newWorld(t)
	w.create(secret(w.namespaces[0], bootstrap))
	w.startManager()
	m := w.machine(w.namespaces[0], "worker", "")
	w.await(m, "Ready")
	w.awaitRounds(3) // for the events of its making

	require.NoError(t, w.pve.ScriptGuest(proxmoxtest.GuestScript{Boots: []proxmoxtest.Guest{{
		Addresses: map[string][]netip.Prefix{"net0": {netip.MustParsePrefix("192.0.2.99/24")}},
	}}}))
	operator, ref := w.proxmox(), proxmox.VMRef{Node: m.Status.Node, ID: m.Status.VMID}
	finish := func(task proxmox.UPID, err error) {
		require.NoError(t, err)
		_, err = operator.Tasks.Wait(t.Context(), task)
		require.NoError(t, err)
	}
	finish(operator.VMs.Stop(t.Context(), ref, proxmox.StopOptions{}))
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		require.NoError(t, w.kube.Get(w.Context(), client.ObjectKeyFromObject(m), m))
		require.Equal(t, []MachineAddress{{Type: "InternalIP", Address: "192.0.2.99"}}, m.Status.Addresses)
	}, timeout, poll)
	w.await(m, "Ready")
	assert.Equal(t, 2, w.vm(m).Boots)
	w.awaitRounds(3)

	// The watch is held up, or the VM would be started again between the operator's two calls.
	w.holdReply("GET", "/cluster/log")(func() {
		finish(operator.VMs.Stop(t.Context(), ref, proxmox.StopOptions{}))
		finish(operator.VMs.Destroy(t.Context(), ref, proxmox.DestroyOptions{}))
	})
	w.await(m, "VMGone")
	assert.Equal(t, "VMGone", w.cause(m))
	assert.Equal(t, 1, w.clones())
}

func TestAnIdleResyncCostsNoRequest(t *testing.T) {
	w := newWorld(t)
	w.create(secret(w.namespaces[0], bootstrap))
	r := w.startReplica(ctrl.Options{}, settings{owner: "test", watchInterval: 2 * time.Second, resync: 100 * time.Millisecond})
	m := w.machine(w.namespaces[0], "worker", "")
	w.await(m, "Ready")
	before := m.DeepCopy()

	// A VM is served from the cache some seconds after its last change. From then on only the watch's rounds are left,
	// each of which reads the log and then the listing.
	for deadline := time.Now().Add(timeout); ; {
		from, steps := len(w.pve.Requests()), r.steps.Load()
		require.Eventually(t, func() bool { return r.steps.Load() >= steps+10 }, timeout, poll)
		requests := w.pve.Requests()[from:]
		rounds, listings := count(requests, "/cluster/log"), count(requests, "/cluster/resources")
		if listings <= rounds && len(requests) == rounds+listings {
			break
		}
		require.True(t, time.Now().Before(deadline), "ten steps still cost requests: %v", requests)
	}
	w.await(m, "Ready")
	assert.Equal(t, before, m, "nothing is written, and the addresses stay")
}

func TestWhichEventsCauseAStep(t *testing.T) {
	row := func(name string, state proxmox.PowerState) proxmox.GuestResource {
		return proxmox.GuestResource{VMID: 100, Name: name, State: state}
	}
	running, stopped, other := row("a", proxmox.VMRunning), row("a", proxmox.VMStopped), row("b", proxmox.VMRunning)
	for _, c := range []struct {
		name       string
		event      inventory.Event
		idle, want []string
	}{
		{"any change of an idle VM", inventory.Event{Kind: inventory.Changed, Guest: running, Old: running}, []string{"a"}, []string{"a"}},
		{"a start that has failed", inventory.Event{Kind: inventory.Changed, Guest: stopped, Old: stopped}, nil, nil},
		{"a stop", inventory.Event{Kind: inventory.Changed, Guest: stopped, Old: running}, nil, []string{"a"}},
		{"a removal", inventory.Event{Kind: inventory.Removed, Guest: stopped}, nil, []string{"a"}},
		{"a VMID that is another VM's now", inventory.Event{Kind: inventory.Changed, Guest: other, Old: running}, []string{"a"}, []string{"a"}},
	} {
		r := &reconciler{vms: provision.New(nil, "test", provision.WithoutTags())}
		for _, name := range c.idle {
			r.idle.Store(name, true)
		}
		assert.Equal(t, c.want, slices.Compact(r.namesToCheck(c.event)), c.name)
	}
}
