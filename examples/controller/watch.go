package main

import (
	"context"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/inventory"
)

// vmNameIndex finds a machine by the name of its VM, which cannot be turned back into the machine's.
const vmNameIndex = "vmName"

// watchProxmox returns the source of requests for machines whose VMs have changed. Only the leader watches.
func (r *reconciler) watchProxmox(mgr ctrl.Manager, cache *inventory.Cache, options inventory.WatchOptions) (source.Source, error) {
	err := mgr.GetFieldIndexer().IndexField(context.Background(), &Machine{}, vmNameIndex, func(m client.Object) []string {
		return []string{vmName(client.ObjectKeyFromObject(m))}
	})
	if err != nil {
		return nil, err
	}
	options.Only = func(row proxmox.GuestResource) bool {
		_, ours := r.vms.NameOf(row)
		return ours
	}
	options.OnError = func(err error) { mgr.GetLogger().Error(err, "Cannot watch all of Proxmox; trying again") }

	names := make(chan event.TypedGenericEvent[string])
	err = mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		return cache.Watch(ctx, func(e inventory.Event) {
			for _, name := range r.namesToCheck(e) {
				select {
				case names <- event.TypedGenericEvent[string]{Object: name}:
				case <-ctx.Done():
				}
			}
		}, options)
	}))
	return source.Channel(names, handler.TypedEnqueueRequestsFromMapFunc(machinesOfVM(mgr.GetCache()))), err
}

// namesToCheck returns the VMs that an event calls a step for, and ends their idleness.
func (r *reconciler) namesToCheck(e inventory.Event) (names []string) {
	for _, row := range []proxmox.GuestResource{e.Guest, e.Old} { // they differ if the VMID has passed to another VM
		name, ours := r.vms.NameOf(row)
		if !ours {
			continue
		}
		// Any other machine has its next step scheduled. A failed task is an event too, and must not cause its own repeat.
		_, wasIdle := r.idle.LoadAndDelete(name)
		if wasIdle || e.Kind != inventory.Changed || e.Guest.State != e.Old.State {
			names = append(names, name)
		}
	}
	return names
}

func machinesOfVM(cache client.Reader) handler.TypedMapFunc[string, ctrl.Request] {
	return func(ctx context.Context, name string) (requests []ctrl.Request) {
		var machines MachineList
		if err := cache.List(ctx, &machines, client.MatchingFields{vmNameIndex: name}); err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Cannot list machines; the change will be found at the next resync", "vm", name)
		}
		for _, m := range machines.Items {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&m)})
		}
		return requests
	}
}
