package proxmox

import (
	"context"
	"errors"

	"github.com/pvekit/pvekit/disks"
)

// prepareGrowth returns the resize, or the write that makes Proxmox note the real size if that is enough. It
// remembers nothing between calls, since a controller may make a new client for each.
func (s *VMService) prepareGrowth(ctx context.Context, ref VMRef, cfg *VMConfig, step disks.Step) (*diskWrite, error) {
	resize, err := s.newDiskWrite(ref, cfg, step)
	if err != nil {
		return nil, err
	}
	drive, _ := cfg.Disks.Get(step.Slot)
	volume, _ := drive.Volume()
	measure := disks.Step{Kind: disks.StepMeasure, Slot: step.Slot, Volume: volume}
	size, err := resize.sizeOf(ctx, volume)
	if errors.Is(err, ErrPermission) || errors.Is(err, ErrNotFound) { // without Datastore.Audit, or for an inactive volume
		cfg, err = s.measured(ctx, ref, cfg, measure)
		if err != nil {
			return nil, err
		}
		drive, _ = cfg.Disks.Get(step.Slot)
		size, _ = drive.Size()
	}
	if size >= step.Size {
		return s.prepareDiskWrite(ctx, ref, cfg, measure)
	}
	step.Volume = volume
	return s.newDiskWrite(ref, cfg, step)
}

// measured has Proxmox note a volume's real size, and returns the config after that. If a pending change is in the
// way it returns cfg, as that does not stop a resize.
func (s *VMService) measured(ctx context.Context, ref VMRef, cfg *VMConfig, measure disks.Step) (*VMConfig, error) {
	write, err := s.prepareDiskWrite(ctx, ref, cfg, measure)
	if errors.Is(err, ErrPendingDisk) {
		return cfg, nil
	}
	if err != nil {
		return nil, err
	}
	if _, err := write.start(ctx); err != nil {
		return nil, err
	}
	return s.Config(ctx, ref)
}
