package provision

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/seed"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// steps lists what separates a VM from the spec, in order. It is pure. Only the first step is ever taken before the
// VM is read again, so each is worked out from the observed state as it is.
func (g *desired) steps(s *observed) ([]step, error) {
	all, err := g.replacements(s)
	if len(all) > 0 || err != nil {
		return all, err // the rest would be about a VM that has to go
	}
	for _, stage := range []func(*observed) ([]step, error){
		g.revertPending, g.configure, g.migrate, g.changeDisks, g.bootFromDisk, g.relocateSeed, g.makeTemplate, g.finish,
		g.orderBoot, g.joinPool, g.ejectAgain, g.power, g.joinHA, g.endRestart,
		g.removeSeed,
	} {
		steps, err := stage(s)
		if err != nil {
			return nil, err
		}
		all = append(all, steps...)
	}
	return s.withPending(all), nil
}

func (g *desired) migrate(s *observed) ([]step, error) {
	ref, node, storage := s.Ref, s.Mark.Node, s.Mark.Storage
	if s.Mark.Built || node == "" || node == ref.Node {
		return nil, nil
	}
	return []step{{
		phase:          PhaseMigrating,
		changes:        []Change{{Field: "Placement", Description: "migrate to " + node, Impact: s.impact(true)}},
		harm:           &harm{kind: claim.Alters, guest: s.Guest},
		storageLockKey: s.cluster.storageKey(node, cmp.Or(storage, s.bootStorage())),
		do: func(ctx context.Context, e env) (result, error) {
			left, err := leftOnTarget(ctx, e, s)
			if err != nil {
				return result{}, err
			}
			if left.id != "" {
				return deleteVolumeStep(left, "which a killed migration left").do(ctx, e)
			}
			res, err := started(e.client.VMs.Migrate(ctx, ref, node, proxmox.MigrateOptions{Storage: storage}))
			res.stale = staleAll
			return res, err
		},
	}}, nil
}

// finish attaches the seed, and marks the VM as built. No step before it starts the VM.
func (g *desired) finish(s *observed) ([]step, error) {
	if s.Mark.Built {
		return nil, nil
	}
	next, m := s.config.Clone(), s.Mark
	m.Built, m.Trial = true, g.watched()
	m.Used = false
	m.ClearPlacement()
	m.Copy = stored.Copy{} // of a copy that a changed spec has made needless
	if s.used {
		m.Trial, m.Attempt = false, ""
	}
	if m.Trial || m.Attempt != "" { // the first start comes next
		m.Deadline = int(time.Now().Add(g.Ready.Timeout + recreateGrace).Unix())
	}
	g.noteVolumes(s, &m)
	if g.CloudInit != nil {
		return []step{g.seedStep(s, next, m)}, nil
	}
	setMark(next, m)
	return g.updateSteps(s, PhaseConfiguring, next, "mark it as built"), nil
}

// bootFromDisk is for a VM that was created empty: Proxmox never adds a disk to the boot order.
func (g *desired) bootFromDisk(s *observed) ([]step, error) {
	next := s.config.Clone()
	if _, cloned := g.Source.(Template); !cloned && !s.Mark.Built {
		slot := g.firstDiskSlot()
		if _, exists := next.Disks.Get(slot); exists && !slices.Contains(next.Boot, string(slot)) {
			next.Boot = slices.Insert(next.Boot, 0, string(slot))
		}
	}
	return g.updateSteps(s, PhaseConfiguring, next, ""), nil
}

// orderBoot writes the boot order of the spec, and takes out a seed that Proxmox appended to it.
func (g *desired) orderBoot(s *observed) ([]step, error) {
	next := s.config.Clone()
	if g.boot != "" {
		if err := next.Set("boot", g.boot); err != nil {
			return nil, err
		}
	} else if slot := s.Mark.Unlisted; !s.running() && slices.Contains(next.Boot, slot) {
		if drive, _ := next.Disks.Get(disks.Slot(slot)); seed.IsDrive(drive) {
			next.Boot = slices.DeleteFunc(next.Boot, func(device string) bool { return device == slot })
		}
	}
	return g.updateSteps(s, PhaseConfiguring, next, ""), nil
}

func (g *desired) joinPool(s *observed) ([]step, error) {
	if g.Pool == "" || s.Pool == g.Pool || (s.poolHidden && s.Mark.Pool == g.Pool) {
		return nil, nil
	}
	return []step{{
		phase:   PhaseConfiguring,
		changes: []Change{{Field: "Pool", Description: "move to the pool " + g.Pool, Impact: InPlace}},
		do: func(ctx context.Context, e env) (result, error) {
			if err := e.client.Pools.AddVM(ctx, g.Pool, s.Ref.ID, proxmox.PoolVMOptions{Move: true}); err != nil {
				return result{}, err
			}
			return result{stale: staleAll}, e.updateMark(ctx, s.vmRecord, func(m *stored.Mark) { m.Pool = g.Pool })
		},
	}}, nil
}

func (s *observed) impact(needsStop bool) Impact {
	if needsStop && (s.running() || s.Hibernated()) {
		return NeedsRestart
	}
	return InPlace
}
