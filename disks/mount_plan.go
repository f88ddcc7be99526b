package disks

import (
	"cmp"
	"slices"
	"strings"
)

// MountPlan is the steps that bring a container's volumes to what is wanted, in order. An empty plan means that they
// are there.
type MountPlan []MountStep

// String returns one step a line, or "no changes".
func (p MountPlan) String() string { return planText(p) }

// NewMountPlan works out the steps from have, the mounts of the container vmid, to want. It gives the guarantees of
// [NewPlan]. Mounts that no want mentions get no step. A bind mount, a device and a volume of another VMID never do,
// and the root is never replaced.
//
// It returns the whole plan or an error that matches [ErrRefused]. Plan again after each step: an unused volume shows
// its size only once it is mounted, so the step that grows it may fall away or become a [*ShrinkError].
func NewMountPlan(vmid int, have Mounts, want []MountWant) (MountPlan, error) {
	if err := checkMountWants(want); err != nil {
		return nil, err
	}
	p := mountPlanner{vmid: vmid, have: have, wants: want}
	var plan MountPlan
	for _, w := range want {
		steps, err := p.stepsFor(w)
		if err != nil {
			return nil, err
		}
		plan = append(plan, steps...)
	}
	if err := p.checkPaths(); err != nil {
		return nil, err
	}
	slices.SortFunc(plan, func(a, b MountStep) int {
		return cmp.Or(cmp.Compare(slices.Index(stepOrder, a.Kind), slices.Index(stepOrder, b.Kind)),
			cmp.Compare(a.Slot.rank(), b.Slot.rank()), cmp.Compare(a.Volume, b.Volume))
	})
	return plan, nil
}

// NewMounts returns the requests for the volumes of a container that is yet to be made. The wants must have the root,
// with its Storage. Its errors match [ErrRefused].
func NewMounts(want []MountWant) (Mounts, error) {
	p := mountPlanner{wants: want}
	if err := checkMountWants(want); err != nil {
		return Mounts{}, err
	}
	if p.rootStorage() == "" {
		return Mounts{}, refuse("a new container needs a want for rootfs, with Storage and Size")
	}
	config := map[string]string{}
	for _, w := range want {
		if w.Volume != "" {
			return Mounts{}, refuse("a new container has no volume %s to mount or remove", w.Volume)
		}
		step, err := p.create(w)
		if err != nil {
			return Mounts{}, err
		}
		config[string(w.Slot)] = step.written(Mount{})
	}
	if err := p.checkPaths(); err != nil {
		return Mounts{}, err
	}
	return MountsFromConfig(config), nil
}

// mountPlanner plans each want by itself, since no two of them name one slot or one volume.
type mountPlanner struct {
	vmid  int
	have  Mounts
	wants []MountWant
}

func (p mountPlanner) wantFor(slot MountSlot) (MountWant, bool) {
	if i := slices.IndexFunc(p.wants, func(w MountWant) bool { return w.Slot == slot }); i >= 0 {
		return p.wants[i], true
	}
	return MountWant{}, false
}

func (p mountPlanner) stepsFor(w MountWant) ([]MountStep, error) {
	m, taken := p.have.Get(w.Slot)
	switch {
	case w.Remove != "":
		return p.remove(w)
	case taken:
		return p.adjust(w, m)
	case w.Slot == RootFS:
		// Proxmox would store the request as it is, and allocate nothing.
		return nil, refuse("the container has no rootfs, and only creating or restoring it makes one")
	case w.Volume != "":
		return p.attach(w)
	}
	step, err := p.create(w)
	return []MountStep{step}, err
}

func (p mountPlanner) remove(w MountWant) ([]MountStep, error) {
	m, _ := p.have.Get(w.Slot)
	mounted := m.holds(w.Volume)
	if !mounted {
		m, _ = p.have.Find(w.Volume)
	}
	if m.slot == "" || (w.Remove == Detach && !mounted) {
		return nil, nil
	}
	if other, ok := p.have.mountedBesides(w.Slot, w.Volume); ok && w.Remove == Destroy {
		if kept, ok := p.wantFor(other); ok && kept.Remove == "" && !mounted {
			// Proxmox reuses names: this is a volume that another want has made since the old one was destroyed.
			return nil, nil
		}
		return nil, refuse("%s is mounted in %s: name that slot to destroy it, or drop the want if this is a new "+
			"volume with an old name", w.Volume, other)
	}
	if err := p.checkOurs(m); err != nil {
		return nil, err
	}
	var steps []MountStep
	if mounted {
		steps = append(steps, MountStep{Kind: StepDetach, Slot: w.Slot, Volume: w.Volume, NeedsStop: true})
	}
	if w.Remove == Destroy {
		steps = append(steps, MountStep{Kind: StepDestroy, Volume: w.Volume, DestroysData: true})
	}
	return steps, nil
}

