package disks

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/internal/propstr"
)

// Plan is the steps that bring a VM's disks to what is wanted, in order. An empty plan means that they are there.
type Plan []Step

// String returns one step a line, or "no changes".
func (p Plan) String() string { return planText(p) }

func planText[S fmt.Stringer](p []S) string {
	if len(p) == 0 {
		return "no changes"
	}
	lines := make([]string, len(p))
	for i, step := range p {
		lines[i] = step.String()
	}
	return strings.Join(lines, "\n")
}

// maxWants is one for each slot that a VM has, rounded up.
const maxWants = 512

// NewPlan works out the steps from have, the drives of the VM vmid, to want. Disks are matched by slot; the order of
// want does not matter. Disks that no want mentions get no step, and a volume of another VMID never does.
//
// It returns the whole plan or an error that matches [ErrRefused]. Plan again after each step: an imported, attached
// or measured volume shows its size only then, so the step that grows it may fall away or become a [*ShrinkError].
func NewPlan(vmid int, have Set, want []Want) (Plan, error) {
	if len(want) > maxWants {
		return nil, refuse("%d wants are more than the limit of %d", len(want), maxWants)
	}
	if err := checkWants(want); err != nil {
		return nil, err
	}
	// Each step is chosen from the drives as the steps before it leave them. So a caller who stops anywhere and plans
	// again gets the rest of the same plan.
	p := planner{vmid: vmid, have: have, wants: want}
	var plan Plan
	for {
		step, err := p.next()
		if err != nil {
			return nil, err
		}
		if step.Kind == "" {
			return plan, nil
		}
		if err := p.take(&step); err != nil {
			return nil, err
		}
		plan = append(plan, step)
	}
}

type planner struct {
	vmid   int
	have   Set
	wants  []Want
	wanted map[Slot]bool // the slots that the wants name, with Boot resolved
}

// stepOrder frees slots first and destroys last. A disk is moved before it grows, so that less is copied, and before
// new disks are put beside it.
var stepOrder = []StepKind{
	StepDetach, StepMoveSlot, StepAttach, StepSetOptions, StepMoveStorage, StepImport, StepCreate, StepMeasure,
	StepGrow, StepDestroy,
}

// next returns the most urgent step that any want needs, or the zero Step.
func (p *planner) next() (Step, error) {
	wants, err := p.resolve()
	if err != nil {
		return Step{}, err
	}
	var steps []Step
	for _, w := range wants {
		step, err := p.stepFor(w)
		if err != nil {
			return Step{}, err
		}
		if step.Kind != "" {
			steps = append(steps, step)
		}
	}
	if len(steps) == 0 {
		return Step{}, nil
	}
	step := slices.MinFunc(steps, func(a, b Step) int {
		return cmp.Or(cmp.Compare(a.order(), b.order()), compareSlots(a.Slot, b.Slot))
	})
	if step.lacksStorage() {
		boot, _ := p.bootDisk()
		volume, ok := boot.Volume()
		if !ok {
			return Step{}, refuse("%s: set Storage, as the VM has no boot disk to put a new disk beside", step.Slot)
		}
		step.Storage = volume.Storage()
	}
	return step, nil
}

// order is lowest for the first step. A new disk without a storage waits for the others: one may become the boot disk.
func (s Step) order() int {
	if s.lacksStorage() {
		return 2*slices.Index(stepOrder, StepCreate) + 1
	}
	return 2 * slices.Index(stepOrder, s.Kind)
}

func (s Step) lacksStorage() bool {
	return s.Storage == "" && (s.Kind == StepCreate || s.Kind == StepImport)
}

// resolve turns Boot into a slot, and checks that no two wants speak of one slot.
func (p *planner) resolve() ([]Want, error) {
	boot, hasBoot := p.bootDisk()
	wants := slices.Clone(p.wants)
	p.wanted = map[Slot]bool{}
	for i := range wants {
		w := &wants[i]
		for _, slot := range []*Slot{&w.Slot, &w.From} {
			if *slot == Boot && !hasBoot {
				return nil, refuse("the VM has no boot disk: name a slot such as scsi0, or set the VM's boot order")
			} else if *slot == Boot {
				*slot = boot.slot
			}
		}
		for _, slot := range slices.Compact([]Slot{w.Slot, w.From}) {
			if p.wanted[slot] {
				return nil, refuse("two wants speak of %s, by name or as the boot disk: "+
					"merge them, or apply one and then the other", slot)
			}
			p.wanted[slot] = slot != "" && slot.Bus() != Unused
		}
	}
	return wants, nil
}

