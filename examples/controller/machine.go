package main

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pvekit/pvekit/proxmox/provision"
)

var groupVersion = schema.GroupVersion{Group: "pvekit.example.com", Version: "v1alpha1"}

// Machine is one VM. Its schema is in config/crd.yaml, which also explains the fields.
type Machine struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   MachineSpec   `json:"spec"`
	Status MachineStatus `json:"status,omitzero"`
}

// MachineSpec is how the VM should be.
type MachineSpec struct {
	Template       string `json:"template"`
	Cores          int    `json:"cores,omitempty"`
	MemoryMiB      int    `json:"memoryMiB,omitempty"`
	DiskGiB        int    `json:"diskGiB,omitempty"`
	DataSecretName string `json:"dataSecretName"`
	SpreadGroup    string `json:"spreadGroup,omitempty"`
	ReadyWhen      string `json:"readyWhen,omitempty"`
	// ProviderID is the controller's to set. It is not in the status, which a restored backup lacks.
	ProviderID string `json:"providerID,omitempty"`
}

// cloudInitDone is the ReadyWhen for bootstrap data that writes no marker.
const cloudInitDone = "CloudInitDone"

// MachineStatus is what the controller last saw.
type MachineStatus struct {
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	Node       string             `json:"node,omitempty"`
	VMID       int                `json:"vmid,omitempty"`
	Addresses  []MachineAddress   `json:"addresses,omitempty"`
	Progress   provision.Progress `json:"progress,omitempty"`
}

// MachineAddress has the shape that Cluster API reads.
type MachineAddress struct {
	Type    string `json:"type"`
	Address string `json:"address"`
}

// DeepCopy returns a copy that shares no memory with m.
func (m *Machine) DeepCopy() *Machine {
	out := *m
	out.ObjectMeta = *m.ObjectMeta.DeepCopy()
	out.Status.Conditions = slices.Clone(m.Status.Conditions)
	out.Status.Addresses = slices.Clone(m.Status.Addresses)
	return &out
}

// DeepCopyObject makes a Machine a [runtime.Object].
func (m *Machine) DeepCopyObject() runtime.Object { return m.DeepCopy() }

// MachineList is what listing machines returns.
type MachineList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Machine `json:"items"`
}

// DeepCopy returns a copy that shares no memory with l.
func (l *MachineList) DeepCopy() *MachineList {
	out := &MachineList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy(), Items: make([]Machine, len(l.Items))}
	for i := range l.Items {
		out.Items[i] = *l.Items[i].DeepCopy()
	}
	return out
}

// DeepCopyObject makes a MachineList a [runtime.Object].
func (l *MachineList) DeepCopyObject() runtime.Object { return l.DeepCopy() }

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(groupVersion, &Machine{}, &MachineList{})
	metav1.AddToGroupVersion(scheme, groupVersion)
	return scheme, corev1.AddToScheme(scheme)
}
