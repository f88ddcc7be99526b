package provision

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// defaultRootSize is Proxmox's own.
const defaultRootSize = 4 * disks.GiB

// mountWants completes the spec's mounts with the storages that placement chose.
func (g *desired) mountWants(s *observed) []disks.MountWant {
	wants := slices.Clone(g.container.Mounts)
	if s.container.unmade {
		root := slices.IndexFunc(wants, func(w disks.MountWant) bool { return w.Slot == disks.RootFS })
		if root < 0 {
			root, wants = len(wants), append(wants, disks.MountWant{Slot: disks.RootFS})
		}
		if !wants[root].Unlimited {
			wants[root].Size = cmp.Or(wants[root].Size, defaultRootSize)
		}
		wants = slices.DeleteFunc(wants, func(w disks.MountWant) bool { return w.Remove != "" }) // there is nothing to remove yet
	}
	for i, w := range wants {
		if w.Remove == "" && w.Volume == "" {
			wants[i].Storage = cmp.Or(w.Storage, s.Mark.DiskStorage[disks.Slot(w.Slot)])
		}
	}
	return wants
}

// mountSteps is prepareDisks for a container. Each step carries the digest, so a repeat cannot swap in an empty volume.
func (g *desired) mountSteps(s *observed) ([]step, error) {
	if s.container.unmade {
		return nil, nil
	}
	wants, err := g.keepMounts(s, g.mountWants(s))
	if err != nil {
		return nil, err
	}
	plan, err := disks.NewMountPlan(s.Ref.ID, s.mounts(), wants)
	if err != nil {
		return nil, err
	}
	steps := make([]step, len(plan))
	for i, m := range plan {
		writesConfig := m.Kind != disks.StepGrow && m.Kind != disks.StepMoveStorage
		if writesConfig && s.Protected && !g.liftsProtection(s) {
			return nil, fmt.Errorf(`%w: its protection blocks the step %q: set Extra["protection"] to "0" for this change`, worded(s.Noun, proxmox.ErrProtected), m)
		}
		steps[i] = s.mountStep(m)
	}
	return steps, nil
}

func (s *observed) mountStep(m disks.MountStep) step {
	change := Change{Field: cmp.Or(string(m.Slot), "Mounts"), Description: m.String(), Impact: s.impact(m.NeedsStop), DestroysData: m.DestroysData}
	if s.Template && s.Mark.Built { // linked clones depend on its volumes as they are
		change.Impact = NeedsReplacement
	}
	next := step{phase: PhaseDisks, changes: []Change{change}, mount: m, do: func(ctx context.Context, e env) (result, error) {
		return started(e.client.Containers.StartMountStep(ctx, s.containerRef(), s.container.config, m))
	}}
	slot := disks.Slot(m.Slot)
	have, _ := s.mounts().Get(m.Slot)
	size, _ := have.Size()
	switch {
	case m.Kind == disks.StepCreate:
		next.allocates = []allocation{{slot, m.Storage, m.Size, true}}
	case m.Kind == disks.StepMoveStorage:
		next.allocates = []allocation{{slot, m.Storage, size, true}}
		next.storageLockKey = s.cluster.storageKey(s.Ref.Node, m.Storage)
	case m.Kind == disks.StepGrow && m.Volume != "" && s.Mark.Built:
		next.allocates = []allocation{{slot, m.Volume.Storage(), max(m.Size-size, 0), false}}
	}
	if deletes := m.Kind == disks.StepDestroy || m.Kind == disks.StepMoveStorage; deletes && s.othersMayUseDisks() {
		next.harm = &harm{kind: claim.Alters, guest: s.Guest, deletes: []disks.VolumeID{m.Volume}}
	}
	return next
}

// noteMounts notes the volume in each slot of the spec. It keeps the entry of a slot that has become empty.
func (g *desired) noteMounts(s *observed, m *stored.Mark) {
	volumes := map[disks.Slot]disks.VolumeID{}
	for _, w := range g.container.Mounts {
		mount, _ := s.mounts().Get(w.Slot)
		volume, _ := mount.Volume()
		volume = cmp.Or(volume, m.Volumes[disks.Slot(w.Slot)])
		if volume != "" && w.Remove == "" && w.Slot != disks.RootFS {
			volumes[disks.Slot(w.Slot)] = volume
		}
	}
	m.TracksVolumes, m.Volumes = true, volumes
}

// keepMounts makes sure that no other volume takes the place of one that held data, as keepData does for a VM.
func (g *desired) keepMounts(s *observed, wants []disks.MountWant) ([]disks.MountWant, error) {
	for i, w := range wants {
		noted := s.Mark.Volumes[disks.Slot(w.Slot)]
		have, filled := s.mounts().Get(w.Slot)
		givenUp := slices.ContainsFunc(wants, func(other disks.MountWant) bool { return other.Remove != "" && other.Volume == noted })
		if noted == "" || givenUp || w.Remove != "" || w.Volume != "" {
			continue
		}
		mount, present := s.mounts().Find(noted)
		wantedPath := path.Clean(strings.TrimSpace(w.Path))
		switch {
		case filled && mount.Slot() != w.Slot && mount.Path() == wantedPath && have.Path() != wantedPath:
			return nil, fmt.Errorf("%w: the volume %s of %s is now in %s, and another would take its place at %s: want that slot instead",
				disks.ErrRefused, noted, w.Slot, mount.Slot(), wantedPath)
		case filled:
			continue
		case !present:
			return nil, fmt.Errorf("%w: %s is empty, and its volume %s is no longer in the config. Mount it again; or, to get a blank "+
				"volume, add a want with that Volume and Remove: Destroy", disks.ErrRefused, w.Slot, noted)
		case !mount.Slot().Unused():
			return nil, fmt.Errorf("%w: %s is empty, and its volume %s is now in %s: want that slot instead", disks.ErrRefused, w.Slot, noted, mount.Slot())
		}
		// A move to another storage leaves the original as unused.
		for _, other := range s.unusedVolumes() {
			isNamed := slices.ContainsFunc(wants, func(w disks.MountWant) bool { return w.Volume == other })
			isNoted := slices.Contains(slices.Collect(maps.Values(s.Mark.Volumes)), other)
			if other.Storage() != noted.Storage() && !isNamed && !isNoted {
				return nil, fmt.Errorf("%w: %s is empty. It held %s, which may have been moved to %s since: set the right Volume in the want",
					disks.ErrRefused, w.Slot, noted, other)
			}
		}
		wants[i] = disks.MountWant{Slot: w.Slot, Path: w.Path, Volume: noted, Size: w.Size, Options: w.Options}
	}
	return wants, nil
}
