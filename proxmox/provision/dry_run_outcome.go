package provision

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/qemuconf"
	"github.com/pvekit/pvekit/proxmox"
)

// outcome is what a VM's steps will make of it.
type outcome struct {
	g      *desired
	s      *observed // before the steps; of a new VM, as predicted
	create *newVM    // nil for a VM that exists
	steps  []step
	// partial says that no steps could be worked out, and refused why. The spec's own settings are checked all the same.
	partial bool
	refused error

	node   string // that the VM will be on; empty if none could be chosen
	writes []proxmox.ConfigChange
	fired  []proxmox.ConfigChange // pending changes of others, which the start applies
	values map[string]string      // the config after the writes; its disks are those before the disk steps
	config *proxmox.VMConfig      // the same
	fields map[string]bool        // of the plan's changes

	starts   bool // the steps end in a start
	restarts bool // and begin with a shutdown
}

func (g *desired) outcomeOf(s *observed, create *newVM, steps []step, refused error) *outcome {
	o := &outcome{g: g, s: s, create: create, steps: steps, refused: refused, node: s.Ref.Node, fields: map[string]bool{}}
	if !s.Mark.Built {
		o.node = cmp.Or(s.Mark.Node, o.node)
	}
	if refused != nil {
		o.partial, o.steps, o.writes = true, nil, g.ownWrites(s.config)
		if s.isContainer() {
			o.writes = g.container.ownWrites(s.container.config)
		}
	}
	for _, step := range o.steps {
		o.writes = append(o.writes, step.writes...)
	}
	plan := planOf(o.steps)
	for _, change := range plan {
		o.fields[change.Field] = true
	}
	if g.endsRunning(s) && refused == nil {
		o.restarts = plan.Impact() == NeedsRestart && g.mayStop()
		o.starts = o.restarts || !s.running()
	}

	if o.starts {
		reverted, _ := g.pendingAgainstSpec(s) // its error would have left no steps
		o.fired = slices.DeleteFunc(slices.Clone(s.pending), func(c proxmox.ConfigChange) bool { return slices.Contains(reverted, c.Key) })
	}
	o.values = s.config.Values()
	for _, write := range slices.Concat(o.fired, o.writes) {
		o.values[write.Key] = write.New
	}
	maps.DeleteFunc(o.values, func(_, value string) bool { return value == "" })
	if create != nil {
		o.writes = append(create.writes(s), o.writes...)
	}
	o.config = proxmox.NewVMConfig(o.values)
	return o
}

// ownWrites is what the spec's hardware would change in a config.
func (g *desired) ownWrites(config *proxmox.VMConfig) []proxmox.ConfigChange {
	next := config.Clone()
	if next.Overlay(g.config) != nil { // which is why there are no steps
		return nil
	}
	return next.Changes()
}

// changes reports whether any of the keys gets another value.
func (o *outcome) changes(keys ...string) bool {
	return slices.ContainsFunc(slices.Concat(o.fired, o.writes), func(c proxmox.ConfigChange) bool { return slices.Contains(keys, c.Key) })
}

// changesOption reports whether one option of a key gets another value.
func (o *outcome) changesOption(key, option string) bool {
	return slices.ContainsFunc(slices.Concat(o.fired, o.writes), func(c proxmox.ConfigChange) bool {
		return c.Key == key && qemuconf.Options(key, c.Old)[option] != qemuconf.Options(key, c.New)[option]
	})
}

// matters reports whether these keys are to be checked. What a VM has had all along matters only to a start.
func (o *outcome) matters(keys ...string) bool { return o.starts || o.changes(keys...) }

// seeds reports whether a seed is yet to be delivered.
func (o *outcome) seeds() bool { return !o.partial && !o.s.Mark.Built && o.g.CloudInit != nil }

// moves reports whether the VM's volumes are yet to get to its node.
func (o *outcome) moves() bool { return o.create != nil || o.node != o.s.Ref.Node }

func (o *outcome) diskSteps() []disks.Step {
	var steps []disks.Step
	for _, step := range o.steps {
		if step.disk.Kind != "" {
			steps = append(steps, step.disk)
		}
	}
	return steps
}
