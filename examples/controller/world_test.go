package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	timeout, poll = 2 * time.Minute, 100 * time.Millisecond
	bootstrap     = "#cloud-config\nruncmd: [kubeadm join --token abcdef.0123456789abcdef]\n"
)

// world is a simulated Proxmox cluster, and the namespaces of one test on the shared API server.
type world struct {
	*testing.T
	pve        *proxmoxtest.Cluster
	kube       client.Client
	namespaces []string
	volumes    []proxmoxtest.Volume // at the start
}

// newWorld has guests that write the marker of Cluster API.
func newWorld(t *testing.T) *world {
	config := proxmoxtest.Demo()
	config.Timing.Ping = 100 * time.Millisecond
	config.Guests = []proxmoxtest.GuestScript{{Boots: []proxmoxtest.Guest{{Files: map[string]string{guest.ClusterAPIMarker: ""}}}}}
	return newWorldOf(t, config)
}

func newWorldOf(t *testing.T, config proxmoxtest.Config) *world {
	if apiServer == nil {
		t.Skip("KUBEBUILDER_ASSETS must name a folder with kube-apiserver and etcd; .ci/setup/envtest.sh makes one")
	}
	t.Parallel()
	pve, err := proxmoxtest.Start(config)
	require.NoError(t, err)
	t.Cleanup(pve.Close)
	scheme, err := newScheme()
	require.NoError(t, err)
	kube, err := client.New(apiServer, client.Options{Scheme: scheme})
	require.NoError(t, err)

	w := &world{T: t, pve: pve, kube: kube, volumes: pve.Volumes()}
	for range 2 {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
		w.create(namespace)
		w.namespaces = append(w.namespaces, namespace.Name)
	}
	return w
}

func (w *world) proxmox() *proxmox.Client {
	pve, err := proxmox.NewClient(w.pve.URL(), proxmox.WithToken(w.pve.Token()), proxmox.WithCA(w.pve.CAPEM()))
	require.NoError(w, err)
	return pve
}

func (w *world) create(object client.Object) {
	require.NoError(w, w.kube.Create(w.Context(), object))
}

func (w *world) patch(m *Machine, patch string) error {
	return w.kube.Patch(w.Context(), m, client.RawPatch(types.MergePatchType, []byte(patch)))
}

func secret(namespace, data string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "bootstrap"},
		Data:       map[string][]byte{"value": []byte(data)},
	}
}

func (w *world) machine(namespace, name, group string) *Machine {
	m := &Machine{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec: MachineSpec{
			Template: "debian-13", Cores: 2, MemoryMiB: 4096, DiskGiB: 20, DataSecretName: "bootstrap", SpreadGroup: group,
		},
	}
	w.create(m)
	return m
}

func (w *world) machines(group, prefix string, numbers ...int) (machines []*Machine) {
	for _, number := range numbers {
		machines = append(machines, w.machine(w.namespaces[0], fmt.Sprint(prefix, number), group))
	}
	return machines
}

// await reads m until its condition is up to date and has that reason.
func (w *world) await(m *Machine, reason string) (ready metav1.Condition) {
	w.Helper()
	require.EventuallyWithT(w, func(t *assert.CollectT) {
		var now Machine
		require.NoError(t, w.kube.Get(w.Context(), client.ObjectKeyFromObject(m), &now))
		c := meta.FindStatusCondition(now.Status.Conditions, "Ready")
		require.NotNil(t, c)
		require.Equal(t, reason, c.Reason, c.Message)
		require.Equal(t, now.Generation, c.ObservedGeneration)
		*m, ready = now, *c
	}, timeout, poll)
	assert.Equal(w, reason == "Ready", ready.Status == metav1.ConditionTrue)
	return ready
}

// cause is the reason that the provisioner gave.
func (w *world) cause(m *Machine) string {
	c := meta.FindStatusCondition(m.Status.Conditions, "Provisioned")
	require.NotNil(w, c)
	return c.Reason
}

func (w *world) vm(m *Machine) proxmoxtest.VM {
	vm, ok := w.pve.VM(m.Status.VMID)
	require.True(w, ok, "%s has no VM", m.Name)
	return vm
}

func (w *world) clones() (count int) {
	for _, task := range w.pve.Tasks() {
		if task.Type == "qmclone" {
			count++
		}
	}
	return count
}

func (w *world) delete(machines ...*Machine) {
	for _, m := range machines {
		require.NoError(w, w.kube.Delete(w.Context(), m))
	}
}

// awaitNothingLeft looks at Proxmox as soon as the last machine is gone, since a finalizer promises just that.
func (w *world) awaitNothingLeft() {
	w.Helper()
	for _, namespace := range w.namespaces {
		require.EventuallyWithT(w, func(t *assert.CollectT) {
			var machines MachineList
			require.NoError(t, w.kube.List(w.Context(), &machines, client.InNamespace(namespace)))
			require.Empty(t, machines.Items)
		}, timeout, poll)
	}
	assert.Len(w, w.pve.VMs(), 1, "only the template")
	assert.Equal(w, w.volumes, w.pve.Volumes())
	assert.Empty(w, w.pve.Leaks())
}
