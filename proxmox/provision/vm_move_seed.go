package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/seed"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// seedReadTime is how long after its start a guest that nobody has seen ready is taken to have read its seed.
const seedReadTime = 2 * time.Minute

// errSeedLost says that a seed's files are needed on a node, and that the spec cannot make them again.
var errSeedLost = errors.New("the spec does not give the VM's seed again")

// localSeedFiles lists the seed's files that other nodes cannot see, also while the ISO is out of its drive.
func (s *observed) localSeedFiles() []disks.VolumeID {
	files := s.seedFilesInUse()
	if iso := disks.VolumeID(s.Mark.Move.ISO); iso != "" && !slices.Contains(files, iso) {
		files = append(files, iso)
	}
	return slices.DeleteFunc(files, func(v disks.VolumeID) bool { return !s.cluster.isLocal(v.Storage()) })
}

// localSeedDrive is the drive that keeps Proxmox from migrating the VM.
func (s *observed) localSeedDrive() (disks.Drive, bool) {
	for _, file := range s.localSeedFiles() {
		if drive, ok := s.config.Disks.Find(file); ok {
			return drive, true
		}
	}
	return disks.Drive{}, false
}

func (s *observed) mayStillReadSeed() bool {
	_, ejects := s.localSeedDrive()
	return ejects && s.status.State == proxmox.VMRunning && !s.Mark.Ready && s.status.Uptime < seedReadTime
}

func (s *observed) noteSeedDrive(m *stored.Mark) {
	drive, ok := s.localSeedDrive()
	if !ok {
		return
	}
	m.Move.Slot, m.Move.ISO = string(drive.Slot()), drive.File()
	m.Unlisted = unlisted(s.config, drive.Slot())
}

// on returns the VM as it would be seen on another node.
func (s *observed) on(node string) *observed {
	there, vm := *s, *s.vmRecord
	vm.Ref.Node, there.vmRecord = node, &vm
	return &there
}

// seedAgain renders the seed that the VM was built with.
func (g *desired) seedAgain(ctx context.Context, s *observed, content proxmox.Content) (seed.Seed, error) {
	c := g.CloudInit
	switch {
	case c == nil || c.delivery().Content() != content:
		return seed.Seed{}, fmt.Errorf("%w: its CloudInit is unset, or is not delivered as %s", errSeedLost, content)
	case g.Customize != nil, c.LoadUserData != nil && !s.Mark.Trial:
		return seed.Seed{}, fmt.Errorf("%w: Customize or LoadUserData may return other data by now", errSeedLost)
	}
	rendered, err := g.withAddress(s).renderToDeliver(ctx, s)
	if err == nil && rendered.Fingerprint != s.Mark.Seed {
		err = fmt.Errorf("%w: its CloudInit has changed", errSeedLost)
	}
	return rendered, err
}

func notAmong(files []SeedFile, needed []disks.VolumeID) []disks.VolumeID {
	return slices.DeleteFunc(slices.Clone(needed), func(v disks.VolumeID) bool {
		return slices.ContainsFunc(files, func(f SeedFile) bool { return f.Volume == v })
	})
}

// copySeed returns the step that stores the seed's local files on a node, if one is missing there. The API can neither
// copy nor download them.
func (g *desired) copySeed(ctx context.Context, e env, s *observed, node string) (action, error) {
	needed := s.localSeedFiles()
	if len(needed) == 0 {
		return action{}, nil
	}
	there := s.on(node)
	files, err := e.p.seedsOf(ctx, there.vmRecord)
	if err != nil || len(notAmong(files, needed)) == 0 {
		return action{}, err
	}
	rendered, err := g.seedAgain(ctx, s, contentOf(needed[0]))
	if err != nil {
		return action{}, err
	}
	slot := disks.Slot(s.Mark.Move.Slot)
	if drive, ok := seed.Drive(s.config); ok {
		slot = drive.Slot()
	}
	return take(step{
		phase:   PhaseSeeding,
		changes: []Change{{Field: "CloudInit", Description: "store the seed on " + node, Impact: InPlace}},
		do: func(ctx context.Context, e env) (result, error) {
			return result{}, g.deliver(ctx, e, there, rendered, slot, s.config.Clone())
		},
	}), nil
}

// setSeedDrive returns the next step in putting the noted ISO into its drive, or with "" in taking it out. It leaves a
// drive alone that someone has put to another use.
func (s *observed) setSeedDrive(iso disks.VolumeID) (action, error) {
	note := s.Mark.Move
	if note.ISO == "" {
		return action{}, nil
	}
	if next := s.unlistSeed(); !next.isDone() {
		return next, nil
	}
	drive, _ := s.config.Disks.Get(disks.Slot(note.Slot))
	summary := "take the seed out of its drive"
	switch {
	case iso == "" && drive.File() == note.ISO:
	case iso != "" && drive.Kind() == disks.KindEmptyTray:
		summary = "put the seed back into its drive"
	default:
		return action{}, nil
	}
	next := s.config.Clone()
	if err := next.SetCDROM(drive.Slot(), iso); err != nil {
		return action{}, err
	}
	return take(writeStep(s, PhaseSeeding, summary, next)), nil
}

// insertSeed sees to it that the VM has its seed on the node where it is, which after a failover may be a third one.
func (g *desired) insertSeed(ctx context.Context, e env, s *observed) (action, error) {
	if s.Mark.Move.To == "" {
		return action{}, nil
	}
	next, err := g.copySeed(ctx, e, s, s.Ref.Node)
	switch {
	case errors.Is(err, errSeedLost):
		e.warn(ctx, "%s does not have the seed, and %v", s.Ref.Node, err)
		return action{}, nil
	case !next.isDone() || err != nil:
		return next, err
	}
	return s.setSeedDrive(disks.VolumeID(s.Mark.Move.ISO))
}

// removeSeedCopies deletes the seed on the nodes of a move where the VM is not, unless a copy of the VM uses it.
func (d *vmDriver) removeSeedCopies(ctx context.Context, e env, s *observed) (action, error) {
	local := s.localSeedFiles()
	for _, node := range []string{s.Mark.Move.From, s.Mark.Move.To} {
		if node == "" || node == s.Ref.Node || len(local) == 0 {
			continue
		}
		if !s.cluster.takes(node, s.Mark.SeedStorage, contentOf(local[0])) || s.cluster.offline(node) {
			e.warn(ctx, "a copy of %s may be left on %s, which cannot be reached: Destroy removes it", local[0], node)
			continue
		}
		files, err := d.p.seedsOf(ctx, s.on(node).vmRecord)
		if err != nil {
			return action{}, err
		}
		if len(files) == 0 {
			continue
		}
		used, err := d.p.seedsOfCopies(ctx, s.cluster, files, d.p.inventory.now())
		if err != nil {
			return action{}, err
		}
		if files = slices.DeleteFunc(files, func(f SeedFile) bool { return used[f.Volume] }); len(files) > 0 {
			return take(deleteSeedsStep(PhaseSeeding, files)), nil
		}
	}
	return action{}, nil
}
