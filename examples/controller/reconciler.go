package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
)

const finalizer = "pvekit.example.com/vm"

var errNoBootstrapData = errors.New("no bootstrap data")

type reconciler struct {
	kube   client.Client
	vms    *provision.Provisioner
	resync time.Duration
	// idle has the names of the VMs that the last step found ready, and that the watch has not reported since. A name is
	// put in before a step, so that an event during the step is not lost.
	idle sync.Map
}

func vmName(machine client.ObjectKey) string {
	return provision.UniqueName(machine.Name, machine.Namespace)
}

func (r *reconciler) register(manager ctrl.Manager, changedVMs source.Source) error {
	return ctrl.NewControllerManagedBy(manager).
		// Without the predicate, each status write would cause the next step at once, whatever RetryAfter says.
		For(&Machine{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WatchesMetadata(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(awaitingSecret(manager.GetCache()))).
		WatchesRawSource(changedVMs).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4}).
		Complete(r)
}

func awaitingSecret(cache client.Reader) handler.MapFunc {
	return func(ctx context.Context, secret client.Object) (requests []ctrl.Request) {
		var machines MachineList
		if err := cache.List(ctx, &machines, client.InNamespace(secret.GetNamespace())); err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Cannot list machines; they will find the Secret at their next retry")
		}
		for _, m := range machines.Items {
			if m.Spec.DataSecretName == secret.GetName() && m.Spec.ProviderID == "" {
				requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&m)})
			}
		}
		return requests
	}
}

// Reconcile takes one step. It returns only Kubernetes' errors: Proxmox's go into the condition, and come with a delay.
func (r *reconciler) Reconcile(ctx context.Context, request ctrl.Request) (_ ctrl.Result, err error) {
	m, name := &Machine{}, vmName(request.NamespacedName)
	_, idle := r.idle.Swap(name, true)
	defer func() {
		if err != nil || !meta.IsStatusConditionTrue(m.Status.Conditions, readyType) || !m.DeletionTimestamp.IsZero() {
			r.idle.Delete(name)
		}
	}()
	if err := r.kube.Get(ctx, request.NamespacedName, m); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if !m.DeletionTimestamp.IsZero() {
		return r.destroy(ctx, m)
	}
	if controllerutil.AddFinalizer(m, finalizer) { // before there is anything to leak
		if err := r.kube.Update(ctx, m); err != nil {
			return ctrl.Result{}, err
		}
	}
	spec := r.spec(m)
	if idle && spec.MustExist { // the watch's cache can answer for all but the guest
		spec.Ready, spec.CloudInit = provision.Readiness{}, nil
	}
	status, failure := r.vms.Reconcile(ctx, spec, m.Status.Progress)
	if status.Phase == provision.PhaseDone && m.Spec.ProviderID == "" {
		m.Spec.ProviderID = status.VM.ProviderID()
		if err := r.kube.Update(ctx, m); err != nil {
			return ctrl.Result{}, err
		}
	}
	return r.report(ctx, m, status, failure)
}

func (r *reconciler) destroy(ctx context.Context, m *Machine) (ctrl.Result, error) {
	if !controllerutil.ContainsFinalizer(m, finalizer) {
		return ctrl.Result{}, nil
	}
	status, failure := r.vms.ReconcileDestroy(ctx, r.spec(m), m.Status.Progress)
	if status.Phase != provision.PhaseDone {
		return r.report(ctx, m, status, failure)
	}
	controllerutil.RemoveFinalizer(m, finalizer)
	return ctrl.Result{}, client.IgnoreNotFound(r.kube.Update(ctx, m))
}

func (r *reconciler) spec(m *Machine) provision.Spec {
	spec := provision.Spec{
		Name:      vmName(client.ObjectKeyFromObject(m)),
		Source:    provision.Template{Name: m.Spec.Template},
		Cores:     m.Spec.Cores,
		MemoryMiB: m.Spec.MemoryMiB,
		Disks:     []disks.Want{{Slot: disks.Boot, Size: disks.Size(m.Spec.DiskGiB) * disks.GiB}},
		CloudInit: &provision.CloudInit{
			LoadUserData:    func(ctx context.Context) ([]byte, error) { return r.bootstrapData(ctx, m) },
			RemoveWhenReady: true, // the seed holds a join token
		},
		Ready: provision.Readiness{Conditions: guest.Conditions{
			Address: guest.AnyFamily, Files: []string{guest.ClusterAPIMarker}, FilesFromCloudInit: true,
		}},
		MustExist: m.Spec.ProviderID != "", // another VM would have another provider ID
	}
	if m.Spec.ReadyWhen == cloudInitDone {
		spec.Ready.Conditions = guest.Conditions{Address: guest.AnyFamily, CloudInit: true}
	}
	if group := m.Spec.SpreadGroup; group != "" {
		spec.Placement = placement.Rules{Group: provision.UniqueName(group, m.Namespace), Affinity: placement.HardAntiAffinity}
	}
	return spec
}

func (r *reconciler) bootstrapData(ctx context.Context, m *Machine) ([]byte, error) {
	var secret corev1.Secret
	if err := r.kube.Get(ctx, client.ObjectKey{Namespace: m.Namespace, Name: m.Spec.DataSecretName}, &secret); err != nil {
		return nil, fmt.Errorf("%w: %w", errNoBootstrapData, err)
	}
	if len(secret.Data["value"]) == 0 {
		return nil, fmt.Errorf(`%w: the Secret %s has nothing under the key "value"`, errNoBootstrapData, secret.Name)
	}
	return secret.Data["value"], nil
}

// report writes what a step found, if that is news, and schedules the next.
func (r *reconciler) report(ctx context.Context, m *Machine, status provision.Status, failure error) (ctrl.Result, error) {
	before := m.DeepCopy()
	m.Status.Progress = status.Progress
	if ref := status.VM.Ref; ref.ID != 0 { // a step that only polls a task sees no VM
		m.Status.Node, m.Status.VMID = ref.Node, ref.ID
	}
	if len(status.VM.Addresses) > 0 { // a step that does not ask the guest leaves the last ones
		m.Status.Addresses = nil
		for _, address := range status.VM.Addresses {
			m.Status.Addresses = append(m.Status.Addresses, MachineAddress{Type: "InternalIP", Address: address.String()})
		}
	}
	setConditions(m, status, failure)
	if !equality.Semantic.DeepEqual(before.Status, m.Status) {
		if err := r.kube.Status().Patch(ctx, m, client.MergeFrom(before)); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
	}
	return ctrl.Result{RequeueAfter: cmp.Or(status.RetryAfter, r.resync)}, nil
}
