package provision

import (
	"context"
	"fmt"

	"github.com/pvekit/pvekit/proxmox"
)

// discardStep condemns a VM that nobody was ever handed. With nextBoot, a successor is to follow.
func discardStep(vm *machine, nextBoot int, why string) *step {
	return &step{
		phase:   PhaseDestroying,
		summary: fmt.Sprintf("discard %s, since %s", vm.ref, why),
		do: func(ctx context.Context, r *run) error {
			r.scene = nil
			r.closeConsole()
			next, m := vm.config.Clone(), vm.mark
			m.claim, m.boot, next.Protection = claimDiscarded, nextBoot, nil
			setMark(next, m)
			return r.p.client.VMs.Update(ctx, vm.ref, next)
		},
	}
}

// removal returns the next step in removing a VM whose mark has just been read.
func (r *run) removal(ctx context.Context, l *listing, vm *machine) (*step, error) {
	if protected := vm.config.Protection; protected != nil && *protected {
		return nil, fmt.Errorf("%w: turn off the protection of %s first", proxmox.ErrProtected, vm.ref)
	}
	if err := r.guard(ctx, l, vm, PhaseDestroying); err != nil {
		return nil, err
	}
	status, err := r.p.client.VMs.Status(ctx, vm.ref)
	if err != nil {
		return nil, err
	}
	if s := (&scene{machine: vm, cluster: l, status: status}); s.running() {
		return new(powerStep(s, cutPower)), nil
	}
	// No Destroy call will come for a discarded VM, so its seed goes first, while the mark still says where it is.
	if vm.mark.claim == claimDiscarded {
		files, err := r.p.seedsOf(ctx, vm)
		if err != nil {
			return nil, err
		} else if len(files) > 0 {
			return deleteSeedsStep(PhaseDestroying, files), nil
		}
	}
	return &step{phase: PhaseDestroying, summary: "destroy " + vm.ref.String(), do: func(ctx context.Context, r *run) error {
		// Unreferenced disks stay: Proxmox would not check whether another VM has them attached.
		return r.started(r.p.client.VMs.Destroy(ctx, vm.ref, proxmox.DestroyOptions{Purge: true}))
	}}, nil
}
