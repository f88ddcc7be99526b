package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestTheSuccessorOfADeadLeaderFinishesWithOneVM(t *testing.T) {
	w := newWorld(t)
	w.create(secret(w.namespaces[0], bootstrap))
	election := ctrl.Options{
		LeaderElection: true, LeaderElectionNamespace: leaseNamespace,
		LeaseDuration: new(8 * time.Second), RenewDeadline: new(7 * time.Second), RetryPeriod: new(300 * time.Millisecond),
	}
	leader := w.startReplica(election, noResync)
	w.receive(leader.Elected(), "the first leader")
	successor := w.startReplica(election, noResync)

	// The leader never learns of its clone, so the machine's status has neither the task nor the VMID.
	held := w.holdReply("POST", "/nodes/*/qemu/*/clone")
	m := w.machine(w.namespaces[0], "worker", "")
	held(leader.kill)
	require.NoError(t, w.kube.Get(t.Context(), client.ObjectKeyFromObject(m), m))
	assert.Zero(t, m.Status.VMID)
	assert.Equal(t, 1, w.clones())
	assert.Zero(t, successor.steps.Load(), "it has acted without the lease")

	w.requireCluster(nil, []*Machine{m})
	assert.Equal(t, 1, w.vm(m).Boots)
	w.delete(m)
	w.awaitNothingLeft()

	successor.stop()
	kube, err := client.New(apiServer, client.Options{})
	require.NoError(t, err)
	var lease coordinationv1.Lease
	require.NoError(t, kube.Get(t.Context(), client.ObjectKey{Namespace: leaseNamespace, Name: leaseName}, &lease))
	assert.Empty(t, *lease.Spec.HolderIdentity, "a leader that is stopped in good order gives up the lease")
}
