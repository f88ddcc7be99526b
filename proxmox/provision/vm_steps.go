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

// stage returns the steps for one part of the spec.
type stage func(*observed) ([]step, error)

// stages lists those that apply to a VM. A successor takes the early ones beside the old VM.
func (g *desired) stages(s *observed) (early, late []stage) {
	if g.isContainer() {
		return g.containerStages()
	}
	early = []stage{g.revertPending, g.configure, g.setFirewall, g.takeAddress, g.migrate, g.changeDisks}
	build := []stage{g.bootFromDisk, g.attach, g.replaceAdoptedSeed, g.relocateSeed, g.makeTemplate, g.finish, g.redeliverSeed}
	start := []stage{g.orderBoot, g.joinPool, g.ejectAgain, g.power, g.joinHA, g.keepApart, g.endRestart, g.noteFirstStart}
	remove := []stage{g.clearSwappedSeed, g.removeSeed, g.removeAdoptedSeed}
	switch {
	case g.handedOver(s) && s.Hibernated(): // any write would have to wake it
		return nil, nil
	case g.handedOver(s):
		return nil, slices.Concat([]stage{g.endWatch, g.ejectAgain}, remove)
	case g.doneBuilding(s) && (!s.Mark.Unstarted || s.Mark.Restore.Archive != ""):
		return nil, slices.Concat([]stage{g.ejectAgain, g.startAgain, g.endRestart, g.noteFirstStart}, remove)
	case g.doneBuilding(s):
		return nil, slices.Concat(start, remove)
	}
	return early, slices.Concat(build, start, remove)
}

// steps lists what separates a VM from the spec, in order. It is pure. Only the first step is ever taken before the
// VM is read again, so each is worked out from the observed state as it is.
func (g *desired) steps(s *observed) ([]step, error) {
	g = g.withAddress(s)
	all, err := g.replacements(s)
	if len(all) > 0 || err != nil {
		return all, err // the rest would be about a VM that has to go
	}
	if unfinished := unfinishedJob(s); unfinished != nil {
		return unfinished, nil
	}
	early, late := g.stages(s)
	for i, stage := range slices.Concat(early, late) {
		steps, err := stage(s)
		if err != nil {
			return nil, err
		}
		for _, step := range steps {
			step.afterPredecessor = i >= len(early)
			all = append(all, step)
		}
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
			left, err := leftOnTarget(ctx, e, s, node, storage)
			if err != nil {
				return result{}, err
			}
			if left.id != "" {
				return deleteVolumeStep(left, "which a killed migration left").do(ctx, e)
			}
			if tasks, err := g.clearFailedMigration(ctx, e, s, node); len(tasks) > 0 || err != nil {
				return result{tasks: tasks}, err
			}
			res, err := started(s.requests(e.client).Migrate(ctx, ref, node, proxmox.MigrateOptions{Storage: storage}))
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
	if g.CloudInit != nil && g.CloudInit.RemoveNow {
		return nil, invalid("CloudInit.RemoveNow is set, and the VM has not been built: its guest would not get to read the seed")
	}
	if s.used && s.Mark.Adopted() && (g.CloudInit != nil || g.Customize != nil) {
		return nil, notUnbuilt(s.vmRecord, "Release it, and take it over as booting or ready")
	}
	next, m := s.config.Clone(), s.Mark
	m.Built, m.Trial = true, g.watched()
	m.Used, m.Unstarted = false, g.Power == PowerKeep && !s.used
	if g.Power != PowerKeep && (g.CreateOnly || g.Customize != nil) {
		m.Unstarted = true
	}
	m.ClearPlacement()
	if m.SeedStorage != "" && s.cluster.isLocal(m.SeedStorage) {
		m.SeedNode = s.Ref.Node
	}
	m.Copy = stored.Copy{} // of a copy that a changed spec has made needless
	if s.used {
		m.Trial, m.Attempt = false, ""
	}
	if m.Trial || m.Attempt != "" { // the first start comes next
		m.Deadline = int(time.Now().Add(g.Ready.Timeout + recreateGrace).Unix())
	}
	if g.isContainer() {
		g.noteMounts(s, &m)
	} else {
		g.noteVolumes(s, &m)
	}
	g.noteFirewall(&m)
	if g.CloudInit != nil {
		return g.withCustomization(s, next, g.seedStep(s, next, m)), nil
	}
	setMark(next, m)
	return g.withCustomization(s, next, g.updateSteps(s, PhaseConfiguring, next, "mark it as built")...), nil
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
