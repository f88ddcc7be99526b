package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

// steps lists what separates a VM from the goal, in order. It is pure. Only the first step is ever taken before the
// VM is read again, so each is worked out from the scene as it is.
func (g *goal) steps(s *scene) ([]step, error) {
	all, err := g.replacements(s)
	if len(all) > 0 || err != nil {
		return all, err // the rest would be about a VM that has to go
	}
	for _, stage := range []func(*scene) ([]step, error){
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

// replacements lists what no step can change. They have no do, since withinLeave refuses them.
func (g *goal) replacements(s *scene) ([]step, error) {
	var changes []Change
	replace := func(differs bool, field, format string, args ...any) {
		if differs {
			changes = append(changes, Change{
				Field: field, Description: fmt.Sprintf(format, args...), Impact: NeedsReplacement, DestroysData: true,
			})
		}
	}
	replace(g.VMID != 0 && g.VMID != s.ref.ID, "VMID", "it has the VMID %d, not %d", s.ref.ID, g.VMID)
	switch {
	case s.config.Template && g.purpose == toVM:
		replace(true, "Source", "it is a template")
	case s.mark.built && !s.config.Template && g.purpose == toTemplate:
		replace(true, "Source", "it is a VM, not a template")
	default:
		replace(!s.mark.adopted() && s.mark.source != g.sourceFingerprint(), "Source", "it was made from another source")
	}
	if s.mark.built && !s.mark.adopted() && g.CloudInit != nil {
		seed, err := g.render(s)
		if err != nil {
			return nil, err
		}
		replace(s.mark.seed == "", "CloudInit", "it was built without a seed, and may have booted")
		replace(s.mark.seed != "" && s.mark.seed != seed.fingerprint, "CloudInit",
			"its seed has changed, and it may have booted with the old one")
	}
	if len(changes) == 0 {
		return nil, nil
	}
	return []step{{changes: changes}}, nil
}

// configure writes the hardware, the tags and the mark. Its first write is what keeps a new VM.
func (g *goal) configure(s *scene) ([]step, error) {
	next, m := s.config.Clone(), s.mark
	if err := next.Overlay(g.config); err != nil {
		return nil, err
	}
	if !strings.EqualFold(next.Name, g.Name) {
		next.Name = g.Name
	}
	if m.built { // spelling out a default is not worth a restart
		keepDefault(&next.Cores, s.config.Cores, 1)
		keepDefault(&next.Sockets, s.config.Sockets, 1)
		keepDefault(&next.MemoryMiB, s.config.MemoryMiB, defaultMemoryMiB)
	}
	m.claim, m.group = claimKept, cmp.Or(g.Placement.Group, m.group)
	m.trial = m.trial && !g.Ready.IsZero() // a caller who checks nothing may put the VM to use
	m.awaited = !m.ready && !g.Ready.IsZero() && (m.awaited || g.watched())
	if !m.built {
		if g.needsAgent() {
			next.Agent.Enabled = new(true)
		}
		if err := g.prepareSeed(s, next, &m); err != nil {
			return nil, err
		}
	}
	tags := g.Tags
	if tags == nil {
		tags = userTags(next.Tags)
	}
	next.Tags = slices.Concat(tags, m.tags())
	next.Description = m.describe(cmp.Or(g.Description, userText(next.Description)))
	return updateSteps(s, PhaseConfiguring, next, ""), nil
}

func keepDefault(next *int, have, byDefault int) {
	if have == 0 && *next == byDefault {
		*next = 0
	}
}

func (g *goal) migrate(s *scene) ([]step, error) {
	ref, node, storage := s.ref, s.mark.node, s.mark.storage
	if s.mark.built || node == "" || node == ref.Node {
		return nil, nil
	}
	return []step{{
		phase:   PhaseMigrating,
		changes: []Change{{Field: "Placement", Description: "migrate to " + node, Impact: s.impact(true)}},
		busies:  s.cluster.storageKey(node, cmp.Or(storage, s.bootStorage())),
		do: func(ctx context.Context, r *run) error {
			r.scene = nil
			return r.started(r.p.client.VMs.Migrate(ctx, ref, node, proxmox.MigrateOptions{Storage: storage}))
		},
	}}, nil
}

// finish attaches the seed, or makes the template, and marks the VM as built. No step before it starts the VM.
func (g *goal) finish(s *scene) ([]step, error) {
	if s.mark.built {
		return nil, nil
	}
	if g.purpose == toTemplate && !s.config.Template {
		return []step{{
			phase:   PhaseConfiguring,
			changes: []Change{{Field: "Source", Description: "turn it into a template", Impact: s.impact(true)}},
			do: func(ctx context.Context, r *run) error {
				return r.started(r.p.client.VMs.MakeTemplate(ctx, s.ref))
			},
		}}, nil
	}
	next, m := s.config.Clone(), s.mark
	m.built, m.trial = true, g.watched()
	m.node, m.storage, m.diskHome = "", "", nil
	if g.CloudInit != nil {
		return []step{g.seedStep(s, next, m)}, nil
	}
	setMark(next, m)
	return updateSteps(s, PhaseConfiguring, next, "mark it as built"), nil
}

// bootFromDisk is for a VM that was created empty: Proxmox never adds a disk to the boot order.
func (g *goal) bootFromDisk(s *scene) ([]step, error) {
	next := s.config.Clone()
	if _, cloned := g.Source.(Template); !cloned && !s.mark.built && g.boot == "" {
		slot := g.firstDiskSlot()
		if _, exists := next.Disks.Get(slot); exists && !slices.Contains(next.Boot, string(slot)) {
			next.Boot = slices.Insert(next.Boot, 0, string(slot))
		}
	}
	return updateSteps(s, PhaseConfiguring, next, ""), nil
}

// orderBoot writes the boot order of the spec, and takes out a seed that Proxmox appended to it.
func (g *goal) orderBoot(s *scene) ([]step, error) {
	next := s.config.Clone()
	if g.boot != "" {
		if err := next.Set("boot", g.boot); err != nil {
			return nil, err
		}
	} else if slot := s.mark.unlisted; !s.running() && slices.Contains(next.Boot, slot) {
		if drive, _ := next.Disks.Get(disks.Slot(slot)); isSeed(drive) {
			next.Boot = slices.DeleteFunc(next.Boot, func(device string) bool { return device == slot })
		}
	}
	return updateSteps(s, PhaseConfiguring, next, ""), nil
}

func (g *goal) joinPool(s *scene) ([]step, error) {
	if g.Pool == "" || s.pool == g.Pool || s.poolHidden && s.mark.pool == g.Pool {
		return nil, nil
	}
	return []step{{
		phase:   PhaseConfiguring,
		changes: []Change{{Field: "Pool", Description: "move to the pool " + g.Pool, Impact: InPlace}},
		do: func(ctx context.Context, r *run) error {
			r.scene = nil
			if err := r.p.client.Pools.AddVM(ctx, g.Pool, s.ref.ID, proxmox.PoolVMOptions{Move: true}); err != nil {
				return err
			}
			return r.remark(ctx, s.machine, func(m *mark) { m.pool = g.Pool })
		},
	}}, nil
}

func (s *scene) impact(needsStop bool) Impact {
	if needsStop && (s.running() || s.hibernated()) {
		return NeedsRestart
	}
	return InPlace
}

func (m *machine) bootStorage() string {
	drive, _ := m.config.Disks.Boot()
	volume, _ := drive.Volume()
	return volume.Storage()
}
