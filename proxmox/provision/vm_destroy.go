package provision

import (
	"context"
	"fmt"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

func (d *vmDriver) discard(vm *vmRecord, nextBoot int, why string) step {
	d.closeConsole()
	next, m := vm.config.Clone(), vm.Mark
	m.State, m.Boot = stored.Discarded, nextBoot
	next.Protection = nil
	setMark(next, m)
	return step{
		phase:   PhaseDestroying,
		summary: fmt.Sprintf("discard %s, since %s", vm.Ref, why),
		do: func(ctx context.Context, e env) (result, error) {
			return result{stale: staleAll}, e.client.VMs.Update(ctx, vm.Ref, next)
		},
	}
}

func (d *vmDriver) remove(ctx context.Context, e env, l *listing, vm *vmRecord) (action, error) {
	status, err := e.client.VMs.Status(ctx, vm.Ref)
	if err != nil {
		return action{}, err
	}
	if s := (&observed{vmRecord: vm, cluster: l, status: status}); s.running() {
		return take(d.spec.powerStep(s, cutPower)), nil
	}
	// No Destroy call will come for a discarded VM, so its seed goes first, while the mark still says where it is.
	if vm.Mark.State == stored.Discarded {
		files, err := d.p.seedsOf(ctx, vm)
		if err != nil {
			return action{}, err
		}
		if len(files) > 0 {
			return take(deleteSeedsStep(PhaseDestroying, files)), nil
		}
	}
	return take(step{phase: PhaseDestroying, summary: "destroy " + vm.Ref.String(), do: func(ctx context.Context, e env) (result, error) {
		// Unreferenced disks stay: Proxmox would not check whether another VM has them attached.
		return started(e.client.VMs.Destroy(ctx, vm.Ref, proxmox.DestroyOptions{Purge: true}))
	}}), nil
}

func (d *vmDriver) cleanUp(ctx context.Context, e env, l *listing) (action, error) {
	d.p.placer.release(d.spec.id.Name)
	strays, err := d.p.straySeeds(ctx, l, d.spec.id.Name)
	switch {
	case err != nil:
		return action{}, err
	case len(strays) > 0:
		return take(deleteSeedsStep(PhaseDestroying, strays)), nil
	case len(l.onlineNodes()) < len(l.Nodes):
		e.warn(ctx, "nodes that are offline were not searched for seeds: Sweep when they are back")
	}
	return action{}, nil
}
