package provision

import (
	"context"

	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/seed"
)

// trySeed is the last thing that a successor does beside the old VM. It calls the spec's callbacks and stores the seed,
// so that their failure costs no downtime. The seed is made and stored again once the old VM is gone.
func (d *vmDriver) trySeed(ctx context.Context, s *observed, old *vmRecord) (action, error) {
	g := d.spec.withAddress(s)
	if old.Mark.Restarting || (g.CloudInit == nil && g.Customize == nil) {
		return action{}, nil
	}
	if steps, err := g.relocateSeed(s); len(steps) > 0 || err != nil {
		return firstOf(steps), err
	}
	try := func(ctx context.Context) ([]seed.File, error) {
		files, err := g.predictSeed(ctx, s, old)
		if err == nil {
			d.seedTriedFor = s.uuid()
		}
		return files, err
	}
	if g.CloudInit != nil && g.CloudInit.delivery().Content() != "" {
		listed, err := d.p.seedsOf(ctx, s.vmRecord)
		if err != nil {
			return action{}, err
		}
		if len(listed) == 0 {
			return take(step{phase: PhaseSeeding, summary: "try to store the seed", do: func(ctx context.Context, e env) (result, error) {
				files, err := try(ctx)
				if err != nil {
					return result{}, err
				}
				return result{}, g.storeSeed(ctx, e, s, files)
			}}), nil
		}
	}
	if d.seedTriedFor == s.uuid() {
		return action{}, nil
	}
	_, err := try(ctx) // a file from an earlier call says nothing of this call's spec
	return action{}, err
}

// predictSeed does what finish would before its first write, and returns the files that it would store.
func (g *desired) predictSeed(ctx context.Context, s *observed, old *vmRecord) ([]seed.File, error) {
	s, err := g.predictSuccessor(s, old)
	if err != nil {
		return nil, err
	}
	next := s.config.Clone()
	c, err := g.customization(ctx, s)
	if err != nil {
		return nil, err
	}
	if err := g.layOverExtra(next, c.Extra); err != nil || g.CloudInit == nil {
		return nil, err
	}
	rendered, err := g.renderToDeliver(ctx, s)
	if err != nil || g.CloudInit.delivery().Content() == "" {
		return nil, err
	}
	slot, err := g.seedSlot(s.withArch(next))
	if err != nil {
		return nil, err
	}
	// Any storage will do for the drive: next is not written, and the boot order may not be set yet.
	storage := s.Mark.SeedStorage
	files, err := g.CloudInit.delivery().Attach(next, rendered, seed.Place{
		Slot: slot, Stem: s.seedName().Stem(rendered.Fingerprint), FileStorage: storage, DriveStorage: storage,
	})
	return files, retry.Permanent.Wrap(err)
}

// predictSuccessor returns a successor as it will be with the MACs and the disks that it takes over.
func (g *desired) predictSuccessor(s *observed, old *vmRecord) (*observed, error) {
	m := s.Mark
	m.Replaces = 0
	future := s.marked(m)
	future.config = s.config.Clone()
	g.takeOverMACs(future, future.config)
	for _, a := range g.unattached(s.config) {
		if drive, ok := a.find(old.config); ok {
			if err := a.set(future.config, drive.File()); err != nil {
				return nil, err
			}
		}
	}
	return future, nil
}