func (p mountPlanner) attach(w MountWant) ([]MountStep, error) {
	m, ok := p.have.Find(w.Volume)
	switch {
	case !ok:
		return nil, refuse(`%s: the container has no volume %s; "pct rescan" lists stray ones as unused`, w.Slot, w.Volume)
	case !m.slot.Unused():
		return nil, refuse("%s: %s is mounted in %s: detach it there first", w.Slot, w.Volume, m.slot)
	case w.path() == "":
		return nil, refuse("%s is empty: set Path to mount %s there", w.Slot, w.Volume)
	}
	steps := []MountStep{w.step(StepAttach, Mount{w.Slot, string(w.Volume)})}
	if w.Size > 0 {
		steps = append(steps, MountStep{Kind: StepGrow, Slot: w.Slot, Volume: w.Volume, Size: w.Size})
	}
	return steps, p.checkOurs(m)
}

func (p mountPlanner) create(w MountWant) (MountStep, error) {
	step := w.step(StepCreate, Mount{slot: w.Slot})
	step.Size, step.Storage = w.Size, cmp.Or(w.Storage, p.rootStorage())
	unused, hasUnused := p.have.first(func(m Mount) bool {
		return m.slot.Unused() && !slices.ContainsFunc(p.wants, func(w MountWant) bool { return m.holds(w.Volume) })
	})
	switch {
	case w.Size == 0 && !w.Unlimited:
		return step, refuse("%s is empty: set Size to make a volume there", w.Slot)
	case w.Slot != RootFS && w.path() == "":
		return step, refuse("%s is empty: set Path to make a volume there", w.Slot)
	case step.Storage == "":
		return step, refuse("%s: set Storage, as the container has no root volume to put a new one beside", w.Slot)
	case hasUnused && !w.Add:
		return step, refuse("%s is empty, and the unused volume %s may belong there: set Volume to mount it, "+
			"or Add to make a blank one all the same", w.Slot, unused.source())
	}
	return step, nil
}

// rootStorage is where the root will be once the plan is done.
func (p mountPlanner) rootStorage() string {
	w, _ := p.wantFor(RootFS)
	root, _ := p.have.Get(RootFS)
	volume, _ := root.Volume()
	return cmp.Or(w.Storage, volume.Storage())
}

// adjust brings the volume in the want's slot to the wanted options, storage and size, in that order.
func (p mountPlanner) adjust(w MountWant, m Mount) ([]MountStep, error) {
	if err := p.checkOurs(m); err != nil {
		return nil, err
	}
	volume, _ := m.Volume()
	size, noted := m.Size()
	switch {
	case w.Volume != "" && w.Volume != volume:
		return nil, refuse("%s holds %s, not %s: detach that first, or choose another slot", w.Slot, volume, w.Volume)
	case w.Size > 0 && noted && size == 0:
		return nil, refuse("%s has no size limit, so any size would shrink it: leave Size unset", w.Slot)
	case w.Size > 0 && size.Exceeds(w.Size):
		return nil, &ShrinkError{Slot: Slot(w.Slot), Have: size, Want: w.Size}
	}
	var steps []MountStep
	if step := w.step(StepSetOptions, m); step.detail != "" {
		step.NeedsStop = true
		steps = append(steps, step)
	}
	if w.Storage != "" && w.Storage != volume.Storage() {
		if other, ok := p.have.mountedBesides(w.Slot, volume); ok {
			return nil, refuse("%s: %s is also mounted in %s, which a move would leave without it", w.Slot, volume, other)
		}
		steps = append(steps, MountStep{Kind: StepMoveStorage, Slot: w.Slot, Volume: volume, Storage: w.Storage, NeedsStop: true})
		volume = "" // the copy has a new ID
	}
	if size < w.Size {
		steps = append(steps, MountStep{Kind: StepGrow, Slot: w.Slot, Volume: volume, Size: w.Size})
	}
	return steps, nil
}

// step returns a step that writes m with the wanted path and options.
func (w MountWant) step(kind StepKind, m Mount) MountStep {
	_, changes := w.edit(m)
	volume, _ := m.Volume()
	return MountStep{
		Kind: kind, Slot: w.Slot, Volume: volume, Path: w.path(), Options: w.Options, detail: strings.Join(changes, ", "),
	}
}

// checkOurs refuses what is no volume, or another guest's.
func (p mountPlanner) checkOurs(m Mount) error {
	volume, ok := m.Volume()
	if !ok {
		return refuse("%s holds %.200q, which is no volume and is left alone: choose another slot", m.slot, m.source())
	}
	return checkOwner(string(m.slot), volume, p.vmid)
}

// checkPaths refuses to put a volume at a path that another mount has, since one would hide the other.
func (p mountPlanner) checkPaths() error {
	slotsAt := map[string][]MountSlot{}
	for m := range p.have.All() {
		if w, _ := p.wantFor(m.slot); w.path() == "" && (w.Remove == "" || !m.holds(w.Volume)) {
			slotsAt[m.Path()] = append(slotsAt[m.Path()], m.slot)
		}
	}
	for _, w := range p.wants {
		slotsAt[w.path()] = append(slotsAt[w.path()], w.Slot)
	}
	for _, w := range p.wants {
		m, _ := p.have.Get(w.Slot)
		if slots := slotsAt[w.path()]; w.path() != "" && w.path() != m.Path() && len(slots) > 1 {
			return refuse("%s and %s would both be mounted at %s: use the one that is there, or choose another path",
				slots[0], slots[1], w.path())
		}
	}
	return nil
}
