package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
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
		g.configure, g.migrate, g.prepareDisks, g.bootFromDisk, g.relocateSeed, g.finish,
		g.orderBoot, g.joinPool, g.power, g.joinHA,
		g.removeSeed,
	} {
		steps, err := stage(s)
		if err != nil {
			return nil, err
		}
		all = append(all, steps...)
	}
	return all, nil
}

// replacements lists what no step can change. They have no do, since checkDisruption refuses them.
func (g *desired) replacements(s *observed) ([]step, error) {
	var changes []Change
	replace := func(differs bool, field, format string, args ...any) {
		if differs {
			changes = append(changes, Change{
				Field: field, Description: fmt.Sprintf(format, args...), Impact: NeedsReplacement, DestroysData: true,
			})
		}
	}
	replace(g.VMID != 0 && g.VMID != s.Ref.ID, "VMID", "it has the VMID %d, not %d", s.Ref.ID, g.VMID)
	switch {
	case s.config.Template && g.op == opEnsure:
		replace(true, "Source", "it is a template")
	case s.Mark.Built && !s.config.Template && g.op == opEnsureTemplate:
		replace(true, "Source", "it is a VM, not a template")
	default:
		replace(!s.Mark.Adopted() && s.Mark.Source != g.sourceFingerprint(), "Source", "it was made from another source")
	}
	if s.Mark.Built && !s.Mark.Adopted() && g.CloudInit != nil {
		rendered, err := g.render(s)
		if err != nil {
			return nil, err
		}
		replace(s.Mark.Seed == "", "CloudInit", "it was built without a seed, and may have booted")
		replace(s.Mark.Seed != "" && s.Mark.Seed != rendered.Fingerprint, "CloudInit",
			"its seed has changed, and it may have booted with the old one")
	}
	if len(changes) == 0 {
		return nil, nil
	}
	return []step{{changes: changes}}, nil
}

// configure writes the hardware, the tags and the mark. Its first write is what keeps a new VM.
func (g *desired) configure(s *observed) ([]step, error) {
	next, m := s.config.Clone(), s.Mark
	if err := next.Overlay(g.config); err != nil {
		return nil, err
	}
	if !strings.EqualFold(next.Name, g.Name) {
		next.Name = g.Name
	}
	if m.Built { // spelling out a default is not worth a restart
		keepDefault(&next.Cores, s.config.Cores, 1)
		keepDefault(&next.Sockets, s.config.Sockets, 1)
		keepDefault(&next.MemoryMiB, s.config.MemoryMiB, defaultMemoryMiB)
	}
	m.State, m.Group = stored.Kept, cmp.Or(g.Placement.Group, m.Group)
	m.Trial = m.Trial && !g.Ready.IsZero() // a caller who checks nothing may put the VM to use
	m.Awaited = !m.Ready && !g.Ready.IsZero() && (m.Awaited || g.watched())
	if !m.Built {
		if g.needsAgent() {
			next.Agent.Enabled = new(true)
		}
		if err := g.prepareSeed(s, next, &m); err != nil {
			return nil, err
		}
	}
	tags := g.Tags
	if tags == nil {
		tags = stored.UserTags(next.Tags)
	}
	next.Tags = slices.Concat(tags, g.ownTags(s.config, m))
	next.Description = m.Below(cmp.Or(g.Description, stored.UserText(next.Description)))
	return g.updateSteps(s, PhaseConfiguring, next, ""), nil
}

func keepDefault(next *int, have, byDefault int) {
	if have == 0 && *next == byDefault {
		*next = 0
	}
}

func (g *desired) migrate(s *observed) ([]step, error) {
	ref, node, storage := s.Ref, s.Mark.Node, s.Mark.Storage
	if s.Mark.Built || node == "" || node == ref.Node {
		return nil, nil
	}
	return []step{{
		phase:          PhaseMigrating,
		changes:        []Change{{Field: "Placement", Description: "migrate to " + node, Impact: s.impact(true)}},
		storageLockKey: s.cluster.storageKey(node, cmp.Or(storage, s.bootStorage())),
		do: func(ctx context.Context, e env) (result, error) {
			res, err := started(e.client.VMs.Migrate(ctx, ref, node, proxmox.MigrateOptions{Storage: storage}))
			res.stale = staleAll
			return res, err
		},
	}}, nil
}

// finish attaches the seed, or makes the template, and marks the VM as built. No step before it starts the VM.
func (g *desired) finish(s *observed) ([]step, error) {
	if s.Mark.Built {
		return nil, nil
	}
	if g.op == opEnsureTemplate && !s.config.Template {
		return []step{{
			phase:   PhaseConfiguring,
			changes: []Change{{Field: "Source", Description: "turn it into a template", Impact: s.impact(true)}},
			do: func(ctx context.Context, e env) (result, error) {
				return started(e.client.VMs.MakeTemplate(ctx, s.Ref))
			},
		}}, nil
	}
	next, m := s.config.Clone(), s.Mark
	m.Built, m.Trial = true, g.watched()
	m.Node, m.Storage, m.DiskStorage = "", "", nil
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

// checkDisruption refuses the steps unless all of them are allowed, and puts a shutdown first where one needs it.
func (g *desired) checkDisruption(s *observed, steps []step) ([]step, error) {
	plan := planOf(steps)
	impact := plan.Impact()
	switch {
	case impact == NeedsReplacement, impact == NeedsRestart && !g.mayStop():
		return nil, &ChangeError{slices.DeleteFunc(plan, func(c Change) bool { return c.Impact != impact })}
	case s.Hibernated() && len(steps) > 0: // its config is locked until it wakes
		return []step{g.powerStep(s, start)}, nil
	case impact == NeedsRestart:
		return []step{g.powerStep(s, shutDown)}, nil
	}
	return steps, nil
}

func (g *desired) mayStop() bool { return g.AllowRestart || g.Power == PowerOff }
