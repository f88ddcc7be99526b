package main

import (
	"encoding/json"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// requireCluster checks a control plane and workers against what Proxmox has, and returns the nodes in use.
func (w *world) requireCluster(controlPlane, workers []*Machine) map[string]bool {
	all, nodes, addresses := slices.Concat(controlPlane, workers), map[string]bool{}, map[string]bool{}
	for i, m := range all {
		w.await(m, "Ready")
		vm := w.vm(m)
		assert.True(w, vm.Running)
		assert.Equal(w, vm.Node, m.Status.Node)
		assert.Equal(w, "proxmox://"+strings.TrimPrefix(vm.Config["smbios1"], "uuid="), m.Spec.ProviderID)
		assert.Contains(w, vm.Config["scsi0"], "size=20G")
		assert.Equal(w, []string{"2", "4096"}, []string{vm.Config["cores"], vm.Config["memory"]})
		assert.Equal(w, []string{finalizer}, m.Finalizers)
		assert.False(w, i < len(controlPlane) && nodes[vm.Node], "%s shares %s with its group", m.Name, vm.Node)
		require.NotEmpty(w, m.Status.Addresses)
		nodes[vm.Node], addresses[m.Status.Addresses[0].Address] = true, true
	}
	assert.Len(w, addresses, len(all))
	assert.Len(w, w.pve.VMs(), len(all)+1)
	assert.Equal(w, len(all), w.clones())
	assert.Empty(w, w.seeds(), "they hold the join token")
	return nodes
}

func (w *world) seeds() []proxmoxtest.Volume {
	return slices.DeleteFunc(w.pve.Volumes(), func(v proxmoxtest.Volume) bool { return v.Content != "iso" })
}

func TestSixMachinesSpreadOverFourNodesAndLeaveNothingBehind(t *testing.T) {
	w := newWorld(t)
	w.create(secret(w.namespaces[0], bootstrap))
	w.startManager()
	controlPlane, workers := w.machines("control-plane", "cp-", 1, 2, 3), w.machines("", "worker-", 1, 2, 3)

	assert.Len(t, w.requireCluster(controlPlane, workers), 4)
	w.delete(slices.Concat(controlPlane, workers)...)
	w.awaitNothingLeft()
}

func TestANewManagerFinishesWhatAStoppedOneBegan(t *testing.T) {
	w := newWorld(t)
	w.create(secret(w.namespaces[0], bootstrap))
	usual, slow := proxmoxtest.Demo().Timing, proxmoxtest.Demo().Timing
	slow.Tasks["qmclone"] = 8 * time.Second

	// A clone in progress shows neither its group nor its node, and the next manager must keep clear of it all the same.
	w.pve.SetTiming(slow)
	controlPlane := w.machines("control-plane", "cp-", 1)
	w.runManagerUntil("POST", "/nodes/*/qemu/*/clone")
	w.pve.SetTiming(usual)
	controlPlane = append(controlPlane, w.machines("control-plane", "cp-", 2, 3)...)
	w.runManagerUntil("POST", "/nodes/*/storage/*/upload")
	workers := w.machines("", "worker-", 1, 2, 3)
	w.runManagerUntil("POST", "/nodes/*/qemu/*/status/start")
	stop := w.startManager()
	w.requireCluster(controlPlane, workers)
	stop()

	w.delete(slices.Concat(controlPlane, workers)...)
	w.runManagerUntil("DELETE", "/nodes/*/qemu/*")
	w.startManager()
	w.awaitNothingLeft()
}

func TestAFailedBootstrapShowsItsModuleButNotItsOutput(t *testing.T) {
	w := newWorld(t)
	require.NoError(t, w.pve.ScriptGuest(proxmoxtest.GuestScript{Boots: []proxmoxtest.Guest{
		{Outcome: proxmoxtest.GuestRuncmdFailed, Output: "invalid token abcdef.0123456789abcdef"},
	}}))
	w.create(secret(w.namespaces[0], bootstrap))
	w.startReplica(ctrl.Options{}, settings{owner: "test", watchInterval: time.Hour, resync: time.Hour})
	m := w.machine(w.namespaces[0], "worker", "")

	assert.Contains(t, w.await(m, "BootstrapFailed").Message, "module scripts-user")
	stored, err := json.Marshal(m)
	require.NoError(t, err)
	assert.NotContains(t, string(stored), "0123456789abcdef")
	assert.Empty(t, m.Spec.ProviderID)
	assert.True(t, w.vm(m).Running, "it is kept for inspection")

	requests := len(w.pve.Requests())
	m.Status.Progress = ""
	require.NoError(t, w.kube.Status().Update(t.Context(), m))
	assert.Never(t, func() bool { return len(w.pve.Requests()) > requests }, time.Second, poll, "a status write caused a step")

	require.Len(t, w.seeds(), 1)
	w.delete(m)
	w.awaitNothingLeft()
}

func TestTheSecretMattersOnlyUntilTheVMStarts(t *testing.T) {
	w := newWorld(t)
	w.startManager()
	m := w.machine(w.namespaces[0], "worker", "")
	assert.Contains(t, w.await(m, "WaitingForBootstrapData").Message, `"bootstrap" not found`)

	data := secret(m.Namespace, "")
	w.create(data)
	require.NoError(t, w.patch(m, `{"spec": {"cores": 4}}`))
	assert.Contains(t, w.await(m, "WaitingForBootstrapData").Message, `nothing under the key "value"`)
	assert.Zero(t, w.clones())

	seeds := make(chan []proxmoxtest.Volume, 1)
	w.pve.AddFault(proxmoxtest.Fault{Path: "/nodes/*/qemu/*/status/start", Nth: 1, Hook: func(proxmoxtest.Request) {
		seeds <- w.seeds()
		assert.NoError(t, w.kube.Update(t.Context(), secret(data.Namespace, "#cloud-config\nruncmd: [rotated]\n")))
	}})
	require.NoError(t, w.kube.Update(t.Context(), secret(data.Namespace, bootstrap)))
	w.await(m, "Ready")
	booted := <-seeds
	require.Len(t, booted, 1)
	seed, err := cloudinit.ReadISO(booted[0].Data)
	require.NoError(t, err)
	assert.Equal(t, bootstrap, string(seed.UserData))
	assert.Contains(t, string(seed.MetaData), m.Spec.ProviderID)

	require.NoError(t, w.kube.Delete(t.Context(), data))
	require.NoError(t, w.patch(m, `{"spec": {"diskGiB": 30}}`))
	w.await(m, "Ready")
	assert.Contains(t, w.vm(m).Config["scsi0"], "size=30G")
	assert.Equal(t, 1, w.vm(m).Boots)
	w.delete(m)
	w.awaitNothingLeft()
}

func TestLongNamesAndEqualOnesInTwoNamespacesGetTheirOwnVMs(t *testing.T) {
	w := newWorld(t)
	w.create(secret(w.namespaces[0], bootstrap))
	w.create(secret(w.namespaces[1], bootstrap))
	w.startManager()
	long := strings.Repeat("a.", 126)
	machines := []*Machine{
		w.machine(w.namespaces[0], long+"x", long),
		w.machine(w.namespaces[0], long+"y", long),
		w.machine(w.namespaces[1], long+"x", long),
	}
	w.requireCluster(machines[:2], machines[2:])
	w.delete(machines...)
	w.awaitNothingLeft()
}

func TestAVMDeletedByHandIsReportedAndNotMadeAgain(t *testing.T) {
	w := newWorld(t)
	w.create(secret(w.namespaces[0], bootstrap))
	stop := w.startManager()
	m := w.machine(w.namespaces[0], "worker", "")
	w.await(m, "Ready")
	stop()

	require.NoError(t, provision.New(w.proxmox(), "test").Destroy(t.Context(), provision.Spec{Name: w.vm(m).Config["name"]}))
	w.startManager()
	w.await(m, "VMGone")
	assert.Equal(t, 1, w.clones())
	assert.ErrorContains(t, w.patch(m, `{"spec": {"providerID": null}}`), "providerID cannot change")
	w.delete(m)
	w.awaitNothingLeft()
}

func TestAMachineDeletedWhileItIsClonedLeavesNothingBehind(t *testing.T) {
	w := newWorld(t)
	w.create(secret(w.namespaces[0], bootstrap))
	m := w.machine(w.namespaces[0], "worker", "")
	w.pve.AddFault(proxmoxtest.Fault{Path: "/nodes/*/qemu/*/clone", Nth: 1, Hook: func(proxmoxtest.Request) {
		assert.NoError(t, w.kube.Delete(t.Context(), m))
	}})
	w.startManager()
	w.awaitNothingLeft()
	assert.Equal(t, 1, w.clones())
}

func TestTheSampleBecomesReadyOnTheSimulatorExample(t *testing.T) {
	w := newWorldOf(t, proxmoxtest.Demo()) // as examples/simulator starts it
	require.NoError(t, createAll(t.Context(), client.NewNamespacedClient(w.kube, w.namespaces[0]), "config/sample.yaml"))
	w.startManager()
	m := &Machine{}
	m.Namespace, m.Name = w.namespaces[0], "demo"
	w.await(m, "Ready")
	assert.Equal(t, "Done", w.cause(m))
	assert.NotEmpty(t, m.Status.Addresses)
	assert.Empty(t, w.seeds())
}

func TestAMissingMarkerFailsTheBootstrapUnlessTheSpecSaysOtherwise(t *testing.T) {
	w := newWorld(t)
	require.NoError(t, w.pve.ScriptGuest(proxmoxtest.GuestScript{Boots: []proxmoxtest.Guest{{}}}))
	w.create(secret(w.namespaces[0], bootstrap))
	w.startManager()
	m := w.machine(w.namespaces[0], "worker", "")
	assert.Contains(t, w.await(m, "BootstrapFailed").Message, guest.ClusterAPIMarker)
	assert.Equal(t, "GuestFailed", w.cause(m))

	assert.ErrorContains(t, w.patch(m, `{"spec": {"readyWhen": "done"}}`), "CloudInitDone")
	require.NoError(t, w.patch(m, `{"spec": {"readyWhen": "CloudInitDone"}}`))
	w.await(m, "Ready")
}

func TestARefusedChangeCanBeTakenBack(t *testing.T) {
	w := newWorld(t)
	address := netip.MustParsePrefix("192.0.2.10/24")
	require.NoError(t, w.pve.ScriptGuest(proxmoxtest.GuestScript{Boots: []proxmoxtest.Guest{{
		Files:     map[string]string{guest.ClusterAPIMarker: ""},
		Addresses: map[string][]netip.Prefix{"net0": {address}}, Containers: true,
	}}}))
	w.create(secret(w.namespaces[0], bootstrap))
	w.startManager()
	m := w.machine(w.namespaces[0], "worker", "")
	w.await(m, "Ready")
	assert.Equal(t, []MachineAddress{{Type: "InternalIP", Address: "192.0.2.10"}}, m.Status.Addresses)

	require.NoError(t, w.patch(m, `{"spec": {"diskGiB": 10}}`))
	assert.Contains(t, w.await(m, "Failed").Message, "shrink")
	assert.Equal(t, "DiskChangeRefused", w.cause(m))
	require.NoError(t, w.patch(m, `{"spec": {"diskGiB": 20}}`))
	w.await(m, "Ready")
}

func TestAMachineStaysUntilItsVMCanBeDestroyed(t *testing.T) {
	w := newWorld(t)
	w.create(secret(w.namespaces[0], bootstrap))
	w.startManager()
	m := w.machine(w.namespaces[0], "worker", "")
	w.await(m, "Ready")

	endOutage := w.pve.AddFault(proxmoxtest.Fault{Status: http.StatusServiceUnavailable, Message: "Service Unavailable"})
	w.delete(m)
	assert.Contains(t, w.await(m, "Retrying").Message, "Service Unavailable")
	assert.True(t, w.vm(m).Running)
	endOutage()
	w.awaitNothingLeft()
}
