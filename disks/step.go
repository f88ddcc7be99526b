package disks

import (
	"fmt"
	"maps"
	"strconv"

	"github.com/pvekit/pvekit/internal/propstr"
)

// StepKind says what a [Step] does.
type StepKind string

// The kinds of step. Each is one write to Proxmox.
const (
	StepCreate      StepKind = "create"       // allocate a volume in an empty slot
	StepImport      StepKind = "import"       // copy an image into an empty slot
	StepGrow        StepKind = "grow"         // resize in place
	StepSetOptions  StepKind = "set options"  // rewrite the drive with the same volume
	StepMeasure     StepKind = "measure"      // rewrite the drive as it is, which makes Proxmox note its real size
	StepMoveStorage StepKind = "move storage" // copy to another storage, then remove the source
	StepMoveSlot    StepKind = "move slot"    // put the same volume in another slot
	StepAttach      StepKind = "attach"       // put an unused volume in an empty slot
	StepDetach      StepKind = "detach"       // turn an attached volume into an unused one
	StepDestroy     StepKind = "destroy"      // delete an unused volume
)

// Step is one change to one disk.
type Step struct {
	Kind    StepKind // what is done, which decides the fields that are set
	Slot    Slot     // the slot that changes; for a slot move, the new one. Never [Boot]
	From    Slot     // for a slot move, the old slot
	Volume  VolumeID // the volume acted on; unset if this step or an earlier one makes it
	Storage string   // where a volume is made
	Import  VolumeID // the source of an import
	Size    Size     // the size to create or grow to; for an import, the wanted size if there is one
	Options Options  // the wanted options

	// NeedsStop says that a running VM cannot take the step: Proxmox would refuse it or leave it pending, or the
	// guest would not see it.
	NeedsStop bool
	// DestroysData says that the step deletes data of which it keeps no copy.
	DestroysData bool

	importStorage string
	detail        string // what the planner saw change
}

// String describes the step in one line.
func (s Step) String() string { return s.describe("VM") }

func (s Step) describe(guest string) string {
	text := string(s.Slot) + ": " + s.action()
	if s.detail != "" {
		text += " (" + s.detail + ")"
	}
	if s.NeedsStop {
		text += " [needs the " + guest + " stopped]"
	}
	if s.DestroysData {
		text += " [destroys data]"
	}
	return text
}

func (s Step) action() string {
	switch s.Kind {
	case StepCreate:
		if s.Size == 0 {
			return "create on " + s.Storage
		}
		return fmt.Sprintf("create %s on %s", s.Size, s.Storage)
	case StepImport:
		return fmt.Sprintf("import %s to %s", s.Import, s.Storage)
	case StepGrow:
		return "grow to " + s.Size.String()
	case StepMeasure:
		return "read the size from the storage"
	case StepMoveStorage:
		return fmt.Sprintf("move %s to %s", s.Volume, s.Storage)
	case StepMoveSlot:
		return fmt.Sprintf("move here from %s", s.From)
	case StepAttach, StepDetach, StepDestroy:
		return fmt.Sprintf("%s %s", s.Kind, s.Volume)
	}
	return string(s.Kind)
}

// Params returns the API parameters that take the step, all but the digest: for [StepGrow] those of "resize", for
// [StepMoveStorage] those of "move_disk", and otherwise those of a config write.
//
// have is the VM's drives now. If the slot or the volume is not as the step expects, the error matches [ErrStale]; so
// an allocation never goes to a taken slot, and a removal never to another volume.
func (s Step) Params(have Set) (map[string]string, error) {
	subject, err := s.subject(have)
	if err != nil {
		return nil, err
	}
	switch s.Kind {
	case StepGrow:
		// Storages work in whole KiB, as they do when allocating.
		return map[string]string{"disk": string(s.Slot), "size": s.Size.roundUp(KiB).String()}, nil
	case StepMoveStorage:
		params := map[string]string{"disk": string(s.Slot), "storage": s.Storage, "delete": "1"}
		if s.Options.Format != "" {
			params["format"] = string(s.Options.Format)
		}
		return params, nil
	case StepDetach, StepDestroy:
		return map[string]string{"delete": string(subject.slot)}, nil
	}
	written, err := s.drive(subject)
	if err != nil {
		return nil, err
	}
	params := map[string]string{string(s.Slot): written.text}
	if s.importStorage != "" {
		params["import-working-storage"] = s.importStorage
	}
	if s.Kind == StepMoveSlot {
		params["delete"] = string(s.From)
		maps.Copy(params, have.bootParams(s.From, s.Slot))
	}
	return params, nil
}

// subject returns the drive that the step acts on, having checked that the step fits. A step that makes one has none.
func (s Step) subject(have Set) (Drive, error) {
	var d Drive
	var fits bool
	switch s.Kind {
	case StepCreate, StepImport:
		fits = !have.taken(s.Slot)
	case StepAttach, StepDestroy:
		// Attached drives come first, so an unused one is found only if the volume is attached nowhere.
		d, _ = have.Find(s.Volume)
		fits = d.slot.Bus() == Unused && (s.Kind == StepDestroy || !have.taken(s.Slot))
	case StepMoveSlot:
		d, _ = have.Get(s.From)
		fits = s.expects(d) && !have.taken(s.Slot)
	case StepGrow, StepSetOptions, StepMeasure, StepMoveStorage, StepDetach:
		d, _ = have.Get(s.Slot)
		fits = s.expects(d)
	default:
		return d, refuse("%.40q is not a kind of step: take steps from NewPlan", s.Kind)
	}
	if !fits || !s.Slot.Valid() {
		return d, fmt.Errorf("%s: %w", s, ErrStale)
	}
	return d, nil
}

func (s Step) expects(d Drive) bool {
	volume, _ := d.Volume()
	unnamed := s.Volume == "" && (s.Kind == StepGrow || s.Kind == StepMeasure)
	return d.IsDisk() && d.slot.Bus() != Unused && (volume == s.Volume || unnamed)
}

// drive returns what the step writes to its slot.
func (s Step) drive(subject Drive) (d Drive, err error) {
	options := s.Options
	switch s.Kind {
	case StepCreate:
		gib := 1.0 // the server wants a number even where it ignores it
		if s.Size > 0 {
			gib = float64(s.Size.roundUp(KiB)) / float64(GiB)
		}
		d = Drive{s.Slot, s.Storage + ":" + strconv.FormatFloat(gib, 'f', -1, 64)}
	case StepImport:
		d.slot = s.Slot
		if d.text, err = propstr.Set(s.Storage+":0", "import-from", string(s.Import), ""); err != nil {
			return d, refuse("%s: %w", s.Slot, err)
		}
	default:
		d = subject.movedTo(s.Slot)
		options.Format = "" // the volume's own format decides
	}
	if d, err = d.with(options); err == nil {
		err = d.checkCombination()
	}
	if err != nil {
		return d, refuse("%s: %w", s.Slot, err)
	}
	if s.Kind == StepSetOptions {
		d = d.spellingDefaultsLike(subject)
	}
	return d, nil
}
