package provision

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

func (d *vmDriver) discard(vm *vmRecord, nextBoot int, why string) step {
	d.closeConsole()
	next, m := vm.config.Clone(), vm.Mark
	m.State, m.Boot = stored.Discarded, nextBoot
	if m.Built { // time for the removal, also for a call that comes after a crash
		m.Deadline = int(time.Now().Add(recreateGrace).Unix())
	}
	next.Protection = nil
	setMark(next, m)
	return step{
		phase:   PhaseDestroying,
		summary: fmt.Sprintf("discard %s, since %s", vm.Label(), why),
		do: func(ctx context.Context, e env) (result, error) {
			if !vm.Expendable(time.Now()) {
				return result{}, retry.Conflict.Errorf("%s may be in use by now", vm.Label())
			}
			return result{stale: staleAll}, vm.requests(e.client).Update(ctx, vm.Ref, next)
		},
	}
}

// beginAgain discards an unbuilt VM. Without a count of boots to hand on, it is removed before the next is made, which
// needs neither a second VMID nor a Progress.
func (d *vmDriver) beginAgain(s *observed, why string) step {
	nextBoot := 0
	if s.Mark.Boot > 1 {
		nextBoot = s.Mark.Boot
	}
	return d.discard(s.vmRecord, nextBoot, why)
}

func (d *vmDriver) keep(vm *vmRecord) step {
	return markStep(vm, PhaseLocating, "keep "+vm.Label(), func(m *stored.Mark) {
		m.State, m.Boot = stored.Kept, max(m.Boot-1, 1)
		m.Trial, m.Attempt, m.Deadline = false, "", 0
	})
}

func (d *vmDriver) remove(ctx context.Context, e env, l *listing, vm *vmRecord) (action, error) {
	status, err := vm.requests(e.client).Status(ctx, vm.Ref)
	if err != nil {
		return action{}, err
	}
	if err := d.spec.checkNoCopies(vm); err != nil && d.spec.op == opDestroy {
		return action{}, err
	}
	owned := vm.ownedVolumes()
	removal := &harm{kind: claim.Removes, guest: vm.Guest, deletes: owned}
	if s := (&observed{vmRecord: vm, cluster: l, status: status}); s.running() {
		how := cutPower
		if (d.spec.Shutdown.BeforeDestroy || vm.Mark.Replacing) && vm.Mark.State == stored.Kept { // any other has never been in use
			how = shutDown
		}
		if w, err := d.spec.awaitHA(ctx, e, s, how); w != nil || err != nil {
			return action{wait: w}, err
		}
		if err := d.spec.Shutdown.refusal(s.Label(), status); err != nil && how == shutDown {
			return action{}, err
		}
		stop := d.spec.powerStep(s, how)
		stop.harm = removal
		return take(stop), nil
	}
	// No Destroy call will come for a discarded VM, so its seed goes first, while the mark still says where it is.
	if vm.Mark.State == stored.Discarded && !vm.Protected {
		files, err := d.p.unsharedSeedsOf(ctx, e, vm)
		if err != nil {
			return action{}, err
		}
		if len(files) > 0 {
			return take(deleteSeedsStep(PhaseDestroying, files)), nil
		}
	}
	return beforeDestroy(ctx, e, vm, step{
		phase: PhaseDestroying, summary: "destroy " + vm.Label(),
		storageLockKey: l.storageKey(vm.Ref.Node, vm.bootStorage()), harm: removal, frees: vm.freeing(owned),
		do: func(ctx context.Context, e env) (result, error) {
			// Unreferenced disks stay: Proxmox would not check whether another VM has them attached.
			return started(vm.requests(e.client).Destroy(ctx, vm.Ref, proxmox.DestroyOptions{Purge: true}))
		},
	})
}

func (d *vmDriver) cleanUp(ctx context.Context, e env, l *listing, hint seedHint) (action, error) {
	d.mark = stored.Mark{} // nothing is left to put back
	d.p.placer.release(d.spec.key())
	files, failures, err := d.p.seedsLeftBy(ctx, l, d.spec.id.Name, hint)
	// No second Destroy will search for the seed of a replaced VM. More tries would keep its successor from starting.
	if err == nil && len(failures) > 0 && d.spec.op != opDestroy {
		files, failures, err = d.p.seedsLeftBy(ctx, l, d.spec.id.Name, hint)
	}
	if err != nil {
		return action{}, err
	}
	strays, err := d.p.unusedSeeds(ctx, files, nil)
	if err != nil {
		return action{}, err
	}
	if len(strays) > 0 {
		return take(deleteSeedsStep(PhaseDestroying, strays)), nil
	}
	if err := failures[hint.storage]; err != nil {
		return action{}, err
	}
	for _, storage := range slices.Sorted(maps.Keys(failures)) {
		e.warn(ctx, "%s was not searched for seeds, so Sweep later: %v", storage, failures[storage])
	}
	if slices.ContainsFunc(l.Storages, func(s proxmox.StorageResource) bool { return s.Name == hint.storage && !s.Active && !l.offline(s.Node) }) {
		e.warn(ctx, "%s was not searched for seeds where it is not online, so Sweep later", hint.storage)
	}
	if len(l.onlineNodes()) < len(l.Nodes) || len(l.storagesUnread) > 0 {
		e.warn(ctx, "nodes that are offline or do not answer were not searched for seeds: Sweep when they are back")
	}
	return action{}, nil
}