// bootDisk is what Boot stands for. Without a boot order the firmware takes the first disk.
func (p *planner) bootDisk() (Drive, bool) {
	if d, ok := p.have.Boot(); ok || p.have.ordered {
		return d, ok
	}
	return p.have.first(func(d Drive) bool { return d.slot.Bus().guest() && d.IsDisk() })
}

// take fills in what the step changes, and moves the planner's drives on to what Proxmox would make of it.
func (p *planner) take(step *Step) error {
	before, _ := p.bootDisk()
	subject, err := step.subject(p.have)
	if err != nil {
		return classed{err, ErrRefused}
	}
	if p.have, err = p.after(step, subject); err != nil {
		return err
	}
	if step.Volume.Name() == plannedName {
		step.Volume = ""
	}
	after, _ := p.bootDisk()
	same := after.slot == before.slot && step.From != before.slot || step.From == before.slot && after.slot == step.Slot
	if !same && slices.ContainsFunc(p.wants, func(w Want) bool { return w.Slot == Boot || w.From == Boot }) {
		return refuse("%s: this would make %s the boot disk in place of %s: set the VM's boot order, "+
			"or name the slot in place of Boot", step.Slot, after.slot, before.slot)
	}
	return nil
}

const (
	plannedName = "(planned)" // the name of a volume that a step has yet to make
	unmeasured  = "1"         // the size of one that is yet to be seen, so that a step to grow it is planned
)

func (p *planner) after(step *Step, subject Drive) (Set, error) {
	have, planned := p.have, step.Storage+":"+plannedName
	switch step.Kind {
	case StepGrow:
		return have.With(subject.withSize(fmt.Sprint(int64(step.Size)))), nil
	case StepMoveStorage:
		subject = subject.without("file")
		subject.text = planned + "," + subject.text
		return have.With(subject), nil
	case StepDetach:
		slot, ok := have.NextFree(Unused)
		if !ok {
			return have, refuse("%s: the VM has no room for another unused volume: destroy or attach one", step.Slot)
		}
		return have.withBootSlot(step.Slot, "").Without(step.Slot).With(Drive{slot, string(step.Volume)}), nil
	case StepDestroy:
		return have.Without(subject.slot), nil
	}
	written, err := step.drive(subject)
	if err != nil {
		return have, err
	}
	step.detail = describe(subject, written)
	switch step.Kind {
	case StepCreate, StepImport:
		written = written.without("import-from").without("format")
		written.text, _ = propstr.Set(written.text, "file", planned, "file")
	case StepMoveSlot:
		have = have.withBootSlot(step.From, step.Slot)
	}
	if step.Kind == StepCreate {
		written = written.withSize(fmt.Sprint(int64(step.Size)))
	} else if _, known := written.Size(); !known {
		written = written.withSize(unmeasured)
	}
	return have.Without(subject.slot).With(written), nil
}

func (d Drive) withSize(text string) Drive {
	d.text, _ = propstr.Set(d.text, "size", text, "") // digits are always accepted
	return d
}

// describe lists the options that a write sets and drops.
func describe(before, after Drive) string {
	var changes []string
	for _, name := range changedOptions(before, after) {
		if value, ok := after.Option(name); ok {
			changes = append(changes, name+"="+value)
		} else {
			changes = append(changes, "no "+name)
		}
	}
	return strings.Join(changes, ", ")
}

func changedOptions(before, after Drive) []string {
	var names []string
	for key := range propstr.All(after.text + "," + before.text) {
		name := canonical(key)
		old, _ := before.Option(name)
		value, _ := after.Option(name)
		if old != value && name != "file" && name != "import-from" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
