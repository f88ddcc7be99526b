package disks

import (
	"cmp"
	"fmt"
)

// MountStep is one change to one volume of a container.
type MountStep struct {
	// Kind is one of StepCreate, StepAttach, StepSetOptions, StepMoveStorage, StepGrow, StepDetach and StepDestroy.
	Kind    StepKind
	Slot    MountSlot    // the slot that changes; unset for StepDestroy, which finds its volume among the unused ones
	Volume  VolumeID     // the volume acted on; unset if this step or an earlier one makes it
	Storage string       // where a volume is made
	Size    Size         // the size to create or grow to; unset creates a volume without a limit
	Path    string       // the wanted path
	Options MountOptions // the wanted options

	// NeedsStop says that a running container cannot take the step: Proxmox would refuse it or leave it pending.
	NeedsStop bool
	// DestroysData says that the step deletes data of which it keeps no copy.
	DestroysData bool

	detail string // what the planner saw change
}

// String describes the step in one line.
func (s MountStep) String() string {
	return Step{
		Kind: s.Kind, Slot: Slot(cmp.Or(s.Slot, "unused")), Volume: s.Volume, Storage: s.Storage, Size: s.Size,
		NeedsStop: s.NeedsStop, DestroysData: s.DestroysData, detail: s.detail,
	}.describe("container")
}

// Params returns the API parameters that take the step, all but the digest: for [StepGrow] those of "resize", for
// [StepMoveStorage] those of "move_volume", and otherwise those of a config write.
//
// have is the container's mounts now. If the slot or the volume is not as the step expects, the error matches
// [ErrStale]; so an allocation never goes to a taken slot, and a removal never to another volume.
func (s MountStep) Params(have Mounts) (map[string]string, error) {
	subject, err := s.subject(have)
	if err != nil {
		return nil, err
	}
	switch s.Kind {
	case StepGrow:
		return map[string]string{"disk": string(s.Slot), "size": s.Size.roundUp(MiB).String()}, nil
	case StepMoveStorage:
		return map[string]string{"volume": string(s.Slot), "storage": s.Storage, "delete": "1"}, nil
	case StepDetach, StepDestroy:
		return map[string]string{"delete": string(subject.slot)}, nil
	}
	if err := s.want().Validate(); err != nil {
		return nil, err
	}
	return map[string]string{string(s.Slot): s.written(subject)}, nil
}

// subject returns the mount that the step acts on, having checked that the step fits. A step that makes one has none.
func (s MountStep) subject(have Mounts) (Mount, error) {
	m, taken := have.Get(s.Slot)
	volume, isVolume := m.Volume()
	free := s.Slot.mounted() && s.Slot != RootFS && !taken
	holds := s.Slot.mounted() && isVolume && volume == s.Volume
	var fits bool
	switch s.Kind {
	case StepCreate:
		fits = free
	case StepAttach, StepDestroy:
		m, _ = have.Find(s.Volume)
		fits = m.slot.Unused() && (free || s.Kind == StepDestroy)
	case StepGrow:
		fits = holds || (isVolume && s.Volume == "")
	case StepSetOptions:
		fits = holds
	case StepMoveStorage:
		_, shared := have.mountedBesides(s.Slot, volume)
		fits = holds && !shared && s.Storage != volume.Storage()
	case StepDetach:
		fits = holds && s.Slot != RootFS
	default:
		return m, refuse("%.40q is not a kind of step for a container: take steps from NewMountPlan", s.Kind)
	}
	if !fits {
		return m, fmt.Errorf("%s: %w", s, ErrStale)
	}
	return m, nil
}

func (s MountStep) want() MountWant {
	return MountWant{Slot: s.Slot, Path: s.Path, Size: s.Size, Storage: s.Storage, Options: s.Options}
}

// written returns what the step writes to its slot.
func (s MountStep) written(subject Mount) string {
	if s.Kind == StepCreate {
		subject.text = allocation(s.Storage, s.Size)
	}
	m, _ := s.want().edit(Mount{s.Slot, subject.text})
	return m.text
}
